#include "verify/inputs/set_list.h"

#include <algorithm>

namespace lockstep::inputs {

void SetList::start_round(const Recipe& first) {
  base_ = first;
  maker_.sizes().learn(base_.sizes);
  pads_ = base_.style.padding == Padding::ByTurns;
  asked_steps_ = request_.steps.value_or(0);
}

bool SetList::is_new(const Assignment& sizes) const {
  return std::none_of(made_.begin(), made_.end(), [&](const Made& made) { return made.recipe.sizes == sizes; });
}

Recipe SetList::recipe(Assignment sizes, Padding padding) const {
  Recipe result = base_;
  result.sizes = std::move(sizes);
  result.style.padding = pads_ || padding == Padding::None ? padding : base_.style.padding;
  result.seed = made_.empty() ? request_.seed : Random(request_.seed, made_.size()).bits();
  return result;
}

Assignment SetList::resized(int64_t batch, int64_t length) const {
  const OpenSizes& sizes = maker_.sizes();
  return sizes.with(sizes.with(base_.sizes, Symbol::Kind::Batch, batch), Symbol::Kind::Length, length);
}

void SetList::add(Made made, std::string purpose) {
  if (is_full()) return;
  made.set.purpose = std::move(purpose);
  made.rehearsal.outputs.clear();
  made_.push_back(std::move(made));
}

void SetList::add_steps(const std::vector<int64_t>& counts, bool optional) {
  if (counts.empty() || is_full()) return;
  made_.back().set.step = 0;
  const Made first = made_.back();
  std::vector<std::string> unsaid;
  for (Generated& set : stepper().after(first.set, counts, optional ? unsaid : notes_)) {
    // A step may take another branch than the run before it.
    Rehearsal rehearsal = first.rehearsal.taken.empty() ? Rehearsal{} : maker_.rehearser().run(set.feeds, {});
    std::string purpose = set.purpose;
    add({first.recipe, std::move(set), std::move(rehearsal)}, std::move(purpose));
  }
}

Stepper& SetList::stepper() {
  if (!stepper_) stepper_.emplace(model_, maker_.states(), request_.given, request_.seed);
  return *stepper_;
}

std::vector<Generated> SetList::finish() && {
  std::vector<Generated> sets;
  for (Made& made : made_) sets.push_back(std::move(made.set));
  sets[0].notes.insert(sets[0].notes.end(), notes_.begin(), notes_.end());
  while (sets.size() < request_.count) sets.push_back(sets.back());  // A model without inputs has only one.
  return sets;
}

}  // namespace lockstep::inputs
