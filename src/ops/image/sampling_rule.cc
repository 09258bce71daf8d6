#include "ops/image/sampling_rule.h"
#include "ops/readings.h"

#include <algorithm>
#include <cmath>
#include <memory>

namespace lockstep {
namespace {

// For each element the largest magnitude of it and its neighbours along the last two axes.
Tensor largest_neighbours(const Tensor& x) {
  Tensor largest = x.cast(DType::Float64).clone();
  for (double& value : largest.span<double>()) value = std::fabs(value);
  const Shape& shape = x.shape();
  for (size_t axis = shape.size() - std::min<size_t>(shape.size(), 2); axis < shape.size(); ++axis) {
    const Tensor before = largest.clone();
    const int64_t stride = shape.product(axis + 1);
    const auto* from = before.data<double>();
    auto* to = largest.data<double>();
    for (int64_t i = 0; i < x.size(); ++i) {
      if (i / stride % shape[axis] == 0) continue;
      to[i] = std::max(to[i], from[i - stride]);
      to[i - stride] = std::max(to[i - stride], from[i]);
    }
  }
  return largest;
}

// What one reading gives, computed when it is first asked for.
class Expectation {
 public:
  Expectation(Tensor x, SamplingReading reading, ToInteger rounding)
      : x_(std::move(x)), reading_(std::move(reading)), rounding_(rounding) {}

  const SamplingReading& reading() const { return reading_; }

  // How far rounding may move an interpolated element.
  double bound(int64_t i) {
    if (!bounds_) compute_bounds();
    return bounds_.data<double>()[i];
  }

  // The largest magnitude within a pixel of those that the element is made of.
  double largest_near(int64_t i) {
    if (!nearby_) nearby_ = reading_.sample(largest_neighbours(x_), {.weights = Weights::Absolute}).as<double>();
    const double largest = nearby_.data<double>()[i];
    return std::isfinite(largest) ? std::fabs(largest) : 0;
  }

  Ruling judge(int64_t i, double got) {
    if (reading_.picks) {
      return picked([&](const Tensor& y) {
        const auto value = y.view(i, {}).narrowed().item<double>();
        return value == got || (std::isnan(value) && std::isnan(got));
      });
    }
    const double slack = bound(i);
    const double value = values_.data<double>()[i];
    // A runtime may or may not multiply a neighbour that has the weight 0.
    if (!std::isfinite(slack)) return Ruling::unspecified("an infinity or a NaN is among the neighbours");
    if (!is_float(x_.declared())) return judge_integer(value, slack, neighbours_.data<double>()[i], got);
    const bool overflows = std::isinf(got) && round_to(x_.declared(), value + std::copysign(slack, got)) == got;
    return std::fabs(got - value) <= slack || overflows ? reading_.ruling : Ruling::wrong();
  }

  // For elements that are no real numbers, and so can only be picked.
  Ruling judge(int64_t i, const Tensor& got) {
    if (!reading_.picks) return Ruling::wrong();
    return picked([&](const Tensor& y) { return identical(y.view(i, {}), got.view(i, {})); });
  }

 private:
  Ruling picked(FunctionRef<bool(const Tensor&)> matches) {
    if (corners_.empty()) {
      // Past a few sources, only those that move together are tried, since each corner is a whole output.
      constexpr size_t kIndependentSources = 4;
      corners_.push_back(reading_.sample(x_, {}));
      for (size_t signs = 0; signs < size_t{1} << std::min(reading_.sources, kIndependentSources); ++signs) {
        Perturbation corner;
        for (size_t k = 0; k < reading_.sources; ++k) {
          corner.shifts.push_back(((signs >> (k % kIndependentSources)) & 1) != 0 ? 1 : -1);
        }
        Tensor y = reading_.sample(x_, corner);
        if (!identical(y, corners_[0])) corners_.push_back(std::move(y));
      }
    }
    return std::any_of(corners_.begin(), corners_.end(), matches) ? reading_.ruling : Ruling::wrong();
  }

  Ruling judge_integer(double value, double slack, double neighbours, double got) const {
    const DType type = x_.declared();
    if (type == DType::Bool) return Ruling::unspecified("the specification does not say how booleans are interpolated");
    if (value - slack <= lowest(type) - 0.5 || value + slack >= highest(type) + 0.5) {
      return Ruling::unspecified("the interpolated value is past the range of its type");
    }
    const auto whole = [this](double x) { return rounding_ == ToInteger::Nearest ? std::round(x) : std::trunc(x); };
    if (got >= whole(value - slack) && got <= whole(value + slack)) return reading_.ruling;
    // The pass along each axis may end in integers, and the next one carries that error on, times the sum of its
    // weights' magnitudes. That is 1 for a linear filter, and up to 1.5 for a cubic one.
    double rounded = 1;
    for (size_t pass = 1; pass < reading_.sources; ++pass) rounded = 1 + rounded * (reading_.filter.cubic ? 1.5 : 1);
    if (rounding_ == ToInteger::Nearest && std::fabs(got - value) < rounded + slack) {
      return Ruling::unspecified("the specification does not say how an interpolated integer is rounded");
    }
    const double coarse = 0x1p-10 * neighbours;  // Weights of 10 bits.
    if (rounding_ == ToInteger::Nearest && size_of(type) == 1 && std::fabs(got - value) < rounded + coarse + slack) {
      return Ruling::imprecise("fixed-point weights for 8-bit pixels");
    }
    return Ruling::wrong();
  }

