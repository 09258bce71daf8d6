#include "simd/instruction_sets.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "core/error.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/instruction_sets.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE {

int64_t own_target() { return HWY_TARGET; }

}  // namespace lockstep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::simd {
namespace {

bool allows_avx_vnni = true;

// Highway gives each target one bit, and the lowest to the best.
std::string best_target_name(int64_t targets) {
  constexpr std::string_view kAvx512 = "AVX3";  // With a suffix for each later extension.
  const int64_t best = targets & -targets;
  if (best == HWY_SCALAR || best == HWY_EMU128) return "scalar";
  const std::string name = hwy::TargetName(best);
  return name.starts_with(kAvx512) ? "AVX-512" + name.substr(kAvx512.size()) : name;
}

}  // namespace

HWY_EXPORT(own_target);

std::vector<std::string> compiled_instruction_sets() {
  std::vector<std::string> names;
  for (int64_t targets = HWY_TARGETS; targets != 0; targets &= targets - 1) names.push_back(best_target_name(targets));
  return names;
}

std::string chosen_instruction_set() { return best_target_name(HWY_DYNAMIC_DISPATCH(own_target)()); }

int vnni_bits() {
#ifdef __x86_64__
  static const bool has_avx_vnni = [] {
    unsigned a = 0, b = 0, c = 0, d = 0;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 && (a & bit_AVXVNNI) != 0;
  }();
  const int64_t target = HWY_DYNAMIC_DISPATCH(own_target)();
  if (target <= HWY_AVX3 && __builtin_cpu_supports("avx512vnni")) return 512;
  if (target <= HWY_AVX2 && has_avx_vnni && allows_avx_vnni) return 256;
#endif
  return 0;
}

void limit_instruction_set(std::string_view name) {
  allows_avx_vnni = name != "AVX2";
  if (name == "AVX2+VNNI") name = "AVX2";
  for (int64_t targets = hwy::SupportedTargets() & HWY_TARGETS; targets != 0; targets &= targets - 1) {
    if (best_target_name(targets) == name) return hwy::SetSupportedTargetsForTest(targets);
  }
  fail("this processor and this build have no instruction set '{}' in common", name);
}

}  // namespace lockstep::simd
#endif
