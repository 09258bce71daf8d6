#include "simd/channels_last.h"

#include <algorithm>

#include "core/threads.h"
#include "simd/gemm_driver.h"
#include "simd/gemm_kernels.h"
#include "simd/padded_image.h"
#include "simd/pixel_kernels.h"

namespace lockstep::simd {
namespace {

// Calls visit(run, index of its first output) for runs that cover the outputs.
void for_each_run(const Window& window, int64_t batch, int64_t channels, const float* x, float* y,
                  FunctionRef<void(const PixelRun&, int64_t)> visit) {
  const size_t last = window.rank() - 1;
  const int64_t width = window.output[last];
  struct Stretch {
    int64_t first;
    int64_t count;
    Window::Span taps;
  };
  std::vector<Stretch> stretches;
  const int64_t whole_until = window.outputs_inside(last, window.kernel[last] - 1).last;
  for (int64_t o = 0; o < width; o += stretches.back().count) {
    const Window::Span taps = window.taps_inside(last, o);
    stretches.push_back({o, taps.size() == window.kernel[last] ? whole_until - o : 1, taps});
  }
  const Shape rows = with_batch(batch, window.output.slice(0, last));
  const int64_t cost = checked_mul(width * channels, window.kernel.product()) / 8;
  parallel_for(rows.product(), grain_for(cost), [&](int64_t begin, int64_t end) {
    std::vector<PixelRun::Tap> lines;  // The rows of the kernel that are inside, counted in rows.
    std::vector<PixelRun::Tap> taps;
    Dims position = unravel(begin, rows);
    // The taps that lie along an axis from each of `outer`.
    const auto extend = [&](const auto& outer, size_t axis, int64_t out, Window::Span inside, int64_t scale,
                            auto& longer) {
      longer.resize(outer.size() * inside.size());
      PixelRun::Tap* next = longer.data();
      for (const PixelRun::Tap& line : outer) {
        for (int64_t t = inside.first; t < inside.last; ++t) {
          *next++ = {(line.input * window.input[axis] + window.coordinate(axis, out, t)) * scale,
                     (line.weight * window.kernel[axis] + t) * scale};
        }
      }
    };
    for (int64_t row = begin; row < end; ++row, advance(position, rows)) {
      lines.assign(1, {position[0], 0});
      for (size_t axis = 0; axis < last; ++axis) {
        extend(lines, axis, position[axis + 1], window.taps_inside(axis, position[axis + 1]), 1, taps);
        lines.swap(taps);
      }
      for (const Stretch& stretch : stretches) {
        extend(lines, last, stretch.first, stretch.taps, channels, taps);
        const int64_t first = row * width + stretch.first;
        const int64_t neighbours = window.dilations[last] == 1 ? stretch.taps.size() : 1;
        visit({x, taps, neighbours, window.strides[last] * channels, stretch.count, channels, y + first * channels},
              first);
      }
    }
  });
}

}  // namespace

DenseFilters::DenseFilters(const ConvSizes& sizes, int64_t taps, const float* weights) {
  const int64_t depth = sizes.channels * taps;
  const bool reorders = taps > 1 && sizes.channels > 1;
  const Buffer reordered(reorders ? sizes.filters * depth * sizeof(float) : 0);
  for (int64_t g = 0; g < sizes.groups; ++g, weights += sizes.filters * depth) {
    parallel_for(reorders ? sizes.filters : 0, grain_for(depth), [&](int64_t begin, int64_t end) {
      for (int64_t f = begin; f < end; ++f) {
        gemm_kernels<float>().copy({weights + f * depth, 1, taps}, taps, sizes.channels,
                                   reordered.data<float>() + f * depth, sizes.channels);
      }
    });
    groups_.emplace_back(depth, sizes.filters, Matrix<float>(reorders ? reordered.data<float>() : weights, 1, depth));
  }
}

void DenseFilters::convolve(const ConvSizes& sizes, const Window& window, const float* x,
                            const ConvEpilogue<float>& epilogue, float* y) const {
  const int64_t channels = sizes.groups * sizes.channels;
  const int64_t filters = sizes.groups * sizes.filters;
  const PaddedImage image(window, sizes.batch, channels, x, sizeof(float), 0);
  const Dims segments = image.segments(sizes.groups == 1);
  const int64_t pixels = sizes.batch * window.output.product();
  const auto locate = [&](int64_t first, int64_t count, int64_t* starts) { image.locate(first, count, starts); };
  const WindowRows rows = {{segments.begin(), segments.end()}, locate};
  const Epilogue<float> all = {.column_bias = epilogue.bias,
                               .addend = epilogue.residual,
                               .addend_stride = filters,
                               .activation = epilogue.activation};
  const int64_t depth = groups_[0].rows();
  for_each_product(sizes.groups, checked_mul(pixels * sizes.filters, depth), [&](int64_t begin, int64_t end) {
    for (int64_t g = begin; g < end; ++g) {
      multiply<float>({.m = pixels,
                       .n = sizes.filters,
                       .k = depth,
                       .a = {image.data<float>() + g * sizes.channels, 0},
                       .windows = &rows,
                       .packed = &groups_[g],
                       .c = y + g * sizes.filters,
                       .c_stride = filters,
                       .epilogue = all.from(0, g * sizes.filters)});
    }
  });
}

bool DepthwiseFilters::fit(const ConvSizes& sizes) {
  const int64_t lanes = pixel_kernels().lanes;
  const int64_t width = sizes.channels;
  return width == sizes.filters &&
         (width == 1 || (width < lanes && lanes % width == 0 && sizes.groups * width >= lanes));
}

DepthwiseFilters::DepthwiseFilters(const ConvSizes& sizes, int64_t taps, const float* weights)
    : channel_size_(taps * sizes.groups * sizes.filters), by_tap_(sizes.channels * channel_size_ * sizeof(float)) {
  const int64_t depth = sizes.channels * taps;
  const int64_t filters = sizes.groups * sizes.filters;
  gemm_kernels<float>().copy({weights, 1, depth}, depth, filters, by_tap_.data<float>(), filters);
}

void DepthwiseFilters::convolve(const ConvSizes& sizes, const Window& window, const float* x,
                                const ConvEpilogue<float>& epilogue, float* y) const {
  const PixelKernels& kernels = pixel_kernels();
  for_each_run(window, sizes.batch, sizes.groups * sizes.channels, x, y, [&](const PixelRun& run, int64_t first) {
    ConvEpilogue<float> own = epilogue;
    if (own.residual != nullptr) own.residual += first * run.channels;
    if (sizes.channels == 1) return kernels.depthwise(run, by_tap_.data<float>(), own);
    kernels.narrow_groups(run, sizes.channels, by_tap_.data<float>(), channel_size_, own);
  });
}

void max_pool_channels_last(const Window& window, int64_t batch, int64_t channels, const float* x, float* y) {
  const PixelKernels& kernels = pixel_kernels();
  for_each_run(window, batch, channels, x, y, [&](const PixelRun& run, int64_t) { kernels.maximum(run); });
}

void sum_pool_channels_last(const Window& window, int64_t batch, int64_t channels, const float* x, const float* scales,
                            float* y) {
  const PixelKernels& kernels = pixel_kernels();
  const int64_t outputs = window.output.product();
  for_each_run(window, batch, channels, x, y,
               [&](const PixelRun& run, int64_t first) { kernels.scaled_sum(run, scales + first % outputs); });
}

}  // namespace lockstep::simd
