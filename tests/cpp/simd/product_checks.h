// What the tests of products, convolutions and pools share.
#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cstdint>
#include <vector>

#include "core/random.h"
#include "core/threads.h"

namespace lockstep::testing {

// Small integers, whose sums of products are exact in any order, so that results can be compared with no tolerance.
template <class T>
std::vector<T> small_integers(Random& random, int64_t count) {
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(random.below(9) - 4);
  return values;
}

inline std::vector<float> normal_floats(Random& random, int64_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random.normal());
  return values;
}

template <class Compute, class T>
void expect_on_every_target(const std::vector<T>& expected, const Compute& compute) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    EXPECT_EQ(compute(), expected) << hwy::TargetName(target) << ", " << sizeof(T) << " bytes";
  }
  hwy::SetSupportedTargetsForTest(0);
}

template <class Compute>
void expect_same_bits_at_any_thread_count(const Compute& compute) {
  const auto alone = compute();
  for (const int threads : {2, 3}) {
    const ThreadScope scope(threads);
    EXPECT_EQ(compute(), alone) << threads << " threads";
  }
}

}  // namespace lockstep::testing
