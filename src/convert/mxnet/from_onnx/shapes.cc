// Operators that rearrange, cut, join or make tensors.

#include <cmath>

#include "convert/mxnet/from_onnx/export.h"

namespace lockstep::conversion::mxnet {
namespace {

// MXNet's shapes are attributes. One that the model computes is taken from what is inferred of the output.
const std::vector<Dim>& output_shape(Export& c) {
  const Type& type = c.facts.type(c.node.outputs.at(0));
  if (!type.shape) unsupported("the shape of its output must be known before the model runs");
  return *type.shape;
}

bool same_symbol(const Dim& a, const Dim& b) { return a.size < 0 && b.size < 0 && !a.name.empty() && a.name == b.name; }

Entries identity(Export& c) { return {c.in()}; }

Entries reshape(Export& c) {
  const bool literal_zeros = c.get<bool>("allowzero", false);
  if (c.has("shape") || c.known(1) != nullptr) {
    const Dims shape = *c.ints("shape", 1);
    if (literal_zeros && shape.contains(0)) unsupported("MXNet has no empty tensors");
    if (std::any_of(shape.begin(), shape.end(), [](int64_t size) { return size < -1; })) fail("{} is no shape", shape);
    return {c.reshape(c.in(), shape)};
  }
  const auto& from = c.facts.type(c.name()).shape;
  Dims shape;
  for (const Dim& dim : output_shape(c)) {
    shape.push_back(from && shape.size() < from->size() && same_symbol(dim, (*from)[shape.size()]) ? 0 : dim.size);
  }
  if (std::count(shape.begin(), shape.end(), -1) > 1) {
    unsupported("its shape is computed, and {} leaves too much open; a model with static shapes would do", shape);
  }
  return {c.reshape(c.in(), shape)};
}

Entries flatten(Export& c) {
  const auto stated = c.get<int64_t>("axis", 1);
  const int64_t axis = stated == c.rank() ? stated : normalize_axis(stated, c.rank());
  if (axis == 1) return {c.add("Flatten", {c.in()})};
  if (axis == 0 || axis == c.rank()) return {c.reshape(c.in(), axis == 0 ? Dims{1, -1} : Dims{-1, 1})};
  Entry x = c.in();
  for (int64_t i = 1; i < axis; ++i) x = c.reshape(x, {-3, -2});  // This merges the first two axes.
  return {c.add("Flatten", {x})};
}

Entries squeeze(Export& c) {
  std::optional<Dims> axes = c.ints("axes", 1);
  if (!axes) {
    if (c.dims().contains(-1)) unsupported("without axes, it needs every size of its input");
    axes.emplace();
    for (int64_t axis = 0; axis < c.rank(); ++axis) {
      if (c.dims()[axis] == 1) axes->push_back(axis);
    }
  }
  return {c.squeeze(c.in(), c.rank(), normalize_axes(*axes, c.rank()))};
}

Entries unsqueeze(Export& c) {
  const Dims axes = c.ints("axes", 1).value_or(Dims());
  return {c.unsqueeze(c.in(), c.rank(), normalize_axes(axes, c.rank() + axes.rank()))};
}

Entries transpose(Export& c) { return {c.add("transpose", {c.in()}, {{"axes", c.get<Dims>("perm", {})}})}; }

Entries concat(Export& c) {
  Entries parts;
  for (size_t i = 0; i < c.node.inputs.size(); ++i) {
    if (c.known(i) == nullptr || c.known(i)->size() > 0) parts.push_back(c.in(i));
  }
  if (parts.empty()) unsupported("MXNet has no empty tensors");
  return {c.concat(parts, c.axis(1))};
}

Entries split(Export& c) {
  c.ignore({"num_outputs"});
  const int64_t axis = c.axis(0), size = c.dims()[axis], count = std::ssize(c.node.outputs);
  Dims lengths = c.ints("split", 1).value_or(Dims());
  Entries parts;
  if (lengths.empty() && (size < 0 || size % count == 0)) {
    const Entry first = c.add("SliceChannel", {c.in()}, {{"axis", axis}, {"num_outputs", count}});
    for (size_t i = 0; i < c.node.outputs.size(); ++i) parts.push_back({first.node, i});
    return parts;
  }
  if (lengths.empty()) {
    lengths = Dims(count, ceil_div(size, count));
    lengths.back() = size - (count - 1) * lengths[0];
  }
  int64_t start = 0;
  for (const int64_t length : lengths) {
    if (length < 1) unsupported("MXNet has no empty tensors");
    parts.push_back(c.slice(c.in(), axis, start, checked_add(start, length)));
    start += length;
  }
  return parts;
}

Entry sliced_by_axis(Export& c, const Dims& starts, const Dims& ends, const Dims& axes, const Dims& steps) {
  Entry y = c.in();
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size = c.dims()[axes[i]];
    if (steps[i] != 1 || size < 0) unsupported("with more than five axes, it needs steps of 1 and known sizes");
    const auto within = [&](int64_t bound) { return std::clamp<int64_t>(bound < 0 ? bound + size : bound, 0, size); };
    if (within(starts[i]) >= within(ends[i])) unsupported("its result is empty, and MXNet has no empty tensors");
    y = c.slice(y, axes[i], within(starts[i]), within(ends[i]));
  }
  return y;
}

// MXNet wants the ends of a slice within the axis, and spells "all the way" as None.
Entries slice(Export& c) {
  const Dims starts = c.ints("starts", 1).value_or(Dims()), ends = c.ints("ends", 2).value_or(Dims());
  const Dims axes = normalize_axes(c.ints("axes", 3).value_or(axes_from(0, starts.rank())), c.rank());
  const Dims steps = c.ints("steps", 4).value_or(Dims(starts.size(), 1));
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size() ||
      steps.contains(0)) {
    fail("its starts, ends, axes and steps do not suit each other");
  }
  // MXNet's `slice` takes five axes, and `slice_axis` no step.
  if (c.rank() > 5) return {sliced_by_axis(c, starts, ends, axes, steps)};
  std::string begin, end, step;
  for (int64_t axis = 0; axis < c.rank(); ++axis) {
    const size_t i = std::find(axes.begin(), axes.end(), axis) - axes.begin();
    const int64_t size = c.dims()[axis] < 0 ? INT32_MAX : c.dims()[axis];
    const auto bound = [&](const Dims& list, bool is_start) -> std::string {
      if (i == axes.size()) return "None";
      const bool above = list[i] >= size, below = list[i] < -size;
      if (!above && !below) return std::to_string(list[i]);
      if (is_start && below && steps[i] < 0) return "0";
      if (below != (is_start == (steps[i] > 0))) unsupported("its result is empty, and MXNet has no empty tensors");
      return "None";
    };
    begin += bound(starts, true) + ",";
    end += bound(ends, false) + ",";
    step += std::to_string(i < axes.size() ? std::clamp<int64_t>(steps[i], -INT32_MAX, INT32_MAX) : 1) + ",";
  }
  return {
      c.add("slice", {c.in()}, {{"begin", "(" + begin + ")"}, {"end", "(" + end + ")"}, {"step", "(" + step + ")"}})};
}

