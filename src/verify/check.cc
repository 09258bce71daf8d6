#include "verify/check.h"

#include <algorithm>

#include "engine/evaluator.h"
#include "model/nesting.h"
#include "verify/causes.h"
#include "verify/history.h"
#include "verify/reproduce.h"
#include "verify/ruling_out.h"
#include "verify/subject.h"
#include "verify/tokens.h"
#include "verify/trace.h"
#include "verify/workaround.h"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;

// The screen loads each weight twelve times, and the oracle may follow it as often. A slow runtime or a large model
// gets time in proportion, and the rest a minute, in which a search makes some thousand trials.
constexpr double kLeastBudget = 60;
constexpr double kBudgetInFirstRuns = 40;
constexpr double kThoroughBudget = 10;  // Times the usual one.

bool same(const std::vector<Value>& a, const std::vector<Value>& b) {
  return identical(Value::sequence(a), Value::sequence(b));
}

// Runs, then evidence, then one decision for the outputs, then blame.
class Checker {
 public:
  Checker(const Case& given, Runtime& runtime, const CheckOptions& options, bool is_first = true)
      : is_first_(is_first),
        original_(given),
        runtime_(runtime),
        options_(options),
        context_{.runtime = &runtime,
                 .thorough = options.thorough,
                 .generated = options.generated,
                 .window_bytes = options.window_bytes,
                 .progress = options.progress},
        subject_(given, {.cleared = &context_.cleared}),
        search_(context_, subject_.slicer, "") {}

  Report run(const std::vector<LaterRun>& later = {}) && {
    Report& report = context_.report;
    const bool borrowed = borrow_outputs(later);
    if (!borrowed) run_untouched();
    if (failure_ && refuses_any_model()) {
      report.findings.push_back(finding_of(*failure_));
      return std::move(report);
    }
    const double usual =
        std::max(kLeastBudget, kBudgetInFirstRuns * std::chrono::duration<double>(Clock::now() - start_).count());
    context_.budget.allow(options_.budget > 0 ? options_.budget : options_.thorough ? kThoroughBudget * usual : usual);
    run_node_by_node();

    context_.tell("outputs");
    Outcome outcome = failure_ ? Outcome{} : judge_outputs();
    if (borrowed && !outcome.is_tight() && !same_as_node_by_node()) {
      run_untouched();
      if (failure_ || second_ || !same(got_, later[0].outputs)) outcome = failure_ ? Outcome{} : judge_outputs();
    }
    if (!failure_ && !outcome.fails()) drop_what_the_model_does_not_meet();
    search(outcome);
    if (!failure_) drop_refusals_of_parts(outcome);
    decide_on(outcome);

    report.workaround =
        find_workaround(context_, twice_, [&](const SessionOptions& options) { return is_right_with(options); });
    for (const LaterRun& run : later) judge_history(run, outcome);
    judge_tokens(original_, options_.states, subject_, outcome, got_, node_by_node(), report);
    for (const LaterRun& run : later) {
      if (!run.failure)
        judge_tokens(original_, options_.states, subject_, outcome, run.outputs, node_by_node(), report);
    }
    for (Finding& finding : report.findings) {
      mark_nodes(finding);
      if (!options_.reduce || !finding.isolated || finding.judgement.verdict < Verdict::Failed) continue;
      context_.tell("reproducer");
      finding.reproducer = make_reproducer(finding, context_, options_.anonymize);
    }
    report.reached.assign(context_.reached.begin(), context_.reached.end());
    std::set_difference(context_.unreached.begin(), context_.unreached.end(), context_.reached.begin(),
                        context_.reached.end(), std::back_inserter(report.unreached));
    return std::move(report);
  }

 private:
  // Where a load is dear, a later set starts with what the session that ran all the sets gave. A fresh session is
  // needed only to tell whose doing it is, if that leaves a doubt.
  bool borrow_outputs(const std::vector<LaterRun>& later) {
    if (is_first_ || later.empty() || later[0].failure || conflicting_size(original_) ||
        (subject_.is_small() && !runtime_.loads_slowly()))
      return false;
    got_ = later[0].outputs;
    return true;
  }

