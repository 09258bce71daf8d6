#include "model/anonymize.h"

#include <onnx/defs/schema.h>

#include <climits>
#include <set>

#include "model/nesting.h"
#include "model/schema_table.h"

namespace lockstep {
namespace {

// Those that take the place of the author's domains: for functions, and for operators that need a kernel.
constexpr const char* kFunctionDomain = "local";
constexpr const char* kOperatorDomain = "custom";

// Published operators that have no schema here: onnx-extended's, and ONNX Runtime's, some in the standard's domain.
bool is_contributed(const Node& node) {
  static const std::set<std::string_view> domains{"com.microsoft", "com.microsoft.nchwc", "com.ms.internal.nhwc",
                                                  "onnx_extended.ortops.optim.cpu", "onnx_extented.ortops.optim.cpu"};
  static const std::set<std::string_view> standard{"Affine",
                                                   "Crop",
                                                   "DynamicSlice",
                                                   "ImageScaler",
                                                   "MemcpyFromHost",
                                                   "MemcpyToHost",
                                                   "ParametricSoftplus",
                                                   "Scale",
                                                   "ScaledTanh",
                                                   "SimplifiedLayerNormalization"};
  return node.domain.empty() ? standard.contains(node.op_type) : domains.contains(node.domain);
}

const onnx::OpSchema* schema_of(const Node& node, int opset) { return find_schema(node.domain, node.op_type, opset); }

// Whether the attribute is one of the operator's, in any version.
bool is_declared(const Node& node, const std::string& attribute) {
  const onnx::OpSchema* schema = schema_of(node, INT_MAX);
  if (schema == nullptr) return is_contributed(node);
  for (; schema != nullptr; schema = schema_of(node, schema->since_version() - 1)) {
    if (schema->attributes().contains(attribute)) return true;
  }
  return false;
}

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
  Numbering values{"t"}, nodes{"n"}, dims{"d"}, functions{"F"}, operators{"Op"}, attributes{"a"};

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
      nodes.rename(node.name);
      for (std::string& name : node.inputs) values.rename(name);
      for (std::string& name : node.outputs) values.rename(name);
      const bool keeps_name = is_public(original, node);
      rename_attributes(node, keeps_name);
      if (original.find_function(node) != nullptr) {
        rename_call(node.domain, node.op_type, node.overload);
      } else if (!keeps_name) {
        node.op_type = node.domain + ":" + node.op_type;
        operators.rename(node.op_type);
        node.domain = kOperatorDomain;
      }
      node.overload.clear();
    }
  }

  void rename_attributes(Node& node, bool keep_declared) {
    for (Attribute& attribute : node.attributes) {
      if (!keep_declared || !is_declared(node, attribute.name)) attributes.rename(attribute.name);
      attributes.rename(attribute.reference);
      for (Type& type : attribute.types) rename(type);
    }
    edit_subgraphs(node, [this](Graph& subgraph) { rename(subgraph); });
  }

  void rename(Function& function) {
    rename_call(function.domain, function.name, function.overload);
    Node defaults{.attributes = std::move(function.attributes)};
    rename_attributes(defaults, false);
    function.attributes = std::move(defaults.attributes);
    rename(function.body);
  }

  void rename_call(std::string& domain, std::string& name, std::string& overload) {
    name = domain + ":" + name + ":" + overload;
    functions.rename(name);
    domain = kFunctionDomain;
    overload.clear();
  }
};

// Keeps the opsets that the graphs use, and the standard one.
Opsets opsets_used(const Model& model, const Opsets& opsets) {
  Opsets used;
  const auto note = [&](const Node& node) {
    const auto found = opsets.find(node.domain);
    if (node.domain == kFunctionDomain || node.domain == kOperatorDomain) {
      used[node.domain] = 1;
    } else if (found != opsets.end()) {
      used.insert(*found);
    }
  };
  note(Node{});
  for_each_node(model.graph, note);
  for (const Function& function : model.functions) for_each_node(function.body, note);
  if (!model.functions.empty()) used[kFunctionDomain] = 1;
  return used;
}

}  // namespace

bool is_public(const Model& model, const Node& node) {
  return model.find_function(node) == nullptr && (is_contributed(node) || schema_of(node, INT_MAX) != nullptr);
}

std::map<std::string, std::string> anonymize(Model& model) {
  Model result{.graph = model.graph, .functions = model.functions, .ir_version = model.ir_version};
  Anonymizer anonymizer{model};
  anonymizer.rename(result.graph);
  for (Function& function : result.functions) anonymizer.rename(function);
  for (Function& function : result.functions) function.opsets = opsets_used(result, function.opsets);
  result.opsets = opsets_used(result, model.opsets);
  model = std::move(result);
  return anonymizer.values.names();
}

}  // namespace lockstep
