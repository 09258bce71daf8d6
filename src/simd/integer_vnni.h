// Products of 8-bit matrices with VNNI, on which both operands stay bytes. They are threaded, unless called
// inside a parallel_for. They need a vnni_bits() above 0.
#pragma once

#include <vector>

#include "simd/gemm_driver.h"
#include "simd/integer_gemm.h"

namespace lockstep::simd {

// A right operand of k rows and n columns, with the elements of four rows side by side.
class PackedQuads {
 public:
  static constexpr int64_t kGroup = 64;  // Columns that are stored together. The last group has only whole vectors.

  // As for PackedBytes. The rows are so many equal `runs`, each of which is padded to whole fours.
  PackedQuads(int64_t k, int64_t n, const void* b, bool is_signed, int64_t row_stride, int64_t column_stride = 1,
              int64_t runs = 1);

  int64_t rows() const { return k_; }
  int64_t columns() const { return n_; }
  int64_t run_length() const { return k_ / runs_; }
  // What has been taken off each element to make it signed.
  int32_t offset() const { return offset_; }
  const int8_t* group(int64_t index) const { return buffer_.data<int8_t>() + index * kGroup * padded_rows(); }
  const int32_t* column_sums() const { return sums_.data(); }

 private:
  int64_t padded_rows() const { return runs_ * ((run_length() + 3) / 4 * 4); }

  int64_t k_, n_, runs_;
  int32_t offset_;
  Buffer buffer_;
  std::vector<int32_t> sums_;
};

void integer_gemm_of_bytes(int64_t m, const ByteRows& a, const PackedQuads& b, const IntegerTerms& terms, int32_t* c,
                           int64_t c_stride);

// The rows of A as windows of an image, with a segment for each run of B. Each can be read in whole fours.
struct ByteWindows {
  const uint8_t* image;
  int32_t zero;
  const WindowRows& rows;
};

// y = round((sum + bias) * factor + shift) + zero, in float32 and saturated, with an entry for each column.
struct Requantization {
  const int32_t* bias;
  const float* factors;
  const float* shifts;
  int32_t zero;
  bool is_signed;
};

// The sums become bytes before they leave their registers.
void requantized_gemm(int64_t m, const ByteWindows& a, const PackedQuads& b, const IntegerTerms& terms,
                      const Requantization& out, uint8_t* y, int64_t y_stride);

// Copies bytes and makes them unsigned, by adding 128 to signed ones. Three more can be read after the last.
Buffer unsigned_copy(const void* bytes, int64_t count, bool is_signed);

}  // namespace lockstep::simd
