// The inner loops of convolutions and pools on channels-first images, which work on staged planes (see staging.h).
#pragma once

#include <cstdint>
#include <span>

#include "simd/staging.h"

namespace lockstep::simd {

template <class T>
struct PlanarKernels {
  void (*copy_runs)(std::span<const Staging::Run> runs, int64_t step, const T* from, T* to);
  void (*add_runs)(std::span<const Staging::Run> runs, const T* source, T* sums);
  void (*gather_rows)(const T* from, std::span<const int64_t> starts, int64_t width, T* to);
  // out[i] = the sum of weights[t] * x[taps[t] + i], or the largest x[taps[t] + i], for i up to `count`. These and
  // `pack_panel` may run over by Staging::kSlack.
  void (*weighted_sum)(const T* x, std::span<const int64_t> taps, const T* weights, int64_t count, T* out);
  void (*maximum)(const T* x, std::span<const int64_t> taps, int64_t count, T* out);
  // panel[t * width + piece.to + i] = x[taps[t] + piece.from + i], for pieces in the order of `to`.
  void (*pack_panel)(const T* x, std::span<const int64_t> taps, std::span<const Staging::Run> pieces, int64_t width,
                     T* panel);
};

template <class T>
const PlanarKernels<T>& planar_kernels();

}  // namespace lockstep::simd
