#include "verify/trial.h"

namespace lockstep {

Trial::Trial(Case given, Runtime& runtime, const Cleared* cleared, bool twice)
    : case_(std::move(given)),
      runtime_(runtime),
      earlier_(twice ? 1 : 0, case_.feeds),
      referee_(case_, {.cleared = cleared}) {}

Outcome Trial::run(const SessionOptions& options) {
  failure_.clear();
  got_.clear();
  try {
    const std::unique_ptr<Session> session =
        untouched_ ? runtime_.prepare_untouched(case_.model, options) : runtime_.prepare(case_.model, options);
    for (const Feeds& feeds : earlier_) {
      try {
        session->run(feeds);
      } catch (const RuntimeFailure& failure) {
        if (failure.kind() != "refused") throw;  // A session outlives a refusal, and may be the worse for it.
      }
    }
    got_ = session->run(case_.feeds);
  } catch (const RuntimeFailure& failure) {
    failure_ = failure.kind();
    return {finding_of(failure).judgement};
  }
  return referee_.judge(got_);
}

Finding finding_of(const RuntimeFailure& failure) {
  return {.judgement = Judgement{.reason = failure.what()}.settle({.failed = true}), .failure = failure.kind()};
}

Finding on_made_up_inputs(const RuntimeFailure& failure) {
  return {Judgement::of_all(
      &Account::unjudged, 0, Reason::MadeUpInputs,
      fmt::format(
          "the runtime {} the inputs that were made up for it, and Lockstep cannot tell whether they are valid: {}",
          failure.kind() == "refused" ? "refuses" : failure.kind() + " on", failure.what()))};
}

bool runs_differ(const std::vector<Value>& first, const std::vector<Value>& second, const Judgement& judgement) {
  // Two honest runs are each within the bound. A fault that is only just past it is told by an eighth of its size.
  const Worst worst = judgement.bits ? *judgement.worst : Worst{};
  const double least = std::min(2 * worst.bound, worst.error / 8);
  const auto compare = [&](const Tensor& a, const Tensor& b) {
    const Comparison values(a, b);
    int64_t apart = 0;
    for (int64_t i = 0; i < values.size(); ++i) apart += values.error(i) > least ? 1 : 0;
    return Judgement{}.settle({.wrong = apart});
  };
  return judge_tensors(Value::sequence(first), Value::sequence(second), compare).verdict == Verdict::Wrong;
}

void mark_runs_differ(Judgement& judgement) {
  judgement.kind = Reason::RunsDiffer;
  judgement.reason = "runs on the same inputs differ from each other, as when threads race or memory is left unset";
}

double measure(const Value& got, const Value& right, const Departure& departure) {
  if (!got.is_tensor() || departure.whole || mismatch_in_form(got, right) || identical(got, right)) return 0;
  const Comparison values(got.tensor(), right.tensor());
  std::unordered_set<int64_t> departed(departure.open.begin(), departure.open.end());
  departed.insert(departure.at_edge.begin(), departure.at_edge.end());
  // One step off in a thousand would be missed by a sample, and is all that a requantised result shows.
  const bool floats = is_float(values.type());
  const std::vector<int64_t> samples = evenly_spaced(values.size(), floats ? kMeasuredSamples : 64 * kMeasuredSamples);
  double sum = 0;
  for (const int64_t i : samples) {
    const double error = values.error(i);
    const double apart = floats ? error : values.got(i) - values.right(i);
    if (error != 0 && std::isfinite(apart) && !departed.contains(i)) sum += apart * apart;
  }
  const double mean = sum > 0 ? sum / static_cast<double>(samples.size()) : 0;
  return floats ? std::sqrt(mean) : mean;
}

}  // namespace lockstep
