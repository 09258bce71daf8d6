#include "simd/quantized_filters.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "core/threads.h"
#include "simd/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/quantized_filters.cc"
#include <hwy/foreach_target.h>

#include "simd/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE {
namespace {

// Turns the sums of the filters from `first` on into bytes. It is a copy, which the stores cannot be taken to change.
class Requantizer {
 public:
  HWY_INLINE Requantizer(const ConvQuantization& q, int64_t first)
      : bias_(q.bias.data() + first),
        factors_(q.factors.data() + first),
        shifts_(q.shifts.data() + first),
        zero_(q.y_zero),
        low_(static_cast<float>((q.y_signed ? -128 : 0) - q.y_zero)) {}

  template <class D>
  HWY_INLINE void store(D d, hn::Vec<D> sum, int64_t filter, uint8_t* y) const {
    const hn::RebindToFloat<D> df;
    const hn::Rebind<uint8_t, D> d8;
    const auto steps = hn::MulAdd(hn::ConvertTo(df, sum + hn::LoadU(d, bias_ + filter)),
                                  hn::LoadU(df, factors_ + filter), hn::LoadU(df, shifts_ + filter));
    // NaN goes to the lowest level.
    const auto within = vec::at_most(hn::Set(df, low_ + 255), vec::at_least(hn::Set(df, low_), steps));
    // Adding this rounds to an integer, ties to even, and leaves it in the low bits.
    const auto level = hn::BitCast(d, within + hn::Set(df, 0x1.8p23F)) + hn::Set(d, zero_);
    hn::StoreU(hn::TruncateTo(d8, hn::BitCast(hn::RebindToUnsigned<D>(), level)), d8, y + filter);
  }

 private:
  const int32_t* bias_;
  const float* factors_;
  const float* shifts_;
  int32_t zero_;
  float low_;
};

template <int kPixels, class Byte>
HWY_NOINLINE void depthwise_pixels(const Byte* x, const int64_t* starts, std::span<const int64_t> taps,
                                   const int32_t* weights, int64_t channels, const Requantizer out, uint8_t* y) {
  const Byte* windows[kPixels];
  for (int p = 0; p < kPixels; ++p) windows[p] = x + starts[p];
  for_each_vector<int32_t>(channels, [&](auto d, int64_t c) HWY_ATTR {
    const hn::Rebind<Byte, decltype(d)> d8;
    hn::Vec<decltype(d)> sums[kPixels];
#pragma GCC unroll 4
    for (int p = 0; p < kPixels; ++p) sums[p] = hn::Zero(d);
    const int32_t* w = weights + c;
    for (const int64_t tap : taps) {
      const auto weight = hn::LoadU(d, std::exchange(w, w + channels));
#pragma GCC unroll 4
      for (int p = 0; p < kPixels; ++p) sums[p] += hn::PromoteTo(d, hn::LoadU(d8, windows[p] + (tap + c))) * weight;
    }
#pragma GCC unroll 4
    for (int p = 0; p < kPixels; ++p) out.store(d, sums[p], c, y + p * channels);
  });
}

}  // namespace

void requantize_rows(const int32_t* sums, int64_t rows, int64_t filters, const ConvQuantization& q, int64_t first,
                     uint8_t* y, int64_t y_stride) {
  const Requantizer out(q, first);
  for (int64_t i = 0; i < rows; ++i, sums += filters, y += y_stride)
    for_each_vector<int32_t>(filters, [&](auto d, int64_t j) HWY_ATTR { out.store(d, hn::LoadU(d, sums + j), j, y); });
}

