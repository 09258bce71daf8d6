// Convolutions, pools and resizing.

#include <utility>

#include "convert/mxnet/to_onnx/import.h"

namespace lockstep::conversion::mxnet {
namespace {

// A setting with an entry for each spatial axis. Old releases wrote two entries of the default, whatever the rank.
Dims per_axis(Import& c, std::string_view name, int64_t count, int64_t least) {
  const Dims values = c.settings.tuple(name);
  if (std::all_of(values.begin(), values.end(), [&](int64_t v) { return v == least; })) return Dims(count, least);
  if (values.rank() != count || *std::min_element(values.begin(), values.end()) < least) {
    fail("{}={} must have {} entries of at least {}", name, values, count, least);
  }
  return values;
}

Dims joined(Dims first, const Dims& second) {
  first.append(second);
  return first;
}

struct Window {
  explicit Window(Import& c) : count(c.rank() - 2) {
    if (count < 1 || c.settings.tuple("kernel").rank() != count) {
      fail("the kernel {} does not suit an input of {}", c.settings.tuple("kernel"), describe(c.b.type(c.in())));
    }
    kernel = per_axis(c, "kernel", count, 1);
    stride = per_axis(c, "stride", count, 1);
    pad = per_axis(c, "pad", count, 0);
  }

  std::vector<Attribute> attributes(const Dims& begin, const Dims& end) const {
    return {{"kernel_shape", kernel}, {"strides", stride}, {"pads", joined(begin, end)}};
  }

