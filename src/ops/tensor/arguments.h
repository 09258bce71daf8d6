// Reading the indices and the lists of integers that operators take.
#pragma once

#include <optional>
#include <string_view>

#include "model/graph.h"
#include "ops/call.h"

namespace lockstep {

[[noreturn]] inline void index_out_of_range(int64_t index, int64_t size) {
  if (size == 0) fail("index {} is out of range: there is nothing to index", index);
  fail("index {} is out of the range [{}, {}]", index, -size, size - 1);
}

// An index in [-size, size) as one in [0, size). Throws on any other.
inline int64_t normalize_index(int64_t index, int64_t size) {
  if (static_cast<uint64_t>(index) < static_cast<uint64_t>(size)) [[likely]]
    return index;
  if (index < -size || index >= size) index_out_of_range(index, size);
  return index + size;
}

// The input as int64. Throws unless it holds integers.
inline const Tensor& integer_input(const Call& call, size_t i) {
  if (!is_integer(call.input(i).dtype())) fail("input {} must hold integers, but is {}", i, describe(call.input(i)));
  return call.input<int64_t>(i);
}

// An input that lists sizes or axes. A scalar counts as a list of one.
inline Dims list_input(const Call& call, size_t i) {
  const std::span<const int64_t> values = integer_input(call, i).span<int64_t>();
  if (call.input(i).rank() > 1) call.expect_rank(i, 1);
  return {values.begin(), values.end()};
}

// 0, 1, ..., count - 1.
inline Dims first_axes(int64_t count) {
  Dims axes;
  for (int64_t axis = 0; axis < count; ++axis) axes.push_back(axis);
  return axes;
}

// Throws unless `sizes` cut an axis of size `length` into parts.
inline void check_split(const Dims& sizes, int64_t length) {
  int64_t total = 0;
  for (const int64_t size : sizes) {
    if (size < 0) fail("one of the sizes {} is negative", sizes);
    total = checked_add(total, size);
  }
  if (total != length) fail("the sizes {} add up to {}, but the axis has the size {}", sizes, total, length);
}

// A list that early versions of an operator take as an attribute, and later ones as an input.
class ListArgument {
 public:
  ListArgument(const Node& node, const char* name, size_t input) : name_(name), input_(input) {
    if (node.has(name)) attribute_ = node.attr<Dims>(name);
  }

  bool given(const Call& call) const { return attribute_ || call.has_input(input_); }
  // Throws unless it is given.
  Dims get(const Call& call) const {
    if (!given(call)) fail("'{}' is missing", name_);
    return attribute_ ? *attribute_ : list_input(call, input_);
  }

 private:
  std::string_view name_;
  size_t input_;
  std::optional<Dims> attribute_;
};

}  // namespace lockstep
