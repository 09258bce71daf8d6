#include "verify/generate.h"

#include <algorithm>

#include "verify/inputs/branches.h"
#include "verify/inputs/extremes.h"

namespace lockstep {
namespace {

using inputs::Assignment;
using inputs::Made;
using inputs::Maker;
using inputs::Padding;
using inputs::Recipe;
using inputs::Rehearsal;
using Kind = inputs::Symbol::Kind;
using Range = inputs::Style::Range;

// The first step reads what the prefill wrote, and the second what a step wrote.
constexpr int64_t kUsualSteps = 2;

// Feeds a model's state back, on the oracle's engine.
class Stepper {
 public:
  Stepper(const Model& model, const States& states, const Feeds& first, uint64_t seed)
      : states_(states),
        program_(model, {.exact = true, .threads = 0, .optimize = false, .cache = false, .lenient = true},
                 names(first)),
        random_(seed, 1) {}

  // Sets that each bring one of the `counts` of tokens, as far as the model runs on them.
  std::vector<Generated> after(Generated set, const std::vector<int64_t>& counts, std::vector<std::string>& notes) {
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
      notes.push_back(
          fmt::format("The model's state could not be fed back for step {}: {}.", sets.size() + 1, e.what()));
    }
    return sets;
  }

 private:
  static std::vector<std::string> names(const Feeds& feeds) {
    std::vector<std::string> all;
    for (const auto& [name, value] : feeds) all.push_back(name);
    return all;
  }

  const States& states_;
  Program program_;
  Random random_;
};

Made first_that_runs(Maker& maker, const Recipe& recipe) {
  if (std::optional<Made> made = maker.first_solved(recipe)) return maker.enlivened(std::move(*made));
  if (!maker.best_guess()) maker.give_up();
  return *maker.best_guess();  // Only the runtime can tell.
}

int64_t window_of(const Model& model) {
  int64_t window = 0;
  for_each_node(model.graph, [&](const Node& node) {
    const Attribute* size = node.find("local_window_size");
    if (size != nullptr && size->ints.size() == 1) window = std::max(window, size->ints[0]);
  });
  return window;
}

class Planner {
 public:
  Planner(const Model& model, const InputRequest& request)
      : model_(model), request_(request), maker_(model, request), sizes_(maker_.sizes()), states_(maker_.states()) {
    if (request.steps > 0 && states_.pairs().empty())
      fail("steps are asked for, but no output of the model looks like a state; name one with --state INPUT=OUTPUT");
  }

  std::vector<Generated> run() && {
    const size_t rounds = request_.count > 0 ? request_.count : request_.thorough ? 2 : 1;
    for (; round_ < static_cast<int64_t>(rounds) && !is_full(); ++round_) {
      add_round();
      if (maker_.hints().empty()) break;
    }
    std::vector<Generated> sets;
    for (Made& made : made_) sets.push_back(std::move(made.set));
    sets[0].notes.insert(sets[0].notes.end(), notes_.begin(), notes_.end());
    while (sets.size() < request_.count) sets.push_back(sets.back());  // A model without inputs has only one.
    return sets;
  }

 private:
  // Steps that were asked for do not count.
  bool is_full() const { return request_.count > 0 && made_.size() >= request_.count + asked_steps_; }
  bool is_frugal() const { return maker_.is_costly() && !request_.thorough; }

  // The values of each set are drawn apart, and from the seed and the set's number alone.
  Recipe recipe(Assignment sizes, Padding padding) const {
    Recipe result = base_;
    result.sizes = std::move(sizes);
    result.style.padding = pads_ || padding == Padding::None ? padding : base_.style.padding;
    result.seed = made_.empty() ? request_.seed : Random(request_.seed, made_.size()).bits();
    return result;
  }

  // The widths that the weights fix are known from the first set.
  Assignment resized(int64_t batch, int64_t length) const {
    return sizes_.with(sizes_.with(base_.sizes, Kind::Batch, batch), Kind::Length, length);
  }

