#include "verify/check.h"

#include <algorithm>

#include "engine/evaluator.h"
#include "engine/schedule.h"
#include "model/schema.h"
#include "verify/optimizer.h"
#include "verify/reproduce.h"
#include "verify/requantising.h"
#include "verify/sweep.h"

namespace lockstep {
namespace {

using Sizes = std::unordered_map<std::string, size_t>;

// The case as the verifier needs it: a fed initializer takes its fed value, optionals have their types, and weights are
// decoded as they are used.
Case normalized(Case given) {
  check_feeds(given.model.graph, given.feeds);
  for (Initializer& weight : given.model.graph.initializers) {
    if (const auto fed = given.feeds.extract(weight.name)) weight.tensor = fed.mapped().tensor();
  }
  const auto& nodes = given.model.graph.nodes;
  if (std::any_of(nodes.begin(), nodes.end(), [](const Node& node) { return node.op_type.starts_with("Optional"); }))
    infer_types(given.model);
  decode_weights_late(given.model.graph);
  return given;
}

// What both kinds of check start with: the oracle's run, which also tells the type and the size of each tensor.
struct Subject {
  Case given;
  Slicer slicer;
  Sizes sizes;
  Referee referee;

  Subject(Case original, Context& context)
      : given(normalized(std::move(original))),
        slicer(given.model),
        referee(given, {.measured = &context.measured, .watch = [this](Visit& visit) { learn(visit); }}) {}

  void learn(Visit& visit) {
    for (size_t i = 0; visit.parent() == nullptr && i < visit.outputs().size(); ++i) {
      if (visit.outputs()[i] == nullptr) continue;
      const Value& value = *visit.outputs()[i];
      slicer.learn_type(visit.node().outputs[i], value);
      sizes[visit.node().outputs[i]] =
          value.is_tensor() ? value.tensor().size() * size_of(value.tensor().declared()) : value.bytes();
    }
  }

  bool is_small() const {
    constexpr size_t kMostWeights = size_t{8} << 20;
    constexpr size_t kMostTensors = size_t{256} << 20;
    size_t weights = 0;
    size_t tensors = 0;
    for (const Initializer& weight : given.model.graph.initializers) weights += weight.tensor.bytes();
    for (const auto& [name, bytes] : sizes) tensors += bytes;
    return weights <= kMostWeights && tensors <= kMostTensors;
  }

  // For each output, whether it comes from one of the nodes, directly or not.
  std::vector<bool> outputs_after(const NodeSet& nodes) const {
    const std::vector<bool> reached = slicer.downstream_of(nodes);
    std::vector<bool> after;
    for (const ValueInfo& output : given.model.graph.outputs) {
      const auto producer = slicer.producer(output.name);
      after.push_back(producer && (reached[*producer] || std::binary_search(nodes.begin(), nodes.end(), *producer)));
    }
    return after;
  }

  // Judges the outputs, and tells the report how much rounding moves them.
  Outcome judge(const std::vector<Value>& got, const std::vector<bool>& skipped, Report& report) {
    referee.estimate_noise(1);
    Outcome outcome = referee.judge(got, skipped);
    // The tolerance is quoted for an output that drifts. Where runs are cheap, a steadier one is worth three more.
    const auto drifts = [](const OutputResult& output) { return output.drifts; };
    if (std::any_of(outcome.outputs.begin(), outcome.outputs.end(), drifts) && !outcome.needed_jumps && is_small()) {
      referee.estimate_noise(4);
      outcome = referee.judge(got, skipped);
    }
    report.outputs = outcome.outputs;
    std::tie(report.amplifier, report.amplification) = referee.oracle().amplifier();
    return outcome;
  }

  void note_edges(Report& report) {
    constexpr size_t kNamed = 3;
    const auto& edges = referee.oracle().edges();
    std::string names;
    size_t count = 0;
    for (const auto& [index, step] : edges) {
      if (count++ < kNamed) names += (names.empty() ? "" : ", ") + step;
    }
    if (count > kNamed) names += fmt::format(" and {} more", count - kNamed);
    report.notes.push_back(
        fmt::format("{} decide{} on values within rounding of an edge, so a different result downstream is rounding.",
                    names, count == 1 ? "s" : ""));
  }
};

bool same(const std::vector<Value>& a, const std::vector<Value>& b) {
  return identical(Value::sequence(a), Value::sequence(b));
}

bool any_finding(const Report& report, Verdict verdict) {
  return std::any_of(report.findings.begin(), report.findings.end(),
                     [&](const Finding& f) { return f.judgement.verdict == verdict; });
}

class Checker {
 public:
  Checker(const Case& given, Runtime& runtime, const CheckOptions& options)
      : original_(given),
        runtime_(runtime),
        options_(options),
        context_{.runtime = &runtime, .window_bytes = options.window_bytes, .progress = options.progress},
        subject_(given, context_) {}

