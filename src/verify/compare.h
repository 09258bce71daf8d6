// Element by element: a runtime's tensor against the oracle's.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <vector>

#include "core/function_ref.h"
#include "core/value.h"
#include "verify/account.h"

namespace lockstep {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// How far `got` is from `right`, in a type whose largest value is `highest`. NaN equals NaN, and an infinity is as far
// from a finite value as that is from overflowing.
inline double distance(double got, double right, double highest) {
  const double error = std::fabs(got - right);
  if (error < kInfinity) return error;
  if (got == right || (std::isnan(got) && std::isnan(right))) return 0;
  const bool overflowed = std::isinf(got) && std::isfinite(right) && (got > 0) == (right > 0);
  return overflowed ? std::max(0.0, highest - std::fabs(right)) : kInfinity;
}

// Two tensors of one shape and declared type.
class Comparison {
 public:
  Comparison(const Tensor& got, const Tensor& right);

  int64_t size() const { return got_.size(); }
  DType type() const { return right_.declared(); }
  // NaN for what is no real number.
  double got(int64_t i) const { return single_ != nullptr ? single_[i] : wide_ != nullptr ? wide_[i] : kNaN; }
  double right(int64_t i) const { return rights_ != nullptr ? rights_[i] : kNaN; }
  std::span<const double> rights() const { return right_numbers_.span<double>(); }
  // Outside the float types, any difference is infinite.
  double error(int64_t i) const {
    return floats_ ? distance(got(i), rights_[i], highest_) : differs(i) ? kInfinity : 0;
  }

  // Of `count` floats from `begin` on, how many leading ones are equal or have 0 < error² <= share·limit.
  int64_t count_inside(int64_t begin, int64_t count, const double* limits, double share) const;

  // The evidence for the elements in `out`, which exceed their bounds. It leaves the account to the caller.
  Judgement evidence(const std::vector<int64_t>& out, FunctionRef<double(int64_t)> bound) const;

 private:
  static constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
  bool differs(int64_t i) const { return small_integers_ ? got(i) != rights_[i] : differs_in_bytes(i); }
  bool differs_in_bytes(int64_t i) const;

  Tensor got_, right_, got_numbers_, right_numbers_;
  const float* single_ = nullptr;
  const double* wide_ = nullptr;
  const double* rights_ = nullptr;
  bool floats_;
  bool small_integers_;  // Doubles hold them exactly.
  double highest_ = 0;
};

// The largest finite magnitude in a tensor of numbers.
double largest_magnitude(const Tensor& tensor);
// A typical one, which neither a mask's huge values nor a Relu's zeros move.
double typical_magnitude(const Tensor& tensor);
bool all_finite(const Tensor& tensor);

// A wrong judgement if the two differ in kind, type, shape or length; the items of a sequence are not looked at.
std::optional<Judgement> mismatch_in_form(const Value& got, const Value& right);

// Judges each pair of tensors in two values, in order, and returns the gravest with the account of all. Maps are paired
// by key.
Judgement judge_tensors(const Value& got, const Value& right,
                        FunctionRef<Judgement(const Tensor&, const Tensor&)> judge);

// How many elements the tensors in a value have.
int64_t count_elements(const Value& value);

// At most `count` numbers, evenly spread over [0, size).
std::vector<int64_t> evenly_spaced(int64_t size, int64_t count);

// Visits the tensors in a value, in the same order.
void for_each_tensor(const Value& value, FunctionRef<void(const Tensor&)> visit);

}  // namespace lockstep
