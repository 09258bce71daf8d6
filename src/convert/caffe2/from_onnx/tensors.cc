// Operators that move data, or ask for its shape.

#include <algorithm>

#include "convert/caffe2/from_onnx/op.h"

namespace lockstep::conversion::caffe2::exporting {
namespace {

void reshape(Op& op) {
  const bool constant = !op.has_input(1) || op.facts.known(op.in(1)) != nullptr;
  const Dims shape = constant ? op.ints("shape", 1).value_or(Dims()) : Dims();
  // Exporters set allowzero on shapes that they compute, where a zero comes only from an empty tensor.
  if (op.get<bool>("allowzero", false) && shape.contains(0)) op.refuse("allowzero");
  op.out(constant ? op.reshape(op.in(0), shape) : op.add("Reshape", {op.in(0), op.in(1)}));
}

void flatten(Op& op) {
  const int64_t axis = op.get<int64_t>("axis", 1);
  op.out(op.add("Flatten", {op.in(0)}, {{"axis", axis < 0 ? op.axis(1) : axis}}));
}

void squeeze(Op& op) {
  std::optional<Dims> axes = op.ints("axes", 1);
  if (!axes) {
    const Dims shape = op.facts.dims(op.in(0));
    if (shape.contains(-1)) unsupported("without axes it needs a shape that is known");
    axes.emplace();
    for (int64_t axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] == 1) axes->push_back(axis);
    }
  }
  op.out(axes->empty() ? op.in(0) : op.add("Squeeze", {op.in(0)}, {{"dims", normalize_axes(*axes, op.rank())}}));
}

void unsqueeze(Op& op) {
  const Dims axes = op.ints("axes", 1).value_or(Dims());
  op.out(axes.empty() ? op.in(0)
                      : op.add("ExpandDims", {op.in(0)}, {{"dims", normalize_axes(axes, op.rank() + axes.rank())}}));
}

void concat(Op& op) { op.out(op.add("Concat", op.all_inputs(), {{"axis", op.get<int64_t>("axis", 1)}})); }

void split(Op& op) {
  const int64_t axis = op.axis(0), count = std::ssize(op.node.outputs), size = op.facts.dim(op.in(0), axis);
  Dims sizes = op.ints("split", 1).value_or(Dims());
  op.only("num_outputs", count);
  if (sizes.empty() && size >= 0 && size % count != 0) {
    sizes = Dims(count, ceil_div(size, count));
    sizes.back() = size - (count - 1) * sizes[0];
  }
  Arguments arguments{{"axis", axis}};
  if (!sizes.empty()) arguments.emplace_back("split", sizes);
  const Names parts = op.add_many("Split", {op.in(0)}, count, arguments);
  for (size_t i = 0; i < parts.size(); ++i) op.out(i, parts[i]);
}

std::string gather(Op& op, const std::string& x, const std::string& indices, int64_t axis) {
  return op.add("Gather", {x, indices}, {{"axis", axis}, {"wrap_indices", 1}});
}

// Caffe2's Slice has no step, so the elements are gathered.
std::string strided(Op& op, const std::string& x, int64_t axis, int64_t size, int64_t start, int64_t end,
                    int64_t step) {
  constexpr int64_t kLongestTable = 1 << 20;
  if (size < 0 || size > kLongestTable) unsupported("with a step it needs a size that is known");
  if (step == 0) fail("its step is 0");
  step = std::clamp(step, -kLongestTable, kLongestTable);
  const auto position = [&](int64_t bound, int64_t least) {
    return std::min(std::max(bound < 0 ? bound + size : bound, least), step > 0 ? size : size - 1);
  };
  const int64_t last = position(end, step > 0 ? 0 : -1);
  Dims picks;
  for (int64_t i = position(start, 0); step > 0 ? i < last : i > last; i += step) picks.push_back(i);
  return gather(op, x, op.constant(Tensor::vector(picks)), axis);
}

// Caffe2 cuts one axis at a time, and counts a negative bound from one past the end.
void slice(Op& op) {
  const Dims starts = op.ints("starts", 1).value_or(Dims()), ends = op.ints("ends", 2).value_or(Dims());
  const Dims axes = normalize_axes(op.ints("axes", 3).value_or(axes_from(0, starts.rank())), op.rank());
  const Dims steps = op.ints("steps", 4).value_or(Dims(starts.size(), 1));
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    fail("its starts, ends, axes and steps differ in length");
  }
  std::string y = op.in(0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size = op.facts.dim(op.in(0), axes[i]);
    if (steps[i] != 1) {
      y = strided(op, y, axes[i], size, starts[i], ends[i], steps[i]);
      continue;
    }
    const auto bound = [&](int64_t value) -> int64_t {
      if (size >= 0) return std::clamp<int64_t>(value < 0 ? value + size : value, 0, size);
      return value >= INT32_MAX ? -1 : value <= -INT32_MAX ? 0 : value < 0 ? value - 1 : value;
    };
    Dims first(op.rank(), 0), last(op.rank(), -1);
    first[axes[i]] = bound(starts[i]);
    last[axes[i]] = size >= 0 ? std::max(bound(ends[i]), first[axes[i]]) : bound(ends[i]);
    y = op.add("Slice", {y}, {{"starts", first}, {"ends", last}});
  }
  op.out(y);
}