  int64_t count;
  Dims kernel, stride, pad;
};

int64_t channel_axis(Import& c) {
  const auto layout = c.settings.choice("layout", {"NCHW", "NCW", "NCDHW", "NWC", "NHWC", "NDHWC"});
  return layout.ends_with('C') ? c.rank() - 1 : 1;
}

void require_room(int64_t size, int64_t pad, int64_t extent) {
  if (size >= 0 && size < extent - 2 * pad)
    fail("a window of {} does not fit a size of {}, padded by {}", extent, size, pad);
}

// Output padding adds to the end of each axis. target_shape, if there is one, decides both that and the padding.
Dims output_padding(Import& c, const std::string& x, Window& window, const Dims& dilation) {
  Dims extra = per_axis(c, "adj", window.count, 0);
  const Dims target = per_axis(c, "target_shape", window.count, 0);
  if (target == Dims(window.count, 0)) return extra;
  for (int64_t i = 0; i < window.count; ++i) {
    const int64_t size = c.b.dim(x, i + 2);
    if (size < 1) unsupported("target_shape needs the size of the input");
    const int64_t whole =
        checked_add(checked_mul(window.stride[i], size - 1), dilation[i] * (window.kernel[i] - 1) + 1);
    if (whole < target[i]) fail("the target_shape {} is too large for {}", target, describe(c.b.type(x)));
    extra[i] = (whole - target[i]) % 2;
    window.pad[i] = (whole - target[i]) / 2 + extra[i];
  }
  return extra;
}

Outputs convolution(Import& c) {
  const bool transposed = c.variant == "ConvTranspose";
  Window window(c);
  const Dims dilation = per_axis(c, "dilate", window.count, 1);
  const int64_t filters = c.settings.integer("num_filter"), groups = c.settings.integer("num_group", 1);
  const int64_t axis = channel_axis(c), channels = c.b.dim(c.in(), axis);
  if (groups < 1 || filters < 1 || filters % groups != 0 || (channels > 0 && channels % groups != 0)) {
    fail("{} channels and {} filters make no {} groups", channels, filters, groups);
  }
  Dims shape = joined({transposed ? channels : filters}, window.kernel), order = axes_from(0, c.rank());
  shape.insert(axis, transposed ? filters / groups : channels < 0 ? -1 : channels / groups);
  order.erase(axis);
  order.insert(1, axis);
  Names inputs{"", c.b.transpose(c.shaped(1, shape), order)};
  if (!c.settings.flag("no_bias", transposed)) inputs.push_back(c.shaped(2, {filters}));

  return c.with_axis_at(c.in(), axis, 1, [&](const std::string& x) {
    inputs[0] = x;
    Dims extra = transposed ? output_padding(c, x, window, dilation) : Dims(window.count, 0);
    Dims end = window.pad;
    for (int64_t i = 0; i < window.count; ++i) {
      if (!transposed) require_room(c.b.dim(x, i + 2), window.pad[i], dilation[i] * (window.kernel[i] - 1) + 1);
      if (extra[i] < window.stride[i]) continue;
      // ONNX allows only less than a stride, but cutting less off the end does the same.
      if (extra[i] > end[i]) fail("adj={} must be less than the stride", extra);
      end[i] -= std::exchange(extra[i], 0);
    }
    std::vector<Attribute> attributes = window.attributes(window.pad, end);
    attributes.insert(attributes.end(), {{"dilations", dilation}, {"group", groups}});
    if (transposed) attributes.emplace_back("output_padding", extra);
    return c.b.add(std::string(c.variant), inputs, std::move(attributes));
  });
}

// The inputs are the data, the offsets, the mask, the weights and the bias.
Outputs deformable_convolution(Import& c) {
  if (c.b.opset() < 19) unsupported("ONNX has DeformConv from opset 19 on: convert with --opset 19");
  c.settings.ignore({"im2col_step"});
  c.settings.choice("layout", {"NCHW"});
  const Window window(c);
  const int64_t filters = c.settings.integer("num_filter"), groups = c.settings.integer("num_group", 1);
  const int64_t channels = c.b.dim(c.in(), 1), offset_groups = c.settings.integer("num_deformable_group", 1);
  if (groups < 1 || offset_groups < 1 || filters % groups != 0 || (channels > 0 && channels % groups != 0)) {
    fail("{} channels and {} filters make no {} groups", channels, filters, groups);
  }
  const std::string& weights = c.shaped(3, joined({filters, channels < 0 ? -1 : channels / groups}, window.kernel));
  const int64_t taps = checked_mul(offset_groups, window.kernel.product());
  const Names inputs{c.in(), weights, c.shaped(1, {-1, checked_mul(taps, 2), -1, -1}),
                     c.settings.flag("no_bias") ? "" : c.shaped(4, {filters}), c.shaped(2, {-1, taps, -1, -1})};
  std::vector<Attribute> attributes = window.attributes(window.pad, window.pad);
  attributes.insert(
      attributes.end(),
      {{"dilations", per_axis(c, "dilate", window.count, 1)}, {"group", groups}, {"offset_group", offset_groups}});
  return c.b.add("DeformConv", inputs, std::move(attributes));
}

class Pool {
 public:
  Pool(Import& c, std::string x, std::string_view type)
      : c_(c), x_(std::move(x)), type_(type), window_(c), overhang_(window_.count, 0) {
    convention_ = c.settings.choice("pooling_convention", {"valid", "full", "same"});
    if (convention_ == "same" && (window_.count != 1 || window_.pad[0] != 0)) c.settings.refuse("pooling_convention");
    for (int64_t i = 0; i < window_.count; ++i) {
      const int64_t size = c.b.dim(x_, i + 2), k = window_.kernel[i], s = window_.stride[i], p = window_.pad[i];
      if (convention_ != "same") require_room(size, p, k);
      // Rounding down after this much more padding is rounding up, at any size.
      if (convention_ == "full") overhang_[i] = size < 0 ? s - 1 : (s - checked_add(size, 2 * p - k) % s) % s;
      if (convention_ == "same") overhang_[i] = k - 1;
      end_.push_back(p + overhang_[i]);
    }
  }

  std::string build() {
    const bool overhangs = overhang_ != Dims(window_.count, 0), padded = window_.pad != Dims(window_.count, 0);
    const bool counts_pad = c_.settings.flag("count_include_pad", true) && padded;
    if (type_ == "max" || (type_ == "avg" && !counts_pad)) {
      const std::string op = type_ == "max" ? "MaxPool" : "AveragePool";
      if (!overhangs || convention_ != "full" || !last_window_starts_inside()) return pool(op, false);
      std::vector<Attribute> attributes = window_.attributes(window_.pad, window_.pad);
      attributes.emplace_back("ceil_mode", 1);
      return c_.b.add(op, {x_}, std::move(attributes));
    }
    if (type_ == "lp") return pool("LpPool", true);
    std::string y = pool("AveragePool", true);
    if (type_ == "sum") return c_.op("Mul", y, static_cast<double>(window_.kernel.product()));
    for (int64_t i = 0; i < window_.count; ++i) {
      if (overhang_[i] > 0) y = without_overhang(y, i);
    }
    return y;
  }

