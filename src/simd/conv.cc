#include "simd/conv.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "core/threads.h"
#include "simd/gemm_driver.h"
#include "simd/gemm_kernels.h"
#include "simd/planar_kernels.h"
#include "simd/staging.h"

namespace lockstep::simd {
namespace {

// Up to this many filters, reading the image once for each is cheaper than packing it.
constexpr int64_t kFewFilters = 4;
constexpr int64_t kChunk = 4 * Staging::kSlack;  // Outputs whose inputs stay in the L1 cache from filter to filter.

template <class T>
Buffer filled(int64_t count, T value) {
  count = checked_add(count, Staging::kSlack);
  Buffer buffer(checked_mul(count, sizeof(T)));
  std::fill_n(buffer.data<T>(), count, value);
  return buffer;
}

bool is_pointwise(const Window& window) {
  for (size_t i = 0; i < window.rank(); ++i) {
    if (window.kernel[i] != 1 || window.strides[i] != 1 || window.output[i] != window.input[i]) return false;
  }
  return true;
}

// How many outputs along the first axis to stage at a time. A large image goes in bands that stay in the cache.
int64_t band_height(const Window& window, int64_t channels, int64_t element_size) {
  constexpr int64_t kBandBytes = 1 << 20;
  constexpr int64_t kFewestOutputs = 1024;
  const int64_t row_bytes = checked_mul(channels * window.input.product(1) * element_size, window.strides[0]);
  const int64_t overlap = (window.kernel[0] - 1) * window.dilations[0] / window.strides[0];
  const int64_t least = std::max({kBandBytes / std::max<int64_t>(row_bytes, 1), 4 * std::min(overlap, window.output[0]),
                                  ceil_div(kFewestOutputs, window.output.product(1))});
  return ceil_div(window.output[0], std::max<int64_t>(window.output[0] / least, 1));
}

// One group of one image is the product of its filters with a matrix of taps by outputs, which is never written out.
template <class T>
class StagedConv {
 public:
  StagedConv(const ConvSizes& sizes, const Window& window, int64_t y_stride, const Unary& on_input)
      : sizes_(sizes), on_input_(on_input), staging_(window), outputs_(window.output.product()), y_stride_(y_stride) {
    taps_.reserve(sizes.channels * staging_.taps().size());
    for (int64_t c = 0; c < sizes.channels; ++c) {
      for (const int64_t tap : staging_.taps()) taps_.push_back(c * staging_.size() + tap);
    }
    // The direct loop computes the gaps between rows too.
    direct_ = sizes.filters <= kFewFilters && staging_.span() <= 3 * outputs_ + 64;
  }

  struct Scratch {
    Buffer staged;
    Buffer spread;
    Buffer filters;
  };
  Scratch scratch() const {
    Scratch scratch = {filled<T>(checked_mul(sizes_.channels, staging_.size()), 0)};
    if (direct_) {
      scratch.spread = Buffer(sizes_.filters * spread_size() * sizeof(T));
      scratch.filters = Buffer(sizes_.filters * depth() * sizeof(T));
    }
    return scratch;
  }

  void run(const Matrix<T>& x, const Matrix<T>& weights, const Epilogue<T>& epilogue, T* y,
           const Scratch& scratch) const {
    T* staged = scratch.staged.template data<T>();
    parallel_for(sizes_.channels, grain_for(staging_.size()), [&](int64_t begin, int64_t end) {
      for (int64_t c = begin; c < end; ++c) stage(x.from(c, 0), staged + c * staging_.size());
      T* first = staged + begin * staging_.size();
      apply(on_input_, first, first, (end - begin) * staging_.size());
    });
    if (direct_) return run_direct(weights, epilogue, y, scratch);
    const auto pack = [&](int64_t row, int64_t rows, int64_t column, int64_t columns, T* panels) {
      pack_block(staged, std::span(taps_).subspan(row, rows), column, column + columns, panels);
    };
    const typename Product<T>::Packer packer = pack;
    multiply<T>({.m = sizes_.filters,
                 .n = outputs_,
                 .k = depth(),
                 .a = weights,
                 .packer = &packer,
                 .c = y,
                 .c_stride = y_stride_,
                 .epilogue = epilogue});
  }

