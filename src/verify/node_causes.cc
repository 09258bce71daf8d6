// The named causes, for one node whose inputs are known.
#include <bit>
#include <functional>

#include "ops/nn/fast_convolution.h"
#include "verify/bounds.h"
#include "verify/cause_tests.h"

namespace lockstep::in_node {
namespace {

constexpr uint32_t kEveryInput = ~0U;

bool has_witness(const Rule& rule) {
  return rule.kind == Rule::Kind::Sum || rule.kind == Rule::Kind::Rows || rule.kind == Rule::Kind::Whole;
}

bool all_of(const std::vector<int64_t>& elements, FunctionRef<bool(int64_t)> test) {
  return std::all_of(elements.begin(), elements.end(), test);
}

// Whether each element that is out of other bounds passes `test`, or is one that the rule excuses.
bool all_out(const Bounds& bounds, const Rule& rule, const Comparison& values, FunctionRef<bool(int64_t)> test) {
  if (!all_of(bounds.ill_conditioned(), [&](int64_t i) { return !bounds.is_blind(i); })) return false;
  return all_of(bounds.out(),
                [&](int64_t i) { return test(i) || ask_excuses(rule, i, values.got(i)).kind != Ruling::Kind::Wrong; });
}

// The node's inputs, with the wide floats among those in `mask` changed by `change`. They pass through float32.
std::vector<Value> changed_inputs(const SuspectNode& s, uint32_t mask, FunctionRef<float(float)> change) {
  std::vector<Value> inputs = s.oracle.inputs();
  const DType type = s.values.type() == DType::Float64 ? DType::Float64 : DType::Float32;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (((mask >> std::min<size_t>(i, 31)) & 1) == 0 || !inputs[i].is_tensor() || inputs[i].tensor().declared() != type)
      continue;
    Tensor changed = inputs[i].tensor().cast(DType::Float32).clone();
    for (float& x : changed.span<float>()) x = change(x);
    inputs[i] = changed.cast(type);
  }
  return inputs;
}

// Runs the node on changed inputs, and asks `test` about its rule and its result.
bool on_inputs(const SuspectNode& s, uint32_t mask, FunctionRef<float(float)> change,
               FunctionRef<bool(const Rule&, const Tensor&)> test) try {
  const OracleCall oracle(s.oracle.node(), s.oracle.kernel(), changed_inputs(s, mask, change));
  const Value& right = oracle.outputs()[s.output];
  return !mismatch_in_form(s.got, right) && test(oracle.rule(s.output), right.tensor());
} catch (const Error&) {
  return false;  // The changed inputs are no longer valid.
}

// Whether the output is right for such inputs, by the bounds of float32, give or take `slack(got, right)`.
bool right_for_inputs(const SuspectNode& s, uint32_t mask, FunctionRef<float(float)> change,
                      FunctionRef<double(double, double)> slack) {
  return on_inputs(s, mask, change, [&](const Rule& rule, const Tensor& right) {
    const Comparison values(s.got, right);
    if (!is_float(values.type())) {
      for (int64_t i = 0; i < values.size(); ++i) {
        if (values.error(i) != 0 && ask_excuses(rule, i, values.got(i)).kind == Ruling::Kind::Wrong) return false;
      }
      return true;
    }
    const auto within = [&](int64_t i, double bound) {
      return values.error(i) <= bound + slack(values.got(i), values.right(i));
    };
    // A change that does not help the worst element needs no witnesses.
    const int64_t worst = dot(s.evidence.worst->position, strides_of(s.got.shape()));
    if (!within(worst, 4 * s.evidence.worst->bound) &&
        ask_excuses(rule, worst, values.got(worst)).kind == Ruling::Kind::Wrong)
      return false;
    const Bounds bounds(rule, values, Arithmetic::for_type(DType::Float32));
    return all_out(bounds, rule, values, [&](int64_t i) { return within(i, bounds.at(i)); });
  });
}

// One way to narrow a float32 to a shorter format.
struct Narrowing {
  const char* name;
  DType type;  // Undefined for one that only matrix units have.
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

// Devices clamp a constant that float16 cannot hold, and some flush what it holds only as a subnormal.
template <bool kClamps, bool kFlushes>
float to_float16(float value) {
  if (kFlushes && std::fabs(value) < smallest_normal(DType::Float16)) return std::copysign(0.0F, value);
  return static_cast<float>(
      decode_float(DType::Float16, encode_float(DType::Float16, value, kClamps && std::isfinite(value))));
}

// A converter with code of its own may add half a unit and cut the bits out.
float roughly_to_float16(float value) {
  const bool tiny = std::fabs(value) < smallest_normal(DType::Float16);
  return to_float16<false, true>(tiny ? value : narrow<10, Rounding::AwayFromZero>(value));
}

// What fits bfloat16 mostly fits float16 too, so it goes first.
constexpr Narrowing kNarrowings[] = {
    {"TF32", DType::Undefined, 10, narrow<10, Rounding::AwayFromZero>},
    {"TF32", DType::Undefined, 10, narrow<10, Rounding::ToEven>},
    {"TF32", DType::Undefined, 10, narrow<10, Rounding::Truncate>},
    {"bfloat16", DType::BFloat16, 7, narrow<7, Rounding::ToEven>},
    {"bfloat16", DType::BFloat16, 7, narrow<7, Rounding::Truncate>},
    {"float16", DType::Float16, 10, to_float16<false, false>},
    {"float16", DType::Float16, 10, to_float16<true, false>},
    {"float16", DType::Float16, 10, to_float16<true, true>},
    {"float16", DType::Float16, 10, roughly_to_float16},
};

// The outputs count as narrowed only if every one of them fits the format.
bool fits(const Tensor& got, const Narrowing& format) {
  if (got.dtype() != DType::Float32) return false;
  const auto values = got.span<float>();
  // Qualcomm's NPU widens float16 through a format in which the last bit is always set. In one value, or in some of
  // many, that bit is just an error.
  const auto is_odd = [](float x) { return (std::bit_cast<uint32_t>(x) & 1U) != 0; };
  const bool all_odd = std::ranges::count_if(values, is_odd) > 1 &&
                       std::ranges::all_of(values, [&](float x) { return is_odd(x) || !std::isnormal(x); });
  const uint32_t kept = format.type == DType::Float16 && all_odd ? ~1U : ~0U;
  return std::all_of(values.begin(), values.end(), [&](float x) {
    return format.apply(x) == std::bit_cast<float>(std::bit_cast<uint32_t>(x) & kept) || std::isnan(x);
  });
}

bool is_all_zeros(const Tensor& values) { return all_finite(values) && largest_magnitude(values) == 0; }

// A kernel that writes nothing gives zeros, and those fit every format. A lone constant may well be flushed.
bool is_blank(const SuspectNode& s) {
  return s.got.size() > 1 && !s.oracle.inputs().empty() && is_float(s.values.type()) && is_all_zeros(s.got);
}

// Operands that differ only in the bits that a format drops cancel exactly. Their range is kept, since flushing small
// ones would excuse any blank result.
Cause cancelled_when_narrowed(const SuspectNode& s) {
  const auto cancel = [&](float (*rounding)(float)) {
    return on_inputs(s, kEveryInput, rounding, [](const Rule&, const Tensor& right) { return is_all_zeros(right); });
  };
  if (cancel(narrow<10, Rounding::ToEven>)) return "float16 inside a float32 node";
  if (cancel(narrow<7, Rounding::ToEven>)) return "bfloat16 inside a float32 node";
  return std::nullopt;
}

// A chain of products, as in an RNN or attention, also narrows what it passes from one product to the next, and no
// change of the inputs repeats that. But its three operands are most of what is narrowed. So narrowing them must take a
// good part of the error away, which it would add to any unrelated one, and leave no more than its like.
bool follows_narrowed_operands(const SuspectNode& s, FunctionRef<float(float)> change) {
  constexpr double kMostSquaresLeft = 0.7;  // The operands are half of what an LSTM's step narrows.
  constexpr double kLargestLeft = 3;        // Times the largest move.
  if (s.rule.kind != Rule::Kind::Whole || !is_float(s.values.type())) return false;
  const OracleCall oracle(s.oracle.node(), s.oracle.kernel(), changed_inputs(s, 0b111, change));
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
  return after <= kMostSquaresLeft * before &&
         all_of(s.out, [&](int64_t i) { return narrowed.error(i) <= s.bound(i) + kLargestLeft * largest_move; });
}

bool is_narrowed_so(const SuspectNode& s, const Narrowing& format, bool outputs_fit) {
  const auto slack = [&](double got, double right) {
    if (!outputs_fit || !std::isfinite(right)) return 0.0;
    const double narrowed = format.apply(static_cast<float>(right));
    if (got == narrowed) return kInfinity;            // Also where that is flushed, clamped or infinite.
    const double lost = std::fabs(narrowed - right);  // More for float16's subnormals.
    const bool overflows = format.type == DType::Float16 && std::fabs(right) > highest(DType::Float16);
    return std::max(std::ldexp(std::fabs(right), -format.mantissa_bits), overflows ? 0 : lost);
  };
  if (outputs_fit && all_of(s.out, [&](int64_t i) {
        return s.values.error(i) <= s.bound(i) + slack(s.values.got(i), s.values.right(i));
      }))
    return true;
  if (right_for_inputs(s, kEveryInput, format.apply, slack)) return true;
  // Matrix units narrow their two operands and leave a bias alone.
  const size_t count = s.oracle.inputs().size();
  if (count > 2 && right_for_inputs(s, 0b11, format.apply, slack)) return true;
  if (follows_narrowed_operands(s, format.apply)) return true;
  if (format.type == DType::Undefined) return false;
  // A device may narrow its weights alone, which stand after the data or before it.
  if (count > 1 && right_for_inputs(s, ~1U, format.apply, slack)) return true;
  if (count > 1 && is_float(s.values.type()) && right_for_inputs(s, 1, format.apply, slack)) return true;
  if (count > 2 && right_for_inputs(s, 0b10, format.apply, slack)) return true;
  return outputs_fit && on_inputs(s, kEveryInput, format.apply, [&](const Rule& rule, const Tensor& right) {
           const Comparison values(s.got, right.as<double>().declared_as(format.type));
           return keeps_bits(values) && all_out(Bounds(rule, values, Arithmetic::for_type(format.type)), rule, values,
                                                [](int64_t) { return false; });
         });
}

// Whether a witness that sums in some order comes to this very result, in a sample of the elements.
bool witness_gives(const Rule& rule, const Comparison& values, DType precision) {
  constexpr int64_t kSamples = 16;
  constexpr double kOfTheError =
      1.0 / 16;  // Orders that are alike, but for a rounding here and there, stay this close.
  std::vector<double> terms;
  std::vector<double> results(rule.kind == Rule::Kind::Whole ? values.size() : rule.rows.length);
  for (const int lanes : {1, 2, 4, 8, 16}) {
    Witness witness({.precision = precision, .lanes = lanes});
    if (rule.kind == Rule::Kind::Whole) rule.whole_witness(witness, results);
    const auto result = [&](int64_t i) {
      if (rule.kind == Rule::Kind::Whole) return results[i];
      if (rule.kind == Rule::Kind::Rows) {
        rule.row_witness(rule.rows.row_of(i), witness, results);
        return results[i / rule.rows.inner % rule.rows.length];
      }
      terms.clear();
      rule.terms(i, terms);
      return rule.after ? rule.after(witness.sum(terms)) : witness.sum(terms);
    };
    double apart = 0;
    double errors = 0;
    for (const int64_t i : evenly_spaced(values.size(), kSamples)) {
      apart += distance(values.got(i), round_to(precision, result(i)), highest(precision));
      errors += values.error(i) < kInfinity ? values.error(i) : 0;
    }
    if (apart <= kOfTheError * errors) return true;
  }
  return false;
}

bool is_summed_in(DType type, const Rule& rule, const Comparison& values) {
  // This witness is far off itself, so the usual margin would excuse gross faults. It is the worst of some 150 samples,
  // about 3 σ, and twice and a half that is still past what a million elements reach.
  const Bounds bounds(rule, values, {.result = type, .style = {.precision = type}, .margin = 2.5});
  return all_out(bounds, rule, values, [](int64_t) { return false; }) &&
         (keeps_bits(values) || witness_gives(rule, values, type));
}

Cause single_inside_double(const SuspectNode& s) {
  const double unit = unit_roundoff(DType::Float32);
  // A result that float32 cannot hold was not computed in it. At most a factor was, which leaves it most of 24 bits.
  const auto is_out_of_reach = [&](int64_t i) {
    const double size = std::fabs(s.values.got(i));
    const bool held = size == 0 || !std::isfinite(size) ||
                      (size <= highest(DType::Float32) && size >= std::numeric_limits<float>::denorm_min());
    return !held && !(s.values.error(i) <= 256 * unit * size);
  };
  if (std::ranges::any_of(s.out, is_out_of_reach)) return std::nullopt;
  const Bounds bounds(s.rule, s.values, Arithmetic::for_type(DType::Float32));
  const auto rounding = [unit](double /*got*/, double right) { return unit * std::fabs(right); };
  // Where the operator cancels, the rounding of its inputs is large against the result.
  if (!all_out(bounds, s.rule, s.values,
               [&](int64_t i) { return s.values.error(i) <= rounding(0, s.values.right(i)); }) &&
      !right_for_inputs(s, kEveryInput, std::identity(), rounding)) {
    return std::nullopt;
  }
  constexpr double kPastFloat32 = 32;  // Bits. Float32 has 24, and one result in 256 is lucky in 8 more.
  return s.evidence.bits.value_or(0) < kPastFloat32 ? "float32 inside a float64 node"
                                                    : "an approximation short of float64";
}

// Whether the errors that are out of bounds have both signs, within each run of `length` elements.
bool are_unbiased(const SuspectNode& s, int64_t length) {
  constexpr double kSigmas = 5;  // Of the sum of fair signs. Neighbours share roundings, so 95% may agree.
  for (auto first = s.out.begin(); first != s.out.end();) {
    const auto last = std::find_if(first, s.out.end(), [&](int64_t i) { return i / length != *first / length; });
    const auto count = static_cast<double>(last - first);
    const auto up =
        static_cast<double>(std::count_if(first, last, [&](int64_t i) { return s.values.got(i) > s.values.right(i); }));
    if (std::fabs(2 * up - count) > std::max(kSigmas * std::sqrt(count), 0.9 * count)) return false;
    first = last;
  }
  return true;
}

}  // namespace

Cause narrow_format(const SuspectNode& s) {
  if (s.values.type() == DType::Float64) return single_inside_double(s);
  if (is_float(s.values.type()) && s.values.type() != DType::Float32) return std::nullopt;
  if (is_blank(s)) return cancelled_when_narrowed(s);
  // Each try costs a run of the node. Narrowed operands cancel to nothing in a few results, but not in a great many.
  constexpr int64_t kManyElements = 1 << 14;
  const bool gross = std::ssize(s.out) > kManyElements && s.evidence.bits.value_or(0) < kFewestBits;
  // Float16 rounds as TF32 does, so a format that the outputs are in goes first.
  for (const bool stored : {true, false}) {
    for (const Narrowing& format : kNarrowings) {
      const bool outputs_fit = fits(s.got, format);
      if (stored != (outputs_fit && format.type != DType::Undefined) || (gross && !stored)) continue;
      if (is_narrowed_so(s, format, outputs_fit)) return fmt::format("{} inside a float32 node", format.name);
    }
  }
  return std::nullopt;
}

Cause narrow_sums(const SuspectNode& s) {
  const DType type = s.values.type();
  if (!is_float(type) || !has_witness(s.rule) || is_blank(s)) return std::nullopt;
  if (size_of(type) == 2)
    return is_summed_in(type, s.rule, s.values) ? Cause(fmt::format("{} accumulation", type)) : std::nullopt;
  for (const Narrowing& format : kNarrowings) {
    if (format.type == DType::Undefined || !fits(s.got, format)) continue;
    const auto summed = [&](const Rule& rule, const Tensor& right) {
      return is_summed_in(format.type, rule, Comparison(s.got, right.as<double>().declared_as(format.type)));
    };
    if (on_inputs(s, kEveryInput, format.apply, summed))
      return fmt::format("{} accumulation inside a float32 node", format.name);
  }
  return std::nullopt;
}

Cause approximation(const SuspectNode& s) {
  if (s.evidence.bits.value_or(0) < kFewestBits) return std::nullopt;
  for (const Rule::Approximation& way : s.rule.approximations) {
    if (all_of(s.out, [&](int64_t i) { return s.values.error(i) <= s.bound(i) + way.amount(i); }) &&
        (way.unbiased_over == 0 || are_unbiased(s, way.unbiased_over)))
      return way.reason;
  }
  const auto excess = [&](int64_t i) {
    if (!std::binary_search(s.out.begin(), s.out.end(), i)) return 0.0;
    return std::copysign(s.values.error(i) - s.bound(i), s.values.got(i) - s.values.right(i));
  };
  const std::vector<Value>& inputs = s.oracle.inputs();
  if (inputs.size() > 1 && inputs[1].is_tensor() &&
      is_coarse_winograd(s.rule, inputs[1].tensor().shape(), s.got.shape(), excess))
    return "a Winograd convolution with large tiles and whole numbers as its points";
  return std::nullopt;
}

Cause one_pass_variance(const SuspectNode& s) {
  if (!is_float(s.values.type()) || (s.rule.kind != Rule::Kind::Rows && s.rule.kind != Rule::Kind::Whole))
    return std::nullopt;
  const std::vector<double> scales = row_scales(s.rule.rows, s.values.rights());
  const auto keeps_enough = [&](int64_t i) {
    return s.values.error(i) <= std::exp2(-kOnePassBits) * scales[s.rule.rows.row_of(i)];
  };
  if (!all_of(s.out, keeps_enough)) return std::nullopt;
  Arithmetic arithmetic = Arithmetic::for_type(s.values.type());
  arithmetic.style.one_pass_variance = true;
  const bool explained = all_out(Bounds(s.rule, s.values, arithmetic), s.rule, s.values, [](int64_t) { return false; });
  return explained ? Cause("a one-pass variance") : std::nullopt;
}

Cause flushed_subnormals(const SuspectNode& s) {
  if (!is_float(s.values.type())) return std::nullopt;
  const double tiny = smallest_normal(s.values.type());
  const auto slack = [tiny](double /*got*/, double right) { return std::fabs(right) < tiny ? tiny : 0; };
  const auto flush = [](float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x; };
  const bool explained = all_of(s.out, [&](int64_t i) { return s.values.got(i) == 0 && s.values.error(i) < tiny; }) ||
                         (s.values.type() == DType::Float32 && right_for_inputs(s, kEveryInput, flush, slack));
  return explained ? Cause("flushed subnormals") : std::nullopt;
}

}  // namespace lockstep::in_node
