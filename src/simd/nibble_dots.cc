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

#if HWY_TARGET != HWY_SCALAR
// Sixteen bytes of every fourth column.
template <class D>
HWY_INLINE hn::Vec<D> load_quads(D d, const uint8_t* const* columns, int64_t offset) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::BitCast(d, hn::LoadU(hn::Repartition<uint8_t, D>(), columns[0] + offset));
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_quads(half, columns + hn::MaxLanes(half), offset), load_quads(half, columns, offset));
  }
}
#endif

// words[i] gets word i of each column, in the column's lane.
template <class D>
HWY_INLINE void transpose_words(D d, const uint8_t* const* columns, int64_t count, int32_t* words) {
  constexpr int64_t kLanes = hn::MaxLanes(D());
  int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kLanes >= 4) {
    for (; i + 4 <= count; i += 4) {
      const auto c0 = load_quads(d, columns, 4 * i);
      const auto c1 = load_quads(d, columns + 1, 4 * i);
      const auto c2 = load_quads(d, columns + 2, 4 * i);
      const auto c3 = load_quads(d, columns + 3, 4 * i);
      const auto low02 = hn::InterleaveLower(d, c0, c2);
      const auto low13 = hn::InterleaveLower(d, c1, c3);
      const auto high02 = hn::InterleaveUpper(d, c0, c2);
      const auto high13 = hn::InterleaveUpper(d, c1, c3);
      hn::Store(hn::InterleaveLower(d, low02, low13), d, words + i * kLanes);
      hn::Store(hn::InterleaveUpper(d, low02, low13), d, words + (i + 1) * kLanes);
      hn::Store(hn::InterleaveLower(d, high02, high13), d, words + (i + 2) * kLanes);
      hn::Store(hn::InterleaveUpper(d, high02, high13), d, words + (i + 3) * kLanes);
    }
  }
#endif
  for (; i < count; ++i) {
    for (int64_t lane = 0; lane < static_cast<int64_t>(hn::Lanes(d)); ++lane)
      std::memcpy(words + i * kLanes + lane, columns[lane] + 4 * i, 4);
  }
}

// Each lane holds a word of eight codes from its own column, so only the words are transposed.
template <bool kHasZeros, class T>
HWY_INLINE void decode_lanes(const NibbleColumns<T>& w, int64_t count, int64_t row, int64_t rows, int64_t width,
                             T* out) {
  using D = hn::ScalableTag<T>;
  const D d;
  const hn::Rebind<int32_t, D> words_tag;
  constexpr int64_t kLanes = hn::MaxLanes(D());
  const int shift = std::countr_zero(static_cast<uint64_t>(w.block));
  const int64_t first_block = row >> shift;
  const int64_t blocks = ((row + rows - 1) >> shift) - first_block + 1;
  const uint8_t* codes[kLanes];
  HWY_ALIGN int32_t words[kLargestDepth / 8][kLanes];
  HWY_ALIGN T scales[kLargestDepth / kNibbleBlock + 1][kLanes];
  HWY_ALIGN T zeros[kLargestDepth / kNibbleBlock + 1][kLanes];
  for (int64_t lane = 0; lane < kLanes; ++lane) {
    const int64_t group = std::min(lane, count - 1) * w.blocks;
    codes[lane] = w.codes + (group * w.block + row) / 2;
    for (int64_t b = 0; b < blocks; ++b) {
      scales[b][lane] = w.scales[group + first_block + b];
      if constexpr (kHasZeros) zeros[b][lane] = w.zeros[group + first_block + b];
    }
  }
  transpose_words(words_tag, codes, ceil_div(rows, 8), words[0]);

  // The columns after the next come from memory meanwhile, all their rows in a few calls.
  const int64_t later = 2 * kLanes * w.blocks;
  const int64_t done = row / 8 * kLanes;
  uintptr_t codes_ahead = reinterpret_cast<uintptr_t>(w.codes) + later * w.block / 2 + 4 * done;
  uintptr_t scales_ahead = reinterpret_cast<uintptr_t>(w.scales) + (later + (8 * done >> shift)) * sizeof(T);
  const NibbleDecoder<D> centred(hn::Set(d, kHasZeros ? 0 : 8), hn::Set(d, 1));
  for (int64_t i = 0; i < rows; i += 8, codes_ahead += 4 * kLanes, scales_ahead += 8 * kLanes * sizeof(T) >> shift) {
    __builtin_prefetch(reinterpret_cast<const void*>(codes_ahead), 0, 2);   // NOLINT(*-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(scales_ahead), 0, 2);  // NOLINT(*-int-to-ptr)
    const int64_t b = ((row + i) >> shift) - first_block;
    const auto scale = hn::Load(d, scales[b]);
    auto word = hn::Load(words_tag, words[i / 8]);
#pragma GCC unroll 8
    for (int64_t r = i; r < i + 8; ++r, word = hn::ShiftRight<4>(word)) {
      if (r == rows) break;
      auto steps = centred.low(word);
      if constexpr (kHasZeros) steps = hn::Sub(steps, hn::Load(d, zeros[b]));
      hn::StoreU(hn::Mul(steps, scale), d, out + r * width);
    }
  }
}

template <class T>
void decode_nibble_panels(const NibbleColumns<T>& columns, int64_t count, int64_t row, int64_t rows, int64_t width,
                          T* panels) {
  for (int64_t j = 0; j < ceil_div(count, width) * width; j += hn::MaxLanes(hn::ScalableTag<T>())) {
    const int64_t first = std::min(j, count - 1);  // The last column fills up its panel.
    const NibbleColumns<T> w = columns.from(first);
    T* out = panels + j / width * width * rows + j % width;
    w.zeros != nullptr ? decode_lanes<true>(w, count - first, row, rows, width, out)
                       : decode_lanes<false>(w, count - first, row, rows, width, out);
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