void depthwise_band(const uint8_t* x, std::span<const int64_t> starts, std::span<const int64_t> taps,
                    const int32_t* weights, const ConvQuantization& q, uint8_t* y) {
  const Requantizer out(q, 0);
  const auto channels = std::ssize(q.bias);
  const auto run = [&](const auto* bytes) HWY_ATTR {
    size_t i = 0;
    for (; i + 4 <= starts.size(); i += 4)
      depthwise_pixels<4>(bytes, &starts[i], taps, weights, channels, out, y + i * channels);
    for (; i < starts.size(); ++i)
      depthwise_pixels<1>(bytes, &starts[i], taps, weights, channels, out, y + i * channels);
  };
  q.x_signed ? run(reinterpret_cast<const int8_t*>(x)) : run(x);
}

}  // namespace lockstep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::simd {
namespace {

// Enough to repay reading the weights, and few enough to keep their windows and their sums in the second cache.
constexpr int64_t kBandPixels = 240;

void copy_segment(const uint8_t* from, int64_t length, uint8_t* to) {
  if (length < 8 || length > 32) {
    std::memcpy(to, from, length);
    return;
  }
  // As in a first layer, with its three channels. Moves that overlap cost far less than a call.
  for (int64_t i = 0; i + 8 < length; i += 8) std::memcpy(to + i, from + i, 8);
  std::memcpy(to + length - 8, from + length - 8, 8);
}

}  // namespace

HWY_EXPORT(requantize_rows);
HWY_EXPORT(depthwise_band);

QuantizedFilters::QuantizedFilters(const ConvSizes& sizes, const Window& window, const void* weights,
                                   ConvQuantization quantization)
    : quantization_(std::move(quantization)) {
  ConvQuantization& q = quantization_;
  const auto* w = static_cast<const uint8_t*>(weights);
  const int64_t taps = window.kernel.product();
  if (sizes.channels == 1 && sizes.filters == 1) {
    by_tap_.resize(sizes.groups * taps);
    for (int64_t g = 0; g < sizes.groups; ++g) {
      for (int64_t t = 0; t < taps; ++t, ++w) {
        const int32_t weight = (q.w_signed ? static_cast<int8_t>(*w) : *w) - q.w_zeros[g];
        by_tap_[t * sizes.groups + g] = weight;
        q.bias[g] = static_cast<int32_t>(int64_t{q.bias[g]} - int64_t{q.x_zero} * weight);  // It may wrap around.
      }
    }
    return;
  }
  const int64_t depth = sizes.channels * taps;
  const Buffer reordered(sizes.filters * depth);
  for (int64_t g = 0; g < sizes.groups; ++g, w += sizes.filters * depth) {
    parallel_for(taps > 1 ? sizes.filters : 0, grain_for(depth), [&](int64_t begin, int64_t end) {
      const int64_t channels = sizes.channels;
      for (int64_t f = begin; f < end; ++f) {
        for (int64_t t = 0; t < taps; ++t) {
          const uint8_t* from = w + f * depth + t;
          uint8_t* __restrict to = reordered.data<uint8_t>() + f * depth + t * channels;
          for (int64_t c = 0; c < channels; ++c) to[c] = from[c * taps];
        }
      }
    });
    const uint8_t* by_filter = taps > 1 ? reordered.data<uint8_t>() : w;
    if (vnni_bits() > 0) {
      const int64_t runs = PaddedImage::segment_grid(window, sizes.groups == 1).product();
      quads_.emplace_back(depth, sizes.filters, by_filter, q.w_signed, 1, depth, runs);
    } else {
      groups_.emplace_back(depth, sizes.filters, by_filter, q.w_signed, 1, depth);
    }
  }
}

void QuantizedFilters::convolve(const ConvSizes& sizes, const Window& window, const void* x, void* y) const {
  if (!quads_.empty()) return convolve_vnni(sizes, window, x, static_cast<uint8_t*>(y));
  const PaddedImage image(window, sizes.batch, sizes.groups * sizes.channels, x, 1,
                          static_cast<uint8_t>(quantization_.x_zero));
  const int64_t pixels = sizes.batch * window.output.product();
  if (groups_.empty()) return convolve_depthwise(image, pixels, static_cast<uint8_t*>(y));
  convolve_dense(sizes, image, pixels, static_cast<uint8_t*>(y));
}

