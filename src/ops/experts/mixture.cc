// ONNX Runtime's MoE and QMoE. The tokens that go to one expert pass through it together.
#include "ops/experts/mixture.h"

#include <algorithm>

#include "core/convert.h"
#include "ops/nn/products.h"
#include "ops/tensor/strided.h"
#include "simd/normalize.h"

namespace lockstep {
namespace experts {

Activation::Activation(const Node& node) {
  using simd::Function;
  enum Kind : uint8_t { kRelu, kGelu, kSilu, kIdentity, kRelu2, kSwiglu, kGeglu };
  // The documentation does not say which GELU "gelu" is. ONNX Runtime takes the one that it states for "geglu".
  constexpr Function kFunctions[] = {Function::Relu, Function::GeluTanh, Function::Swish,   Function::Identity,
                                     Function::Relu, Function::Swish,    Function::GeluTanh};
  const auto kind =
      node.choice<Kind>("activation_type", {"relu", "gelu", "silu", "identity", "relu2", "swiglu", "geglu"});
  f = {kFunctions[kind], 1};
  squares = kind == kRelu2;
  needs_up = kind >= kSwiglu;
  if (!needs_up) return;
  const auto layout = node.attr<int64_t>("swiglu_fusion", 0);
  if (layout < 0 || layout > 2) fail("swiglu_fusion must be 0, 1 or 2, not {}", layout);
  fusion = static_cast<Fusion>(layout);
  if (kind != kSwiglu) return;
  f.alpha = node.attr<float>("activation_alpha", 1);
  offset = node.attr<float>("activation_beta", 0);
  limit = node.attr<float>("swiglu_limit", HUGE_VALF);
  limits_result = node.attr<bool>("swiglu_limit_after_activation", false);
}

namespace {

// Floats [N, K].
class PlainWeights final : public StoredWeights {
 public:
  explicit PlainWeights(const Tensor& matrix)
      : StoredWeights(matrix.dim(1), matrix.dim(0), matrix.dim(1)), matrix_(matrix) {}

  void read(int64_t first, int64_t count, Tensor& out) const override {
    convert(matrix_.dtype(), matrix_.view(first * k, {count * k}).raw(), out.dtype(), out.raw(), count * k);
  }

