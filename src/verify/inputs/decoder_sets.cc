#include "verify/inputs/decoder_sets.h"

#include <algorithm>

namespace lockstep::inputs {
namespace {

using Kind = Symbol::Kind;

class DecoderSets {
 public:
  explicit DecoderSets(SetList& list)
      : list_(list), maker_(list.maker()), states_(maker_.states()), request_(list.request()) {
    for (const Symbol& symbol : maker_.sizes().symbols()) {
      if (length_.empty() && symbol.kind == Kind::Length && symbol.inputs.contains(states_.tokens()))
        length_ = symbol.name;
    }
  }

  // Where the oracle cannot fill the cache, made-up values do.
  void add_filled() {
    const Made& prefill = list_.made()[0];
    if (request_.steps == 0 || list_.is_full() || (prefill.set.step >= 0 && prefill.rehearsal.whole)) return;
    if (std::optional<Made> made = maker_.repaired(filled(7))) list_.add(std::move(*made), "a filled cache");
  }

  // A cache that slides takes no padded prefill, so its rows differ in length only here.
  void add_ragged() {
    if (!states_.slides() || request_.steps == 0 || list_.is_frugal() || list_.is_full()) return;
    if (Made made = maker_.attempt(filled(11)); made.ran())
      list_.add(std::move(made), "a cache with rows of different lengths");
  }

  void add_past_window() {
    const int64_t window = std::max(request_.config.window, states_.window());
    if (length_.empty() || window < list_.base().sizes.at(length_) || list_.is_full()) return;
    // The oracle's attention takes the square of a prefill's length, and of a made-up cache only the length.
    const int64_t longest_prefill = request_.thorough ? 4096 : maker_.is_costly() ? 0 : 512;
    constexpr int64_t kLargestCache = int64_t{1} << 25;  // Elements: 256 MiB for the oracle.
    const bool prefills = window <= longest_prefill;
    if (prefills || (request_.steps != 0 && elements_per_token() <= kLargestCache / window)) {
      if (Made made = maker_.attempt(prefills ? alone(window + 3) : filled(window + 3)); made.ran()) {
        list_.add(std::move(made), prefills ? "a context past the sliding window" : "a cache past the sliding window");
        if (prefills) add_step();
        return;
      }
    }
    list_.note(fmt::format("No set is longer than the sliding window of {} tokens.", window));
  }

  void add_preallocated() {
    if (length_.empty() || list_.is_frugal() || list_.is_full()) return;
    Recipe roomy = alone(5);
    roomy.room = 16;
    Made made = maker_.attempt(roomy);
    // Only a model that writes into its cache, and does not append to it, takes one with room to spare.
    const auto keeps_its_shape = [&](const StatePair& pair) {
      const Value& state = states_.output(made.rehearsal.outputs, pair.output);
      return pair.axis && state.is_tensor() && state.tensor().shape() == made.set.feeds.at(pair.input).tensor().shape();
    };
    if (!made.ran() || !made.rehearsal.whole || std::ranges::none_of(states_.pairs(), keeps_its_shape)) return;
    list_.add(std::move(made), "a preallocated cache");
    add_step();
  }

 private:
  // One row of so many new tokens.
  Recipe alone(int64_t tokens) const {
    Recipe wanted = list_.recipe(maker_.sizes().with(list_.base().sizes, Kind::Batch, 1), Padding::None);
    if (!length_.empty()) wanted.sizes[length_] = tokens;
    return wanted;
  }

  // One new token after so many made-up ones.
  Recipe filled(int64_t past) const {
    Recipe wanted = alone(1);
    wanted.sizes = maker_.sizes().with(wanted.sizes, Kind::Past, past);
    if (states_.slides()) {
      wanted.sizes = maker_.sizes().with(wanted.sizes, Kind::Batch, 2);
      wanted.style.padding = Padding::Left;
    }
    wanted.empty_state = false;
    return wanted;
  }

  int64_t elements_per_token() const {
    const Assignment sizes = filled(1).sizes;
    int64_t elements = 0;
    for (const StatePair& pair : states_.pairs())
      elements += pair.axis ? maker_.sizes().shape_of(pair.input, sizes).product() : 0;
    return elements;
  }

  void add_step() {
    if (request_.steps != 0) list_.add_steps({1});
  }

  SetList& list_;
  Maker& maker_;
  const States& states_;
  const InputRequest& request_;
  std::string length_;  // The symbol that counts the new tokens, if they are open.
};

}  // namespace

void add_decoder_sets(SetList& list, bool first_round) {
  DecoderSets sets(list);
  sets.add_filled();
  if (!first_round) return;
  sets.add_ragged();
  sets.add_past_window();
  sets.add_preallocated();
}

}  // namespace lockstep::inputs
