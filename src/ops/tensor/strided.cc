#include "ops/tensor/strided.h"

#include <algorithm>
#include <cstdlib>

#include "core/threads.h"
#include "simd/copy.h"

namespace lockstep {
namespace {

// Moving this many bytes counts as one simple operation when work is shared out.
constexpr int64_t kBytesPerOperation = 8;

// The loops of a copy, outermost first.
struct Loops {
  Dims sizes, from, to;

  void add(int64_t size, int64_t from_stride, int64_t to_stride) {
    sizes.push_back(size);
    from.push_back(from_stride);
    to.push_back(to_stride);
  }
  void erase(size_t i) {
    for (Dims* list : {&sizes, &from, &to}) list->erase(i);
  }
};

// Drops the axes of size 1, and merges each axis with the next where both tensors run on without a gap.
Loops merged_loops(const Shape& shape, const Dims& from, const Dims& to) {
  Loops loops;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    if (!loops.sizes.empty() && loops.from.back() == from[i] * shape[i] && loops.to.back() == to[i] * shape[i]) {
      loops.sizes.back() *= shape[i];
      loops.from.back() = from[i];
      loops.to.back() = to[i];
    } else {
      loops.add(shape[i], from[i], to[i]);
    }
  }
  return loops;
}

// Two of a copy's loops, which one call of the kernel runs.
struct InnerBlock {
  int64_t rows = 1;
  int64_t columns = 1;
  simd::Steps from, to;
  bool transposes = false;
};

// Takes out the innermost loop, along with the one that reads consecutive elements or else the next.
InnerBlock take_block(Loops& loops) {
  InnerBlock block;
  if (loops.sizes.empty()) return block;
  block.columns = loops.sizes.back();
  block.from.column = loops.from.back();
  block.to.column = loops.to.back();
  loops.erase(loops.sizes.size() - 1);
  if (loops.sizes.empty()) return block;

  const size_t consecutive = std::find(loops.from.begin(), loops.from.end(), 1) - loops.from.begin();
  block.transposes = std::abs(block.from.column) > 1 && consecutive < loops.sizes.size();
  const size_t row = block.transposes ? consecutive : loops.sizes.size() - 1;
  block.rows = loops.sizes[row];
  block.from.row = loops.from[row];
  block.to.row = loops.to[row];
  loops.erase(row);
  return block;
}

void copy_bytes(const char* from, char* to, int64_t element_size, Loops loops) {
  const InnerBlock block = take_block(loops);
  // A tile's source and target fit in the first-level cache together, and tiles are what threads share out.
  const int64_t tile_size = 16384 / element_size;
  if (loops.sizes.empty() && block.rows * block.columns <= tile_size) {
    return simd::copy_block(element_size, from, block.from, to, block.to, block.rows, block.columns);
  }
  constexpr int64_t kTransposedRows = 64;
  const int64_t columns =
      std::min(block.columns, block.transposes ? tile_size / std::min(block.rows, kTransposedRows) : tile_size);
  const int64_t rows = std::min(block.rows, tile_size / columns);
  const size_t row_loop = loops.sizes.size();
  loops.add(ceil_div(block.rows, rows), rows * block.from.row, rows * block.to.row);
  loops.add(ceil_div(block.columns, columns), columns * block.from.column, columns * block.to.column);

  const int64_t grain = grain_for(rows * columns * element_size / kBytesPerOperation);
  parallel_for(loops.sizes.product(), grain, [&](int64_t begin, int64_t end) {
    Dims at = unravel(begin, loops.sizes);
    for (int64_t tile = begin; tile < end; ++tile, advance(at, loops.sizes)) {
      simd::copy_block(element_size, from + dot(at, loops.from) * element_size, block.from,
                       to + dot(at, loops.to) * element_size, block.to,
                       std::min(rows, block.rows - at[row_loop] * rows),
                       std::min(columns, block.columns - at[row_loop + 1] * columns));
    }
  });
}

bool is_contiguous(const Dims& strides, const Shape& shape) {
  int64_t expected = 1;
  for (int64_t i = shape.rank() - 1; i >= 0; --i) {
    if (shape[i] != 1 && strides[i] != expected) return false;
    expected *= shape[i];
  }
  return true;
}

}  // namespace

void copy_strided(const Tensor& from, const Layout& source, Tensor& to, const Layout& target, const Shape& shape) {
  if (from.dtype() != to.dtype()) fail("cannot mix {} and {}", to.dtype(), from.dtype());
  if (shape.contains(0)) return;
  if (from.dtype() == DType::String) {
    const std::string* in = from.data<std::string>() + source.offset;
    std::string* out = to.data<std::string>() + target.offset;
    Dims at(shape.size());
    do out[dot(at, target.strides)] = in[dot(at, source.strides)];
    while (advance(at, shape));
    return;
  }
  const auto size = static_cast<int64_t>(size_of(from.dtype()));
  copy_bytes(static_cast<const char*>(from.raw()) + source.offset * size,
             static_cast<char*>(to.raw()) + target.offset * size, size,
             merged_loops(shape, source.strides, target.strides));
}

