// Gaussian noise of the size of one node's rounding.
#pragma once

#include "ops/rule.h"

namespace lockstep {

// How many evenly spaced elements go into a measured error.
inline constexpr int64_t kMeasuredSamples = 1024;

class Noise {
 public:
  // `measured` is the root-mean-square error that the runtime was seen to make here, which counts where it is larger.
  Noise(const Rule& rule, const Tensor& exact, double measured);
  // One rounding to the tensor's declared type, whether or not the values need it.
  static Noise of_storing(const Tensor& exact);

  // Whether a node with this rule rounds at all.
  static bool applies(const Rule& rule);

  // The tensor, which has the shape that this was made for, with noise on it. The stream is seeded by both numbers.
  Tensor added_to(Tensor exact, uint64_t run, uint64_t place) const;
  size_t bytes() const { return sigmas_.bytes(); }

 private:
  Noise() = default;
  double sigma(int64_t element, double value) const;

  double relative_ = 0;  // σ is relative_·max(|y|, floor_), plus the element's entry in sigmas_ times unit_.
  double floor_ = 0;
  double unit_ = 1;
  Tensor sigmas_;
  bool keeps_sign_ = false;
  bool spares_exact_results_ = false;
};

}  // namespace lockstep
