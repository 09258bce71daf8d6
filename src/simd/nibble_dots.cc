#include "simd/nibble_dots.h"

#include "simd/by_type.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/nibble_dots.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
void dot_nibble_columns(const NibbleColumns<T>& w, int64_t count, const T* even, const T* odd, T* out) {
  constexpr int64_t kAhead = 1024;  // Bytes. One stream is too little for the hardware to keep the memory busy.
  const hn::CappedTag<T, kNibbleBlock / 2> d;
  const hn::Rebind<int32_t, decltype(d)> di;
  const auto to_floats = [&](auto codes) HWY_ATTR {
    if constexpr (std::is_same_v<T, float>) {
      return hn::ConvertTo(d, codes);
    } else {
      return hn::PromoteTo(d, codes);
    }
  };
  const uint8_t* codes = w.codes;
  const T* scales = w.scales;
  const T* zeros = w.zeros;
  const int64_t half = w.block / 2;
  for (int64_t j = 0; j < count; ++j) {
    auto low_sum = hn::Zero(d);
    auto high_sum = hn::Zero(d);
    for (int64_t p = 0; p < w.blocks * half; ++scales, ++zeros) {
      const auto scale = hn::Set(d, *scales);
      const auto zero = hn::Set(d, *zeros);
      // NOLINTNEXTLINE(*-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(codes + p) + kAhead));
      for (const int64_t end = p + half; p < end; p += static_cast<int64_t>(hn::Lanes(d))) {
        const auto bytes = hn::PromoteTo(di, hn::LoadU(hn::Rebind<uint8_t, decltype(d)>(), codes + p));
        const auto low = hn::Mul(hn::Sub(to_floats(hn::And(bytes, hn::Set(di, 15))), zero), scale);
        const auto high = hn::Mul(hn::Sub(to_floats(hn::ShiftRight<4>(bytes)), zero), scale);
        low_sum = hn::MulAdd(low, hn::LoadU(d, even + p), low_sum);
        high_sum = hn::MulAdd(high, hn::LoadU(d, odd + p), high_sum);
      }
    }
    codes += w.blocks * half;
    out[j] = hn::GetLane(hn::SumOfLanes(d, hn::Add(low_sum, high_sum)));
  }
}
LOCKSTEP_BOTH_TYPES(dot_nibble_columns);

}  // namespace lockstep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::simd {

LOCKSTEP_EXPORT_BOTH(dot_nibble_columns);

template <class T>
void nibble_dots(const NibbleColumns<T>& columns, int64_t count, const T* even, const T* odd, T* out) {
  LOCKSTEP_DISPATCH(dot_nibble_columns, columns, count, even, odd, out);
}
template void nibble_dots(const NibbleColumns<float>&, int64_t, const float*, const float*, float*);
template void nibble_dots(const NibbleColumns<double>&, int64_t, const double*, const double*, double*);

}  // namespace lockstep::simd
#endif
