// Named causes: the known ways in which a runtime trades accuracy for speed.
#pragma once

#include <optional>
#include <string>

#include "verify/bounds.h"
#include "verify/judge.h"

namespace lockstep {

// A float output with elements out of bounds.
struct Suspect {
  const OracleCall& oracle;
  size_t output;
  const Rule& rule;
  const Tensor& got;
  const Comparison& values;
  const Bounds& bounds;
  const Judgement& evidence;
};

// The first cause that explains every element, as a noun phrase.
std::optional<std::string> named_cause(const Suspect& suspect);

}  // namespace lockstep