  Report run() && {
    Report& report = context_.report;
    run_untouched();
    if (failure_ && refuses_any_model()) {
      report.findings.push_back(finding_of(*failure_));
      return std::move(report);
    }
    const bool is_small = subject_.is_small();
    context_.keep_values = !failure_ && (options_.thorough || is_small);
    if (!is_small && !subject_.referee.oracle().has_steps()) {
      context_.watch = [this](const Node& node, const std::vector<Value>& got) {
        subject_.referee.oracle().compare(node, [&](size_t i) { return &got[i]; });
      };
    }
    checked_ = check_nodes(context_, subject_.slicer, subject_.given.feeds, subject_.sizes);
    stage("outputs");
    check_whole();
    std::set_difference(context_.unreached.begin(), context_.unreached.end(), context_.reached.begin(),
                        context_.reached.end(), std::back_inserter(report.unreached));
    for (Finding& finding : report.findings) {
      if (!options_.reduce || !finding.isolated || finding.judgement.verdict < Verdict::Failed) continue;
      stage("reproducer");
      finding.reproducer = make_reproducer(finding, context_, options_.anonymize);
    }
    return std::move(report);
  }

 private:
  void stage(std::string_view name) const {
    if (options_.progress) options_.progress(name, 0, 0);
  }

  void run_untouched() {
    stage("model");
    try {
      const std::unique_ptr<Session> session = runtime_.prepare_untouched(original_.model, {});
      got_ = session->run(original_.feeds);
      std::vector<Value> again = session->run(original_.feeds);
      if (!same(got_, again)) second_ = std::move(again);
    } catch (const RuntimeFailure& failure) {
      // What both sides refuse is the user's to mend.
      for (const auto& [index, refusal] : subject_.referee.oracle().refusals()) {
        if (!refusal.unsupported && failure.kind() == "refused") fail("{}", refusal.message);
      }
      failure_ = failure;
      context_.whole_model_ran = false;
    }
  }

  // As a runtime does when it is older than the model's opset or IR version. No node is to blame then.
  bool refuses_any_model() {
    if (failure_->kind() != "refused") return false;
    const Value x = Tensor::scalar(1.0F);
    const Model& model = original_.model;
    const Case trivial{{.graph = {.nodes = {{"Identity", {"x"}, {"y"}}},
                                  .inputs = {{"x", Type::of(x)}},
                                  .outputs = {{"y", Type::of(x)}}},
                        .opsets = model.opsets,
                        .ir_version = model.ir_version},
                       {{"x", x}}};
    try {
      if (model.opsets.contains("")) trivial.run(runtime_, {});
      return false;
    } catch (const RuntimeFailure&) {
      return true;
    }
  }

  // Whether optimisation changed no bit of the outputs.
  bool same_as_node_by_node() const {
    const std::vector<ValueInfo>& outputs = original_.model.graph.outputs;
    for (size_t k = 0; k < got_.size(); ++k) {
      const auto found = checked_.outputs.find(outputs[k].name);
      if (found == checked_.outputs.end() || !identical(found->second, got_[k])) return false;
    }
    return !failure_ && !second_;
  }

  // A noisy run is a quarter of a large model's check. The run that was cleared node by node shows what rounding does
  // too, unless a step may have jumped in it.
  bool as_close_as_node_by_node() {
    Report& report = context_.report;
    if (!context_.watch || failure_ || second_ || !checked_.opaque.empty() || !report.findings.empty()) return false;
    std::vector<Value> cleared;
    for (const ValueInfo& output : original_.model.graph.outputs) {
      const auto found = checked_.outputs.find(output.name);
      if (found == checked_.outputs.end()) return false;
      cleared.push_back(found->second);
    }
    const Outcome outcome = subject_.referee.judge_beside(got_, cleared);
    report.outputs = outcome.outputs;
    std::tie(report.amplifier, report.amplification) = subject_.referee.oracle().amplifier();
    return outcome.gravest.verdict == Verdict::Ok;
  }

