#include "verify/nodes.h"

#include "model/schema.h"
#include "verify/bodies.h"
#include "verify/bounds.h"
#include "verify/judge.h"
#include "verify/reduce.h"
#include "verify/referee.h"

namespace lockstep {
namespace {

using Expose = Slicer::Expose;
using Sizes = std::unordered_map<std::string, size_t>;

// A node's kernel, and its exact run on given values.
struct Computed {
  Node node;
  std::unique_ptr<Kernel> kernel;
  std::optional<OracleCall> call;

  Computed(const Slicer& slicer, size_t index, const Feeds& values) : node(slicer.node(index)) {
    resolve(node, slicer.model().opsets);
    kernel = Registry::builtin().make(node);
    if (!kernel)
      unsupported("Lockstep has no operator {}{}{}", node.domain, node.domain.empty() ? "" : ".", node.op_type);
    std::vector<Value> inputs;
    for (const std::string& name : node.inputs) {
      const auto found = values.find(name);
      const Tensor* weight = slicer.initializer(name);
      inputs.push_back(found != values.end() ? found->second : weight != nullptr ? Value(*weight) : Value());
    }
    call.emplace(node, *kernel, std::move(inputs));
  }
};

// The outputs of a one-node model, with None put in for those that the node omits.
std::vector<Value> by_position(const Node& node, const std::vector<Value>& outputs) {
  std::vector<Value> spread(node.outputs.size());
  auto next = outputs.begin();
  for (size_t i = 0; i < spread.size(); ++i) {
    if (node.has_output(i) && next != outputs.end()) spread[i] = *next++;
  }
  return spread;
}

bool is_narrow_float(const Value& value) {
  return value.is_tensor() && is_float(value.tensor().declared()) && size_of(value.tensor().declared()) < 4;
}

// Whether `got` is not finite somewhere that `right` is.
bool loses_finite_values(const Value& got, const Value& right) {
  if (!got.is_tensor() || !is_float(got.tensor().declared()) || mismatch_in_form(got, right)) return false;
  if (all_finite(got.tensor())) return false;
  const Comparison values(got.tensor(), right.tensor());
  for (int64_t i = 0; i < values.size(); ++i) {
    if (!std::isfinite(values.got(i)) && std::isfinite(values.right(i))) return true;
  }
  return false;
}

double root_mean_square_error(const Value& got, const Value& right) {
  if (!got.is_tensor() || !is_float(got.tensor().declared()) || mismatch_in_form(got, right)) return 0;
  if (identical(got.tensor(), right.tensor())) return 0;
  const Comparison values(got.tensor(), right.tensor());
  const std::vector<int64_t> samples = evenly_spaced(values.size(), kMeasuredSamples);
  double squares = 0;
  for (const int64_t i : samples) {
    if (values.error(i) < kInfinity) squares += values.error(i) * values.error(i);
  }
  return squares > 0 ? std::sqrt(squares / static_cast<double>(samples.size())) : 0;
}

// Where a graph lies: "loop/body[3]/", and the same without iterations.
struct Place {
  std::string path;
  std::string scope;
};

class NodeChecker {
 public:
  NodeChecker(Context& context, const Slicer& slicer, Feeds feeds, Place place)
      : context_(context), slicer_(slicer), place_(std::move(place)), values_(std::move(feeds)) {}

  NodesChecked run(const Sizes& sizes) && {
    for (size_t next = 0; next < slicer_.size();) next = check_range(next, window_end(next, sizes));
    return std::move(checked_);
  }

 private:
  size_t window_end(size_t begin, const Sizes& sizes) const {
    constexpr size_t kMostNodes = 2000;  // Some runtimes take more than linear time to load a graph.
    size_t bytes = 0;
    size_t end = begin;
    for (; end < slicer_.size() && end - begin < kMostNodes && (end == begin || bytes < context_.window_bytes); ++end) {
      for (const std::string& name : slicer_.node(end).outputs) {
        if (const auto found = sizes.find(name); found != sizes.end()) bytes += found->second;
      }
      for (const std::string& name : slicer_.reads(end)) {
        if (const Tensor* weight = slicer_.initializer(name)) bytes += weight->bytes();
      }
    }
    return end;
  }

