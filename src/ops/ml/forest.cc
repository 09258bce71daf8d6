// Reads and checks the two encodings of a forest.

#include "ops/ml/forest.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/ml/attributes.h"

namespace lockstep::ml {
namespace {

using Link = Forest::Link;
using Test = Forest::Test;

// Keeps every index, in the packed layouts too, within 32 bits.
constexpr int64_t kMostEntries = 1 << 27;

std::span<const int64_t> parallel_list(const Node& node, const std::string& attribute, size_t length) {
  const auto list = integers(node, attribute);
  expect_length(attribute, list.size(), length);
  return list;
}

void expect_indexable(size_t count) {
  if (count > kMostEntries) unsupported("the trees have {} entries, past the limit of {}", count, kMostEntries);
}

// The attributes that both encodings have for each node.
class SplitLists {
 public:
  SplitLists(const Node& node, const std::string& thresholds, size_t count)
      : if_true(parallel_list(node, "nodes_truenodeids", count)),
        if_false(parallel_list(node, "nodes_falsenodeids", count)),
        features_(parallel_list(node, "nodes_featureids", count)),
        missing_(integers(node, "nodes_missing_value_tracks_true")),
        thresholds_(reals(node, thresholds)) {
    expect_indexable(count);
    expect_length(thresholds, thresholds_.size(), count);
    if (!missing_.empty()) expect_length("nodes_missing_value_tracks_true", missing_.size(), count);
  }

  Forest::Split& add_to(Forest& forest, size_t i, Test test, Link true_link, Link false_link) const {
    if (features_[i] < 0 || features_[i] >= INT32_MAX) fail("a node tests the feature {}", features_[i]);
    forest.features = std::max(forest.features, features_[i] + 1);
    forest.splits.push_back({.threshold = thresholds_[i],
                             .feature = static_cast<int32_t>(features_[i]),
                             .if_true = true_link,
                             .if_false = false_link,
                             .test = test,
                             .true_if_missing = !missing_.empty() && missing_[i] != 0});
    return forest.splits.back();
  }

  std::span<const int64_t> if_true, if_false;

 private:
  std::span<const int64_t> features_, missing_;
  std::vector<double> thresholds_;
};

// Strips off the splits that nothing leads to, over and over. What is left lies on a cycle, or below one.
void refuse_cycles(const Forest& forest) {
  std::vector<int32_t> parents(forest.splits.size());
  for (const Forest::Split& split : forest.splits) {
    for (const Link child : {split.if_true, split.if_false}) {
      if (child >= 0) ++parents[child];
    }
  }
  std::vector<Link> stripped;
  for (size_t i = 0; i < parents.size(); ++i) {
    if (parents[i] == 0) stripped.push_back(static_cast<Link>(i));
  }
  for (size_t i = 0; i < stripped.size(); ++i) {
    const Forest::Split& split = forest.splits[stripped[i]];
    for (const Link child : {split.if_true, split.if_false}) {
      if (child >= 0 && --parents[child] == 0) stripped.push_back(child);
    }
  }
  if (stripped.size() < parents.size()) fail("the nodes of a tree form a cycle");
}

// Nothing for a leaf. onnx-extended leaves out the prefix.
std::optional<Test> test_named(std::string_view mode) {
  if (mode == "LEAF") return std::nullopt;
  constexpr std::string_view kPrefix = "BRANCH_";
  constexpr std::string_view kNames[] = {"LEQ", "LT", "GTE", "GT", "EQ", "NEQ"};
  const auto* found = std::find(kNames, std::end(kNames), mode.substr(mode.starts_with(kPrefix) ? kPrefix.size() : 0));
  if (found == std::end(kNames)) fail("nodes_modes holds the unknown mode '{}'", mode);
  return static_cast<Test>(found - kNames);
}

// The standard has a list of strings, and onnx-extended one string with commas.
std::vector<std::optional<Test>> read_modes(const Node& node) {
  std::vector<std::optional<Test>> tests;
  const Attribute* modes = node.find("nodes_modes");
  if (modes == nullptr) return tests;
  for (std::string_view text : modes->strings) {
    while (!text.empty()) {
      const size_t comma = modes->kind == Attribute::Kind::String ? text.find(',') : std::string_view::npos;
      tests.push_back(test_named(text.substr(0, comma)));
      text.remove_prefix(comma == std::string_view::npos ? text.size() : comma + 1);
    }
  }
  return tests;
}

// Finds a node's position in the lists from its tree and its id.
class NodeIndex {
 public:
  explicit NodeIndex(const Node& node)
      : trees(integers(node, "nodes_treeids")), ids(parallel_list(node, "nodes_nodeids", trees.size())) {
    order_.resize(trees.size());
    std::iota(order_.begin(), order_.end(), 0);
    const auto before = [this](uint32_t a, uint32_t b) { return key(a) < key(b); };
    if (!std::is_sorted(order_.begin(), order_.end(), before)) std::sort(order_.begin(), order_.end(), before);
    for (size_t i = 1; i < order_.size(); ++i) {
      if (!before(order_[i - 1], order_[i])) fail("tree {} has two nodes {}", trees[order_[i]], ids[order_[i]]);
    }
  }

