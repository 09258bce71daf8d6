// The instruction takes unsigned bytes on the left and signed ones on the right, so the zero points go in afterwards:
//
//   Σ (A[i, p] - a) (B[p, j] - b[j]) = Σ A[i, p] B[p, j] - a Σ (B[p, j] - b[j]) - b[j] Σ A[i, p].
//
// Debian's Highway has no such operation, hence the intrinsics.
#include "simd/integer_vnni.h"

#include "core/error.h"

#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/shape.h"
#include "core/threads.h"
#include "simd/instruction_sets.h"

#define LOCKSTEP_VNNI __attribute__((target("avx512f,avx512bw,avx512vl,avx512vnni")))

namespace lockstep::simd {
namespace vnni {
namespace {

constexpr int64_t kPanel = 16;  // The columns in one vector.
// Twenty-four sums, four vectors of B and one of A take 29 of the 32 registers.
constexpr int kTileRows = 6;
constexpr int kTilePanels = PackedQuads::kGroup / kPanel;
constexpr int64_t kBandRows = 40 * kTileRows;  // Enough to repay fetching B, and few enough to keep A in the cache.
constexpr int64_t kVectorBytes = sizeof(__m512i);

constexpr uint64_t first_bits(int64_t count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }

// Up to four rows of up to kPanel columns.
LOCKSTEP_VNNI __m512i load_quads(const uint8_t* b, int64_t rows, int64_t columns, int64_t row_stride,
                                 int64_t column_stride) {
  if (column_stride == 1) {
    __m512i quads = _mm512_setzero_si512();
    for (int64_t r = rows; r-- > 0;) {
      const __m128i row = _mm_maskz_loadu_epi8(first_bits(columns), b + r * row_stride);
      quads = _mm512_or_si512(_mm512_slli_epi32(quads, 8), _mm512_cvtepu8_epi32(row));
    }
    return quads;
  }
  alignas(__m512i) uint8_t bytes[kVectorBytes] = {};
  if (row_stride == 1 && rows == 4) {
    for (int64_t j = 0; j < columns; ++j) std::memcpy(bytes + 4 * j, b + j * column_stride, 4);
  } else {
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t r = 0; r < rows; ++r) bytes[4 * j + r] = b[r * row_stride + j * column_stride];
    }
  }
  return _mm512_load_si512(bytes);
}

// One group of so many columns. It adds to their sums.
LOCKSTEP_VNNI void pack_group(const uint8_t* b, int64_t runs, int64_t length, int64_t columns, int64_t row_stride,
                              int64_t column_stride, int32_t flip, __m512i* out, int32_t* sums) {
  for (int64_t run = 0; run < runs; ++run) {
    for (int64_t p = 0; p < length; p += 4) {
      const int64_t rows = std::min<int64_t>(4, length - p);
      const __m512i flips = _mm512_set1_epi32(static_cast<int32_t>(0x01010101U * flip & first_bits(8 * rows)));
      for (int64_t j = 0; j < columns; j += kPanel, ++out) {
        const uint8_t* from = b + (run * length + p) * row_stride + j * column_stride;
        *out =
            _mm512_xor_si512(load_quads(from, rows, std::min(kPanel, columns - j), row_stride, column_stride), flips);
        _mm512_storeu_si512(sums + j, _mm512_dpbusd_epi32(_mm512_loadu_si512(sums + j), _mm512_set1_epi8(1), *out));
      }
    }
  }
}

LOCKSTEP_VNNI void copy_flipped(const uint8_t* from, int64_t count, char flip, uint8_t* to) {
  for (int64_t p = 0; p < count; p += kVectorBytes) {
    const __mmask64 mask = first_bits(count - p);
    _mm512_mask_storeu_epi8(to + p, mask,
                            _mm512_xor_si512(_mm512_maskz_loadu_epi8(mask, from + p), _mm512_set1_epi8(flip)));
  }
}

LOCKSTEP_VNNI int32_t window_sum(const uint8_t* window, std::span<const int64_t> segments, int64_t length) {
  __m512i sums = _mm512_setzero_si512();
  for (const int64_t segment : segments) {
    for (int64_t p = 0; p < length; p += kVectorBytes) {
      const __m512i bytes = _mm512_maskz_loadu_epi8(first_bits(length - p), window + segment + p);
      sums = _mm512_add_epi64(sums, _mm512_sad_epu8(bytes, _mm512_setzero_si512()));
    }
  }
  alignas(__m512i) int64_t lanes[8];
  _mm512_store_si512(lanes, sums);
  return static_cast<int32_t>(std::reduce(lanes, lanes + 8));
}

struct Problem {
  int64_t m;
  const ByteWindows& a;
  const PackedQuads& b;
  const IntegerTerms& terms;
  const Requantization* requantization;  // Without it, the results are the sums.
  void* results;
  int64_t stride;
};

// A band of rows and a group of columns.
struct Block {
  __m512i starts[kTilePanels];  // The second term, and the bias.
  __m512i zeros[kTilePanels];
  __m512 factors[kTilePanels];
  __m512 shifts[kTilePanels];
  const __m512i* quads;
  int64_t row, column, columns;
  bool has_zeros;  // Whether any b[j] is not 0.
  // The next group comes from memory. Each step of a tile fetches `ahead_step` bytes of it.
  uintptr_t ahead;
  int64_t ahead_step;
  int64_t windows[kBandRows];
  int32_t window_sums[kBandRows];
};

LOCKSTEP_VNNI void load_columns(const Problem& p, Block& block) {
  for (int64_t v = 0; v * kPanel < block.columns; ++v) {
    const int64_t j = block.column + v * kPanel;
    const auto mask = static_cast<__mmask16>(first_bits(block.columns - v * kPanel));
    const __m512i zeros = p.terms.b_zero_per_column ? _mm512_maskz_loadu_epi32(mask, p.terms.b_zero + j)
                                                    : _mm512_set1_epi32(p.terms.b_zero[0]);
    block.zeros[v] = _mm512_sub_epi32(zeros, _mm512_set1_epi32(p.b.offset()));
    const __m512i all_zeros = _mm512_mullo_epi32(block.zeros[v], _mm512_set1_epi32(static_cast<int32_t>(p.b.rows())));
    block.starts[v] = _mm512_mullo_epi32(_mm512_sub_epi32(all_zeros, _mm512_loadu_si512(p.b.column_sums() + j)),
                                         _mm512_set1_epi32(p.a.zero));
    if (p.requantization == nullptr) continue;
    block.starts[v] = _mm512_add_epi32(block.starts[v], _mm512_maskz_loadu_epi32(mask, p.requantization->bias + j));
    block.factors[v] = _mm512_maskz_loadu_ps(mask, p.requantization->factors + j);
    block.shifts[v] = _mm512_maskz_loadu_ps(mask, p.requantization->shifts + j);
  }
}

template <int kRows, int kPanels>
[[gnu::always_inline]] LOCKSTEP_VNNI inline void store_bytes(const __m512i (&sums)[kRows][kPanels], const Problem& p,
                                                             const Block& block, uint8_t* y) {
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
      const __m512 scaled = _mm512_fmadd_ps(_mm512_cvtepi32_ps(sums[r][v]), block.factors[v], block.shifts[v]);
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
LOCKSTEP_VNNI void multiply_tile(const Problem& p, Block& block, int64_t row) {
  __m512i sums[kRows][kPanels];
  const uint8_t* windows[kRows];
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    windows[r] = p.a.image + block.windows[row + r];
#pragma GCC unroll 4
    for (int v = 0; v < kPanels; ++v) sums[r][v] = block.starts[v];
  }
  if (block.has_zeros) {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const __m512i sum = _mm512_set1_epi32(block.window_sums[row + r]);
#pragma GCC unroll 4
      for (int v = 0; v < kPanels; ++v)
        sums[r][v] = _mm512_sub_epi32(sums[r][v], _mm512_mullo_epi32(sum, block.zeros[v]));
    }
  }
  const __m512i* b = block.quads;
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
void multiply_rows(const Problem& p, Block& block, int64_t rows) {
  int64_t row = 0;
  for (; row + kTileRows <= rows; row += kTileRows) multiply_tile<kTileRows, kPanels>(p, block, row);
  for (; row + 2 <= rows; row += 2) multiply_tile<2, kPanels>(p, block, row);
  if (row < rows) multiply_tile<1, kPanels>(p, block, row);
}

void multiply(const Problem& p) {
  static constexpr decltype(&multiply_rows<1>) kByWidth[] = {multiply_rows<1>, multiply_rows<2>, multiply_rows<3>,
                                                             multiply_rows<4>};
  if (p.m == 0) return;
  const int64_t n = p.b.columns();
  const bool has_zeros = std::any_of(p.terms.b_zero, p.terms.b_zero + (p.terms.b_zero_per_column ? n : 1),
                                     [&](int32_t zero) { return zero != p.b.offset(); });
  const int64_t groups = ceil_div(n, PackedQuads::kGroup);
  const int64_t band = ceil_div(p.m, ceil_div(p.m, kBandRows) * kTileRows) * kTileRows;
  const int64_t cost = std::min(p.m, band) * (p.b.rows() + 16);
  parallel_for(ceil_div(p.m, band) * groups, grain_for(cost), [&](int64_t begin, int64_t end) {
    Block block;
    block.has_zeros = has_zeros;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t group = task % groups;
      block.row = task / groups * band;
      const int64_t rows = std::min(band, p.m - block.row);
      if (task == begin || group == 0) {
        p.a.rows.locate(block.row, rows, block.windows);
        for (int64_t i = 0; has_zeros && i < rows; ++i)
          block.window_sums[i] = window_sum(p.a.image + block.windows[i], p.a.rows.segments, p.b.run_length());
      }
      block.column = group * PackedQuads::kGroup;
      block.columns = std::min(PackedQuads::kGroup, n - block.column);
      block.quads = reinterpret_cast<const __m512i*>(p.b.group(group));
      block.ahead = reinterpret_cast<uintptr_t>(p.b.group((group + 1) % groups));
      block.ahead_step = std::min(ceil_div(kTilePanels * kVectorBytes, ceil_div(rows, kTileRows)), kVectorBytes);
      load_columns(p, block);
      kByWidth[(block.columns - 1) / kPanel](p, block, rows);
    }
  });
}

}  // namespace
}  // namespace vnni

