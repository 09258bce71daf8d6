// The instruction sets that the kernels of this build were compiled for.
#pragma once

#include <string>
#include <vector>

namespace lockstep::simd {

// By their makers' names, the best first.
std::vector<std::string> compiled_instruction_sets();
// The one of them that runs on this processor.
std::string chosen_instruction_set();

}  // namespace lockstep::simd
