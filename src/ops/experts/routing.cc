#include "ops/experts/routing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lockstep::experts {
namespace {

double rank_of(double logit) { return std::isnan(logit) ? -HUGE_VAL : logit; }

void sort_best_first(Chosen& experts, std::span<const double> logits) {
  std::sort(experts.begin(), experts.end(), [logits](int64_t a, int64_t b) {
    return std::pair(rank_of(logits[a]), a) > std::pair(rank_of(logits[b]), b);
  });
}

// The share of `expert` in a softmax over `rivals`, the best of which has the logit `top`.
double share(std::span<const double> logits, int64_t expert, const Chosen& rivals, double top, Witness* w) {
  const auto power = [&](int64_t e) {
    return w != nullptr ? w->function(std::exp((*w)(logits[e] - top))) : std::exp(logits[e] - top);
  };
  std::vector<double> terms;
  for (const int64_t rival : rivals) terms.push_back(power(rival));
  return w != nullptr ? (*w)(power(expert) / w->sum(terms))
                      : power(expert) / std::accumulate(terms.begin(), terms.end(), 0.0);
}

// SparseMixer (Liu et al., "GRIN: GRadient-INformed MoE", 2024) at inference. Each expert in turn competes with those
// that are left and whose logits are within twice the jitter of its own, which is 0.01 in Phi-3.5-MoE.
std::vector<double> sparse_mixer_weights(std::span<const double> logits, const Chosen& chosen, Chosen left,
                                         Witness* w) {
  constexpr double kJitter = 0.01;
  std::vector<double> weights;
  for (const int64_t expert : chosen) {
    const double top = logits[expert];
    Chosen rivals = left;
    std::erase_if(rivals,
                  [&](int64_t e) { return (top - logits[e]) / std::max(std::fabs(logits[e]), top) > 2 * kJitter; });
    weights.push_back(share(logits, expert, rivals, top, w));
    std::erase(left, expert);
  }
  return weights;
}

Chosen everyone(std::span<const double> logits) {
  Chosen all(logits.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

}  // namespace

Router::Router(const Node& node)
    : k(node.attr<int64_t>("k", 1)),
      normalizes(node.attr<bool>("normalize_routing_weights", false)),
      sparse_mixer(node.attr<bool>("use_sparse_mixer", false)) {
  if (k < 1) fail("k must be positive, not {}", k);
}

Chosen Router::choose(std::span<const double> logits) const {
  Chosen order = everyone(logits);
  sort_best_first(order, logits);
  order.resize(k);
  return order;
}

std::vector<Chosen> Router::other_choices(std::span<const double> logits) const {
  constexpr size_t kMostChoices = 70;  // Any four of eight.
  const Chosen usual = choose(logits);
  const double last = logits[usual.back()];
  // Both the logit's distance from the top one and its exponential are rounded.
  const double slack = 4 * unit_roundoff(DType::Float32) * (1 + logits[usual[0]] - last);
  if (!std::isfinite(slack)) return {};
  Chosen sure, tied;
  for (const int64_t e : everyone(logits)) {
    if (logits[e] >= last - slack) (logits[e] > last + slack ? sure : tied).push_back(e);
  }
  const int64_t places = k - std::ssize(sure);
  if (std::ssize(tied) == places) return {};

  std::vector<Chosen> choices;
  const auto add = [&](const std::vector<char>& taken) {
    Chosen& chosen = choices.emplace_back(sure);
    for (size_t i = 0; i < tied.size(); ++i) {
      if (taken[i] != 0) chosen.push_back(tied[i]);
    }
    sort_best_first(chosen, logits);
  };
  // However many there are, the last experts and the first are among those tried.
  std::vector<char> taken(tied.size());
  std::fill_n(taken.rbegin(), places, 1);
  add(taken);
  std::reverse(taken.begin(), taken.end());
  do {
    add(taken);
  } while (std::prev_permutation(taken.begin(), taken.end()) && choices.size() <= kMostChoices);
  return choices;
}

std::vector<double> Router::weights(const Scores& scores, const Chosen& chosen, Witness* w) const {
  std::vector<double> result;
  if (scores.weights != nullptr) {
    for (const int64_t e : chosen) result.push_back(scores.weights[e]);
    if (!normalizes) return result;
    const double total = w != nullptr ? w->sum(result) : std::accumulate(result.begin(), result.end(), 0.0);
    for (double& weight : result) weight = total != 0 ? weight / total : 0;
    return result;
  }
  const Chosen all = everyone(scores.logits);
  if (sparse_mixer) return sparse_mixer_weights(scores.logits, chosen, all, w);
  for (const int64_t e : chosen) {
    result.push_back(share(scores.logits, e, normalizes ? chosen : all, scores.logits[chosen[0]], w));
  }
  return result;
}

}  // namespace lockstep::experts
