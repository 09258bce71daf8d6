// Products, norms and the other layers that have no window.

#include <cmath>

#include "convert/caffe2/to_onnx/op.h"

namespace lockstep::conversion::caffe2 {
namespace {

void expect_test_mode(Op& op) {
  if (!op.get<bool>("is_test", false)) unsupported("it is in training mode: is_test must be 1");
}

// Gives the rows of a matrix the first `axis` axes of x back.
std::string with_leading_axes(Builder& b, const std::string& matrix, const std::string& x, int64_t axis) {
  if (axis == 1) return matrix;
  const std::string shape = b.add("Concat", {b.sizes(x, 0, axis), b.sizes(matrix, 1, 2)}, {{"axis", 0}});
  const std::string y = b.add("Reshape", {matrix, shape});
  Type type = b.type(x);
  type.shape->resize(axis);
  type.shape->push_back(b.type(matrix).shape->back());
  b.declare(y, std::move(type));
  return y;
}

void fully_connected(Op& op) {
  Builder& b = op.b;
  const bool transposed = op.node.op_type == "FCTransposed";
  const std::string x = op.in(0);
  const int64_t axis = op.axis("axis", 1, x), axis_w = op.axis("axis_w", 1, op.in(1));
  const std::string w = b.flatten(op.in(1), axis_w);
  expect_size(fmt::format("the number of inputs of the weights '{}'", op.node.inputs[1]), b.dim(w, transposed ? 0 : 1),
              b.product(x, axis, b.rank(x)));
  const std::string bias = op.channel_input(2, b.dim(w, transposed ? 1 : 0));
  if (axis != 1 && axis == b.rank(x) - 1) {
    return op.out(b.add("Add", {b.add("MatMul", {x, transposed ? w : b.transpose(w, {1, 0})}), bias}));
  }
  op.out(with_leading_axes(b, b.add("Gemm", {b.flatten(x, axis), w, bias}, {{"transB", transposed ? 0 : 1}}), x, axis));
}

std::string swap_last_axes(Builder& b, const std::string& x, bool swap) {
  if (!swap || b.rank(x) < 2) return x;
  Dims perm = axes_from(0, b.rank(x));
  std::swap(perm[perm.size() - 1], perm[perm.size() - 2]);
  return b.transpose(x, perm);
}

void product(Op& op, const std::string& x, const std::string& y) {
  Builder& b = op.b;
  const std::string z = b.add("MatMul", {swap_last_axes(b, x, op.get<bool>("trans_a", false)),
                                         swap_last_axes(b, y, op.get<bool>("trans_b", false))});
  op.out(b.type(z).static_shape() == Shape() ? b.unsqueeze(z, {0}) : z);  // Two vectors give the shape [1].
}

void mat_mul(Op& op) {
  const auto matrix = [&](size_t i, const char* axis) { return op.b.flatten(op.in(i), op.axis(axis, 1, op.in(i))); };
  const std::string x = matrix(0, "axis_a");
  product(op, x, matrix(1, "axis_b"));
}

void batch_mat_mul(Op& op) {
  op.ignore({"broadcast"});  // It only permits what would otherwise be an error.
  product(op, op.in(0), op.in(1));
}

void softmax(Op& op) {
  Builder& b = op.b;
  const std::string x = op.in(0);
  const int64_t axis = op.axis("axis", 1, x);
  if (b.product(x, axis + 1, b.rank(x)) == 1) return op.out(b.add("Softmax", {x}, {{"axis", axis}}));
  op.out(b.reshape_like(b.add("Softmax", {b.flatten(x, axis)}, {{"axis", 1}}), x));
}

void dropout(Op& op) {
  expect_test_mode(op);
  op.ignore({"ratio"});
  op.out(op.in(0));
}

// An input with a value for each channel, shaped to broadcast in the operator's order.
std::string per_channel(Op& op, size_t input, const std::string& x) {
  Builder& b = op.b;
  if (op.channels_last()) return op.channel_input(input, b.dim(x, -1));
  return b.unsqueeze(op.channel_input(input, b.dim(x, 1)), axes_from(1, b.rank(x) - 1));
}

std::string scale_channels(Op& op, const std::string& x) {
  const std::string scaled = op.b.add("Mul", {x, per_channel(op, 1, x)});
  return op.b.add("Add", {scaled, per_channel(op, 2, x)});
}

void affine_channel(Op& op) {
  op.ignore({"is_learnable"});
  op.out(scale_channels(op, op.in(0)));
}

void prelu(Op& op) {
  Builder& b = op.b;
  const std::string slope = op.in(1);
  const bool shared = b.product(slope, 0, b.rank(slope)) == 1;
  op.out(b.add("PRelu", {op.in(0), shared ? op.channel_input(1, 1) : per_channel(op, 1, op.in(0))}));
}

// A norm that takes `count` vectors with a value for each channel.
void channel_norm(Op& op, const char* name, size_t count) {
  Names inputs{op.to_channels_first(op.in(0))};
  for (size_t i = 1; i <= count; ++i) inputs.push_back(op.channel_input(i, op.b.dim(inputs[0], 1)));
  op.out(op.to_own_order(op.b.add(name, inputs, {{"epsilon", op.get<float>("epsilon", 1e-5F)}})));
}

void spatial_bn(Op& op) {
  expect_test_mode(op);
  op.ignore({"momentum", "num_batches", "spatial"});  // Caffe2's own ONNX importer passed `spatial` on, to no effect.
  channel_norm(op, "BatchNormalization", 4);
}

struct Standardized {
  std::string y, mean, deviation;
};

Standardized standardize(Op& op, const std::string& x, const Dims& axes) {
  Builder& b = op.b;
  const std::string mean = b.reduce("ReduceMean", x, axes, true), centred = b.add("Sub", {x, mean});
  const std::string variance = b.reduce("ReduceMean", b.add("Mul", {centred, centred}), axes, true);
  const std::string epsilon = op.number(op.get<float>("epsilon", 1e-5F), x);
  const std::string deviation = b.add("Sqrt", {b.add("Add", {variance, epsilon})});
  return {b.add("Div", {centred, deviation}), mean, deviation};
}

void instance_norm(Op& op) {
  Builder& b = op.b;
  op.ignore({"is_test"});
  channel_norm(op, "InstanceNormalization", 2);
  if (!op.wants(1) && !op.wants(2)) return;
  const std::string x = op.to_channels_first(op.in(0));
  const Standardized parts = standardize(op, x, axes_from(2, b.rank(x)));
  op.out(1, b.flatten(parts.mean, 1));
  if (op.wants(2)) op.out(2, b.add("Reciprocal", {b.flatten(parts.deviation, 1)}));
}

void group_norm(Op& op) {
  Builder& b = op.b;
  op.ignore({"is_test"});
  const std::string x = op.to_channels_first(op.in(0));
  const int64_t groups = op.get<int64_t>("group", 32), channels = b.dim(x, 1);
  if (groups <= 0 || (channels >= 0 && channels % groups != 0))
    fail("{} channels do not make {} groups", channels, groups);
  const Standardized parts = standardize(op, b.reshape(x, {0, groups, -1}), {2});
  op.out(scale_channels(op, op.to_own_order(b.reshape_like(parts.y, x))));
  if (op.wants(1)) op.out(1, b.flatten(parts.mean, 1));
  if (op.wants(2)) op.out(2, b.add("Reciprocal", {b.flatten(parts.deviation, 1)}));
}

// An input with a value for each element of x from `axis` on, in the shape of those axes.
std::string per_element(Op& op, size_t input, const std::string& x, int64_t axis) {
  Builder& b = op.b;
  const Dims shape = b.dims(x).slice(axis);
  if (b.dims(op.in(input)) == shape) return op.in(input);
  const std::string flat = op.channel_input(input, b.product(x, axis, b.rank(x)));
  return shape.rank() == 1 ? flat : b.add("Reshape", {flat, b.sizes(x, axis, b.rank(x))});
}

std::string scale_elements(Op& op, const std::string& x, int64_t axis) {
  const std::string scaled = op.b.add("Mul", {x, per_element(op, 1, x, axis)});
  return op.b.add("Add", {scaled, per_element(op, 2, x, axis)});
}

void layer_norm(Op& op) {
  Builder& b = op.b;
  const std::string x = op.in(0);
  const int64_t axis = op.axis("axis", 1, x);
  const bool affine = op.get<bool>("elementwise_affine", false);
  const Standardized parts = standardize(op, x, axes_from(axis, b.rank(x)));
  if (affine && b.opset() >= 17) {
    op.out(b.add("LayerNormalization", {x, per_element(op, 1, x, axis), per_element(op, 2, x, axis)},
                 {{"axis", axis}, {"epsilon", op.get<float>("epsilon", 1e-5F)}}));
  } else {
    op.out(affine ? scale_elements(op, parts.y, axis) : parts.y);
  }
  if (op.wants(1)) op.out(1, b.squeeze(parts.mean, axes_from(axis + 1, b.rank(x))));
  if (op.wants(2)) op.out(2, b.squeeze(parts.deviation, axes_from(axis + 1, b.rank(x))));
}

void rms_norm(Op& op) {
  Builder& b = op.b;
  const std::string x = op.in(0);
  const int64_t axis = op.axis("axis", 1, x);
  const Dims axes = axes_from(axis, b.rank(x));
  const std::string square = b.reduce("ReduceMean", b.add("Mul", {x, x}), axes, true);
  const std::string root = b.add("Sqrt", {b.add("Add", {square, op.number(op.get<float>("eps", 0), x)})});
  op.out(scale_elements(op, b.add("Div", {x, root}), axis));
  if (op.wants(1)) op.out(1, b.add("Reciprocal", {b.squeeze(root, axes)}));
}

void elementwise_linear(Op& op) { op.out(scale_elements(op, op.in(0), op.axis("axis", 1, op.in(0)))); }

void lrn(Op& op) {
  Builder& b = op.b;
  const std::string x = op.to_channels_first(op.in(0));
  const int64_t size = op.get<int64_t>("size");
  const float alpha = op.get<float>("alpha"), beta = op.get<float>("beta"), bias = op.get<float>("bias", 1);
  if (size <= 0 || size % 2 == 0 || size > INT32_MAX) fail("its size must be odd and positive, not {}", size);
  expect_size("the rank of its input", b.rank(x), 4);
  op.out(op.to_own_order(b.add("LRN", {x}, {{"size", size}, {"alpha", alpha}, {"beta", beta}, {"bias", bias}})));
  if (!op.wants(1)) return;
  const std::string mean = b.add(
      "AveragePool", {b.unsqueeze(b.add("Mul", {x, x}), {1})},
      {{"kernel_shape", Dims{size, 1, 1}}, {"pads", Dims{size / 2, 0, 0, size / 2, 0, 0}}, {"count_include_pad", 1}});
  op.out(1, op.to_own_order(
                b.add("Add", {b.add("Mul", {b.squeeze(mean, {1}), op.number(alpha, x)}), op.number(bias, x)})));
}

// Caffe2 keeps the L2 norm from falling below this, and leaves alone a row whose L1 norm is zero.
constexpr float kSmallestNorm = 1e-12F;

void normalize(Op& op) {
  Builder& b = op.b;
  const std::string x = op.in(0);
  const bool l1 = op.node.op_type == "NormalizeL1";
  const std::string norm = b.reduce(l1 ? "ReduceL1" : "ReduceL2", x, {op.axis("axis", -1, x)}, true);
  const std::string divisor = l1 ? b.add("Where", {b.add("Equal", {norm, op.number(0, x)}), op.number(1, x), norm})
                                 : b.add("Max", {norm, op.number(kSmallestNorm, x)});
  op.out(b.add("Div", {x, divisor}));
}

// One sum for each row, of all the axes after the first.
std::string row_sums(Builder& b, const char* reduction, const std::string& x) {
  return b.reduce(reduction, b.flatten(x, b.rank(x) == 0 ? 0 : 1), {1}, false);
}

std::string dot_product(Op& op) { return row_sums(op.b, "ReduceSum", op.b.add("Mul", {op.in(0), op.in(1)})); }

void cosine_similarity(Op& op) {
  Builder& b = op.b;
  const auto square = [&](size_t i) {
    return b.add("Max", {row_sums(b, "ReduceSumSquare", op.in(i)), op.number(kSmallestNorm, op.in(i))});
  };
  op.out(b.add("Div", {dot_product(op), b.add("Sqrt", {b.add("Mul", {square(0), square(1)})})}));
}

void squared_l2_distance(Op& op) {
  const std::string sums = row_sums(op.b, "ReduceSumSquare", op.b.add("Sub", {op.in(0), op.in(1)}));
  op.out(op.b.add("Mul", {sums, op.number(0.5, sums)}));
}

void make_two_class(Op& op) {
  Builder& b = op.b;
  const std::string p = b.unsqueeze(op.in(0), {-1});
  op.out(b.add("Concat", {b.add("Sub", {op.number(1, p), p}), p}, {{"axis", -1}}));
}

// One step of a recurrent cell, whose gates have been computed. Past the end of its sequence a row keeps its state.
class Cell {
 public:
  Cell(Op& op, size_t gates_input, size_t count) : op_(op) {
    Builder& b = op.b;
    expect_size("the rank of its gates", b.rank(op.in(gates_input)), 3);
    gates = b.add_many("Split", {op.in(gates_input)}, count, {{"axis", 2}});
    drop_ = op.get<bool>("drop_states", false);
    if (!op.get<bool>("sequence_lengths", true)) {
      op.in(gates_input + 1);
      return;
    }
    const std::string lengths = b.unsqueeze(op.channel_input(gates_input + 1, b.dim(gates[0], 1)), {1});
    running_ = b.add("Less", {b.reshape(op.in(gates_input + 2), {}), lengths});
  }