  // Returns the first node that is still to be checked.
  size_t check_range(size_t begin, size_t end) {
    // A node that reads what neither side could compute ends the window.
    std::set<std::string_view> inside;
    const auto known = [&](const std::string& name) {
      return inside.contains(name) || values_.contains(name) || slicer_.initializer(name) != nullptr ||
             !slicer_.producer(name);
    };
    NodeSet nodes;
    for (size_t i = begin; i < end && std::all_of(slicer_.reads(i).begin(), slicer_.reads(i).end(), known); ++i) {
      nodes.push_back(i);
      inside.insert(slicer_.node(i).outputs.begin(), slicer_.node(i).outputs.end());
    }
    if (nodes.empty()) {
      conclude(begin, {{.verdict = Verdict::Unchecked,
                        .reason = "neither Lockstep nor the runtime could compute its inputs"}});
      return begin + 1;
    }

    try {
      fetch(nodes, false);
    } catch (const RuntimeFailure& failure) {
      if (nodes.size() == 1) {
        check_refused(begin, failure);
        return begin + 1;
      }
      const size_t middle = begin + nodes.size() / 2;
      for (size_t next = begin; next < middle;) next = check_range(next, middle);
      return middle;
    }
    std::vector<std::pair<std::string, Value>> corrections;
    size_t next = begin;
    // After a wrong shape or a NaN the rest of the window proves nothing, so it is run again on the right values.
    for (bool poisoned = false; next <= nodes.back() && !poisoned; ++next)
      poisoned = check_node(next, nodes.size() == 1, corrections);
    for (auto& [name, value] : corrections) {
      if (values_.contains(name)) values_[name] = std::move(value);
    }
    return next;
  }

  // Has the runtime compute every output of the nodes.
  void fetch(const NodeSet& nodes, bool optimize) {
    if (context_.recorded != nullptr) {
      for (const size_t i : nodes) {
        for (const std::string& name : slicer_.node(i).outputs) {
          if (!name.empty()) values_[name] = context_.recorded->at(name);
        }
      }
      return;
    }
    const Case window = cut_case(slicer_, nodes, Expose::All, values_);
    if (window.model.graph.outputs.empty()) return;
    std::vector<Value> got = window.run(*context_.runtime, {.optimize = optimize});
    for (size_t k = 0; k < got.size(); ++k) values_[window.model.graph.outputs[k].name] = std::move(got[k]);
  }

  void check_refused(size_t index, const RuntimeFailure& failure) {
    Finding finding = finding_of(failure);
    if (context_.whole_model_ran && failure.kind() == "refused") {
      // The model as a whole ran, so the runtime has some way to compute this node, perhaps only by rewriting it.
      try {
        fetch({index}, true);
        std::vector<std::pair<std::string, Value>> corrections;
        check_node(index, true, corrections);
        for (auto& [name, value] : corrections) values_[name] = std::move(value);
        return;
      } catch (const RuntimeFailure&) {
        finding = {{.verdict = Verdict::Unchecked,
                    .reason = fmt::format("the runtime refuses this node on its own: {}", failure.what())}};
      }
    }
    const Case alone = cut_case(slicer_, {index}, Expose::All, values_);
    if (finding.judgement.verdict == Verdict::Failed) {
      finding.blame = Blame::Kernel;
      finding.isolated = alone;
      const std::optional<Case> typed = failure.kind() == "refused" ? with_static_types(alone) : std::nullopt;
      if (typed && checker_complaint(typed->model)) {
        finding.blame = Blame::Unknown;
        finding.judgement.reason += " It may be right to: ONNX's checker objects to the node too.";
      }
      if (has_bodies(slicer_.model(), slicer_.node(index)) &&
          check_bodies(index, alone, kLeadingIterations) == Verdict::Failed) {
        finding.judgement.verdict = Verdict::Ok;  // A node inside has the blame.
      }
    }
    const Oracle oracle(alone, {});
    for (size_t k = 0; oracle.refusals().empty() && k < oracle.outputs().size(); ++k) {
      values_[alone.model.graph.outputs[k].name] = oracle.outputs()[k].narrowed();
    }
    conclude(index, std::move(finding), true);
  }

  // Returns whether the runtime's outputs are of no use to the nodes that read them.
  bool check_node(size_t index, bool was_alone, std::vector<std::pair<std::string, Value>>& corrections) {
    const Node& node = slicer_.node(index);
    std::vector<Value> got;
    for (const std::string& name : node.outputs) got.push_back(name.empty() ? Value() : values_.at(name));

    if (context_.watch && place_.path.empty()) context_.watch(node, got);

    Finding finding{.blame = Blame::Kernel};
    std::vector<Value> right;
    bool opaque = false;
    try {
      right = has_bodies(slicer_.model(), node) ? judge_container(index, got, finding, opaque)
                                                : judge_plain(index, was_alone, got, finding);
    } catch (const Error& e) {
      finding = {{.verdict = Verdict::Unchecked, .reason = e.what()}};
    }

    const Verdict verdict = finding.judgement.verdict;
    bool poisoned = false;
    for (size_t i = 0; i < got.size(); ++i) {
      const std::string& name = node.outputs[i];
      if (name.empty()) continue;
      if (right.empty()) {
        checked_.stand_ins[name] = got[i];
      } else if (verdict == Verdict::Wrong && context_.recorded == nullptr) {
        corrections.emplace_back(name, right[i].narrowed());
        poisoned |= mismatch_in_form(got[i], right[i]) || loses_finite_values(got[i], right[i]);
      } else if (verdict != Verdict::Wrong) {
        opaque |= note_rounding(node, name, got[i], right[i], finding.judgement);
      }
      if (context_.keep_values && place_.path.empty())
        checked_.values[name] = verdict == Verdict::Wrong ? right[i].narrowed() : got[i];
      if (slicer_.is_output(name)) checked_.outputs[name] = got[i];
    }
    conclude(index, std::move(finding), opaque);
    return poisoned;
  }

