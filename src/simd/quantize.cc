#include "simd/quantize.h"

#include <algorithm>
#include <limits>
#include <type_traits>

#ifndef LOCKSTEP_SIMD_QUANTIZE_FUNCTORS
#define LOCKSTEP_SIMD_QUANTIZE_FUNCTORS
namespace lockstep::simd {
namespace {
// map_tile belongs to no target, so what is inlined into it must not either.
struct Difference {
  int16_t operator()(int16_t x, int16_t zero) const { return static_cast<int16_t>(x - zero); }
};
}  // namespace
}  // namespace lockstep::simd
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/quantize.cc"
#include <hwy/foreach_target.h>

#include "simd/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The compiler vectorises these loops, narrowing and widening included.
template <class In, class Out, class F>
HWY_INLINE void map_scaled(const Tile& tile, const F f) {
  const int64_t count = tile.columns;
  for (int64_t r = 0; r < tile.rows; ++r) {
    Out* HWY_RESTRICT y = static_cast<Out*>(tile.out) + r * count;
    const In* x = tile.row<In>(0, r);
    const float* scales = tile.row<float>(1, r);
    const float* zeros = tile.row<float>(2, r);
    const float scale = *scales;
    const float zero = *zeros;
    if (tile.in[1].repeats) {
      for (int64_t i = 0; i < count; ++i) y[i] = static_cast<Out>(f(x[i], scale, zero));
    } else if (tile.in[2].repeats) {
      for (int64_t i = 0; i < count; ++i) y[i] = static_cast<Out>(f(x[i], scales[i], zero));
    } else {
      for (int64_t i = 0; i < count; ++i) y[i] = static_cast<Out>(f(x[i], scales[i], zeros[i]));
    }
  }
}

struct ToLevel {
  Levels levels;

  HWY_INLINE int32_t operator()(float x, float scale, float zero) const { return level(x / scale, zero); }
  HWY_INLINE int32_t operator()(int32_t x, float scale, float zero) const {
    return level(static_cast<float>(x) * scale, zero);
  }
  HWY_INLINE int32_t level(float steps, float zero) const {
    // Adding and removing this rounds to an integer, ties to even. What is too large for that saturates anyway.
    constexpr float kRounder = 0x1.8p23F;
    float y = (steps + kRounder) - kRounder + zero;
    y = y > levels.lowest ? y : levels.lowest;
    return static_cast<int32_t>(y < levels.highest ? y : levels.highest);
  }
};

struct FromLevel {
  HWY_INLINE float operator()(int32_t x, float scale, float zero) const {
    return (static_cast<float>(x) - zero) * scale;
  }
};

struct FromLevelToDouble {
  HWY_INLINE double operator()(int32_t x, double scale, double zero) const { return (x - zero) * scale; }
};

template <class Byte>
HWY_INLINE void add_bytes(const void* a, Grid a_grid, const void* b, Grid b_grid, int64_t count, void* y, Grid y_grid) {
  const ToLevel to_level{{std::numeric_limits<Byte>::min(), std::numeric_limits<Byte>::max(), false}};
  const auto* left = static_cast<const Byte*>(a);
  const auto* right = static_cast<const Byte*>(b);
  auto* HWY_RESTRICT out = static_cast<Byte*>(y);
  for (int64_t i = 0; i < count; ++i) {
    const float sum =
        FromLevel()(left[i], a_grid.scale, a_grid.zero) + FromLevel()(right[i], b_grid.scale, b_grid.zero);
    out[i] = static_cast<Byte>(to_level(sum, y_grid.scale, y_grid.zero));
  }
}

template <int kBits>
HWY_INLINE void expand_codes(const uint8_t* codes, int64_t count, int64_t block, const float* scales,
                             const float* zeros, float* out) {
  // Each lane shifts its own code out of a word that all of them hold.
  constexpr size_t kPerWord = 32 / kBits;
  const hn::CappedTag<float, kBits == 8 ? 16 : kPerWord> d;
  const hn::RebindToSigned<decltype(d)> di;
  const hn::RebindToUnsigned<decltype(d)> du;
  const auto shifts = hn::Iota(du, 0) * hn::Set(du, kBits);
  for (int64_t start = 0; start < count; start += block) {
    const auto scale = hn::Set(d, *scales++);
    const auto zero = hn::Set(d, *zeros++);
    for (auto i = static_cast<size_t>(start); i < static_cast<size_t>(start + block); i += hn::Lanes(d)) {
      hn::Vec<decltype(di)> values;
      if constexpr (kBits == 8) {
        values = hn::PromoteTo(di, hn::LoadU(hn::Rebind<uint8_t, decltype(d)>(), codes + i));
      } else {
        uint32_t word = 0;
        hwy::CopyBytes<4>(codes + i / kPerWord * 4, &word);
        if constexpr (hn::MaxLanes(d) < kPerWord) word >>= i % kPerWord * kBits;
        values = hn::BitCast(di, (hn::Set(du, word) >> shifts) & hn::Set(du, (1U << kBits) - 1));
      }
      hn::StoreU((hn::ConvertTo(d, values) - zero) * scale, d, out + i);
    }
  }
}

}  // namespace