  std::string next(const std::string& state, const std::string& previous) {
    return running_.empty() ? state : op_.b.add("Where", {running_, state, drop_ ? op_.number(0, state) : previous});
  }

  Names gates;

 private:
  Op& op_;
  std::string running_;
  bool drop_ = false;
};

void lstm_unit(Op& op) {
  Builder& b = op.b;
  Cell cell(op, 2, 4);
  const Names& gates = cell.gates;  // Input, forget, output and candidate.
  const std::string forget = b.add("Add", {gates[1], op.number(op.get<float>("forget_bias", 0), gates[1])});
  const std::string kept = b.add("Mul", {b.add("Sigmoid", {forget}), op.in(1)});
  const std::string state =
      b.add("Add", {kept, b.add("Mul", {b.add("Sigmoid", {gates[0]}), b.add("Tanh", {gates[3]})})});
  op.out(0, cell.next(b.add("Mul", {b.add("Sigmoid", {gates[2]}), b.add("Tanh", {state})}), op.in(0)));
  op.out(1, cell.next(state, op.in(1)));
}

void gru_unit(Op& op) {
  Builder& b = op.b;
  Cell cell(op, 1, 3);  // Reset, which has been applied already, update and candidate.
  const std::string update = b.add("Sigmoid", {cell.gates[1]});
  const std::string fresh =
      b.add("Mul", {b.add("Tanh", {cell.gates[2]}), b.add("Sub", {op.number(1, update), update})});
  op.out(cell.next(b.add("Add", {b.add("Mul", {op.in(0), update}), fresh}), op.in(0)));
}

constexpr Mapping kLayersImports[] = {
    {"FC", fully_connected},
    {"FCTransposed", fully_connected},
    {"MatMul", mat_mul},
    {"BatchMatMul", batch_mat_mul},
    {"Softmax", softmax},
    {"Dropout", dropout},
    {"AffineChannel", affine_channel},
    {"ElementwiseLinear", elementwise_linear},
    {"PRelu", prelu},
    {"SpatialBN", spatial_bn},
    {"InstanceNorm", instance_norm},
    {"GroupNorm", group_norm},
    {"LayerNorm", layer_norm},
    {"RMSNorm", rms_norm},
    {"LRN", lrn},
    {"Normalize", normalize},
    {"NormalizeL1", normalize},
    {"DotProduct", [](Op& op) { op.out(dot_product(op)); }},
    {"CosineSimilarity", cosine_similarity},
    {"SquaredL2Distance", squared_l2_distance},
    {"L1Distance",
     [](Op& op) {
       op.out(row_sums(op.b, "ReduceL1", op.b.add("Sub", {op.in(0), op.in(1)})));
     }},
    {"MakeTwoClass", make_two_class},
    {"LSTMUnit", lstm_unit},
    {"GRUUnit", gru_unit},
};

}  // namespace

Mappings layer_mappings() { return kLayersImports; }

}  // namespace lockstep::conversion::caffe2
