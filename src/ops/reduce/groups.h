// How the axes of a reduction divide a tensor.
#pragma once

#include <algorithm>
#include <vector>

#include "core/threads.h"
#include "ops/rule.h"

namespace lockstep {

// A tensor seen as [outer, length, inner]: lines of `length` elements that lie `inner` apart.
struct Lines {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

  // The lines along one axis, which may be negative.
  static Lines along(const Shape& shape, int64_t axis);
  // The lines that span every axis from `axis` on.
  static Lines from(const Shape& shape, int64_t axis);

  int64_t count() const { return checked_mul(outer, inner); }
  int64_t first(int64_t line) const { return line / inner * length * inner + line % inner; }
  Rule::Rows rows() const { return {length, inner}; }
  // The same lines with another length, as in an output.
  Lines resized(int64_t other) const { return {outer, other, inner}; }

  template <class T>
  void gather(const T* x, int64_t line, std::vector<T>& values) const {
    values.resize(length);
    const int64_t start = first(line);
    for (int64_t j = 0; j < length; ++j) values[j] = x[start + j * inner];
  }

  // Calls body(line, columns) in parallel on runs of lines that lie side by side. `cost` is that of one element.
  void for_each_block(int64_t cost, FunctionRef<void(int64_t line, int64_t columns)> body) const;
};

// The groups of elements that a reduction merges, in the order of its outputs.
class Groups {
 public:
  // `axes` are normalised.
  Groups(const Shape& shape, const Dims& axes);
  explicit Groups(const Lines& lines) : Groups({lines.outer, lines.length, lines.inner}, {1}) {}

  int64_t count() const { return count_; }
  int64_t size() const { return size_; }
  // Reductions along one axis that make up this one, if each works on the result of the one before. Neighbouring axes
  // are merged, so there is seldom more than one. The lines of the first each lie within a group.
  int64_t pass_count() const { return reduced_.rank(); }
  Lines pass(int64_t i) const;
  int64_t group_of(int64_t element) const;

  // Calls visit(element) for each element of a group, in row-major order.
  template <class Visitor>
  void for_each(int64_t group, const Visitor& visit) const {
    if (size_ == 0) return;
    const int64_t base = offset(group, kept_, kept_strides_);
    const int64_t length = reduced_.back(), stride = reduced_strides_.back();
    for (int64_t start = 0; start < size_; start += length) {
      const int64_t first = base + offset(start, reduced_, reduced_strides_);
      for (int64_t j = 0; j < length; ++j) visit(first + j * stride);
    }
  }
  template <class T>
  void gather(const T* x, int64_t group, std::vector<T>& values) const {
    values.clear();
    for_each(group, [&](int64_t element) { values.push_back(x[element]); });
  }

 private:
  static int64_t offset(int64_t index, const Dims& sizes, const Dims& strides);

  Dims kept_, kept_strides_;
  Dims reduced_, reduced_strides_;
  int64_t count_ = 1;
  int64_t size_ = 1;
};

// The shape that is left after reducing normalised axes.
Shape reduced_shape(const Shape& shape, const Dims& axes, bool keep_dims);

// How an output tells which element of a group has won.
enum class Winner : uint8_t { Value, Index, Flag };
// Excuses an output, laid out as `outputs`, whose line or group of input 0 holds a NaN: ONNX does not say how NaN
// ranks. Every comparison with it is false, so any element of that group may win, but nothing else may.
Rule::Excuse unranked_nan(const Call& call, const Groups& inputs, Winner winner, Rule::Rows outputs = {});

}  // namespace lockstep
