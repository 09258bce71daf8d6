#include "ops/nn/products.h"

#include <algorithm>
#include <cmath>

#include "ops/math/elementwise.h"

namespace lockstep {
namespace {

struct NamedActivation {
  std::string_view name;
  simd::Unary defaults;
};
constexpr NamedActivation kMicrosoftActivations[] = {
    {"", {}},
    {"Relu", {simd::Function::Relu}},
    {"Clip", {simd::Function::Clip, -HUGE_VAL, HUGE_VAL}},
    {"LeakyRelu", {simd::Function::LeakyRelu, 0.01F}},
    {"Sigmoid", {simd::Function::Sigmoid}},
    {"Tanh", {simd::Function::Tanh}},
    {"HardSigmoid", {simd::Function::HardSigmoid, 0.2F, 0.5F}},
    {"HardSwish", {simd::Function::HardSwish, 1.0 / 6, 0.5}},
    {"Elu", {simd::Function::Elu, 1}},
    {"Selu", {simd::Function::Selu, 1.67326319F, 1.05070102F}},
    {"Softplus", {simd::Function::Softplus}},
    {"Softsign", {simd::Function::Softsign}},
};

simd::Unary microsoft_activation(const Node& node) {
  const auto name = node.attr<std::string>("activation", "");
  for (const NamedActivation& known : kMicrosoftActivations) {
    if (known.name != name) continue;
    simd::Unary f = known.defaults;
    f.alpha = node.attr<double>("activation_alpha", f.alpha);
    f.beta = node.attr<double>(f.function == simd::Function::Selu ? "activation_gamma" : "activation_beta", f.beta);
    const auto parameters = node.attr<std::vector<float>>("activation_params", {});
    if (!parameters.empty()) f.alpha = parameters[0];
    if (parameters.size() > 1) f.beta = parameters[1];
    return f;
  }
  unsupported("the fused activation '{}' is not implemented", name);
}

}  // namespace

void expect_own_type(const Call& call, std::initializer_list<size_t> inputs) {
  const DType type = call.type();
  for (const size_t i : inputs) {
    if (call.has_input(i) && call.input(i).declared() != type) {
      fail("input {} is {}, but input 0 is {}", i, call.input(i).declared(), type);
    }
  }
}

simd::Unary fused_activation(const Node& node) {
  if (node.domain == kMicrosoftDomain) return microsoft_activation(node);
  if (node.domain != kFusedDomain || !node.has("activation")) return {};
  const Tensor given = node.attr<Tensor>("activation");
  const std::span<const double> values = given.span<double>();
  if (values.size() != 3 || !(values[0] >= 0 && values[0] <= static_cast<int>(simd::Function::GeluTanh))) {
    fail("the activation is not known");
  }
  return {static_cast<simd::Function>(static_cast<int>(values[0])), values[1], values[2]};
}

void set_fused_activation(Node& node, const simd::Unary& activation) {
  const double function = static_cast<int>(activation.function);
  node.set({"activation", Tensor::of<double>({3}, {function, activation.alpha, activation.beta})});
}

Rule activated(Rule sum, const simd::Unary& activation, DType type) {
  if (activation.function == simd::Function::Identity) return sum;
  const auto f = [activation](double x) {
    simd::apply(activation, &x, &x, 1);
    return x;
  };
  if (activation.function == simd::Function::Relu || activation.function == simd::Function::Clip)
    return std::move(sum).then(f);
  // The steepest that any of them gets: HardSwish reaches 1.5, and the parameters scale the slopes of the rest.
  const double slope = std::max(1.5, std::fabs(activation.alpha)) * std::max(1.0, std::fabs(activation.beta));
  Rule rule = std::move(sum).then(f, [slope](int64_t) { return slope; });
  if (activation.function == simd::Function::LeakyRelu) return rule;
  // The absolute floor that the activation would have as a node of its own.
  return std::move(rule).plus([floor = 4 * unit_roundoff(type)](int64_t) { return floor; });
}

template <class T>
void add_residual(Call& call, const simd::Unary& activation) {
  if (!call.has_input(3) || !call.wants(0)) return;
  const Tensor sums = call.result(0);
  const Tensor& residual = call.input<T>(3);
  const Shape shape = broadcast_shapes(sums.shape(), residual.shape());
  const simd::TileKernel add = simd::binary_kernel<T>(simd::Binary::Add);
  for_each_tile({sums, residual}, shape, call.output<T>(0, shape), sizeof(T), cost_of(activation.function),
                [&](const simd::Tile& tile) {
                  add(tile);
                  simd::apply(activation, static_cast<T*>(tile.out), static_cast<T*>(tile.out),
                              tile.rows * tile.columns);
                });
}
template void add_residual<float>(Call&, const simd::Unary&);
template void add_residual<double>(Call&, const simd::Unary&);

Tensor magnitudes_by(const Kernel& kernel, const Call& call, std::vector<size_t> inputs, int power, bool spares_first) {
  std::vector<Value> values;
  std::vector<Value*> pointers;
  for (size_t i = 0; i < call.input_count(); ++i) values.push_back(call.value(i));
  for (Value& value : values) pointers.push_back(&value);
  Value result;
  Value* const outputs[] = {&result};
  const Call twin(kernel, {.inputs = pointers, .outputs = outputs, .exact = true});
  return multilinear(twin, std::move(inputs), spares_first)(power);
}

}  // namespace lockstep
