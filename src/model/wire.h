// Protobuf's wire format, as far as is needed to find or place one field without copying it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lockstep::wire {

struct Field {
  int number = 0;
  std::string_view whole;                   // With its key.
  std::optional<std::string_view> payload;  // Of a string or a message.
};

// Takes the first field off `message`. Gives nothing, and takes nothing, at the end or where it cannot be read.
std::optional<Field> next_field(std::string_view& message);

// Whether messages lie within each other more than `depth` deep, taking whatever reads as a message for one.
bool nests_deeper(std::string_view message, int depth);

// The key and the length that open a string or a message.
std::string field_start(int number, size_t length);

}  // namespace lockstep::wire