Tensor strided(const Tensor& from, const Layout& source, const Shape& shape) {
  if (shape.product() == 0) return from.view(0, shape);
  if (is_contiguous(source.strides, shape)) return from.view(source.offset, shape);
  Tensor result = from.like(shape);
  copy_strided(from, source, result, {strides_of(shape)}, shape);
  return result;
}

Tensor transposed(const Tensor& x, const Dims& perm) {
  const Dims strides = strides_of(x.shape());
  Dims seen(perm.size());
  Shape shape;
  Layout source;
  for (const int64_t axis : perm) {
    if (axis < 0 || axis >= std::min(x.rank(), perm.rank()) || seen[axis]++ > 0) break;
    shape.push_back(x.shape()[axis]);
    source.strides.push_back(strides[axis]);
  }
  if (perm.rank() != x.rank() || shape.rank() != x.rank()) {
    fail("{} is no permutation of the axes of the shape {}", perm, x.shape());
  }
  return strided(x, source, shape);
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  return strided(x, {broadcast_strides(x.shape(), shape)}, shape);
}

Tensor filled(const Tensor& value, const Shape& shape) {
  Tensor result = value.like(shape);
  copy_strided(value.view(0, {}), {{0}}, result, {{1}}, {result.size()});
  return result;
}

Tensor slice_along(const Tensor& x, int64_t axis, int64_t first, int64_t count) {
  Shape shape = x.shape();
  shape[axis] = count;
  Layout source{strides_of(x.shape())};
  source.offset = first * source.strides[axis];
  return strided(x, source, shape);
}

Tensor take_along(const Tensor& x, int64_t axis, std::span<const int64_t> indices) {
  const auto count = static_cast<int64_t>(indices.size());
  if (count == 1) return slice_along(x, axis, indices[0], 1);
  Shape shape = x.shape();
  const int64_t length = std::exchange(shape[axis], count);
  Tensor result = x.like(shape);
  if (result.size() == 0) return result;

  const int64_t inner = shape.product(axis + 1);
  const int64_t row_bytes = inner * static_cast<int64_t>(size_of(x.dtype()));
  parallel_for(result.size() / inner, grain_for(1 + row_bytes / kBytesPerOperation), [&](int64_t row, int64_t end) {
    for (int64_t outer = row / count, first = row % count; row < end; ++outer, first = 0) {
      const int64_t run = std::min(count - first, end - row);
      if (x.dtype() == DType::String) {
        for (int64_t i = 0; i < run; ++i) {
          copy_elements(x, (outer * length + indices[first + i]) * inner, result, (row + i) * inner, inner);
        }
      } else {
        simd::gather_rows(row_bytes, static_cast<const char*>(x.raw()) + outer * length * row_bytes, &indices[first],
                          run, static_cast<char*>(result.raw()) + row * row_bytes);
      }
      row += run;
    }
  });
  return result;
}

Tensor concatenated(size_t count, FunctionRef<const Tensor&(size_t)> part, int64_t axis) {
  if (count == 0) fail("there is nothing to concatenate");
  // Early exporters wrote "nothing" as a tensor of the shape [0], whatever the rank of the others.
  const auto is_nothing = [](const Tensor& x) { return x.rank() == 1 && x.size() == 0; };
  size_t first = 0;
  while (first + 1 < count && is_nothing(part(first))) ++first;
  Shape shape = part(first).shape();
  axis = normalize_axis(axis, shape.rank());
  shape[axis] = 0;

  const Tensor* widest = &part(first);
  for (size_t i = 0; i < count; ++i) {
    const Tensor& x = part(i);
    bool fits = x.rank() == shape.rank();
    for (int64_t k = 0; fits && k < x.rank(); ++k) fits = k == axis || x.shape()[k] == shape[k];
    if (!(fits || is_nothing(x)) || x.declared() != widest->declared()) {
      fail("cannot concatenate {} and {} along axis {}", describe(part(first)), describe(x), axis);
    }
    if (fits) shape[axis] = checked_add(shape[axis], x.shape()[axis]);
    if (size_of(x.dtype()) > size_of(widest->dtype())) widest = &x;
  }
  if (part(first).shape() == shape) return part(first);

  Tensor result = widest->like(shape);
  if (result.size() == 0) return result;
  const int64_t outer = shape.product(0, axis);
  Layout target{{result.size() / outer, 1}};
  for (size_t i = 0; i < count; ++i) {
    const int64_t width = part(i).size() / outer;
    const Tensor x = part(i).stored_as(result.dtype());
    constexpr int64_t kTooShortToPlan = 1024;
    if (outer == 1 && width < kTooShortToPlan) {
      copy_elements(x, 0, result, target.offset, width);
    } else {
      copy_strided(x, {{width, 1}}, result, target, {outer, width});
    }
    target.offset += width;
  }
  return result;
}

}  // namespace lockstep
