// The search for the smallest subgraphs that fail only with optimisation on.
#pragma once

#include "verify/nodes.h"
#include "verify/referee.h"

namespace lockstep {

// A case, run on the runtime and judged by the oracle's noise.
class Trial {
 public:
  // With `twice`, the session runs a second time, for a runtime that is wrong only then.
  Trial(Case given, const Context& context, bool twice = false);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial() = default;

  const Case& given() const { return case_; }
  Referee& referee() { return referee_; }
  // A failure of the runtime comes back as a judgement.
  Outcome run(const SessionOptions& options);
  const std::string& failure() const { return failure_; }

 private:
  Case case_;
  Runtime& runtime_;
  bool twice_;
  Referee referee_;
  std::string failure_;
};

// The fewest of the runtime's rewrites to switch off, since two can break one pattern. Empty if even all do not help.
std::vector<std::string> fewest_rewrites(const Runtime& runtime,
                                         FunctionRef<bool(const std::vector<std::string>&)> cures);

// Searches the nodes that are right on their own, adds each fault to the report, and returns the nodes that it blamed.
// `values` holds every tensor of the main graph.
NodeSet search_optimizer(Context& context, const Slicer& slicer, const NodeSet& cleared, const Feeds& values,
                         bool twice);

// The same for a whole model whose outputs are right only if the steps at `edges` may have jumped.
NodeSet search_between_edges(Context& context, const Slicer& slicer, const std::map<size_t, std::string>& edges,
                             const Feeds& values);

}  // namespace lockstep
