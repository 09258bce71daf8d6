// Convolution and pooling of channels-first images of any rank. All are threaded, with the same bits at any thread
// count.
#pragma once

#include <cstdint>

#include "simd/gemm.h"
#include "simd/window.h"

namespace lockstep::simd {

struct ConvSizes {
  int64_t batch;
  int64_t groups;
  int64_t channels;  // Of the input, in each group.
  int64_t filters;   // Channels of the output, in each group.
};

// y = activation(the sums + bias[channel] + residual), where the residual has the shape of y.
template <class T>
struct ConvEpilogue {
  const T* bias = nullptr;
  const T* residual = nullptr;
  Unary activation;
};

// Each row of `x` is one plane, and each row of `weights` one filter: [channels, taps]. `on_input` is applied to `x`
// as it is read, and must leave 0 as it is.
template <class T>
void convolve(const ConvSizes& sizes, const Window& window, const Matrix<T>& x, const Matrix<T>& weights,
              const ConvEpilogue<T>& epilogue, T* y, const Unary& on_input = {});

// Its adjoint: the window slides over y, and has one output for each pixel of x. Each row of `weights` belongs to one
// channel of x: [filters, taps]. `bias` may be null.
template <class T>
void convolve_transposed(const ConvSizes& sizes, const Window& window, const T* x, const Matrix<T>& weights,
                         const T* bias, T* y);

// Adds columns[plane, tap, output] to the element of images[plane] that the tap reads for that output. Not threaded.
// Also for uint64_t.
template <class T>
void add_columns(const Window& window, int64_t planes, const T* columns, T* images);

// NaN wins. A window of nothing but padding gives -infinity.
template <class T>
void max_pool(const Window& window, int64_t planes, const T* x, T* y);

// The sum of each window, times scales[output] unless that is null.
template <class T>
void sum_pool(const Window& window, int64_t planes, const T* x, const T* scales, T* y);

}  // namespace lockstep::simd