  void run_untouched() {
    context_.tell("model");
    const std::optional<std::string> conflict = conflicting_size(original_);
    try {
      const std::unique_ptr<Session> session = runtime_.prepare_untouched(original_.model, {});
      loaded_ = true;
      got_ = session->run(original_.feeds);
      std::vector<Value> again = session->run(original_.feeds);
      if (!same(got_, again)) second_ = std::move(again);
    } catch (const RuntimeFailure& failure) {
      // What both sides refuse is the user's to mend.
      for (const auto& [index, refusal] : subject_.referee.oracle().refusals()) {
        if (!refusal.unsupported && failure.kind() == "refused" && !may_be_our_inputs())
          fail("the model is invalid for these inputs: {}", refusal.message);
      }
      if (conflict && runs_without_symbols())
        fail("the model is invalid for these inputs: {}. The runtime takes them once the two have different names",
             *conflict);
      failure_ = failure;
      context_.whole_model_ran = false;
    }
    if (conflict)
      context_.report.note(fmt::format("These inputs do not fit the model as it is declared: {}.", *conflict));
  }

  bool runs_without_symbols() const try {
    Case unnamed = original_;
    Graph& graph = unnamed.model.graph;
    for (auto* infos : {&graph.inputs, &graph.outputs, &graph.value_infos}) {
      for (ValueInfo& info : *infos) {
        for (size_t axis = 0; info.type.shape && axis < info.type.shape->size(); ++axis)
          (*info.type.shape)[axis].name.clear();
      }
    }
    unnamed.run(runtime_, {});
    return true;
  } catch (const RuntimeFailure&) {
    return false;
  }

  // As a runtime does when it is older than the model's opset or IR version. No node is to blame then.
  bool refuses_any_model() {
    if (failure_->kind() != "refused") return false;
    const Value x = Tensor::scalar(1.0F);
    const Model& model = original_.model;
    const auto refuses = [&](const char* op_type) {
      const Case trivial{Model{.graph = Graph{.nodes = {{op_type, {"x"}, {"y"}}},
                                              .inputs = {{"x", Type::of(x)}},
                                              .outputs = {{"y", Type::of(x)}}},
                               .opsets = model.opsets,
                               .ir_version = model.ir_version},
                         {{"x", x}}};
      try {
        trivial.run(runtime_, {});
        return false;
      } catch (const RuntimeFailure&) {
        return true;
      }
    };
    // A converter may drop the Identity, and then find nothing to convert.
    return model.opsets.contains("") && refuses("Identity") && refuses("Relu");
  }

  // A noisy run is a quarter of a large model's check. The run that is cleared node by node shows what rounding does
  // too, unless a step may have jumped in it.
  bool spares_noise() { return !subject_.is_small() && !subject_.referee.oracle().has_steps(); }

  // Whether a rewrite is wrong for a set's sizes and values shows in one layer as in thirty. That it is right with each
  // layer's own weights the first set shows, unless loading them all twelve times would take minutes.
  bool screens_once() const {
    constexpr size_t kHeavy = size_t{256} << 20;     // A screen of so much takes some five seconds.
    constexpr size_t kLikeANode = size_t{64} << 10;  // So many bytes of weights take as long to load as a node.
    constexpr size_t kHuge = size_t{1} << 30;
    const size_t weights = weight_bytes(subject_.given.model.graph);
    return !options_.thorough && (is_first_ ? weights > kHuge : weights + kLikeANode * subject_.slicer.size() > kHeavy);
  }

  void run_node_by_node() {
    Oracle& oracle = subject_.referee.oracle();
    context_.watch = [&, compares = spares_noise()](const Node& node, const std::vector<Value>& got) {
      if (compares) oracle.compare(node, [&](size_t i) { return &got[i]; });
      for (size_t i = 0; i < got.size(); ++i) {
        if (oracle.is_fixed_step(node.outputs[i])) context_.cleared.fixed_steps[node.outputs[i]] = got[i];
      }
    };
    std::optional<Screen> screen;
    if (!failure_) screen.emplace(context_, search_, subject_.given.feeds, screens_once());
    checked_ =
        check_nodes(context_, subject_.slicer, subject_.given.feeds, subject_.sizes, screen ? &*screen : nullptr);
    skipped_ = subject_.slicer.outputs_after(checked_.uncleared);
  }

