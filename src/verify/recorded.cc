// Judging values that were recorded elsewhere.
#include <algorithm>

#include "model/schema.h"
#include "verify/causes.h"
#include "verify/check.h"
#include "verify/subject.h"
#include "verify/tokens.h"

namespace lockstep {
namespace {

// The model with the recorded tensors as its outputs, and only the nodes that lead to them.
Case up_to(const Case& given, const Model& exposed, const Feeds& recorded) {
  Case result = given;
  Graph& graph = result.model.graph;
  graph.outputs.clear();
  std::copy_if(exposed.graph.outputs.begin(), exposed.graph.outputs.end(), std::back_inserter(graph.outputs),
               [&](const ValueInfo& output) { return recorded.contains(output.name); });
  const Slicer slicer(given.model);
  NodeSet ends;
  for (const ValueInfo& output : graph.outputs) {
    if (const auto producer = slicer.producer(output.name)) ends.push_back(*producer);
  }
  graph.nodes.clear();
  for (const size_t i : slicer.leading_to(ends, [](size_t, const std::string&) { return true; }))
    graph.nodes.push_back(slicer.node(i));
  return result;
}

class Recording {
 public:
  Recording(const Case& given, const Case& reached, const Feeds& recorded, const CheckOptions& options,
            const RecordedBy& source)
      : original_(given),
        recorded_(recorded),
        source_(source),
        states_(options.states),
        context_{.recorded = &recorded, .window_bytes = options.window_bytes, .progress = options.progress},
        subject_(reached, oracle_options()) {
    for (const ValueInfo& output : subject_.given.model.graph.outputs) got_.push_back(recorded.at(output.name));
  }

  // With every tensor at hand, each node is judged on its own inputs.
  Report node_by_node() && {
    Report& report = context_.report;
    const NodesChecked checked = check_nodes(context_, subject_.slicer, subject_.given.feeds, subject_.sizes, nullptr);
    Outcome outcome = subject_.judge(got_, subject_.slicer.outputs_after(checked.uncleared));
    for (size_t k = 0; k < got_.size(); ++k) {
      if (outcome.judgements[k].verdict != Verdict::Wrong || !subject_.slicer.producer(outcome.outputs[k].name))
        continue;
      outcome.excuse_by_nodes(k, report);
    }
    subject_.tell(outcome, report);
    if (outcome.gravest.verdict == Verdict::Wrong || outcome.gravest.kind == Reason::BeyondNoise)
      report.findings.push_back({outcome.gravest});
    add_tokens(outcome);
    return std::move(report);
  }

  Report stretch_by_stretch() && {
    Report& report = context_.report;
    const Oracle& oracle = subject_.referee.oracle();
    for (const auto& [index, refusal] : oracle.refusals()) {
      if (!refusal.unsupported) fail("{}", refusal.message);
      report.findings.push_back(
          {.judgement = Judgement::of_all(&Account::unjudged, 0, Reason::NoOperator, refusal.message),
           .nodes = {node_info(subject_.slicer, index, "", subject_.given.feeds)}});
    }
    add_own_rounding(subject_.referee);
    Outcome outcome = subject_.judge(got_, {});
    if (source_.device) name_causes(subject_.referee, got_, outcome);
    const bool has_stretches =
        source_.stretches && (!outcome.is_tight() || !oracle.refusals().empty()) && judge_apart(outcome);
    take_precise_results(outcome);
    doubt_what_ties_explain(outcome);
    subject_.tell(outcome, report);
    add_findings(outcome, has_stretches);
    tell_what_is_missing();
    add_tokens(outcome);
    return std::move(report);
  }

 private:
  OracleOptions oracle_options() {
    return {.cleared = &context_.cleared,
            .recorded = &recorded_,
            .assumptions = {.rounded_constants = source_.rounded_constants}};
  }
  const std::string& name_of(size_t output) const { return subject_.given.model.graph.outputs[output].name; }

  void add_own_rounding(Referee& referee) const {
    for (size_t k = 0; k < got_.size(); ++k) {
      if (const auto precise = source_.precise.find(name_of(k)); precise != source_.precise.end())
        referee.add_own_rounding(k, got_[k], precise->second);
    }
  }

