#include "ops/ml/scores.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "ops/math/elementwise.h"
#include "ops/ml/attributes.h"

namespace lockstep::ml {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double normal_density(double z) { return std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi); }

// The quantile of the standard normal distribution.
double probit(double p) {
  if (!(p >= 0 && p <= 1)) return std::numeric_limits<double>::quiet_NaN();
  if (p > 0.5) return -probit(1 - p);
  if (p == 0) return -kInfinity;
  if (p == 0.5) return 0;
  // A start within 3e-3 (Abramowitz and Stegun, 26.2.22). Each of Halley's steps then triples the correct digits.
  const double t = std::sqrt(-2 * std::log(p));
  double z = (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t)) - t;
  for (int step = 0; step < 3; ++step) {
    const double newton = (std::erfc(-z / std::numbers::sqrt2) / 2 - p) / normal_density(z);
    z -= newton / (1 + z * newton / 2);
  }
  return z;
}

// Half the square of Winitzki's closed form for the same, which keeps about three digits.
double half_square_of_approximate_probit(double p) {
  constexpr double kA = 0.147;
  const double log = std::log(4 * p * (1 - p));
  const double middle = 2 / (std::numbers::pi * kA) + log / 2;
  return std::sqrt(middle * middle - log / kA) - middle;
}

// With `keep_zeros`, a score of zero takes no part, and stays zero. `round` and `exp` let a witness take the same
// steps.
template <class Round, class Exp>
void softmax(std::span<double> row, bool keep_zeros, const Round& round, const Exp& exp) {
  double largest = -kInfinity;
  for (const double x : row) largest = keep_zeros && x == 0 ? largest : std::max(largest, x);
  double total = 0;
  for (double& x : row) {
    x = keep_zeros && x == 0 ? 0 : exp(round(x - largest));
    total = round(total + x);
  }
  if (total == 0) return;
  for (double& x : row) x = round(x / total);
}

Rule logistic_rule(const RawScores& raw, double u) {
  const auto slope = [raw](int64_t element) {
    const double x = raw.value(element);
    return logistic(x) * logistic(-x);
  };
  // The floor is that of any sigmoid: 1 - logistic(-x) is honest, and has an absolute error.
  return Rule::sum(raw.terms).then(logistic, slope).plus([raw, slope, u](int64_t element) {
    return 4 * u + (raw.slack ? slope(element) * raw.slack(element) : 0);
  });
}

Rule probit_rule(const RawScores& raw, double u) {
  const auto slope = [raw](int64_t element) {
    const double density = normal_density(probit(raw.value(element)));
    return density > 0 ? 1 / density : 0;
  };
  // By way of the inverse error function the argument is 2p - 1, whose rounding moves p by up to u.
  const auto extra = [raw, slope, u](int64_t element) {
    return slope(element) * (u + (raw.slack ? raw.slack(element) : 0));
  };
  return Rule::sum(raw.terms).then(probit, slope).plus(extra).unless([raw, slope, u](int64_t element, double got) {
    const double p = raw.value(element);
    const double bound = raw.bound(element, u) + u;
    if (!(p > bound && p < 1 - bound)) return Ruling::unspecified("PROBIT is defined only between 0 and 1");
    // The closed form subtracts two numbers near 4.3 before its last root, so its square has the absolute error.
    const double square = half_square_of_approximate_probit(p);
    // With its three digits it has no use for more than float32, whatever the node's type.
    const double single = std::max(u, unit_roundoff(DType::Float32));
    const double allowed = 32 * single * (1 + square) + std::fabs(got) * slope(element) * (bound + single);
    const bool explained = std::fabs(got * got / 2 - square) <= allowed && (got * (p - 0.5) >= 0 || square <= allowed);
    return explained ? Ruling::imprecise("PROBIT uses Winitzki's approximation") : Ruling::wrong();
  });
}

