#pragma once

#include <cstdint>
#include <span>

#include "core/dtype.h"
#include "core/random.h"

namespace lockstep {

// The arithmetic of a plain, honest implementation, which shows what rounding does to the very data at hand.
//
// An error rule spells out the textbook algorithm in doubles, and passes each step through one of these functions. The
// judge tries several witnesses: they sum in different orders, and some model a named cause.
class Witness {
 public:
  struct Style {
    DType precision = DType::Float32;
    int lanes = 1;  // Interleaved partial sums.
    bool one_pass_variance = false;
    // Other than 0, each rounding error is drawn at random with this seed. A handful of elements is too few to show
    // what rounding can do, since the witness may be lucky on all of them.
    uint64_t dither = 0;
  };
  explicit Witness(const Style& style);

  // The result of one IEEE operation: w(a * b).
  double operator()(double exact) { return round_to(style_.precision, style_.dither != 0 ? dithered(exact) : exact); }
  // The result of a library function such as exp, log or pow, which may be an ulp or so off.
  double function(double exact);
  // The result of a sigmoid, a tanh or their kin, whose error is absolute near zero.
  double activation(double exact);

  // Rounds each term, and adds them up.
  double sum(std::span<const double> terms);
  double dot(const double* a, int64_t a_stride, const double* b, int64_t b_stride, int64_t count);

  struct Moments {
    double mean;
    double variance;
  };
  Moments moments(std::span<const double> values);

 private:
  double dithered(double exact);
  template <class Term>
  double accumulate(int64_t count, const Term& term);

  Style style_;
  double unit_;
  Random random_;
};

}  // namespace lockstep
