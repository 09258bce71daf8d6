// Convolutions, pools and padding, which share their arguments.

#include <algorithm>
#include <cmath>

#include "convert/caffe2/to_onnx/op.h"

namespace lockstep::conversion::caffe2 {
namespace {

enum class LegacyPad : uint8_t { None, Valid, Same, CaffeCeil };

// Caffe2 holds these as int, and with that bound no sum or product of two overflows here.
void expect_range(std::string_view name, const Dims& values, int64_t least) {
  for (const int64_t value : values) {
    if (value < least || value > INT32_MAX)
      fail("its {} must be at least {} and fit an int, but are {}", name, least, values);
  }
}

// An argument that has three spellings, as "strides", "stride" and "stride_h" with "stride_w". The short ones are for
// images alone, and the shortest prevails. Empty if there is none.
Dims spelled(Op& op, const std::string& name, std::initializer_list<const char*> suffixes) {
  Dims values = op.get<Dims>(name + "s", {}), each;
  for (const char* suffix : suffixes) {
    if (const auto value = op.find<int64_t>(name + suffix)) each.push_back(*value);
  }
  if (const auto value = op.find<int64_t>(name)) return Dims(suffixes.size(), *value);
  if (!each.empty() && each.size() != suffixes.size()) fail("'{}' is given for some sides but not for all", name);
  return each.empty() ? values : each;
}

Dims per_axis(Op& op, const std::string& name, int64_t axes, int64_t fallback) {
  const Dims values = name == "pad" ? spelled(op, name, {"_t", "_l", "_b", "_r"}) : spelled(op, name, {"_h", "_w"});
  const int64_t count = name == "pad" ? 2 * axes : axes;
  if (values.empty()) return Dims(count, fallback);
  expect_size(fmt::format("the number of {}s", name), values.rank(), count);
  expect_range(name + "s", values, fallback);
  return values;
}

struct Window {
  Window(Op& op, const std::string& x) : axes(op.b.rank(x) - 2), kernel(spelled(op, "kernel", {"_h", "_w"})) {
    if (axes < 1) fail("{} has no spatial axis", describe(op.b.type(x)));
    strides = per_axis(op, "stride", axes, 1);
    dilations = per_axis(op, "dilation", axes, 1);
    pads = per_axis(op, "pad", axes, 0);
    const int64_t number = op.get<int64_t>("legacy_pad", 0);
    if (number < 0 || number > 3) op.refuse("legacy_pad");
    legacy = static_cast<LegacyPad>(number);
    if (legacy == LegacyPad::Valid || legacy == LegacyPad::Same) pads = Dims(2 * axes, 0);
  }

  void expect_kernel() const {
    if (kernel.empty()) fail("it needs kernel, kernels, or kernel_h and kernel_w");
    expect_size("the number of kernel sizes", kernel.rank(), axes);
    expect_range("kernel sizes", kernel, 1);
  }
  bool dilated() const { return dilations != Dims(axes, 1); }

  // Turns legacy padding into pads, if the sizes of x are known. SAME may come out negative, and then x is cut.
  std::string settle(Builder& b, std::string x) {
    expect_kernel();
    if (dilated() && (legacy == LegacyPad::Same || legacy == LegacyPad::CaffeCeil)) {
      unsupported("legacy padding does not go with dilation");
    }
    if (legacy == LegacyPad::CaffeCeil) std::copy_n(pads.begin(), axes, pads.begin() + axes);
    if (b.dims(x).slice(2).contains(-1)) return x;
    for (int64_t i = 0; i < axes; ++i) {
      const int64_t size = b.dim(x, 2 + i), stride = strides[i];
      int64_t &head = pads[i], &tail = pads[axes + i];
      if (size > INT32_MAX) fail("{} is too large for Caffe2", describe(b.type(x)));
      if (legacy == LegacyPad::Same) {
        const int64_t needed = (ceil_div(size, stride) - 1) * stride + kernel[i] - size;
        head = needed / 2;
        tail = std::max<int64_t>(needed - head, 0);
      } else if (legacy == LegacyPad::CaffeCeil) {
        int64_t steps = ceil_div(size + 2 * head - kernel[i], stride);
        if (head > 0 && steps * stride >= size + head) --steps;
        tail = std::max<int64_t>(std::max<int64_t>(steps, 0) * stride + kernel[i] - size - head, 0);
      }
      if (size + head + tail < dilations[i] * (kernel[i] - 1) + 1) {
        fail("the kernel {} is larger than the input {} with its padding", kernel, describe(b.type(x)));
      }
      if (head < 0) x = b.slice(x, 2 + i, -std::exchange(head, 0), size);
    }
    legacy = LegacyPad::None;
    return x;
  }

