#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/tensor.h"

namespace lockstep {

// What flows along an edge of a graph. An optional that holds something is simply that thing, and an empty one is None.
// Copies are cheap and share their contents.
class Value {
 public:
  enum class Kind : uint8_t { None, Tensor, Sequence, Map };

  Value() = default;
  Value(Tensor tensor)  // NOLINT(*-explicit-*)
      : tensor_(std::move(tensor)), kind_(tensor_ ? Kind::Tensor : Kind::None) {}
  // `element_type` tells what an empty sequence would hold.
  static Value sequence(std::vector<Value> items, DType element_type = DType::Undefined);
  // Two vectors of one length.
  static Value map(Tensor keys, Tensor values);

  Kind kind() const { return kind_; }
  bool is_none() const { return kind_ == Kind::None; }
  bool is_tensor() const { return kind_ == Kind::Tensor; }
  bool is_sequence() const { return kind_ == Kind::Sequence; }
  bool is_map() const { return kind_ == Kind::Map; }

  // Each throws if the value is of another kind.
  const Tensor& tensor() const {
    if (!is_tensor()) wrong_kind("a tensor");
    return tensor_;
  }
  Tensor& tensor() {
    if (!is_tensor()) wrong_kind("a tensor");
    return tensor_;
  }
  const std::vector<Value>& items() const;
  DType element_type() const;
  const Tensor& map_keys() const;
  const Tensor& map_values() const;

  // With every tensor in it rounded to its declared type.
  Value narrowed() const;
  size_t bytes() const;

 private:
  struct Contents;
  [[noreturn]] void wrong_kind(const char* expected) const;

  Tensor tensor_;
  std::shared_ptr<const Contents> contents_;
  Kind kind_ = Kind::None;
};

// "float32[2,3]", "a sequence of 3", "a map of 2" or "nothing".
std::string describe(const Value& value);
bool identical(const Value& a, const Value& b);

}  // namespace lockstep
