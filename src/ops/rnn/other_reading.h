// For operators whose specification can be read in more than one way.
#pragma once

#include <string>

#include "ops/rule.h"

namespace lockstep {

// Finds an element unspecified if it is right under another reading, which `compute` spells out for the whole of an
// output like `result`. Nothing is computed until an element is out of bounds.
Rule::Excuse other_reading(const Tensor& result, Rule::WholeWitness compute, std::string reason);

}  // namespace lockstep
