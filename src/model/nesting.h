// Subgraphs and calls of functions: editing what a node holds, and holding a model to the limits on both.
#pragma once

#include "model/graph.h"

namespace lockstep {

// Subgraphs are shared between copies of a node, so this edits a copy of each, and puts that in its place.
void edit_subgraphs(Node& node, FunctionRef<void(Graph&)> edit);

// Of the initializers, those in subgraphs too.
size_t weight_bytes(const Graph& graph);

// Throws LimitError if graphs, types or calls nest too deeply, or if the model has too many nodes once its functions
// are expanded. It expands nothing, and so takes linear time.
void check_nesting(const Model& model);

}  // namespace lockstep
