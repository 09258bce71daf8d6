// Mathematical functions of one tensor.
#include <cmath>
#include <numbers>

#include "ops/math/elementwise.h"
#include "ops/math/library.h"

namespace lockstep {
namespace {

using simd::Function;

// Abs, Neg and Sign.
class SignFunction {
 public:
  explicit SignFunction(Function function) : function_(function) {}

  template <class T>
  void run(Call& call) const {
    if constexpr (std::is_floating_point_v<T>) {
      apply_to_input<T>(call, {function_});
    } else {
      map_input<T>(call, 1, [function = function_](T x) {
        const bool negative = std::less<T>()(x, 0);
        if (function == Function::Sign) return negative ? static_cast<T>(-1) : T{x != 0};
        return function == Function::Neg || negative ? static_cast<T>(0 - static_cast<uint64_t>(x)) : x;
      });
    }
  }

  Role role(size_t /*output*/) const { return function_ == Function::Sign ? Role::Computes : Role::PassesErrors; }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    if (function_ == Function::Sign) return Rule::equal().stepping().unless(nan_is_open(call, {-1, 0, 1}));
    if (!is_signed_integer(call.type())) return Rule::equal();
    return Rule::equal().unless([&call](int64_t i, double /*got*/) {
      return element_at(call.input(0), i) == lowest(call.type())
                 ? Ruling::unspecified("the specification does not say what an integer overflow gives")
                 : Ruling::wrong();
    });
  }

 private:
  Function function_;
};

enum class Accuracy : uint8_t {
  Steps,
  OneOperation,
  Relative,
  Exponential,
  // The usual formulas, such as (e^x - e^-x) / 2 and pi / 2 - asin(x), cancel where the result is near 0.
  Absolute,
  Periodic,
  Tangent,
};

enum class Domain : uint8_t { All, Part };

Rule rounding_rule(const Call& call, Accuracy accuracy) {
  if (accuracy == Accuracy::Steps) return Rule::equal().stepping();
  if (accuracy == Accuracy::Absolute) return Rule::activation();
  if (accuracy != Accuracy::Periodic && accuracy != Accuracy::Tangent) return Rule::ulps();
  // Taking multiples of pi off the argument in working precision moves it by a few u, whatever is left of it: a
  // rounding for each part that pi is split into. The tangent's slope is 1 + y^2.
  return Rule::ulps().plus([&call, accuracy, u = unit_roundoff(call.type())](int64_t i) {
    const double y = accuracy == Accuracy::Tangent ? element_at(call.result(0), i) : 0;
    return 8 * u * std::fmin(1, std::fabs(element_at(call.input(0), i))) * (1 + y * y);
  });
}

// The constant and the product round, and each moves the power by u |x| of itself.
Rule::Approximation by_exp2(const Call& call) {
  return {"exp computed as exp2(x * log2(e))", [&call, u = unit_roundoff(call.type())](int64_t i) {
            const double amount = 2 * u * std::fabs(element_at(call.input(0), i) * element_at(call.result(0), i));
            return std::isfinite(amount) ? amount : 0;
          }};
}

// A converter that finds GELU spelled out may put the formula with tanh in its place. That is this, in place of erf.
Rule::Approximation by_tanh(const Call& call) {
  return {"GELU's tanh approximation", [&call, library = library_error(call)](int64_t i) {
            const double x = element_at(call.input(0), i);
            const double stand_in = std::tanh(std::numbers::inv_sqrtpi * 2 * x * (1 + 2 * 0.044715 * x * x));
            return std::isfinite(x) ? std::fabs(stand_in - std::erf(x)) + library(i) : 0;
          }};
}

Rule rule_for(const Call& call, Accuracy accuracy, Domain domain = Domain::All) {
  Rule rule = rounding_rule(call, accuracy);
  if (domain == Domain::Part) rule = std::move(rule).with_domain();
  if (accuracy == Accuracy::Steps || accuracy == Accuracy::OneOperation) return rule;
  // In bfloat16 that would leave no bit of a large power.
  if (accuracy == Accuracy::Exponential && call.type() != DType::BFloat16)
    rule = std::move(rule).or_approximated(by_exp2(call));
  return or_from_library(std::move(rule), call);
}

class Vectorised {
 public:
  Vectorised(Function function, Accuracy accuracy, Domain domain)
      : function_(function), accuracy_(accuracy), domain_(domain) {}

  template <class T>
  void run(Call& call) const {
    apply_to_input<T>(call, {function_});
  }
  Rule error_rule(const Call& call, size_t /*output*/) const {
    Rule rule = rule_for(call, accuracy_, domain_);
    return function_ == Function::Erf ? std::move(rule).or_approximated(by_tanh(call)) : rule;
  }

 private:
  Function function_;
  Accuracy accuracy_;
  Domain domain_;
};

// Version 9 takes integers too.
struct FirstErf {
  template <class T>
  static void run(Call& call) {
    apply_to_input<std::conditional_t<std::is_same_v<T, float>, float, double>>(call, {Function::Erf});
  }
  static Rule error_rule(const Call& call, size_t /*output*/) {
    if (is_float(call.type())) return rule_for(call, Accuracy::Absolute).or_approximated(by_tanh(call));
    return Rule::equal().unless([&call](int64_t i, double got) {
      const double x = element_at(call.input(0), i);
      return x != 0 && (got == 0 || got == std::copysign(1, x))
                 ? Ruling::unspecified("the specification does not say how erf is rounded to an integer")
                 : Ruling::wrong();
    });
  }
};

// The functions that are too rare in models to be worth a vectorised kernel.
class Library {
 public:
  Library(float (*narrow)(float), double (*wide)(double), Accuracy accuracy, Domain domain)
      : narrow_(narrow), wide_(wide), accuracy_(accuracy), domain_(domain) {}

