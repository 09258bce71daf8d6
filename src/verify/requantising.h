// Rewrites of quantised nodes that lose accuracy by design.
#pragma once

#include "verify/referee.h"

namespace lockstep {

// Optimisers merge, move or drop the grids of a quantised model, and quantise the wider operand and the bias of a
// product that has a quantised one. Returns the named cause if that explains every output in `got` that the referee
// rejects.
std::optional<std::string> explained_by_requantising(Referee& referee, const std::vector<Value>& got);

// The quantisers whose steps an integer tensor counts, directly or through nodes that only move or pick elements. None
// if any of its elements may come from elsewhere.
std::vector<const Node*> quantizers_behind(const Slicer& slicer, const std::string& name);

}  // namespace lockstep
