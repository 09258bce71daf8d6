#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "core/error.h"
#include "core/memory.h"
#include "core/shape.h"

namespace lockstep {

// A dense, row-major array. Copies share their elements, so write only to a tensor that you have just made.
//
// A tensor has two types. `dtype()` is how its elements are stored, and `declared()` is its type in the model. They
// differ where a value is held more widely than the model asks: the oracle keeps every computed float in float64, and
// a float16 kernel works in float32.
class Tensor {
 public:
  // No tensor at all, as for an omitted optional input. It converts to false.
  Tensor() = default;
  // Uninitialised, except that strings are empty. Throws on a shape that is negative or too large.
  Tensor(DType dtype, Shape shape);

  static Tensor zeros(DType dtype, Shape shape);
  // A view of someone else's aligned elements. `owner` keeps them alive; without one the caller must.
  static Tensor borrow(DType dtype, Shape shape, const void* data, std::shared_ptr<const void> owner = nullptr);
  template <class T>
  static Tensor of(Shape shape, std::span<const T> values) {
    Tensor tensor(dtype_of<T>(), std::move(shape));
    tensor.expect_size(static_cast<int64_t>(values.size()));
    std::copy(values.begin(), values.end(), tensor.data<T>());
    return tensor;
  }
  template <class T>
  static Tensor of(Shape shape, std::initializer_list<T> values) {
    return of<T>(std::move(shape), std::span<const T>(values.begin(), values.size()));
  }
  template <class T>
  static Tensor vector(const std::vector<T>& values) {
    return of<T>({static_cast<int64_t>(values.size())}, std::span<const T>(values));
  }
  static Tensor vector(const Dims& values) { return of<int64_t>({values.rank()}, {values.begin(), values.end()}); }
  template <class T>
  static Tensor scalar(const T& value) {
    return of<T>({}, {value});
  }

  explicit operator bool() const { return dtype_ != DType::Undefined; }
  DType dtype() const { return dtype_; }
  DType declared() const { return declared_; }
  const Shape& shape() const { return shape_; }
  int64_t rank() const { return shape_.rank(); }
  // The size along an axis, which may be negative. Throws if there is no such axis.
  int64_t dim(int64_t axis) const { return shape_[normalize_axis(axis, rank())]; }
  int64_t size() const { return size_; }
  size_t bytes() const { return static_cast<size_t>(size_) * size_of(dtype_); }

  // The elements. These throw unless T is the stored type.
  template <class T>
  T* data() {
    expect_dtype(dtype_of<T>());
    return static_cast<T*>(data_);
  }
  template <class T>
  const T* data() const {
    expect_dtype(dtype_of<T>());
    return static_cast<const T*>(data_);
  }
  template <class T>
  std::span<T> span() {
    return {data<T>(), static_cast<size_t>(size_)};
  }
  template <class T>
  std::span<const T> span() const {
    return {data<T>(), static_cast<size_t>(size_)};
  }
  void* raw() { return data_; }
  const void* raw() const { return data_; }

  // The only element, converted to T. Throws unless there is exactly one.
  template <class T>
  T item() const {
    expect_size(1);
    return dtype_ == dtype_of<T>() ? *static_cast<const T*>(data_) : *stored_as(dtype_of<T>()).template data<T>();
  }
  // All the elements as integers: a shape, axes or pads.
  Dims to_dims() const;

  // Views, which share the elements.
  Tensor reshaped(Shape shape) const;
  // The `shape.product()` elements from the row-major index `offset` on.
  Tensor view(int64_t offset, Shape shape) const;
  // The same bytes as another type of the same size.
  Tensor reinterpreted(DType dtype) const;
  Tensor declared_as(DType declared) const;
  void declare(DType declared) { declared_ = declared; }

  // The values in another storage type, with the declared type kept; a view if that is the type already. Floats round
  // to nearest, ties to even. A float becomes an integer by truncation, and an integer too large for its new type
  // wraps.
  Tensor stored_as(DType dtype) const;
  template <class T>
  Tensor as() const {
    return stored_as(dtype_of<T>());
  }
  // The same, but declared as the new type too.
  Tensor cast(DType dtype) const { return stored_as(dtype).declared_as(dtype); }
  // Rounded to the declared type: what a runtime would hold.
  Tensor narrowed() const { return stored_as(declared_); }

  Tensor clone() const;
  // An uninitialised tensor with the same two types.
  Tensor like(Shape shape) const;
  // Whether nobody else can see the elements, so that they may be overwritten.
  bool unique() const { return buffer_.unique(); }

 private:
  void expect_dtype(DType dtype) const {
    if (dtype != dtype_) wrong_dtype(dtype);
  }
  [[noreturn]] void wrong_dtype(DType expected) const;
  void expect_size(int64_t size) const;

  Buffer buffer_;
  void* data_ = nullptr;
  int64_t size_ = 0;
  Shape shape_;
  DType dtype_ = DType::Undefined;
  DType declared_ = DType::Undefined;
};

// "float32[2,3]", by the declared type.
std::string describe(const Tensor& tensor);
// One element as text that reads back to the same value.
std::string format_element(const Tensor& tensor, int64_t index);
// Whether the stored types, the shapes and the bits are the same.
bool identical(const Tensor& a, const Tensor& b);

// Copies `count` elements between tensors of one stored type, strings included.
void copy_elements(const Tensor& from, int64_t from_index, Tensor& to, int64_t to_index, int64_t count);

// Calls visit(T{}) with a type that can move elements of `dtype`: an unsigned integer of their size, or std::string.
// Data movement thus compiles once per size, not once per type. Read the elements through Tensor::raw().
struct Bytes16 {
  uint64_t halves[2];
};
template <class Visitor>
void visit_by_size(DType dtype, const Visitor& visit) {
  if (dtype == DType::String) return visit(std::string{});
  switch (size_of(dtype)) {
    case 1: return visit(uint8_t{});
    case 2: return visit(uint16_t{});
    case 4: return visit(uint32_t{});
    case 8: return visit(uint64_t{});
    case 16: return visit(Bytes16{});
    default: fail("a tensor has no element type");
  }
}

}  // namespace lockstep
