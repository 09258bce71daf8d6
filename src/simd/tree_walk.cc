// Walks trees for eight rows abreast, or eight trees for one row. The lanes are scalar: a step is four loads, which
// ordinary registers do faster than gather instructions.

#include <algorithm>

#include "core/memory.h"
#include "core/shape.h"
#include "core/threads.h"
#include "simd/trees.h"

namespace lockstep::simd {
namespace {

constexpr int64_t kLanes = WalkedTrees<float>::kLanes;
// Each tree is fetched once per block of rows, so blocks should be large; but their keys should stay near the core.
constexpr int64_t kMostRowsPerBlock = 512;
constexpr int64_t kKeyBytesPerBlock = 64 << 10;
// Between two looks at which rows have arrived. A look costs about as much as a step.
constexpr uint32_t kStepsPerRound = 3;

template <class X>
class Walker {
 public:
  using Key = TreeKey<X>;
  using Node = typename WalkedTrees<X>::Node;

  static int64_t keys_per_tile(const WalkedTrees<X>& trees) {
    return (static_cast<int64_t>(trees.columns.size()) + 1) * kLanes;
  }

  Walker(const WalkedTrees<X>& trees, int64_t most_rows)
      : trees_(trees), tile_(keys_per_tile(trees)), keys_(ceil_div(most_rows, kLanes) * tile_ * sizeof(Key)) {}

  void add_block(const X* x, int64_t rows, int64_t features, double* sums) {
    // Spare lanes repeat the last row.
    for (int64_t r = 0; r < ceil_div(rows, kLanes) * kLanes; ++r) read_keys(x + std::min(r, rows - 1) * features, r);
    for (const auto& tree : trees_.trees) {
      finish(start(tree, rows));
      trees_.leaves.add(0, leaves_, rows, sums);
    }
  }

  void add_row(const X* x, double* sums) {
    read_keys(x, 0);
    const Node* nodes = trees_.nodes.data();
    const auto count = static_cast<int64_t>(trees_.trees.size());
    for (int64_t first = 0; first < count; first += kLanes) {
      size_t at[kLanes];
      for (int64_t lane = 0; lane < kLanes; ++lane) at[lane] = trees_.trees[std::min(first + lane, count - 1)].root;
      uint32_t steps = trees_.trees[first].usual_depth;
      for (uint32_t walking = 1; walking != 0; steps = 2) {
        descend(keys_.data<Key>(), at, steps, [](int64_t) { return 0; });
        walking = 0;
        for (const size_t node : at) walking |= nodes[node].column;
      }
      for (int64_t lane = 0; lane < std::min(kLanes, count - first); ++lane) {
        trees_.leaves.add(0, &nodes[at[lane]].threshold, 1, sums);
      }
    }
  }

 private:
  struct Straggler {
    uint32_t row;
    uint32_t node;
  };

  size_t key_offset(size_t row) const { return row / kLanes * tile_ + row % kLanes; }

  void read_keys(const X* x, int64_t row) {
    Key* key = keys_.data<Key>() + key_offset(row);
    *key = 0;
    for (const TreeColumn& column : trees_.columns) *(key += kLanes) = column.key(x);
  }

  template <class Offset>
  [[gnu::always_inline]] void descend(const Key* keys, size_t (&at)[kLanes], uint32_t steps,
                                      const Offset& offset) const {
    const Node* nodes = trees_.nodes.data();
    for (; steps > 0; --steps) {
#pragma GCC unroll 8
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        const Node& node = nodes[at[lane]];
        at[lane] = size_t{node.children} + ((keys + offset(lane))[node.column] > node.threshold ? 1 : 0);
      }
    }
  }

  // Notes where a row stands, and keeps it among the stragglers unless that is a leaf.
  [[gnu::always_inline]] void note(const Node* nodes, uint32_t row, size_t at, int64_t& count) {
    leaves_[row] = static_cast<uint32_t>(nodes[at].threshold);
    stragglers_[count] = {row, static_cast<uint32_t>(at)};
    count += nodes[at].column != 0 ? 1 : 0;
  }

  // Takes all rows to the tree's usual depth, and returns how many have further to go.
  [[gnu::noinline]] int64_t start(const typename WalkedTrees<X>::Tree tree, int64_t rows) {
    const Node* nodes = trees_.nodes.data();
    int64_t count = 0;
    for (int64_t first = 0; first < rows; first += kLanes) {
      size_t at[kLanes];
      std::fill_n(at, kLanes, tree.root);
      descend(keys_.data<Key>() + key_offset(first), at, tree.usual_depth, [](int64_t lane) { return lane; });
#pragma GCC unroll 8
      for (int64_t lane = 0; lane < kLanes; ++lane) note(nodes, first + lane, at[lane], count);
    }
    return count;
  }

  // Walks on with the stragglers alone, so that a few deep leaves do not hold up every row.
  [[gnu::noinline]] void finish(int64_t count) {
    const Node* nodes = trees_.nodes.data();
    while (count > 0) {
      // Spare lanes walk with row 0's keys from a leaf, which they never leave, and report to a spare row.
      const int64_t walking = std::exchange(count, 0);
      std::fill_n(stragglers_ + walking, kLanes, Straggler{kMostRowsPerBlock, 0});
      for (int64_t first = 0; first < walking; first += kLanes) {
        size_t at[kLanes];
        size_t offsets[kLanes];
        uint32_t rows[kLanes];
#pragma GCC unroll 8
        for (int64_t lane = 0; lane < kLanes; ++lane) {
          rows[lane] = stragglers_[first + lane].row;
          at[lane] = stragglers_[first + lane].node;
          offsets[lane] = key_offset(rows[lane] % kMostRowsPerBlock);
        }
        descend(keys_.data<Key>(), at, kStepsPerRound, [&offsets](int64_t lane) { return offsets[lane]; });
#pragma GCC unroll 8
        for (int64_t lane = 0; lane < kLanes; ++lane) note(nodes, rows[lane], at[lane], count);
      }
    }
  }

  const WalkedTrees<X>& trees_;
  int64_t tile_;
  Buffer keys_;
  uint32_t leaves_[kMostRowsPerBlock + 1];
  Straggler stragglers_[kMostRowsPerBlock + kLanes];
};

}  // namespace

template <class X>
void walk_trees(const WalkedTrees<X>& trees, const X* x, int64_t rows, int64_t features, double* sums) {
  const int64_t targets = trees.leaves.targets;
  const auto tile_bytes = static_cast<int64_t>(Walker<X>::keys_per_tile(trees) * sizeof(X));
  const int64_t block = std::clamp(kKeyBytesPerBlock / tile_bytes * kLanes, kLanes, kMostRowsPerBlock);
  const int64_t grain = ceil_div(grain_for(static_cast<int64_t>(trees.trees.size()) * 4), kLanes) * kLanes;
  parallel_for(rows, grain, [&](int64_t begin, int64_t end) {
    Walker<X> walker(trees, std::min(block, end - begin));
    for (int64_t count = 0; begin < end; begin += count) {
      count = end - begin < kLanes ? 1 : std::min(block, end - begin);
      if (count == 1) {
        walker.add_row(x + begin * features, sums + begin * targets);
      } else {
        walker.add_block(x + begin * features, count, features, sums + begin * targets);
      }
    }
  });
}

template void walk_trees(const WalkedTrees<float>&, const float*, int64_t, int64_t, double*);
template void walk_trees(const WalkedTrees<double>&, const double*, int64_t, int64_t, double*);

}  // namespace lockstep::simd
