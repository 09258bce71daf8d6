// The sets that have been made for a model so far, and what every further one starts from.
#pragma once

#include "verify/inputs/maker.h"
#include "verify/inputs/stepper.h"

namespace lockstep::inputs {

// The model and the request must outlive it.
class SetList {
 public:
  SetList(const Model& model, const InputRequest& request) : model_(model), request_(request), maker_(model, request) {}

  Maker& maker() { return maker_; }
  const InputRequest& request() const { return request_; }
  std::vector<Made>& made() { return made_; }
  // The recipe of the round's first set.
  Recipe& base() { return base_; }
  void start_round(const Recipe& first);

  // Steps that were asked for do not count.
  bool is_full() const { return request_.count > 0 && made_.size() >= request_.count + asked_steps_; }
  bool is_frugal() const { return maker_.is_costly() && !request_.thorough; }
  bool is_new(const Assignment& sizes) const;
  // The values of each set are drawn apart, and from the seed and the set's number alone.
  Recipe recipe(Assignment sizes, Padding padding) const;
  // The widths that the weights fix are known from the first set.
  Assignment resized(int64_t batch, int64_t length) const;

  // These add nothing to a list that is full.
  void add(Made made, std::string purpose);
  // The steps after the last set. Unless they are `optional`, a note tells if the model does not take them.
  void add_steps(const std::vector<int64_t>& counts, bool optional = false);
  void note(std::string text) { notes_.push_back(std::move(text)); }
  Stepper& stepper();

  std::vector<Generated> finish() &&;

 private:
  const Model& model_;
  const InputRequest& request_;
  Maker maker_;
  std::optional<Stepper> stepper_;
  Recipe base_;
  bool pads_ = true;  // The model takes masks that are padded on either side.
  size_t asked_steps_ = 0;
  std::vector<Made> made_;
  std::vector<std::string> notes_;
};

}  // namespace lockstep::inputs
