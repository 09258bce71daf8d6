// Reading and writing models and values.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "model/graph.h"

namespace lockstep {

// The model's file in a test case's folder.
inline constexpr const char* kTestCaseModel = "model.onnx";

// The archives hold the message in "__MODEL_PROTO", and each weight in an entry of its name.
enum class Packing : uint8_t { Protobuf, Zip, CompressedZip, Folder };

// Loads a model in any packing, a file in ONNX's text syntax, or the model of a test case's folder. External data is
// mapped, not copied, and must lie within the model's folder. Errors name the file.
Model load_model(const std::string& path);

// The same from the contents of a file. External data is looked for under `folder`, and refused if that is empty.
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
// The same, with the weights in that file whatever their size.
void save_with_external_data(const Model& model, const std::string& path);
void save_packed(const Model& model, const std::string& path, Packing packing);

// Where a weight's raw data lies, in a file beside the model's.
struct WeightPlace {
  std::string file;
  size_t offset = 0, length = 0;
};
// Is asked for each weight that can be external data. One that it gives no place stays in the model's file.
using PlaceWeight = FunctionRef<std::optional<WeightPlace>(const Tensor&)>;
void save_without_weights(const Model& model, const std::string& path, PlaceWeight place);

// These change a model's packing and nothing else, where a Model drops doc strings and the like. They go through one
// serialised ModelProto that holds all its weights.
std::string load_message(const std::string& path);
std::string parse_message(std::string_view bytes, const std::string& folder = "");
void save_message(std::string_view bytes, const std::string& path, Packing packing);

// A value as test cases store it: a TensorProto, SequenceProto, MapProto or OptionalProto, whichever `type` calls for.
std::string serialize(const Value& value, const ValueInfo& info);
Value parse_value(std::string_view bytes, const Type& type);

}  // namespace lockstep
