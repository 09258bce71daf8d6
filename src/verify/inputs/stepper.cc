#include "verify/inputs/stepper.h"

#include "verify/compare.h"
#include "verify/inputs/rehearsal.h"

namespace lockstep::inputs {

Stepper::Stepper(const Model& model, const States& states, const Feeds& first, uint64_t seed)
    : states_(states),
      program_(model, {.exact = true, .threads = 0, .optimize = false, .cache = false, .lenient = true},
               names_of(first)),
      random_(seed, 1) {}

std::vector<Generated> Stepper::after(Generated set, const std::vector<int64_t>& counts,
                                      std::vector<std::string>& notes) {
  std::vector<Generated> sets;
  try {
    int64_t past = states_.count_cached(set.feeds);
    std::vector<Value> outputs = counts.empty() ? std::vector<Value>() : program_.run(set.feeds);
    for (const int64_t count : counts) {
      const Feeds before = set.feeds;
      set.feeds = states_.next(before, outputs, past, count, random_);
      past += states_.count_new(before);
      outputs = program_.run(set.feeds);
      for (const auto& [name, value] : set.feeds) {
        if (!identical(value, before.at(name))) set.choices[name] = "from the run before";
      }
      set.notes.clear();
      set.twin.reset();
      set.step = std::ssize(sets) + 1;
      set.purpose = count > 1 ? "several tokens on a filled cache" : fmt::format("step {}", set.step);
      sets.push_back(set);
    }
  } catch (const Error& e) {
    notes.push_back(fmt::format("The model's state could not be fed back for step {}: {}.", sets.size() + 1, e.what()));
  }
  return sets;
}

Feeds Stepper::hand_over(const Feeds& feeds, const States& next) {
  return next.taken_over(states_, feeds, program_.run(feeds), random_);
}

}  // namespace lockstep::inputs
