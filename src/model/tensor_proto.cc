// Tensors to and from their messages.

#include <bit>
#include <charconv>
#include <cstring>

#include "model/model_files.h"
#include "model/proto.h"

namespace lockstep::proto {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores little-endian data");

size_t packed_size(DType dtype, int64_t count) { return ceil_div(checked_mul(count, info(dtype).bits), 8); }

// Narrow elements lie in a stream of bits, the lowest first.
Tensor unpack(DType dtype, const Shape& shape, std::string_view bytes) {
  Tensor tensor(dtype, shape);
  auto* out = static_cast<uint8_t*>(tensor.raw());
  const int bits = info(dtype).bits;
  const unsigned sign = is_signed_integer(dtype) ? 1U << (bits - 1) : 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const size_t byte = i * bits / 8;
    unsigned window = static_cast<uint8_t>(bytes[byte]);
    if (byte + 1 < bytes.size()) window |= static_cast<unsigned>(static_cast<uint8_t>(bytes[byte + 1])) << 8;
    out[i] = static_cast<uint8_t>((((window >> (i * bits % 8)) & ((1U << bits) - 1)) ^ sign) - sign);
  }
  return tensor;
}

std::string pack(const Tensor& tensor) {
  std::string bytes(packed_size(tensor.dtype(), tensor.size()), '\0');
  const auto* in = static_cast<const uint8_t*>(tensor.raw());
  const int bits = info(tensor.dtype()).bits;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const size_t byte = i * bits / 8;
    const unsigned window = (in[i] & ((1U << bits) - 1)) << (i * bits % 8);
    bytes[byte] = static_cast<char>(bytes[byte] | window);
    if (window > 0xff) bytes[byte + 1] = static_cast<char>(window >> 8);
  }
  return bytes;
}

Tensor from_bytes(DType dtype, const Shape& shape, const Bytes& bytes) {
  if (dtype == DType::String) fail("strings cannot be stored as raw data");
  const size_t expected = packed_size(dtype, shape.product());
  if (bytes.view.size() != expected) {
    fail("{}{} needs {} bytes of data, but has {}", dtype, shape, expected, bytes.view.size());
  }
  if (info(dtype).bits < 8) return unpack(dtype, shape, bytes.view);
  if (dtype == DType::Bool) return from_bytes(DType::UInt8, shape, bytes).cast(DType::Bool);  // Any byte may be there.
  const bool aligned = reinterpret_cast<uintptr_t>(bytes.view.data()) % std::min<size_t>(size_of(dtype), 8) == 0;
  const Tensor view = Tensor::borrow(dtype, shape, bytes.view.data(), bytes.owner);
  return aligned && bytes.owner ? view : view.clone();
}

size_t parse_size(const onnx::StringStringEntryProto& entry) {
  size_t size = 0;
  const char* last = entry.value().data() + entry.value().size();
  const auto [end, error] = std::from_chars(entry.value().data(), last, size);
  if (error != std::errc() || end != last)
    fail("the external data's {} is '{}', not a size", entry.key(), entry.value());
  return size;
}

Bytes external_bytes(const onnx::TensorProto& message, size_t needed, Sources& sources) {
  std::string location;
  size_t offset = 0;
  size_t length = 0;
  for (const auto& entry : message.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_size(entry);
    if (entry.key() == "length") length = parse_size(entry);
  }
  if (length == 0) length = needed;
  if (sources.file.empty()) fail("its external data '{}' is not loaded; pass the model's path instead", location);
  std::shared_ptr<MappedFile>& file = sources.mapped[location];
  try {
    if (!file) file = std::make_shared<MappedFile>(data_path(sources.file, location));
    const std::string_view bytes = file->bytes();
    if (offset > bytes.size() || length > bytes.size() - offset) {
      fail("it has {} bytes, but {} are needed from offset {} on", bytes.size(), length, offset);
    }
    return {bytes.substr(offset, length), file};
  } catch (...) {
    rethrow_with_context(fmt::format("external data file '{}'", location));
  }
}

template <class Field>
Bytes bytes_of(const Field& field) {
  return {{reinterpret_cast<const char*>(field.data()), field.size() * sizeof(*field.data())}, nullptr};
}

// The low bytes of each entry.
template <class Field>
std::string narrow_entries(const Field& field, size_t size) {
  std::string bytes(field.size() * size, '\0');
  for (int i = 0; i < field.size(); ++i) std::memcpy(bytes.data() + i * size, &field[i], size);
  return bytes;
}

