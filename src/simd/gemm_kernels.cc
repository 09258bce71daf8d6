#include "simd/gemm_kernels.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/gemm_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "simd/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE {
namespace {

// The portable fallback gets few tile shapes, which keeps the build short.
constexpr bool kFallback = HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128;
constexpr bool kIsAvx512 = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;
constexpr int kPanelVectors = HWY_ARCH_ARM_A64 ? 4 : 2;  // AArch64 has twice the registers.
template <class T>
constexpr int64_t kPanelWidth = kPanelVectors* kLanes<T>;

template <class T, class Stored>
HWY_INLINE Vector<T> load(const Stored* from) {
  if constexpr (std::is_same_v<T, Stored>) {
    return hn::LoadU(Tag<T>(), from);
  } else {
    return hn::PromoteTo(Tag<T>(), hn::LoadU(hn::Rebind<Stored, Tag<T>>(), from));
  }
}

// The element need not exist.
template <class T>
HWY_INLINE void prefetch(const T* values, int64_t index) {
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(values) + index * sizeof(T)));  // NOLINT(*-int-to-ptr)
}

// The epilogue on the lanes of `d` from C[row, column] on. Of the activations it applies only the clip.
template <class D, class T>
HWY_INLINE hn::Vec<D> finished(D d, hn::Vec<D> sum, const Epilogue<T>& e, int64_t row, int64_t column) {
  sum = hn::Mul(sum, hn::Set(d, e.alpha));
  if (e.column_bias != nullptr) sum = hn::Add(sum, hn::LoadU(d, e.column_bias + column));
  if (e.row_bias != nullptr) sum = hn::Add(sum, hn::Set(d, e.row_bias[row]));
  if (e.addend != nullptr) {
    sum = hn::MulAdd(hn::LoadU(d, e.addend + row * e.addend_stride + column), hn::Set(d, e.beta), sum);
  }
  return is_clip(e.activation) ? Clip<T>(e.activation)(d, sum) : sum;
}

template <class T>
HWY_NOINLINE void finish_linear(const T* sums, int64_t sums_stride, int64_t rows, int64_t columns, T* c,
                                int64_t c_stride, const Epilogue<T>& epilogue) {
  const Epilogue<T> e = epilogue;
  const Tag<T> d;
  const hn::CappedTag<T, 1> one;
  for (int64_t i = 0; i < rows; ++i, sums += sums_stride, c += c_stride) {
    int64_t j = 0;
    for (; j + kLanes<T> <= columns; j += kLanes<T>) hn::StoreU(finished(d, hn::LoadU(d, sums + j), e, i, j), d, c + j);
    for (; j < columns; ++j) hn::StoreU(finished(one, hn::LoadU(one, sums + j), e, i, j), one, c + j);
  }
}

template <class T>
void finish(const T* sums, int64_t sums_stride, int64_t rows, int64_t columns, T* c, int64_t c_stride,
            const Epilogue<T>& epilogue) {
  finish_linear(sums, sums_stride, rows, columns, c, c_stride, epilogue);
  finish_curved(epilogue.activation, c, rows, columns, c_stride);
}

// A block of C in registers. Its loops must unroll fully for it to stay there.
template <class T, int kRows, int kVectors>
struct Tile {
  static constexpr int64_t kWidth = kVectors * kLanes<T>;
  Vector<T> sums[kRows][kVectors];

