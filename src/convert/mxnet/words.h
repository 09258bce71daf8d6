#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

namespace lockstep::conversion::mxnet {

// The names in a row of a table of mappings.
inline std::vector<std::string_view> words(std::string_view text) {
  std::vector<std::string_view> list;
  while (!text.empty()) {
    list.push_back(text.substr(0, text.find(' ')));
    text.remove_prefix(std::min(list.back().size() + 1, text.size()));
  }
  return list;
}

}  // namespace lockstep::conversion::mxnet
