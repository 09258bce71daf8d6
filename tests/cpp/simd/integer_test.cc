// The kernels for quantised tensors, against plain loops.
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "core/random.h"
#include "core/threads.h"
#include "simd/integer_conv.h"
#include "simd/integer_gemm.h"
#include "simd/quantize.h"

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

// The variant is signed, transposed and has a zero point per column.
void expect_plain_product(int64_t m, int64_t n, int64_t k, const std::vector<int16_t>& a, bool variant) {
  const auto b = random_integers<uint8_t>(k * n, 0, 255);
  const auto zeros = random_integers<int32_t>(n, 0, 127);
  const auto bias = random_integers<int32_t>(m, -1000, 1000);
  const int64_t row_stride = variant ? 1 : n;
  const int64_t column_stride = variant ? k : 1;
  std::vector<int32_t> expected(m * (n + 1), -7);
  std::vector<int32_t> c = expected;
  for (int64_t i = 0; i < m * n; ++i) {
    int32_t sum = bias[i / n];
    for (int64_t p = 0; p < k; ++p) {
      sum += a[i / n * k + p] *
             (value_of(b[p * row_stride + i % n * column_stride], variant) - zeros[variant ? i % n : 0]);
    }
    expected[i + i / n] = sum;
  }
  integer_gemm(m, a.data(), PackedBytes(k, n, b.data(), variant, row_stride, column_stride),
               {zeros.data(), variant, bias.data()}, c.data(), n + 1);
  EXPECT_EQ(c, expected) << m << " by " << n << " by " << k;
}

TEST(IntegerGemm, MatchesAPlainLoop) {
  const std::array<int64_t, 3> sizes[] = {{1, 1, 1}, {1, 40, 33},   {5, 16, 2}, {7, 17, 0},
                                          {4, 3, 9}, {57, 50, 131}, {2, 15, 4}};
  on_every_target([&] {
    for (const auto& [m, n, k] : sizes) {
      for (const bool variant : {false, true})
        expect_plain_product(m, n, k, random_integers<int16_t>(m * k + 1, -255, 255), variant);
    }
  });
}

// These are the rows that operators give, and that VNNI takes.
TEST(IntegerGemm, RowsOfBytesLessAZeroPoint) {
  const ThreadScope threads(2);
  for (const int64_t m : {4, 5, 6, 11, 199}) {
    for (const int64_t n : {1, 16, 31, 33, 64, 130}) {
      for (const int64_t k : {1, 2, 3, 4, 5, 6, 135}) {
        auto a = random_integers<int16_t>(m * k + 1, 0, 255);
        for (int64_t i = 0; i < m * k; ++i) a[i] = static_cast<int16_t>(a[i] - i / k * 85 % 256);
        for (const bool variant : {false, true}) expect_plain_product(m, n, k, a, variant);
      }
    }
  }
}

TEST(IntegerGemm, OneRowMaySpanMoreThanAByte) {
  auto a = random_integers<int16_t>(8 * 5 + 1, 0, 255);
  a[38] = 255;
  for (const int low : {0, -1}) {
    a[39] = static_cast<int16_t>(low);
    expect_plain_product(8, 20, 5, a, true);
  }
}

TEST(IntegerGemm, ExtremeValuesDoNotSaturate) {
  on_every_target([] {
    for (const int64_t m : {1, 6}) {
      for (const int64_t depth : {1000, 100000}) {  // The second sum wraps around.
        std::vector<int16_t> a(m * depth + 1, 255);
        for (int64_t i = 0; i < m; ++i) a[i * depth] = 0;
        const std::vector<int8_t> b(depth, -128);
        const int32_t zero = 127;
        std::vector<int32_t> c(m);
        integer_gemm(m, a.data(), PackedBytes(depth, 1, b.data(), true, 1), {&zero}, c.data(), 1);
        EXPECT_EQ(c, std::vector<int32_t>(m, static_cast<int32_t>((depth - 1) * -255 * 255)));
      }
    }
  });
}

TEST(IntegerConv, MatchesAPlainLoop) {
  const Window windows[] = {
      {{9}, {9}, {3}, {1}, {1}, {1}, {1}},
      {{35, 33}, {35, 33}, {3, 2}, {1, 1}, {1, 2}, {1, 0}, {1, 2}},
      {{7, 12}, {3, 7}, {1, 3}, {3, 2}, {1, 1}, {0, 2}, {0, 2}},
      {{3, 4, 7}, {2, 3, 3}, {2, 2, 1}, {1, 1, 3}, {1, 1, 1}, {0, 0, 0}, {0, 0, 0}},
  };
  on_every_target([&] {
    for (const Window& window : windows) {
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
