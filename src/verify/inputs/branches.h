// Inputs that take the other branch of an If.
#pragma once

#include "verify/inputs/maker.h"

namespace lockstep::inputs {

// At most `most` sets, each of which takes a branch that neither the `others` nor one before it does.
std::vector<Made> reach_branches(Maker& maker, const std::vector<Made>& others, size_t most);

}  // namespace lockstep::inputs
