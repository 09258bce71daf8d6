// Operators that work on each element by itself.

#include <algorithm>

#include "convert/caffe2/from_onnx/op.h"

namespace lockstep::conversion::caffe2::exporting {
namespace {

void same_name(Op& op) { op.out(op.add(op.node.op_type, {op.in(0)})); }

void with_alpha(Op& op, float fallback) {
  op.out(op.add(op.node.op_type, {op.in(0)}, {{"alpha", op.get<float>("alpha", fallback)}}));
}

void selu(Op& op) {
  const float alpha = op.get<float>("alpha", 1.67326319F), gamma = op.get<float>("gamma", 1.05070102F);
  if (!(gamma > 1)) op.refuse("gamma");  // Caffe2 insists on it.
  op.out(op.add("Selu", {op.in(0)}, {{"alpha", alpha}, {"scale", gamma}}));
}

std::string hard_sigmoid(Op& op, float alpha, float beta) {
  return op.add("HardSigmoid", {op.in(0)}, {{"alpha", alpha}, {"beta", beta}});
}

void swish(Op& op) {
  op.out(op.add("Mul", {op.in(0), op.add("Sigmoid", {op.scale(op.in(0), op.get<float>("alpha", 1))})}));
}

// Caffe2's own overflows from 89 on, and gives 0 below -17.
void softplus(Op& op) {
  const std::string small = op.add("Exp", {op.add("Negative", {op.add("Abs", {op.in(0)})})});
  op.out(op.add("Add", {op.add("Relu", {op.in(0)}), op.add("Log1p", {small})}));
}

void gelu(Op& op) {
  op.out(op.add("Gelu", {op.in(0)}, {{"fast_gelu", static_cast<int>(op.choice("approximate", {"none", "tanh"}))}}));
}

void clip(Op& op) {
  Arguments bounds;
  if (const auto low = op.number("min", 1)) bounds.emplace_back("min", *low);
  if (const auto high = op.number("max", 2)) bounds.emplace_back("max", *high);
  op.out(op.add("Clip", {op.in(0)}, bounds));
}

void dropout(Op& op) {
  op.ignore({"ratio", "seed"});
  if (op.has_input(1)) op.in(1);
  if (!op.get<bool>("is_test", true) || (op.has_input(2) && op.constant_input(2).item<bool>())) {
    unsupported("it is in training mode");
  }
  op.out(op.in(0));
}

// Caffe2's Cast lacks float16, which has operators of its own.
void cast(Op& op) {
  op.ignore({"saturate", "round_mode"});  // These are for the 8-bit floats.
  const DType from = op.facts.dtype(op.in(0));
  const DType to = op.node.op_type == "Cast" ? op.get<DType>("to") : op.facts.dtype(op.in(1));
  if (from == to) return op.out(op.in(0));
  if (from == DType::String || to == DType::String) unsupported("Caffe2 does not cast strings as ONNX does");
  const std::string x = from == DType::Float16 ? op.add("HalfToFloat", {op.in(0)}) : op.in(0);
  op.out(to == DType::Float16 ? op.add("FloatToHalf", {op.cast(x, DType::Float32)}) : op.cast(x, to));
}

// Before opset 7, ONNX broadcast as Caffe2 once did, and with the same attributes.
void binary(Op& op, const char* type) {
  Arguments arguments;
  if (op.get<bool>("broadcast", false)) arguments.emplace_back("broadcast", 1);
  if (const auto axis = op.find<int64_t>("axis")) arguments.emplace_back("axis", *axis);
  op.out(op.add(type, {op.in(0), op.in(1)}, arguments));
}

void same_binary(Op& op) { binary(op, op.node.op_type.c_str()); }

bool surely_alike(const Op& op, const Names& blobs) {
  const auto& first = op.facts.type(blobs[0]).shape;
  const auto same = [](const Dim& a, const Dim& b) {
    return a.size == b.size && (a.size >= 0 || (!a.name.empty() && a.name == b.name));
  };
  return std::all_of(blobs.begin() + 1, blobs.end(), [&](const std::string& blob) {
    const auto& shape = op.facts.type(blob).shape;
    return first && shape && std::equal(first->begin(), first->end(), shape->begin(), shape->end(), same);
  });
}

// For the operators that do not broadcast in Caffe2. Multiplying by ones changes no value, not even the sign of a zero.
Names broadcast_inputs(Op& op) {
  Names blobs = op.all_inputs();
  if (surely_alike(op, blobs)) return blobs;
  std::string ones;
  for (const std::string& blob : blobs) {
    const std::string like = op.add("ConstantFill", {blob}, {{"value", 1.0F}});
    ones = ones.empty() ? like : op.add("Mul", {ones, like});
  }
  for (std::string& blob : blobs) {
    const DType dtype = op.facts.dtype(blob);
    blob = op.add(dtype == DType::Bool ? "And" : "Mul", {blob, dtype == DType::Float32 ? ones : op.cast(ones, dtype)});
  }
  return blobs;
}

void variadic(Op& op) { op.out(op.add(op.node.op_type, broadcast_inputs(op))); }

void where(Op& op) {
  const DType dtype = op.facts.dtype(op.in(1));
  if (dtype != DType::String || !surely_alike(op, op.all_inputs())) expect_taken(dtype, Takes::NumbersOrBools);
  variadic(op);
}

// Caffe2's Max and Min take only floats.
void extreme(Op& op) {
  if (op.facts.dtype(op.in(0)) == DType::Float32) return variadic(op);
  const Names blobs = broadcast_inputs(op);
  std::string best = blobs[0];
  for (size_t i = 1; i < blobs.size(); ++i) {
    best = op.add("Where", {op.add(op.node.op_type == "Max" ? "GT" : "LT", {blobs[i], best}), blobs[i], best});
  }
  op.out(best);
}

void pow(Op& op) {
  const Tensor* exponent = op.facts.known(op.in(1));
  if (exponent != nullptr && exponent->size() == 1 && (exponent->rank() == 0 || exponent->rank() <= op.rank())) {
    op.ignore({"broadcast", "axis"});
    return op.out(op.add("Pow", {op.in(0)}, {{"exponent", exponent->item<float>()}}));
  }
  if (op.facts.dtype(op.in(1)) != DType::Float32) unsupported("Caffe2 takes only exponents of float32");
  op.out(op.add("Pow", broadcast_inputs(op)));
}

// Caffe2's slopes go by channel, and ONNX's broadcast from the last axis, as they have since opset 7.
void prelu(Op& op) {
  const std::string x = op.in(0), slope = op.in(1);
  const Dims shape = op.facts.dims(slope);
  const int64_t count = op.facts.product(slope, 0, shape.rank()), channel_axis = shape.rank() - op.rank() + 1;
  const bool by_channel =
      op.facts.opset() < 7 || (channel_axis >= 0 && channel_axis < shape.rank() && shape[channel_axis] == count);
  if (op.rank() >= 2 && count >= 0 && (count == 1 || by_channel)) return op.out(op.add("PRelu", {x, slope}));
  op.out(op.add("Add", {op.add("Relu", {x}), op.add("Mul", {op.add("Clip", {x}, {{"max", 0.0F}}), slope})}));
}

constexpr Mapping kElementwiseExports[] = {
    {"Abs", Takes::Float, same_name},
    {"Acos", Takes::Float, same_name},
    {"Asin", Takes::Float, same_name},
    {"Atan", Takes::Float, same_name},
    {"Ceil", Takes::Float, same_name},
    {"Cos", Takes::Float, same_name},
    {"Cosh", Takes::Float, same_name},
    {"Erf", Takes::Float, same_name},
    {"Exp", Takes::Float, same_name},
    {"Floor", Takes::Float, same_name},

    {"Log", Takes::Float, same_name},
    {"Mish", Takes::Float, same_name},
    {"Not", Takes::Anything, same_name},
    {"Reciprocal", Takes::Float, same_name},
    {"Relu", Takes::Float, same_name},
    {"Sigmoid", Takes::Float, same_name},
    {"Sign", Takes::Numbers, same_name},
    {"Sin", Takes::Float, same_name},
    {"Sinh", Takes::Float, same_name},
    {"Softplus", Takes::Float, softplus},
    {"Softsign", Takes::Float, same_name},
    {"Sqrt", Takes::Float, same_name},
    {"Tan", Takes::Float, same_name},
    {"Tanh", Takes::Float, same_name},
    {"IsNaN", Takes::Float, [](Op& op) { op.out(op.cast(op.add("IsNaN", {op.in(0)}), DType::Bool)); }},
    {"Neg", Takes::Numbers, [](Op& op) { op.out(op.add("Negative", {op.in(0)})); }},
    {"LeakyRelu", Takes::Float, [](Op& op) { with_alpha(op, 0.01F); }},
    {"Elu", Takes::Float, [](Op& op) { with_alpha(op, 1); }},
    {"ThresholdedRelu", Takes::Float, [](Op& op) { with_alpha(op, 1); }},
    {"Selu", Takes::Float, selu},
    {"HardSigmoid", Takes::Float,
     [](Op& op) { op.out(hard_sigmoid(op, op.get<float>("alpha", 0.2F), op.get<float>("beta", 0.5F))); }},
    {"HardSwish", Takes::Float,
     [](Op& op) {
       op.out(op.add("Mul", {op.in(0), hard_sigmoid(op, 1.0F / 6, 0.5F)}));
     }},
    {"Swish", Takes::Float, swish},
    {"Gelu", Takes::Float, gelu},
    {"PRelu", Takes::Float, prelu},
    {"Clip", Takes::Float, clip},
    {"Identity", Takes::Anything, [](Op& op) { op.out(op.in(0)); }},
    {"Dropout", Takes::Anything, dropout},
    {"Cast", Takes::Anything, cast},
    {"CastLike", Takes::Anything, cast},

    {"Add", Takes::Numbers, same_binary},
    {"Sub", Takes::Numbers, same_binary},
    {"Mul", Takes::Numbers, same_binary},
    {"Div", Takes::Numbers, same_binary},
    {"And", Takes::Anything, same_binary},
    {"Or", Takes::Anything, same_binary},
    {"Xor", Takes::Anything, same_binary},
    {"Equal", Takes::NumbersOrBools, [](Op& op) { binary(op, "EQ"); }},
    {"Less", Takes::Numbers, [](Op& op) { binary(op, "LT"); }},
    {"LessOrEqual", Takes::Numbers, [](Op& op) { binary(op, "LE"); }},
    {"Greater", Takes::Numbers, [](Op& op) { binary(op, "GT"); }},
    {"GreaterOrEqual", Takes::Numbers, [](Op& op) { binary(op, "GE"); }},
    {"Pow", Takes::Float, pow},
    {"Sum", Takes::Float, variadic},
    {"Mean", Takes::Float, variadic},
    {"Max", Takes::Numbers, extreme},
    {"Min", Takes::Numbers, extreme},
    {"Where", Takes::Anything, where},
};

}  // namespace

Mappings elementwise_mappings() { return kElementwiseExports; }

}  // namespace lockstep::conversion::caffe2::exporting
