// The screen's cheap first test: an optimised result beside the one that was computed node by node.
#pragma once

#include "core/value.h"

namespace lockstep {

// Whether `got` is so far from `plain` that it takes the oracle to say whether that is rounding. If `quantized_share`
// is not 0, quantisers lie before the result, and their jumps may move it by that share in root mean square.
bool needs_oracle(const Value& got, const Value& plain, double quantized_share = 0);

}  // namespace lockstep
