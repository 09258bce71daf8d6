#include "verify/damage/mixed_model.h"

#include <algorithm>

namespace lockstep::damage {
namespace {

Feeds under_copys_names(const Feeds& feeds, const Renaming& interface) {
  Feeds renamed;
  for (const auto& [name, known] : interface) {
    if (feeds.contains(known)) renamed[name] = feeds.at(known);
  }
  return renamed;
}

bool holds_subgraphs(const Node& node) {
  return std::ranges::any_of(node.attributes, [](const Attribute& attribute) { return !attribute.graphs.empty(); });
}

// To a byte's levels, with one range for the whole tensor.
Tensor rounded_to_bytes(const Model& owner, const Tensor& weight) {
  const std::vector<Node> round_trip = {{"DynamicQuantizeLinear", {"weight"}, {"codes", "scale", "zero"}},
                                        {"DequantizeLinear", {"codes", "scale", "zero"}, {"rounded"}}};
  const Model standard{.opsets = {{"", 13}}, .ir_version = owner.ir_version};
  return Piece(standard, round_trip, {}, {"rounded"}, false).run({weight})[0].tensor();
}

}  // namespace

class MixedModel::Builder {
 public:
  Builder(MixedModel& mixed, const Feeds& feeds, const Renaming& interface, const std::set<std::string>& op_types)
      : mixed_(mixed), original_(mixed.original_), copy_(mixed.copy_), op_types_(op_types), values_(feeds) {
    // Packed weights take as much memory again.
    constexpr size_t kMostPackedBytes = size_t{1} << 30;
    size_t bytes = 0;
    for (const auto& [name, value] : mixed.constants_) bytes += value.bytes();
    packs_ = bytes <= kMostPackedBytes;

    for (const ValueInfo& input : mixed.original_.graph.inputs) number(input.name);
    for (const ValueInfo& output : mixed.original_.graph.outputs) number(output.name);
    std::vector<std::optional<Step>> steps;
    for (const Node& node : mixed.original_.graph.nodes) steps.push_back(run_original(node));
    origins_ = find_origins(original_, mixed.constants_, values_, copy_, interface);
    for (const ValueInfo& input : mixed.original_.graph.inputs) add_shared_quantizer(input.name);
    for (size_t i = 0; i < steps.size(); ++i) {
      if (!steps[i]) continue;
      mixed.steps_.push_back(std::move(*steps[i]));
      for (const std::string& name : names_made(original_.node(i))) {
        add_shared_quantizer(name);
        if (origins_.counterparts.contains(name) && holds_floats(values_.at(name))) mixed.paired_.push_back(name);
      }
      add_if_changed(i);
    }
    adopt_ownerless();
  }

 private:
  size_t number(const std::string& name) { return mixed_.slots_.emplace(name, mixed_.slots_.size()).first->second; }
  bool is_constant(const std::string& name) const { return mixed_.constants_.contains(name); }
  bool is_activation(const std::string& name) const { return values_.contains(name) && holds_floats(values_.at(name)); }
  bool is_rounded(const std::string& name) const { return shared_quantizers_.contains(name); }

  // Nothing for a constant.
  std::optional<Step> run_original(const Node& node) {
    const std::vector<std::string> made = names_made(node);
    if (made.empty() || is_constant(made[0])) return std::nullopt;
    Step step{Piece(mixed_.original_, {node}, mixed_.constants_, made, packs_)};
    std::vector<Value> inputs;
    for (const std::string& name : step.piece.inputs()) {
      step.inputs.push_back(number(name));
      inputs.push_back(values_[name]);
    }
    std::vector<Value> outputs = step.piece.run(std::move(inputs));
    for (size_t i = 0; i < made.size(); ++i) {
      if (!values_.emplace(made[i], std::move(outputs[i])).second) unsupported("'{}' is assigned twice", made[i]);
      step.outputs.push_back(number(made[i]));
    }
    return step;
  }

