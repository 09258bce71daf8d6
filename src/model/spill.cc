#include "model/spill.h"

#include <filesystem>

namespace lockstep {

Value Spill::mapped(const Value& value) {
  if (!value.is_tensor() || value.tensor().dtype() == DType::String) return value;
  const Tensor& tensor = value.tensor();
  const std::string path = (folder_ ? *folder_ : folder_.emplace()).path() + "/tensor";
  write_file(path, {static_cast<const char*>(tensor.raw()), tensor.bytes()});
  const auto file = std::make_shared<const MappedFile>(path);
  std::error_code ignored;
  std::filesystem::remove(path, ignored);  // The mapping keeps the bytes, and its end frees their room.
  return Tensor::borrow(tensor.dtype(), tensor.shape(), file->bytes().data(), file);
}

}  // namespace lockstep