  // Returns whether the value has overflowed.
  bool note_rounding(const Node& node, const std::string& name, const Value& got, const Value& right,
                     const Judgement& judgement) {
    // A named cause's errors may share a sign, and then add up where Gaussian noise would cancel.
    const double error = root_mean_square_error(got, right) * (judgement.verdict == Verdict::Imprecise ? 4 : 1);
    if (!judgement.jumped && error > context_.measured[name]) context_.measured[name] = error;
    if (!loses_finite_values(got, right) || judgement.verdict == Verdict::Unspecified) return false;
    const std::string note =
        fmt::format("{}{} overflows {}. That is the model's doing, and what follows may be infinite or NaN.",
                    place_.scope, describe(node), got.tensor().declared());
    std::vector<std::string>& notes = context_.report.notes;
    if (std::find(notes.begin(), notes.end(), note) == notes.end()) notes.push_back(note);
    return true;
  }

  // Both return the oracle's outputs.
  std::vector<Value> judge_plain(size_t index, bool was_alone, const std::vector<Value>& got, Finding& finding) {
    const Computed computed(slicer_, index, values_);
    const OracleCall& call = *computed.call;
    finding.judgement = judge_node(call, got);
    const Verdict verdict = finding.judgement.verdict;
    // A runtime may pass a float16 tensor on with more digits than it shows.
    const bool narrow = std::any_of(call.inputs().begin(), call.inputs().end(), is_narrow_float);
    if (verdict != Verdict::Wrong && !(verdict == Verdict::Imprecise && narrow)) return call.outputs();

    finding.isolated = cut_case(slicer_, {index}, Expose::All, values_);
    if (context_.recorded != nullptr) {
      std::vector<Value> outputs;
      std::copy_if(got.begin(), got.end(), std::back_inserter(outputs),
                   [](const Value& value) { return !value.is_none(); });
      const bool complete = outputs.size() == finding.isolated->model.graph.outputs.size();
      if (narrow && complete &&
          Referee(*finding.isolated, {.noisy_inputs = true}).judge(outputs).gravest.verdict == Verdict::Ok)
        finding = {};
      return call.outputs();
    }
    if (was_alone) return call.outputs();
    try {
      const std::vector<Value> again = finding.isolated->run(*context_.runtime, {.optimize = false});
      Judgement alone = judge_node(call, by_position(call.node(), again));
      if (alone.verdict >= verdict || narrow || !context_.runtime->can_disable_optimization()) {
        finding.judgement = std::move(alone);
      } else {
        finding.blame = Blame::Unknown;
        finding.judgement.reason = "the node is right on its own, and wrong only among its neighbours";
        finding.isolated.reset();
      }
    } catch (const RuntimeFailure&) {
      finding.isolated.reset();
    }
    return call.outputs();
  }

  std::vector<Value> judge_container(size_t index, const std::vector<Value>& got, Finding& finding, bool& opaque) {
    const Node& node = slicer_.node(index);
    const Case alone = cut_case(slicer_, {index}, Expose::All, values_);
    const Verdict inside = check_bodies(index, alone, kLeadingIterations);
    opaque = bodies_opaque_;
    Referee referee(alone, {.measured = &context_.measured});
    const Oracle& oracle = referee.oracle();
    if (!oracle.refusals().empty()) {
      if (inside == Verdict::Unchecked) return {};  // The node inside is named already.
      fail("{}", oracle.refusals().begin()->second.message);
    }
    opaque |= !oracle.unrepeatable().empty();
    if (opaque) return by_position(node, oracle.outputs());

    std::vector<Value> outputs;
    for (const ValueInfo& output : alone.model.graph.outputs) outputs.push_back(values_.at(output.name));
    finding.judgement = referee.judge(outputs).gravest;
    if (finding.judgement.verdict == Verdict::Wrong && !finding.judgement.worst && any_empty(got) &&
        any_empty(oracle.outputs())) {
      finding.judgement = {.verdict = Verdict::Unspecified,
                           .reason = "the shape of a loop's output is left open when the body never runs"};
    }
    if (finding.judgement.verdict == Verdict::Wrong) {
      finding.isolated = alone;
      check_bodies(index, alone, kManyIterations);
      opaque = bodies_opaque_;
      if (opaque) finding = {};
    }
    return by_position(node, oracle.outputs());
  }

