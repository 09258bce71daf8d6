// Reductions along the rows or the columns of a matrix, for float and double. None of these uses threads.
#pragma once

#include <cstdint>

namespace lockstep::simd {

// Max and Min give NaN if any element is NaN.
enum class Fold : uint8_t { Sum, AbsSum, SquareSum, Product, Max, Min };

// y[r] folds the `length` elements from x[r * length] on.
template <class T>
void fold_rows(Fold fold, const T* x, int64_t rows, int64_t length, T* y);

// y[c] folds x[j * stride + c] for j from 0 to `length`, in that order.
template <class T>
void fold_columns(Fold fold, const T* x, int64_t length, int64_t stride, int64_t columns, T* y);

// y[i] is where the Max or Min of line i lies: the first such place or the last. A NaN wins. The `count` lines are
// consecutive rows if `stride` is 1, and otherwise columns. `length` must be positive.
template <class T>
void locate_extremes(Fold fold, bool last, const T* x, int64_t length, int64_t stride, int64_t count, int64_t* y);

}  // namespace lockstep::simd
