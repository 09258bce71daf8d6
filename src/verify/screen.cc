#include "verify/screen.h"

#include <algorithm>

#include "core/threads.h"
#include "verify/triage.h"

namespace lockstep {
namespace {

// It holds about this much of tensors and weights, but at least twice a group's depth, as each span repeats the end
// of the one before.
constexpr size_t kSpanBytes = size_t{256} << 20;
constexpr size_t kSpilledBytes = kSpanBytes / 4;         // So many tensors of this size would take gigabytes.
constexpr size_t kMostSpanNodes = 2000;                  // Some runtimes take more than linear time to load a graph.
constexpr size_t kMostJoinedNodes = 3 * kMostSpanNodes;  // Many small graphs load faster than one as large.
// The oracle judges a group of this size in a few milliseconds, jumps included.
constexpr size_t kCheapBytes = size_t{2} << 20;
// In a larger one that holds a quantiser, a few results are a step off in every honest run. That moves what follows by
// a thousandth in root mean square, and a truncation or a wrong zero point by a hundredth.
constexpr double kQuantizedShare = 0x1p-8;

// Without the doubts on the outputs that are not `wanted`. One that stays as close to the plain run's as the screen
// asks needs no verdict, whatever has brought its group before the oracle.
Outcome of_some(Outcome outcome, FunctionRef<bool(size_t)> wanted) {
  outcome.gravest = {};
  for (size_t k = 0; k < outcome.judgements.size(); ++k) {
    if (outcome.judgements[k].verdict == Verdict::Unchecked && !wanted(k)) {
      outcome.judgements[k] = {};
      outcome.outputs[k].verdict = Verdict::Ok;
    }
    keep_graver(outcome.gravest, outcome.judgements[k]);
  }
  return outcome;
}

// For a result that optimisation has changed, and that has no verdict. A step that goes the other way accounts for the
// change, and so does a result that has cancelled to next to nothing, as the mean of centred values does.
bool is_harmless(const Outcome& outcome, const Oracle& oracle) {
  constexpr double kNextToNothing = 0x1p-10;  // Of the inputs: the rounding of float16.
  if (outcome.gravest.verdict != Verdict::Unchecked) return true;
  const Reason kind = outcome.gravest.kind;
  const Case& group = oracle.given();
  // What a node leaves open in its own output may be anything, even another value each time, as the unused rows of a
  // cache are. Its other elements were judged.
  const auto is_judged_or_open = [&](const Judgement& judgement) {
    return judgement.verdict != Verdict::Unchecked ||
           (judgement.kind == Reason::Unspecified && std::ranges::any_of(oracle.open_nodes(), [&](const auto& open) {
              return std::ranges::count(group.model.graph.nodes[open.first].outputs, judgement.tensor) > 0;
            }));
  };
  if (kind == Reason::Unspecified)
    return group.model.graph.nodes.size() == 1 || std::ranges::all_of(outcome.judgements, is_judged_or_open);
  if (kind != Reason::LowResolution || outcome.needed_jumps)
    return kind == Reason::LowResolution || kind == Reason::Edge;
  double size = 0;
  for (const auto& [name, value] : group.feeds) {
    if (value.is_tensor() && is_float(value.tensor().declared()))
      size = std::max(size, typical_magnitude(value.tensor()));
  }
  return std::all_of(outcome.outputs.begin(), outcome.outputs.end(), [&](const OutputResult& output) {
    return output.verdict != Verdict::Unchecked || output.error <= kNextToNothing * size;
  });
}

}  // namespace

Screen::Screen(Context& context, Search& search, Feeds feeds, bool once)
    : context_(context),
      search_(search),
      slicer_(search.slicer()),
      depth_(context.thorough ? 2 * kLongestFusion : kLongestFusion),
      levels_(slicer_.size()),
      usable_(slicer_.size()),
      values_(std::move(feeds)) {
  if (once) likeness_.emplace(slicer_);
  for (size_t i = slicer_.size(); i-- > 0;) {
    for (const std::string& name : slicer_.reads(i)) {
      if (const auto from = slicer_.producer(name)) levels_[*from] = std::max(levels_[*from], levels_[i] + 1);
    }
  }
}

size_t Screen::bytes_of(size_t node) const {
  size_t bytes = 0;
  for (const std::string& name : slicer_.node(node).outputs) {
    if (const auto found = values_.find(name); found != values_.end()) bytes += found->second.bytes();
  }
  for (const std::string& name : slicer_.reads(node)) {
    if (const Tensor* weight = slicer_.initializer(name)) bytes += weight->bytes();
  }
  return bytes;
}

void Screen::add(size_t node, const Feeds& outputs, bool cleared) {
  added_ = node + 1;
  for (const auto& [name, value] : outputs)
    values_.emplace(name, value.bytes() >= kSpilledBytes ? spill_.mapped(value) : value);
  const auto known = [&](const std::string& name) {
    return values_.contains(name) || slicer_.initializer(name) != nullptr;
  };
  usable_[node] = cleared && std::all_of(slicer_.reads(node).begin(), slicer_.reads(node).end(), known);
  if (usable_[node]) pending_.push_back(node);
  pending_bytes_ += bytes_of(node);
  const bool is_full = pending_bytes_ >= kSpanBytes || (pending_bytes_ >= kSpanBytes / 2 && runs_ahead());
  if ((is_full && pending_.size() >= 2 * depth_) || pending_.size() >= kMostSpanNodes) finish();
}

// A node whose readers are all in a fusion is at most as many levels from the fusion's end as that has nodes.
Screen::Group Screen::group_ending_in(const NodeSet& ends) const {
  const size_t level = levels_[ends[0]];
  const auto in_reach = [&](size_t node, const std::string& /*through*/) {
    // A product that is cut off from a dequantiser invites a lossy rewrite, which it does not get in the model.
    return usable_[node] && !search_.has_blamed(node) &&
           (levels_[node] < level + depth_ || search_.role(node) == Role::Dequantizes);
  };
  Group group{slicer_.leading_to(ends, in_reach)};
  size_t bytes = 0;
  for (const size_t node : group.nodes) bytes += search_.role(node) == Role::Moves ? 0 : bytes_of(node);
  if (bytes <= kCheapBytes || context_.thorough) return group;

  // Each quantiser spreads the jumps of the one before, so a large group stops at the second from its end.
  std::unordered_map<size_t, int> crossed;
  const auto quantizes = [&](size_t node) {
    return search_.role(node) == Role::Quantizes && !slicer_.is_constant(slicer_.node(node).outputs[0]);
  };
  for (auto node = group.nodes.rbegin(); node != group.nodes.rend(); ++node) {
    const int after = crossed[*node] + (quantizes(*node) && levels_[*node] != level ? 1 : 0);
    crossed[*node] = after;
    for (const std::string& name : slicer_.reads(*node)) {
      if (const auto from = slicer_.producer(name)) crossed[*from] = std::max(crossed[*from], after);
    }
  }
  group.nodes = slicer_.leading_to(ends, [&](size_t node, const std::string& through) {
    return in_reach(node, through) && (crossed[node] < 2 || search_.role(node) == Role::Dequantizes);
  });
  if (std::any_of(group.nodes.begin(), group.nodes.end(), quantizes)) group.share = kQuantizedShare;
  return group;
}

std::vector<Screen::Group> Screen::groups_in_phase(const Ends& ends, size_t phase) const {
  std::vector<Group> groups;
  for (auto [level, nodes] : ends) {
    if (level % depth_ != phase) continue;
    // A weight that is decoded is as large as it is dull, and its reader's group holds it.
    std::erase_if(nodes, [&](size_t node) {
      const bool reads_weights =
          std::all_of(slicer_.reads(node).begin(), slicer_.reads(node).end(),
                      [&](const std::string& name) { return slicer_.initializer(name) != nullptr; });
      return search_.has_blamed(node) || (reads_weights && level > 0);
    });
    if (nodes.empty()) continue;
    Group group = group_ending_in(nodes);
    if (group.nodes.size() > 1 || context_.runtime->can_disable_optimization()) groups.push_back(std::move(group));
  }
  return groups;
}

void Screen::drop_repeats(Ends& ends) {
  std::vector<Group> repeats;
  std::erase_if(ends, [&](const auto& end) {
    Group group = group_ending_in(end.second);
    if (!likeness_->repeats(group.nodes, values_)) return false;
    repeats.push_back(std::move(group));
    return true;
  });
  if (!repeats.empty()) give_up(repeats, Reason::Sampled, kLikeAnotherLayer);
}

// Two sessions of a node with huge weights would take twice their memory.
bool Screen::runs_ahead() const {
  constexpr size_t kQuickBytes = size_t{8} << 20;  // With less than these, a load takes a few milliseconds.
  constexpr size_t kQuickNodes = 100;
  return (pending_bytes_ > kQuickBytes || pending_.size() > kQuickNodes) && pending_bytes_ < kSpanBytes &&
         thread_count() > 1 && context_.runtime->runs_ahead();
}

// Each phase holds about all of the pending nodes.
size_t Screen::phases_in_one_session() const {
  if (pending_.empty() || !context_.runtime->loads_slowly()) return 1;
  return std::clamp<size_t>(std::min(kSpanBytes / (pending_bytes_ + 1), kMostJoinedNodes / pending_.size()), 1, depth_);
}

void Screen::finish() {
  const Budget::Use use(context_.budget);
  Ends ends;
  for (const size_t node : pending_) ends[levels_[node]].push_back(node);
  context_.report.screened += std::ssize(pending_);
  if (likeness_) drop_repeats(ends);
  const size_t together = phases_in_one_session();
  if (together == 1) run_phases(ends, 0, depth_);
  for (size_t first = 0; together > 1 && first < depth_; first += together) {
    context_.tell("screen", added_, slicer_.size());
    const size_t end = std::min(first + together, depth_);
    std::vector<Group> groups;
    std::optional<RuntimeFailure> failure;
    if (!context_.budget.spent()) {
      for (size_t phase = first; phase < end; ++phase)
        std::ranges::move(groups_in_phase(ends, phase), std::back_inserter(groups));
      if (!groups.empty()) failure = attempt(groups, load(groups, Sharing::Nothing));
      if (!failure) continue;
    }
    // Apart, a node that fails is met in one group of a session, and is left out of the next.
    const size_t known = context_.report.findings.size();
    run_phases(ends, first, end);
    if (failure) note_if_unrepeated(*failure, groups, known);
  }
  pending_.clear();
  pending_bytes_ = 0;
  release();
}

// Keeps what the groups that are yet to come may read.
void Screen::release() {
  constexpr size_t kNone = std::numeric_limits<size_t>::max();
  std::vector<size_t> steps_away(added_, kNone);  // The fewest levels to a node that is yet to come.
  std::unordered_set<std::string_view> needed;
  for (size_t i = slicer_.size(); i-- > 0;) {
    const bool to_come = i >= added_;
    if (!to_come) {
      usable_[i] =
          usable_[i] && (steps_away[i] < depth_ || (steps_away[i] != kNone && search_.role(i) == Role::Dequantizes));
      if (!usable_[i]) continue;
      needed.insert(slicer_.node(i).outputs.begin(), slicer_.node(i).outputs.end());
    }
    for (const std::string& name : slicer_.reads(i)) {
      needed.insert(name);
      const auto from = slicer_.producer(name);
      if (from && *from < added_)
        steps_away[*from] = std::min(steps_away[*from], (to_come ? 0 : steps_away[i]) + levels_[*from] - levels_[i]);
    }
  }
  std::erase_if(values_, [&](const auto& entry) { return !needed.contains(entry.first); });
}

void Screen::give_up(std::span<const Group> groups, Reason kind, std::string reason) {
  Unjudged entry{kind, std::move(reason)};
  for (const Group& group : groups) {
    for (const size_t node : group.nodes) {
      if (levels_[node] != levels_[group.nodes.back()]) continue;
      entry.nodes.push_back(search_.path() + slicer_.node(node).label());
      if (kind != Reason::Sampled) --context_.report.screened;
    }
  }
  context_.report.add(std::move(entry));
}

// For groups that have been tried apart since they failed together, when the report had so many findings.
void Screen::note_if_unrepeated(const RuntimeFailure& failure, std::span<const Group> groups, size_t findings) {
  if (failure.kind() == "refused" || context_.report.findings.size() > findings) return;
  give_up(groups, Reason::Sampled,
          fmt::format("the runtime {} once in the screen for bad fusions: {}", failure.kind(), failure.what()));
}

// One session for each phase. The next one loads and runs while this one ends and is judged.
void Screen::run_phases(const Ends& ends, size_t first, size_t end) {
  const bool ahead = runs_ahead();
  std::vector<Group> expected;
  std::optional<Batch> next;
  for (size_t phase = first; phase < end; ++phase) {
    context_.tell("screen", added_, slicer_.size());
    const std::vector<Group> groups = groups_in_phase(ends, phase);
    std::optional<Batch> batch = std::exchange(next, std::nullopt);
    if (groups != expected) batch.reset();  // Some of their nodes have been blamed since.
    if (ahead && !context_.budget.spent()) {
      if (!batch && !groups.empty()) batch = load(groups, Sharing::Inputs, true);
      expected = phase + 1 < end ? groups_in_phase(ends, phase + 1) : std::vector<Group>();
      if (!expected.empty()) next = load(expected, Sharing::Inputs, true);
    }
    run(groups, std::move(batch));
  }
}

Screen::Batch Screen::load(std::span<const Group> groups, Sharing sharing, bool ahead) {
  Batch batch;
  for (const Group& group : groups) batch.parts.push_back(search_.cut(group.nodes, values_));
  Case all = joined(batch.parts, slicer_.model(), sharing);
  batch.feeds = std::move(all.feeds);
  try {
    batch.session =
        ahead ? context_.runtime->start(all.model, batch.feeds, true) : context_.runtime->prepare(all.model, {});
  } catch (const RuntimeFailure& failure) {
    batch.failure = failure;
  }
  return batch;
}

// Runs the groups and judges them, unless the runtime fails.
std::optional<RuntimeFailure> Screen::attempt(std::span<const Group> groups, Batch batch) {
  if (batch.failure) return batch.failure;
  std::vector<Value> got;
  try {
    got = std::exchange(batch.session, nullptr)->run(batch.feeds);
  } catch (const RuntimeFailure& failure) {
    return failure;
  }
  const std::vector<Case>& parts = batch.parts;
  auto next = got.begin();
  for (size_t k = 0; k < groups.size(); ++k) {
    const auto count = std::ssize(parts[k].model.graph.outputs);
    judge(groups[k], parts[k], {std::make_move_iterator(next), std::make_move_iterator(next + count)});
    next += count;
  }
  return std::nullopt;
}

void Screen::run(std::span<const Group> groups, std::optional<Batch> loaded) {
  if (groups.empty()) return;
  if (context_.budget.spent()) {
    context_.cut_short = true;
    return give_up(groups, Reason::Budget, "the budget ran out before the screen for bad fusions reached them");
  }
  const std::optional<RuntimeFailure> failure =
      attempt(groups, loaded ? std::move(*loaded) : load(groups, Sharing::Inputs));
  if (!failure) return;
  const bool refused = failure->kind() == "refused";
  if (groups.size() > 1 && (refused || !context_.budget.spent())) {
    const size_t known = context_.report.findings.size();
    run(groups.first(groups.size() / 2));
    run(groups.subspan(groups.size() / 2));
    note_if_unrepeated(*failure, groups, known);
  } else if (refused) {
    // The model itself loads, so refusing a part of it is no fault that its user meets.
    context_.unscreened = true;
    give_up(groups, Reason::Refused,
            fmt::format("the runtime refused their screen for bad fusions: {}", failure->what()));
  } else if (groups.size() > 1) {
    context_.report.findings.push_back(finding_of(*failure));
  } else {
    search_.narrow(groups[0].nodes, values_, finding_of(*failure));
  }
}

bool Screen::parts(const Group& group, const std::string& name, const Value& got) const {
  return needs_oracle(got, values_.at(name), group.share);
}

void Screen::judge(const Group& group, const Case& alone, const std::vector<Value>& got) {
  const std::vector<ValueInfo>& outputs = alone.model.graph.outputs;
  bool parted = false;
  bool same = true;
  for (size_t k = 0; k < got.size() && !parted; ++k) {
    parted = parts(group, outputs[k].name, got[k]);
    same &= identical(got[k], values_.at(outputs[k].name));
  }
  if (!parted && !same && group.share > 0) {
    give_up({&group, 1}, Reason::Sampled,
            fmt::format("fusions across their quantisers were screened only to {:.1f}%", 100 * group.share));
  }
  const auto is_blamed = [&](size_t node) { return search_.has_blamed(node); };
  if (!parted || std::any_of(group.nodes.begin(), group.nodes.end(), is_blamed)) return;
  if (context_.budget.spent()) {
    context_.cut_short = true;
    return give_up({&group, 1}, Reason::Budget, "the budget ran out before the screen for bad fusions reached them");
  }

  NodeSet nodes = group.nodes;
  Referee referee(alone, {.cleared = &context_.cleared});
  Outcome outcome = referee.judge(got);
  NodeSet loose = loose_nodes(referee.oracle(), nodes);
  const Judgement whole = outcome.gravest;
  const auto has_parted = [&](size_t k) { return parts(group, outputs[k].name, got[k]); };
  const bool harmless =
      whole.verdict == Verdict::Unchecked && is_harmless(of_some(outcome, has_parted), referee.oracle());
  std::string failure;
  // A step at its edge, or an open element, blinds what follows it. So the group is tried again without each in turn.
  while (!outcome.fails() && !outcome.is_tight() && !loose.empty()) {
    context_.cut_short |= context_.budget.spent();
    if (context_.cut_short) break;
    const NodeSet before = slicer_.leading_to({loose[0]}, [&](size_t node, const std::string&) {
      return std::binary_search(nodes.begin(), nodes.end(), node) &&
             !slicer_.is_constant(slicer_.node(node).outputs[0]);
    });
    std::erase_if(nodes, [&](size_t node) { return std::binary_search(before.begin(), before.end(), node); });
    const size_t level = levels_[group.nodes.back()];
    NodeSet ends;
    std::copy_if(nodes.begin(), nodes.end(), std::back_inserter(ends),
                 [&](size_t node) { return levels_[node] == level; });
    nodes = slicer_.leading_to(
        ends, [&](size_t node, const std::string&) { return std::binary_search(nodes.begin(), nodes.end(), node); });
    if (nodes.size() < 2) break;
    Trial trial(search_.cut(nodes, values_), *context_.runtime, &context_.cleared);
    outcome = trial.run({});
    failure = trial.failure();
    if (failure == "refused") {
      outcome = {};  // The whole group has been judged, if more loosely.
      break;
    }
    loose = loose_nodes(trial.referee().oracle(), nodes);
  }
  if (outcome.fails())
    return search_.narrow(nodes, values_, {.judgement = std::move(outcome.gravest), .failure = failure});
  if (whole.verdict != Verdict::Unchecked) return;
  give_up({&group, 1}, whole.kind, fmt::format("optimisation changes their results, but {}", whole.reason));
  if (harmless || std::exchange(told_unchecked_, true)) return;
  Finding finding{whole};
  finding.judgement.reason = fmt::format("optimisation changes this result, but {}", whole.reason);
  for (const size_t node : group.nodes) finding.nodes.push_back(node_info(slicer_, node, search_.path(), values_));
  context_.report.findings.push_back(std::move(finding));
}

}  // namespace lockstep
