#include "convert/attributes.h"

namespace lockstep::conversion {

const Attribute* Attributes::take(std::string_view name) {
  const Attribute* attribute = node_.find(name);
  if (attribute != nullptr) read_[attribute - node_.attributes.data()] = true;
  return attribute;
}

size_t Attributes::choice(std::string_view name, std::initializer_list<std::string_view> names) {
  take(name);
  return node_.choice_index(name, names);
}

void Attributes::refuse(std::string_view name) const {
  const Attribute* attribute = node_.find(name);
  if (attribute == nullptr) unsupported("the default of the attribute '{}' cannot be converted", name);
  unsupported("the attribute {}={} cannot be converted", name, describe(*attribute));
}

void Attributes::ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) take(name);
}

void Attributes::finish() const {
  std::string unread;
  for (size_t i = 0; i < read_.size(); ++i) {
    const Attribute& attribute = node_.attributes[i];
    if (!read_[i]) unread += fmt::format("{}{}={}", unread.empty() ? "" : ", ", attribute.name, describe(attribute));
  }
  if (!unread.empty()) unsupported("unknown attribute, which might change the result: {}", unread);
}

}  // namespace lockstep::conversion