bool uses_vnni() { return uses_avx512() && __builtin_cpu_supports("avx512vnni"); }

PackedQuads::PackedQuads(int64_t k, int64_t n, const void* b, bool is_signed, int64_t row_stride, int64_t column_stride,
                         int64_t runs)
    : k_(k),
      n_(n),
      runs_(runs),
      offset_(is_signed ? 0 : 128),
      buffer_(checked_mul(ceil_div(n, vnni::kPanel) * vnni::kPanel, padded_rows())),
      sums_(ceil_div(n, vnni::kPanel) * vnni::kPanel) {
  parallel_for(k > 0 ? ceil_div(n, kGroup) : 0, grain_for(k * kGroup / 8), [&](int64_t begin, int64_t end) {
    for (int64_t j = begin * kGroup; j < end * kGroup; j += kGroup) {
      vnni::pack_group(static_cast<const uint8_t*>(b) + j * column_stride, runs, run_length(), std::min(kGroup, n - j),
                       row_stride, column_stride, offset_,
                       reinterpret_cast<__m512i*>(buffer_.data<int8_t>() + j * padded_rows()), &sums_[j]);
    }
  });
}

Buffer unsigned_copy(const void* bytes, int64_t count, bool is_signed) {
  Buffer copy(count + 3);
  parallel_for(count, 16 * grain_for(1), [&](int64_t begin, int64_t end) {
    vnni::copy_flipped(static_cast<const uint8_t*>(bytes) + begin, end - begin, is_signed ? '\x80' : '\0',
                       copy.data<uint8_t>() + begin);
  });
  std::fill_n(copy.data<uint8_t>() + count, 3, 0);
  return copy;
}

