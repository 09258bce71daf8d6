// Softmax and its kin, for float and double. The largest element is taken out before exponentiating, so nothing
// overflows. None of these uses threads.
#pragma once

#include <cstdint>

namespace lockstep::simd {

// LogSumExp gives one value for each row or column, and the others one for each element. For those y may be x.
enum class SoftmaxKind : uint8_t { Softmax, LogSoftmax, LogSumExp };

// Along each of `rows` consecutive rows.
template <class T>
void softmax_rows(SoftmaxKind kind, const T* x, int64_t rows, int64_t length, T* y);

// Along each column c, whose elements are x[j * stride + c].
template <class T>
void softmax_columns(SoftmaxKind kind, const T* x, int64_t length, int64_t stride, int64_t columns, T* y);

// One row of attention weights, in place. `sink` is one more score, which takes its share of the weight but has no
// element. A row that is minus infinity throughout becomes zeros.
template <class T>
void attention_softmax(T* scores, int64_t length, T sink);

}  // namespace lockstep::simd
