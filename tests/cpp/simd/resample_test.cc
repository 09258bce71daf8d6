#include "simd/resample.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <vector>

#include "core/random.h"

namespace lockstep::simd {
namespace {

template <class T>
void expect_plain_sums(int64_t width, int64_t taps) {
  constexpr int64_t kInputs = 6;
  constexpr int64_t kOutputs = 9;
  Random random(width, taps);
  std::vector<T> from(kInputs * width), weights(kOutputs * taps), expected(kOutputs * width);
  std::vector<int64_t> indices(weights.size());
  for (T& x : from) x = static_cast<T>(random.normal());
  for (T& x : weights) x = static_cast<T>(random.normal());
  for (int64_t& index : indices) index = random.below(kInputs);
  for (int64_t k = 0; k < kOutputs * taps; ++k) {
    for (int64_t j = 0; j < width; ++j) expected[k / taps * width + j] += weights[k] * from[indices[k] * width + j];
  }
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    std::vector<T> to(expected.size());
    resample(from.data(), width, indices.data(), weights.data(), taps, kOutputs, to.data());
    EXPECT_EQ(to, expected) << taps << " taps on rows of " << width << " on " << hwy::TargetName(target);
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Resample, GivesTheBitsOfAPlainLoop) {
  for (const int64_t width : {1, 3, 16, 37}) {
    for (const int64_t taps : {1, 2, 4, 7}) {
      expect_plain_sums<float>(width, taps);
      expect_plain_sums<double>(width, taps);
    }
  }
}

}  // namespace
}  // namespace lockstep::simd
