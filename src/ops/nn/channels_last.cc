// The float32 convolution, norm and pools on [N, spatial..., C] that src/engine/fusion puts in the place of the
// standard ones.

#include "simd/channels_last.h"

#include <algorithm>

#include "ops/nn/products.h"
#include "ops/nn/window.h"
#include "simd/pixel_kernels.h"
#include "simd/reduce.h"

namespace lockstep {
namespace {

// Y = activation(X * W + B + residual).
class ChannelsLastConv : public Fused {
 public:
  explicit ChannelsLastConv(const Node& node)
      : attributes_(node), group_(node.attr<int64_t>("group", 1)), activation_(fused_activation(node)) {}

  void run(Call& call) const {
    expect_float32(call, {1, 2, 3});
    const Shape x = channels_first_shape(call.shape(0));
    const Shape& w = call.shape(1);
    const Window window = attributes_.for_conv(x, w);
    check_groups(x, w, group_);
    if (call.input(1).size() == 0) fail("the weights {} are empty", w);
    const Shape shape = channels_last_shape(x[0], window.output, w[0]);
    const simd::ConvEpilogue<float> epilogue = conv_epilogue<float>(call, shape, activation_);
    if (shape.product() > 0) {
      convolve(call, {x[0], group_, w[1], w[0] / group_}, window, epilogue, shape);
    } else {
      call.output<float>(0, shape);
    }
    if (epilogue.residual == nullptr) add_residual<float>(call, activation_);
  }

 private:
  // A window that keeps to one frame of a video makes the frames a batch.
  static void batch_frames(simd::ConvSizes& sizes, Window& window) {
    if (window.rank() != 3 || window.kernel[0] != 1 || window.strides[0] != 1 || window.output[0] != window.input[0])
      return;
    sizes.batch *= window.input[0];
    for (Dims* entries : {&window.input, &window.output, &window.kernel, &window.strides, &window.dilations,
                          &window.pads_begin, &window.pads_end})
      *entries = entries->slice(1);
  }

  static void convolve(Call& call, simd::ConvSizes sizes, Window window, const simd::ConvEpilogue<float>& epilogue,
                       const Shape& shape) {
    batch_frames(sizes, window);
    const float* x = call.data<float>(0);
    const float* w = call.data<float>(1);
    const int64_t taps = window.kernel.product();
    if (simd::DepthwiseFilters::fit(sizes)) {
      return call.cached<simd::DepthwiseFilters>(1, [&] { return simd::DepthwiseFilters(sizes, taps, w); })
          ->convolve(sizes, window, x, epilogue, call.output<float>(0, shape));
    }
    const auto dense = [&] { return simd::DenseFilters(sizes, taps, w); };
    if (simd::WinogradFilters::pays(sizes, window)) {
      float* y = call.output<float>(0, shape);
      const auto filters = call.cached<simd::WinogradFilters>(1, [&] { return simd::WinogradFilters(sizes, w); });
      if (!filters->convolve(sizes, window, x, epilogue, y)) dense().convolve(sizes, window, x, epilogue, y);
      return;
    }
    // Only the residual may be overwritten.
    const bool in_place = call.shape(0) != shape && call.shape(1) != shape && epilogue.residual != nullptr;
    float* y = in_place ? call.output_in_place<float>(0, shape) : call.output<float>(0, shape);
    call.cached<simd::DenseFilters>(1, dense)->convolve(sizes, window, x, epilogue, y);
  }

  WindowAttributes attributes_;
  int64_t group_;
  simd::Unary activation_;
};

// Y = activation(X * scales + shifts), along the channels. X is input 0, joined along them with any from input 3 on.
class ChannelsLastAffine : public Fused {
 public:
  explicit ChannelsLastAffine(const Node& node) : activation_(fused_activation(node)) {}

