// Which clamps and masks have acted. A fault in one that never did cannot have shown.
#pragma once

#include <map>

#include "verify/runtime.h"

namespace lockstep {

// By description: "the upper bound of Clip 'act'".
using Clamps = std::map<std::string, bool>;

// For a node of an exact run that has run, and that reads computed values.
void note_clamps(Visit& visit, Clamps& clamps);
// For the inputs that are called masks.
void note_masks(const Feeds& feeds, Clamps& clamps);

}  // namespace lockstep
