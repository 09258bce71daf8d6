#include "simd/normalize.h"

#include "simd/by_type.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/normalize.cc"
#include <hwy/foreach_target.h>

#include "simd/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
Moments<T> moments(const T* x, int64_t count, bool centred) {
  if (count == 0) return {std::numeric_limits<T>::quiet_NaN(), std::numeric_limits<T>::quiet_NaN()};
  const hn::ScalableTag<T> d;
  using V = hn::Vec<decltype(d)>;
  const auto n = static_cast<T>(count);
  const auto mean_square_about = [&](T centre) HWY_ATTR {
    const V from = hn::Set(d, centre);
    return row::sum(d, x, count, [from](V sum, V v) HWY_ATTR { return hn::MulAdd(v - from, v - from, sum); }) / n;
  };
  if (!centred) return {0, mean_square_about(0)};
  T mean = row::sum(d, x, count, [](V sum, V v) HWY_ATTR { return sum + v; }) / n;
  const T variance = mean_square_about(mean);
  if (!(mean * mean > 16 * variance)) return {mean, variance};
  // The mean's rounding error is large beside the spread. The mean of what is left over corrects it, and makes it exact
  // for a constant row.
  const V rough = hn::Set(d, mean);
  mean += row::sum(d, x, count, [rough](V sum, V v) HWY_ATTR { return sum + (v - rough); }) / n;
  return {mean, mean_square_about(mean)};
}

template <class T>
void rescale(const T* x, int64_t count, T mean, T factor, T shift, T* y) {
  row::each<T>(count, [=](auto d, int64_t i) HWY_ATTR {
    hn::StoreU(hn::MulAdd(hn::LoadU(d, x + i) - hn::Set(d, mean), hn::Set(d, factor), hn::Set(d, shift)), d, y + i);
  });
}

template <class T>
void rescale_each(const T* x, int64_t count, T mean, T factor, const T* scale, const T* shift, T* y) {
  row::each<T>(count, [=](auto d, int64_t i) HWY_ATTR {
    const auto normal = (hn::LoadU(d, x + i) - hn::Set(d, mean)) * hn::Set(d, factor);
    const auto by = hn::LoadU(d, scale + i);
    hn::StoreU(shift != nullptr ? hn::MulAdd(normal, by, hn::LoadU(d, shift + i)) : normal * by, d, y + i);
  });
}

template <class T>
void add_scaled(const T* x, int64_t count, T factor, const T* base, T* y) {
  row::each<T>(count, [=](auto d, int64_t i) HWY_ATTR {
    hn::StoreU(hn::MulAdd(hn::LoadU(d, x + i), hn::Set(d, factor), hn::LoadU(d, base + i)), d, y + i);
  });
}

template <class T>
void multiply_add(const T* a, const T* b, const T* c, int64_t count, T* y) {
  row::each<T>(count, [=](auto d, int64_t i) HWY_ATTR {
    const auto left = hn::LoadU(d, a + i), right = hn::LoadU(d, b + i);
    hn::StoreU(c != nullptr ? hn::MulAdd(left, right, hn::LoadU(d, c + i)) : left * right, d, y + i);
  });
}

template <class T>
void rotate_pairs(const T* cos, const T* sin, int64_t count, T* a, T* b) {
  row::each<T>(count, [=](auto d, int64_t i) HWY_ATTR {
    const auto c = hn::LoadU(d, cos + i), s = hn::LoadU(d, sin + i), x = hn::LoadU(d, a + i), y = hn::LoadU(d, b + i);
    hn::StoreU(hn::NegMulAdd(s, y, c * x), d, a + i);
    hn::StoreU(hn::MulAdd(s, x, c * y), d, b + i);
  });
}

