// Debian's Highway has no such operation, hence the intrinsics.
#include "simd/vnni_kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <cstring>

#include "core/shape.h"

#define LOCKSTEP_VNNI_512 __attribute__((target("avx512f,avx512bw,avx512vl,avx512vnni")))
#define LOCKSTEP_VNNI_256 __attribute__((target("avx2,fma")))

namespace lockstep::simd::vnni {
namespace {
namespace wide {

// Twenty-four sums, four vectors of B and one of A take 29 of the 32 registers.
constexpr int kTilePanels = PackedQuads::kGroup / kPanel;

constexpr uint64_t first_bits(int64_t count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }

template <int kRows, int kPanels>
[[gnu::always_inline]] LOCKSTEP_VNNI_512 inline void store_bytes(const __m512i (&sums)[kRows][kPanels],
                                                                 const Problem& p, const Block& block, uint8_t* y) {
  const bool is_signed = p.requantization->is_signed;
  const __m512i zero = _mm512_set1_epi16(static_cast<int16_t>(p.requantization->zero + (is_signed ? 128 : 0)));
  const __m512i flip = _mm512_set1_epi8(is_signed ? '\x80' : '\0');
  // Packing works within each quarter of a vector.
  const __m512i order = _mm512_set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0);
  const __mmask64 mask = first_bits(block.columns);
  const int64_t stride = p.stride;
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    __m512i steps[kTilePanels] = {};
#pragma GCC unroll 4
    for (int v = 0; v < kPanels; ++v) {
      const __m512 scaled = _mm512_fmadd_ps(_mm512_cvtepi32_ps(sums[r][v]), _mm512_load_ps(block.factors + v * kPanel),
                                            _mm512_load_ps(block.shifts + v * kPanel));
      // NaN, and whatever is too low for 32 bits, becomes the lowest integer and so the lowest level.
      steps[v] = _mm512_cvtps_epi32(_mm512_min_ps(_mm512_set1_ps(256), scaled));
    }
    const __m512i levels = _mm512_packus_epi16(_mm512_adds_epi16(_mm512_packs_epi32(steps[0], steps[1]), zero),
                                               _mm512_adds_epi16(_mm512_packs_epi32(steps[2], steps[3]), zero));
    _mm512_mask_storeu_epi8(y + r * stride, mask, _mm512_xor_si512(_mm512_permutexvar_epi32(order, levels), flip));
  }
}

// `row` counts within the band.
template <int kRows, int kPanels>
LOCKSTEP_VNNI_512 void multiply_tile(const Problem& p, Block& block, int64_t row) {
  __m512i sums[kRows][kPanels];
  const uint8_t* windows[kRows];
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    windows[r] = p.a.image + block.windows[row + r];
#pragma GCC unroll 4
    for (int v = 0; v < kPanels; ++v) sums[r][v] = _mm512_load_si512(block.starts + v * kPanel);
  }
  if (block.has_zeros) {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const __m512i sum = _mm512_set1_epi32(block.window_sums[row + r]);
#pragma GCC unroll 4
      for (int v = 0; v < kPanels; ++v)
        sums[r][v] = _mm512_sub_epi32(sums[r][v], _mm512_mullo_epi32(sum, _mm512_load_si512(block.zeros + v * kPanel)));
    }
  }
  const auto* b = reinterpret_cast<const __m512i*>(block.quads);
  const int64_t length = p.b.run_length();
  const int64_t ahead_step = block.ahead_step;
  uintptr_t ahead = block.ahead;
  for (const int64_t segment : p.a.rows.segments) {
    for (int64_t at = segment; at < segment + length; at += 4, b += kPanels, ahead += ahead_step) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);  // NOLINT(*-int-to-ptr)
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r) {
        int32_t bits = 0;
        std::memcpy(&bits, windows[r] + at, sizeof bits);
        const __m512i four = _mm512_set1_epi32(bits);
#pragma GCC unroll 4
        for (int v = 0; v < kPanels; ++v) {
          // Through the intrinsic, GCC 12 moves the sums between registers and spills them.
          asm("vpdpbusd %2, %1, %0" : "+v"(sums[r][v]) : "v"(four), "v"(b[v]));
        }
      }
    }
  }
  block.ahead = ahead;
  const int64_t stride = p.stride;
  const int64_t first = (block.row + row) * stride + block.column;
  if (p.requantization != nullptr) return store_bytes(sums, p, block, static_cast<uint8_t*>(p.results) + first);
  int32_t* c = static_cast<int32_t*>(p.results) + first;
  const auto last = static_cast<__mmask16>(first_bits(block.columns - (kPanels - 1) * kPanel));
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kPanels; ++v)
      _mm512_mask_storeu_epi32(c + r * stride + v * kPanel, v + 1 < kPanels ? 0xffff : last, sums[r][v]);
  }
}

template <int kPanels>
void multiply_rows(const Problem& p, Block& block) {
  const int64_t rows = block.rows;
  int64_t row = 0;
  for (; row + kTileRows <= rows; row += kTileRows) multiply_tile<kTileRows, kPanels>(p, block, row);
  for (; row + 2 <= rows; row += 2) multiply_tile<2, kPanels>(p, block, row);
  if (row < rows) multiply_tile<1, kPanels>(p, block, row);
}

}  // namespace wide

