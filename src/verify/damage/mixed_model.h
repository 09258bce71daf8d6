// A float model in which any choice of nodes can be made to compute as they do in its quantised copy.
#pragma once

#include <set>

#include "verify/damage/origins.h"
#include "verify/damage/quantizers.h"

namespace lockstep::damage {

// A node of the original that the copy computes otherwise, with any that were folded into it.
struct ChangedNode {
  size_t index = 0;       // Its position in the original.
  size_t last = 0;        // That of the last node folded into it, whose results are its own.
  bool quantized = true;  // Or else the copy differs in some other way here.
  bool has_weights = false;
  std::vector<size_t> quantizers;
};

// For each changed node, whether it computes as in the copy.
using Selection = std::vector<bool>;

class MixedModel {
 public:
  // The tensors are paired on `feeds`, which are the original's. Unless `op_types` is empty, only nodes of those
  // operators and nodes with subgraphs count as changed.
  MixedModel(Model original, Model copy, const Feeds& feeds, const Renaming& interface,
             const std::set<std::string>& op_types = {});
  MixedModel(const MixedModel&) = delete;
  MixedModel& operator=(const MixedModel&) = delete;

  const Model& original() const { return original_; }
  const Feeds& constants() const { return constants_; }
  const std::vector<ChangedNode>& changed() const { return changed_; }
  const std::vector<Quantizer>& quantizers() const { return quantizers_; }
  // ONNX Runtime quantises the float weights of a Conv or a Gemm between two quantisers as it loads a model. For such a
  // node, the two lists of other changed nodes that remove one of those if they are all left in float.
  std::vector<std::vector<size_t>> ways_to_keep_in_float(size_t changed) const;
  // The original's computed floats that have a counterpart in the copy, in order.
  const std::vector<std::string>& paired() const { return paired_; }

 private:
  friend class MixedRun;
  class Builder;

  // A node of the original, or the copy's nodes in its place. Tensors are numbered.
  struct Step {
    Piece piece;
    std::vector<size_t> inputs, outputs;
    // Where a piece of the copy takes its floats in another type, and gives them so.
    std::vector<DType> input_types, output_types;
    std::optional<size_t> changed;
    // If it has any, the step is for a node that is left in float while all these tensors are rounded.
    std::vector<size_t> between;
  };
  // A quantiser through which all readers see a tensor. As in ONNX Runtime's QDQ form, it stays for as long as any of
  // the nodes around it is quantised.
  struct SharedQuantizer {
    Step round_trip;
    std::vector<size_t> owners;
  };
  size_t slot(const std::string& name) const;

  Model original_;
  Feeds constants_;
  DecodedCopy copy_;
  std::unordered_map<std::string, size_t> slots_;
  std::vector<Step> steps_;  // In order, with each of the copy's after the node that it replaces.
  std::map<size_t, SharedQuantizer> shared_;
  std::vector<ChangedNode> changed_;
  std::vector<Quantizer> quantizers_;
  std::vector<std::string> paired_;
};

}  // namespace lockstep::damage
