// Convolutions of 8-bit tensors.
#include <algorithm>
#include <vector>

#include "ops/nn/products.h"
#include "ops/nn/window.h"
#include "ops/quant/quantization.h"
#include "simd/integer_conv.h"
#include "simd/quantized_filters.h"

namespace lockstep {
namespace {

using simd::Binary;

// One value, or one for each of `count` channels, with `trailing` axes of size 1 after that.
Tensor along_channels(const Tensor& t, int64_t count, int64_t trailing) {
  if (t.size() == 1) return t.reshaped({});
  if (t.shape() != Shape{count})
    fail("a scale or zero point of the weights must have 1 or {} elements, but is {}", count, t.shape());
  Shape shape(trailing + 1, 1);
  shape[0] = count;
  return t.reshaped(shape);
}

// What QLinearConv multiplies its sums by.
Tensor requantizing_factor(const Call& call, int64_t filters, int64_t trailing) {
  const double ratio = scalar_input(call, 1).item<double>() / scalar_input(call, 6).item<double>();
  return combine(Binary::Mul, along_channels(call.input<double>(4), filters, trailing), Tensor::scalar(ratio));
}

class IntegerConvolution {
 public:
  // Where the operands are among the node's inputs.
  struct Places {
    size_t x_zero, w, w_zero, bias;
  };

  IntegerConvolution(const Node& node, Places places)
      : attributes_(node), group_(node.attr<int64_t>("group", 1)), at_(places) {}

  Tensor sums(const Call& call, const Tensor& x) const {
    const Tensor& w = byte_input(call, at_.w);
    const Window window = attributes_.for_conv(x.shape(), w.shape());
    check_groups(x.shape(), w.shape(), group_);
    const auto centre = [&] {
      return centred(w, along_channels(zero_point(call, at_.w_zero, w.dtype()), w.dim(0), w.rank() - 1));
    };
    const bool zero_is_constant = !call.has_input(at_.w_zero) || call.caches(at_.w_zero);
    const Tensor weights = zero_is_constant ? *call.cached<Tensor>(at_.w, centre) : centre();
    const simd::IntegerConv conv = {.batch = x.dim(0),
                                    .groups = group_,
                                    .channels = w.dim(1),
                                    .filters = w.dim(0) / group_,
                                    .x = x.raw(),
                                    .x_signed = x.dtype() == DType::Int8,
                                    .x_zero = scalar_zero_point(call, at_.x_zero, x.dtype()).item<int32_t>(),
                                    .w = weights.data<int16_t>(),
                                    .bias = call.optional_data<int32_t>(at_.bias, w.dim(0))};
    Tensor y(DType::Int32, image_shape(x.dim(0), w.dim(0), window.output));
    if (y.size() > 0) simd::integer_conv(conv, window, y.data<int32_t>());
    return y;
  }

 private:
  WindowAttributes attributes_;
  int64_t group_;
  Places at_;
};

class ConvInteger : public Lossless {
 public:
  explicit ConvInteger(const Node& node) : convolution_(node, {.x_zero = 2, .w = 1, .w_zero = 3, .bias = SIZE_MAX}) {}

  void run(Call& call) const { call.set(0, convolution_.sums(call, byte_input(call, 0))); }

 private:
  IntegerConvolution convolution_;
};

class QLinearConv {
 public:
  explicit QLinearConv(const Node& node)
      : convolution_(node, {.x_zero = 2, .w = 3, .w_zero = 5, .bias = 8}), layout_(node) {}

  void run(Call& call) const {
    const Tensor zero = scalar_zero_point(call, 7, byte_input(call, 7).dtype());
    call.set(0, layout_.restored(scaled(call).requantized(zero, call.exact())));
  }

  static Role role(size_t /*output*/) { return Role::Quantizes; }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const auto exact = [&call, this] {
      const auto [sums, factor] = scaled(call);
      return Scaled{layout_.restored(sums), layout_.channels_last() ? factor.reshaped({factor.size()}) : factor};
    };
    return requantizing_rule(call, exact, {1, 4, 6}, 7);
  }

