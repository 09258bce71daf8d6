#include "ops/nn/product_layout.h"

#include "core/error.h"

namespace lockstep {
namespace {

Dims batch_strides(const StridedView& view, const Shape& batch) {
  Dims strides(batch.size());
  for (size_t from_end = 1; from_end + 2 <= view.shape.size(); ++from_end) {
    const size_t axis = view.shape.size() - 2 - from_end;
    if (view.shape[axis] != 1) strides[batch.size() - from_end] = view.strides[axis];
  }
  return strides;
}

Shape batch_of(const Shape& shape) { return shape.slice(0, std::max<size_t>(shape.size(), 2) - 2); }

}  // namespace

StridedView::StridedView(const Shape& stored, const Dims& perm) : shape(stored), strides(strides_of(stored)) {
  if (perm.empty()) return;
  if (perm.size() != stored.size()) fail("perm {} does not fit the shape {}", perm, stored);
  const Dims axes = normalize_axes(perm, stored.rank());
  const Dims stored_strides = strides;
  for (size_t i = 0; i < axes.size(); ++i) {
    shape[i] = stored[axes[i]];
    strides[i] = stored_strides[axes[i]];
  }
}

void StridedView::swap_last_axes() {
  if (shape.size() < 2) return;
  std::swap(shape[shape.size() - 2], shape.back());
  std::swap(strides[shape.size() - 2], strides.back());
}

ProductLayout::ProductLayout(const StridedView& left, const StridedView& right)
    : has_rows_(left.shape.size() > 1), has_columns_(right.shape.size() > 1) {
  if (left.shape.empty() || right.shape.empty()) fail("A {} and B {} must not be scalars", left.shape, right.shape);
  k = left.shape.back();
  a.column = left.strides.back();
  if (has_rows_) {
    m = left.shape[left.shape.size() - 2];
    a.row = left.strides[left.shape.size() - 2];
  }
  const size_t depth_axis = right.shape.size() - (has_columns_ ? 2 : 1);
  b.row = right.strides[depth_axis];
  if (has_columns_) {
    n = right.shape.back();
    b.column = right.strides.back();
  }
  if (right.shape[depth_axis] != k) {
    fail("A {} has K={}, but B {} has K={}", left.shape, k, right.shape, right.shape[depth_axis]);
  }
  if (left.shape.size() > 2 || right.shape.size() > 2) {
    batch = broadcast_shapes(batch_of(left.shape), batch_of(right.shape));
    a.batch = batch_strides(left, batch);
    b.batch = batch_strides(right, batch);
    result = batch;
  }
  if (has_rows_) result.push_back(m);
  if (has_columns_) result.push_back(n);
}

MatrixStrides ProductLayout::split(const Dims& strides) const {
  return {strides.slice(0, batch.size()), has_rows_ ? strides[batch.size()] : 0, n > 1 ? strides.back() : 1};
}

std::pair<Shape, Dims> ProductLayout::arranged(const Dims& perm) const {
  if (perm.empty()) return {result, strides_of(result)};
  const Shape shape = StridedView(result, perm).shape;
  if (perm.back() != perm.rank() - 1) fail("perm {} must keep the last axis", perm);
  const Dims stored = strides_of(shape);
  Dims strides(shape.size());
  for (size_t i = 0; i < shape.size(); ++i) strides[normalize_axis(perm[i], shape.rank())] = stored[i];
  return {shape, strides};
}

void ProductLayout::merge_batch(std::initializer_list<MatrixStrides*> others) {
  while (!batch.empty() && b.batch.back() == 0) {
    const auto follows = [&](const MatrixStrides* s) { return s->batch.back() == s->row * m; };
    if (m > 1 && batch.back() > 1 && !(follows(&a) && std::all_of(others.begin(), others.end(), follows))) return;
    const auto merge = [&](MatrixStrides* s) {
      if (m == 1) s->row = s->batch.back();
      s->batch.pop_back();
    };
    merge(&a);
    std::for_each(others.begin(), others.end(), merge);
    m *= batch.back();
    batch.pop_back();
    b.batch.pop_back();
  }
}

}  // namespace lockstep
