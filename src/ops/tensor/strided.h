// Data movement for any operator to use. Everything here is threaded, takes every element type, and keeps both the
// stored and the declared type. A result shares its input's elements wherever they are in the right order already.
#pragma once

#include <span>

#include "core/function_ref.h"
#include "core/tensor.h"

namespace lockstep {

// Puts the element at a position at the row-major index `offset + dot(position, strides)` of a tensor.
struct Layout {
  Dims strides;
  int64_t offset = 0;
};

// Copies a box of `shape` between tensors of one stored type. The caller vouches that both layouts stay inside their
// tensors, and that what is written is not read. The source's strides may be zero or negative.
void copy_strided(const Tensor& from, const Layout& source, Tensor& to, const Layout& target, const Shape& shape);
// The same box as a tensor of its own.
Tensor strided(const Tensor& from, const Layout& source, const Shape& shape);

// Axis i of the result is axis perm[i] of `x`. Throws unless `perm` is a permutation of the axes.
Tensor transposed(const Tensor& x, const Dims& perm);
// Throws unless `x` broadcasts to exactly this shape.
Tensor broadcast_to(const Tensor& x, const Shape& shape);
// A new tensor that holds the first element of `value` everywhere.
Tensor filled(const Tensor& value, const Shape& shape);

// These take an axis in [0, rank), and positions that lie on it.
// The `count` slices from `first` on.
Tensor slice_along(const Tensor& x, int64_t axis, int64_t first, int64_t count);
// The slices at `indices`.
Tensor take_along(const Tensor& x, int64_t axis, std::span<const int64_t> indices);

// Joins the tensors part(0) to part(count - 1) along an axis, which may be negative. Throws unless their other sizes
// and their declared types agree.
Tensor concatenated(size_t count, FunctionRef<const Tensor&(size_t)> part, int64_t axis);

}  // namespace lockstep
