// Where the indices of the gathers and the scatters point. A gather reads these places, and a scatter writes them.
#pragma once

#include "core/tensor.h"

namespace lockstep {

// The data is seen as a matrix with rows of `width` elements.
struct Addresses {
  Tensor rows;  // An int64 vector.
  int64_t width = 1;
  Shape shape;  // Of what is gathered, or of the updates.
};

// Both take int64 indices, and throw on one that is out of range.
// Each index replaces one coordinate of its own position, as in GatherElements.
Addresses element_addresses(const Shape& data, const Tensor& indices, int64_t axis);
// The last axis of the indices holds leading coordinates, as in GatherND.
Addresses tuple_addresses(const Shape& data, const Tensor& indices, int64_t batch_axes);

}  // namespace lockstep