 private:
  Tensor matrix_;
};

Tensor part_of(const Tensor& all, int64_t expert) {
  return all ? all.view(expert * all.shape().product(1), all.shape().slice(1)) : Tensor();
}

// The layer's output for the rows of `x`.
template <class T>
Tensor through(const Layer& layer, int64_t expert, const Tensor& x) {
  Tensor y(dtype_of<T>(), {x.dim(0), layer.width});
  const Tensor bias = layer.bias ? part_of(layer.bias, expert).as<T>() : Tensor();
  const std::unique_ptr<StoredWeights> weights = layer.weights(expert);
  weights->multiply<T>(x.dim(0), x.data<T>(), bias ? bias.data<T>() : nullptr, y.data<T>());
  return y;
}

template <class T>
Tensor activated(const Mixture& m, const Tensor& gates, const Tensor& ups) {
  const Activation& a = m.activation;
  const auto limit = static_cast<T>(a.limit), offset = static_cast<T>(a.offset);
  Tensor result(dtype_of<T>(), {gates.dim(0), m.inner});
  for (int64_t row = 0; row < gates.dim(0); ++row) {
    const T* gate = gates.data<T>() + row * gates.dim(1);
    const T* up = ups.data<T>() + row * ups.dim(1);
    T* y = result.data<T>() + row * m.inner;
    for (int64_t i = 0; i < m.inner; ++i) {
      y[i] = a.limits_result ? gate[m.gate_at(i)] : std::min(gate[m.gate_at(i)], limit);
    }
    simd::apply(a.f, y, y, m.inner);
    if (a.squares) simd::multiply_add<T>(y, y, nullptr, m.inner, y);
    for (int64_t i = 0; m.has_up() && i < m.inner; ++i) {
      if (a.limits_result) y[i] = std::min(y[i], limit);
      y[i] *= std::min(std::max(up[m.up_at(i)], -limit), limit) + offset;
    }
  }
  return result;
}

template <class T>
void mix(const Mixture& m, const Tensor& x, T* y) {
  std::vector<std::vector<int64_t>> tokens(m.count);
  std::vector<std::vector<double>> shares(m.count);
  for (int64_t token = 0; token < m.tokens; ++token) {
    const Chosen chosen = m.router.choose(m.scores(token).logits);
    const std::vector<double> weights = m.router.weights(m.scores(token), chosen, nullptr);
    for (size_t i = 0; i < chosen.size(); ++i) {
      tokens[chosen[i]].push_back(token);
      shares[chosen[i]].push_back(weights[i]);
    }
  }
  std::fill_n(y, m.tokens * m.hidden, T{0});
  for (int64_t e = 0; e < m.count; ++e) {
    if (tokens[e].empty()) continue;
    const Tensor rows = take_along(x, 0, tokens[e]);
    const Tensor gates = through<T>(m.first, e, rows);
    const Tensor inner = activated<T>(m, gates, m.third.weights ? through<T>(m.third, e, rows) : gates);
    const Tensor results = through<T>(m.second, e, inner);
    for (int64_t i = 0; i < rows.dim(0); ++i) {
      T* sum = y + tokens[e][i] * m.hidden;
      simd::add_scaled(results.data<T>() + i * m.hidden, m.hidden, static_cast<T>(shares[e][i]), sum, sum);
    }
  }
}

class MixtureOfExperts {
 public:
  MixtureOfExperts(const Node& node, bool quantized) : router_(node), activation_(node), quantized_(quantized) {
    if (!quantized) return;
    if (const auto type = node.attr<std::string>("quant_type", "int"); type != "int") {
      unsupported("the quant_type '{}' is not supported", type);
    }
    if (node.attr<int64_t>("weights_prepacked", -1) == 1) unsupported("the weights are packed for one GPU's kernels");
    block_ = node.attr<int64_t>("block_size", 0);
    if (block_ != 0) check_block_size(block_);
    takes_bytes_ = node.attr<int64_t>("accuracy_level", 0) == 4;
    for (const size_t i : {0, 1, 2}) {
      const auto bits =
          node.attr(fmt::format("fc{}_expert_weight_bits", i + 1), node.attr<int64_t>("expert_weight_bits", 4));
      if (bits != 2 && bits != 3 && bits != 4 && bits != 8) fail("weights must have 2, 3, 4 or 8 bits, not {}", bits);
      bits_[i] = static_cast<int>(bits);
    }
  }

  template <class T>
  void run(Call& call) const {
    const Mixture m = mixture_of(call);
    mix(m, call.input<T>(kInput).reshaped({m.tokens, m.hidden}), call.output<T>(0, call.shape(kInput)));
  }

  Rule error_rule(const Call& call, size_t /*output*/) const { return experts::error_rule(call, mixture_of(call)); }

 private:
  enum Input : size_t { kInput, kLogits, kFirstLayer, kZeros = 11, kMixingWeights = 14 };

  // Each layer has its weights, in QMoE its scales, and its bias.
  size_t weights_input(size_t layer) const { return kFirstLayer + layer * (quantized_ ? 3 : 2); }

  Mixture mixture_of(const Call& call) const {
    const Shape& x = call.shape(kInput);
    if (x.rank() != 2 && x.rank() != 3) fail("the input must have rank 2 or 3, but has the shape {}", x);
    Mixture m{router_, activation_, x.product(0, x.rank() - 1), call.input(kLogits).dim(-1), x.back()};
    m.quantized = quantized_;
    call.expect_shape(kLogits, {m.tokens, m.count});
    if (router_.k > m.count) fail("k is {}, but there are {} experts", router_.k, m.count);
    m.logits = call.input<double>(kLogits);
    if (call.has_input(kMixingWeights)) {
      call.expect_shape(kMixingWeights, call.shape(kLogits));
      m.mixing_weights = call.input<double>(kMixingWeights);
    }
    const bool fused = activation_.fusion != Activation::Fusion::None, has_third = call.has_input(weights_input(2));
    if (fused && has_third) fail("with swiglu_fusion the first layer holds the third too");
    if (activation_.needs_up && !fused && !has_third) fail("a gated activation needs swiglu_fusion or fc3's weights");
    call.expect_rank(kFirstLayer, 3);
    m.inner = call.shape(kFirstLayer)[1] / (fused ? 2 : 1);
    if (m.hidden == 0 || m.inner == 0) fail("the weights {} are empty", call.shape(kFirstLayer));
    m.first = layer_of(call, 0, {m.count, fused ? 2 * m.inner : m.inner, m.hidden});
    m.second = layer_of(call, 1, {m.count, m.hidden, m.inner});
    if (has_third) m.third = layer_of(call, 2, {m.count, m.inner, m.hidden});
    return m;
  }

