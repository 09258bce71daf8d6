#include "core/value.h"

#include <algorithm>

namespace lockstep {

// A map keeps its keys and its values as two items.
struct Value::Contents {
  std::vector<Value> items;
  DType element_type;
};

Value Value::sequence(std::vector<Value> items, DType element_type) {
  if (!items.empty() && items[0].is_tensor()) element_type = items[0].tensor().declared();
  Value value;
  value.kind_ = Kind::Sequence;
  value.contents_ = std::make_shared<Contents>(Contents{std::move(items), element_type});
  return value;
}

Value Value::map(Tensor keys, Tensor values) {
  if (keys.rank() != 1 || keys.shape() != values.shape()) {
    fail("a map's keys {} do not match its values {}", keys.shape(), values.shape());
  }
  Value value = sequence({std::move(keys), std::move(values)});
  value.kind_ = Kind::Map;
  return value;
}

const std::vector<Value>& Value::items() const {
  if (!is_sequence()) wrong_kind("a sequence");
  return contents_->items;
}

DType Value::element_type() const {
  if (!is_sequence()) wrong_kind("a sequence");
  return contents_->element_type;
}

const Tensor& Value::map_keys() const {
  if (!is_map()) wrong_kind("a map");
  return contents_->items[0].tensor();
}

const Tensor& Value::map_values() const {
  if (!is_map()) wrong_kind("a map");
  return contents_->items[1].tensor();
}

Value Value::narrowed() const {
  if (!contents_) return tensor_.narrowed();
  if (is_map()) return map(map_keys(), map_values().narrowed());
  std::vector<Value> narrow;
  narrow.reserve(items().size());
  for (const Value& item : items()) narrow.push_back(item.narrowed());
  return sequence(std::move(narrow), element_type());
}

size_t Value::bytes() const {
  if (!contents_) return tensor_.bytes();
  size_t total = 0;
  for (const Value& item : contents_->items) total += item.bytes();
  return total;
}

void Value::wrong_kind(const char* expected) const { fail("expected {}, but got {}", expected, describe(*this)); }

std::string describe(const Value& value) {
  if (value.is_tensor()) return describe(value.tensor());
  if (value.is_sequence()) return fmt::format("a sequence of {}", value.items().size());
  if (value.is_map()) return fmt::format("a map of {}", value.map_keys().size());
  return "nothing";
}

bool identical(const Value& a, const Value& b) {
  if (a.kind() != b.kind()) return false;
  if (a.is_tensor()) return identical(a.tensor(), b.tensor());
  if (a.is_map()) return identical(a.map_keys(), b.map_keys()) && identical(a.map_values(), b.map_values());
  return a.is_none() || std::equal(a.items().begin(), a.items().end(), b.items().begin(), b.items().end(),
                                   [](const Value& x, const Value& y) { return identical(x, y); });
}

}  // namespace lockstep
