// How well an output of a copy agrees with the original's, by the measures that people judge a quantised model by.
#pragma once

#include <optional>

#include "verify/damage/statistics.h"

namespace lockstep::damage {

struct Agreement {
  // Over all the floats, if there are any.
  std::optional<double> cosine;
  Energy energy;
  // Each row of scores gives a label, and each element that is no float is one.
  int64_t labels = 0;
  int64_t changed = 0;
  // How many would change on average, under errors of this size. Unlike the count, it shows a near miss.
  double expected_changes = 0;
  // The Kullback-Leibler divergence of the copy's scores from the original's in nats, summed over the rows.
  std::optional<double> divergence;
};

// With `scores`, a float tensor holds logits, or probabilities if its rows add up to 1. The classes lie along axis 1 of
// an image, which has four axes or more, and else along the last axis that is longer than 1. A new NaN, or another
// shape, agrees in nothing.
Agreement agreement_of(const Value& original, const Value& copy, bool scores);

}  // namespace lockstep::damage
