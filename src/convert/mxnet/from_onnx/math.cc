// Elementwise operators, activations and reductions.

#include <numbers>

#include "convert/mxnet/from_onnx/export.h"

namespace lockstep::conversion::mxnet {
namespace {

Entries unary(Export& c) { return {c.add(c.variant, {c.in()})}; }

Entry softplus(Export& c) { return c.add("Activation", {c.in()}, {{"act_type", "softrelu"}}); }

// Some of MXNet's kernels take their constants, or compute, in float32.
bool is_double(Export& c) { return c.dtype() == DType::Float64; }

// MXNet's `abs` and `mod` go through a double, which cannot hold every int64.
Entry magnitude(Export& c, Entry x) {
  if (c.dtype() != DType::Int64) return c.add("abs", {x});
  return c.add("broadcast_maximum", {x, c.add("negative", {x})});
}

// The input where it is positive, and elsewhere what `scale` makes of it.
Entry leaking(Export& c, FunctionRef<Entry(Entry)> scale) {
  const Entry negative = scale(c.with_scalar("_minimum_scalar", c.in(), 0));
  return c.add("elemwise_add", {c.with_scalar("_maximum_scalar", c.in(), 0), negative});
}

Entries rectifier(Export& c) {
  const double slope = c.get<double>("alpha", c.variant == "elu" ? 1.0F : 0.01F);
  if (c.variant == "leaky" && is_double(c)) return {leaking(c, [&](Entry x) { return c.scaled(x, slope); })};
  return {c.add("LeakyReLU", {c.in()}, {{"act_type", c.variant}, {"slope", slope}})};
}

Entries selu(Export& c) {
  const double alpha = c.get<double>("alpha", 1.67326319217681884765625),
               gamma = c.get<double>("gamma", 1.05070102214813232421875);
  return {c.scaled(c.add("LeakyReLU", {c.in()}, {{"act_type", "elu"}, {"slope", alpha}}), gamma)};
}

Entries gelu(Export& c) {
  const Entry x = c.in();
  const auto gated_by = [&](Entry sigmoid) {
    return c.add("elemwise_mul", {c.scaled(x, 0.5), c.with_scalar("_plus_scalar", sigmoid, 1)});
  };
  if (c.choice("approximate", {"none", "tanh"}) == 0) {
    if (is_double(c)) return {gated_by(c.add("erf", {c.scaled(x, std::numbers::sqrt2 / 2)}))};
    return {c.add("LeakyReLU", {x}, {{"act_type", "gelu"}})};
  }
  const Entry inner = c.add("elemwise_add", {x, c.scaled(c.with_scalar("_power_scalar", x, 3), 0.044715)});
  return {gated_by(c.add("tanh", {c.scaled(inner, std::numbers::sqrt2 * std::numbers::inv_sqrtpi)}))};
}

Entry hard_swish_gate(Export& c) {
  if (!is_double(c)) return c.add("hard_sigmoid", {c.in()}, {{"alpha", 1.0 / 6}, {"beta", 0.5}});
  const Entry line = c.with_scalar("_plus_scalar", c.scaled(c.in(), 1.0 / 6), 0.5);
  return c.add("clip", {line}, {{"a_min", 0}, {"a_max", 1}});
}

// x times a gate that is computed from it.
Entries gated(Export& c) {
  const Entry x = c.in();
  const Entry gate = c.variant == "mish"    ? c.add("tanh", {softplus(c)})
                     : c.variant == "swish" ? c.add("sigmoid", {c.scaled(x, c.get<double>("alpha", 1))})
                     : c.variant == "hard"  ? hard_swish_gate(c)
                                            : c.with_scalar("_greater_scalar", x, c.get<double>("alpha", 1));
  return {c.add("elemwise_mul", {x, gate})};
}

Entries hard_sigmoid(Export& c) {
  return {
      c.add("hard_sigmoid", {c.in()}, {{"alpha", c.get<double>("alpha", 0.2F)}, {"beta", c.get<double>("beta", 0.5)}})};
}

Entries prelu(Export& c) {
  const Tensor* slope = c.known(1);
  // The slope's axis that meets the input's second. Before opset 7, a vector had a slope for each channel.
  const bool by_channel = c.facts.opset() < 7 && c.rank() > 1 && c.dims(1) == Dims{c.dims()[1]};
  const int64_t channel = by_channel ? 0 : c.rank(1) - c.rank() + 1;
  if (slope != nullptr && c.rank() > 1 && is_float(c.dtype()) && !is_double(c) && channel >= 0 &&
      channel < slope->rank() && slope->dim(channel) == slope->size() && slope->size() == c.dims()[1]) {
    return {c.add("LeakyReLU", {c.in(), c.whole.add_weight(c.name(1), slope->reshaped({slope->size()}))},
                  {{"act_type", "prelu"}})};
  }
  const Entry slopes = by_channel ? c.unsqueeze(c.in(1), 1, axes_from(1, c.rank() - 1)) : c.in(1);
  return {leaking(c, [&](Entry x) { return c.add("broadcast_mul", {x, slopes}); })};
}

// MXNet's `clip` takes its bounds as float32, and wants both.
Entries clip(Export& c) {
  const auto is_fixed = [&](size_t i) { return !c.node.has_input(i) || c.known(i) != nullptr; };
  Entry x = c.in();
  if (is_fixed(1) && is_fixed(2) && is_float(c.dtype())) {
    const std::optional<double> low = c.number("min", 1), high = c.number("max", 2);
    const auto moderate = [](std::optional<double> bound) { return bound && *bound > -1e30 && *bound < 1e30; };
    if (moderate(low) && moderate(high) && *low <= *high && c.dtype() != DType::Float64) {
      return {c.add("clip", {x}, {{"a_min", *low}, {"a_max", *high}})};
    }
    if (low) x = c.with_scalar("_maximum_scalar", x, *low);
    return {high ? c.with_scalar("_minimum_scalar", x, *high) : x};
  }
  if (c.node.has_input(1)) x = c.add("broadcast_maximum", {x, c.in(1)});
  return {c.node.has_input(2) ? c.add("broadcast_minimum", {x, c.in(2)}) : x};
}

// Halves go to the even side, where MXNet's `round` takes them away from zero.
Entries round_to_even(Export& c) {
  const Entry x = c.in(), away = c.add("round", {x});
  const Entry tie = c.with_scalar("_equal_scalar", c.add("abs", {c.add("elemwise_sub", {away, x})}), 0.5);
  return {c.add("where", {tie, c.scaled(c.add("round", {c.scaled(x, 0.5)}), 2), away})};
}

Entries is_nan(Export& c) { return {c.cast(c.add("_not_equal", {c.in(), c.in()}), c.dtype(), DType::Float32)}; }

// Before opset 7, the second input lay along the axes from `axis` on.
Entry second_operand(Export& c) {
  c.ignore({"broadcast"});
  const Entry y = c.cast(c.in(1), c.dtype(1), c.dtype());
  if (!c.has("axis")) return y;
  return c.unsqueeze(y, c.rank(1), axes_from(c.rank(1), c.rank() - c.axis(0)));
}

// ONNX leaves a division of integers by zero open, but it would end MXNet's process.
Entry divisor(Export& c) {
  const Entry y = second_operand(c);
  return is_float(c.dtype()) ? y : c.add("broadcast_add", {y, c.with_scalar("_equal_scalar", y, 0)});
}

Entries arithmetic(Export& c) {
  const std::string_view op = c.variant;
  if (op == "power" && !is_float(c.dtype())) unsupported("MXNet raises only floats to a power");
  const Tensor* operand = c.known(1);
  if (operand != nullptr && operand->rank() == 0 && is_float(c.dtype())) {
    c.ignore({"broadcast", "axis"});
    const std::string_view stem = op == "add" ? "plus" : op == "sub" ? "minus" : op;
    return {c.with_scalar(fmt::format("_{}_scalar", stem), c.in(), operand->item<double>())};
  }
  // Not elemwise_add, even for equal shapes: MXNet 1.9 fuses that into a convolution, and gets some models wrong.
  return {c.add(fmt::format("broadcast_{}", op), {c.in(), op == "div" ? divisor(c) : second_operand(c)})};
}

Entries comparison(Export& c) {
  return {c.cast(c.add(c.variant, {c.in(), second_operand(c)}), c.dtype(), DType::Float32)};
}

Entry remainder_of_int64(Export& c, bool truncated) {
  const Entry x = c.in(0), y = divisor(c);
  const Entry rest = c.add("broadcast_sub", {x, c.add("broadcast_mul", {c.add("broadcast_div", {x, y}), y})});
  if (truncated) return rest;
  const Entry opposed = c.with_scalar("_lesser_scalar", c.add("broadcast_mul", {rest, c.add("sign", {y})}), 0);
  return c.add("broadcast_add", {rest, c.add("broadcast_mul", {opposed, y})});
}

// MXNet's remainder has the sign of the divisor, and C's that of the dividend.
Entries mod(Export& c) {
  const bool truncated = c.get<bool>("fmod", false);
  if (c.dtype() == DType::Int64) return {remainder_of_int64(c, truncated)};
  if (!truncated) return {c.add("broadcast_mod", {c.in(0), c.in(1)})};
  const Entry size = c.add("broadcast_mod", {c.add("abs", {c.in(0)}), c.add("abs", {c.in(1)})});
  return {c.add("broadcast_mul", {size, c.add("sign", {c.in()})})};
}

Entries variadic(Export& c) {
  const Entries inputs = c.all_inputs();
  Entry y = inputs[0];
  for (size_t i = 1; i < inputs.size(); ++i) y = c.add(c.variant, {y, inputs[i]});
  return {c.node.op_type == "Mean" ? c.with_scalar("_div_scalar", y, static_cast<double>(inputs.size())) : y};
}

// MXNet's `where` does not broadcast, but multiplying by ones does, and changes no value.
Entries where(Export& c) {
  Entries inputs{c.cast(c.in(0), DType::Bool, c.dtype(1)), c.in(1), c.in(2)};
  const auto shape = [&](size_t i) { return c.facts.type(c.name(i)).static_shape(); };
  if (!shape(0) || shape(0) != shape(1) || shape(0) != shape(2)) {
    Entry ones = c.add("ones_like", {inputs[0]});
    for (const size_t i : {1, 2}) ones = c.add("broadcast_mul", {ones, c.add("ones_like", {inputs[i]})});
    for (Entry& input : inputs) input = c.add("broadcast_mul", {input, ones});
  }
  return {c.add("where", inputs)};
}

Entries cast(Export& c) {
  c.ignore({"saturate", "round_mode"});  // These concern float8, which MXNet lacks.
  return {c.cast(c.in(), c.dtype(), c.node.op_type == "Cast" ? c.get<DType>("to") : c.dtype(1))};
}

Entries reduce(Export& c) {
  const std::string& op = c.node.op_type;
  Dims axes = normalize_axes(c.ints("axes", 1).value_or(Dims()), c.rank());
  const bool keep = c.get<bool>("keepdims", true);
  if (!c.get<bool>("noop_with_empty_axes", false) && axes.empty()) axes = axes_from(0, c.rank());
  std::sort(axes.begin(), axes.end());
  const auto reduced = [&](std::string_view name, Entry x, bool keepdims) {
    if (axes.empty()) return x;
    // MXNet takes at most five runs of axes that are kept or reduced, which six axes can exceed by one.
    if (c.rank() > 5 && (axes == Dims{0, 2, 4} || axes == Dims{1, 3, 5})) {
      x = c.add(name, {x}, {{"axis", axes[1]}, {"keepdims", true}});
    }
    return c.add(name, {x}, {{"axis", axes}, {"keepdims", keepdims}});
  };
  Entry x = c.in();
  if (op == "ReduceLogSumExp") {
    const Entry powers = c.add("exp", {c.add("broadcast_sub", {x, reduced("max", x, true)})});
    return {c.add("elemwise_add", {c.add("log", {reduced("sum", powers, keep)}), reduced("max", x, keep)})};
  }
  if (op == "ReduceL1") x = magnitude(c, x);
  if (op == "ReduceL2" || op == "ReduceSumSquare") x = c.add("square", {x});
  x = reduced(c.variant, x, keep);
  return {op == "ReduceL2" ? c.add("sqrt", {x}) : op == "ReduceLogSum" ? c.add("log", {x}) : x};
}

// MXNet gives positions in the type of the data, so that has to hold them exactly.
Entries arg_extreme(Export& c) {
  c.only("select_last_index", false);
  const DType dtype = c.dtype() == DType::Float32 ? DType::Float32 : DType::Float64;
  const Entry y = c.add(c.variant, {c.cast(c.in(), c.dtype(), dtype)},
                        {{"axis", c.axis(0)}, {"keepdims", c.get<bool>("keepdims", true)}});
  return {c.cast(y, dtype, DType::Int64)};
}

Entries top_k(Export& c) {
  c.ignore({"sorted"});
  const int64_t k = c.node.has_input(1) ? c.constant(1).item<int64_t>() : c.get<int64_t>("k");
  if (k < 1) unsupported("MXNet has no empty tensors");
  const Entry values = c.add("topk", {c.in()},
                             {{"axis", c.axis(-1)},
                              {"k", k},
                              {"ret_typ", "both"},
                              {"is_ascend", !c.get<bool>("largest", true)},
                              {"dtype", DType::Int64}});
  return {values, {values.node, 1}};
}

constexpr ExportMapping kMathExports[] = {
    {"Relu", unary, "relu"},
    {"Sigmoid", unary, "sigmoid"},
    {"Tanh", unary, "tanh"},
    {"Softsign", unary, "softsign"},
    {"Softplus", [](Export& c) { return Entries{softplus(c)}; }},
    {"LeakyRelu", rectifier, "leaky"},
    {"Elu", rectifier, "elu"},
    {"Selu", selu},
    {"Gelu", gelu},
    {"Mish", gated, "mish"},
    {"Swish", gated, "swish"},
    {"HardSwish", gated, "hard"},
    {"ThresholdedRelu", gated, "step"},
    {"HardSigmoid", hard_sigmoid},
    {"PRelu", prelu},
    {"Clip", clip},
    {"Abs", [](Export& c) { return Entries{magnitude(c, c.in())}; }},
    {"Neg", unary, "negative"},
    {"Sign", unary, "sign"},
    {"Reciprocal", unary, "reciprocal"},
    {"Sqrt", unary, "sqrt"},
    {"Exp", unary, "exp"},
    {"Log", unary, "log"},
    {"Erf", unary, "erf"},
    {"Floor", unary, "floor"},
    {"Ceil", unary, "ceil"},
    {"Round", round_to_even},
    {"Sin", unary, "sin"},
    {"Cos", unary, "cos"},
    {"Tan", unary, "tan"},
    {"Asin", unary, "arcsin"},
    {"Acos", unary, "arccos"},
    {"Atan", unary, "arctan"},
    {"Sinh", unary, "sinh"},
    {"Cosh", unary, "cosh"},
    {"Asinh", unary, "arcsinh"},
    {"Acosh", unary, "arccosh"},
    {"Atanh", unary, "arctanh"},
    {"Not", unary, "logical_not"},
    {"IsNaN", is_nan},
    {"Add", arithmetic, "add"},
    {"Sub", arithmetic, "sub"},
    {"Mul", arithmetic, "mul"},
    {"Div", arithmetic, "div"},
    {"Pow", arithmetic, "power"},
    {"Mod", mod},
    {"Equal", comparison, "broadcast_equal"},
    {"Greater", comparison, "broadcast_greater"},
    {"GreaterOrEqual", comparison, "broadcast_greater_equal"},
    {"Less", comparison, "broadcast_lesser"},
    {"LessOrEqual", comparison, "broadcast_lesser_equal"},
    {"And", comparison, "broadcast_logical_and"},
    {"Or", comparison, "broadcast_logical_or"},
    {"Xor", comparison, "broadcast_logical_xor"},
    {"Sum Mean", variadic, "broadcast_add"},
    {"Max", variadic, "broadcast_maximum"},
    {"Min", variadic, "broadcast_minimum"},
    {"Where", where},
    {"Cast CastLike", cast, "", ExportMapping::kAfterFirst},
    {"ReduceSum ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp", reduce, "sum",
     ExportMapping::kAfterFirst, ExportMapping::kHalves},
    {"ReduceMean", reduce, "mean", ExportMapping::kAfterFirst, ExportMapping::kHalves},
    {"ReduceProd", reduce, "prod", ExportMapping::kAfterFirst},
    {"ReduceMax", reduce, "max", ExportMapping::kAfterFirst},
    {"ReduceMin", reduce, "min", ExportMapping::kAfterFirst},
    {"ArgMax", arg_extreme, "argmax"},
    {"ArgMin", arg_extreme, "argmin"},
    {"TopK", top_k, "", ExportMapping::kAfterFirst},
};

}  // namespace

std::span<const ExportMapping> math_exports() { return kMathExports; }

}  // namespace lockstep::conversion::mxnet
