// Where the matrices of a batched product are.
#pragma once

#include <cstdint>

#include "core/shape.h"

namespace lockstep {

// A tensor seen with its axes in another order.
struct StridedView {
  // `perm` is as in Transpose; if empty, the order is kept.
  StridedView(const Shape& stored, const Dims& perm);
  void swap_last_axes();

  Shape shape;
  Dims strides;
};

// The strides of one operand over [batch..., rows, columns], with 0 where it is broadcast.
struct MatrixStrides {
  Dims batch;
  int64_t row = 0;
  int64_t column = 0;
};

// numpy's matmul.
struct ProductLayout {
  // Throws if the shapes do not fit.
  ProductLayout(const StridedView& left, const StridedView& right);

  // The shape of the result once transposed by `perm`, which must keep the last axis, and the strides in it of the
  // result's axes.
  std::pair<Shape, Dims> arranged(const Dims& perm) const;
  // The strides of a tensor that has, or is broadcast to, the result's shape.
  MatrixStrides split(const Dims& strides) const;
  // Where B is the same for the whole batch, treats the batch as more rows if these operands allow it.
  void merge_batch(std::initializer_list<MatrixStrides*> others);

  Shape result;
  Shape batch;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 0;
  MatrixStrides a;
  MatrixStrides b;

 private:
  bool has_rows_;     // A vector on the left leaves the result without that axis.
  bool has_columns_;  // Likewise on the right.
};

}  // namespace lockstep
