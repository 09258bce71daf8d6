#include "verify/generate.h"

#include <algorithm>

#include "verify/inputs/branches.h"
#include "verify/inputs/decoder_sets.h"
#include "verify/inputs/extremes.h"

namespace lockstep {
namespace {

using inputs::Assignment;
using inputs::kUsualSteps;
using inputs::Made;
using inputs::Maker;
using inputs::Padding;
using inputs::Recipe;
using inputs::Stepper;
using SymbolKind = inputs::Symbol::Kind;
using Range = inputs::Style::Range;

Made first_that_runs(Maker& maker, const Recipe& recipe) {
  if (std::optional<Made> made = maker.first_solved(recipe)) return maker.enlivened(std::move(*made));
  if (!maker.best_guess()) maker.give_up();
  return *maker.best_guess();  // Only the runtime can tell.
}

void expect_state(const States& states, const InputRequest& request) {
  if (request.steps > 0 && states.pairs().empty())
    fail("steps are asked for, but no output of the model looks like a state; name one with --state INPUT=OUTPUT");
}

class Planner {
 public:
  Planner(const Model& model, const InputRequest& request)
      : request_(request),
        list_(model, request),
        maker_(list_.maker()),
        sizes_(maker_.sizes()),
        states_(maker_.states()),
        base_(list_.base()),
        made_(list_.made()) {
    expect_state(states_, request);
  }

  std::vector<Generated> run() && {
    const size_t rounds = request_.count > 0 ? request_.count : request_.thorough ? 2 : 1;
    for (; round_ < static_cast<int64_t>(rounds) && !list_.is_full(); ++round_) {
      add_round();
      if (maker_.hints().empty()) break;
    }
    return std::move(list_).finish();
  }

 private:
  void add_round() {
    const size_t begin = made_.size();
    const Made first = add_mixed();
    if (list_.is_full() || maker_.hints().empty() || !first.ran()) return;
    if (round_ == 0) add_least();
    if (states_.has_cache()) {
      add_decoder_sets(list_, round_ == 0);
    } else if (first.rehearsal.whole) {
      add_extremes(first);
    } else if (const auto plain = maker_.repaired(list_.recipe(list_.resized(1, 32), Padding::None));
               plain && !list_.is_full()) {
      // Nothing shows what the operator that Lockstep lacks can take, so one set asks little of it.
      if (list_.is_new(plain->recipe.sizes)) list_.add(*plain, "plain sizes");
    }
    if (list_.is_full() || round_ > 0 || states_.has_cache()) return;
    const std::vector<Made> others(made_.begin() + static_cast<int64_t>(begin), made_.end());
    const size_t most = request_.thorough ? 16 : maker_.is_costly() ? 1 : 4;
    for (Made& made : reach_branches(maker_, others, most)) list_.add(made, made.set.purpose);
  }

  Made add_mixed() {
    const bool steps = states_.has_cache() || request_.steps > 0;
    const int64_t batch = sizes_.is_table() ? 19 : maker_.is_costly() ? 2 : 3;
    const int64_t longest = states_.has_cache() && maker_.is_costly() ? 11 : 37;
    Recipe wanted = list_.recipe(sizes_.odd(batch, longest, round_), Padding::ByTurns);
    wanted.empty_state = steps;
    Made first = first_that_runs(maker_, wanted);
    if (round_ > 0) first.set.notes.clear();
    list_.start_round(first.recipe);
    const char* purpose = sizes_.symbols().empty() ? "ordinary values" : "mixed sizes";
    list_.add(first, states_.has_cache() ? "the prefill" : purpose);

    if (round_ == 0 && first.ran() && !maker_.hints().empty()) {
      Recipe other = base_;
      other.seed = ~other.seed;
      if (other.style.padding != Padding::All) other.style.padding = Padding::None;
      if (Made twin = maker_.attempt(other); twin.ran()) made_.back().set.twin = std::move(twin.set.feeds);
    }

    if (steps) {
      list_.add_steps(std::vector<int64_t>(request_.steps.value_or(list_.is_frugal() ? 1 : kUsualSteps), 1));
    } else if (!states_.pairs().empty() && first.rehearsal.whole && request_.steps != 0) {
      warm_up(made_.back());
    }
    return first;
  }

  // Gives a set the state that the model has after two runs from zeros.
  void warm_up(Made& made) {
    Recipe cold = made.recipe;
    cold.empty_state = true;
    std::vector<std::string> notes;
    const std::vector<Generated> steps = list_.stepper().after(maker_.attempt(cold).set, {1, 1}, notes);
    for (const StatePair& pair : steps.empty() ? std::vector<StatePair>() : states_.pairs()) {
      if (!maker_.hints().contains(pair.input)) continue;
      made.set.feeds[pair.input] = steps.back().feeds.at(pair.input);
      made.set.choices[pair.input] = fmt::format("the model's own '{}'", pair.output);
    }
  }

