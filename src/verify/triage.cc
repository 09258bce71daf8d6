#include "verify/triage.h"

#include <algorithm>

#include "simd/errors.h"
#include "verify/compare.h"

namespace lockstep {
namespace {

// The largest typical magnitude of the lines that run through an element, one along each axis.
double magnitude_around(const Tensor& values, int64_t element) {
  constexpr int64_t kSamples = 32;
  const Shape& shape = values.shape();
  double largest = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t stride = shape.product(axis + 1);
    const int64_t first = element - element / stride % shape[axis] * stride;
    const std::vector<int64_t> places = evenly_spaced(shape[axis], kSamples);
    Tensor line(DType::Float64, {std::ssize(places)});
    std::ranges::transform(places, line.data<double>(),
                           [&](int64_t k) { return values.view(first + k * stride, {}).item<double>(); });
    largest = std::max(largest, typical_magnitude(line));
  }
  return largest;
}

// A step is a thirtieth or so of a quantised tensor's spread, so this many moved steps come to the same share.
bool has_too_many_steps(const Comparison& values, double share) {
  int64_t moved = 0;
  for (int64_t i = 0; i < values.size(); ++i) {
    if (std::fabs(values.got(i) - values.right(i)) > 2) return true;
    moved += values.got(i) != values.right(i) ? 1 : 0;
  }
  return static_cast<double>(moved) > std::pow(32 * share, 2) * static_cast<double>(values.size());
}

}  // namespace

bool needs_oracle(const Value& got, const Value& plain, double quantized_share) {
  // A sum that has cancelled among large neighbours is small, but has their rounding. That is rare. The ceiling is for
  // neighbours that are a mask's constant, which says nothing of the element's terms.
  constexpr int64_t kOneCancelledIn = 256;
  constexpr double kMostTimesTypical = 32;
  constexpr int64_t kBlock = 512;

  if (identical(got, plain)) return false;
  if (!plain.is_tensor() || mismatch_in_form(got, plain)) return true;
  const DType type = plain.tensor().declared();
  const bool quantized = quantized_share > 0;
  if (!is_float(type) && !(is_integer(type) && quantized)) return true;
  if (!is_float(type)) return has_too_many_steps({got.tensor(), plain.tensor()}, quantized_share);

  // Two orders of a long float32 sum are up to 200 u of a typical value apart. In 16 bits, 2^-6 is 32 u or less.
  const double share = quantized ? 32 * quantized_share : std::min(1024 * unit_roundoff(type), 0x1p-6);
  const Tensor& right = plain.tensor();
  const double floor = 3 * typical_magnitude(right);
  // In 16 bits or past a quantiser, the ceiling would be as large as the element.
  int64_t may_cancel = share < 0x1p-6 ? right.size() / kOneCancelledIn : 0;
  double squares = 0;
  const bool in_float32 = got.tensor().dtype() == DType::Float32 && right.dtype() == DType::Float32;
  for (int64_t begin = 0; begin < right.size(); begin += kBlock) {
    const int64_t count = std::min(kBlock, right.size() - begin);
    if (in_float32) {
      const double sum = simd::relative_squares(got.tensor().data<float>() + begin, right.data<float>() + begin, count,
                                                static_cast<float>(floor), static_cast<float>(share));
      if (!std::isnan(sum)) {
        squares += sum;
        continue;
      }
    }
    const Comparison values(got.tensor().view(begin, {count}), right.view(begin, {count}));
    for (int64_t i = 0; i < count; ++i) {
      const double error = values.error(i);
      if (error == 0) continue;
      if (!std::isfinite(values.right(i))) return true;
      double size = std::fabs(values.right(i)) + floor;
      if (error > share * size && may_cancel-- > 0)
        size = std::min(kMostTimesTypical * size, 3 * magnitude_around(right, begin + i));
      if (!(error <= share * size)) return true;
      squares += (error / size) * (error / size);
    }
  }
  return std::sqrt(squares / static_cast<double>(right.size())) > (quantized ? quantized_share : share / 8);
}

}  // namespace lockstep
