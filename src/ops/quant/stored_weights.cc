#include "ops/quant/stored_weights.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/lazy.h"
#include "ops/math/elementwise.h"
#include "simd/gemm_driver.h"
#include "simd/gemm_kernels.h"
#include "simd/nibble_dots.h"
#include "simd/quantize.h"

namespace lockstep {
namespace {

template <class T>
void raise(T* values, int64_t count, int power) {
  for (int64_t i = 0; i < count; ++i) values[i] = power == 1 ? std::fabs(values[i]) : values[i] * values[i];
}

}  // namespace

std::vector<double> StoredWeights::column(int64_t j) const {
  Tensor values(DType::Float64, {stride});
  read(j, 1, values);
  return {values.data<double>(), values.data<double>() + k};
}

template <class T>
void StoredWeights::multiply(int64_t m, const T* a, const T* bias, T* y, int power) const {
  if (m == 0 || n == 0) return;
  if (power == 0 && try_product(dtype_of<T>(), m, a, y)) {
    if (bias != nullptr) simd::gemm_kernels<T>().finish(y, n, m, n, y, n, {.column_bias = bias});
    return;
  }
  // For a few rows the widened weights should stay in the first cache. Many rows repay a wider piece.
  const int64_t width = std::min<int64_t>(n, m < 4 ? 16 : 128);
  parallel_for(ceil_div(n, width), grain_for(width * stride), [&](int64_t begin, int64_t end) {
    Tensor piece = Tensor::zeros(dtype_of<T>(), {width, stride});
    T* w = piece.data<T>();
    for (int64_t j = begin * width; j < std::min(n, end * width); j += width) {
      const int64_t count = std::min(width, n - j);
      read(j, count, piece);
      if (power != 0) raise(w, count * stride, power);
      simd::gemm<T>(m, count, k, {a, k}, {w, 1, stride}, y + j, n,
                    {.column_bias = bias != nullptr ? bias + j : nullptr});
    }
  });
}
template void StoredWeights::multiply(int64_t, const float*, const float*, float*, int) const;
template void StoredWeights::multiply(int64_t, const double*, const double*, double*, int) const;

Tensor StoredWeights::magnitudes(const Tensor& a, const Tensor& bias, int power) const {
  Tensor left = a.as<double>().clone();
  raise(left.data<double>(), left.size(), power);
  Tensor added = bias ? bias.as<double>().clone() : Tensor::zeros(DType::Float64, {n});
  raise(added.data<double>(), n, power);
  Shape shape = a.shape();
  shape.back() = n;
  Tensor y(DType::Float64, shape);
  multiply<double>(shape.product(0, shape.rank() - 1), left.data<double>(), added.data<double>(), y.data<double>(),
                   power);
  return y;
}

Rule stored_product_rule(const Call& call, std::function<std::shared_ptr<const StoredWeights>()> make,
                         size_t bias_input) {
  const Lazy<std::shared_ptr<const StoredWeights>> weights(std::move(make));
  const Tensor bias = call.has_input(bias_input) ? call.input(bias_input) : Tensor();
  const auto terms = [&call, weights, bias](int64_t i, std::vector<double>& out) {
    const StoredWeights& w = *weights.get();
    const double* a = call.data<double>(0) + i / w.n * w.k;
    for (const double weight : w.column(i % w.n)) out.push_back(*a++ * weight);
    if (bias) out.push_back(element_at(bias, i % w.n));
  };
  return Rule::sum(terms).with_magnitudes(
      [&call, weights, bias](int power) { return weights.get()->magnitudes(call.input(0), bias, power); });
}

void check_block_size(int64_t block) {
  if (block < 16 || !std::has_single_bit(static_cast<uint64_t>(block))) {
    fail("block_size must be a power of two from 16 on, not {}", block);
  }
}

BlockWeights::BlockWeights(const Format& format, const uint8_t* codes, Tensor scales, Tensor zeros,
                           const int32_t* groups)
    : StoredWeights(format.k, format.n, format.padded_k()),
      format_(format),
      codes_(codes),
      scales_(std::move(scales)),
      zeros_(std::move(zeros)),
      groups_(groups) {}

void BlockWeights::read(int64_t first, int64_t count, Tensor& out) const {
  if (out.dtype() == DType::Float32) return widen(first, count, out.data<float>());
  widen(first, count, out.data<double>());
}

bool BlockWeights::try_product(DType type, int64_t m, const void* a, void* y) const {
  if (format_.bits != 4 || groups_ != nullptr || format_.block < simd::kNibbleBlock ||
      !std::has_single_bit(static_cast<uint64_t>(format_.block)))
    return false;
  type == DType::Float32 ? multiply_nibbles(m, static_cast<const float*>(a), static_cast<float*>(y))
                         : multiply_nibbles(m, static_cast<const double*>(a), static_cast<double*>(y));
  return true;
}

template <class T, class Use>
void BlockWeights::with_nibbles(int64_t first, int64_t count, const Use& use) const {
  const int64_t blocks = format_.blocks();
  const Tensor scales = scales_.view(first * blocks, {count * blocks}).as<T>();
  const Tensor zeros = zeros_ ? zeros_of(first, count).as<T>() : Tensor();
  use(simd::NibbleColumns<T>{codes_ + first * (stride / 2), scales.data<T>(), zeros ? zeros.data<T>() : nullptr, blocks,
                             format_.block});
}

template <class T>
void BlockWeights::multiply_nibbles(int64_t m, const T* a, T* y) const {
  // Decoding again for each row costs less than storing the weights does, up to three of them.
  for (int64_t i = 0; m < 4 && i < m; ++i) multiply_row(a + i * k, y + i * n);
  if (m < 4) return;
  const int64_t panel = simd::gemm_kernels<T>().panel_width;
  const int64_t width = 128;
  parallel_for(ceil_div(n, panel), grain_for(panel * stride), [&](int64_t begin, int64_t end) {
    for (int64_t j = begin * panel; j < std::min(n, end * panel); j += width) {
      const int64_t count = std::min({width, end * panel - j, n - j});
      with_nibbles<T>(j, count, [&](simd::NibbleColumns<T> all) {
        const auto decode = [&](int64_t row, int64_t rows, int64_t column, int64_t columns, T* panels) {
          simd::nibble_panels(all.from(column), columns, row, rows, panel, panels);
        };
        const typename simd::Product<T>::Packer packer = decode;
        simd::multiply<T>({.m = m, .n = count, .k = k, .a = {a, k}, .packer = &packer, .c = y + j, .c_stride = n});
      });
    }
  });
}

template <class T>
void BlockWeights::multiply_row(const T* a, T* y) const {
  // Scales and zero points that must be converted stay in the first cache. Otherwise long streams are better.
  const int64_t width = zeros_ || scales_.dtype() != dtype_of<T>() ? 64 : n;
  Tensor halves = Tensor::zeros(dtype_of<T>(), {2, stride / 2});
  T* even = halves.data<T>();
  T* odd = even + stride / 2;
  for (int64_t p = 0; p < k; ++p) (p % 2 == 0 ? even : odd)[p / 2] = a[p];
  parallel_for(n, 16 * grain_for(4 * stride), [&](int64_t begin, int64_t end) {
    for (int64_t j = begin; j < end; j += width) {
      const int64_t count = std::min(width, end - j);
      with_nibbles<T>(j, count, [&](const auto& columns) { simd::nibble_dots<T>(columns, count, even, odd, y + j); });
    }
  });
}

template <class T>
void BlockWeights::widen(int64_t first, int64_t count, T* out) const {
  const int64_t blocks = format_.blocks(), block = format_.block;
  const int bits = format_.bits;
  const Tensor scale_tensor = scales_.view(first * blocks, {count * blocks}).as<T>();
  const Tensor zero_tensor = zeros_of(first, count).as<T>();
  const T* scales = scale_tensor.data<T>();
  const T* zeros = zero_tensor.data<T>();
  const uint8_t* codes = codes_ + first * (stride * bits / 8);
  if constexpr (std::is_same_v<T, float>) {
    if (groups_ == nullptr && block % 16 == 0 && bits != 3) {
      return simd::dequantize_codes(codes, bits, count * stride, block, scales, zeros, out);
    }
  }
  if (groups_ == nullptr && bits == 4) {  // The magnitudes of an int4 model spend most of their time here.
    for (int64_t group = 0; group < count * blocks; ++group) {
      const T zero = zeros[group], scale = scales[group];
      for (const T* end = out + block; out != end; out += 2, ++codes) {
        out[0] = (static_cast<T>(*codes & 15) - zero) * scale;
        out[1] = (static_cast<T>(*codes >> 4) - zero) * scale;
      }
    }
    return;
  }
  for (int64_t j = 0; j < count; ++j) {
    for (int64_t b = 0; b < blocks; ++b) {
      for (int64_t p = b * block; p < std::min(k, (b + 1) * block); ++p) {
        const int64_t group = j * blocks + (groups_ != nullptr ? groups_[p] : b);
        out[j * stride + p] = (static_cast<T>(packed_code(codes, bits, j * stride + p)) - zeros[group]) * scales[group];
      }
    }
  }
}

Tensor BlockWeights::zeros_of(int64_t first, int64_t count) const {
  const int64_t blocks = format_.blocks();
  if (zeros_ && zeros_.dtype() != DType::UInt8) return zeros_.view(first * blocks, {count * blocks});
  Tensor zeros(DType::Float32, {count * blocks});
  auto* out = zeros.data<float>();
  std::fill_n(out, zeros.size(), static_cast<float>(1 << (format_.bits - 1)));
  for (int64_t j = 0; zeros_ && j < count; ++j) {
    const uint8_t* packed = zeros_.data<uint8_t>() + (first + j) * ceil_div(blocks * format_.bits, 8);
    for (int64_t b = 0; b < blocks; ++b) *out++ = static_cast<float>(packed_code(packed, format_.bits, b));
  }
  return zeros;
}

}  // namespace lockstep
