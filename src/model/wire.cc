#include "model/wire.h"

#include <cstdint>

namespace lockstep::wire {
namespace {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

std::optional<uint64_t> take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

}  // namespace

std::optional<Field> next_field(std::string_view& message) {
  std::string_view rest = message;
  const std::optional<uint64_t> key = take_varint(rest);
  if (!key || *key > UINT32_MAX || *key >> 3 == 0) return std::nullopt;
  std::optional<uint64_t> length;
  switch (*key & 7) {
    case kVarint:
      if (take_varint(rest)) length = 0;
      break;
    case kFixed64: length = 8; break;
    case kFixed32: length = 4; break;
    case kDelimited: length = take_varint(rest); break;
    default: break;
  }
  if (!length || *length > rest.size()) return std::nullopt;
  Field field{.number = static_cast<int>(*key >> 3),
              .whole = message.substr(0, message.size() - rest.size() + *length)};
  if ((*key & 7) == kDelimited) field.payload = rest.substr(0, *length);
  message.remove_prefix(field.whole.size());
  return field;
}

bool nests_deeper(std::string_view message, int depth) {
  while (const std::optional<Field> field = next_field(message)) {
    if (field->payload && (depth == 0 || nests_deeper(*field->payload, depth - 1))) return true;
  }
  return false;
}

std::string field_start(int number, size_t length) {
  return varint(static_cast<uint64_t>(number) << 3 | kDelimited) + varint(length);
}

}  // namespace lockstep::wire
