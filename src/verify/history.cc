#include "verify/history.h"

#include <numeric>

#include "core/random.h"
#include "verify/minimize.h"
#include "verify/trace.h"

namespace lockstep {
namespace {

// Leaves open each size of the inputs that the earlier feeds have another value for, and all those that may follow.
void open_sizes(Replay& replay) {
  Graph& graph = replay.last.model.graph;
  bool opened = false;
  for (ValueInfo& input : graph.inputs) {
    for (const Feeds& feeds : replay.earlier) {
      const auto fed = feeds.find(input.name);
      if (fed == feeds.end() || !fed->second.is_tensor() || !input.type.shape) continue;
      const Shape& shape = fed->second.tensor().shape();
      std::vector<Dim>& dims = *input.type.shape;
      for (size_t axis = 0; axis < std::min(dims.size(), shape.size()); ++axis) {
        if (dims[axis].size == shape[axis]) continue;
        dims[axis].size = -1;
        opened = true;
      }
    }
  }
  if (!opened) return;
  graph.value_infos.clear();
  for (ValueInfo& output : graph.outputs) {
    if (output.type.shape) output.type.shape->assign(output.type.shape->size(), Dim{});
  }
}

// `traces` hold the values of the earlier runs. What follows from their shapes is no constant here.
Replay cut_replay(const Slicer& slicer, const NodeSet& nodes, const Feeds& values, const std::vector<Feeds>& traces) {
  Replay replay{cut_case(slicer, nodes, Slicer::Expose::Boundary, values)};
  Graph& graph = replay.last.model.graph;
  std::erase_if(graph.initializers, [&](const Initializer& weight) {
    const auto differs = [&](const Feeds& trace) {
      return trace.contains(weight.name) && !identical(trace.at(weight.name), Value(weight.tensor));
    };
    if (std::none_of(traces.begin(), traces.end(), differs)) return false;
    std::erase_if(graph.inputs, [&](const ValueInfo& input) { return input.name == weight.name; });
    graph.inputs.push_back({weight.name, Type::of(weight.tensor)});
    replay.last.feeds[weight.name] = weight.tensor;
    return true;
  });
  for (const Feeds& trace : traces) {
    Feeds& feeds = replay.earlier.emplace_back(replay.last.feeds);
    for (auto& [name, value] : feeds) {
      if (trace.contains(name)) value = trace.at(name);
    }
  }
  open_sizes(replay);
  return replay;
}

class Explainer {
 public:
  Explainer(Finding seen, Context& context) : finding_(std::move(seen)), context_(context) {}

  // Whether it fails as was seen, and only after its history. Its evidence is then the finding's.
  bool fails(Replay replay, bool untouched = false, const SessionOptions& options = {}) {
    context_.tell("history");
    Trial trial(replay.last, *context_.runtime, &context_.cleared);
    if (untouched) trial.keep_untouched();
    if (!untouched && trial.run(options).gravest.verdict >= Verdict::Failed) return false;
    trial.run_after(replay.earlier);
    Outcome outcome = trial.run(options);
    if (outcome.gravest.verdict != finding_.judgement.verdict || trial.failure() != finding_.failure) return false;
    finding_.judgement = std::move(outcome.gravest);
    finding_.isolated = std::move(replay.last);
    finding_.earlier = std::move(replay.earlier);
    return true;
  }

  Finding& finding() { return finding_; }

