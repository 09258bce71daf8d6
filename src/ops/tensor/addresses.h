// Where the indices of the gathers and the scatters point. A gather reads these places, and a scatter writes them.
#pragma once

#include "core/tensor.h"
#include "core/threads.h"
#include "ops/tensor/arguments.h"

namespace lockstep {

// The data is seen as a matrix with rows of `width` elements.
struct Addresses {
  Tensor rows;  // An int64 vector.
  int64_t width = 1;
  Shape shape;  // Of what is gathered, or of the updates.
};

// int64 indices that each replace one coordinate of their own position, as in GatherElements.
class ElementIndices {
 public:
  ElementIndices(const Shape& data, const Tensor& indices, int64_t axis);

  // Calls visit(i, address) for each index i, from several threads. Throws on an index that is out of range.
  template <class Visitor>
  void for_each(const Visitor& visit) const {
    if (indices_.size() == 0) return;
    const int64_t length = indices_.shape().back();
    const Shape lines = indices_.shape().slice(0, indices_.rank() - 1);
    parallel_for(lines.product(), grain_for(length), [&](int64_t begin, int64_t end) {
      // Copies, which the compiler need not reload after each store.
      const Visitor local = visit;
      const int64_t* in = indices_.data<int64_t>();
      const int64_t size = indexed_size_, stride = indexed_stride_, step = strides_.back();
      Dims at = unravel(begin, lines);
      for (int64_t line = begin; line < end; ++line, advance(at, lines)) {
        for (int64_t i = line * length, last = i + length, base = dot(at, strides_); i < last; ++i, base += step) {
          local(i, base + normalize_index(in[i], size) * stride);
        }
      }
    });
  }
  Addresses addresses() const;

 private:
  Tensor indices_;
  Dims strides_;  // Of the data, with 0 for the indexed axis.
  int64_t indexed_size_, indexed_stride_;
};

// The last axis of the int64 indices holds leading coordinates, as in GatherND. Throws on one that is out of range.
Addresses tuple_addresses(const Shape& data, const Tensor& indices, int64_t batch_axes);

}  // namespace lockstep
