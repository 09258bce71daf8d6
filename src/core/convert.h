// Conversion between the numeric element types.
#pragma once

#include <cstdint>

#include "core/dtype.h"

namespace lockstep {

// Converts `count` elements, as Tensor::stored_as describes. NaN becomes the integer 0, and a float past the range of
// 64-bit integers the nearest end of that range. Throws for strings and complex numbers.
void convert(DType from_type, const void* from, DType to_type, void* to, int64_t count);

}  // namespace lockstep
