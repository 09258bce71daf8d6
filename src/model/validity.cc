#include "model/validity.h"

#include <algorithm>

#include "model/schema.h"
#include "model/schema_table.h"

#include "model/nesting.h"

namespace lockstep {
namespace {

constexpr const char* kOtherDomain = "nonstandard";

void forgive(Graph& graph, const Opsets& opsets) {
  sort_nodes(graph);
  const auto standard = opsets.find("");
  for (Node& node : graph.nodes) {
    const bool own = node.domain.empty() && node.op_type.ends_with("LayerNormalization");
    if (own && standard != opsets.end() && find_schema("", node.op_type, standard->second) == nullptr)
      node.domain = kOtherDomain;
    edit_subgraphs(node, [&](Graph& body) { forgive(body, opsets); });
  }
}

}  // namespace

std::optional<std::string> breach_of_standard(const Model& model) {
  Model lenient = model;
  lenient.ir_version = std::max<int64_t>(model.ir_version, 4);
  lenient.opsets[kOtherDomain] = 1;
  if (lenient.graph.name.empty()) lenient.graph.name = "unnamed";
  forgive(lenient.graph, model.opsets);
  std::erase_if(lenient.graph.outputs, [&](const ValueInfo& output) {
    const bool shapeless = output.type.kind == Type::Kind::Tensor && !output.type.shape;
    if (shapeless) lenient.graph.value_infos.push_back(output);
    return shapeless || output.type.kind == Type::Kind::Unknown;
  });
  return checker_complaint(lenient);
}

}  // namespace lockstep
