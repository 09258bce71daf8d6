#include "verify/causes.h"

#include "verify/cause_tests.h"

namespace lockstep {
namespace {

struct Cause {
  Reason kind;
  in_node::Cause (*in_node)(const SuspectNode&);  // Null for what no single kernel may do.
  Explanations (*in_stretch)(const SuspectStretch&);
};

// The narrowest first, so that a small loss is not put down to a large one.
constexpr Cause kCauses[] = {
    {Reason::FlushedSubnormals, in_node::flushed_subnormals, in_stretch::flushed_subnormals},
    {Reason::OnePassVariance, in_node::one_pass_variance, in_stretch::one_pass_variance},
    // Any small loss before a quantiser ends as a step, so a step says nothing for an approximation.
    {Reason::Requantising, nullptr, in_stretch::changed_grids},
    {Reason::Approximation, in_node::approximation, in_stretch::approximation},
    {Reason::Approximation, nullptr, in_stretch::decimal_attributes},
    {Reason::Requantising, nullptr, in_stretch::skipped_grids},
    {Reason::Requantising, nullptr, in_stretch::integer_arithmetic},
    {Reason::NarrowFormat, in_node::narrow_format, in_stretch::narrow_format},
    {Reason::NarrowSums, in_node::narrow_sums, in_stretch::narrow_sums},
};

void apply(const Explanation& explanation, Reason kind, Outcome& outcome) {
  const size_t k = explanation.output;
  Judgement judgement = outcome.judgements[k];
  Account account = judgement.account;
  account.explained += std::exchange(account.wrong, 0);
  judgement.kind = kind;
  judgement.reason = explanation.reason;
  OutputResult& result = outcome.outputs[k];
  if (const auto& rejudged = explanation.rejudged) {
    result.tolerance = rejudged->outputs[k].tolerance;
    result.resolution = rejudged->outputs[k].resolution;
    if (rejudged->judgements[k].verdict == Verdict::Unchecked) {
      account = rejudged->judgements[k].account;
      judgement.kind = Reason::LowResolution;
      judgement.reason = fmt::format("it is off, but {} could move it too far for a fault to show", explanation.reason);
    }
  } else if (judgement.bits) {
    result.resolution = std::max(result.resolution, std::exp2(-*judgement.bits));
  }
  outcome.set(k, std::move(judgement.settle(account)));
}

}  // namespace

bool keeps_bits(const Comparison& values) {
  double errors = 0;
  double squares = 0;
  for (int64_t i = 0; i < values.size(); ++i) {
    if (!std::isfinite(values.right(i)) || std::isnan(values.got(i))) continue;  // No bound lets a NaN pass.
    errors += values.error(i) * values.error(i);
    squares += values.right(i) * values.right(i);
  }
  return errors <= squares * std::exp2(-2 * kFewestBits);
}

std::optional<Oracle::Why> named_cause(const SuspectNode& suspect) {
  for (const Cause& cause : kCauses) {
    if (cause.in_node == nullptr) continue;
    if (in_node::Cause reason = cause.in_node(suspect)) return Oracle::Why{cause.kind, std::move(*reason)};
  }
  return std::nullopt;
}

void name_causes(Referee& referee, const std::vector<Value>& got, Outcome& outcome) {
  for (const Cause& cause : kCauses) {
    if (outcome.gravest.verdict != Verdict::Wrong) return;
    for (const Explanation& explanation : cause.in_stretch({referee, got, outcome}))
      apply(explanation, cause.kind, outcome);
  }
}

}  // namespace lockstep
