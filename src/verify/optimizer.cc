#include "verify/optimizer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "verify/bodies.h"
#include "verify/minimize.h"
#include "verify/requantising.h"

namespace lockstep {
namespace {

using Expose = Slicer::Expose;

NodeSet without(const NodeSet& nodes, const NodeSet& dropped) {
  NodeSet rest;
  std::set_difference(nodes.begin(), nodes.end(), dropped.begin(), dropped.end(), std::back_inserter(rest));
  return rest;
}

bool contains(const NodeSet& nodes, size_t node) { return std::binary_search(nodes.begin(), nodes.end(), node); }

class Search {
 public:
  Search(Context& context, const Slicer& slicer, const Feeds& values, bool twice, std::string path)
      : context_(context), slicer_(slicer), values_(values), twice_(twice), path_(std::move(path)) {}

  NodeSet run(NodeSet nodes) && {
    if (nodes.empty()) return {};
    Trial whole(cut(nodes), context_, twice_);
    const Outcome outcome = whole.run({});
    if (outcome.gravest.verdict == Verdict::Ok && !outcome.needed_jumps) return {};

    const size_t known = context_.report.findings.size();
    search_stretches(nodes, whole.referee().oracle().edges());
    if (context_.report.findings.size() == known && outcome.gravest.verdict != Verdict::Ok)
      search(nodes, outcome.gravest.verdict);
    return std::move(blamed_);
  }

  NodeSet run_between(const std::map<size_t, std::string>& edges) && {
    search_stretches(slicer_.all(), edges);
    return std::move(blamed_);
  }

 private:
  // Past a step at its edge only gross faults show, so the stretches between such steps are judged apart. The `edges`
  // are positions within `nodes`.
  void search_stretches(const NodeSet& nodes, const std::map<size_t, std::string>& edges) {
    NodeSet steps;
    for (size_t k = 0; k < nodes.size(); ++k) {
      if (edges.contains(k) || is_quantizer(slicer_.node(nodes[k]))) steps.push_back(nodes[k]);
    }
    if (steps.empty()) return;
    for (const NodeSet& stretch : stretches(nodes, steps)) search_stretch(stretch, steps);
  }

  Case cut(const NodeSet& nodes, Expose expose = Expose::Boundary) const {
    return cut_case(slicer_, nodes, expose, values_);
  }

  Verdict verdict_on(const NodeSet& nodes) {
    if (nodes.empty()) return Verdict::Ok;
    if (context_.progress) context_.progress("optimizer", ++trials_, 0);
    return Trial(cut(nodes), context_, twice_).run({}).gravest.verdict;
  }

  // Each step, and then the rest, with the nodes that lead up to it from the steps before.
  std::vector<NodeSet> stretches(const NodeSet& nodes, const NodeSet& steps) const {
    // A node that only decodes a step's result or a weight belongs to each of its readers, as DequantizeLinear does.
    const auto shared = [&](size_t node) {
      return std::all_of(slicer_.reads(node).begin(), slicer_.reads(node).end(), [&](const std::string& name) {
        const auto producer = slicer_.producer(name);
        return slicer_.is_constant(name) ||
               (producer && contains(steps, *producer) && slicer_.node(node).op_type == "DequantizeLinear");
      });
    };
    std::vector<bool> covered(slicer_.size());
    const auto leading_to = [&](NodeSet open) {
      std::set<size_t> found(open.begin(), open.end());
      while (!open.empty()) {
        const size_t node = open.back();
        open.pop_back();
        for (const std::string& name : slicer_.reads(node)) {
          const auto from = slicer_.producer(name);
          if (!from || !contains(nodes, *from) || contains(steps, *from) || (covered[*from] && !shared(*from)))
            continue;
          if (found.insert(*from).second) open.push_back(*from);
        }
      }
      for (const size_t node : found) covered[node] = true;
      return NodeSet(found.begin(), found.end());
    };
    std::vector<NodeSet> all;
    for (const size_t step : steps) all.push_back(leading_to({step}));
    NodeSet rest;
    std::copy_if(nodes.begin(), nodes.end(), std::back_inserter(rest), [&](size_t node) { return !covered[node]; });
    if (!rest.empty()) all.push_back(leading_to(rest));
    return all;
  }

  void search_stretch(const NodeSet& stretch, const NodeSet& steps) {
    const size_t last = stretch.back();
    const bool ends_in_step = contains(steps, last);
    // The step hides small errors in what it decides on, so that is judged too.
    if (ends_in_step) search(without(stretch, {last}));
    search(without(stretch, blamed_));
    if (ends_in_step && !contains(blamed_, last) && has_bodies(slicer_.model(), slicer_.node(last)))
      search_bodies(last);
  }

