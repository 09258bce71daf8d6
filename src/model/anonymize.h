#pragma once

#include <map>
#include <string>

#include "model/graph.h"

namespace lockstep {

// Whether the node's operator is the standard's or another published one, whose name tells nothing of its user.
bool is_public(const Model& model, const Node& node);

// Drops the metadata, and numbers all that its author named: graphs, nodes, values, dimensions, functions, operators
// that are not public, and their domains and attributes. Returns the new name of each value.
std::map<std::string, std::string> anonymize(Model& model);

}  // namespace lockstep
