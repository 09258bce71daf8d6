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
  // The seconds that screens and searches may take. 0 leaves it to the size of the model: a minute or more.
  double budget = 0;
  bool thorough = false;   // Ten times that, for fusions of twice the length, with each judged in full.
  bool generated = false;  // Some inputs were made up, and may make no sense to a node that the oracle cannot run.
  bool reduce = false;     // Make a reproducer for each wrong or failed finding.
  bool anonymize = false;
  std::map<std::string, std::string> states;  // The output that feeds each state, where their names do not tell.
  // `total` is 0 where it is not known.
  std::function<void(std::string_view stage, size_t done, size_t total)> progress;
};

// Throws Error if the model or its inputs are invalid.
Report check(const Case& given, Runtime& runtime, const CheckOptions& options = {});

// A report for each set. One session also runs them all in turn and then the first again, and is judged too. It starts
// with the `twin` of the first, if there is one, which has the same shapes and is not judged.
std::vector<Report> check_sets(const Model& model, const std::vector<Feeds>& sets, Runtime& runtime,
                               const CheckOptions& options = {}, const std::optional<Feeds>& twin = std::nullopt);

// Where a recording comes from.
struct RecordedBy {
  bool device = true;              // It may compute in a narrower type or approximate, as no framework or model does.
  bool rounded_constants = false;  // Its constants have more digits than the model's.
  Feeds precise;                   // Its own results in float64, which show its rounding.
  bool stretches = true;           // Or else each tensor answers for all its error, from the inputs on.
};

// Judges any of the model's tensors that were recorded elsewhere, by name: node by node if all are there, and else
// stretch by stretch.
Report check_recorded(const Case& given, const Feeds& recorded, const CheckOptions& options = {},
                      const RecordedBy& source = {});

// The model with the outputs of all its nodes added to its own, for such a recording.
Model expose_all(const Model& model);

}  // namespace lockstep