Tensor from_fields(onnx::TensorProto& message, DType dtype, const Shape& shape) {
  switch (dtype) {
    case DType::Float32:
    case DType::Complex64: return from_bytes(dtype, shape, bytes_of(message.float_data()));
    case DType::Float64:
    case DType::Complex128: return from_bytes(dtype, shape, bytes_of(message.double_data()));
    case DType::Int64: return from_bytes(dtype, shape, bytes_of(message.int64_data()));
    case DType::UInt32:
    case DType::UInt64:
      return from_bytes(dtype, shape, {narrow_entries(message.uint64_data(), size_of(dtype)), nullptr});
    case DType::String: {
      if (message.string_data_size() != shape.product()) {
        fail("string{} has {} strings", shape, message.string_data_size());
      }
      Tensor tensor(dtype, shape);
      std::move(message.mutable_string_data()->begin(), message.mutable_string_data()->end(),
                tensor.data<std::string>());
      return tensor;
    }
    default: break;
  }
  std::string bytes = narrow_entries(message.int32_data(), size_of(dtype));
  if (info(dtype).bits != 6) return from_bytes(dtype, shape, {bytes, nullptr});
  for (char& element : bytes) element &= 0x3f;  // These alone have an entry each, and are not packed.
  return from_bytes(DType::UInt8, shape, {bytes, nullptr}).reinterpreted(dtype);
}

}  // namespace

Tensor read(onnx::TensorProto& message, Sources& sources) try {
  const DType dtype = dtype_from_onnx(message.data_type());
  if (dtype == DType::Undefined) fail("it has no element type");
  const Shape shape(message.dims().begin(), message.dims().end());
  if (message.data_location() == onnx::TensorProto::EXTERNAL) {
    return from_bytes(dtype, shape, external_bytes(message, packed_size(dtype, shape.product()), sources));
  }
  if (message.raw_data().empty()) return from_fields(message, dtype, shape);
  if (message.raw_data() == "__EXTERNAL" && sources.entry)
    return from_bytes(dtype, shape, sources.entry(message.name()));
  const std::shared_ptr<const std::string> raw(message.release_raw_data());
  return from_bytes(dtype, shape, {*raw, raw});
} catch (...) {
  rethrow_with_context(fmt::format("tensor '{}'", message.name()));
}

Tensor read(onnx::SparseTensorProto& message, Sources& sources) try {
  const Tensor values = read(*message.mutable_values(), sources);
  Tensor dense = Tensor::zeros(values.dtype(), {message.dims().begin(), message.dims().end()});
  if (values.size() == 0) return dense;
  const Tensor indices = read(*message.mutable_indices(), sources).as<int64_t>();
  // An index is either one row-major number or a row of coordinates.
  const Shape limits = indices.rank() == 2 ? dense.shape() : Shape{dense.size()};
  if (indices.size() != values.size() * limits.rank()) {
    fail("{} values do not go with the indices {}", values.size(), indices.shape());
  }
  const auto* index = indices.data<int64_t>();
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t flat = 0;
    for (const int64_t limit : limits) {
      if (*index < 0 || *index >= limit) fail("the index {} is outside the shape {}", *index, dense.shape());
      flat = flat * limit + *index++;
    }
    copy_elements(values, i, dense, flat, 1);
  }
  return dense;
} catch (...) {
  rethrow_with_context(fmt::format("sparse tensor '{}'", message.values().name()));
}

Bytes raw_data(const Tensor& tensor) {
  const auto narrow = std::make_shared<const Tensor>(tensor.narrowed());
  if (info(narrow->dtype()).bits >= 8) return {{static_cast<const char*>(narrow->raw()), narrow->bytes()}, narrow};
  const auto packed = std::make_shared<const std::string>(pack(*narrow));
  return {*packed, packed};
}

void write_header(const Tensor& tensor, const std::string& name, onnx::TensorProto& message) {
  if (!name.empty()) message.set_name(name);
  message.set_data_type(static_cast<int>(tensor.declared()));
  for (const int64_t size : tensor.shape()) message.add_dims(size);
}

void write(const Tensor& tensor, const std::string& name, onnx::TensorProto& message) {
  write_header(tensor, name, message);
  if (tensor.dtype() == DType::String) {
    for (const std::string& text : tensor.span<std::string>()) message.add_string_data(text);
  } else {
    const Bytes bytes = raw_data(tensor);
    message.set_raw_data(bytes.view.data(), bytes.view.size());
  }
}

void write(const Tensor& tensor, onnx::SparseTensorProto& message) {
  const Tensor zero = Tensor::zeros(tensor.dtype(), {});
  std::vector<int64_t> indices;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!identical(tensor.view(i, {}), zero)) indices.push_back(i);
  }
  Tensor values = tensor.like({static_cast<int64_t>(indices.size())});
  for (int64_t i = 0; i < values.size(); ++i) copy_elements(tensor, indices[i], values, i, 1);
  write(values, "values", *message.mutable_values());
  write(Tensor::vector(indices), "indices", *message.mutable_indices());
  for (const int64_t size : tensor.shape()) message.add_dims(size);
}

}  // namespace lockstep::proto
