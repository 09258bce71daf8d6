#pragma once

#include <algorithm>
#include <cstdint>

#include "core/shape.h"

namespace lockstep::simd {

// A kernel sliding over an image. Each list has one entry per spatial axis. Along an axis, tap t of output o reads the
// input at o * stride - pad_begin + t * dilation, which is padding if it lies outside the input.
struct Window {
  Dims input;
  Dims output;
  Dims kernel;
  Dims strides;
  Dims dilations;
  Dims pads_begin;
  Dims pads_end;

  struct Span {
    int64_t first;
    int64_t last;  // Not included, and never below `first`.
    int64_t size() const { return last - first; }
  };

  size_t rank() const { return input.size(); }
  int64_t coordinate(size_t axis, int64_t out, int64_t tap) const {
    return out * strides[axis] - pads_begin[axis] + tap * dilations[axis];
  }
  // The taps of an output whose coordinates are in [low, high).
  Span taps_within(size_t axis, int64_t out, int64_t low, int64_t high) const {
    return steps_within(coordinate(axis, out, 0), dilations[axis], kernel[axis], low, high);
  }
  // The taps of an output that are no padding, and the outputs for which a tap is none.
  Span taps_inside(size_t axis, int64_t out) const { return taps_within(axis, out, 0, input[axis]); }
  Span outputs_inside(size_t axis, int64_t tap) const {
    return steps_within(coordinate(axis, 0, tap), strides[axis], output[axis], 0, input[axis]);
  }
  // The row-major index in the input of what a tap reads for an output, or -1 for padding.
  int64_t source(const Dims& out, const Dims& tap) const {
    int64_t index = 0;
    for (size_t axis = 0; axis < rank(); ++axis) {
      const int64_t at = coordinate(axis, out[axis], tap[axis]);
      if (at < 0 || at >= input[axis]) return -1;
      index = index * input[axis] + at;
    }
    return index;
  }
  // The other way round: the row-major index of the output for which a tap reads a pixel, or -1 if there is none.
  int64_t reader(const Dims& pixel, const Dims& tap) const {
    int64_t index = 0;
    for (size_t axis = 0; axis < rank(); ++axis) {
      const int64_t distance = pixel[axis] - coordinate(axis, 0, tap[axis]);
      const int64_t out = distance / strides[axis];
      if (distance < 0 || distance % strides[axis] != 0 || out >= output[axis]) return -1;
      index = index * output[axis] + out;
    }
    return index;
  }

  // The i in [0, count) for which start + i * step is in [low, high).
  static Span steps_within(int64_t start, int64_t step, int64_t count, int64_t low, int64_t high) {
    const auto steps_to = [&](int64_t end) {
      return std::clamp<int64_t>(step == 1 ? end - start : ceil_div(end - start, step), 0, count);
    };
    const int64_t first = steps_to(low);
    return {first, std::max(first, steps_to(high))};
  }
};

}  // namespace lockstep::simd
