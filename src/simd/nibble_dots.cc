#include "simd/nibble_dots.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/shape.h"
#include "simd/by_type.h"
#include "simd/gemm_driver.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/nibble_dots.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class D, class V = hn::Vec<D>>
HWY_INLINE V nibble_weights(D d, hn::Vec<hn::Rebind<int32_t, D>> codes, V zero, V scale) {
  if constexpr (std::is_same_v<hn::TFromD<D>, float>) {
    return hn::Mul(hn::Sub(hn::ConvertTo(d, codes), zero), scale);
  } else {
    return hn::Mul(hn::Sub(hn::PromoteTo(d, codes), zero), scale);
  }
}

// Decodes the low and the high halves of some bytes of one block.
template <class D>
class NibbleDecoder {
 public:
  using V = hn::Vec<D>;
  using Codes = hn::Vec<hn::Rebind<int32_t, D>>;

  HWY_INLINE NibbleDecoder(V zero, V scale) : zero_(zero), scale_(scale) {}
  HWY_INLINE V low(Codes bytes) const { return weights(hn::And(bytes, hn::Set(hn::Rebind<int32_t, D>(), 15))); }
  HWY_INLINE V high(Codes bytes) const { return weights(hn::ShiftRight<4>(bytes)); }

 private:
  HWY_INLINE V weights(Codes codes) const { return nibble_weights(D(), codes, zero_, scale_); }

  V zero_, scale_;
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
// A block's sixteen possible weights fit one vector, and the instruction that looks them up reads only four bits.
template <>
class NibbleDecoder<hn::ScalableTag<float>> {
 public:
  using V = hn::Vec512<float>;
  using Codes = hn::Vec512<int32_t>;

  HWY_INLINE NibbleDecoder(V zero, V scale)
      : table_(hn::Mul(hn::Sub(V{_mm512_set_ps(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)}, zero), scale)) {}
  HWY_INLINE V low(Codes bytes) const { return V{_mm512_maskz_permutexvar_ps(0xffff, bytes.raw, table_.raw)}; }
  HWY_INLINE V high(Codes bytes) const { return low(hn::ShiftRight<4>(bytes)); }

