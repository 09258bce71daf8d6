// What rounding does to a tensor: its signal and noise, and how its values lie on a quantiser's grid.
#pragma once

#include <array>
#include <limits>
#include <vector>

#include "core/value.h"

namespace lockstep::damage {

// Sums of squares, which add up over data sets.
struct Energy {
  double signal = 0;
  double noise = 0;

  Energy& operator+=(const Energy& more);
  // Infinite without noise.
  double decibels() const;
};

// Elements at or below this are a mask's, such as the -10000 or -3.4e38 that hides padding from a Softmax. They would
// drown the signal, so every figure here leaves them out.
float mask_threshold(std::span<const float> values);

// Of two float tensors. Another shape, or a new NaN or infinity, is infinite noise.
Energy energy_of(const Value& original, const Value& copy);

// A tensor after a quantiser.
struct Rounded {
  Tensor values;
  Tensor low, high;  // What the least and the greatest code stand for: one number each, or one for each element.
  int bits = 8;
};

// Gathers, over data sets, how a quantiser's range fits the values that it is given.
class RangeUse {
 public:
  struct Outlier {
    int64_t channel = -1;
    double ratio = 0;  // Its largest magnitude over the median channel's.
  };

  void add(const Tensor& original, const Rounded& rounded, int64_t channel_axis);

  const Energy& energy() const { return energy_; }
  // As if every channel had the median one's signal. An outlier channel makes the noise look smaller than it is.
  double typical_decibels() const;
  int bits() const { return bits_; }
  bool has_one_scale() const { return one_scale_; }
  double low() const { return low_; }
  double high() const { return high_; }
  double least() const { return least_; }
  double greatest() const { return greatest_; }
  // The share of the values that lie over half a step outside the range, and their share of the noise.
  double clipped() const;
  double clipping_noise() const;
  // The share of the range between the least value and the greatest,
  double used() const;
  // and the share that holds the middle 99% of them.
  double used_by_most() const;
  // Whether the range was stretched to hold a mask's constant, which the values need not contain.
  bool spans_mask() const;
  Outlier outlier() const;

 private:
  static constexpr double kEndless = std::numeric_limits<double>::infinity();
  static constexpr int kBins = 1024;
  void add_channels(const Tensor& original, int64_t axis, float mask);

  Energy energy_;
  int bits_ = 0;
  bool one_scale_ = true, masked_ = false, channels_vary_ = false;
  int64_t count_ = 0, clipped_ = 0;
  double clipping_noise_ = 0;
  double low_ = kEndless, high_ = -kEndless, least_ = kEndless, greatest_ = -kEndless;
  double first_ = 1, last_ = 0;  // As shares of the range.
  std::array<int64_t, kBins> histogram_ = {};
  std::vector<double> peaks_, signals_;  // Of each channel.
};

}  // namespace lockstep::damage
