#include "engine/fusion/facts.h"

#include <string_view>
#include <unordered_map>

#include "ops/op.h"

namespace lockstep::fusion {
namespace {

// How an operator's output follows from its inputs. Each has the type of input 0.
enum class Family : uint8_t { Unknown, Unary, Broadcast, SameShape, SameRank, SameType };

Family family_of(const Node& node) {
  static const auto table = [] {
    std::unordered_map<std::string_view, Family> families;
    const auto add = [&](Family family, std::initializer_list<std::string_view> ops) {
      for (const std::string_view op : ops) families[op] = family;
    };
    add(Family::Unary,
        {"Abs",   "Activation", "Ceil",           "Celu",      "Clip",      "Cos", "Elu",      "Erf",      "Exp",
         "Floor", "Gelu",       "HardSigmoid",    "HardSwish", "LeakyRelu", "Log", "Mish",     "Neg",      "Reciprocal",
         "Relu",  "Round",      "Selu",           "Sigmoid",   "Sign",      "Sin", "Softplus", "Softsign", "Sqrt",
         "Swish", "Tanh",       "ThresholdedRelu"});
    add(Family::Broadcast, {"Add", "Div", "Max", "Mean", "Min", "Mul", "PRelu", "Pow", "Sub", "Sum"});
    add(Family::SameShape,
        {"BatchNormalization", "CumSum", "Dropout", "GroupNormalization", "Identity", "InstanceNormalization", "LRN",
         "LayerNormalization", "LogSoftmax", "LpNormalization", "ScatterElements", "ScatterND", "Softmax", "Trilu"});
    add(Family::SameRank, {"AveragePool",
                           "ChannelsLastAffine",
                           "ChannelsLastAveragePool",
                           "ChannelsLastConv",
                           "ChannelsLastMaxPool",
                           "Concat",
                           "Conv",
                           "ConvTranspose",
                           "DepthToSpace",
                           "GatherElements",
                           "GlobalAveragePool",
                           "GlobalMaxPool",
                           "MaxPool",
                           "Pad",
                           "Resize",
                           "Slice",
                           "SpaceToDepth",
                           "Split",
                           "Tile",
                           "Transpose",
                           "Upsample"});
    add(Family::SameType,
        {"Attention", "Einsum", "Expand", "Flatten", "GRU", "Gather", "GatherND", "Gemm", "LSTM", "MatMul", "RNN",
         "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "Reshape", "Squeeze", "Unsqueeze"});
    return families;
  }();
  if (node.version == 0 || !(node.domain.empty() || node.domain == kFusedDomain)) return Family::Unknown;
  const auto found = table.find(node.op_type);
  return found != table.end() ? found->second : Family::Unknown;
}

Facts broadcast(const Facts& a, const Facts& b) {
  Facts result = {a.dtype, a.rank < 0 || b.rank < 0 ? -1 : std::max(a.rank, b.rank)};
  if (a.last_size > 1 || b.rank == 0 || (b.last_size == 1 && a.last_size >= 0)) {
    result.last_size = a.last_size;
  } else if (b.last_size > 1) {
    result.last_size = b.last_size;
  }
  return result;
}

int64_t int_attribute(const Node& node, std::string_view name, int64_t fallback) {
  const Attribute* attribute = node.find(name);
  return attribute != nullptr && attribute->ints.size() == 1 ? attribute->ints[0] : fallback;
}

// For the operators that have the type of input 0, and a shape of their own.
Facts reshaped(const Node& node, const Facts& x, const Facts& second) {
  const std::string& op = node.op_type;
  if (!node.domain.empty()) return {x.dtype};
  if (op == "MatMul") {
    const bool matrices = x.rank >= 2 && second.rank >= 2;
    return {x.dtype, matrices ? std::max(x.rank, second.rank) : -1, second.rank >= 2 ? second.last_size : -1};
  }
  if (op == "Gather" && int_attribute(node, "axis", 0) == 0 && x.rank >= 2) {
    return {x.dtype, second.rank < 0 ? -1 : x.rank - 1 + second.rank, x.last_size};
  }
  if (op == "Reshape" && second.rank == 1) return {x.dtype, second.last_size};
  if (op == "Flatten") return {x.dtype, 2};
  if (op == "Gemm" || (op.starts_with("Reduce") && int_attribute(node, "keepdims", 1) != 0)) return {x.dtype, x.rank};
  return {x.dtype};
}

}  // namespace

Facts Facts::of(const Type& type) {
  if (type.kind != Type::Kind::Tensor) return {};
  if (!type.shape) return {type.dtype};
  return {type.dtype, static_cast<int64_t>(type.shape->size()), type.shape->empty() ? -1 : type.shape->back().size};
}

Facts Facts::of(const Tensor& tensor) {
  return {tensor.declared(), tensor.rank(), tensor.rank() > 0 ? tensor.shape().back() : -1};
}

bool has_legacy_broadcast(const Node& node) { return node.version < 7 && family_of(node) == Family::Broadcast; }

bool is_elementwise(const Node& node) {
  const Family family = family_of(node);
  return family == Family::Unary || (family == Family::Broadcast && node.version >= 7);
}

Facts infer_facts(const Node& node, FunctionRef<const Facts&(const std::string&)> facts_of) {
  static const Facts unknown;
  const auto input = [&](size_t i) -> const Facts& { return node.has_input(i) ? facts_of(node.inputs[i]) : unknown; };
  Facts x = input(0);
  const Family family = family_of(node);
  // These operators take one type, so that a constant among their inputs gives it away.
  const std::string& op = node.op_type;
  const bool one_type = (family == Family::Broadcast && op != "Pow") || op.ends_with("Conv") || op == "MatMul" ||
                        op == "Gemm" || op == "Concat" || op == "LayerNormalization" || op == "LSTM" || op == "GRU";
  if (one_type && x.dtype == DType::Undefined) x.dtype = input(1).dtype;
  switch (family) {
    case Family::Unary:
    case Family::SameShape: return x;
    case Family::Broadcast:
      if (node.version < 7) return {x.dtype};
      for (size_t i = 1; i < node.inputs.size(); ++i) x = broadcast(x, input(i));
      return x;
    case Family::SameRank:
      if (op == "Transpose" && node.has("perm")) return {x.dtype, static_cast<int64_t>(node.find("perm")->ints.size())};
      // A fused residual may be of a higher rank.
      if (op.ends_with("Conv")) return {x.dtype, node.has_input(3) ? -1 : input(1).rank};
      return {x.dtype, x.rank};
    case Family::SameType: return reshaped(node, x, input(1));
    case Family::Unknown: break;
  }
  if (node.version == 0) return {};
  if (node.domain == kFusedDomain && op == "ChannelsLastReshape")
    return {x.dtype, node.has("perm") ? std::ssize(node.find("perm")->ints) : -1};
  if (node.domain == kFusedDomain && op == "QuantizedConv") return {input(7).dtype, input(3).rank};
  if (node.domain == kMicrosoftDomain) {
    if (op == "QLinearAdd" || op == "QLinearMul") return {x.dtype};
    if (op == "QLinearConcat") return {input(2).dtype};
    if (op == "MatMulIntegerToFloat") return reshaped({.op_type = "MatMul"}, {input(2).dtype, x.rank}, input(1));
  }
  if (!node.domain.empty()) return {};
  if (op == "QLinearConv") return {input(7).dtype, input(3).rank};
  if (op == "QuantizeLinear") return {input(2).dtype, x.rank, x.last_size};
  if (op == "Where") return {input(1).dtype};
  if (op == "DequantizeLinear" && int_attribute(node, "output_dtype", 0) == 0)
    return {input(1).dtype, x.rank, x.last_size};
  if (op == "Cast") {
    x.dtype = int_attribute(node, "to", 0) == static_cast<int>(DType::Float32) ? DType::Float32 : DType::Undefined;
    return x;
  }
  return {};
}

}  // namespace lockstep::fusion
