#include "verify/causes.h"

#include <bit>
#include <functional>

namespace lockstep {
namespace {

using Cause = std::optional<std::string>;

bool has_witness(const Rule& rule) {
  return rule.kind == Rule::Kind::Sum || rule.kind == Rule::Kind::Rows || rule.kind == Rule::Kind::Whole;
}

bool all_out(const Bounds& bounds, FunctionRef<bool(int64_t)> test) {
  return std::all_of(bounds.out().begin(), bounds.out().end(), test);
}

// The node's inputs, with the first `count` changed by `change`. They are rounded to float32 on the way.
std::vector<Value> changed_inputs(const Suspect& s, size_t count, FunctionRef<float(float)> change) {
  std::vector<Value> inputs = s.oracle.inputs();
  for (size_t i = 0; i < std::min(count, inputs.size()); ++i) {
    if (!inputs[i].is_tensor() || inputs[i].tensor().declared() != s.values.type()) continue;
    Tensor changed = inputs[i].tensor().cast(DType::Float32).clone();
    for (float& x : changed.span<float>()) x = change(x);
    inputs[i] = changed.cast(s.values.type());
  }
  return inputs;
}

// Whether the output is right for such inputs, by the bounds of float32, give or take `slack(right)`.
bool right_for_inputs(const Suspect& s, size_t count, FunctionRef<float(float)> change,
                      FunctionRef<double(double)> slack) {
  try {
    const OracleCall oracle(s.oracle.node(), s.oracle.kernel(), changed_inputs(s, count, change));
    if (mismatch_in_form(s.got, oracle.outputs()[s.output])) return false;
    const Comparison values(s.got, oracle.outputs()[s.output].tensor());
    const auto within = [&](int64_t i, double bound) { return values.error(i) <= bound + slack(values.right(i)); };
    // A change that does not help the worst element needs no witnesses.
    const int64_t worst = dot(s.evidence.worst->position, strides_of(s.got.shape()));
    if (!within(worst, 4 * s.evidence.worst->bound)) return false;
    const Rule rule = oracle.rule(s.output);
    const Bounds bounds(rule, values, Arithmetic::for_type(DType::Float32));
    return all_out(bounds, [&](int64_t i) { return within(i, bounds.at(i)); });
  } catch (const Error&) {
    return false;  // The changed inputs are no longer valid.
  }
}

// One way to narrow a float32 to a shorter format.
struct Narrowing {
  const char* name;
  int mantissa_bits;
  float (*apply)(float);
};

enum class Rounding { ToEven, AwayFromZero, Truncate };

template <int kMantissaBits, Rounding kRounding>
float narrow(float value) {
  constexpr int kDropped = 23 - kMantissaBits;
  if (!std::isfinite(value)) return value;
  auto bits = std::bit_cast<uint32_t>(value);
  if (kRounding != Rounding::Truncate)
    bits += (1U << (kDropped - 1)) - 1 + (kRounding == Rounding::ToEven ? (bits >> kDropped) & 1 : 1);
  return std::bit_cast<float>(bits >> kDropped << kDropped);
}

constexpr Narrowing kNarrowings[] = {
    {"TF32", 10, narrow<10, Rounding::AwayFromZero>},
    {"TF32", 10, narrow<10, Rounding::ToEven>},
    {"TF32", 10, narrow<10, Rounding::Truncate>},
    {"bfloat16", 7, narrow<7, Rounding::ToEven>},
    {"bfloat16", 7, narrow<7, Rounding::Truncate>},
    {"float16", 10, [](float x) { return static_cast<float>(round_to(DType::Float16, x)); }},
};

// A chain of products, as in an RNN or attention, also narrows what it passes from one product to the next, and no
// change of the inputs repeats that. But its three operands are most of what is narrowed. So narrowing them must take a
// good part of the error away, which it would add to any unrelated one, and leave no more than its like.
bool follows_narrowed_operands(const Suspect& s, FunctionRef<float(float)> change) {
  constexpr double kMostSquaresLeft = 0.7;
  constexpr double kLargestLeft = 3;  // Times the largest move.
  if (s.rule.kind != Rule::Kind::Whole) return false;
  const OracleCall oracle(s.oracle.node(), s.oracle.kernel(), changed_inputs(s, 3, change));
  const Comparison narrowed(s.got, oracle.outputs()[s.output].tensor());
  double before = 0;
  double after = 0;
  double largest_move = 0;
  for (int64_t i = 0; i < s.values.size(); ++i) {
    before += s.values.error(i) * s.values.error(i);
    after += narrowed.error(i) * narrowed.error(i);
    const double move = std::fabs(narrowed.right(i) - s.values.right(i));
    if (move < kInfinity) largest_move = std::max(largest_move, move);
  }
  return after <= kMostSquaresLeft * before && all_out(s.bounds, [&](int64_t i) {
           return narrowed.error(i) <= s.bounds.at(i) + kLargestLeft * largest_move;
         });
}

Cause narrow_format(const Suspect& s) {
  if (s.values.type() != DType::Float32) return std::nullopt;
  // Zeros and infinities fit every format, and so are no sign of any.
  if (all_out(s.bounds, [&](int64_t i) { return s.values.got(i) == 0 || !std::isfinite(s.values.got(i)); }))
    return std::nullopt;
  const auto got = s.got.span<float>();
  for (const Narrowing& format : kNarrowings) {
    // The outputs count as narrowed only if every one of them fits the format.
    const bool narrowed =
        std::all_of(got.begin(), got.end(), [&](float x) { return format.apply(x) == x || std::isnan(x); });
    const auto slack = [&](double right) {
      if (!narrowed || !std::isfinite(right)) return 0.0;
      const double lost = std::fabs(format.apply(static_cast<float>(right)) - right);  // More for float16's subnormals.
      return std::max(std::ldexp(std::fabs(right), -format.mantissa_bits), std::isfinite(lost) ? lost : 0);
    };
    const auto name = fmt::format("{} inside a float32 node", format.name);
    if (narrowed &&
        all_out(s.bounds, [&](int64_t i) { return s.values.error(i) <= s.bounds.at(i) + slack(s.values.right(i)); }))
      return name;
    // Matrix units narrow their two operands and leave a bias alone.
    const size_t count = s.oracle.inputs().size();
    if (right_for_inputs(s, count, format.apply, slack) || (count > 2 && right_for_inputs(s, 2, format.apply, slack)))
      return name;
    if (follows_narrowed_operands(s, format.apply)) return name;
  }
  return std::nullopt;
}

Cause narrow_accumulation(const Suspect& s) {
  const DType type = s.values.type();
  if (size_of(type) != 2 || !has_witness(s.rule)) return std::nullopt;
  // This witness is far off itself, so the usual margin would excuse gross faults. It is the worst of some 150 samples,
  // about 3 σ, and twice and a half that is still past what a million elements reach.
  const Bounds bounds(s.rule, s.values, {.result = type, .style = {.precision = type}, .margin = 2.5});
  return bounds.out().empty() ? Cause(fmt::format("{} accumulation", type)) : std::nullopt;
}

Cause winograd(const Suspect& s) {
  const std::string& op = s.oracle.node().op_type;
  if ((op != "Conv" && op != "FusedConv") || s.values.type() != DType::Float32 || !s.rule.magnitudes)
    return std::nullopt;
  const Shape& weights = s.oracle.inputs()[1].tensor().shape();
  if (weights.slice(2) != Shape{3, 3}) return std::nullopt;

  const Tensor squares = s.rule.magnitudes(2).as<double>();
  const int64_t plane = s.got.shape().product(2);
  std::vector<double> largest(weights[0]);
  for (int64_t i = 0; i < s.values.size(); ++i) {
    double& channel = largest[i / plane % weights[0]];
    channel = std::max(channel, squares.data<double>()[i] + s.values.right(i) * s.values.right(i));
  }
  const auto within = [&](int64_t i) {
    return s.values.error(i) <= 1024 * unit_roundoff(DType::Float32) * std::sqrt(largest[i / plane % weights[0]]);
  };
  return all_out(s.bounds, within) ? Cause("a Winograd convolution") : std::nullopt;
}

Cause one_pass_variance(const Suspect& s) {
  if (s.rule.kind != Rule::Kind::Rows && s.rule.kind != Rule::Kind::Whole) return std::nullopt;
  if (!all_out(s.bounds, [&](int64_t i) { return s.values.error(i) <= 0x1p-10 * s.bounds.scale(i); }))
    return std::nullopt;
  Arithmetic arithmetic = Arithmetic::for_type(s.values.type());
  arithmetic.style.one_pass_variance = true;
  return Bounds(s.rule, s.values, arithmetic).out().empty() ? Cause("a one-pass variance") : std::nullopt;
}

Cause flushed_subnormals(const Suspect& s) {
  const double tiny = smallest_normal(s.values.type());
  const auto slack = [tiny](double right) { return std::fabs(right) < tiny ? tiny : 0; };
  const auto flush = [](float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x; };
  const bool explained =
      all_out(s.bounds, [&](int64_t i) { return s.values.got(i) == 0 && s.values.error(i) < tiny; }) ||
      (s.values.type() == DType::Float32 && right_for_inputs(s, s.oracle.inputs().size(), flush, slack));
  return explained ? Cause("flushed subnormals") : std::nullopt;
}

Cause single_inside_double(const Suspect& s) {
  if (s.values.type() != DType::Float64) return std::nullopt;
  const double unit = unit_roundoff(DType::Float32);
  const Bounds bounds(s.rule, s.values, Arithmetic::for_type(DType::Float32));
  const auto rounding = [unit](double right) { return unit * std::fabs(right); };
  // Where the operator cancels, the rounding of its inputs is large against the result.
  if (!all_out(bounds, [&](int64_t i) { return s.values.error(i) <= rounding(s.values.right(i)); }) &&
      !right_for_inputs(s, s.oracle.inputs().size(), std::identity(), rounding)) {
    return std::nullopt;
  }
  constexpr double kPastFloat32 = 32;
  return s.evidence.bits.value_or(0) < kPastFloat32 ? "float32 inside a float64 node"
                                                    : "an approximation short of float64";
}

}  // namespace

std::optional<std::string> named_cause(const Suspect& suspect) {
  for (const auto test :
       {flushed_subnormals, one_pass_variance, narrow_accumulation, single_inside_double, narrow_format, winograd}) {
    if (Cause cause = test(suspect)) return cause;
  }
  return std::nullopt;
}

}  // namespace lockstep
