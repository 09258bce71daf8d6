// A quantised model in one form, whichever it came in: every tensor of codes has a float tensor beside it.
#pragma once

#include <unordered_set>

#include "model/slicer.h"
#include "verify/damage/piece.h"

namespace lockstep::damage {

inline bool is_encoder(const Node& node) { return node.op_type == "QuantizeLinear"; }
inline bool is_decoder(const Node& node) { return node.op_type == "DequantizeLinear"; }
// Integers of up to a byte, as quantised weights are stored.
bool holds_codes(const Tensor& tensor);

// Whether any node, in a subgraph or a function too, quantises, dequantises or computes with quantised weights.
bool is_quantized(const Model& model);
// The same for one node of the model, where `constants` has the weights that it may read.
bool is_quantized(const Node& node, const Model& model, const Feeds& constants);

// Between two integer operators this puts a DequantizeLinear and a QuantizeLinear, which change nothing. Either
// operator can then be replaced by its float original.
class DecodedCopy {
 public:
  DecodedCopy(Model copy, const Feeds& feeds);
  DecodedCopy(const DecodedCopy&) = delete;
  DecodedCopy& operator=(const DecodedCopy&) = delete;

  const Model& model() const { return model_; }
  const Slicer& graph() const { return *graph_; }
  // Quantised weights are among them as codes, and not decoded.
  const Feeds& constants() const { return constants_; }
  const Tensor* constant(const std::string& name) const;
  // Whether a tensor follows from the constants alone, as a decoded weight does.
  bool is_stored(const std::string& name) const { return stored_.contains(name); }
  // The QuantizeLinear through which all readers see a float tensor, each by way of a DequantizeLinear, or null.
  const Node* sole_encoder(const std::string& name) const;
  // Whether the node reads input `i` with a constant scale and zero point after it.
  bool reads_with_grid(const Node& node, size_t i) const;

 private:
  void decode_between_operators();

  Model model_;
  Feeds constants_;
  std::unordered_set<std::string> stored_;
  std::optional<Slicer> graph_;
};

}  // namespace lockstep::damage