  // The outputs of the run that was judged node by node, if it got to all of them.
  std::optional<std::vector<Value>> node_by_node() const {
    std::vector<Value> outputs;
    for (size_t k = 0; k < got_.size(); ++k) {
      const std::string& name = original_.model.graph.outputs[k].name;
      const auto found = checked_.outputs.find(name);
      if (found == checked_.outputs.end() && subject_.slicer.producer(name)) return std::nullopt;
      outputs.push_back(found != checked_.outputs.end() ? found->second
                                                        : subject_.referee.oracle().outputs()[k].narrowed());
    }
    return outputs;
  }

  // Whether optimisation changed no bit of the outputs.
  bool same_as_node_by_node() const {
    const auto outputs = failure_ || second_ ? std::nullopt : node_by_node();
    return outputs && same(*outputs, got_);
  }

  Outcome judge_outputs() {
    const auto cleared = node_by_node();
    if (spares_noise() && cleared && !second_ && context_.report.findings.empty() &&
        context_.cleared.departures.empty()) {
      Outcome outcome = subject_.referee.judge_beside(got_, *cleared);
      if (outcome.is_tight()) return outcome;
    }
    Outcome outcome = subject_.judge(got_, skipped_);
    if (!second_ || outcome.fails()) return outcome;
    Outcome second = subject_.judge(*second_, skipped_);
    twice_ = second.fails();
    if (twice_) std::swap(got_, *second_);
    return twice_ ? second : outcome;
  }

  // The nodes that are right on their own, and that can be fed from `values`.
  NodeSet searchable(const Feeds& values) const {
    const Slicer& slicer = subject_.slicer;
    const auto known = [&](const std::string& name) {
      return values.contains(name) || slicer.initializer(name) != nullptr;
    };
    NodeSet nodes = slicer.all();
    std::erase_if(nodes, [&](size_t i) {
      return std::binary_search(checked_.uncleared.begin(), checked_.uncleared.end(), i) ||
             std::binary_search(checked_.random.begin(), checked_.random.end(), i) ||
             !std::all_of(slicer.reads(i).begin(), slicer.reads(i).end(), known);
    });
    return nodes;
  }

  // Whether fresh sessions give other outputs than the one that was judged, by as much as that is off.
  bool whole_runs_differ(const Judgement& judgement) {
    constexpr int kMoreRuns = 3;  // A race that has shown in the one run that was made is no rare one.
    if (!checked_.random.empty()) return false;
    const Budget::Use use(context_.budget);
    try {
      for (int run = 0; run < kMoreRuns && !context_.budget.spent(); ++run) {
        const std::unique_ptr<Session> session = runtime_.prepare_untouched(original_.model, {});
        if (twice_) session->run(original_.feeds);
        if (runs_differ(got_, session->run(original_.feeds), judgement)) return true;
      }
      return false;
    } catch (const RuntimeFailure&) {
      return true;
    }
  }

  // A runtime may plan its memory by the declared shapes, and so fail where one symbol stands for two sizes.
  bool blames_declared_size(const Feeds& values) {
    const auto misdeclared = failure_->kind() == "refused" ? misdeclared_size(original_, values) : std::nullopt;
    if (!misdeclared || !runs_without_symbols()) return false;
    Finding finding = finding_of(*failure_);
    finding.judgement.kind = Reason::Invalid;
    finding.judgement.reason += fmt::format(
        " The model is invalid here: {}. The runtime takes it once the two have different names.", misdeclared->second);
    if (const auto producer = subject_.slicer.producer(misdeclared->first))
      finding.nodes = {node_info(subject_.slicer, *producer, "", values)};
    context_.report.findings.push_back(std::move(finding));
    return true;
  }

