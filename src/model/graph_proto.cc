// Types, nodes, graphs, functions and models to and from their messages.

#include <google/protobuf/io/coded_stream.h>

#include <climits>

#include "core/limits.h"
#include "model/nesting.h"
#include "model/proto.h"
#include "model/wire.h"

namespace lockstep::proto {
namespace {

using Kind = Attribute::Kind;
template <class Message>
using Repeated = google::protobuf::RepeatedPtrField<Message>;

std::string domain_of(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

template <class Message>
Type read_tensor_type(Type::Kind kind, const Message& message) {
  Type type{.kind = kind, .dtype = dtype_from_onnx(message.elem_type())};
  if (!message.has_shape()) return type;
  type.shape.emplace();
  for (const auto& dim : message.shape().dim()) {
    type.shape->push_back({dim.has_dim_value() ? std::max<int64_t>(dim.dim_value(), -1) : -1, dim.dim_param()});
  }
  return type;
}

template <class Message>
void write_tensor_type(const Type& type, Message& message) {
  message.set_elem_type(static_cast<int>(type.dtype));
  if (!type.shape) return;
  onnx::TensorShapeProto& shape = *message.mutable_shape();
  for (const Dim& dim : *type.shape) {
    auto& written = *shape.add_dim();
    if (dim.size >= 0) {
      written.set_dim_value(dim.size);
    } else if (!dim.name.empty()) {
      written.set_dim_param(dim.name);
    }
  }
}

std::vector<ValueInfo> read_infos(const Repeated<onnx::ValueInfoProto>& messages) {
  std::vector<ValueInfo> infos;
  for (const auto& message : messages) infos.push_back({message.name(), read(message.type())});
  return infos;
}

void write_infos(const std::vector<ValueInfo>& infos, Repeated<onnx::ValueInfoProto>& messages) {
  for (const ValueInfo& info : infos) {
    onnx::ValueInfoProto& message = *messages.Add();
    message.set_name(info.name);
    if (info.type.kind != Type::Kind::Unknown) write(info.type, *message.mutable_type());
  }
}

Opsets read_opsets(const Repeated<onnx::OperatorSetIdProto>& messages) {
  Opsets opsets;
  for (const auto& message : messages) {
    opsets[domain_of(message.domain())] = static_cast<int>(std::clamp<int64_t>(message.version(), 0, 1 << 20));
  }
  return opsets;
}

void write_opsets(const Opsets& opsets, Repeated<onnx::OperatorSetIdProto>& messages) {
  for (const auto& [domain, version] : opsets) {
    onnx::OperatorSetIdProto& message = *messages.Add();
    message.set_domain(domain);
    message.set_version(version);
  }
}

// The first exporters did not state an attribute's kind.
Kind kind_of(const onnx::AttributeProto& message) {
  if (message.type() != onnx::AttributeProto::UNDEFINED) return static_cast<Kind>(message.type());
  if (message.has_f()) return Kind::Float;
  if (message.has_i()) return Kind::Int;
  if (message.has_s()) return Kind::String;
  if (message.has_t()) return Kind::Tensor;
  if (message.has_g()) return Kind::Graph;
  if (message.floats_size() > 0) return Kind::Floats;
  return message.strings_size() > 0 ? Kind::Strings : Kind::Ints;
}

}  // namespace

void parse(std::string_view bytes, google::protobuf::MessageLite& message, const char* what) {
  if (bytes.size() > INT_MAX)
    fail("it is larger than protobuf's limit of 2 GiB; large weights belong in external data");
  // A subgraph takes three messages: a node, its attribute and the graph. The rest is for what the innermost holds.
  const int deepest = 3 * static_cast<int>(limits().max_depth) + 12;
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  stream.SetRecursionLimit(deepest);
  if (message.MergeFromCodedStream(&stream) && stream.ConsumedEntireMessage()) return;
  if (wire::nests_deeper(bytes, deepest)) exceed(Limit::Depth, "its subgraphs, types or values nest too deeply");
  fail("it is not {}, or it is truncated or damaged", what);
}

Type read(const onnx::TypeProto& message) {
  const auto holding = [](Type::Kind kind, const onnx::TypeProto& element, int key = 0) {
    return Type{.kind = kind, .dtype = dtype_from_onnx(key), .element = std::make_shared<const Type>(read(element))};
  };
  if (message.has_tensor_type()) return read_tensor_type(Type::Kind::Tensor, message.tensor_type());
  if (message.has_sparse_tensor_type()) return read_tensor_type(Type::Kind::SparseTensor, message.sparse_tensor_type());
  if (message.has_sequence_type()) return holding(Type::Kind::Sequence, message.sequence_type().elem_type());
  if (message.has_optional_type()) return holding(Type::Kind::Optional, message.optional_type().elem_type());
  if (message.has_map_type())
    return holding(Type::Kind::Map, message.map_type().value_type(), message.map_type().key_type());
  return {};
}

void write(const Type& type, onnx::TypeProto& message) {
  const Type element = type.element ? *type.element : Type{};
  switch (type.kind) {
    case Type::Kind::Unknown: return;
    case Type::Kind::Tensor: return write_tensor_type(type, *message.mutable_tensor_type());
    case Type::Kind::SparseTensor: return write_tensor_type(type, *message.mutable_sparse_tensor_type());
    case Type::Kind::Sequence: return write(element, *message.mutable_sequence_type()->mutable_elem_type());
    case Type::Kind::Optional: return write(element, *message.mutable_optional_type()->mutable_elem_type());
    case Type::Kind::Map:
      message.mutable_map_type()->set_key_type(static_cast<int>(type.dtype));
      return write(element, *message.mutable_map_type()->mutable_value_type());
  }
}

Attribute read(onnx::AttributeProto& message, Sources& sources) {
  Attribute result;
  result.name = message.name();
  result.kind = kind_of(message);
  result.reference = message.ref_attr_name();
  if (!result.reference.empty()) return result;
  const auto add_graph = [&](auto& graph) {
    result.graphs.push_back(std::make_shared<const Graph>(read(graph, sources)));
  };
  const auto add_tensor = [&](auto& tensor) { result.tensors.push_back(read(tensor, sources)); };
  const auto add_type = [&](const auto& type) { result.types.push_back(read(type)); };
  const auto each = [](auto* messages, const auto& add) { std::for_each(messages->begin(), messages->end(), add); };
  switch (result.kind) {
    case Kind::Undefined: break;
    case Kind::Float: result.floats = {message.f()}; break;
    case Kind::Int: result.ints = {message.i()}; break;
    case Kind::String: result.strings = {message.s()}; break;
    case Kind::Tensor: add_tensor(*message.mutable_t()); break;
    case Kind::SparseTensor: add_tensor(*message.mutable_sparse_tensor()); break;
    case Kind::Graph: add_graph(*message.mutable_g()); break;
    case Kind::Type: add_type(message.tp()); break;
    case Kind::Floats: result.floats.assign(message.floats().begin(), message.floats().end()); break;
    case Kind::Ints: result.ints.assign(message.ints().begin(), message.ints().end()); break;
    case Kind::Strings: result.strings.assign(message.strings().begin(), message.strings().end()); break;
    case Kind::Tensors: each(message.mutable_tensors(), add_tensor); break;
    case Kind::SparseTensors: each(message.mutable_sparse_tensors(), add_tensor); break;
    case Kind::Graphs: each(message.mutable_graphs(), add_graph); break;
    case Kind::Types: each(message.mutable_type_protos(), add_type); break;
  }
  return result;
}

void write(const Attribute& attribute, onnx::AttributeProto& message) {
  const Kind kind = attribute.kind;
  message.set_name(attribute.name);
  message.set_type(static_cast<onnx::AttributeProto::AttributeType>(kind));
  if (!attribute.reference.empty()) message.set_ref_attr_name(attribute.reference);
  for (const float value : attribute.floats) kind == Kind::Float ? message.set_f(value) : message.add_floats(value);
  for (const int64_t value : attribute.ints) kind == Kind::Int ? message.set_i(value) : message.add_ints(value);
  for (const auto& value : attribute.strings) kind == Kind::String ? message.set_s(value) : message.add_strings(value);
  for (const auto& graph : attribute.graphs)
    write(*graph, kind == Kind::Graph ? *message.mutable_g() : *message.add_graphs());
  for (const Type& type : attribute.types)
    write(type, kind == Kind::Type ? *message.mutable_tp() : *message.add_type_protos());
  for (const Tensor& tensor : attribute.tensors) {
    if (kind == Kind::Tensor || kind == Kind::Tensors) {
      write(tensor, "", kind == Kind::Tensor ? *message.mutable_t() : *message.add_tensors());
    } else {
      write(tensor, kind == Kind::SparseTensor ? *message.mutable_sparse_tensor() : *message.add_sparse_tensors());
    }
  }
}

Node read(onnx::NodeProto& message, Sources& sources) {
  Node node{.op_type = message.op_type(),
            .inputs = {message.input().begin(), message.input().end()},
            .outputs = {message.output().begin(), message.output().end()},
            .name = message.name(),
            .domain = domain_of(message.domain()),
            .overload = message.overload()};
  try {
    for (auto& attribute : *message.mutable_attribute()) node.attributes.push_back(read(attribute, sources));
  } catch (...) {
    rethrow_with_context(describe(node));
  }
  return node;
}

void write(const Node& node, onnx::NodeProto& message) {
  message.set_op_type(node.op_type);
  for (const std::string& input : node.inputs) message.add_input(input);
  for (const std::string& output : node.outputs) message.add_output(output);
  for (const Attribute& attribute : node.attributes) write(attribute, *message.add_attribute());
  if (!node.name.empty()) message.set_name(node.name);
  if (!node.domain.empty()) message.set_domain(node.domain);
  if (!node.overload.empty()) message.set_overload(node.overload);
}

Graph read(onnx::GraphProto& message, Sources& sources) {
  Graph graph{.name = message.name(),
              .inputs = read_infos(message.input()),
              .outputs = read_infos(message.output()),
              .value_infos = read_infos(message.value_info())};
  graph.nodes.reserve(message.node_size());
  for (auto& node : *message.mutable_node()) graph.nodes.push_back(read(node, sources));
  for (auto& tensor : *message.mutable_initializer())
    graph.initializers.push_back({tensor.name(), read(tensor, sources)});
  for (auto& sparse : *message.mutable_sparse_initializer()) {
    graph.initializers.push_back({sparse.values().name(), read(sparse, sources)});
  }
  return graph;
}

void write(const Graph& graph, onnx::GraphProto& message) {
  message.set_name(graph.name.empty() ? "graph" : graph.name);
  for (const Node& node : graph.nodes) write(node, *message.add_node());
  for (const auto& [name, tensor] : graph.initializers) write(tensor, name, *message.add_initializer());
  write_infos(graph.inputs, *message.mutable_input());
  write_infos(graph.outputs, *message.mutable_output());
  write_infos(graph.value_infos, *message.mutable_value_info());
}

Function read(onnx::FunctionProto& message, Sources& sources) {
  Function function{.name = message.name(),
                    .domain = domain_of(message.domain()),
                    .overload = message.overload(),
                    .body = Graph{.name = message.name(), .value_infos = read_infos(message.value_info())},
                    .opsets = read_opsets(message.opset_import())};
  for (auto& node : *message.mutable_node()) function.body.nodes.push_back(read(node, sources));
  for (const std::string& name : message.input()) function.body.inputs.push_back({name});
  for (const std::string& name : message.output()) function.body.outputs.push_back({name});
  for (const std::string& name : message.attribute()) function.attributes.emplace_back().name = name;
  for (auto& attribute : *message.mutable_attribute_proto()) function.attributes.push_back(read(attribute, sources));
  return function;
}

void write(const Function& function, onnx::FunctionProto& message) {
  message.set_name(function.name);
  message.set_domain(function.domain);
  if (!function.overload.empty()) message.set_overload(function.overload);
  for (const Node& node : function.body.nodes) write(node, *message.add_node());
  for (const ValueInfo& input : function.body.inputs) message.add_input(input.name);
  for (const ValueInfo& output : function.body.outputs) message.add_output(output.name);
  for (const Attribute& attribute : function.attributes) {
    attribute.kind == Kind::Undefined ? message.add_attribute(attribute.name)
                                      : write(attribute, *message.add_attribute_proto());
  }
  write_infos(function.body.value_infos, *message.mutable_value_info());
  write_opsets(function.opsets, *message.mutable_opset_import());
}

Model read(onnx::ModelProto& message, Sources& sources) {
  if (!message.has_graph()) fail("it is not an ONNX model, or it is truncated: it holds no graph");
  Model model{.graph = read(*message.mutable_graph(), sources),
              .opsets = read_opsets(message.opset_import()),
              .ir_version = message.ir_version(),
              .producer_name = message.producer_name(),
              .producer_version = message.producer_version()};
  if (model.opsets.empty() && model.ir_version >= 3) fail("it imports no opset, so it may be truncated");
  if (model.opsets.empty()) model.opsets[""] = 1;
  for (auto& function : *message.mutable_functions()) model.functions.push_back(read(function, sources));
  for (const auto& entry : message.metadata_props()) model.metadata.emplace_back(entry.key(), entry.value());
  check_nesting(model);
  sort_nodes(model.graph);
  return model;
}

void write(const Model& model, onnx::ModelProto& message) {
  message.set_ir_version(model.ir_version);
  // These two are written even when empty. OpenVINO takes bytes for ONNX only if the first three fields differ, and
  // the ones that repeat (opset imports, functions, metadata) may come before the graph.
  message.set_producer_name(model.producer_name);
  message.set_producer_version(model.producer_version);
  write(model.graph, *message.mutable_graph());
  write_opsets(model.opsets, *message.mutable_opset_import());
  for (const Function& function : model.functions) write(function, *message.add_functions());
  for (const auto& [key, value] : model.metadata) {
    auto& entry = *message.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
}

}  // namespace lockstep::proto
