// Lays out small trees for sweeping.

#include <algorithm>
#include <cmath>

#include "simd/trees.h"

namespace lockstep::simd {
namespace {

constexpr uint32_t kMostLeaves = 256;  // A byte numbers them.

// Cycles per row, as measured with AVX2. Only their ratios matter.
constexpr double kCyclesPerStep = 1.6;  // Of a walk, or of a binary search.
constexpr double kCyclesPerSweptNode = 0.04;
constexpr double kCyclesPerPlane = 0.5;

template <class X>
class SweepBuilder {
 public:
  using Swept = SweptTrees<X>;

  explicit SweepBuilder(const WalkedTrees<X>& source) : source_(source) {}

  std::optional<Swept> build() && {
    for (const auto& tree : source_.trees) {
      first_node_ = origins_.size();
      leaf_count_ = 0;
      if (!add_subtree(tree.root)) return std::nullopt;
      swept_.tree_ends.push_back(origins_.size());
    }
    rank_thresholds();
    if (!pays()) return std::nullopt;
    copy_leaves();
    return std::move(swept_);
  }

 private:
  static size_t column_of(const typename WalkedTrees<X>::Node& node) {
    return node.column / WalkedTrees<X>::kLanes - 1;
  }

  // Returns false once the tree proves too large, which also bounds the recursion.
  bool add_subtree(uint32_t at) {
    const auto& node = source_.nodes[at];
    if (node.column == 0) {
      leaves_.push_back(node.threshold);
      ++leaf_count_;
      return true;
    }
    const size_t index = origins_.size();
    if (index - first_node_ + 1 >= kMostLeaves) return false;
    origins_.push_back(at);
    swept_.nodes.push_back({.from = static_cast<uint8_t>(leaf_count_)});
    if (!add_subtree(node.children)) return false;
    swept_.nodes[index].to = static_cast<uint8_t>(leaf_count_);
    return add_subtree(node.children + 1);
  }

  void rank_thresholds() {
    for (const TreeColumn& column : source_.columns) swept_.columns.push_back({column, {}});
    for (const uint32_t at : origins_) {
      swept_.columns[column_of(source_.nodes[at])].thresholds.push_back(source_.nodes[at].threshold);
    }
    std::vector<uint32_t> first_planes;
    for (auto& column : swept_.columns) {
      auto& thresholds = column.thresholds;
      std::sort(thresholds.begin(), thresholds.end());
      thresholds.erase(std::unique(thresholds.begin(), thresholds.end()), thresholds.end());
      first_planes.push_back(swept_.planes);
      swept_.planes += (thresholds.size() + Swept::kRanksPerPlane - 1) / Swept::kRanksPerPlane;
    }
    for (size_t i = 0; i < origins_.size(); ++i) {
      const auto& node = source_.nodes[origins_[i]];
      const auto& thresholds = swept_.columns[column_of(node)].thresholds;
      const auto rank = std::lower_bound(thresholds.begin(), thresholds.end(), node.threshold) - thresholds.begin();
      swept_.nodes[i].plane = first_planes[column_of(node)] + rank / Swept::kRanksPerPlane;
      swept_.nodes[i].rank = static_cast<int8_t>(rank % Swept::kRanksPerPlane - 128);
    }
    std::erase_if(swept_.columns, [](const auto& column) { return column.thresholds.empty(); });
  }

  bool pays() const {
    double walking = 0;
    for (const auto& tree : source_.trees) walking += (tree.usual_depth + 1) * kCyclesPerStep;
    double sweeping = static_cast<double>(origins_.size()) * kCyclesPerSweptNode + swept_.planes * kCyclesPerPlane;
    for (const auto& column : swept_.columns) sweeping += std::bit_width(column.thresholds.size()) * kCyclesPerStep;
    return sweeping < walking;
  }

  void copy_leaves() {
    const LeafTable& from = source_.leaves;
    LeafTable& to = swept_.leaves = {from.targets, from.width};
    for (const int64_t leaf : leaves_) {
      to.first_targets.push_back(from.first_targets[leaf]);
      const auto weights = from.weights.begin() + leaf * from.width;
      to.weights.insert(to.weights.end(), weights, weights + from.width);
    }
  }

  const WalkedTrees<X>& source_;
  Swept swept_;
  std::vector<uint32_t> origins_;  // The walked node behind each swept one.
  std::vector<uint32_t> leaves_;
  size_t first_node_ = 0;
  uint32_t leaf_count_ = 0;
};

}  // namespace

template <class X>
std::optional<SweptTrees<X>> lay_out_for_sweeping(const WalkedTrees<X>& trees) {
  return SweepBuilder<X>(trees).build();
}

template std::optional<SweptTrees<float>> lay_out_for_sweeping(const WalkedTrees<float>&);
template std::optional<SweptTrees<double>> lay_out_for_sweeping(const WalkedTrees<double>&);

}  // namespace lockstep::simd
