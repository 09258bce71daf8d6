// Rewrites of one graph before it is planned. Its subgraphs get their turn when they are planned.
#pragma once

#include "model/graph.h"

namespace lockstep {

// Drops what no output needs, folds constants into initializers and, unless exact, fuses. The constants that the graph
// reads from outside must be among its initializers. Nodes come back resolved, except for calls of the model's
// functions and nodes that cannot be: those keep the version 0.
void optimize(Graph& graph, const Opsets& opsets, const Model& model, bool exact);

// Drops the nodes and the initializers that no output needs.
void drop_unused(Graph& graph);

}  // namespace lockstep