  // GCC does not give an implicit constructor the target's attributes.
  HWY_INLINE Tile() {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(Tag<T>());
    }
  }

  // sum = f(sum, row, column) for each vector.
  template <class F>
  HWY_INLINE void update(const F& f) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) sums[r][v] = f(sums[r][v], r, v * kLanes<T>);
    }
  }

  template <class Stored>
  HWY_INLINE void add_outer_product(const T* const* a, int64_t k, const Stored* b, int64_t panel_stride) {
    Vector<T> row[kVectors];
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      row[v] = load<T>(b + v / kPanelVectors * panel_stride + v % kPanelVectors * kLanes<T>);
    }
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const Vector<T> factor = hn::Set(Tag<T>(), a[r][k]);
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(factor, row[v], sums[r][v]);
    }
  }

  // The same steps as `finished`, with each test made once for the whole tile.
  HWY_INLINE void finish(const Epilogue<T>& e, int64_t row, int64_t column) {
    const Tag<T> d;
    if (e.alpha != 1) update([&](Vector<T> sum, int, int64_t) HWY_ATTR { return hn::Mul(sum, hn::Set(d, e.alpha)); });
    if (e.column_bias != nullptr) {
      const T* bias = e.column_bias + column;
      update([&](Vector<T> sum, int, int64_t j) HWY_ATTR { return hn::Add(sum, hn::LoadU(d, bias + j)); });
    }
    if (e.row_bias != nullptr) {
      update([&](Vector<T> sum, int r, int64_t) HWY_ATTR { return hn::Add(sum, hn::Set(d, e.row_bias[row + r])); });
    }
    if (e.addend != nullptr) {
      const T* addend = e.addend + row * e.addend_stride + column;
      update([&](Vector<T> sum, int r, int64_t j) HWY_ATTR {
        return hn::MulAdd(hn::LoadU(d, addend + r * e.addend_stride + j), hn::Set(d, e.beta), sum);
      });
    }
    if (is_clip(e.activation)) {
      const Clip<T> clip(e.activation);
      update([&](Vector<T> sum, int, int64_t) HWY_ATTR { return clip(d, sum); });
    }
  }

  HWY_INLINE void store(T* to, int64_t stride) {
    update([&](Vector<T> sum, int r, int64_t j) HWY_ATTR {
      hn::StoreU(sum, Tag<T>(), to + r * stride + j);
      return sum;
    });
  }
};

// Computes kRows rows from `row` on, and the columns from `first` up to `last`.
template <class T, class Stored, int kRows, int kVectors>
HWY_NOINLINE void multiply_tiles(Strip<T>& strip, int64_t row, int64_t first, int64_t last) {
  using Sums = Tile<T, kRows, kVectors>;
  const int64_t b_step = strip.b.row_stride;
  const int64_t panel_stride = strip.b.panel_stride;
  constexpr int kPanels = kRows > 2 && kVectors > kPanelVectors ? (kVectors + 1) / kPanelVectors : 1;
  // Each panel has its share to fetch, which is the next one of those that follow one another.
  const int64_t ahead_step = strip.ahead_step;
  int64_t panel_ahead = strip.ahead_gap;
  for (const Segment& segment : kPanels > 1 ? strip.segments : std::span<const Segment>())
    panel_ahead += segment.length * ahead_step;
  uintptr_t ahead = strip.ahead;
  for (int64_t column = first; column < last; column += Sums::kWidth) {
    const Stored* b = static_cast<const Stored*>(strip.b.data) + column / kPanelWidth<T> * panel_stride;
    T* c = strip.c + row * strip.c_stride + column;
    Sums tile;
    // A short sum is over before its part of C could arrive, so fetch that of the next strip.
    const int64_t later = strip.segments[0].length < 64 ? kRows : 0;
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) prefetch(c, (later + r) * strip.c_stride);
    if (const T* addend = strip.epilogue.addend; addend != nullptr && addend != strip.c) {
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) prefetch(addend, (row + later + r) * strip.epilogue.addend_stride + column);
    }
    for (const Segment& segment : strip.segments) {
      const T* const* a = strip.a + row;
      const int64_t end = segment.offset + segment.length;
      // Unrolled by hand, GCC reorders the steps and spills sums.
#pragma GCC unroll 2
      for (int64_t k = segment.offset; k < end; ++k, b += b_step, ahead += ahead_step) {
        if constexpr (kRows > 2) {
#pragma GCC unroll 2
          for (int panel = 0; panel < kPanels; ++panel)  // NOLINTNEXTLINE(*-int-to-ptr)
            __builtin_prefetch(reinterpret_cast<const void*>(ahead + panel * panel_ahead), 0, 2);
        }
        tile.add_outer_product(a, k, b, panel_stride);
      }
    }
    ahead += strip.ahead_gap + (kPanels - 1) * panel_ahead;
    if (column + Sums::kWidth <= last) {
      tile.finish(strip.epilogue, row, column);
      tile.store(c, strip.c_stride);
    } else {
      HWY_ALIGN T sums[kRows * Sums::kWidth];
      tile.store(sums, Sums::kWidth);
      finish_linear(sums, Sums::kWidth, kRows, last - column, c, strip.c_stride, strip.epilogue.from(row, column));
    }
  }
  strip.ahead = ahead;
}

