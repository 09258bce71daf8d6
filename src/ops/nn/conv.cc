// Conv, ConvTranspose and CausalConvWithState, and the fused forms of Conv.

#include "simd/conv.h"

#include <algorithm>
#include <cmath>

#include "ops/lazy.h"
#include "ops/nn/fast_convolution.h"
#include "ops/nn/products.h"
#include "ops/nn/window.h"
#include "ops/readings.h"

namespace lockstep {
namespace {

// An element of an image [N, C, ...].
struct Place {
  Place(int64_t element, const Shape& shape) : pixel(unravel(element, shape)), image(pixel[0]), channel(pixel[1]) {
    pixel = pixel.slice(2);
  }
  Dims pixel;
  int64_t image;
  int64_t channel;
};

// Y = activation(X * W + B + residual). Only the fused forms have the residual, as input 3.
class Conv {
 public:
  explicit Conv(const Node& node)
      : attributes_(node), group_(node.attr<int64_t>("group", 1)), activation_(fused_activation(node)) {}

  template <class T>
  void run(Call& call) const {
    expect_own_type(call, {1, 2, 3});
    const Shape& x = call.shape(0);
    const Shape& w = call.shape(1);
    const Window window = attributes_.for_conv(x, w);
    check_groups(x, w, group_);
    const Shape shape = image_shape(x[0], w[0], window.output);
    const simd::ConvEpilogue<T> epilogue = conv_epilogue<T>(call, shape, activation_);
    simd::convolve({x[0], group_, w[1], w[0] / group_}, window, operand<T>(call, 0, x.product(2)),
                   operand<T>(call, 1, w.product(1)), epilogue, call.output<T>(0, shape), on_input_);
    if (epilogue.residual == nullptr) add_residual<T>(call, activation_);
  }

  Role role(size_t /*output*/) const {
    return activation_.function == simd::Function::Identity ? Role::Multiplies : Role::Computes;
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const Window window = attributes_.for_conv(call.shape(0), call.shape(1));
    const auto list = [this, &call, window](int64_t element, std::vector<double>& terms) {
      const Shape& w = call.shape(1);
      const Shape sums = image_shape(call.shape(0)[0], w[0], window.output);
      const Shape& result = call.result(0).shape();
      const Dims position = unravel(element, result);
      const Place place(dot(position, broadcast_strides(sums, result)), sums);
      const int64_t taps = w.product(2);
      const int64_t plane = window.input.product();
      const int64_t first = (place.image * group_ + place.channel / (w[0] / group_)) * w[1];
      std::vector<int64_t> sources;
      Dims tap(window.rank());
      for (int64_t t = 0; t < taps; ++t, advance(tap, window.kernel))
        sources.push_back(window.source(place.pixel, tap));
      const Elements x(call, 0);
      const Elements weights(call, 1);
      for (int64_t c = 0; c < w[1]; ++c) {
        for (int64_t t = 0; t < taps; ++t) {
          const double value = sources[t] < 0 ? 0 : x[(first + c) * plane + sources[t]];
          terms.push_back(value * weights[(place.channel * w[1] + c) * taps + t]);
        }
      }
      if (call.has_input(2)) terms.push_back(Elements(call, 2)[place.channel]);
      if (call.has_input(3))
        terms.push_back(Elements(call, 3)[dot(position, broadcast_strides(call.shape(3), result))]);
    };
    const auto magnitudes = [this, &call](int power) {
      Conv plain = *this;
      plain.activation_ = {};
      plain.on_input_ = {power == 1 ? simd::Function::Abs : simd::Function::Square};
      return magnitudes_with(plain, call, {0, 1, 2, 3}, power, true);
    };
    return or_fast_convolution(activated(Rule::sum(list).with_magnitudes(magnitudes), activation_, call.type()), call,
                               window, group_);
  }

 private:
  WindowAttributes attributes_;
  int64_t group_;
  simd::Unary activation_;
  simd::Unary on_input_;  // For the magnitudes, which then need no copy of a large image.
};

class ConvTranspose {
 public:
  explicit ConvTranspose(const Node& node)
      : attributes_(node),
        group_(node.attr<int64_t>("group", 1)),
        output_padding_(node.attr<Dims>("output_padding", {})),
        output_shape_(node.attr<Dims>("output_shape", {})),
        oldest_(node.version < 11) {
    check_entries("output_padding", output_padding_, 0);
    check_entries("output_shape", output_shape_, 0);
  }

  template <class T>
  void run(Call& call) const {
    expect_own_type(call, {1, 2});
    const Shape& x = call.shape(0);
    const Shape& w = call.shape(1);
    const Window window = window_of(x, w);
    if (group_ < 1 || x[1] != w[0] || x[1] % group_ != 0) {
      fail("the input {} and the weights {} do not fit {} groups", x, w, group_);
    }
    const int64_t filters = checked_mul(w[1], group_);
    const T* bias = call.optional_data<T>(2, filters);
    simd::convolve_transposed({x[0], group_, x[1] / group_, w[1]}, window, call.data<T>(0),
                              operand<T>(call, 1, w.product(1)), bias,
                              call.output<T>(0, image_shape(x[0], filters, window.input)));
  }

