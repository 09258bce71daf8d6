#include "ops/image/taps.h"

#include <algorithm>
#include <cmath>

#include "simd/resample.h"

namespace lockstep {

void Filter::taps_at(double coordinate, Weights weights, Taps& taps) const {
  const double radius = (cubic ? 2 : 1) * stretch;
  taps.clear();
  const auto last = static_cast<int64_t>(std::floor(coordinate + radius));
  for (auto i = static_cast<int64_t>(std::ceil(coordinate - radius)); i <= last; ++i) {
    const double t = std::fabs(static_cast<double>(i) - coordinate) / stretch;
    double weight = 1 - t;
    // Keys, "Cubic convolution interpolation for digital image processing", equation 4, factored at its roots.
    if (cubic) weight = t <= 1 ? (t - 1) * ((a + 2) * t * t - t - 1) : a * (t - 1) * (t - 2) * (t - 2);
    if (weights == Weights::Flat) weight = 1;
    if (weight != 0) taps.push_back({i, weights == Weights::Absolute ? std::fabs(weight) : weight});
  }
}

void extend_taps(Taps& taps, const Taps& along, int64_t size) {
  const size_t count = taps.size();
  taps.resize(std::max(count, count * along.size()));
  for (size_t i = count; i-- > 0;) {  // Backwards, so that no old tap is overwritten before it is read.
    const Tap old = taps[i];
    for (size_t k = 0; k < along.size(); ++k) {
      taps[i * along.size() + k] = {old.index * size + along[k].index, old.weight * along[k].weight};
    }
  }
  taps.resize(count * along.size());
}

void TapTable::finish(DType dtype) {
  weights_ = Tensor(dtype, {std::ssize(ends_), width_});
  indices_.resize(weights_.size());
  if (dtype == DType::Float32) return lay_out(weights_.data<float>());
  lay_out(weights_.data<double>());
}

template <class T>
void TapTable::lay_out(T* weights) {
  const int64_t width = width_;
  int64_t* indices = indices_.data();
  size_t begin = 0;
  for (size_t output = 0; output < ends_.size(); begin = ends_[output++], indices += width, weights += width) {
    const int64_t spare = width - static_cast<int64_t>(ends_[output] - begin);
    if (spare == width) {
      empty_.push_back(static_cast<int64_t>(output));
      std::fill_n(indices, width, 0);
      std::fill_n(weights, width, T{0});
      continue;
    }
    const Tap* tap = &added_[begin];
    for (int64_t k = spare; k < width; ++k, ++tap) {
      indices[k] = tap->index;
      weights[k] = static_cast<T>(tap->weight);
    }
    // A spare tap with the weight 0 would turn an infinity into NaN. So the spare ones share the first tap's weight,
    // as 1/8, 1/8, 1/4, 1/2, which adds up without rounding.
    for (int64_t k = spare; k > 0; --k) {
      indices[k - 1] = indices[k];
      weights[k - 1] = weights[k] /= 2;
    }
  }
}

void TapTable::clear() {
  added_.clear();
  ends_.clear();
  empty_.clear();
  width_ = 1;
}

void TapTable::apply(const void* from, int64_t row_size, int64_t first, int64_t last, void* to) const {
  const auto run = [&]<class T>(const T* weights) {
    simd::resample(static_cast<const T*>(from), row_size, indices_.data() + first * width_, weights + first * width_,
                   width_, last - first, static_cast<T*>(to));
    for (auto i = std::lower_bound(empty_.begin(), empty_.end(), first); i != empty_.end() && *i < last; ++i) {
      std::fill_n(static_cast<T*>(to) + (*i - first) * row_size, row_size, T{0});
    }
  };
  if (weights_.dtype() == DType::Float32) return run(weights_.data<float>());
  run(weights_.data<double>());
}

Tensor interpolate_as_floats(const Tensor& x, bool exact, ToInteger rounding,
                             FunctionRef<Tensor(const Tensor&)> interpolate) {
  const DType type = x.declared();
  if (type == DType::String) fail("strings cannot be interpolated");
  if (is_complex(type)) unsupported("complex numbers cannot be interpolated");
  if (is_float(type)) {
    return interpolate(x.stored_as(exact || type == DType::Float64 ? DType::Float64 : DType::Float32))
        .declared_as(type);
  }
  Tensor y = interpolate(x.cast(DType::Float64)).clone();
  const double low = type == DType::Bool ? 0 : lowest(type);
  const double high = type == DType::Bool ? 1 : highest(type);
  for (double& value : y.span<double>()) {
    // Weights add up to 1 only within rounding, which must not turn a flat 7 into 6.
    const double nearest = std::nearbyint(value);
    const bool is_whole = std::fabs(value - nearest) <= 0x1p-44 * std::fabs(value);
    value = std::clamp(rounding == ToInteger::Nearest || is_whole ? nearest : std::trunc(value), low, high);
  }
  return y.cast(type);
}

}  // namespace lockstep
