#include "verify/tokens.h"

#include "verify/inputs/states.h"

namespace lockstep {
namespace {

// One row's scores for its next token.
class Scores {
 public:
  Scores(const Tensor& logits, int64_t start)
      : tensor_(logits.view(start, {logits.dim(-1)}).as<double>()), values_(tensor_.span<double>()) {
    // A NaN wins, as it does in the argmax of NumPy and of PyTorch.
    const auto less = [](double a, double b) { return !std::isnan(a) && (std::isnan(b) || a < b); };
    best_ = std::max_element(values_.begin(), values_.end(), less) - values_.begin();
    double sum = 0;
    for (const double value : values_) sum += std::exp(value - values_[best_]);
    log_sum_ = std::log(sum);
  }

  int64_t best() const { return best_; }
  double operator[](int64_t token) const { return values_[token]; }
  double log_probability(int64_t token) const { return values_[token] - values_[best_] - log_sum_; }

  // Of the best score over the median. The scores must hold no NaN.
  double lead() const {
    std::vector<double> sorted(values_.begin(), values_.end());
    const auto middle = sorted.begin() + (std::ssize(sorted) - 1) / 2;
    std::nth_element(sorted.begin(), middle, sorted.end());
    return values_[best_] - *middle;
  }

  // Kullback and Leibler's, in nats. NaN if either has no distribution.
  double divergence_to(const Scores& other) const {
    double sum = 0;
    for (int64_t token = 0; token < std::ssize(values_); ++token) {
      const double own = log_probability(token);
      if (const double share = std::exp(own); share != 0) sum += share * (own - other.log_probability(token));
    }
    return sum < 0 ? 0 : sum;
  }

