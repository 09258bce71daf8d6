// An ensemble of decision trees, as the tree operators describe one.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "model/graph.h"
#include "simd/trees.h"

namespace lockstep::ml {

// Every link is in range and no path is cyclic. Subtrees may be shared.
struct Forest {
  // Numbered as in TreeEnsemble.
  enum class Test : uint8_t { AtMost, Below, AtLeast, Above, Equal, Unequal, Member };
  // The index of a split, or the complement of that of a leaf.
  using Link = int32_t;

  struct Split {
    double threshold = 0;
    int32_t feature = 0;
    Link if_true = 0;
    Link if_false = 0;
    int32_t set = 0;  // For Member.
    Test test = Test::AtMost;
    bool true_if_missing = false;
  };
  struct Vote {
    int64_t target;
    double weight;
  };

  std::vector<Link> roots;
  std::vector<Split> splits;
  std::vector<std::vector<double>> sets;  // Each ascending.
  std::vector<Vote> votes;                // By leaf.
  std::vector<uint32_t> vote_starts{0};   // One more than there are leaves.
  int64_t features = 0;                   // The fewest that a row must have.

  size_t leaf_count() const { return vote_starts.size() - 1; }
  std::span<const Vote> votes_of(size_t leaf) const {
    return {votes.data() + vote_starts[leaf], votes.data() + vote_starts[leaf + 1]};
  }
  // The plain walk. A long double holds every input type exactly, int64 included.
  size_t leaf_for(Link root, const long double* row) const;
};

// From the attributes of TreeEnsembleRegressor, whose votes have the prefix "target", or TreeEnsembleClassifier
// ("class").
Forest read_forest_by_ids(const Node& node, const std::string& vote_prefix);
// From those of TreeEnsemble.
Forest read_forest_by_positions(const Node& node);

// A forest laid out to sum its votes quickly, for inputs of one type.
template <class X>
class PackedForest {
 public:
  // Nothing if the votes are too scattered for a dense table of leaves.
  static std::optional<PackedForest> of(const Forest& forest, int64_t targets);
  // Adds to `sums`, which is [rows, targets].
  void add_votes(const X* x, int64_t rows, int64_t features, double* sums) const;

 private:
  simd::WalkedTrees<X> walked_;
  std::optional<simd::SweptTrees<X>> swept_;
};

}  // namespace lockstep::ml
