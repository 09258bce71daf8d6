#include "simd/pixel_kernels.h"

#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/pixel_kernels.cc"
#include <hwy/foreach_target.h>

#include "simd/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE {
namespace {

constexpr int kTogether = 6;  // Outputs whose sums hide one another's latency.

// Folds the taps of kPixels outputs from `first` on. Fold has start(d, channel), operand(d, tap, channel),
// step(d, folded, value, operand) and finish(d, folded, pixel, channel).
template <int kPixels, class Fold>
HWY_INLINE void fold_pixels(const PixelRun& run, int64_t first, const Fold& fold) {
  for_each_vector<float>(run.channels, [&](auto d, int64_t c) HWY_ATTR {
    const float* x = run.x + first * run.step + c;
    hn::Vec<decltype(d)> folded[kPixels];
#pragma GCC unroll 8
    for (int p = 0; p < kPixels; ++p) folded[p] = fold.start(d, c);
    for (const PixelRun::Tap& tap : run.taps) {
      const auto operand = fold.operand(d, tap, c);
#pragma GCC unroll 8
      for (int p = 0; p < kPixels; ++p)
        folded[p] = fold.step(d, folded[p], hn::LoadU(d, x + tap.input + p * run.step), operand);
    }
#pragma GCC unroll 8
    for (int p = 0; p < kPixels; ++p) {
      hn::StoreU(fold.finish(d, folded[p], first + p, c), d, run.y + (first + p) * run.channels + c);
    }
  });
}

// For a pixel on its own, as at an edge, several vectors of channels hide one another's latency.
template <class Fold>
HWY_INLINE void fold_pixel(const PixelRun& run, int64_t pixel, const Fold& fold) {
  constexpr int kVectors = 4;
  constexpr int64_t kWidth = kVectors * kLanes<float>;
  if (run.channels < kWidth) return fold_pixels<1>(run, pixel, fold);
  const Tag<float> d;
  for (int64_t next = 0; next < run.channels; next += kWidth) {
    const int64_t c = HWY_MIN(next, run.channels - kWidth);
    const float* x = run.x + pixel * run.step + c;
    Vector<float> folded[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) folded[v] = fold.start(d, c + v * kLanes<float>);
    for (const PixelRun::Tap& tap : run.taps) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const int64_t lane = v * kLanes<float>;
        folded[v] = fold.step(d, folded[v], hn::LoadU(d, x + tap.input + lane), fold.operand(d, tap, c + lane));
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const int64_t channel = c + v * kLanes<float>;
      hn::StoreU(fold.finish(d, folded[v], pixel, channel), d, run.y + pixel * run.channels + channel);
    }
  }
}

// The run and the fold are copies, which the stores to y cannot be taken to change.
template <class Fold>
HWY_INLINE void fold_run(const PixelRun run, const Fold fold) {
  int64_t first = 0;
  for (; first + kTogether <= run.pixels; first += kTogether) fold_pixels<kTogether>(run, first, fold);
  if (run.pixels >= kTogether - 1 && run.pixels - first > 2)
    return fold_pixels<kTogether - 1>(run, run.pixels - kTogether + 1, fold);
  for (; first < run.pixels; ++first) fold_pixel(run, first, fold);
}

struct Depthwise {
  const float* weights;
  const float* bias;
  const float* residual;
  int64_t channels;
  Clip<float> clip;

  template <class D>
  HWY_INLINE auto start(D d, int64_t c) const {
    return bias != nullptr ? hn::LoadU(d, bias + c) : hn::Zero(d);
  }
  template <class D>
  HWY_INLINE auto operand(D d, const PixelRun::Tap& tap, int64_t c) const {
    return hn::LoadU(d, weights + tap.weight + c);
  }
  template <class D, class V>
  HWY_INLINE V step(D /*d*/, V sum, V value, V weight) const {
    return hn::MulAdd(value, weight, sum);
  }
  template <class D, class V>
  HWY_INLINE V finish(D d, V sum, int64_t pixel, int64_t c) const {
    return clip(d, residual != nullptr ? hn::Add(sum, hn::LoadU(d, residual + pixel * channels + c)) : sum);
  }
};

