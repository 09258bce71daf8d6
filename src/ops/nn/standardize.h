// The formula that the normalisations share: (x - mean) / sqrt(variance + epsilon) * scale + shift, where the mean and
// the variance are those of a group of elements.
#pragma once

#include <cmath>

#include "ops/call.h"
#include "ops/reduce/groups.h"
#include "simd/normalize.h"

namespace lockstep {

struct Formula {
  double epsilon = 0;
  bool centred = true;           // If not, the mean is taken as zero.
  bool epsilon_outside = false;  // Added after the square root.
  DType stash = DType::Float32;  // The precision that the model asks for the statistics.

  template <class T>
  T inverse_deviation(T variance) const {
    const auto e = static_cast<T>(epsilon);
    return 1 / (epsilon_outside ? std::sqrt(variance) + e : std::sqrt(variance + e));
  }

  // Normalises one contiguous group, and returns its moments. `shift` may be null, and y may be x.
  template <class T>
  simd::Moments<T> apply(const T* x, int64_t count, const T* scale, const T* shift, T* y) const {
    const simd::Moments<T> moments = simd::moments(x, count, centred);
    simd::rescale_each(x, count, moments.mean, inverse_deviation(moments.variance), scale, shift, y);
    return moments;
  }
};

// The moments of a group that need not be contiguous. `scratch` is reused between calls.
template <class T>
simd::Moments<T> group_moments(const T* x, const Groups& groups, int64_t group, std::vector<T>& scratch) {
  groups.gather(x, group, scratch);
  return simd::moments(scratch.data(), groups.size(), true);
}

// One normalisation of one call, spelt out for its error rules.
struct Standardized {
  using Value = std::function<double(int64_t element, Witness& w)>;

  Standardized(const Call& call, const Formula& formula, Groups groups);

  Formula formula;
  Groups groups;
  DType type;              // That of the normalised values.
  Value value;             // What is normalised; input 0 unless replaced.
  Rule::PerElement scale;  // Either may be left empty.
  Rule::PerElement shift;

  // The rule for the normalised output.
  Rule rule() const;
  // Those for outputs that hold one statistic of each group.
  Rule mean_rule() const;
  Rule variance_rule(std::function<double(int64_t group, double variance, Witness& w)> from_variance) const;
  Rule inverse_deviation_rule() const;
};

// For Standardized::value: a sum that a runtime may form in the node's own type.
Standardized::Value sum_as_stored(Rule::Terms terms, DType type);

}  // namespace lockstep