  void compute_bounds() {
    const Tensor x = x_.cast(DType::Float64);
    values_ = reading_.sample(x, {});
    bounds_ = Tensor::zeros(DType::Float64, values_.shape());
    const std::span<double> bounds = bounds_.span<double>();
    const double* values = values_.data<double>();

    Tensor magnitudes = x.clone();
    for (double& value : magnitudes.span<double>()) value = std::fabs(value);
    neighbours_ = reading_.sample(magnitudes, {.weights = Weights::Flat});
    const auto allow = [&](const Tensor& sums, double factor) {
      const double* sum = sums.data<double>();
      for (size_t i = 0; i < bounds.size(); ++i) bounds[i] += factor * std::fabs(sum[i]);
    };
    // Scales and coefficients are float32 whatever the node's type, so weights may be too. A long sum is kept in at
    // least float32, and each term may round it once. Beyond that, a term meets a few roundings in the node's own type:
    // its weight, the product and a partial sum, for each of two or three axes.
    const double single = unit_roundoff(DType::Float32);
    allow(neighbours_, reading_.filter.weight_error() * single);
    allow(reading_.sample(magnitudes, {.weights = Weights::Absolute}),
          reading_.terms * single + 8 * unit_roundoff(x_.declared()));

    for (size_t source = 0; source < reading_.sources; ++source) {
      Perturbation moved{.shifts = Dims(reading_.sources)};
      moved.shifts[source] = -1;
      const Tensor below = reading_.sample(x, moved);
      moved.shifts[source] = 1;
      const Tensor above = reading_.sample(x, moved);
      const double* low = below.data<double>();
      const double* high = above.data<double>();
      for (size_t i = 0; i < bounds.size(); ++i) {
        const double down = std::fabs(low[i] - values[i]);
        const double up = std::fabs(high[i] - values[i]);
        bounds[i] += std::isnan(up) ? up : std::max(down, up);
      }
    }
    // Below the normal range, errors are absolute.
    const double floor =
        is_float(x_.declared()) ? 8 * unit_roundoff(x_.declared()) * smallest_normal(x_.declared()) : 0;
    for (double& bound : bounds) bound += floor;
  }

  Tensor x_;
  SamplingReading reading_;
  ToInteger rounding_;
  Tensor values_, bounds_, nearby_;
  Tensor neighbours_;  // The magnitudes of the inputs in reach, added up.
  std::vector<Tensor> corners_;
};

// The ruling of the first reading that has this shape and explains the element.
template <class Got>
Ruling judge_element(std::vector<Expectation>& expectations, const Shape& shape, int64_t i, const Got& got) {
  for (Expectation& expectation : expectations) {
    if (expectation.reading().shape != shape) continue;
    Ruling ruling = expectation.judge(i, got);
    if (ruling.kind != Ruling::Kind::Wrong) return ruling;
  }
  return Ruling::wrong();
}

Ruling judge_whole(std::vector<Expectation>& expectations, const Tensor& got) {
  const auto fits = [&](const Expectation& expectation) { return expectation.reading().shape == got.shape(); };
  const auto first = std::find_if(expectations.begin(), expectations.end(), fits);
  if (first == expectations.end()) return Ruling::wrong();
  Ruling worst = first->reading().ruling;
  const Tensor values = is_real(got.dtype()) ? got.as<double>() : Tensor();
  for (int64_t i = 0; i < got.size() && worst.kind != Ruling::Kind::Wrong; ++i) {
    Ruling ruling = values ? judge_element(expectations, got.shape(), i, values.data<double>()[i])
                           : judge_element(expectations, got.shape(), i, got);
    if (ruling.kind > worst.kind) worst = std::move(ruling);
  }
  return worst;
}

}  // namespace

Rule sampling_rule(const Call& call, std::vector<SamplingReading> readings, ToInteger rounding) {
  const Shape shape = readings[0].shape;
  const bool picks = readings[0].picks;
  const DType type = call.input(0).declared();
  bool shape_is_certain = true;
  const auto expectations = std::make_shared<std::vector<Expectation>>();
  for (SamplingReading& reading : readings) {
    shape_is_certain &= reading.shape == shape;
    expectations->emplace_back(call.input(0), std::move(reading), rounding);
  }
  const auto check = [expectations, type](const Tensor& got) {
    return got.declared() == type ? judge_whole(*expectations, got) : Ruling::wrong();
  };
  if (!is_real(type)) return Rule::custom(check);
  Rule rule = Rule::equal();
  if (!picks && is_float(type)) {
    rule = Rule::ulps(1).plus([expectations](int64_t i) {
      const double bound = expectations->front().bound(i);
      return std::isfinite(bound) ? bound : 0;
    });
  }
  if (!picks && type == DType::Float32) {
    // Some libraries keep a position 1e-6 inside the image, to spare a test for its edge. Along two axes, on which
    // neighbours differ by up to twice the largest, that comes to 2^-18 of it.
    rule = std::move(rule).or_approximated(
        {"sample positions that are a millionth of a pixel off",
         [expectations](int64_t i) { return 0x1p-18 * expectations->front().largest_near(i); }});
  }
  if (!shape_is_certain) rule.check = check;
  return std::move(rule).unless(
      [expectations, shape](int64_t i, double got) { return judge_element(*expectations, shape, i, got); });
}

bool is_short_binary(double value) { return std::fabs(value) < 0x1p14 && std::floor(value * 256) == value * 256; }

}  // namespace lockstep