  // Ids nearly always count up within a tree, so any `neighbour` in it tells where to look.
  size_t find(int64_t tree, int64_t id, size_t neighbour) const {
    const std::pair wanted(tree, id);
    if (neighbour < ids.size()) {
      const size_t guess = neighbour + static_cast<size_t>(id) - static_cast<size_t>(ids[neighbour]);
      if (guess < ids.size() && key(guess) == wanted) return guess;
    }
    const auto found = std::partition_point(order_.begin(), order_.end(), [&](uint32_t i) { return key(i) < wanted; });
    if (found == order_.end() || key(*found) != wanted) fail("tree {} has no node {}", tree, id);
    return *found;
  }

  // The position of each tree's root: the first in the lists of its nodes that have no parent.
  std::vector<size_t> roots(const std::vector<bool>& has_parent) const {
    std::vector<size_t> found;
    for (const size_t i : order_) {
      if (has_parent[i]) continue;
      if (found.empty() || trees[found.back()] != trees[i]) found.push_back(i);
      found.back() = std::min(found.back(), i);
    }
    return found;
  }

  std::span<const int64_t> trees, ids;

 private:
  std::pair<int64_t, int64_t> key(size_t i) const { return {trees[i], ids[i]}; }

  std::vector<uint32_t> order_;
};

void read_votes(const Node& node, const std::string& prefix, const NodeIndex& index, const std::vector<Link>& links,
                Forest& forest) {
  const auto targets = integers(node, prefix + "_ids");
  const auto trees = parallel_list(node, prefix + "_treeids", targets.size());
  const auto ids = parallel_list(node, prefix + "_nodeids", targets.size());
  const std::vector<double> weights = reals(node, prefix + "_weights");
  expect_length(prefix + "_weights", weights.size(), targets.size());
  expect_indexable(targets.size());

  // A counting sort by leaf. No row ends at a split, so the votes that old exporters put there are dropped.
  std::vector<uint32_t>& starts = forest.vote_starts;
  starts.assign(links.size() - forest.splits.size() + 1, 0);
  std::vector<Link> voters(targets.size());
  for (size_t i = 0, position = 0; i < targets.size(); ++i) {
    position = index.find(trees[i], ids[i], position);
    voters[i] = links[position];
    if (voters[i] < 0) ++starts[~voters[i]];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  forest.votes.resize(starts.back());
  for (size_t i = targets.size(); i-- > 0;) {
    if (voters[i] < 0) forest.votes[--starts[~voters[i]]] = {targets[i], weights[i]};
  }
}

// The sets are delimited by NaN.
std::vector<std::vector<double>> read_sets(const Node& node) {
  std::vector<std::vector<double>> sets;
  bool open = false;
  for (const double value : reals(node, "membership_values")) {
    if (!open) sets.emplace_back();
    open = !std::isnan(value);
    if (open) sets.back().push_back(value);
  }
  for (std::vector<double>& set : sets) {
    std::sort(set.begin(), set.end());
    set.erase(std::unique(set.begin(), set.end()), set.end());
  }
  return sets;
}

}  // namespace

size_t Forest::leaf_for(Link root, const long double* row) const {
  const auto passes = [this](const Split& split, long double x) {
    if (std::isnan(x)) return split.true_if_missing;
    switch (split.test) {
      case Test::AtMost: return x <= split.threshold;
      case Test::Below: return x < split.threshold;
      case Test::AtLeast: return x >= split.threshold;
      case Test::Above: return x > split.threshold;
      case Test::Equal: return x == split.threshold;
      case Test::Unequal: return x != split.threshold;
      default: return std::binary_search(sets[split.set].begin(), sets[split.set].end(), x);
    }
  };
  Link at = root;
  while (at >= 0) at = passes(splits[at], row[splits[at].feature]) ? splits[at].if_true : splits[at].if_false;
  return ~at;
}

Forest read_forest_by_ids(const Node& node, const std::string& vote_prefix) {
  const NodeIndex index(node);
  const size_t count = index.ids.size();
  const SplitLists lists(node, "nodes_values", count);
  const std::vector<std::optional<Test>> tests = read_modes(node);
  expect_length("nodes_modes", tests.size(), count);

  std::vector<Link> links;
  links.reserve(count);
  Link splits = 0;
  Link leaves = 0;
  for (const std::optional<Test>& test : tests) links.push_back(test ? splits++ : ~leaves++);

  Forest forest;
  forest.splits.reserve(splits);
  std::vector<bool> has_parent(count);
  for (size_t i = 0; i < count; ++i) {
    const auto child = [&](int64_t id) {
      const size_t position = index.find(index.trees[i], id, i);
      has_parent[position] = true;
      return links[position];
    };
    if (const auto test = tests[i]) lists.add_to(forest, i, *test, child(lists.if_true[i]), child(lists.if_false[i]));
  }
  refuse_cycles(forest);
  for (const size_t position : index.roots(has_parent)) forest.roots.push_back(links[position]);
  read_votes(node, vote_prefix, index, links, forest);
  return forest;
}

Forest read_forest_by_positions(const Node& node) {
  Forest forest;
  const std::vector<double> weights = reals(node, "leaf_weights");
  const auto targets = parallel_list(node, "leaf_targetids", weights.size());
  expect_indexable(weights.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    forest.votes.push_back({targets[i], weights[i]});
    forest.vote_starts.push_back(i + 1);
  }

  const Dims modes = node.attr<Tensor>("nodes_modes").to_dims();
  const SplitLists lists(node, "nodes_splits", modes.size());
  const auto true_is_leaf = parallel_list(node, "nodes_trueleafs", modes.size());
  const auto false_is_leaf = parallel_list(node, "nodes_falseleafs", modes.size());
  const auto link = [&](int64_t index, bool leaf) {
    const size_t count = leaf ? weights.size() : modes.size();
    if (static_cast<size_t>(index) >= count) fail("there is no {} {} among {}", leaf ? "leaf" : "node", index, count);
    return static_cast<Link>(leaf ? ~index : index);
  };
  int32_t members = 0;
  for (size_t i = 0; i < modes.size(); ++i) {
    if (modes[i] < 0 || modes[i] > static_cast<int>(Test::Member)) {
      fail("nodes_modes holds the unknown mode {}", modes[i]);
    }
    Forest::Split& split =
        lists.add_to(forest, i, static_cast<Test>(modes[i]), link(lists.if_true[i], true_is_leaf[i] != 0),
                     link(lists.if_false[i], false_is_leaf[i] != 0));
    if (split.test == Test::Member) split.set = members++;
  }
  forest.sets = read_sets(node);
  if (forest.sets.size() < static_cast<size_t>(members)) {
    fail("{} nodes test membership, but membership_values has {} sets", members, forest.sets.size());
  }
  refuse_cycles(forest);
  for (const int64_t root : integers(node, "tree_roots")) forest.roots.push_back(link(root, false));
  return forest;
}

}  // namespace lockstep::ml
