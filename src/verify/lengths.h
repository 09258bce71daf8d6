// A result whose length changes when a step jumps, as that of NonZero or NonMaxSuppression does.
#pragma once

#include <vector>

#include "verify/compare.h"

namespace lockstep {

// No element keeps its place then. So this judges the length, the values that all the readings share, and their order.
class VaryingLength {
 public:
  // `readings` are the results of noisy runs, and `tolerance` is how far rounding alone moves a value.
  VaryingLength(const Tensor& right, const std::vector<Tensor>& readings, double tolerance);

  Judgement judge(const Tensor& got) const;

 private:
  std::vector<int64_t> match(const std::vector<double>& values, const std::vector<double>& among) const;

  Tensor right_;
  double tolerance_;
  std::vector<double> exact_;
  std::vector<bool> shared_;          // For each exact value, whether every reading has it.
  std::vector<double> novel_;         // The values that only the readings have.
  std::vector<int64_t> most_change_;  // For each axis.
  int64_t most_descents_ = 0;
  bool rank_varies_ = false;
};

}  // namespace lockstep