  // The screen has tried the short fusions. This finds those that moved an output, and the long ones that a step or a
  // faulty node keeps from showing there.
  void search(const Outcome& outcome) {
    const bool in_part = !checked_.uncleared.empty() || !checked_.random.empty();
    if (!failure_ && ((outcome.is_tight() && !in_part) || same_as_node_by_node())) return;
    const bool fails = failure_ || outcome.fails();
    if (!fails && subject_.slicer.size() <= Screen::kLongestFusion) return;
    const Feeds values = trace(subject_.given, &checked_.stand_ins);
    if (failure_ && blames_declared_size(values)) return;
    const NodeSet nodes = searchable(values);
    if (outcome.fails() && !has_fault() && whole_runs_differ(outcome.gravest)) {
      twice_ = false;
      return search_.blame_differing_runs(nodes, values, {outcome.gravest});
    }
    if (fails || in_part) return search_.examine(nodes, values, twice_);
    search_.examine_between(nodes, loose_nodes(subject_.referee.oracle(), subject_.slicer.all()), values,
                            Screen::kLongestFusion + 1, screens_once());
  }

  // A cut ends elsewhere than the model does, and so may get a rewrite that the model does not. That is a bug, but none
  // of this model's if its outputs would show it and do not.
  void drop_what_the_model_does_not_meet() {
    const Budget::Use use(context_.budget);
    bool one_stands = false;  // Until then the verdict hangs on this, so a spent budget must not decide it.
    std::erase_if(context_.report.findings, [&](const Finding& finding) {
      if (!finding.needs_optimizer || finding.judgement.verdict != Verdict::Wrong ||
          finding.judgement.kind == Reason::RunsDiffer || !finding.nodes[0].path.empty() ||
          (one_stands && context_.budget.spent()))
        return false;
      if (!is_ruled_out(finding, subject_, got_, skipped_, runtime_)) {
        one_stands = true;
        return false;
      }
      context_.report.note(
          fmt::format("Cut out of the model, the {} nodes that make '{}' are computed wrongly. The outputs show that "
                      "they are not within it.",
                      finding.nodes.size(), finding.judgement.tensor));
      return true;
    });
  }

  // The model itself loads, so the refusal of a part that the search cut out is no fault that its user meets. It stays
  // only where it is the one clue to wrong outputs.
  void drop_refusals_of_parts(const Outcome& outcome) {
    const auto is_wrong = [](const Finding& finding) { return finding.judgement.verdict == Verdict::Wrong; };
    if (outcome.fails() && !has_finding(is_wrong)) return;
    std::erase_if(context_.report.findings, [&](const Finding& finding) {
      if (!finding.needs_optimizer || finding.failure != "refused" || finding.judgement.kind == Reason::RunsDiffer)
        return false;
      Unjudged entry{Reason::Refused,
                     fmt::format("cut out of the model, the runtime refused them: {}", finding.judgement.reason)};
      for (const NodeInfo& node : finding.nodes) entry.nodes.push_back(node.path + node.name);
      context_.report.add(std::move(entry));
      return true;
    });
  }

  bool has_finding(FunctionRef<bool(const Finding&)> test) const {
    return std::any_of(context_.report.findings.begin(), context_.report.findings.end(), test);
  }
  bool has_fault() const {
    return has_finding([](const Finding& finding) { return finding.judgement.verdict >= Verdict::Failed; });
  }

  bool may_be_our_inputs() const {
    const auto& refusals = subject_.referee.oracle().refusals();
    return options_.generated && loaded_ && !refusals.empty();
  }

