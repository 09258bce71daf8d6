// Conversions between floats and small integers. In each tile in[0] holds the values, in[1] float scales and in[2]
// float zero points. The zero points repeat wherever the scales do.
#pragma once

#include <cstdint>

#include "simd/binary.h"

namespace lockstep::simd {

// An integer type, or the part of it that a narrower one fills.
struct Levels {
  float lowest;
  float highest;
  bool two_bytes;
};

// round(x / scale) + zero, saturated, for float values. Ties go to even, and NaN to the lowest level.
void quantize(const Tile& tile, const Levels& levels);
// The same with x * scale, for int32_t values and levels of one byte.
void requantize(const Tile& tile, const Levels& levels);
// (x - zero) * scale, for int8_t or uint8_t values.
void dequantize(const Tile& tile, bool is_signed);
void dequantize_to_double(const Tile& tile, bool is_signed);
// x - zero as int16_t, where in[0] and in[1] are both int8_t or both uint8_t.
void centre(const Tile& tile, bool is_signed);

// A tensor's one scale and zero point.
struct Grid {
  float scale;
  float zero;
};
// Dequantises a and b, adds them and quantises the sum, in one pass. All three are int8_t, or all uint8_t.
void add_quantized(const void* a, Grid a_grid, const void* b, Grid b_grid, int64_t count, bool is_signed, void* y,
                   Grid y_grid);

// The least and the greatest of 0 and the values. NaN is passed over.
struct Extremes {
  float low = 0;
  float high = 0;
};
Extremes extremes(const float* x, int64_t count);

// (code - zero) * scale for `count` codes of 2, 4 or 8 bits that are packed from the low end of each byte, in blocks
// of `block` codes with a scale and a zero point each. `count` is a multiple of `block`, and that of 16.
void dequantize_codes(const uint8_t* codes, int bits, int64_t count, int64_t block, const float* scales,
                      const float* zeros, float* out);

}  // namespace lockstep::simd
