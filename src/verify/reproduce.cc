#include "verify/reproduce.h"

#include <cmath>

#include "core/limits.h"
#include "verify/anonymized.h"
#include "verify/bodies.h"
#include "verify/one_node.h"
#include "verify/reduce.h"
#include "verify/trial.h"

namespace lockstep {
namespace {

// Judges a case in the way that the finding was reached.
Judgement retry(const Case& candidate, const Finding& finding, const Context& context) try {
  const Model& model = candidate.model;
  const SessionOptions options{.optimize = finding.needs_optimizer};
  if (finding.needs_optimizer || model.graph.nodes.size() != 1 || has_bodies(model, model.graph.nodes[0])) {
    // What was measured holds for the original values alone.
    Trial trial(candidate, *context.runtime, nullptr, finding.judgement.kind == Reason::SecondRun);
    Judgement judgement = trial.run(options).gravest;
    const bool blames_optimizer =
        finding.needs_optimizer && finding.blame == Blame::Optimizer && context.runtime->can_disable_optimization();
    if (judgement.verdict != Verdict::Ok && blames_optimizer &&
        trial.run({.optimize = false}).gravest.verdict >= judgement.verdict)
      return {};
    return trial.failure() == finding.failure ? judgement : Judgement{};
  }
  return judge_alone(candidate, candidate.run(*context.runtime, options));
} catch (const RuntimeFailure& failure) {
  return failure.kind() == finding.failure ? finding_of(failure).judgement : Judgement{};
} catch (const Error&) {
  return {};
} catch (const LimitError&) {
  return {};  // Shrinking made a size or a count grow. The finding stands without this candidate.
}

}  // namespace

Reproducer make_reproducer(const Finding& finding, Context& context, bool anonymize) {
  const Budget::Use use(context.budget);
  const Judgement& original = finding.judgement;
  // The small case must show the fault about as plainly as the large one, or a maintainer will take it for rounding.
  const auto fails = [&](const Case& candidate) {
    if (finding.failure == "hung") return false;  // Each try would cost the whole timeout.
    // A reproducer that is to be shared must lose the original values, whatever that takes.
    if (context.budget.spent() && !anonymize) {
      context.report.add({Reason::Budget, "the budget ran out before a reproducer was as small as it can be"});
      return false;
    }
    const Judgement judgement = retry(candidate, finding, context);
    // A NaN that the original did not have is another fault.
    if (judgement.worst && original.worst &&
        std::isfinite(judgement.worst->error) != std::isfinite(original.worst->error))
      return false;
    return judgement.verdict == original.verdict && judgement.worst.has_value() == original.worst.has_value() &&
           judgement.bits.value_or(0) <= std::max(original.bits.value_or(0) + 1, 4.0);
  };
  Reduced reduced = reduce(*finding.isolated, fails);
  if (auto typed = with_static_types(reduced.smallest); typed && original.verdict == Verdict::Failed)
    reduced.smallest = *typed;

  Reproducer result{.original_values = std::move(reduced.original_values)};
  result.reduced =
      anonymize ? anonymized(std::move(reduced.smallest), result.original_values) : std::move(reduced.smallest);
  result.judgement = retry(result.reduced, finding, context);
  result.confirmed = result.judgement.verdict == original.verdict;

  Referee referee(result.reduced);
  for (const Value& output : referee.oracle().outputs()) result.right_outputs.push_back(output.narrowed());
  referee.estimate_noise(4);
  for (const OutputResult& output : referee.judge(result.right_outputs).outputs)
    result.tolerances.push_back(output.tolerance);
  return result;
}

}  // namespace lockstep
