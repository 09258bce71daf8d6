// Lowers a forest's seven kinds of test to the one that the fast layouts have.

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "ops/ml/forest.h"

namespace lockstep::ml {
namespace {

using Test = Forest::Test;

// A test as a function of the key: its outcome flips above each cut.
template <class X>
struct Cuts {
  using Key = simd::TreeKey<X>;

  std::vector<Key> keys;  // Ascending, and never empty.
  bool lowest_outcome = false;
  bool missing_is_high = false;

  // A threshold may lie between two values of X, and is never rounded to the wrong side of either.
  static Key last_at_most(double threshold) {
    const auto near = static_cast<X>(threshold);
    return simd::tree_key(near) - (near > threshold ? 1 : 0);
  }
  static Key last_below(double threshold) {
    const auto near = static_cast<X>(threshold);
    return simd::tree_key(near) - (near >= threshold ? 1 : 0);
  }

  void assign(const Forest& forest, const Forest::Split& split) {
    const Test test = split.test;
    keys.clear();
    if (test == Test::Member) {
      for (const double member : forest.sets[split.set]) add_point(member);
    } else if (!std::isnan(split.threshold)) {
      if (test == Test::Equal || test == Test::Unequal) add_point(split.threshold);
      if (test == Test::AtMost || test == Test::Above) keys.push_back(last_at_most(split.threshold));
      if (test == Test::Below || test == Test::AtLeast) keys.push_back(last_below(split.threshold));
    }
    lowest_outcome = test == Test::Unequal || (!keys.empty() && (test == Test::AtMost || test == Test::Below));

    // NaN takes the end of the keys that has its outcome. If neither has, one more cut parts it from the numbers.
    constexpr Key kHighest = std::numeric_limits<Key>::max();
    missing_is_high = split.true_if_missing != lowest_outcome;
    if (missing_is_high && keys.size() % 2 == 0) keys.push_back(kHighest - 1);
    if (keys.empty()) keys.push_back(kHighest);
  }

  void add_point(double value) {
    if (static_cast<X>(value) == value) keys.insert(keys.end(), {last_below(value), last_at_most(value)});
  }
};

// Lays each tree out level by level, so that its busiest nodes share cache lines.
template <class X>
class WalkBuilder {
 public:
  WalkBuilder(const Forest& forest, simd::WalkedTrees<X>& out)
      : forest_(forest), out_(out), placed_(forest.splits.size()) {
    out.nodes.reserve(forest.splits.size() * 2 + forest.roots.size() + 1);
  }

  void add_tree(Forest::Link root) {
    queue_.assign({{root, new_nodes(1), 0}});
    uint64_t ends = 0;
    uint64_t total_depth = 0;
    uint32_t deepest = 0;
    for (size_t i = 0; i < queue_.size(); ++i) {
      const Pending next = queue_[i];
      if (next.link >= 0 && placed_[next.link] == 0) {
        place_split(next);
        continue;
      }
      // A shared subtree costs one node: a copy of its root, which leads to the same children.
      out_.nodes[next.slot] = next.link >= 0 ? out_.nodes[placed_[next.link]]
                                             : Node{0, next.slot, static_cast<simd::TreeKey<X>>(~next.link)};
      ++ends;
      total_depth += next.depth;
      deepest = std::max(deepest, next.depth);
    }
    // A second round is not worth starting for the last few levels.
    const auto mean = static_cast<uint32_t>((total_depth + ends - 1) / ends);
    out_.trees.push_back({queue_[0].slot, deepest <= mean + 2 ? deepest : std::min(mean, kLongestBlindWalk)});
  }

 private:
  using Node = typename simd::WalkedTrees<X>::Node;
  struct Pending {
    Forest::Link link;
    uint32_t slot;
    uint32_t depth;
  };
  // In a tree like a long chain, the mean leaf is far deeper than most rows go.
  static constexpr uint32_t kLongestBlindWalk = 16;

