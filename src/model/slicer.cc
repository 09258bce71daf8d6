#include "model/slicer.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace lockstep {
namespace {

bool is_random(const Node& node) {
  return node.op_type.starts_with("Random") || node.op_type == "Bernoulli" || node.op_type == "Multinomial";
}

void collect_constants(const Graph& graph, std::unordered_set<std::string>& names) {
  for (const ValueInfo& input : graph.inputs) names.erase(input.name);
  for (const Initializer& weight : graph.initializers) names.insert(weight.name);
  for (const Node& node : graph.nodes) {
    bool constant = node.op_type == "Shape" || node.op_type == "Size" ||
                    std::all_of(node.inputs.begin(), node.inputs.end(),
                                [&](const auto& name) { return name.empty() || names.contains(name); });
    for (const Attribute& attribute : node.attributes) {
      for (const auto& subgraph : attribute.graphs) collect_constants(*subgraph, names);
      constant &= attribute.graphs.empty();
    }
    if (constant && !is_random(node)) names.insert(node.outputs.begin(), node.outputs.end());
  }
}

// Only the functions that the graph calls, directly or not.
std::vector<Function> functions_called(const Model& model, const Graph& graph) {
  std::vector<const Function*> called;
  const auto visit = [&](const Node& node) {
    const Function* function = model.find_function(node);
    if (function != nullptr && std::find(called.begin(), called.end(), function) == called.end())
      called.push_back(function);
  };
  for_each_node(graph, visit);
  for (size_t i = 0; i < called.size(); ++i)
    for_each_node(called[i]->body, visit);  // NOLINT(*-loop-convert): it grows.
  std::sort(called.begin(), called.end());
  std::vector<Function> functions;
  for (const Function* function : called) functions.push_back(*function);
  return functions;
}

}  // namespace

std::unordered_set<std::string> constant_names(const Graph& graph) {
  std::unordered_set<std::string> names;
  collect_constants(graph, names);
  return names;
}

Slicer::Slicer(const Model& model) : model_(model), constants_(constant_names(model.graph)) {
  const Graph& graph = model.graph;
  for (size_t i = 0; i < size(); ++i) {
    reads_.push_back(names_read(node(i)));
    for (const std::string& name : reads_.back()) readers_[name].push_back(i);
    for (const std::string& name : node(i).outputs) producers_[name] = i;
  }
  producers_.erase("");
  for (const Initializer& weight : graph.initializers) initializers_[weight.name] = &weight.tensor;
  for (const ValueInfo& info : graph.inputs) inputs_[info.name] = &info.type;
  for (const ValueInfo& info : graph.value_infos) declared_[info.name] = &info.type;
  for (const ValueInfo& info : graph.outputs) {
    declared_[info.name] = &info.type;
    outputs_.insert(info.name);
  }
}

NodeSet Slicer::all() const {
  NodeSet nodes(size());
  std::iota(nodes.begin(), nodes.end(), 0);
  return nodes;
}

std::optional<size_t> Slicer::producer(const std::string& name) const {
  const auto found = producers_.find(name);
  return found != producers_.end() ? std::optional(found->second) : std::nullopt;
}

const NodeSet& Slicer::readers(const std::string& name) const {
  static const NodeSet none;
  const auto found = readers_.find(name);
  return found != readers_.end() ? found->second : none;
}

const Tensor* Slicer::initializer(const std::string& name) const {
  const auto found = initializers_.find(name);
  return found != initializers_.end() ? found->second : nullptr;
}

std::vector<bool> Slicer::downstream_of(const NodeSet& sources) const {
  std::vector<bool> reached(size());
  for (size_t i = 0; i < size(); ++i) {
    if (!reached[i] && !std::binary_search(sources.begin(), sources.end(), i)) continue;
    for (const std::string& name : node(i).outputs) {
      for (const size_t reader : readers(name)) reached[reader] = true;
    }
  }
  return reached;
}