void shape(Op& op) {
  if (!op.has("start") && !op.has("end")) return op.out(op.add("Shape", {op.in(0)}));
  const int64_t rank = op.rank();
  const auto position = [&](int64_t bound) { return std::clamp<int64_t>(bound < 0 ? bound + rank : bound, 0, rank); };
  const Dims axes = axes_from(position(op.get<int64_t>("start", 0)), position(op.get<int64_t>("end", rank)));
  op.out(axes.empty() ? op.constant(Tensor::vector(axes)) : op.add("Shape", {op.in(0)}, {{"axes", axes}}));
}

// Counting down in integers, Caffe2 leaves out the last value unless the step divides the distance.
void range(Op& op) {
  if (!is_float(op.facts.dtype(op.in(0))) && op.constant_input(2).item<int64_t>() <= 0)
    unsupported("its step must be positive");
  op.out(op.add("Range", op.all_inputs()));
}

void constant_of_shape(Op& op) {
  const Tensor value = op.get<Tensor>("value", Tensor::scalar(0.0F));
  const DType dtype = value.declared();
  const bool floats =
      dtype == DType::Float32 || (dtype == DType::Float64 && value.item<float>() == value.item<double>());
  if (is_float(dtype) && !floats) op.refuse("value");
  op.out(op.add("ConstantFill", {op.in(0)},
                {{"input_as_shape", 1},
                 {"dtype", caffe2_number(dtype)},
                 floats ? Attribute("value", value.item<float>()) : Attribute("value", value.item<int64_t>())}));
}

void move_blocks(Op& op) {
  const bool to_space = op.node.op_type == "DepthToSpace", by_channel = op.choice("mode", {"DCR", "CRD"}) == 1;
  const int64_t block = op.get<int64_t>("blocksize");
  const Dims size = op.facts.dims(op.in(0));
  if (size.rank() != 4 || size.slice(1).contains(-1)) unsupported("it needs an image whose size is known");
  if (block <= 0 || block > INT16_MAX) op.refuse("blocksize");
  const int64_t area = block * block, channels = to_space ? size[1] / area : size[1];
  const int64_t height = to_space ? size[2] : size[2] / block, width = to_space ? size[3] : size[3] / block;
  // In space the six axes are the batch, the channel, the row, its offset, the column and its offset.
  const Dims space{0, channels, height, block, width, block};
  const Dims to_depth = by_channel ? Dims{0, 1, 3, 5, 2, 4} : Dims{0, 3, 5, 1, 2, 4};
  Dims depth(6), from_depth(6);
  for (int64_t i = 0; i < 6; ++i) {
    depth[i] = space[to_depth[i]];
    from_depth[to_depth[i]] = i;
  }
  const std::string moved =
      op.transpose(op.reshape(op.in(0), to_space ? depth : space), to_space ? from_depth : to_depth);
  op.out(op.reshape(moved, to_space ? Dims{0, channels, checked_mul(height, block), checked_mul(width, block)}
                                    : Dims{0, checked_mul(channels, area), height, width}));
}

constexpr Mapping kTensorsExports[] = {
    {"Reshape", Takes::Anything, reshape},
    {"Flatten", Takes::Anything, flatten},
    {"Squeeze", Takes::Anything, squeeze},
    {"Unsqueeze", Takes::Anything, unsqueeze},
    {"Transpose", Takes::Numbers, [](Op& op) { op.out(op.transpose(op.in(0), op.get<Dims>("perm", {}))); }},
    {"Concat", Takes::Anything, concat},
    {"Split", Takes::Anything, split},
    {"Slice", Takes::Anything, slice},
    {"Gather", Takes::Anything, [](Op& op) { op.out(gather(op, op.in(0), op.in(1), op.axis(0))); }},
    {"Tile", Takes::Anything,
     [](Op& op) {
       op.out(op.add("NumpyTile", {op.in(0), op.in(1)}));
     }},
    {"Expand", Takes::Numbers,
     [](Op& op) {
       op.out(op.add("Expand", {op.nonempty_input(), op.in(1)}));
     }},
    {"Shape", Takes::Anything, shape},
    {"Size", Takes::Anything, [](Op& op) { op.out(op.add("Size", {op.in(0)})); }},
    {"Range", Takes::Numbers, range},
    {"ConstantOfShape", Takes::Anything, constant_of_shape},
    {"DepthToSpace", Takes::Numbers, move_blocks},
    {"SpaceToDepth", Takes::Numbers, move_blocks},
};

}  // namespace

Mappings tensor_mappings() { return kTensorsExports; }

}  // namespace lockstep::conversion::caffe2::exporting
