// Products with 4-bit weights, which are decoded in registers for a vector, and into panels for a matrix.
#pragma once

#include <cstdint>

namespace lockstep::simd {

// Columns that follow one another, each of `blocks` blocks of `block` codes, packed from the low end of each byte on.
// A weight is (code - zero) * scale, with a scale and a zero point for each block.
template <class T>
struct NibbleColumns {
  const uint8_t* codes;
  const T* scales;
  const T* zeros;  // Null if each is 8.
  int64_t blocks;
  int64_t block;  // A power of two from kNibbleBlock on.

  NibbleColumns from(int64_t column) const {
    const int64_t group = column * blocks;
    return {codes + group * block / 2, scales + group, zeros != nullptr ? zeros + group : nullptr, blocks, block};
  }
};

// The two halves of so many codes fill two of the widest vectors.
inline constexpr int64_t kNibbleBlock = 32;

// out[j] = the product of column j with a vector whose even and odd elements are given apart, padded to whole blocks.
template <class T>
void nibble_dots(const NibbleColumns<T>& columns, int64_t count, const T* even, const T* odd, T* out);

// Writes some rows of `count` columns as the panels of a product, which are `width` wide. `row` is a multiple of 8.
template <class T>
void nibble_panels(const NibbleColumns<T>& columns, int64_t count, int64_t row, int64_t rows, int64_t width, T* panels);

}  // namespace lockstep::simd
