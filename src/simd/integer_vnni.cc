// The instruction wants unsigned bytes on the left. So each row of A is stored as its lowest value and bytes above it:
//
//   Σ A[i, p] (B[p, j] - zero[j]) = Σ bytes[i, p] B[p, j] + low[i] Σ B[p, j] - zero[j] Σ A[i, p].
//
// Debian's Highway has no such operation, hence the intrinsics.
#include "simd/integer_vnni.h"

#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "core/shape.h"
#include "core/threads.h"

#define LOCKSTEP_VNNI __attribute__((target("avx512f,avx512bw,avx512vl,avx512vnni")))

namespace lockstep::simd {
namespace {

constexpr int64_t kPanel = PackedBytes::kPanel;  // The columns in one vector.
// Twenty-four sums, four vectors of B and one of A take 29 of the 32 registers.
constexpr int kTileRows = 6;
constexpr int kTilePanels = 4;
constexpr int64_t kBandRows = 32 * kTileRows;  // Enough to repay regrouping B, and to keep A in the second cache.
constexpr int64_t kFewestRows = 4;

struct Row {
  int32_t low;
  int32_t sum;
};

// The left operand. Its rows are padded to whole groups of four.
struct Left {
  const uint8_t* bytes;
  int64_t stride;
  const Row* rows;
};

// Up to kTilePanels panels of B.
struct Right {
  __m512i sums[kTilePanels];  // Of each column.
  __m512i zeros[kTilePanels];
  __m512i* quads;  // For each four rows and each panel, the four elements of each column.
  int64_t depth;   // In fours of rows.
  __mmask16 last;  // The columns of the last panel that exist.
};

// Returns whether the row fits.
LOCKSTEP_VNNI bool narrow_row(const int16_t* a, int64_t k, uint8_t* bytes, Row& row) {
  int16_t low = a[0];
  int16_t high = a[0];
  uint32_t sum = 0;
  for (int64_t p = 0; p < k; ++p) {
    low = std::min(low, a[p]);
    high = std::max(high, a[p]);
    sum += static_cast<uint32_t>(a[p]);
  }
  for (int64_t p = 0; p < k; ++p) bytes[p] = static_cast<uint8_t>(a[p] - low);
  std::fill_n(bytes + k, -k & 3, 0);
  row = {low, static_cast<int32_t>(sum)};
  return high - low <= 255;
}

// PackedBytes keeps rows in pairs. Two pairs fill a vector, and interleaving its halves makes fours of them.
LOCKSTEP_VNNI void regroup(const PackedBytes& b, int64_t first, int64_t panels, const IntegerTerms& terms,
                           Right& right) {
  const __m512i interleave = _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8, 23, 7, 22,
                                              6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
  const int64_t pairs = ceil_div(b.rows(), 2);
  __m512i* quads = right.quads;
  for (int64_t v = 0; v < panels; ++v) {
    const int8_t* panel = b.panel(first + v);
    __m512i sum = _mm512_setzero_si512();
    for (int64_t pair = 0; pair < pairs; pair += 2) {
      const __m512i both = _mm512_maskz_loadu_epi32(pair + 1 < pairs ? 0xffff : 0xff, panel + pair * 2 * kPanel);
      const __m512i quad = _mm512_permutexvar_epi16(interleave, both);
      quads[pair / 2 * panels + v] = quad;
      // An addition takes less long than the product, so it alone is in the chain.
      sum = _mm512_add_epi32(sum, _mm512_dpbusd_epi32(_mm512_setzero_si512(), _mm512_set1_epi8(1), quad));
    }
    right.sums[v] = sum;
    const int64_t column = (first + v) * kPanel;
    right.last = static_cast<__mmask16>((1U << std::min(kPanel, b.columns() - column)) - 1);
    const __m512i zeros = terms.b_zero_per_column ? _mm512_maskz_loadu_epi32(right.last, terms.b_zero + column)
                                                  : _mm512_set1_epi32(terms.b_zero[0]);
    right.zeros[v] = _mm512_sub_epi32(zeros, _mm512_set1_epi32(b.offset()));
  }
}

template <int kRows, int kPanels>
LOCKSTEP_VNNI void multiply_tile(const Left& left, int64_t row, const Right& right, const int32_t* row_bias, int32_t* c,
                                 int64_t c_stride) {
  __m512i sums[kRows][kPanels];
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    const __m512i bias = _mm512_set1_epi32(row_bias != nullptr ? row_bias[row + r] : 0);
    const __m512i low = _mm512_set1_epi32(left.rows[row + r].low);
    const __m512i sum = _mm512_set1_epi32(left.rows[row + r].sum);
#pragma GCC unroll 4
    for (int v = 0; v < kPanels; ++v) {
      sums[r][v] = _mm512_add_epi32(
          bias, _mm512_sub_epi32(_mm512_mullo_epi32(low, right.sums[v]), _mm512_mullo_epi32(sum, right.zeros[v])));
    }
  }
  const uint8_t* a = left.bytes + row * left.stride;
  const __m512i* b = right.quads;
  for (int64_t q = 0; q < right.depth; ++q, a += 4, b += kPanels) {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      int32_t bits = 0;
      std::memcpy(&bits, a + r * left.stride, sizeof bits);
      const __m512i four = _mm512_set1_epi32(bits);
#pragma GCC unroll 4
      for (int v = 0; v < kPanels; ++v) {
        // Through the intrinsic, GCC 12 moves the sums between registers and spills them.
        asm("vpdpbusd %2, %1, %0" : "+v"(sums[r][v]) : "v"(four), "v"(b[v]));
      }
    }
  }
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kPanels; ++v)
      _mm512_mask_storeu_epi32(c + (row + r) * c_stride + v * kPanel, v + 1 < kPanels ? 0xffff : right.last,
                               sums[r][v]);
  }
}