  void add_least() {
    const auto add_if_new = [&](Assignment sizes, const std::string& purpose) {
      if (list_.is_full() || !list_.is_new(sizes)) return false;
      Recipe wanted = list_.recipe(std::move(sizes), Padding::None);
      wanted.empty_state = true;
      std::optional<Made> made = maker_.repaired(wanted, true);
      wanted.sizes = sizes_.with(base_.sizes, SymbolKind::Batch, 1);
      if (!made) made = maker_.attempt(wanted);
      if (!made->ran() || !list_.is_new(made->recipe.sizes)) return false;
      list_.add(std::move(*made), purpose);
      return true;
    };
    if (states_.has_cache() && list_.is_frugal()) return;
    if (add_if_new(list_.resized(1, 1), "the least sizes") && states_.has_cache() && request_.steps != 0)
      list_.add_steps({5}, true);

    // One query against many keys, or one row of an image.
    std::map<int64_t, std::string> lengths;
    for (const inputs::Symbol& symbol : sizes_.symbols()) {
      if (symbol.kind == SymbolKind::Length) lengths.emplace(base_.sizes.at(symbol.name), symbol.name);
    }
    constexpr size_t kMostAlone = 3;
    if (lengths.size() < 2 || list_.is_frugal() || states_.has_cache() ||
        (lengths.size() > kMostAlone && !request_.thorough))
      return;
    for (auto length = lengths.rbegin(); length != lengths.rend() && !list_.is_full(); ++length) {
      Recipe wanted = list_.recipe(base_.sizes, Padding::ByTurns);
      for (const inputs::Symbol& symbol : sizes_.symbols()) {
        if (symbol.kind == SymbolKind::Length && wanted.sizes[symbol.name] == length->first)
          wanted.sizes[symbol.name] = 1;
      }
      if (!list_.is_new(wanted.sizes)) continue;
      if (Made made = maker_.attempt(wanted); made.ran())
        list_.add(std::move(made), fmt::format("'{}' at 1", length->second));
    }
  }

  void add_extremes(const Made& first) {
    if (list_.is_full()) return;
    base_.ordinary = structural_inputs(maker_, first);
    const auto add_range = [&](Range range, const Assignment& sizes, Padding padding, const char* purpose,
                               bool widest = false) {
      if (list_.is_full()) return;
      Recipe wanted = list_.recipe(sizes, padding);
      wanted.empty_state = range == Range::Tiny;
      std::optional<Made> usual = maker_.repaired(wanted);
      wanted.sizes = base_.sizes;
      if (!usual) usual = maker_.attempt(wanted);
      if (!usual->ran()) return;
      if (std::optional<Made> made = with_extremes(maker_, *usual, range, widest))
        return list_.add(std::move(*made), purpose);
      const bool other_masks = usual->set.choices != first.set.choices;
      if (range != Range::Tiny && !widest && (list_.is_new(usual->recipe.sizes) || other_masks))
        list_.add(std::move(*usual), list_.is_new(usual->recipe.sizes) ? "round sizes" : "other masks");
    };
    // Multiples of a vector's width have paths of their own in most kernels.
    constexpr size_t kNextToNothing = 4096;  // Bytes, for a batch of 3.
    const bool many = sizes_.is_table() || first.rehearsal.bytes < kNextToNothing;
    const Assignment round = list_.resized(many ? 128 : 1, sizes_.round_length());
    if (list_.is_frugal()) return add_range(Range::Banded, round, Padding::Left, "large and tiny values");
    add_range(Range::Large, round, Padding::Left, "large values");
    add_range(Range::Tiny, list_.resized(sizes_.is_table() ? 16 : 4, 8), Padding::Right, "tiny values, zeros and ties");
    if (request_.thorough) add_range(Range::Large, base_.sizes, Padding::ByTurns, "huge values", true);
  }

  const InputRequest& request_;
  inputs::SetList list_;
  Maker& maker_;
  const inputs::OpenSizes& sizes_;
  const States& states_;
  Recipe& base_;
  std::vector<Made>& made_;
  int64_t round_ = 0;
};

}  // namespace

std::vector<Generated> generate_sets(const Model& model, const InputRequest& request) {
  return Planner(model, request).run();
}

std::vector<Generated> generate_steps(const Model& model, const Feeds& feeds, const InputRequest& request,
                                      std::vector<std::string>& notes) {
  const States states(model, request.states, request.config.names);
  expect_state(states, request);
  const int64_t steps = request.steps.value_or(states.has_cache() ? kUsualSteps : 0);
  if (steps == 0) return {};
  return Stepper(model, states, feeds, request.seed).after({feeds}, std::vector<int64_t>(steps, 1), notes);
}

Feeds hand_over(const Model& from, const Feeds& feeds, const Model& to, const InputRequest& request) {
  const States before(from, {}, request.config.names), next(to, request.states, request.config.names);
  return Stepper(from, before, feeds, request.seed).hand_over(feeds, next);
}

Generated generate_inputs(const Model& model, const InputRequest& request) {
  Maker maker(model, request);
  const Recipe plain{
      .sizes = maker.sizes().customary()[0], .seed = request.seed, .empty_state = !request.given.empty()};
  return first_that_runs(maker, plain).set;
}

Generated generate_inputs(const Model& model, const Feeds& given, const std::map<std::string, Shape>& shapes,
                          uint64_t seed) {
  return generate_inputs(model, {.given = given, .shapes = shapes, .seed = seed});
}

}  // namespace lockstep