Rule softmax_rule(const RawScores& raw, bool keep_zeros, double u) {
  Rule rule = Rule::by_rows({raw.columns}, [raw, keep_zeros](int64_t row, Witness& w, std::span<double> out) {
    std::vector<double> terms;
    for (int64_t j = 0; j < raw.columns; ++j) {
      terms.clear();
      raw.terms(row * raw.columns + j, terms);
      out[j] = keep_zeros && std::accumulate(terms.begin(), terms.end(), 0.0) == 0 ? 0 : w.sum(terms);
    }
    softmax(
        out, keep_zeros, [&w](double x) { return w(x); }, [&w](double x) { return w.function(std::exp(x)); });
  });
  if (raw.slack) {
    // Scores that each move by at most d move a probability p by at most 2 p (1 - p) d, which is at most d / 2.
    rule = std::move(rule).plus([raw](int64_t element) {
      const int64_t first = element - element % raw.columns;
      double most = 0;
      for (int64_t j = 0; j < raw.columns; ++j) most = std::max(most, raw.slack(first + j));
      return most / 2;
    });
  }
  if (!keep_zeros) return rule;
  return std::move(rule).unless([raw, u](int64_t element, double got) {
    if (got < 0 || got > 1) return Ruling::wrong();
    const int64_t first = element - element % raw.columns;
    bool all_zero = true;
    for (int64_t i = first; i < first + raw.columns; ++i) {
      // Runtimes take a score within about float32's epsilon for zero.
      const double size = std::fabs(raw.value(i));
      const double bound = raw.bound(i, u);
      if (size + bound > 0 && size <= bound + 0x1p-23) {
        return Ruling::unspecified("SOFTMAX_ZERO does not say how small a score counts as zero");
      }
      all_zero = all_zero && size == 0;
    }
    return all_zero ? Ruling::unspecified("SOFTMAX_ZERO is not defined where every score is zero") : Ruling::wrong();
  });
}

Rule transformed_rule(const RawScores& raw, Transform transform, double u) {
  switch (transform) {
    case Transform::None: return raw.slack ? Rule::sum(raw.terms).plus(raw.slack) : Rule::sum(raw.terms);
    case Transform::Logistic: return logistic_rule(raw, u);
    case Transform::Probit: return probit_rule(raw, u);
    default: return softmax_rule(raw, transform == Transform::SoftmaxZero, u);
  }
}

bool same_label(const Tensor& a, int64_t i, const Tensor& b, int64_t j) {
  if (a.dtype() == DType::String) return a.data<std::string>()[i] == b.data<std::string>()[j];
  return a.data<int64_t>()[i] == b.data<int64_t>()[j];
}

}  // namespace

double logistic(double x) { return x >= 0 ? 1 / (1 + std::exp(-x)) : std::exp(x) / (1 + std::exp(x)); }

Transform transform_of(const Node& node) {
  return node.choice<Transform>("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
}

void apply(Transform transform, double* scores, int64_t rows, int64_t columns) {
  if (transform == Transform::None || columns == 0) return;
  parallel_for(rows, grain_for(columns * 16), [&](int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; ++r) {
      const std::span row(scores + r * columns, columns);
      if (transform == Transform::Logistic || transform == Transform::Probit) {
        for (double& x : row) x = transform == Transform::Logistic ? logistic(x) : probit(x);
      } else {
        softmax(row, transform == Transform::SoftmaxZero, std::identity(), [](double x) { return std::exp(x); });
      }
    }
  });
}

Tensor class_labels(const Node& node, std::string_view integer_attribute) {
  Tensor labels = one_list_of(node, {integer_attribute, "classlabels_strings"});
  if (labels.size() == 0) fail("there are no class labels");
  if (labels.dtype() != DType::Int64 && labels.dtype() != DType::String) fail("the labels are {}", labels.dtype());
  return labels;
}

Tensor label_rows(const Tensor& labels, int64_t rows, FunctionRef<int64_t(int64_t)> choose) {
  Tensor result(labels.dtype(), {rows});
  const auto fill = [&]<class T>(const T* from) {
    T* to = result.data<T>();
    for (int64_t r = 0; r < rows; ++r) to[r] = from[choose(r)];
  };
  labels.dtype() == DType::String ? fill(labels.data<std::string>()) : fill(labels.data<int64_t>());
  return result;
}

int64_t top_class(const double* scores, int64_t columns) { return std::max_element(scores, scores + columns) - scores; }

double RawScores::value(int64_t element) const {
  std::vector<double> list;
  terms(element, list);
  return std::accumulate(list.begin(), list.end(), 0.0);
}

double RawScores::bound(int64_t element, double u) const {
  std::vector<double> list;
  terms(element, list);
  return sum_bound(list, u) + (slack ? slack(element) : 0);
}

double sum_bound(std::span<const double> terms, double u) {
  // Each term and each partial sum rounds by at most u times its size. Those errors add up like a random walk, whose
  // standard deviation is under 0.6 u times the root of the squares; the bound is more than six of them.
  double partial = 0;
  double squares = 0;
  for (const double term : terms) {
    partial += term;
    squares += term * term + partial * partial;
  }
  return 4 * u * std::sqrt(squares);
}

void spread_over_two(double* scores, int64_t rows, double total) {
  for (int64_t r = rows; r-- > 0;) {
    const double second = scores[r];
    scores[2 * r] = total - second;
    scores[2 * r + 1] = second;
  }
}

RawScores spread_over_two(RawScores one, double total) {
  one.columns = 2;
  one.terms = [second = one.terms, total](int64_t element, std::vector<double>& terms) {
    const size_t first = terms.size();
    second(element / 2, terms);
    if (element % 2 == 1) return;
    for (size_t i = first; i < terms.size(); ++i) terms[i] = -terms[i];
    terms.push_back(total);
  };
  if (one.slack) one.slack = [second = one.slack](int64_t element) { return second(element / 2); };
  return one;
}

