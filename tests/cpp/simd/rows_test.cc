// The reductions, softmax and the normalisation passes, against plain loops on every target.
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "core/random.h"
#include "simd/normalize.h"
#include "simd/reduce.h"
#include "simd/softmax.h"

namespace lockstep::simd {
namespace {

using Real = long double;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Calls check(T{}, length) for both types, on every target, with lengths on both sides of each vector and block size.
template <class Check>
void for_all_lengths(const Check& check) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const int64_t length : {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 100, 300}) {
      SCOPED_TRACE(::testing::Message() << hwy::TargetName(target) << ", length " << length);
      check(float{}, length);
      check(double{}, length);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

template <class T>
std::vector<T> sample(int64_t count, uint64_t seed, double low = -2, double high = 2) {
  Random random(seed);
  std::vector<T> values(count);
  for (T& x : values) x = static_cast<T>(random.uniform(low, high));
  return values;
}

template <class T>
std::vector<T> transpose(const std::vector<T>& x, int64_t rows) {
  const int64_t columns = std::ssize(x) / rows;
  std::vector<T> y(x.size());
  for (int64_t i = 0; i < std::ssize(x); ++i) y[i % columns * rows + i / columns] = x[i];
  return y;
}

template <class T>
void expect_close(T got, Real right, Real scale) {
  if (std::isnan(right) ? std::isnan(got) : got == right) return;
  EXPECT_LE(std::fabs(got - right), 16 * std::numeric_limits<T>::epsilon() * scale) << got << " for " << right;
}

// Rows of ordinary values, among them some with a NaN, an infinity or a mask. There are more than a block's worth.
constexpr int64_t kRows = 261;
template <class T>
std::vector<T> rows_with_edges(int64_t length, double low, double high) {
  std::vector<T> x = sample<T>(kRows * length, length, low, high);
  constexpr T kEdges[] = {std::numeric_limits<T>::quiet_NaN(), kInfinity, -kInfinity};
  for (int64_t row = 0; row < 18; ++row) x[row * length + (length - 1) * (row / 3) / 5] = kEdges[row % 3];
  std::fill_n(&x[18 * length], length, -kInfinity);
  return x;
}

Real fold_plainly(Fold fold, const auto* x, int64_t length) {
  Real result = fold == Fold::Product ? 1 : fold == Fold::Max ? -kInfinity : fold == Fold::Min ? kInfinity : 0;
  for (int64_t j = 0; j < length; ++j) {
    const Real v = x[j];
    if (std::isnan(v)) return v;
    switch (fold) {
      case Fold::Sum: result += v; break;
      case Fold::AbsSum: result += std::fabs(v); break;
      case Fold::SquareSum: result += v * v; break;
      case Fold::Product: result *= v; break;
      case Fold::Max: result = std::max(result, v); break;
      case Fold::Min: result = std::min(result, v); break;
    }
  }
  return result;
}

TEST(SimdReduce, MatchesPlainLoops) {
  for_all_lengths([]<class T>(T, int64_t length) {
    for (const Fold fold : {Fold::Sum, Fold::AbsSum, Fold::SquareSum, Fold::Product, Fold::Max, Fold::Min}) {
      const std::vector<T> x = rows_with_edges<T>(length, fold == Fold::Product ? 0.9 : -1, 1.1);
      std::vector<T> by_rows(kRows), by_columns(kRows);
      fold_rows(fold, x.data(), kRows, length, by_rows.data());
      fold_columns(fold, transpose(x, kRows).data(), length, kRows, kRows, by_columns.data());
      for (int64_t row = 0; row < kRows; ++row) {
        const Real right = fold_plainly(fold, &x[row * length], length);
        const Real scale = fold == Fold::Max || fold == Fold::Min ? 0 : fold == Fold::Product ? 2 * right : length;
        expect_close(by_rows[row], right, scale);
        expect_close(by_columns[row], right, scale);
      }
    }
  });
}

TEST(SimdReduce, LocatesExtremes) {
  for_all_lengths([]<class T>(T, int64_t length) {
    std::vector<T> x = rows_with_edges<T>(length, -9, 9);
    for (T& value : x) value = std::round(value);  // So that there are ties.
    const std::vector<T> columns = transpose(x, kRows);
    for (const Fold fold : {Fold::Max, Fold::Min}) {
      for (const bool last : {false, true}) {
        std::vector<int64_t> by_rows(kRows), by_columns(kRows), right(kRows, -1);
        locate_extremes(fold, last, x.data(), length, 1, kRows, by_rows.data());
        locate_extremes(fold, last, columns.data(), length, kRows, kRows, by_columns.data());
        for (int64_t row = 0; row < kRows; ++row) {
          const T* values = &x[row * length];
          const Real extreme = fold_plainly(fold, values, length);
          for (int64_t j = 0; j < length; ++j) {
            if ((values[j] == extreme || std::isnan(values[j])) && (last || right[row] < 0)) right[row] = j;
          }
        }
        EXPECT_EQ(by_rows, right);
        EXPECT_EQ(by_columns, right);
      }
    }
  });
}

TEST(SimdSoftmax, MatchesPlainLoops) {
  for_all_lengths([]<class T>(T, int64_t length) {
    const std::vector<T> x = rows_with_edges<T>(length, 995, 1005);
    for (const auto kind : {SoftmaxKind::Softmax, SoftmaxKind::LogSoftmax, SoftmaxKind::LogSumExp}) {
      const bool reduces = kind == SoftmaxKind::LogSumExp;
      std::vector<T> by_rows = x, by_columns = transpose(x, kRows), sums(2 * kRows);
      softmax_rows(kind, by_rows.data(), kRows, length, reduces ? sums.data() : by_rows.data());
      softmax_columns(kind, by_columns.data(), length, kRows, kRows, reduces ? &sums[kRows] : by_columns.data());
      for (int64_t row = 0; row < kRows; row += row < 19 ? 1 : 11) {
        const T* scores = &x[row * length];
        const Real largest = fold_plainly(Fold::Max, scores, length);
        Real total = 0;
        for (int64_t j = 0; j < length; ++j) total += std::exp(scores[j] - largest);
        const Real rest = std::log(total);
        for (int64_t i = row; reduces && i < 2 * kRows; i += kRows) {
          expect_close(sums[i], std::isinf(largest) ? largest : largest + rest, 1000);
        }
        for (int64_t j = 0; !reduces && j < length; ++j) {
          const Real log = scores[j] - largest - rest, right = kind == SoftmaxKind::Softmax ? std::exp(log) : log;
          const Real scale = kind == SoftmaxKind::Softmax ? right : 1 - log;
          expect_close(by_rows[row * length + j], right, scale);
          expect_close(by_columns[j * kRows + row], right, scale);
        }
      }
    }
  });
}

TEST(SimdSoftmax, KeepsATinyLogProbability) {
  for_all_lengths([]<class T>(T, int64_t length) {
    std::vector<T> x(length, -50);
    x[0] = 0;
    softmax_rows(SoftmaxKind::LogSoftmax, x.data(), 1, length, x.data());
    const Real rest = (length - 1) * std::exp(Real{-50});
    expect_close(x[0], -rest, rest);
  });
}

TEST(SimdSoftmax, AttentionRowsTakeASinkAndMayBeMasked) {
  for_all_lengths([]<class T>(T, int64_t length) {
    const std::vector<T> x = sample<T>(length, 1, -200, -196);
    for (const T sink : {T{-kInfinity}, T{-195}}) {
      Real total = std::exp(Real{sink});
      for (const T score : x) total += std::exp(Real{score});
      std::vector<T> weights = x, masked(length, -kInfinity);
      attention_softmax(weights.data(), length, sink);
      for (int64_t j = 0; j < length; ++j) expect_close(weights[j], std::exp(Real{x[j]}) / total, weights[j]);
      attention_softmax(masked.data(), length, sink);
      EXPECT_EQ(masked, std::vector<T>(length, 0));
    }
  });
}

TEST(SimdNormalize, MomentsSurviveAnOffset) {
  for_all_lengths([]<class T>(T, int64_t length) {
    for (const double offset : {0, 1000}) {
      const std::vector<T> x = sample<T>(length, 2, offset - 1, offset + 1);
      const Moments<T> got = moments(x.data(), length, true);
      expect_close(got.mean, fold_plainly(Fold::Sum, x.data(), length) / length, 1 + offset / 8);
      Real squares = 0;
      for (const T v : x) squares += (Real{v} - got.mean) * (Real{v} - got.mean);
      expect_close(got.variance, squares / length, got.variance);
      const Real mean_square = fold_plainly(Fold::SquareSum, x.data(), length) / length;
      expect_close(moments(x.data(), length, false).variance, mean_square, mean_square);
    }
    const std::vector<T> constant(length, T{1234.567F});
    EXPECT_EQ(moments(constant.data(), length, true).variance, 0);
  });
}

TEST(SimdNormalize, PassesMatchPlainLoops) {
  for_all_lengths([]<class T>(T, int64_t n) {
    const std::vector<T> a = sample<T>(n, 1), b = sample<T>(n, 2), c = sample<T>(n, 3, 0, 2);
    std::vector<T> y = c;
    const auto expect_each = [&](const auto& right) {
      for (int64_t i = 0; i < n; ++i) expect_close(y[i], right(Real{a[i]}, b[i], c[i]), 2);
      y = c;
    };
    rescale<T>(a.data(), n, 0.5, 3, -1, y.data());
    expect_each([](Real x, Real, Real) { return (x - 0.5) * 3 - 1; });
    rescale_each<T>(a.data(), n, 0.5, 3, b.data(), y.data(), y.data());
    expect_each([](Real x, Real scale, Real shift) { return (x - 0.5) * 3 * scale + shift; });
    rescale_each<T>(a.data(), n, 0.5, 3, b.data(), nullptr, y.data());
    expect_each([](Real x, Real scale, Real) { return (x - 0.5) * 3 * scale; });
    add_scaled<T>(a.data(), n, 3, y.data(), y.data());
    expect_each([](Real x, Real, Real base) { return x * 3 + base; });
    multiply_add(a.data(), b.data(), y.data(), n, y.data());
    expect_each([](Real x, Real factor, Real base) { return x * factor + base; });
    multiply_add<T>(a.data(), b.data(), nullptr, n, y.data());
    expect_each([](Real x, Real factor, Real) { return x * factor; });
    std::vector<T> partner = b;
    rotate_pairs(a.data(), b.data(), n, y.data(), partner.data());
    expect_each([](Real cos, Real sin, Real first) { return cos * first - sin * sin; });
    y = partner;
    expect_each([](Real cos, Real sin, Real first) { return sin * first + cos * sin; });
    for (const T power : {0.5, 0.75, 1.25}) {
      divide_by_power<T>(a.data(), n, 2, 3, power, y.data());
      expect_each([power](Real x, Real, Real sum) { return x / std::pow(2 + 3 * sum, power); });
    }
  });
}

}  // namespace
}  // namespace lockstep::simd
