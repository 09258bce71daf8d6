// Tells the parts of a model that repeat, as its layers do.
#pragma once

#include <unordered_set>

#include "verify/runtime.h"

namespace lockstep {

inline constexpr const char* kLikeAnotherLayer = "their fusions on some inputs, where a layer like theirs was screened";

// Two sets of nodes are alike if a rewrite can tell them apart only by the values of large weights and of inputs. They
// have the same operators, attributes, wiring, shapes and small constants, and the same tensors are read elsewhere.
class Likeness {
 public:
  explicit Likeness(const Slicer& slicer) : slicer_(slicer), hashes_(slicer.size()) {}

  // Whether it has been shown nodes like these before. `values` must hold all that they read, but for weights.
  bool repeats(const NodeSet& nodes, const Feeds& values);

 private:
  uint64_t hash_of(size_t index, const Feeds& values);

  const Slicer& slicer_;
  std::vector<std::optional<uint64_t>> hashes_;
  std::unordered_set<uint64_t> seen_;
};

}  // namespace lockstep
