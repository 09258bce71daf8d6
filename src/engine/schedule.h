// An order of nodes in which a run needs little memory.
#pragma once

#include "model/graph.h"

namespace lockstep {

// Elements, from which on a weight counts as large.
inline constexpr int64_t kLargeWeight = 1 << 16;

// Moves each node that only decodes large weights to just before its first reader. Exporters put the Casts and
// DequantizeLinears of all the weights first, and in that order a run would hold them all, widened, at once.
void decode_weights_late(Graph& graph);

}  // namespace lockstep
