// Products, norms and reductions.

#include <algorithm>

#include "convert/caffe2/from_onnx/op.h"

namespace lockstep::conversion::caffe2::exporting {
namespace {

void gemm(Op& op) {
  const Facts& facts = op.facts;
  const float alpha = op.get<float>("alpha", 1), beta = op.get<float>("beta", 1);
  const int trans_a = op.get<bool>("transA", false) ? 1 : 0, trans_b = op.get<bool>("transB", false) ? 1 : 0;
  op.ignore({"broadcast"});  // It only permits what later opsets always do.
  const std::string a = op.in(0), b = op.in(1);
  // From opset 29 on, A may have any rank.
  const bool matrix = facts.opset() < 29 || op.rank() == 2;
  if (matrix && op.has_input(2) && alpha == 1 && beta == 1 && trans_a == 0 && facts.type(b).static_shape() &&
      facts.type(op.in(2)).static_shape() == Shape{facts.dim(b, 1 - trans_b)}) {
    return op.out(op.add(trans_b == 1 ? "FC" : "FCTransposed", {a, b, op.in(2)}));
  }
  Arguments arguments{{"trans_a", trans_a}, {"trans_b", trans_b}};
  if (!matrix) arguments.emplace_back("broadcast", 1);
  const std::string y = op.scale(op.add(matrix ? "MatMul" : "BatchMatMul", {a, b}, arguments), alpha);
  const std::string c = op.has_input(2) ? op.in(2) : "";
  op.out(c.empty() || beta == 0 ? y : op.add("Add", {y, op.scale(c, beta)}));
}

void mat_mul(Op& op) {
  const auto has_rank = [&](size_t input, int64_t rank) {
    return op.facts.type(op.in(input)).shape && op.rank(input) == rank;
  };
  if (has_rank(0, 2) && has_rank(1, 2)) return op.out(op.add("MatMul", op.all_inputs()));
  const std::string y = op.add("BatchMatMul", op.all_inputs(), {{"broadcast", 1}});
  op.out(has_rank(0, 1) && has_rank(1, 1) ? op.reshape(y, {}) : y);  // Caffe2 gives two vectors the shape [1].
}

// Caffe2 normalises over all axes from one on, as ONNX did before opset 13.
void softmax(Op& op) {
  if (op.facts.opset() < 13) return op.out(op.add("Softmax", {op.in(0)}, {{"axis", op.get<int64_t>("axis", 1)}}));
  if (op.get<int64_t>("axis", -1) == -1) return op.out(op.add("Softmax", {op.in(0)}, {{"axis", -1}}));
  const int64_t axis = op.axis(-1), last = op.rank() - 1;
  if (op.facts.product(op.in(0), axis + 1, last + 1) == 1)
    return op.out(op.add("Softmax", {op.in(0)}, {{"axis", axis}}));
  Dims perm = axes_from(0, last + 1);
  std::swap(perm[axis], perm[last]);
  op.out(op.transpose(op.add("Softmax", {op.transpose(op.in(0), perm)}, {{"axis", last}}), perm));
}

std::string reduced(Op& op, const std::string& type, const std::string& x, const Dims& axes, bool keep = true) {
  return op.add(type, {x}, {{"axes", axes}, {"keepdims", keep ? 1 : 0}});
}

// The log of a softmax would lose the improbable classes.
void log_softmax(Op& op) {
  const bool old = op.facts.opset() < 13;
  const Dims axes = old ? axes_from(op.axis(1), op.rank()) : Dims{op.axis(-1)};
  const std::string shifted = op.add("Sub", {op.in(0), reduced(op, "ReduceMax", op.in(0), axes)});
  op.out(op.add("Sub", {shifted, op.add("Log", {reduced(op, "ReduceSum", op.add("Exp", {shifted}), axes)})}));
}

Attribute epsilon(Op& op) { return {"epsilon", op.get<float>("epsilon", 1e-5F)}; }

void batch_norm(Op& op) {
  op.only("training_mode", false);
  op.only("is_test", true);
  op.only("spatial", true);
  op.ignore({"momentum"});
  if (op.node.has_output(1)) unsupported("it is in training mode");
  // SpatialBN wants a spatial axis.
  const bool flat = op.facts.type(op.in(0)).shape && op.rank() == 2;
  Names inputs = op.all_inputs();
  if (flat) inputs[0] = op.add("ExpandDims", {inputs[0]}, {{"dims", Dims{2}}});
  const std::string y = op.add("SpatialBN", inputs, {{"is_test", 1}, epsilon(op)});
  op.out(flat ? op.add("Squeeze", {y}, {{"dims", Dims{2}}}) : y);
}

void layer_norm(Op& op) {
  op.only<int64_t>("stash_type", 1);
  const std::string y = op.add_many("LayerNorm", {op.in(0)}, 3, {{"axis", op.axis(-1)}, epsilon(op)})[0];
  const std::string scaled = op.add("Mul", {y, op.in(1)});
  op.out(op.has_input(2) ? op.add("Add", {scaled, op.in(2)}) : scaled);
}

void group_norm(Op& op) {
  op.only<int64_t>("stash_type", 1);
  if (op.facts.opset() < 21) unsupported("before opset 21 its scales go by group, and Caffe2's go by channel");
  op.out(op.add("GroupNorm", op.all_inputs(), {{"group", op.get<int64_t>("num_groups")}, {"is_test", 1}, epsilon(op)}));
}

void lrn(Op& op) {
  const int64_t size = op.get<int64_t>("size");
  if (size % 2 == 0) op.refuse("size");
  if (op.rank() != 4) unsupported("Caffe2's LRN takes only images");
  op.out(op.add("LRN", {op.in(0)},
                {{"size", size},
                 {"alpha", op.get<float>("alpha", 1e-4F)},
                 {"beta", op.get<float>("beta", 0.75F)},
                 {"bias", op.get<float>("bias", 1)}}));
}

void lp_normalization(Op& op) {
  const int64_t p = op.get<int64_t>("p", 2);
  if (p != 1 && p != 2) op.refuse("p");
  op.out(op.add(p == 1 ? "NormalizeL1" : "Normalize", {op.nonempty_input()}, {{"axis", op.axis(-1)}}));
}

void reduce(Op& op) {
  const bool squares = op.node.op_type == "ReduceSumSquare", keep = op.get<bool>("keepdims", true);
  const std::string x = squares ? op.add("Mul", {op.in(0), op.in(0)}) : op.in(0);
  const Dims axes = normalize_axes(op.ints("axes", 1).value_or(Dims()), op.rank());
  if (op.get<bool>("noop_with_empty_axes", false) && axes.empty()) {
    return op.out(op.node.op_type.starts_with("ReduceL") ? op.add("Abs", {x}) : x);
  }
  // Of no elements, Caffe2's mean is 0 and its extremes are finite.
  const auto is_empty = [&](int64_t axis) { return op.facts.dim(op.in(0), axis) == 0; };
  if (op.node.op_type.starts_with("ReduceM") && (axes.empty() || std::any_of(axes.begin(), axes.end(), is_empty))) {
    op.nonempty_input();
  }
  op.out(reduced(op, squares ? "ReduceSum" : op.node.op_type, x, axes, keep));
}

void arg_extreme(Op& op) {
  op.only("select_last_index", false);
  op.out(op.add(op.node.op_type, {op.in(0)},
                {{"axis", op.axis(0)}, {"keepdims", op.get<bool>("keepdims", true) ? 1 : 0}}));
}

void top_k(Op& op) {
  op.ignore({"sorted"});
  const int64_t k = op.has_input(1) ? op.constant_input(1).item<int64_t>() : op.get<int64_t>("k");
  const float sign = op.get<bool>("largest", true) ? 1 : -1;
  const Names top = op.add_many("TopK", {op.scale(op.in(0), sign)}, 2, {{"k", k}, {"axis", op.axis(-1)}});
  op.out(0, op.scale(top[0], sign));
  op.out(1, top[1]);
}

constexpr Mapping kLayersExports[] = {
    {"Gemm", Takes::Float, gemm},
    {"MatMul", Takes::Float, mat_mul},
    {"Softmax", Takes::Float, softmax},
    {"LogSoftmax", Takes::Float, log_softmax},
    {"BatchNormalization", Takes::Float, batch_norm},
    {"InstanceNormalization", Takes::Float,
     [](Op& op) { op.out(op.add("InstanceNorm", op.all_inputs(), {epsilon(op)})); }},
    {"LayerNormalization", Takes::Float, layer_norm},
    {"GroupNormalization", Takes::Float, group_norm},
    {"LRN", Takes::Float, lrn},
    {"LpNormalization", Takes::Float, lp_normalization},
    {"ReduceSum", Takes::Numbers, reduce},
    {"ReduceSumSquare", Takes::Numbers, reduce},
    {"ReduceMax", Takes::Numbers, reduce},
    {"ReduceMin", Takes::Numbers, reduce},
    {"ReduceMean", Takes::Float, reduce},
    {"ReduceL1", Takes::Float, reduce},
    {"ReduceL2", Takes::Float, reduce},
    {"ArgMax", Takes::Numbers, arg_extreme},
    {"ArgMin", Takes::Numbers, arg_extreme},
    {"TopK", Takes::Float, top_k},
};

}  // namespace

Mappings layer_mappings() { return kLayersExports; }

}  // namespace lockstep::conversion::caffe2::exporting
