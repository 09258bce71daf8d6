#include "simd/gemm.h"

#include <algorithm>
#include <cmath>

#include "simd/product_checks.h"

namespace lockstep::simd {
namespace {

using namespace lockstep::testing;

struct Sizes {
  int64_t m, n, k;
};

// Every strip height, ragged and whole panels, thin products, several blocks each way, and empty ones.
const Sizes kSizes[] = {{1, 1, 1},     {1, 200, 37}, {2, 70, 16}, {3, 33, 50}, {4, 5, 400},  {5, 16, 9},
                        {6, 24, 8},    {7, 1, 45},   {8, 2, 100}, {13, 39, 3}, {20, 3, 800}, {250, 17, 5},
                        {7, 230, 390}, {9, 64, 0},   {0, 4, 4},   {4, 0, 4},   {2, 275, 243}};

template <class T, class Stored>
Matrix<T> view(const std::vector<Stored>& values, int64_t rows, int64_t columns, bool transposed) {
  return transposed ? Matrix<T>(values.data(), 1, rows) : Matrix<T>(values.data(), columns);
}

template <class T, class Stored>
void check(const Sizes& sizes, int variant) {
  const int64_t m = sizes.m, n = sizes.n, k = sizes.k;
  SCOPED_TRACE(::testing::Message() << m << "x" << n << "x" << k << ", variant " << variant);
  const bool trans_a = (variant & 1) != 0, trans_b = (variant & 2) != 0, packed = (variant & 4) != 0;
  const bool plain = variant % 3 == 0;
  Random random(variant);
  const auto a = small_integers<Stored>(random, m * k), b = small_integers<Stored>(random, k * n);
  const auto columns = small_integers<T>(random, n), rows = small_integers<T>(random, m);
  const int64_t stride = n + 3;
  const auto before = small_integers<T>(random, m * stride);
  const Unary activation = variant % 3 == 1 ? Unary{Function::Clip, -20, 30} : Unary{Function::Abs};

  std::vector<T> expected = before;
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      T sum = 0;
      for (int64_t p = 0; p < k; ++p) sum += a[trans_a ? p * m + i : i * k + p] * b[trans_b ? j * k + p : p * n + j];
      T& c = expected[i * stride + j];
      c = plain ? sum : sum / 2 + columns[j] + rows[i] + 3 * c;
      if (!plain) c = activation.function == Function::Abs ? std::fabs(c) : std::clamp<T>(c, -20, 30);
    }
  }
  expect_on_every_target(expected, [&] {
    std::vector<T> c = before;
    const auto epilogue =
        plain ? Epilogue<T>() : Epilogue<T>{0.5, columns.data(), rows.data(), c.data(), stride, 3, activation};
    const Matrix<T> left = view<T>(a, m, k, trans_a), right = view<T>(b, k, n, trans_b);
    packed ? gemm(m, left, PackedMatrix<T>(k, n, right), c.data(), stride, epilogue)
           : gemm(m, n, k, left, right, c.data(), stride, epilogue);
    return c;
  });
}

TEST(SimdGemm, MatchesAPlainLoop) {
  for (const Sizes& sizes : kSizes) {
    for (int variant = 0; variant < 8; ++variant) {
      check<float, float>(sizes, variant);
      variant % 2 == variant / 4 ? check<double, double>(sizes, variant) : check<double, float>(sizes, variant);
    }
  }
}

TEST(SimdGemm, ClipKeepsNaN) {
  const std::vector<float> a(6, NAN), b(35, 1);
  expect_on_every_target(std::vector<bool>(6 * 35, true), [&] {
    std::vector<float> c(6 * 35);
    gemm(6, 35, 1, {a.data(), 1}, {b.data(), 35}, c.data(), 35, {.activation = {Function::Relu}});
    std::vector<bool> is_nan;
    for (const float value : c) is_nan.push_back(std::isnan(value));
    return is_nan;
  });
}

TEST(SimdGemm, SameBitsAtAnyThreadCount) {
  Random random(1);
  for (const Sizes& s :
       {Sizes{100, 70, 500}, Sizes{500, 20, 90}, Sizes{1, 700, 600}, Sizes{900, 1, 600}, Sizes{8, 300, 400}}) {
    const auto a = normal_floats(random, s.m * s.k), b = normal_floats(random, s.k * s.n);
    for (const int variant : {0, 1, 2}) {
      expect_same_bits_at_any_thread_count([&] {
        std::vector<float> c(s.m * s.n);
        const Matrix<float> right = view<float>(b, s.k, s.n, variant == 1);
        variant == 2 ? gemm(s.m, {a.data(), s.k}, PackedMatrix<float>(s.k, s.n, right), c.data(), s.n, {.alpha = 0.3F})
                     : gemm(s.m, s.n, s.k, {a.data(), s.k}, right, c.data(), s.n, {.alpha = 0.3F});
        return c;
      });
    }
  }
}

}  // namespace
}  // namespace lockstep::simd
