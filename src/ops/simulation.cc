#include "ops/simulation.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lockstep {

// Only float32 keeps this number's 2^-16 and loses its 2^-40.
bool works_in_float32(Witness& w) {
  constexpr double kProbe = 1 + 0x1p-16 + 0x1p-40;
  const double error = std::fabs(w(kProbe) - kProbe);
  return error > 0x1p-44 && error < 0x1p-20;
}

std::vector<double> simulated_errors(std::span<const double> exact, int64_t row_length,
                                     FunctionRef<void(Witness&, Random&, std::span<double>)> run) {
  // Twelve runs give an element's σ to within a fifth, and its row's mean stands in where they were lucky. Sums of many
  // small errors are normal, so that 7 of such σ are passed less than once in 100,000 times even in a row of one.
  constexpr int kRuns = 12;
  constexpr double kSigmas = 7;
  std::vector<double> squares(exact.size()), computed(exact.size());
  for (uint64_t seed = 1; seed <= kRuns; ++seed) {
    Witness w({.dither = seed});
    Random random(seed);
    run(w, random, computed);
    for (size_t i = 0; i < exact.size(); ++i) {
      const double error = computed[i] - exact[i];
      if (std::isfinite(error)) squares[i] += error * error / kRuns;
    }
  }
  for (auto row = squares.begin(); row != squares.end(); row += row_length) {
    const double mean = std::accumulate(row, row + row_length, 0.0) / static_cast<double>(row_length);
    std::transform(row, row + row_length, row, [mean](double own) { return kSigmas * std::sqrt(std::max(own, mean)); });
  }
  return squares;
}

}  // namespace lockstep
