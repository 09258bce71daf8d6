// The errors of the algorithms that convolve in a transformed space: Winograd's, and the FFT.
#pragma once

#include "ops/call.h"
#include "ops/rule.h"
#include "simd/window.h"

namespace lockstep {

// Adds to the rule of a convolution of input 0 with input 1 those of the two that its geometry allows. Both mix the
// values of a whole tile or plane, so that a small result inherits the rounding of its large neighbours.
Rule or_fast_convolution(Rule rule, const Call& call, const simd::Window& window, int64_t groups);

// Whether the errors of a convolution with that rule are those of Winograd's tiles of 8 by 8 at the points 0, ±1, ±2
// and ±3. Those lose up to 16 bits in a tile's last element, which is too much to grant without that very pattern.
// `excess` is how far an element is past its bound, with the error's sign.
bool is_coarse_winograd(const Rule& rule, const Shape& weights, const Shape& output,
                        FunctionRef<double(int64_t)> excess);

}  // namespace lockstep
