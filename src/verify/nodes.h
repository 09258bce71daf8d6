// Each node alone: the runtime with optimisation off and every tensor exposed, judged on its own inputs.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "verify/oracle.h"
#include "verify/report.h"

namespace lockstep {

// What the stages of one check share.
struct Context {
  Runtime* runtime = nullptr;
  // In place of a runtime: its value for every tensor of the main graph.
  const Feeds* recorded = nullptr;
  bool whole_model_ran = true;
  size_t window_bytes = 0;
  bool keep_values = false;
  std::function<void(std::string_view stage, size_t done, size_t total)> progress;
  // Is shown the runtime's outputs of each node of the main graph.
  std::function<void(const Node&, const std::vector<Value>&)> watch;

  Report report;
  Measured measured;
  std::map<std::string, size_t> result_places;  // Where each node is in report.nodes, by its path without iterations.
  std::set<std::string> reached, unreached;
};

struct NodesChecked {
  // The nodes after which the oracle cannot follow the runtime: wrong, failed, unchecked, unspecified and random ones.
  NodeSet opaque;
  Feeds stand_ins;  // The runtime's values for what the oracle cannot compute.
  Feeds values;     // With `keep_values`: the runtime's own for every tensor, or the right one where that was wrong.
  Feeds outputs;    // The runtime's values for the graph's outputs.
};

// Judges every node, those in bodies too, and adds what it finds to the report. `sizes` gives the bytes of each tensor
// as far as they are known.
NodesChecked check_nodes(Context& context, const Slicer& slicer, const Feeds& feeds,
                         const std::unordered_map<std::string, size_t>& sizes);

// The judgement of a one-node case by that node's rule, given the outputs of the case.
Judgement judge_alone(const Case& alone, const std::vector<Value>& got);

// A finding for a runtime's failure.
Finding finding_of(const RuntimeFailure& failure);

}  // namespace lockstep
