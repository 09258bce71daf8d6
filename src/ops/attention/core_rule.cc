// The error rule that the attention operators share.
#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/attention/core.h"
#include "ops/readings.h"
#include "ops/reduce/exponentials.h"

namespace lockstep::attention {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

// In double, but with the values that a node of its type would hold.
std::shared_ptr<const Problem> widened(Problem p) {
  for (Tensor* tensor : {&p.query.tensor, &p.key.tensor, &p.value.tensor, &p.caches[0], &p.caches[1]}) {
    *tensor = tensor->narrowed().as<double>();
  }
  for (Heads& bias : p.biases) bias.tensor = bias.tensor.as<double>();
  p.sinks = p.sinks.as<double>();
  return std::make_shared<const Problem>(std::move(p));
}

// From a row of output 0 to the same query's row of the scores.
int64_t score_row(const Problem& p, int64_t row) {
  if (!p.packed_output) return row;
  const int64_t heads = p.query.heads(), tokens = p.query.tokens();
  return (row / heads / tokens * heads + row % heads) * tokens + row / heads % tokens;
}

// Whether a key that the query does not see, or its value, holds something that a weight of zero does not cancel.
bool hides_non_finite(const Problem& p, int64_t b, int64_t head, int64_t token) {
  const Keys keys = p.visible(b, token);
  for (int64_t j = 0; j < p.key.tokens(); ++j) {
    const auto masks = [&](const Heads& bias) { return bias.at<double>(b, head, token)[j] == kMasked; };
    if (j >= keys.first && j < keys.last && std::none_of(p.biases.begin(), p.biases.end(), masks)) continue;
    for (const Heads* part : {&p.key, &p.value}) {
      const double* x = part->at<double>(b, p.key_head(head), j);
      if (!std::all_of(x, x + part->depth(), [](double value) { return std::isfinite(value); })) return true;
    }
  }
  return false;
}

Ruling query_excuse(const Problem& p, int64_t row, double got, double right) {
  const Dims at = unravel(row, p.query.shape.slice(0, 3));
  if (const char* reason = p.open ? p.open(at[0], at[2]) : nullptr) return Ruling::unspecified(reason);
  if (std::isnan(got) != std::isnan(right) && hides_non_finite(p, at[0], at[1], at[2])) {
    return Ruling::unspecified("a masked key or its value is not finite, and may be skipped or multiplied by zero");
  }
  return Ruling::wrong();
}

bool is_hidden(const Problem& p, int64_t score) {
  const Dims at = unravel(score, p.score_shape());
  const Keys keys = p.visible(at[0], at[2]);
  return at[3] < keys.first || at[3] >= keys.last;
}

Rule cache_rule(const std::shared_ptr<const Problem>& p, size_t index) {
  const int64_t depth = p->caches[index].dim(-1);
  const auto witness = [p, index, depth](int64_t row, Witness& w, std::span<double> out) {
    const double* cache = p->caches[index].data<double>() + row * depth;
    for (int64_t j = 0; j < depth; ++j) out[j] = w(cache[j]);
  };
  Rule rule = p->caches_round ? Rule::by_rows({depth, 1}, witness) : Rule::equal();
  if (p->cached_tokens.empty()) return rule;
  return std::move(rule).unless([p, index](int64_t element, double /*got*/) {
    const Dims at = unravel(element, p->caches[index].shape());
    return at[2] < p->cached_tokens[at[0]] ? Ruling::wrong()
                                           : Ruling::unspecified("the cache is not defined past a sequence's end");
  });
}

}  // namespace

QueryWitness::QueryWitness(const Problem& problem, int64_t row, DType type, Witness& w)
    : problem_(problem),
      type_(type),
      w_(w),
      b_(row / problem.query.tokens() / problem.query.heads()),
      head_(row / problem.query.tokens() % problem.query.heads()),
      token_(row % problem.query.tokens()) {}