template <class T, class Stored, int kRows>
HWY_INLINE void multiply_rows(Strip<T>& strip) {
  int64_t first = 0;
  int64_t last = strip.columns;
  if constexpr (kRows <= 2) {
    // So few rows need several panels at once to keep the FMA units busy.
    constexpr int kVectors = 8 / kRows;
    first = last - last % (kVectors * kLanes<T>);
    if (first > 0) multiply_tiles<T, Stored, kRows, kVectors>(strip, 0, 0, first);
  } else if constexpr (kIsAvx512) {
    // Its 32 registers hold two panels' sums, which take 10 loads for 24 products where one panel's take 8 for 12.
    first = last - last % (2 * kPanelWidth<T>);
    if (first > 0) multiply_tiles<T, Stored, kRows, 2 * kPanelVectors>(strip, 0, 0, first);
  }
  if constexpr (kRows == kStripRows && kIsAvx512) {
    if (const int64_t rest = last - first; rest > kPanelWidth<T> && rest <= 3 * kLanes<T>)
      return multiply_tiles<T, Stored, kRows, 3>(strip, 0, first, last);
  }
  if constexpr (kRows == kStripRows) {
    if (const int64_t rest = last % kPanelWidth<T>; rest > 0 && rest <= kPanelWidth<T> / 2) {
      last -= rest;
      multiply_tiles<T, Stored, kRows, kPanelVectors / 2>(strip, 0, last, strip.columns);
    }
  }
  if (first < last) multiply_tiles<T, Stored, kRows, kPanelVectors>(strip, 0, first, last);
}

template <class T, class Stored>
HWY_INLINE void multiply_stored(Strip<T>& strip) {
  if constexpr (kFallback) {
    int64_t row = 0;
    for (; row + 3 <= strip.rows; row += 3) multiply_tiles<T, Stored, 3, kPanelVectors>(strip, row, 0, strip.columns);
    for (; row < strip.rows; ++row) multiply_tiles<T, Stored, 1, kPanelVectors>(strip, row, 0, strip.columns);
  } else {
    switch (strip.rows) {
      case 1: return multiply_rows<T, Stored, 1>(strip);
      case 2: return multiply_rows<T, Stored, 2>(strip);
      case 3: return multiply_rows<T, Stored, 3>(strip);
      case 4: return multiply_rows<T, Stored, 4>(strip);
      case 5: return multiply_rows<T, Stored, 5>(strip);
      default: return multiply_rows<T, Stored, kStripRows>(strip);
    }
  }
}

template <class T>
void multiply(Strip<T>& strip) {
  strip.b.narrow ? multiply_stored<T, float>(strip) : multiply_stored<T, T>(strip);
  finish_curved(strip.epilogue.activation, strip.c, strip.rows, strip.columns, strip.c_stride);
}

template <class T>
void multiply_slender(const Strip<T>& given, const int64_t* starts) {
  const Strip<T> strip = given;
  for (int64_t row = 0; row < strip.rows; row += kSlenderRows) {
    const T* a[kSlenderRows];
#pragma GCC unroll 8
    for (int r = 0; r < kSlenderRows; ++r) a[r] = strip.a[0] + starts[row + r];
    const T* b = static_cast<const T*>(strip.b.data);
    Tile<T, kSlenderRows, kPanelVectors / 2> tile;
    for (const Segment& segment : strip.segments) {
      for (int64_t k = segment.offset; k < segment.offset + segment.length; ++k, b += kPanelWidth<T>)
        tile.add_outer_product(a, k, b, 0);
    }
    tile.finish(strip.epilogue, row, 0);
    tile.store(strip.c + row * strip.c_stride, strip.c_stride);
  }
  finish_curved(strip.epilogue.activation, strip.c, strip.rows, strip.columns, strip.c_stride);
}

