#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

namespace lockstep {

// A small seeded generator (Steele, Lea and Flood's SplitMix64) that gives the same numbers on every platform, which
// the standard library's distributions do not.
class Random {
 public:
  // Each `stream` of a seed is independent of the others.
  explicit Random(uint64_t seed, uint64_t stream = 0) : state_(mix(mix(seed + kStep) + stream)) {}

  uint64_t bits() { return mix(state_ += kStep); }
  // In [0, 1).
  double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }
  double uniform(double low, double high) { return low + (high - low) * uniform(); }
  // In [0, count), for a count above 0.
  int64_t below(int64_t count) { return static_cast<int64_t>(bits() % static_cast<uint64_t>(count)); }
  double normal() {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

 private:
  static constexpr uint64_t kStep = 0x9e3779b97f4a7c15;

  static uint64_t mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  uint64_t state_;
};

}  // namespace lockstep
