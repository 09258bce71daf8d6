// Moving elements of 1, 2, 4, 8 or 16 bytes. Nothing here is threaded, and a source must not overlap its target.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lockstep::simd {

// The distances, in elements, from one row of a block to the next and from one column to the next.
struct Steps {
  int64_t row = 0;
  int64_t column = 1;
};

// to[r * to_steps.row + c * to_steps.column] = from[r * from_steps.row + c * from_steps.column]. A step of the source
// may be zero or negative. Plain rows, fills and transposes each have a fast path.
void copy_block(size_t element_size, const void* from, Steps from_steps, void* to, Steps to_steps, int64_t rows,
                int64_t columns);

// Row i of `to` becomes row indices[i] of `from`. Rows may have any number of bytes.
void gather_rows(size_t row_bytes, const void* from, const int64_t* indices, int64_t count, void* to);

}  // namespace lockstep::simd
