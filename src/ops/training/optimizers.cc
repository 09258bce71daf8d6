// Adagrad, Adam and Momentum. Each update is written once, over a number type: double to compute it, and Tracked to
// bound its rounding.

#include <array>
#include <cmath>

#include "ops/op.h"

namespace lockstep {
namespace {

// A value with a first-order bound on its rounding error, in units of u. The updates subtract nearly equal numbers
// (1 - beta^T, or a weight and its step), so no fixed count of ulps would do.
struct Tracked {
  Tracked(double value = 0, double error = 0) : value(value), error(error) {}  // NOLINT(*-explicit-*)
  double value;
  double error;

  static Tracked rounded(double value, double inherited) { return {value, inherited + std::fabs(value)}; }

  friend Tracked operator+(Tracked a, Tracked b) { return rounded(a.value + b.value, a.error + b.error); }
  friend Tracked operator-(Tracked a, Tracked b) { return rounded(a.value - b.value, a.error + b.error); }
  friend Tracked operator*(Tracked a, Tracked b) {
    return rounded(a.value * b.value, a.error * std::fabs(b.value) + b.error * std::fabs(a.value));
  }
  friend Tracked operator/(Tracked a, Tracked b) {
    const double quotient = a.value / b.value;
    return rounded(quotient, (a.error + b.error * std::fabs(quotient)) / std::fabs(b.value));
  }
  friend Tracked sqrt(Tracked a) {
    const double root = std::sqrt(a.value);
    return rounded(root, root > 0 ? a.error / (2 * root) : 0);
  }
  // Of an exact base. A library's power may be an ulp off.
  friend Tracked pow(Tracked a, double exponent) {
    const double power = std::pow(a.value, exponent);
    return rounded(power, std::fabs(power));
  }
};

using std::pow;
using std::sqrt;

// An update takes one element's weight, gradient and states, and gives its new weight and states.

struct Adagrad {
  static constexpr size_t kStates = 1;

  explicit Adagrad(const Node& node)
      : decay(node.attr<double>("decay_factor")), epsilon(node.attr<double>("epsilon")) {}

  template <class N>
  N rate(N initial, double count) const {
    return initial / (1 + N(count) * decay);
  }
  template <class N>
  std::array<N, 2> update(N rate, double /*count*/, N x, N gradient, std::array<N, 1> state) const {
    const N squares = state[0] + gradient * gradient;
    return {x - rate * gradient / (sqrt(squares) + epsilon), squares};
  }

  double decay, epsilon;
};

struct Adam {
  static constexpr size_t kStates = 2;

  explicit Adam(const Node& node)
      : alpha(node.attr<double>("alpha")),
        beta(node.attr<double>("beta")),
        epsilon(node.attr<double>("epsilon")),
        shrink(node.attr<double>("norm_coefficient_post")) {}

  template <class N>
  N rate(N initial, double count) const {
    return count > 0 ? initial * sqrt(1 - pow(N(beta), count)) / (1 - pow(N(alpha), count)) : initial;
  }
  template <class N>
  std::array<N, 3> update(N rate, double /*count*/, N x, N gradient, std::array<N, 2> state) const {
    const N mean = alpha * state[0] + (1 - N(alpha)) * gradient;
    const N square = beta * state[1] + (1 - N(beta)) * gradient * gradient;
    return {(1 - N(shrink)) * (x - rate * mean / (sqrt(square) + epsilon)), mean, square};
  }

  double alpha, beta, epsilon, shrink;
};

struct Momentum {
  static constexpr size_t kStates = 1;

  explicit Momentum(const Node& node)
      : alpha(node.attr<double>("alpha")),
        beta(node.attr<double>("beta")),
        nesterov(node.choice<bool>("mode", {"standard", "nesterov"})) {}

  template <class N>
  N rate(N initial, double /*count*/) const {
    return initial;
  }
  template <class N>
  std::array<N, 2> update(N rate, double count, N x, N gradient, std::array<N, 1> state) const {
    const N velocity = alpha * state[0] + (count > 0 ? beta : 1) * gradient;
    return {x - rate * (nesterov ? gradient + alpha * velocity : velocity), velocity};
  }

