#include "engine/optimize.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/limits.h"
#include "engine/fusion/fusion.h"
#include "engine/schedule.h"
#include "model/schema.h"
#include "ops/op.h"

namespace lockstep {
namespace {

// Whether each name has one meaning throughout the graph, which the rewrites take for granted.
bool assigns_each_name_once(const Graph& graph) {
  const std::vector<std::string> outer = outer_names(graph);
  std::unordered_set<std::string_view> names(outer.begin(), outer.end());
  for (const ValueInfo& input : graph.inputs) names.insert(input.name);
  for (const Initializer& weight : graph.initializers) {
    if (!names.insert(weight.name).second) return false;
  }
  for (const Node& node : graph.nodes) {
    for (const std::string& output : node.outputs) {
      if (!output.empty() && !names.insert(output).second) return false;
    }
  }
  return true;
}

using Constants = std::unordered_map<std::string, Value>;

// Computes the node now if its inputs are constants. A node that fails is left to fail when, and if, it runs.
bool fold(const Node& node, Constants& constants, bool exact) {
  const auto has_graphs = [](const Attribute& attribute) { return !attribute.graphs.empty(); };
  if (node.version == 0 || std::any_of(node.attributes.begin(), node.attributes.end(), has_graphs)) return false;
  std::vector<Value*> inputs;
  for (const std::string& name : node.inputs) {
    const auto found = constants.find(name);
    if (!name.empty() && found == constants.end()) return false;
    inputs.push_back(name.empty() ? nullptr : &found->second);
  }
  std::vector<Value> values(node.outputs.size());
  std::vector<Value*> outputs;
  for (size_t i = 0; i < values.size(); ++i) outputs.push_back(node.has_output(i) ? &values[i] : nullptr);
  try {
    Deadline::current().check();
    const std::unique_ptr<Kernel> kernel = Registry::builtin().make(node);
    if (!kernel || kernel->random()) return false;
    Call(*kernel, {.inputs = inputs, .outputs = outputs, .exact = exact}).run();
  } catch (const Error&) {
    return false;
  } catch (const LimitError& e) {
    if (e.limit() != Limit::Time) return false;
    rethrow_with_context(describe(node));
  }
  if (std::any_of(outputs.begin(), outputs.end(), [](const Value* value) { return value && !value->is_tensor(); }))
    return false;
  for (size_t i = 0; i < values.size(); ++i) {
    if (node.has_output(i)) constants[node.outputs[i]] = std::move(values[i]);
  }
  return true;
}

bool is_dequantizer(const Node& node) { return node.op_type == "DequantizeLinear"; }

// Folding a large model's Casts or DequantizeLinears would hold it in memory several times over. So once large weights
// have grown by this many bytes, the rest are left to be decoded in each run.
constexpr size_t kMostGrowth = size_t{512} << 20;

void fold_constants(Graph& graph, bool exact, bool dequantizes, size_t& growth) {
  Constants constants;
  for (const Initializer& weight : graph.initializers) constants[weight.name] = weight.tensor;
  std::vector<Node> kept;
  for (Node& node : graph.nodes) {
    const auto first = node.has_input(0) ? constants.find(node.inputs[0]) : constants.end();
    const Tensor source = first != constants.end() ? first->second.tensor() : Tensor();
    const bool large = source && source.size() >= kLargeWeight;
    if ((large && growth > kMostGrowth) || (!dequantizes && is_dequantizer(node)) || !fold(node, constants, exact)) {
      kept.push_back(std::move(node));
      continue;
    }
    for (const std::string& name : node.outputs) {
      if (name.empty()) continue;
      const Tensor& folded = constants[name].tensor();
      if (large && folded.bytes() > source.bytes()) growth += folded.bytes() - source.bytes();
      graph.initializers.push_back({name, folded});
    }
  }
  graph.nodes = std::move(kept);
}

}  // namespace

void drop_unused(Graph& graph) {
  std::unordered_set<std::string> needed;
  for (const ValueInfo& output : graph.outputs) needed.insert(output.name);
  needed.erase("");
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::none_of(node->outputs.begin(), node->outputs.end(),
                     [&](const auto& name) { return needed.contains(name); }))
      continue;
    for (std::string& name : names_read(*node)) needed.insert(std::move(name));
    kept.push_back(std::move(*node));
  }
  graph.nodes.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
  std::erase_if(graph.initializers, [&](const Initializer& weight) { return !needed.contains(weight.name); });
}

void optimize(Graph& graph, const Opsets& opsets, const Model& model, bool exact) {
  if (!assigns_each_name_once(graph)) return;
  drop_unused(graph);
  for (Node& node : graph.nodes) {
    try {
      if (model.find_function(node) == nullptr) resolve(node, opsets);
    } catch (const Error&) {
      node.version = 0;  // The planner tries again, and reports it.
    }
  }
  size_t growth = 0;
  const auto fold = [&](bool dequantizes) {
    fold_constants(graph, exact, dequantizes, growth);
    drop_unused(graph);
  };
  const bool quantized = !exact && std::any_of(graph.nodes.begin(), graph.nodes.end(), is_dequantizer);
  fold(!quantized);
  if (quantized) {
    fuse_with_quantizers(graph, [&] { fold(true); });
  } else {
    exact ? stabilize_float64(graph) : fuse(graph);
  }
  if (growth > kMostGrowth) decode_weights_late(graph);
}

}  // namespace lockstep
