// Arithmetic on two or more tensors, with broadcasting.
#include <cmath>
#include <limits>

#include "ops/math/elementwise.h"
#include "ops/math/library.h"
#include "ops/readings.h"

namespace lockstep {
namespace {

using simd::Binary;

Ruling overflow() { return Ruling::unspecified("the specification does not say what an integer overflow gives"); }
Ruling division_by_zero() { return Ruling::unspecified("the specification leaves integer division by zero open"); }

// Add, Sub, Mul, Div and PRelu.
class Arithmetic {
 public:
  Arithmetic(const Node& node, Binary op)
      : op_(op),
        by_channel_(op == Binary::PRelu && node.version < 7),
        alignment_(by_channel_ ? Alignment::by_channel() : Alignment(node)) {}

  template <class T>
  void run(Call& call) const {
    if (call.input(0).declared() != call.input(1).declared()) call.common_dtype({0, 1});
    alignment_.run<T>(call, simd::binary_kernel<T>(op_));
  }

  Role role(size_t /*output*/) const {
    return op_ == Binary::Add || op_ == Binary::Sub ? Role::PassesErrors : Role::Computes;
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    return (is_float(call.type()) ? Rule::ulps() : Rule::equal()).unless([&call, this](int64_t i, double got) {
      const auto [a, b] = alignment_.operands(call, i);
      if (is_float(call.type())) return op_ == Binary::PRelu ? prelu_excuse(call, i, got) : Ruling::wrong();
      if (op_ == Binary::Div && b == 0) return division_by_zero();
      return in_range(call.type(), unwrapped(a, b)) ? Ruling::wrong() : overflow();
    });
  }

 private:
  Ruling prelu_excuse(const Call& call, int64_t i, double got) const {
    const double x = operand_at(call, 0, i);
    if (std::isnan(x) && got == 0) return Ruling::unspecified("the specification does not say what NaN gives here");
    // Slopes that fit both the channels and the last axis may be broadcast along the latter.
    const bool two_axes = by_channel_ && call.input(0).rank() > 2 && call.shape(1) == Shape{call.shape(0)[1]} &&
                          call.shape(0)[1] == call.shape(0).back();
    return two_axes && x < 0 && is_near(got, x * operand_at(call, 1, i), 0, call.type())
               ? Ruling::unspecified("this version does not say along which axis the slopes lie")
               : Ruling::wrong();
  }

  long double unwrapped(long double a, long double b) const {
    switch (op_) {
      case Binary::Add: return a + b;
      case Binary::Sub: return a - b;
      case Binary::Div: return a / b;
      case Binary::PRelu: return a < 0 ? a * b : a;
      default: return a * b;
    }
  }

  Binary op_;
  bool by_channel_;
  Alignment alignment_;
};

// Min, Max, Sum and Mean.
class Variadic {
 public:
  Variadic(Binary op, bool mean) : op_(op), mean_(mean) {}

  template <class T>
  void run(Call& call) const {
    call.common_dtype();
    const simd::TileKernel kernel = simd::binary_kernel<T>(op_);
    if (call.input_count() == 2 && !mean_) return Alignment().run<T>(call, kernel);
    Tensor total = call.input<T>(0);
    const auto fold = [&](const Tensor& next, simd::TileKernel with) {
      const Shape shape = broadcast_shapes(total.shape(), next.shape());
      const bool ours = total.unique() && shape == total.shape();
      Tensor result = ours ? total : total.like(shape);
      for_each_tile({total, next}, shape, result.raw(), sizeof(T), 1, with);
      total = std::move(result);
    };
    for (size_t i = 1; i < call.input_count(); ++i) fold(call.input<T>(i), kernel);
    if (mean_) fold(Tensor::scalar(static_cast<T>(call.input_count())), simd::binary_kernel<T>(Binary::Div));
    call.set(0, std::move(total));
  }

  static Role role(size_t /*output*/) { return Role::PassesErrors; }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    if (op_ != Binary::Add) return Rule::equal().unless(nan_is_open(call));
    if (call.input_count() <= 2) return Rule::ulps();
    const double divisor = mean_ ? static_cast<double>(call.input_count()) : 1;
    return Rule::sum([&call, divisor](int64_t element, std::vector<double>& terms) {
      for (size_t i = 0; i < call.input_count(); ++i) terms.push_back(operand_at(call, i, element) / divisor);
    });
  }

