#include "ops/rnn/recurrence.h"

#include <algorithm>
#include <cctype>
#include <cmath>

namespace lockstep::rnn {
namespace {

using Kind = Activation::Kind;
using simd::Function;

struct Known {
  std::string_view name;
  Function function;
  int parameters = 0;
  double alpha = 0;
  double beta = 0;
};

// In the order of Kind. The defaults are those of the operators of the same names.
constexpr Known kKnown[] = {
    {"relu", Function::Relu},
    {"tanh", Function::Tanh},
    {"sigmoid", Function::Sigmoid},
    {"affine", Function::Affine, 2, 1, 0},
    {"leakyrelu", Function::LeakyRelu, 1, 0.01F},
    {"thresholdedrelu", Function::ThresholdedRelu, 1, 1},
    {"scaledtanh", Function::Tanh, 2, 1, 1},
    {"hardsigmoid", Function::HardSigmoid, 2, 0.2F, 0.5},
    {"elu", Function::Elu, 1, 1},
    {"softsign", Function::Softsign},
    {"softplus", Function::Softplus},
};

const Known& known(Kind kind) { return kKnown[static_cast<size_t>(kind)]; }

// Exporters differ in how they capitalise these names.
Kind kind_named(const std::string& name) {
  const auto same_letter = [](unsigned char a, char b) { return std::tolower(a) == b; };
  for (const Known& entry : kKnown) {
    if (std::equal(name.begin(), name.end(), entry.name.begin(), entry.name.end(), same_letter)) {
      return static_cast<Kind>(&entry - kKnown);
    }
  }
  fail("there is no activation '{}'", name);
}

std::vector<std::string> activation_names(const Node& node, Cell cell, int64_t directions) {
  std::vector<std::string> usual{"Sigmoid", "Tanh", "Tanh"};
  usual.resize(cell == Cell::Lstm ? 3 : 2);
  if (cell == Cell::Rnn) usual = {"Tanh"};
  const size_t needed = usual.size() * directions;
  auto names = node.attr<std::vector<std::string>>("activations", {});
  if (names.empty()) {
    for (size_t i = 0; i < needed; ++i) names.push_back(usual[i % usual.size()]);
  }
  if (cell == Cell::Rnn && names.size() == 2) names.resize(needed);  // Its default has two, whatever the direction.
  if (names.size() != needed) fail("activations must have {} entries, but has {}", needed, names.size());
  return names;
}

}  // namespace

template <class T>
void Activation::apply(T* x, int64_t count) const {
  if (kind == Kind::ThresholdedRelu) {  // Unlike the operator of that name, it keeps a value that equals alpha.
    for (int64_t i = 0; i < count; ++i) x[i] = x[i] < alpha ? 0 : x[i];
    return;
  }
  if (kind == Kind::ScaledTanh) simd::apply({Function::Affine, beta}, x, x, count);
  simd::apply({known(kind).function, alpha, beta}, x, x, count);
  if (kind == Kind::ScaledTanh) simd::apply({Function::Affine, alpha}, x, x, count);
}
template void Activation::apply(float*, int64_t) const;
template void Activation::apply(double*, int64_t) const;

double Activation::witness(double x, Witness& w) const {
  switch (kind) {
    case Kind::Relu: return x < 0 ? 0 : x;
    case Kind::Tanh: return w.activation(std::tanh(x));
    case Kind::Sigmoid: return w.activation(1 / (1 + std::exp(-x)));
    case Kind::Affine: return w(w(alpha * x) + beta);
    case Kind::LeakyRelu: return x < 0 ? w(alpha * x) : x;
    case Kind::ThresholdedRelu: return x < alpha ? 0 : x;
    case Kind::ScaledTanh: return w(alpha * w.activation(std::tanh(w(beta * x))));
    case Kind::HardSigmoid: return std::clamp(w(w(alpha * x) + beta), 0.0, 1.0);
    case Kind::Elu: return x < 0 ? w(alpha * w.activation(std::expm1(x))) : x;
    case Kind::Softsign: return w(x / w(1 + std::fabs(x)));
    case Kind::Softplus: return w.activation(std::max(x, 0.0) + std::log1p(std::exp(-std::fabs(x))));
  }
  return x;
}

Settings::Settings(const Node& node, Cell cell)
    : cell(cell),
      batch_first(node.attr<bool>("layout", false)),
      linear_before_reset(node.attr<bool>("linear_before_reset", false)),
      couples_gates(node.attr<bool>("input_forget", false)) {
  if (node.attr<std::string>("direction") != "foward") {  // So the first version of GRU spells its default.
    direction = node.choice<Direction>("direction", {"forward", "reverse", "bidirectional"});
  }
  if (node.has("hidden_size")) hidden_size = node.attr<int64_t>("hidden_size");
  if (node.has("clip")) clip = node.attr<float>("clip");
  if (clip && !(*clip >= 0)) fail("clip must not be negative, but is {}", *clip);

  const auto alphas = node.attr<std::vector<float>>("activation_alpha", {});
  const auto betas = node.attr<std::vector<float>>("activation_beta", {});
  const auto made = [&](Kind kind, size_t alpha, size_t beta) {
    const Known& entry = known(kind);
    return Activation{kind, entry.parameters >= 1 && alpha < alphas.size() ? alphas[alpha] : entry.alpha,
                      entry.parameters >= 2 && beta < betas.size() ? betas[beta] : entry.beta};
  };
  size_t next_alpha = 0, next_beta = 0;
  for (const std::string& name : activation_names(node, cell, directions())) {
    const Kind kind = kind_named(name);
    activations_by_position.push_back(made(kind, activations.size(), activations.size()));
    activations.push_back(made(kind, next_alpha, next_beta));
    next_alpha += known(kind).parameters >= 1 ? 1 : 0;
    next_beta += known(kind).parameters >= 2 ? 1 : 0;
    // The standard has no operators of these two names to take defaults from.
    const bool has_defaults = kind != Kind::Affine && kind != Kind::ScaledTanh;
    if (!has_defaults && (next_alpha > alphas.size() || next_beta > betas.size())) lacks_parameters = true;
  }
}

Sizes::Sizes(const Call& call, const Settings& settings)
    : batch_first(settings.batch_first), directions(settings.directions()) {
  call.expect_rank(kX, 3);
  call.expect_rank(kR, 3);
  const Shape& x = call.shape(kX);
  steps = x[batch_first ? 1 : 0];
  batch = x[batch_first ? 0 : 1];
  features = x[2];
  hidden = settings.hidden_size.value_or(call.shape(kR)[2]);
  if (hidden <= 0) fail("hidden_size must be positive, not {}", hidden);
  width = checked_mul(settings.gates(), hidden);
  call.expect_shape(kW, {directions, width, features});
  call.expect_shape(kR, {directions, width, hidden});
  if (call.has_input(kBias)) call.expect_shape(kBias, {directions, 2 * width});
  if (call.has_input(kInitialHidden)) call.expect_shape(kInitialHidden, state_shape());
  if (call.has_input(kInitialCell)) call.expect_shape(kInitialCell, state_shape());
  if (call.has_input(kPeepholes)) call.expect_shape(kPeepholes, {directions, 3 * hidden});
  lengths = call.optional_data<int64_t>(kLengths, batch);
  for (int64_t b = 0; lengths != nullptr && b < batch; ++b) {
    if (lengths[b] < 0 || lengths[b] > steps) fail("sequence_lens[{}] is {}, but X has {} steps", b, lengths[b], steps);
  }
}

Shape Sizes::output_shape() const {
  return batch_first ? Shape{batch, steps, directions, hidden} : Shape{steps, directions, batch, hidden};
}

Shape Sizes::state_shape() const {
  return batch_first ? Shape{batch, directions, hidden} : Shape{directions, batch, hidden};
}

}  // namespace lockstep::rnn
