#include "ops/reduce/fold.h"

namespace lockstep {
namespace {

// Longer rows are folded in pieces of this size. Threads can then share one row, and its sum loses fewer digits.
constexpr int64_t kPiece = 1 << 15;

template <class T>
void fold_long_rows(simd::Fold fold, const T* x, int64_t rows, int64_t length, T* y) {
  const int64_t pieces = ceil_div(length, kPiece);
  std::vector<T> partial(rows * pieces);
  parallel_for(rows * pieces, 1, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t start = task % pieces * kPiece;
      simd::fold_rows(fold, x + task / pieces * length + start, 1, std::min(kPiece, length - start), &partial[task]);
    }
  });
  simd::fold_rows(merging(fold), partial.data(), rows, pieces, y);
}

}  // namespace

template <class T>
void fold_lines(simd::Fold fold, const T* x, const Lines& lines, T* y) {
  if (lines.inner != 1) {
    lines.for_each_block(1, [&](int64_t line, int64_t columns) {
      simd::fold_columns(fold, x + lines.first(line), lines.length, lines.inner, columns, y + line);
    });
  } else if (lines.length > kPiece) {
    fold_long_rows(fold, x, lines.outer, lines.length, y);
  } else {
    parallel_for(lines.outer, grain_for(lines.length / 2), [&](int64_t begin, int64_t end) {
      simd::fold_rows(fold, x + begin * lines.length, end - begin, lines.length, y + begin);
    });
  }
}
template void fold_lines(simd::Fold, const float*, const Lines&, float*);
template void fold_lines(simd::Fold, const double*, const Lines&, double*);

}  // namespace lockstep
