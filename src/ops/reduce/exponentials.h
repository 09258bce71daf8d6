// What softmax, log-sum-exp and the operators built on them have in common.
#pragma once

#include <span>

#include "ops/reduce/groups.h"
#include "simd/softmax.h"

namespace lockstep {

// Along every line, in parallel.
template <class T>
void softmax_lines(simd::SoftmaxKind kind, const T* x, const Lines& lines, T* y);

// The stable Softmax or LogSoftmax of `values`, in place, as the witness would compute it.
void witness_softmax(Witness& w, simd::SoftmaxKind kind, std::span<double> values);

// The scores of one line, as the witness would come by them.
using Scores = std::function<void(int64_t line, Witness& w, std::span<double> scores)>;

// The rule for an output that is the Softmax or LogSoftmax of some scores, by default those in input 0.
Rule softmax_rule(const Call& call, size_t output, simd::SoftmaxKind kind, const Lines& lines, Scores scores = nullptr);

// log(sum(exp(x))) as the two parts that a stable implementation adds.
struct LogSumExp {
  double largest;
  double rest;
  // `values` must not be empty.
  static LogSumExp of(std::span<const double> values);
};

// The absolute error that `rest` may inherit from the sum of the exponentials, in a node of the given type.
double log_sum_allowance(std::span<const double> values, DType type);

}  // namespace lockstep
