// Tests every node of a small tree for whole vectors of rows, one byte per row.

#include <algorithm>

#include "core/memory.h"
#include "core/shape.h"
#include "core/threads.h"
#include "simd/trees.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/tree_sweep.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Four vectors of the widest target. They share the broadcasts of a node, and keep four chains of blends in flight.
constexpr int64_t kRowsPerBlock = 256;

// Counts the thresholds below each row's key, by binary searches that run eight abreast. It may write up to seven ranks
// past the last row.
template <class X>
HWY_INLINE void rank_column(const typename SweptTrees<X>::Column& column, const X* x, int64_t rows, int64_t features,
                            int32_t* ranks) {
  constexpr int64_t kAbreast = 8;
  TreeKey<X> keys[kRowsPerBlock];
  const TreeColumn source = column.source;
  for (int64_t r = 0; r < rows; ++r) keys[r] = source.key(x + r * features);
  std::fill(keys + rows, keys + ceil_div(rows, kAbreast) * kAbreast, 0);
  const TreeKey<X>* thresholds = column.thresholds.data();
  for (int64_t first = 0; first < rows; first += kAbreast) {
    size_t low[kAbreast] = {};
    for (size_t span = column.thresholds.size(); span > 1; span -= span / 2) {
#pragma GCC unroll 8
      for (int64_t lane = 0; lane < kAbreast; ++lane) {
        const size_t middle = low[lane] + span / 2;
        low[lane] = thresholds[middle] < keys[first + lane] ? middle : low[lane];
      }
    }
#pragma GCC unroll 8
    for (int64_t lane = 0; lane < kAbreast; ++lane) {
      ranks[first + lane] = static_cast<int32_t>(low[lane]) + (thresholds[low[lane]] < keys[first + lane] ? 1 : 0);
    }
  }
}

template <class X>
HWY_NOINLINE void fill_planes(const SweptTrees<X>& trees, const X* x, int64_t rows, int64_t features,
                              int8_t* HWY_RESTRICT plane) {
  constexpr int32_t kRanks = SweptTrees<X>::kRanksPerPlane;
  int32_t ranks[kRowsPerBlock] = {};
  for (const auto& column : trees.columns) {
    rank_column<X>(column, x, rows, features, ranks);
    const auto count = static_cast<int32_t>(column.thresholds.size());
    for (int32_t lowest = 0; lowest < count; lowest += kRanks, plane += kRowsPerBlock) {
      for (int64_t r = 0; r < kRowsPerBlock; ++r) {
        plane[r] = static_cast<int8_t>(std::min(std::max(ranks[r] - lowest, 0), kRanks) - 128);
      }
    }
  }
}

template <class Node>
HWY_INLINE void find_leaves(const Node* begin, const Node* end, const int8_t* planes, int64_t rows, uint8_t* leaves) {
  const hn::CappedTag<int8_t, kRowsPerBlock / 4> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  for (int64_t first = 0; first < rows; first += 4 * lanes) {
    auto at0 = hn::Zero(d), at1 = at0, at2 = at0, at3 = at0;
    for (const Node* node = begin; node != end; ++node) {
      const int8_t* ranks = planes + node->plane * kRowsPerBlock + first;
      const auto rank = hn::Set(d, node->rank);
      const auto from = hn::Set(d, static_cast<int8_t>(node->from));
      const auto to = hn::Set(d, static_cast<int8_t>(node->to));
      at0 = hn::IfThenElse(hn::And(hn::Eq(at0, from), hn::Gt(hn::Load(d, ranks), rank)), to, at0);
      at1 = hn::IfThenElse(hn::And(hn::Eq(at1, from), hn::Gt(hn::Load(d, ranks + lanes), rank)), to, at1);
      at2 = hn::IfThenElse(hn::And(hn::Eq(at2, from), hn::Gt(hn::Load(d, ranks + 2 * lanes), rank)), to, at2);
      at3 = hn::IfThenElse(hn::And(hn::Eq(at3, from), hn::Gt(hn::Load(d, ranks + 3 * lanes), rank)), to, at3);
    }
    auto* out = reinterpret_cast<int8_t*>(leaves + first);
    hn::Store(at0, d, out);
    hn::Store(at1, d, out + lanes);
    hn::Store(at2, d, out + 2 * lanes);
    hn::Store(at3, d, out + 3 * lanes);
  }
}

template <class X>
void sweep(const SweptTrees<X>& trees, const X* x, int64_t rows, int64_t features, double* sums) {
  const Buffer planes(trees.planes * kRowsPerBlock);
  HWY_ALIGN uint8_t leaves[kRowsPerBlock];
  for (int64_t first = 0; first < rows; first += kRowsPerBlock) {
    const int64_t count = std::min(kRowsPerBlock, rows - first);
    fill_planes(trees, x + first * features, count, features, planes.data<int8_t>());
    size_t begin = 0;
    for (size_t tree = 0; tree < trees.tree_ends.size(); begin = trees.tree_ends[tree++]) {
      const auto* nodes = trees.nodes.data();
      find_leaves(nodes + begin, nodes + trees.tree_ends[tree], planes.data<int8_t>(), count, leaves);
      trees.leaves.add(begin + tree, leaves, count, sums + first * trees.leaves.targets);
    }
  }
}

}  // namespace

void sweep_floats(const SweptTrees<float>& trees, const float* x, int64_t rows, int64_t features, double* sums) {
  sweep(trees, x, rows, features, sums);
}
void sweep_doubles(const SweptTrees<double>& trees, const double* x, int64_t rows, int64_t features, double* sums) {
  sweep(trees, x, rows, features, sums);
}

}  // namespace lockstep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::simd {

HWY_EXPORT(sweep_floats);
HWY_EXPORT(sweep_doubles);

template <class X>
void sweep_trees(const SweptTrees<X>& trees, const X* x, int64_t rows, int64_t features, double* sums) {
  constexpr int64_t kGrain = 256;
  parallel_for(rows, kGrain, [&](int64_t begin, int64_t end) {
    double* out = sums + begin * trees.leaves.targets;
    if constexpr (std::is_same_v<X, float>) {
      HWY_DYNAMIC_DISPATCH(sweep_floats)(trees, x + begin * features, end - begin, features, out);
    } else {
      HWY_DYNAMIC_DISPATCH(sweep_doubles)(trees, x + begin * features, end - begin, features, out);
    }
  });
}

template void sweep_trees(const SweptTrees<float>&, const float*, int64_t, int64_t, double*);
template void sweep_trees(const SweptTrees<double>&, const double*, int64_t, int64_t, double*);

}  // namespace lockstep::simd
#endif