  void check_whole() {
    Report& report = context_.report;
    const std::vector<bool> skipped = subject_.outputs_after(checked_.opaque);
    Outcome outcome;
    bool twice = false;
    if (!failure_ && !as_close_as_node_by_node()) outcome = subject_.judge(got_, skipped, report);
    if (second_ && outcome.gravest.verdict == Verdict::Ok) {
      outcome = subject_.judge(*second_, skipped, report);
      twice = outcome.gravest.verdict != Verdict::Ok;
    }
    const bool in_doubt =
        failure_ || outcome.gravest.verdict != Verdict::Ok || outcome.needed_jumps || !checked_.opaque.empty();
    const size_t known = report.findings.size();
    if (in_doubt && !same_as_node_by_node()) search(twice, outcome.needed_jumps && !second_);
    if (context_.keep_values) search_hidden();
    for (size_t k = known; k < report.findings.size(); ++k) mark_nodes(report.findings[k]);
    if (report.findings.size() > known) return find_workaround(known, twice);

    if (outcome.needed_jumps) subject_.note_edges(report);
    if (failure_ && !any_finding(report, Verdict::Failed) && !any_finding(report, Verdict::Wrong))
      report.findings.push_back(finding_of(*failure_));
    if (outcome.gravest.verdict == Verdict::Ok) return;
    if (same_as_node_by_node()) {
      report.notes.push_back(
          fmt::format("The output '{}' is further off than the noise estimate, but every node that led to it is right.",
                      outcome.gravest.tensor));
    } else {
      if (twice) outcome.gravest.reason = "the session's second run differs from its first";
      // A loss that barely shows in the whole model may be too small for the search to pin down.
      if (const auto reason = twice ? std::nullopt : explained_by_requantising(subject_.referee, got_)) {
        outcome.gravest.verdict = Verdict::Imprecise;
        outcome.gravest.reason = *reason;
      }
      report.findings.push_back({outcome.gravest});
    }
  }

  // The nodes that are right on their own, have not been blamed, and can be fed from `values`.
  NodeSet cleared(const Feeds& values) const {
    const Slicer& slicer = subject_.slicer;
    const auto known = [&](const std::string& name) {
      return values.contains(name) || slicer.initializer(name) != nullptr;
    };
    NodeSet nodes;
    for (const size_t i : slicer.all()) {
      if (std::binary_search(checked_.opaque.begin(), checked_.opaque.end(), i) || blamed_.contains(i)) continue;
      if (std::all_of(slicer.reads(i).begin(), slicer.reads(i).end(), known)) nodes.push_back(i);
    }
    return nodes;
  }

  void search(bool twice, bool right_but_for_jumps) {
    const Feeds values = trace(subject_.given, &checked_.stand_ins);
    const Slicer& slicer = subject_.slicer;
    const NodeSet nodes = cleared(values);
    const NodeSet found = right_but_for_jumps && nodes.size() == slicer.size()
                              ? search_between_edges(context_, slicer, subject_.referee.oracle().edges(), values)
                              : search_optimizer(context_, slicer, nodes, values, twice);
    blamed_.insert(found.begin(), found.end());
  }

  void search_hidden() {
    Feeds& values = checked_.values;
    values.insert(subject_.given.feeds.begin(), subject_.given.feeds.end());
    const NodeSet nodes = cleared(values);
    if (nodes.size() < 2) return;
    std::vector<Finding>& findings = context_.report.findings;
    const auto known = std::ssize(findings);
    for (NodeSet suspects : sweep_for_fusions(runtime_, subject_.slicer, nodes, values)) {
      std::erase_if(suspects, [&](size_t node) { return blamed_.contains(node); });
      const NodeSet found = search_optimizer(context_, subject_.slicer, suspects, values, false);
      blamed_.insert(found.begin(), found.end());
    }
    // What leaves no trace in the outputs is worth a word only if it is wrong.
    const auto lesser = [](const Finding& finding) { return finding.judgement.verdict != Verdict::Wrong; };
    findings.erase(std::remove_if(findings.begin() + known, findings.end(), lesser), findings.end());
  }

  void mark_nodes(const Finding& finding) {
    for (NodeResult& result : context_.report.nodes) {
      for (const NodeInfo& node : finding.nodes) {
        if (node.name != result.name || node.path.empty() != result.path.empty()) continue;
        result.verdict = std::max(result.verdict, finding.judgement.verdict);
        result.ratio = std::max(result.ratio, finding.judgement.ratio);
      }
    }
  }

