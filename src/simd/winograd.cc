// A few dozen tiles at a time are transformed, multiplied point by point and transformed back, all within the cache.

#include <algorithm>
#include <atomic>

#include "core/threads.h"
#include "simd/channels_last.h"
#include "simd/gemm_driver.h"
#include "simd/gemm_kernels.h"
#include "simd/pixel_kernels.h"

namespace lockstep::simd {
namespace {

constexpr int64_t kScratchBytes = 256 << 10;
constexpr int64_t kFewestTiles = 32;  // With fewer, reading the larger weights takes longer than the products.

// Keeps the points of a tile out of each other's cache sets.
int64_t staggered(int64_t count) { return (ceil_div(count, 16) | 1) * 16; }

struct Tiles {
  Tiles(const ConvSizes& sizes, const Window& window)
      : down(ceil_div(window.output[0], 2)),
        across(ceil_div(window.output[1], 2)),
        count(sizes.batch * down * across) {}

  // Calls visit(i, image, top, left) for `size` tiles from `first` on.
  template <class Visit>
  void visit(int64_t first, int64_t size, int64_t cost, const Visit& visit) const {
    parallel_for(size, grain_for(cost), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t row = (first + i) / across;
        visit(i, row / down, row % down * 2, (first + i) % across * 2);
      }
    });
  }

  int64_t down;
  int64_t across;
  int64_t count;
};

// G g, where that is (g0, (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2, g2), for `count` filters at once.
void transform_three(const float* __restrict g, int64_t from_stride, float* __restrict out, int64_t to_stride,
                     int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const float ends = g[i] + g[2 * from_stride + i];
    out[i] = g[i];
    out[to_stride + i] = (ends + g[from_stride + i]) / 2;
    out[2 * to_stride + i] = (ends - g[from_stride + i]) / 2;
    out[3 * to_stride + i] = g[2 * from_stride + i];
  }
}

}  // namespace

bool WinogradFilters::pays(const ConvSizes& sizes, const Window& window) {
  if (window.kernel != Dims{3, 3} || window.strides != Dims{1, 1} || window.dilations != Dims{1, 1}) return false;
  // With few channels the transforms cost what the products save, and so do half-empty tiles.
  const int64_t tiles = Tiles(sizes, window).count;
  return sizes.groups == 1 && std::min(sizes.channels, sizes.filters) >= 16 && sizes.channels * sizes.filters >= 512 &&
         tiles >= kFewestTiles && 5 * tiles <= 2 * sizes.batch * window.output.product();
}

WinogradFilters::WinogradFilters(const ConvSizes& sizes, const float* weights) {
  const int64_t channels = sizes.channels;
  const int64_t size = staggered(sizes.filters * channels);
  const Buffer transformed(kWinogradPoints * size * sizeof(float));
  parallel_for(sizes.filters, grain_for(32 * channels), [&](int64_t begin, int64_t end) {
    std::vector<float> taps(9 * channels);
    std::vector<float> half(12 * channels);
    for (int64_t f = begin; f < end; ++f) {
      gemm_kernels<float>().copy({weights + f * 9 * channels, 1, 9}, 9, channels, taps.data(), channels);
      transform_three(taps.data(), 3 * channels, half.data(), 3 * channels, 3 * channels);
      for (int64_t row = 0; row < 4; ++row) {
        transform_three(&half[3 * row * channels], channels, transformed.data<float>() + 4 * row * size + f * channels,
                        size, channels);
      }
    }
  });
  for (int point = 0; point < kWinogradPoints; ++point) {
    points_.emplace_back(channels, sizes.filters, Matrix<float>(transformed.data<float>() + point * size, 1, channels));
  }
}

bool WinogradFilters::convolve(const ConvSizes& sizes, const Window& window, const float* x,
                               const ConvEpilogue<float>& epilogue, float* y) const {
  const PixelKernels& kernels = pixel_kernels();
  const Tiles tiles(sizes, window);
  const int64_t channels = sizes.channels;
  const int64_t filters = sizes.filters;
  const int64_t fitting = kScratchBytes / (kWinogradPoints * (channels + filters) * 4);
  const int64_t wanted = std::clamp<int64_t>(fitting, channels * filters > 64 * 64 ? 54 : 24, 96);
  const int64_t together = ceil_div(ceil_div(tiles.count, ceil_div(tiles.count, wanted)), kStripRows) * kStripRows;
  const int64_t in_stride = staggered(together * channels);
  const int64_t out_stride = staggered(together * filters);
  const std::vector<float> zeros(channels);
  std::atomic<bool> finite = true;

  const int64_t point_cost = together * channels * filters;
  for_each_product(ceil_div(tiles.count, together), kWinogradPoints * point_cost, [&](int64_t begin, int64_t end) {
    // Each point's product takes the place of the point before it, which keeps the scratch in the cache.
    const bool overlaid = thread_count() == 1;
    const int64_t stride = std::max(in_stride, out_stride);
    const Buffer scratch((kWinogradPoints + (overlaid ? 1 : kWinogradPoints)) * stride * sizeof(float));
    float* const products = scratch.data<float>();
    float* const inputs = products + (overlaid ? 1 : kWinogradPoints) * stride;
    for (int64_t first = begin * together; first < std::min(end * together, tiles.count); first += together) {
      const int64_t count = std::min(together, tiles.count - first);
      tiles.visit(first, count, 8 * channels, [&](int64_t i, int64_t image, int64_t top, int64_t left) {
        const int64_t height = window.input[0];
        const int64_t width = window.input[1];
        const float* pixels[kWinogradPoints];
        top -= window.pads_begin[0];
        left -= window.pads_begin[1];
        for (int p = 0; p < kWinogradPoints; ++p) {
          const int64_t row = top + p / 4;
          const int64_t column = left + p % 4;
          const bool inside = row >= 0 && row < height && column >= 0 && column < width;
          pixels[p] = inside ? x + ((image * height + row) * width + column) * channels : zeros.data();
        }
        kernels.winograd_input(pixels, channels, inputs + i * channels, stride);
      });
      for_each_product(kWinogradPoints, point_cost, [&](int64_t first_point, int64_t last_point) {
        for (int64_t p = first_point; p < last_point; ++p) {
          multiply<float>({.m = count,
                           .n = filters,
                           .k = channels,
                           .a = {inputs + p * stride, channels},
                           .packed = &points_[p],
                           .following = &points_[(p + 1) % kWinogradPoints],
                           .c = products + p * stride,
                           .c_stride = filters});
        }
      });
      tiles.visit(first, count, 8 * filters, [&](int64_t i, int64_t image, int64_t top, int64_t left) {
        const int64_t height = window.output[0];
        const int64_t width = window.output[1];
        int64_t offsets[4];
        for (int p = 0; p < 4; ++p) {
          const bool inside = top + p / 2 < height && left + p % 2 < width;
          offsets[p] = inside ? ((image * height + top + p / 2) * width + left + p % 2) * filters : -1;
        }
        if (!kernels.winograd_output(products + i * filters, stride, filters, epilogue, offsets, y)) finite = false;
      });
    }
  });
  return finite;
}

}  // namespace lockstep::simd