template <class T, class Stored, int kRows>
HWY_INLINE void dot_rows(const Stored* rows, int64_t stride, const T* x, int64_t length, T* out) {
  const Tag<T> d;
  Tile<T, kRows, 2> tile;
  int64_t k = 0;
  for (; k + 2 * kLanes<T> <= length; k += 2 * kLanes<T>) {
    tile.update([&](Vector<T> sum, int r, int64_t j)
                    HWY_ATTR { return hn::MulAdd(load<T>(rows + r * stride + k + j), hn::LoadU(d, x + k + j), sum); });
  }
#pragma GCC unroll 4
  for (int r = 0; r < kRows; ++r) {
    T sum = hn::GetLane(hn::SumOfLanes(d, hn::Add(tile.sums[r][0], tile.sums[r][1])));
#pragma GCC unroll 1
    for (int64_t rest = k; rest < length; ++rest) sum += rows[r * stride + rest] * x[rest];
    out[r] = sum;
  }
}

template <class T, class Stored>
HWY_NOINLINE void dots_stored(const Matrix<T>& matrix, int64_t count, const T* x, int64_t length, T* out) {
  const auto* rows = static_cast<const Stored*>(matrix.data);
  const int64_t stride = matrix.row_stride;
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) dot_rows<T, Stored, 4>(rows + i * stride, stride, x, length, out + i);
  for (; i < count; ++i) dot_rows<T, Stored, 1>(rows + i * stride, stride, x, length, out + i);
}

template <class T>
void dots(const Matrix<T>& rows, int64_t count, const T* x, int64_t length, T* out) {
  rows.narrow ? dots_stored<T, float>(rows, count, x, length, out) : dots_stored<T, T>(rows, count, x, length, out);
}

// to[i, j] = from[j, i] for four of each.
template <class From, class To>
HWY_INLINE void transpose_four(const From* from, int64_t from_stride, To* to, int64_t to_stride) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::is_same_v<From, float> && std::is_same_v<To, float>) {
    const hn::Full128<float> d;
    const auto r0 = hn::LoadU(d, from);
    const auto r1 = hn::LoadU(d, from + from_stride);
    const auto r2 = hn::LoadU(d, from + 2 * from_stride);
    const auto r3 = hn::LoadU(d, from + 3 * from_stride);
    const auto low02 = hn::InterleaveLower(d, r0, r2);
    const auto low13 = hn::InterleaveLower(d, r1, r3);
    const auto high02 = hn::InterleaveUpper(d, r0, r2);
    const auto high13 = hn::InterleaveUpper(d, r1, r3);
    hn::StoreU(hn::InterleaveLower(d, low02, low13), d, to);
    hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, to + to_stride);
    hn::StoreU(hn::InterleaveLower(d, high02, high13), d, to + 2 * to_stride);
    hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, to + 3 * to_stride);
    return;
  }
#endif
  for (int i = 0; i < 4; ++i) {
    for (int j = 0; j < 4; ++j) to[i * to_stride + j] = from[j * from_stride + i];
  }
}

template <class From, class To>
HWY_NOINLINE void copy_block(const From* from, int64_t row_stride, int64_t column_stride, int64_t rows, int64_t columns,
                             To* to, int64_t to_stride) {
  int64_t done_rows = 0;
  int64_t done_columns = 0;
  if (column_stride == 1) {
    done_rows = rows;
    done_columns = columns - columns % kLanes<To>;
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < done_columns; j += kLanes<To>) {
        hn::StoreU(load<To>(from + i * row_stride + j), Tag<To>(), to + i * to_stride + j);
      }
    }
  } else if (row_stride == 1) {
    constexpr int64_t kLine = 16;  // Each cache line that is read is used up at once.
    done_rows = rows - rows % 4;
    done_columns = columns - columns % 4;
    for (int64_t top = 0; top < done_rows; top += kLine) {
      for (int64_t j = 0; j < done_columns; j += 4) {
        for (int64_t i = top; i < std::min(top + kLine, done_rows); i += 4) {
          transpose_four(from + j * column_stride + i, column_stride, to + i * to_stride + j, to_stride);
        }
      }
    }
  }
  for (int64_t j = done_rows == rows ? done_columns : 0; j < columns; ++j) {
#pragma GCC unroll 1
    for (int64_t i = j < done_columns ? done_rows : 0; i < rows; ++i) {
      to[i * to_stride + j] = from[i * row_stride + j * column_stride];
    }
  }
}

