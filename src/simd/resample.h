// Weighted sums of rows, from which every interpolation is built. Nothing here is threaded.
#pragma once

#include <cstdint>

namespace lockstep::simd {

// Row i of `to` becomes the sum, over the `taps` entries k of row i of the two tables, of weights[k] times row
// indices[k] of `from`. There are `count` such rows, each of `width` elements, and at least one tap.
void resample(const float* from, int64_t width, const int64_t* indices, const float* weights, int64_t taps,
              int64_t count, float* to);
void resample(const double* from, int64_t width, const int64_t* indices, const double* weights, int64_t taps,
              int64_t count, double* to);

}  // namespace lockstep::simd
