// Convolution of 8-bit images [N, spatial..., C] to 8-bit results. The sums are exact in 32 bits, and leave the cache
// only as bytes. It is threaded, and needs at least one output and one input channel.
#pragma once

#include <cstdint>
#include <vector>

#include "simd/conv.h"
#include "simd/integer_vnni.h"
#include "simd/padded_image.h"

namespace lockstep::simd {

// The types and zero points are those of bytes. Lists have an entry for each filter of each group.
struct ConvQuantization {
  bool x_signed, w_signed, y_signed;
  int32_t x_zero, y_zero;
  std::vector<int32_t> w_zeros;
  // y = round((sum + bias) * factor + shift) + y_zero, in float32 and saturated.
  std::vector<int32_t> bias;
  std::vector<float> factors, shifts;
};

class QuantizedFilters {
 public:
  // The weights are [filters, channels, taps]. Later windows must have the same kernel and dilations.
  QuantizedFilters(const ConvSizes& sizes, const Window& window, const void* weights, ConvQuantization quantization);
  void convolve(const ConvSizes& sizes, const Window& window, const void* x, void* y) const;

 private:
  void convolve_vnni(const ConvSizes& sizes, const Window& window, const void* x, uint8_t* y) const;
  void convolve_dense(const ConvSizes& sizes, const PaddedImage& image, int64_t pixels, uint8_t* y) const;
  void convolve_depthwise(const PaddedImage& image, int64_t pixels, uint8_t* y) const;

  ConvQuantization quantization_;
  // The weights are in one of these.
  std::vector<PackedQuads> quads_;
  std::vector<PackedBytes> groups_;
  std::vector<int32_t> by_tap_;  // For one channel and one filter in each group.
};

}  // namespace lockstep::simd
