#include "verify/damage/mixed_run.h"

#include <algorithm>

namespace lockstep::damage {
namespace {

void cast_floats(std::vector<Value>& values, const std::vector<DType>& types) {
  for (size_t i = 0; i < types.size(); ++i) {
    if (is_float(types[i]) && holds_floats(values[i])) values[i] = values[i].tensor().cast(types[i]);
  }
}

}  // namespace

MixedRun::MixedRun(const MixedModel& model, const Feeds& feeds)
    : model_(model), given_(model.slots_.size()), recipes_(given_.size()), values_(given_.size()) {
  for (const Feeds* source : {&model.constants_, &feeds}) {
    for (const auto& [name, value] : *source) {
      if (model.slots_.contains(name)) given_[model.slot(name)] = value;
    }
  }
}

std::vector<MixedRun::Recipe> MixedRun::recipes_for(const Selection& selection) const {
  if (selection.size() != model_.changed_.size()) fail("expected a flag for each of the changed nodes");
  std::vector<Recipe> recipes(given_.size());
  for (const auto& [slot, quantizer] : model_.shared_)
    recipes[slot].rounded = std::ranges::any_of(quantizer.owners, [&](size_t owner) { return selection[owner]; });
  const bool alone = std::ranges::count(selection, true) == 1;  // A node's own cost has none of a neighbour's.
  for (size_t i = 0; i < model_.steps_.size(); ++i) {
    const MixedModel::Step& step = model_.steps_[i];
    if (step.changed && (selection[*step.changed] != step.between.empty() || (alone && !step.between.empty())))
      continue;
    if (!std::ranges::all_of(step.between, [&](size_t slot) { return recipes[slot].rounded; })) continue;
    for (const size_t slot : step.outputs) recipes[slot].step = i;
  }
  return recipes;
}

MixedRun::Values MixedRun::still_valid(const std::vector<Recipe>& recipes) const {
  std::vector<bool> stale(recipes.size());
  for (size_t slot = 0; slot < recipes.size(); ++slot) stale[slot] = recipes[slot] != recipes_[slot];
  for (size_t i = 0; i < model_.steps_.size(); ++i) {
    const MixedModel::Step& step = model_.steps_[i];
    if (std::ranges::none_of(step.inputs, [&](size_t slot) { return stale[slot]; })) continue;
    for (const size_t slot : step.outputs) stale[slot] = stale[slot] || recipes[slot].step == i;
  }
  Values values(recipes.size());
  for (size_t slot = 0; slot < recipes.size(); ++slot) {
    if (!stale[slot]) values[slot] = values_[slot];
    if (!values[slot] && !recipes[slot].step) values[slot] = finished(slot, given_[slot], recipes[slot]);
  }
  return values;
}

std::vector<Value> MixedRun::run_step(const MixedModel::Step& step, std::vector<Value> inputs) {
  cast_floats(inputs, step.input_types);
  std::vector<Value> outputs = step.piece.run(std::move(inputs));
  cast_floats(outputs, step.output_types);
  return outputs;
}

Value MixedRun::finished(size_t slot, Value value, const Recipe& recipe) const {
  return recipe.rounded ? run_step(model_.shared_.at(slot).round_trip, {std::move(value)})[0] : value;
}

std::vector<Value> MixedRun::run(const Selection& selection, const std::vector<std::string>& names, bool keep) {
  std::vector<Recipe> recipes = recipes_for(selection);
  Values values = still_valid(recipes);
  if (keep) values_.assign(values_.size(), std::nullopt);  // Or the tensors of two runs would be held at once.

  // Backwards from the wanted tensors, as far as those that are still valid.
  const std::vector<MixedModel::Step>& steps = model_.steps_;
  std::vector<size_t> uses(values.size());
  std::vector<size_t> needed;
  for (const std::string& name : names) ++uses[model_.slot(name)];
  for (size_t i = steps.size(); i-- > 0;) {
    const auto is_wanted = [&](size_t slot) { return uses[slot] > 0 && !values[slot] && recipes[slot].step == i; };
    if (std::ranges::none_of(steps[i].outputs, is_wanted)) continue;
    needed.push_back(i);
    for (const size_t slot : steps[i].inputs) ++uses[slot];
  }

  for (auto i = needed.rbegin(); i != needed.rend(); ++i, ++steps_run_) {
    const MixedModel::Step& step = steps[*i];
    std::vector<Value> inputs;
    for (const size_t slot : step.inputs) {
      inputs.push_back(values[slot].value());
      if (--uses[slot] == 0 && !keep) values[slot].reset();
    }
    std::vector<Value> outputs = run_step(step, std::move(inputs));
    for (size_t k = 0; k < outputs.size(); ++k) {
      const size_t slot = step.outputs[k];
      if (recipes[slot].step == *i) values[slot] = finished(slot, std::move(outputs[k]), recipes[slot]);
    }
  }

  std::vector<Value> results;
  results.reserve(names.size());
  for (const std::string& name : names) results.push_back(values[model_.slot(name)].value());
  if (keep) {
    values_ = std::move(values);
    recipes_ = std::move(recipes);
  }
  return results;
}

size_t MixedRun::kept_bytes() const {
  size_t bytes = 0;
  for (const std::optional<Value>& value : values_) bytes += value ? value->bytes() : 0;
  return bytes;
}

}  // namespace lockstep::damage
