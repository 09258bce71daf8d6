// An order of nodes in which a check needs little memory.
#pragma once

#include "model/graph.h"

namespace lockstep {

// Moves each node that only decodes large weights to just before its first reader. Exporters put the Casts and
// DequantizeLinears of all the weights first, and in that order the oracle would hold them all in float64 at once.
void decode_weights_late(Graph& graph);

}  // namespace lockstep
