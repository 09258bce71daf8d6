#include "ops/nn/window.h"

#include <algorithm>

#include "core/error.h"

namespace lockstep {
namespace {

// Keeps every coordinate, and every product of two of these, inside 64 bits.
constexpr int64_t kLargestEntry = (int64_t{1} << 31) - 1;

}  // namespace

void check_entries(const char* name, const Dims& values, int64_t least) {
  for (const int64_t value : values) {
    if (value < least || value > kLargestEntry)
      fail("{} must be from {} to {}, but is {}", name, least, kLargestEntry, values);
  }
}

Dims entries_or(const char* name, const Dims& given, size_t count, int64_t fallback) {
  if (given.empty()) return Dims(count, fallback);
  if (given.size() != count) fail("{} must have {} entries, but is {}", name, count, given);
  return given;
}

WindowAttributes::WindowAttributes(const Node& node)
    : kernel_shape(node.attr<Dims>("kernel_shape", {})),
      strides(node.attr<Dims>("strides", {})),
      dilations(node.attr<Dims>("dilations", {})),
      pads(node.attr<Dims>("pads", {})),
      ceil_mode(node.attr<bool>("ceil_mode", false)) {
  // Some exporters write the empty string for NOTSET.
  if (!node.attr<std::string>("auto_pad", "").empty()) {
    auto_pad = node.choice<AutoPad>("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  }
  check_entries("kernel_shape", kernel_shape, 1);
  check_entries("strides", strides, 1);
  check_entries("dilations", dilations, 1);
  check_entries("pads", pads, 0);
}

Window WindowAttributes::for_pool(const Shape& x) const {
  if (kernel_shape.empty()) fail("kernel_shape is missing");
  if (x.size() != kernel_shape.size() + 2) {
    fail("with kernel_shape {} the input must have rank {}, but has the shape {}", kernel_shape,
         kernel_shape.size() + 2, x);
  }
  return over(x.slice(2), kernel_shape);
}

Dims WindowAttributes::kernel_of(const Shape& x, const Shape& w) const {
  if (x.rank() < 3) fail("the input must have at least rank 3, but has the shape {}", x);
  if (w.rank() != x.rank()) fail("the input {} and the weights {} differ in rank", x, w);
  Dims kernel = w.slice(2);
  if (!kernel_shape.empty() && kernel_shape != kernel)
    fail("kernel_shape is {}, but the weights are {}", kernel_shape, w);
  return kernel;
}

Window WindowAttributes::for_conv(const Shape& x, const Shape& w) const {
  const Dims kernel = kernel_of(x, w);
  return over(x.slice(2), kernel);
}

Window WindowAttributes::unsized(const Dims& input, const Dims& kernel) const {
  const size_t rank = input.size();
  if (kernel.size() != rank) fail("the kernel {} and the image {} differ in rank", kernel, input);
  check_entries("the kernel's shape", kernel, 1);
  check_entries("the image's shape", input, 0);
  Window window = {input,
                   {},
                   kernel,
                   entries_or("strides", strides, rank, 1),
                   entries_or("dilations", dilations, rank, 1),
                   Dims(rank),
                   Dims(rank)};
  if (auto_pad == AutoPad::NotSet && !pads.empty()) {
    if (pads.size() != 2 * rank) fail("pads must have {} entries, but is {}", 2 * rank, pads);
    window.pads_begin = pads.slice(0, rank);
    window.pads_end = pads.slice(rank);
  }
  return window;
}

Window WindowAttributes::over(const Dims& input, const Dims& kernel) const {
  Window window = unsized(input, kernel);
  for (size_t i = 0; i < input.size(); ++i) {
    const int64_t stride = window.strides[i];
    const int64_t extent = (kernel[i] - 1) * window.dilations[i] + 1;
    if (auto_pad == AutoPad::SameUpper || auto_pad == AutoPad::SameLower) {
      window.output.push_back(ceil_div(input[i], stride));
      const int64_t total = std::max<int64_t>((window.output[i] - 1) * stride + extent - input[i], 0);
      window.pads_begin[i] = auto_pad == AutoPad::SameUpper ? total / 2 : total - total / 2;
      window.pads_end[i] = total - window.pads_begin[i];
      continue;
    }
    const int64_t room = input[i] + window.pads_begin[i] + window.pads_end[i] - extent;
    // For VALID the specification's two formulas are one and the same.
    const bool ceil = ceil_mode && auto_pad == AutoPad::NotSet;
    int64_t size = (ceil ? ceil_div(room, stride) : -ceil_div(-room, stride)) + 1;
    if (size < 0) {
      fail("the kernel {} with the dilations {} is larger than the padded image {}", kernel, window.dilations, input);
    }
    // A window that would start in the padding at the end is dropped.
    if (ceil && size > 0 && (size - 1) * stride >= input[i] + window.pads_begin[i]) --size;
    window.output.push_back(size);
  }
  return window;
}

template <class T>
Tensor average_scales(const Window& window, bool counts_pads) {
  Tensor scales(dtype_of<T>(), window.output);
  T* values = scales.data<T>();
  values[0] = 1;
  int64_t done = 1;
  for (size_t axis = window.rank(); axis-- > 0; done *= window.output[axis]) {
    const int64_t low = counts_pads ? -window.pads_begin[axis] : 0;
    const int64_t high = window.input[axis] + (counts_pads ? window.pads_end[axis] : 0);
    for (int64_t o = window.output[axis]; o-- > 0;) {
      const auto count = static_cast<T>(window.taps_within(axis, o, low, high).size());
      for (int64_t i = 0; i < done; ++i) values[o * done + i] = values[i] * count;
    }
  }
  for (T& value : scales.span<T>()) value = 1 / value;
  return scales;
}
template Tensor average_scales<float>(const Window&, bool);
template Tensor average_scales<double>(const Window&, bool);

Shape image_shape(int64_t batch, int64_t channels, const Dims& spatial) {
  Shape shape = {batch, channels};
  shape.append(spatial);
  return shape;
}

Shape channels_first_shape(Shape shape) {
  if (shape.rank() < 3) fail("the input must have at least rank 3, but has the shape {}", shape);
  shape.insert(1, shape.back());
  shape.pop_back();
  return shape;
}

Shape channels_last_shape(int64_t batch, Dims spatial, int64_t channels) {
  spatial.insert(0, batch);
  spatial.push_back(channels);
  return spatial;
}

void check_groups(const Shape& x, const Shape& w, int64_t group) {
  if (group < 1 || x[1] % group != 0 || x[1] / group != w[1]) {
    fail("the input {} has {} channels, but the weights {} have {} in each of {} groups", x, x[1], w, w[1], group);
  }
  if (w[0] % group != 0) fail("the weights {} have {} filters, which is no multiple of the {} groups", w, w[0], group);
}

}  // namespace lockstep
