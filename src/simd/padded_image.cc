#include "simd/padded_image.h"

#include <algorithm>

#include "core/threads.h"

namespace lockstep::simd {
namespace {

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

// A pixel has `pixel` bytes.
Buffer padded_copy(const Window& window, const Dims& sizes, int64_t batch, int64_t pixel, const uint8_t* x,
                   uint8_t padding) {
  const size_t last = window.rank() - 1;
  const Shape rows = with_batch(batch, sizes.slice(0, last));
  const int64_t length = checked_mul(sizes[last], pixel);
  Buffer buffer(checked_add(checked_mul(rows.product(), length), 3));
  const int64_t before = std::min(window.pads_begin[last] * pixel, length);
  const int64_t inside = std::min(window.input[last] * pixel, length - before);
  parallel_for(rows.product(), grain_for(length / 16), [&](int64_t begin, int64_t end) {
    Dims position = unravel(begin, rows);
    for (int64_t row = begin; row < end; ++row, advance(position, rows)) {
      int64_t source = position[0];
      for (size_t axis = 0; axis < last && source >= 0; ++axis) {
        const int64_t at = position[axis + 1] - window.pads_begin[axis];
        source = at >= 0 && at < window.input[axis] ? source * window.input[axis] + at : -1;
      }
      uint8_t* const start = buffer.data<uint8_t>() + row * length;
      uint8_t* to = start;
      if (source >= 0)
        to = std::copy_n(x + source * window.input[last] * pixel, inside, std::fill_n(to, before, padding));
      std::fill(to, start + length, padding);
    }
  });
  return buffer;
}

}  // namespace

PaddedImage::PaddedImage(const Window& window, int64_t batch, int64_t channels, const void* x, int64_t element_size,
                         uint8_t padding)
    : window_(window), data_(x), outputs_(with_batch(batch, window.output)) {
  const Dims padded = padded_sizes(window);
  if (!padded.empty()) {
    copy_ = padded_copy(window, padded, batch, channels * element_size, static_cast<const uint8_t*>(x), padding);
    data_ = copy_.data();
  }
  pitches_ = strides_of(with_batch(batch, padded.empty() ? window.input : padded));
  for (int64_t& pitch : pitches_) pitch *= channels;
  steps_ = pitches_;
  for (size_t i = 0; i < window.rank(); ++i) steps_[i + 1] *= window.output[i] > 1 ? window.strides[i] : 0;
}

Dims PaddedImage::segment_grid(const Window& window, bool joined) {
  Dims grid = window.kernel;
  if (joined && window.dilations.back() == 1) grid.back() = 1;
  return grid;
}

Dims PaddedImage::segments(bool joined) const {
  const Dims kernel = segment_grid(window_, joined);
  Dims offsets;
  Dims tap(window_.rank());
  do {
    offsets.push_back(0);
    for (size_t i = 0; i < window_.rank(); ++i) offsets.back() += tap[i] * window_.dilations[i] * pitches_[i + 1];
  } while (advance(tap, kernel));
  return offsets;
}

void PaddedImage::locate(int64_t first, int64_t count, int64_t* starts) const {
  Dims position = unravel(first, outputs_);
  for (int64_t* const end = starts + count; starts < end; advance(position, outputs_)) {
    const int64_t in_row = std::min<int64_t>(end - starts, outputs_.back() - position.back());
    const int64_t start = dot(position, steps_);
    for (int64_t i = 0, step = steps_.back(); i < in_row; ++i) *starts++ = start + i * step;
    position.back() = outputs_.back() - 1;
  }
}

}  // namespace lockstep::simd
