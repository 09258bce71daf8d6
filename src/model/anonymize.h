#pragma once

#include <map>
#include <string>

#include "model/graph.h"

namespace lockstep {

// Drops the metadata, and numbers the graphs, nodes, values, dimensions and functions in place of their names. Returns
// the new name of each value.
std::map<std::string, std::string> anonymize(Model& model);

}  // namespace lockstep
