// Operators that move data, or ask for its shape.

#include <algorithm>

#include "convert/caffe2/to_onnx/op.h"

namespace lockstep::conversion::caffe2 {
namespace {

std::string shape_of(Builder& b, const std::string& x) { return b.add("Shape", {x}); }

void reshape(Op& op) {
  Builder& b = op.b;
  const std::string x = op.in(0);
  if (op.inputs() == 1) {
    op.out(b.reshape(x, op.get<Dims>("shape")));
  } else if (const Tensor* shape = b.known(op.in(1))) {
    op.out(b.reshape(x, shape->to_dims()));
  } else {
    op.out(b.add("Reshape", {x, b.cast(op.in(1), DType::Int64)}));
  }
  if (op.wants(1)) op.out(1, b.cast(shape_of(b, x), op.inputs() == 1 ? DType::Int64 : b.dtype(op.in(1))));
}

void flatten(Op& op) {
  const int64_t axis = op.get<int64_t>("axis", 1), rank = op.b.rank(op.in(0));
  if (axis < 0 || axis > rank) fail("the axis {} is outside {}", axis, describe(op.b.type(op.in(0))));
  op.out(op.b.flatten(op.in(0), axis));
}

// Caffe2 sorts these and drops repeats.
Dims sorted_dims(Op& op) {
  Dims dims = op.get<Dims>("dims");
  std::sort(dims.begin(), dims.end());
  dims.resize(std::unique(dims.begin(), dims.end()) - dims.begin());
  if (dims.empty() || dims[0] < 0) op.refuse("dims");
  return dims;
}

// The axes of x from `first` on, after the sizes in `front`.
void reshape_front(Op& op, const Dims& front, int64_t first) {
  Builder& b = op.b;
  const std::string x = op.in(0);
  if (b.rank(x) < first) fail("{} has too few axes", describe(b.type(x)));
  Dims shape = front;
  shape.append(b.dims(x).slice(first));
  if (!shape.slice(front.size()).contains(-1)) return op.out(b.reshape(x, shape));
  op.out(b.add("Reshape", {x, b.add("Concat", {b.ints(front), b.sizes(x, first, b.rank(x))}, {{"axis", 0}})}));
}

void prepend_dim(Op& op) {
  const int64_t size = op.get<int64_t>("dim_size");
  if (size <= 0) op.refuse("dim_size");
  reshape_front(op, {size, -1}, 1);
}

void transpose(Op& op) {
  Dims perm = op.get<Dims>("axes", {});
  if (perm.empty()) {
    perm = axes_from(0, op.b.rank(op.in(0)));
    std::reverse(perm.begin(), perm.end());
  }
  op.out(op.b.transpose(op.in(0), perm));
}

void switch_order(Op& op) {
  const int64_t rank = op.b.rank(op.in(0));
  if (rank < 3) fail("{} has no spatial axis", describe(op.b.type(op.in(0))));
  const bool to_last = op.node.op_type == "NCHW2NHWC";
  Dims perm = axes_from(0, rank);
  std::rotate(perm.begin() + 1, to_last ? perm.begin() + 2 : perm.end() - 1, perm.end());
  op.out(op.b.transpose(op.in(0), perm));
}

struct JoinAxis {
  int64_t axis;
  bool added;
};

// Without an axis it is that of the channels in a tensor of rank 4, and nothing is stacked.
JoinAxis join_axis(Op& op) {
  const bool added = op.get<bool>("add_axis", false);
  if (op.has("axis")) return {op.get<int64_t>("axis"), added};
  return {op.channels_last() ? 3 : 1, false};
}

void concat(Op& op) {
  Builder& b = op.b;
  Names parts = op.all_inputs();
  auto [axis, added] = join_axis(op);
  axis = normalize_axis(axis, b.rank(parts[0]) + (added ? 1 : 0));
  for (std::string& part : parts) {
    if (added) part = b.unsqueeze(part, {axis});
  }
  op.out(b.add("Concat", parts, {{"axis", axis}}));
  if (!op.wants(1)) return;
  for (std::string& part : parts) part = b.sizes(part, axis, normalize_axis(axis, b.rank(part)) + 1);
  op.out(1, b.cast(b.add("Concat", parts, {{"axis", 0}}), DType::Int32));
}

void split(Op& op) {
  Builder& b = op.b;
  const std::string x = op.in(0);
  auto [axis, added] = join_axis(op);
  axis = normalize_axis(axis, b.rank(x));
  const auto count = static_cast<int64_t>(op.outputs());
  if (count == 0) fail("it has no output");
  Dims sizes = op.get<Dims>("split", {});
  Names inputs{x};
  if (op.inputs() > 1 && b.known(op.in(1)) == nullptr) {
    inputs.push_back(b.cast(op.in(1), DType::Int64));
  } else if (op.inputs() > 1 || !sizes.empty()) {
    if (op.inputs() > 1) sizes = op.constant_input(1).to_dims();
    sizes.product();  // Refuses a negative size.
    expect_size("the number of sizes", sizes.rank(), count);
    inputs.push_back(b.ints(sizes));
  } else if (b.dim(x, axis) > 0 && b.dim(x, axis) % count != 0) {
    fail("{} does not divide into {} along axis {}", describe(b.type(x)), count, axis);
  }
  const Names parts = b.add_many("Split", inputs, count, {{"axis", axis}});
  Type cut = b.type(x);
  (*cut.shape)[axis] = {};
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!b.type(parts[i]).shape) b.declare(parts[i], cut);
    op.out(i, added ? b.squeeze(parts[i], {axis}) : parts[i]);
  }
}

