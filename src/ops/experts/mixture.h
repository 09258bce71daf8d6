// A mixture of experts, as MoE and QMoE both state it. Each expert is a feed-forward network of two layers.
#pragma once

#include <functional>
#include <memory>

#include "ops/experts/routing.h"
#include "ops/quant/stored_weights.h"
#include "simd/vector_math.h"

namespace lockstep::experts {

// f(gate), or with a second projection f(min(gate, limit)) * (clamp(up, ±limit) + offset).
struct Activation {
  explicit Activation(const Node& node);

  // How the first layer holds both projections. With None the third layer is `up`, if there is one.
  enum class Fusion : uint8_t { None, Interleaved, Halves };
  Fusion fusion = Fusion::None;
  bool needs_up = false;
  simd::Unary f;
  bool squares = false;
  double limit = HUGE_VAL;
  bool limits_result = false;  // The limit is on f(gate), and not on the gate.
  double offset = 0;
};

// One layer of every expert.
struct Layer {
  std::function<std::unique_ptr<StoredWeights>(int64_t expert)> weights;  // Empty if there is no such layer.
  int64_t width = 0;
  Tensor bias;
  int64_t byte_block = 0;  // Other than 0, a runtime may round the layer's input to 8 bits in blocks of this size.
};

struct Mixture {
  Router router;
  Activation activation;
  int64_t tokens = 0, count = 0, hidden = 0, inner = 0;
  bool quantized = false;
  Layer first, second, third;
  Tensor logits, mixing_weights;  // In float64. The second may be no tensor.

  Scores scores(int64_t token) const {
    return {logits.span<double>().subspan(token * count, count),
            mixing_weights ? mixing_weights.data<double>() + token * count : nullptr};
  }
  // The gate's place in a row of the first layer's output, and that of `up` if it is there too.
  int64_t gate_at(int64_t i) const { return activation.fusion == Activation::Fusion::Interleaved ? 2 * i : i; }
  int64_t up_at(int64_t i) const {
    using enum Activation::Fusion;
    return activation.fusion == Interleaved ? 2 * i + 1 : activation.fusion == Halves ? inner + i : i;
  }
  bool has_up() const { return activation.fusion != Activation::Fusion::None || third.weights != nullptr; }
};

Rule error_rule(const Call& call, Mixture mixture);

}  // namespace lockstep::experts
