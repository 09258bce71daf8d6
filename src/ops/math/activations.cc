// Activations, plain and gated.
#include "ops/math/activations.h"

#include <cmath>
#include <limits>

#include "ops/math/elementwise.h"
#include "ops/math/library.h"

namespace lockstep {
namespace {

using simd::Function;
using simd::Unary;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double alpha(const Node& node) { return node.attr<float>("alpha"); }

template <Function kFunction>
Unary plain(const Node& /*node*/) {
  return {kFunction};
}

template <Function kFunction>
Unary with_alpha(const Node& node) {
  return {kFunction, alpha(node)};
}

Unary gelu(const Node& node) {
  return {node.choice_index("approximate", {"none", "tanh"}) == 0 ? Function::Gelu : Function::GeluTanh};
}

Unary celu(const Node& node) {
  if (alpha(node) == 0) fail("alpha must not be 0");
  return {Function::Celu, alpha(node)};
}

struct Named {
  OpName name;
  Unary (*function)(const Node&);
};

const Named kActivations[] = {
    {"Relu", plain<Function::Relu>},
    {"Sigmoid", plain<Function::Sigmoid>},
    {"Tanh", plain<Function::Tanh>},
    {"Softplus", plain<Function::Softplus>},
    {"Softsign", plain<Function::Softsign>},
    {"Mish", plain<Function::Mish>},
    {"LeakyRelu", with_alpha<Function::LeakyRelu>},
    {"ThresholdedRelu", with_alpha<Function::ThresholdedRelu>},
    {"Elu", with_alpha<Function::Elu>},
    {"Swish", with_alpha<Function::Swish>},
    {"Celu", celu},
    {"Gelu", gelu},
    {"Selu",
     [](const Node& n) {
       return Unary{Function::Selu, alpha(n), n.attr<float>("gamma")};
     }},
    {"HardSigmoid",
     [](const Node& n) {
       return Unary{Function::HardSigmoid, alpha(n), n.attr<float>("beta")};
     }},
    {"HardSwish",
     [](const Node& /*n*/) {
       return Unary{Function::HardSwish, 1.0 / 6, 0.5};
     }},
    {{kMicrosoftDomain, "Gelu"}, plain<Function::Gelu>},
    {{kMicrosoftDomain, "QuickGelu"},
     [](const Node& n) {
       return Unary{Function::Swish, n.attr("alpha", 1.702F)};
     }},
};

double evaluate(const Unary& f, double x) {
  simd::apply(f, &x, &x, 1);
  return x;
}

// Whether f(x) is x times a gate between 0 and 1.
bool is_gated(Function f) {
  return f == Function::Swish || f == Function::HardSwish || f == Function::Mish || f == Function::Gelu ||
         f == Function::GeluTanh;
}

// The gate is a sigmoid, a tanh or an erf, whose absolute error of a few u is multiplied by x. Beyond 20 every gate but
// a slow Swish's is within u^2 of 0 or 1, and the error grows no further.
double gate_gain(const Unary& f, double x) {
  return std::fmin(std::fabs(x), f.function == Function::Swish ? std::fmax(20, 20 / std::fabs(f.alpha)) : 20);
}

// Whether `x` is what a threshold becomes in the node's type, so that comparing in that type and in a wider one differ.
bool on_rounded_edge(const Call& call, double x, double threshold) {
  return x != threshold && x == round_to(call.type(), threshold);
}

class Activation {
 public:
  Activation(const Node& node, Unary (*function)(const Node&)) : f_(function(node)) {}

  template <class T>
  void run(Call& call) const {
    if constexpr (std::is_floating_point_v<T>) {
      apply_to_input<T>(call, f_);
    } else if (f_.function == Function::Relu) {
      map_input<T>(call, 1, [](T x) { return std::max<T>(x, 0); });
    } else {
      fail("the operator does not take {}", call.type());
    }
  }