 private:
  // Only then does ceil_mode mean the same at every opset and in every runtime.
  bool last_window_starts_inside() const {
    for (int64_t i = 0; i < window_.count; ++i) {
      if (window_.pad[i] + window_.stride[i] > window_.kernel[i]) return false;
    }
    return true;
  }

  std::string pool(const std::string& op, bool zeros) {
    std::string x = x_;
    Dims begin = window_.pad, end = end_;
    // A window that may lie wholly in the padding is more than runtimes accept.
    if (!std::equal(end.begin(), end.end(), window_.kernel.begin(), std::less<>())) {
      if (op == "AveragePool" && !zeros) unsupported("a window lies outside the input, so its average is undefined");
      const Dims pads = joined(joined({0, 0}, begin), joined({0, 0}, end));
      x = c_.b.add("Pad", {x, c_.b.ints(pads), c_.scalar(zeros ? 0 : lowest(c_.dtype()))});
      begin = end = Dims(window_.count, 0);
    }
    std::vector<Attribute> attributes = window_.attributes(begin, end);
    if (op == "AveragePool") attributes.emplace_back("count_include_pad", zeros ? 1 : 0);
    return c_.b.add(op, {x}, std::move(attributes));
  }

  // The padding counts towards an average, but what hangs over it does not.
  std::string without_overhang(const std::string& y, int64_t i) {
    const int64_t k = window_.kernel[i];
    const auto number = [&](int64_t value) { return c_.b.scalar(static_cast<double>(value), DType::Int64); };
    const std::string size = c_.op("Add", c_.b.sizes(x_, i + 2, i + 3), number(2 * window_.pad[i]));
    const std::string left = c_.op("Sub", size, c_.op("Mul", c_.positions(y, i + 2), number(window_.stride[i])));
    const std::string counted = c_.b.cast(c_.op("Min", left, number(k)), c_.dtype());
    return c_.op("Mul", y, c_.op("Div", c_.scalar(static_cast<double>(k)), counted));
  }

