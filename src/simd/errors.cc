#include "simd/errors.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>

#include "core/threads.h"
#include "simd/by_type.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/errors.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
HWY_INLINE auto load_wide(D d, const double* x) {
  return hn::LoadU(d, x);
}
template <class D>
HWY_INLINE auto load_wide(D d, const float* x) {
  return hn::PromoteTo(d, hn::LoadU(hn::Rebind<float, D>(), x));
}

// Calls step(d, i) on whole vectors and then on single lanes, until it returns false. Returns where that was.
template <class Step>
HWY_INLINE int64_t sweep(int64_t count, const Step& step) {
  const hn::ScalableTag<double> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  int64_t i = 0;
  while (i + lanes <= count && step(d, i)) i += lanes;
  while (i < count && step(hn::CappedTag<double, 1>(), i)) ++i;
  return i;
}

constexpr double kInfinity = std::numeric_limits<double>::infinity();

}  // namespace

template <class T>
void move_by_noise(double* y, int64_t count, const float* normal, const T* sizes, const NoiseShape shape) {
  sweep(count, [=](auto d, int64_t i) HWY_ATTR {
    const auto zero = hn::Zero(d);
    const auto value = hn::LoadU(d, y + i);
    auto sigma = hn::Set(d, shape.relative) * hn::Max(hn::Abs(value), hn::Set(d, shape.floor));
    if (sizes != nullptr) sigma = sigma + hn::Set(d, shape.unit) * load_wide(d, sizes + i);
    auto moved = value + sigma * load_wide(d, normal + i);
    moved = hn::IfThenElse(hn::Abs(moved) < hn::Set(d, kInfinity), moved, value);
    if (shape.keeps_sign) moved = hn::IfThenElse(value == zero, value, hn::IfThenZeroElse(moved * value < zero, moved));
    if (shape.spares_float32s) {
      const auto rounded = hn::PromoteTo(d, hn::DemoteTo(hn::Rebind<float, decltype(d)>(), value));
      moved = hn::IfThenElse(rounded == value, value, moved);
    }
    hn::StoreU(moved, d, y + i);
    return true;
  });
}
LOCKSTEP_BOTH_TYPES(move_by_noise);

template <class T>
int64_t leading_inside(const T* got, const double* right, const double* limits, int64_t count, double share) {
  return sweep(count, [=](auto d, int64_t i) HWY_ATTR {
    const auto difference = load_wide(d, got + i) - hn::LoadU(d, right + i);
    const auto square = difference * difference;
    const auto limit = hn::LoadU(d, limits + i);
    const auto under = hn::And(square <= hn::Set(d, share) * limit, limit < hn::Set(d, kInfinity));
    return hn::AllTrue(d, hn::Or(difference == hn::Zero(d), hn::And(under, square > hn::Zero(d))));
  });
}
LOCKSTEP_BOTH_TYPES(leading_inside);

double sum_relative_squares(const float* got, const float* right, int64_t count, float floor, float share) {
  const hn::ScalableTag<float> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  if (count % lanes != 0) return std::numeric_limits<double>::quiet_NaN();
  auto sums = hn::Zero(d);
  auto inside = sums == sums;
  for (int64_t i = 0; i < count; i += lanes) {
    const auto ours = hn::LoadU(d, got + i);
    const auto theirs = hn::LoadU(d, right + i);
    const auto size = hn::Abs(theirs) + hn::Set(d, floor);
    const auto relative = hn::IfThenZeroElse(ours == theirs, hn::Abs(ours - theirs) / size);
    const auto sized = hn::Or(ours == theirs, size < hn::Set(d, std::numeric_limits<float>::infinity()));
    inside = hn::And(inside, hn::And(sized, relative <= hn::Set(d, share)));
    sums = hn::MulAdd(relative, relative, sums);
  }
  return hn::AllTrue(d, inside) ? hn::GetLane(hn::SumOfLanes(d, sums)) : std::numeric_limits<double>::quiet_NaN();
}

template <class T>
void find_magnitude(const T* x, int64_t count, Magnitude& found) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  auto largest = hn::Zero(d);
  auto all_finite = largest == largest;
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    const auto size = hn::Abs(hn::LoadU(d, x + i));
    const auto finite = size < hn::Set(d, std::numeric_limits<T>::infinity());
    all_finite = hn::And(all_finite, finite);
    largest = hn::Max(largest, hn::IfThenElseZero(finite, size));
  }
  found = {hn::GetLane(hn::MaxOfLanes(d, largest)), hn::AllTrue(d, all_finite)};
  for (; i < count; ++i) {
    found.finite &= std::isfinite(x[i]);
    if (std::isfinite(x[i])) found.largest = std::max<double>(found.largest, std::fabs(x[i]));
  }
}
LOCKSTEP_BOTH_TYPES(find_magnitude);

}  // namespace lockstep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::simd {

LOCKSTEP_EXPORT_BOTH(move_by_noise);
LOCKSTEP_EXPORT_BOTH(leading_inside);
LOCKSTEP_EXPORT_BOTH(find_magnitude);
HWY_EXPORT(sum_relative_squares);

template <class T>
void add_noise(double* y, int64_t count, const float* normal, const T* sizes, const NoiseShape& shape) {
  LOCKSTEP_DISPATCH(move_by_noise, y, count, normal, sizes, shape)
}

template <class T>
int64_t count_inside(const T* got, const double* right, const double* limits, int64_t count, double share) {
  LOCKSTEP_DISPATCH(leading_inside, got, right, limits, count, share)
}

double relative_squares(const float* got, const float* right, int64_t count, float floor, float share) {
  return HWY_DYNAMIC_DISPATCH(sum_relative_squares)(got, right, count, floor, share);
}

template <class T>
Magnitude magnitude(const T* x, int64_t count) {
  Magnitude all;
  std::mutex mutex;
  parallel_for(count, 4 * grain_for(1), [&](int64_t begin, int64_t end) {
    Magnitude part;
    [&] { LOCKSTEP_DISPATCH(find_magnitude, x + begin, end - begin, part) }();
    const std::lock_guard lock(mutex);
    all = {std::max(all.largest, part.largest), all.finite && part.finite};
  });
  return all;
}

template void add_noise(double*, int64_t, const float*, const float*, const NoiseShape&);
template void add_noise(double*, int64_t, const float*, const double*, const NoiseShape&);
template int64_t count_inside(const float*, const double*, const double*, int64_t, double);
template int64_t count_inside(const double*, const double*, const double*, int64_t, double);
template Magnitude magnitude(const float*, int64_t);
template Magnitude magnitude(const double*, int64_t);

}  // namespace lockstep::simd
#endif
