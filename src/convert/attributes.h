#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "model/graph.h"

namespace lockstep::conversion {

// Reads a node's attributes and remembers which were read. One that no mapping asks for may change what the node
// computes, so finish() makes it an error. The types are those of Node::attr.
class Attributes {
 public:
  explicit Attributes(const Node& node) : node_(node), read_(node.attributes.size()) {}

  // This alone does not count as reading.
  bool has(std::string_view name) const { return node_.has(name); }
  // Null if there is none.
  const Attribute* take(std::string_view name);

  template <class T>
  T get(std::string_view name) {
    take(name);
    return node_.attr<T>(name);
  }
  template <class T>
  T get(std::string_view name, T fallback) {
    return has(name) ? get<T>(name) : std::move(fallback);
  }
  template <class T>
  std::optional<T> find(std::string_view name) {
    return has(name) ? std::optional<T>(get<T>(name)) : std::nullopt;
  }
  // The position of a string in `names`. A missing attribute is the first.
  size_t choice(std::string_view name, std::initializer_list<std::string_view> names);

  // Throws Unsupported if the attribute is there with any other value.
  template <class T>
  void only(std::string_view name, const T& value) {
    if (get<T>(name, value) != value) refuse(name);
  }
  [[noreturn]] void refuse(std::string_view name) const;
  // For attributes that are known to leave the result alone.
  void ignore(std::initializer_list<std::string_view> names);

  // Throws Unsupported, naming every attribute that was not read.
  void finish() const;

 private:
  const Node& node_;
  std::vector<bool> read_;
};

}  // namespace lockstep::conversion
