// The errors within a quantised copy, gathered over data sets.
#pragma once

#include "verify/damage/mixed_run.h"

namespace lockstep::damage {

class Survey {
 public:
  explicit Survey(const MixedModel& model);

  // Leaves the run holding the original's tensors.
  void add(MixedRun& run);

  // For each of the model's paired tensors, with every node as in the copy.
  const std::vector<Energy>& tensors() const { return tensors_; }
  // For each changed node, in its own results, while every other is as in the original.
  const std::vector<Energy>& alone() const { return alone_; }
  // For each quantiser, on the original's values.
  const std::vector<RangeUse>& ranges() const { return ranges_; }

 private:
  void add_ranges(MixedRun& run);

  std::vector<Energy> tensors_, alone_;
  std::vector<RangeUse> ranges_;
  bool has_weights_ = false;
};

}  // namespace lockstep::damage
