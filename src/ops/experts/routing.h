// Which experts a token goes to, and how their results are weighted.
#pragma once

#include <span>
#include <vector>

#include "model/graph.h"
#include "ops/witness.h"

namespace lockstep::experts {

using Chosen = std::vector<int64_t>;

// One token's row of router_probs, which are logits in spite of the name, and of router_weights if there are any.
struct Scores {
  std::span<const double> logits;
  const double* weights = nullptr;
};

struct Router {
  explicit Router(const Node& node);

  // The top k, the best first. Among equals the later expert wins.
  Chosen choose(std::span<const double> logits) const;
  // Other top k, among experts that tie within the rounding of a float32 softmax.
  std::vector<Chosen> other_choices(std::span<const double> logits) const;
  // With a null witness they are exact.
  std::vector<double> weights(const Scores& scores, const Chosen& chosen, Witness* w) const;

  int64_t k;
  bool normalizes;
  bool sparse_mixer;
};

}  // namespace lockstep::experts
