// Relu and Clip, which are cheap enough to apply to a result before it leaves its register. They let NaN through.
// Included once per Highway target.
#if defined(LOCKSTEP_SIMD_CLIP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_SIMD_CLIP_INL_H
#undef LOCKSTEP_SIMD_CLIP_INL_H
#else
#define LOCKSTEP_SIMD_CLIP_INL_H
#endif

#include <hwy/highway.h>

#include <limits>

#include "simd/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE {

HWY_INLINE bool is_clip(const Unary& f) { return f.function == Function::Relu || f.function == Function::Clip; }

// Applies a function for which is_clip holds to vectors of the tag D.
template <class D>
class Clip {
  using T = hwy::HWY_NAMESPACE::TFromD<D>;
  using V = hwy::HWY_NAMESPACE::Vec<D>;

 public:
  HWY_INLINE explicit Clip(const Unary& f)
      : low_(Set(D(), f.function == Function::Relu ? T{0} : static_cast<T>(f.alpha))),
        high_(Set(D(), f.function == Function::Relu ? std::numeric_limits<T>::infinity() : static_cast<T>(f.beta))) {}

  HWY_INLINE V operator()(V x) const {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3
    return Min(high_, Max(low_, x));  // These give their second operand if either is NaN.
#else
    x = IfThenElse(Lt(x, low_), low_, x);
    return IfThenElse(Gt(x, high_), high_, x);
#endif
  }

 private:
  V low_;
  V high_;
};

}  // namespace lockstep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