  Role role(size_t /*output*/) const { return f_.function == Function::Relu ? Role::PassesErrors : Role::Computes; }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const auto x = [&call](int64_t i) { return element_at(call.input(0), i); };
    // Formulas such as alpha * e^x - alpha and alpha * x + beta cancel, and leave the rounding of their terms.
    // A NaN that is clamped away gives what one of the ends of the range does, or what 0 does.
    const auto cancelling = [&](double term) {
      const double amount = 4 * unit_roundoff(call.type()) * std::fabs(term);
      return Rule::activation()
          .plus([amount](int64_t) { return amount; })
          .unless(nan_is_open(call, {evaluate(f_, -kInfinity), 0, evaluate(f_, kInfinity)}));
    };
    const auto exponential = [&](double factor) {
      return or_from_library(cancelling(factor), call, [factor](int64_t) { return std::fmax(1, std::fabs(factor)); });
    };
    switch (f_.function) {
      case Function::Relu: return Rule::equal().unless(nan_is_open(call, {0}));
      case Function::LeakyRelu: return Rule::ulps().unless(nan_is_open(call, {0}));
      case Function::ThresholdedRelu:
        return Rule::equal().stepping().unless(nan_is_open(call, {0})).unless([&call, x, this](int64_t i, double got) {
          return on_rounded_edge(call, x(i), f_.alpha) && (got == 0 || got == x(i)) ? Ruling::ok() : Ruling::wrong();
        });
      case Function::Softsign:
        return Rule::ulps().unless([x](int64_t i, double got) {
          return std::isinf(x(i)) && got == std::copysign(1, x(i))
                     ? Ruling::unspecified("the formula gives NaN at infinity, and its limit 1")
                     : Ruling::wrong();
        });
      case Function::Elu:
      case Function::Celu: return exponential(f_.alpha);
      case Function::Selu: return exponential(f_.alpha * f_.beta);
      case Function::HardSigmoid: return cancelling(f_.beta);
      default:
        return is_gated(f_.function) ? gated_rule(call, f_, x, [](int64_t) { return 1.0; })
                                     : or_from_library(Rule::activation(), call);
    }
  }

 private:
  Unary f_;
};

// BiasGelu and FastGelu.
class BiasedActivation {
 public:
  explicit BiasedActivation(Function function) : f_{function} {}

  template <class T>
  void run(Call& call) const {
    if (!call.has_input(1) && f_.function == Function::GeluTanh) return apply_to_input<T>(call, f_);
    call.common_dtype({0, 1});
    call.expect_shape(1, {call.input(0).dim(-1)});
    const simd::TileKernel add = simd::binary_kernel<T>(simd::Binary::Add);
    const auto kernel = [&](const simd::Tile& tile) {
      add(tile);
      simd::apply(f_, static_cast<T*>(tile.out), static_cast<T*>(tile.out), tile.rows * tile.columns);
    };
    Alignment().run<T>(call, kernel, cost_of(f_.function));
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const auto x = [&call](int64_t i) {
      return operand_at(call, 0, i) + (call.has_input(1) ? operand_at(call, 1, i) : 0);
    };
    Rule rule = gated_rule(call, f_, x, [](int64_t) { return 1.0; });
    if (f_.function == Function::Gelu) return rule;
    // FastGelu's documentation gives its constants to six decimals, which moves the result by up to 7e-7.
    return std::move(rule).plus([](int64_t) { return 7e-7; });
  }

 private:
  Unary f_;
};

// SwiGLU and GeGLU.
class GatedUnit {
 public:
  GatedUnit(const Node& node, Unary (*function)(const Node&)) : f_(function(node)) {}

