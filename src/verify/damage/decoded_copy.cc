#include "verify/damage/decoded_copy.h"

#include <algorithm>
#include <unordered_map>

namespace lockstep::damage {
namespace {

Feeds with_weights_of(const Graph& graph, Feeds weights) {
  for (const auto& [name, tensor] : graph.initializers) weights[name] = tensor;
  return weights;
}

bool has_quantized_node(const Graph& graph, const Model& model, const Feeds& outer) {
  const Feeds weights = with_weights_of(graph, outer);
  return std::ranges::any_of(graph.nodes, [&](const Node& node) { return is_quantized(node, model, weights); });
}

}  // namespace

bool holds_codes(const Tensor& tensor) { return is_integer(tensor.declared()) && size_of(tensor.declared()) == 1; }

bool is_quantized(const Model& model) { return has_quantized_node(model.graph, model, {}); }

bool is_quantized(const Node& node, const Model& model, const Feeds& constants) {
  for (const Attribute& attribute : node.attributes) {
    for (const auto& body : attribute.graphs) {
      if (has_quantized_node(*body, model, constants)) return true;
    }
  }
  if (const Function* function = model.find_function(node)) return has_quantized_node(function->body, model, {});
  const Role role = role_of(node, model.opsets);
  if (role == Role::Quantizes || role == Role::Dequantizes) return true;
  // Bytes that are only moved or compared are a mask or a table. A quantised operator also takes scales or zero points.
  const auto is_weight = [&](const std::string& name) {
    const auto found = constants.find(name);
    return found != constants.end() && holds_codes(found->second.tensor()) && found->second.tensor().rank() >= 2;
  };
  return role == Role::Computes && node.inputs.size() > 2 && std::ranges::any_of(node.inputs, is_weight);
}

DecodedCopy::DecodedCopy(Model copy, const Feeds& feeds)
    : model_(std::move(copy)),
      constants_(constants_of(model_, feeds, [](const Node& node) { return !is_decoder(node); })) {
  std::erase_if(model_.graph.nodes, [&](const Node& node) { return node.has_output(0) && constant(node.outputs[0]); });
  for (const auto& [name, value] : constants_) stored_.insert(name);
  for (const Node& node : model_.graph.nodes) {
    const std::vector<std::string> reads = names_read(node);
    if (!reads.empty() && std::ranges::all_of(reads, [&](const std::string& name) { return is_stored(name); }))
      stored_.insert(node.outputs.begin(), node.outputs.end());
  }
  decode_between_operators();
  graph_.emplace(model_);
}

const Tensor* DecodedCopy::constant(const std::string& name) const {
  const auto found = constants_.find(name);
  return found != constants_.end() ? &found->second.tensor() : nullptr;
}

bool DecodedCopy::reads_with_grid(const Node& node, size_t i) const {
  if (!node.has_input(i) || !node.has_input(i + 1) || !node.has_input(i + 2)) return false;
  const Tensor* scale = constant(node.inputs[i + 1]);
  const Tensor* zero = constant(node.inputs[i + 2]);
  return scale != nullptr && zero != nullptr && is_float(scale->declared()) && holds_codes(*zero) &&
         scale->size() == zero->size() && scale->rank() <= 1;
}

const Node* DecodedCopy::sole_encoder(const std::string& name) const {
  const NodeSet& readers = graph_->readers(name);
  if (readers.size() != 1 || graph_->is_output(name)) return nullptr;
  const Node& encoder = graph_->node(readers[0]);
  if (!is_encoder(encoder) || !encoder.has_input(1) || !encoder.has_output(0) || encoder.inputs[0] != name)
    return nullptr;
  const auto has_fixed_grid = [&](const Node& node) {
    return node.has_input(1) && constant(node.inputs[1]) != nullptr &&
           (!node.has_input(2) || constant(node.inputs[2]) != nullptr);
  };
  const NodeSet& decoders = graph_->readers(encoder.outputs[0]);
  const auto decodes_alike = [&](size_t i) {
    const Node& node = graph_->node(i);
    return is_decoder(node) && has_fixed_grid(node) &&
           identical(*constant(node.inputs[1]), *constant(graph_->node(decoders[0]).inputs[1]));
  };
  return has_fixed_grid(encoder) && !decoders.empty() && std::ranges::all_of(decoders, decodes_alike) ? &encoder
                                                                                                      : nullptr;
}

void DecodedCopy::decode_between_operators() {
  // The readers of a tensor of codes tell its scale and its zero point, and a node that moves it keeps them.
  std::unordered_map<std::string, std::pair<std::string, std::string>> grids;
  std::vector<Node>& nodes = model_.graph.nodes;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    for (size_t i = 0; !is_encoder(*node) && i < node->inputs.size(); ++i) {
      if (!reads_with_grid(*node, i)) continue;
      if (constant(node->inputs[i + 1])->size() == 1)
        grids[node->inputs[i]] = {node->inputs[i + 1], node->inputs[i + 2]};
      i += 2;
    }
    const auto moved = node->has_input(0) && node->has_output(0) ? grids.find(node->outputs[0]) : grids.end();
    if (moved != grids.end() && role_of(*node, model_.opsets) == Role::Moves)
      grids.emplace(node->inputs[0], moved->second);
  }

  std::unordered_map<std::string, std::string> recoded;
  std::vector<Node> result;
  for (Node& node : nodes) {
    for (std::string& name : node.inputs) {
      if (!is_decoder(node) && recoded.contains(name)) name = recoded[name];
    }
    result.push_back(node);
    for (const std::string& name : names_made(node)) {
      if (is_encoder(node) || is_stored(name) || !grids.contains(name)) continue;
      const auto& [scale, zero] = grids[name];
      const std::string decoded = name + "/lockstep.decoded";
      result.push_back({"DequantizeLinear", {name, scale, zero}, {decoded}});
      result.push_back({"QuantizeLinear", {decoded, scale, zero}, {recoded[name] = name + "/lockstep.recoded"}});
    }
  }
  nodes = std::move(result);
}

}  // namespace lockstep::damage
