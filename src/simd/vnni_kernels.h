// The part of a product of bytes that depends on the width of VNNI's vectors. integer_vnni.cc cuts a product up for it.
#pragma once

#include "simd/integer_vnni.h"

namespace lockstep::simd::vnni {

inline constexpr int64_t kPanel = 16;  // Columns whose four rows fill a cache line.
inline constexpr int64_t kPanelBytes = 4 * kPanel;
inline constexpr int kTileRows = 6;
inline constexpr int64_t kBandRows = 40 * kTileRows;  // Enough to repay fetching B, and few enough to keep A cached.

struct Problem {
  int64_t m;
  const ByteWindows& a;
  const PackedQuads& b;
  const IntegerTerms& terms;
  const Requantization* requantization;  // Without it, the results are the sums.
  void* results;
  int64_t stride;
};

// A band of rows and a group of columns. The first four lists are filled up to whole panels.
struct alignas(64) Block {
  int32_t starts[PackedQuads::kGroup];  // The term of A's zero point, and the bias.
  int32_t zeros[PackedQuads::kGroup];
  float factors[PackedQuads::kGroup];
  float shifts[PackedQuads::kGroup];
  const int8_t* quads;
  int64_t row, rows, column, columns;
  bool has_zeros;  // Whether any of B's zero points is not 0.
  // The next group comes from memory. Each step of a tile fetches `ahead_step` bytes of it.
  uintptr_t ahead;
  int64_t ahead_step;
  int64_t windows[kBandRows];
  int32_t window_sums[kBandRows];
};

void multiply_in_512_bits(const Problem& p, Block& block);
void multiply_in_256_bits(const Problem& p, Block& block);

}  // namespace lockstep::simd::vnni
