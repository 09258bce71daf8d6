// Seeded inputs that a model accepts.
#pragma once

#include "verify/runtime.h"

namespace lockstep {

struct Generated {
  Feeds feeds;
  std::map<std::string, std::string> choices;  // For each input that was made, how: "indices from 0 to 30521".
  std::vector<std::string> notes;
};

// Makes every input that `given` lacks, in the shape that `shapes` names for it or else in one that the model runs on.
// Inputs that turn the outputs into NaN or constants prove nothing, so it then tries others. Throws if none run.
Generated generate_inputs(const Model& model, const Feeds& given, const std::map<std::string, Shape>& shapes,
                          uint64_t seed);

}  // namespace lockstep
