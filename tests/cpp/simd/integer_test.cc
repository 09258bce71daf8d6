// The kernels for quantised tensors, against plain loops.
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "core/random.h"
#include "core/threads.h"
#include "simd/instruction_sets.h"
#include "simd/integer_conv.h"
#include "simd/integer_gemm.h"
#include "simd/integer_vnni.h"
#include "simd/quantize.h"
#include "simd/quantized_filters.h"

namespace lockstep::simd {
namespace {

template <class Test>
void on_every_target(const Test& test) {
  const ThreadScope threads(2);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    test();
  }
  hwy::SetSupportedTargetsForTest(0);
}

template <class T>
std::vector<T> random_integers(int64_t count, int low, int high) {
  Random random(count, low);
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(low + random.below(high - low + 1));
  return values;
}

int value_of(uint8_t byte, bool is_signed) { return is_signed ? static_cast<int8_t>(byte) : byte; }

// `multiply` is given the other operands. The variant is signed, transposed and has a zero point per column.
template <class Packed, class Multiply>
void expect_plain_product(int64_t m, int64_t n, int64_t k, const std::vector<int16_t>& a, bool variant, bool biased,
                          const Multiply& multiply) {
  const auto b = random_integers<uint8_t>(k * n, 0, 255);
  const auto zeros = random_integers<int32_t>(n, 0, k % 2 == 0 ? 127 : 0);
  const auto bias = random_integers<int32_t>(m, -1000, 1000);
  const int64_t row_stride = variant ? 1 : n;
  const int64_t column_stride = variant ? k : 1;
  std::vector<int32_t> expected(m * (n + 1), -7);
  std::vector<int32_t> c = expected;
  for (int64_t i = 0; i < m * n; ++i) {
    int32_t sum = biased ? bias[i / n] : 0;
    for (int64_t p = 0; p < k; ++p) {
      sum += a[i / n * k + p] *
             (value_of(b[p * row_stride + i % n * column_stride], variant) - zeros[variant ? i % n : 0]);
    }
    expected[i + i / n] = sum;
  }
  multiply(Packed(k, n, b.data(), variant, row_stride, column_stride),
           IntegerTerms{zeros.data(), variant, biased ? bias.data() : nullptr}, c.data(), n + 1);
  EXPECT_EQ(c, expected) << m << " by " << n << " by " << k;
}

TEST(IntegerGemm, MatchesAPlainLoop) {
  const std::array<int64_t, 3> sizes[] = {{1, 1, 1}, {1, 40, 33},   {5, 16, 2}, {7, 17, 0},
                                          {4, 3, 9}, {57, 50, 131}, {2, 15, 4}};
  on_every_target([&] {
    for (const auto& size : sizes) {
      const auto a = random_integers<int16_t>(size[0] * size[2] + 1, -255, 255);
      for (const bool variant : {false, true}) {
        expect_plain_product<PackedBytes>(size[0], size[1], size[2], a, variant, true,
                                          [&](const auto&... rest) { integer_gemm(size[0], a.data(), rest...); });
      }
    }
  });
}

template <class Packed>
void expect_product_of_bytes(int64_t m, int64_t n, int64_t k, int64_t stride, bool is_signed) {
  const auto bytes = random_integers<uint8_t>(m * stride, 0, 255);
  const ByteRows rows = {bytes.data(), stride, is_signed, is_signed ? -100 : 200};
  std::vector<int16_t> a(m * k);
  for (int64_t i = 0; i < m * k; ++i)
    a[i] = static_cast<int16_t>(value_of(bytes[i / k * stride + i % k], is_signed) - rows.zero);
  for (const bool variant : {false, true}) {
    expect_plain_product<Packed>(m, n, k, a, variant, false,
                                 [&](const auto&... rest) { integer_gemm_of_bytes(m, rows, rest...); });
  }
}

template <class Packed>
void expect_no_saturation() {
  constexpr int64_t kRows = 6;
  for (const int64_t depth : {1000, 100000}) {  // The second sum wraps around.
    const std::vector<uint8_t> a(kRows * depth, 255);
    const std::vector<int8_t> b(depth, -128);
    const int32_t zero = 127;
    std::vector<int32_t> c(kRows);
    integer_gemm_of_bytes(kRows, {a.data(), depth, false, 0}, Packed(depth, 1, b.data(), true, 1), {&zero}, c.data(),
                          1);
    EXPECT_EQ(c, std::vector<int32_t>(kRows, static_cast<int32_t>(depth * -255 * 255)));
  }
}

template <class Packed>
void expect_products_of_bytes() {
  for (const int64_t m : {1, 4, 5, 6, 11}) {
    for (const int64_t n : {1, 16, 31, 33, 64, 70}) {
      for (const int64_t k : {1, 2, 3, 4, 6, 67}) {
        expect_product_of_bytes<Packed>(m, n, k, k, false);
        expect_product_of_bytes<Packed>(m, n, k, k + 3, false);
        expect_product_of_bytes<Packed>(m, n, k, k + 1, true);
      }
    }
  }
  expect_product_of_bytes<Packed>(247, 130, 136, 136, false);
  expect_product_of_bytes<Packed>(5, 20, 0, 0, false);
  expect_no_saturation<Packed>();
}

TEST(IntegerGemm, BytesMatchAPlainLoop) { on_every_target(expect_products_of_bytes<PackedBytes>); }

TEST(IntegerGemm, VnniMatchesAPlainLoop) {
  if (vnni_bits() == 0) GTEST_SKIP() << "this machine and this build have no VNNI in common";
  on_every_target([] {
    if (vnni_bits() > 0) expect_products_of_bytes<PackedQuads>();
  });
}

std::vector<Window> windows() {
  return {
      {{9}, {9}, {3}, {1}, {1}, {1}, {1}},
      {{5, 6}, {5, 6}, {1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}},
      {{35, 33}, {35, 33}, {3, 2}, {1, 1}, {1, 2}, {1, 0}, {1, 2}},
      {{7, 12}, {3, 7}, {1, 3}, {3, 2}, {1, 1}, {0, 2}, {0, 2}},
      {{3, 4, 7}, {2, 3, 3}, {2, 2, 1}, {1, 1, 3}, {1, 1, 1}, {0, 0, 0}, {0, 0, 0}},
  };
}

TEST(IntegerConv, MatchesAPlainLoop) {
  on_every_target([&] {
    for (const Window& window : windows()) {
      for (const int64_t filters : {1, 3}) {
        const int64_t inputs = window.input.product(), outputs = window.output.product(),
                      taps = window.kernel.product();
        const auto x = random_integers<uint8_t>(2 * 4 * inputs, 0, 255);
        const auto w = random_integers<int16_t>(2 * filters * 2 * taps + 1, -255, 255);
        std::vector<int32_t> y(4 * filters * outputs);
        integer_conv(
            {.batch = 2, .groups = 2, .channels = 2, .filters = filters, .x = x.data(), .x_zero = 9, .w = w.data()},
            window, y.data());
        std::vector<int32_t> expected(y.size());
        for (int64_t i = 0; i < std::ssize(y); ++i) {
          for (int64_t p = 0; p < 2 * taps; ++p) {
            const int64_t at = window.source(unravel(i % outputs, window.output), unravel(p % taps, window.kernel));
            if (at >= 0)
              expected[i] += (x[(i / outputs / filters * 2 + p / taps) * inputs + at] - 9) *
                             w[i / outputs % (2 * filters) * 2 * taps + p];
          }
        }
        EXPECT_EQ(y, expected) << to_string(window.input);
      }
    }
  });
}

void expect_plain_convolution(const ConvSizes& sizes, const Window& window, bool is_signed) {
  const int64_t inputs = window.input.product(), outputs = window.output.product(), taps = window.kernel.product();
  const int64_t filters = sizes.groups * sizes.filters, depth = sizes.channels * taps;
  const auto x = random_integers<uint8_t>(sizes.batch * inputs * sizes.groups * sizes.channels, 0, 255);
  const auto w = random_integers<uint8_t>(filters * depth, 0, 255);
  const int32_t middle = is_signed ? 0 : 128;
  // Powers of two keep the arithmetic exact, and make ties.
  const ConvQuantization q = {is_signed,
                              !is_signed,
                              is_signed,
                              middle - 7,
                              middle + 3,
                              random_integers<int32_t>(filters, 125 - middle, 130 - middle),
                              random_integers<int32_t>(filters, -1000, 1000),
                              std::vector(filters, 0x1p-7F),
                              random_integers<float>(filters, -9, 9)};
  std::vector<uint8_t> y(sizes.batch * outputs * filters);
  QuantizedFilters(sizes, window, w.data(), q).convolve(sizes, window, x.data(), y.data());
  std::vector<uint8_t> expected(y.size());
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    const int64_t f = i % filters, pixel = i / filters;
    int32_t sum = q.bias[f];
    for (int64_t t = 0; t < taps; ++t) {
      const int64_t at = window.source(unravel(pixel % outputs, window.output), unravel(t, window.kernel));
      for (int64_t c = 0; at >= 0 && c < sizes.channels; ++c) {
        const int64_t source =
            ((pixel / outputs * inputs + at) * sizes.groups + f / sizes.filters) * sizes.channels + c;
        sum += (value_of(x[source], q.x_signed) - q.x_zero) *
               (value_of(w[f * depth + c * taps + t], q.w_signed) - q.w_zeros[f]);
      }
    }
    const auto level = static_cast<int32_t>(std::nearbyint(sum * double{q.factors[f]} + q.shifts[f])) + q.y_zero;
    expected[i] = static_cast<uint8_t>(std::clamp(level, middle - 128, middle + 127));
  }
  EXPECT_EQ(y, expected) << to_string(window.input) << " in " << sizes.groups << " groups";
}

