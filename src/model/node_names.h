// Names by which a tool that takes lists of nodes can tell them apart.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/graph.h"

namespace lockstep {

// New names, by a node's old name and its first output.
using NodeNames = std::map<std::pair<std::string, std::string>, std::string>;

// Names each node that has no name, or shares it, after its first output. That goes for subgraphs too.
NodeNames name_nodes_apart(Graph& graph);

}  // namespace lockstep
