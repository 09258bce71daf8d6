#include "verify/one_node.h"

#include "model/schema.h"
#include "verify/bodies.h"
#include "verify/cause_tests.h"
#include "verify/minimize.h"
#include "verify/quantised_groups.h"
#include "verify/screen.h"
#include "verify/trial.h"

namespace lockstep {
namespace {

using Expose = Slicer::Expose;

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

bool is_narrow_float(const Value& value) {
  return value.is_tensor() && is_float(value.tensor().declared()) && size_of(value.tensor().declared()) < 4;
}

std::vector<Value> outputs_of(const Node& node, const Feeds& values) {
  std::vector<Value> outputs;
  for (const std::string& name : node.outputs) outputs.push_back(name.empty() ? Value() : values.at(name));
  return outputs;
}

class Inquiry {
 public:
  Inquiry(Context& context, const Window& window, size_t index)
      : context_(context),
        window_(window),
        slicer_(window.slicer),
        index_(index),
        computed_(slicer_, index, window.values),
        got_(outputs_of(computed_.node, window.values)) {}

  NodeJudged run() && {
    const OracleCall& call = *computed_.call;
    result_ = {.finding = Finding{.blame = Blame::Kernel},
               .right = call.outputs(),
               .departures = std::vector<Departure>(got_.size())};
    Judgement& judgement = result_.finding.judgement;
    for (size_t i = 0; i < got_.size(); ++i) {
      if (computed_.node.has_output(i)) keep_graver(judgement, judge_output(call, i, got_[i], &result_.departures[i]));
    }
    if (is_explained_by(explain_by_skipped_grids)) return std::move(result_);
    const bool narrow = std::any_of(call.inputs().begin(), call.inputs().end(), is_narrow_float);
    if (judgement.verdict == Verdict::Wrong || (judgement.verdict == Verdict::Imprecise && narrow)) {
      result_.finding.isolated = cut_case(slicer_, {index_}, Expose::All, window_.values);
      try {
        context_.runtime != nullptr ? try_alone() : static_cast<void>(is_right_after_neighbours());
      } catch (const RuntimeFailure&) {
        result_.finding.isolated.reset();  // What it gave in the window stands.
      }
    }
    return std::move(result_);
  }

 private:
  bool is_explained_by(std::optional<Judgement> (*explain)(const Window&, size_t, const Judgement&)) {
    const Judgement& seen = result_.finding.judgement;
    // What only a device does is not tried where the values may come from a framework or another model.
    if (seen.verdict != Verdict::Wrong || context_.runtime == nullptr) return false;
    std::optional<Judgement> explained = explain(window_, index_, seen);
    if (!explained) return false;
    accept(std::move(*explained));
    // How often a quantiser is a step off is that node's own rounding, and sizes the noise of what follows.
    if (computed_.kernel->role(0) == Role::Quantizes) result_.right = computed_.call->outputs();
    return true;
  }

  // For a result that is not the rounding of this node, and so is no measure of it.
  void accept(Judgement judgement) {
    result_.finding = {.judgement = std::move(judgement), .blame = Blame::Kernel};
    result_.right = got_;
  }

  std::vector<Value> run_alone() const {
    return by_position(computed_.node, result_.finding.isolated->run(*context_.runtime, {.optimize = false}));
  }

  // The window's values, with those that the runtime now gives for these nodes.
  Feeds run_exposed(const NodeSet& nodes) const {
    const Case part = cut_case(slicer_, nodes, Expose::All, window_.values);
    return values_of_run(part, part.run(*context_.runtime, {.optimize = false}));
  }

  // Blames in order: runs that differ, the kernel, the optimiser.
  void try_alone() {
    Judgement& judgement = result_.finding.judgement;
    const std::vector<Value> alone = run_alone();
    Judgement again = judge_node(*computed_.call, alone);
    if (again.verdict >= judgement.verdict) {
      const bool differ = again.verdict == Verdict::Wrong && !computed_.kernel->random() &&
                          runs_differ(got_, alone, again) &&
                          (window_.nodes.size() == 1 || runs_differ(alone, run_alone(), again));
      judgement = std::move(again);
      if (differ) mark_runs_differ(judgement);
      return;
    }
    const Judgement seen = judgement;
    if (window_.nodes.size() > 1 && (is_explained_by(explain_by_integer_group) || is_right_after_neighbours())) {
      if (judgement.verdict < again.verdict) judgement = std::move(again);
      return;
    }
    if (seen.verdict != Verdict::Wrong) return;
    const Feeds repeated = run_exposed(window_.nodes);
    if (window_.nodes.size() == 1 || !is_wrong_in(repeated) ||
        runs_differ(got_, outputs_of(computed_.node, repeated), seen))
      return mark_runs_differ(judgement);
    blame_neighbours();
  }

  bool is_wrong_in(const Feeds& values) const { return first_wrong_node(slicer_, {index_}, values).has_value(); }

  void blame_neighbours() {
    const Budget::Use use(context_.budget);
    const auto with_node = [&](NodeSet nodes) {
      nodes.insert(std::upper_bound(nodes.begin(), nodes.end(), index_), index_);
      return nodes;
    };
    const auto fails = [&](const NodeSet& others) {
      try {
        return !context_.budget.spent() && is_wrong_in(run_exposed(with_node(others)));
      } catch (const RuntimeFailure&) {
        return false;
      }
    };
    NodeSet others = window_.nodes;
    std::erase(others, index_);
    result_.neighbours = with_node(minimize(others, fails, [&] { return context_.budget.spent(); }));
    Finding& finding = result_.finding;
    finding.blame = Blame::Optimizer;
    finding.judgement.kind = Reason::AmongNeighbours;
    std::string& reason = finding.judgement.reason;
    reason = fmt::format("{} is right on its own, and wrong only among its neighbours{}{}", describe(computed_.node),
                         reason.empty() ? "" : ": ", reason);
    finding.isolated = cut_case(slicer_, result_.neighbours, Expose::All, window_.values);
  }