  // If the source agrees with the oracle once it computes in float64, all else was its own rounding.
  void take_precise_results(Outcome& outcome) {
    std::vector<Value> rounded = got_;
    std::vector<bool> skipped(got_.size(), true);
    for (size_t k = 0; k < got_.size(); ++k) {
      const auto precise = source_.precise.find(name_of(k));
      if (outcome.judgements[k].verdict != Verdict::Wrong || precise == source_.precise.end()) continue;
      rounded[k] = precise->second;
      if (rounded[k].is_tensor() && got_[k].is_tensor() && is_float(got_[k].tensor().declared()))
        rounded[k] = rounded[k].tensor().cast(got_[k].tensor().declared());
      skipped[k] = false;
    }
    if (std::find(skipped.begin(), skipped.end(), false) == skipped.end()) return;
    const Outcome again = subject_.referee.judge(rounded, skipped);
    for (size_t k = 0; k < got_.size(); ++k) {
      if (skipped[k] || again.judgements[k].verdict == Verdict::Wrong) continue;
      outcome.outputs[k].resolution = again.outputs[k].resolution;
      outcome.set(k, again.judgements[k]);
      context_.report.note("The framework rounds more than the graph does; in float64 it agrees with it.");
    }
  }

  // A saturated sigmoid makes hundreds of scores equal that the oracle can tell apart. A few noisy runs cannot try all
  // their orders, but a run in the model's own types has the one that the model defines. That run has no bound of its
  // own, so it only takes back a `wrong`.
  void doubt_what_ties_explain(Outcome& outcome) {
    // Another order puts another value in an element's place, while two runs in float32 share far more than this.
    constexpr double kMuchCloser = 1e-3;
    const Oracle& oracle = subject_.referee.oracle();
    if (outcome.gravest.verdict != Verdict::Wrong || oracle.edges().empty() || !oracle.refusals().empty()) return;
    const std::vector<Value> own = Program(subject_.given.model, {.cache = false}).run(subject_.given.feeds);
    for (size_t k = 0; k < got_.size(); ++k) {
      const double scale = std::isfinite(outcome.outputs[k].error) ? outcome.outputs[k].error : 1;
      const auto far_off = [&](const Tensor& got, const Tensor& tied) {
        const Comparison values(got, tied);
        int64_t count = 0;
        for (int64_t i = 0; i < values.size(); ++i)
          count += values.error(i) == 0 || values.error(i) < kMuchCloser * scale ? 0 : 1;
        return Judgement{}.settle({.wrong = count});
      };
      if (outcome.judgements[k].verdict != Verdict::Wrong ||
          judge_tensors(got_[k], own[k], far_off).verdict == Verdict::Wrong)
        continue;
      outcome.outputs[k].resolution = 1;
      outcome.set(k, Judgement::of_all(&Account::unjudged, count_elements(got_[k]), Reason::Edge,
                                       "scores that tie in the model's own types are ordered otherwise by the oracle"));
    }
  }

  // Whether the nodes that read a tensor can be given its recorded value.
  bool can_feed(size_t output) {
    const Value& right = subject_.referee.oracle().outputs()[output];
    return !subject_.slicer.readers(name_of(output)).empty() && subject_.slicer.producer(name_of(output)) &&
           got_[output].is_tensor() &&
           (!subject_.referee.oracle().computed(name_of(output)) ||
            (right.is_tensor() && right.tensor().declared() == got_[output].tensor().declared() &&
             right.tensor().rank() == got_[output].tensor().rank()));
  }

  // Judges each tensor from the recorded ones before it, so that a fault shows only in the stretch where it lies, and a
  // jump blinds no later one. Returns whether any recorded tensor is read.
  bool judge_apart(Outcome& outcome) {
    Case apart = subject_.given;
    Graph& graph = apart.model.graph;
    OracleOptions options = oracle_options();
    Feeds recorded;
    for (size_t k = 0; k < got_.size(); ++k) {
      const std::string& name = name_of(k);
      const std::string made = can_feed(k) ? name + "/computed" : name;
      recorded[made] = got_[k];
      if (made == name || !fed_.insert(name).second) continue;
      std::vector<std::string>& outputs = graph.nodes[*subject_.slicer.producer(name)].outputs;
      std::replace(outputs.begin(), outputs.end(), name, made);
      for (ValueInfo& output : graph.outputs) output.name = output.name == name ? made : output.name;
      graph.inputs.push_back({name, Type::of(got_[k])});
      apart.feeds[name] = got_[k];
      options.rounded_inputs.insert(name);
    }
    if (fed_.empty()) return false;
    options.recorded = &recorded;
    Referee referee(apart, std::move(options));
    add_own_rounding(referee);
    referee.estimate_noise(1);
    Outcome stretches = referee.judge(got_);
    if (source_.device) name_causes(referee, got_, stretches);
    for (size_t k = 0; k < got_.size(); ++k) {
      // A runtime may compute a tensor afresh for its readers, so what is right from the inputs on stays right.
      const Verdict whole = outcome.judgements[k].verdict;
      const bool tight =
          outcome.outputs[k].judged && whole <= Verdict::Imprecise && outcome.outputs[k].resolution < kSharp;
      if (!stretches.outputs[k].judged || (tight && stretches.judgements[k].verdict > whole)) continue;
      outcome.outputs[k] = stretches.outputs[k];
      outcome.outputs[k].name = name_of(k);
      outcome.set(k, stretches.judgements[k]);
    }
    return true;
  }

