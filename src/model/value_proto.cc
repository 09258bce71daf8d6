// Sequences, maps and optionals to and from their messages.

#include <onnx/onnx-data.pb.h>

#include "model/io.h"
#include "model/proto.h"

namespace lockstep {
namespace {

using ValueKind = Type::Kind;

Type element_of(const Type& type) { return type.element ? *type.element : Type{}; }

// SequenceProto and OptionalProto number the kinds alike.
int number_of(ValueKind kind) {
  switch (kind) {
    case ValueKind::Sequence: return onnx::SequenceProto::SEQUENCE;
    case ValueKind::Map: return onnx::SequenceProto::MAP;
    case ValueKind::Optional: return onnx::SequenceProto::OPTIONAL;
    default: return onnx::SequenceProto::TENSOR;
  }
}

// What a container holds: as declared or, failing that, as its first item shows.
Type held_type(const Type& container, const Value& item) {
  const Type declared = element_of(container);
  return declared.kind != ValueKind::Unknown ? declared : Type::of(item);
}

void write(const Value& value, const Type& type, onnx::OptionalProto& message);

void write(const Value& value, onnx::MapProto& message) {
  const Tensor& keys = value.map_keys();
  message.set_key_type(static_cast<int>(keys.dtype()));
  message.mutable_values()->set_elem_type(onnx::SequenceProto::TENSOR);
  for (int64_t i = 0; i < keys.size(); ++i) {
    const Tensor key = keys.view(i, {});
    keys.dtype() == DType::String ? message.add_string_keys(key.item<std::string>())
                                  : message.add_keys(key.item<int64_t>());
    proto::write(value.map_values().view(i, {}), "", *message.mutable_values()->add_tensor_values());
  }
}

void write(const Value& value, const Type& type, onnx::SequenceProto& message) {
  const Type held = held_type(type, value.items().empty() ? Value() : value.items()[0]);
  message.set_elem_type(number_of(held.kind));
  for (const Value& item : value.items()) {
    switch (held.kind) {
      case ValueKind::Sequence: write(item, held, *message.add_sequence_values()); break;
      case ValueKind::Optional: write(item, held, *message.add_optional_values()); break;
      case ValueKind::Map: write(item, *message.add_map_values()); break;
      default: proto::write(item.tensor(), "", *message.add_tensor_values());
    }
  }
}

void write(const Value& value, const Type& type, onnx::OptionalProto& message) {
  const Type held = held_type(type, value);
  message.set_elem_type(value.is_none() ? onnx::OptionalProto::UNDEFINED : number_of(held.kind));
  if (value.is_tensor()) proto::write(value.tensor(), "", *message.mutable_tensor_value());
  if (value.is_sequence()) write(value, held, *message.mutable_sequence_value());
  if (value.is_map()) write(value, *message.mutable_map_value());
}

class Reader {
 public:
  Value read(onnx::TensorProto& message, const Type& /*type*/) { return proto::read(message, sources_); }

  Value read(onnx::SequenceProto& message, const Type& type) {
    const Type held = element_of(type);
    std::vector<Value> items;
    for (auto& item : *message.mutable_tensor_values()) items.push_back(read(item, held));
    for (auto& item : *message.mutable_sparse_tensor_values()) items.emplace_back(proto::read(item, sources_));
    for (auto& item : *message.mutable_sequence_values()) items.push_back(read(item, held));
    for (auto& item : *message.mutable_map_values()) items.push_back(read(item, held));
    for (auto& item : *message.mutable_optional_values()) items.push_back(read(item, held));
    return Value::sequence(std::move(items), held.dtype);
  }

  Value read(onnx::MapProto& message, const Type& type) {
    const DType key_type = dtype_from_onnx(message.key_type());
    const Tensor keys =
        key_type == DType::String
            ? Tensor::vector(std::vector<std::string>(message.string_keys().begin(), message.string_keys().end()))
            : Tensor::vector(std::vector<int64_t>(message.keys().begin(), message.keys().end())).cast(key_type);
    const Value items = read(*message.mutable_values(), type);
    const DType dtype = items.element_type() != DType::Undefined ? items.element_type() : DType::Float32;
    Tensor values(dtype, {static_cast<int64_t>(items.items().size())});
    for (int64_t i = 0; i < values.size(); ++i) copy_elements(items.items()[i].tensor().reshaped({}), 0, values, i, 1);
    return Value::map(keys, values);
  }

  Value read(onnx::OptionalProto& message, const Type& type) {
    const Type held = element_of(type);
    if (message.has_tensor_value()) return read(*message.mutable_tensor_value(), held);
    if (message.has_sequence_value()) return read(*message.mutable_sequence_value(), held);
    if (message.has_map_value()) return read(*message.mutable_map_value(), held);
    if (message.has_optional_value()) return read(*message.mutable_optional_value(), held);
    return {};
  }

  template <class Message>
  Value parse(std::string_view bytes, const Type& type, const char* what) {
    Message message;
    proto::parse(bytes, message, what);
    return read(message, type);
  }

 private:
  proto::Sources sources_;
};

template <class Message, class Write>
std::string named(const std::string& name, const Write& write) {
  Message message;
  message.set_name(name);
  write(message);
  return message.SerializeAsString();
}

}  // namespace

std::string serialize(const Value& value, const ValueInfo& info) {
  if (info.type.kind == ValueKind::Optional || value.is_none()) {
    return named<onnx::OptionalProto>(info.name, [&](auto& message) { write(value, info.type, message); });
  }
  if (value.is_map()) return named<onnx::MapProto>(info.name, [&](auto& message) { write(value, message); });
  if (value.is_sequence())
    return named<onnx::SequenceProto>(info.name, [&](auto& message) { write(value, info.type, message); });
  return named<onnx::TensorProto>(info.name, [&](auto& message) { proto::write(value.tensor(), "", message); });
}

Value parse_value(std::string_view bytes, const Type& type) {
  switch (type.kind) {
    case ValueKind::Sequence: return Reader().parse<onnx::SequenceProto>(bytes, type, "a sequence");
    case ValueKind::Map: return Reader().parse<onnx::MapProto>(bytes, type, "a map");
    case ValueKind::Optional: return Reader().parse<onnx::OptionalProto>(bytes, type, "an optional");
    default: return Reader().parse<onnx::TensorProto>(bytes, type, "a tensor");
  }
}

}  // namespace lockstep