template <bool kMaximum>
struct Pooling {
  const float* scales;

  template <class D>
  HWY_INLINE auto start(D d, int64_t /*c*/) const {
    return hn::Set(d, kMaximum ? -std::numeric_limits<float>::infinity() : 0);
  }
  template <class D>
  HWY_INLINE int operand(D /*d*/, const PixelRun::Tap& /*tap*/, int64_t /*c*/) const {
    return 0;
  }
  template <class D, class V>
  HWY_INLINE V step(D d, V folded, V value, int /*operand*/) const {
    return kMaximum ? max_or_nan(d, folded, value) : hn::Add(folded, value);
  }
  template <class D, class V>
  HWY_INLINE V finish(D d, V folded, int64_t pixel, int64_t /*c*/) const {
    return kMaximum ? folded : hn::Mul(folded, hn::Set(d, scales[pixel]));
  }
};

// For rows of kWidth neighbouring taps. A row's weights stay in registers, and each vector that is loaded serves all
// the outputs that read it. The sums are in the same order as in fold_pixels.
template <int kWidth, int kStride>
HWY_INLINE void slide_pixels(const PixelRun& run, int64_t first, int64_t c, const Depthwise& fold) {
  const Tag<float> d;
  Vector<float> sums[kTogether];
#pragma GCC unroll 8
  for (int p = 0; p < kTogether; ++p) sums[p] = fold.start(d, c);
  for (size_t row = 0; row < run.taps.size(); row += kWidth) {
    Vector<float> weights[kWidth];
#pragma GCC unroll 8
    for (int t = 0; t < kWidth; ++t) weights[t] = fold.operand(d, run.taps[row], t * run.channels + c);
    const float* x = run.x + first * run.step + run.taps[row].input + c;
#pragma GCC unroll 32
    for (int column = 0; column < (kTogether - 1) * kStride + kWidth; ++column) {
      const Vector<float> value = hn::LoadU(d, x + column * run.channels);
#pragma GCC unroll 8
      for (int t = 0; t < kWidth; ++t) {
        const int p = (column - t) / kStride;
        if (column >= t && (column - t) % kStride == 0 && p < kTogether)
          sums[p] = hn::MulAdd(value, weights[t], sums[p]);
      }
    }
  }
#pragma GCC unroll 8
  for (int p = 0; p < kTogether; ++p) {
    hn::StoreU(fold.finish(d, sums[p], first + p, c), d, run.y + (first + p) * run.channels + c);
  }
}

// Returns whether the run is of this kind. The last pixels and channels overlap those before them.
template <int kWidth, int kStride>
HWY_NOINLINE bool slide(const PixelRun& given, const Depthwise& given_fold) {
  if (given.neighbours != kWidth || given.step != kStride * given.channels) return false;
  const PixelRun run = given;
  const Depthwise fold = given_fold;
  for (int64_t p = 0; p < run.pixels; p += kTogether) {
    for (int64_t c = 0; c < run.channels; c += kLanes<float>) {
      slide_pixels<kWidth, kStride>(run, HWY_MIN(p, run.pixels - kTogether), HWY_MIN(c, run.channels - kLanes<float>),
                                    fold);
    }
  }
  return true;
}

void depthwise(const PixelRun& run, const float* weights, const ConvEpilogue<float>& e) {
  const Depthwise fold = {weights, e.bias, e.residual, run.channels, Clip<float>(e.activation)};
  const bool slid = kLanes<float> > 1 && run.pixels >= kTogether && run.channels >= kLanes<float> &&
                    (slide<3, 1>(run, fold) || slide<3, 2>(run, fold) || slide<5, 1>(run, fold) ||
                     slide<5, 2>(run, fold) || slide<7, 1>(run, fold));
  if (!slid) fold_run(run, fold);
  finish_curved(e.activation, run.y, run.pixels, run.channels, run.channels);
}

