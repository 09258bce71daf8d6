#include "core/shape.h"

#include "core/error.h"

namespace lockstep {

void Dims::grow(size_t count) {
  if (count > (1U << 30)) fail("a list of {} integers is too long", count);
  const size_t capacity = std::max<size_t>(count, size_t{2} * capacity_);
  auto* larger = new int64_t[capacity];
  std::copy_n(data(), size_, larger);
  delete[] heap_;
  heap_ = larger;
  capacity_ = static_cast<uint32_t>(capacity);
}

void Dims::resize(size_t count, int64_t value) {
  reserve(count);
  for (size_t i = size_; i < count; ++i) data()[i] = value;
  size_ = static_cast<uint32_t>(count);
}

void Dims::insert(size_t position, int64_t value) {
  push_back(value);
  std::rotate(begin() + position, end() - 1, end());
}

void Dims::erase(size_t position) {
  std::copy(begin() + position + 1, end(), begin() + position);
  --size_;
}

void Dims::append(const Dims& more) {
  for (size_t i = 0, count = more.size(); i < count; ++i) push_back(more[i]);
}

int64_t Dims::product(size_t first, size_t last) const {
  // Zeros are left out of the overflow test, so that no part of an empty shape overflows either.
  int64_t product = 1;
  bool empty = false;
  for (size_t i = first; i < last; ++i) {
    const int64_t size = (*this)[i];
    if (size < 0) fail("the shape {} has a negative size", *this);
    empty |= size == 0;
    if (size > 0 && __builtin_mul_overflow(product, size, &product)) fail("the shape {} is too large", *this);
  }
  return empty ? 0 : product;
}

std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (size_t i = 0; i < dims.size(); ++i) text += (i > 0 ? "," : "") + std::to_string(dims[i]);
  return text + "]";
}

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("the size {} + {} is too large", a, b);
  return sum;
}

int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail("the size {} * {} is too large", a, b);
  return product;
}

int64_t normalize_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Dims normalize_axes(const Dims& axes, int64_t rank) {
  Dims result;
  for (const int64_t given : axes) {
    const int64_t axis = normalize_axis(given, rank);
    if (result.contains(axis)) fail("the axes {} name axis {} twice", axes, axis);
    result.push_back(axis);
  }
  return result;
}

Dims strides_of(const Shape& shape) {
  Dims strides(shape.size(), 1);
  for (int64_t i = shape.rank() - 1; i > 0; --i) strides[i - 1] = checked_mul(strides[i], shape[i]);
  return strides;
}

Dims unravel(int64_t flat, const Shape& shape) {
  Dims position(shape.size());
  for (int64_t i = shape.rank() - 1; i >= 0 && flat > 0; --i) {
    position[i] = flat % shape[i];
    flat /= shape[i];
  }
  return position;
}

bool advance(Dims& position, const Shape& shape) {
  for (int64_t i = shape.rank() - 1; i >= 0; --i) {
    if (++position[i] < shape[i]) return true;
    position[i] = 0;
  }
  return false;
}

int64_t dot(const Dims& position, const Dims& strides) {
  int64_t offset = 0;
  for (size_t i = 0; i < position.size(); ++i) offset += position[i] * strides[i];
  return offset;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  const size_t offset = result.size() - shorter.size();
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& size = result[offset + i];
    if (size == 1) size = shorter[i];
    if (shorter[i] != 1 && shorter[i] != size) fail("the shapes {} and {} do not broadcast", a, b);
  }
  return result;
}

Dims broadcast_strides(const Shape& from, const Shape& to) {
  if (from.size() > to.size()) fail("the shape {} does not broadcast to {}", from, to);
  Dims strides(to.size());
  const size_t offset = to.size() - from.size();
  int64_t stride = 1;
  for (int64_t i = from.rank() - 1; i >= 0; --i) {
    if (from[i] == 1) continue;
    if (from[i] != to[offset + i]) fail("the shape {} does not broadcast to {}", from, to);
    strides[offset + i] = stride;
    stride *= from[i];
  }
  return strides;
}

}  // namespace lockstep