 private:
  int64_t depth() const { return static_cast<int64_t>(taps_.size()); }
  int64_t spread_size() const { return staging_.span() + Staging::kSlack; }

  void stage(const Matrix<T>& plane, T* staged) const {
    if constexpr (std::is_same_v<T, double>) {
      if (plane.narrow) return staging_.fill_widened(static_cast<const float*>(plane.data), staged);
    }
    staging_.fill(static_cast<const T*>(plane.data), staged);
  }

  void pack_block(const T* staged, std::span<const int64_t> taps, int64_t first, int64_t last, T* panels) const {
    const int64_t width = gemm_.panel_width;
    int64_t row = first / staging_.width();
    int64_t column = first % staging_.width();
    for (; first < last; first += width, panels += width * taps.size()) {
      Staging::Run pieces[Staging::kSlack];
      size_t count = 0;
      const int64_t wanted = std::min(width, last - first);
      for (int64_t done = 0; done < wanted; done += pieces[count++].count) {
        pieces[count] = {staging_.row_start(row) + column, done, std::min(wanted - done, staging_.width() - column)};
        column += pieces[count].count;
        if (column == staging_.width()) {
          column = 0;
          ++row;
        }
      }
      planar_.pack_panel(staged, taps, {pieces, count}, width, panels);
    }
  }

  void run_direct(const Matrix<T>& weights, const Epilogue<T>& epilogue, T* y, const Scratch& scratch) const {
    const T* staged = scratch.staged.template data<T>();
    T* filters = scratch.filters.template data<T>();
    T* spread = scratch.spread.template data<T>();
    gemm_.copy(weights, sizes_.filters, depth(), filters, depth());
    const int64_t grain = grain_for(kChunk * sizes_.filters * depth() / 8);
    parallel_for(ceil_div(staging_.span(), kChunk), grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin * kChunk; i < end * kChunk; i += kChunk) {
        const int64_t count = std::min(kChunk, staging_.span() - i);
        for (int64_t f = 0; f < sizes_.filters; ++f) {
          planar_.weighted_sum(staged + i, taps_, filters + f * depth(), count, spread + f * spread_size() + i);
        }
      }
    });
    for (int64_t f = 0; f < sizes_.filters; ++f) staging_.gather_outputs(spread + f * spread_size(), y + f * y_stride_);
    gemm_.finish(y, y_stride_, sizes_.filters, outputs_, y, y_stride_, epilogue);
  }

  const GemmKernels<T>& gemm_ = gemm_kernels<T>();
  const PlanarKernels<T>& planar_ = planar_kernels<T>();
  ConvSizes sizes_;
  Unary on_input_;
  Staging staging_;
  int64_t outputs_;
  int64_t y_stride_;
  std::vector<int64_t> taps_;  // Of all the channels.
  bool direct_;
};

// Stages each plane with `padding`, and calls fold(staging, staged, spread) to compute it, then finish(outputs).
template <class T, class Fold, class Finish>
void pool(const Window& window, int64_t planes, const T* x, T padding, T* y, const Fold& fold, const Finish& finish) {
  const int64_t inputs = window.input.product();
  const int64_t outputs = window.output.product();
  if (planes == 0 || outputs == 0) return;
  const Staging staging(window);
  parallel_for(planes, grain_for(inputs + outputs), [&](int64_t begin, int64_t end) {
    const Buffer staged = filled(staging.size(), padding);
    const Buffer spread((staging.span() + Staging::kSlack) * sizeof(T));
    for (int64_t plane = begin; plane < end; ++plane) {
      staging.fill(x + plane * inputs, staged.data<T>());
      fold(staging, staged.data<T>(), spread.data<T>());
      staging.gather_outputs(spread.data<T>(), y + plane * outputs);
      finish(std::span(y + plane * outputs, outputs));
    }
  });
}

}  // namespace

