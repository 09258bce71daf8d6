// Elementwise kernels of two or three operands, any of which may be broadcast.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lockstep::simd {

// A block of `rows` by `columns` elements. The output is dense, and may be an operand that is dense too.
struct Tile {
  struct Operand {
    const void* data = nullptr;
    int64_t row_stride = 0;  // In elements.
    bool repeats = false;    // Whether one element serves a whole row. At least one operand does not repeat.
  };
  int64_t rows = 0;
  int64_t columns = 0;
  Operand in[3];
  void* out = nullptr;

  template <class T>
  const T* row(int operand, int64_t index) const {
    return static_cast<const T*>(in[operand].data) + index * in[operand].row_stride;
  }
};
using TileKernel = void (*)(const Tile&);

// out = f(in[0], in[1]). It is inlined so that the compiler vectorises it for the caller's instruction set.
template <class A, class B, class F>
[[gnu::always_inline]] inline void map_tile(const Tile& tile, const F& f) {
  const int64_t columns = tile.columns;
  auto* y = static_cast<decltype(f(A{}, B{}))*>(tile.out);
  for (int64_t r = 0; r < tile.rows; ++r, y += columns) {
    const A* a = tile.row<A>(0, r);
    const B* b = tile.row<B>(1, r);
    if (tile.in[1].repeats) {
      const B second = *b;
      for (int64_t i = 0; i < columns; ++i) y[i] = f(a[i], second);
    } else if (tile.in[0].repeats) {
      const A first = *a;
      for (int64_t i = 0; i < columns; ++i) y[i] = f(first, b[i]);
    } else {
      for (int64_t i = 0; i < columns; ++i) y[i] = f(a[i], b[i]);
    }
  }
}

// Min and Max pass NaN on. The comparisons write bool.
enum class Binary : uint8_t { Add, Sub, Mul, Div, Min, Max, PRelu, Equal, Less, LessOrEqual };

// T is float, double, int32_t, int64_t or uint64_t. Integers wrap around, and a division by 0 gives 0.
template <class T>
TileKernel binary_kernel(Binary op);

// On the bits of unsigned integers of 1, 2, 4 or 8 bytes, and so on bool too.
enum class Logic : uint8_t { And, Or, Xor };
TileKernel logic_kernel(Logic op, size_t element_size);

// out = in[0] ? in[1] : in[2], for a bool and two elements of 1, 2, 4 or 8 bytes.
TileKernel select_kernel(size_t element_size);

}  // namespace lockstep::simd