 private:
  Binary op_;
  bool mean_;
};

class Mod {
 public:
  explicit Mod(const Node& node) : truncates_(node.attr<bool>("fmod")), by_formula_(node.version >= 28) {
    const auto fmod = node.attr<int64_t>("fmod");
    if (fmod != 0 && fmod != 1) fail("fmod must be 0 or 1, not {}", fmod);
  }

  template <class T>
  void run(Call& call) const {
    call.common_dtype({0, 1});
    const auto kernel = [this](const simd::Tile& tile) {
      simd::map_tile<T, T>(tile, [this](T a, T b) { return remainder(a, b); });
    };
    Alignment().run<T>(call, kernel, 16);
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    if (!is_float(call.type())) {
      return Rule::equal().unless([&call](int64_t i, double /*got*/) {
        return operand_at(call, 1, i) == 0 ? division_by_zero() : Ruling::wrong();
      });
    }
    if (!by_formula_ && truncates_) return Rule::ulps().stepping();
    // The formula A - floor(A / B) * B rounds a product of A's size, and its quotient may fall on either side of an
    // integer that it is within rounding of.
    const auto slack = [&call, u = unit_roundoff(call.type())](int64_t i) {
      return 2 * u * std::fabs(operand_at(call, 0, i));
    };
    return Rule::ulps().plus(slack).stepping().unless([&call, slack, this](int64_t i, double got) {
      if (!by_formula_ && is_near(got, std::fmod(operand_at(call, 0, i), operand_at(call, 1, i)), 0, call.type())) {
        return Ruling::unspecified("this version allows fmod=0 only for integers");
      }
      const double period = std::fabs(operand_at(call, 1, i));
      const double exact = element_at(call.result(0), i);
      const double bound = slack(i) + 2 * unit_roundoff(call.type()) * period;
      const bool at_edge = std::fmin(std::fabs(exact), period - std::fabs(exact)) <= slack(i);
      return at_edge && std::fabs(std::fabs(got - exact) - period) <= bound && std::fabs(got) <= period + bound &&
                     exact != 0
                 ? Ruling::ok()
                 : Ruling::wrong();
    });
  }

 private:
  template <class T>
  T remainder(T a, T b) const {
    T r = 0;
    if constexpr (std::is_floating_point_v<T>) {
      r = std::fmod(a, b);
      if (r == 0 && !truncates_) return std::copysign(r, b);
    } else if (b != 0 && !(std::is_signed_v<T> && b == static_cast<T>(-1))) {
      r = a % b;
    }
    const std::less<T> less;
    return !truncates_ && r != 0 && less(r, 0) != less(b, 0) ? r + b : r;
  }

  bool truncates_, by_formula_;
};

// By squaring, with wrap-around. A negative exponent truncates the reciprocal.
template <class Exponent>
int64_t integer_power(int64_t base, Exponent exponent) {
  if constexpr (std::is_floating_point_v<Exponent>) {
    if (exponent == std::trunc(exponent) && std::fabs(exponent) < 0x1p63) {
      return integer_power(base, static_cast<int64_t>(exponent));
    }
    const double power = std::pow(static_cast<double>(base), exponent);
    return std::fabs(power) < 0x1p63 ? static_cast<int64_t>(power) : 0;
  } else {
    if (std::less<Exponent>()(exponent, 0) && base != 1 && base != -1) return 0;
    uint64_t power = 1;
    auto square = static_cast<uint64_t>(base);
    for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1, square *= square) {
      if ((bits & 1) != 0) power *= square;
    }
    return static_cast<int64_t>(power);
  }
}

template <class T, class Exponent>
T power(T base, Exponent exponent) {
  if constexpr (std::is_integral_v<T>) {
    return integer_power(base, exponent);
  } else if constexpr (std::is_floating_point_v<Exponent>) {
    return static_cast<T>(std::pow(base, exponent));
  } else {
    // Beyond 2^53 a double would lose the exponent's parity.
    const auto size = static_cast<T>(std::pow(std::fabs(base), static_cast<double>(exponent)));
    return (exponent & 1) != 0 ? std::copysign(size, base) : size;
  }
}

class Pow {
 public:
  explicit Pow(const Node& node) : alignment_(node) {}

