// Cuts a product into blocks for the caches and the threads. Convolutions share it with plain products, by bringing
// their own ways to find A and B.
//
// After Goto and van de Geijn, "Anatomy of High-Performance Matrix Multiplication", with the operands' roles swapped: a
// packed block of B stays in the L2 cache, and a strip of A, which needs no packing, in L1.
#pragma once

#include <cstdint>
#include <span>

#include "core/function_ref.h"
#include "simd/gemm.h"

namespace lockstep::simd {

// The rows of A as the windows of a channels-last image: each is `segments.size()` equally long runs of elements.
struct WindowRows {
  std::span<const int64_t> segments;  // Offsets from the window's start.
  // Writes where some consecutive windows start.
  FunctionRef<void(int64_t first, int64_t count, int64_t* starts)> locate;
};

template <class T>
struct Product {
  // Writes a block of B as panels that follow one another. It may overrun them by one row of a panel.
  using Packer = FunctionRef<void(int64_t row, int64_t rows, int64_t column, int64_t columns, T* panels)>;

  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Matrix<T> a;
  const WindowRows* windows = nullptr;  // If set, `a` is only the image.
  // B is the first of these that is set.
  const PackedMatrix<T>* packed = nullptr;
  const PackedMatrix<T>* following = nullptr;  // Of the same size, and worth fetching for the next product.
  const Packer* packer = nullptr;
  Matrix<T> b;
  T* c = nullptr;
  int64_t c_stride = 0;
  Epilogue<T> epilogue;
};

template <class T>
void multiply(const Product<T>& product);

// The most rows of B in a block. With a strip of A that long, storing C takes a few percent of the time.
inline constexpr int64_t kLargestDepth = 384;
// The rows in each block of a packed B but the last.
int64_t block_depth(int64_t k);

}  // namespace lockstep::simd
