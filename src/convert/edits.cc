#include "convert/edits.h"

#include <algorithm>

namespace lockstep::conversion {

std::string Namer::claim(const std::string& name) { return taken_.insert(name).second ? name : fresh(name); }

std::string Namer::fresh(const std::string& stem) {
  std::string name = stem;
  while (reserved_.contains(name) || !taken_.insert(name).second) name = fmt::format("{}_{}", stem, ++next_[stem]);
  return name;
}

void edit_subgraphs(Node& node, FunctionRef<void(Graph&)> edit) {
  for (Attribute& attribute : node.attributes) {
    for (auto& shared : attribute.graphs) {
      auto copy = std::make_shared<Graph>(*shared);
      edit(*copy);
      shared = std::move(copy);
    }
  }
}

void remove_unused(Graph& graph) {
  std::unordered_set<std::string> needed;
  for (const ValueInfo& output : graph.outputs) needed.insert(output.name);
  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::none_of(node->outputs.begin(), node->outputs.end(), is_needed)) continue;
    edit_subgraphs(*node, [](Graph& subgraph) { remove_unused(subgraph); });
    for (std::string& name : names_read(*node)) needed.insert(std::move(name));
    kept.push_back(std::move(*node));
  }
  std::reverse(kept.begin(), kept.end());
  graph.nodes = std::move(kept);
  std::erase_if(graph.initializers, [&](const Initializer& weight) { return !is_needed(weight.name); });
}

void rename_values(Graph& graph, const std::unordered_map<std::string, std::string>& names) {
  const auto rename = [&](std::string& name) {
    if (const auto found = names.find(name); found != names.end()) name = found->second;
  };
  for (ValueInfo& input : graph.inputs) rename(input.name);
  for (ValueInfo& output : graph.outputs) rename(output.name);
  for (Initializer& weight : graph.initializers) rename(weight.name);
  for (Node& node : graph.nodes) {
    std::for_each(node.inputs.begin(), node.inputs.end(), rename);
    std::for_each(node.outputs.begin(), node.outputs.end(), rename);
    edit_subgraphs(node, [&](Graph& subgraph) { rename_values(subgraph, names); });
  }
}

}  // namespace lockstep::conversion