  static Role role(size_t /*output*/) { return Role::Multiplies; }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const Window window = window_of(call.shape(0), call.shape(1));
    const auto list = [this, &call, window](int64_t element, std::vector<double>& terms) {
      const Shape& w = call.shape(1);
      const Place place(element, call.result(0).shape());
      const int64_t taps = w.product(2);
      const int64_t plane = window.output.product();
      const int64_t channels = w[0] / group_;
      const int64_t first = place.channel / w[1] * channels;
      const Elements x(call, 0);
      const Elements weights(call, 1);
      Dims tap(window.rank());
      for (int64_t t = 0; t < taps; ++t, advance(tap, window.kernel)) {
        const int64_t source = window.reader(place.pixel, tap);
        for (int64_t c = first; c < first + channels && source >= 0; ++c) {
          terms.push_back(x[(place.image * w[0] + c) * plane + source] *
                          weights[(c * w[1] + place.channel % w[1]) * taps + t]);
        }
      }
      if (call.has_input(2)) terms.push_back(Elements(call, 2)[place.channel]);
    };
    Rule rule = Rule::sum(list).with_magnitudes(multilinear(call, {0, 1, 2}));
    if (!generates_pads()) return rule;
    return with_other_pads(std::move(rule), call, window);
  }

 private:
  // The output under other pads.
  struct Reading {
    Tensor values, magnitudes;

    bool gives(int64_t i, double got, DType type) const {
      return is_near(got, values.data<double>()[i], magnitudes.data<double>()[i], type);
    }
  };

  Reading reading(const Call& call, const Window& window) const {
    const Shape& x = call.shape(0);
    const Shape& w = call.shape(1);
    const auto compute = [&](double (*change)(double)) {
      Tensor inputs[3];
      for (size_t i = 0; i < 3 && call.has_input(i); ++i) {
        inputs[i] = call.input<double>(i).clone();
        for (double& value : inputs[i].span<double>()) value = change(value);
      }
      Tensor y(DType::Float64, image_shape(x[0], w[1] * group_, window.input));
      simd::convolve_transposed<double>({x[0], group_, x[1] / group_, w[1]}, window, inputs[0].data<double>(),
                                        {inputs[1].data<double>(), w.product(1)},
                                        inputs[2] ? inputs[2].data<double>() : nullptr, y.data<double>());
      return y;
    };
    return {compute([](double value) { return value; }), compute([](double value) { return std::fabs(value); })};
  }

  // Adds to a rule the other pads that the specification's formulas allow.
  Rule with_other_pads(Rule rule, const Call& call, const Window& window) const {
    const auto allow = [&](const Window& other, const char* reason) {
      const Lazy<Reading> result([this, &call, other] { return reading(call, other); });
      rule = std::move(rule).unless([&call, result, reason](int64_t i, double got) {
        return result.get().gives(i, got, call.type()) ? Ruling::unspecified(reason) : Ruling::wrong();
      });
    };
    Window swapped = window;   // The odd pad at the other end.
    Window appended = window;  // What the convolution does not reach, all at the end.
    Window shorter = window;   // That part left out.
    bool falls_short = false;
    for (size_t i = 0; i < window.rank(); ++i) {
      std::swap(swapped.pads_begin[i], swapped.pads_end[i]);
      const int64_t total = window.pads_begin[i] + window.pads_end[i];
      if (total >= 0) continue;
      // ONNX's test cases let output_shape ask for one element more. For auto_pad, shape inference leaves it out.
      falls_short |= window.pads_begin[i] < 0 || window.pads_end[i] < (output_shape_.empty() ? 0 : -1);
      appended.pads_begin[i] = shorter.pads_begin[i] = shorter.pads_end[i] = 0;
      appended.pads_end[i] = total;
      shorter.input[i] += total;
      swapped.pads_begin[i] = 0;
      swapped.pads_end[i] = total;
    }
    if (oldest_ && swapped.pads_begin != appended.pads_begin) {
      allow(swapped, "before opset 11 the specification puts an odd pad at either end");
    }
    if (!falls_short) return rule;
    constexpr const char* kTooLarge = "the output is larger than the convolution reaches, and pads cannot be negative";
    allow(appended, kTooLarge);
    rule.check = [this, &call, shorter](const Tensor& got) {
      const Reading result = reading(call, shorter);
      if (got.shape() != result.values.shape()) return Ruling::wrong();
      const Tensor values = got.as<double>();
      for (int64_t i = 0; i < got.size(); ++i) {
        if (!result.gives(i, values.data<double>()[i], call.type())) return Ruling::wrong();
      }
      return Ruling::unspecified(kTooLarge);
    };
    return rule;
  }

  bool is_same() const {
    return attributes_.auto_pad == AutoPad::SameUpper || attributes_.auto_pad == AutoPad::SameLower;
  }
  bool generates_pads() const { return !output_shape_.empty() || is_same(); }

