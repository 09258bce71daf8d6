// Operators that scale one tensor and add others: GatedAdd, BiasAdd, and the old Affine and ImageScaler.
#include "ops/nn/products.h"
#include "ops/quant/quantization.h"

namespace lockstep {
namespace {

// x * factor + addends. All broadcast to the shape of x.
struct Operands {
  Tensor x, factor;
  std::vector<Tensor> addends;
};

Operands gated_add(const Node& /*node*/, const Call& call) {
  if (call.has_input(3)) unsupported("gate_weight is not supported");
  call.expect_shape(1, call.shape(0));
  Shape rows = call.shape(0);
  rows[normalize_axis(-1, rows.rank())] = 1;
  call.expect_shape(2, rows);
  return {call.input(1), call.input(2), {call.input(0)}};
}

Operands bias_add(const Node& /*node*/, const Call& call) {
  call.expect_shape(1, {call.input(0).dim(-1)});
  call.expect_shape(2, call.shape(0));
  return {call.input(0), Tensor::scalar(1.0F), {call.input(1), call.input(2)}};
}

Operands affine(const Node& node, const Call& call) {
  return {call.input(0), Tensor::scalar(node.attr("alpha", 1.0F)), {Tensor::scalar(node.attr("beta", 0.0F))}};
}

Operands image_scaler(const Node& node, const Call& call) {
  call.expect_rank(0, 4);
  const int64_t channels = call.shape(0)[1];
  const Tensor bias = node.has("bias") ? Tensor::vector(node.attr<std::vector<float>>("bias"))
                                       : Tensor::zeros(DType::Float32, {channels});
  if (bias.size() != channels) fail("bias has {} entries, but the image {} channels", bias.size(), channels);
  return {call.input(0), Tensor::scalar(node.attr("scale", 1.0F)), {bias.reshaped({channels, 1, 1})}};
}

class ScaledSum {
 public:
  using Reader = Operands (*)(const Node&, const Call&);
  ScaledSum(const Node& node, Reader read) : node_(node), read_(read) {}

  template <class T>
  void run(Call& call) const {
    expect_own_type(call, {1, 2});
    const Operands given = read_(node_, call);
    Tensor y = combine(simd::Binary::Mul, given.x.as<T>(), given.factor).declared_as(call.type());
    if (!call.exact()) y = y.narrowed().as<T>();  // As a Mul of its own would round it, which GatedAdd asks for.
    for (const Tensor& addend : given.addends) y = combine(simd::Binary::Add, y, addend);
    call.set(0, y.declared_as(call.type()));
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    return Rule::sum([given = read_(node_, call)](int64_t i, std::vector<double>& terms) {
      const auto own = [&](const Tensor& t) { return element_at(t, broadcast_index(i, t.shape(), given.x.shape())); };
      terms.push_back(element_at(given.x, i) * own(given.factor));
      for (const Tensor& addend : given.addends) terms.push_back(own(addend));
    });
  }

 private:
  Node node_;
  Reader read_;
};

}  // namespace

void register_scaled_sums(Registry& ops) {
  ops.add<ScaledSum, Floats>({kMicrosoftDomain, "GatedAdd"}, {}, &gated_add);
  ops.add<ScaledSum, Floats>({kMicrosoftDomain, "BiasAdd"}, {}, &bias_add);
  ops.add<ScaledSum, Floats>("Affine", {}, &affine);
  ops.add<ScaledSum, Floats>("ImageScaler", {}, &image_scaler);
}

}  // namespace lockstep
