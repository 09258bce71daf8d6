// Convolutions, pools and resizing.

#include <cmath>

#include "convert/mxnet/from_onnx/export.h"

namespace lockstep::conversion::mxnet {
namespace {

Dims with_leading_zeros(const Dims& spatial) {
  Dims all{0, 0};
  all.append(spatial);
  return all;
}

// The attributes that convolutions and pools share. MXNet pads both ends alike.
struct Window {
  enum AutoPad : uint8_t { kExplicit, kValid, kSameUpper, kSameLower };

  Window(Export& c, const Dims& default_kernel) : count(c.rank() - 2) {
    if (count < 1 || count > 3) unsupported("MXNet's windows have one to three axes, not {}", count);
    sizes = c.dims().slice(2);
    kernel = list(c, "kernel_shape", default_kernel, 1);
    stride = list(c, "strides", Dims(count, 1), 1);
    dilation = list(c, "dilations", Dims(count, 1), 1);
    const Dims pads = list(c, "pads", Dims(2 * count, 0), 0);
    begin = pads.slice(0, count);
    end = pads.slice(count);
    automatic = static_cast<AutoPad>(c.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
    if (automatic != kExplicit) begin = end = Dims(count, 0);
  }

  static Dims list(Export& c, std::string_view name, const Dims& fallback, int64_t least) {
    const Dims values = c.get<Dims>(name, fallback);
    const auto valid = [&](int64_t value) { return value >= least && value <= INT32_MAX; };
    if (values.size() != fallback.size() || !std::all_of(values.begin(), values.end(), valid)) c.refuse(name);
    return values;
  }

  int64_t extent(int64_t i) const { return dilation[i] * (kernel[i] - 1) + 1; }
  int64_t size(int64_t i) const {
    if (sizes[i] < 1 || sizes[i] > INT32_MAX) unsupported("its padding needs the size of its input");
    return sizes[i];
  }
  void share(int64_t i, int64_t total) {
    begin[i] = automatic == kSameUpper ? total / 2 : total - total / 2;
    end[i] = total - begin[i];
  }
  void pad_for_same_size() {
    for (int64_t i = 0; automatic >= kSameUpper && i < count; ++i) {
      const int64_t covered = stride[i] == 1 ? 1 : (size(i) - 1) % stride[i] + 1;
      share(i, std::max<int64_t>(extent(i) - covered, 0));
    }
  }

  int64_t count;
  Dims sizes, kernel, stride, dilation, begin, end;
  AutoPad automatic;
};

Dims kernel_of_weights(Export& c) {
  if (c.rank() < 3 || c.rank(1) != c.rank()) fail("its input and its weights must have the same rank, of at least 3");
  return c.dims(1).slice(2);
}

Entry convolve(Export& c, std::string_view op, Entry x, const Window& window, const Dims& pad, int64_t filters,
               std::vector<Setting> settings) {
  if (filters < 1) unsupported("it needs the shape of its weights");
  Entries inputs{x, c.in(1)};
  if (c.node.has_input(2)) inputs.push_back(c.in(2));
  settings.insert(settings.end(), {{"kernel", window.kernel},
                                   {"stride", window.stride},
                                   {"dilate", window.dilation},
                                   {"pad", pad},
                                   {"num_filter", filters},
                                   {"num_group", c.get<int64_t>("group", 1)},
                                   {"no_bias", inputs.size() == 2}});
  return c.add(op, inputs, settings);
}

Entries conv(Export& c) {
  Window window(c, kernel_of_weights(c));
  window.pad_for_same_size();
  const bool even = window.begin == window.end;
  const Entry x =
      even ? c.in() : c.padded(with_leading_zeros(window.begin), with_leading_zeros(window.end), "constant", 0);
  return {convolve(c, "Convolution", x, window, even ? window.begin : Dims(window.count, 0), c.dims(1)[0], {})};
}

Entries conv_transpose(Export& c) {
  Window window(c, kernel_of_weights(c));
  if (window.count == 3 && c.dtype() != DType::Float32)
    unsupported("MXNet transposes a 3-D convolution only in float32");
  Dims extra = Window::list(c, "output_padding", Dims(window.count, 0), 0), pad;
  const bool shaped = c.has("output_shape");
  const Dims target = Window::list(c, "output_shape", Dims(window.count, 1), 1);
  for (int64_t i = 0; i < window.count; ++i) {
    const int64_t beyond =
        extra[i] + window.extent(i) - window.stride[i];  // How much more than size * stride there is.
    if (shaped || window.automatic >= Window::kSameUpper) {
      const int64_t total = shaped ? beyond + window.size(i) * window.stride[i] - target[i] : beyond;
      window.share(i, std::max<int64_t>(total, 0));
      extra[i] -= std::min<int64_t>(total, 0);
    }
    if (extra[i] >= window.stride[i]) unsupported("MXNet adds less than a stride to the end of the output");
    pad.push_back(std::min(window.begin[i], window.end[i]));
  }
  const int64_t filters = checked_mul(c.dims(1)[1], c.get<int64_t>("group", 1));
  Entry y = convolve(c, "Deconvolution", c.in(), window, pad, filters, {{"adj", extra}});
  for (int64_t i = 0; i < window.count; ++i) {
    if (window.begin[i] > pad[i]) y = c.slice(y, i + 2, window.begin[i] - pad[i], {});
    if (window.end[i] > pad[i]) y = c.slice(y, i + 2, 0, pad[i] - window.end[i]);
  }
  return {y};
}

// MXNet's "full" convention keeps a last window that starts in the padding, which ONNX drops.
int64_t window_count(const Window& w, int64_t i, bool ceil, bool drop) {
  const int64_t room = w.size(i) + w.begin[i] + w.end[i] - w.kernel[i];
  if (room < 0) fail("its window is larger than its input");
  const int64_t last = ceil ? ceil_div(room, w.stride[i]) : room / w.stride[i];
  return ceil && drop && last * w.stride[i] >= w.size(i) + w.begin[i] ? last : last + 1;
}

// Turns averages over whole windows into averages over what ONNX counts.
Entry recounted(Export& c, Entry y, const Window& w, int64_t i, int64_t windows, bool counts_pad) {
  constexpr int64_t kLongest = int64_t{1} << 24;
  if (windows > kLongest) unsupported("its output is too large");
  const int64_t low = counts_pad ? -w.begin[i] : 0, high = w.size(i) + (counts_pad ? w.end[i] : 0);
  std::vector<double> factors;
  for (int64_t start = -w.begin[i]; std::ssize(factors) < windows; start += w.stride[i]) {
    const int64_t counted = std::min(start + w.kernel[i], high) - std::max(start, low);
    factors.push_back(static_cast<double>(w.kernel[i]) / static_cast<double>(std::max<int64_t>(counted, 1)));
  }
  if (std::all_of(factors.begin(), factors.end(), [](double factor) { return factor == 1; })) return y;
  Shape shape(w.count - i, 1);
  shape[0] = windows;
  const Tensor weight = Tensor::vector(factors).cast(c.dtype()).reshaped(shape);
  return c.add("broadcast_mul", {y, c.whole.add_weight(c.node.label() + "_recount", weight)});
}

Entries pool(Export& c) {
  Window w(c, Dims(std::max<int64_t>(c.rank() - 2, 0), 0));
  if (w.dilation != Dims(w.count, 1)) c.refuse("dilations");
  c.ignore({"storage_order"});  // It concerns the indices, which MXNet does not give.
  w.pad_for_same_size();
  const bool ceil = c.get<bool>("ceil_mode", false) && w.automatic == Window::kExplicit;
  const bool counts_pad = c.get<bool>("count_include_pad", false);
  std::vector<Setting> settings{{"pool_type", c.variant}, {"kernel", w.kernel}, {"stride", w.stride}};
  if (c.variant == "avg") settings.emplace_back("count_include_pad", counts_pad);
  if (c.variant == "lp") {
    c.only<int64_t>("p", 2);
    settings.emplace_back("p_value", 2);
  }

  bool direct = w.begin == w.end;
  for (int64_t i = 0; ceil && i < w.count; ++i) {
    direct &=
        w.end[i] + w.stride[i] <= w.kernel[i] || window_count(w, i, true, true) == window_count(w, i, true, false);
  }
  if (direct) {
    settings.insert(settings.end(), {{"pad", w.begin}, {"pooling_convention", ceil ? "full" : "valid"}});
    return {c.add("Pooling", {c.in()}, settings)};
  }
  Dims end = w.end;
  for (int64_t i = 0; ceil && i < w.count; ++i) {
    end[i] =
        std::max<int64_t>((window_count(w, i, true, true) - 1) * w.stride[i] + w.kernel[i] - w.size(i) - w.begin[i], 0);
  }
  const double fill = c.variant == "max" ? lowest(c.dtype()) : 0;
  Entry y =
      c.add("Pooling", {c.padded(with_leading_zeros(w.begin), with_leading_zeros(end), "constant", fill)}, settings);
  for (int64_t i = 0; c.variant == "avg" && i < w.count; ++i)
    y = recounted(c, y, w, i, window_count(w, i, ceil, true), counts_pad);
  return {y};
}

Entries global_pool(Export& c) {
  if (c.rank() < 3 || c.rank() > 5) unsupported("MXNet pools one to three axes");
  return {
      c.add("Pooling", {c.in()}, {{"pool_type", c.variant}, {"global_pool", true}, {"kernel", Dims(c.rank() - 2, 1)}})};
}

// How much each axis grows.
std::vector<double> resize_scales(Export& c) {
  const size_t input = c.facts.opset() < 11 ? 1 : 2;
  std::vector<double> scales;
  if (c.has("scales")) {
    for (const float scale : c.get<std::vector<float>>("scales")) scales.push_back(scale);
  } else if (c.node.has_input(3)) {
    // Sizes are often put together from a dynamic batch and constants, and then only the output's type has them.
    const Dims sizes = c.known(3) != nullptr ? c.constant(3).to_dims() : c.facts.dims(c.node.outputs.at(0));
    for (int64_t axis = 0; axis < std::min(sizes.rank(), c.rank()); ++axis) {
      const int64_t from = c.dims()[axis], to = sizes[axis];
      if ((from < 1 || to < 1) && (axis > 0 || from != to))
        unsupported("it needs the sizes of its input and its output");
      scales.push_back(static_cast<double>(to) / static_cast<double>(from));
    }
  } else {
    const Tensor given = c.constant(input).as<double>();
    scales.assign(given.span<double>().begin(), given.span<double>().end());
  }
  const auto valid = [](double scale) { return scale > 0 && scale < 1e6; };
  if (std::ssize(scales) != c.rank() || !std::all_of(scales.begin(), scales.end(), valid)) {
    fail("it needs a positive scale for each axis");
  }
  return scales;
}

Entries resize(Export& c) {
  c.ignore({"cubic_coeff_a", "extrapolation_value", "exclude_outside"});  // These belong to modes that are refused.
  c.only("antialias", false);
  c.only<std::string>("keep_aspect_ratio_policy", "stretch");
  const bool old = c.facts.opset() < 11;
  const auto mode = c.get<std::string>("mode", "nearest");
  const auto transform = c.get<std::string>("coordinate_transformation_mode", old ? "asymmetric" : "half_pixel");
  const auto rounding = c.get<std::string>("nearest_mode", old ? "floor" : "round_prefer_floor");
  const bool centred = transform == "half_pixel" || transform == "pytorch_half_pixel";
  const std::vector<double> scales = resize_scales(c);
  const bool planar = c.rank() == 4 && scales[0] == 1 && scales[1] == 1;
  Entry y = c.in();
  if (mode == "nearest") {
    if (centred ? !rounding.starts_with("round") : transform != "asymmetric" || rounding != "floor") {
      unsupported("MXNet has no nearest neighbours by '{}' and '{}'", transform, rounding);
    }
    for (int64_t axis = 0; axis < c.rank(); ++axis) {
      const auto factor = static_cast<int64_t>(scales[axis]);
      if (scales[axis] != std::floor(scales[axis])) unsupported("MXNet repeats pixels only a whole number of times");
      if (planar && axis == 2 && scales[2] == scales[3] && is_float(c.dtype())) {
        return {c.add("UpSampling", {y}, {{"scale", factor}, {"sample_type", "nearest"}, {"num_args", 1}})};
      }
      if (factor > 1) y = c.add("repeat", {y}, {{"repeats", factor}, {"axis", axis}});
    }
    return {y};
  }
  if (mode != "linear" || !planar) unsupported("MXNet interpolates only linearly, and along the last two of four axes");
  if (!is_float(c.dtype())) unsupported("MXNet interpolates only floats, not {}", c.dtype());
  if (!centred && transform != "align_corners") c.refuse("coordinate_transformation_mode");
  std::vector<Setting> settings{{"align_corners", !centred}};
  for (const int64_t axis : {2, 3}) {
    const double size = scales[axis] * static_cast<double>(c.dims()[axis]);
    if (c.dims()[axis] < 0 && scales[axis] == std::floor(scales[axis])) {
      settings.emplace_back(axis == 2 ? "scale_height" : "scale_width", scales[axis]);
    } else if (size > 1.5 && size < INT32_MAX && std::abs(size - std::round(size)) < 1e-9 * size) {
      settings.emplace_back(axis == 2 ? "height" : "width", static_cast<int64_t>(std::round(size)));
    } else {
      unsupported("MXNet takes its scale from the sizes, so that of the output must be whole, known and more than 1");
    }
  }
  return {c.add("_contrib_BilinearResize2D", {y}, settings)};
}

Entries roi_pool(Export& c) {
  return {c.add("ROIPooling", {c.in(0), c.in(1)},
                {{"pooled_size", c.get<Dims>("pooled_shape")}, {"spatial_scale", c.get<double>("spatial_scale", 1)}})};
}

constexpr ExportMapping kWindowsExports[] = {
    {"Conv", conv, "", 0, ExportMapping::kHalves},
    {"ConvTranspose", conv_transpose, "", 0, ExportMapping::kHalves},
    {"MaxPool", pool, "max", 0, ExportMapping::kHalvesAndBytes},
    {"AveragePool", pool, "avg", 0, ExportMapping::kHalves},
    {"LpPool", pool, "lp", 0, ExportMapping::kHalves},
    {"GlobalMaxPool", global_pool, "max"},
    {"GlobalAveragePool", global_pool, "avg", 0, ExportMapping::kHalves},
    {"Resize Upsample", resize, "", ExportMapping::kAfterFirst},
    {"MaxRoiPool", roi_pool},
};

}  // namespace

std::span<const ExportMapping> window_exports() { return kWindowsExports; }

}  // namespace lockstep::conversion::mxnet