  uint32_t new_nodes(size_t count) {
    if (out_.nodes.size() + count > UINT32_MAX) unsupported("the trees have too many nodes");
    out_.nodes.resize(out_.nodes.size() + count);
    return out_.nodes.size() - count;
  }

  void place_split(const Pending& pending) {
    const Forest::Split& split = forest_.splits[pending.link];
    placed_[pending.link] = pending.slot;
    cuts_.assign(forest_, split);
    const auto [entry, is_new] =
        columns_.try_emplace(int64_t{split.feature} * 2 + cuts_.missing_is_high, out_.columns.size() + 1);
    if (is_new) out_.columns.push_back({split.feature, cuts_.missing_is_high});
    place_search(split, entry->second * simd::WalkedTrees<X>::kLanes, 0, cuts_.keys.size(), pending);
  }

  // A binary search among the cuts from `first` up to `last`. Most tests have one.
  void place_search(const Forest::Split& split, uint32_t column, size_t first, size_t last, Pending at) {
    if (first == last) {
      at.link = cuts_.lowest_outcome == (first % 2 == 0) ? split.if_true : split.if_false;
      queue_.push_back(at);
      return;
    }
    const size_t middle = (first + last) / 2;
    const uint32_t children = new_nodes(2);
    out_.nodes[at.slot] = {column, children, cuts_.keys[middle]};
    place_search(split, column, first, middle, {0, children, at.depth + 1});
    place_search(split, column, middle + 1, last, {0, children + 1, at.depth + 1});
  }

  const Forest& forest_;
  simd::WalkedTrees<X>& out_;
  std::vector<uint32_t> placed_;  // Each split's node, or 0.
  std::unordered_map<int64_t, uint32_t> columns_;
  std::vector<Pending> queue_;
  Cuts<X> cuts_;
};

std::optional<simd::LeafTable> dense_leaves(const Forest& forest, int64_t targets) {
  simd::LeafTable table{targets};
  const size_t count = forest.leaf_count();
  for (size_t leaf = 0; leaf < count; ++leaf) {
    int64_t first = targets - 1;
    for (const Forest::Vote& vote : forest.votes_of(leaf)) first = std::min(first, vote.target);
    for (const Forest::Vote& vote : forest.votes_of(leaf)) table.width = std::max(table.width, vote.target - first + 1);
    table.first_targets.push_back(first);
  }
  // Padding with zeros may cost a few times the memory of the votes, but not its square.
  if (count * table.width > 16 * (forest.votes.size() + count)) return std::nullopt;
  table.weights.resize(count * table.width);
  for (size_t leaf = 0; leaf < count; ++leaf) {
    const int64_t first = table.first_targets[leaf] =
        std::min<int64_t>(table.first_targets[leaf], targets - table.width);
    for (const Forest::Vote& vote : forest.votes_of(leaf)) {
      table.weights[leaf * table.width + vote.target - first] += vote.weight;
    }
  }
  return table;
}

}  // namespace

template <class X>
std::optional<PackedForest<X>> PackedForest<X>::of(const Forest& forest, int64_t targets) {
  std::optional<simd::LeafTable> leaves = dense_leaves(forest, targets);
  if (!leaves) return std::nullopt;
  PackedForest packed;
  packed.walked_.leaves = std::move(*leaves);
  WalkBuilder<X> builder(forest, packed.walked_);
  for (const Forest::Link root : forest.roots) builder.add_tree(root);
  packed.swept_ = simd::lay_out_for_sweeping(packed.walked_);
  return packed;
}

template <class X>
void PackedForest<X>::add_votes(const X* x, int64_t rows, int64_t features, double* sums) const {
  if (swept_ && rows >= simd::kFewestRowsToSweep) return simd::sweep_trees(*swept_, x, rows, features, sums);
  simd::walk_trees(walked_, x, rows, features, sums);
}

template class PackedForest<float>;
template class PackedForest<double>;

}  // namespace lockstep::ml
