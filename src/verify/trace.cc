#include "verify/trace.h"

#include "model/files.h"
#include "verify/oracle.h"

namespace lockstep {

Feeds trace(const Case& given, const Feeds* stand_ins, size_t most_bytes) {
  constexpr size_t kSmallestMapped = size_t{64} << 10;  // A process has some 65,000 mappings.
  Feeds values = given.feeds;
  size_t held = 0;
  std::optional<TemporaryFolder> folder;  // A mapping outlives its file.
  const auto stored = [&](const Value& value) -> Value {
    held += value.bytes();
    if (held <= most_bytes || !value.is_tensor() || value.bytes() < kSmallestMapped ||
        value.tensor().dtype() == DType::String)
      return value;
    const Tensor& tensor = value.tensor();
    const std::string path = fmt::format("{}/{}", (folder ? *folder : folder.emplace()).path(), values.size());
    write_file(path, {static_cast<const char*>(tensor.raw()), tensor.bytes()});
    const auto file = std::make_shared<const MappedFile>(path);
    return Tensor::borrow(tensor.dtype(), tensor.shape(), file->bytes().data(), file);
  };
  const auto keep = [&](Visit& visit) {
    for (size_t i = 0; visit.parent() == nullptr && i < visit.outputs().size(); ++i) {
      if (visit.outputs()[i] != nullptr) values[visit.node().outputs[i]] = stored(visit.outputs()[i]->narrowed());
    }
  };
  const Oracle oracle(given, {.given = stand_ins, .watch = keep});
  return values;
}

}  // namespace lockstep
