// One node of a graph, judged on a runtime's own inputs to it, and the blame if it is wrong.
#pragma once

#include "verify/context.h"
#include "verify/judge.h"

namespace lockstep {

// Some nodes that ran together without optimisation, with all that they read and wrote.
struct Window {
  const Slicer& slicer;
  NodeSet nodes;
  Feeds values;
  std::set<size_t> uncleared;  // Those that have been found wrong, or that the oracle cannot follow.
};

struct NodeJudged {
  Finding finding;
  NodeSet neighbours;                 // With which it is wrong, if it is right alone. They include the node.
  std::vector<Value> right;           // For each output; empty if the oracle has none.
  std::vector<Departure> departures;  // Likewise.
};

// For a node without bodies. Throws Error if the oracle cannot run it.
NodeJudged judge_in_window(Context& context, const Window& window, size_t index);

// All that the nodes of a case read and wrote in one run of it.
Feeds values_of_run(const Case& exposed, std::vector<Value> got);

// The first of the nodes that is wrong on its own inputs in such a run. Those that gave what they did `before` are
// passed over, as are those with bodies.
std::optional<std::pair<size_t, Judgement>> first_wrong_node(const Slicer& slicer, const NodeSet& nodes,
                                                             const Feeds& values, const Feeds& before = {});

// The judgement of a one-node case by that node's rule, given the outputs of the case.
Judgement judge_alone(const Case& alone, const std::vector<Value>& got);

// The outputs of a one-node model, with None put in for those that the node omits.
std::vector<Value> by_position(const Node& node, const std::vector<Value>& outputs);

}  // namespace lockstep
