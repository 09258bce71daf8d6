#include "simd/copy.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/copy.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

struct Wide {
  uint64_t halves[2];
};

// The kernels below read any type as an unsigned integer of its size, which may be more strictly aligned than the type
// itself (complex64 as uint64_t). Going through memcpy makes both legal, and costs nothing.
template <class T>
HWY_INLINE void move(const T* from, T* to) {
  std::memcpy(static_cast<void*>(to), static_cast<const void*>(from), sizeof(T));
}

template <class T>
void copy_any(const T* from, Steps in, T* to, Steps out, int64_t rows, int64_t columns) {
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c) move(from + r * in.row + c * in.column, to + r * out.row + c * out.column);
  }
}

// With a step that is known at compile time, the compiler vectorises fills, reversals and every second element.
template <int kStep, class T>
void copy_stepping(const T* HWY_RESTRICT from, int64_t from_row, T* HWY_RESTRICT to, int64_t to_row, int64_t rows,
                   int64_t columns) {
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c) move(from + r * from_row + c * kStep, to + r * to_row + c);
  }
}

// Weaves kCount planes together, as from planar to packed pixels. A `plane` of 0 repeats each element.
template <int kCount, class T>
void interleave(const T* HWY_RESTRICT from, int64_t plane, T* HWY_RESTRICT to, int64_t length) {
  for (int64_t i = 0; i < length; ++i) {
    for (int k = 0; k < kCount; ++k) move(from + k * plane + i, to + i * kCount + k);
  }
}

#if HWY_TARGET != HWY_SCALAR
// Transposes a tile of 16 bytes of each of as many source lines as a vector has lanes. Shuffles across 128-bit blocks
// are slow, so the loads put each line in the block where it ends up, and log2(kSide) perfect shuffles do the rest.
template <class D, class T = hn::TFromD<D>>
HWY_INLINE void transpose_tile(D d, const T* from, int64_t from_line, T* to, int64_t to_line) {
  constexpr int kSide = 16 / sizeof(T);
  const hn::Full128<T> block;
  hn::Vec<D> lines[kSide];
  for (int i = 0; i < kSide; ++i) {
    if constexpr (hn::MaxLanes(D()) == kSide) {
      lines[i] = hn::LoadU(block, from + i * from_line);
    } else {
      lines[i] =
          hn::Combine(d, hn::LoadU(block, from + (i + kSide) * from_line), hn::LoadU(block, from + i * from_line));
    }
  }
  for (int round = 1; round < kSide; round *= 2) {
    hn::Vec<D> mixed[kSide];
    for (int i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(d, lines[i], lines[i + kSide / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(d, lines[i], lines[i + kSide / 2]);
    }
    for (int i = 0; i < kSide; ++i) lines[i] = mixed[i];
  }
  for (int i = 0; i < kSide; ++i) hn::StoreU(lines[i], d, to + i * to_line);
}
#endif

// to[r * to_line + c] = from[c * from_line + r].
template <class T>
void transpose(const T* from, int64_t from_line, T* to, int64_t to_line, int64_t rows, int64_t columns) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (sizeof(T) <= 8) {
    const hn::CappedTag<T, 32 / sizeof(T)> d;
    constexpr int64_t kRows = 16 / sizeof(T);
    constexpr int64_t kColumns = hn::MaxLanes(decltype(d)());
    // A strip writes whole cache lines, and reads few enough lines to keep them all while it works its way along them.
    constexpr int64_t kStrip = 64 / sizeof(T);
    if (rows >= kRows && columns >= kColumns) {
      for (int64_t strip = 0; strip < columns; strip += kStrip) {
        for (int64_t row = 0; row < rows; row += kRows) {
          const int64_t r = std::min(row, rows - kRows);  // The last tiles overlap those before them.
          for (int64_t column = strip; column < std::min(strip + kStrip, columns); column += kColumns) {
            const int64_t c = std::min(column, columns - kColumns);
            transpose_tile(d, from + c * from_line + r, from_line, to + r * to_line + c, to_line);
          }
        }
      }
      return;
    }
  }
#endif
  if (rows > columns) return copy_any(from, {from_line, 1}, to, {1, to_line}, columns, rows);
  copy_any(from, {1, from_line}, to, {to_line, 1}, rows, columns);
}

// Copies rows of kSize to 2 * kSize bytes as two overlapping pieces, which beats a call to memcpy.
template <size_t kSize, class Source>
void copy_short_rows(size_t bytes, const Source& source, char* to, int64_t to_row, int64_t rows) {
  if (bytes == kSize) {
    for (int64_t r = 0; r < rows; ++r) std::memcpy(to + r * to_row, source(r), kSize);
    return;
  }
  for (int64_t r = 0; r < rows; ++r) {
    const char* from = source(r);
    std::memcpy(to + r * to_row, from, kSize);
    std::memcpy(to + r * to_row + (bytes - kSize), from + (bytes - kSize), kSize);
  }
}

template <class Source>
void copy_rows(size_t bytes, const Source source, char* to, int64_t to_row, int64_t rows) {
  if (bytes > 64) {
    for (int64_t r = 0; r < rows; ++r) std::memcpy(to + r * to_row, source(r), bytes);
    return;
  }
  if (bytes >= 32) return copy_short_rows<32>(bytes, source, to, to_row, rows);
  if (bytes >= 16) return copy_short_rows<16>(bytes, source, to, to_row, rows);
  if (bytes >= 8) return copy_short_rows<8>(bytes, source, to, to_row, rows);
  if (bytes >= 4) return copy_short_rows<4>(bytes, source, to, to_row, rows);
  if (bytes >= 2) return copy_short_rows<2>(bytes, source, to, to_row, rows);
  if (bytes == 1) return copy_short_rows<1>(bytes, source, to, to_row, rows);
}

template <class T>
void copy_scattered(const void* source, Steps in, void* target, Steps out, int64_t rows, int64_t columns) {
  const auto* from = static_cast<const T*>(source);
  auto* to = static_cast<T*>(target);
  if (out.column != 1) return copy_any(from, in, to, out, rows, columns);
  if (in.row == 1 && out.row == columns) {
    if (columns == 2) return interleave<2>(from, in.column, to, rows);
    if (columns == 3) return interleave<3>(from, in.column, to, rows);
    if (columns == 4) return interleave<4>(from, in.column, to, rows);
  }
  switch (in.column) {
    case -1: return copy_stepping<-1>(from, in.row, to, out.row, rows, columns);
    case 0: return copy_stepping<0>(from, in.row, to, out.row, rows, columns);
    case 2: return copy_stepping<2>(from, in.row, to, out.row, rows, columns);
    case 3: return copy_stepping<3>(from, in.row, to, out.row, rows, columns);
    default: break;
  }
  if (in.row == 1) return transpose(from, in.column, to, out.row, rows, columns);
  copy_any(from, in, to, out, rows, columns);
}

}  // namespace