  template <class T>
  void run(Call& call) const {
    const Tensor& exponent = call.input(1);
    if constexpr (std::is_floating_point_v<T>) {
      if (exponent.size() == 1 && exponent.rank() <= call.input(0).rank()) {
        if (const auto function = shortcut(element_at(exponent, 0))) return apply_to_input<T>(call, {*function});
      }
      if (exponent.declared() == call.type()) return run_with<T, T>(call);
    }
    if (is_float(exponent.declared())) return run_with<T, double>(call);
    exponent.declared() == DType::UInt64 ? run_with<T, uint64_t>(call) : run_with<T, int64_t>(call);
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    if (!is_float(call.type())) {
      return Rule::equal().unless([&call, this](int64_t i, double got) { return integer_excuse(call, i, got); });
    }
    // In exp(y log x), each rounding of the product y log x = log |z| moves z by u |log z| of itself. Small whole
    // exponents are multiplied out, and need no such allowance.
    const auto slack = [&call, u = unit_roundoff(call.type())](int64_t i) {
      const double z = std::fabs(element_at(call.result(0), i));
      return z > 0 && std::isfinite(z) ? 3 * u * std::fabs(std::log(z)) * z : 0;
    };
    const bool simple = call.input(1).size() == 1 && shortcut(element_at(call.input(1), 0));
    Rule rule = simple ? Rule::ulps() : or_from_library(Rule::ulps().plus(slack), call);
    if (may_take_roots(call.input(1))) rule = std::move(rule).with_domain();
    return std::move(rule).unless([&call, this](int64_t i, double got) {
      const auto [x, y] = alignment_.operands(call, i);
      return std::isinf(x) && x < 0 && y != std::trunc(y) && std::isnan(got)
                 ? Ruling::unspecified("the specification does not say what a root of -infinity is")
                 : Ruling::wrong();
    });
  }

 private:
  static bool may_take_roots(const Tensor& exponent) {
    if (!is_float(exponent.declared())) return false;
    return exponent.size() != 1 || element_at(exponent, 0) != std::trunc(element_at(exponent, 0));
  }

  static std::optional<simd::Function> shortcut(double exponent) {
    if (exponent == 2) return simd::Function::Square;
    if (exponent == 3) return simd::Function::Cube;
    if (exponent == 0.5) return simd::Function::HalfPower;
    if (exponent == 1) return simd::Function::Identity;
    if (exponent == -1) return simd::Function::Reciprocal;
    return std::nullopt;
  }

  template <class T, class Exponent>
  void run_with(Call& call) const {
    const auto kernel = [](const simd::Tile& tile) { simd::map_tile<T, Exponent>(tile, power<T, Exponent>); };
    alignment_.run<T, Exponent>(call, kernel, 32);
  }

  Ruling integer_excuse(const Call& call, int64_t i, double got) const {
    const auto [x, y] = alignment_.operands(call, i);
    const long double real = std::pow(x, y);
    if (!in_range(call.type(), real)) return overflow();
    // With a float exponent the power may be taken in that type, and land just under a whole number.
    const DType exponent = call.input(1).declared();
    const long double slack = 8 * unit_roundoff(exponent) * std::fabs(real);
    const bool inexact = is_float(exponent) || real != std::trunc(real);
    return inexact && std::fabs(got - real) < 1 + slack
               ? Ruling::unspecified("the specification does not say how a power is rounded to an integer")
               : Ruling::wrong();
  }

  Alignment alignment_;
};

}  // namespace

void register_arithmetic(Registry& ops) {
  ops.add<Arithmetic, ArithmeticTypes>("Add", {}, Binary::Add);
  ops.add<Arithmetic, ArithmeticTypes>("Sub", {}, Binary::Sub);
  ops.add<Arithmetic, ArithmeticTypes>("Mul", {}, Binary::Mul);
  ops.add<Arithmetic, ArithmeticTypes>("Div", {}, Binary::Div);
  ops.add<Arithmetic, ArithmeticTypes>("PRelu", {}, Binary::PRelu);
  ops.add<Variadic, Numbers>("Min", {}, Binary::Min, false);
  ops.add<Variadic, Numbers>("Max", {}, Binary::Max, false);
  ops.add<Variadic, Floats>("Sum", {}, Binary::Add, false);
  ops.add<Variadic, Floats>("Mean", {}, Binary::Add, true);
  ops.add<Mod, Numbers>("Mod");
  ops.add<Pow, Types<float, double, int64_t>>("Pow");
}

}  // namespace lockstep
