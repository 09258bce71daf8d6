// Operators that work on each element by itself.

#include <numbers>

#include "convert/caffe2/to_onnx/op.h"
#include "convert/formulas.h"

namespace lockstep::conversion::caffe2 {
namespace {

void same_name(Op& op) { op.out(op.b.add(op.node.op_type, {op.in(0)})); }

void copy(Op& op) { op.out(op.in(0)); }

void no_effect(Op& op) {
  op.ignore_inputs();
  op.ignore({"to_file", "limit", "every_n"});
}

std::string with_number(Op& op, const char* arithmetic, const std::string& x, double value) {
  return op.b.add(arithmetic, {x, op.number(value, x)});
}

std::string clip(Op& op, const std::string& x, std::optional<float> low, std::optional<float> high) {
  Names inputs{x, low ? op.number(*low, x) : ""};
  if (high) inputs.push_back(op.number(*high, x));
  return low || high ? op.b.add("Clip", inputs) : x;
}

void with_alpha(Op& op, float fallback) {
  op.out(op.b.add(op.node.op_type, {op.in(0)}, {{"alpha", op.get<float>("alpha", fallback)}}));
}

void selu(Op& op) {
  const float alpha = op.get<float>("alpha", 1.6732632423543772F), scale = op.get<float>("scale", 1.0507009873554805F);
  op.out(op.b.add("Selu", {op.in(0)}, {{"alpha", alpha}, {"gamma", scale}}));
}

void hard_sigmoid(Op& op) {
  const float alpha = op.get<float>("alpha", 0.2F), beta = op.get<float>("beta", 0.5F);
  op.out(op.b.add("HardSigmoid", {op.in(0)}, {{"alpha", alpha}, {"beta", beta}}));
}

std::string cube(Op& op) { return op.b.add("Mul", {op.b.add("Mul", {op.in(0), op.in(0)}), op.in(0)}); }

void gelu(Op& op) {
  Builder& b = op.b;
  const std::string x = op.in(0);
  const bool fast = op.get<bool>("fast_gelu", false);
  if (b.opset() >= 20) return op.out(b.add("Gelu", {x}, {{"approximate", std::string(fast ? "tanh" : "none")}}));
  const std::string inner = fast ? b.add("Add", {x, with_number(op, "Mul", cube(op), 0.044715)}) : x;
  const double scale = fast ? std::numbers::sqrt2 * std::numbers::inv_sqrtpi : 1 / std::numbers::sqrt2;
  const std::string curve = b.add(fast ? "Tanh" : "Erf", {with_number(op, "Mul", inner, scale)});
  op.out(b.add("Mul", {with_number(op, "Mul", x, 0.5), with_number(op, "Add", curve, 1)}));
}

void mish(Op& op) {
  Builder& b = op.b;
  const std::string x = op.in(0);
  op.out(b.opset() >= 18 ? b.add("Mish", {x}) : b.add("Mul", {x, b.add("Tanh", {b.add("Softplus", {x})})}));
}

void cbrt(Op& op) {
  Builder& b = op.b;
  op.out(b.add("Mul", {b.add("Sign", {op.in(0)}), with_number(op, "Pow", b.add("Abs", {op.in(0)}), 1.0 / 3)}));
}

void log1p(Op& op) { op.out(log_one_plus(op.b, op.in(0))); }

void logit(Op& op) {
  Builder& b = op.b;
  const float epsilon = op.get<float>("eps", 1e-6F);
  const std::string p = clip(op, op.in(0), epsilon, 1 - epsilon);
  op.out(b.add("Log", {b.add("Div", {p, b.add("Sub", {op.number(1, p), p})})}));
}

void glu(Op& op) {
  Builder& b = op.b;
  const int64_t axis = op.axis("dim", -1, op.in(0));
  if (b.dim(op.in(0), axis) % 2 == 1) fail("{} cannot be halved along axis {}", describe(b.type(op.in(0))), axis);
  const Names halves = b.add_many("Split", {op.in(0)}, 2, {{"axis", axis}});
  op.out(b.add("Mul", {halves[0], b.add("Sigmoid", {halves[1]})}));
}

void cast(Op& op) {
  const Attribute* to = op.take("to");
  const bool named = to != nullptr && to->kind == Attribute::Kind::String;
  op.ignore({"from_type"});  // For the gradient.
  op.out(op.b.cast(op.in(0), named ? dtype_from_caffe2(to->strings[0]) : dtype_from_caffe2(op.get<int64_t>("to", 1))));
}

void to_half(Op& op) {
  const auto limit = static_cast<float>(highest(DType::Float16));
  op.out(op.b.cast(op.get<bool>("clip", false) ? clip(op, op.in(0), -limit, limit) : op.in(0), DType::Float16));
}

void mod(Op& op) {
  const int64_t divisor = op.get<int64_t>("divisor");
  if (divisor == 0) fail("its divisor is 0");
  const std::string by = op.b.constant(Tensor::scalar(divisor).cast(op.b.dtype(op.in(0))));
  op.out(op.b.add("Mod", {op.in(0), by}, {{"fmod", op.get<bool>("sign_follow_divisor", false) ? 0 : 1}}));
}

// The second input of a binary operator, shaped so that numpy's rule does what the operator's own does.
std::string aligned_operand(Op& op) {
  Builder& b = op.b;
  const std::string x = op.in(0), y = op.in(1);
  int64_t axis = op.get<int64_t>("axis", -1);
  const auto letter = op.get<std::string>("axis_str", "");
  if (!op.get<bool>("broadcast", false)) return y;
  if (b.product(y, 0, b.rank(y)) == 1) return b.rank(y) > b.rank(x) ? b.reshape(y, {}) : y;
  if (!letter.empty()) {
    const size_t position = op.get<std::string>("order", "NCHW").find(letter);
    if (axis != -1 || letter.size() != 1 || position == std::string::npos) op.refuse("axis_str");
    axis = static_cast<int64_t>(position);
  }
  const int64_t spare = b.rank(x) - b.rank(y);
  if (axis == -1) axis = spare;
  if (axis < 0 || axis > spare)
    fail("{} does not fit into {} at axis {}", describe(b.type(y)), describe(b.type(x)), axis);
  for (int64_t i = 0; i < b.rank(y); ++i) {
    if (b.dim(y, i) == 1) continue;
    expect_size(fmt::format("the size of '{}' along axis {}", op.node.inputs[1], i), b.dim(y, i), b.dim(x, axis + i));
  }
  return b.unsqueeze(y, axes_from(b.rank(y), b.rank(x) - axis));
}

std::string binary(Op& op, const std::string& name) {
  Builder& b = op.b;
  const DType dtype = b.dtype(op.in(0));
  if (b.dtype(op.in(1)) != dtype) fail("its inputs are {} and {}, but must have one type", dtype, b.dtype(op.in(1)));
  // ONNX does not order bools.
  const DType as = dtype == DType::Bool && (name[0] == 'L' || name[0] == 'G') ? DType::Int32 : dtype;
  return b.add(name, {b.cast(op.in(0), as), b.cast(aligned_operand(op), as)});
}

void same_binary(Op& op) { op.out(binary(op, op.node.op_type)); }

void bitwise(Op& op) {
  const std::string& name = op.node.op_type;
  if (op.b.dtype(op.in(0)) == DType::Bool) return op.out(binary(op, name.substr(std::string_view("Bitwise").size())));
  if (op.b.opset() < 18) unsupported("it needs opset 18 or later");
  same_binary(op);
}

void pow(Op& op) {
  op.out(op.inputs() == 1 ? with_number(op, "Pow", op.in(0), op.get<float>("exponent")) : binary(op, "Pow"));
}

// These never broadcast.
Names alike_inputs(Op& op) {
  Builder& b = op.b;
  const Names inputs = op.all_inputs();
  for (const std::string& x : inputs) {
    if (!b.type(x).shape || !b.type(inputs[0]).shape) continue;
    expect_size("the rank of an input", b.rank(x), b.rank(inputs[0]));
    for (int64_t axis = 0; axis < b.rank(x); ++axis) {
      expect_size(fmt::format("an input's size along axis {}", axis), b.dim(x, axis), b.dim(inputs[0], axis));
    }
  }
  return inputs;
}

void variadic(Op& op) { op.out(op.b.add(op.node.op_type, alike_inputs(op))); }

// ONNX's Sum takes only floats.
std::string sum(Op& op, const Names& terms) {
  if (is_float(op.b.dtype(terms[0]))) return op.b.add("Sum", terms);
  std::string total = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) total = op.b.add("Add", {total, terms[i]});
  return total;
}

void weighted_sum(Op& op) {
  Names terms;
  for (size_t i = 0; i == 0 || i < op.inputs(); i += 2) {
    terms.push_back(op.b.add("Mul", {op.in(i), op.b.reshape(op.in(i + 1), {})}));
  }
  op.ignore({"grad_on_w"});
  op.out(sum(op, terms));
}

// A vector with one value for each row of x, shaped to broadcast.
std::string by_row(Op& op, size_t input, const std::string& x) {
  return op.b.unsqueeze(op.channel_input(input, op.b.dim(x, 0)), axes_from(1, op.b.rank(x)));
}

// ONNX Runtime's Where lacks bools.
void select(Op& op, bool rows) {
  Builder& b = op.b;
  const DType dtype = b.dtype(op.in(1)), as = dtype == DType::Bool ? DType::UInt8 : dtype;
  const std::string condition = rows ? by_row(op, 0, op.in(1)) : op.in(0);
  op.out(b.cast(b.add("Where", {condition, b.cast(op.in(1), as), b.cast(op.in(2), as)}), dtype));
}

void replace_nan(Op& op) {
  const std::string x = op.in(0);
  op.out(op.b.add("Where", {op.b.add("IsNaN", {x}), op.number(op.get<float>("value", 0), x), x}));
}

// Counts the boundaries below each value.
void bucketize(Op& op) {
  Builder& b = op.b;
  const std::string boundaries = b.constant(Tensor::vector(op.get<std::vector<float>>("boundaries")));
  const std::string above = b.add("Greater", {b.unsqueeze(b.cast(op.in(0), DType::Float32), {-1}), boundaries});
  op.out(b.reduce("ReduceSum", b.cast(above, DType::Int32), {-1}, false));
}

constexpr Mapping kElementwiseImports[] = {
    {"Abs", same_name},
    {"Acos", same_name},
    {"Asin", same_name},
    {"Atan", same_name},
    {"Ceil", same_name},
    {"Cos", same_name},
    {"Cosh", same_name},
    {"Erf", same_name},
    {"Exp", same_name},
    {"Floor", same_name},

    {"Log", same_name},
    {"Not", same_name},
    {"Reciprocal", same_name},
    {"Relu", same_name},
    {"Sigmoid", same_name},
    {"Sign", same_name},
    {"Sin", same_name},
    {"Sinh", same_name},
    {"Softplus", same_name},
    {"Softsign", same_name},
    {"Sqrt", same_name},
    {"Tan", same_name},
    {"Tanh", same_name},
    {"Negative", [](Op& op) { op.out(op.b.add("Neg", {op.in(0)})); }},
    {"Sqr",
     [](Op& op) {
       op.out(op.b.add("Mul", {op.in(0), op.in(0)}));
     }},
    {"Cube", [](Op& op) { op.out(cube(op)); }},
    {"Rsqrt", [](Op& op) { op.out(op.b.add("Reciprocal", {op.b.add("Sqrt", {op.in(0)})})); }},
    {"Cbrt", cbrt},
    {"Log1p", log1p},
    {"Logit", logit},
    {"Scale", [](Op& op) { op.out(with_number(op, "Mul", op.in(0), op.get<float>("scale", 1))); }},
    {"Pow", pow},
    {"Mod", mod},
    {"IsNaN", [](Op& op) { op.out(op.b.cast(op.b.add("IsNaN", {op.in(0)}), DType::UInt8)); }},
    {"ReplaceNaN", replace_nan},
    {"Bucketize", bucketize},

    {"LeakyRelu", [](Op& op) { with_alpha(op, 0.01F); }},
    {"Elu", [](Op& op) { with_alpha(op, 1); }},
    {"ThresholdedRelu", [](Op& op) { with_alpha(op, 1); }},
    {"Selu", selu},
    {"HardSigmoid", hard_sigmoid},
    {"Swish",
     [](Op& op) {
       op.out(op.b.add("Mul", {op.in(0), op.b.add("Sigmoid", {op.in(0)})}));
     }},
    {"Gelu", gelu},
    {"Mish", mish},
    {"Glu", glu},
    {"Clip", [](Op& op) { op.out(clip(op, op.in(0), op.find<float>("min"), op.find<float>("max"))); }},
    {"ReluN", [](Op& op) { op.out(clip(op, op.in(0), 0.0F, op.get<float>("n", 6))); }},

    {"Cast", cast},
    {"FloatToHalf", to_half},
    {"HalfToFloat", [](Op& op) { op.out(op.b.cast(op.in(0), DType::Float32)); }},
    {"Copy", copy},
    {"Alias", copy},
    {"StopGradient", copy},
    {"EnsureCPUOutput", copy},
    {"EnsureDense", copy},
    {"CopyFromCPUInput", copy},
    {"CopyCPUToGPU", copy},
    {"CopyGPUToCPU", copy},
    {"AliasWithName",
     [](Op& op) {
       op.ignore({"name", "is_backward"});
       copy(op);
     }},
    {"Free", no_effect},
    {"Print", no_effect},

    {"Add", same_binary},
    {"Sub", same_binary},
    {"Mul", same_binary},
    {"Div", same_binary},
    {"And", same_binary},
    {"Or", same_binary},
    {"Xor", same_binary},
    {"BitwiseAnd", bitwise},
    {"BitwiseOr", bitwise},
    {"BitwiseXor", bitwise},
    {"EQ", [](Op& op) { op.out(binary(op, "Equal")); }},
    {"NE", [](Op& op) { op.out(op.b.add("Not", {binary(op, "Equal")})); }},
    {"LT", [](Op& op) { op.out(binary(op, "Less")); }},
    {"LE", [](Op& op) { op.out(binary(op, "LessOrEqual")); }},
    {"GT", [](Op& op) { op.out(binary(op, "Greater")); }},
    {"GE", [](Op& op) { op.out(binary(op, "GreaterOrEqual")); }},
    {"RowMul",
     [](Op& op) {
       op.out(op.b.add("Mul", {op.in(0), by_row(op, 1, op.in(0))}));
     }},
    {"Where", [](Op& op) { select(op, op.get<bool>("broadcast_on_rows", false)); }},
    {"Conditional", [](Op& op) { select(op, true); }},

    {"Sum", [](Op& op) { op.out(sum(op, alike_inputs(op))); }},
    {"SumInt", [](Op& op) { op.out(sum(op, alike_inputs(op))); }},
    {"SumRelu", [](Op& op) { op.out(op.b.add("Relu", {sum(op, alike_inputs(op))})); }},
    {"WeightedSum", weighted_sum},
    {"Max", variadic},
    {"Min", variadic},
    {"Mean", variadic},
};

}  // namespace

Mappings elementwise_mappings() { return kElementwiseImports; }

}  // namespace lockstep::conversion::caffe2
