// The discrete Fourier transform, in O(n log n) for every length.
#pragma once

#include <complex>
#include <cstdint>
#include <memory>
#include <vector>

namespace lockstep::simd {

// exp(-2 pi i k / n) for 0 <= k < n. It is exact on the axes.
std::complex<double> root_of_unity(int64_t k, int64_t n);

// Complex numbers, with their parts in separate arrays.
struct Planes {
  double* re;
  double* im;

  // Transforming with the parts exchanged gives the inverse transform, times n.
  Planes exchanged() const { return {im, re}; }
};

// A plan for forward transforms of one length, which must be positive. Several threads may use it at once.
class Fft {
 public:
  explicit Fft(int64_t length);

  int64_t length() const { return length_; }
  // The doubles of scratch space that one signal needs.
  int64_t scratch_size() const;
  // Transforms `count` signals in place. Sample t of signal s is at t * count + s, so that vectors run across signals.
  // A signal's result does not depend on `count`.
  void transform(Planes data, int64_t count, double* scratch) const;

 private:
  void transform_by_factors(Planes data, int64_t count, double* scratch) const;
  void transform_by_convolution(Planes data, int64_t count, double* scratch) const;

  int64_t length_;
  std::vector<int> radices_;
  std::vector<std::complex<double>> roots_;
  // Only for a length with a large prime factor.
  std::unique_ptr<Fft> padded_;
  std::vector<std::complex<double>> chirp_, filter_;
};

}  // namespace lockstep::simd
