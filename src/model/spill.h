// Tensors that wait in temporary files, and take memory only while they are read.
#pragma once

#include <optional>

#include "core/value.h"
#include "model/files.h"

namespace lockstep {

class Spill {
 public:
  // A copy that may outlive this object. What is no tensor of numbers stays as it is.
  Value mapped(const Value& value);

 private:
  std::optional<TemporaryFolder> folder_;
};

}  // namespace lockstep