 private:
  Scaled scaled(const Call& call) const {
    const Tensor sums = convolution_.sums(call, layout_.channels_first(byte_input(call, 0)));
    return {sums, requantizing_factor(call, sums.dim(1), sums.rank() - 2)};
  }

  IntegerConvolution convolution_;
  ChannelOrder layout_;
};

// What src/engine/fusion makes of a QLinearConv with constant weights, whose inputs it has and whose bytes it gives.
// With `float_bias` it stands for a Conv between quantisers, whose bias is added to the scaled sums.
class QuantizedConv : public Fused {
 public:
  explicit QuantizedConv(const Node& node)
      : attributes_(node),
        group_(node.attr<int64_t>("group", 1)),
        float_bias_(node.attr<bool>("float_bias", false)),
        layout_(node) {}

  void run(Call& call) const {
    const Tensor image = layout_.to_channels_last(byte_input(call, 0));
    const Shape x = channels_first_shape(image.shape());
    const Tensor& w = byte_input(call, 3);
    const Window window = attributes_.for_conv(x, w.shape());
    check_groups(x, w.shape(), group_);
    if (w.size() == 0) fail("the weights {} are empty", w.shape());
    const auto x_zero = scalar_zero_point(call, 2, image.dtype()).item<int32_t>();
    const simd::ConvSizes sizes = {x[0], group_, w.dim(1), w.dim(0) / group_};
    const auto make = [&] { return simd::QuantizedFilters(sizes, window, w.raw(), quantization(call, x_zero)); };
    bool constant = true;
    for (size_t i = 1; i < call.input_count(); ++i) constant &= !call.has_input(i) || call.caches(i);
    const auto filters = constant ? call.cached<simd::QuantizedFilters>(3, make)
                                  : std::make_shared<const simd::QuantizedFilters>(make());
    Tensor y(call.input(7).dtype(), channels_last_shape(x[0], window.output, w.dim(0)));
    if (y.size() > 0) filters->convolve(sizes, window, image.raw(), y.raw());
    call.set(0, layout_.from_channels_last(y));
  }

 private:
  template <class T>
  static std::vector<T> for_each_filter(const Tensor& t, int64_t filters) {
    const Tensor values = along_channels(t, filters, 0).as<T>();
    const T* first = values.data<T>();
    return values.size() == 1 ? std::vector<T>(filters, *first) : std::vector<T>(first, first + filters);
  }

  simd::ConvQuantization quantization(const Call& call, int32_t x_zero) const {
    const Tensor& w = call.input(3);
    const int64_t filters = w.dim(0);
    const Tensor y_zero = scalar_zero_point(call, 7, byte_input(call, 7).dtype());
    const auto* bias = float_bias_ ? nullptr : call.optional_data<int32_t>(8, filters);
    std::vector<float> shifts(filters);
    if (const auto* given = float_bias_ ? call.optional_data<float>(8, filters) : nullptr) {
      const auto scale = scalar_input(call, 6).item<float>();
      std::transform(given, given + filters, shifts.begin(), [scale](float value) { return value / scale; });
    }
    return {.x_signed = call.input(0).dtype() == DType::Int8,
            .w_signed = w.dtype() == DType::Int8,
            .y_signed = y_zero.dtype() == DType::Int8,
            .x_zero = x_zero,
            .y_zero = y_zero.item<int32_t>(),
            .w_zeros = for_each_filter<int32_t>(zero_point(call, 5, w.dtype()), filters),
            .bias = bias != nullptr ? std::vector(bias, bias + filters) : std::vector<int32_t>(filters),
            .factors = for_each_filter<float>(requantizing_factor(call, filters, 0), filters),
            .shifts = std::move(shifts)};
  }

  WindowAttributes attributes_;
  int64_t group_;
  bool float_bias_;
  ChannelOrder layout_;
};

}  // namespace

void register_quantized_conv(Registry& ops) {
  ops.add<ConvInteger>("ConvInteger");
  ops.add<QLinearConv>("QLinearConv");
  ops.add<QLinearConv>({kMicrosoftDomain, "QLinearConv"});
  ops.add<QuantizedConv>({kFusedDomain, "QuantizedConv"});
}

}  // namespace lockstep
