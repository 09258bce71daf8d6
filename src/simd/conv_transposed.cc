// A transposed convolution is a matrix product, a few filters at a time, whose rows are then added into the image.

#include <algorithm>
#include <vector>

#include "core/threads.h"
#include "simd/conv.h"
#include "simd/copy.h"
#include "simd/planar_kernels.h"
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
void add_spaced_runs(const std::vector<Staging::Run>& runs, int64_t step, const T* __restrict columns,
                     T* __restrict image) {
  for (const Staging::Run& run : runs) {
    if (step == 1) {
      for (int64_t i = 0; i < run.count; ++i) image[run.to + i] += columns[run.from + i];
    } else {
      for (int64_t i = 0; i < run.count; ++i) image[run.to + i * step] += columns[run.from + i];
    }
  }
}

// An image in which each row is split into the phases of the stride, so that a run adds to neighbouring elements.
class PhasedImage {
 public:
  PhasedImage(const Window& window, std::vector<Staging::Run> runs)
      : width_(window.input.back()),
        phases_(std::min(window.strides.back(), width_)),
        length_(ceil_div(width_, phases_)),
        rows_(window.input.product() / width_),
        runs_(std::move(runs)) {
    for (Staging::Run& run : runs_) {
      const int64_t column = run.to % width_;
      run.to = (run.to / width_ * phases_ + column % phases_) * length_ + column / phases_;
    }
  }

  // Of the scratch that `sum` needs.
  int64_t size() const { return phases_ == 1 ? 0 : checked_mul(rows_, phases_ * length_); }

  template <class T>
  void sum(const T* columns, T bias, T* scratch, T* image) const {
    T* sums = phases_ == 1 ? image : scratch;
    std::fill_n(sums, rows_ * phases_ * length_, bias);
    planar_kernels<T>().add_runs(runs_, columns, sums);
    const int64_t whole = width_ / phases_;
    for (int64_t row = 0; phases_ > 1 && row < rows_; ++row, sums += phases_ * length_, image += width_) {
      copy_block(sizeof(T), sums, {1, length_}, image, {phases_, 1}, whole, phases_);
      for (int64_t phase = 0; phase < width_ % phases_; ++phase)
        image[whole * phases_ + phase] = sums[phase * length_ + whole];
    }
  }

 private:
  int64_t width_, phases_, length_, rows_;
  std::vector<Staging::Run> runs_;
};

}  // namespace

template <class T>
void add_columns(const Window& window, int64_t planes, const T* columns, T* images) {
  const int64_t columns_size = window.kernel.product() * window.output.product();
  const int64_t image_size = window.input.product();
  if (planes == 0 || columns_size == 0) return;
  const std::vector<Staging::Run> runs = runs_inside(window);
  for (int64_t i = 0; i < planes; ++i) {
    add_spaced_runs(runs, window.strides.back(), columns + i * columns_size, images + i * image_size);
  }
}

template <class T>
void convolve_transposed(const ConvSizes& sizes, const Window& window, const T* x, const Matrix<T>& weights,
                         const T* bias, T* y) {
  const int64_t pixels = window.output.product();
  const int64_t image_size = window.input.product();
  if (sizes.batch == 0 || sizes.filters == 0 || image_size == 0) return;
  // Enough to pay for packing x, and more if their sums stay in the cache.
  const int64_t rows_at_once = std::clamp<int64_t>((128 << 10) / std::max<int64_t>(pixels, 1), 96, 384);
  const int64_t taps = window.kernel.product();
  const int64_t together = std::min(ceil_div(rows_at_once, taps), sizes.filters);
  const int64_t pieces = ceil_div(sizes.filters, together);
  const int64_t columns_size = checked_mul(taps, sizes.channels > 0 ? pixels : 0);
  const int64_t columns_bytes = checked_mul(checked_mul(together, columns_size), sizeof(T));
  const Buffer refuses_if_too_large(columns_bytes);
  const PhasedImage image(window, columns_size > 0 ? runs_inside(window) : std::vector<Staging::Run>());
  const int64_t grain = grain_for(together * columns_size * (sizes.channels / 8 + 1));
  parallel_for(sizes.batch * sizes.groups * pieces, grain, [&](int64_t begin, int64_t end) {
    const Buffer columns(columns_bytes);
    const Buffer scratch(checked_mul(image.size(), sizeof(T)));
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
        image.sum(columns.data<T>() + (f - first) * columns_size,
                  bias != nullptr ? bias[group * sizes.filters + f] : T{0}, scratch.data<T>(),
                  y + (unit * sizes.filters + f) * image_size);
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
