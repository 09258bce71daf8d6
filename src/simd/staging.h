// A copy of an image plane in which a window needs no bounds, strides or dilations.
//
// The padding is written out, and each strided axis is split into its phases, as by SpaceToDepth. Every tap then reads,
// for the outputs in order, consecutive elements at an offset of its own, with a gap after each row of outputs.
#pragma once

#include <cstdint>
#include <vector>

#include "simd/window.h"

namespace lockstep::simd {

class Staging {
 public:
  // The kernels read and write whole vectors, up to this many elements past the end.
  static constexpr int64_t kSlack = 128;

  // Elements at staged[to + i] that come from plane[from + i * step].
  struct Run {
    int64_t from;
    int64_t to;
    int64_t count;
  };

  // The window must have at least one output.
  explicit Staging(const Window& window);

  int64_t size() const { return size_; }
  const std::vector<int64_t>& taps() const { return taps_; }
  // The outputs come as rows of `width()`. Row r is at `row_start(r)`, and the last ends at `span()`.
  int64_t width() const { return width_; }
  int64_t rows() const { return static_cast<int64_t>(row_starts_.size()); }
  int64_t row_start(int64_t row) const { return row_starts_[row]; }
  int64_t span() const { return row_starts_.back() + width_; }

  // Writes all but the padding, which is the same for every plane.
  template <class T>
  void fill(const T* plane, T* staged) const;
  void fill_widened(const float* plane, double* staged) const;
  // Closes the gaps.
  template <class T>
  void gather_outputs(const T* spread, T* outputs) const;

 private:
  std::vector<Run> runs_;
  std::vector<int64_t> taps_;
  std::vector<int64_t> row_starts_;
  int64_t step_ = 1;
  int64_t width_ = 1;
  int64_t size_ = 1;
};

}  // namespace lockstep::simd