  std::vector<Attribute> attributes() const {
    std::vector<Attribute> list{{"kernel_shape", kernel}, {"strides", strides}};
    list.push_back(legacy == LegacyPad::Same ? Attribute("auto_pad", std::string("SAME_UPPER"))
                                             : Attribute("pads", pads));
    if (dilated()) list.emplace_back("dilations", dilations);
    return list;
  }

  int64_t axes;
  Dims kernel, strides, dilations, pads;
  LegacyPad legacy;
};

// The data, the weights and the bias if there is one, in ONNX's order and checked against each other.
Names convolution_inputs(Op& op, const std::string& x, const Window& window, bool transposed) {
  Builder& b = op.b;
  const std::string what = fmt::format("the weights '{}'", op.node.inputs.size() > 1 ? op.node.inputs[1] : "");
  expect_size("the rank of " + what, b.rank(op.in(1)), b.rank(x));
  const std::string w = op.to_channels_first(op.in(1));
  const int64_t groups = op.get<int64_t>("group", 1);
  expect_range("groups", {groups}, 1);
  if (b.dim(w, 0) > 0 && b.dim(w, 0) % groups != 0) fail("{} do not divide into {} groups", what, groups);
  const int64_t grouped = b.dim(w, 1) < 0 ? -1 : checked_mul(b.dim(w, 1), groups);
  expect_size("the number of input channels of " + what, transposed ? b.dim(w, 0) : grouped, b.dim(x, 1));
  for (int64_t i = 0; i < window.axes; ++i) expect_size("a kernel size of " + what, b.dim(w, 2 + i), window.kernel[i]);
  op.ignore({"no_bias"});  // For the gradient.
  if (op.inputs() < 3) return {x, w};
  return {x, w, op.channel_input(2, transposed ? grouped : b.dim(w, 0))};
}

std::string conv(Op& op) {
  std::string x = op.to_channels_first(op.in(0));
  Window window(op, x);
  x = window.settle(op.b, x);
  if (window.legacy == LegacyPad::CaffeCeil) unsupported("legacy_pad=3 needs the height and the width of the input");
  op.only("global_pooling", false);
  std::vector<Attribute> attributes = window.attributes();
  attributes.emplace_back("group", op.get<int64_t>("group", 1));
  return op.to_own_order(op.b.add("Conv", convolution_inputs(op, x, window, false), attributes));
}

void conv_transpose(Op& op) {
  const std::string x = op.to_channels_first(op.in(0));
  Window window(op, x);
  window.expect_kernel();
  if (window.dilated()) unsupported("Caffe2 would ignore its dilation");
  if (window.legacy == LegacyPad::CaffeCeil) op.refuse("legacy_pad");
  window.legacy = LegacyPad::None;  // Both VALID and SAME mean no padding here.
  const Dims extra = per_axis(op, "adj", window.axes, 0);
  for (int64_t i = 0; i < window.axes; ++i) {
    if (extra[i] >= window.strides[i]) fail("its adj {} must be less than its strides {}", extra, window.strides);
  }
  std::vector<Attribute> attributes = window.attributes();
  attributes.emplace_back("group", op.get<int64_t>("group", 1));
  attributes.emplace_back("output_padding", extra);
  op.out(op.to_own_order(op.b.add("ConvTranspose", convolution_inputs(op, x, window, true), attributes)));
}

enum class Pooling : uint8_t { Max, Average, AverageWithPads };

std::string pool(Op& op, std::string x, Pooling pooling) {
  Builder& b = op.b;
  Window window(op, x);
  const bool max = pooling == Pooling::Max;
  if (window.dilated()) unsupported("Caffe2's pools take no dilation");
  op.ignore({"group"});  // Models from Caffe carry it, to no effect.
  if (op.get<bool>("global_pooling", false)) return b.add(max ? "GlobalMaxPool" : "GlobalAveragePool", {x});
  x = window.settle(b, x);

  for (int64_t i = 0; i < 2 * window.axes; ++i) {
    if (window.pads[i] >= window.kernel[i % window.axes])
      fail("its pads {} must be smaller than its kernel {}", window.pads, window.kernel);
  }
  std::vector<Attribute> attributes = window.attributes();
  if (pooling == Pooling::AverageWithPads) attributes.emplace_back("count_include_pad", 1);
  if (window.legacy == LegacyPad::CaffeCeil) {
    if (pooling == Pooling::AverageWithPads) unsupported("legacy_pad=3 needs the height and the width of the input");
    attributes.emplace_back("ceil_mode", 1);
  }
  return b.add(max ? "MaxPool" : "AveragePool", {x}, attributes);
}

void max_pool(Op& op) {
  op.ignore({"count_include_pad"});
  op.out(op.to_own_order(pool(op, op.to_channels_first(op.in(0)), Pooling::Max)));
}

void average_pool(Op& op) {
  const Pooling pooling = op.get<bool>("count_include_pad", false) ? Pooling::AverageWithPads : Pooling::Average;
  op.out(op.to_own_order(pool(op, op.to_channels_first(op.in(0)), pooling)));
}

// ONNX's LpPool takes only a whole p.
void lp_pool(Op& op) {
  Builder& b = op.b;
  const std::string x = op.to_channels_first(op.in(0));
  const float p = op.get<float>("p", 2);
  if (!(p > 0)) op.refuse("p");
  const std::string powers = b.add("Pow", {b.add("Abs", {x}), op.number(p, x)});
  std::string sums = pool(op, powers, Pooling::AverageWithPads);
  sums = op.get<bool>("global_pooling", false)
             ? b.reduce("ReduceSum", powers, axes_from(2, b.rank(x)), true)
             : b.add("Mul", {sums, op.number(static_cast<double>(Window(op, x).kernel.product()), x)});
  op.out(op.to_own_order(b.add("Pow", {sums, op.number(1.0 / p, x)})));
}

void pad_image(Op& op) {
  Builder& b = op.b;
  const std::string x = op.in(0);
  expect_size("the rank of its input", b.rank(x), 4);
  op.only<int64_t>("legacy_pad", 0);
  const Dims pads = spelled(op, "pad", {"_t", "_l", "_b", "_r"});
  if (!pads.empty()) expect_size("the number of pads", pads.rank(), 4);
  expect_range("pads", pads, INT32_MIN);
  Dims all(8, 0);
  const size_t first = op.channels_last() ? 1 : 2;
  for (size_t i = 0; i < pads.size(); ++i) all[i / 2 * 4 + first + i % 2] = pads[i];
  constexpr const char* kModes[] = {"constant", "reflect", "edge"};
  const std::string mode = kModes[op.choice("mode", {kModes[0], kModes[1], kModes[2]})];
  op.ignore({"kernel", "kernels", "kernel_h", "kernel_w"});  // Caffe2 overwrites it with ones.
  op.out(b.add("Pad", {x, b.ints(all), op.number(op.get<float>("value", 0), x)}, {{"mode", mode}}));
}

void plain_conv(Op& op) { op.out(conv(op)); }

constexpr Mapping kWindowsImports[] = {
    {"Conv", plain_conv},
    {"Conv1D", plain_conv},
    {"Conv2D", plain_conv},
    {"Conv3D", plain_conv},
    {"ConvRelu", [](Op& op) { op.out(op.b.add("Relu", {conv(op)})); }},
    {"ConvTranspose", conv_transpose},
    {"MaxPool", max_pool},
    {"MaxPool1D", max_pool},
    {"MaxPool2D", max_pool},
    {"MaxPool3D", max_pool},
    {"AveragePool", average_pool},
    {"AveragePool1D", average_pool},
    {"AveragePool2D", average_pool},
    {"AveragePool3D", average_pool},
    {"LpPool", lp_pool},
    {"PadImage", pad_image},
};

}  // namespace

Mappings window_mappings() { return kWindowsImports; }

}  // namespace lockstep::conversion::caffe2
