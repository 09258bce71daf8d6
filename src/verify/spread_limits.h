// The bounds that a tensor's spread gives, with every margin in them.
#pragma once

#include "verify/spread.h"

namespace lockstep {

// Signed, and infinite where only one of the two is finite. Text is 1 apart.
inline double deviation(const Comparison& values, int64_t i) {
  const double error = values.error(i);
  if (error == 0) return 0;
  const double difference = values.got(i) - values.right(i);
  if (is_float(values.type())) return std::isfinite(difference) ? difference : kInfinity;
  return std::fabs(difference) >= 1 ? difference : 1;
}

// The bounds that the runs so far give.
class Spread::Limits {
 public:
  // ONNX Runtime's real errors reach 2.5 times the largest spread in their tensor, and optimiser bugs start at 320.
  static constexpr double kTensorMargin = 10;
  // So that one large value cannot hide the rest. Real errors reach 10 times an element's own σ, estimated from 4 runs.
  static constexpr double kElementMargin = 50;
  static constexpr double kLastRounding = 4;  // In units of u times the element.
  // Of the root mean square of the errors, each over its σ. A 16-bit result is rounded once, as its noise says, and one
  // number that all the errors follow stays within 4 σ. A wider one may also carry a library function's few ulp.
  static constexpr double kCoarseMeanMargin = 5;
  static constexpr double kFineMeanMargin = 12;

  // The largest jump of all elements and runs is an extreme already. One element's, in a few runs, may be a tenth of
  // it.
  static constexpr double kLargestJumpMargin = 3;
  static constexpr double kOwnJumpMargin = 12;
  // Against the most that any run shows. On the int8 MiniLM, honest runs come as far as the noisy ones in root mean
  // square, and no further. A signed sum may cancel in every run of a few, so it needs more.
  static constexpr double kRootMeanSquareMargin = 2.5;
  static constexpr double kSignedSumMargin = 4;
  static constexpr double kCountMargin = 1.5;
  static constexpr double kSigmas = 3;      // For counts and sums of independent errors.
  static constexpr int kRunsToCountOn = 4;  // Of the first four, every element at an edge jumps in two or more.

  Limits(const Spread& spread, const Comparison& values);

  double rounding(double right) const {
    return unit_ > 0 && std::isfinite(right) ? kLastRounding * unit_ * (std::fabs(right) + tiny_) : 0;
  }
  double sigma(int64_t i) const {
    const double squares = spread_.squares_.empty() ? 0 : spread_.squares_[i] / runs();
    return std::max(typical_, std::sqrt(squares + (spread_.own_squares_.empty() ? 0 : spread_.own_squares_[i])));
  }
  double largest() const { return kTensorMargin * largest_; }
  double least() const { return std::min(largest(), kElementMargin * typical_); }
  double smooth(int64_t i) const { return std::min(largest(), kElementMargin * sigma(i)) + rounding(values_.right(i)); }
  // The unit of an element's error in the test of the whole tensor.
  double scale(int64_t i) const { return sigma(i) + rounding(values_.right(i)) / kLastRounding; }
  double mean_margin() const { return size_of(values_.type()) <= 2 ? kCoarseMeanMargin : kFineMeanMargin; }

  double largest_jump() const { return kLargestJumpMargin * largest_jump_; }
  // For an element that the runs have moved or, with `as_if_moved`, that another might.
  double jump(int64_t i, bool as_if_moved = false) const {
    if (spread_.moves_.empty()) return 0;
    const double typical = as_if_moved || spread_.moves_[i] > 0 ? typical_jump_ : 0;
    return std::min(largest_jump(), kOwnJumpMargin * std::max(own_jump(i), typical));
  }
  // The furthest that a run with jumps has moved the element that way.
  double jump_towards(int64_t i, double deviation) const {
    return deviation < 0 ? -spread_.lowest_[i] : spread_.highest_[i];
  }
  // A label must be one that a run gave, and so must a number that few edges reach. If the runs gave three or more,
  // they may not have shown all.
  bool allows_jump(int64_t i, double deviation) const {
    if (spread_.moves_.empty()) return false;
    if (spread_.ordinal_ && (!spread_.few_edges_ || spread_.moves_[i] == 0)) return std::fabs(deviation) <= jump(i);
    const double low = spread_.lowest_[i];
    const double high = spread_.highest_[i];
    const double noise = smooth(i) + rounding(deviation);
    if (!spread_.has(i, kManyValues)) return std::min(std::fabs(deviation - low), std::fabs(deviation - high)) <= noise;
    return deviation >= low - (high - low) - noise && deviation <= high + (high - low) + noise;
  }

  // After a cascade of steps each run moves elements that no other does. Another run will move about as many (Good and
  // Turing's estimate of the unseen).
  double most_newcomers() const {
    if (spread_.jump_runs_ < kRunsToCountOn) return 0;
    const double expected = static_cast<double>(moved_once_) / spread_.jump_runs_;
    return std::floor(kSigmas * (expected + (spread_.ordinal_ ? std::sqrt(expected) : 0)));
  }
  double most_moved() const { return kCountMargin * spread_.most_.count + kSigmas * std::sqrt(spread_.most_.count); }
  double most_norm() const {
    const Moments& most = spread_.most_;
    return (kRootMeanSquareMargin + 1 / std::sqrt(std::max(1.0, most.count))) * std::sqrt(most.squares);
  }
  double most_sum() const { return kSignedSumMargin * spread_.most_.sum + kSigmas * std::sqrt(spread_.most_.squares); }
  double most_gain() const {
    return kSignedSumMargin * spread_.most_.gain + kSigmas * std::sqrt(spread_.most_.gain_squares);
  }

 private:
  double runs() const { return std::max(spread_.smooth_runs_, 1); }
  double own_jump(int64_t i) const { return std::max(-spread_.lowest_[i], spread_.highest_[i]); }

  const Spread& spread_;
  const Comparison& values_;
  double unit_, tiny_;
  double typical_ = 0, largest_ = 0, typical_jump_ = 0, largest_jump_ = 0;
  int64_t moved_once_ = 0;
};

}  // namespace lockstep
