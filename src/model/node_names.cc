#include "model/node_names.h"

#include <algorithm>
#include <set>

#include "model/nesting.h"

namespace lockstep {
namespace {

NodeNames::key_type naming_key(const Node& node) {
  const auto made = std::ranges::find_if(node.outputs, [](const std::string& name) { return !name.empty(); });
  return {node.name, made != node.outputs.end() ? *made : ""};
}

void apply_node_names(Graph& graph, const NodeNames& names) {
  for (Node& node : graph.nodes) {
    if (const auto found = names.find(naming_key(node)); found != names.end()) node.name = found->second;
    edit_subgraphs(node, [&](Graph& body) { apply_node_names(body, names); });
  }
}

}  // namespace

NodeNames name_nodes_apart(Graph& graph) {
  std::map<std::string, std::set<std::string>> outputs_by_name;
  for_each_node(graph, [&](const Node& node) { outputs_by_name[node.name].insert(naming_key(node).second); });
  std::set<std::string> taken = {""};
  for (const auto& [name, outputs] : outputs_by_name) {
    if (outputs.size() == 1) taken.insert(name);
  }
  NodeNames names;
  for (const auto& [name, outputs] : outputs_by_name) {
    if (!name.empty() && outputs.size() == 1) continue;
    for (const std::string& output : outputs) {
      std::string fresh = output;
      while (!taken.insert(fresh).second) fresh += '_';
      if (fresh != name) names[{name, output}] = fresh;
    }
  }
  apply_node_names(graph, names);
  return names;
}

}  // namespace lockstep
