#include "simd/gemm.h"

#include <algorithm>

#include "core/shape.h"
#include "core/threads.h"
#include "simd/gemm_driver.h"
#include "simd/gemm_kernels.h"

namespace lockstep::simd {
namespace {

constexpr int64_t kShortestDot = 16;  // Below this, adding up a vector's lanes costs more than the products.
constexpr int64_t kDotsAtOnce = 32;

// Multiplies the `count` rows of `matrix` with a few `vectors`, the rows of another matrix. Calls emit(vector, first
// row, rows, sums) with the results.
template <class T, class Emit>
void multiply_by_dots(const Matrix<T>& matrix, int64_t count, Matrix<T> vectors, int64_t vector_count, int64_t k,
                      const Emit& emit) {
  const GemmKernels<T>& kernels = gemm_kernels<T>();
  Buffer copied;
  if (vectors.narrow || vectors.column_stride != 1) {
    copied = Buffer(vector_count * k * sizeof(T));
    kernels.copy(vectors, vector_count, k, copied.data<T>(), k);
    vectors = {copied.data<T>(), k};
  }
  const int64_t grain = grain_for(kDotsAtOnce * k * vector_count / 4);
  parallel_for(ceil_div(count, kDotsAtOnce), grain, [&](int64_t begin, int64_t end) {
    T sums[kDotsAtOnce];
    for (int64_t first = begin * kDotsAtOnce; first < std::min(end * kDotsAtOnce, count); first += kDotsAtOnce) {
      const int64_t rows = std::min(kDotsAtOnce, count - first);
      for (int64_t v = 0; v < vector_count; ++v) {
        kernels.dots(matrix.from(first, 0), rows, static_cast<const T*>(vectors.from(v, 0).data), k, sums);
        emit(kernels, v, first, rows, sums);
      }
    }
  });
}

}  // namespace

// Block by block of rows, and within each block panel by panel.
template <class T>
PackedMatrix<T>::PackedMatrix(int64_t k, int64_t n, const Matrix<T>& b) : k_(k), n_(n), narrow_(b.narrow) {
  const GemmKernels<T>& kernels = gemm_kernels<T>();
  const int64_t width = kernels.panel_width;
  const int64_t panels = ceil_div(n, width);
  const int64_t depth = block_depth(k);
  buffer_ = Buffer(checked_mul(checked_mul(k, panels), width * b.element_size()));
  if (k == 0) return;
  parallel_for(panels, grain_for(k * width), [&](int64_t begin, int64_t end) {
    for (int64_t top = 0; top < k; top += depth) {
      const int64_t rows = std::min(depth, k - top);
      char* to = buffer_.data<char>() + (top * panels + begin * rows) * width * b.element_size();
      kernels.pack(b.from(top, begin * width), rows, std::min(end * width, n) - begin * width, to, narrow_);
    }
  });
}

template <class T>
void gemm(int64_t m, int64_t n, int64_t k, const Matrix<std::type_identity_t<T>>& a,
          const Matrix<std::type_identity_t<T>>& b, T* c, int64_t c_stride,
          const Epilogue<std::type_identity_t<T>>& epilogue) {
  if (m == 0 || n == 0) return;
  if (k >= kShortestDot && n <= 2 && a.column_stride == 1) {
    multiply_by_dots(a, m, b.transposed(), n, k, [&](auto& kernels, int64_t j, int64_t i, int64_t count, T* sums) {
      kernels.finish(sums, 1, count, 1, c + i * c_stride + j, c_stride, epilogue.from(i, j));
    });
  } else if (k >= kShortestDot && m <= 4 && b.row_stride == 1) {
    multiply_by_dots(b.transposed(), n, a, m, k, [&](auto& kernels, int64_t i, int64_t j, int64_t count, T* sums) {
      kernels.finish(sums, 0, 1, count, c + i * c_stride + j, c_stride, epilogue.from(i, j));
    });
  } else {
    multiply<T>({.m = m, .n = n, .k = k, .a = a, .b = b, .c = c, .c_stride = c_stride, .epilogue = epilogue});
  }
}

template <class T>
void gemm(int64_t m, const Matrix<std::type_identity_t<T>>& a, const PackedMatrix<T>& b, T* c, int64_t c_stride,
          const Epilogue<std::type_identity_t<T>>& epilogue) {
  multiply<T>({.m = m,
               .n = b.columns(),
               .k = b.rows(),
               .a = a,
               .packed = &b,
               .c = c,
               .c_stride = c_stride,
               .epilogue = epilogue});
}

template class PackedMatrix<float>;
template class PackedMatrix<double>;
template void gemm(int64_t, int64_t, int64_t, const Matrix<float>&, const Matrix<float>&, float*, int64_t,
                   const Epilogue<float>&);
template void gemm(int64_t, int64_t, int64_t, const Matrix<double>&, const Matrix<double>&, double*, int64_t,
                   const Epilogue<double>&);
template void gemm(int64_t, const Matrix<float>&, const PackedMatrix<float>&, float*, int64_t, const Epilogue<float>&);
template void gemm(int64_t, const Matrix<double>&, const PackedMatrix<double>&, double*, int64_t,
                   const Epilogue<double>&);

}  // namespace lockstep::simd
