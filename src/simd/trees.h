// Sums over ensembles of decision trees, with no branch that depends on the data.
//
// Features are first turned into integer keys of the same order, so that every node asks the same question: is the key
// above the threshold? Each row's leaves are added in the order of the trees, whichever path computes them, so the
// result depends neither on the batch nor on the thread count.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <vector>

namespace lockstep::simd {

template <class X>
using TreeKey = std::conditional_t<sizeof(X) == 4, uint32_t, uint64_t>;

// Keys compare as their numbers do. No number has the key 0 or the largest key: those are left for NaN.
template <class X>
TreeKey<X> tree_key(X x) {
  using Key = TreeKey<X>;
  constexpr int kSign = sizeof(Key) * 8 - 1;
  const auto bits = std::bit_cast<Key>(x + X{0});  // The sum makes both zeros positive.
  return bits ^ ((Key{0} - (bits >> kSign)) | (Key{1} << kSign));
}

// One way to read a feature. Nodes that send NaN to different sides read different columns.
struct TreeColumn {
  int32_t feature;
  bool missing_is_high;

  template <class X>
  TreeKey<X> key(const X* row) const {
    const X x = row[feature];
    const TreeKey<X> missing = missing_is_high ? ~TreeKey<X>{0} : 0;
    return x != x ? missing : tree_key(x);
  }
};

// Each leaf adds `width` weights to consecutive targets, from its first target on.
struct LeafTable {
  int64_t targets = 1;
  int64_t width = 1;
  std::vector<uint32_t> first_targets;
  std::vector<double> weights;

  // Adds the leaf `offset + leaves[r]` to row r of `sums`.
  template <class Index>
  void add(size_t offset, const Index* __restrict leaves, int64_t rows, double* __restrict sums) const {
    const double* weight = weights.data() + offset * width;
    const uint32_t* first = first_targets.data() + offset;
    if (targets == 1) {
#pragma GCC unroll 4
      for (int64_t r = 0; r < rows; ++r) sums[r] += weight[leaves[r]];
    } else if (width == 1) {
      for (int64_t r = 0; r < rows; ++r) sums[r * targets + first[leaves[r]]] += weight[leaves[r]];
    } else {
      for (int64_t r = 0; r < rows; ++r) {
        double* __restrict to = sums + r * targets + (width == targets ? 0 : first[leaves[r]]);
        const double* __restrict from = weight + leaves[r] * width;
        for (int64_t j = 0; j < width; ++j) to[j] += from[j];
      }
    }
  }
};

// Trees of any size, to be walked from the root for several rows abreast.
template <class X>
struct WalkedTrees {
  // The keys of this many rows lie side by side. Their walks overlap, which hides the latency of the loads.
  static constexpr uint32_t kLanes = 8;

  // A row moves on to the node `children`, or to the one after it if its key is above the threshold. A leaf reads a
  // column of zeros and is its own child, so rows stay there; its threshold is its index in the leaf table.
  struct Node {
    uint32_t column;  // kLanes * (1 + the index in `columns`), or 0 in a leaf.
    uint32_t children;
    TreeKey<X> threshold;
  };
  struct Tree {
    uint32_t root;
    uint32_t usual_depth;  // The steps to take before looking whether a row has arrived. Any value is correct.
  };

  std::vector<TreeColumn> columns;
  std::vector<Node> nodes{Node{}};  // Node 0 is a leaf of no tree, where idle lanes rest.
  std::vector<Tree> trees;
  LeafTable leaves;
};

// Trees of at most 256 leaves. A key shrinks to its rank among the thresholds, in bytes, and then testing every node
// for a whole vector of rows is faster than following each row's own path.
template <class X>
struct SweptTrees {
  // A column's ranks fill one plane of bytes for every kRanksPerPlane of its thresholds.
  static constexpr uint32_t kRanksPerPlane = 255;

  struct Column {
    TreeColumn source;
    std::vector<TreeKey<X>> thresholds;  // Ascending, and never empty.
  };
  // Leaves are numbered from the low side, and a row is known by the lowest leaf that it can still reach. Nodes come in
  // preorder: each moves the rows at `from` whose rank is above its own on to `to`.
  struct Node {
    uint32_t plane;
    int8_t rank;  // Less 128, since AVX2 compares only signed bytes.
    uint8_t from;
    uint8_t to;
  };

  std::vector<Column> columns;
  uint32_t planes = 0;
  std::vector<Node> nodes;
  std::vector<uint32_t> tree_ends;  // In `nodes`. A tree has one leaf more than it has nodes.
  LeafTable leaves;
};

// The same trees laid out for sweeping, if they are small enough, and if that would be faster on a large batch.
template <class X>
std::optional<SweptTrees<X>> lay_out_for_sweeping(const WalkedTrees<X>& trees);

// Both add every tree's leaf to `sums`, which is [rows, targets]. `x` is [rows, features].
template <class X>
void walk_trees(const WalkedTrees<X>& trees, const X* x, int64_t rows, int64_t features, double* sums);
template <class X>
void sweep_trees(const SweptTrees<X>& trees, const X* x, int64_t rows, int64_t features, double* sums);

// With fewer rows than this, most lanes of a sweep would be idle.
inline constexpr int64_t kFewestRowsToSweep = 48;

}  // namespace lockstep::simd
