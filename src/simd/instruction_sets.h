// The instruction sets that the kernels of this build were compiled for.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep::simd {

// By their makers' names, the best first.
std::vector<std::string> compiled_instruction_sets();
// The one of them that runs on this processor.
std::string chosen_instruction_set();
// The width of the vectors in which bytes are multiplied with VNNI, or 0.
int vnni_bits();
// Rules out those that are better than this one, for a benchmark. Weights that were packed before no longer fit.
// "AVX2" rules out VNNI too, and "AVX2+VNNI" does not.
void limit_instruction_set(std::string_view name);

}  // namespace lockstep::simd
