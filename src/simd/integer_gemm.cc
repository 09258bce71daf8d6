#include "simd/integer_gemm.h"

#include <algorithm>
#include <cstring>

#include "core/shape.h"
#include "core/threads.h"
#include "simd/quantize.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/integer_gemm.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kPanel = PackedBytes::kPanel;
// With AVX2, twelve sums, two vectors of B, one of A and a product fill the 16 registers.
constexpr int kTileRows = 6;

// The sums of kRows rows of A with one panel.
template <int kRows>
HWY_NOINLINE void multiply_tile(const int16_t* a, int64_t k, const int8_t* panel, int32_t* HWY_RESTRICT sums) {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  for (int r = 0; r < kRows; ++r) {
    uint32_t row[kPanel] = {};
    for (int64_t p = 0; p < k; p += 2) {
      const int16_t* pair = a + r * k + p;
      const int8_t* b = panel + p * kPanel;
      for (int j = 0; j < kPanel; ++j) row[j] += static_cast<uint32_t>(pair[0] * b[2 * j] + pair[1] * b[2 * j + 1]);
    }
    std::copy_n(row, kPanel, sums + r * kPanel);
  }
#else
  const hn::CappedTag<int32_t, kPanel> d;
  const hn::RepartitionToNarrow<decltype(d)> d16;
  const hn::Rebind<int8_t, decltype(d16)> d8;
  constexpr int kLanes = hn::MaxLanes(d);
  constexpr int kVectors = kLanes == kPanel ? 1 : 2;
  for (int first = 0; first < kPanel; first += kVectors * kLanes) {
    hn::Vec<decltype(d)> sum[kRows * kVectors];
    hn::Vec<decltype(d)> spill[kRows * kVectors];  // Only targets with no sum of pairs use these.
#pragma GCC unroll 12
    for (int i = 0; i < kRows * kVectors; ++i) sum[i] = spill[i] = hn::Zero(d);
    for (int64_t p = 0; p < k; p += 2) {
      hn::Vec<decltype(d16)> b[kVectors];
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v)
        b[v] = hn::PromoteTo(d16, hn::LoadU(d8, panel + p * kPanel + 2 * (first + v * kLanes)));
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r) {
        int32_t bits = 0;
        std::memcpy(&bits, a + r * k + p, sizeof bits);
        const auto pair = hn::BitCast(d16, hn::Set(d, bits));
#pragma GCC unroll 2
        for (int v = 0; v < kVectors; ++v) {
          const int i = r * kVectors + v;
          sum[i] = hn::ReorderWidenMulAccumulate(d, pair, b[v], sum[i], spill[i]);
#if HWY_ARCH_X86
          // GCC would otherwise hold back the additions, and run out of registers for the products.
          asm volatile("" : "+v"(sum[i].raw));
#endif
        }
      }
    }
#pragma GCC unroll 12
    for (int i = 0; i < kRows * kVectors; ++i) {
      hn::StoreU(hn::RearrangeToOddPlusEven(sum[i], spill[i]), d,
                 sums + i / kVectors * kPanel + first + i % kVectors * kLanes);
    }
  }
#endif
}

template <class Byte>
HWY_INLINE void add_rows(int64_t k, int64_t n, const int16_t* a, const Byte* b, int64_t stride, uint32_t start,
                         int32_t* c) {
  const hn::CappedTag<int32_t, kPanel> d;
  const hn::RebindToUnsigned<decltype(d)> du;
  const hn::Rebind<Byte, decltype(d)> d8;
  constexpr int kLanes = hn::MaxLanes(d);
  for (int64_t column = 0; column < n; column += kPanel) {
    hn::Vec<decltype(du)> sums[kPanel / kLanes];
    for (auto& sum : sums) sum = hn::Set(du, start);
    for (int64_t p = 0; p < k; ++p) {
      for (int v = 0; v < kPanel / kLanes; ++v) {
        sums[v] +=
            hn::BitCast(du, hn::Set(d, a[p]) * hn::PromoteTo(d, hn::LoadU(d8, b + p * stride + column + v * kLanes)));
      }
    }
    int32_t last[kPanel];
    int32_t* to = column + kPanel <= n ? c + column : last;
    for (int v = 0; v < kPanel / kLanes; ++v) hn::StoreU(hn::BitCast(d, sums[v]), d, to + v * kLanes);
    if (to == last) std::copy_n(last, n - column, c + column);
  }
}

}  // namespace

