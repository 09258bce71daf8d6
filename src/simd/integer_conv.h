// Convolution of 8-bit images, exact in 32 bits and threaded.
#pragma once

#include <cstdint>

#include "simd/window.h"

namespace lockstep::simd {

struct IntegerConv {
  int64_t batch = 0;
  int64_t groups = 1;
  int64_t channels = 0;  // Of one group, as are the filters.
  int64_t filters = 0;
  const void* x = nullptr;  // [batch, groups * channels, input...]
  bool x_signed = false;
  int32_t x_zero = 0;             // What padding reads as.
  const int16_t* w = nullptr;     // [groups * filters, channels, kernel...], as integer_gemm takes its left operand.
  const int32_t* bias = nullptr;  // May be null.
};

// y is [batch, groups * filters, output...], and is not empty.
void integer_conv(const IntegerConv& conv, const Window& window, int32_t* y);

}  // namespace lockstep::simd
