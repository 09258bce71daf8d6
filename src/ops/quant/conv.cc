// Convolutions of 8-bit tensors.
#include "ops/nn/window.h"
#include "ops/quant/quantization.h"
#include "simd/integer_conv.h"

namespace lockstep {
namespace {

using simd::Binary;

// One value, or one for each of `count` channels, with `trailing` axes of size 1 after that.
Tensor per_channel(const Tensor& t, int64_t count, int64_t trailing) {
  if (t.size() == 1) return t.reshaped({});
  if (t.shape() != Shape{count})
    fail("a scale or zero point of the weights must have 1 or {} elements, but is {}", count, t.shape());
  Shape shape(trailing + 1, 1);
  shape[0] = count;
  return t.reshaped(shape);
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
      return centred(w, per_channel(zero_point(call, at_.w_zero, w.dtype()), w.dim(0), w.rank() - 1));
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
    const double ratio = scalar_input(call, 1).item<double>() / scalar_input(call, 6).item<double>();
    return {sums, combine(Binary::Mul, per_channel(call.input<double>(4), sums.dim(1), sums.rank() - 2),
                          Tensor::scalar(ratio))};
  }

  IntegerConvolution convolution_;
  ChannelOrder layout_;
};

}  // namespace

void register_quantized_conv(Registry& ops) {
  ops.add<ConvInteger>("ConvInteger");
  ops.add<QLinearConv>("QLinearConv");
  ops.add<QLinearConv>({kMicrosoftDomain, "QLinearConv"});
}

}  // namespace lockstep