void multiply_row(int64_t k, int64_t n, const int16_t* a, const void* b, bool is_signed, int64_t stride, uint32_t start,
                  int32_t* c) {
  is_signed ? add_rows(k, n, a, static_cast<const int8_t*>(b), stride, start, c)
            : add_rows(k, n, a, static_cast<const uint8_t*>(b), stride, start, c);
}

// The m rows of A with the panels [first, last). `row_sums` is room for m numbers.
void multiply_block(int64_t m, const int16_t* a, const PackedBytes& b, int64_t first, int64_t last,
                    const IntegerTerms& terms, uint32_t* row_sums, int32_t* c, int64_t c_stride) {
  static constexpr decltype(&multiply_tile<1>) kTiles[] = {multiply_tile<1>, multiply_tile<2>, multiply_tile<3>,
                                                           multiply_tile<4>, multiply_tile<5>, multiply_tile<6>};
  const int64_t k = b.rows();
  for (int64_t i = 0; i < m; ++i) {
    uint32_t sum = 0;
    for (int64_t p = 0; p < k; ++p) sum += static_cast<uint32_t>(a[i * k + p]);
    row_sums[i] = sum;
  }
  for (int64_t panel = first; panel < last; ++panel) {
    const int64_t column = panel * kPanel;
    const int64_t width = std::min(kPanel, b.columns() - column);
    uint32_t zeros[kPanel];
    std::fill_n(zeros, kPanel, terms.b_zero[0] - b.offset());
    for (int64_t j = 0; terms.b_zero_per_column && j < width; ++j) zeros[j] = terms.b_zero[column + j] - b.offset();
    for (int64_t row = 0; row < m; row += kTileRows) {
      const int64_t height = std::min<int64_t>(kTileRows, m - row);
      HWY_ALIGN int32_t sums[kTileRows * kPanel];
      kTiles[height - 1](a + row * k, k, b.panel(panel), sums);
      for (int64_t r = 0; r < height; ++r) {
        const hn::CappedTag<uint32_t, kPanel> d;
        auto* partial = reinterpret_cast<uint32_t*>(sums + r * kPanel);
        int32_t* out = c + (row + r) * c_stride + column;
        uint32_t* to = width == kPanel ? reinterpret_cast<uint32_t*>(out) : partial;
        const auto bias = hn::Set(d, terms.row_bias != nullptr ? terms.row_bias[row + r] : 0);
        for (size_t j = 0; j < kPanel; j += hn::Lanes(d)) {
          hn::StoreU(hn::Load(d, partial + j) + bias - hn::LoadU(d, zeros + j) * hn::Set(d, row_sums[row + r]), d,
                     to + j);
        }
        if (width < kPanel) std::copy_n(sums + r * kPanel, width, out);
      }
    }
  }
}

// One panel of `width` columns. `flip` turns the bytes into signed ones.
void pack_panel(const uint8_t* b, int64_t k, int64_t width, int64_t row_stride, int64_t column_stride, uint8_t flip,
                uint8_t* HWY_RESTRICT out) {
  int64_t p = 0;
  if (width == kPanel && column_stride == 1) {
    const hn::CappedTag<uint8_t, kPanel> d;
    for (; p + 2 <= k; p += 2) {
      for (size_t j = 0; j < kPanel; j += hn::Lanes(d)) {
        hn::StoreInterleaved2(hn::LoadU(d, b + p * row_stride + j) ^ hn::Set(d, flip),
                              hn::LoadU(d, b + (p + 1) * row_stride + j) ^ hn::Set(d, flip), d,
                              out + p * kPanel + 2 * j);
      }
    }
  }
  std::fill(out + p * kPanel, out + (k + 1) / 2 * 2 * kPanel, 0);
  for (; p < k; ++p) {
    uint8_t* to = out + (p - p % 2) * kPanel + p % 2;
    for (int64_t j = 0; j < width; ++j) to[2 * j] = b[p * row_stride + j * column_stride] ^ flip;
  }
}

}  // namespace lockstep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::simd {