// A negative bound counts from one past the end, so -1 is the end.
void slice(Op& op) {
  Builder& b = op.b;
  const std::string x = op.in(0);
  if (op.inputs() > 1 && (b.known(op.in(1)) == nullptr || b.known(op.in(2)) == nullptr)) {
    const auto bound = [&](size_t i) {
      const std::string value = b.cast(op.in(i), DType::Int64);
      const std::string shifted = b.add("Add", {value, b.ints({1})});
      const std::string from_end =
          b.add("Where", {b.add("Equal", {shifted, b.ints({0})}), b.ints({INT64_MAX}), shifted});
      return b.add("Where", {b.add("Less", {value, b.ints({0})}), from_end, value});
    };
    const std::string y = b.add("Slice", {x, bound(1), bound(2)});
    b.declare(y, Type::tensor(b.dtype(x), Dims(b.rank(x), -1)));
    return op.out(y);
  }
  const Dims starts = op.inputs() > 1 ? op.constant_input(1).to_dims() : op.get<Dims>("starts");
  const Dims ends = op.inputs() > 1 ? op.constant_input(2).to_dims() : op.get<Dims>("ends");
  if (starts.size() != ends.size() || starts.rank() > b.rank(x)) {
    fail("the starts {} and the ends {} do not suit {}", starts, ends, describe(b.type(x)));
  }
  const auto bound = [](int64_t value) { return value == -1 ? INT64_MAX : value < 0 ? value + 1 : value; };
  std::string y = x;
  for (int64_t axis = 0; axis < starts.rank(); ++axis) {
    if (starts[axis] != 0 || ends[axis] != -1) y = b.slice(y, axis, bound(starts[axis]), bound(ends[axis]));
  }
  op.out(y);
}

void gather(Op& op, int64_t usual_axis) {
  Builder& b = op.b;
  const std::string x = op.in(0), indices = op.in(1);
  const int64_t axis = op.axis("axis", usual_axis, x);
  op.ignore({"wrap_indices", "dense_gradient"});  // The first only permits negative indices.
  if (!op.get<bool>("match_outer", false) || axis == 0) return op.out(b.add("Gather", {x, indices}, {{"axis", axis}}));
  op.out(b.add("GatherND", {x, b.unsqueeze(b.cast(indices, DType::Int64), {-1})}, {{"batch_dims", axis}}));
}

void tile(Op& op) {
  Builder& b = op.b;
  const std::string x = op.in(0);
  int64_t tiles = op.get<int64_t>("tiles", 1), axis = op.get<int64_t>("axis", 0);
  op.ignore({"dynamic"});
  if (op.inputs() > 2) axis = op.constant_input(2).item<int64_t>();
  axis = normalize_axis(axis, b.rank(x));
  if (op.inputs() > 1 && b.known(op.in(1)) == nullptr) {
    const Names parts{b.ints(Dims(axis, 1)), b.reshape(b.cast(op.in(1), DType::Int64), {1}),
                      b.ints(Dims(b.rank(x) - axis - 1, 1))};
    return op.out(b.add("Tile", {x, b.add("Concat", parts, {{"axis", 0}})}));
  }
  if (op.inputs() > 1) tiles = op.constant_input(1).item<int64_t>();
  if (tiles < 0 || tiles > INT32_MAX) fail("it cannot make {} tiles", tiles);
  Dims repeats(b.rank(x), 1);
  repeats[axis] = tiles;
  op.out(b.add("Tile", {x, b.ints(repeats)}));
}

