// The exact run of a whole model, and its noisy twins.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>

#include "verify/noise.h"
#include "verify/runtime.h"
#include "verify/steps.h"

namespace lockstep {

// The root-mean-square error that a runtime was seen to make in each tensor, given its own inputs.
using Measured = std::unordered_map<std::string, double>;

struct OracleOptions {
  const Measured* measured = nullptr;
  // Stands in for the outputs of nodes that cannot be computed.
  const Feeds* given = nullptr;
  // Takes the inputs as rounded, for a runtime that may have used more of their digits than it showed.
  bool noisy_inputs = false;
  // Is shown each node of the clean run once it has run, those in bodies too.
  std::function<void(Visit&)> watch;
};

class Oracle {
 public:
  enum class Pass : uint8_t {
    Clean,
    Smooth,  // Noise on every node, with each step held to its clean decision.
    Edges,   // The same, while looking for the steps that are at an edge.
    Jumps,   // Noise, with those steps sent the other way.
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
  // The nodes of the main graph that are, or hold, one whose result is random or overflows, each with the reason.
  const std::map<size_t, std::string>& unrepeatable() const { return unrepeatable_; }
  bool has_steps() const { return !decisions_.empty(); }

  // Nothing if the noise makes a node fail.
  std::optional<std::vector<Value>> noisy_run(Pass pass, uint64_t run);

  // The nodes of the main graph that are, or hold, a step at its edge, each with that step's description.
  const std::map<size_t, std::string>& edges() const { return edges_; }
  // Shows it what was computed for a node of the main graph, each in turn, in place of a smooth run.
  void compare(const Node& node, FunctionRef<const Value*(size_t)> output);
  // After either: the node of the main graph whose output is the most noisy against its inputs, and by how much.
  const std::pair<std::string, double>& amplifier() const { return amplifier_; }

 private:
  class Run;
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
  std::map<size_t, std::string> unrepeatable_;
  std::map<std::pair<size_t, int64_t>, Decision> decisions_;  // By node, and how often it had run before.
  std::unordered_map<std::string, Sample> samples_;
  std::unordered_map<std::string, Noise> noises_;
  size_t noise_bytes_ = 0;
  std::map<size_t, std::string> edges_;
  std::unordered_map<std::string, double> relative_noise_;
  std::pair<std::string, double> amplifier_{"", 0};
};

// The oracle's value for every name in the main graph that it can compute, rounded to its type.
Feeds trace(const Case& given, const Feeds* stand_ins = nullptr);

}  // namespace lockstep
