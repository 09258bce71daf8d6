#include "verify/literals.h"

#include <algorithm>
#include <set>

#include "model/anonymize.h"
#include "model/nesting.h"

namespace lockstep {
namespace {

using Kind = Literal::Kind;

// The attributes whose text is a word of the specification. Any other text is taken to be the user's.
bool holds_keywords(std::string_view attribute) {
  static const std::set<std::string_view> names{"activation",
                                                "activations",
                                                "aggregate_function",
                                                "approximate",
                                                "auto_pad",
                                                "case_change_action",
                                                "cast_to",
                                                "direction",
                                                "equation",
                                                "keep_aspect_ratio_policy",
                                                "kernel_type",
                                                "map_form",
                                                "mode",
                                                "nodes_modes",
                                                "norm",
                                                "pixel_format",
                                                "post_transform",
                                                "reduction",
                                                "update_rule"};
  return names.contains(attribute) || attribute.ends_with("_mode");
}

template <class T>
void edit_list(std::vector<T>& list, const Literal& literal, FunctionRef<void(const Literal&, Tensor&)> edit) {
  if (list.empty()) return;
  Tensor tensor = Tensor::vector(list);
  edit(literal, tensor);
  list.assign(tensor.span<T>().begin(), tensor.span<T>().end());
}

struct Editor {
  const Model& model;
  FunctionRef<void(const Literal&, Tensor&)> edit;

  void feed(const std::string& name, Value& value) const {
    if (value.is_tensor()) edit({Kind::Feed, name}, value.tensor());
    if (value.is_sequence()) {
      std::vector<Value> items = value.items();
      for (Value& item : items) feed(name, item);
      value = Value::sequence(std::move(items), value.element_type());
    }
    if (value.is_map()) {
      Tensor keys = value.map_keys(), values = value.map_values();
      edit({Kind::Attribute, name}, keys);
      edit({Kind::Feed, name}, values);
      value = Value::map(std::move(keys), std::move(values));
    }
  }

  void attribute(Attribute& attribute, const std::string& owner, Kind kind, bool is_public) const {
    const std::string label = fmt::format("{} of {}", attribute.name, owner);
    const bool is_word = is_public && holds_keywords(attribute.name);
    edit_list(attribute.floats, {kind, label}, edit);
    edit_list(attribute.strings, {is_word ? Kind::Setting : kind, label}, edit);
    // Pads have two integers for each axis, and a longer list is a table.
    constexpr size_t kMostPerAxis = 16;
    const bool is_setting = is_public && kind == Kind::Attribute && attribute.ints.size() <= kMostPerAxis;
    edit_list(attribute.ints, {is_setting ? Kind::Setting : kind, label}, edit);
    for (Tensor& tensor : attribute.tensors) edit({kind, label}, tensor);
  }

  void graph(Graph& body) const {
    for (Initializer& weight : body.initializers) edit({Kind::Weight, weight.name}, weight.tensor);
    for (Node& node : body.nodes) {
      const Kind kind = node.op_type == "Constant" ? Kind::Weight : Kind::Attribute;
      for (Attribute& each : node.attributes) attribute(each, describe(node), kind, is_public(model, node));
      edit_subgraphs(node, [this](Graph& subgraph) { graph(subgraph); });
    }
  }

  void function(Function& function) const {
    Node defaults{.attributes = std::move(function.attributes)};
    for (Attribute& each : defaults.attributes) attribute(each, function.name, Kind::Attribute, false);
    edit_subgraphs(defaults, [this](Graph& subgraph) { graph(subgraph); });
    function.attributes = std::move(defaults.attributes);
    graph(function.body);
  }
};

}  // namespace

void edit_literals(Case& given, FunctionRef<void(const Literal&, Tensor&)> edit) {
  Model& model = given.model;
  const Editor editor{model, edit};
  // A feed may also override an initializer that is no input.
  std::set<std::string> seen;
  const auto feed = [&](const std::string& name) {
    const auto found = given.feeds.find(name);
    if (found != given.feeds.end() && seen.insert(name).second) editor.feed(name, found->second);
  };
  for (const ValueInfo& input : model.graph.inputs) feed(input.name);
  for (const Initializer& weight : model.graph.initializers) feed(weight.name);
  editor.graph(model.graph);
  for (Function& function : model.functions) editor.function(function);
}

}  // namespace lockstep