template <class T>
void convolve(const ConvSizes& sizes, const Window& window, const Matrix<T>& x, const Matrix<T>& weights,
              const ConvEpilogue<T>& epilogue, T* y, const Unary& on_input) {
  const int64_t outputs = window.output.product();
  if (sizes.batch == 0 || sizes.filters == 0 || outputs == 0) return;
  const int64_t depth = sizes.channels * window.kernel.product();
  const int64_t y_size = sizes.filters * outputs;
  // Calls run(x, weights, epilogue, y) for some groups.
  const auto visit = [&](int64_t begin, int64_t end, const auto& run) {
    for (int64_t unit = begin; unit < end; ++unit) {
      const int64_t filter = unit % sizes.groups * sizes.filters;
      run(x.from(unit * sizes.channels, 0), weights.from(filter, 0),
          Epilogue<T>{.row_bias = epilogue.bias != nullptr ? epilogue.bias + filter : nullptr,
                      .addend = epilogue.residual != nullptr ? epilogue.residual + unit * y_size : nullptr,
                      .addend_stride = outputs,
                      .activation = epilogue.activation},
          y + unit * y_size);
    }
  };
  const int64_t units = sizes.batch * sizes.groups;
  const int64_t cost = checked_mul(y_size, depth + 8);
  if (depth == 0 || (is_pointwise(window) && on_input.function == Function::Identity)) {
    return for_each_product(units, cost, [&](int64_t begin, int64_t end) {
      visit(begin, end, [&](const Matrix<T>& image, const Matrix<T>& filters, const Epilogue<T>& last, T* result) {
        gemm(sizes.filters, outputs, depth, filters, image, result, outputs, last);
      });
    });
  }
  const int64_t height = band_height(window, sizes.channels, sizeof(T));
  const int64_t bands = ceil_div(window.output[0], height);
  for_each_product(bands * units, cost / bands, [&](int64_t begin, int64_t end) {
    for (int64_t band = begin / units; band * units < end; ++band) {
      const int64_t top = band * height;
      const int64_t first = top * window.output.product(1);
      Window part = window;
      part.output[0] = std::min(height, window.output[0] - top);
      part.pads_begin[0] -= top * window.strides[0];
      const StagedConv<T> conv(sizes, part, outputs, on_input);
      const auto scratch = conv.scratch();
      visit(std::max<int64_t>(begin - band * units, 0), std::min(end - band * units, units),
            [&](const Matrix<T>& image, const Matrix<T>& filters, const Epilogue<T>& last, T* result) {
              conv.run(image, filters, last.from(0, first), result + first, scratch);
            });
    }
  });
}

template <class T>
void max_pool(const Window& window, int64_t planes, const T* x, T* y) {
  const auto fold = [](const Staging& staging, const T* staged, T* spread) {
    planar_kernels<T>().maximum(staged, staging.taps(), staging.span(), spread);
  };
  pool(window, planes, x, -std::numeric_limits<T>::infinity(), y, fold, [](std::span<T>) {});
}

template <class T>
void sum_pool(const Window& window, int64_t planes, const T* x, const T* scales, T* y) {
  const Buffer ones = filled<T>(window.kernel.product(), 1);
  const auto fold = [&](const Staging& staging, const T* staged, T* spread) {
    planar_kernels<T>().weighted_sum(staged, staging.taps(), ones.data<T>(), staging.span(), spread);
  };
  pool(window, planes, x, T{0}, y, fold, [&](std::span<T> sums) {
    for (size_t i = 0; scales != nullptr && i < sums.size(); ++i) sums[i] *= scales[i];
  });
}

template void convolve(const ConvSizes&, const Window&, const Matrix<float>&, const Matrix<float>&,
                       const ConvEpilogue<float>&, float*, const Unary&);
template void convolve(const ConvSizes&, const Window&, const Matrix<double>&, const Matrix<double>&,
                       const ConvEpilogue<double>&, double*, const Unary&);
template void max_pool(const Window&, int64_t, const float*, float*);
template void max_pool(const Window&, int64_t, const double*, double*);
template void sum_pool(const Window&, int64_t, const float*, const float*, float*);
template void sum_pool(const Window&, int64_t, const double*, const double*, double*);

}  // namespace lockstep::simd