  double alpha, beta;
  bool nesterov;
};

// After the rate and the count come all the weights, then all their gradients, then each kind of state.
template <class Method>
class Optimizer {
 public:
  explicit Optimizer(const Node& node)
      : method_(node), penalty_(node.attr<double>("norm_coefficient")), tensors_(node.outputs.size() / kOutputs) {
    if (tensors_ == 0 || node.outputs.size() != tensors_ * kOutputs || node.inputs.size() != 2 + tensors_ * kInputs) {
      fail("each tensor needs {} inputs after the first two and {} outputs, but there are {} and {} in all", kInputs,
           kOutputs, node.inputs.size(), node.outputs.size());
    }
  }

  static DType dispatch_type(const Call& call) { return call.input(2).declared(); }

  void run(Call& call) const {
    const auto count = call.input(1).item<double>();
    const double rate = method_.rate(call.input(0).item<double>(), count);
    for (size_t t = 0; t < tensors_; ++t) {
      const Operands operands(call, t, tensors_);
      const DType type = call.input(2 + t).declared();
      if (!is_float(type)) fail("the operator does not take {}", type);
      std::array<double*, kOutputs> outputs{};
      for (size_t j = 0; j < kOutputs; ++j) outputs[j] = call.output<double>(j * tensors_ + t, operands.shape, type);
      parallel_for(operands.shape.product(), grain_for(16), [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const auto results = step(operands, i, rate, count);
          for (size_t j = 0; j < kOutputs; ++j) outputs[j][i] = results[j];
        }
      });
    }
  }

  Rule error_rule(const Call& call, size_t output) const {
    const auto count = call.input(1).item<double>();
    const double u = unit_roundoff(call.result(output).declared());
    // The rate may be adjusted in its own type, or be rounded to that of the tensors first.
    Tracked rate = method_.rate(Tracked::rounded(call.input(0).item<double>(), 0), count);
    rate.error *= std::max(1.0, unit_roundoff(call.input(0).declared()) / u);
    return Rule::ulps(2).plus(
        [this, operands = Operands(call, output % tensors_, tensors_), rate, count, u, output](int64_t element) {
          return u * step(operands, element, rate, count)[output / tensors_].error;
        });
  }

 private:
  static constexpr size_t kInputs = 2 + Method::kStates;
  static constexpr size_t kOutputs = 1 + Method::kStates;

  // One tensor's inputs, broadcast together.
  struct Operands {
    Operands(const Call& call, size_t tensor, size_t tensors) {
      for (size_t j = 0; j < kInputs; ++j) shape = broadcast_shapes(shape, call.shape(2 + j * tensors + tensor));
      for (size_t j = 0; j < kInputs; ++j) {
        const Tensor& input = call.input<double>(2 + j * tensors + tensor);
        data[j] = input.data<double>();
        if (input.shape() != shape) strides[j] = broadcast_strides(input.shape(), shape);
      }
    }
    double at(size_t j, int64_t i) const {
      return data[j][strides[j].empty() ? i : dot(unravel(i, shape), strides[j])];
    }

    Shape shape;
    std::array<const double*, kInputs> data{};
    std::array<Dims, kInputs> strides;  // Empty where there is no broadcasting.
  };

  template <class N>
  std::array<N, kOutputs> step(const Operands& operands, int64_t i, N rate, double count) const {
    const N x = operands.at(0, i);
    std::array<N, Method::kStates> state{};
    for (size_t j = 0; j < state.size(); ++j) state[j] = operands.at(2 + j, i);
    return method_.update(rate, count, x, penalty_ * x + operands.at(1, i), state);
  }

  Method method_;
  double penalty_;
  size_t tensors_;
};

}  // namespace

void register_optimizers(Registry& ops) {
  constexpr const char* kDomain = "ai.onnx.preview.training";
  ops.add<Optimizer<Adagrad>>({kDomain, "Adagrad"});
  ops.add<Optimizer<Adam>>({kDomain, "Adam"});
  ops.add<Optimizer<Momentum>>({kDomain, "Momentum"});
}

}  // namespace lockstep
