#include "ops/tensor/addresses.h"

#include <algorithm>

#include "core/threads.h"
#include "ops/tensor/arguments.h"

namespace lockstep {

Addresses element_addresses(const Shape& data, const Tensor& indices, int64_t axis) {
  const Shape& shape = indices.shape();
  axis = normalize_axis(axis, data.rank());
  bool fits = shape.rank() == data.rank();
  for (int64_t i = 0; fits && i < data.rank(); ++i) fits = i == axis || shape[i] <= data[i];
  if (!fits) fail("indices of the shape {} do not fit data of the shape {}", shape, data);

  Addresses addresses{Tensor(DType::Int64, {indices.size()}), 1, shape};
  if (indices.size() == 0) return addresses;
  Dims strides = strides_of(data);
  const int64_t indexed_stride = std::exchange(strides[axis], 0);
  const int64_t last_stride = strides.back();
  const int64_t size = data[axis];
  const int64_t length = shape.back();
  const Shape lines = shape.slice(0, shape.size() - 1);
  const int64_t* in = indices.data<int64_t>();
  int64_t* out = addresses.rows.data<int64_t>();
  parallel_for(lines.product(), grain_for(length), [&](int64_t begin, int64_t end) {
    Dims at = unravel(begin, lines);
    for (int64_t line = begin; line < end; ++line, advance(at, lines)) {
      for (int64_t i = line * length, base = dot(at, strides); i < (line + 1) * length; ++i, base += last_stride) {
        out[i] = base + normalize_index(in[i], size) * indexed_stride;
      }
    }
  });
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
