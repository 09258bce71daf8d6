// The arithmetic that exporters write into the names of sizes: "past + seq", "2*s0", "floor(H/2 - 1/2) + 1".
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace lockstep::inputs {

using Assignment = std::map<std::string, int64_t, std::less<>>;

// The symbols in the text, or nothing if it is no expression.
std::optional<std::vector<std::string>> symbols_in(std::string_view text);

// The size that the text stands for, as a symbol or as an expression. Nothing if a symbol has no value, or no size
// results.
std::optional<int64_t> size_named(std::string_view text, const Assignment& sizes);

}  // namespace lockstep::inputs