template <class T>
void divide_by_power(const T* x, int64_t count, T bias, T factor, T power, T* y) {
  // Nearly every model has one of these two powers, which take only square roots.
  if (power != T{0.75} && power != T{0.5}) {
    for (int64_t i = 0; i < count; ++i) y[i] = x[i] / std::pow(bias + factor * y[i], power);
    return;
  }
  row::each<T>(count, [=](auto d, int64_t i) HWY_ATTR {
    const auto root = hn::Sqrt(hn::MulAdd(hn::LoadU(d, y + i), hn::Set(d, factor), hn::Set(d, bias)));
    hn::StoreU(hn::LoadU(d, x + i) / (power == T{0.5} ? root : root * hn::Sqrt(root)), d, y + i);
  });
}

LOCKSTEP_BOTH_TYPES(moments);
LOCKSTEP_BOTH_TYPES(rescale);
LOCKSTEP_BOTH_TYPES(rescale_each);
LOCKSTEP_BOTH_TYPES(add_scaled);
LOCKSTEP_BOTH_TYPES(multiply_add);
LOCKSTEP_BOTH_TYPES(rotate_pairs);
LOCKSTEP_BOTH_TYPES(divide_by_power);

}  // namespace
}  // namespace lockstep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::simd {

LOCKSTEP_EXPORT_BOTH(moments);
LOCKSTEP_EXPORT_BOTH(rescale);
LOCKSTEP_EXPORT_BOTH(rescale_each);
LOCKSTEP_EXPORT_BOTH(add_scaled);
LOCKSTEP_EXPORT_BOTH(multiply_add);
LOCKSTEP_EXPORT_BOTH(rotate_pairs);
LOCKSTEP_EXPORT_BOTH(divide_by_power);

template <class T>
Moments<T> moments(const T* x, int64_t count, bool centred) {
  LOCKSTEP_DISPATCH(moments, x, count, centred)
}
template Moments<float> moments(const float*, int64_t, bool);
template Moments<double> moments(const double*, int64_t, bool);

template <class T>
void rescale(const T* x, int64_t count, T mean, T factor, T shift, T* y) {
  LOCKSTEP_DISPATCH(rescale, x, count, mean, factor, shift, y)
}
template void rescale(const float*, int64_t, float, float, float, float*);
template void rescale(const double*, int64_t, double, double, double, double*);

template <class T>
void rescale_each(const T* x, int64_t count, T mean, T factor, const T* scale, const T* shift, T* y) {
  LOCKSTEP_DISPATCH(rescale_each, x, count, mean, factor, scale, shift, y)
}
template void rescale_each(const float*, int64_t, float, float, const float*, const float*, float*);
template void rescale_each(const double*, int64_t, double, double, const double*, const double*, double*);

template <class T>
void add_scaled(const T* x, int64_t count, T factor, const T* base, T* y) {
  LOCKSTEP_DISPATCH(add_scaled, x, count, factor, base, y)
}
template void add_scaled(const float*, int64_t, float, const float*, float*);
template void add_scaled(const double*, int64_t, double, const double*, double*);

template <class T>
void multiply_add(const T* a, const T* b, const T* c, int64_t count, T* y) {
  LOCKSTEP_DISPATCH(multiply_add, a, b, c, count, y)
}
template void multiply_add(const float*, const float*, const float*, int64_t, float*);
template void multiply_add(const double*, const double*, const double*, int64_t, double*);

template <class T>
void rotate_pairs(const T* cos, const T* sin, int64_t count, T* a, T* b) {
  LOCKSTEP_DISPATCH(rotate_pairs, cos, sin, count, a, b)
}
template void rotate_pairs(const float*, const float*, int64_t, float*, float*);
template void rotate_pairs(const double*, const double*, int64_t, double*, double*);

template <class T>
void divide_by_power(const T* x, int64_t count, T bias, T factor, T power, T* y) {
  LOCKSTEP_DISPATCH(divide_by_power, x, count, bias, factor, power, y)
}
template void divide_by_power(const float*, int64_t, float, float, float, float*);
template void divide_by_power(const double*, int64_t, double, double, double, double*);

}  // namespace lockstep::simd
#endif
