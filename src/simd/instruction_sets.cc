#include "simd/instruction_sets.h"

#include <hwy/highway.h>

#include <string_view>

namespace lockstep::simd {
namespace {

// Highway gives each target one bit, and the lowest to the best.
std::string best_target_name(int64_t targets) {
  constexpr std::string_view kAvx512 = "AVX3";  // With a suffix for each later extension.
  const int64_t best = targets & -targets;
  if (best == HWY_SCALAR || best == HWY_EMU128) return "scalar";
  const std::string name = hwy::TargetName(best);
  return name.starts_with(kAvx512) ? "AVX-512" + name.substr(kAvx512.size()) : name;
}

}  // namespace

std::vector<std::string> compiled_instruction_sets() {
  std::vector<std::string> names;
  for (int64_t targets = HWY_TARGETS; targets != 0; targets &= targets - 1) names.push_back(best_target_name(targets));
  return names;
}

std::string chosen_instruction_set() { return best_target_name(hwy::SupportedTargets() & HWY_TARGETS); }

}  // namespace lockstep::simd
