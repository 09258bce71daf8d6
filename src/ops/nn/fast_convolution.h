// The errors of the algorithms that convolve in a transformed space: Winograd's, and the FFT.
#pragma once

#include "ops/call.h"
#include "ops/nn/window.h"
#include "ops/rule.h"

namespace lockstep {

// Adds to the rule of a convolution of input 0 with input 1 those of the two that its geometry allows. Both mix the
// values of a whole tile or plane, so that a small result inherits the rounding of its large neighbours.
Rule or_fast_convolution(Rule rule, const Call& call, const Window& window, int64_t groups);

}  // namespace lockstep