HWY_EXPORT(multiply_block);
HWY_EXPORT(multiply_row);
HWY_EXPORT(pack_panel);

PackedBytes::PackedBytes(int64_t k, int64_t n, const void* b, bool is_signed, int64_t row_stride, int64_t column_stride)
    : k_(k),
      n_(n),
      offset_(is_signed ? 0 : 128),
      buffer_(checked_mul(ceil_div(n, kPanel), checked_mul(k + 1, kPanel))) {
  if (k == 0) return;
  parallel_for(ceil_div(n, kPanel), grain_for(panel_bytes() / 4), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      HWY_DYNAMIC_DISPATCH(pack_panel)
      (static_cast<const uint8_t*>(b) + i * kPanel * column_stride, k, std::min(kPanel, n - i * kPanel), row_stride,
       column_stride, static_cast<uint8_t>(offset_), buffer_.data<uint8_t>() + i * panel_bytes());
    }
  });
}

void integer_gemm(int64_t m, const int16_t* a, const PackedBytes& b, const IntegerTerms& terms, int32_t* c,
                  int64_t c_stride) {
  // A block of A stays in the second cache while the panels pass through the first.
  constexpr int64_t kBlockRows = 48;
  const int64_t k = b.rows();
  const int64_t panels = ceil_div(b.columns(), PackedBytes::kPanel);
  const int64_t cost = std::min(m, kBlockRows) * (k + 16);
  parallel_for(ceil_div(m, kBlockRows) * panels, grain_for(cost), [&](int64_t begin, int64_t end) {
    uint32_t row_sums[kBlockRows];
    while (begin < end) {
      const int64_t row = begin / panels * kBlockRows;
      const int64_t first = begin % panels;
      const int64_t last = std::min(panels, first + end - begin);
      IntegerTerms own = terms;
      if (own.row_bias != nullptr) own.row_bias += row;
      HWY_DYNAMIC_DISPATCH(multiply_block)
      (std::min(kBlockRows, m - row), a + row * k, b, first, last, own, row_sums, c + row * c_stride, c_stride);
      begin += last - first;
    }
  });
}

void integer_gemm_of_bytes(int64_t m, const ByteRows& a, const PackedBytes& b, const IntegerTerms& terms, int32_t* c,
                           int64_t c_stride) {
  const int64_t k = b.rows();
  const Buffer wide(checked_mul(checked_mul(m, k) + 1, sizeof(int16_t)));
  wide.data<int16_t>()[m * k] = 0;
  const auto zero = static_cast<uint8_t>(a.zero);
  parallel_for(m, grain_for(k / 4), [&](int64_t begin, int64_t end) {
    const bool dense = a.stride == k;  // Then the rows count as one long one.
    centre({dense ? 1 : end - begin,
            dense ? (end - begin) * k : k,
            {{static_cast<const uint8_t*>(a.data) + begin * a.stride, a.stride}, {&zero, 0, true}},
            wide.data<int16_t>() + begin * k},
           a.is_signed);
  });
  integer_gemm(m, wide.data<int16_t>(), b, terms, c, c_stride);
}

void integer_gemv(int64_t k, int64_t n, const int16_t* a, const void* b, bool is_signed, int64_t stride, int32_t b_zero,
                  int32_t bias, int32_t* c) {
  auto start = static_cast<uint32_t>(bias);
  for (int64_t p = 0; p < k; ++p) start -= static_cast<uint32_t>(a[p] * b_zero);
  HWY_DYNAMIC_DISPATCH(multiply_row)(k, n, a, b, is_signed, stride, start, c);
}

}  // namespace lockstep::simd
#endif