Entries gather(Export& c) {
  const int64_t axis = c.axis(0);
  const Entry y = c.add("take", {c.in(0), c.in(1)}, {{"axis", axis}, {"mode", "wrap"}});
  return {c.rank(1) == 0 ? c.squeeze(y, c.rank(), {axis}) : y};
}

Entries pad(Export& c) {
  const Dims pads = c.has("paddings") ? c.get<Dims>("paddings") : c.ints("pads", 1).value_or(Dims());
  const Dims axes = normalize_axes(c.ints("axes", 3).value_or(axes_from(0, c.rank())), c.rank());
  if (pads.size() != 2 * axes.size()) fail("it has {} pads for {} axes", pads.size(), axes.size());
  Dims begin(c.rank(), 0), end = begin;
  for (size_t i = 0; i < axes.size(); ++i) {
    begin[axes[i]] = pads[i];
    end[axes[i]] = pads[i + axes.size()];
  }
  c.choice("mode", {"constant", "edge", "reflect", "wrap"});
  const double value = c.number("value", 2).value_or(0);
  if (c.dtype() == DType::Int64 && std::abs(value) >= 0x1p53)
    unsupported("MXNet takes its value as a double, which rounds it");
  return {c.padded(begin, end, c.get<std::string>("mode", "constant"), value)};
}

