// Named causes: the known ways in which a runtime trades accuracy for speed. One table serves a node and a stretch.
#pragma once

#include <optional>
#include <string>

#include "verify/judge.h"
#include "verify/referee.h"

namespace lockstep {

// One node's output, with elements that are out of bounds and that its rule does not excuse.
struct SuspectNode {
  const OracleCall& oracle;
  size_t output;
  const Rule& rule;
  const Tensor& got;
  const Comparison& values;
  const std::vector<int64_t>& out;
  FunctionRef<double(int64_t)> bound;
  const Judgement& evidence;
};

// Several nodes, of which only the outputs are known, and some of those are wrong by the noise.
struct SuspectStretch {
  Referee& referee;
  const std::vector<Value>& got;
  const Outcome& outcome;

  bool is_wrong(size_t output) const { return outcome.judgements[output].verdict == Verdict::Wrong; }
};

// What a cause makes of one output of a stretch. Its reason is a noun phrase.
struct Explanation {
  size_t output;
  std::string reason;
  std::optional<Outcome> rejudged;  // By the cause's own noise, if it has any.
};
using Explanations = std::vector<Explanation>;

// The first cause that explains every element.
std::optional<Oracle::Why> named_cause(const SuspectNode& suspect);

// Gives each wrong output in `outcome` the first cause that explains it, if any does.
void name_causes(Referee& referee, const std::vector<Value>& got, Outcome& outcome);

}  // namespace lockstep
