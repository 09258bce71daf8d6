// The places where a copy rounds a tensor of the original to a grid.
#pragma once

#include <functional>

#include "verify/damage/decoded_copy.h"
#include "verify/damage/statistics.h"

namespace lockstep::damage {

struct Quantizer {
  enum class Kind : uint8_t { Static, Dynamic, Weight };

  std::string tensor;  // The original's name.
  Kind kind = Kind::Static;
  // Is given the original's tensor, and gives the same shape. The copy must outlive it.
  std::function<Rounded(const Tensor&)> round;
};

std::string_view name(Quantizer::Kind kind);

// That of a QuantizeLinear with a constant scale, or of an operator that quantises its first input anew on every run.
// Nothing for any other node.
std::optional<Quantizer> activation_quantizer(const DecodedCopy& copy, const Node& node, std::string tensor);

// Those of the weights that `nodes` of the copy hold as codes. Each is paired with the nearest among `originals`, as it
// is or transposed.
std::vector<Quantizer> weight_quantizers(const DecodedCopy& copy, const NodeSet& nodes, const Feeds& originals);

}  // namespace lockstep::damage
