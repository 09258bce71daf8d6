// Reading and writing models and values.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "model/graph.h"

namespace lockstep {

// Loads a model file. External data is mapped, not copied, and must lie within the model's folder. Errors name the
// file.
Model load_model(const std::string& path);

// Parses a serialised ModelProto. External data is looked for under `folder`, and refused if that is empty.
Model parse_model(std::string_view bytes, const std::string& folder = "");
// Parses a model in ONNX's text syntax.
Model parse_model_text(const std::string& text);
// Parses one node in that syntax: "y = Gemm <transB=1> (a, b)".
Node parse_node_text(const std::string& text);

// Serialised messages. Tensors are written in their declared type.
std::string serialize(const Model& model);
std::string serialize(const Node& node);

// Writes one protobuf file, with the weights in "<path>.data" if they are too large for that. A failed write leaves the
// old files whole.
void save_model(const Model& model, const std::string& path);

// A value as test cases store it: a TensorProto, SequenceProto, MapProto or OptionalProto, whichever `type` calls for.
std::string serialize(const Value& value, const ValueInfo& info);
Value parse_value(std::string_view bytes, const Type& type);

}  // namespace lockstep
