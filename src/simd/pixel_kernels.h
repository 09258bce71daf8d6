// The inner loops on channels-last images, which are vectorised over the channels.
#pragma once

#include <cstdint>
#include <span>

#include "simd/conv.h"

namespace lockstep::simd {

// Neighbouring outputs whose windows have the same taps inside the image.
struct PixelRun {
  struct Tap {
    int64_t input;   // From the start of `x`, for the first output.
    int64_t weight;  // From the start of the weights.
  };
  const float* x;
  std::span<const Tap> taps;
  int64_t neighbours;  // The taps come in rows of so many neighbouring pixels.
  int64_t step;        // In x, from one output to the next.
  int64_t pixels;
  int64_t channels;
  float* y;
};

inline constexpr int kWinogradPoints = 16;

struct PixelKernels {
  int64_t lanes;
  void (*depthwise)(const PixelRun& run, const float* weights, const ConvEpilogue<float>& epilogue);
  // For groups of `width` channels and as many filters, where `width` divides `lanes`, and there are at least so many
  // channels. The weights for each channel of a group are as `depthwise` takes them, and `weights_stride` apart.
  void (*narrow_groups)(const PixelRun& run, int64_t width, const float* weights, int64_t weights_stride,
                        const ConvEpilogue<float>& epilogue);
  // y = activation(x * scales + shifts), for pixels that lie `y_stride` apart in y.
  void (*affine)(const float* x, int64_t pixels, int64_t channels, const float* scales, const float* shifts,
                 const Unary& activation, float* y, int64_t y_stride);
  void (*maximum)(const PixelRun& run);
  void (*scaled_sum)(const PixelRun& run, const float* scales);
  // Transforms 4x4 pixels, and writes the results `stride` apart.
  void (*winograd_input)(const float* const* pixels, int64_t channels, float* points, int64_t stride);
  // Transforms them back to 2x2 pixels, at these offsets in y and the residual; -1 skips one. Returns whether every sum
  // is finite.
  bool (*winograd_output)(const float* points, int64_t stride, int64_t channels, const ConvEpilogue<float>& epilogue,
                          const int64_t* offsets, float* y);
};

const PixelKernels& pixel_kernels();

}  // namespace lockstep::simd