// MXNet's `tile` fails where more than two axes repeat.
Entries tile(Export& c) {
  const Dims repeats = c.constant(1).to_dims();
  if (repeats.contains(0)) unsupported("MXNet has no empty tensors");
  Entry y = c.in();
  for (size_t axis = 0; axis < repeats.size(); ++axis) {
    Dims one_axis(repeats.size(), 1);
    one_axis[axis] = repeats[axis];
    if (repeats[axis] != 1) y = c.add("tile", {y}, {{"reps", one_axis}});
  }
  return {y};
}

// Broadcasts to the output's shape. A size that is dynamic is borrowed from an input of the model that has it.
Entry expanded(Export& c, Entry x, const Dims& sizes) {
  const std::vector<Dim>& shape = output_shape(c);
  const int64_t added = std::ssize(shape) - sizes.rank();
  x = c.unsqueeze(x, sizes.rank(), axes_from(0, added));
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const Dim& dim = shape[axis];
    const int64_t from = axis < added ? 1 : sizes[axis - added];
    if (from != 1 || dim.size == 1) continue;
    if (dim.size == 0) unsupported("MXNet has no empty tensors");
    if (dim.size > 0) {
      x = c.add("broadcast_axis", {x}, {{"axis", axis}, {"size", dim.size}});
      continue;
    }
    std::optional<Entry> grown;
    for (const auto& [name, type] : c.whole.inputs) {
      for (int64_t i = 0; !grown && type.shape && i < std::ssize(*type.shape); ++i) {
        if (!same_symbol(dim, (*type.shape)[i])) continue;
        grown = c.add("broadcast_like", {x, c.whole.entry_of(name)}, {{"lhs_axes", Dims{axis}}, {"rhs_axes", Dims{i}}});
      }
    }
    if (!grown) unsupported("the size of its axis {} is computed; a model with static shapes would do", axis);
    x = *grown;
  }
  return x;
}

Entries expand(Export& c) { return {expanded(c, c.in(), c.dims())}; }

Entries constant_of_shape(Export& c) {
  const Tensor value = c.get<Tensor>("value", Tensor::scalar(0.0F)).reshaped({1});
  return {expanded(c, c.whole.add_weight(c.node.label() + "_value", value), {})};
}

Entries shape(Export& c) {
  const auto bound = [&](std::string_view name, int64_t fallback) {
    const auto value = c.get<int64_t>(name, fallback);
    return std::clamp<int64_t>(value < 0 ? value + c.rank() : value, 0, c.rank());
  };
  const int64_t start = bound("start", 0), end = bound("end", c.rank());
  if (start >= end) unsupported("MXNet has no empty tensors");
  return {c.slice(c.add("shape_array", {c.in()}), 0, start, end)};
}

Entries size(Export& c) { return {c.add("size_array", {c.in()})}; }

Entries move_blocks(Export& c) {
  const auto block = c.get<int64_t>("blocksize");
  if (c.choice("mode", {"DCR", "CRD"}) == 0) return {c.add(c.variant, {c.in()}, {{"block_size", block}})};
  if (c.variant != "depth_to_space") c.refuse("mode");
  const Entry split =
      c.reshape(c.reshape(c.in(), {0, -4, -1, checked_mul(block, block), -2}), {0, 0, -4, block, block, -2});
  return {c.reshape(c.add("transpose", {split}, {{"axes", Dims{0, 1, 4, 2, 5, 3}}}), {0, 0, -3, -3})};
}

constexpr uint8_t kAfterFirst = ExportMapping::kAfterFirst;

constexpr ExportMapping kShapesExports[] = {
    {"Identity", identity},
    {"Reshape", reshape, "", kAfterFirst},
    {"Flatten", flatten},
    {"Squeeze", squeeze, "", kAfterFirst},
    {"Unsqueeze", unsqueeze, "", kAfterFirst},
    {"Transpose", transpose},
    {"Concat", concat},
    {"Split", split, "", kAfterFirst},
    {"Slice", slice, "", kAfterFirst},
    {"Gather", gather},
    {"Pad", pad, "", kAfterFirst},
    {"Tile", tile, "", kAfterFirst},
    {"Expand", expand, "", kAfterFirst},
    {"ConstantOfShape", constant_of_shape, "", 1},
    {"Shape", shape},
    {"Size", size},
    {"DepthToSpace", move_blocks, "depth_to_space"},
    {"SpaceToDepth", move_blocks, "space_to_depth"},
};

}  // namespace

std::span<const ExportMapping> shape_exports() { return kShapesExports; }

}  // namespace lockstep::conversion::mxnet