// Several groups share a vector, and each of their channels in turn is spread over its group's lanes.
template <int kPixels>
HWY_INLINE void mix_groups(const PixelRun& run, int64_t first, int64_t width, int64_t weights_stride,
                           const Depthwise& fold) {
  const Tag<float> d;
  const hn::RebindToSigned<decltype(d)> di;
  const auto leaders = hn::And(hn::Iota(di, 0), hn::Set(di, static_cast<int32_t>(-width)));
  for (int64_t next = 0; next < run.channels; next += kLanes<float>) {
    const int64_t c = HWY_MIN(next, run.channels - kLanes<float>);
    Vector<float> sums[kPixels];
#pragma GCC unroll 8
    for (int p = 0; p < kPixels; ++p) sums[p] = fold.start(d, c);
    for (const PixelRun::Tap& tap : run.taps) {
      Vector<float> values[kPixels];
#pragma GCC unroll 8
      for (int p = 0; p < kPixels; ++p) values[p] = hn::LoadU(d, run.x + (first + p) * run.step + tap.input + c);
      auto places = leaders;
      for (int64_t k = 0; k < width; ++k, places = hn::Add(places, hn::Set(di, 1))) {
        const Vector<float> weights = fold.operand(d, tap, k * weights_stride + c);
        const auto spread = hn::IndicesFromVec(d, places);
#pragma GCC unroll 8
        for (int p = 0; p < kPixels; ++p)
          sums[p] = hn::MulAdd(hn::TableLookupLanes(values[p], spread), weights, sums[p]);
      }
    }
#pragma GCC unroll 8
    for (int p = 0; p < kPixels; ++p)
      hn::StoreU(fold.finish(d, sums[p], first + p, c), d, run.y + (first + p) * run.channels + c);
  }
}

void narrow_groups(const PixelRun& given, int64_t width, const float* weights, int64_t weights_stride,
                   const ConvEpilogue<float>& e) {
  constexpr int kPixels = 4;  // Each step has a shuffle beside its product, so these hide the latency.
  const PixelRun run = given;
  const Depthwise fold = {weights, e.bias, e.residual, run.channels, Clip<float>(e.activation)};
  int64_t first = 0;
  for (; run.pixels >= kPixels && run.pixels - first > 1; first += kPixels)
    mix_groups<kPixels>(run, HWY_MIN(first, run.pixels - kPixels), width, weights_stride, fold);
  for (; first < run.pixels; ++first) mix_groups<1>(run, first, width, weights_stride, fold);
  finish_curved(e.activation, run.y, run.pixels, run.channels, run.channels);
}

void affine(const float* x, int64_t pixels, int64_t channels, const float* scales, const float* shifts,
            const Unary& activation, float* y, int64_t y_stride) {
  const Clip<float> clip(activation);
  for (int64_t p = 0; p < pixels; ++p) {
    for_each_vector<float>(channels, [&](auto d, int64_t c) HWY_ATTR {
      const auto scaled =
          hn::MulAdd(hn::LoadU(d, x + p * channels + c), hn::LoadU(d, scales + c), hn::LoadU(d, shifts + c));
      hn::StoreU(clip(d, scaled), d, y + p * y_stride + c);
    });
  }
  finish_curved(activation, y, pixels, channels, y_stride);
}

void maximum(const PixelRun& run) { fold_run(run, Pooling<true>{nullptr}); }
void scaled_sum(const PixelRun& run, const float* scales) { fold_run(run, Pooling<false>{scales}); }

