// The passes that norms, gates and rotations are made of, for float and double. None uses threads, and y may be any of
// the inputs.
#pragma once

#include <cstdint>

namespace lockstep::simd {

template <class T>
struct Moments {
  T mean;
  T variance;
};

// The variance is that of the population, summed about the mean so that an offset in the data costs no accuracy.
// Unless `centred`, the mean is taken as zero, and the variance is thus the mean square.
template <class T>
Moments<T> moments(const T* x, int64_t count, bool centred);

// y = (x - mean) * factor + shift.
template <class T>
void rescale(const T* x, int64_t count, T mean, T factor, T shift, T* y);

// y[i] = (x[i] - mean) * factor * scale[i] + shift[i]. `shift` may be null.
template <class T>
void rescale_each(const T* x, int64_t count, T mean, T factor, const T* scale, const T* shift, T* y);

// y[i] = x[i] * factor + base[i].
template <class T>
void add_scaled(const T* x, int64_t count, T factor, const T* base, T* y);

// y[i] = a[i] * b[i] + c[i]. `c` may be null.
template <class T>
void multiply_add(const T* a, const T* b, const T* c, int64_t count, T* y);

// Turns each pair (a[i], b[i]) by an angle, in place.
template <class T>
void rotate_pairs(const T* cos, const T* sin, int64_t count, T* a, T* b);

// y[i] = x[i] / (bias + factor * y[i]) ^ power. Here y may not be x.
template <class T>
void divide_by_power(const T* x, int64_t count, T bias, T factor, T power, T* y);

}  // namespace lockstep::simd
