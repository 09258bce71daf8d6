// What trees, linear models and support vector machines do with their raw scores: transforms, labels and error rules.
#pragma once

#include <functional>
#include <string>

#include "ops/op.h"

namespace lockstep::ml {

// Numbered as in TreeEnsemble.
enum class Transform : uint8_t { None, Softmax, Logistic, SoftmaxZero, Probit };

// From the string attribute post_transform.
Transform transform_of(const Node& node);
// In place, on `scores` of [rows, columns].
void apply(Transform transform, double* scores, int64_t rows, int64_t columns);
double logistic(double x);

// From classlabels_strings, or the attribute of this name that holds integers.
Tensor class_labels(const Node& node, std::string_view integer_attribute);
// The label of choose(row) for each row.
Tensor label_rows(const Tensor& labels, int64_t rows, FunctionRef<int64_t(int64_t row)> choose);
// The first column with the highest score.
int64_t top_class(const double* scores, int64_t columns);

// How far a sum of these terms may be off when it is computed with the unit roundoff `u`.
double sum_bound(std::span<const double> terms, double u);

// The raw scores, [rows, columns], as the error rules see them.
struct RawScores {
  int64_t columns;
  Rule::Terms terms;
  // How far rounding inside the terms may move a score, where they are more than single products.
  Rule::PerElement slack = nullptr;
  // Why the specification leaves a row's result open, or null.
  std::function<const char*(int64_t row)> left_open = nullptr;

  double value(int64_t element) const;
  // How far a score may be off when it is computed with the unit roundoff `u`.
  double bound(int64_t element, double u) const;
};

// Turns one score s per row, at the front of `scores`, into the two classes' scores (total - s, s).
void spread_over_two(double* scores, int64_t rows, double total);
RawScores spread_over_two(RawScores one, double total);

// For the transformed scores, as an output of the given type.
Rule score_rule(const RawScores& raw, Transform transform, DType type = DType::Float32);
// For the labels in output 0. `ruling` is asked about each other class that a runtime gives for a row.
Rule label_rule(const Call& call, const Tensor& labels, std::function<Ruling(int64_t row, int64_t chosen)> ruling);
// The same where the highest score wins. Of scores within rounding of each other, any may.
Rule top_class_rule(const Call& call, const Tensor& labels, const RawScores& raw, Transform transform);

inline constexpr const char* kOneScore = "how one score serves two classes is left open";
// For scores that come from spread_over_two: allows the other ways to make two scores of one.
Rule::Excuse one_score_is_open(const RawScores& pair, Transform transform);

}  // namespace lockstep::ml
