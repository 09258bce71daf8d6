#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "convert/attributes.h"

namespace lockstep::conversion::mxnet {

// "(3, 3)", "[3,3]", "(3L,)", "3" or "()". Every entry must fit 32 bits, so the product of two cannot overflow.
Dims parse_tuple(std::string_view text);

// The attributes of an MXNet node, which are Python's values as text. "None" counts as absent.
class Settings {
 public:
  using Bounds = std::vector<std::optional<int64_t>>;

  // Annotations and hints for training or for the GPU count as read.
  explicit Settings(const Node& node);

  bool has(std::string_view name) { return text(name).has_value(); }
  // Without a fallback these throw if the attribute is absent. Integers fit 32 bits.
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {});
  double number(std::string_view name, std::optional<double> fallback = {});
  bool flag(std::string_view name, bool fallback = false);
  DType dtype(std::string_view name, DType fallback);
  // Empty if it is absent.
  Dims tuple(std::string_view name);
  std::vector<double> numbers(std::string_view name, const std::vector<double>& fallback);
  // The ends of a slice, which may be None and of any size.
  Bounds bounds(std::string_view name);
  // The value, which must be one of `names`. It is the first if the attribute is absent.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> names);

  [[noreturn]] void refuse(std::string_view name) const { attributes_.refuse(name); }
  void ignore(std::initializer_list<std::string_view> names) { attributes_.ignore(names); }
  void finish() const { attributes_.finish(); }

 private:
  std::optional<std::string_view> text(std::string_view name);
  template <class T>
  T parsed(std::string_view name, std::optional<T> fallback, T (*parse)(std::string_view));

  Attributes attributes_;
};

}  // namespace lockstep::conversion::mxnet
