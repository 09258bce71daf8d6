// Several cuts of one model as a single case, for one session.
#pragma once

#include "verify/runtime.h"

namespace lockstep {

enum class Sharing : uint8_t {
  Inputs,   // The cuts share their inputs and weights.
  Nothing,  // For cuts that overlap: a runtime would merge the copies of a node that read the same tensors.
};

// The cases side by side, with their outputs in order. What one reads or repeats of another gets a new name.
Case joined(std::vector<Case> parts, const Model& whole, Sharing sharing);

}  // namespace lockstep
