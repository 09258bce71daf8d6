#include "verify/referee.h"

namespace lockstep {
namespace {

using Pass = Oracle::Pass;

// One run clears most outputs. With 16, an element's σ is known to a fifth, and an edge is as good as never missed.
constexpr int kFewRuns = 4;
constexpr int kMostRuns = 16;
constexpr double kLargestHonestError = 2.5;  // ONNX Runtime's, against the largest spread in their tensor.

// The tensors in a value, as judge_tensors pairs them with those of `right`. Nothing if the two differ in kind or
// length.
std::optional<std::vector<Tensor>> tensors_like(const Value& value, const Value& right) {
  if (value.is_tensor() && right.is_tensor()) return std::vector{value.tensor()};
  std::vector<Tensor> tensors;
  if (value.is_sequence() && right.is_sequence() && value.items().size() == right.items().size()) {
    for (size_t i = 0; i < right.items().size(); ++i) {
      const auto item = tensors_like(value.items()[i], right.items()[i]);
      if (!item) return std::nullopt;
      tensors.insert(tensors.end(), item->begin(), item->end());
    }
    return tensors;
  }
  const auto keep = [&](const Tensor& tensor, const Tensor& /*right*/) {
    tensors.push_back(tensor);
    return Judgement{};
  };
  return judge_tensors(value, right, keep).verdict == Verdict::Ok ? std::optional(tensors) : std::nullopt;
}

// More runs cannot widen a bound a hundredfold once there are many samples of the noise.
bool is_gross(const Judgement& judgement, int runs) {
  constexpr double kGross = 100;
  constexpr int64_t kManyElements = 32;  // The largest of so many in one run is as good as that of a few runs.
  const bool may_yet_be_nan = judgement.bits && judgement.worst->error == kInfinity;
  return judgement.ratio > kGross && !may_yet_be_nan && (runs >= kFewRuns || judgement.out >= kManyElements);
}

}  // namespace

bool Outcome::is_tight() const {
  return !needed_jumps && std::all_of(outputs.begin(), outputs.end(), [](const OutputResult& output) {
    return output.account.within == output.account.total() && !output.account.failed;
  }) && gravest.verdict == Verdict::Ok;
}

void Outcome::set(size_t output, Judgement judgement) {
  outputs[output].verdict = judgement.verdict;
  outputs[output].account = judgement.account;
  judgement.tensor = outputs[output].name;
  judgements[output] = std::move(judgement);
  gravest = {};
  for (size_t k = 0; k < judgements.size(); ++k) {
    if (outputs[k].judged) keep_graver(gravest, judgements[k]);
  }
}

void Outcome::excuse_by_nodes(size_t output, const Report& report) {
  Judgement judgement = judgements[output];
  Account account = judgement.account;
  const Judgement* imprecise = report.first(Verdict::Imprecise);
  if (const Judgement* node = imprecise != nullptr ? imprecise : report.first(Verdict::Unspecified)) {
    (node == imprecise ? account.explained : account.open) += std::exchange(account.wrong, 0);
    std::tie(judgement.kind, judgement.reason) = std::pair(node->kind, node->reason);
  } else {
    account = {.unjudged = account.total()};
    judgement.kind = Reason::BeyondNoise;
    judgement.reason = "it is further off than rounding explains, though each node is right on its own inputs";
  }
  outputs[output].resolution = 1;
  set(output, std::move(judgement.settle(account)));
}

Referee::Referee(const Case& given, OracleOptions options)
    : oracle_(given, std::move(options)), spreads_(no_spreads()), lost_(spreads_.size()) {}

Referee::Spreads Referee::no_spreads() const {
  Spreads spreads(oracle_.outputs().size());
  for (size_t k = 0; k < spreads.size(); ++k) {
    const bool counts_steps = oracle_.counts_steps(oracle_.given().model.graph.outputs[k].name);
    for_each_tensor(oracle_.outputs()[k], [&](const Tensor& tensor) {
      spreads[k].emplace_back(tensor, counts_steps || is_float(tensor.declared()));
    });
  }
  return spreads;
}

// Returns whether the run's value is of the right one's kind.
bool Referee::add_output(std::vector<Spread>& spreads, const Value& run, const Value& right, Add add) {
  const auto tensors = tensors_like(run, right);
  for (size_t i = 0; tensors && i < spreads.size(); ++i) add(spreads[i], (*tensors)[i]);
  return tensors.has_value();
}

void Referee::add_smooth_runs(int count) {
  for (; smooth_runs_ < count; ++smooth_runs_) {
    const auto run = oracle_.noisy_run(Pass::Smooth, smooth_runs_);
    for (size_t k = 0; run && k < spreads_.size(); ++k)
      add_output(spreads_[k], (*run)[k], oracle_.outputs()[k], [](Spread& s, const Tensor& t) { s.add_smooth(t); });
  }
}

// A run that a jump makes fail shows nothing: the runtime's did not fail.
void Referee::add_jump_run(Pass pass, int number) {
  const auto run = oracle_.noisy_run(pass, number);
  const bool few_edges = oracle_.has_few_edges();
  const auto add = [&](Spread& spread, const Tensor& tensor) {
    pass == Pass::Shifted ? spread.add_reach(tensor) : spread.add_jumps(tensor, pass == Pass::Jumps, few_edges);
  };
  for (size_t k = 0; run && k < spreads_.size(); ++k) {
    if (!add_output(spreads_[k], (*run)[k], oracle_.outputs()[k], add))
      lost_[k] = {Reason::Edge, "a step at its edge changes how many values it holds"};
  }
}

void Referee::add_jump_runs(int count) {
  if (!oracle_.may_jump()) return;
  for (int run = 0; jump_runs_ == 0 && oracle_.options().assumptions.requantises && run < 2; ++run)
    add_jump_run(Pass::Shifted, run);
  for (; jump_runs_ < count; ++jump_runs_) add_jump_run(Pass::Jumps, jump_runs_);
  for (; oracle_.has_labels() && count >= kFewRuns && exaggerated_runs_ < count; ++exaggerated_runs_)
    add_jump_run(Pass::Exaggerated, exaggerated_runs_);
}

void Referee::add_open_runs() {
  if (std::exchange(opened_, true)) return;
  for (int variant = 0; variant < kOpenVariants; ++variant) {
    const auto run = oracle_.noisy_run(Pass::Open, variant);
    // Only a narrowing Cast that overflows has no other value in the first variant.
    if (oracle_.open_nodes().empty() && variant > 0) return;
    if (oracle_.open_nodes().empty()) continue;
    // Each output is told of the first open node that leads to it.
    std::vector<const Oracle::Why*> whys(spreads_.size());
    const Slicer slicer(oracle_.given().model);
    for (const auto& [index, why] : oracle_.open_nodes()) {
      const std::vector<bool> after = slicer.outputs_after({index});
      for (size_t k = 0; k < whys.size(); ++k) whys[k] = whys[k] == nullptr && after[k] ? &why : whys[k];
      if (std::find(whys.begin(), whys.end(), nullptr) == whys.end()) break;
    }
    for (size_t k = 0; k < spreads_.size(); ++k) {
      if (whys[k] == nullptr) continue;
      const auto add = [&](Spread& spread, const Tensor& tensor) { spread.add_open(tensor, *whys[k]); };
      // A far value may be no valid index. If even the likeliest fails, nothing is known of what follows.
      if (run ? !add_output(spreads_[k], (*run)[k], oracle_.outputs()[k], add) : variant == 0) lost_[k] = *whys[k];
    }
  }
}

void Referee::estimate_noise(int runs) {
  add_smooth_runs(runs);
  add_jump_runs(runs);
}

void Referee::add_reading(const std::vector<Value>& outputs) {
  for (size_t k = 0; k < spreads_.size(); ++k)
    add_output(spreads_[k], outputs[k], oracle_.outputs()[k], [](Spread& s, const Tensor& t) { s.add_reading(t); });
}

void Referee::add_own_rounding(size_t output, const Value& result, const Value& precise) {
  const auto results = tensors_like(result, oracle_.outputs()[output]);
  const auto precise_ones = tensors_like(precise, oracle_.outputs()[output]);
  for (size_t i = 0; results && precise_ones && i < results->size(); ++i)
    spreads_[output][i].add_own_rounding((*results)[i], (*precise_ones)[i]);
}

bool Referee::errs_throughout(size_t output, const Value& got) const {
  // Of normal errors 9 in 10 are over a thirtieth of the largest. A loss that only large values suffer leaves fewer.
  constexpr double kOfTheLargest = 1.0 / 30;
  constexpr size_t kOneIn = 50;
  constexpr size_t kTooFewToTell = 16;  // Among fewer, one error may dwarf the others by chance.
  const auto tensors = tensors_like(got, oracle_.outputs()[output]);
  std::vector<double> scores;
  for (size_t i = 0; tensors && i < tensors->size(); ++i) {
    const std::vector<double> more = spreads_[output][i].scores((*tensors)[i]);
    scores.insert(scores.end(), more.begin(), more.end());
  }
  if (scores.size() < kTooFewToTell) return true;
  const double least = kOfTheLargest * *std::max_element(scores.begin(), scores.end());
  const size_t count = std::count_if(scores.begin(), scores.end(), [&](double score) { return score >= least; });
  return count > std::max<size_t>(1, scores.size() / kOneIn);
}

bool Referee::is_judged(size_t output, const std::vector<bool>& skipped) const {
  return oracle_.computed(oracle_.given().model.graph.outputs[output].name) &&
         !(output < skipped.size() && skipped[output]);
}

Outcome Referee::judge_by(const Spreads& spreads, const std::vector<Value>& got,
                          const std::vector<bool>& skipped) const {
  Outcome outcome;
  const std::vector<ValueInfo>& outputs = oracle_.given().model.graph.outputs;
  for (size_t k = 0; k < outputs.size(); ++k) {
    const Value& right = oracle_.outputs()[k];
    OutputResult result{.name = outputs[k].name, .type = describe(got[k])};
    result.judged = is_judged(k, skipped);
    Judgement judgement = Judgement::of_all(&Account::unjudged, count_elements(got[k]));
    const auto tensors = result.judged ? tensors_like(got[k], right) : std::nullopt;
    if (tensors) {
      judgement = {};
      result.resolution = 0;
      Account all;
      for (size_t i = 0; i < tensors->size(); ++i) {
        Appraisal part = spreads[k][i].judge((*tensors)[i]);
        all += part.judgement.account;
        keep_graver(judgement, std::move(part.judgement));
        result.error = std::max(result.error, part.error);
        result.tolerance = std::max(result.tolerance, part.tolerance);
        result.resolution = std::max(result.resolution, part.resolution);
        result.drifts |= part.drifts;
        outcome.needed_jumps |= part.jumped;
      }
      judgement.settle(all);
    } else if (result.judged) {
      judgement = judge_tensors(got[k], right, [](const Tensor&, const Tensor&) { return Judgement{}; });
    }
    if (judgement.verdict == Verdict::Wrong && lost_[k]) {
      judgement = Judgement::of_all(&Account::unjudged, count_elements(got[k]), lost_[k]->kind, lost_[k]->reason);
      result.resolution = 1;
    }
    judgement.tensor = result.name;
    result.verdict = judgement.verdict;
    result.account = judgement.account;
    if (result.judged) keep_graver(outcome.gravest, judgement);
    outcome.judgements.push_back(std::move(judgement));
    outcome.outputs.push_back(std::move(result));
  }
  return outcome;
}

Outcome Referee::judge_beside(const std::vector<Value>& got, const std::vector<Value>& cleared) const {
  Spreads honest = no_spreads();
  for (size_t k = 0; k < honest.size(); ++k) {
    add_output(honest[k], cleared[k], oracle_.outputs()[k],
               [](Spread& spread, const Tensor& tensor) { spread.add_smooth(tensor, 1 / kLargestHonestError); });
  }
  return judge_by(honest, got, {});
}

std::vector<Allowance> Referee::allowances(size_t output, const std::vector<int64_t>& elements, bool may_be_open,
                                           const Value* cleared) {
  if (cleared != nullptr && smooth_runs_ == 0) {
    Spread honest(oracle_.outputs()[output].tensor(), true);
    honest.add_smooth(cleared->tensor(), 1 / kLargestHonestError);
    return honest.allowances(elements);
  }
  estimate_noise(1);
  if (may_be_open) add_open_runs();
  std::vector<Allowance> found = spreads_[output][0].allowances(elements);
  for (Allowance& allowance : found) allowance.open |= lost_[output].has_value();
  return found;
}

// Finding that out by a judgement would list most elements of a large output as wrong.
bool Referee::needs_runs(const std::vector<Value>& got, const std::vector<bool>& skipped) const {
  for (size_t k = 0; k < spreads_.size(); ++k) {
    if (is_judged(k, skipped) && !lost_[k] && got[k].is_tensor() && oracle_.outputs()[k].is_tensor() &&
        spreads_[k][0].needs_runs(got[k].tensor()))
      return true;
  }
  return false;
}

// Each kind of run only adds to what is allowed, so what passes with a few would pass with all.
Outcome Referee::judge_this_reading(const std::vector<Value>& got, const std::vector<bool>& skipped) {
  if (smooth_runs_ == 0 && needs_runs(got, skipped)) add_smooth_runs(1);
  Outcome outcome = judge_by(spreads_, got, skipped);
  const auto passes_after = [&](const auto& add_runs) {
    const auto before = std::tuple(smooth_runs_, jump_runs_, exaggerated_runs_, opened_);
    add_runs();
    if (before != std::tuple(smooth_runs_, jump_runs_, exaggerated_runs_, opened_))
      outcome = judge_by(spreads_, got, skipped);
    return outcome.gravest.verdict != Verdict::Wrong;
  };
  if (outcome.gravest.verdict != Verdict::Wrong) return outcome;
  for (const int runs : {1, kFewRuns, kMostRuns}) {
    if (passes_after([&] { add_smooth_runs(runs); })) break;
    const bool gross = is_gross(outcome.gravest, runs);
    if (runs < kFewRuns && !gross) continue;  // Wider bounds must not take what a few more runs would clear.
    if (passes_after([&] { add_jump_runs(runs); })) break;
    if (runs < kFewRuns && oracle_.may_jump()) continue;
    if (passes_after([&] { add_open_runs(); })) break;
    // A later run may yet find the edge that an earlier one missed.
    if (is_gross(outcome.gravest, runs) && !oracle_.may_jump() && (!oracle_.has_steps() || runs == kMostRuns)) break;
  }
  return outcome;
}

Outcome Referee::judge(const std::vector<Value>& got, const std::vector<bool>& skipped) {
  Outcome outcome = judge_this_reading(got, skipped);
  for (const Reading reading : {Reading::Exact, Reading::AsSeen}) {
    if (outcome.gravest.verdict != Verdict::Wrong || !oracle_.differs_in(reading)) continue;
    std::unique_ptr<Referee>& other = other_readings_[reading];
    if (!other) {
      OracleOptions options = oracle_.options();
      options.reading = reading;
      options.watch = nullptr;
      other = std::make_unique<Referee>(oracle_.given(), std::move(options));
      other->estimate_noise(1);
    }
    Outcome second = other->judge_this_reading(got, skipped);
    if (second.gravest.verdict != Verdict::Wrong) outcome = std::move(second);
  }
  return outcome;
}

}  // namespace lockstep