void QueryWitness::scores(Stage stage, std::span<double> out) {
  const Problem& p = problem_;
  const Keys keys = stage < Stage::Biased ? Keys{0, p.key.tokens()} : p.visible(b_, token_);
  // The specification scales the queries and the keys, each by the root of the scale.
  const double root = std::sqrt(std::fabs(p.scale));
  const double* query = p.query.at<double>(b_, head_, token_);
  std::vector<double> q(p.query.depth()), k(q.size());
  for (size_t i = 0; i < q.size(); ++i) q[i] = stored(query[i] * std::copysign(root, p.scale));
  std::fill(out.begin(), out.end(), stage == Stage::Biased && p.shows_hidden_as_zero ? 0 : kMasked);
  for (int64_t j = keys.first; j < keys.last; ++j) {
    const double* key = p.key.at<double>(b_, p.key_head(head_), j);
    for (size_t i = 0; i < k.size(); ++i) k[i] = round_to(type_, key[i] * root);
    double score = stored(w_.dot(q.data(), 1, k.data(), 1, p.query.depth()));
    if (stage >= Stage::Capped && p.softcap != 0) {
      score = stored(p.softcap * stored(w_.activation(std::tanh(stored(score / p.softcap)))));
    }
    out[j] = stage >= Stage::Biased ? biased(score, j) : score;
  }
  if (stage == Stage::Weights) soften(out);
}

double QueryWitness::biased(double score, int64_t key) {
  for (const Heads& bias : problem_.biases) {
    const double term = bias.at<double>(b_, head_, token_)[key];
    // Nothing rounds where one side is lost entirely, as beside a mask of zero or of the lowest float.
    score = term == 0 || score + term == term ? score + term : stored(score + term);
  }
  return score;
}

void QueryWitness::soften(std::span<double> scores) {
  const DType asked = problem_.softmax_type == DType::Undefined ? type_ : problem_.softmax_type;
  std::vector<double> all(scores.begin(), scores.end());
  if (problem_.sinks) all.push_back(problem_.sinks.data<double>()[head_]);
  if (std::all_of(all.begin(), all.end(), [](double score) { return score == kMasked; })) {
    return std::fill(scores.begin(), scores.end(), 0.0);
  }
  for (double& score : all) score = round_to(asked, score);
  witness_softmax(w_, simd::SoftmaxKind::Softmax, all);
  for (size_t j = 0; j < scores.size(); ++j) scores[j] = round_to(type_, round_to(asked, all[j]));
}

void QueryWitness::weigh_values(std::span<const double> weights, std::span<double> out) {
  const Keys keys = problem_.visible(b_, token_);
  const double* values = problem_.value.at<double>(b_, problem_.key_head(head_), keys.first);
  for (size_t i = 0; i < out.size(); ++i) {
    out[i] = w_.dot(weights.data() + keys.first, 1, values + i, problem_.value.token_stride(), keys.last - keys.first);
  }
}

Rule error_rule(const Call& call, size_t output, Problem problem) {
  const Tensor& result = call.result(output);
  if (result.size() == 0) return Rule::equal();
  const std::shared_ptr<const Problem> p = widened(std::move(problem));
  if (output == 1 || output == 2) return cache_rule(p, output - 1);
  const int64_t length = output == 0 ? p->value.depth() : p->key.tokens();
  const auto query_of = [p, output](int64_t row) { return output == 0 ? score_row(*p, row) : row; };
  const auto witness_of = [query_of, output, shown = p->shown,
                           type = call.type()](const std::shared_ptr<const Problem>& read) {
    return [=](int64_t row, Witness& w, std::span<double> out) {
      QueryWitness query(*read, query_of(row), type, w);
      if (output != 0) return query.scores(shown, out);
      std::vector<double> weights(read->key.tokens());
      query.scores(Stage::Weights, weights);
      query.weigh_values(weights, out);
    };
  };
  Rule rule = Rule::by_rows({length, 1}, witness_of(p));
  for (const auto& [other, reason] : p->readings) {
    const auto all_rows = [length, witness = witness_of(widened(*other))](Witness& w, std::span<double> out) {
      for (int64_t row = 0; row * length < std::ssize(out); ++row) witness(row, w, out.subspan(row * length, length));
    };
    rule = std::move(rule).unless(other_reading(result, all_rows, reason));
  }
  return std::move(rule).unless([=, &result](int64_t element, double got) {
    const double right = result.data<double>()[element];
    if (output != 0 && right == kMasked && got == lowest(result.declared())) {
      return Ruling::imprecise("the lowest finite value standing in for minus infinity");
    }
    if (output != 0 && p->shows_hidden_as_zero && is_hidden(*p, element)) {
      return Ruling::unspecified("the documentation does not say what score a masked key shows");
    }
    return query_excuse(*p, query_of(element / length), got, right);
  });
}

}  // namespace lockstep::attention