  // `shape` is that of the weights once they are unpacked: [experts, N, K].
  Layer layer_of(const Call& call, size_t index, const Shape& shape) const {
    const size_t input = weights_input(index), bias = weights_input(index + 1) - 1;
    Layer layer{.width = shape[1]};
    if (call.has_input(bias)) {
      call.expect_shape(bias, shape.slice(0, 2));
      layer.bias = call.input(bias);
    }
    expect_own_type(call, {bias});
    if (quantized_) return with_codes(std::move(layer), call, index, shape);
    expect_own_type(call, {input});
    call.expect_shape(input, shape);
    layer.weights = [all = call.input(input)](int64_t e) { return std::make_unique<PlainWeights>(part_of(all, e)); };
    return layer;
  }

  Layer with_codes(Layer layer, const Call& call, size_t index, const Shape& shape) const {
    const size_t input = weights_input(index);
    const int64_t count = shape[0], n = shape[1], k = shape[2];
    const BlockWeights::Format format{k, n, block_ != 0 ? block_ : k, bits_[index]};
    if (k % format.block != 0 || k * format.bits % 8 != 0) {
      fail("rows of {} weights fill no whole number of blocks and bytes", k);
    }
    call.expect_shape(input, {count, n, k * format.bits / 8});
    if (format.blocks() > 1 || call.input(input + 1).rank() != 2) {
      call.expect_shape(input + 1, {count, n, format.blocks()});
    } else {
      call.expect_shape(input + 1, {count, n});
    }
    const Tensor zeros = call.has_input(kZeros + index) ? zeros_of(call, kZeros + index, count, format) : Tensor();
    layer.weights = [format, zeros, codes = call.data<uint8_t>(input), scales = call.input(input + 1)](int64_t e) {
      return std::make_unique<BlockWeights>(format, codes + e * format.n * (format.k * format.bits / 8),
                                            part_of(scales, e), part_of(zeros, e));
    };
    // ONNX Runtime has no float kernel for blocks of 8 bits, nor for most of 2.
    if (block_ != 0 && (takes_bytes_ || format.bits != 4)) layer.byte_block = block_;
    return layer;
  }

  // As BlockWeights takes them.
  static Tensor zeros_of(const Call& call, size_t input, int64_t count, const BlockWeights::Format& format) {
    const Tensor& given = call.input<uint8_t>(input);
    if (format.blocks() > 1 || given.rank() != 2) {
      call.expect_shape(input, {count, format.n, ceil_div(format.blocks() * format.bits, 8)});
      return given;
    }
    // With one for each column, those of neighbouring columns share a byte.
    const int64_t bytes = ceil_div(format.n * format.bits, 8);
    call.expect_shape(input, {count, bytes});
    Tensor zeros(DType::UInt8, {count, format.n});
    for (int64_t i = 0; i < zeros.size(); ++i) {
      zeros.data<uint8_t>()[i] = packed_code(given.data<uint8_t>() + i / format.n * bytes, format.bits, i % format.n);
    }
    return zeros;
  }

  Router router_;
  Activation activation_;
  bool quantized_;
  bool takes_bytes_ = false;
  int64_t block_ = 0;  // 0 for whole columns.
  int bits_[3] = {};
};

}  // namespace
}  // namespace experts

void register_experts(Registry& ops) {
  ops.add<experts::MixtureOfExperts, Floats>({kMicrosoftDomain, "MoE"}, {}, false);
  ops.add<experts::MixtureOfExperts, Floats>({kMicrosoftDomain, "QMoE"}, {}, true);
}

}  // namespace lockstep