  // The copy's nodes as a step between tensors of the original.
  Step step_of_copy(std::vector<Node> nodes, const std::vector<std::string>& outputs) {
    Step step{Piece(copy_.model(), std::move(nodes), copy_.constants(), outputs, packs_)};
    for (const std::string& name : step.piece.inputs()) {
      if (!origins_.of.contains(name)) unsupported("the copy reads '{}', which the original lacks", name);
      step.inputs.push_back(number(origins_.of.at(name)));
      step.input_types.push_back(origins_.float_types.contains(name) ? origins_.float_types.at(name)
                                                                     : DType::Undefined);
    }
    for (const std::string& name : outputs) {
      const std::string& known = origins_.of.at(name);
      step.outputs.push_back(number(known));
      step.output_types.push_back(is_activation(known) ? values_.at(known).tensor().declared() : DType::Undefined);
    }
    return step;
  }

  // One that several nodes share is listed once.
  size_t add_quantizer(Quantizer quantizer, const std::string& codes) {
    const auto [found, fresh] = quantizer_numbers_.insert({{quantizer.tensor, codes}, mixed_.quantizers_.size()});
    if (fresh) mixed_.quantizers_.push_back(std::move(quantizer));
    return found->second;
  }
  std::optional<size_t> add_activation_quantizer(const Node& node, const std::string& tensor) {
    std::optional<Quantizer> quantizer = activation_quantizer(copy_, node, tensor);
    if (!quantizer) return std::nullopt;
    return add_quantizer(std::move(*quantizer), is_encoder(node) ? node.inputs[1] : "");
  }

  void add_shared_quantizer(const std::string& name) {
    const auto counterpart = origins_.counterparts.find(name);
    if (counterpart == origins_.counterparts.end() || !is_activation(name)) return;
    const Node* encoder = copy_.sole_encoder(counterpart->second.name);
    if (encoder == nullptr) return;
    const Node& decoder = copy_.graph().node(copy_.graph().readers(encoder->outputs[0])[0]);
    mixed_.shared_.insert({number(name), {step_of_copy({*encoder, decoder}, decoder.outputs)}});
    shared_quantizers_[name] = add_activation_quantizer(*encoder, name).value();
  }

  // The node that makes the tensors, and those before it as far as the tensors that have a counterpart.
  NodeSet stretch_of_original(size_t last) const {
    return original_.leading_to({last}, [&](size_t /*node*/, const std::string& through) {
      return !origins_.counterparts.contains(through) && !is_constant(through);
    });
  }
  NodeSet stretch_of_copy(const std::vector<std::string>& results) const {
    std::set<size_t> makers;
    for (const std::string& name : results) makers.insert(copy_.graph().producer(name).value());
    return copy_.graph().leading_to({makers.begin(), makers.end()}, [&](size_t /*node*/, const std::string& through) {
      return !origins_.of.contains(through);
    });
  }

  Feeds weights_read_by(const NodeSet& nodes) const {
    Feeds weights;
    for (const size_t i : nodes) {
      for (const std::string& name : original_.reads(i)) {
        if (is_constant(name) && holds_floats(mixed_.constants_.at(name))) weights[name] = mixed_.constants_.at(name);
      }
    }
    return weights;
  }
  // Weights in the usual sense, and not a bias that is shaped to broadcast.
  bool reads_matrix(size_t node) const {
    const bool multiplies = role_of(original_.node(node), mixed_.original_.opsets) == Role::Multiplies;
    return std::ranges::any_of(weights_read_by({node}), [&](const auto& each) {
      return multiplies ||
             std::ranges::count_if(each.second.tensor().shape(), [](int64_t size) { return size > 1; }) > 1;
    });
  }

  // Whether the copy's nodes only move codes, which leaves values on the grid that an earlier node gave them.
  bool only_moves(const NodeSet& nodes, size_t last) const {
    const Node& node = original_.node(last);
    if (!node.has_input(0) || !is_activation(node.inputs[0]) || role_of(node, mixed_.original_.opsets) != Role::Moves)
      return false;
    std::vector<const Node*> coders;
    for (const std::string& name : {node.inputs[0], node.outputs[0]}) {
      if (is_rounded(name)) coders.push_back(copy_.sole_encoder(origins_.counterparts.at(name).name));
    }
    for (const size_t i : nodes) {
      const Node& each = copy_.graph().node(i);
      if (is_encoder(each) || is_decoder(each)) coders.push_back(&each);
    }
    if (coders.size() != 2) return false;
    const Tensor* first = copy_.constant(coders[0]->inputs[1]);
    const Tensor* second = copy_.constant(coders[1]->inputs[1]);
    return first != nullptr && second != nullptr && identical(*first, *second);
  }

