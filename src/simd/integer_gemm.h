// Products of 8-bit matrices, exact in 32 bits. They are threaded, unless called inside a parallel_for.
//
// The left operand is widened to 16 bits, with its zero point taken off. That avoids the instruction for pairs of byte
// products, which saturates, and on AVX2 costs little: each way takes two multiplications per 32 products. For
// VNNI there is integer_vnni.h.
#pragma once

#include <cstdint>

#include "core/memory.h"

namespace lockstep::simd {

// A right operand of k rows and n columns, laid out as the kernels read it.
class PackedBytes {
 public:
  static constexpr int64_t kPanel = 16;  // Columns that are stored together.

  // Element [i, j] is b[i * row_stride + j * column_stride], an int8_t or a uint8_t.
  PackedBytes(int64_t k, int64_t n, const void* b, bool is_signed, int64_t row_stride, int64_t column_stride = 1);

  int64_t rows() const { return k_; }
  int64_t columns() const { return n_; }
  // What has been taken off each element to make it signed.
  int32_t offset() const { return offset_; }
  // For each pair of rows, the two elements of each of kPanel columns. Padding is 0.
  const int8_t* panel(int64_t index) const { return buffer_.data<int8_t>() + index * panel_bytes(); }

 private:
  int64_t panel_bytes() const { return (k_ + 1) / 2 * 2 * kPanel; }

  int64_t k_, n_;
  int32_t offset_;
  Buffer buffer_;
};

struct IntegerTerms {
  const int32_t* b_zero = nullptr;  // Never null.
  bool b_zero_per_column = false;
  const int32_t* row_bias = nullptr;  // Not for a left operand of bytes.
};

// C[i, j] = row_bias[i] + the sum over p of A[i, p] * (B[p, j] - b_zero[j]), with wrap-around. A is dense, its elements
// are within 255 of 0, and one more can be read after its last.
void integer_gemm(int64_t m, const int16_t* a, const PackedBytes& b, const IntegerTerms& terms, int32_t* c,
                  int64_t c_stride);

// A left operand whose element [i, p] is data[i * stride + p] - zero. All `stride` bytes of each row can be read.
struct ByteRows {
  const void* data;
  int64_t stride;
  bool is_signed;
  int32_t zero;  // A value of the bytes' type.
};
void integer_gemm_of_bytes(int64_t m, const ByteRows& a, const PackedBytes& b, const IntegerTerms& terms, int32_t* c,
                           int64_t c_stride);

// The same for one row of A, which does not repay packing B: c[j] = bias + the sum over p of a[p] * (B[p, j] - b_zero).
// The rows of B are `stride` apart, which is a multiple of kPanel that can all be read.
void integer_gemv(int64_t k, int64_t n, const int16_t* a, const void* b, bool is_signed, int64_t stride, int32_t b_zero,
                  int32_t bias, int32_t* c);

}  // namespace lockstep::simd
