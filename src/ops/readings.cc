#include "ops/readings.h"
#include "ops/lazy.h"
#include "ops/math/elementwise.h"

#include <algorithm>
#include <cmath>
#include <memory>

namespace lockstep {
namespace {

struct Reading {
  std::vector<double> values;
  double bound = 0;

  void make(int64_t size, DType type, const Rule::WholeWitness& compute) {
    values.resize(size);
    Witness exact({.precision = DType::Float64});
    compute(exact, values);
    std::vector<double> rounded(size);
    Witness witness({.precision = type == DType::Float64 ? type : DType::Float32, .dither = 1});
    compute(witness, rounded);
    // As under the main reading, the bound is 8 times a witness's error, and no less than 8u.
    for (int64_t i = 0; i < size; ++i) {
      const double error = std::max(std::fabs(rounded[i] - values[i]), unit_roundoff(type) * std::fabs(values[i]));
      if (std::isfinite(error)) bound = std::max(bound, 8 * error);
    }
  }
};

}  // namespace

Rule::Excuse other_reading(const Tensor& result, Rule::WholeWitness compute, std::string reason) {
  return [size = result.size(), type = result.declared(), compute = std::move(compute), reason = std::move(reason),
          reading = std::make_shared<Reading>()](int64_t element, double got) {
    if (reading->values.empty()) reading->make(size, type, compute);
    const double value = reading->values[element];
    const bool fits =
        std::fabs(got - value) <= reading->bound || got == value || (std::isnan(got) && std::isnan(value));
    return fits ? Ruling::unspecified(reason) : Ruling::wrong();
  };
}

Rule equal_or_other_reading(std::function<Tensor()> other, std::string reason) {
  return Rule::custom([other = std::move(other), reason = std::move(reason)](const Tensor& got) {
    return identical(got.narrowed(), other().narrowed()) ? Ruling::unspecified(reason) : Ruling::wrong();
  });
}

Rule equal_or_other_elements(const Call& call, std::function<Tensor()> other, std::string reason) {
  const DType type = call.result(0).declared();
  if (!is_real(type)) return equal_or_other_reading(std::move(other), std::move(reason));
  return Rule::equal().unless(
      [other = Lazy<Tensor>(std::move(other)), type, reason = std::move(reason)](int64_t i, double got) {
        return is_value(got, element_at(other.get(), i), type) ? Ruling::unspecified(reason) : Ruling::wrong();
      });
}

bool is_value(double got, double value, DType type) {
  return got == (is_float(type) ? round_to(type, value) : value) || (std::isnan(got) && std::isnan(value));
}

bool is_near(double got, double value, double magnitude, DType type) {
  if (is_value(got, value, type)) return true;
  if (!is_float(type) || !std::isfinite(value)) return false;
  // The result gets the usual 4 ulp. A sum is kept in float32 or better, and its error stays within a few u of the sum
  // of its terms' sizes at any length that a window has.
  const double u = unit_roundoff(type);
  return std::fabs(got - value) <= 8 * u * (std::fabs(value) + smallest_normal(type)) +
                                       16 * std::min(u, unit_roundoff(DType::Float32)) * magnitude;
}

}  // namespace lockstep
