#include "ops/rnn/other_reading.h"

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

}  // namespace lockstep
