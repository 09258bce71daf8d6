// The instruction takes unsigned bytes on the left and signed ones on the right, so the zero points go in afterwards:
//
//   Σ (A[i, p] - a) (B[p, j] - b[j]) = Σ A[i, p] B[p, j] - a Σ (B[p, j] - b[j]) - b[j] Σ A[i, p].
//
// Debian's Highway has no such operation, hence the intrinsics.
#include "simd/integer_vnni.h"

#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/shape.h"
#include "core/threads.h"

#define LOCKSTEP_VNNI __attribute__((target("avx512f,avx512bw,avx512vl,avx512vnni")))

namespace lockstep::simd {
namespace {

constexpr int64_t kPanel = PackedBytes::kPanel;  // The columns in one vector.
// Twenty-four sums, four vectors of B and one of A take 29 of the 32 registers.
constexpr int kTileRows = 6;
constexpr int kTilePanels = 4;
constexpr int64_t kVnniBandRows = 40 * kTileRows;  // Enough to repay regrouping B, and to keep A in the second cache.
constexpr int64_t kFewestRows = 4;
constexpr int64_t kVectorBytes = sizeof(__m512i);

// The left operand, unsigned. Its rows can be read in whole fours.
struct Left {
  const uint8_t* bytes;
  int64_t stride;
  int32_t zero;
  const int32_t* sums;  // Of each row; null if every b[j] is 0.
  const int32_t* bias;
};

// Up to kTilePanels panels of B.
struct Right {
  __m512i starts[kTilePanels];  // The second term.
  __m512i zeros[kTilePanels];
  __m512i* quads;  // For each four rows and each panel, the four elements of each column.
  int64_t depth;   // In fours of rows.
  __mmask16 last;  // The columns of the last panel that exist.
  // The next panels come from memory. Each step of a tile fetches `ahead_step` bytes of them.
  uintptr_t ahead;
  int64_t ahead_step;
};

// Returns the sum of a row's bytes, made unsigned by `flip`, and stores those unless `to` is null.
LOCKSTEP_VNNI int32_t unsigned_row(const uint8_t* from, int64_t k, char flip, uint8_t* to) {
  __m512i sums = _mm512_setzero_si512();
  for (int64_t p = 0; p < k; p += 64) {
    const __mmask64 mask = ~uint64_t{0} >> std::max<int64_t>(p + 64 - k, 0);
    const __m512i bytes = _mm512_xor_si512(_mm512_maskz_loadu_epi8(mask, from + p), _mm512_maskz_set1_epi8(mask, flip));
    if (to != nullptr) _mm512_mask_storeu_epi8(to + p, mask, bytes);
    sums = _mm512_add_epi64(sums, _mm512_sad_epu8(bytes, _mm512_setzero_si512()));
  }
  alignas(__m512i) int64_t lanes[8];
  _mm512_store_si512(lanes, sums);
  return static_cast<int32_t>(std::reduce(lanes, lanes + 8));
}

// PackedBytes keeps rows in pairs. Two pairs fill a vector, and interleaving its halves makes fours of them.
LOCKSTEP_VNNI void regroup(const PackedBytes& b, int64_t first, int64_t panels, const IntegerTerms& terms,
                           int32_t a_zero, Right& right) {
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
    const int64_t column = (first + v) * kPanel;
    right.last = static_cast<__mmask16>((1U << std::min(kPanel, b.columns() - column)) - 1);
    const __m512i zeros = terms.b_zero_per_column ? _mm512_maskz_loadu_epi32(right.last, terms.b_zero + column)
                                                  : _mm512_set1_epi32(terms.b_zero[0]);
    right.zeros[v] = _mm512_sub_epi32(zeros, _mm512_set1_epi32(b.offset()));
    const __m512i all_zeros = _mm512_mullo_epi32(right.zeros[v], _mm512_set1_epi32(static_cast<int32_t>(b.rows())));
    right.starts[v] = _mm512_mullo_epi32(_mm512_sub_epi32(all_zeros, sum), _mm512_set1_epi32(a_zero));
  }
}

template <int kRows, int kPanels>
LOCKSTEP_VNNI void multiply_tile(const Left& left, int64_t row, Right& right, int32_t* c, int64_t c_stride) {
  __m512i sums[kRows][kPanels];
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    const __m512i bias = _mm512_set1_epi32(left.bias != nullptr ? left.bias[row + r] : 0);
#pragma GCC unroll 4
    for (int v = 0; v < kPanels; ++v) sums[r][v] = _mm512_add_epi32(bias, right.starts[v]);
  }
  if (left.sums != nullptr) {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const __m512i sum = _mm512_set1_epi32(left.sums[row + r]);
#pragma GCC unroll 4
      for (int v = 0; v < kPanels; ++v)
        sums[r][v] = _mm512_sub_epi32(sums[r][v], _mm512_mullo_epi32(sum, right.zeros[v]));
    }
  }
  const uint8_t* a = left.bytes + row * left.stride;
  const __m512i* b = right.quads;
  uintptr_t ahead = right.ahead;
  for (int64_t q = 0; q < right.depth; ++q, a += 4, b += kPanels, ahead += right.ahead_step) {
    __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);  // NOLINT(*-int-to-ptr)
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
  right.ahead = ahead;
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kPanels; ++v)
      _mm512_mask_storeu_epi32(c + (row + r) * c_stride + v * kPanel, v + 1 < kPanels ? 0xffff : right.last,
                               sums[r][v]);
  }
}

