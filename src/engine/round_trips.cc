#include "engine/round_trips.h"

#include <unordered_map>
#include <unordered_set>

#include "engine/optimize.h"

namespace lockstep {

Model without_round_trips(Model converted, const Model& original) {
  std::unordered_set<std::string> own;
  for (const Node& node : original.graph.nodes) own.insert(node.name);
  const auto is_added_cast = [&](const Node& node, DType to) {
    return node.op_type == "Cast" && !own.contains(node.name) && node.attr<DType>("to") == to;
  };
  std::unordered_map<std::string, std::string> before_narrowing;
  std::unordered_map<std::string, std::string> before_round_trip;
  for (Node& node : converted.graph.nodes) {
    for (std::string& name : node.inputs) {
      if (before_round_trip.contains(name)) name = before_round_trip[name];
    }
    if (is_added_cast(node, DType::Float16)) before_narrowing[node.outputs[0]] = node.inputs[0];
    if (is_added_cast(node, DType::Float32) && before_narrowing.contains(node.inputs[0])) {
      const std::string& wide = before_round_trip[node.outputs[0]] = before_narrowing[node.inputs[0]];
      node = {"Identity", {wide}, node.outputs, {}, node.name};  // It stays only if it makes an output.
    }
  }
  drop_unused(converted.graph);
  return converted;
}

}  // namespace lockstep
