#include "ops/attention/heads.h"

#include "core/threads.h"
#include "simd/normalize.h"

namespace lockstep::attention {

Heads Heads::of(const Tensor& tensor) {
  if (tensor.rank() != 4) fail("expected the axes [batch, heads, tokens, depth], but got the shape {}", tensor.shape());
  return {tensor, tensor.shape(), {strides_of(tensor.shape())}};
}

Heads Heads::split(const Tensor& tensor, int64_t heads, int64_t first, int64_t width) {
  const Shape& shape = tensor.shape();
  if (shape.rank() != 3) fail("expected the axes [batch, tokens, hidden], but got the shape {}", shape);
  if (width < 0) width = shape[2];
  if (heads <= 0 || width % heads != 0) fail("a hidden size of {} does not divide into {} heads", width, heads);
  const int64_t depth = width / heads;
  return {tensor, {shape[0], heads, shape[1], depth}, {{shape.product(1), depth, shape[2], 1}, first}};
}

Heads Heads::of_either(const Tensor& tensor, int64_t heads) {
  return tensor.rank() == 3 ? split(tensor, heads) : of(tensor);
}

Heads Heads::copy() const {
  Heads result = of(tensor.like(shape));
  copy_strided(tensor, layout, result.tensor, result.layout, shape);
  return result;
}

Heads Heads::after(const Tensor& past) const {
  const Heads before = of(past);
  if (before.batch() != batch() || before.heads() != heads() || before.depth() != depth()) {
    fail("the past {} does not fit the new tokens {}", before.shape, shape);
  }
  Heads result = of(tensor.like({batch(), heads(), checked_add(before.tokens(), tokens()), depth()}));
  copy_strided(past, before.layout, result.tensor, result.layout, before.shape);
  copy_strided(tensor, layout, result.tensor, {result.layout.strides, result.offset(0, 0, before.tokens())}, shape);
  return result;
}

void Heads::for_each(FunctionRef<void(int64_t, int64_t, int64_t, int64_t)> change) const {
  if (shape.contains(0)) return;
  parallel_for(batch() * tokens(), grain_for(heads() * depth()), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t b = row / tokens(), token = row % tokens();
      for (int64_t head = 0; head < heads(); ++head) change(b, head, token, offset(b, head, token));
    }
  });
}

Rotation Rotation::at(const Call& call, size_t cos_input, const std::vector<int64_t>& positions, bool interleaved,
                      DType dtype) {
  call.expect_rank(cos_input, 2);
  call.expect_shape(cos_input + 1, call.shape(cos_input));
  const int64_t count = call.shape(cos_input)[0];
  for (const int64_t position : positions) {
    if (position < 0 || position >= count) fail("a position is {}, but the caches hold {}", position, count);
  }
  // A cache is long, so only the rows in use are converted.
  const auto rows = [&](size_t input) { return take_along(call.input(input), 0, positions).stored_as(dtype); };
  return {rows(cos_input), rows(cos_input + 1), interleaved};
}

template <class T>
void Rotation::apply(Heads& x) const {
  const int64_t n = half();
  if (n > x.depth() / 2) fail("the caches turn {} pairs, but a head has {} elements", n, x.depth());
  T* data = x.tensor.data<T>();
  x.for_each([&](int64_t b, int64_t /*head*/, int64_t token, int64_t offset) {
    const T* c = cos.data<T>() + (b * x.tokens() + token) * n;
    const T* s = sin.data<T>() + (b * x.tokens() + token) * n;
    T* pair = data + offset;
    if (!interleaved) return simd::rotate_pairs(c, s, n, pair, pair + n);
    for (int64_t i = 0; i < n; ++i, pair += 2) {
      const T first = pair[0], second = pair[1];
      pair[0] = c[i] * first - s[i] * second;
      pair[1] = s[i] * first + c[i] * second;
    }
  });
}
template void Rotation::apply<float>(Heads&) const;
template void Rotation::apply<double>(Heads&) const;

}  // namespace lockstep::attention
