// The passes over whole tensors that a check makes: adding noise, and screening errors.
#pragma once

#include <cstdint>

namespace lockstep::simd {

// An element's σ is relative·max(|y|, floor), plus `unit` times its entry in `sizes`, if those are given.
struct NoiseShape {
  double relative = 0;
  double floor = 0;
  double unit = 0;
  bool keeps_sign = false;       // Zero stays zero, and nothing crosses it.
  bool spares_float32s = false;  // What float32 holds exactly is left alone.
};

// y += σ·normal, wherever that is finite.
template <class T>
void add_noise(double* y, int64_t count, const float* normal, const T* sizes, const NoiseShape& shape);

// How many leading elements are equal, or have 0 < (got - right)² <= share·limit with a finite limit.
template <class T>
int64_t count_inside(const T* got, const double* right, const double* limits, int64_t count, double share);

// The sum of (error / size)², where size = |right| + floor. NaN unless each element is equal or has a finite size
// and an error of at most share·size. It may be NaN too if `count` is no multiple of 64.
double relative_squares(const float* got, const float* right, int64_t count, float floor, float share);

// The largest finite magnitude, and whether all the values are finite.
struct Magnitude {
  double largest = 0;
  bool finite = true;
};
template <class T>
Magnitude magnitude(const T* x, int64_t count);

}  // namespace lockstep::simd
