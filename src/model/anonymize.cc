#include "model/anonymize.h"

#include <set>

#include "model/nesting.h"

namespace lockstep {
namespace {

class Numbering {
 public:
  explicit Numbering(const char* prefix) : prefix_(prefix) {}
  void rename(std::string& name) {
    if (!name.empty()) name = names_.try_emplace(name, prefix_ + std::to_string(names_.size())).first->second;
  }
  const std::map<std::string, std::string>& names() const { return names_; }

 private:
  std::string prefix_;
  std::map<std::string, std::string> names_;
};

struct Anonymizer {
  const Model& original;
  Numbering values{"t"}, nodes{"n"}, dims{"d"}, functions{"F"};

  void rename(Type& type) {
    if (type.element) {
      Type element = *type.element;
      rename(element);
      type.element = std::make_shared<const Type>(std::move(element));
    }
    if (!type.shape) return;
    for (Dim& dim : *type.shape) dims.rename(dim.name);
  }

  void rename(Graph& graph) {
    graph.name = "graph";
    for (auto* infos : {&graph.inputs, &graph.outputs, &graph.value_infos}) {
      for (ValueInfo& info : *infos) {
        values.rename(info.name);
        rename(info.type);
      }
    }
    for (Initializer& weight : graph.initializers) values.rename(weight.name);
    for (Node& node : graph.nodes) {
      if (original.find_function(node) != nullptr) rename_call(node.domain, node.op_type, node.overload);
      nodes.rename(node.name);
      for (std::string& name : node.inputs) values.rename(name);
      for (std::string& name : node.outputs) values.rename(name);
      edit_subgraphs(node, [this](Graph& subgraph) { rename(subgraph); });
    }
  }

  void rename_call(std::string& domain, std::string& name, std::string& overload) {
    name = domain + ":" + name + ":" + overload;
    functions.rename(name);
    domain = "local";
    overload.clear();
  }
};

// Keeps the opsets that the graphs use, and the standard one.
Opsets opsets_used(const Model& model, const Opsets& opsets) {
  Opsets used;
  const auto note = [&](const Node& node) {
    const auto found = opsets.find(node.domain);
    if (found != opsets.end()) used.insert(*found);
  };
  note(Node{});
  for_each_node(model.graph, note);
  for (const Function& function : model.functions) for_each_node(function.body, note);
  if (!model.functions.empty()) used["local"] = 1;
  return used;
}

}  // namespace

std::map<std::string, std::string> anonymize(Model& model) {
  Model result{.graph = model.graph, .functions = model.functions, .ir_version = model.ir_version};
  Anonymizer anonymizer{model};
  anonymizer.rename(result.graph);
  for (Function& function : result.functions) {
    anonymizer.rename_call(function.domain, function.name, function.overload);
    anonymizer.rename(function.body);
  }
  for (Function& function : result.functions) function.opsets = opsets_used(result, function.opsets);
  result.opsets = opsets_used(result, model.opsets);
  model = std::move(result);
  return anonymizer.values.names();
}

}  // namespace lockstep
