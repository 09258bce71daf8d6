// Convolutions, pools, padding and resizing.

#include <algorithm>
#include <cmath>

#include "convert/caffe2/from_onnx/op.h"

namespace lockstep::conversion::caffe2::exporting {
namespace {

enum class AutoPad : uint8_t { None, Valid, SameUpper, SameLower };

struct Window {
  Window(Op& op, Dims kernel_shape) : op(op), kernel(std::move(kernel_shape)), axes(kernel.rank()) {
    strides = op.get<Dims>("strides", Dims(axes, 1));
    dilations = op.get<Dims>("dilations", Dims(axes, 1));
    pads = op.get<Dims>("pads", Dims(2 * axes, 0));
    auto_pad = static_cast<AutoPad>(op.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
    if (axes < 1 || axes > 3) unsupported("Caffe2 takes one to three spatial axes");
    if (strides.rank() != axes || dilations.rank() != axes || pads.rank() != 2 * axes) {
      fail("its strides, dilations and pads do not go with the kernel {}", kernel);
    }
    for (const Dims* list : {&kernel, &strides, &dilations, &pads}) {
      const auto bad = [&](int64_t value) { return value < (list == &pads ? 0 : 1) || value > INT32_MAX; };
      if (std::any_of(list->begin(), list->end(), bad))
        fail("{} cannot be a kernel, strides, dilations or pads", *list);
    }
  }

  bool same() const { return auto_pad == AutoPad::SameUpper || auto_pad == AutoPad::SameLower; }
  bool dilated() const { return dilations != Dims(axes, 1); }
  bool padded() const { return pads != Dims(2 * axes, 0); }
  int64_t reach(int64_t i) const { return dilations[i] * (kernel[i] - 1) + 1; }
  bool sizes_known() const {
    return op.facts.type(op.in(0)).shape &&
           !op.facts.dims(op.in(0)).slice(std::min<int64_t>(2, op.rank())).contains(-1);
  }
  int64_t size(int64_t i) const {
    const int64_t size = op.facts.dim(op.in(0), 2 + i);
    if (size < 0 || size > INT32_MAX) unsupported("its padding depends on the input's size, which is not known");
    return size;
  }
  void share_out(int64_t i, int64_t total) {
    pads[i] = auto_pad == AutoPad::SameUpper ? total / 2 : total - total / 2;
    pads[axes + i] = total - pads[i];
  }

  // Turns auto_pad into pads or, where they depend on sizes that are unknown, into Caffe2's own SAME.
  void settle() {
    if (!same()) return;
    legacy_same = !sizes_known() && strides != Dims(axes, 1);
    for (int64_t i = 0; i < axes; ++i) {
      legacy_same &= auto_pad == AutoPad::SameUpper && !dilated() && kernel[i] >= strides[i];
    }
    for (int64_t i = 0; i < axes && !legacy_same; ++i) {
      const int64_t last = strides[i] == 1 ? 1 : (size(i) + strides[i] - 1) % strides[i] + 1;
      share_out(i, std::max<int64_t>(reach(i) - last, 0));
    }
  }

  Arguments arguments() const {
    Arguments list{{"kernels", kernel}, {"strides", strides}};
    list.push_back(legacy_same ? Attribute("legacy_pad", 2) : Attribute("pads", pads));
    if (dilated()) list.emplace_back("dilations", dilations);
    return list;
  }

  Op& op;
  Dims kernel;
  int64_t axes;
  Dims strides, dilations, pads;
  AutoPad auto_pad;
  bool legacy_same = false;
};

Window convolution_window(Op& op) {
  if (op.has("kernel_shape")) return {op, op.get<Dims>("kernel_shape")};
  if (op.rank(1) < 3) fail("its weights {} have no spatial axis", describe(op.facts.type(op.in(1))));
  return {op, op.facts.dims(op.in(1)).slice(2)};
}

void conv(Op& op) {
  Window window = convolution_window(op);
  window.settle();
  Arguments arguments = window.arguments();
  arguments.emplace_back("group", op.get<int64_t>("group", 1));
  op.out(op.add("Conv", op.all_inputs(), arguments));
}

// Caffe2's is for images alone, so a line becomes an image of one row.
void conv_transpose(Op& op) {
  Window window = convolution_window(op);
  const int64_t axes = window.axes;
  Dims extra = op.get<Dims>("output_padding", Dims(axes, 0));
  const Dims wanted = op.get<Dims>("output_shape", {});
  if (axes > 2 || window.dilated()) unsupported("Caffe2's ConvTranspose takes neither dilation nor three spatial axes");
  if (extra.rank() != axes || (!wanted.empty() && wanted.rank() < axes)) fail("its attributes differ in length");
  for (int64_t i = 0; i < axes; ++i) {
    if (extra[i] < 0 || extra[i] > window.strides[i]) op.refuse("output_padding");
    if (!window.same() && wanted.empty()) continue;
    int64_t total = extra[i] + window.kernel[i] - window.strides[i];
    if (!wanted.empty())
      total += window.strides[i] * window.size(i) - std::clamp<int64_t>(wanted[wanted.rank() - axes + i], 0, INT32_MAX);
    if (total < 0) unsupported("its padding would be negative");
    window.share_out(i, total);
  }
  Names inputs = op.all_inputs();
  if (axes == 1) {
    for (size_t i = 0; i < std::min<size_t>(inputs.size(), 2); ++i)
      inputs[i] = op.add("ExpandDims", {inputs[i]}, {{"dims", Dims{2}}});
    window.kernel.insert(0, 1);
    window.strides.insert(0, 1);
    window.pads = {0, window.pads[0], 0, window.pads[1]};
    extra.insert(0, 0);
  }
  Arguments arguments = window.arguments();
  arguments.emplace_back("adjs", extra);
  arguments.emplace_back("group", op.get<int64_t>("group", 1));
  const std::string y = op.add("ConvTranspose", inputs, arguments);
  op.out(axes == 1 ? op.add("Squeeze", {y}, {{"dims", Dims{2}}}) : y);
}

// Rounding up is more padding at the end, which no average counts.
void pool(Op& op) {
  Window window(op, op.get<Dims>("kernel_shape"));
  if (window.dilated()) unsupported("Caffe2's pools take no dilation");
  op.ignore({"storage_order"});  // It orders the indices.
  window.settle();
  std::string x = op.in(0);
  bool count_pads = op.get<bool>("count_include_pad", false);
  if (op.get<bool>("ceil_mode", false) && window.auto_pad == AutoPad::None) {
    const int64_t axes = window.axes;
    Dims overhang(2 * axes, 0);
    for (int64_t i = 0; i < axes; ++i) {
      const int64_t stride = window.strides[i], head = window.pads[i];
      if (stride == 1) continue;
      const int64_t room = window.size(i) + head + window.pads[axes + i] - window.kernel[i];
      const int64_t last_start = ceil_div(room, stride) * stride;
      if (last_start < window.size(i) + head) overhang[axes + i] = last_start - room;
    }
    if (count_pads && overhang != Dims(2 * axes, 0)) {
      if (window.padded() && axes != 2) unsupported("ceil_mode goes with count_include_pad only on images");
      if (window.padded()) x = op.add("PadImage", {x}, {{"pads", std::exchange(window.pads, Dims(4, 0))}});
      count_pads = false;
    }
    for (int64_t i = 0; i < 2 * axes; ++i) window.pads[i] += overhang[i];
  }
  for (int64_t i = 0; i < 2 * window.axes; ++i) {
    if (window.pads[i] >= window.kernel[i % window.axes])
      unsupported("Caffe2 needs pads that are smaller than the kernel");
  }
  Arguments arguments = window.arguments();
  if (count_pads) arguments.emplace_back("count_include_pad", 1);
  op.out(op.add(op.node.op_type, {x}, arguments));
}

// Caffe2 takes the number of spatial axes from the kernel even here, and assumes two without one.
void global_pool(Op& op, const char* type) {
  Arguments arguments{{"global_pooling", 1}};
  if (op.facts.type(op.in(0)).shape && op.rank() > 2 && op.rank() != 4)
    arguments.emplace_back("kernels", Dims(op.rank() - 2, 1));
  op.out(op.add(type, {op.in(0)}, arguments));
}

// PadImage pads the last two of four axes, so each padded axis takes its turn there.
void pad(Op& op) {
  const int64_t rank = op.rank();
  constexpr const char* kModes[] = {"constant", "reflect", "edge"};
  if (op.get<std::string>("mode", "") == "wrap") op.refuse("mode");
  const std::string mode = kModes[op.choice("mode", {kModes[0], kModes[1], kModes[2]})];
  const Dims given = op.has("paddings") ? op.get<Dims>("paddings") : op.ints("pads", 1).value_or(Dims());
  const Dims axes = op.has_input(3) ? normalize_axes(op.constant_input(3).to_dims(), rank) : axes_from(0, rank);
  if (given.size() != 2 * axes.size()) fail("the pads {} do not go with {} axes", given, axes.size());
  if (std::any_of(given.begin(), given.end(), [](int64_t pad) { return pad < 0; }))
    unsupported("its pads are negative");
  const float value = op.number("value", 2).value_or(0);
  Dims heads(rank, 0), tails(rank, 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    heads[axes[i]] = given[i];
    tails[axes[i]] = given[axes.size() + i];
  }
  if (rank > 4) unsupported("Caffe2 pads at most four axes");
  std::string y = op.nonempty_input();
  if (rank < 4) y = op.add("ExpandDims", {y}, {{"dims", axes_from(0, 4 - rank)}});
  while (heads.rank() < 4) {
    heads.insert(0, 0);
    tails.insert(0, 0);
  }
  for (const size_t first : {2, 0}) {
    const Dims pads{heads[first], heads[first + 1], tails[first], tails[first + 1]};
    if (pads == Dims(4, 0)) continue;
    if (first == 0) y = op.transpose(y, {2, 3, 0, 1});
    y = op.add("PadImage", {y}, {{"pads", pads}, {"mode", mode}, {"value", value}});
    if (first == 0) y = op.transpose(y, {2, 3, 0, 1});
  }
  op.out(rank < 4 ? op.add("Squeeze", {y}, {{"dims", axes_from(0, 4 - rank)}}) : y);
}

// One for each of four axes, from whichever attribute or input the opset has for them.
std::vector<float> resize_scales(Op& op) {
  const Facts& facts = op.facts;
  if (op.has("height_scale")) return {1, 1, op.get<float>("height_scale"), op.get<float>("width_scale")};
  if (op.has("scales")) return op.get<std::vector<float>>("scales");
  const size_t input = op.node.op_type == "Upsample" || facts.opset() < 11 ? 1 : 2;
  if (input == 2 && op.has_input(1)) op.in(1);  // The region matters only to a mode that is refused.
  const Tensor scales = op.has_input(input) ? op.constant_input(input).as<float>() : Tensor(DType::Float32, {0});
  if (scales.size() > 0) return {scales.span<float>().begin(), scales.span<float>().end()};
  const Dims from = facts.dims(op.in(0));
  op.in(3);
  const Dims to = op.node.has_output(0) ? facts.dims(op.node.outputs[0]) : Dims();
  if (to.size() != from.size() || from.slice(1).contains(-1) || to.slice(1).contains(-1)) {
    unsupported("its sizes must be known");
  }
  std::vector<float> ratios{1};
  if (from[0] >= 0 && to[0] >= 0 && from[0] != to[0]) unsupported("Caffe2 does not resize the batch");
  for (size_t i = 1; i < from.size(); ++i) {
    const auto size = static_cast<float>(std::max<int64_t>(from[i], 1)), wanted = static_cast<float>(to[i]);
    // Caffe2 multiplies back and rounds down.
    ratios.push_back(wanted / size * size < wanted ? std::nextafter(wanted / size, INFINITY) : wanted / size);
  }
  return ratios;
}

// The weights that take a line of `from` pixels to one of `to`, as the engine applies them.
Tensor interpolation_matrix(Op& op, int64_t axis, int64_t from, float scale, int64_t to) {
  constexpr int64_t kLongestLine = 4096;
  if (from < 0 || to < 0 || std::max(from, to) > kLongestLine)
    unsupported("its sizes must be known, and at most {}", kLongestLine);
  Node node = op.node;
  Facts facts(op.facts.opsets());
  Tensor identity = Tensor::zeros(DType::Float32, {1, 1, from, from});
  for (int64_t i = 0; i < from; ++i) identity.data<float>()[i * from + i] = 1;
  facts.declare("lines", identity);
  std::vector<float> scales(4, 1);
  scales[axis] = scale;
  Dims sizes = identity.shape();
  sizes[axis] = to;
  facts.declare("scales", Tensor::vector(scales));
  facts.declare("sizes", Tensor::vector(sizes));
  facts.declare("none", Tensor(DType::Float32, {0}));
  if (node.has("height_scale")) unsupported("the first Upsample converts only with whole scales and the nearest pixel");
  if (node.has("scales")) node.set({"scales", scales});
  node.inputs = node.inputs.size() == 1   ? Names{"lines"}
                : node.inputs.size() == 2 ? Names{"lines", "scales"}
                : node.has_input(3)       ? Names{"lines", "none", "none", "sizes"}
                                          : Names{"lines", "none", "scales"};
  const Tensor weights = facts.evaluate(node)[0];
  return weights.reshaped(weights.shape().slice(2));
}

// Caffe2 has two of ONNX's many ways to resize. The rest are linear in each axis, so they are two matrix products.
void resize(Op& op) {
  if (op.rank() != 4) unsupported("Caffe2 resizes only images");
  op.only<std::string>("keep_aspect_ratio_policy", "stretch");
  op.only("axes", axes_from(0, 4));
  const std::vector<float> scales = resize_scales(op);
  if (scales.size() != 4 || scales[0] != 1 || scales[1] != 1)
    unsupported("Caffe2 resizes only the height and the width");
  const bool old = op.node.op_type == "Upsample" || op.facts.opset() < 11;
  const auto mode = op.get<std::string>("mode", "nearest");
  const auto coordinates = op.get<std::string>("coordinate_transformation_mode", old ? "asymmetric" : "half_pixel");
  const auto rounding = op.get<std::string>("nearest_mode", old ? "floor" : "round_prefer_floor");
  const bool antialias = op.get<bool>("antialias", false);
  if (coordinates == "tf_crop_and_resize") op.refuse("coordinate_transformation_mode");
  op.ignore({"cubic_coeff_a", "exclude_outside", "extrapolation_value"});

  const bool whole = scales[2] == std::floor(scales[2]) && scales[3] == std::floor(scales[3]);
  const bool repeats = coordinates == "asymmetric"
                           ? rounding == "floor"
                           : coordinates.ends_with("half_pixel") && rounding.starts_with("round");
  const Arguments arguments{{"height_scale", scales[2]}, {"width_scale", scales[3]}};
  if (mode == "nearest" && whole && repeats) return op.out(op.add("ResizeNearest", {op.in(0)}, arguments));
  if (mode == "linear" && coordinates == "align_corners" && !antialias && (whole || op.has_input(3))) {
    return op.out(op.add("UpsampleBilinear", {op.in(0)}, arguments));
  }
  std::string y = op.in(0);
  for (const int64_t axis : {3, 2}) {
    const int64_t to = op.node.has_output(0) ? op.facts.dim(op.node.outputs[0], axis) : -1;
    const std::string weights =
        op.constant(interpolation_matrix(op, axis, op.facts.dim(op.in(0), axis), scales[axis], to));
    y = op.add("BatchMatMul", axis == 3 ? Names{y, weights} : Names{weights, y}, {{"broadcast", 1}});
  }
  op.out(y);
}

constexpr Mapping kWindowsExports[] = {
    {"Conv", Takes::Float, conv},
    {"ConvTranspose", Takes::Float, conv_transpose},
    {"MaxPool", Takes::Float, pool},
    {"AveragePool", Takes::Float, pool},
    {"GlobalMaxPool", Takes::Float, [](Op& op) { global_pool(op, "MaxPool"); }},
    {"GlobalAveragePool", Takes::Float, [](Op& op) { global_pool(op, "AveragePool"); }},
    {"Pad", Takes::Float, pad},
    {"Resize", Takes::Float, resize},
    {"Upsample", Takes::Float, resize},
};

}  // namespace

Mappings window_mappings() { return kWindowsExports; }

}  // namespace lockstep::conversion::caffe2::exporting
