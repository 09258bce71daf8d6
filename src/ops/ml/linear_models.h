// Linear models, which support vector machines without support vectors are too.
#pragma once

#include <vector>

#include "ops/ml/scores.h"

namespace lockstep::ml {

// X W' + b, with the weights of each column of scores contiguous.
class LinearScores {
 public:
  // `intercepts` names an attribute with one value, or one for each column, or none.
  LinearScores(const Node& node, const std::string& intercepts);

  // How many columns the weights make for this input. Throws if they do not fit it.
  int64_t columns(const Tensor& x) const;
  void score(const Tensor& x, double* scores) const;
  RawScores raw_scores(const Call& call) const;

 private:
  std::vector<double> weights_;
  std::vector<double> intercepts_;
};

class LinearClassifier {
 public:
  explicit LinearClassifier(const Node& node, const std::string& intercepts = "intercepts");
  void run(Call& call) const;
  Rule error_rule(const Call& call, size_t output) const;

 private:
  bool one_score(const Call& call) const { return labels_.size() == 2 && linear_.columns(call.input(0)) == 1; }

  Tensor labels_;
  Transform transform_;
  LinearScores linear_;
};

}  // namespace lockstep::ml
