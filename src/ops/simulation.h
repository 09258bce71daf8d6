// For error rules that run a whole algorithm several times.
#pragma once

#include <span>
#include <vector>

#include "core/function_ref.h"
#include "ops/witness.h"

namespace lockstep {

// Whether the witness rounds as float32 does, so that the machine's own arithmetic can stand in for it.
bool works_in_float32(Witness& w);

// How far each element may be from `exact` in an algorithm that quantises what it has computed. `run` computes them all
// with the witness, and draws its quantisers' errors at random.
std::vector<double> simulated_errors(std::span<const double> exact, int64_t row_length,
                                     FunctionRef<void(Witness& w, Random& random, std::span<double> out)> run);

}  // namespace lockstep
