// The geometry that convolutions and pools share: kernel_shape, strides, dilations, pads, auto_pad and ceil_mode.
#pragma once

#include <cstdint>

#include "core/shape.h"
#include "model/graph.h"
#include "simd/window.h"

namespace lockstep {

using simd::Window;

enum class AutoPad : uint8_t { NotSet, SameUpper, SameLower, Valid };

// A node's attributes as they are given. An empty list stands for the default.
struct WindowAttributes {
  WindowAttributes() = default;
  // Throws on an entry that is out of range.
  explicit WindowAttributes(const Node& node);

  // The window of a pool over the input [N, C, ...]. These throw if a rank or a size does not fit.
  Window for_pool(const Shape& x) const;
  // That of a convolution with the weights [M, C / group, ...].
  Window for_conv(const Shape& x, const Shape& w) const;
  // That of a kernel over these spatial sizes.
  Window over(const Dims& input, const Dims& kernel) const;
  // With the defaults filled in and the explicit pads, but with no `output` yet.
  Window unsized(const Dims& input, const Dims& kernel) const;
  // The spatial sizes of the weights, which must agree with kernel_shape.
  Dims kernel_of(const Shape& x, const Shape& w) const;

  Dims kernel_shape;
  Dims strides;
  Dims dilations;
  Dims pads;
  AutoPad auto_pad = AutoPad::NotSet;
  bool ceil_mode = false;
};

// Throws unless every entry is at least `least`, and small enough that coordinates cannot overflow.
void check_entries(const char* name, const Dims& values, int64_t least);
// A list of `count` entries, or so many times `fallback` if it is empty. Throws on any other length.
Dims entries_or(const char* name, const Dims& given, size_t count, int64_t fallback);

// For each output, of which there must be some, one over the number of its taps. Those that ceil_mode lets hang over
// the padding never count.
template <class T>
Tensor average_scales(const Window& window, bool counts_pads);

// [batch, channels, spatial...].
Shape image_shape(int64_t batch, int64_t channels, const Dims& spatial);
// [batch, spatial..., channels].
Shape channels_last_shape(int64_t batch, Dims spatial, int64_t channels);
// Such a shape as the model has it, which is what messages should show.
Shape channels_first_shape(Shape shape);

// Throws unless the input [N, C, ...] and the weights [M, C / group, ...] agree on the channels.
void check_groups(const Shape& x, const Shape& w, int64_t group);

}  // namespace lockstep