TEST(QuantizedFilters, MatchAPlainLoop) {
  const ConvSizes all_sizes[] = {{2, 1, 3, 17}, {1, 1, 8, 3},  {1, 1, 4, 100},
                                 {2, 2, 5, 6},  {2, 19, 1, 1}, {1, 3, 1, 1}};
  on_every_target([&] {
    for (const Window& window : windows()) {
      for (const ConvSizes& sizes : all_sizes) {
        for (const bool is_signed : {false, true}) expect_plain_convolution(sizes, window, is_signed);
      }
    }
  });
}

TEST(Quantize, SumsMatchAPlainLoop) {
  constexpr int64_t kCount = 141;
  const auto a = random_integers<uint8_t>(kCount, 0, 255), b = random_integers<uint8_t>(kCount, 1, 255);
  on_every_target([&] {
    for (const bool is_signed : {false, true}) {
      uint8_t y[kCount];
      add_quantized(a.data(), {0.3F, 100}, b.data(), {0.7F, 5}, kCount, is_signed, y, {0.6F, 11});
      for (int64_t i = 0; i < kCount; ++i) {
        const float sum = (value_of(a[i], is_signed) - 100) * 0.3F + (value_of(b[i], is_signed) - 5) * 0.7F;
        const float low = is_signed ? -128 : 0;
        EXPECT_EQ(value_of(y[i], is_signed), std::clamp(std::nearbyint(sum / 0.6F) + 11, low, low + 255));
      }
    }
  });
}