  template <class T>
  void run(Call& call) const {
    call.common_dtype({0, 1});
    call.expect_shape(1, call.shape(0));
    const T* a = call.data<T>(0);
    const T* b = call.data<T>(1);
    T* y = call.output_in_place<T>(0, call.shape(0));
    const simd::TileKernel multiply = simd::binary_kernel<T>(simd::Binary::Mul);
    parallel_for(call.input(0).size(), grain_for(cost_of(f_.function)), [&](int64_t begin, int64_t end) {
      constexpr int64_t kBlock = 1024;
      T gate[kBlock];  // The output may be B.
      for (int64_t i = begin; i < end; i += kBlock) {
        const int64_t count = std::min(kBlock, end - i);
        simd::apply(f_, a + i, gate, count);
        multiply({.rows = 1, .columns = count, .in = {{gate}, {b + i}}, .out = y + i});
      }
    });
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const auto input = [&call](size_t k) { return [&call, k](int64_t i) { return element_at(call.input(k), i); }; };
    return gated_rule(call, f_, input(0), input(1));
  }

 private:
  Unary f_;
};

class Clip {
 public:
  explicit Clip(const Node& node) : in_attributes_(node.version < 11) {
    if (!in_attributes_) return;
    low_ = node.attr("min", std::numeric_limits<float>::lowest());
    high_ = node.attr("max", std::numeric_limits<float>::max());
  }

  template <class T>
  void run(Call& call) const {
    call.common_dtype();
    if constexpr (std::is_floating_point_v<T>) {
      const double limit = highest(call.type());
      const double low = call.item<T>(1, static_cast<T>(std::fmax(low_, -limit)));
      const double high = call.item<T>(2, static_cast<T>(std::fmin(high_, limit)));
      apply_to_input<T>(call, {Function::Clip, low, high});
    } else {
      if (in_attributes_) fail("the operator does not take {}", call.type());
      const T low = call.item(1, std::numeric_limits<T>::lowest());
      const T high = call.item(2, std::numeric_limits<T>::max());
      map_input<T>(call, 1, [=](T x) { return std::min(std::max(x, low), high); });
    }
  }

  static Role role(size_t /*output*/) { return Role::PassesErrors; }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    // An attribute is rounded to a narrower type.
    const bool rounds = in_attributes_ && size_of(call.type()) < sizeof(float);
    // A bound that is not given is the end of the type's range, or infinity.
    std::vector<double> bounds;
    const double limit = highest(call.type());
    if (!call.has_input(1)) bounds.insert(bounds.end(), {low_, std::fmax(low_, -limit)});
    if (!call.has_input(2)) bounds.insert(bounds.end(), {high_, std::fmin(high_, limit)});
    return (rounds ? Rule::ulps(1) : Rule::equal()).unless(nan_is_open(call, std::move(bounds)));
  }

 private:
  bool in_attributes_;
  double low_ = -kInfinity;
  double high_ = kInfinity;
};

class Shrink {
 public:
  explicit Shrink(const Node& node) : bias_(node.attr<float>("bias")), lambda_(node.attr<float>("lambd")) {}

  template <class T>
  void run(Call& call) const {
    if constexpr (std::is_floating_point_v<T>) {
      const T bias = bias_;
      const T lambda = lambda_;
      map_input<T>(call, 1, [=](T x) { return x < -lambda ? x + bias : x > lambda ? x - bias : 0; });
    } else {
      const auto bias = static_cast<uint64_t>(Tensor::scalar(bias_).item<int64_t>());
      map_input<T>(call, 1, [&](T x) {
        const auto wide = static_cast<long double>(x);
        const auto bits = static_cast<uint64_t>(x);
        return static_cast<T>(wide < -lambda_ ? bits + bias : wide > lambda_ ? bits - bias : 0);
      });
    }
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const auto x = [&call](int64_t i) { return element_at(call.input(0), i); };
    if (!is_float(call.type())) {
      return Rule::equal().unless(
          [&call, x, this](int64_t i, double got) { return integer_excuse(call.type(), x(i), got); });
    }
    // The bias may be rounded to the node's type before it is subtracted.
    const double slack = std::fabs(round_to(call.type(), bias_) - bias_);
    return Rule::ulps()
        .plus([slack](int64_t) { return slack; })
        .stepping()
        .unless(nan_is_open(call, {0}))
        .unless([&call, x, slack, this](int64_t i, double got) {
          const double shrunk = x(i) < 0 ? x(i) + bias_ : x(i) - bias_;
          const bool either =
              got == 0 || std::fabs(got - shrunk) <= slack + 2 * unit_roundoff(call.type()) * std::fabs(shrunk);
          return either && on_rounded_edge(call, std::fabs(x(i)), lambda_) ? Ruling::ok() : Ruling::wrong();
        });
  }

