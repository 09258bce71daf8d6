#include "verify/joining.h"

#include <set>

#include "model/nesting.h"

namespace lockstep {
namespace {

using Names = std::unordered_map<std::string, std::string>;

void rename(Node& node, const Names& names) {
  for (auto* list : {&node.inputs, &node.outputs}) {
    for (std::string& name : *list) {
      if (const auto found = names.find(name); found != names.end()) name = found->second;
    }
  }
  edit_subgraphs(node, [&](Graph& graph) {
    for (Node& inner : graph.nodes) rename(inner, names);
    for (ValueInfo& output : graph.outputs) {
      if (const auto found = names.find(output.name); found != names.end()) output.name = found->second;
    }
  });
}

}  // namespace

Case joined(std::vector<Case> parts, const Model& whole, Sharing sharing) {
  std::unordered_map<std::string, size_t> makers;
  for (size_t k = 0; k < parts.size(); ++k) {
    for (const Node& node : parts[k].model.graph.nodes) {
      for (const std::string& name : node.outputs) makers.emplace(name, k);
    }
    if (sharing == Sharing::Inputs) continue;
    for (const ValueInfo& input : parts[k].model.graph.inputs) makers.emplace(input.name, k);
    for (const Initializer& weight : parts[k].model.graph.initializers) makers.emplace(weight.name, k);
  }
  makers.erase("");
  Case all{Model{.graph = Graph{.name = whole.graph.name}, .opsets = whole.opsets, .ir_version = whole.ir_version}};
  Graph& graph = all.model.graph;
  std::set<std::string> inputs;
  std::set<std::string> weights;
  for (size_t k = 0; k < parts.size(); ++k) {
    Graph& part = parts[k].model.graph;
    Names names;
    const auto own = [&](const std::string& name) {
      const auto maker = makers.find(name);
      if (maker == makers.end() || maker->second == k) return name;
      return names[name] = fmt::format("{}/group_{}", name, k);
    };
    for (const ValueInfo& input : part.inputs) {
      if (inputs.insert(own(input.name)).second) graph.inputs.push_back({own(input.name), input.type});
    }
    for (const Initializer& weight : part.initializers) {
      if (weights.insert(own(weight.name)).second) graph.initializers.push_back({own(weight.name), weight.tensor});
    }
    for (const auto& [name, value] : parts[k].feeds) all.feeds[own(name)] = value;
    for (const ValueInfo& info : part.value_infos) graph.value_infos.push_back({own(info.name), info.type});
    for (const ValueInfo& info : part.outputs) graph.outputs.push_back({own(info.name), info.type});
    for (Node& node : part.nodes) {
      if (node.has_output(0) && own(node.outputs[0]) != node.outputs[0] && !node.name.empty())
        node.name += fmt::format("/group_{}", k);
      rename(node, names);
      graph.nodes.push_back(std::move(node));
    }
    for (Function& function : parts[k].model.functions) {
      const Node call{.op_type = function.name, .domain = function.domain, .overload = function.overload};
      if (all.model.find_function(call) == nullptr) all.model.functions.push_back(std::move(function));
    }
  }
  return all;
}

}  // namespace lockstep
