// Reductions, and the operators that rank.

#include "convert/caffe2/to_onnx/op.h"

namespace lockstep::conversion::caffe2 {
namespace {

// No axes mean all.
Dims reduced_axes(Op& op) {
  const int64_t rank = op.b.rank(op.in(0));
  const Dims axes = op.get<Dims>("axes", {});
  return axes.empty() ? axes_from(0, rank) : normalize_axes(axes, rank);
}

void reduce(Op& op) {
  op.out(op.b.reduce(op.node.op_type, op.in(0), reduced_axes(op), op.get<bool>("keepdims", true)));
}

void moments(Op& op) {
  Builder& b = op.b;
  const Dims axes = reduced_axes(op);
  const bool keep = op.get<bool>("keepdims", true);
  const std::string x = op.in(0), mean = b.reduce("ReduceMean", x, axes, true), centred = b.add("Sub", {x, mean});
  op.out(0, keep ? mean : b.squeeze(mean, axes));
  op.out(1, b.reduce("ReduceMean", b.add("Mul", {centred, centred}), axes, keep));
}

// ReduceFrontSum, ReduceBackMax and their kin. Lengths, if given, limit how much of each reduced run counts.
void reduce_end(Op& op) {
  Builder& b = op.b;
  const std::string& name = op.node.op_type;
  const bool front = name.starts_with("ReduceFront");
  const std::string kind = name.substr(std::string_view(front ? "ReduceFront" : "ReduceBack").size());
  const std::string x = op.in(0);
  const int64_t rank = b.rank(x), count = op.get<int64_t>("num_reduce_dim", 1);
  if (count < 0 || count > rank) fail("{} has no {} axes to reduce", describe(b.type(x)), count);
  const Dims axes = front ? axes_from(0, count) : axes_from(rank - count, rank);
  if (op.inputs() == 1) return op.out(b.reduce("Reduce" + kind, x, axes, false));

  if (count != 1) fail("lengths need num_reduce_dim=1");
  const std::string lengths = b.reshape_like(op.in(1), b.reduce("ReduceSum", x, axes, false));
  const std::string size = b.squeeze(b.cast(b.sizes(x, axes[0], axes[0] + 1), b.dtype(lengths)), {0});
  const std::string positions = b.add("Range", {op.number(0, size), size, op.number(1, size)});
  const std::string counted =
      b.add("Less", {front ? b.unsqueeze(positions, axes_from(1, rank)) : positions, b.unsqueeze(lengths, axes)});
  const std::string masked = b.add("Where", {counted, x, op.number(kind == "Max" ? lowest(b.dtype(x)) : 0, x)});
  const std::string y = b.reduce(kind == "Max" ? "ReduceMax" : "ReduceSum", masked, axes, false);
  op.out(kind == "Mean" ? b.add("Div", {y, b.cast(lengths, b.dtype(x))}) : y);
}

std::string reduce_all(Op& op, const std::string& x, bool average) {
  return op.b.reduce(average ? "ReduceMean" : "ReduceSum", x, axes_from(0, op.b.rank(x)), false);
}

void sum_elements(Op& op) { op.out(reduce_all(op, op.in(0), op.get<bool>("average", false))); }

void sum_squares(Op& op) {
  op.out(reduce_all(op, op.b.add("Mul", {op.in(0), op.in(0)}), op.get<bool>("average", false)));
}

// Despite its name it takes no root.
void lp_norm(Op& op) {
  Builder& b = op.b;
  const int64_t p = op.get<int64_t>("p", 2);
  if (p != 1 && p != 2) op.refuse("p");
  const std::string powers = p == 1 ? b.add("Abs", {op.in(0)}) : b.add("Mul", {op.in(0), op.in(0)});
  op.out(b.unsqueeze(reduce_all(op, powers, op.get<bool>("average", false)), {0}));
}

void matrix_max(Op& op, int64_t axis) {
  expect_size("the rank of its input", op.b.rank(op.in(0)), 3);
  op.out(op.b.reduce("ReduceMax", op.in(0), {axis}, false));
}

void arg_extreme(Op& op) {
  op.out(op.b.add(op.node.op_type, {op.in(0)},
                  {{"axis", op.axis("axis", -1, op.in(0))}, {"keepdims", op.get<bool>("keepdims", true) ? 1 : 0}}));
}

void top_k(Op& op) {
  Builder& b = op.b;
  const std::string x = op.in(0);
  const int64_t axis = op.axis("axis", -1, x), given = op.get<int64_t>("k", -1);
  if (op.inputs() == 1 && given < 1) op.refuse("k");
  const std::string k = op.inputs() > 1 ? b.reshape(b.cast(op.in(1), DType::Int64), {1}) : b.ints({given});
  const Names top = b.add_many("TopK", {x, k}, 2, {{"axis", axis}});
  op.out(0, top[0]);
  op.out(1, top[1]);
  if (!op.wants(2)) return;
  const std::string all = b.add("Range", {b.scalar(0, DType::Int64), b.add("Size", {x}), b.scalar(1, DType::Int64)});
  op.out(2, b.reshape(b.add("GatherElements", {b.reshape_like(all, x), top[1]}, {{"axis", axis}}), {-1}));
}

constexpr Mapping kReductionsImports[] = {
    {"ReduceSum", reduce},
    {"ReduceMean", reduce},
    {"ReduceMax", reduce},
    {"ReduceMin", reduce},
    {"ReduceL1", reduce},
    {"ReduceL2", reduce},
    {"Moments", moments},
    {"ReduceFrontSum", reduce_end},
    {"ReduceFrontMean", reduce_end},
    {"ReduceFrontMax", reduce_end},
    {"ReduceBackSum", reduce_end},
    {"ReduceBackMean", reduce_end},
    {"ReduceBackMax", reduce_end},
    {"ReduceTailSum",
     [](Op& op) { op.out(op.b.reduce("ReduceSum", op.in(0), axes_from(1, op.b.rank(op.in(0))), false)); }},
    {"SumElements", sum_elements},
    {"SumElementsInt", sum_elements},
    {"SumSqrElements", sum_squares},
    {"AveragedLoss", [](Op& op) { op.out(reduce_all(op, op.in(0), true)); }},
    {"LpNorm", lp_norm},
    {"RowwiseMax", [](Op& op) { matrix_max(op, 2); }},
    {"ColwiseMax", [](Op& op) { matrix_max(op, 1); }},
    {"ArgMax", arg_extreme},
    {"ArgMin", arg_extreme},
    {"TopK", top_k},
};

}  // namespace

Mappings reduction_mappings() { return kReductionsImports; }

}  // namespace lockstep::conversion::caffe2
