#include "ops/rule.h"

#include <algorithm>
#include <cmath>

#include "core/threads.h"
#include "ops/call.h"
#include "simd/errors.h"

namespace lockstep {
namespace {

// Whether float32 can hold the products of these values' squares and their sums, with room to spare.
bool squares_fit_float32(const Tensor& tensor) {
  if (tensor.declared() == DType::Float64) return false;
  const Tensor values = tensor.as<float>();
  const auto [largest, finite] = simd::magnitude(values.data<float>(), values.size());
  return finite && (largest == 0 || (largest > 0x1p-14 && largest < 0x1p24));
}

template <class T>
Tensor absolute_power(const Tensor& tensor, int power) {
  const Tensor values = tensor.as<T>();
  Tensor result(dtype_of<T>(), tensor.shape());
  const T* in = values.data<T>();
  T* out = result.data<T>();
  parallel_for(result.size(), grain_for(1), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) out[i] = power == 1 ? std::fabs(in[i]) : in[i] * in[i];
  });
  return result;
}

}  // namespace

Rule Rule::equal() { return {}; }
Rule Rule::ulps(double count) { return {.kind = Kind::Ulps, .ulp_count = count}; }
Rule Rule::activation(double ulps) { return {.kind = Kind::Activation, .ulp_count = ulps}; }
Rule Rule::sum(Terms terms) { return {.kind = Kind::Sum, .terms = std::move(terms)}; }
Rule Rule::by_rows(Rows rows, RowWitness witness) {
  return {.kind = Kind::Rows, .rows = rows, .row_witness = std::move(witness)};
}
Rule Rule::whole(Rows rows, WholeWitness witness) {
  return {.kind = Kind::Whole, .rows = rows, .whole_witness = std::move(witness)};
}
Rule Rule::custom(Check check) { return {.kind = Kind::Custom, .check = std::move(check)}; }
Rule Rule::random(Check check) { return {.kind = Kind::Random, .check = std::move(check)}; }
Rule Rule::unspecified(std::string reason) { return {.kind = Kind::Unspecified, .reason = std::move(reason)}; }

Rule Rule::with_magnitudes(Magnitudes all) && {
  magnitudes = std::move(all);
  return std::move(*this);
}

Rule Rule::then(std::function<double(double)> f, PerElement slope) && {
  after = std::move(f);
  after_slope = std::move(slope);
  return std::move(*this);
}

Rule Rule::plus(PerElement amount) && {
  if (extra) amount = [first = std::move(extra), second = amount](int64_t i) { return first(i) + second(i); };
  extra = std::move(amount);
  return std::move(*this);
}

Rule Rule::unless(Excuse excuse) && {
  excuses.push_back(std::move(excuse));
  return std::move(*this);
}

Rule Rule::or_approximated(Approximation approximation) && {
  approximations.push_back(std::move(approximation));
  return std::move(*this);
}

Rule Rule::with_domain() && {
  has_domain = true;
  return std::move(*this);
}

Rule Rule::stepping() && {
  steps = true;
  return std::move(*this);
}

Rule Rule::with_edges(Elements near) && {
  edges = std::move(near);
  return std::move(*this);
}

Rule::Magnitudes multilinear(const Call& call, std::vector<size_t> inputs, bool spares_first) {
  return [&call, factors = std::move(inputs), spares_first](int power) {
    // A scale needs no more than a few digits, and float32 is twice as fast.
    const bool narrow = std::all_of(factors.begin(), factors.end(),
                                    [&](size_t i) { return !call.has_input(i) || squares_fit_float32(call.input(i)); });
    std::vector<Value> values;
    for (size_t i = 0; i < call.input_count(); ++i) values.push_back(call.value(i));
    for (const size_t i : factors) {
      if (!call.has_input(i)) continue;
      if (spares_first && i == factors[0]) {
        values[i] = call.input(i).cast(narrow ? DType::Float32 : DType::Float64);
        continue;
      }
      values[i] = narrow ? absolute_power<float>(call.input(i), power) : absolute_power<double>(call.input(i), power);
    }
    return call.rerun(std::move(values), !narrow).at(0).tensor();
  };
}

}  // namespace lockstep
