#include "simd/fft.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <numbers>

#include "core/random.h"

namespace lockstep::simd {
namespace {

using Complex = std::complex<long double>;

// The real parts of `count` interleaved signals, then their imaginary parts.
std::vector<double> transformed(const Fft& fft, std::vector<double> data, int64_t count) {
  std::vector<double> scratch(fft.scratch_size() * count);
  fft.transform({data.data(), data.data() + fft.length() * count}, count, scratch.data());
  return data;
}

void expect_the_plain_sum(int64_t n) {
  constexpr int64_t kCount = 9;
  constexpr int64_t kChosen = 5;
  Random random(n);
  std::vector<double> batch(2 * n * kCount);
  for (double& x : batch) x = random.normal();
  std::vector<double> x;
  for (int64_t i = 0; i < 2 * n; ++i) x.push_back(batch[i * kCount + kChosen]);

  const Fft fft(n);
  const std::vector<double> alone = transformed(fft, x, 1);
  const std::vector<double> together = transformed(fft, batch, kCount);
  for (int64_t i = 0; i < 2 * n; ++i) ASSERT_EQ(alone[i], together[i * kCount + kChosen]);

  std::vector<Complex> roots;
  for (int64_t k = 0; k < n; ++k) roots.push_back(std::polar(1.0L, -2 * std::numbers::pi_v<long double> * k / n));
  for (int64_t k = 0; k < n; k += 1 + n / 64) {
    Complex sum = 0;
    for (int64_t t = 0; t < n; ++t) sum += Complex(x[t], x[n + t]) * roots[k * t % n];
    ASSERT_LT(std::abs(sum - Complex(alone[k], alone[n + k])), 32 * 0x1p-53 * std::sqrt(n)) << "bin " << k;
  }
}

TEST(Fft, MatchesThePlainSumForEveryKindOfLength) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const int64_t n : {1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 30, 31, 32, 37, 49, 74, 257, 400, 512, 1001}) {
      SCOPED_TRACE(std::string(hwy::TargetName(target)) + ", length " + std::to_string(n));
      expect_the_plain_sum(n);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace lockstep::simd