  // From the outputs alone, one fault may move them all, and so only the gravest is a finding.
  void add_findings(const Outcome& outcome, bool has_stretches) {
    const Slicer& slicer = subject_.slicer;
    std::set<Verdict> told;
    std::vector<Judgement> judgements;
    for (size_t k = 0; k < got_.size(); ++k) {
      const Judgement& judgement = outcome.judgements[k];
      if (!outcome.outputs[k].judged || judgement.verdict == Verdict::Ok) continue;
      if (judgement.verdict != Verdict::Unspecified || judgement.kind == Reason::Unspecified)
        judgements.push_back(judgement);
    }
    std::stable_sort(judgements.begin(), judgements.end(), [](const Judgement& a, const Judgement& b) {
      return std::pair(a.verdict, a.ratio) > std::pair(b.verdict, b.ratio);
    });
    for (const Judgement& judgement : judgements) {
      const bool names_stretch = has_stretches && judgement.verdict == Verdict::Wrong;
      if (!told.insert(judgement.verdict).second && !names_stretch) continue;
      Finding finding{judgement};
      const auto producer = slicer.producer(judgement.tensor);
      NodeSet nodes;
      if (producer)
        nodes = slicer.leading_to({*producer}, [&](size_t, const std::string& name) { return !fed_.contains(name); });
      if (!names_stretch)
        std::erase_if(nodes, [&](size_t i) {
          const auto found = subject_.referee.oracle().open_nodes().find(i);
          return judgement.verdict == Verdict::Wrong || found == subject_.referee.oracle().open_nodes().end() ||
                 found->second.kind != judgement.kind;
        });
      for (const size_t i : nodes) finding.nodes.push_back(node_info(slicer, i, "", subject_.given.feeds));
      context_.report.findings.push_back(std::move(finding));
    }
  }

  void add_tokens(const Outcome& outcome) {
    if (source_.device) judge_tokens(original_, states_, subject_, outcome, got_, std::nullopt, context_.report);
  }

  void tell_what_is_missing() {
    for (const ValueInfo& output : original_.model.graph.outputs) {
      if (recorded_.contains(output.name)) continue;
      context_.report.outputs.push_back(
          {.name = output.name, .type = describe(output.type), .judged = false, .verdict = Verdict::Unchecked});
      context_.report.add({Reason::NotRecorded, "the recording does not hold it", {}, output.name});
    }
  }

  // A fault that a stretch shows and that is this small in the whole is the rounding of a tensor computed twice.
  static constexpr double kSharp = 0x1p-10;

  const Case& original_;
  const Feeds& recorded_;
  const RecordedBy& source_;
  const StateNames& states_;
  Context context_;
  Subject subject_;
  std::vector<Value> got_;
  std::set<std::string> fed_;  // The recorded tensors at which stretches begin.
};

}  // namespace

Report check_recorded(const Case& given, const Feeds& recorded, const CheckOptions& options, const RecordedBy& source) {
  const ThreadScope threads(options.threads);
  const Slicer slicer(given.model);
  for (const auto& [name, value] : recorded) {
    if (!slicer.is_output(name) && !slicer.producer(name))
      fail("the recording holds '{}', which no node of the model computes", name);
  }
  if (recorded.empty() && !given.model.graph.outputs.empty()) fail("the recording holds none of the model's tensors");
  const Model exposed = expose_all(given.model);
  const auto is_recorded = [&](const ValueInfo& output) { return recorded.contains(output.name); };
  // A node's own causes are those of a device, and its rule knows nothing of another side's rounding.
  const bool by_rules = source.device || (!source.rounded_constants && source.precise.empty());
  if (by_rules && std::all_of(exposed.graph.outputs.begin(), exposed.graph.outputs.end(), is_recorded))
    return Recording(given, given, recorded, options, source).node_by_node();
  return Recording(given, up_to(given, exposed, recorded), recorded, options, source).stretch_by_stretch();
}

Model expose_all(const Model& model) {
  Model typed = model;
  infer_types(typed);
  std::map<std::string, Type> types;
  for (const ValueInfo& info : typed.graph.value_infos) types[info.name] = info.type;
  std::set<std::string> listed{""};
  for (const ValueInfo& output : model.graph.outputs) listed.insert(output.name);
  Model exposed = model;
  for (const Node& node : model.graph.nodes) {
    for (const std::string& name : node.outputs) {
      if (listed.insert(name).second) exposed.graph.outputs.push_back({name, types[name]});
    }
  }
  std::erase_if(exposed.graph.value_infos, [&](const ValueInfo& info) { return listed.contains(info.name); });
  return exposed;
}

}  // namespace lockstep
