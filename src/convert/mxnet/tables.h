#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <string_view>

namespace lockstep::conversion::mxnet {

// Indexes tables of mappings, in which a row's `ops` are names with spaces between them.
template <class Mapping>
std::map<std::string_view, const Mapping*> by_operator(std::initializer_list<std::span<const Mapping>> tables) {
  std::map<std::string_view, const Mapping*> rows;
  for (const std::span<const Mapping> table : tables) {
    for (const Mapping& row : table) {
      for (std::string_view rest = row.ops; !rest.empty();) {
        const std::string_view op = rest.substr(0, rest.find(' '));
        rows[op] = &row;
        rest.remove_prefix(std::min(op.size() + 1, rest.size()));
      }
    }
  }
  return rows;
}

}  // namespace lockstep::conversion::mxnet
