#include "ops/random/draws.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace lockstep {

double Draws::uniform() {
  const uint64_t high = engine_() >> 5;
  const uint64_t low = engine_() >> 6;
  return static_cast<double>(static_cast<int64_t>(high << 26 | low)) * 0x1p-53;
}

// Marsaglia's polar method, which makes two values at a time.
double Draws::normal() {
  if (spare_) return *std::exchange(spare_, std::nullopt);
  for (;;) {
    const double x = 2 * uniform() - 1;
    const double y = 2 * uniform() - 1;
    const double square = x * x + y * y;
    if (square >= 1 || square == 0) continue;
    const double factor = std::sqrt(-2 * std::log(square) / square);
    spare_ = factor * x;
    return factor * y;
  }
}

Seed::Seed(const Node& node) : given_(node.has("seed")) {
  if (!given_) {
    // Nodes must not repeat each other's numbers, and the name of an output tells them apart.
    const std::string name = node.outputs.empty() ? "" : node.outputs[0];
    for (const char c : name) value_ = static_cast<uint32_t>(Random(value_, static_cast<uint8_t>(c)).bits());
  } else if (node.find("seed")->kind == Attribute::Kind::Int) {
    value_ = static_cast<uint32_t>(node.attr<int64_t>("seed"));
  } else {
    const auto seed = node.attr<float>("seed");
    const bool is_whole = seed >= 0 && seed < 0x1p32F && std::floor(seed) == seed;
    value_ = is_whole ? static_cast<uint32_t>(seed) : std::bit_cast<uint32_t>(seed);
  }
}

Draws Seed::draws(bool exact) const {
  if (given_ || exact) return Draws(value_);
  thread_local Random fresh(std::random_device{}(), std::random_device{}());
  return Draws(static_cast<uint32_t>(fresh.bits()));
}

void DistributionTest::add_continuous(double low, double high) {
  lows_.push_back(low);
  highs_.push_back(high);
}

// Spreading an outcome evenly over its share makes it uniform, like the distribution function of a continuous sample.
void DistributionTest::add_discrete(double below, double chance) {
  impossible_ |= chance == 0;
  const double spread = below + chance * random_.uniform();
  add_continuous(spread, spread);
}

Ruling DistributionTest::ruling(double slack) {
  if (impossible_) return Ruling::wrong("an outcome was drawn that has no chance");
  std::sort(lows_.begin(), lows_.end());
  std::sort(highs_.begin(), highs_.end());
  const auto count = static_cast<double>(lows_.size());
  double distance = 0;
  for (size_t i = 0; i < lows_.size(); ++i) {
    const auto rank = static_cast<double>(i);
    distance = std::max({distance, lows_[i] - rank / count, (rank + 1) / count - highs_[i]});
  }
  // The Dvoretzky-Kiefer-Wolfowitz inequality: the chance of a distance past e is at most 2 exp(-2 n e^2).
  const double bound = std::sqrt(std::log(2e10) / (2 * std::max(count, 1.0))) + slack;
  if (distance <= bound) return Ruling::ok();
  return Ruling::wrong(
      fmt::format("the distribution function is off by {:.3g}, and chance explains up to {:.3g}", distance, bound));
}

}  // namespace lockstep
