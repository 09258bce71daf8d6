// A float64 model's outputs where its float32 attributes are read as decimals: 1e-5 in place of 9.99999975e-6.
#pragma once

#include "verify/oracle.h"

namespace lockstep {

// The outputs for each attribute of the main graph that differs from its shortest decimal, and then for all of them.
// None if there are more of those than a few nodes have.
std::vector<std::vector<Value>> with_decimal_attributes(const Oracle& oracle);

}  // namespace lockstep
