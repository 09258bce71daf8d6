// The whole check: the model as the user runs it, each node alone, the optimiser, and reproducers.
#pragma once

#include <functional>

#include "verify/report.h"

namespace lockstep {

struct CheckOptions {
  int threads = 0;  // Of the oracle; 0 means every core.
  // About how many bytes of weights and exposed tensors the runtime is asked to hold at once. Fresh pages cost more
  // than further sessions do, down to this size.
  size_t window_bytes = size_t{64} << 20;
  // Also look for bad fusions that the outputs hide. That takes two more sessions and keeps every tensor, so it is
  // done unasked only on small models.
  bool thorough = false;
  bool reduce = false;  // Make a reproducer for each wrong or failed finding.
  bool anonymize = false;
  // `total` is 0 where it is not known.
  std::function<void(std::string_view stage, size_t done, size_t total)> progress;
};

// Throws Error if the model or its inputs are invalid.
Report check(const Case& given, Runtime& runtime, const CheckOptions& options = {});

// Judges values that were recorded elsewhere, by name. They are judged node by node if every node's outputs are there.
Report check_recorded(const Case& given, const Feeds& recorded, const CheckOptions& options = {});

// The model with the outputs of all its nodes added to its own, for such a recording.
Model expose_all(const Model& model);

}  // namespace lockstep
