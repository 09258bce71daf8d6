// Elementwise operators, reductions and products.

#include <cmath>
#include <numbers>

#include "convert/formulas.h"
#include "convert/mxnet/to_onnx/import.h"

namespace lockstep::conversion::mxnet {
namespace {

std::string where(Import& c, const std::string& condition, const std::string& x, const std::string& y) {
  return c.b.add("Where", {condition, x, y});
}

// The older operators answer with 0 or 1 in the type of their input.
std::string truth(Import& c, const std::string& answer) { return c.is_numpy() ? answer : c.b.cast(answer, c.dtype()); }

// The variant lists ONNX's operators, which are applied in turn.
Outputs unary(Import& c) {
  const size_t space = c.variant.find(' ');
  const std::string y = c.op(c.variant.substr(0, space), c.in());
  return space == std::string_view::npos ? y : c.op(c.variant.substr(space + 1), y);
}

Outputs rounding(Import& c) {
  const std::string& x = c.in();
  if (!is_float(c.dtype())) return x;
  if (c.variant == "Floor" || c.variant == "Ceil") return c.op(c.variant, x);
  // The part after the point is exact, where x + 0.5 would round.
  const std::string base = c.variant == "half down" ? x : c.op("Abs", x), floor = c.op("Floor", base);
  if (c.variant == "to zero") return c.op("Mul", c.op("Sign", x), floor);
  const std::string up = c.op(c.variant == "half down" ? "Greater" : "GreaterOrEqual", c.op("Sub", base, floor), 0.5);
  const std::string nearest = c.op("Add", floor, c.b.cast(up, c.dtype()));
  return c.variant == "half down" ? nearest : c.op("Mul", c.op("Sign", x), nearest);
}

Outputs formula(Import& c) {
  const std::string& x = c.in();
  const std::string_view name = c.variant;
  if (name == "square") return c.op("Mul", x, x);
  if (name == "log2") return c.op("Div", c.op("Log", x), std::numbers::ln2);
  if (name == "log10") return c.op("Div", c.op("Log", x), std::numbers::ln10);
  if (name == "log1p") return log_one_plus(c.b, x);
  if (name == "expm1") return exp_minus_one(c.b, x);
  if (name == "degrees") return c.op("Mul", x, 180 / std::numbers::pi);
  if (name == "radians") return c.op("Mul", x, std::numbers::pi / 180);
  if (name == "not") return truth(c, c.op("Not", c.b.cast(x, DType::Bool)));
  if (name == "div_sqrt_dim") {
    return c.op("Div", x, c.op("Sqrt", c.b.cast(c.b.sizes(x, normalize_axis(-1, c.rank()), c.rank()), c.dtype())));
  }
  return c.op("Mul", c.op("Sign", x), c.op("Pow", c.op("Abs", x), (name == "cbrt" ? 1.0 : -1.0) / 3));
}

Outputs hard_sigmoid(Import& c) {
  return c.b.add("HardSigmoid", {c.in()},
                 {{"alpha", static_cast<float>(c.settings.number("alpha", 0.2))},
                  {"beta", static_cast<float>(c.settings.number("beta", 0.5))}});
}

Outputs smooth_l1(Import& c) {
  const double sigma = c.settings.number("scalar", 1), squared = sigma * sigma;
  const std::string size = c.op("Abs", c.in()), inner = c.op("Mul", c.op("Mul", size, size), squared / 2);
  const std::string outer = c.op("Sub", size, 0.5 / squared);
  return where(c, c.op("Greater", size, 1 / squared), outer, inner);
}

Outputs clip(Import& c) {
  const auto bound = [&](const char* name) { return c.settings.has(name) ? c.scalar(c.settings.number(name)) : ""; };
  return c.b.add("Clip", {c.in(), bound("a_min"), bound("a_max")});
}

// The result has the sign of the divisor, and is 0 where that is.
std::string modulo(Import& c, const std::string& x, const std::string& y) {
  const std::string by_zero = c.op("Equal", y, 0.0), zero = c.b.scalar(0, c.b.dtype(y));
  const std::string divisor = where(c, by_zero, c.b.scalar(1, c.b.dtype(y)), y);
  if (!is_float(c.b.dtype(x))) return c.op("Mod", x, divisor);
  const std::string rest = c.b.add("Mod", {x, divisor}, {{"fmod", 1}});
  const std::string opposed = c.op("Less", c.op("Mul", rest, c.op("Sign", y)), 0.0);
  return where(c, by_zero, zero, where(c, opposed, c.op("Add", rest, y), rest));
}

std::string combine(Import& c, std::string x, std::string y) {
  const std::string_view op = c.variant;
  if (op == "And" || op == "Or" || op == "Xor") {
    x = c.b.cast(x, DType::Bool);
    return truth(c, c.op(op, x, c.b.cast(y, DType::Bool)));
  }
  if (c.b.dtype(x) != c.b.dtype(y)) {
    if (!c.is_numpy()) fail("its inputs are of {} and {}, but must be of one type", c.b.dtype(x), c.b.dtype(y));
    const auto order = [](DType dtype) { return std::tuple(is_float(dtype), dtype != DType::Bool, size_of(dtype)); };
    const DType wider = order(c.b.dtype(x)) < order(c.b.dtype(y)) ? c.b.dtype(y) : c.b.dtype(x);
    x = c.b.cast(x, wider);
    y = c.b.cast(y, wider);
  }
  if (op == "Div" && c.is_numpy() && !is_float(c.b.dtype(x))) {
    x = c.b.cast(x, DType::Float32);
    y = c.b.cast(y, DType::Float32);
  }
  if (op == "Mod") return modulo(c, x, y);
  if (op == "NotEqual") return truth(c, c.op("Not", c.op("Equal", x, y)));
  if (op == "Hypot") {
    x = c.op("Mul", x, x);
    return c.op("Sqrt", c.op("Add", x, c.op("Mul", y, y)));
  }
  const std::string result = c.op(op, x, y);
  return c.b.dtype(result) == DType::Bool ? truth(c, result) : result;
}

Outputs binary(Import& c) { return combine(c, c.in(0), c.in(1)); }

std::string scalar_operand(Import& c) {
  const double value = c.settings.number("scalar", 1);
  const bool whole = c.settings.flag("is_int", true) && value == std::trunc(value);
  return c.b.scalar(value, c.is_numpy() && !whole && !is_float(c.dtype()) ? DType::Float32 : c.dtype());
}

Outputs with_scalar(Import& c) { return combine(c, c.in(), scalar_operand(c)); }
Outputs from_scalar(Import& c) { return combine(c, scalar_operand(c), c.in()); }

Outputs add_n(Import& c) {
  if (is_float(c.dtype())) return c.b.add("Sum", c.inputs);
  std::string sum = c.in();
  for (size_t i = 1; i < c.inputs.size(); ++i) sum = c.op("Add", sum, c.in(i));
  return sum;
}

Outputs select(Import& c) {
  // Before NumPy mode, a vector of conditions chose whole rows.
  const bool rows = !c.is_numpy() && c.rank() == 1;
  const std::string condition = c.b.unsqueeze(c.in(), rows ? axes_from(1, c.b.rank(c.in(1))) : Dims());
  return where(c, c.b.cast(condition, DType::Bool), c.in(1), c.in(2));
}

Outputs cast(Import& c) {
  if (!c.settings.has("dtype")) fail("the attribute 'dtype' is missing");
  const DType to = c.settings.dtype("dtype", DType::Float32);
  return c.variant == "floats" && !is_float(c.dtype()) ? c.in() : c.b.cast(c.in(), to);
}

Outputs multicast(Import& c) {
  c.settings.ignore({"num_outputs"});
  const bool narrow = c.settings.flag("cast_narrow");
  DType common = c.dtype();
  for (const std::string& x : c.inputs) {
    if (!is_float(c.b.dtype(x))) unsupported("it casts {}, which is no float", c.b.dtype(x));
    if ((size_of(c.b.dtype(x)) > size_of(common)) != narrow) common = c.b.dtype(x);
  }
  Names outputs;
  for (const std::string& x : c.inputs) outputs.push_back(c.b.cast(x, common));
  return outputs;
}

Dims reduced_axes(Import& c) {
  const Dims named = normalize_axes(c.settings.tuple("axis"), c.rank());
  const bool exclude = c.settings.flag("exclude");
  if (named.empty()) return c.is_numpy() && c.settings.has("axis") ? Dims() : axes_from(0, c.rank());
  Dims axes;
  for (int64_t axis = 0; axis < c.rank(); ++axis) {
    if (named.contains(axis) != exclude) axes.push_back(axis);
  }
  return axes;
}

Outputs reduce(Import& c) {
  if (c.settings.has("initial")) c.settings.refuse("initial");
  DType dtype = c.dtype();
  if (c.is_numpy() && c.variant == "ReduceMean" && !is_float(dtype)) dtype = DType::Float32;
  if (c.is_numpy() && c.variant == "ReduceSum" && dtype == DType::Bool) dtype = DType::Int64;
  std::string x = c.b.cast(c.in(), c.settings.dtype("dtype", dtype));
  if (c.source.node.op_type.starts_with("nan")) {
    x = where(c, c.op("IsNaN", x), c.scalar(c.variant == "ReduceSum" ? 0 : 1), c.in());
  }
  return c.b.reduce(std::string(c.variant), x, reduced_axes(c), c.settings.flag("keepdims"));
}

Outputs norm(Import& c) {
  const int64_t order = c.settings.integer("ord", 2);
  if (order != 1 && order != 2) c.settings.refuse("ord");
  const std::string y =
      c.b.reduce(order == 1 ? "ReduceL1" : "ReduceL2", c.in(), reduced_axes(c), c.settings.flag("keepdims"));
  return c.b.cast(y, c.settings.dtype("out_dtype", c.dtype()));
}

Outputs moments(Import& c) {
  Dims axes = normalize_axes(c.settings.tuple("axes"), c.rank());
  if (axes.empty()) axes = axes_from(0, c.rank());
  const bool keep = c.settings.flag("keepdims");
  const std::string mean = c.b.reduce("ReduceMean", c.in(), axes, true), centred = c.op("Sub", c.in(), mean);
  return Names{keep ? mean : c.b.squeeze(mean, axes),
               c.b.reduce("ReduceMean", c.op("Mul", centred, centred), axes, keep)};
}

Outputs arg_extreme(Import& c) {
  const bool keep = c.settings.flag("keepdims"), channel = c.source.node.op_type == "argmax_channel";
  const bool flat = !channel && !c.settings.has("axis");
  std::string y = c.b.add(std::string(c.variant), {flat ? c.b.reshape(c.in(), {-1}) : c.in()},
                          {{"axis", flat ? 0 : c.axis("axis", 1)}, {"keepdims", keep ? 1 : 0}});
  if (flat && keep) y = c.b.reshape(y, Dims(c.rank(), 1));
  return truth(c, y);
}

Outputs cumsum(Import& c) {
  const std::string x = c.b.cast(c.in(), c.settings.dtype("dtype", c.dtype()));
  const bool flat = !c.settings.has("axis");
  return c.b.add("CumSum", {flat ? c.b.reshape(x, {-1}) : x, c.b.constant(Tensor::scalar(flat ? 0 : c.axis("axis")))});
}

// Contracts the last axis of one input with the first of the other. A transposed input has that axis at its other end.
Outputs dot(Import& c) {
  c.settings.ignore({"forward_stype"});
  const int64_t left = c.rank(), right = c.b.rank(c.in(1));
  if (left == 0 || right == 0 || (c.is_numpy() && right > 2))
    unsupported("its inputs have the ranks {} and {}", left, right);
  Dims left_order = axes_from(0, left), right_order = axes_from(0, right);
  if (c.settings.flag("transpose_a")) std::rotate(left_order.begin(), left_order.begin() + 1, left_order.end());
  if (c.settings.flag("transpose_b")) std::rotate(right_order.begin(), right_order.end() - 1, right_order.end());
  const std::string x = c.b.transpose(c.in(0), left_order), y = c.b.transpose(c.in(1), right_order);
  if (right <= 2) return c.op("MatMul", x, y);
  Dims shape(left - 1, 0);
  shape.append(c.b.dims(y).slice(1));
  if (shape.contains(-1)) unsupported("it needs the sizes of {}", describe(c.b.type(y)));
  return c.b.reshape(c.op("MatMul", x, c.b.flatten(y, 1)), shape);
}

Outputs batch_dot(Import& c) {
  c.settings.ignore({"forward_stype"});
  if (c.settings.integer("axis", -2) != -2) c.settings.refuse("axis");
  const auto operand = [&](size_t i, const char* transposed) {
    if (!c.settings.flag(transposed)) return c.in(i);
    Dims order = axes_from(0, c.b.rank(c.in(i)));
    std::swap(order[normalize_axis(-2, order.rank())], order[normalize_axis(-1, order.rank())]);
    return c.b.transpose(c.in(i), order);
  };
  const auto scaled = [&](const std::string& x, const char* factor) {
    return c.settings.number(factor, 1) == 1 ? x : c.op("Mul", x, c.settings.number(factor));
  };
  const std::string product =
      scaled(c.b.add("MatMul", {operand(0, "transpose_a"), operand(1, "transpose_b")}), "alpha");
  return c.variant == "plus" ? c.op("Add", product, scaled(c.in(2), "beta")) : product;
}

constexpr ImportMapping kMathImports[] = {
    {"relu _npx_relu", unary, 1, "Relu"},
    {"sigmoid _npx_sigmoid", unary, 1, "Sigmoid"},
    {"softsign", unary, 1, "Softsign"},
    {"abs _npi_absolute _npi_abs", unary, 1, "Abs"},
    {"negative _npi_negative", unary, 1, "Neg"},
    {"sign _npi_sign", unary, 1, "Sign"},
    {"reciprocal _npi_reciprocal", unary, 1, "Reciprocal"},
    {"sqrt _npi_sqrt", unary, 1, "Sqrt"},
    {"rsqrt", unary, 1, "Sqrt Reciprocal"},
    {"exp _npi_exp", unary, 1, "Exp"},
    {"log _npi_log", unary, 1, "Log"},
    {"erf _npx_erf", unary, 1, "Erf"},
    {"sin _npi_sin", unary, 1, "Sin"},
    {"cos _npi_cos", unary, 1, "Cos"},
    {"tan _npi_tan", unary, 1, "Tan"},
    {"arcsin _npi_arcsin", unary, 1, "Asin"},
    {"arccos _npi_arccos", unary, 1, "Acos"},
    {"arctan _npi_arctan", unary, 1, "Atan"},
    {"sinh _npi_sinh", unary, 1, "Sinh"},
    {"cosh _npi_cosh", unary, 1, "Cosh"},
    {"tanh _npi_tanh", unary, 1, "Tanh"},
    {"arcsinh _npi_arcsinh", unary, 1, "Asinh"},
    {"arccosh _npi_arccosh", unary, 1, "Acosh"},
    {"arctanh _npi_arctanh", unary, 1, "Atanh"},
    {"floor _npi_floor", rounding, 1, "Floor"},
    {"ceil _npi_ceil", rounding, 1, "Ceil"},
    {"trunc fix _npi_trunc _npi_fix", rounding, 1, "to zero"},
    {"round", rounding, 1, "half away"},
    {"rint _npi_rint", rounding, 1, "half down"},
    {"square _npi_square", formula, 1, "square"},
    {"cbrt _npi_cbrt", formula, 1, "cbrt"},
    {"rcbrt", formula, 1, "rcbrt"},
    {"log2 _npi_log2", formula, 1, "log2"},
    {"log10 _npi_log10", formula, 1, "log10"},
    {"log1p _npi_log1p", formula, 1, "log1p"},
    {"expm1 _npi_expm1", formula, 1, "expm1"},
    {"degrees _npi_degrees", formula, 1, "degrees"},
    {"radians _npi_radians", formula, 1, "radians"},
    {"logical_not _npi_logical_not", formula, 1, "not"},
    {"_contrib_div_sqrt_dim", formula, 1, "div_sqrt_dim"},
    {"hard_sigmoid", hard_sigmoid},
    {"smooth_l1", smooth_l1},
    {"clip _npi_clip", clip},
    {"Cast cast _npx_cast", cast},
    {"amp_cast", cast, 1, "floats"},
    {"amp_multicast", multicast, ImportMapping::kAny},

    {"elemwise_add _Plus _plus _add _grad_add broadcast_add broadcast_plus _npi_add", binary, 2, "Add"},
    {"elemwise_sub _Minus _minus _sub broadcast_sub broadcast_minus _npi_subtract", binary, 2, "Sub"},
    {"elemwise_mul _Mul _mul broadcast_mul _npi_multiply", binary, 2, "Mul"},
    {"elemwise_div _Div _div broadcast_div _npi_true_divide", binary, 2, "Div"},
    {"_mod _Mod broadcast_mod _npi_mod", binary, 2, "Mod"},
    {"_power _Power broadcast_power _npi_power", binary, 2, "Pow"},
    {"_maximum _Maximum broadcast_maximum _npi_maximum", binary, 2, "Max"},
    {"_minimum _Minimum broadcast_minimum _npi_minimum", binary, 2, "Min"},
    {"_hypot _Hypot broadcast_hypot _npi_hypot", binary, 2, "Hypot"},
    {"_equal broadcast_equal _npi_equal", binary, 2, "Equal"},
    {"_not_equal broadcast_not_equal _npi_not_equal", binary, 2, "NotEqual"},
    {"_greater broadcast_greater _npi_greater", binary, 2, "Greater"},
    {"_greater_equal broadcast_greater_equal _npi_greater_equal", binary, 2, "GreaterOrEqual"},
    {"_lesser broadcast_lesser _npi_less", binary, 2, "Less"},
    {"_lesser_equal broadcast_lesser_equal _npi_less_equal", binary, 2, "LessOrEqual"},
    {"_logical_and broadcast_logical_and _npi_logical_and", binary, 2, "And"},
    {"_logical_or broadcast_logical_or _npi_logical_or", binary, 2, "Or"},
    {"_logical_xor broadcast_logical_xor _npi_logical_xor", binary, 2, "Xor"},
    {"_plus_scalar _PlusScalar _npi_add_scalar", with_scalar, 1, "Add"},
    {"_minus_scalar _MinusScalar _npi_subtract_scalar", with_scalar, 1, "Sub"},
    {"_rminus_scalar _RMinusScalar _npi_rsubtract_scalar", from_scalar, 1, "Sub"},
    {"_mul_scalar _MulScalar _npi_multiply_scalar", with_scalar, 1, "Mul"},
    {"_div_scalar _DivScalar _npi_true_divide_scalar", with_scalar, 1, "Div"},
    {"_rdiv_scalar _RDivScalar _npi_rtrue_divide_scalar", from_scalar, 1, "Div"},
    {"_mod_scalar _npi_mod_scalar", with_scalar, 1, "Mod"},
    {"_rmod_scalar _npi_rmod_scalar", from_scalar, 1, "Mod"},
    {"_power_scalar _PowerScalar _npi_power_scalar", with_scalar, 1, "Pow"},
    {"_rpower_scalar _RPowerScalar _npi_rpower_scalar", from_scalar, 1, "Pow"},
    {"_maximum_scalar _MaximumScalar _npi_maximum_scalar", with_scalar, 1, "Max"},
    {"_minimum_scalar _MinimumScalar _npi_minimum_scalar", with_scalar, 1, "Min"},
    {"_hypot_scalar", with_scalar, 1, "Hypot"},
    {"_equal_scalar _npi_equal_scalar", with_scalar, 1, "Equal"},
    {"_not_equal_scalar _npi_not_equal_scalar", with_scalar, 1, "NotEqual"},
    {"_greater_scalar _npi_greater_scalar", with_scalar, 1, "Greater"},
    {"_greater_equal_scalar _npi_greater_equal_scalar", with_scalar, 1, "GreaterOrEqual"},
    {"_lesser_scalar _npi_less_scalar", with_scalar, 1, "Less"},
    {"_lesser_equal_scalar _npi_less_equal_scalar", with_scalar, 1, "LessOrEqual"},
    {"_logical_and_scalar", with_scalar, 1, "And"},
    {"_logical_or_scalar", with_scalar, 1, "Or"},
    {"_logical_xor_scalar", with_scalar, 1, "Xor"},
    {"add_n ElementWiseSum", add_n, ImportMapping::kAny},
    {"where _npi_where", select, 3},

    {"sum sum_axis nansum _np_sum _npi_sum", reduce, 1, "ReduceSum"},
    {"mean _npi_mean", reduce, 1, "ReduceMean"},
    {"prod nanprod _np_prod _npi_prod", reduce, 1, "ReduceProd"},
    {"max max_axis _np_max _npi_max", reduce, 1, "ReduceMax"},
    {"min min_axis _np_min _npi_min", reduce, 1, "ReduceMin"},
    {"norm", norm},
    {"moments", moments},
    {"argmax argmax_channel _npi_argmax", arg_extreme, 1, "ArgMax"},
    {"argmin _npi_argmin", arg_extreme, 1, "ArgMin"},
    {"cumsum _np_cumsum _npi_cumsum", cumsum},
    {"dot _np_dot _npi_dot", dot, 2},
    {"batch_dot _npx_batch_dot _linalg_gemm2 _npi_matmul", batch_dot, 2},
    {"_linalg_gemm", batch_dot, 3, "plus"},
};

}  // namespace

std::span<const ImportMapping> math_imports() { return kMathImports; }

}  // namespace lockstep::conversion::mxnet