Rule score_rule(const RawScores& raw, Transform transform, DType type) {
  Rule rule = transformed_rule(raw, transform, unit_roundoff(type));
  if (!raw.left_open) return rule;
  return std::move(rule).unless([raw](int64_t element, double) {
    const char* reason = raw.left_open(element / raw.columns);
    return reason != nullptr ? Ruling::unspecified(reason) : Ruling::wrong();
  });
}

Rule::Excuse one_score_is_open(const RawScores& pair, Transform transform) {
  return [pair, transform](int64_t element, double got) {
    const int64_t second = element | 1;
    const double score = pair.value(second);
    const double u = unit_roundoff(DType::Float32);
    const auto near = [&](double value) {
      // No transform but PROBIT more than doubles an error in the score.
      return std::fabs(got - value) <= 2 * pair.bound(second, u) + 16 * u * std::fmax(1, std::fabs(value)) ||
             got == value || (std::isnan(got) && std::isnan(value));
    };
    // The other class gets its negative, its complement or 0. The transform comes before that, after it or not at all.
    bool fits = false;
    for (const double other : {-score, 1 - score, 0.0}) {
      double scores[] = {other, score};
      fits |= near(other) || near(score);
      apply(transform, scores, 1, 2);
      fits |= near(scores[0]) || near(scores[1]) || near(1 - scores[1]) || near(-scores[1]);
    }
    // A PROBIT may be approximated, and is not defined for most of these.
    return fits || transform == Transform::Probit ? Ruling::unspecified(kOneScore) : Ruling::wrong();
  };
}

Rule label_rule(const Call& call, const Tensor& labels, std::function<Ruling(int64_t, int64_t)> ruling) {
  if (labels.dtype() != DType::String) {
    return Rule::equal().unless([&call, labels, ruling = std::move(ruling)](int64_t row, double got) {
      Ruling best = Ruling::wrong(fmt::format("row {} has the label {}, but its scores call for {}", row, got,
                                              format_element(call.result(0), row)));
      for (int64_t c = 0; c < labels.size(); ++c) {
        if (element_at(labels, c) != got) continue;
        if (Ruling answer = ruling(row, c); answer.kind < best.kind) best = std::move(answer);
      }
      return best;
    });
  }
  return Rule::custom([&call, labels, ruling = std::move(ruling)](const Tensor& got) {
    const Tensor& exact = call.result(0);
    if (got.dtype() != exact.dtype() || got.shape() != exact.shape()) {
      return Ruling::wrong(fmt::format("the labels are {}, not {}", describe(got), describe(exact)));
    }
    Ruling worst = Ruling::ok();
    for (int64_t row = 0; row < got.size(); ++row) {
      if (same_label(got, row, exact, row)) continue;
      Ruling best = Ruling::wrong();
      for (int64_t c = 0; c < labels.size(); ++c) {
        if (!same_label(got, row, labels, c)) continue;
        if (Ruling answer = ruling(row, c); answer.kind < best.kind) best = std::move(answer);
      }
      if (best.kind == Ruling::Kind::Wrong) {
        return Ruling::wrong(fmt::format("row {} has the label {}, but its scores call for {}", row,
                                         format_element(got, row), format_element(exact, row)));
      }
      if (best.kind > worst.kind) worst = std::move(best);
    }
    return worst;
  });
}

Rule top_class_rule(const Call& call, const Tensor& labels, const RawScores& raw, Transform transform) {
  return label_rule(call, labels, [raw, transform](int64_t row, int64_t chosen) {
    const double u = unit_roundoff(DType::Float32);
    const int64_t first = row * raw.columns;
    std::vector<double> scores(raw.columns);
    for (int64_t j = 0; j < raw.columns; ++j) {
      scores[j] = raw.value(first + j);
      if (std::isnan(scores[j])) return Ruling::unspecified("there is no top class where a score is NaN");
    }
    const int64_t top = top_class(scores.data(), raw.columns);
    if (scores[chosen] + raw.bound(first + chosen, u) >= scores[top] - raw.bound(first + top, u)) return Ruling::ok();
    // The label may as well be chosen after the transform, which can round distinct scores to one.
    apply(transform, scores.data(), 1, raw.columns);
    const double highest = scores[top_class(scores.data(), raw.columns)];
    if (scores[chosen] >= highest - 4 * u * std::fabs(highest)) return Ruling::ok();
    const char* reason = raw.left_open ? raw.left_open(row) : nullptr;
    return reason != nullptr ? Ruling::unspecified(reason) : Ruling::wrong();
  });
}

}  // namespace lockstep::ml
