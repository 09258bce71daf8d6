// A transposed convolution is a matrix product, a few filters at a time, whose rows are then added into the image.

#include <algorithm>
#include <vector>

#include "core/threads.h"
#include "simd/conv.h"
#include "simd/staging.h"

namespace lockstep::simd {
namespace {

// The rows of outputs, tap by tap, that read no padding: `from` is in the columns and `to` in the image.
std::vector<Staging::Run> runs_inside(const Window& window) {
  std::vector<Staging::Run> runs = {{0, 0, 1}};
  const int64_t outputs = window.output.product();
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t tap_pitch = window.kernel.product(axis + 1) * outputs;
    const int64_t output_pitch = window.output.product(axis + 1);
    const int64_t image_pitch = window.input.product(axis + 1);
    const bool last = axis + 1 == window.rank();
    std::vector<Staging::Run> longer;
    for (int64_t tap = 0; tap < window.kernel[axis]; ++tap) {
      const Window::Span inside = window.outputs_inside(axis, tap);
      for (const Staging::Run& outer : runs) {
        for (int64_t o = inside.first; o < inside.last; o += last ? inside.size() : 1) {
          longer.push_back({outer.from + tap * tap_pitch + o * output_pitch,
                            outer.to + window.coordinate(axis, o, tap) * image_pitch, inside.size()});
        }
      }
    }
    runs = std::move(longer);
  }
  return runs;
}

template <class T>
void add_runs(const std::vector<Staging::Run>& runs, int64_t step, const T* __restrict columns, T* __restrict image) {
  for (const Staging::Run& run : runs) {
    if (step == 1) {
      for (int64_t i = 0; i < run.count; ++i) image[run.to + i] += columns[run.from + i];
    } else {
      for (int64_t i = 0; i < run.count; ++i) image[run.to + i * step] += columns[run.from + i];
    }
  }
}

}  // namespace

template <class T>
void add_columns(const Window& window, int64_t planes, const T* columns, T* images) {
  const int64_t columns_size = window.kernel.product() * window.output.product();
  const int64_t image_size = window.input.product();
  if (planes == 0 || columns_size == 0) return;
  const std::vector<Staging::Run> runs = runs_inside(window);
  for (int64_t i = 0; i < planes; ++i) {
    add_runs(runs, window.strides.back(), columns + i * columns_size, images + i * image_size);
  }
}

template <class T>
void convolve_transposed(const ConvSizes& sizes, const Window& window, const T* x, const Matrix<T>& weights,
                         const T* bias, T* y) {
  const int64_t pixels = window.output.product();
  const int64_t image_size = window.input.product();
  if (sizes.batch == 0 || sizes.filters == 0 || image_size == 0) return;
  constexpr int64_t kRowsAtOnce = 96;  // Enough to pay for packing x.
  const int64_t taps = window.kernel.product();
  const int64_t together = std::min(ceil_div(kRowsAtOnce, taps), sizes.filters);
  const int64_t pieces = ceil_div(sizes.filters, together);
  const int64_t columns_size = checked_mul(taps, sizes.channels > 0 ? pixels : 0);
  const int64_t columns_bytes = checked_mul(checked_mul(together, columns_size), sizeof(T));
  const Buffer refuses_if_too_large(columns_bytes);
  const std::vector<Staging::Run> runs = columns_size > 0 ? runs_inside(window) : std::vector<Staging::Run>();
  const int64_t grain = grain_for(together * columns_size * (sizes.channels / 8 + 1));
  parallel_for(sizes.batch * sizes.groups * pieces, grain, [&](int64_t begin, int64_t end) {
    const Buffer columns(columns_bytes);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t unit = task / pieces;
      const int64_t group = unit % sizes.groups;
      const int64_t first = task % pieces * together;
      const int64_t count = std::min(together, sizes.filters - first);
      if (columns_size > 0) {
        gemm(count * taps, pixels, sizes.channels, weights.from(group * sizes.channels, first * taps).transposed(),
             {x + unit * sizes.channels * pixels, pixels}, columns.data<T>(), pixels);
      }
      for (int64_t f = first; f < first + count; ++f) {
        T* image = y + (unit * sizes.filters + f) * image_size;
        std::fill_n(image, image_size, bias != nullptr ? bias[group * sizes.filters + f] : T{0});
        add_runs(runs, window.strides.back(), columns.data<T>() + (f - first) * columns_size, image);
      }
    }
  });
}

template void add_columns(const Window&, int64_t, const float*, float*);
template void add_columns(const Window&, int64_t, const double*, double*);
template void add_columns(const Window&, int64_t, const uint64_t*, uint64_t*);
template void convolve_transposed(const ConvSizes&, const Window&, const float*, const Matrix<float>&, const float*,
                                  float*);
template void convolve_transposed(const ConvSizes&, const Window&, const double*, const Matrix<double>&, const double*,
                                  double*);

}  // namespace lockstep::simd