  void run(Call& call) const {
    std::vector<const Tensor*> parts;
    Shape shape = call.shape(0);
    int64_t channels = 0;
    for (size_t i = 0; i < call.input_count(); i += i == 0 ? 3 : 1) {
      expect_float32(call, {1, 2, i});
      channels += shape.back() = call.input(i).dim(-1);
      call.expect_shape(i, shape);
      parts.push_back(&call.input<float>(i));
    }
    shape.back() = channels;
    call.expect_size(1, channels);
    call.expect_size(2, channels);
    const float* scales = call.data<float>(1);
    const float* shifts = call.data<float>(2);
    float* y = call.output<float>(0, shape);
    constexpr int64_t kPixels = 16;  // Their rows of Y stay in the cache until every part has been written.
    const simd::PixelKernels& kernels = simd::pixel_kernels();
    const int64_t pixels = channels > 0 ? shape.product() / channels : 0;
    parallel_for(pixels, kPixels * grain_for(kPixels * channels / 4), [&](int64_t begin, int64_t end) {
      for (int64_t p = begin; p < end; p += kPixels) {
        int64_t c = 0;
        for (const Tensor* part : parts) {
          const int64_t width = part->shape().back();
          kernels.affine(part->data<float>() + p * width, std::min(kPixels, end - p), width, scales + c, shifts + c,
                         activation_, y + p * channels + c, channels);
          c += width;
        }
      }
    });
  }

 private:
  simd::Unary activation_;
};

// With no kernel_shape, the pool is global. The maximum also takes bytes.
class ChannelsLastPool : public Fused {
 public:
  ChannelsLastPool(const Node& node, bool maximum)
      : attributes_(node), maximum_(maximum), counts_pads_(node.attr<bool>("count_include_pad", false)) {}

  void run(Call& call) const {
    const bool of_bytes = maximum_ && (call.type() == DType::Int8 || call.type() == DType::UInt8);
    if (!of_bytes) expect_float32(call, {});
    const Shape x = channels_first_shape(call.shape(0));
    if (attributes_.kernel_shape.empty()) return run_global(call, x);
    const Window window = attributes_.for_pool(x);
    const Shape shape = channels_last_shape(x[0], window.output, x[1]);
    float* y = call.output<float>(0, shape);
    if (shape.product() == 0) return;
    if (maximum_) {
      simd::max_pool_channels_last(window, x[0], x[1], call.data<float>(0), y);
      // A window may hold nothing but padding.
      if (of_bytes)
        simd::apply({simd::Function::Clip, lowest(call.type()), highest(call.type())}, y, y, shape.product());
      return;
    }
    const Tensor scales = average_scales<float>(window, counts_pads_);
    simd::sum_pool_channels_last(window, x[0], x[1], call.data<float>(0), scales.data<float>(), y);
  }

 private:
  void run_global(Call& call, const Shape& x) const {
    const int64_t pixels = x.product(2);
    const int64_t channels = x[1];
    float* y = call.output<float>(0, channels_last_shape(x[0], Dims(x.size() - 2, 1), channels));
    const float* images = call.data<float>(0);
    const simd::Fold fold = maximum_ ? simd::Fold::Max : simd::Fold::Sum;
    // Folding in two stages keeps a long sum accurate.
    constexpr int64_t kStage = 256;
    const int64_t stages = ceil_div(pixels, kStage);
    parallel_for(channels > 0 ? x[0] : 0, grain_for(pixels * channels / 4), [&](int64_t begin, int64_t end) {
      Tensor partial(DType::Float32, {stages, channels});
      for (int64_t n = begin; n < end; ++n) {
        for (int64_t s = 0; s < stages; ++s) {
          simd::fold_columns(fold, images + (n * pixels + s * kStage) * channels, std::min(kStage, pixels - s * kStage),
                             channels, channels, partial.data<float>() + s * channels);
        }
        float* out = y + n * channels;
        simd::fold_columns(fold, partial.data<float>(), stages, channels, channels, out);
        if (!maximum_) simd::apply({simd::Function::Affine, 1 / static_cast<float>(pixels)}, out, out, channels);
      }
    });
  }

  WindowAttributes attributes_;
  bool maximum_;
  bool counts_pads_;
};

}  // namespace

void register_channels_last(Registry& ops) {
  ops.add<ChannelsLastConv>({kFusedDomain, "ChannelsLastConv"});
  ops.add<ChannelsLastAffine>({kFusedDomain, "ChannelsLastAffine"});
  ops.add<ChannelsLastPool>({kFusedDomain, "ChannelsLastMaxPool"}, {}, true);
  ops.add<ChannelsLastPool>({kFusedDomain, "ChannelsLastAveragePool"}, {}, false);
}

}  // namespace lockstep
