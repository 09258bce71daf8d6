#include "ops/reduce/exponentials.h"

#include <cmath>

#include "ops/call.h"
#include "ops/lazy.h"
#include "ops/math/library.h"

namespace lockstep {

template <class T>
void softmax_lines(simd::SoftmaxKind kind, const T* x, const Lines& lines, T* y) {
  constexpr int64_t kCost = 4;
  const bool reduces = kind == simd::SoftmaxKind::LogSumExp;
  if (lines.length == 0 && !reduces) return;
  if (lines.inner == 1) {
    parallel_for(lines.outer, grain_for(kCost * lines.length), [&](int64_t begin, int64_t end) {
      const int64_t first = begin * lines.length;
      simd::softmax_rows(kind, x + first, end - begin, lines.length, y + (reduces ? begin : first));
    });
    return;
  }
  lines.for_each_block(kCost, [&](int64_t line, int64_t columns) {
    const int64_t first = lines.first(line);
    simd::softmax_columns(kind, x + first, lines.length, lines.inner, columns, y + (reduces ? line : first));
  });
}
template void softmax_lines(simd::SoftmaxKind, const float*, const Lines&, float*);
template void softmax_lines(simd::SoftmaxKind, const double*, const Lines&, double*);

void witness_softmax(Witness& w, simd::SoftmaxKind kind, std::span<double> values) {
  if (values.empty()) return;
  const double largest = *std::max_element(values.begin(), values.end());
  std::vector<double> powers;
  for (double& value : values) {
    value = w(value - largest);
    powers.push_back(w.function(std::exp(value)));
  }
  const double total = w.sum(powers);
  const double log_total = w.function(std::log(total));
  for (size_t j = 0; j < values.size(); ++j) {
    values[j] = w(kind == simd::SoftmaxKind::Softmax ? powers[j] / total : values[j] - log_total);
  }
}

Rule softmax_rule(const Call& call, size_t output, simd::SoftmaxKind kind, const Lines& lines, Scores scores) {
  if (!scores) {
    scores = [&call, lines](int64_t line, Witness& /*w*/, std::span<double> out) {
      const double* x = call.data<double>(0) + lines.first(line);
      for (int64_t j = 0; j < lines.length; ++j) out[j] = x[j * lines.inner];
    };
  }
  const auto witness = [=](int64_t line, Witness& w, std::span<double> out) {
    scores(line, w, out);
    witness_softmax(w, kind, out);
  };
  const auto result = [&call, output](int64_t element) { return call.result(output).data<double>()[element]; };
  struct Largest {
    double score, result;
  };
  const Lazy<std::vector<Largest>> rows([=] {
    std::vector<Largest> all;
    std::vector<double> values(lines.length);
    Witness exact({.precision = DType::Float64});
    for (int64_t line = 0; line < lines.count(); ++line) {
      scores(line, exact, values);
      const auto top = std::max_element(values.begin(), values.end());
      all.push_back({*top, result(lines.rows().element(line, top - values.begin()))});
    }
    return all;
  });
  const auto largest = [rows, lines](int64_t element) { return rows.get()[lines.rows().row_of(element)]; };
  const bool logarithm = kind == simd::SoftmaxKind::LogSoftmax;

  Rule rule = Rule::by_rows(lines.rows(), witness).unless([=](int64_t element, double got) {
    const bool possible = !std::isfinite(got) || (logarithm ? got <= 0 : got >= 0 && got <= 1);
    return possible && std::isinf(largest(element).score)
               ? Ruling::unspecified("the softmax of a row whose largest score is infinite is undefined")
               : Ruling::wrong();
  });
  // In x - log(sum(exp(x))) the second term is rounded once or twice at the size of the largest score, and that is the
  // relative error of a softmax. Past 2^-10 the result would be worse than float16's.
  const auto rounded_sum = [=, u = unit_roundoff(call.type())](int64_t element) {
    const double shift = std::fmin(2 * u * std::fabs(largest(element).score), 0x1p-10);
    return std::isfinite(result(element)) ? shift * (logarithm ? 1 : result(element)) : 0;
  };
  rule = std::move(rule).or_approximated(
      {"a log-sum-exp that is rounded at the size of the row's largest score", rounded_sum});
  if (call.type() != DType::Float32) return rule;
  // The largest exponential is 1, so an error in any of them, or in their sum, is a share of the largest probability.
  // A LogSoftmax has the errors of the sum and of its logarithm, which is minus the largest result.
  const auto library = [=](int64_t element) {
    const double top = largest(element).result;
    return std::isfinite(top) ? 2 * kLibraryError * (logarithm ? std::fmax(1, -top) : top) : 0;
  };
  return std::move(rule).or_approximated({kLibraryApproximation, library});
}

LogSumExp LogSumExp::of(std::span<const double> values) {
  const double largest = *std::max_element(values.begin(), values.end());
  if (std::isinf(largest)) return {largest, 0};
  double total = 0;
  for (const double value : values) total += std::exp(value - largest);
  return {largest, std::log(total)};
}

double log_sum_allowance(std::span<const double> values, DType type) {
  const LogSumExp exact = LogSumExp::of(values);
  if (!std::isfinite(exact.largest + exact.rest)) return 0;
  std::vector<double> powers;
  for (const double value : values) powers.push_back(std::exp(value - exact.largest));
  // The relative error of a sum becomes the absolute error of its logarithm. As for any sum, allow 8 times that of a
  // witness, and no less than 8u.
  const DType precision = type == DType::Float64 ? type : DType::Float32;
  double error = unit_roundoff(type);
  for (const uint64_t dither : {0, 1, 2}) {
    Witness w({.precision = precision, .dither = dither});
    error = std::max(error, std::fabs(std::log(w.sum(powers)) - exact.rest));
  }
  return 8 * error;
}

}  // namespace lockstep