  void add_if_changed(size_t last) {
    std::vector<std::string> knowns;
    std::vector<std::string> results;
    bool twin = true;
    for (const std::string& name : names_made(original_.node(last))) {
      if (const auto found = origins_.counterparts.find(name); found != origins_.counterparts.end()) {
        knowns.push_back(name);
        results.push_back(found->second.name);
        twin &= found->second.twin;
      }
    }
    if (results.empty()) return;
    const NodeSet theirs = stretch_of_copy(results);
    const NodeSet ours = stretch_of_original(last);
    if (ours.size() == 1 && only_moves(theirs, last)) {
      moved_.insert(knowns.begin(), knowns.end());
      return;
    }
    std::vector<Node> nodes;
    for (const size_t i : theirs) nodes.push_back(copy_.graph().node(i));
    std::vector<std::string> around;
    for (const size_t i : ours) {
      std::ranges::copy_if(original_.reads(i), std::back_inserter(around), [&](const auto& name) {
        return is_activation(name) && origins_.counterparts.contains(name);
      });
    }
    const bool reads_floats = !around.empty();
    std::ranges::copy_if(knowns, std::back_inserter(around), [&](const auto& name) { return is_activation(name); });

    const auto lead = std::ranges::find_if(ours, [&](size_t i) { return reads_matrix(i); });
    ChangedNode changed{.index = lead != ours.end() ? *lead : ours[0], .last = last};
    const Node& node = original_.node(changed.index);
    const bool holds_quantizer = std::ranges::any_of(
        nodes, [&](const Node& each) { return is_quantized(each, copy_.model(), copy_.constants()); });
    const bool between_quantizers = reads_floats && is_activation(knowns[0]) && lead == ours.end() &&
                                    std::ranges::all_of(around, [&](const auto& name) { return is_rounded(name); });
    changed.quantized = holds_quantizer || between_quantizers;
    changed.has_weights = holds_quantizer && (lead != ours.end() || holds_subgraphs(node));
    const bool wanted =
        op_types_.empty() || (changed.quantized && (op_types_.contains(node.op_type) || holds_subgraphs(node)));
    if (!wanted || (twin && !changed.quantized)) return;

    if (changed.quantized) {
      for (const std::string& name : around) share(name, changed, mixed_.changed_.size());
      add_own_quantizers(changed, theirs, weights_read_by(ours));
    }
    if (!twin) {
      mixed_.steps_.push_back(step_of_copy(std::move(nodes), results));
      mixed_.steps_.back().changed = mixed_.changed_.size();
    }
    if (changed.has_weights) add_if_requantized(ours, knowns[0]);
    mixed_.changed_.push_back(std::move(changed));
  }

  // See ways_to_keep_in_float. The nodes are a product, and perhaps an activation that its range stands for.
  void add_if_requantized(const NodeSet& ours, const std::string& result) {
    const Node& product = original_.node(ours[0]);
    const std::string& last = original_.node(ours.back()).op_type;
    if ((product.op_type != "Conv" && product.op_type != "ConvTranspose" && product.op_type != "Gemm") ||
        (ours.size() > 1 && last != "Relu" && last != "Clip") || !is_rounded(product.inputs[0]) || !is_rounded(result))
      return;
    Feeds weights = weights_read_by(ours);
    const auto weight = weights.find(product.inputs[1]);
    if (weight == weights.end() || weight->second.tensor().dtype() != DType::Float32) return;
    weight->second = rounded_to_bytes(mixed_.original_, weight->second.tensor());
    std::vector<Node> nodes;
    for (const size_t i : ours) nodes.push_back(original_.node(i));
    Step step{.piece = Piece(mixed_.original_, std::move(nodes), weights, {result}, packs_),
              .outputs = {number(result)},
              .changed = mixed_.changed_.size(),
              .between = {number(product.inputs[0]), number(result)}};
    for (const std::string& name : step.piece.inputs()) step.inputs.push_back(number(name));
    mixed_.steps_.push_back(std::move(step));
  }

