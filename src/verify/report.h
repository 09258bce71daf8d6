// What a check finds.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "verify/account.h"
#include "verify/clamps.h"
#include "verify/runtime.h"

namespace lockstep {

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
  std::vector<std::pair<Feeds, std::vector<Value>>> earlier;  // What its session runs first, with the right outputs.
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
  std::vector<Feeds> earlier;         // What its session must have run before,
  std::vector<size_t> earlier_sets;   // and the numbers of those sets.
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
  bool judged = true;  // Not so downstream of a node that is wrong or unchecked.
  Verdict verdict = Verdict::Ok;
  Account account;
  double error = 0;       // The largest.
  double tolerance = 0;   // The absolute error that rounding may cause.
  double resolution = 1;  // The smallest relative fault that would have shown; 1 if none would.
  bool drifts = false;    // It would fail the customary allclose at 1e-5.
};

// Something that was skipped, refused, sampled or left open.
struct Unjudged {
  Reason kind = Reason::None;
  std::string reason;
  std::vector<std::string> nodes;
  std::string tensor;
  int64_t elements = 0;
};

// What became of a decoder's next token, in rising order of gravity.
enum class TokenOutcome : uint8_t {
  Same,
  Unjudged,   // Its scores are open, or have no bounds to speak of.
  NearTie,    // Another token, though both scores are within their bounds.
  Imprecise,  // Another, for a named cause.
  Fault,
};
std::string_view name(TokenOutcome outcome);
// Throws on a name that is none.
TokenOutcome token_outcome_named(std::string_view text);

// The token with the best score, in one row of a batch.
struct TokenChoice {
  int64_t row = 0;
  int64_t position = 0;  // Of the token that it follows, among those that were fed.
  int64_t right = 0, got = 0;
  TokenOutcome outcome = TokenOutcome::Same;
  double margin = 0;                                  // Between the oracle's scores for the two,
  std::optional<double> bound;                        // and how much of that rounding can bridge.
  double right_probability = 0, got_probability = 0;  // Both are the oracle's.
  double divergence = 0;                              // Of the two distributions, in nats.
};

struct Report {
  // Entries with one reason and tensor are joined.
  void add(Unjudged entry);
  // Each is told once.
  void note(std::string text);
  // That of the first finding with this verdict, or null.
  const Judgement* first(Verdict verdict) const;

  std::vector<Finding> findings;
  std::vector<NodeResult> nodes;
  std::vector<OutputResult> outputs;
  std::vector<Unjudged> unjudged;
  std::vector<std::string> notes;
  std::vector<std::string> edges;      // The steps that decide on values within rounding of an edge.
  int64_t screened = 0;                // How many nodes were screened for bad fusions.
  std::vector<std::string> unreached;  // Branches and bodies, by path.
  std::vector<std::string> reached;
  Clamps clamps;
  std::string amplifier;     // The node that amplifies rounding the most,
  double amplification = 0;  // and by what factor.
  std::optional<Workaround> workaround;
  std::vector<TokenChoice> tokens;
};

}  // namespace lockstep