void CopyBlock(size_t element_size, const void* from, Steps in, void* to, Steps out, int64_t rows, int64_t columns) {
  if (in.column == 1 && out.column == 1) {
    const auto size = static_cast<int64_t>(element_size);
    const auto source = [=](int64_t r) { return static_cast<const char*>(from) + r * in.row * size; };
    return copy_rows(columns * size, source, static_cast<char*>(to), out.row * size, rows);
  }
  switch (element_size) {
    case 1: return copy_scattered<uint8_t>(from, in, to, out, rows, columns);
    case 2: return copy_scattered<uint16_t>(from, in, to, out, rows, columns);
    case 4: return copy_scattered<uint32_t>(from, in, to, out, rows, columns);
    case 8: return copy_scattered<uint64_t>(from, in, to, out, rows, columns);
    default: return copy_scattered<Wide>(from, in, to, out, rows, columns);
  }
}

void GatherRows(size_t row_bytes, const void* from, const int64_t* indices, int64_t count, void* to) {
  const auto source = [=](int64_t r) { return static_cast<const char*>(from) + indices[r] * row_bytes; };
  copy_rows(row_bytes, source, static_cast<char*>(to), static_cast<int64_t>(row_bytes), count);
}

}  // namespace lockstep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::simd {

HWY_EXPORT(CopyBlock);
HWY_EXPORT(GatherRows);

void copy_block(size_t element_size, const void* from, Steps from_steps, void* to, Steps to_steps, int64_t rows,
                int64_t columns) {
  HWY_DYNAMIC_DISPATCH(CopyBlock)(element_size, from, from_steps, to, to_steps, rows, columns);
}

void gather_rows(size_t row_bytes, const void* from, const int64_t* indices, int64_t count, void* to) {
  HWY_DYNAMIC_DISPATCH(GatherRows)(row_bytes, from, indices, count, to);
}

}  // namespace lockstep::simd
#endif