  Import& c_;
  std::string x_;
  std::string_view type_, convention_;
  Window window_;
  Dims overhang_, end_;
};

Outputs pooling(Import& c) {
  std::string_view type = c.settings.choice("pool_type", {"max", "avg", "sum", "lp"});
  const int64_t power = c.settings.integer("p_value", 0);
  if (type == "lp" && power == 1) type = "sum";  // MXNet takes no absolute values.
  if (type == "lp" && power != 2) c.settings.refuse("p_value");
  c.settings.ignore({"count_include_pad"});
  return c.with_axis_at(c.in(), channel_axis(c), 1, [&](const std::string& x) {
    if (!c.settings.flag("global_pool")) return Pool(c, x, type).build();
    c.settings.ignore({"kernel", "stride", "pad", "pooling_convention"});
    if (c.rank() < 3) fail("{} has no spatial axis", describe(c.b.type(x)));
    if (type == "max" || type == "avg") return c.op(type == "max" ? "GlobalMaxPool" : "GlobalAveragePool", x);
    return c.b.reduce(type == "sum" ? "ReduceSum" : "ReduceL2", x, axes_from(2, c.rank()), true);
  });
}

const std::string& image(Import& c, size_t i = 0) { return c.shaped(i, {-1, -1, -1, -1}); }

int64_t known_size(Import& c, const std::string& x, int64_t axis) {
  const int64_t size = c.b.dim(x, axis);
  if (size < 1) unsupported("it needs the height and the width of {}", describe(c.b.type(x)));
  return size;
}

Outputs upsampling(Import& c) {
  const int64_t scale = c.settings.integer("scale"), filters = c.settings.integer("num_filter", 0);
  const bool sum = c.settings.choice("multi_input_mode", {"concat", "sum"}) == "sum";
  if (scale < 1) fail("the scale must be positive, not {}", scale);
  if (c.settings.choice("sample_type", {"nearest", "bilinear"}) == "bilinear") {
    const int64_t k = 2 * scale - scale % 2, channels = filters > 0 ? filters : c.b.dim(image(c), 1);
    return c.b.add(
        "ConvTranspose", {c.shaped(0, {-1, channels, -1, -1}), c.shaped(1, {channels, 1, k, k})},
        {{"kernel_shape", Dims(2, k)}, {"strides", Dims(2, scale)}, {"pads", Dims(4, scale / 2)}, {"group", channels}});
  }
  Names parts;
  for (size_t i = 0; i == 0 || i < c.inputs.size(); ++i) {
    // Each input grows to the size that the first one reaches.
    const int64_t factor =
        i == 0 ? scale : checked_mul(known_size(c, c.in(), 2), scale) / known_size(c, image(c, i), 2);
    const auto f = static_cast<float>(factor);
    parts.push_back(c.b.add(
        "Resize", {image(c, i), "", c.b.constant(Tensor::of<float>({4}, {1, 1, f, f}))},
        {{"coordinate_transformation_mode", std::string("asymmetric")}, {"nearest_mode", std::string("floor")}}));
  }
  if (parts.size() == 1) return parts[0];
  return sum ? c.b.add("Sum", parts) : c.b.add("Concat", parts, {{"axis", 1}});
}

int64_t resized(Import& c, std::string_view mode, int64_t axis) {
  const char* scale_name = axis == 2 ? "scale_height" : "scale_width";
  const int64_t stated = c.settings.integer(axis == 2 ? "height" : "width", 1);
  const bool scaled = c.settings.has(scale_name);
  if (mode == "size" && !scaled) return stated;
  const int64_t size = known_size(c, c.in(), axis);
  if (mode.starts_with("to_")) {
    const bool fits = (size % 2 == 0) == mode.starts_with("to_even");
    return fits ? size : checked_add(size, mode.ends_with("up") ? 1 : -1);
  }
  const int64_t odd = mode == "odd_scale" ? size % 2 : 0;
  const float product = static_cast<float>(c.settings.number(scale_name)) * static_cast<float>(size - odd);
  if (!(product >= 0 && product < 1e9F)) c.settings.refuse(scale_name);
  return static_cast<int64_t>(product) + odd;
}

Outputs bilinear_resize(Import& c) {
  const auto mode = c.settings.choice(
      "mode", {"size", "like", "odd_scale", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"});
  Dims shape = c.b.dims(image(c));
  for (const int64_t axis : {2, 3}) {
    shape[axis] = mode == "like" ? c.b.dim(image(c, 1), axis) : resized(c, mode, axis);
    if (mode != "like" && shape[axis] < 1) fail("the output would have the size {}", shape[axis]);
  }
  c.settings.ignore({"height", "width", "scale_height", "scale_width"});
  const std::string plane = mode == "like" ? c.b.sizes(c.in(1), 2, 4) : c.b.ints(shape.slice(2));
  const std::string sizes = c.b.add("Concat", {c.b.sizes(c.in(), 0, 2), plane}, {{"axis", 0}});
  const std::string transform = c.settings.flag("align_corners", true) ? "align_corners" : "half_pixel";
  const std::string y = c.b.add("Resize", {c.in(), "", "", sizes},
                                {{"mode", std::string("linear")}, {"coordinate_transformation_mode", transform}});
  Type type = c.b.type(c.in());
  for (const int64_t axis : {2, 3}) (*type.shape)[axis] = {shape[axis], ""};
  c.b.declare(y, std::move(type));
  return y;
}

// Row i averages the positions from floor(i * from / to) up to ceil((i + 1) * from / to).
Tensor averaging_matrix(int64_t from, int64_t to) {
  constexpr int64_t kLargest = int64_t{1} << 24;
  if (checked_mul(from, to) > kLargest) unsupported("pooling {} positions into {} takes too large a matrix", from, to);
  Tensor matrix = Tensor::zeros(DType::Float64, {to, from});
  for (int64_t i = 0; i < to; ++i) {
    const int64_t first = i * from / to, count = ceil_div((i + 1) * from, to) - first;
    std::fill_n(matrix.data<double>() + i * from + first, count, 1.0 / static_cast<double>(count));
  }
  return matrix;
}

Outputs adaptive_pooling(Import& c) {
  Dims size = c.settings.tuple("output_size");
  if (size.size() < 2) size = Dims(2, size.empty() ? 1 : size[0]);
  if (size.size() != 2 || size[0] < 1 || size[1] < 1) c.settings.refuse("output_size");
  if (size == Dims{1, 1}) return c.op("GlobalAveragePool", image(c));
  const int64_t height = known_size(c, image(c), 2), width = known_size(c, c.in(), 3);
  if (height % size[0] == 0 && width % size[1] == 0) {
    const Dims kernel{height / size[0], width / size[1]};
    return c.b.add("AveragePool", {c.in()}, {{"kernel_shape", kernel}, {"strides", kernel}});
  }
  const std::string rows = c.op("MatMul", c.b.constant(averaging_matrix(height, size[0]).cast(c.dtype())), c.in());
  return c.op("MatMul", rows, c.b.transpose(c.b.constant(averaging_matrix(width, size[1]).cast(c.dtype())), {1, 0}));
}

Outputs crop(Import& c) {
  const Dims stated = per_axis(c, "h_w", 2, 0), offset = per_axis(c, "offset", 2, 0);
  const bool centred = c.settings.flag("center_crop"), like = c.inputs.size() > 1;
  const std::string size = like ? c.b.sizes(image(c, 1), 2, 4) : c.b.ints(stated);
  const std::string start = centred ? c.op("Div", c.op("Sub", c.b.sizes(image(c), 2, 4), size), 2.0) : c.b.ints(offset);
  Type type = c.b.type(image(c));
  for (const int64_t i : {0, 1}) {
    const int64_t from = c.b.dim(c.in(), i + 2), to = like ? c.b.dim(c.in(1), i + 2) : stated[i];
    if (to == 0 || (from >= 0 && to > from - (centred ? 0 : offset[i]))) fail("{} cannot be cropped to {}", from, to);
    (*type.shape)[i + 2] = {to, ""};
  }
  const std::string y = c.b.add("Slice", {c.in(), start, c.op("Add", start, size), c.b.ints({2, 3})});
  c.b.declare(y, std::move(type));
  return y;
}

std::string pool_regions(Import& c, const std::string& rois) {
  const Dims size = per_axis(c, "pooled_size", 2, 1);
  const auto scale = static_cast<float>(c.settings.number("spatial_scale"));
  if (c.variant == "MaxRoiPool") {
    return c.b.add("MaxRoiPool", {image(c), rois}, {{"pooled_shape", size}, {"spatial_scale", scale}});
  }
  if (c.settings.flag("position_sensitive")) c.settings.refuse("position_sensitive");
  std::vector<Attribute> attributes{{"output_height", size[0]},
                                    {"output_width", size[1]},
                                    {"spatial_scale", scale},
                                    {"sampling_ratio", std::max<int64_t>(c.settings.integer("sample_ratio", -1), 0)}};
  if (c.settings.flag("aligned")) {
    if (c.b.opset() < 16) unsupported("aligned=True needs opset 16");
    attributes.emplace_back("coordinate_transformation_mode", std::string("half_pixel"));
  }
  const std::string images = c.b.cast(c.b.squeeze(c.b.slice(rois, 1, 0, 1), {1}), DType::Int64);
  return c.b.add("RoiAlign", {image(c), c.b.slice(rois, 1, 1, 5), images}, std::move(attributes));
}

// A region that names no image gives zeros, where ONNX has an error. Feature pyramids switch regions off in this way.
Outputs roi_pooling(Import& c) {
  const std::string& rois = c.shaped(1, {-1, 5});
  const std::string ids = c.b.slice(rois, 1, 0, 1), images = c.b.cast(c.b.sizes(image(c), 0, 1), c.b.dtype(rois));
  const std::string above = c.op("Greater", ids, -1.0), named = c.op("And", above, c.op("Less", ids, images));
  const std::string y = pool_regions(c, c.b.add("Where", {named, rois, c.b.scalar(0, c.b.dtype(rois))}));
  return c.b.add("Where", {c.b.unsqueeze(named, {2, 3}), y, c.scalar(0)});
}

constexpr ImportMapping kWindowsImports[] = {
    {"Convolution Convolution_v1 _npx_convolution", convolution, 3, "Conv", ImportMapping::kWeights},
    {"Deconvolution _npx_deconvolution", convolution, 3, "ConvTranspose", ImportMapping::kWeights},
    {"_contrib_ModulatedDeformableConvolution", deformable_convolution, 5},
    {"Pooling Pooling_v1 _npx_pooling", pooling},
    {"UpSampling", upsampling, ImportMapping::kAny},
    {"_contrib_BilinearResize2D", bilinear_resize, 2},
    {"_contrib_AdaptiveAvgPooling2D", adaptive_pooling},
    {"Crop", crop, ImportMapping::kAny},
    {"ROIPooling _npx_roi_pooling", roi_pooling, 2, "MaxRoiPool"},
    {"_contrib_ROIAlign", roi_pooling, 2, "RoiAlign"},
};

}  // namespace

std::span<const ImportMapping> window_imports() { return kWindowsImports; }

}  // namespace lockstep::conversion::mxnet
