// What the kernels of products, convolutions and pools share. Included once per Highway target.
#if defined(LOCKSTEP_SIMD_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_SIMD_TILES_INL_H
#undef LOCKSTEP_SIMD_TILES_INL_H
#else
#define LOCKSTEP_SIMD_TILES_INL_H
#endif

#include <hwy/highway.h>

#include <limits>

#include "simd/vector_math-inl.h"
#include "simd/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vector = hn::Vec<Tag<T>>;
template <class T>
inline constexpr int64_t kLanes = hn::MaxLanes(Tag<T>());

// Calls visit(d, i) with vector tags and offsets that cover `count` elements. The last vector may overlap the one
// before, so a visit must not read what another writes.
template <class T, int64_t kWidth = kLanes<T>, class Visit>
HWY_INLINE void for_each_vector(int64_t count, const Visit& visit) {
  if (count >= kWidth) {
    for (int64_t i = 0; i < count; i += kWidth) visit(hn::CappedTag<T, kWidth>(), HWY_MIN(i, count - kWidth));
  } else if constexpr (kWidth > 1) {
    for_each_vector<T, (kWidth > 4 ? 4 : 1)>(count, visit);
  }
}

// NaN if either is.
template <class D, class V>
HWY_INLINE V max_or_nan(D d, V best, V value) {
  return hn::Or(vec::at_least(best, value), hn::VecFromMask(d, hn::IsNaN(value)));
}

// Relu and Clip are cheap enough to apply before a result leaves its register.
HWY_INLINE bool is_clip(const Unary& f) { return f.function == Function::Relu || f.function == Function::Clip; }

// Applies a function for which is_clip holds, and passes over any other.
template <class T>
class Clip {
 public:
  HWY_INLINE explicit Clip(const Unary& f) {
    if (f.function == Function::Relu) low_ = 0;
    if (f.function != Function::Clip) return;
    low_ = static_cast<T>(f.alpha);
    high_ = static_cast<T>(f.beta);
  }

  template <class D>
  HWY_INLINE hn::Vec<D> operator()(D d, hn::Vec<D> x) const {
    return vec::clamp(x, hn::Set(d, low_), hn::Set(d, high_));
  }

 private:
  T low_ = -std::numeric_limits<T>::infinity();
  T high_ = std::numeric_limits<T>::infinity();
};

// Applies what Clip does not, to `rows` rows that begin `stride` apart.
template <class T>
HWY_INLINE void finish_curved(const Unary& activation, T* values, int64_t rows, int64_t columns, int64_t stride) {
  if (activation.function == Function::Identity || is_clip(activation)) return;
  if (columns == stride) return simd::apply(activation, values, values, rows * columns);
  simd::apply_to_rows(activation, values, rows, columns, stride);
}

}  // namespace lockstep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
