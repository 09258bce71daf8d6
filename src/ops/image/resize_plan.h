// A resize whose sizes and coordinates are settled. It works on one axis at a time, since every filter is separable.
#pragma once

#include <vector>

#include "ops/image/sampling_rule.h"

namespace lockstep {

// Where the outputs along one axis lie in the input: at (x + centre) * numerator / denominator + offset. Dividing last
// keeps a coordinate exact where it is a tie.
struct AxisMap {
  int64_t axis = 0;
  int64_t size = 0;  // Of the output.
  double centre = 0;
  double numerator = 1;
  double denominator = 1;
  double offset = 0;
  double offset_scale = 0;  // The size of the values from which the offset is computed.
  double stretch = 1;       // Of the filter.

  double coordinate(int64_t x) const { return (static_cast<double>(x) + centre) * numerator / denominator + offset; }
  // How far float32 arithmetic may move that coordinate.
  double error(int64_t x) const;
};

enum class ResizeMode : uint8_t { Nearest, Linear, Cubic };
// The last is that of Upsample and of Resize 10: down when enlarging, and up when shrinking.
enum class NearestMode : uint8_t { RoundPreferFloor, RoundPreferCeil, Floor, Ceil, ByDirection };

struct ResizePlan {
  ResizeMode mode = ResizeMode::Nearest;
  NearestMode nearest = NearestMode::RoundPreferFloor;
  double cubic_a = -0.75;
  bool exclude_outside = false;
  bool extrapolates = false;  // Whether outputs that lie outside the input get `extrapolation`.
  double extrapolation = 0;
  int border = 0;  // With 1, a coordinate that is within its error of the border is inside; with -1, outside.
  DType clips_to = DType::Undefined;  // The type to whose range each pass over doubles, but the last, is held.
  Shape shape;
  std::vector<AxisMap> axes;  // Those that change, in the order to work in.

  // Adds an axis whose input has `input_size` elements, unless the map leaves it as it is.
  void add(const AxisMap& map, int64_t input_size);
  // Whether each output is one of the inputs.
  bool picks() const { return mode == ResizeMode::Nearest || axes.empty(); }
  // `x` must be stored as float32 or float64, unless the plan picks.
  Tensor apply(const Tensor& x, const Perturbation& perturbation = {}) const;
  SamplingReading reading(Ruling ruling) const;
};

}  // namespace lockstep
