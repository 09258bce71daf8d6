// Convolution and pooling of float32 images [N, spatial..., C], the layout that the native path keeps between layers.
// There the channels fill the vectors whatever the image's size, and a window is read in place. All are threaded, with
// the same bits at any thread count. Each needs at least one output and one input channel.
#pragma once

#include <cstdint>
#include <vector>

#include "simd/conv.h"

namespace lockstep::simd {

// One matrix for each group, made from the weights [filters, channels, taps].
class DenseFilters {
 public:
  DenseFilters(const ConvSizes& sizes, int64_t taps, const float* weights);
  // The residual may be y.
  void convolve(const ConvSizes& sizes, const Window& window, const float* x, const ConvEpilogue<float>& epilogue,
                float* y) const;

 private:
  std::vector<PackedMatrix<float>> groups_;
};

// For groups with as many filters as channels, several of which fit a vector. A depthwise convolution has such groups.
class DepthwiseFilters {
 public:
  static bool fit(const ConvSizes& sizes);

  DepthwiseFilters(const ConvSizes& sizes, int64_t taps, const float* weights);
  void convolve(const ConvSizes& sizes, const Window& window, const float* x, const ConvEpilogue<float>& epilogue,
                float* y) const;

 private:
  int64_t channel_size_;
  Buffer by_tap_;  // [channels of a group, taps, filters].
};

// Winograd's F(2x2, 3x3), as in Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks": 16 products in the
// place of 36. Larger tiles would save more, but only with this one does each output depend on its own window alone, so
// that a large value elsewhere cannot swamp it, and the transforms need no constant but 1/2.
class WinogradFilters {
 public:
  static bool pays(const ConvSizes& sizes, const Window& window);

  WinogradFilters(const ConvSizes& sizes, const float* weights);
  // Returns false if a sum is not finite. The transforms may have made it so, and y must then be computed directly.
  bool convolve(const ConvSizes& sizes, const Window& window, const float* x, const ConvEpilogue<float>& epilogue,
                float* y) const;

 private:
  std::vector<PackedMatrix<float>> points_;
};

// These give what their namesakes in conv.h give.
void max_pool_channels_last(const Window& window, int64_t batch, int64_t channels, const float* x, float* y);
void sum_pool_channels_last(const Window& window, int64_t batch, int64_t channels, const float* x, const float* scales,
                            float* y);

}  // namespace lockstep::simd