  void search(NodeSet nodes, std::optional<Verdict> known = std::nullopt) {
    constexpr int kMostFaults = 32;
    for (Verdict verdict = known ? *known : verdict_on(nodes); verdict != Verdict::Ok; verdict = verdict_on(nodes)) {
      if (verdict == Verdict::Wrong && ++faults_ > kMostFaults) {
        if (faults_ == kMostFaults + 1)
          context_.report.notes.push_back(
              fmt::format("The search stopped after {} faults; there are more.", kMostFaults));
        return;
      }
      NodeSet smallest = minimize(nodes, [&](const NodeSet& candidate) { return verdict_on(candidate) == verdict; });
      if (verdict == Verdict::Wrong) smallest = past_requantising(smallest, nodes);
      report(smallest);
      nodes = without(nodes, smallest);
    }
  }

  // Cutting an operand off from its DequantizeLinear invites a rewrite that is lossy by design. That must not stand in
  // for a fault that shows with those nodes in place.
  NodeSet past_requantising(const NodeSet& smallest, const NodeSet& among) {
    std::set<size_t> found(smallest.begin(), smallest.end());
    for (const size_t node : smallest) {
      for (const std::string& name : slicer_.reads(node)) {
        const auto from = slicer_.producer(name);
        if (from && contains(among, *from) && slicer_.node(*from).op_type == "DequantizeLinear") found.insert(*from);
      }
    }
    if (found.size() == smallest.size()) return smallest;
    if (Trial narrow(cut(smallest), context_, twice_); !requantised(narrow)) return smallest;
    const NodeSet wider(found.begin(), found.end());
    Trial trial(cut(wider), context_, twice_);
    return trial.run({}).gravest.verdict == Verdict::Wrong && !requantised(trial) ? wider : smallest;
  }

  // Returns whether it found a fault in them.
  bool search_bodies(size_t node) {
    constexpr int64_t kLeadingIterations = 2;
    const size_t known = context_.report.findings.size();
    for (const BodyRun& run : body_runs(cut({node}, Expose::All), kLeadingIterations)) {
      const Slicer slicer(run.body.model);
      const Feeds values = trace(run.body);
      Search(context_, slicer, values, twice_, path_ + run.path()).run(slicer.all());
      if (context_.report.findings.size() == known) continue;
      blame({node});
      return true;
    }
    return false;
  }

  void blame(const NodeSet& nodes) {
    blamed_.insert(blamed_.end(), nodes.begin(), nodes.end());
    std::sort(blamed_.begin(), blamed_.end());
  }

  void report(const NodeSet& nodes) {
    for (const size_t node : nodes) {
      if (has_bodies(slicer_.model(), slicer_.node(node)) && search_bodies(node)) return;
    }
    Trial trial(cut(nodes), context_, twice_);
    Finding finding{.judgement = trial.run({}).gravest, .blame = Blame::Optimizer, .failure = trial.failure()};
    const Verdict verdict = finding.judgement.verdict;
    if (verdict == Verdict::Ok) return;  // It does not repeat.
    if (trial.run({.optimize = false}).gravest.verdict >= verdict) {
      if (verdict != Verdict::Failed && !twice_ && same_as_when_exposed(trial.given(), nodes)) return;
      const bool rewrites_remain = !context_.runtime->can_disable_optimization() && nodes.size() > 1;
      finding.blame = rewrites_remain ? Blame::Optimizer : nodes.size() == 1 ? Blame::Kernel : Blame::Unknown;
    } else {
      name_rewrites(trial, finding);
    }
    if (verdict == Verdict::Wrong && keeps_ten_bits_of_a_norm(nodes, finding.judgement)) {
      finding.judgement.verdict = Verdict::Imprecise;
      finding.judgement.reason = "a one-pass variance";
    }
    if (const auto reason =
            verdict == Verdict::Wrong && finding.blame == Blame::Optimizer ? requantised(trial) : std::nullopt) {
      finding.judgement.verdict = Verdict::Imprecise;
      finding.judgement.reason = *reason;
    }
    if (const auto reason = verdict == Verdict::Wrong ? nan_left_open(nodes, finding.judgement) : std::nullopt) {
      finding = {{.verdict = Verdict::Unspecified, .reason = *reason}};
    }
    for (const size_t node : nodes) finding.nodes.push_back(node_info(slicer_, node, path_, values_));
    finding.isolated = trial.given();
    finding.needs_optimizer = true;
    context_.report.findings.push_back(std::move(finding));
    blame(nodes);
  }

  // If exposing every tensor changes no bit, these are the very results that were cleared one by one. Then the noise
  // has fallen short of what rounding does here, and nobody is to blame.
  bool same_as_when_exposed(const Case& given, const NodeSet& nodes) const try {
    const std::vector<Value> hidden = given.run(*context_.runtime, {.optimize = false});
    const Case exposed = cut(nodes, Expose::All);
    const std::vector<Value> shown = exposed.run(*context_.runtime, {.optimize = false});
    Feeds by_name;
    for (size_t k = 0; k < shown.size(); ++k) by_name[exposed.model.graph.outputs[k].name] = shown[k];
    for (size_t k = 0; k < hidden.size(); ++k) {
      if (!identical(hidden[k], by_name.at(given.model.graph.outputs[k].name))) return false;
    }
    return true;
  } catch (const RuntimeFailure&) {
    return false;
  }

