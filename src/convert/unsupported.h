#pragma once

#include <map>
#include <string>
#include <string_view>

#include "model/graph.h"

namespace lockstep::conversion {

// Gathers the operators that have no mapping, so that the user learns of them all at once.
class UnsupportedOperators {
 public:
  void add(const Node& node);
  // Throws Unsupported, with a line for each operator, unless none was added. `target` is such as "ONNX".
  void finish(std::string_view target) const;

 private:
  struct Uses {
    int64_t count = 0;
    std::string first;
  };
  std::map<std::string, Uses> uses_;
};

}  // namespace lockstep::conversion
