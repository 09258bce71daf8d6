#include "simd/resample.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/resample.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// kTaps is the number of taps, so that their loop unrolls, or 0 for any number. Memory is the limit here, so fused
// multiply-adds would gain nothing, and without them every target gives the same bits.
template <int kTaps, class T>
void resample_rows(const T* HWY_RESTRICT from, int64_t width, const int64_t* HWY_RESTRICT indices,
                   const T* HWY_RESTRICT weights, int64_t taps, int64_t count, T* HWY_RESTRICT to) {
  if constexpr (kTaps > 0) taps = kTaps;
  if (width == 1) {
    for (int64_t i = 0; i < count; ++i, indices += taps, weights += taps) {
      T sum = weights[0] * from[indices[0]];
      for (int64_t k = 1; k < taps; ++k) sum += weights[k] * from[indices[k]];
      to[i] = sum;
    }
    return;
  }
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  for (int64_t i = 0; i < count; ++i, indices += taps, weights += taps, to += width) {
    int64_t j = 0;
    for (; j + lanes <= width; j += lanes) {
      auto sum = hn::Mul(hn::Set(d, weights[0]), hn::LoadU(d, from + indices[0] * width + j));
      for (int64_t k = 1; k < taps; ++k) {
        sum = hn::Add(sum, hn::Mul(hn::Set(d, weights[k]), hn::LoadU(d, from + indices[k] * width + j)));
      }
      hn::StoreU(sum, d, to + j);
    }
    for (; j < width; ++j) {
      T sum = weights[0] * from[indices[0] * width + j];
      for (int64_t k = 1; k < taps; ++k) sum += weights[k] * from[indices[k] * width + j];
      to[j] = sum;
    }
  }
}

template <class T>
void resample_any(const T* from, int64_t width, const int64_t* indices, const T* weights, int64_t taps, int64_t count,
                  T* to) {
  if (taps == 2) return resample_rows<2>(from, width, indices, weights, taps, count, to);
  if (taps == 4) return resample_rows<4>(from, width, indices, weights, taps, count, to);
  resample_rows<0>(from, width, indices, weights, taps, count, to);
}

}  // namespace

void ResampleFloats(const float* from, int64_t width, const int64_t* indices, const float* weights, int64_t taps,
                    int64_t count, float* to) {
  resample_any(from, width, indices, weights, taps, count, to);
}

void ResampleDoubles(const double* from, int64_t width, const int64_t* indices, const double* weights, int64_t taps,
                     int64_t count, double* to) {
  resample_any(from, width, indices, weights, taps, count, to);
}

}  // namespace lockstep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::simd {

HWY_EXPORT(ResampleFloats);
HWY_EXPORT(ResampleDoubles);

void resample(const float* from, int64_t width, const int64_t* indices, const float* weights, int64_t taps,
              int64_t count, float* to) {
  HWY_DYNAMIC_DISPATCH(ResampleFloats)(from, width, indices, weights, taps, count, to);
}

void resample(const double* from, int64_t width, const int64_t* indices, const double* weights, int64_t taps,
              int64_t count, double* to) {
  HWY_DYNAMIC_DISPATCH(ResampleDoubles)(from, width, indices, weights, taps, count, to);
}

}  // namespace lockstep::simd
#endif
