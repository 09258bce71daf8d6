#include "simd/integer_conv.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/threads.h"
#include "simd/integer_gemm.h"

namespace lockstep::simd {
namespace {

// Consecutive outputs along the last axis for which one tap reads no padding.
struct Run {
  int64_t to;    // In one channel's part of the patch matrix.
  int64_t from;  // In one channel of the image.
  int64_t length;
};

// The runs of the outputs [first, first + count), whose patch matrix has a row of `stride` bytes per tap. They are the
// same for every channel.
std::vector<Run> runs_of(const Window& window, int64_t first, int64_t count, int64_t stride) {
  const size_t last = window.rank() - 1;
  std::vector<Run> runs;
  Dims tap(window.rank());
  int64_t row = 0;
  do {
    const Window::Span inside = window.outputs_inside(last, tap[last]);
    for (int64_t at = 0; at < count;) {
      Dims out = unravel(first + at, window.output);
      const int64_t start = out[last];
      const int64_t end = std::min(window.output[last], start + count - at);
      out[last] = std::max(start, inside.first);
      const int64_t length = std::min(end, inside.last) - out[last];
      const int64_t from = length > 0 ? window.source(out, tap) : -1;
      if (from >= 0) runs.push_back({row + at + out[last] - start, from, length});
      at += end - start;
    }
    row += stride;
  } while (advance(tap, window.kernel));
  return runs;
}

void copy_run(const uint8_t* __restrict from, int64_t step, uint8_t* __restrict to, int64_t length) {
  if (step == 1 && length >= 4 && length <= 16) {
    // Two overlapping moves cost far less than a call.
    if (length >= 8) {
      std::memcpy(to, from, 8);
      std::memcpy(to + length - 8, from + length - 8, 8);
    } else {
      std::memcpy(to, from, 4);
      std::memcpy(to + length - 4, from + length - 4, 4);
    }
  } else if (step == 1) {
    std::memcpy(to, from, length);
  } else if (step == 2) {
    for (int64_t i = 0; i < length; ++i) to[i] = from[2 * i];
  } else {
    for (int64_t i = 0; i < length; ++i) to[i] = from[i * step];
  }
}

}  // namespace

void integer_conv(const IntegerConv& conv, const Window& window, int32_t* y) {
  const int64_t inputs = window.input.product();
  const int64_t outputs = window.output.product();
  const int64_t taps = conv.channels == 0 ? 0 : window.kernel.product();
  const int64_t k = conv.channels * taps;
  // The patches of one tile of outputs stay in the second cache.
  constexpr int64_t kPanel = PackedBytes::kPanel;
  const int64_t tile = std::min(outputs, std::clamp<int64_t>((96 << 10) / (k + 1) / kPanel, 4, 64) * kPanel);
  const int64_t stride = ceil_div(tile, kPanel) * kPanel;
  const int64_t planes = conv.batch * conv.groups;
  const int64_t tasks = ceil_div(outputs, tile) * planes;

  const auto convolve = [&](int64_t begin, int64_t end) {
    const Buffer patches(checked_mul(k, stride));
    std::vector<Run> runs;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task / planes * tile;
      const int64_t plane = task % planes;
      const int64_t count = std::min(tile, outputs - first);
      // The padding lies in the same places for every image and group.
      if (k > 0 && (task == begin || plane == 0)) {
        runs = runs_of(window, first, count, stride);
        std::memset(patches.data(), conv.x_zero, k * stride);
      }
      for (int64_t c = 0; c < conv.channels; ++c) {
        const uint8_t* from = static_cast<const uint8_t*>(conv.x) + (plane * conv.channels + c) * inputs;
        uint8_t* to = patches.data<uint8_t>() + c * taps * stride;
        for (const Run& run : runs) copy_run(from + run.from, window.strides.back(), to + run.to, run.length);
      }
      const int64_t filter = plane % conv.groups * conv.filters;
      int32_t* out = y + plane * conv.filters * outputs + first;
      if (conv.filters == 1) {
        integer_gemv(k, count, conv.w + filter * k, patches.data(), conv.x_signed, stride, conv.x_zero,
                     conv.bias != nullptr ? conv.bias[filter] : 0, out);
        continue;
      }
      integer_gemm(conv.filters, conv.w + filter * k, PackedBytes(k, count, patches.data(), conv.x_signed, stride),
                   {.b_zero = &conv.x_zero, .row_bias = conv.bias != nullptr ? conv.bias + filter : nullptr}, out,
                   outputs);
    }
  };
  // With few tiles the threads are better spent inside each product.
  if (tasks < 4 * thread_count()) return convolve(0, tasks);
  parallel_for(tasks, grain_for(tile * k * (conv.filters / 16 + 1)), convolve);
}

}  // namespace lockstep::simd