template <class T>
void copy(const Matrix<T>& from, int64_t rows, int64_t columns, T* to, int64_t to_stride) {
  const auto run = [&](const auto* data) HWY_ATTR {
    copy_block(data, from.row_stride, from.column_stride, rows, columns, to, to_stride);
  };
  from.narrow ? run(static_cast<const float*>(from.data)) : run(static_cast<const T*>(from.data));
}

template <int64_t kWidth, class From, class Stored>
HWY_NOINLINE void pack_stored(const From* from, int64_t row_stride, int64_t column_stride, int64_t rows,
                              int64_t columns, Stored* to) {
  int64_t done = 0;
  if (column_stride == 1) {
    constexpr int64_t kRowsAtOnce = 8;  // Few enough streams for the hardware to prefetch.
    done = columns - columns % kWidth;
    for (int64_t top = 0; top < rows; top += kRowsAtOnce) {
      for (int64_t j = 0; j < done; j += kWidth) {
        for (int64_t i = top; i < std::min(top + kRowsAtOnce, rows); ++i) {
          const hn::CappedTag<Stored, kWidth> d;
          for (int64_t v = 0; v < kWidth; v += static_cast<int64_t>(hn::MaxLanes(d))) {
            const From* source = from + i * row_stride + j + v;
            if constexpr (std::is_same_v<From, Stored>) {
              hn::StoreU(hn::LoadU(d, source), d, to + j * rows + i * kWidth + v);
            } else {
              hn::StoreU(load<Stored>(source), d, to + j * rows + i * kWidth + v);
            }
          }
        }
      }
    }
  }
  for (int64_t j = done; j < columns; j += kWidth) {
    const int64_t width = std::min(kWidth, columns - j);
    if (width < kWidth) std::memset(to + j * rows, 0, rows * kWidth * sizeof(Stored));
    copy_block(from + j * column_stride, row_stride, column_stride, rows, width, to + j * rows, kWidth);
  }
}

template <class T>
void pack(const Matrix<T>& from, int64_t rows, int64_t columns, void* to, bool narrow) {
  const auto run = [&](const auto* data, auto* panels) HWY_ATTR {
    pack_stored<kPanelWidth<T>>(data, from.row_stride, from.column_stride, rows, columns, panels);
  };
  if (!from.narrow) return run(static_cast<const T*>(from.data), static_cast<T*>(to));
  const auto* floats = static_cast<const float*>(from.data);
  narrow ? run(floats, static_cast<float*>(to)) : run(floats, static_cast<T*>(to));
}

template <class T>
constexpr GemmKernels<T> kKernels = {
    kPanelWidth<T>, (kIsAvx512 ? 2 : 1) * kPanelWidth<T>, multiply<T>, multiply_slender<T>, dots<T>, finish<T>, copy<T>,
    pack<T>};

const void* kernel_table(bool wide) { return wide ? static_cast<const void*>(&kKernels<double>) : &kKernels<float>; }

}  // namespace
}  // namespace lockstep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::simd {

HWY_EXPORT(kernel_table);

template <class T>
const GemmKernels<T>& gemm_kernels() {
  return *static_cast<const GemmKernels<T>*>(HWY_DYNAMIC_DISPATCH(kernel_table)(std::is_same_v<T, double>));
}

template const GemmKernels<float>& gemm_kernels();
template const GemmKernels<double>& gemm_kernels();

}  // namespace lockstep::simd
#endif