// A tile is one panel: twelve sums, two vectors of B and one of A take 15 of the 16 registers.
namespace narrow {

constexpr int64_t kLanes = kPanel / 2;

[[gnu::always_inline]] LOCKSTEP_VNNI_256 inline __m256i load(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

// The same steps as in wide::store_bytes.
[[gnu::always_inline]] LOCKSTEP_VNNI_256 inline __m128i to_bytes(const __m256i (&sums)[2], const Requantization& out,
                                                                 const Block& block, int64_t column) {
  __m256i steps[2];
#pragma GCC unroll 2
  for (int v = 0; v < 2; ++v) {
    const __m256 scaled =
        _mm256_fmadd_ps(_mm256_cvtepi32_ps(sums[v]), _mm256_load_ps(block.factors + column + v * kLanes),
                        _mm256_load_ps(block.shifts + column + v * kLanes));
    steps[v] = _mm256_cvtps_epi32(_mm256_min_ps(_mm256_set1_ps(256), scaled));
  }
  const __m256i zero = _mm256_set1_epi16(static_cast<int16_t>(out.zero + (out.is_signed ? 128 : 0)));
  const __m256i levels = _mm256_adds_epi16(_mm256_packs_epi32(steps[0], steps[1]), zero);
  const __m128i bytes = _mm_packus_epi16(_mm256_castsi256_si128(levels), _mm256_extracti128_si256(levels, 1));
  return _mm_xor_si128(_mm_shuffle_epi32(bytes, _MM_SHUFFLE(3, 1, 2, 0)), _mm_set1_epi8(out.is_signed ? '\x80' : '\0'));
}

// `row` counts within the band, and `column` within the group.
template <int kRows>
LOCKSTEP_VNNI_256 void multiply_tile(const Problem& p, Block& block, int64_t row, int64_t column) {
  __m256i sums[kRows][2];
  const uint8_t* windows[kRows];
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    windows[r] = p.a.image + block.windows[row + r];
#pragma GCC unroll 2
    for (int v = 0; v < 2; ++v) {
      sums[r][v] = load(block.starts + column + v * kLanes);
      if (!block.has_zeros) continue;
      const __m256i sum = _mm256_set1_epi32(block.window_sums[row + r]);
      sums[r][v] = _mm256_sub_epi32(sums[r][v], _mm256_mullo_epi32(sum, load(block.zeros + column + v * kLanes)));
    }
  }
  const int8_t* b = block.quads + 4 * column;
  const int64_t b_step = ceil_div(block.columns, kPanel) * kPanelBytes;
  const int64_t length = p.b.run_length();
  const int64_t ahead_step = ceil_div(block.ahead_step * kPanel, PackedQuads::kGroup);
  uintptr_t ahead = block.ahead;
  for (const int64_t segment : p.a.rows.segments) {
    for (int64_t at = segment; at < segment + length; at += 4, b += b_step, ahead += ahead_step) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);  // NOLINT(*-int-to-ptr)
      const __m256i quads[2] = {load(b), load(b + sizeof(__m256i))};
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r) {
        int32_t bits = 0;
        std::memcpy(&bits, windows[r] + at, sizeof bits);
        const __m256i four = _mm256_set1_epi32(bits);
#pragma GCC unroll 2
        for (int v = 0; v < 2; ++v) asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums[r][v]) : "x"(four), "x"(quads[v]));
      }
    }
  }
  block.ahead = ahead;
  const int64_t count = std::min(kPanel, block.columns - column);
  const int64_t first = (block.row + row) * p.stride + block.column + column;
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    if (p.requantization != nullptr) {
      const __m128i bytes = to_bytes(sums[r], *p.requantization, block, column);
      uint8_t* y = static_cast<uint8_t*>(p.results) + first + r * p.stride;
      count == kPanel ? std::memcpy(y, &bytes, kPanel) : std::memcpy(y, &bytes, count);
    } else {
      const __m256i whole[2] = {sums[r][0], sums[r][1]};
      int32_t* c = static_cast<int32_t*>(p.results) + first + r * p.stride;
      count == kPanel ? std::memcpy(c, whole, sizeof whole) : std::memcpy(c, whole, count * sizeof *c);
    }
  }
}

template <int kRows>
void multiply_strip(const Problem& p, Block& block, int64_t row) {
  for (int64_t column = 0; column < block.columns; column += kPanel) multiply_tile<kRows>(p, block, row, column);
}

}  // namespace narrow
}  // namespace

void multiply_in_512_bits(const Problem& p, Block& block) {
  static constexpr decltype(&wide::multiply_rows<1>) kByWidth[] = {wide::multiply_rows<1>, wide::multiply_rows<2>,
                                                                   wide::multiply_rows<3>, wide::multiply_rows<4>};
  kByWidth[(block.columns - 1) / kPanel](p, block);
}

void multiply_in_256_bits(const Problem& p, Block& block) {
  int64_t row = 0;
  for (; row + kTileRows <= block.rows; row += kTileRows) narrow::multiply_strip<kTileRows>(p, block, row);
  for (; row + 2 <= block.rows; row += 2) narrow::multiply_strip<2>(p, block, row);
  if (row < block.rows) narrow::multiply_strip<1>(p, block, row);
}

}  // namespace lockstep::simd::vnni

#endif