  // Every output that is not simply right ends up behind a finding.
  void decide_on(Outcome& outcome) {
    Report& report = context_.report;
    const bool made_up =
        has_finding([](const Finding& finding) { return finding.judgement.kind == Reason::MadeUpInputs; });
    if (failure_ && !has_fault() && !made_up)
      report.findings.push_back(may_be_our_inputs() ? on_made_up_inputs(*failure_) : finding_of(*failure_));
    // A fault of a node keeps its outputs from being judged, so it accounts for none of those that were.
    const bool accounted_for = has_finding([](const Finding& finding) {
      return finding.judgement.verdict >= Verdict::Failed &&
             (finding.needs_optimizer || finding.judgement.kind == Reason::RunsDiffer);
    });
    if (outcome.fails() && !accounted_for) account_for(outcome);
    if (!failure_) subject_.tell(outcome, report);

    const Verdict verdict = outcome.gravest.verdict;
    // Nodes that were judged one by one, and screened, need no help from the outputs.
    const bool needs_outputs = context_.unscreened || outcome.gravest.kind == Reason::BeyondNoise;
    const bool is_news = (verdict == Verdict::Imprecise || outcome.gravest.kind == Reason::Unspecified) &&
                         verdict != Verdict::Ok && verdict != Verdict::Unchecked && report.first(verdict) == nullptr;
    if ((verdict == Verdict::Wrong && !accounted_for) || (verdict == Verdict::Unchecked && needs_outputs) || is_news)
      report.findings.push_back({outcome.gravest});
    if (context_.cut_short) {
      const std::string reason = fmt::format(
          "the budget of {:.3g} s ran out before the search for bad fusions was done", context_.budget.allowed());
      report.add({Reason::Budget, reason});
      if (!has_fault()) report.findings.push_back({Judgement::of_all(&Account::unjudged, 0, Reason::Budget, reason)});
    }
  }

  // For outputs that are wrong by the noise, though no node was found to be.
  void account_for(Outcome& outcome) {
    if (twice_) {
      outcome.gravest.kind = Reason::SecondRun;
      outcome.gravest.reason = "the session's second run differs from its first";
      return;
    }
    // The search may have measured the losses of rewrites since the noise was sized.
    std::optional<Referee> fresh;
    if (has_finding([](const Finding& finding) { return finding.needs_optimizer; })) {
      fresh.emplace(subject_.given, OracleOptions{.cleared = &context_.cleared}).estimate_noise(1);
      outcome = fresh->judge(got_, skipped_);
    }
    Referee& referee = fresh ? *fresh : subject_.referee;
    name_causes(referee, got_, outcome);
    const auto cleared = outcome.gravest.verdict == Verdict::Wrong ? node_by_node() : std::nullopt;
    if (!cleared) return;

    // If the run whose every node was cleared is as far off, it is the noise that falls short.
    const Outcome plain = referee.judge(*cleared, skipped_);
    const Outcome beside = referee.judge_beside(got_, *cleared);
    for (size_t k = 0; k < got_.size(); ++k) {
      const bool as_cleared = identical(got_[k], (*cleared)[k]);
      if (outcome.judgements[k].verdict != Verdict::Wrong || plain.judgements[k].verdict != Verdict::Wrong ||
          (!as_cleared && beside.judgements[k].verdict == Verdict::Wrong))
        continue;
      outcome.excuse_by_nodes(k, as_cleared ? context_.report : Report());
    }
  }