  std::optional<std::string> requantised(Trial& trial) const try {
    return explained_by_requantising(trial.referee(), trial.given().run(*context_.runtime, {}));
  } catch (const RuntimeFailure&) {
    return std::nullopt;
  }

  // A fused kernel may drop a NaN that the plain one passes on. Returns the reason if one of the nodes is free to.
  std::optional<std::string> nan_left_open(const NodeSet& nodes, const Judgement& judgement) const {
    if (!judgement.worst || !judgement.worst->right.ends_with("nan")) return std::nullopt;
    for (const size_t index : nodes) {
      const Node& node = slicer_.node(index);
      const auto output = node.outputs.size() == 1 ? values_.find(node.outputs[0]) : values_.end();
      if (output == values_.end() || !output->second.is_tensor() || !is_float(output->second.tensor().declared()) ||
          has_bodies(slicer_.model(), node))
        continue;
      Tensor without_nan = output->second.tensor().as<double>().clone();
      for (double& x : without_nan.span<double>()) x = std::isnan(x) ? 0 : x;
      const Judgement alone = judge_alone(cut({index}, Expose::All), {without_nan.narrowed()});
      if (alone.verdict == Verdict::Unspecified) return alone.reason;
    }
    return std::nullopt;
  }

  // A rewrite may swap a norm for a fused one that takes the variance in one pass. That costs u·(mean/σ)², which must
  // be large enough to explain the error, and the result must still keep 10 bits.
  bool keeps_ten_bits_of_a_norm(const NodeSet& nodes, const Judgement& judgement) const {
    if (judgement.bits.value_or(0) < 10) return false;
    return std::any_of(nodes.begin(), nodes.end(), [&](size_t index) {
      const Node& node = slicer_.node(index);
      const auto input = node.has_input(0) ? values_.find(node.inputs[0]) : values_.end();
      if ((node.op_type != "LayerNormalization" && node.op_type != "ReduceMean") || input == values_.end())
        return false;
      const Tensor x = input->second.tensor().as<double>();
      const int64_t length = x.rank() > 0 ? x.shape().back() : 1;
      double worst = 0;
      for (int64_t first = 0; first < x.size(); first += length) {
        const auto moments = Witness({.precision = DType::Float64}).moments(x.span<double>().subspan(first, length));
        if (moments.variance > 0) worst = std::max(worst, moments.mean * moments.mean / moments.variance);
      }
      return std::exp2(-*judgement.bits) <= 8 * std::sqrt(length) * unit_roundoff(x.declared()) * worst;
    });
  }

  void name_rewrites(Trial& trial, Finding& finding) const {
    const auto fails = [&](const SessionOptions& options) {
      return trial.run(options).gravest.verdict >= finding.judgement.verdict;
    };
    for (const std::string& level : context_.runtime->levels()) {
      if (finding.level.empty() && fails({.level = level})) finding.level = level;
    }
    finding.rewrites = fewest_rewrites(
        *context_.runtime, [&](const std::vector<std::string>& disabled) { return !fails({.disabled = disabled}); });
  }

  Context& context_;
  const Slicer& slicer_;
  const Feeds& values_;
  bool twice_;
  std::string path_;
  NodeSet blamed_;
  size_t trials_ = 0;
  int faults_ = 0;
};

}  // namespace

Trial::Trial(Case given, const Context& context, bool twice)
    : case_(std::move(given)),
      runtime_(*context.runtime),
      twice_(twice),
      referee_(case_, {.measured = &context.measured}) {}

Outcome Trial::run(const SessionOptions& options) {
  failure_.clear();
  try {
    std::vector<Value> got;
    {
      const std::unique_ptr<Session> session = runtime_.prepare(case_.model, options);
      got = session->run(case_.feeds);
      if (twice_) got = session->run(case_.feeds);
    }
    return referee_.judge(got);
  } catch (const RuntimeFailure& failure) {
    failure_ = failure.kind();
    return {finding_of(failure).judgement};
  }
}

std::vector<std::string> fewest_rewrites(const Runtime& runtime,
                                         FunctionRef<bool(const std::vector<std::string>&)> cures) {
  const std::vector<std::string> all = runtime.rewrites();
  if (all.empty() || !cures(all)) return {};
  const auto names = [&](const NodeSet& chosen) {
    std::vector<std::string> picked;
    for (const size_t i : chosen) picked.push_back(all[i]);
    return picked;
  };
  NodeSet every(all.size());
  std::iota(every.begin(), every.end(), 0);
  return names(minimize(every, [&](const NodeSet& chosen) { return cures(names(chosen)); }));
}

NodeSet search_optimizer(Context& context, const Slicer& slicer, const NodeSet& cleared, const Feeds& values,
                         bool twice) {
  return Search(context, slicer, values, twice, "").run(cleared);
}

NodeSet search_between_edges(Context& context, const Slicer& slicer, const std::map<size_t, std::string>& edges,
                             const Feeds& values) {
  return Search(context, slicer, values, false, "").run_between(edges);
}

}  // namespace lockstep