// A size of -1 keeps the input's, as 1 does.
void expand(Op& op) { op.out(op.b.add("Expand", {op.in(0), op.b.add("Abs", {op.b.cast(op.in(1), DType::Int64)})})); }

void shape(Op& op) {
  Builder& b = op.b;
  const Dims axes = op.get<Dims>("axes", {});
  for (const int64_t axis : axes) normalize_axis(axis, b.rank(op.in(0)));
  op.out(axes.empty() ? shape_of(b, op.in(0)) : b.add("Gather", {shape_of(b, op.in(0)), b.ints(axes)}));
}

std::string is_empty(Builder& b, const std::string& x) {
  return b.add("Equal", {b.add("Size", {x}), b.scalar(0, DType::Int64)});
}

void has_elements(Op& op) {
  std::string none;
  for (const std::string& x : op.all_inputs())
    none = none.empty() ? is_empty(op.b, x) : op.b.add("And", {none, is_empty(op.b, x)});
  op.out(op.b.add("Not", {none}));
}

void one_hot(Op& op) {
  Builder& b = op.b;
  const std::string values = b.constant(Tensor::of<float>({2}, {0, 1}));
  op.out(b.add("OneHot", {b.reshape(op.in(0), {-1}), b.reshape(op.in(1), {}), values}));
}

void boolean_mask(Op& op) {
  Builder& b = op.b;
  const std::string rows = b.squeeze(b.add("NonZero", {op.channel_input(1, b.dim(op.in(0), 0))}), {0});
  op.out(b.add("Gather", {op.in(0), rows}));
  if (op.wants(1)) op.out(1, rows);
}

void scatter_assign(Op& op) {
  Builder& b = op.b;
  op.out(b.add("ScatterND", {op.in(0), b.unsqueeze(b.cast(op.in(1), DType::Int64), {-1}), op.in(2)}));
}

void scatter(Op& op) {
  op.out(op.b.add("ScatterElements", {op.in(0), op.in(1), op.in(2)}, {{"axis", op.axis("axis", 1, op.in(0))}}));
}

constexpr Mapping kTensorsImports[] = {
    {"Reshape", reshape},
    {"ResizeLike", [](Op& op) { op.out(op.b.reshape_like(op.in(0), op.in(1))); }},
    {"Flatten", flatten},
    {"FlattenToVec", [](Op& op) { op.out(op.b.reshape(op.in(0), {-1})); }},
    {"Squeeze", [](Op& op) { op.out(op.b.squeeze(op.in(0), sorted_dims(op))); }},
    {"ExpandDims", [](Op& op) { op.out(op.b.unsqueeze(op.in(0), sorted_dims(op))); }},
    {"PrependDim", prepend_dim},
    {"MergeDim", [](Op& op) { reshape_front(op, {-1}, 2); }},
    {"Transpose", transpose},
    {"NCHW2NHWC", switch_order},
    {"NHWC2NCHW", switch_order},
    {"Concat", concat},
    {"DepthConcat", concat},
    {"Split", split},
    {"DepthSplit", split},
    {"Slice", slice},
    {"Gather", [](Op& op) { gather(op, 0); }},
    {"BatchGather", [](Op& op) { gather(op, 1); }},
    {"BatchPermutation",
     [](Op& op) {
       op.out(op.b.add("Gather", {op.in(0), op.in(1)}));
     }},
    {"Tile", tile},
    {"NumpyTile",
     [](Op& op) {
       op.out(op.b.add("Tile", {op.in(0), op.b.cast(op.in(1), DType::Int64)}));
     }},
    {"Expand", expand},
    {"Shape", shape},
    {"Size", [](Op& op) { op.out(op.b.add("Size", {op.in(0)})); }},
    {"IsEmpty", [](Op& op) { op.out(is_empty(op.b, op.in(0))); }},
    {"HasElements", has_elements},
    {"OneHot", one_hot},
    {"BooleanMask", boolean_mask},
    {"ScatterAssign", scatter_assign},
    {"Scatter", scatter},
};

}  // namespace

Mappings tensor_mappings() { return kTensorsImports; }

}  // namespace lockstep::conversion::caffe2
