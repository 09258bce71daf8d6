#include "ops/tensor/addresses.h"

#include <algorithm>

namespace lockstep {

ElementIndices::ElementIndices(const Shape& data, const Tensor& indices, int64_t axis)
    : indices_(indices), strides_(strides_of(data)) {
  const Shape& shape = indices.shape();
  axis = normalize_axis(axis, data.rank());
  bool fits = shape.rank() == data.rank();
  for (int64_t i = 0; fits && i < data.rank(); ++i) fits = i == axis || shape[i] <= data[i];
  if (!fits) fail("indices of the shape {} do not fit data of the shape {}", shape, data);
  indexed_size_ = data[axis];
  indexed_stride_ = std::exchange(strides_[axis], 0);
}

Addresses ElementIndices::addresses() const {
  Addresses addresses{Tensor(DType::Int64, {indices_.size()}), 1, indices_.shape()};
  for_each([rows = addresses.rows.data<int64_t>()](int64_t i, int64_t address) { rows[i] = address; });
  return addresses;
}

Addresses tuple_addresses(const Shape& data, const Tensor& indices, int64_t batch_axes) {
  if (batch_axes < 0 || batch_axes >= indices.rank() || indices.shape().back() > data.rank() - batch_axes ||
      !std::equal(data.begin(), data.begin() + batch_axes, indices.shape().begin())) {
    fail("indices of the shape {} do not fit data of the shape {} with {} batch axes", indices.shape(), data,
         batch_axes);
  }
  const int64_t depth = indices.shape().back();
  Shape shape = indices.shape().slice(0, indices.rank() - 1);
  const int64_t count = shape.product();
  const int64_t per_batch = shape.product(batch_axes);
  shape.append(data.slice(batch_axes + depth));

  Addresses addresses{Tensor(DType::Int64, {count}), data.product(batch_axes + depth), shape};
  const int64_t* sizes = data.begin() + batch_axes;
  const int64_t* in = indices.data<int64_t>();
  int64_t* out = addresses.rows.data<int64_t>();
  parallel_for(count, grain_for(4 * depth), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      int64_t row = batch_axes > 0 ? i / per_batch : 0;
      for (int64_t k = 0; k < depth; ++k) row = row * sizes[k] + normalize_index(in[i * depth + k], sizes[k]);
      out[i] = row;
    }
  });
  return addresses;
}

}  // namespace lockstep
