// Matrix products in float and double. They are threaded, unless called inside a parallel_for, and give the same bits
// at any thread count.
//
//   gemm(m, n, k, {a, k}, {b, n}, c, n);                        // C = A B, all row-major.
//   gemm(m, n, k, {a, k}, {b, 1, k}, c, n, {.alpha = scale});   // C = scale A B', where B is [n, k].
//   const PackedMatrix<T> weights(k, n, {w, 1, k});             // Once, for weights that are used again.
//   gemm(m, {a, k}, weights, c, n, {.addend = c, .addend_stride = n});  // C += A W'.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/memory.h"
#include "core/threads.h"
#include "simd/vector_math.h"

namespace lockstep::simd {

// An operand whose element [i, j] is data[i * row_stride + j * column_stride]. One of a double product may be stored as
// float, and is then widened piece by piece as it is used.
template <class T>
struct Matrix {
  Matrix() = default;
  template <class Stored>
  requires(std::is_same_v<Stored, T> || std::is_same_v<Stored, float>)
      Matrix(const Stored* data, int64_t row_stride, int64_t column_stride = 1)
      : data(data), row_stride(row_stride), column_stride(column_stride), narrow(sizeof(Stored) < sizeof(T)) {}

  Matrix transposed() const {
    Matrix result = *this;
    std::swap(result.row_stride, result.column_stride);
    return result;
  }
  // The same strides, `elements` further on.
  Matrix shifted(int64_t elements) const {
    Matrix result = *this;
    result.data = static_cast<const char*>(data) + elements * element_size();
    return result;
  }
  // The part that begins at [row, column].
  Matrix from(int64_t row, int64_t column) const { return shifted(row * row_stride + column * column_stride); }
  int64_t element_size() const { return narrow ? sizeof(float) : sizeof(T); }

  const void* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
  bool narrow = false;
};

// C = activation(alpha * A B + column_bias[j] + row_bias[i] + beta * addend[i * addend_stride + j]).
template <class T>
struct Epilogue {
  T alpha = 1;
  const T* column_bias = nullptr;
  const T* row_bias = nullptr;
  const T* addend = nullptr;  // May be C itself.
  int64_t addend_stride = 0;
  T beta = 1;
  Unary activation;

  // For the part of C that begins at [row, column].
  Epilogue from(int64_t row, int64_t column) const {
    Epilogue result = *this;
    if (column_bias != nullptr) result.column_bias += column;
    if (row_bias != nullptr) result.row_bias += row;
    if (addend != nullptr) result.addend += row * addend_stride + column;
    return result;
  }
};

// A right operand of k rows and n columns, laid out as the kernels read it. Narrow elements stay narrow.
template <class T>
class PackedMatrix {
 public:
  PackedMatrix() = default;
  PackedMatrix(int64_t k, int64_t n, const Matrix<T>& b);

  int64_t rows() const { return k_; }
  int64_t columns() const { return n_; }
  bool narrow() const { return narrow_; }
  const void* data() const { return buffer_.data(); }

 private:
  Buffer buffer_;
  int64_t k_ = 0;
  int64_t n_ = 0;
  bool narrow_ = false;
};

// C [m, n] = A [m, k] B [k, n]. Any size may be 0. C must not overlap A or B.
template <class T>
void gemm(int64_t m, int64_t n, int64_t k, const Matrix<std::type_identity_t<T>>& a,
          const Matrix<std::type_identity_t<T>>& b, T* c, int64_t c_stride,
          const Epilogue<std::type_identity_t<T>>& epilogue = {});
template <class T>
void gemm(int64_t m, const Matrix<std::type_identity_t<T>>& a, const PackedMatrix<T>& b, T* c, int64_t c_stride,
          const Epilogue<std::type_identity_t<T>>& epilogue = {});

// Calls body(begin, end) on ranges of `count` products of about `cost` multiply-adds each. Threads take whole products
// if that keeps them evenly busy, and are otherwise left for `gemm` to use.
template <class Body>
void for_each_product(int64_t count, int64_t cost, const Body& body) {
  const int64_t threads = count > 1 ? thread_count() : 1;
  if (count % threads == 0 || count >= 8 * threads) return parallel_for(count, grain_for(cost / 8), body);
  body(0, count);
}

}  // namespace lockstep::simd