TEST(Quantize, MatchesAPlainLoop) {
  constexpr int64_t kCount = 77;
  const auto sums = random_integers<int32_t>(kCount, -700, 700);
  std::vector<float> x(sums.begin(), sums.end());
  x[3] = INFINITY;
  x[4] = -1e30F;
  const auto scales = random_integers<float>(kCount, 2, 4);
  const auto zeros = random_integers<float>(kCount, -3, 3);
  const auto bytes = random_integers<uint8_t>(kCount, 0, 255);
  on_every_target([&] {
    for (const int repeating : {0, 1, 2}) {
      const auto tile = [&](const void* values, void* out) {
        return Tile{1, kCount, {{values}, {scales.data(), 0, repeating > 1}, {zeros.data(), 0, repeating > 0}}, out};
      };
      int8_t narrow[kCount], multiplied[kCount];
      int16_t wide[kCount];
      float restored[kCount];
      quantize(tile(x.data(), narrow), {-128, 127, false});
      quantize(tile(x.data(), wide), {-32768, 32767, true});
      requantize(tile(sums.data(), multiplied), {-128, 127, false});
      dequantize(tile(bytes.data(), restored), repeating == 1);
      for (int64_t i = 0; i < kCount; ++i) {
        const float scale = scales[repeating > 1 ? 0 : i];
        const float zero = zeros[repeating > 0 ? 0 : i];
        EXPECT_EQ(narrow[i], std::clamp(std::nearbyint(x[i] / scale) + zero, -128.0F, 127.0F));
        EXPECT_EQ(wide[i], std::clamp(std::nearbyint(x[i] / scale) + zero, -32768.0F, 32767.0F));
        EXPECT_EQ(multiplied[i], std::clamp(sums[i] * scale + zero, -128.0F, 127.0F));
        EXPECT_EQ(restored[i], (value_of(bytes[i], repeating == 1) - zero) * scale);
      }
    }
  });
}

TEST(Quantize, ExtremesIncludeZeroAndPassOverNaN) {
  std::vector<float> x(37, 2);
  x[8] = NAN;
  x[36] = 5;
  on_every_target([&] {
    EXPECT_EQ(extremes(x.data(), 37).low, 0);
    EXPECT_EQ(extremes(x.data(), 37).high, 5);
    EXPECT_EQ(extremes(x.data(), 36).high, 2);
  });
}

TEST(Quantize, CodesAreReadFromTheLowBitsOn) {
  const auto codes = random_integers<uint8_t>(64, 0, 255);
  const float scales[] = {1, 2, 3, 4}, zeros[] = {0, 1, 2, 0.5};
  on_every_target([&] {
    for (const int bits : {2, 4, 8}) {
      float y[64];
      dequantize_codes(codes.data(), bits, 64, 16, scales, zeros, y);
      for (int i = 0; i < 64; ++i) {
        EXPECT_EQ(y[i], ((codes[i * bits / 8] >> (i * bits % 8)) % (1 << bits) - zeros[i / 16]) * scales[i / 16]);
      }
    }
  });
}

}  // namespace
}  // namespace lockstep::simd
