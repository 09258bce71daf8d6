#include "simd/staging.h"

#include <algorithm>
#include <numeric>

#include "core/memory.h"
#include "simd/planar_kernels.h"

namespace lockstep::simd {
namespace {

// Every sum of one of `outer` and one of `count` more offsets, in row-major order.
template <class Offset>
std::vector<int64_t> spread(const std::vector<int64_t>& outer, int64_t count, const Offset& offset) {
  std::vector<int64_t> result;
  result.reserve(outer.size() * count);
  for (const int64_t base : outer) {
    for (int64_t i = 0; i < count; ++i) result.push_back(base + offset(i));
  }
  return result;
}

}  // namespace

Staging::Staging(const Window& window) : runs_{{0, 0, 1}}, taps_{0}, row_starts_{0} {
  const size_t rank = window.rank();
  Dims lengths;
  Dims phases;  // Taps that are this many apart read the same phase.
  for (size_t i = 0; i < rank; ++i) {
    lengths.push_back(window.output[i] + (window.kernel[i] - 1) * window.dilations[i] / window.strides[i]);
    phases.push_back(std::min(window.kernel[i], window.strides[i] / std::gcd(window.strides[i], window.dilations[i])));
  }
  const int64_t phase_size = lengths.product();
  size_ = checked_mul(phases.product(), phase_size);
  const Buffer refuses_if_too_large(checked_mul(size_, sizeof(float)));

  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t stride = window.strides[axis];
    const int64_t dilation = window.dilations[axis];
    const int64_t pitch = lengths.product(axis + 1);
    const int64_t phase_pitch = phases.product(axis + 1) * phase_size;
    const int64_t source_pitch = window.input.product(axis + 1);
    const bool last = axis + 1 == rank;
    taps_ = spread(taps_, window.kernel[axis],
                   [&](int64_t t) { return t % phases[axis] * phase_pitch + t * dilation / stride * pitch; });
    if (!last) row_starts_ = spread(row_starts_, window.output[axis], [&](int64_t o) { return o * pitch; });

    std::vector<Run> runs;
    for (int64_t phase = 0; phase < phases[axis]; ++phase) {
      const int64_t start = phase * dilation % stride - window.pads_begin[axis];
      const Window::Span inside = Window::steps_within(start, stride, lengths[axis], 0, window.input[axis]);
      for (const Run& outer : runs_) {
        for (int64_t j = inside.first; j < inside.last; j += last ? inside.size() : 1) {
          runs.push_back({outer.from + (start + j * stride) * source_pitch, outer.to + phase * phase_pitch + j * pitch,
                          inside.size()});
        }
      }
    }
    runs_ = std::move(runs);
  }
  step_ = window.strides.back();
  width_ = window.output.back();
  if (span() == rows() * width_) {  // With no gaps, the outputs are one long row.
    width_ = span();
    row_starts_.resize(1);
  }
}

template <class T>
void Staging::fill(const T* plane, T* staged) const {
  planar_kernels<T>().copy_runs(runs_, step_, plane, staged);
}

void Staging::fill_widened(const float* plane, double* staged) const {
  for (const Run& run : runs_) {
    if (step_ == 1) std::copy_n(plane + run.from, run.count, staged + run.to);
    for (int64_t i = 0; step_ != 1 && i < run.count; ++i) staged[run.to + i] = plane[run.from + i * step_];
  }
}

template <class T>
void Staging::gather_outputs(const T* spread, T* outputs) const {
  planar_kernels<T>().gather_rows(spread, row_starts_, width_, outputs);
}

template void Staging::fill(const float*, float*) const;
template void Staging::fill(const double*, double*) const;
template void Staging::gather_outputs(const float*, float*) const;
template void Staging::gather_outputs(const double*, double*) const;

}  // namespace lockstep::simd