template <int kPanels>
void multiply_rows(const Left& left, int64_t row, int64_t end, const Right& right, const int32_t* row_bias, int32_t* c,
                   int64_t c_stride) {
  for (; row + kTileRows <= end; row += kTileRows)
    multiply_tile<kTileRows, kPanels>(left, row, right, row_bias, c, c_stride);
  for (; row + 2 <= end; row += 2) multiply_tile<2, kPanels>(left, row, right, row_bias, c, c_stride);
  if (row < end) multiply_tile<1, kPanels>(left, row, right, row_bias, c, c_stride);
}

}  // namespace

bool try_integer_gemm_vnni(int64_t m, const int16_t* a, const PackedBytes& b, const IntegerTerms& terms, int32_t* c,
                           int64_t c_stride) {
  const int64_t k = b.rows();
  if (m < kFewestRows || k == 0 || !__builtin_cpu_supports("avx512vnni")) return false;

  const int64_t depth = ceil_div(k, 4);
  const Buffer bytes(checked_mul(m, 4 * depth));
  const Buffer rows(m * sizeof(Row));
  std::atomic<bool> fits = true;
  parallel_for(m, grain_for(k / 8 + 8), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end && fits; ++i) {
      if (!narrow_row(a + i * k, k, bytes.data<uint8_t>() + i * 4 * depth, rows.data<Row>()[i])) fits = false;
    }
  });
  if (!fits) return false;

  static constexpr decltype(&multiply_rows<1>) kByWidth[] = {multiply_rows<1>, multiply_rows<2>, multiply_rows<3>,
                                                             multiply_rows<4>};
  const Left left = {bytes.data<uint8_t>(), 4 * depth, rows.data<Row>()};
  const int64_t panels = ceil_div(b.columns(), kPanel);
  const int64_t groups = ceil_div(panels, kTilePanels);
  const int64_t cost = std::min(m, kBandRows) * (k + 16);
  parallel_for(ceil_div(m, kBandRows) * groups, grain_for(cost), [&](int64_t begin, int64_t end) {
    const Buffer quads(checked_mul(depth, kTilePanels * sizeof(__m512i)));
    Right right = {.quads = static_cast<__m512i*>(quads.data()), .depth = depth};
    for (int64_t task = begin; task < end; ++task) {
      const int64_t row = task / groups * kBandRows;
      const int64_t first = task % groups * kTilePanels;
      const int64_t width = std::min<int64_t>(kTilePanels, panels - first);
      regroup(b, first, width, terms, right);
      kByWidth[width - 1](left, row, std::min(m, row + kBandRows), right, terms.row_bias, c + first * kPanel, c_stride);
    }
  });
  return true;
}

}  // namespace lockstep::simd

#else

bool lockstep::simd::try_integer_gemm_vnni(int64_t /*m*/, const int16_t* /*a*/, const PackedBytes& /*b*/,
                                           const IntegerTerms& /*terms*/, int32_t* /*c*/, int64_t /*c_stride*/) {
  return false;
}

#endif
