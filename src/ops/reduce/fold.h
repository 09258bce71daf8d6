#pragma once

#include "ops/reduce/groups.h"
#include "simd/reduce.h"

namespace lockstep {

// y[line] folds that line of x, in parallel. For float and double.
template <class T>
void fold_lines(simd::Fold fold, const T* x, const Lines& lines, T* y);

// The fold that merges the partial results of another.
constexpr simd::Fold merging(simd::Fold fold) {
  return fold == simd::Fold::AbsSum || fold == simd::Fold::SquareSum ? simd::Fold::Sum : fold;
}

}  // namespace lockstep
