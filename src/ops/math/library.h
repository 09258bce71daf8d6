// How far a math library's transcendental functions may be from the true ones.
#pragma once

#include "ops/call.h"
#include "ops/rule.h"

namespace lockstep {

// Fast float32 libraries use short polynomials that are good to five or six digits: tract's erf is off by 2e-6. This
// is four times as much, and still 64 times finer than float16.
inline constexpr double kLibraryError = 0x1p-17;
inline constexpr const char* kLibraryApproximation = "a library's approximation";

// The error of such a function in each element of output 0: kLibraryError of max(1, |y|). Where the function's value
// is multiplied by a `factor`, that takes the place of the 1.
Rule::PerElement library_error(const Call& call, Rule::PerElement factor = nullptr);

// Adds that approximation to the rule of a float32 node. Narrower types round by more, and a float64 node that is so
// far off has a cause of its own.
Rule or_from_library(Rule rule, const Call& call, Rule::PerElement factor = nullptr);

}  // namespace lockstep
