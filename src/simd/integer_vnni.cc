// The instruction takes unsigned bytes on the left and signed ones on the right, so the zero points go in afterwards:
//
//   Σ (A[i, p] - a) (B[p, j] - b[j]) = Σ A[i, p] B[p, j] - a Σ (B[p, j] - b[j]) - b[j] Σ A[i, p].
#include "simd/integer_vnni.h"

#include "core/error.h"

#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <cstring>

#include "core/shape.h"
#include "core/threads.h"
#include "simd/instruction_sets.h"
#include "simd/vnni_kernels.h"

// All that has VNNI has this.
#define LOCKSTEP_AVX2 __attribute__((target("avx2")))

namespace lockstep::simd {
namespace vnni {
namespace {

// Up to four rows of up to kPanel columns, with zeros for the rest.
LOCKSTEP_AVX2 void copy_quads(const uint8_t* b, int64_t rows, int64_t columns, int64_t row_stride,
                              int64_t column_stride, uint8_t flip, uint8_t* __restrict quads) {
  if (rows == 4 && columns == kPanel && column_stride == 1) {
    for (int64_t j = 0; j < kPanel; ++j) {
      for (int64_t r = 0; r < 4; ++r) quads[4 * j + r] = b[r * row_stride + j] ^ flip;
    }
  } else if (rows == 4 && columns == kPanel && row_stride == 1) {
    for (int64_t j = 0; j < kPanel; ++j) {
      uint32_t four = 0;
      std::memcpy(&four, b + j * column_stride, 4);
      four ^= 0x01010101U * flip;
      std::memcpy(quads + 4 * j, &four, 4);
    }
  } else {
    std::fill_n(quads, kPanelBytes, 0);
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t r = 0; r < rows; ++r) quads[4 * j + r] = b[r * row_stride + j * column_stride] ^ flip;
    }
  }
}

// One group of so many columns. It adds to their sums.
LOCKSTEP_AVX2 void pack_group(const uint8_t* b, int64_t runs, int64_t length, int64_t columns, int64_t row_stride,
                              int64_t column_stride, uint8_t flip, uint8_t* out, int32_t* sums) {
  for (int64_t run = 0; run < runs; ++run) {
    for (int64_t p = 0; p < length; p += 4) {
      for (int64_t j = 0; j < columns; j += kPanel, out += kPanelBytes) {
        copy_quads(b + (run * length + p) * row_stride + j * column_stride, std::min<int64_t>(4, length - p),
                   std::min(kPanel, columns - j), row_stride, column_stride, flip, out);
        for (int half = 0; half < 2; ++half) {
          auto* sum = reinterpret_cast<__m256i*>(sums + j) + half;
          const __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), reinterpret_cast<const __m256i*>(out)[half]);
          _mm256_storeu_si256(
              sum, _mm256_add_epi32(_mm256_loadu_si256(sum), _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))));
        }
      }
    }
  }
}

LOCKSTEP_AVX2 void copy_flipped(const uint8_t* from, int64_t count, uint8_t flip, uint8_t* __restrict to) {
  for (int64_t i = 0; i < count; ++i) to[i] = from[i] ^ flip;
}

LOCKSTEP_AVX2 int32_t window_sum(const uint8_t* window, std::span<const int64_t> segments, int64_t length) {
  uint32_t sum = 0;
  for (const int64_t segment : segments) {
    for (int64_t i = 0; i < length; ++i) sum += window[segment + i];
  }
  return static_cast<int32_t>(sum);
}

// The sums may wrap around.
LOCKSTEP_AVX2 void load_columns(const Problem& p, Block& block) {
  const int64_t count = block.columns;
  const int64_t first = block.column;
  const int64_t padded = ceil_div(count, kPanel) * kPanel;
  p.terms.b_zero_per_column ? std::copy_n(p.terms.b_zero + first, count, block.zeros)
                            : std::fill_n(block.zeros, count, p.terms.b_zero[0]);
  std::fill(block.zeros + count, block.zeros + padded, 0);
  std::fill_n(block.starts, padded, 0);
  if (p.requantization != nullptr) {
    std::copy_n(p.requantization->bias + first, count, block.starts);
    std::fill(std::copy_n(p.requantization->factors + first, count, block.factors), block.factors + padded, 0);
    std::fill(std::copy_n(p.requantization->shifts + first, count, block.shifts), block.shifts + padded, 0);
  }
  const auto rows = static_cast<uint32_t>(p.b.rows());
  const auto a_zero = static_cast<uint32_t>(p.a.zero);
  const int32_t offset = p.b.offset();
  const int32_t* sums = p.b.column_sums() + first;
  for (int64_t j = 0; j < padded; ++j) {
    block.zeros[j] -= offset;
    block.starts[j] = static_cast<int32_t>(block.starts[j] + (block.zeros[j] * rows - sums[j]) * a_zero);
  }
}

void multiply(const Problem& p) {
  const auto multiply_block = vnni_bits() == 256 ? multiply_in_256_bits : multiply_in_512_bits;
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
      const int64_t rows = block.rows = std::min(band, p.m - block.row);
      if (task == begin || group == 0) {
        p.a.rows.locate(block.row, rows, block.windows);
        for (int64_t i = 0; has_zeros && i < rows; ++i)
          block.window_sums[i] = window_sum(p.a.image + block.windows[i], p.a.rows.segments, p.b.run_length());
      }
      block.column = group * PackedQuads::kGroup;
      block.columns = std::min(PackedQuads::kGroup, n - block.column);
      block.quads = p.b.group(group);
      block.ahead = reinterpret_cast<uintptr_t>(p.b.group((group + 1) % groups));
      block.ahead_step = std::min(ceil_div(4 * PackedQuads::kGroup, ceil_div(rows, kTileRows)), kPanelBytes);
      load_columns(p, block);
      multiply_block(p, block);
    }
  });
}

}  // namespace
}  // namespace vnni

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
                       row_stride, column_stride, offset_, buffer_.data<uint8_t>() + j * padded_rows(), &sums_[j]);
    }
  });
}

Buffer unsigned_copy(const void* bytes, int64_t count, bool is_signed) {
  Buffer copy(count + 3);
  parallel_for(count, 16 * grain_for(1), [&](int64_t begin, int64_t end) {
    vnni::copy_flipped(static_cast<const uint8_t*>(bytes) + begin, end - begin, is_signed ? 0x80 : 0,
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
