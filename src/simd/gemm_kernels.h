// The part of a matrix product that depends on the instruction set. gemm_driver.cc cuts a product up for it.
#pragma once

#include <cstdint>
#include <span>

#include "simd/gemm.h"

namespace lockstep::simd {

// Six rows of two vectors make twelve accumulators, which hide the latency of two FMA units and leave four of AVX2's
// sixteen registers for the operands.
inline constexpr int64_t kStripRows = 6;
inline constexpr int64_t kSlenderRows = 8;

// Consecutive elements of a row of A. A row of a matrix is one segment; the window of a convolution is several.
struct Segment {
  int64_t offset;
  int64_t length;
};

// Part of B, as panels of GemmKernels::panel_width columns. The last is readable to its full width.
struct Panels {
  const void* data = nullptr;
  int64_t row_stride = 0;
  int64_t panel_stride = 0;
  bool narrow = false;
};

// A few rows of A times some panels of B.
template <class T>
struct Strip {
  const T* a[kStripRows];
  int64_t rows;
  std::span<const Segment> segments;
  Panels b;
  T* c;
  int64_t c_stride;
  int64_t columns;
  Epilogue<T> epilogue;
  // Memory to fetch for later strips, `ahead_step` bytes of it with each row of a panel, and with a jump of
  // `ahead_gap` after each panel.
  uintptr_t ahead = 0;
  int64_t ahead_step = 0;
  int64_t ahead_gap = 0;
};

template <class T>
struct GemmKernels {
  int64_t panel_width;
  int64_t tile_width;  // Of the panels that the fastest kernel takes at once.
  // Leaves `ahead` where it got to.
  void (*multiply)(Strip<T>& strip);
  // For a B of half a panel that is not narrow: all the strip's rows, which start at `starts` from a[0] and number a
  // multiple of kSlenderRows. A strip of its own for each six would cost more than their products.
  void (*multiply_slender)(const Strip<T>& strip, const int64_t* starts);
  // out[i] = the product of row i of `rows`, whose column stride is 1, with `x`.
  void (*dots)(const Matrix<T>& rows, int64_t count, const T* x, int64_t length, T* out);
  // Applies an epilogue to finished sums, which may be C itself.
  void (*finish)(const T* sums, int64_t sums_stride, int64_t rows, int64_t columns, T* c, int64_t c_stride,
                 const Epilogue<T>& epilogue);
  // Copies to row-major, widening if need be.
  void (*copy)(const Matrix<T>& from, int64_t rows, int64_t columns, T* to, int64_t to_stride);
  // Copies to whole panels that follow one another. They are of float with `narrow`, which `from` must then be.
  void (*pack)(const Matrix<T>& from, int64_t rows, int64_t columns, void* to, bool narrow);
};

// Those of the best target that this machine runs.
template <class T>
const GemmKernels<T>& gemm_kernels();

}  // namespace lockstep::simd
