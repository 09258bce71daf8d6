#include "ops/nn/standardize.h"

#include "ops/nn/products.h"

namespace lockstep {
namespace {

// The first stage of a normalisation, on one group.
class FirstStage {
 public:
  FirstStage(const Standardized& norm, int64_t group, Witness& given)
      : stashed_({.precision = norm.formula.stash, .dither = static_cast<uint64_t>(group) + 1}),
        narrows_(unit_roundoff(norm.formula.stash) > unit_roundoff(norm.type)),
        w(narrows_ ? stashed_ : given) {
    elements.reserve(norm.groups.size());
    values.reserve(norm.groups.size());
    norm.groups.for_each(group, [&](int64_t element) {
      elements.push_back(element);
      const double value = norm.value(element, given);
      values.push_back(narrows_ ? round_to(norm.formula.stash, value) : value);
    });
    const int64_t count = norm.groups.size();
    moments = norm.formula.centred ? w.moments(values)
                                   : Witness::Moments{0, w(w.dot(values.data(), 1, values.data(), 1, count) / count)};
  }

 private:
  // A model may ask for less precision here than its type has, as a float64 model does by default.
  Witness stashed_;
  bool narrows_;

 public:
  Witness& w;
  std::vector<int64_t> elements;
  std::vector<double> values;
  Witness::Moments moments{};
};

double witness_inverse_deviation(const Formula& formula, double variance, Witness& w) {
  const double e = formula.epsilon;
  return w(1 / (formula.epsilon_outside ? w(w(std::sqrt(variance)) + e) : w(std::sqrt(w(variance + e)))));
}

// Runtimes may fold the mean into x * a + b, where a = scale / deviation. Then x * a, mean * a and b each round at the
// size of mean * a, also in a constant group, where the witness has nothing to round.
Rule::PerElement folding_allowance(const Standardized& norm) {
  constexpr double kRoundings = 4;
  const DType precision = norm.type == DType::Float64 ? DType::Float64 : DType::Float32;
  return [norm, unit = unit_roundoff(precision), offsets = std::vector<double>()](int64_t element) mutable {
    offsets.resize(norm.groups.count(), -1);
    const int64_t group = norm.groups.group_of(element);
    if (offsets[group] < 0) {
      Witness exact({.precision = DType::Float64});
      const Witness::Moments moments = FirstStage(norm, group, exact).moments;
      const double offset = std::fabs(moments.mean) * norm.formula.inverse_deviation(moments.variance);
      offsets[group] = std::isfinite(offset) ? offset : 0;
    }
    return kRoundings * unit * offsets[group] * (norm.scale ? std::fabs(norm.scale(element)) : 1);
  };
}

}  // namespace

Standardized::Standardized(const Call& call, const Formula& formula, Groups groups)
    : formula(formula),
      groups(std::move(groups)),
      type(call.type()),
      value([x = Elements(call, 0)](int64_t element, Witness& /*w*/) { return x[element]; }) {}

Standardized::Value sum_as_stored(Rule::Terms terms, DType type) {
  return [terms = std::move(terms), type, parts = std::vector<double>()](int64_t element, Witness& w) mutable {
    parts.clear();
    terms(element, parts);
    double sum = parts[0];
    for (size_t i = 1; i < parts.size(); ++i) sum = round_to(type, w(sum + parts[i]));
    return sum;
  };
}

Rule Standardized::rule() const {
  const Lines lines = groups.pass(0);
  Rule rule = Rule::by_rows(lines.rows(), [norm = *this, lines](int64_t line, Witness& w, std::span<double> out) {
    const int64_t first = lines.first(line);
    const FirstStage stage(norm, norm.groups.group_of(first), w);
    const double factor = witness_inverse_deviation(norm.formula, stage.moments.variance, stage.w);
    const auto start = std::find(stage.elements.begin(), stage.elements.end(), first) - stage.elements.begin();
    for (int64_t j = 0; j < lines.length; ++j) {
      const int64_t element = stage.elements[start + j];
      // The second stage works in the node's own type.
      double y = round_to(norm.type, stage.w(stage.w(stage.values[start + j] - stage.moments.mean) * factor));
      if (norm.scale) y = round_to(norm.type, w(y * norm.scale(element)));
      out[j] = norm.shift ? w(y + norm.shift(element)) : y;
    }
  });
  if (!formula.centred) return rule;
  return std::move(rule).plus(folding_allowance(*this));
}

Rule Standardized::mean_rule() const {
  return Rule::sum([norm = *this](int64_t group, std::vector<double>& terms) {
           Witness exact({.precision = DType::Float64});
           norm.groups.for_each(group, [&](int64_t element) { terms.push_back(norm.value(element, exact)); });
         })
      .then([count = groups.size()](double sum) { return sum / count; },
            [count = groups.size()](int64_t) { return 1.0 / count; });
}

Rule Standardized::variance_rule(std::function<double(int64_t, double, Witness&)> from_variance) const {
  return Rule::by_rows(
      {}, [norm = *this, finish = std::move(from_variance)](int64_t group, Witness& w, std::span<double> out) {
        const FirstStage stage(norm, group, w);
        out[0] = finish(group, stage.moments.variance, stage.w);
      });
}

Rule Standardized::inverse_deviation_rule() const {
  return variance_rule([formula = formula](int64_t /*group*/, double variance, Witness& w) {
    return witness_inverse_deviation(formula, variance, w);
  });
}

}  // namespace lockstep
