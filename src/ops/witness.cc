#include "ops/witness.h"

#include <algorithm>
#include <cmath>

namespace lockstep {

Witness::Witness(const Style& style)
    : style_(style), unit_(unit_roundoff(style.precision)), random_(style.dither, style.lanes) {}

// A shift of up to half an ulp before rounding makes the error random, but keeps its size.
double Witness::dithered(double exact) {
  return std::isfinite(exact) ? exact + exact * unit_ * random_.uniform(-1, 1) : exact;
}

double Witness::function(double exact) {
  return std::isfinite(exact) ? (*this)(exact + exact * unit_ * random_.uniform(-2, 2)) : exact;
}

double Witness::activation(double exact) {
  if (!std::isfinite(exact)) return exact;
  return (*this)(exact + std::max(1.0, std::fabs(exact)) * unit_ * random_.uniform(-1, 1));
}

template <class Term>
double Witness::accumulate(int64_t count, const Term& term) {
  constexpr int kMostLanes = 16;
  double lanes[kMostLanes] = {};
  const int used = std::clamp(style_.lanes, 1, kMostLanes);
  for (int64_t i = 0, lane = 0; i < count; ++i, lane = lane + 1 == used ? 0 : lane + 1) {
    const double value = term(i);
    if (value != 0) lanes[lane] = (*this)(lanes[lane] + (*this)(value));  // Adding zero is exact, also when dithering.
  }
  for (int lane = 1; lane < used; ++lane) lanes[0] = (*this)(lanes[0] + lanes[lane]);
  return lanes[0];
}

double Witness::sum(std::span<const double> terms) {
  return accumulate(static_cast<int64_t>(terms.size()), [terms](int64_t i) { return terms[i]; });
}

double Witness::dot(const double* a, int64_t a_stride, const double* b, int64_t b_stride, int64_t count) {
  return accumulate(count, [=](int64_t i) { return a[i * a_stride] * b[i * b_stride]; });
}

Witness::Moments Witness::moments(std::span<const double> values) {
  const auto count = static_cast<int64_t>(values.size());
  const auto n = static_cast<double>(count);
  const double mean = (*this)(sum(values) / n);
  if (style_.one_pass_variance) {
    const double square = (*this)(dot(values.data(), 1, values.data(), 1, count) / n);
    return {mean, std::max(0.0, (*this)(square - (*this)(mean * mean)))};
  }
  const double squares = accumulate(count, [&](int64_t i) {
    const double centred = (*this)(values[i] - mean);
    return centred * centred;
  });
  return {mean, (*this)(squares / n)};
}

}  // namespace lockstep