  bool is_new(const Assignment& sizes) const {
    return std::none_of(made_.begin(), made_.end(), [&](const Made& made) { return made.recipe.sizes == sizes; });
  }

  void add(Made made, std::string purpose) {
    if (is_full()) return;
    made.set.purpose = std::move(purpose);
    made.rehearsal.outputs.clear();
    made_.push_back(std::move(made));
  }

  // The steps after the last set.
  void add_steps(const std::vector<int64_t>& counts) {
    if (counts.empty() || is_full()) return;
    made_.back().set.step = 0;
    const Made first = made_.back();
    if (!stepper_) stepper_.emplace(model_, states_, request_.given, request_.seed);
    for (Generated& set : stepper_->after(first.set, counts, notes_)) {
      // A step may take another branch than the run before it.
      Rehearsal rehearsal = first.rehearsal.taken.empty() ? Rehearsal{} : maker_.rehearser().run(set.feeds, {});
      std::string purpose = set.purpose;
      add({first.recipe, std::move(set), std::move(rehearsal)}, std::move(purpose));
    }
  }

  void add_round() {
    const size_t begin = made_.size();
    const Made first = add_mixed();
    if (is_full() || maker_.hints().empty() || !first.ran()) return;
    if (round_ == 0) add_least();
    if (states_.has_cache()) {
      add_cache_sets();
    } else if (first.rehearsal.whole) {
      add_extremes(first);
    } else if (const auto plain = maker_.repaired(recipe(resized(1, 32), Padding::None)); plain && !is_full()) {
      // Nothing shows what the operator that Lockstep lacks can take, so one set asks little of it.
      if (is_new(plain->recipe.sizes)) add(*plain, "plain sizes");
    }
    if (is_full() || round_ > 0 || states_.has_cache()) return;
    const std::vector<Made> others(made_.begin() + static_cast<int64_t>(begin), made_.end());
    const size_t most = request_.thorough ? 16 : maker_.is_costly() ? 1 : 4;
    for (Made& made : reach_branches(maker_, others, most)) add(made, made.set.purpose);
  }