void integer_gemm_of_bytes(int64_t m, const ByteRows& a, const PackedQuads& b, const IntegerTerms& terms, int32_t* c,
                           int64_t c_stride) {
  const bool copies = a.is_signed || a.stride < ceil_div(b.rows(), 4) * 4;
  const Buffer copy = copies ? unsigned_copy(a.data, m * a.stride, a.is_signed) : Buffer();
  const auto locate = [&](int64_t first, int64_t count, int64_t* starts) {
    for (int64_t i = 0; i < count; ++i) starts[i] = (first + i) * a.stride;
  };
  const int64_t whole_row = 0;
  const WindowRows rows = {{&whole_row, 1}, locate};
  const ByteWindows windows = {copies ? copy.data<uint8_t>() : static_cast<const uint8_t*>(a.data),
                               a.is_signed ? a.zero + 128 : a.zero, rows};
  vnni::multiply({m, windows, b, terms, nullptr, c, c_stride});
}

void requantized_gemm(int64_t m, const ByteWindows& a, const PackedQuads& b, const IntegerTerms& terms,
                      const Requantization& out, uint8_t* y, int64_t y_stride) {
  vnni::multiply({m, a, b, terms, &out, y, y_stride});
}

}  // namespace lockstep::simd

#else

// NOLINTBEGIN(readability-named-parameter)
namespace lockstep::simd {

constexpr char kNoVnni[] = "this build has no kernels for VNNI";

bool uses_vnni() { return false; }
PackedQuads::PackedQuads(int64_t, int64_t, const void*, bool, int64_t, int64_t, int64_t) { unsupported(kNoVnni); }
Buffer unsigned_copy(const void*, int64_t, bool) { unsupported(kNoVnni); }
void integer_gemm_of_bytes(int64_t, const ByteRows&, const PackedQuads&, const IntegerTerms&, int32_t*, int64_t) {
  unsupported(kNoVnni);
}
void requantized_gemm(int64_t, const ByteWindows&, const PackedQuads&, const IntegerTerms&, const Requantization&,
                      uint8_t*, int64_t) {
  unsupported(kNoVnni);
}

}  // namespace lockstep::simd
   // NOLINTEND(readability-named-parameter)

#endif