  static bool any_empty(const std::vector<Value>& values) {
    return std::any_of(values.begin(), values.end(),
                       [](const Value& value) { return value.is_tensor() && value.tensor().size() == 0; });
  }

  // Returns the gravest verdict inside.
  Verdict check_bodies(size_t index, const Case& alone, int64_t leading) {
    bodies_opaque_ = false;
    if (context_.recorded != nullptr) return Verdict::Ok;  // A recording shows nothing of them.
    const Node& node = slicer_.node(index);
    for (const Attribute& attribute : node.attributes) {
      if (!attribute.graphs.empty() && !attribute.graphs[0]->nodes.empty())
        context_.unreached.insert(place_.scope + node.label() + "/" + attribute.name);
    }
    Verdict gravest = Verdict::Ok;
    for (const BodyRun& run : body_runs(alone, leading)) {
      context_.reached.insert(place_.scope + run.name);
      const Slicer slicer(run.body.model);
      NodeChecker inner(context_, slicer, run.body.feeds, {place_.path + run.path(), place_.scope + run.name + "/"});
      for (size_t next = 0; next < slicer.size();) next = inner.check_range(next, inner.window_end(next, {}));
      bodies_opaque_ |= !inner.checked_.opaque.empty();
      gravest = std::max(gravest, inner.gravest_);
    }
    gravest_ = std::max(gravest_, gravest);
    return gravest;
  }

  void conclude(size_t index, Finding finding, bool opaque = false) {
    const Node& node = slicer_.node(index);
    const Judgement& judgement = finding.judgement;
    const Verdict verdict = judgement.verdict;
    gravest_ = std::max(gravest_, verdict);
    if (opaque || judgement.jumped || (verdict != Verdict::Ok && verdict != Verdict::Imprecise))
      checked_.opaque.push_back(index);

    // A node in a loop is judged several times, and reported once.
    Report& report = context_.report;
    const auto [place, fresh] =
        context_.result_places.emplace(fmt::format("{}#{}", place_.scope, index), report.nodes.size());
    if (fresh) report.nodes.push_back({node.label(), place_.scope, node.op_type});
    NodeResult& result = report.nodes[place->second];
    result.ratio = std::max(result.ratio, judgement.ratio);
    if (verdict > result.verdict) {
      result.verdict = verdict;
      if (verdict == Verdict::Unchecked || verdict == Verdict::Unspecified) finding.blame = Blame::Unknown;
      if (verdict != Verdict::Wrong && verdict != Verdict::Failed) finding.isolated.reset();
      finding.nodes = {node_info(slicer_, index, place_.path, values_)};
      report.findings.push_back(std::move(finding));
    }

    for (const auto* names : {&slicer_.reads(index), &node.outputs}) {
      for (const std::string& name : *names) {
        if (slicer_.readers(name).empty() || slicer_.readers(name).back() <= index) values_.erase(name);
      }
    }
    if (place_.path.empty() && context_.progress) context_.progress("nodes", index + 1, slicer_.size());
  }

  static constexpr int64_t kLeadingIterations = 4;
  static constexpr int64_t kManyIterations = 256;  // For a loop that is wrong although those few are right.

  Context& context_;
  const Slicer& slicer_;
  Place place_;
  Feeds values_;  // The runtime's own, for as long as a node is yet to read them.
  NodesChecked checked_;
  Verdict gravest_ = Verdict::Ok;
  bool bodies_opaque_ = false;
};

}  // namespace

NodesChecked check_nodes(Context& context, const Slicer& slicer, const Feeds& feeds, const Sizes& sizes) {
  return NodeChecker(context, slicer, feeds, {}).run(sizes);
}

Judgement judge_alone(const Case& alone, const std::vector<Value>& got) {
  const Slicer slicer(alone.model);
  const Computed computed(slicer, 0, alone.feeds);
  return judge_node(*computed.call, by_position(computed.node, got));
}

Finding finding_of(const RuntimeFailure& failure) {
  return {.judgement = {.verdict = Verdict::Failed, .reason = failure.what()}, .failure = failure.kind()};
}

}  // namespace lockstep
