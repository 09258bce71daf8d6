#include "verify/report.h"

#include "model/schema.h"

namespace lockstep {

std::string_view name(Verdict verdict) {
  constexpr std::string_view kNames[] = {"ok", "unspecified", "imprecise", "unchecked", "failed", "wrong"};
  return kNames[static_cast<size_t>(verdict)];
}

void keep_graver(Judgement& kept, Judgement other) {
  kept.jumped = other.jumped = kept.jumped || other.jumped;
  if (other.verdict > kept.verdict || (other.verdict == kept.verdict && other.ratio > kept.ratio))
    kept = std::move(other);
}

NodeInfo node_info(const Slicer& slicer, size_t index, const std::string& path, const Feeds& values) {
  const Node& node = slicer.node(index);
  NodeInfo info{.name = node.label(), .path = path, .op_type = node.op_type, .domain = node.domain};
  try {
    Node resolved = node;
    resolve(resolved, slicer.model().opsets);
    info.version = resolved.version;
  } catch (const Error&) {
    info.version = 0;
  }
  for (const Attribute& attribute : node.attributes) info.attributes.emplace_back(attribute.name, describe(attribute));
  const auto typed = [&](const std::string& name) {
    const auto value = values.find(name);
    const Tensor* weight = slicer.initializer(name);
    return std::pair{name, value != values.end() ? describe(value->second)
                           : weight != nullptr   ? describe(*weight)
                                                 : ""};
  };
  for (const std::string& name : node.inputs) info.inputs.push_back(typed(name));
  for (const std::string& name : node.outputs) info.outputs.push_back(typed(name));
  return info;
}

}  // namespace lockstep
