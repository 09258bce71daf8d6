// Feeds a model's state back, on the oracle's engine.
#pragma once

#include "verify/generate.h"
#include "verify/inputs/states.h"

namespace lockstep::inputs {

// The first step reads what the prefill wrote, and the second what a step wrote.
constexpr int64_t kUsualSteps = 2;

// The model and the states must outlive it.
class Stepper {
 public:
  // `first` names the initializers that are overridden.
  Stepper(const Model& model, const States& states, const Feeds& first, uint64_t seed);

  // Sets that each bring one of the `counts` of tokens, as far as the model runs on them. A note says why they end
  // early.
  std::vector<Generated> after(Generated set, const std::vector<int64_t>& counts, std::vector<std::string>& notes);
  // The inputs of the next model of a pipeline that follow from a run on these.
  Feeds hand_over(const Feeds& feeds, const States& next);

 private:
  const States& states_;
  Program program_;
  Random random_;
};

}  // namespace lockstep::inputs