 private:
  Tensor tensor_;
  std::span<const double> values_;
  int64_t best_ = 0;
  double log_sum_ = 0;
};

// For each row, which of its new tokens is the last that is no padding. Nothing for a row of padding alone.
std::vector<std::optional<int64_t>> last_tokens(const States& states, const Feeds& feeds) {
  const int64_t rows = feeds.at(states.tokens()).tensor().dim(0);
  const int64_t count = states.count_new(feeds);
  std::vector<std::optional<int64_t>> last(rows, count - 1);
  const auto fed =
      std::find_if(feeds.begin(), feeds.end(), [&](const auto& feed) { return states.masks_the_past(feed.first); });
  if (fed == feeds.end() || fed->second.tensor().dim(0) != rows) return last;
  const Tensor mask = fed->second.tensor().as<double>();
  const int64_t length = mask.dim(1);
  // A mask over a cache of a fixed length does not tell where the new tokens lie.
  const bool ends_with_them = length == count || length == states.count_cached(feeds) + count;
  for (int64_t row = 0; row < rows; ++row) {
    int64_t end = length;
    while (end > 0 && mask.data<double>()[row * length + end - 1] == 0) --end;
    if (end == 0 || (ends_with_them && end <= length - count)) {
      last[row].reset();
    } else if (ends_with_them) {
      last[row] = end - 1 - (length - count);
    }
  }
  return last;
}

// It is asked only where tokens differ, since bounds may take more runs of the oracle.
using Allow = FunctionRef<std::vector<Allowance>(const std::vector<int64_t>& elements)>;

std::vector<TokenChoice> choices(const States& states, const Feeds& feeds, const Value& got_value,
                                 const Value& right_value, Allow allow, TokenOutcome beyond) {
  if (!got_value.is_tensor() || !right_value.is_tensor()) return {};
  const Tensor& got = got_value.tensor();
  const Tensor& right = right_value.tensor();
  const int64_t count = states.count_new(feeds);
  const auto last = last_tokens(states, feeds);
  if (got.shape() != right.shape() || !is_float(got.declared()) || right.rank() < 2 || right.size() == 0 ||
      right.dim(0) != std::ssize(last) || count == 0)
    return {};
  const int64_t words = right.dim(-1);
  const int64_t places = right.size() / right.dim(0) / words;  // Some models score only their last tokens.

  std::vector<TokenChoice> found;
  for (int64_t row = 0; row < std::ssize(last); ++row) {
    const std::optional<int64_t> position = last[row];
    if (!position || count - *position > places) continue;
    const int64_t start = ((row + 1) * places - (count - *position)) * words;
    const Scores theirs(got, start);
    const Scores ours(right, start);
    const int64_t chosen = theirs.best();
    const int64_t best = ours.best();
    TokenChoice choice{.row = row,
                       .position = *position,
                       .right = best,
                       .got = chosen,
                       .margin = chosen == best ? 0 : ours[best] - ours[chosen],
                       .right_probability = std::exp(ours.log_probability(best)),
                       .got_probability = std::exp(ours.log_probability(chosen)),
                       .divergence = ours.divergence_to(theirs)};
    if (std::isnan(ours[best])) {
      choice.outcome = TokenOutcome::Unjudged;
    } else if (chosen != best || std::isnan(theirs[chosen])) {
      const std::vector<Allowance> allowed = allow({start + best, start + chosen});
      // With each score within its bound, the oracle's two are no further apart than the sum of those.
      const auto is_within = [&](int64_t token, const Allowance& allowance) {
        return theirs[token] == ours[token] || std::fabs(theirs[token] - ours[token]) <= allowance.bound;
      };
      const double bound = allowed[0].bound + allowed[1].bound;
      const bool within = is_within(best, allowed[0]) && is_within(chosen, allowed[1]);
      // Bounds by which half of all tokens would tie with the best tell nothing.
      const bool useless = within && choice.margin > 0 && bound > ours.lead();
      choice.bound = bound;
      choice.outcome = within ? TokenOutcome::NearTie : beyond;
      if (useless || allowed[0].open || allowed[1].open) choice.outcome = TokenOutcome::Unjudged;
    }
    found.push_back(choice);
  }
  return found;
}

bool is_decoder(const States& states) { return !states.tokens().empty() && !states.logits().empty(); }

std::optional<size_t> output_named(const Case& given, const std::string& name) {
  const std::vector<ValueInfo>& outputs = given.model.graph.outputs;
  const auto found = std::find_if(outputs.begin(), outputs.end(), [&](const ValueInfo& o) { return o.name == name; });
  return found != outputs.end() ? std::optional<size_t>(found - outputs.begin()) : std::nullopt;
}

}  // namespace

void judge_tokens(const Case& given, const StateNames& states, Subject& subject, const Outcome& outcome,
                  const std::vector<Value>& got, const std::optional<std::vector<Value>>& cleared, Report& report) {
  const States found(given.model, states);
  const auto k = is_decoder(found) ? output_named(subject.given, found.logits()) : std::nullopt;
  if (!k || *k >= outcome.outputs.size() || !subject.referee.oracle().computed(found.logits())) return;
  const OutputResult& output = outcome.outputs[*k];
  const bool all_within = output.account.within == output.account.total();
  const auto allow = [&](const std::vector<int64_t>& elements) {
    return subject.referee.allowances(*k, elements, !all_within || subject.is_small(),
                                      cleared && outcome.is_tight() ? &(*cleared)[*k] : nullptr);
  };
  // A fault is never news here: it is what a finding comes to.
  const TokenOutcome beyond = output.verdict == Verdict::Imprecise      ? TokenOutcome::Imprecise
                              : report.first(Verdict::Wrong) != nullptr ? TokenOutcome::Fault
                                                                        : TokenOutcome::Unjudged;
  for (const TokenChoice& choice :
       choices(found, given.feeds, got[*k], subject.referee.oracle().outputs()[*k], allow, beyond)) {
    const auto known = std::find_if(report.tokens.begin(), report.tokens.end(),
                                    [&](const TokenChoice& other) { return other.row == choice.row; });
    if (known == report.tokens.end()) {
      report.tokens.push_back(choice);
    } else if (choice.outcome > known->outcome) {
      *known = choice;
    }
  }
}

std::vector<TokenChoice> compare_tokens(const Case& original, const StateNames& states, const Value& got,
                                        const Value& right, const Case& coarser, const std::string& logits,
                                        TokenOutcome beyond) {
  const States found(original.model, states);
  const auto k = output_named(coarser, logits);
  if (!is_decoder(found) || !k) return {};
  std::optional<Subject> subject;
  const auto allow = [&](const std::vector<int64_t>& elements) {
    if (!subject) subject.emplace(coarser, OracleOptions{.assumptions = {.rounded_constants = true}});
    return subject->referee.allowances(*k, elements, true);
  };
  return choices(found, original.feeds, got, right, allow, beyond);
}

}  // namespace lockstep