// B' d B, where B' d is (d0 - d2, d1 + d2, d2 - d1, d1 - d3).
void winograd_input(const float* const* pixels, int64_t channels, float* points, int64_t stride) {
  for_each_vector<float>(channels, [&](auto d, int64_t c) HWY_ATTR {
    using V = hn::Vec<decltype(d)>;
    struct Row {
      V v0, v1, v2, v3;
    };
    const auto across = [&](int row) HWY_ATTR {
      const V d1 = hn::LoadU(d, pixels[4 * row + 1] + c);
      const V d2 = hn::LoadU(d, pixels[4 * row + 2] + c);
      return Row{hn::LoadU(d, pixels[4 * row] + c) - d2, d1 + d2, d2 - d1, d1 - hn::LoadU(d, pixels[4 * row + 3] + c)};
    };
    float* to = points + c;
    const auto store = [&](V v0, V v1, V v2, V v3) HWY_ATTR {
      hn::StoreU(v0, d, to);
      hn::StoreU(v1, d, to + stride);
      hn::StoreU(v2, d, to + 2 * stride);
      hn::StoreU(v3, d, to + 3 * stride);
      to += 4 * stride;
    };
    const Row r0 = across(0);
    const Row r2 = across(2);
    store(r0.v0 - r2.v0, r0.v1 - r2.v1, r0.v2 - r2.v2, r0.v3 - r2.v3);
    const Row r1 = across(1);
    store(r1.v0 + r2.v0, r1.v1 + r2.v1, r1.v2 + r2.v2, r1.v3 + r2.v3);
    store(r2.v0 - r1.v0, r2.v1 - r1.v1, r2.v2 - r1.v2, r2.v3 - r1.v3);
    const Row r3 = across(3);
    store(r1.v0 - r3.v0, r1.v1 - r3.v1, r1.v2 - r3.v2, r1.v3 - r3.v3);
  });
}

// A' m A, where A' m is (m0 + m1 + m2, m1 - m2 - m3).
bool winograd_output(const float* points, int64_t stride, int64_t channels, const ConvEpilogue<float>& epilogue,
                     const int64_t* offsets, float* y) {
  const Clip<float> clip(epilogue.activation);
  const float* const bias = epilogue.bias;
  const float* const residual = epilogue.residual;
  bool finite = true;
  for_each_vector<float>(channels, [&](auto d, int64_t c) HWY_ATTR {
    using V = hn::Vec<decltype(d)>;
    V left[4];
    V right[4];
#pragma GCC unroll 4
    for (int row = 0; row < 4; ++row) {
      const float* m = points + 4 * row * stride + c;
      const V m1 = hn::LoadU(d, m + stride);
      const V m2 = hn::LoadU(d, m + 2 * stride);
      left[row] = hn::LoadU(d, m) + (m1 + m2);
      right[row] = (m1 - m2) - hn::LoadU(d, m + 3 * stride);
    }
    const V sums[4] = {left[0] + (left[1] + left[2]), right[0] + (right[1] + right[2]), (left[1] - left[2]) - left[3],
                       (right[1] - right[2]) - right[3]};
    finite &= hn::AllFalse(d, hn::IsNaN(((sums[0] + sums[1]) + (sums[2] + sums[3])) * hn::Zero(d)));
    const V shift = bias != nullptr ? hn::LoadU(d, bias + c) : hn::Zero(d);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      if (offsets[i] < 0) continue;
      const V sum = sums[i] + shift;
      hn::StoreU(clip(d, residual != nullptr ? sum + hn::LoadU(d, residual + offsets[i] + c) : sum), d,
                 y + offsets[i] + c);
    }
  });
  for (int i = 0; i < 4; ++i) {
    if (offsets[i] >= 0) finish_curved(epilogue.activation, y + offsets[i], 1, channels, channels);
  }
  return finite;
}

const PixelKernels* kernel_table() {
  static constexpr PixelKernels kKernels = {kLanes<float>, depthwise,  narrow_groups,  affine,
                                            maximum,       scaled_sum, winograd_input, winograd_output};
  return &kKernels;
}

}  // namespace
}  // namespace lockstep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::simd {

HWY_EXPORT(kernel_table);

const PixelKernels& pixel_kernels() { return *HWY_DYNAMIC_DISPATCH(kernel_table)(); }

}  // namespace lockstep::simd
#endif
