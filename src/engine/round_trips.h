// Mends a model that a converter has turned to float16.
#pragma once

#include "model/graph.h"

namespace lockstep {

// Takes out the casts to float16 and straight back that the converter has put between two nodes that stay in float32.
// The casts of the original stay, so all its nodes must have names.
Model without_round_trips(Model converted, const Model& original);

}  // namespace lockstep
