#include "engine/schedule.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace lockstep {

void decode_weights_late(Graph& graph) {
  std::unordered_map<std::string, bool> constants;  // Each with whether it comes from a large weight.
  for (const Initializer& weight : graph.initializers) constants[weight.name] = weight.tensor.size() >= kLargeWeight;
  if (std::none_of(constants.begin(), constants.end(), [](const auto& entry) { return entry.second; })) return;

  // Where a name is read before it is assigned, or assigned twice, the order has a meaning.
  std::unordered_set<std::string> seen;
  std::vector<std::vector<std::string>> reads;
  for (const Node& node : graph.nodes) {
    reads.push_back(names_read(node));
    seen.insert(reads.back().begin(), reads.back().end());
    for (const std::string& name : node.outputs) {
      if (!name.empty() && (constants.contains(name) || !seen.insert(name).second)) return;
    }
  }

  std::vector<Node> ordered;
  std::vector<bool> waiting(graph.nodes.size());
  std::unordered_map<std::string, size_t> producers;
  const auto emit = [&](size_t last) {
    std::vector<size_t> needed{last};
    for (size_t k = 0; k < needed.size(); ++k) {
      for (const std::string& name : reads[needed[k]]) {
        const auto found = producers.find(name);
        if (found == producers.end() || !waiting[found->second]) continue;
        waiting[found->second] = false;
        needed.push_back(found->second);
      }
    }
    std::sort(needed.begin(), needed.end());
    for (const size_t i : needed) ordered.push_back(std::move(graph.nodes[i]));
  };
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const auto is_constant = [&](const std::string& name) { return constants.contains(name); };
    const bool constant = std::all_of(reads[i].begin(), reads[i].end(), is_constant);
    waiting[i] = constant && std::any_of(reads[i].begin(), reads[i].end(), [&](auto& name) { return constants[name]; });
    for (const std::string& name : graph.nodes[i].outputs) {
      if (constant) constants[name] = waiting[i];
      producers[name] = i;
    }
    if (!waiting[i]) emit(i);
  }
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    if (waiting[i]) ordered.push_back(std::move(graph.nodes[i]));
  }
  graph.nodes = std::move(ordered);
}

}  // namespace lockstep