  // A session that has run other inputs before must be as right as a fresh one.
  void judge_history(const LaterRun& later, const Outcome& fresh) {
    const auto covers = [](const Finding& finding) {
      return finding.judgement.kind == Reason::RunsDiffer || finding.judgement.kind == Reason::History;
    };
    if (failure_ || has_finding(covers) || (!later.failure && (same(later.outputs, got_) || twice_))) return;
    std::optional<size_t> doubted;
    Finding seen = later.failure ? finding_of(*later.failure) : Finding{};
    if (!later.failure) {
      Outcome outcome = subject_.referee.judge(later.outputs, skipped_);
      if (outcome.gravest.verdict == Verdict::Wrong) name_causes(subject_.referee, later.outputs, outcome);
      for (size_t k = 0; k < got_.size(); ++k) {
        const Judgement& judgement = outcome.judgements[k];
        if (identical(later.outputs[k], got_[k])) continue;
        // What a fresh session gets as wrong has been accounted for.
        if (judgement.verdict == Verdict::Wrong && runs_differ({got_[k]}, {later.outputs[k]}, judgement))
          keep_graver(seen.judgement, judgement);
        // Either run may be the one that has filled what is open with something else.
        const bool open = judgement.kind == Reason::Unspecified || fresh.judgements[k].kind == Reason::Unspecified;
        // Steps may jump in any run, but those of a runtime whose runs repeat to the bit have no reason to.
        const bool repeats = checked_.random.empty() && !second_ && !open;
        if (repeats && judgement.verdict != Verdict::Wrong && (!outcome.is_tight() || !outcome.outputs[k].judged) &&
            is_plainly_another(later.outputs[k], got_[k]))
          doubted = k;
      }
    }
    if (seen.judgement.verdict < Verdict::Failed && doubted) {
      Judgement doubt = Judgement::of_all(
          &Account::unjudged, count_elements(got_[*doubted]), Reason::History,
          "it is plainly another in a session that has run other inputs before, but its bounds are too wide to tell");
      doubt.tensor = original_.model.graph.outputs[*doubted].name;
      context_.report.add({doubt.kind, doubt.reason, {}, doubt.tensor});
      context_.report.findings.push_back({std::move(doubt)});
    }
    if (seen.judgement.verdict < Verdict::Failed) return;
    context_.report.findings.push_back(
        explain_history(original_, subject_.given, subject_.slicer, later, std::move(seen), context_));
  }

  bool is_right_with(const SessionOptions& options) try {
    const std::vector<Value> got = runtime_.prepare_untouched(original_.model, options)->run(original_.feeds);
    return subject_.referee.judge(got, skipped_).gravest.verdict < Verdict::Failed;
  } catch (const RuntimeFailure&) {
    return false;
  }

  void mark_nodes(const Finding& finding) {
    if (finding.nodes.size() == 1 && !finding.needs_optimizer && finding.judgement.kind != Reason::RunsDiffer) return;
    for (NodeResult& result : context_.report.nodes) {
      for (const NodeInfo& node : finding.nodes) {
        if (node.name != result.name || node.path.empty() != result.path.empty()) continue;
        result.verdict = std::max(result.verdict, finding.judgement.verdict);
        result.ratio = std::max(result.ratio, finding.judgement.ratio);
      }
    }
  }

  const Clock::time_point start_ = Clock::now();
  const bool is_first_;  // Of the sets.
  const Case& original_;
  Runtime& runtime_;
  const CheckOptions& options_;
  Context context_;
  Subject subject_;
  Search search_;
  std::vector<Value> got_;                    // The outputs that are judged.
  std::optional<std::vector<Value>> second_;  // Those of the session's other run, if they differ.
  std::optional<RuntimeFailure> failure_;
  bool loaded_ = false;
  bool twice_ = false;  // It is the second run that is wrong.
  NodesChecked checked_;
  std::vector<bool> skipped_;  // For each output, whether it follows a node that was not cleared.
};

}  // namespace

Report check(const Case& given, Runtime& runtime, const CheckOptions& options) {
  const ThreadScope threads(options.threads);
  return Checker(given, runtime, options).run();
}

std::vector<Report> check_sets(const Model& model, const std::vector<Feeds>& sets, Runtime& runtime,
                               const CheckOptions& options, const std::optional<Feeds>& twin) {
  const ThreadScope threads(options.threads);
  std::vector<Turn> turns;
  if (twin) turns.emplace_back(0, *twin);
  for (size_t number = 0; number < sets.size(); ++number) turns.emplace_back(number, sets[number]);
  if (sets.size() > 1) turns.emplace_back(0, sets[0]);
  for (const auto& [number, feeds] : turns) check_feeds(model.graph, feeds);
  std::multimap<size_t, LaterRun> runs = run_in_turn(model, turns, runtime);
  std::vector<Report> reports;
  for (const Feeds& feeds : sets) {
    if (options.progress && sets.size() > 1) options.progress("set", reports.size(), sets.size());
    std::vector<LaterRun> later;
    while (auto run = runs.extract(reports.size())) later.push_back(std::move(run.mapped()));
    reports.push_back(Checker({model, feeds}, runtime, options, reports.empty()).run(later));
  }
  return reports;
}

}  // namespace lockstep