template <int kPanels>
void multiply_rows(const Left& left, int64_t row, int64_t end, Right& right, int32_t* c, int64_t c_stride) {
  for (; row + kTileRows <= end; row += kTileRows) multiply_tile<kTileRows, kPanels>(left, row, right, c, c_stride);
  for (; row + 2 <= end; row += 2) multiply_tile<2, kPanels>(left, row, right, c, c_stride);
  if (row < end) multiply_tile<1, kPanels>(left, row, right, c, c_stride);
}

}  // namespace

bool try_integer_gemm_vnni(int64_t m, const ByteRows& a, const PackedBytes& b, const IntegerTerms& terms, int32_t* c,
                           int64_t c_stride) {
  const int64_t k = b.rows();
  if (m < kFewestRows || k == 0 || !__builtin_cpu_supports("avx512vnni")) return false;

  const int64_t depth = ceil_div(k, 4);
  const bool copies = a.is_signed || a.stride < 4 * depth;
  const bool has_zeros = std::any_of(terms.b_zero, terms.b_zero + (terms.b_zero_per_column ? b.columns() : 1),
                                     [&](int32_t zero) { return zero != b.offset(); });
  const Buffer copy(copies ? checked_mul(m, 4 * depth) : 0);
  const Buffer sums(m * sizeof(int32_t));
  const auto* bytes = static_cast<const uint8_t*>(a.data);
  parallel_for(copies || has_zeros ? m : 0, grain_for(k / 16 + 8), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      sums.data<int32_t>()[i] = unsigned_row(bytes + i * a.stride, k, a.is_signed ? '\x80' : '\0',
                                             copies ? copy.data<uint8_t>() + i * 4 * depth : nullptr);
    }
  });
  const Left left = {.bytes = copies ? copy.data<uint8_t>() : bytes,
                     .stride = copies ? 4 * depth : a.stride,
                     .zero = a.is_signed ? a.zero + 128 : a.zero,
                     .sums = has_zeros ? sums.data<int32_t>() : nullptr,
                     .bias = terms.row_bias};

  static constexpr decltype(&multiply_rows<1>) kByWidth[] = {multiply_rows<1>, multiply_rows<2>, multiply_rows<3>,
                                                             multiply_rows<4>};
  const int64_t panels = ceil_div(b.columns(), kPanel);
  const int64_t groups = ceil_div(panels, kTilePanels);
  const int64_t cost = std::min(m, kVnniBandRows) * (k + 16);
  parallel_for(ceil_div(m, kVnniBandRows) * groups, grain_for(cost), [&](int64_t begin, int64_t end) {
    const Buffer quads(checked_mul(depth, kTilePanels * kVectorBytes));
    Right right = {.quads = static_cast<__m512i*>(quads.data()), .depth = depth};
    for (int64_t task = begin; task < end; ++task) {
      const int64_t row = task / groups * kVnniBandRows;
      const int64_t first = task % groups * kTilePanels;
      const int64_t width = std::min<int64_t>(kTilePanels, panels - first);
      regroup(b, first, width, terms, left.zero, right);
      const int64_t last = std::min(m, row + kVnniBandRows);
      right.ahead = reinterpret_cast<uintptr_t>(b.panel((task + 1) % groups * kTilePanels));
      right.ahead_step =
          std::min<int64_t>(ceil_div(kTilePanels * kVectorBytes, ceil_div(last - row, kTileRows)), kVectorBytes);
      kByWidth[width - 1](left, row, last, right, c + first * kPanel, c_stride);
    }
  });
  return true;
}

}  // namespace lockstep::simd

#else

bool lockstep::simd::try_integer_gemm_vnni(int64_t /*m*/, const ByteRows& /*a*/, const PackedBytes& /*b*/,
                                           const IntegerTerms& /*terms*/, int32_t* /*c*/, int64_t /*c_stride*/) {
  return false;
}

#endif