  void share(const std::string& name, ChangedNode& changed, size_t owner) {
    if (!is_rounded(name) || std::ranges::count(changed.quantizers, shared_quantizers_.at(name)) > 0) return;
    mixed_.shared_.at(number(name)).owners.push_back(owner);
    changed.quantizers.push_back(shared_quantizers_.at(name));
  }

  void add_own_quantizers(ChangedNode& changed, const NodeSet& theirs, const Feeds& weights) {
    for (const size_t i : theirs) {
      Node node = copy_.graph().node(i);
      if (!node.has_input(0)) continue;
      std::string tensor = node.inputs[0];
      if (is_decoder(node) && origins_.of.contains(node.outputs[0]) && !copy_.is_stored(tensor) &&
          copy_.reads_with_grid(node, 0)) {  // An integer operator has rounded its result to this grid.
        node.op_type = "QuantizeLinear";
        tensor = node.outputs[0];
      }
      if (!origins_.of.contains(tensor) || !is_activation(origins_.of.at(tensor))) continue;
      if (const auto added = add_activation_quantizer(node, origins_.of.at(tensor)))
        changed.quantizers.push_back(*added);
    }
    for (Quantizer& quantizer : weight_quantizers(copy_, theirs, weights))
      changed.quantizers.push_back(add_quantizer(std::move(quantizer), ""));
  }

  // A quantiser between two float nodes is put down to the one that makes its tensor, or that first reads an input.
  void adopt_ownerless() {
    for (const auto& [name, quantizer] : shared_quantizers_) {
      if (!op_types_.empty() || moved_.contains(name) || !mixed_.shared_.at(number(name)).owners.empty()) continue;
      if (!original_.producer(name) && original_.readers(name).empty()) continue;
      const size_t index = original_.producer(name) ? *original_.producer(name) : original_.readers(name)[0];
      std::vector<ChangedNode>& all = mixed_.changed_;
      const auto owner = static_cast<size_t>(std::ranges::find(all, index, &ChangedNode::last) - all.begin());
      if (owner == all.size()) all.push_back({.index = index, .last = index});
      all[owner].quantized = true;
      share(name, all[owner], owner);
    }
  }

  MixedModel& mixed_;
  const Slicer original_;
  const DecodedCopy& copy_;
  const std::set<std::string>& op_types_;
  bool packs_ = true;
  Feeds values_;  // The original's, but for its constants.
  Origins origins_;
  std::map<std::string, size_t> shared_quantizers_;
  std::map<std::pair<std::string, std::string>, size_t> quantizer_numbers_;
  std::set<std::string> moved_;
};

MixedModel::MixedModel(Model original, Model copy, const Feeds& feeds, const Renaming& interface,
                       const std::set<std::string>& op_types)
    : original_(std::move(original)),
      constants_(constants_of(original_, feeds, [](const Node& /*node*/) { return true; })),
      copy_(std::move(copy), under_copys_names(feeds, interface)) {
  const Builder builder(*this, feeds, interface, op_types);
}

std::vector<std::vector<size_t>> MixedModel::ways_to_keep_in_float(size_t changed) const {
  std::vector<std::vector<size_t>> ways;
  for (const Step& step : steps_) {
    for (size_t i = 0; step.changed == changed && i < step.between.size(); ++i)
      std::erase(ways.emplace_back(shared_.at(step.between[i]).owners), changed);
  }
  return ways;
}

size_t MixedModel::slot(const std::string& name) const {
  const auto found = slots_.find(name);
  if (found == slots_.end()) fail("the model computes no tensor '{}'", name);
  return found->second;
}

}  // namespace lockstep::damage
