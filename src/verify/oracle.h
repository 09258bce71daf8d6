// The exact run of a whole model, and its noisy twins.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "verify/noise.h"
#include "verify/runtime.h"
#include "verify/steps.h"

namespace lockstep {

// How far off a runtime was seen to be in each tensor, given its own inputs, in the elements that were cleared: the
// root-mean-square error of floats, and the mean square of a quantiser's steps.
using Measured = std::unordered_map<std::string, double>;

// How a step that reads only shapes and constants is taken to decide.
enum class Reading : uint8_t { OwnTypes, Exact, AsSeen };

// What is known of the runtime from its nodes that were cleared.
struct Cleared {
  Measured measured;
  Departures departures;
  Feeds fixed_steps;  // Its results for the steps that read only shapes and constants.
};

struct OracleOptions {
  const Cleared* cleared = nullptr;
  // Stands in for the outputs of nodes that cannot be computed.
  const Feeds* given = nullptr;
  // Values that are to be judged, for the rules that allow several.
  const Feeds* recorded = nullptr;
  // These inputs are taken as rounded, for a runtime that may have used more of their digits than it showed.
  std::set<std::string> rounded_inputs;
  Assumptions assumptions;
  Reading reading = Reading::OwnTypes;
  // Is shown each node of the clean run once it has run, those in bodies too.
  std::function<void(Visit&)> watch;
};

class Oracle {
 public:
  enum class Pass : uint8_t {
    Clean,
    Smooth,       // Noise on every node, with each step held to its clean decision. It finds the steps at an edge.
    Jumps,        // Noise, with those steps sent the other way.
    Exaggerated,  // The same, with labels decided on enlarged noise, to find all that are near a tie.
    Shifted,      // Every quantiser's results a step up in run 0 and down in run 1, to find what they reach.
    Open,         // No noise, and other values where the specification leaves them open.
  };
  struct Why {
    Reason kind;
    std::string reason;
  };
  struct Refusal {
    std::string message;
    bool unsupported;  // Or else the node or its inputs are invalid.
  };

  // Makes the clean run. A node of the main graph that fails is noted, and what depends on it is None. The case must
  // outlive the oracle.
  Oracle(const Case& given, OracleOptions options);

  const Case& given() const { return case_; }
  const std::vector<Value>& outputs() const { return outputs_; }
  const std::map<size_t, Refusal>& refusals() const { return refusals_; }
  bool computed(const std::string& name) const { return !missing_.contains(name); }
  const OracleOptions& options() const { return options_; }
  // The nodes of the main graph that are, or hold, one whose result is random or overflows.
  const std::map<size_t, Why>& unrepeatable() const { return unrepeatable_; }
  // Whether a step reads values that were computed, and so may jump.
  bool has_steps() const { return has_steps_; }
  bool computes_in(DType type) const { return types_.contains(type); }
  bool has_quantizers() const { return !counts_steps_.empty(); }
  // Whether it quantises, or decodes what was quantised.
  bool has_grids() const { return has_quantizers() || dequantizes_; }
  // Whether a tensor's integers count the steps of a grid, so that near values mean near numbers.
  bool counts_steps(const std::string& name) const { return counts_steps_.contains(name); }
  // Whether a step that reads only shapes and constants makes this tensor,
  bool is_fixed_step(const std::string& name) const { return fixed_steps_.contains(name); }
  // and whether any such step decides otherwise in another reading.
  bool differs_in(Reading reading) const;
  // The reasons of the approximations that the nodes' rules name, after a noisy run that assumes them.
  const std::set<std::string>& approximations() const { return approximations_; }

  // Nothing if the noise makes a node fail.
  std::optional<std::vector<Value>> noisy_run(Pass pass, uint64_t run);

  // After a smooth run: the nodes of the main graph that are, or hold, a step at its edge, with that step's
  // description.
  const std::map<size_t, std::string>& edges() const { return edges_; }
  bool may_jump() const { return !edges_.empty() || shifts_; }
  // Whether so few elements can jump that some runs show all that they do.
  bool has_few_edges() const;
  bool has_labels() const { return has_labels_; }
  // After an open run: the nodes of the main graph that are, or hold, one with open elements.
  const std::map<size_t, Why>& open_nodes() const { return open_nodes_; }
  // Shows it what was computed for a node of the main graph, each in turn, in place of a smooth run.
  void compare(const Node& node, FunctionRef<const Value*(size_t)> output);
  // After either: the node of the main graph whose output is the most noisy against its inputs, and by how much.
  const std::pair<std::string, double>& amplifier() const { return amplifier_; }

 private:
  class Run;
  class CleanRun;
  class NoisyRun;
  class OpenRun;
  struct Sample {
    Shape shape;
    std::vector<double> values;
  };

  const Case& case_;
  OracleOptions options_;
  Program program_;
  std::unordered_set<std::string> constants_;
  std::vector<Value> outputs_;
  std::map<size_t, Refusal> refusals_;
  std::set<std::string> missing_;
  std::map<size_t, Why> unrepeatable_, open_nodes_;
  std::unordered_set<std::string> counts_steps_;
  std::set<DType> types_;
  Feeds fixed_steps_;
  std::set<std::string> approximations_;
  bool has_steps_ = false, has_labels_ = false, shifts_ = false, exact_differs_ = false, dequantizes_ = false;
  std::map<std::pair<size_t, int64_t>, Decision> decisions_;  // By node, and how often it had run before.
  std::unordered_map<std::string, Sample> samples_;
  std::unordered_map<std::string, Noise> noises_;
  size_t noise_bytes_ = 0;
  std::map<size_t, std::string> edges_;
  std::unordered_map<std::string, double> relative_noise_;
  std::pair<std::string, double> amplifier_{"", 0};
};

}  // namespace lockstep
