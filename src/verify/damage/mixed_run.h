// A mixed model on one set of inputs. It keeps the tensors of one selection, and so reruns only what lies after the
// nodes in which another differs.
#pragma once

#include "verify/damage/mixed_model.h"

namespace lockstep::damage {

class MixedRun {
 public:
  // The model must outlive it.
  MixedRun(const MixedModel& model, const Feeds& feeds);

  const MixedModel& model() const { return model_; }
  // The values of these tensors of the original. With `keep`, later runs start from this one.
  std::vector<Value> run(const Selection& selection, const std::vector<std::string>& names, bool keep);

  size_t kept_bytes() const;
  // How many nodes all the runs have computed.
  size_t steps_run() const { return steps_run_; }

 private:
  // How each tensor is made.
  struct Recipe {
    std::optional<size_t> step;
    bool rounded = false;
    bool operator==(const Recipe&) const = default;
  };
  using Values = std::vector<std::optional<Value>>;

  std::vector<Recipe> recipes_for(const Selection& selection) const;
  Values still_valid(const std::vector<Recipe>& recipes) const;
  Value finished(size_t slot, Value value, const Recipe& recipe) const;
  static std::vector<Value> run_step(const MixedModel::Step& step, std::vector<Value> inputs);

  const MixedModel& model_;
  std::vector<Value> given_;
  std::vector<Recipe> recipes_;
  Values values_;
  size_t steps_run_ = 0;
};

}  // namespace lockstep::damage
