#include "simd/softmax.h"

#include <algorithm>

#include "simd/by_type.h"
#include "simd/reduce.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/softmax.cc"
#include <hwy/foreach_target.h>

#include "simd/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// It may pass over a NaN, which reaches the sum of the exponentials anyway.
template <class D, class T>
HWY_INLINE T largest_of(D d, const T* x, int64_t length) {
  const auto larger = [](hn::Vec<D> a, hn::Vec<D> b) HWY_ATTR { return hn::Max(a, b); };
  const auto lanes = row::fold(d, x, length, hn::Set(d, -vec::Limits<D>::infinity()), larger, larger);
  return hn::GetLane(hn::MaxOfLanes(d, lanes));
}

// The terms of log(sum(e^(x - largest))). Those of exactly 1 are counted apart from the others, so that log1p keeps the
// digits of a tiny remainder. An infinite `largest` makes no NaN: the logarithm plus `largest` is then that infinity.
template <class D>
struct LogTerms {
  using V = hn::Vec<D>;

  HWY_INLINE LogTerms(D d, V x, V largest)
      : exponent(x - vec::clamp(largest, hn::Set(d, vec::Limits<D>::lowest()), hn::Set(d, vec::Limits<D>::max()))) {}

  HWY_INLINE V whole(D d) const { return hn::IfThenElseZero(exponent >= hn::Zero(d), hn::Set(d, 1)); }
  HWY_INLINE V fraction(D d) const {
    const V power = vec::exp_nonpositive(d, vec::at_most(exponent, hn::Zero(d)));
    return hn::IfThenZeroElse(exponent >= hn::Zero(d), power);
  }

  V exponent;
};

// y = f(x) over a row; y may be x.
template <class D, class T, class F>
HWY_INLINE void map_row(D d, const T* x, int64_t length, T* y, const F& f) {
  const row::Tail<D> tail(d, length);
  const auto last = tail.exists() ? tail.load(d, x) : hn::Zero(d);
  for (int64_t i = 0; i < tail.start; i += row::lanes(d)) hn::StoreU(f(hn::LoadU(d, x + i)), d, y + i);
  if (tail.exists()) tail.store(f(last), d, y);
}

// y = e^(x - largest) / (their sum + more).
template <class D, class T>
HWY_INLINE void normalized_powers(D d, const T* x, int64_t length, T largest, T more, T* y) {
  using V = hn::Vec<D>;
  const V shift = hn::Set(d, largest);
  const row::Tail<D> tail(d, length);
  V last = hn::Zero(d), sum = hn::Zero(d);
  if (tail.exists()) {
    last = tail.load(d, x) - shift;
    last = vec::exp_nonpositive(d, vec::at_most(last, hn::Zero(d)));
    sum = hn::IfThenElseZero(tail.own(d), last);
  }
  for (int64_t i = 0; i < tail.start; i += row::lanes(d)) {
    const V power = vec::exp_nonpositive(d, hn::LoadU(d, x + i) - shift);
    hn::StoreU(power, d, y + i);
    sum = sum + power;
  }
  const V factor = hn::Set(d, 1) / (hn::SumOfLanes(d, sum) + hn::Set(d, more));
  for (int64_t i = 0; i < tail.start; i += row::lanes(d)) hn::StoreU(hn::LoadU(d, y + i) * factor, d, y + i);
  if (tail.exists()) tail.store(last * factor, d, y);
}

template <class T>
void softmax_along_columns(SoftmaxKind kind, const T* x, int64_t length, int64_t stride, int64_t columns, T* y) {
  constexpr int64_t kBlock = 256;
  T largest[kBlock], sum[kBlock], ones[kBlock];
  for (int64_t left = columns, count = 0; left > 0; left -= count, x += count, y += count) {
    count = std::min(kBlock, left);
    const auto each_element = [&](const auto& step) HWY_ATTR {
      for (int64_t j = 0; j < length; ++j) {
        row::each<T>(count, [&](auto d, int64_t c) HWY_ATTR { step(d, j * stride + c, c); });
      }
    };
    fold_columns(Fold::Max, x, length, stride, count, largest);
    std::fill_n(sum, count, T{0});
    if (kind == SoftmaxKind::Softmax) {
      each_element([&](auto d, int64_t i, int64_t c) HWY_ATTR {
        const auto power = vec::exp_nonpositive(d, hn::LoadU(d, x + i) - hn::LoadU(d, largest + c));
        hn::StoreU(power, d, y + i);
        hn::StoreU(hn::LoadU(d, sum + c) + power, d, sum + c);
      });
      for (int64_t c = 0; c < count; ++c) sum[c] = 1 / sum[c];
      each_element([&](auto d, int64_t i, int64_t c)
                       HWY_ATTR { hn::StoreU(hn::LoadU(d, y + i) * hn::LoadU(d, sum + c), d, y + i); });
      continue;
    }
    std::fill_n(ones, count, T{-1});
    each_element([&](auto d, int64_t i, int64_t c) HWY_ATTR {
      const LogTerms<decltype(d)> terms(d, hn::LoadU(d, x + i), hn::LoadU(d, largest + c));
      hn::StoreU(hn::LoadU(d, sum + c) + terms.fraction(d), d, sum + c);
      hn::StoreU(hn::LoadU(d, ones + c) + terms.whole(d), d, ones + c);
    });
    row::each<T>(count, [&](auto d, int64_t c) HWY_ATTR {
      hn::StoreU(vec::log1p(d, hn::LoadU(d, sum + c) + hn::LoadU(d, ones + c)), d, sum + c);
    });
    if (kind == SoftmaxKind::LogSumExp) {
      for (int64_t c = 0; c < count; ++c) y[c] = largest[c] + sum[c];
      continue;
    }
    for (int64_t c = 0; c < count; ++c) sum[c] += largest[c] - largest[c];  // NaN where the largest is infinite.
    each_element([&](auto d, int64_t i, int64_t c) HWY_ATTR {
      hn::StoreU(hn::LoadU(d, x + i) - hn::LoadU(d, largest + c) - hn::LoadU(d, sum + c), d, y + i);
    });
  }
}