 private:
  Ruling integer_excuse(DType type, double x, double got) const {
    // A fraction in an attribute may be dropped before it is used or after, and a negative lambda lets both of the
    // conditions hold.
    std::vector<double> results;
    for (const double lambda : {double{lambda_}, std::trunc(double{lambda_})}) {
      if (x < -lambda) results.push_back(x + bias_);
      if (x > lambda) results.push_back(x - bias_);
      if (std::fabs(x) <= lambda) results.push_back(0);
    }
    for (const double result : results) {
      if (!in_range(type, result))
        return Ruling::unspecified("the specification does not say what an integer overflow gives");
      if ((bias_ != std::trunc(bias_) || lambda_ < 0) && std::fabs(got - result) < 1) {
        return Ruling::unspecified("the specification does not say how these attributes apply to integers");
      }
    }
    return Ruling::wrong();
  }

  float bias_, lambda_;
};

}  // namespace

Rule gated_rule(const Call& call, const Unary& f, const Rule::PerElement& x, const Rule::PerElement& factor) {
  const double u = unit_roundoff(call.type());
  const auto slack = [=](int64_t i) { return 4 * u * gate_gain(f, x(i)) * std::fabs(factor(i)); };
  Rule rule = Rule::activation().plus(slack).unless([=](int64_t i, double got) {
    return x(i) == -kInfinity && got == 0 ? Ruling::unspecified("the formula gives NaN at -infinity, and its limit 0")
                                          : Ruling::wrong();
  });
  if (f.function == simd::Function::HardSwish) return rule;
  rule = or_from_library(std::move(rule), call, factor);
  if (f.function != simd::Function::Gelu) return rule;
  // The distance between the two formulas at this very x. The tanh may itself come from a library.
  const auto distance = [=, library = library_error(call, factor)](int64_t i) {
    const double apart = std::fabs((evaluate({simd::Function::GeluTanh}, x(i)) - evaluate(f, x(i))) * factor(i));
    return std::isfinite(apart) ? apart + library(i) : 0;
  };
  return std::move(rule).or_approximated({"GELU's tanh approximation", distance});
}

double witness_activation(const Unary& f, double x, Witness& w) {
  const double y = evaluate(f, x);
  if (f.function == simd::Function::Identity || f.function == simd::Function::Relu) return y;
  return is_gated(f.function) ? w(y + gate_gain(f, x) * w.activation(0)) : w.activation(y);
}

std::optional<Unary> activation_of(const Node& node) {
  for (const Named& named : kActivations) {
    if (node.op_type == named.name.type && node.domain == named.name.domain) return named.function(node);
  }
  return std::nullopt;
}

void register_activations(Registry& ops) {
  using simd::Function;
  for (const Named& named : kActivations)
    ops.add<Activation, Types<float, double, int64_t>>(named.name, {}, named.function);
  ops.add<BiasedActivation, Floats>({kMicrosoftDomain, "BiasGelu"}, {}, Function::Gelu);
  ops.add<BiasedActivation, Floats>({kMicrosoftDomain, "FastGelu"}, {}, Function::GeluTanh);
  ops.add<GatedUnit, Floats>("SwiGLU", {}, &with_alpha<Function::Swish>);
  ops.add<GatedUnit, Floats>("GeGLU", {}, &gelu);
  ops.add<Clip, Numbers>("Clip");
  ops.add<Shrink, Numbers>("Shrink");
}

}  // namespace lockstep
