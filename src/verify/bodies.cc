#include "verify/bodies.h"

#include <algorithm>
#include <bit>

#include "model/nesting.h"
#include "verify/oracle.h"

namespace lockstep {
namespace {

// `graph` as a model that is fed `values`. What is constant outside stays so.
Case as_case(const Case& alone, Graph graph, const Opsets& opsets, const Feeds& values,
             const std::unordered_set<std::string>& constants) {
  Case result{Model{.opsets = opsets,
                    .functions = alone.model.functions,
                    .ir_version = std::max<int64_t>(alone.model.ir_version, 4)}};
  std::map<std::string, Type> declared;
  for (const ValueInfo& input : graph.inputs) declared[input.name] = input.type;
  for (const ValueInfo& input : alone.model.graph.inputs) declared.emplace(input.name, input.type);
  graph.inputs.clear();
  // A body may hand back an outer value, and an output's type may hold for some iterations only.
  std::set<std::string> made;
  for (const Node& node : graph.nodes) made.insert(node.outputs.begin(), node.outputs.end());
  std::erase_if(graph.outputs, [&](const ValueInfo& output) { return made.erase(output.name) == 0; });
  for (ValueInfo& output : graph.outputs) output.type.shape.reset();
  for (const std::string& name : outer_names(graph)) {
    const Value& value = values.at(name);
    if (value.is_tensor() && constants.contains(name)) {
      graph.initializers.push_back({name, value.tensor()});
      continue;
    }
    const bool plain = value.is_tensor() && declared[name].kind != Type::Kind::Optional;
    graph.inputs.push_back(
        {name, plain || declared[name].kind == Type::Kind::Unknown ? Type::of(value) : declared[name]});
    result.feeds[name] = value;
  }
  result.model.graph = std::move(graph);
  return result;
}

// An input that a call omits is omitted wherever the body passes it on.
void omit(Graph& graph, const std::string& name) {
  for (Node& node : graph.nodes) {
    std::replace(node.inputs.begin(), node.inputs.end(), name, std::string());
    edit_subgraphs(node, [&](Graph& subgraph) { omit(subgraph, name); });
  }
}

BodyRun function_run(const Case& alone, const Function& function, const Feeds& outer,
                     const std::unordered_set<std::string>& constants) {
  const Node& call = alone.model.graph.nodes[0];
  Graph body = bind_attributes(function, call);
  Feeds values;
  std::unordered_set<std::string> constant_parameters;
  for (size_t i = 0; i < function.body.inputs.size(); ++i) {
    const std::string& parameter = function.body.inputs[i].name;
    if (!call.has_input(i)) {
      omit(body, parameter);
      continue;
    }
    values[parameter] = outer.at(call.inputs[i]);
    if (constants.contains(call.inputs[i])) constant_parameters.insert(parameter);
  }
  Opsets opsets = function.opsets;
  opsets.insert(alone.model.opsets.begin(), alone.model.opsets.end());
  return {.name = call.label(), .body = as_case(alone, std::move(body), opsets, values, constant_parameters)};
}

}  // namespace

bool has_bodies(const Model& model, const Node& node) {
  return model.find_function(node) != nullptr || std::any_of(node.attributes.begin(), node.attributes.end(),
                                                             [](const Attribute& a) { return !a.graphs.empty(); });
}

std::vector<BodyRun> body_runs(const Case& alone, int64_t leading) {
  const Node& node = alone.model.graph.nodes.at(0);
  Feeds outer = alone.feeds;
  std::unordered_set<std::string> constants;
  for (const Initializer& weight : alone.model.graph.initializers) {
    outer.emplace(weight.name, weight.tensor);
    constants.insert(weight.name);
  }
  if (const Function* function = alone.model.find_function(node))
    return {function_run(alone, *function, outer, constants)};
  if (node.op_type == "If") {
    const std::string branch = outer.at(node.inputs.at(0)).tensor().item<bool>() ? "then_branch" : "else_branch";
    return {BodyRun{.name = node.label() + "/" + branch,
                    .body = as_case(alone, node.graph(branch), alone.model.opsets, outer, constants)}};
  }

  // The oracle runs the node, and each body's inputs are noted as its nodes read them.
  struct Seen {
    std::string attribute;
    int64_t iteration;
    Feeds inputs;
  };
  std::vector<Seen> seen;
  const auto wanted = [leading](int64_t i) { return i < leading || std::has_single_bit(static_cast<uint64_t>(i)); };
  const auto note = [&](Visit& visit) {
    const Visit* parent = visit.parent();
    if (parent == nullptr || parent->parent() != nullptr) return;
    if (seen.empty() || seen.back().iteration != parent->iteration()) {
      if (!seen.empty() && !wanted(seen.back().iteration)) seen.pop_back();
      seen.push_back({std::string(parent->body_name()), parent->iteration()});
    }
    for (const std::string& name : names_read(visit.node())) {
      const std::vector<ValueInfo>& inputs = node.graph(seen.back().attribute).inputs;
      const bool is_input =
          std::any_of(inputs.begin(), inputs.end(), [&](const ValueInfo& input) { return input.name == name; });
      if (is_input) seen.back().inputs.emplace(name, visit.read(name));
    }
  };
  const Oracle oracle(alone, {.watch = note});
  if (!oracle.refusals().empty() && !seen.empty()) seen.pop_back();  // It stopped partway, so inputs may be missing.

  std::vector<BodyRun> runs;
  for (const Seen& run : seen) {
    Feeds values = outer;
    std::unordered_set<std::string> still_constant = constants;
    for (const auto& [name, value] : run.inputs) {
      values[name] = value.narrowed();
      still_constant.erase(name);
    }
    runs.push_back({node.label() + "/" + run.attribute, run.iteration,
                    as_case(alone, node.graph(run.attribute), alone.model.opsets, values, still_constant)});
  }
  return runs;
}

}  // namespace lockstep