  // The window of the convolution that this one transposes: its input is Y, and its output X.
  Window window_of(const Shape& x, const Shape& w) const {
    const Dims kernel = attributes_.kernel_of(x, w);
    Window window = attributes_.unsized(x.slice(2), kernel);
    window.output = window.input;
    const size_t rank = window.rank();
    const Dims extra = entries_or("output_padding", output_padding_, rank, 0);
    // Some exporters put the batch and the channels in front.
    const Dims sizes =
        entries_or("output_shape", output_shape_.slice(output_shape_.size() == rank + 2 ? 2 : 0), rank, 0);
    for (size_t i = 0; i < rank; ++i) {
      const int64_t reach =
          checked_add(window.strides[i] * (x[i + 2] - 1) + extra[i], (kernel[i] - 1) * window.dilations[i] + 1);
      if (generates_pads()) {
        const int64_t total = reach - (output_shape_.empty() ? x[i + 2] * window.strides[i] : sizes[i]);
        const int64_t half = total >> 1;  // Rounded down, so that one missing element is added at the end.
        window.pads_begin[i] = attributes_.auto_pad == AutoPad::SameUpper ? half : total - half;
        window.pads_end[i] = total - window.pads_begin[i];
      }
      window.input[i] = reach - window.pads_begin[i] - window.pads_end[i];
      if (window.input[i] < 0) fail("the pads {} leave nothing of the output", attributes_.pads);
    }
    check_entries("the output's shape", window.input, 0);
    return window;
  }

  WindowAttributes attributes_;
  int64_t group_;
  Dims output_padding_;
  Dims output_shape_;
  bool oldest_;
};

class CausalConvWithState {
 public:
  explicit CausalConvWithState(const Node& node) : dilation_(node.attr<int64_t>("dilation", 1)) {
    if (dilation_ < 1) fail("dilation must be at least 1, but is {}", dilation_);
    if (node.choice_index("activation", {"none", "silu", "swish"}) > 0) activation_ = {simd::Function::Swish, 1};
  }

  template <class T>
  void run(Call& call) const {
    expect_own_type(call, {1, 2, 3});
    call.expect_rank(0, 3);
    call.expect_rank(1, 3);
    const Shape& x = call.shape(0);
    const int64_t taps = call.shape(1)[2];
    call.expect_shape(1, {x[1], 1, std::max<int64_t>(taps, 1)});
    const int64_t kept = checked_mul(taps - 1, dilation_);
    const Shape state_shape = {x[0], x[1], kept};
    if (call.has_input(3)) call.expect_shape(3, state_shape);
    const T* bias = call.optional_data<T>(2, x[1]);

    const int64_t length = checked_add(kept, x[2]);
    Tensor joined = Tensor::zeros(dtype_of<T>(), {x[0], x[1], length});
    T* state = call.output<T>(1, state_shape);
    for (int64_t row = 0; length > 0 && row < x[0] * x[1]; ++row) {
      T* samples = joined.data<T>() + row * length;
      if (call.has_input(3)) std::copy_n(call.data<T>(3) + row * kept, kept, samples);
      std::copy_n(call.data<T>(0) + row * x[2], x[2], samples + kept);
      std::copy_n(samples + x[2], kept, state + row * kept);
    }
    T* y = call.output<T>(0, x);
    if (x.product() == 0) return;
    const Window window = {{length}, {x[2]}, {taps}, {1}, {dilation_}, {0}, {0}};
    simd::convolve<T>({x[0], x[1], 1, 1}, window, {joined.data<T>(), length}, operand<T>(call, 1, taps),
                      {bias, nullptr, activation_}, y);
  }

  Rule error_rule(const Call& call, size_t output) const {
    if (output == 1) return Rule::equal();
    const auto list = [this, &call](int64_t element, std::vector<double>& terms) {
      const int64_t length = call.shape(0)[2];
      const int64_t taps = call.shape(1)[2];
      const int64_t kept = (taps - 1) * dilation_;
      const int64_t row = element / length;
      const int64_t channel = row % call.shape(0)[1];
      for (int64_t t = 0; t < taps; ++t) {
        const int64_t at = element % length + t * dilation_;
        if (at < kept && !call.has_input(3)) continue;
        const double sample =
            at < kept ? Elements(call, 3)[row * kept + at] : Elements(call, 0)[row * length + at - kept];
        terms.push_back(sample * Elements(call, 1)[channel * taps + t]);
      }
      if (call.has_input(2)) terms.push_back(Elements(call, 2)[channel]);
    };
    return activated(Rule::sum(list), activation_, call.type());
  }

 private:
  int64_t dilation_;
  simd::Unary activation_;
};

}  // namespace

void register_conv(Registry& ops) {
  ops.add<Conv, Floats>("Conv");
  ops.add<Conv, Floats>({kMicrosoftDomain, "FusedConv"});
  ops.add<Conv, Floats>({kFusedDomain, "Conv"});
  ops.add<ConvTranspose, Floats>("ConvTranspose");
  ops.add<CausalConvWithState, Floats>("CausalConvWithState");
}

}  // namespace lockstep
