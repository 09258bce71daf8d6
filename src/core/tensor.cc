#include "core/tensor.h"

#include <cstring>

#include "core/convert.h"
#include "core/limits.h"

namespace lockstep {
namespace {

[[noreturn]] void refuse_size(const Tensor& tensor) {
  const double bytes = static_cast<double>(tensor.size()) * static_cast<double>(size_of(tensor.dtype()));
  exceed(Limit::TensorSize, fmt::format("{} takes {}", describe(tensor), format_bytes(bytes)));
}

}  // namespace

Tensor::Tensor(DType dtype, Shape shape)
    : size_(shape.product()), shape_(std::move(shape)), dtype_(dtype), declared_(dtype) {
  if (dtype == DType::Undefined) fail("a tensor has no element type");
  int64_t bytes = 0;
  if (__builtin_mul_overflow(size_, size_of(dtype), &bytes)) fail("{} is too large", describe(*this));
  if (bytes > limits().max_tensor_size) refuse_size(*this);
  buffer_ = Buffer(bytes);
  data_ = buffer_.data();
  if (dtype != DType::String) return;

  auto* strings = static_cast<std::string*>(data_);
  std::uninitialized_default_construct_n(strings, size_);
  const auto destroy = [memory = buffer_, size = size_](std::string* first) { std::destroy_n(first, size); };
  buffer_ = Buffer::keeping(std::shared_ptr<std::string>(strings, destroy));
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape));
  if (dtype != DType::String) std::memset(tensor.data_, 0, tensor.bytes());
  return tensor;
}

Tensor Tensor::borrow(DType dtype, Shape shape, const void* data, std::shared_ptr<const void> owner) {
  if (shape.product() == 0) return {dtype, std::move(shape)};  // Its pointer may be null.
  Tensor tensor;
  if (owner) tensor.buffer_ = Buffer::keeping(std::move(owner));
  tensor.data_ = const_cast<void*>(data);
  tensor.size_ = shape.product();
  tensor.shape_ = std::move(shape);
  tensor.dtype_ = tensor.declared_ = dtype;
  if (tensor.bytes() > static_cast<size_t>(limits().max_tensor_size)) refuse_size(tensor);
  return tensor;
}

Dims Tensor::to_dims() const {
  const Tensor integers = as<int64_t>();
  return {integers.data<int64_t>(), integers.data<int64_t>() + size_};
}

Tensor Tensor::reshaped(Shape shape) const {
  if (shape.product() != size_) fail("cannot reshape {} to {}", shape_, shape);
  Tensor result = *this;
  result.shape_ = std::move(shape);
  return result;
}

Tensor Tensor::view(int64_t offset, Shape shape) const {
  const int64_t size = shape.product();
  if (offset < 0 || size > size_ - offset) fail("{} from element {} on does not fit in {}", shape, offset, shape_);
  Tensor result = *this;
  result.data_ = static_cast<char*>(data_) + offset * size_of(dtype_);
  result.size_ = size;
  result.shape_ = std::move(shape);
  return result;
}

Tensor Tensor::reinterpreted(DType dtype) const {
  if (size_of(dtype) != size_of(dtype_)) fail("cannot read the bytes of {} as {}", dtype_, dtype);
  Tensor result = *this;
  result.dtype_ = result.declared_ = dtype;
  return result;
}

Tensor Tensor::declared_as(DType declared) const {
  Tensor result = *this;
  result.declared_ = declared;
  return result;
}

Tensor Tensor::stored_as(DType dtype) const {
  if (dtype == dtype_ || !*this) return *this;
  Tensor result(dtype, shape_);
  result.declared_ = declared_;
  convert(dtype_, data_, dtype, result.data_, size_);
  return result;
}

Tensor Tensor::clone() const {
  Tensor result = like(shape_);
  copy_elements(*this, 0, result, 0, size_);
  return result;
}

Tensor Tensor::like(Shape shape) const {
  Tensor result(dtype_, std::move(shape));
  result.declared_ = declared_;
  return result;
}

void Tensor::wrong_dtype(DType expected) const { fail("expected a tensor of {}, but got {}", expected, dtype_); }

void Tensor::expect_size(int64_t size) const {
  if (size_ != size) fail("expected {} element{}, but got {}", size, size == 1 ? "" : "s", describe(*this));
}

std::string describe(const Tensor& tensor) { return fmt::format("{}{}", tensor.declared(), tensor.shape()); }

std::string format_element(const Tensor& tensor, int64_t index) {
  const Tensor element = tensor.view(index, {});
  switch (info(tensor.dtype()).kind) {
    case TypeKind::String: return element.item<std::string>();
    case TypeKind::Bool: return element.item<bool>() ? "true" : "false";
    case TypeKind::Signed: return std::to_string(element.item<int64_t>());
    case TypeKind::Unsigned: return std::to_string(element.item<uint64_t>());
    case TypeKind::Complex: {
      const DType part = tensor.dtype() == DType::Complex64 ? DType::Float32 : DType::Float64;
      const Tensor parts = Tensor::borrow(part, {2}, element.raw());
      return fmt::format("({}, {})", format_element(parts, 0), format_element(parts, 1));
    }
    default:
      return tensor.dtype() == DType::Float64 ? fmt::format("{}", element.item<double>())
                                              : fmt::format("{}", element.item<float>());
  }
}

bool identical(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (a.size() == 0 || a.raw() == b.raw()) return true;
  if (a.dtype() != DType::String) return std::memcmp(a.raw(), b.raw(), a.bytes()) == 0;
  return std::equal(a.data<std::string>(), a.data<std::string>() + a.size(), b.data<std::string>());
}

void copy_elements(const Tensor& from, int64_t from_index, Tensor& to, int64_t to_index, int64_t count) {
  if (from.dtype() != to.dtype()) fail("cannot mix {} and {}", to.dtype(), from.dtype());
  if (from.dtype() == DType::String) {
    std::copy_n(from.data<std::string>() + from_index, count, to.data<std::string>() + to_index);
  } else if (count > 0) {
    const size_t size = size_of(from.dtype());
    std::memcpy(static_cast<char*>(to.raw()) + to_index * size,
                static_cast<const char*>(from.raw()) + from_index * size, count * size);
  }
}

}  // namespace lockstep