  // A runtime may pass a tensor on with more digits than it shows, or compute it afresh inside a fused kernel. So the
  // node is judged again on inputs that are known only to their last digit, and then with the nodes before it.
  bool is_right_after_neighbours() {
    std::optional<Judgement> best;
    for (const size_t depth : {size_t{0}, size_t{3}, Screen::kLongestFusion}) {
      NodeSet nodes{index_};
      for (size_t level = 0; level < depth; ++level) {
        const NodeSet known = nodes;
        nodes = slicer_.leading_to(known, [&](size_t from, const std::string& name) {
          const NodeSet& readers = slicer_.readers(name);
          return from >= window_.nodes[0] && !window_.uncleared.contains(from) &&
                 std::find_first_of(readers.begin(), readers.end(), known.begin(), known.end()) != readers.end();
        });
      }
      if (depth > 0 && nodes.size() == 1) break;
      std::optional<Judgement> judgement = judge_with(nodes);
      // More nodes bring more noise, so that they leave it undecided clears nothing.
      if (judgement && (depth == 0 || judgement->verdict != Verdict::Unchecked)) best = std::move(judgement);
      if (best && best->verdict != Verdict::Unchecked) break;
    }
    if (best) accept(std::move(*best));
    return best.has_value();
  }

  // Nothing if the node is wrong then too.
  std::optional<Judgement> judge_with(const NodeSet& nodes) const {
    const Case part = cut_case(slicer_, nodes, Expose::All, window_.values);
    OracleOptions options{.cleared = &context_.cleared};
    for (const auto& [name, value] : part.feeds) {
      if (slicer_.producer(name)) options.rounded_inputs.insert(name);
    }
    if (nodes.size() == 1 && options.rounded_inputs.empty()) return std::nullopt;
    std::vector<Value> got;
    std::vector<bool> skipped;
    for (const ValueInfo& output : part.model.graph.outputs) {
      got.push_back(window_.values.at(output.name));
      skipped.push_back(slicer_.producer(output.name) != index_);
    }
    Referee referee(part, std::move(options));
    if (!referee.oracle().refusals().empty()) return std::nullopt;
    Outcome outcome = referee.judge(got, skipped);
    // The steps before it are shown, so a jump of theirs accounts for no more than a small part of its result.
    const bool gross = result_.finding.judgement.bits.value_or(kInfinity) < kFewestBits;
    const bool stepped = outcome.needed_jumps && referee.oracle().has_steps();  // Not the edge of a domain.
    if (nodes.size() > 1 && gross && (stepped || outcome.fails())) return std::nullopt;
    // Nor does it clear an element that it leaves unjudged, as it does after a value that is open, though it was shown.
    for (size_t k = 0; nodes.size() > 1 && k < got.size(); ++k) {
      if (!skipped[k] && outcome.judgements[k].account.unjudged > 0) return std::nullopt;
    }
    // The causes of one node have been tried, and are stricter.
    if (nodes.size() > 1) name_causes(referee, got, outcome);
    return outcome.gravest.verdict != Verdict::Wrong ? std::optional(outcome.gravest) : std::nullopt;
  }

  Context& context_;
  const Window& window_;
  const Slicer& slicer_;
  size_t index_;
  Computed computed_;
  std::vector<Value> got_;
  NodeJudged result_;
};

}  // namespace

NodeJudged judge_in_window(Context& context, const Window& window, size_t index) {
  return Inquiry(context, window, index).run();
}

Feeds values_of_run(const Case& exposed, std::vector<Value> got) {
  Feeds values = exposed.feeds;
  for (const Initializer& weight : exposed.model.graph.initializers) values[weight.name] = weight.tensor;
  for (size_t k = 0; k < got.size(); ++k) values[exposed.model.graph.outputs[k].name] = std::move(got[k]);
  return values;
}

std::optional<std::pair<size_t, Judgement>> first_wrong_node(const Slicer& slicer, const NodeSet& nodes,
                                                             const Feeds& values, const Feeds& before) {
  for (const size_t index : nodes) {
    const Node& node = slicer.node(index);
    const std::vector<Value> got = outputs_of(node, values);
    if (has_bodies(slicer.model(), node) ||
        (!before.empty() && identical(Value::sequence(got), Value::sequence(outputs_of(node, before)))))
      continue;
    try {
      Judgement judgement = judge_node(*Computed(slicer, index, values).call, got);
      if (judgement.verdict == Verdict::Wrong) return std::pair(index, std::move(judgement));
    } catch (const Error&) {
      continue;  // An earlier node has left it inputs that it does not take.
    }
  }
  return std::nullopt;
}

Judgement judge_alone(const Case& alone, const std::vector<Value>& got) {
  const Slicer slicer(alone.model);
  const Computed computed(slicer, 0, alone.feeds);
  return judge_node(*computed.call, by_position(computed.node, got));
}

std::vector<Value> by_position(const Node& node, const std::vector<Value>& outputs) {
  std::vector<Value> spread(node.outputs.size());
  auto next = outputs.begin();
  for (size_t i = 0; i < spread.size(); ++i) {
    if (node.has_output(i) && next != outputs.end()) spread[i] = *next++;
  }
  return spread;
}

}  // namespace lockstep
