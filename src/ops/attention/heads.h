// Queries, keys and values, whichever way an operator packs them.
#pragma once

#include <vector>

#include "ops/call.h"
#include "ops/tensor/strided.h"

namespace lockstep::attention {

// A tensor seen as [batch, heads, tokens, depth]. Only the last axis need be contiguous.
struct Heads {
  Tensor tensor;
  Shape shape;
  Layout layout;

  // Of a tensor in that very form.
  static Heads of(const Tensor& tensor);
  // Of `width` columns, from `first` on, of a tensor [batch, tokens, columns]; by default of all.
  static Heads split(const Tensor& tensor, int64_t heads, int64_t first = 0, int64_t width = -1);
  // Of either, by the tensor's rank.
  static Heads of_either(const Tensor& tensor, int64_t heads);

  int64_t batch() const { return shape[0]; }
  int64_t heads() const { return shape[1]; }
  int64_t tokens() const { return shape[2]; }
  int64_t depth() const { return shape[3]; }
  int64_t token_stride() const { return layout.strides[2]; }
  int64_t offset(int64_t b, int64_t head, int64_t token) const {
    return layout.offset + b * layout.strides[0] + head * layout.strides[1] + token * layout.strides[2];
  }
  template <class T>
  const T* at(int64_t b, int64_t head, int64_t token) const {
    return tensor.data<T>() + offset(b, head, token);
  }

  // Row-major.
  Tensor dense() const { return strided(tensor, layout, shape); }
  // A row-major copy that may be written to.
  Heads copy() const;
  // With the tokens of `past`, a row-major tensor, before its own.
  Heads after(const Tensor& past) const;
  // Calls change(b, head, token, offset) in parallel for each vector.
  void for_each(FunctionRef<void(int64_t, int64_t, int64_t, int64_t)> change) const;
};

// Rotary position embedding: turns pairs of each vector's first 2 * half elements by their token's angles.
struct Rotation {
  Tensor cos;  // [batch * tokens, half]
  Tensor sin;
  bool interleaved = false;  // A pair is two neighbours, not one element of each half.

  // With the rows of two caches [positions, half], which are inputs of the call, that `positions` picks.
  static Rotation at(const Call& call, size_t cos_input, const std::vector<int64_t>& positions, bool interleaved,
                     DType dtype);

  int64_t half() const { return cos.shape()[1]; }
  // In place, so nobody else may hold the elements of `x`.
  template <class T>
  void apply(Heads& x) const;
};

}  // namespace lockstep::attention