  Made add_mixed() {
    const bool steps = states_.has_cache() || request_.steps > 0;
    const int64_t batch = sizes_.is_table() ? 19 : maker_.is_costly() ? 2 : 3;
    const int64_t longest = states_.has_cache() && maker_.is_costly() ? 11 : 37;
    Recipe wanted = recipe(sizes_.odd(batch, longest, round_), Padding::ByTurns);
    wanted.empty_state = steps;
    Made first = first_that_runs(maker_, wanted);
    if (round_ > 0) first.set.notes.clear();
    base_ = first.recipe;
    sizes_.learn(base_.sizes);
    pads_ = base_.style.padding == Padding::ByTurns;
    const char* purpose = sizes_.symbols().empty() ? "ordinary values" : "mixed sizes";
    add(first, states_.has_cache() ? "the prefill" : purpose);

    if (round_ == 0 && first.ran() && !maker_.hints().empty()) {
      Recipe other = base_;
      other.seed = ~other.seed;
      if (other.style.padding != Padding::All) other.style.padding = Padding::None;
      if (Made twin = maker_.attempt(other); twin.ran()) made_.back().set.twin = std::move(twin.set.feeds);
    }

    if (round_ == 0 && request_.steps) asked_steps_ = *request_.steps;
    if (steps) {
      add_steps(std::vector<int64_t>(request_.steps.value_or(is_frugal() ? 1 : kUsualSteps), 1));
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
    if (!stepper_) stepper_.emplace(model_, states_, request_.given, request_.seed);
    const std::vector<Generated> steps = stepper_->after(maker_.attempt(cold).set, {1, 1}, notes);
    for (const StatePair& pair : steps.empty() ? std::vector<StatePair>() : states_.pairs()) {
      if (!maker_.hints().contains(pair.input)) continue;
      made.set.feeds[pair.input] = steps.back().feeds.at(pair.input);
      made.set.choices[pair.input] = fmt::format("the model's own '{}'", pair.output);
    }
  }

  void add_least() {
    const auto add_if_new = [&](Assignment sizes, const std::string& purpose) {
      if (is_full() || !is_new(sizes)) return false;
      Recipe wanted = recipe(std::move(sizes), Padding::None);
      wanted.empty_state = true;
      std::optional<Made> made = maker_.repaired(wanted, true);
      wanted.sizes = sizes_.with(base_.sizes, Kind::Batch, 1);
      if (!made) made = maker_.attempt(wanted);
      if (!made->ran() || !is_new(made->recipe.sizes)) return false;
      add(std::move(*made), purpose);
      return true;
    };
    if (states_.has_cache() && is_frugal()) return;
    if (add_if_new(resized(1, 1), "the least sizes") && states_.has_cache() && request_.steps != 0) add_steps({5});

    // One query against many keys, or one row of an image.
    std::map<int64_t, std::string> lengths;
    for (const inputs::Symbol& symbol : sizes_.symbols()) {
      if (symbol.kind == Kind::Length) lengths.emplace(base_.sizes.at(symbol.name), symbol.name);
    }
    constexpr size_t kMostAlone = 3;
    if (lengths.size() < 2 || is_frugal() || states_.has_cache() || (lengths.size() > kMostAlone && !request_.thorough))
      return;
    for (auto length = lengths.rbegin(); length != lengths.rend() && !is_full(); ++length) {
      Recipe wanted = recipe(base_.sizes, Padding::ByTurns);
      for (const inputs::Symbol& symbol : sizes_.symbols()) {
        if (symbol.kind == Kind::Length && wanted.sizes[symbol.name] == length->first) wanted.sizes[symbol.name] = 1;
      }
      if (!is_new(wanted.sizes)) continue;
      if (Made made = maker_.attempt(wanted); made.ran())
        add(std::move(made), fmt::format("'{}' at 1", length->second));
    }
  }

  void add_extremes(const Made& first) {
    if (is_full()) return;
    base_.ordinary = structural_inputs(maker_, first);
    const auto add_range = [&](Range range, const Assignment& sizes, Padding padding, const char* purpose,
                               bool widest = false) {
      if (is_full()) return;
      Recipe wanted = recipe(sizes, padding);
      wanted.empty_state = range == Range::Tiny;
      std::optional<Made> usual = maker_.repaired(wanted);
      wanted.sizes = base_.sizes;
      if (!usual) usual = maker_.attempt(wanted);
      if (!usual->ran()) return;
      if (std::optional<Made> made = with_extremes(maker_, *usual, range, widest))
        return add(std::move(*made), purpose);
      const bool other_masks = usual->set.choices != first.set.choices;
      if (range != Range::Tiny && !widest && (is_new(usual->recipe.sizes) || other_masks))
        add(std::move(*usual), is_new(usual->recipe.sizes) ? "round sizes" : "other masks");
    };
    // Multiples of a vector's width have paths of their own in most kernels.
    constexpr size_t kNextToNothing = 4096;  // Bytes, for a batch of 3.
    const bool many = sizes_.is_table() || first.rehearsal.bytes < kNextToNothing;
    const Assignment round = resized(many ? 128 : 1, sizes_.round_length());
    if (is_frugal()) return add_range(Range::Banded, round, Padding::Left, "large and tiny values");
    add_range(Range::Large, round, Padding::Left, "large values");
    add_range(Range::Tiny, resized(sizes_.is_table() ? 16 : 4, 8), Padding::Right, "tiny values, zeros and ties");
    if (request_.thorough) add_range(Range::Large, base_.sizes, Padding::ByTurns, "huge values", true);
  }

  void add_cache_sets() {
    const auto& lengths = sizes_.symbols();
    const auto own = std::find_if(lengths.begin(), lengths.end(), [&](const inputs::Symbol& symbol) {
      return symbol.kind == Kind::Length && symbol.inputs.contains(states_.tokens());
    });
    const auto alone = [&](int64_t tokens) {
      Recipe wanted = recipe(sizes_.with(base_.sizes, Kind::Batch, 1), Padding::None);
      if (own != lengths.end()) wanted.sizes[own->name] = tokens;
      return wanted;
    };
    const std::vector<int64_t> step(request_.steps == 0 ? 0 : 1, 1);
    if (made_[0].set.step < 0 || !made_[0].rehearsal.whole) {
      // The oracle cannot fill the cache, so made-up values do.
      Recipe filled = alone(1);
      filled.sizes = sizes_.with(filled.sizes, Kind::Past, 7);
      filled.empty_state = false;
      if (auto made = maker_.repaired(filled); made && request_.steps != 0) add(std::move(*made), "a filled cache");
    }
    if (own == lengths.end() || round_ > 0) return;

    // The oracle's attention takes the square of the length.
    const int64_t window = std::max(request_.window, window_of(model_));
    const int64_t affordable = request_.thorough ? 4096 : maker_.is_costly() ? 0 : 512;
    if (window >= base_.sizes.at(own->name) && window <= affordable && !is_full()) {
      if (Made made = maker_.attempt(alone(window + 3)); made.ran()) {
        add(std::move(made), "a context past the sliding window");
        add_steps(step);
      }
    } else if (window >= base_.sizes.at(own->name)) {
      notes_.push_back(fmt::format("No set is longer than the sliding window of {} tokens.", window));
    }

    if (is_frugal() || is_full()) return;
    Recipe roomy = alone(5);
    roomy.room = 16;
    Made made = maker_.attempt(roomy);
    // Only a model that writes into its cache, and does not append to it, takes one with room to spare.
    const auto keeps_its_shape = [&](const StatePair& pair) {
      const auto& outputs = model_.graph.outputs;
      const auto output = std::find_if(outputs.begin(), outputs.end(), [&](auto& o) { return o.name == pair.output; });
      const Value& state = made.rehearsal.outputs[output - outputs.begin()];
      return pair.axis && state.is_tensor() && state.tensor().shape() == made.set.feeds.at(pair.input).tensor().shape();
    };
    if (!made.ran() || !made.rehearsal.whole ||
        std::none_of(states_.pairs().begin(), states_.pairs().end(), keeps_its_shape))
      return;
    add(std::move(made), "a preallocated cache");
    add_steps(step);
  }

  const Model& model_;
  const InputRequest& request_;
  Maker maker_;
  inputs::OpenSizes& sizes_;
  const States& states_;
  std::optional<Stepper> stepper_;
  Recipe base_;       // That of the round's first set.
  bool pads_ = true;  // The model takes masks that are padded on either side.
  int64_t round_ = 0;
  size_t asked_steps_ = 0;
  std::vector<Made> made_;
  std::vector<std::string> notes_;
};

}  // namespace

std::vector<Generated> generate_sets(const Model& model, const InputRequest& request) {
  return Planner(model, request).run();
}

std::vector<Generated> generate_steps(const Model& model, const Feeds& feeds, const InputRequest& request,
                                      std::vector<std::string>& notes) {
  const States states(model, request.states);
  if (request.steps > 0 && states.pairs().empty())
    fail("steps are asked for, but no output of the model looks like a state; name one with --state INPUT=OUTPUT");
  const int64_t steps = request.steps.value_or(states.has_cache() ? kUsualSteps : 0);
  if (steps == 0) return {};
  return Stepper(model, states, feeds, request.seed).after({feeds}, std::vector<int64_t>(steps, 1), notes);
}

Generated generate_inputs(const Model& model, const Feeds& given, const std::map<std::string, Shape>& shapes,
                          uint64_t seed) {
  const InputRequest request{.given = given, .shapes = shapes};
  Maker maker(model, request);
  return first_that_runs(maker, {.sizes = maker.sizes().customary()[0], .seed = seed, .empty_state = !given.empty()})
      .set;
}

}  // namespace lockstep
