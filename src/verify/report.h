// What a check finds.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "verify/runtime.h"

namespace lockstep {

// In rising order of gravity.
enum class Verdict : uint8_t { Ok, Unspecified, Imprecise, Unchecked, Failed, Wrong };
std::string_view name(Verdict verdict);

// The element that is furthest out of its bound.
struct Worst {
  Dims position;
  std::string got;
  std::string right;
  double error = 0;
  double bound = 0;
};

// Where in a tensor the wrong values lie. The last axis runs across, the others down, and each cell gives the share of
// its elements that are out of bounds.
struct ErrorMap {
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<float> cells;
};

// The judgement of one value.
struct Judgement {
  Verdict verdict = Verdict::Ok;
  std::string reason;  // A named cause, what the specification leaves open, or a wrong shape.
  std::string tensor;  // Its name.
  Shape shape;
  int64_t out = 0;  // Elements out of bounds.
  std::optional<Worst> worst;
  double ratio = 0;            // The largest error, as a share of its bound.
  std::optional<double> bits;  // How many the worst element keeps, against the tensor's largest value.
  ErrorMap map;
  bool jumped = false;  // It may be ok and yet differ by more than rounding: it is random, or a tie went the other way.
};

// Keeps the graver of the two in `kept`.
void keep_graver(Judgement& kept, Judgement other);

enum class Blame : uint8_t { Unknown, Kernel, Optimizer };

// A node as a report shows it.
struct NodeInfo {
  std::string name;
  std::string path;  // Of the bodies around it, as in "loop/body[3]/"; empty in the main graph.
  std::string op_type;
  std::string domain;
  int version = 0;
  std::vector<std::pair<std::string, std::string>> attributes;
  std::vector<std::pair<std::string, std::string>> inputs;  // Names, with their types where known.
  std::vector<std::pair<std::string, std::string>> outputs;
};
NodeInfo node_info(const Slicer& slicer, size_t index, const std::string& path, const Feeds& values);

// A small case that shows a finding.
struct Reproducer {
  Case reduced;
  std::vector<Value> right_outputs;
  Judgement judgement;
  std::vector<double> tolerances;            // For each output, an absolute error that rounding cannot reach.
  bool confirmed = false;                    // It was run as it stands here, and failed.
  std::vector<std::string> original_values;  // The tensors that still hold numbers from the model or its inputs.
};

// Session options under which the whole model was seen to be right.
struct Workaround {
  std::string level;  // "off" for no optimisation.
  std::vector<std::string> disabled;
};

struct Finding {
  Judgement judgement;
  Blame blame = Blame::Unknown;
  std::vector<NodeInfo> nodes;
  std::string failure;                // "refused", "crashed" or "hung".
  std::string level;                  // Of an optimiser's fault: the lowest level that shows it,
  std::vector<std::string> rewrites;  // and the rewrites to switch off.
  std::optional<Case> isolated;       // The nodes alone, with inputs that show the fault.
  bool needs_optimizer = false;       // Whether `isolated` is to be run with optimisation on.
  std::optional<Reproducer> reproducer;
};

// How one node fared.
struct NodeResult {
  std::string name;
  std::string path;
  std::string op_type;
  Verdict verdict = Verdict::Ok;
  double ratio = 0;
};

// How one of the model's outputs fared.
struct OutputResult {
  std::string name;
  std::string type;
  bool judged = true;    // Not so downstream of a node that is wrong, random or unchecked.
  double error = 0;      // The largest.
  double tolerance = 0;  // The absolute error that rounding may cause.
  bool drifts = false;   // It would fail the customary allclose at 1e-5.
};

struct Report {
  std::vector<Finding> findings;
  std::vector<NodeResult> nodes;
  std::vector<OutputResult> outputs;
  std::vector<std::string> notes;
  std::vector<std::string> unreached;  // Branches and bodies, by path.
  std::string amplifier;               // The node that amplifies rounding the most,
  double amplification = 0;            // and by what factor.
  std::optional<Workaround> workaround;
};

}  // namespace lockstep