void quantize_tile(const Tile& tile, const Levels& levels) {
  levels.two_bytes ? map_scaled<float, uint16_t>(tile, ToLevel{levels})
                   : map_scaled<float, uint8_t>(tile, ToLevel{levels});
}

void requantize_tile(const Tile& tile, const Levels& levels) { map_scaled<int32_t, uint8_t>(tile, ToLevel{levels}); }

void dequantize_tile(const Tile& tile, bool is_signed) {
  is_signed ? map_scaled<int8_t, float>(tile, FromLevel()) : map_scaled<uint8_t, float>(tile, FromLevel());
}

void dequantize_wide_tile(const Tile& tile, bool is_signed) {
  is_signed ? map_scaled<int8_t, double>(tile, FromLevelToDouble())
            : map_scaled<uint8_t, double>(tile, FromLevelToDouble());
}

void centre_tile(const Tile& tile, bool is_signed) {
  is_signed ? map_tile<int8_t, int8_t>(tile, Difference()) : map_tile<uint8_t, uint8_t>(tile, Difference());
}

void add_any_bytes(const void* a, Grid a_grid, const void* b, Grid b_grid, int64_t count, bool is_signed, void* y,
                   Grid y_grid) {
  is_signed ? add_bytes<int8_t>(a, a_grid, b, b_grid, count, y, y_grid)
            : add_bytes<uint8_t>(a, a_grid, b, b_grid, count, y, y_grid);
}

void find_extremes(const float* x, int64_t count, Extremes& found) {
  const hn::ScalableTag<float> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  auto low = hn::Zero(d);
  auto high = hn::Zero(d);
  for (int64_t i = 0; i < count; i += lanes) {
    const auto v = i + lanes <= count ? hn::LoadU(d, x + i) : vec::load_partial(d, x + i, count - i);
    low = vec::at_most(low, v);
    high = vec::at_least(high, v);
  }
  found = {hn::GetLane(hn::MinOfLanes(d, low)), hn::GetLane(hn::MaxOfLanes(d, high))};
}

void expand_any_codes(const uint8_t* codes, int bits, int64_t count, int64_t block, const float* scales,
                      const float* zeros, float* out) {
  if (bits == 2) return expand_codes<2>(codes, count, block, scales, zeros, out);
  if (bits == 4) return expand_codes<4>(codes, count, block, scales, zeros, out);
  expand_codes<8>(codes, count, block, scales, zeros, out);
}

}  // namespace lockstep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::simd {

HWY_EXPORT(quantize_tile);
HWY_EXPORT(requantize_tile);
HWY_EXPORT(dequantize_tile);
HWY_EXPORT(dequantize_wide_tile);
HWY_EXPORT(centre_tile);
HWY_EXPORT(add_any_bytes);
HWY_EXPORT(find_extremes);
HWY_EXPORT(expand_any_codes);

void quantize(const Tile& tile, const Levels& levels) { HWY_DYNAMIC_DISPATCH(quantize_tile)(tile, levels); }
void requantize(const Tile& tile, const Levels& levels) { HWY_DYNAMIC_DISPATCH(requantize_tile)(tile, levels); }
void dequantize(const Tile& tile, bool is_signed) { HWY_DYNAMIC_DISPATCH(dequantize_tile)(tile, is_signed); }
void dequantize_to_double(const Tile& tile, bool is_signed) {
  HWY_DYNAMIC_DISPATCH(dequantize_wide_tile)(tile, is_signed);
}
void centre(const Tile& tile, bool is_signed) { HWY_DYNAMIC_DISPATCH(centre_tile)(tile, is_signed); }

void add_quantized(const void* a, Grid a_grid, const void* b, Grid b_grid, int64_t count, bool is_signed, void* y,
                   Grid y_grid) {
  HWY_DYNAMIC_DISPATCH(add_any_bytes)(a, a_grid, b, b_grid, count, is_signed, y, y_grid);
}

Extremes extremes(const float* x, int64_t count) {
  Extremes found;
  HWY_DYNAMIC_DISPATCH(find_extremes)(x, count, found);
  return found;
}

void dequantize_codes(const uint8_t* codes, int bits, int64_t count, int64_t block, const float* scales,
                      const float* zeros, float* out) {
  HWY_DYNAMIC_DISPATCH(expand_any_codes)(codes, bits, count, block, scales, zeros, out);
}

}  // namespace lockstep::simd
#endif
