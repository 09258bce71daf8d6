// The bodies of If, Loop, Scan and functions, as models of their own.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "verify/runtime.h"

namespace lockstep {

// One run of one body, with all that it read.
struct BodyRun {
  std::string name;        // "loop/body", or the calling node's own for a function.
  int64_t iteration = -1;  // -1 for a body that runs once.
  Case body;

  // What goes before the names of its nodes: "loop/body[3]/".
  std::string path() const { return name + (iteration < 0 ? "" : "[" + std::to_string(iteration) + "]") + "/"; }
};

// Whether the node has subgraphs or calls one of the model's functions.
bool has_bodies(const Model& model, const Node& node);

// The runs of the bodies of the only node in `alone`. Of a loop's it keeps the first `leading`, then ever fewer, and
// the last.
std::vector<BodyRun> body_runs(const Case& alone, int64_t leading);

}  // namespace lockstep
