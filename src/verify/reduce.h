// Shrinking a case while it still fails: nodes, then shapes, then values.
#pragma once

#include "verify/runtime.h"

namespace lockstep {

struct Reduced {
  Case smallest;
  // The labels of the literals that still hold values of the given case. Shapes, axes and the like do not count.
  std::vector<std::string> original_values;
};

// `fails` is asked only about cases that are as valid as the given one, with the types of their outputs filled in.
Reduced reduce(const Case& given, FunctionRef<bool(const Case&)> fails);

// The case with static types for its inputs and outputs, or nothing if the oracle finds it invalid.
std::optional<Case> with_static_types(Case given);

}  // namespace lockstep
