#include "verify/reproduce.h"

#include <cmath>

#include "core/limits.h"
#include "verify/anonymized.h"
#include "verify/bodies.h"
#include "verify/history.h"
#include "verify/one_node.h"
#include "verify/reduce.h"
#include "verify/trial.h"

namespace lockstep {
namespace {

Judgement retry_after(const Replay& replay, const Finding& finding, const Context& context) {
  Trial trial(replay.last, *context.runtime, nullptr);
  if (trial.run({}).gravest.verdict >= Verdict::Failed) return {};
  for (const Feeds& feeds : replay.earlier) {
    if (!with_static_types({replay.last.model, feeds})) return {};
  }
  trial.run_after(replay.earlier);
  Judgement judgement = trial.run({}).gravest;
  return trial.failure() == finding.failure ? judgement : Judgement{};
}

// Judges a case in the way that the finding was reached.
Judgement retry(const Case& candidate, const Finding& finding, const Context& context) try {
  if (!finding.earlier.empty()) return retry_after(replay_like(candidate, finding), finding, context);
  const Model& model = candidate.model;
  const SessionOptions options{.optimize = finding.needs_optimizer};
  if (finding.needs_optimizer || model.graph.nodes.size() != 1 || has_bodies(model, model.graph.nodes[0])) {
    // What was measured holds for the original values alone.
    Trial trial(candidate, *context.runtime, nullptr, finding.judgement.kind == Reason::SecondRun);
    Judgement judgement = trial.run(options).gravest;
    if (trial.failure() != finding.failure) return {};
    const bool blames_optimizer =
        finding.needs_optimizer && finding.blame == Blame::Optimizer && context.runtime->can_disable_optimization();
    if (judgement.verdict != Verdict::Ok && blames_optimizer &&
        trial.run({.optimize = false}).gravest.verdict >= judgement.verdict)
      return {};
    return judgement;
  }
  return judge_alone(candidate, candidate.run(*context.runtime, options));
} catch (const RuntimeFailure& failure) {
  return failure.kind() == finding.failure ? finding_of(failure).judgement : Judgement{};
} catch (const Error&) {
  return {};
} catch (const LimitError&) {
  return {};  // Shrinking made a size or a count grow. The finding stands without this candidate.
}

// Gives the outputs that declare no shape the ranks of those in `typed`. Nothing if there are none such.
std::optional<Case> with_output_ranks(Case given, const Graph& typed) {
  bool changed = false;
  for (size_t k = 0; k < typed.outputs.size(); ++k) {
    Type& type = given.model.graph.outputs[k].type;
    if (type.shape || !typed.outputs[k].type.shape) continue;
    type = typed.outputs[k].type;
    type.shape->assign(type.shape->size(), Dim{});
    changed = true;
  }
  return changed ? std::optional(std::move(given)) : std::nullopt;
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
  if (const auto typed = with_static_types(reduced.smallest)) {
    // A fault that needs open sizes keeps them. The outputs still get the ranks that a valid model must declare.
    const std::optional<Case> ranked = with_output_ranks(reduced.smallest, typed->model.graph);
    if (ranked && finding.failure != "hung" && retry(*ranked, finding, context).verdict == original.verdict) {
      reduced.smallest = *ranked;
    } else if (original.verdict == Verdict::Failed) {
      reduced.smallest = *typed;
    }
  }

  Reproducer result{.original_values = std::move(reduced.original_values)};
  Replay replay{std::move(reduced.smallest)};
  if (!finding.earlier.empty()) {
    // The earlier inputs are made up too, unless the fault needs the very ones and they may be shown.
    const bool made_up = anonymize || retry(replay.last, finding, context).verdict == original.verdict;
    replay = made_up ? replay_like(std::move(replay.last), finding) : Replay{*finding.isolated, finding.earlier};
  }
  result.reduced = anonymize ? anonymized(replay.last, result.original_values) : replay.last;
  for (Feeds& feeds : replay.earlier) {
    Feeds renamed;
    for (size_t i = 0; i < replay.last.model.graph.inputs.size(); ++i) {
      const auto fed = feeds.find(replay.last.model.graph.inputs[i].name);
      if (fed != feeds.end()) renamed[result.reduced.model.graph.inputs[i].name] = fed->second;
    }
    const Case before{result.reduced.model, feeds = renamed};
    result.earlier.emplace_back(feeds, Value::sequence(Oracle(before, {}).outputs()).narrowed().items());
  }
  result.judgement = replay.earlier.empty() ? retry(result.reduced, finding, context)
                                            : retry_after({result.reduced, replay.earlier}, finding, context);
  result.confirmed = result.judgement.verdict == original.verdict;

  Referee referee(result.reduced);
  for (const Value& output : referee.oracle().outputs()) result.right_outputs.push_back(output.narrowed());
  referee.estimate_noise(4);
  for (const OutputResult& output : referee.judge(result.right_outputs).outputs)
    result.tolerances.push_back(output.tolerance);
  return result;
}

}  // namespace lockstep