 private:
  Finding finding_;
  Context& context_;
};

}  // namespace

std::multimap<size_t, LaterRun> run_in_turn(const Model& model, std::span<const Turn> turns, Runtime& runtime) {
  std::multimap<size_t, LaterRun> runs;
  std::unique_ptr<Session> session;
  for (size_t turn = 0; turns.size() > 1 && turn < turns.size(); ++turn) {
    LaterRun run{turns.first(turn)};
    try {
      if (turn == 0) session = runtime.prepare_untouched(model, {});
      run.outputs = session->run(turns[turn].second);
    } catch (const RuntimeFailure& failure) {
      run.failure = failure;
    }
    const bool lost = !session || (run.failure && run.failure->kind() != "refused");
    if (turn > 0) runs.emplace(turns[turn].first, std::move(run));
    if (lost) break;
  }
  return runs;
}

bool is_plainly_another(const Value& later, const Value& fresh) {
  constexpr double kShare = 0x1p-6;  // Four roundings of bfloat16, in root mean square.
  const auto compare = [](const Tensor& a, const Tensor& b) {
    const double least = is_float(b.declared()) ? kShare * typical_magnitude(b) : 0;
    const bool other =
        is_float(b.declared()) ? measure(a, b) > least || all_finite(a) != all_finite(b) : !identical(a, b);
    return Judgement{}.settle({.wrong = other ? 1 : 0});
  };
  return judge_tensors(later, fresh, compare).verdict == Verdict::Wrong;
}

Finding explain_history(const Case& original, const Case& normalized, const Slicer& slicer, const LaterRun& run,
                        Finding seen, Context& context) {
  const Budget::Use use(context.budget);
  Explainer explainer(std::move(seen), context);
  Finding& finding = explainer.finding();
  const auto after = [&](const NodeSet& chosen) {
    Replay replay{original};
    for (const size_t i : chosen) replay.earlier.push_back(run.earlier[i].second);
    return explainer.fails(std::move(replay), true);
  };
  NodeSet turns(run.earlier.size());
  std::iota(turns.begin(), turns.end(), 0);
  const bool hung = finding.failure == "hung";  // Each try would cost the whole timeout.
  if (!hung && !after(turns)) {
    const std::string message = finding.failure.empty() ? "" : finding.judgement.reason;
    mark_runs_differ(finding.judgement);
    if (!message.empty()) finding.judgement.reason = message + " It does not do so on every run.";
    return std::move(finding);
  }

  const auto spent = [&] { return hung || context.budget.spent(); };
  turns = minimize(turns, after, spent);
  std::vector<Feeds> traces;
  for (const size_t i : spent() ? NodeSet() : turns) traces.push_back(trace({normalized.model, run.earlier[i].second}));
  const Feeds values = spent() ? Feeds() : trace(normalized);
  const auto part_fails = [&](const NodeSet& nodes, const SessionOptions& options = {}) {
    try {
      return !nodes.empty() && explainer.fails(cut_replay(slicer, nodes, values, traces), false, options);
    } catch (const Error&) {
      return false;  // It reads a value that the oracle cannot compute.
    }
  };
  bool anywhere = false;
  if (!spent() && part_fails(slicer.all())) {
    const NodeSet nodes = minimize(slicer.all(), part_fails, spent);
    NodeSet rest = slicer.all();
    std::erase_if(rest, [&](size_t i) { return std::binary_search(nodes.begin(), nodes.end(), i); });
    anywhere = part_fails(rest);
    const bool needs_optimizer = context.runtime->can_disable_optimization() && !part_fails(nodes, {.optimize = false});
    part_fails(nodes);
    if (!anywhere) finding.blame = needs_optimizer || nodes.size() > 1 ? Blame::Optimizer : Blame::Kernel;
    for (const size_t node : nodes) finding.nodes.push_back(node_info(slicer, node, "", values));
  }
  finding.needs_optimizer = true;
  for (const size_t i : turns) finding.earlier_sets.push_back(run.earlier[i].first);
  const std::string what =
      fmt::format("only in a session that has run other inputs before{}", anywhere ? ", at other nodes too" : "");
  std::string& reason = finding.judgement.reason;
  reason = finding.failure.empty() ? "it is wrong " + what : fmt::format("{} It does so {}.", reason, what);
  finding.judgement.kind = Reason::History;
  return std::move(finding);
}

Replay replay_like(Case candidate, const Finding& finding) {
  Replay replay{std::move(candidate)};
  Random random(0);
  for (const Feeds& model : finding.earlier) {
    for (auto& [name, value] : replay.earlier.emplace_back(replay.last.feeds)) {
      if (!value.is_tensor() || value.tensor().size() == 0) continue;
      Shape shape = value.tensor().shape();
      if (const auto before = model.find(name); before != model.end() && before->second.is_tensor()) {
        const Tensor& then = before->second.tensor();
        const Tensor& now = finding.isolated->feeds.at(name).tensor();
        if (identical(then, now)) continue;
        for (size_t axis = 0; then.rank() == now.rank() && axis < shape.size(); ++axis) {
          if (then.shape()[axis] > now.shape()[axis]) ++shape[axis];
          if (then.shape()[axis] < now.shape()[axis]) shape[axis] = std::min(shape[axis] - 1, then.shape()[axis]);
        }
      }
      Tensor other = value.tensor().like(shape);
      for (int64_t i = 0; i < other.size(); ++i)
        copy_elements(value.tensor(), random.below(value.tensor().size()), other, i, 1);
      if (is_float(other.declared())) {
        other = other.as<double>().clone();
        for (double& x : other.span<double>()) x /= 2;
      }
      value = other.narrowed();
    }
  }
  open_sizes(replay);
  return replay;
}

}  // namespace lockstep
