#include "ops/math/library.h"

#include <cmath>

#include "ops/lazy.h"
#include "ops/math/elementwise.h"
#include "simd/errors.h"

namespace lockstep {

Rule::PerElement library_error(const Call& call, Rule::PerElement factor) {
  // Where every result is tiny, an absolute error would cover any value at all. So it ends at 1/64 of the largest,
  // which leaves a fault of a few percent in sight.
  const Lazy<double> ceiling([&call] {
    const Tensor y = call.result(0).as<double>();
    return simd::magnitude(y.data<double>(), y.size()).largest / 64;
  });
  return [&call, ceiling, factor = std::move(factor)](int64_t i) {
    const double size = std::fabs(element_at(call.result(0), i));
    if (!std::isfinite(size)) return 0.0;
    return std::fmin(kLibraryError * std::fmax(factor ? std::fabs(factor(i)) : 1, size), ceiling.get());
  };
}

Rule or_from_library(Rule rule, const Call& call, Rule::PerElement factor) {
  if (call.type() != DType::Float32) return rule;
  return std::move(rule).or_approximated({kLibraryApproximation, library_error(call, std::move(factor))});
}

}  // namespace lockstep
