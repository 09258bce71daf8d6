// Rewrites of quantised nodes that lose accuracy by design.
#pragma once

#include "verify/referee.h"

namespace lockstep {

// Optimisers merge or drop the grids of a quantised model, and quantise the float operand of a product whose other
// operand is quantised. Returns the named cause if that explains every output in `got` that the referee rejects.
std::optional<std::string> explained_by_requantising(Referee& referee, const std::vector<Value>& got);

}  // namespace lockstep
