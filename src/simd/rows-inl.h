// Loops over one row of any length, for the reductions, softmax and the norms.

// Highway includes this file once per target.
#if defined(LOCKSTEP_SIMD_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_SIMD_ROWS_INL_H
#undef LOCKSTEP_SIMD_ROWS_INL_H
#else
#define LOCKSTEP_SIMD_ROWS_INL_H
#endif

#include "simd/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE::row {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
HWY_INLINE int64_t lanes(D d) {
  return static_cast<int64_t>(hn::Lanes(d));
}

// Calls step(d, i) for each whole vector of a row, and then, with a `d` of one lane, for each element that is left.
template <class T, class Step>
HWY_INLINE void each(int64_t length, const Step& step) {
  const hn::ScalableTag<T> d;
  int64_t i = 0;
  for (; i + lanes(d) <= length; i += lanes(d)) step(d, i);
  for (; i < length; ++i) step(hn::CappedTag<T, 1>(), i);
}

// The elements that whole vectors leave over, as one vector. Where the row is long enough, that is simply its last,
// which repeats some elements.
template <class D>
struct Tail {
  using T = hn::TFromD<D>;

  HWY_INLINE Tail(D d, int64_t length) : length(length), start(length - length % lanes(d)) {}

  HWY_INLINE bool exists() const { return start < length; }
  HWY_INLINE hn::Vec<D> load(D d, const T* x) const {
    return start > 0 ? hn::LoadU(d, x + length - lanes(d)) : vec::load_partial(d, x, length);
  }
  // It rewrites the repeated elements, so load the tail before any of the row is overwritten.
  HWY_INLINE void store(hn::Vec<D> v, D d, T* y) const {
    if (start > 0) return hn::StoreU(v, d, y + length - lanes(d));
    vec::store_partial(v, d, y, length);
  }
  // The lanes that hold the elements left over.
  HWY_INLINE hn::Mask<D> own(D d) const {
    return start > 0 ? hn::Not(hn::FirstN(d, lanes(d) - (length - start))) : hn::FirstN(d, length);
  }

  int64_t length;
  int64_t start;
};

// Folds a row into one vector with step(so_far, x). Four chains, joined by merge(a, b), hide a step's latency.
template <class D, class Step, class Merge>
HWY_INLINE hn::Vec<D> fold(D d, const hn::TFromD<D>* x, int64_t length, hn::Vec<D> identity, const Step& step,
                           const Merge& merge) {
  const int64_t n = lanes(d);
  const Tail<D> tail(d, length);
  hn::Vec<D> a = identity;
  int64_t i = 0;
  if (length >= 4 * n) {
    hn::Vec<D> b = identity, c = identity, e = identity;
    for (; i + 4 * n <= length; i += 4 * n) {
      a = step(a, hn::LoadU(d, x + i));
      b = step(b, hn::LoadU(d, x + i + n));
      c = step(c, hn::LoadU(d, x + i + 2 * n));
      e = step(e, hn::LoadU(d, x + i + 3 * n));
    }
    a = merge(merge(a, b), merge(c, e));
  }
  for (; i < tail.start; i += n) a = step(a, hn::LoadU(d, x + i));
  return tail.exists() ? hn::IfThenElse(tail.own(d), step(a, tail.load(d, x)), a) : a;
}

// The sum over a row of what step(so_far, x) adds.
template <class D, class Step>
HWY_INLINE hn::TFromD<D> sum(D d, const hn::TFromD<D>* x, int64_t length, const Step& step) {
  const auto add = [](hn::Vec<D> a, hn::Vec<D> b) HWY_ATTR { return a + b; };
  return hn::GetLane(hn::SumOfLanes(d, fold(d, x, length, hn::Zero(d), step, add)));
}

}  // namespace lockstep::simd::HWY_NAMESPACE::row
HWY_AFTER_NAMESPACE();

#endif
