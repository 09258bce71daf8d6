#include "verify/search.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "model/schema.h"
#include "verify/bodies.h"
#include "verify/causes.h"
#include "verify/likeness.h"
#include "verify/minimize.h"
#include "verify/one_node.h"
#include "verify/quantised_groups.h"
#include "verify/roles.h"
#include "verify/trace.h"

namespace lockstep {
namespace {

// A race that shows in one run of four is missed by so many once in a thousand times.
constexpr int kRepeats = 24;
constexpr int kRunsOfOneSession = 256;  // The same for one that shows in one run of 40, as on a busy machine.

NodeSet without(const NodeSet& nodes, const NodeSet& dropped) {
  NodeSet rest;
  std::set_difference(nodes.begin(), nodes.end(), dropped.begin(), dropped.end(), std::back_inserter(rest));
  return rest;
}

bool contains(const NodeSet& nodes, size_t node) { return std::binary_search(nodes.begin(), nodes.end(), node); }

// Where the noise falls short, the trial's last run, without optimisation, shows what rounding does. The bounds beside
// it are 4 times its largest error, and one sample may be lucky, so only a far larger error counts.
bool is_far_worse(Trial& trial, const std::vector<Value>& optimized) {
  constexpr double kTimesTheBound = 10;
  if (trial.got().size() != optimized.size()) return false;
  const Outcome beside = trial.referee().judge_beside(optimized, trial.got());
  return std::ranges::any_of(std::views::iota(size_t{0}, optimized.size()), [&](size_t k) {
    const Judgement& judgement = beside.judgements[k];
    return judgement.verdict == Verdict::Wrong && judgement.ratio > kTimesTheBound &&
           !identical(optimized[k], trial.got()[k]);
  });
}

// Rounding that the noise does not foresee may then be far larger in one run than in another.
bool has_steps_at_stake(Trial& trial) {
  const Oracle& oracle = trial.referee().oracle();
  return oracle.has_grids() || oracle.may_jump();
}

}  // namespace

Search::Search(Context& context, const Slicer& slicer, std::string path)
    : context_(context), slicer_(slicer), path_(std::move(path)) {}

Role Search::role(size_t index) const {
  const auto [known, fresh] = roles_.emplace(index, Role::Computes);
  const Node& node = slicer_.node(index);
  if (fresh && !has_bodies(slicer_.model(), node)) known->second = role_of(node, slicer_.model().opsets);
  return known->second;
}

Case Search::cut(const NodeSet& nodes, const Feeds& values) const {
  Case result = cut_case(slicer_, nodes, Slicer::Expose::Boundary, values);
  // A runtime gives each reader of a dequantiser a copy of its own, and so fuses one that has readers elsewhere too.
  std::erase_if(result.model.graph.outputs, [&](const ValueInfo& output) {
    const NodeSet& readers = slicer_.readers(output.name);
    return !slicer_.is_output(output.name) &&
           std::any_of(readers.begin(), readers.end(), [&](size_t reader) { return contains(nodes, reader); }) &&
           role(*slicer_.producer(output.name)) == Role::Dequantizes;
  });
  return result;
}

NodeSet Search::unblamed(NodeSet nodes) const {
  std::erase_if(nodes, [&](size_t node) { return blamed_.contains(node); });
  return nodes;
}

// Nothing also once the budget is spent, which the context then tells.
std::optional<Finding> Search::failure_of(const NodeSet& nodes, const Feeds& values) {
  if (nodes.empty() || passed_.contains(nodes)) return std::nullopt;
  std::optional<Trial> trial;
  for (int repeat = 0; repeat < repeats_; ++repeat) {
    if (context_.budget.spent()) {
      context_.cut_short = true;
      return std::nullopt;
    }
    context_.tell("optimizer", ++trials_);
    if (!trial) trial.emplace(cut(nodes, values), *context_.runtime, &context_.cleared, twice_);
    Outcome outcome = trial->run({});
    if (outcome.fails()) return Finding{.judgement = std::move(outcome.gravest), .failure = trial->failure()};
  }
  passed_.insert(nodes);
  return std::nullopt;
}

void Search::examine(const NodeSet& given, const Feeds& values, bool twice) {
  const Budget::Use use(context_.budget);
  const NodeSet nodes = unblamed(given);
  if (nodes.empty()) return;
  context_.cut_short |= context_.budget.spent();
  if (context_.cut_short) return;
  if (std::exchange(twice_, twice) != twice) passed_.clear();

  std::optional<Finding> failure;
  NodeSet steps;
  {
    Trial whole(cut(nodes, values), *context_.runtime, &context_.cleared, twice_);
    Outcome outcome = whole.run({});
    if (outcome.is_tight()) return;
    if (outcome.fails()) failure = {.judgement = std::move(outcome.gravest), .failure = whole.failure()};
    steps = loose_nodes(whole.referee().oracle(), nodes);
  }
  const size_t known = context_.report.findings.size();
  examine_between(nodes, steps, values, 1);
  if (!failure) return;
  context_.report.findings.size() == known ? narrow(nodes, values, std::move(*failure)) : search(nodes, values);
}

// Past a step at its edge only gross faults show.
void Search::examine_between(const NodeSet& nodes, const NodeSet& loose, const Feeds& values, size_t shortest,
                             bool once) {
  const Budget::Use use(context_.budget);
  NodeSet steps;
  std::copy_if(nodes.begin(), nodes.end(), std::back_inserter(steps),
               [&](size_t node) { return contains(loose, node) || role(node) == Role::Quantizes; });
  if (steps.empty()) return;
  Likeness likeness(slicer_);
  Unjudged repeats{Reason::Sampled, kLikeAnotherLayer};
  for (const NodeSet& stretch : stretches(nodes, steps)) {
    if (once && stretch.size() >= shortest && likeness.repeats(stretch, values)) {
      for (const size_t node : stretch) repeats.nodes.push_back(path_ + slicer_.node(node).label());
      continue;
    }
    const size_t last = stretch.back();
    const bool ends_in_step = contains(steps, last);
    // The step hides small errors in what it decides on, so that is judged too.
    if (ends_in_step && stretch.size() > shortest) search(without(stretch, {last}), values);
    if (stretch.size() >= shortest) search(stretch, values);
    if (ends_in_step && !blamed_.contains(last) && has_bodies(slicer_.model(), slicer_.node(last)))
      search_bodies(last, values);
  }
  if (!repeats.nodes.empty()) context_.report.add(std::move(repeats));
}

// Each step, and then the rest, with the nodes that lead up to it from the steps before.
std::vector<NodeSet> Search::stretches(const NodeSet& nodes, const NodeSet& steps) const {
  // A node that only decodes a step's result or a weight belongs to each of its readers.
  const auto shared = [&](size_t node) {
    return std::all_of(slicer_.reads(node).begin(), slicer_.reads(node).end(), [&](const std::string& name) {
      const auto producer = slicer_.producer(name);
      return slicer_.is_constant(name) || (producer && contains(steps, *producer) && role(node) == Role::Dequantizes);
    });
  };
  std::vector<bool> covered(slicer_.size());
  std::vector<NodeSet> all;
  const auto add_leading_to = [&](NodeSet ends) {
    all.push_back(slicer_.leading_to(std::move(ends), [&](size_t from, const std::string&) {
      return contains(nodes, from) && !contains(steps, from) && (!covered[from] || shared(from));
    }));
    for (const size_t node : all.back()) covered[node] = true;
  };
  for (const size_t step : steps) add_leading_to({step});
  NodeSet rest;
  std::copy_if(nodes.begin(), nodes.end(), std::back_inserter(rest), [&](size_t node) { return !covered[node]; });
  if (!rest.empty()) add_leading_to(rest);
  return all;
}

void Search::search(const NodeSet& given, const Feeds& values) {
  const NodeSet nodes = unblamed(given);
  if (auto failure = failure_of(nodes, values)) narrow(nodes, values, std::move(*failure));
}

void Search::narrow(NodeSet nodes, const Feeds& values, Finding seen) {
  const Budget::Use use(context_.budget);
  for (std::optional<Finding> next = std::move(seen); next; next = failure_of(nodes, values)) {
    Failure failure{nodes, std::move(*next)};
    const bool is_smallest = shrink(failure, values);
    NodeSet smallest = failure.nodes;
    if (!is_smallest) {
      // Its evidence stands. What a cause explains in a few nodes may look wrong in many, so those are not blamed.
      Trial trial(cut(smallest, values), *context_.runtime, &context_.cleared, twice_);
      if (failure.finding.judgement.verdict == Verdict::Wrong && trial.referee().oracle().has_grids()) return;
    }
    // Nodes whose loss has a cause stay in the search, with that loss as their noise.
    const size_t known = context_.report.findings.size();
    Fate fate = report(failure, values);
    // The shrinking may have strayed from a fault to some of its nodes, for which the noise merely falls short.
    const auto is_spoilt = [&](const NodeSet& some) {
      return is_spoilt_by_optimisation(some, values, fate == Fate::BeyondNoise);
    };
    if (fate != Fate::Stay && context_.report.findings.size() == known && smallest != nodes && is_spoilt(nodes)) {
      smallest = failure.nodes =
          minimize(nodes, is_spoilt, [&] { return context_.cut_short |= context_.budget.spent(); });
      fate = report(std::move(failure), values);
    }
    if (fate != Fate::Stay) nodes = without(nodes, smallest);
    nodes = unblamed(std::move(nodes));
  }
}

bool Search::is_spoilt_by_optimisation(const NodeSet& nodes, const Feeds& values, bool with_steps) {
  if (nodes.empty() || twice_) return false;
  context_.tell("optimizer", ++trials_);
  Trial trial(cut(nodes, values), *context_.runtime, &context_.cleared);
  if (trial.run({}).gravest.verdict != Verdict::Wrong || (!with_steps && has_steps_at_stake(trial))) return false;
  const std::vector<Value> optimized = trial.got();
  return trial.run({.optimize = false}).gravest.verdict != Verdict::Failed && is_far_worse(trial, optimized);
}

// Returns false if the budget ran out first.
bool Search::shrink(Failure& failure, const Feeds& values) {
  const Verdict verdict = failure.finding.judgement.verdict;
  const NodeSet all = failure.nodes;
  // A product that is cut off from a dequantiser invites a lossy rewrite, which it does not get in the model.
  const auto with_dequantizers = [&](const NodeSet& nodes) {
    return slicer_.leading_to(nodes, [&](size_t from, const std::string& name) {
      const NodeSet& readers = slicer_.readers(name);
      return contains(all, from) && role(from) == Role::Dequantizes &&
             std::any_of(readers.begin(), readers.end(),
                         [&](size_t i) { return contains(nodes, i) && role(i) == Role::Multiplies; });
    });
  };
  const auto fails_alike = [&](const NodeSet& candidate) {
    std::optional<Finding> found = failure_of(with_dequantizers(candidate), values);
    if (!found || found->judgement.verdict != verdict) return false;
    failure.finding = std::move(*found);
    return true;
  };
  failure.nodes = with_dequantizers(minimize(all, fails_alike, [&] { return context_.cut_short; }));
  return !context_.cut_short;
}

// Returns whether it found a fault in them.
bool Search::search_bodies(size_t node, const Feeds& values) {
  constexpr int64_t kLeadingIterations = 2;  // The first has no state yet. Later ones follow at each power of two.
  const size_t known = context_.report.findings.size();
  for (const BodyRun& run : body_runs(cut_case(slicer_, {node}, Slicer::Expose::All, values), kLeadingIterations)) {
    const Slicer slicer(run.body.model);
    Search(context_, slicer, path_ + run.path()).examine(slicer.all(), trace(run.body), twice_);
    const auto& findings = context_.report.findings;
    const auto is_fault = [](const Finding& finding) { return finding.judgement.verdict >= Verdict::Failed; };
    if (std::any_of(findings.begin() + static_cast<int64_t>(known), findings.end(), is_fault)) blamed_.insert(node);
    if (findings.size() > known) return true;
  }
  return false;
}

void Search::add(Finding finding, const NodeSet& nodes, const Feeds& values) {
  for (const size_t node : nodes) finding.nodes.push_back(node_info(slicer_, node, path_, values));
  finding.isolated = cut(nodes, values);
  if (finding.judgement.verdict >= Verdict::Failed) blamed_.insert(nodes.begin(), nodes.end());
  context_.report.findings.push_back(std::move(finding));
}

// Blames in order: runs that differ, a kernel, the optimiser.
Search::Fate Search::report(Failure failure, const Feeds& values) {
  const NodeSet& nodes = failure.nodes;
  for (const size_t node : nodes) {
    if (has_bodies(slicer_.model(), slicer_.node(node)) && search_bodies(node, values)) return Fate::Leave;
  }
  Finding& finding = failure.finding;
  finding.needs_optimizer = true;
  const Verdict verdict = finding.judgement.verdict;
  if (finding.failure == "hung" && context_.budget.spent()) {
    add(std::move(finding), nodes, values);
    return Fate::Leave;
  }
  Trial trial(cut(nodes, values), *context_.runtime, &context_.cleared, twice_);
  Outcome outcome = trial.run({});
  bool repeats = outcome.gravest.verdict == verdict;
  if (repeats && verdict == Verdict::Wrong) {
    const std::vector<Value> first = trial.got();
    outcome = trial.run({});
    repeats = outcome.gravest.verdict == verdict && !runs_differ(first, trial.got(), outcome.gravest);
  }
  if (!repeats) {
    blame_differing_runs(nodes, values, std::move(finding));
    return Fate::Leave;
  }

  if (verdict == Verdict::Wrong && !twice_) name_causes(trial.referee(), trial.got(), outcome);
  finding.judgement = outcome.gravest;
  if (outcome.gravest.verdict == Verdict::Unchecked) {
    add(std::move(finding), nodes, values);
    return Fate::Leave;
  }
  const auto is_absent = [&](size_t k) {
    return outcome.judgements[k].verdict != Verdict::Wrong ||
           is_absent_from_whole_group(*this, nodes, values, outcome.outputs[k].name, trial.got()[k], *context_.runtime);
  };
  if (outcome.gravest.verdict == Verdict::Wrong && !twice_ &&
      std::ranges::all_of(std::views::iota(size_t{0}, trial.got().size()), is_absent)) {
    context_.report.note(fmt::format(
        "Cut off from its quantiser, '{}' is computed wrongly. With it, as in the model, that fault is gone.",
        outcome.gravest.tensor));
    return Fate::Leave;
  }
  const bool explained = outcome.gravest.verdict == Verdict::Imprecise;
  if (explained && !explained_.insert(nodes).second) return Fate::Leave;
  const std::vector<Value> optimized = trial.got();
  if (trial.run({.optimize = false}).gravest.verdict < verdict) {
    finding.blame = Blame::Optimizer;
    name_rewrites(trial, finding);
  } else if (outcome.gravest.verdict == Verdict::Wrong && !twice_ && is_far_worse(trial, optimized)) {
    finding.blame = Blame::Optimizer;
    if (has_steps_at_stake(trial) && is_right_node_by_node(trial, nodes, values)) {
      Judgement& doubt = finding.judgement;
      doubt.kind = Reason::BeyondNoise;
      doubt.reason = "optimisation makes this result far worse, but a step among its nodes may have jumped";
      doubt.settle({.unjudged = doubt.account.total()});
      finding.blame = Blame::Unknown;
      blamed_.insert(nodes.begin(), nodes.end());
    }
  } else if (verdict == Verdict::Wrong && !twice_ && is_right_node_by_node(trial, nodes, values)) {
    Unjudged entry{Reason::BeyondNoise,
                   "each node is right, but together they are further off than the noise foresees"};
    for (const size_t node : nodes) entry.nodes.push_back(path_ + slicer_.node(node).label());
    explained ? learn_loss(trial, optimized, nodes) : context_.report.add(std::move(entry));
    return explained ? Fate::Stay : Fate::BeyondNoise;
  } else {
    finding.blame = nodes.size() == 1 ? Blame::Kernel : Blame::Optimizer;
  }
  if (twice_ && finding.judgement.reason.empty()) {
    finding.judgement.kind = Reason::SecondRun;
    finding.judgement.reason = "the session's second run differs from its first";
  }
  if (explained) learn_loss(trial, optimized, nodes);
  add(std::move(finding), nodes, values);
  return explained ? Fate::Stay : Fate::Leave;
}

// Runs on one session are cheap, so it makes many, with every tensor exposed, until one shows a node at fault.
std::optional<Search::Failure> Search::catch_kernel(const NodeSet& nodes, const Feeds& values) const try {
  const Case exposed = cut_case(slicer_, nodes, Slicer::Expose::All, values);
  const std::unique_ptr<Session> session = context_.runtime->prepare(exposed.model, {.optimize = false});
  Feeds before;
  for (int run = 0; run < kRunsOfOneSession && !context_.budget.spent(); ++run) {
    context_.tell("optimizer", trials_);
    Feeds shown = values_of_run(exposed, session->run(exposed.feeds));
    if (auto wrong = first_wrong_node(slicer_, nodes, shown, before))
      return Failure{NodeSet{wrong->first}, Finding{.judgement = std::move(wrong->second), .blame = Blame::Kernel}};
    before = std::move(shown);
  }
  return std::nullopt;
} catch (const RuntimeFailure&) {
  return std::nullopt;
}

// What failed once and then did not, or did so otherwise, is a finding all the same.
void Search::blame_differing_runs(NodeSet nodes, const Feeds& values, Finding seen) {
  const Budget::Use use(context_.budget);
  Failure failure{std::move(nodes), std::move(seen)};
  if (auto kernel = failure.finding.failure.empty() ? catch_kernel(failure.nodes, values) : std::nullopt) {
    failure = std::move(*kernel);
  } else if (failure.finding.failure != "hung") {
    repeats_ = kRepeats;
    passed_.clear();
    if (failure_of(failure.nodes, values)) shrink(failure, values);
    failure.finding.needs_optimizer = true;
    repeats_ = 1;
  }
  Finding& finding = failure.finding;
  if (finding.failure.empty()) {
    mark_runs_differ(finding.judgement);
  } else {
    finding.judgement.kind = Reason::RunsDiffer;
    finding.judgement.reason += " It does not do so on every run.";
  }
  add(std::move(finding), failure.nodes, values);
}

// Whether the last run, which was without optimisation, is what nodes that are each right come to. Then the noise has
// fallen short of what rounding does here, and nobody is to blame.
bool Search::is_right_node_by_node(const Trial& trial, const NodeSet& nodes, const Feeds& values) const try {
  const Case exposed = cut_case(slicer_, nodes, Slicer::Expose::All, values);
  const Feeds shown = values_of_run(exposed, exposed.run(*context_.runtime, {.optimize = false}));
  for (size_t k = 0; k < trial.got().size(); ++k) {
    if (!identical(trial.got()[k], shown.at(trial.given().model.graph.outputs[k].name))) return false;
  }
  return !trial.got().empty() && !first_wrong_node(slicer_, nodes, shown);
} catch (const RuntimeFailure&) {
  return false;
}

void Search::learn_loss(Trial& trial, const std::vector<Value>& got, const NodeSet& nodes) {
  const auto raise = [&](const std::string& name, double amount) {
    double& known = context_.cleared.measured[name];
    known = std::max(known, amount);
  };
  const Oracle& oracle = trial.referee().oracle();
  for (size_t k = 0; k < got.size(); ++k) {
    const std::string& name = trial.given().model.graph.outputs[k].name;
    const double loss = measure(got[k], oracle.outputs()[k]);
    if (!oracle.counts_steps(name)) raise(name, loss);
    for (const size_t node : oracle.counts_steps(name) ? nodes : NodeSet()) {
      if (role(node) == Role::Quantizes) raise(slicer_.node(node).outputs[0], loss);
    }
  }
}

void Search::name_rewrites(Trial& trial, Finding& finding) const {
  const auto fails = [&](const SessionOptions& options) {
    return context_.budget.spent() || trial.run(options).fails();
  };
  for (const std::string& level : context_.runtime->levels()) {
    if (finding.level.empty() && !context_.budget.spent() && fails({.level = level})) finding.level = level;
  }
  finding.rewrites = fewest_rewrites(
      *context_.runtime, [&](const std::vector<std::string>& disabled) { return !fails({.disabled = disabled}); });
}

NodeSet loose_nodes(const Oracle& oracle, const NodeSet& nodes) {
  NodeSet loose;
  for (size_t k = 0; k < nodes.size(); ++k) {
    if (oracle.edges().contains(k) || oracle.open_nodes().contains(k)) loose.push_back(nodes[k]);
  }
  return loose;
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

}  // namespace lockstep