std::vector<bool> Slicer::outputs_after(const NodeSet& nodes) const {
  const std::vector<bool> reached = downstream_of(nodes);
  std::vector<bool> after;
  for (const ValueInfo& output : model_.graph.outputs) {
    const auto from = producer(output.name);
    after.push_back(from && (reached[*from] || std::binary_search(nodes.begin(), nodes.end(), *from)));
  }
  return after;
}

NodeSet Slicer::leading_to(NodeSet nodes, FunctionRef<bool(size_t, const std::string&)> follows) const {
  std::set<size_t> found(nodes.begin(), nodes.end());
  while (!nodes.empty()) {
    const size_t node = nodes.back();
    nodes.pop_back();
    for (const std::string& name : reads(node)) {
      const auto from = producer(name);
      if (from && !found.contains(*from) && follows(*from, name) && found.insert(*from).second) nodes.push_back(*from);
    }
  }
  return {found.begin(), found.end()};
}

void Slicer::learn_type(const std::string& name, const Value& value) { learnt_[name] = Type::of(value); }

const Type* Slicer::learnt_type(const std::string& name) const {
  const auto found = learnt_.find(name);
  return found != learnt_.end() ? &found->second : nullptr;
}

Type Slicer::type_of(const std::string& name, const Value* value) const {
  // A value does not show that it is an optional's, nor what an empty sequence would hold.
  const auto declared = declared_.find(name);
  const bool known = declared != declared_.end() && declared->second->kind != Type::Kind::Unknown;
  if (known && declared->second->kind != Type::Kind::Tensor) return *declared->second;
  if (value != nullptr) return Type::of(*value);
  const auto learnt = learnt_.find(name);
  Type type = learnt != learnt_.end() ? learnt->second : known ? *declared->second : Type{};
  type.shape.reset();  // A runtime must be free to show a wrong one.
  return type;
}

Model Slicer::cut(const NodeSet& nodes, Expose expose, Values values) const {
  Model result{.graph = Graph{.name = model_.graph.name}, .opsets = model_.opsets, .ir_version = model_.ir_version};
  Graph& graph = result.graph;
  const auto inside = [&](size_t i) { return std::binary_search(nodes.begin(), nodes.end(), i); };
  std::unordered_set<std::string> defined;

  const auto bring_in = [&](const std::string& name) {
    const Tensor* weight = initializer(name);
    const Value* value = weight == nullptr ? values(name) : nullptr;
    const auto input = inputs_.find(name);
    if (weight == nullptr && value == nullptr && input == inputs_.end()) fail("the value of '{}' is not known", name);
    if (value != nullptr && value->is_tensor() && is_constant(name)) weight = &value->tensor();
    if (weight != nullptr) graph.initializers.push_back({name, weight->narrowed()});
    if (input != inputs_.end()) {
      graph.inputs.push_back({name, *input->second});
    } else if (weight == nullptr) {
      graph.inputs.push_back({name, type_of(name, value)});
    } else if (model_.ir_version < 4) {
      graph.inputs.push_back({name, Type::of(*weight)});
    }
  };

  for (const size_t i : nodes) {
    for (const std::string& name : reads_[i]) {
      if (defined.insert(name).second) bring_in(name);
    }
    graph.nodes.push_back(node(i));
    for (const std::string& name : node(i).outputs) {
      if (name.empty() || !defined.insert(name).second) continue;
      const NodeSet& read_by = readers(name);
      if (expose == Expose::All || is_output(name) || read_by.empty() ||
          !std::all_of(read_by.begin(), read_by.end(), inside)) {
        graph.outputs.push_back({name, type_of(name, nullptr)});
      } else if (const auto declared = declared_.find(name); declared != declared_.end()) {
        graph.value_infos.push_back({name, *declared->second});
      }
    }
  }
  result.functions = functions_called(model_, graph);
  return result;
}

}  // namespace lockstep
