// Seeded inputs that a model accepts: a few sets, each with a purpose.
#pragma once

#include <set>

#include "verify/runtime.h"

namespace lockstep {

struct Generated {
  Feeds feeds;
  std::map<std::string, std::string> choices;  // For each input that was made, how: "indices from 0 to 30521".
  std::set<std::string> derived;  // Those of them that follow from the others, as positions and an empty cache do.
  std::vector<std::string> notes;
  std::string purpose;   // "every open size at its least".
  bool extreme = false;  // Its values are far from those that a model is trained or calibrated on.
  int64_t step = -1;     // Of a model with state: how many runs have made it. The sets before it hold their inputs.
  // Of the first set: the same shapes with other values, to show up a session that goes by shapes alone.
  std::optional<Feeds> twin;
};

// What a decoder's inputs and outputs are called. A name that is empty, or that the model lacks, is passed over.
struct DecoderNames {
  std::string tokens, mask, positions, logits;
  std::map<std::string, std::string> states;  // The output that feeds each of these inputs.
};

// What the files beside a language model say of it. 0 leaves a size to the model.
struct DecoderConfig {
  DecoderNames names;
  int64_t window = 0;  // How far back its attention reaches.
  int64_t head_size = 0;
};

struct InputRequest {
  Feeds given;                          // These are kept, and the rest are made.
  std::map<std::string, Shape> shapes;  // These are pinned, and the other sizes vary.
  uint64_t seed = 0;
  size_t count = 0;  // How many sets. 0 leaves it to the model.
  bool thorough = false;
  std::optional<int64_t> steps;               // How often state is fed back. By default, only a cache is.
  std::map<std::string, std::string> states;  // The output that feeds each of these inputs.
  DecoderConfig config;
};

// The first has a batch, another odd size for each symbol and padded masks. Then come the least sizes, large and tiny
// values, and the other branches, as far as the model has those. Throws if no inputs run.
std::vector<Generated> generate_sets(const Model& model, const InputRequest& request);

// The sets that follow `feeds`, each with the state and the token that the oracle made of the one before. They end
// early, with a note in `notes`, where the model does not run on.
std::vector<Generated> generate_steps(const Model& model, const Feeds& feeds, const InputRequest& request,
                                      std::vector<std::string>& notes);

// The inputs of `to` that follow from the oracle's run of the model before it in a pipeline: an encoder's states and
// mask, or a prefill's cache and its next token. The request is that of `to`. Throws if `from` does not run.
Feeds hand_over(const Model& from, const Feeds& feeds, const Model& to, const InputRequest& request);

// One plain set, with a batch of 1 and masks of ones, as for timing a model. It makes every input that `given` lacks,
// in the shape that `shapes` names for it or else in one that the model runs on. Throws if none run.
Generated generate_inputs(const Model& model, const Feeds& given, const std::map<std::string, Shape>& shapes,
                          uint64_t seed);
Generated generate_inputs(const Model& model, const InputRequest& request);

}  // namespace lockstep
