#include "model/schema.h"

#include <onnx/checker.h>
#include <onnx/defs/schema.h>
#include <onnx/shape_inference/implementation.h>

#include <unordered_set>

#include "core/limits.h"
#include "model/proto.h"
#include "model/schema_table.h"

// Its header defines every adapter between two opsets, which takes longer to compile than the rest of this folder.
namespace onnx::version_conversion {
ModelProto ConvertVersion(const ModelProto& model, int opset);  // NOLINT(readability-identifier-naming)
}

namespace lockstep {
namespace {

// The model as a message in which large weights are inputs. The checker and inference need only their types.
onnx::ModelProto without_weights(const Model& model) {
  constexpr int64_t kLargestKept = 1024;
  Model light = model;
  std::unordered_set<std::string> inputs;
  for (const ValueInfo& input : model.graph.inputs) inputs.insert(input.name);
  std::erase_if(light.graph.initializers, [&](const Initializer& weight) {
    if (weight.tensor.size() <= kLargestKept) return false;
    if (!inputs.contains(weight.name)) light.graph.inputs.push_back({weight.name, Type::of(weight.tensor)});
    return true;
  });
  onnx::ModelProto message;
  proto::write(light, message);
  return message;
}

}  // namespace

int newest_opset(const std::string& domain) {
  const auto& ranges = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map();
  const auto found = ranges.find(domain);
  return found != ranges.end() ? found->second.second : 0;
}

void resolve(Node& node, const Opsets& opsets) {
  const auto imported = opsets.find(node.domain);
  const std::string domain = node.domain.empty() ? "ai.onnx" : node.domain;
  if (imported == opsets.end()) fail("the model imports no opset of the domain '{}'", domain);
  const int opset = imported->second;
  const int newest = newest_opset(node.domain);
  if (newest > 0 && opset > newest)
    unsupported("opset {} of {} is newer than {}, the last that Lockstep knows", opset, domain, newest);

  const onnx::OpSchema* schema = find_schema(node.domain, node.op_type, opset);
  node.version = schema != nullptr ? schema->since_version() : opset;
  if (schema == nullptr) return;
  proto::Sources sources;
  for (const auto& [name, attribute] : schema->attributes()) {
    if (attribute.default_value.type() == onnx::AttributeProto::UNDEFINED || node.has(name)) continue;
    onnx::AttributeProto value = attribute.default_value;
    node.attributes.push_back(proto::read(value, sources));
  }
}

int64_t ir_version_for(const Opsets& opsets) {
  // The first opset of ai.onnx that came with each IR version from 5 on. Version 4 is the oldest that lets an
  // initializer be a constant.
  constexpr int kFirstOpsets[] = {10, 11, 12, 15, 19, 21, 23, 24, 25, 28};
  const auto standard = opsets.find("");
  const auto ml = opsets.find("ai.onnx.ml");
  int64_t version = 4;
  for (const int first : kFirstOpsets) version += standard != opsets.end() && standard->second >= first ? 1 : 0;
  if (ml != opsets.end() && ml->second > 1) version = std::max<int64_t>(version, 5 + ml->second);
  return version;
}

std::optional<std::string> checker_complaint(const Model& model) {
  const Timed timed;  // libonnx never looks at the clock, but a watchdog does.
  try {
    onnx::checker::check_model(without_weights(model), /*full_check=*/true);
  } catch (const LimitError&) {
    throw;
  } catch (const std::exception& e) {
    return e.what();
  }
  return std::nullopt;
}

void infer_types(Model& model) {
  const Timed timed;
  onnx::ModelProto message = without_weights(model);
  try {
    const onnx::ShapeInferenceOptions options(/*check_type_val=*/false, /*strict_mode_val=*/0, /*data_prop_val=*/true);
    onnx::shape_inference::InferShapes(message, onnx::OpSchemaRegistry::Instance(), options);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): what was inferred before it still holds.
  }
  model.graph.value_infos.clear();
  for (const auto& info : message.graph().value_info())
    model.graph.value_infos.push_back({info.name(), proto::read(info.type())});
  for (int i = 0; i < message.graph().output_size(); ++i)
    model.graph.outputs[i].type = proto::read(message.graph().output(i).type());
}

Model convert_opset(const Model& model, int opset) {
  const Timed timed;
  onnx::ModelProto message;
  proto::write(model, message);
  try {
    message = onnx::version_conversion::ConvertVersion(message, opset);
  } catch (const std::exception& e) {
    fail("cannot convert the model to opset {}: {}", opset, e.what());
  }
  proto::Sources sources;
  Model converted = proto::read(message, sources);
  converted.ir_version = std::max(converted.ir_version, ir_version_for(converted.opsets));
  return converted;
}

}  // namespace lockstep