// Rows shorter than a vector are turned into columns, a block at a time, so that the lanes are full.
template <class T>
void along_short_rows(SoftmaxKind kind, const T* x, int64_t rows, int64_t length, T* y) {
  constexpr int64_t kBlock = 64;
  T block[kBlock * hn::MaxLanes(hn::ScalableTag<T>())];
  for (int64_t first = 0; first < rows; first += kBlock) {
    const int64_t count = std::min(kBlock, rows - first);
    for (int64_t j = 0; j < length; ++j) {
      for (int64_t r = 0; r < count; ++r) block[j * kBlock + r] = x[(first + r) * length + j];
    }
    softmax_along_columns(kind, block, length, kBlock, count, kind == SoftmaxKind::LogSumExp ? y + first : block);
    for (int64_t j = 0; kind != SoftmaxKind::LogSumExp && j < length; ++j) {
      for (int64_t r = 0; r < count; ++r) y[(first + r) * length + j] = block[j * kBlock + r];
    }
  }
}

template <class T>
void softmax_along_rows(SoftmaxKind kind, const T* x, int64_t rows, int64_t length, T* y) {
  const hn::ScalableTag<T> d;
  using V = hn::Vec<decltype(d)>;
  if (length < row::lanes(d)) return along_short_rows(kind, x, rows, length, y);
  for (int64_t r = 0; r < rows; ++r, x += length) {
    const T largest = largest_of(d, x, length);
    if (kind == SoftmaxKind::Softmax) {
      normalized_powers(d, x, length, largest, T{0}, y + r * length);
      continue;
    }
    const V shift = hn::Set(d, largest);
    using Terms = LogTerms<hn::ScalableTag<T>>;
    const T ones = row::sum(d, x, length, [=](V sum, V v) HWY_ATTR { return sum + Terms(d, v, shift).whole(d); });
    const T others = row::sum(d, x, length, [=](V sum, V v) HWY_ATTR { return sum + Terms(d, v, shift).fraction(d); });
    const T rest = std::log1p(others + (ones - 1));
    if (kind == SoftmaxKind::LogSumExp) {
      y[r] = largest + rest;
    } else {
      const V log_sum = hn::Set(d, rest + (largest - largest));  // NaN where the largest is infinite.
      map_row(d, x, length, y + r * length, [=](V v) HWY_ATTR { return v - shift - log_sum; });
    }
  }
}

template <class T>
void attention_row(T* scores, int64_t length, T sink) {
  constexpr T kMasked = -std::numeric_limits<T>::infinity();
  const hn::ScalableTag<T> d;
  const T largest = std::max(largest_of(d, scores, length), sink);
  if (largest == kMasked && std::all_of(scores, scores + length, [](T score) { return score == kMasked; })) {
    std::fill_n(scores, length, T{0});
  } else {
    normalized_powers(d, scores, length, largest, sink == kMasked ? 0 : std::exp(sink - largest), scores);
  }
}

LOCKSTEP_BOTH_TYPES(softmax_along_rows);
LOCKSTEP_BOTH_TYPES(softmax_along_columns);
LOCKSTEP_BOTH_TYPES(attention_row);

}  // namespace
}  // namespace lockstep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::simd {

LOCKSTEP_EXPORT_BOTH(softmax_along_rows);
LOCKSTEP_EXPORT_BOTH(softmax_along_columns);
LOCKSTEP_EXPORT_BOTH(attention_row);

template <class T>
void softmax_rows(SoftmaxKind kind, const T* x, int64_t rows, int64_t length, T* y) {
  LOCKSTEP_DISPATCH(softmax_along_rows, kind, x, rows, length, y)
}
template void softmax_rows(SoftmaxKind, const float*, int64_t, int64_t, float*);
template void softmax_rows(SoftmaxKind, const double*, int64_t, int64_t, double*);

template <class T>
void softmax_columns(SoftmaxKind kind, const T* x, int64_t length, int64_t stride, int64_t columns, T* y) {
  LOCKSTEP_DISPATCH(softmax_along_columns, kind, x, length, stride, columns, y)
}
template void softmax_columns(SoftmaxKind, const float*, int64_t, int64_t, int64_t, float*);
template void softmax_columns(SoftmaxKind, const double*, int64_t, int64_t, int64_t, double*);

template <class T>
void attention_softmax(T* scores, int64_t length, T sink) {
  LOCKSTEP_DISPATCH(attention_row, scores, length, sink)
}
template void attention_softmax(float*, int64_t, float);
template void attention_softmax(double*, int64_t, double);

}  // namespace lockstep::simd
#endif
