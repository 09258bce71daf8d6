// The numbers that random operators draw, and the test of those that a runtime drew.
#pragma once

#include <optional>
#include <random>
#include <vector>

#include "core/random.h"
#include "model/graph.h"
#include "ops/rule.h"

namespace lockstep {

// The Mersenne Twister, turned into uniform and normal values the way numpy's RandomState does it. A seeded node thus
// gives the numbers that ONNX's test cases hold.
class Draws {
 public:
  explicit Draws(uint32_t seed) : engine_(seed) {}

  // In [0, 1).
  double uniform();
  double normal();

 private:
  std::mt19937 engine_;
  std::optional<double> spare_;
};

// Where a node's draws start. With a `seed` attribute every run repeats. Without one only exact runs do, so that a
// verdict can be reproduced.
class Seed {
 public:
  explicit Seed(const Node& node);
  Draws draws(bool exact) const;

 private:
  bool given_;
  uint32_t value_ = 0;
};

// Tests whether samples come from their distributions, each of which may be another. Honest samples fail with a chance
// below 1e-10.
class DistributionTest {
 public:
  // Adds a sample that rounding may have moved: its distribution function was between `low` and `high`.
  void add_continuous(double low, double high);
  // Adds an outcome that had the chance `chance`, where the outcomes before it had `below` together.
  void add_discrete(double below, double chance);
  // `slack` is how far the distribution function itself may be off.
  Ruling ruling(double slack);

 private:
  std::vector<double> lows_, highs_;
  bool impossible_ = false;
  Random random_{0};
};

}  // namespace lockstep
