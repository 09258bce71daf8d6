// Which branches, loop bodies and functions a run enters.
#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "engine/program.h"

namespace lockstep {

// From the main graph inwards: each node's position in its graph, and the attribute that holds the body. A function's
// body has the empty name.
using BodyPath = std::vector<std::pair<size_t, std::string>>;

// The node's subgraphs, or the function that it calls, each as a model of its own and under its name in a BodyPath.
std::vector<std::pair<std::string, Model>> bodies_of(const Model& model, const Node& node);

// The model with the condition of each If on the path replaced by the constant that leads along it.
Model with_branch_forced(Model model, const BodyPath& path);

// The bodies that an exact run completes. If a node fails, those before it.
std::set<BodyPath> bodies_entered(const Model& model, const Feeds& feeds);

}  // namespace lockstep