  // Tries, on the whole model, to switch off the blamed rewrites, then to lower the level, then to do without.
  void find_workaround(size_t first_finding, bool twice) {
    Report& report = context_.report;
    std::set<std::string> rewrites;
    bool needed = false;
    for (size_t k = first_finding; k < report.findings.size(); ++k) {
      const Finding& finding = report.findings[k];
      needed |= finding.blame == Blame::Optimizer && finding.judgement.verdict >= Verdict::Failed;
      rewrites.insert(finding.rewrites.begin(), finding.rewrites.end());
    }
    if (!needed && rewrites.empty()) return;
    const auto adopt = [&](const SessionOptions& options) {
      stage("workaround");
      if (!works(options, first_finding, twice)) return false;
      report.workaround = {options.optimize ? options.level : "off", options.disabled};
      return true;
    };
    if (!rewrites.empty() && adopt({.disabled = {rewrites.begin(), rewrites.end()}})) return;
    // Among more nodes another rewrite may make the same mistake.
    fewest_rewrites(runtime_, [&](const std::vector<std::string>& disabled) { return adopt({.disabled = disabled}); });
    const std::vector<std::string> levels = runtime_.levels();
    for (auto level = levels.rbegin(); level != levels.rend() && !report.workaround; ++level) adopt({.level = *level});
    if (!report.workaround && runtime_.can_disable_optimization()) adopt({.optimize = false});
  }

  bool works(const SessionOptions& options, size_t first_finding, bool twice) try {
    const std::vector<Finding>& findings = context_.report.findings;
    for (size_t k = first_finding; k < findings.size(); ++k) {
      if (findings[k].isolated &&
          Trial(*findings[k].isolated, context_, twice).run(options).gravest.verdict >= findings[k].judgement.verdict)
        return false;
    }
    const std::vector<Value> got = runtime_.prepare_untouched(original_.model, options)->run(original_.feeds);
    return subject_.referee.judge(got, subject_.outputs_after(checked_.opaque)).gravest.verdict < Verdict::Failed;
  } catch (const RuntimeFailure&) {
    return false;
  }

  const Case& original_;
  Runtime& runtime_;
  const CheckOptions& options_;
  Context context_;
  Subject subject_;
  std::vector<Value> got_;
  std::optional<std::vector<Value>> second_;  // The second run's outputs, if they differ.
  std::optional<RuntimeFailure> failure_;
  NodesChecked checked_;
  std::set<size_t> blamed_;
};

// With the outputs alone there is no telling which node is at fault, nor going on past one that we cannot follow.
NodeSet note_opaque_nodes(Subject& subject, Report& report) {
  NodeSet opaque;
  for (const auto& [index, refusal] : subject.referee.oracle().refusals()) {
    if (!refusal.unsupported) fail("{}", refusal.message);
    report.findings.push_back({.judgement = {.verdict = Verdict::Unchecked, .reason = refusal.message},
                               .nodes = {node_info(subject.slicer, index, "", subject.given.feeds)}});
  }
  for (const auto& [index, why] : subject.referee.oracle().unrepeatable()) {
    opaque.push_back(index);
    report.findings.push_back(
        {.judgement = {.verdict = Verdict::Unchecked,
                       .reason = why + ", so what follows cannot be judged from the outputs alone"},
         .nodes = {node_info(subject.slicer, index, "", subject.given.feeds)}});
  }
  return opaque;
}

}  // namespace

Report check(const Case& given, Runtime& runtime, const CheckOptions& options) {
  const ThreadScope threads(options.threads);
  return Checker(given, runtime, options).run();
}

Report check_recorded(const Case& given, const Feeds& recorded, const CheckOptions& options) {
  const ThreadScope threads(options.threads);
  // Every recorded tensor is judged as an output.
  Case extended = given;
  const Slicer slicer(given.model);
  for (const auto& [name, value] : recorded) {
    if (!slicer.is_output(name) && !slicer.producer(name))
      fail("the recording holds '{}', which no node of the model computes", name);
  }
  const Model exposed = expose_all(given.model);
  extended.model.graph.outputs.clear();
  std::vector<Value> got;
  for (const ValueInfo& output : exposed.graph.outputs) {
    if (!recorded.contains(output.name)) continue;
    extended.model.graph.outputs.push_back(output);
    got.push_back(recorded.at(output.name));
  }
  for (const ValueInfo& output : given.model.graph.outputs) {
    if (!recorded.contains(output.name)) fail("the recording lacks the output '{}'", output.name);
  }

  Context context{.recorded = &recorded, .window_bytes = options.window_bytes, .progress = options.progress};
  Report& report = context.report;
  if (got.size() == exposed.graph.outputs.size()) {
    Subject subject(given, context);
    const NodesChecked checked = check_nodes(context, subject.slicer, subject.given.feeds, subject.sizes);
    got.resize(given.model.graph.outputs.size());
    if (subject.judge(got, subject.outputs_after(checked.opaque), report).needed_jumps) subject.note_edges(report);
    return std::move(report);
  }
  Subject subject(extended, context);
  const Outcome outcome = subject.judge(got, subject.outputs_after(note_opaque_nodes(subject, report)), report);
  if (outcome.needed_jumps) subject.note_edges(report);
  if (outcome.gravest.verdict != Verdict::Ok) report.findings.push_back({outcome.gravest});
  return std::move(report);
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
