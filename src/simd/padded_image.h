// Channels-last images with their padding written out, so that every window is a start and the same offsets from it.
#pragma once

#include <cstdint>

#include "core/memory.h"
#include "simd/window.h"

namespace lockstep::simd {

inline Shape with_batch(int64_t batch, Dims sizes) {
  sizes.insert(0, batch);
  return sizes;
}

class PaddedImage {
 public:
  // Each byte of the padding is `padding`. Where the windows read none, `x` is used as it is. It and the window, which
  // needs an output, must outlive this. Three bytes after the last of a copy can be read.
  PaddedImage(const Window& window, int64_t batch, int64_t channels, const void* x, int64_t element_size,
              uint8_t padding);

  template <class T>
  const T* data() const {
    return static_cast<const T*>(data_);
  }
  // The offset of each tap from a window's start, in elements. With `joined`, the taps of a row of the kernel count as
  // one if they are neighbours.
  Dims segments(bool joined) const;
  // How many of those there are along each axis.
  static Dims segment_grid(const Window& window, bool joined);
  // Writes where some consecutive windows start, counting on from one image to the next.
  void locate(int64_t first, int64_t count, int64_t* starts) const;

 private:
  const Window& window_;
  Buffer copy_;
  const void* data_;
  Shape outputs_;
  Dims pitches_;  // From one image to the next, and then from pixel to pixel along each axis.
  Dims steps_;    // The same for windows.
};

}  // namespace lockstep::simd
