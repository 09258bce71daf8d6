// Interpolation as tables of taps: each output is a weighted sum of a few inputs.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "core/function_ref.h"
#include "core/tensor.h"

namespace lockstep {

struct Tap {
  int64_t index;
  double weight;
};
using Taps = std::vector<Tap>;

// Which weights an interpolation uses. Error rules run it on magnitudes with the last two.
enum class Weights : uint8_t {
  Signed,
  Absolute,
  // 1 for every tap in reach, even at the rim of the filter: the error of a computed weight does not shrink with it.
  Flat,
};

// An interpolation kernel.
struct Filter {
  bool cubic = false;
  double a = -0.75;    // Of Keys' cubic convolution kernel.
  double stretch = 1;  // Above 1 for antialiasing.

  // Replaces `taps` by those around a finite coordinate, in ascending order. They may lie outside the image, and those
  // of a stretched filter do not add up to 1.
  void taps_at(double coordinate, Weights weights, Taps& taps) const;
  // How many u a computed weight may be off. A linear one is a subtraction from 1. Horner's rule for a cubic one rounds
  // values of up to 6|a|, and then multiplies their errors by a distance of up to 2.
  double weight_error() const { return cubic ? std::max(8.0, 32 * std::fabs(a)) : 2; }
};

// Replaces `taps` by those of one more axis, of `size` elements: every pair of an old tap and one along that axis.
void extend_taps(Taps& taps, const Taps& along, int64_t size);

// The taps of a list of outputs.
class TapTable {
 public:
  void add(std::span<const Tap> taps) {
    for (const Tap& tap : taps) added_.push_back({tap.index, tap.weight});
    ends_.push_back(added_.size());
    width_ = std::max(width_, static_cast<int64_t>(taps.size()));
  }
  // Lays the table out for apply(), with weights of float32 or float64.
  void finish(DType dtype);
  void clear();
  int64_t width() const { return width_; }

  // Computes the outputs from `first` up to `last`, each a row of `row_size` elements. Row `index` of `from` is the
  // input of a tap, and `to` is the place of output `first`.
  void apply(const void* from, int64_t row_size, int64_t first, int64_t last, void* to) const;

 private:
  template <class T>
  void lay_out(T* weights);

  Taps added_;
  std::vector<size_t> ends_;
  int64_t width_ = 1;
  std::vector<int64_t> indices_;
  Tensor weights_;
  std::vector<int64_t> empty_;  // The outputs with no tap, which are 0.
};

// How an interpolated value becomes an integer.
enum class ToInteger : uint8_t { Nearest, Truncate };

// Runs `interpolate` on `x` stored as float32 or float64, whichever the run calls for, and returns the result in the
// type of `x`. Integers saturate.
Tensor interpolate_as_floats(const Tensor& x, bool exact, ToInteger rounding,
                             FunctionRef<Tensor(const Tensor&)> interpolate);

}  // namespace lockstep
