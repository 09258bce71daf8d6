#include "verify/damage/piece.h"

#include <algorithm>
#include <unordered_set>

namespace lockstep::damage {

Piece::Piece(const Model& owner, std::vector<Node> nodes, const Feeds& constants,
             const std::vector<std::string>& outputs, bool reused) {
  Model model{.opsets = owner.opsets, .ir_version = owner.ir_version};
  Graph& graph = model.graph;
  std::unordered_set<std::string> defined;
  for (const Node& node : nodes) {
    for (const std::string& name : names_read(node)) {
      if (!defined.insert(name).second) continue;
      if (const auto constant = constants.find(name); constant != constants.end() && constant->second.is_tensor()) {
        graph.initializers.push_back({name, constant->second.tensor()});
      } else {
        graph.inputs.push_back({name});
        inputs_.push_back(name);
      }
    }
    defined.insert(node.outputs.begin(), node.outputs.end());
  }
  graph.nodes = std::move(nodes);
  for (const std::string& name : outputs) graph.outputs.push_back({name});
  bool calls = false;
  for_each_node(graph, [&](const Node& node) { calls |= owner.find_function(node) != nullptr; });
  if (calls) model.functions = owner.functions;
  program_ = std::make_shared<const Program>(model, EngineOptions{.optimize = reused, .cache = reused});
}

std::vector<Value> Piece::run(std::vector<Value> inputs) const {
  Feeds feeds;
  for (size_t i = 0; i < inputs_.size(); ++i) feeds[inputs_[i]] = std::move(inputs[i]);
  return program_->run(feeds);
}

std::vector<std::string> names_made(const Node& node) {
  std::vector<std::string> names = node.outputs;
  std::erase(names, "");
  return names;
}

void run_into(Feeds& values, const Model& owner, const Node& node) {
  const std::vector<std::string> made = names_made(node);
  const Piece piece(owner, {node}, {}, made, false);
  std::vector<Value> inputs;
  for (const std::string& name : piece.inputs()) {
    const auto found = values.find(name);
    inputs.push_back(found != values.end() ? found->second : Value());
  }
  std::vector<Value> outputs = piece.run(std::move(inputs));
  for (size_t i = 0; i < made.size(); ++i) values[made[i]] = std::move(outputs[i]);
}

Feeds constants_of(const Model& model, const Feeds& feeds, FunctionRef<bool(const Node&)> folds) {
  Feeds constants;
  for (const auto& [name, tensor] : model.graph.initializers) {
    if (!feeds.contains(name)) constants[name] = tensor;
  }
  const auto is_constant = [&](const std::string& name) { return constants.contains(name); };
  for (const Node& node : model.graph.nodes) {
    if (!std::ranges::all_of(names_read(node), is_constant) || !folds(node)) continue;
    if (const auto kernel = kernel_if_any(node, model.opsets); !kernel || kernel->random()) continue;
    run_into(constants, model, node);
    // Only a tensor can be an initializer.
    const std::vector<std::string> made = names_made(node);
    if (std::ranges::all_of(made, [&](const std::string& name) { return constants[name].is_tensor(); })) continue;
    for (const std::string& name : made) constants.erase(name);
  }
  return constants;
}

}  // namespace lockstep::damage