  template <class T>
  void run(Call& call) const {
    constexpr int64_t kCost = 32;
    if constexpr (std::is_same_v<T, float>) {
      map_input<T>(call, kCost, narrow_);
    } else {
      map_input<T>(call, kCost, wide_);
    }
  }
  Rule error_rule(const Call& call, size_t /*output*/) const { return rule_for(call, accuracy_, domain_); }

 private:
  float (*narrow_)(float);
  double (*wide_)(double);
  Accuracy accuracy_;
  Domain domain_;
};

// IsNaN and IsInf.
class Classify : public Lossless {
 public:
  Classify(const Node& node, bool nan)
      : nan_(nan),
        negative_(!nan && node.attr<bool>("detect_negative")),
        positive_(!nan && node.attr<bool>("detect_positive")) {}

  template <class T>
  void run(Call& call) const {
    // What the oracle holds past the range of its declared type is infinite in the model.
    const Tensor input = call.exact() ? call.input(0).narrowed().as<T>() : call.input<T>(0);
    bool* y = call.output<bool>(0, input.shape(), DType::Bool);
    const auto compare = [&](const Tensor& a, const Tensor& b) {
      for_each_tile({a, b}, input.shape(), y, 1, 1, simd::binary_kernel<T>(simd::Binary::Equal));
    };
    if (nan_) {
      compare(input, input);
      const Tensor numbers = Tensor::borrow(DType::Bool, input.shape(), y);
      for_each_tile({numbers, Tensor::scalar(true)}, input.shape(), y, 1, 1, simd::logic_kernel(simd::Logic::Xor, 1));
    } else if (negative_ && positive_) {
      Tensor sizes = input.like(input.shape());
      simd::apply({Function::Abs}, input.data<T>(), sizes.data<T>(), input.size());
      compare(sizes, Tensor::scalar<T>(INFINITY));
    } else {
      compare(input, Tensor::scalar<T>(negative_ ? -INFINITY : positive_ ? INFINITY : NAN));
    }
  }

 private:
  bool nan_, negative_, positive_;
};

}  // namespace

void register_unary(Registry& ops) {
  using simd::Function;
  ops.add<SignFunction, ArithmeticTypes>("Abs", {}, Function::Abs);
  ops.add<SignFunction, ArithmeticTypes>("Neg", {}, Function::Neg);
  ops.add<SignFunction, ArithmeticTypes>("Sign", {}, Function::Sign);

  const auto vectorised = [&](const char* name, Function function, Accuracy accuracy, Domain domain = Domain::All) {
    ops.add<Vectorised, Floats>(name, {}, function, accuracy, domain);
  };
  vectorised("Floor", Function::Floor, Accuracy::Steps);
  vectorised("Ceil", Function::Ceil, Accuracy::Steps);
  vectorised("Round", Function::Round, Accuracy::Steps);
  vectorised("Sqrt", Function::Sqrt, Accuracy::OneOperation, Domain::Part);
  vectorised("Reciprocal", Function::Reciprocal, Accuracy::OneOperation);
  vectorised("Exp", Function::Exp, Accuracy::Exponential);
  vectorised("Expm1", Function::Expm1, Accuracy::Exponential);
  vectorised("Log", Function::Log, Accuracy::Relative, Domain::Part);
  vectorised("Log1p", Function::Log1p, Accuracy::Relative, Domain::Part);
  vectorised("Sin", Function::Sin, Accuracy::Periodic);
  vectorised("Cos", Function::Cos, Accuracy::Periodic);
  ops.add<Vectorised, Floats>("Erf", {.first = 13}, Function::Erf, Accuracy::Absolute, Domain::All);
  ops.add<FirstErf, Numbers>("Erf", {.last = 12});

  const auto library = [&](const char* name, float (*narrow)(float), double (*wide)(double), Accuracy accuracy,
                           Domain domain = Domain::All) {
    ops.add<Library, Floats>(name, {}, narrow, wide, accuracy, domain);
  };
  library("Tan", std::tan, std::tan, Accuracy::Tangent);
  library("Asin", std::asin, std::asin, Accuracy::Absolute, Domain::Part);
  library("Acos", std::acos, std::acos, Accuracy::Absolute, Domain::Part);
  library("Atan", std::atan, std::atan, Accuracy::Relative);
  library("Sinh", std::sinh, std::sinh, Accuracy::Absolute);
  library("Cosh", std::cosh, std::cosh, Accuracy::Exponential);
  library("Asinh", std::asinh, std::asinh, Accuracy::Absolute);
  library("Acosh", std::acosh, std::acosh, Accuracy::Absolute, Domain::Part);
  library("Atanh", std::atanh, std::atanh, Accuracy::Absolute, Domain::Part);

  ops.add<Classify, Floats>("IsNaN", {}, true);
  ops.add<Classify, Floats>("IsInf", {}, false);
}

}  // namespace lockstep