void QuantizedFilters::convolve_vnni(const ConvSizes& sizes, const Window& window, const void* x, uint8_t* y) const {
  const ConvQuantization& q = quantization_;
  const int64_t channels = sizes.groups * sizes.channels;
  const bool copies = q.x_signed || quads_[0].run_length() % 4 != 0;
  const Buffer copy = copies ? unsigned_copy(x, sizes.batch * window.input.product() * channels, q.x_signed) : Buffer();
  const int32_t zero = q.x_signed ? q.x_zero + 128 : q.x_zero;
  const PaddedImage image(window, sizes.batch, channels, copies ? copy.data() : x, 1, static_cast<uint8_t>(zero));
  const Dims segments = image.segments(sizes.groups == 1);
  const auto locate = [&](int64_t first, int64_t count, int64_t* starts) { image.locate(first, count, starts); };
  const WindowRows rows = {{segments.begin(), segments.end()}, locate};
  const int64_t pixels = sizes.batch * window.output.product();
  const int64_t n = sizes.filters;
  for_each_product(sizes.groups, checked_mul(pixels * n, quads_[0].rows()), [&](int64_t begin, int64_t end) {
    for (int64_t g = begin; g < end; ++g) {
      const Requantization out = {&q.bias[g * n], &q.factors[g * n], &q.shifts[g * n], q.y_zero, q.y_signed};
      requantized_gemm(pixels, {image.data<uint8_t>() + g * sizes.channels, zero, rows}, quads_[g],
                       {&q.w_zeros[g * n], true}, out, y + g * n, sizes.groups * n);
    }
  });
}

void QuantizedFilters::convolve_depthwise(const PaddedImage& image, int64_t pixels, uint8_t* y) const {
  const Dims taps = image.segments(false);
  parallel_for(pixels, 4 * grain_for(std::ssize(by_tap_)), [&](int64_t begin, int64_t end) {
    int64_t starts[kBandPixels];
    for (int64_t first = begin; first < end; first += kBandPixels) {
      const int64_t count = std::min(kBandPixels, end - first);
      image.locate(first, count, starts);
      HWY_DYNAMIC_DISPATCH(depthwise_band)
      (image.data<uint8_t>(), {starts, starts + count}, {taps.begin(), taps.end()}, by_tap_.data(), quantization_,
       y + first * quantization_.bias.size());
    }
  });
}

void QuantizedFilters::convolve_dense(const ConvSizes& sizes, const PaddedImage& image, int64_t pixels,
                                      uint8_t* y) const {
  const ConvQuantization& q = quantization_;
  const int64_t depth = groups_[0].rows();
  const int64_t n = sizes.filters;
  const int64_t y_stride = sizes.groups * n;
  const Dims segments = image.segments(sizes.groups == 1);
  const int64_t length = depth / segments.rank();
  const int64_t band = ceil_div(pixels, ceil_div(pixels, kBandPixels));
  const int64_t tasks = ceil_div(pixels, band) * sizes.groups;
  for_each_product(tasks, checked_mul(band * n, depth), [&](int64_t begin, int64_t end) {
    const Buffer windows(checked_mul(band, depth));
    const Buffer sums(band * n * sizeof(int32_t));
    int64_t starts[kBandPixels];
    for (int64_t task = begin; task < end; ++task) {
      const int64_t group = task % sizes.groups;
      const int64_t first = task / sizes.groups * band;
      const int64_t count = std::min(band, pixels - first);
      image.locate(first, count, starts);
      const uint8_t* x = image.data<uint8_t>() + group * sizes.channels;
      ByteRows rows = {x + starts[0], depth, q.x_signed, q.x_zero};
      const auto has_gap = [depth](int64_t start, int64_t next) { return next != start + depth; };
      if (segments.size() > 1 || std::adjacent_find(starts, starts + count, has_gap) != starts + count) {
        parallel_for(count, grain_for(depth / 16 + 4 * segments.rank()), [&](int64_t from, int64_t to) {
          for (int64_t i = from; i < to; ++i) {
            for (int64_t s = 0; s < segments.rank(); ++s)
              copy_segment(x + starts[i] + segments[s], length, windows.data<uint8_t>() + i * depth + s * length);
          }
        });
        rows.data = windows.data();
      }
      integer_gemm_of_bytes(count, rows, groups_[group], {&q.w_zeros[group * n], true}, sums.data<int32_t>(), n);
      parallel_for(count, grain_for(n / 4), [&](int64_t from, int64_t to) {
        HWY_DYNAMIC_DISPATCH(requantize_rows)
        (sums.data<int32_t>() + from * n, to - from, n, q, group * n, y + (first + from) * y_stride + group * n,
         y_stride);
      });
    }
  });
}

}  // namespace lockstep::simd
#endif
