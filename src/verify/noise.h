// Gaussian noise of the size of one node's rounding.
#pragma once

#include "core/function_ref.h"
#include "ops/rule.h"

namespace lockstep {

// How many evenly spaced elements go into a measured error.
inline constexpr int64_t kMeasuredSamples = 1024;

// What a runtime is taken to do beyond rounding each result to its type. A named cause changes one thing in it.
struct Assumptions {
  DType narrow = DType::Undefined;  // It holds float32 values in this type,
  bool narrow_sums = false;         // and sums in it too.
  bool approximates = false;        // It takes the approximations that the operators' rules name.
  bool requantises = false;         // It computes between quantisers in integers, which tips some results by a step.
  bool rounded_constants = false;   // Its constants have more digits than the model's.

  // The type in which values of the declared one are held.
  DType held_as(DType declared) const {
    return declared == DType::Float32 && narrow != DType::Undefined ? narrow : declared;
  }
};

class Noise {
 public:
  // `measured` is the root-mean-square error that the runtime was seen to make here, which counts where it is larger.
  Noise(const Rule& rule, const Tensor& exact, double measured, const Assumptions& assumptions);
  // One rounding to a type, whether or not the values need it.
  static Noise of_storing(DType type);

  // Whether a node with this rule rounds at all.
  static bool applies(const Rule& rule);

  // The tensor, which has the shape that this was made for, with noise on it. The stream is seeded by both numbers.
  Tensor added_to(Tensor exact, uint64_t run, uint64_t place) const;
  size_t bytes() const { return sigmas_.bytes() + bias_.bytes(); }

 private:
  Noise() = default;
  double sigma(int64_t element, double value) const;
  void add_to_sigmas(int64_t count, FunctionRef<double(int64_t)> sigma);
  void add_approximations(const Rule& rule, int64_t count);

  double relative_ = 0;  // σ is relative_·max(|y|, floor_), plus the element's entry in sigmas_ times unit_.
  double floor_ = 0;
  double unit_ = 1;
  Tensor sigmas_;
  Tensor bias_;  // It is added in one run and taken away in the next.
  bool keeps_sign_ = false;
  bool spares_exact_results_ = false;
};

}  // namespace lockstep
