// The error rule of operators that sample an image at computed coordinates.
//
// Most of their error comes from the coordinates, not from the sum: in float32, pixel 1000 is located only to within
// 1e-4 of a pixel. So the rule runs the operator again with its coordinates moved by their own rounding error, and
// allows what that changes.
#pragma once

#include <functional>
#include <vector>

#include "ops/call.h"
#include "ops/image/taps.h"
#include "ops/rule.h"

namespace lockstep {

// A change to the way that an operator samples. The default changes nothing.
struct Perturbation {
  Weights weights = Weights::Signed;
  // For each source of error, usually an axis: -1 or 1 moves every coordinate by its error in that direction.
  Dims shifts;

  double shift(size_t source) const { return source < shifts.size() ? static_cast<double>(shifts[source]) : 0; }
};

// One way to understand the specification.
struct SamplingReading {
  // The output for the image `x`, which is stored as float64 unless the operator picks.
  std::function<Tensor(const Tensor& x, const Perturbation&)> sample;
  Shape shape;
  size_t sources = 0;  // Of error.
  bool picks = false;  // Whether each output is one of the inputs, rather than a weighted sum.
  double terms = 1;    // The most that one sum may have.
  Filter filter;
  Ruling ruling = Ruling::ok();
};

// The first reading is the oracle's. An output that only another one explains gets that one's ruling.
Rule sampling_rule(const Call& call, std::vector<SamplingReading> readings, ToInteger rounding = ToInteger::Nearest);

// Whether a value is a small multiple of 1/256. Sums of a few such values, and their products with small powers of two,
// are exact in float32 in whatever order.
bool is_short_binary(double value);

}  // namespace lockstep
