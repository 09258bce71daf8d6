// Between our structs and ONNX's messages. This header is private to src/model: it brings in protobuf.
#pragma once

#include <onnx/onnx_pb.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "model/files.h"
#include "model/graph.h"

namespace lockstep::proto {

// Bytes, and what keeps them alive.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;
};

// Where the bytes of a tensor are found when its message does not hold them.
struct Sources {
  std::string file;  // The model's, beside which its external data lies. That is refused if this is empty.
  // The archive entry for a tensor whose raw data is "__EXTERNAL".
  std::function<Bytes(const std::string& name)> entry;
  std::map<std::string, std::shared_ptr<MappedFile>> mapped;
};

// Reading takes the raw data out of a message rather than copy it.
Tensor read(onnx::TensorProto& message, Sources& sources);
Tensor read(onnx::SparseTensorProto& message, Sources& sources);
Type read(const onnx::TypeProto& message);
Attribute read(onnx::AttributeProto& message, Sources& sources);
Node read(onnx::NodeProto& message, Sources& sources);
Graph read(onnx::GraphProto& message, Sources& sources);
Function read(onnx::FunctionProto& message, Sources& sources);
Model read(onnx::ModelProto& message, Sources& sources);

// The raw data of a tensor that is no string, in its declared type and with narrow types packed.
Bytes raw_data(const Tensor& tensor);
// The name, the type and the shape.
void write_header(const Tensor& tensor, const std::string& name, onnx::TensorProto& message);

void write(const Tensor& tensor, const std::string& name, onnx::TensorProto& message);
void write(const Tensor& tensor, onnx::SparseTensorProto& message);
void write(const Type& type, onnx::TypeProto& message);
void write(const Attribute& attribute, onnx::AttributeProto& message);
void write(const Node& node, onnx::NodeProto& message);
void write(const Graph& graph, onnx::GraphProto& message);
void write(const Function& function, onnx::FunctionProto& message);
void write(const Model& model, onnx::ModelProto& message);

// Parses a message, adding to what it holds, or throws with `what` it should have been.
void parse(std::string_view bytes, google::protobuf::MessageLite& message, const char* what);

}  // namespace lockstep::proto