 private:
  V table_;
};
#endif

// Two columns at a time hide the latency of the sums, and make two streams from memory.
template <int kColumns, bool kHasZeros, class T>
HWY_INLINE void dot_some_columns(const NibbleColumns<T>& w, int64_t first, int64_t apart, const T* even, const T* odd,
                                 T* out) {
  constexpr int64_t kAhead = 1024;  // Bytes. The hardware alone does not keep the memory busy.
  const hn::CappedTag<T, kNibbleBlock / 2> d;
  using D = std::remove_const_t<decltype(d)>;
  const int64_t half = w.block / 2;
  const uint8_t* codes[kColumns];
  const T* scales[kColumns];
  hn::Vec<D> low_sums[kColumns];
  hn::Vec<D> high_sums[kColumns];
  for (int c = 0; c < kColumns; ++c) {
    codes[c] = w.codes + (first + c * apart) * w.blocks * half;
    scales[c] = w.scales + (first + c * apart) * w.blocks;
    low_sums[c] = high_sums[c] = hn::Zero(d);
  }
  const int shift = std::countr_zero(static_cast<uint64_t>(half));
  for (int64_t p = 0; p < w.blocks * half; p += kNibbleBlock / 2) {
    const int64_t block = p >> shift;
#pragma GCC unroll 2
    for (int c = 0; c < kColumns; ++c) {
      const T zero = kHasZeros ? w.zeros[scales[c] - w.scales + block] : 8;
      const NibbleDecoder<D> decoder(hn::Set(d, zero), hn::Set(d, scales[c][block]));
      // NOLINTNEXTLINE(*-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(codes[c] + p) + kAhead));
      for (int64_t i = p; i < p + kNibbleBlock / 2; i += static_cast<int64_t>(hn::MaxLanes(d))) {
        const auto bytes = hn::PromoteTo(hn::Rebind<int32_t, D>(), hn::LoadU(hn::Rebind<uint8_t, D>(), codes[c] + i));
        low_sums[c] = hn::MulAdd(decoder.low(bytes), hn::LoadU(d, even + i), low_sums[c]);
        high_sums[c] = hn::MulAdd(decoder.high(bytes), hn::LoadU(d, odd + i), high_sums[c]);
      }
    }
  }
  for (int c = 0; c < kColumns; ++c)
    out[first + c * apart] = hn::GetLane(hn::SumOfLanes(d, hn::Add(low_sums[c], high_sums[c])));
}

template <class T>
void dot_nibble_columns(const NibbleColumns<T>& columns, int64_t count, const T* even, const T* odd, T* out) {
  const NibbleColumns<T> w = columns;
  const auto run = [&]<bool kHasZeros>() HWY_ATTR {
    for (int64_t j = 0; j < count / 2; ++j) dot_some_columns<2, kHasZeros>(w, j, count / 2, even, odd, out);
    if (count % 2 != 0) dot_some_columns<1, kHasZeros>(w, count - 1, 0, even, odd, out);
  };
  w.zeros != nullptr ? run.template operator()<true>() : run.template operator()<false>();
}
LOCKSTEP_BOTH_TYPES(dot_nibble_columns);

// Each lane holds a word of eight codes from its own column, so only the words are transposed.
template <class T>
void decode_nibble_panels(const NibbleColumns<T>& columns, int64_t count, int64_t row, int64_t rows, int64_t width,
                          T* panels) {
  const hn::ScalableTag<T> d;
  const hn::Rebind<int32_t, decltype(d)> words_tag;
  constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());
  const NibbleColumns<T> w = columns;
  const int shift = std::countr_zero(static_cast<uint64_t>(w.block));
  const int64_t first_block = row >> shift;
  const int64_t blocks = ((row + rows - 1) >> shift) - first_block + 1;
  HWY_ALIGN int32_t words[kLargestDepth / 8][kLanes];
  HWY_ALIGN T scales[kLargestDepth / kNibbleBlock + 1][kLanes];
  HWY_ALIGN T zeros[kLargestDepth / kNibbleBlock + 1][kLanes];
  for (int64_t j = 0; j < ceil_div(count, width) * width; j += kLanes) {
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      const int64_t group = std::min(j + lane, count - 1) * w.blocks;
      const uint8_t* codes = w.codes + (group * w.block + row) / 2;
      const uintptr_t later = reinterpret_cast<uintptr_t>(codes) + 2 * kLanes * w.blocks * w.block / 2;
      for (int64_t i = 0; i < rows / 2; i += 64)  // NOLINTNEXTLINE(*-int-to-ptr)
        __builtin_prefetch(reinterpret_cast<const void*>(later + i));
#pragma GCC unroll 4
      for (int64_t i = 0; i < (rows + 7) / 8; ++i) std::memcpy(&words[i][lane], codes + 4 * i, 4);
      for (int64_t b = 0; b < blocks; ++b) {
        scales[b][lane] = w.scales[group + first_block + b];
        zeros[b][lane] = w.zeros != nullptr ? w.zeros[group + first_block + b] : 8;
      }
    }
    T* out = panels + j / width * width * rows + j % width;
    for (int64_t i = 0; i < rows; i += 8) {
      const int64_t b = ((row + i) >> shift) - first_block;
      const auto zero = hn::Load(d, zeros[b]);
      const auto scale = hn::Load(d, scales[b]);
      auto codes = hn::Load(words_tag, words[i / 8]);
#pragma GCC unroll 8
      for (int64_t r = i; r < i + 8; ++r, codes = hn::ShiftRight<4>(codes)) {
        if (r == rows) break;
        hn::StoreU(nibble_weights(d, hn::And(codes, hn::Set(words_tag, 15)), zero, scale), d, out + r * width);
      }
    }
  }
}
LOCKSTEP_BOTH_TYPES(decode_nibble_panels);

}  // namespace lockstep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::simd {

LOCKSTEP_EXPORT_BOTH(dot_nibble_columns);
LOCKSTEP_EXPORT_BOTH(decode_nibble_panels);

template <class T>
void nibble_dots(const NibbleColumns<T>& columns, int64_t count, const T* even, const T* odd, T* out) {
  LOCKSTEP_DISPATCH(dot_nibble_columns, columns, count, even, odd, out);
}
template void nibble_dots(const NibbleColumns<float>&, int64_t, const float*, const float*, float*);
template void nibble_dots(const NibbleColumns<double>&, int64_t, const double*, const double*, double*);

template <class T>
void nibble_panels(const NibbleColumns<T>& columns, int64_t count, int64_t row, int64_t rows, int64_t width,
                   T* panels) {
  LOCKSTEP_DISPATCH(decode_nibble_panels, columns, count, row, rows, width, panels);
}
template void nibble_panels(const NibbleColumns<float>&, int64_t, int64_t, int64_t, int64_t, float*);
template void nibble_panels(const NibbleColumns<double>&, int64_t, int64_t, int64_t, int64_t, double*);

}  // namespace lockstep::simd
#endif
