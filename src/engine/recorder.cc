#include "engine/recorder.h"

#include <algorithm>
#include <cctype>

#include "model/io.h"
#include "model/schema.h"

namespace lockstep {
namespace {

std::string as_file_name(const std::string& text) {
  constexpr size_t kLongest = 100;
  std::string name = text.substr(0, kLongest);
  std::replace_if(
      name.begin(), name.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name;
}

// Makes `type` fit the values of `other` too, if only their shapes differ.
bool widen(Type& type, const Type& other) {
  if (type.kind != other.kind || type.dtype != other.dtype) return false;
  if (!type.shape || !other.shape || type.shape->size() != other.shape->size()) {
    type.shape.reset();
    return true;
  }
  for (size_t i = 0; i < type.shape->size(); ++i) {
    if ((*type.shape)[i].size != (*other.shape)[i].size) (*type.shape)[i] = {};
  }
  return true;
}

bool widen(std::vector<ValueInfo>& infos, const std::map<std::string, Type>& others) {
  return std::all_of(infos.begin(), infos.end(), [&](ValueInfo& info) {
    return others.contains(info.name) && widen(info.type, others.at(info.name));
  });
}

std::string functions_of(const Model& model) {
  return serialize(Model{.opsets = model.opsets, .functions = model.functions});
}

}  // namespace

Recorder::Recorder(Model model, std::string folder) : model_(std::move(model)), folder_(std::move(folder)) {
  infer_types(model_);
  for (const auto* infos : {&model_.graph.inputs, &model_.graph.value_infos, &model_.graph.outputs}) {
    for (const auto& [name, type] : *infos) {
      if (type.element) containers_[name] = type;
    }
  }
}

void Recorder::observe(Visit& visit) {
  visit.run();
  if (visit.parent() != nullptr) return;
  const Node& node = model_.graph.nodes.at(visit.index());
  DataSet values;
  for (const std::string& name : names_read(node)) values.inputs[name] = visit.read(name);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.has_output(i)) values.outputs[node.outputs[i]] = *visit.outputs()[i];
  }
  save(visit.index(), values);
}

void Recorder::save(size_t index, const DataSet& values) {
  const Node& node = model_.graph.nodes.at(index);
  const std::string folder = fmt::format("{}/test_node_{}_{}", folder_, index, as_file_name(node.op_type));
  const std::lock_guard lock(mutex_);
  if (!extend(node, values, folder)) save_test_case(case_of(node, values, {}), folder);
}

ValueInfo Recorder::info_of(const std::string& name, const Value& value) const {
  const auto found = containers_.find(name);
  return {name, found != containers_.end() ? found->second : Type::of(value)};
}

TestCase Recorder::case_of(const Node& node, const DataSet& values, const std::set<std::string>& fed) const {
  Model model{.graph = Graph{.name = "test_" + node.op_type}, .opsets = model_.opsets, .ir_version = model_.ir_version};
  DataSet data{.outputs = values.outputs};
  for (const std::string& name : names_read(node)) {
    const Value& value = values.inputs.at(name);
    const bool outer = std::find(node.inputs.begin(), node.inputs.end(), name) == node.inputs.end();
    if (outer && value.is_tensor() && !containers_.contains(name) && !fed.contains(name)) {
      model.graph.nodes.push_back({"Constant", {}, {name}, {{"value", value.tensor().narrowed()}}});
      model.opsets.try_emplace("", newest_opset(""));
    } else {
      model.graph.inputs.push_back(info_of(name, value));
      data.inputs[name] = value;
    }
  }
  model.graph.nodes.push_back(node);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (!node.has_output(i)) continue;
    model.graph.outputs.push_back(info_of(node.outputs[i], values.outputs.at(node.outputs[i])));
  }
  for_each_node(model.graph, [&](const Node& inner) {
    if (model.functions.empty() && model_.find_function(inner) != nullptr) model.functions = model_.functions;
  });
  return {std::move(model), {std::move(data)}};
}

bool Recorder::extend(const Node& node, const DataSet& values, const std::string& folder) const {
  const std::vector<std::string> old_sets = data_set_folders(folder);
  if (old_sets.empty()) return false;
  const Model old = load_model(folder);
  if (old.graph.nodes.empty() || serialize(old.graph.nodes.back()) != serialize(node)) return false;

  std::set<std::string> fed;
  std::map<std::string, Type> old_types;
  for (const auto& [name, type] : old.graph.outputs) old_types[name] = type;
  for (const auto& [name, type] : old.graph.inputs) old_types[*fed.insert(name).first] = type;
  DataSet::Values no_longer_constant;
  for (const Node& constant : std::span(old.graph.nodes).first(old.graph.nodes.size() - 1)) {
    if (constant.op_type != "Constant" || !constant.has_output(0)) return false;
    const std::string& name = constant.outputs[0];
    const Value value = constant.attr<Tensor>("value");
    if (identical(value, values.inputs.at(name).narrowed())) continue;
    no_longer_constant[name] = value;
    old_types[*fed.insert(name).first] = Type::of(value);
  }

  TestCase made = case_of(node, values, fed);
  Graph& graph = made.model.graph;
  if (functions_of(old) != functions_of(made.model)) return false;
  if (!widen(graph.inputs, old_types) || !widen(graph.outputs, old_types)) return false;
  if (no_longer_constant.empty()) {
    extend_test_case(made, folder);
    return true;
  }
  for (const std::string& path : old_sets) {
    DataSet data = load_data_set(path, old.graph);
    data.inputs.insert(no_longer_constant.begin(), no_longer_constant.end());
    made.data_sets.insert(made.data_sets.end() - 1, std::move(data));
  }
  save_test_case(made, folder);
  return true;
}

}  // namespace lockstep
