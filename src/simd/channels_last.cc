#include "simd/channels_last.h"

#include <algorithm>

#include "core/threads.h"
#include "simd/gemm_driver.h"
#include "simd/gemm_kernels.h"
#include "simd/pixel_kernels.h"

namespace lockstep::simd {
namespace {

Shape with_batch(int64_t batch, Dims sizes) {
  sizes.insert(0, batch);
  return sizes;
}

// The sizes of the padded image, as far as the windows reach; empty if they read no padding.
Dims padded_sizes(const Window& window) {
  Dims sizes;
  bool reads_padding = false;
  for (size_t i = 0; i < window.rank(); ++i) {
    const int64_t end = window.coordinate(i, window.output[i] - 1, window.kernel[i] - 1) + 1;
    reads_padding |= window.pads_begin[i] > 0 || end > window.input[i];
    sizes.push_back(end + window.pads_begin[i]);
  }
  return reads_padding ? sizes : Dims();
}

Buffer padded_copy(const Window& window, const Dims& sizes, int64_t batch, int64_t channels, const float* x) {
  const size_t last = window.rank() - 1;
  const Shape rows = with_batch(batch, sizes.slice(0, last));
  const int64_t length = checked_mul(sizes[last], channels);
  Buffer buffer(checked_mul(checked_mul(rows.product(), length), sizeof(float)));
  const int64_t before = std::min(window.pads_begin[last] * channels, length);
  const int64_t inside = std::min(window.input[last] * channels, length - before);
  parallel_for(rows.product(), grain_for(length / 4), [&](int64_t begin, int64_t end) {
    Dims position = unravel(begin, rows);
    for (int64_t row = begin; row < end; ++row, advance(position, rows)) {
      int64_t source = position[0];
      for (size_t axis = 0; axis < last && source >= 0; ++axis) {
        const int64_t at = position[axis + 1] - window.pads_begin[axis];
        source = at >= 0 && at < window.input[axis] ? source * window.input[axis] + at : -1;
      }
      float* const start = buffer.data<float>() + row * length;
      float* to = start;
      if (source >= 0)
        to = std::copy_n(x + source * window.input[last] * channels, inside, std::fill_n(to, before, 0.0F));
      std::fill(to, start + length, 0.0F);
    }
  });
  return buffer;
}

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
  const size_t last = window.rank() - 1;
  const Dims padded = padded_sizes(window);
  Buffer copy;
  if (!padded.empty()) {
    copy = padded_copy(window, padded, sizes.batch, channels, x);
    x = copy.data<float>();
  }
  Dims pitches = strides_of(with_batch(sizes.batch, padded.empty() ? window.input : padded));
  for (int64_t& pitch : pitches) pitch *= channels;

  // Without groups or a dilation, a whole row of the kernel is one segment.
  Dims kernel = window.kernel;
  if (sizes.groups == 1 && window.dilations[last] == 1) kernel[last] = 1;
  Dims segments;
  Dims tap(window.rank());
  do {
    segments.push_back(0);
    for (size_t i = 0; i <= last; ++i) segments.back() += tap[i] * window.dilations[i] * pitches[i + 1];
  } while (advance(tap, kernel));

  const Shape outputs = with_batch(sizes.batch, window.output);
  for (size_t i = 0; i <= last; ++i) pitches[i + 1] *= window.output[i] > 1 ? window.strides[i] : 0;
  const auto locate = [&](int64_t first, int64_t count, int64_t* starts) {
    Dims position = unravel(first, outputs);
    for (int64_t* const end = starts + count; starts < end; advance(position, outputs)) {
      const int64_t in_row = std::min<int64_t>(end - starts, outputs.back() - position.back());
      const int64_t start = dot(position, pitches);
      for (int64_t i = 0, step = pitches.back(); i < in_row; ++i) *starts++ = start + i * step;
      position.back() = outputs.back() - 1;
    }
  };
  const WindowRows rows = {{segments.begin(), segments.end()}, locate};
  const Epilogue<float> all = {.column_bias = epilogue.bias,
                               .addend = epilogue.residual,
                               .addend_stride = filters,
                               .activation = epilogue.activation};
  const int64_t depth = groups_[0].rows();
  for_each_product(sizes.groups, checked_mul(outputs.product() * sizes.filters, depth),
                   [&](int64_t begin, int64_t end) {
                     for (int64_t g = begin; g < end; ++g) {
                       multiply<float>({.m = outputs.product(),
                                        .n = sizes.filters,
                                        .k = depth,
                                        .a = {x + g * sizes.channels, 0},
                                        .windows = &rows,
                                        .packed = &groups_[g],
                                        .c = y + g * sizes.filters,
                                        .c_stride = filters,
                                        .epilogue = all.from(0, g * sizes.filters)});
                     }
                   });
}

DepthwiseFilters::DepthwiseFilters(int64_t channels, int64_t taps, const float* weights) : by_tap_(channels * taps) {
  gemm_kernels<float>().copy({weights, 1, taps}, taps, channels, by_tap_.data(), channels);
}

void DepthwiseFilters::convolve(const ConvSizes& sizes, const Window& window, const float* x,
                                const ConvEpilogue<float>& epilogue, float* y) const {
  const PixelKernels& kernels = pixel_kernels();
  for_each_run(window, sizes.batch, sizes.groups, x, y, [&](const PixelRun& run, int64_t first) {
    ConvEpilogue<float> own = epilogue;
    if (own.residual != nullptr) own.residual += first * sizes.groups;
    kernels.depthwise(run, by_tap_.data(), own);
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
