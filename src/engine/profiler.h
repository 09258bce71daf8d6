// Where the time of a run goes, in the plan as it really runs: folded, fused and working in place.
#pragma once

#include <string>
#include <vector>

#include "engine/program.h"

namespace lockstep {

// An observer that looks at no value, so that kernels may still overwrite their inputs.
class BlindObserver : public Observer {};

// One step of the plan. Its figures are means over the runs.
struct StepTime {
  struct Source {
    std::string name;
    std::string op_type;
  };
  std::string op_type;
  std::string scope;          // The bodies around it, as in "loop/body/". Empty in the main graph.
  std::vector<Source> nodes;  // The model's nodes that it computes; none if the engine added it.
  std::string name;           // That of the node which it was made from, or for.
  double calls = 0;
  double seconds = 0;  // Without the steps in its own bodies.
};

struct Profile {
  std::vector<StepTime> steps;  // In the order in which they first ran.
  int64_t runs = 0;
  double seconds = 0;  // Of a whole run.
};

// Runs the model once to warm up, and then for about `seconds`, but at least once more.
Profile profile(const Model& model, const EngineOptions& options, const Feeds& feeds, double seconds);

}  // namespace lockstep
