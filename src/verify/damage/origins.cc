#include "verify/damage/origins.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "model/io.h"
#include "verify/damage/statistics.h"

namespace lockstep::damage {
namespace {

// The node's attributes and subgraphs, as bytes that can be compared.
std::string settings_as_bytes(Node node) {
  node.name.clear();
  node.inputs.clear();
  node.outputs.clear();
  std::ranges::sort(node.attributes, {}, &Attribute::name);
  return serialize(node);
}

class OriginFinder {
 public:
  OriginFinder(const Slicer& original, const Feeds& constants, const Feeds& values, const DecodedCopy& copy,
               const Renaming& interface)
      : original_(original), constants_(constants), rights_(values), copy_(copy), interface_(interface) {}

  Origins find() && {
    values_ = copy_.constants();
    for (const ValueInfo& input : copy_.model().graph.inputs) {
      const auto known = interface_.find(input.name);
      if (known != interface_.end() && rights_.contains(known->second) && !copy_.is_stored(input.name))
        pair(input.name, known->second, true, input.type.dtype);
    }
    for (const Node& node : copy_.model().graph.nodes) {
      if (!node.has_output(0) || passes_on(node) || pair_with_twin(node)) continue;
      run_into(values_, copy_.model(), node);
      if (!copy_.is_stored(node.outputs[0])) pair_results(node);
      drop_values_after(node);
    }
    return std::move(origins_);
  }

 private:
  using Names = std::set<std::string>;

  const std::string* origin(const std::string& name) const {
    const auto found = origins_.of.find(name);
    return found != origins_.of.end() ? &found->second : nullptr;
  }
  bool is_free(const std::string& name) const {
    return rights_.contains(name) && original_.producer(name) && !origins_.counterparts.contains(name);
  }
  int64_t position(const std::string& name) const {
    const auto producer = original_.producer(name);
    return producer ? static_cast<int64_t>(*producer) : -1;
  }
  const Node* maker(const std::string& name) const {
    const auto producer = copy_.graph().producer(name);
    return producer ? &copy_.graph().node(*producer) : nullptr;
  }

  // From here on the copy's tensor has the original's value.
  void pair(const std::string& name, const std::string& known, bool twin, DType type) {
    origins_.of[name] = known;
    origins_.counterparts.insert({known, {name, twin}});
    sources_[name] = {known};
    Value value = rights_.at(known);
    if (holds_floats(value)) {
      origins_.float_types[name] = is_float(type) ? type : value.tensor().declared();
      value = value.tensor().cast(origins_.float_types[name]);
    }
    values_[name] = std::move(value);
  }

  // Decoded weights would otherwise add up to a second model.
  void drop_values_after(const Node& node) {
    for (const std::string& name : names_read(node)) {
      if (&copy_.graph().node(copy_.graph().readers(name).back()) == &node) values_.erase(name);
    }
  }

  // A DequantizeLinear that gives a paired tensor back: after its sole encoder, or beside another of the same codes.
  bool passes_on(const Node& node) {
    const Node* coder = is_decoder(node) && node.has_input(1) ? maker(node.inputs[0]) : nullptr;
    if (coder == nullptr) return false;
    std::string source = copy_.graph().node(copy_.graph().readers(node.inputs[0])[0]).outputs[0];
    if (is_encoder(*coder)) {
      source = coder->inputs[0];
      if (copy_.sole_encoder(source) == nullptr) return false;
    } else if (!is_decoder(*maker(source))) {
      return false;
    }
    const std::string* known = origin(source);
    if (known == nullptr || origins_.counterparts.at(*known).name != source || !origins_.float_types.contains(source))
      return false;
    pair(node.outputs[0], std::string(*known), false, origins_.float_types.at(source));
    return true;
  }

  bool is_same_operand(const std::string& name, const std::string& known) const {
    if (const std::string* paired = origin(name)) return *paired == known;
    const Tensor* constant = copy_.constant(name);
    const auto other = constants_.find(known);
    return constant != nullptr && other != constants_.end() && identical(*constant, other->second.tensor());
  }

  bool is_twin(const Node& node, size_t index) const {
    const Node& other = original_.node(index);
    const auto alike = [&](const std::string& a, const std::string& b) {
      return a.empty() || b.empty() ? a == b : is_same_operand(a, b);
    };
    const auto both_made = [&](const std::string& a, const std::string& b) {
      return a.empty() ? b.empty() : is_free(b);
    };
    return node.op_type == other.op_type && node.domain == other.domain &&
           std::ranges::equal(node.outputs, other.outputs, both_made) &&
           std::ranges::equal(node.inputs, other.inputs, alike) &&
           std::ranges::equal(names_read(node), original_.reads(index), alike) &&
           settings_as_bytes(node) == settings_as_bytes(other) && copy_.model().find_function(node) == nullptr;
  }

  bool pair_with_twin(const Node& node) {
    const std::vector<std::string> reads = names_read(node);
    const auto anchor = std::ranges::find_if(reads, [&](const std::string& name) { return origin(name) != nullptr; });
    if (anchor == reads.end()) return false;
    const Node* twin = nullptr;
    for (const size_t i : original_.readers(*origin(*anchor))) {
      if ((twin == nullptr || original_.node(i).outputs == node.outputs) && is_twin(node, i)) twin = &original_.node(i);
    }
    if (twin == nullptr) return false;
    run_into(values_, copy_.model(), node);  // For the types of its outputs.
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!node.has_output(i)) continue;
      const std::string known = past_folded_clamp(node.outputs[i], twin->outputs[i]);
      pair(node.outputs[i], known, known == twin->outputs[i], type_of(node.outputs[i]));
    }
    return true;
  }

  DType type_of(const std::string& name) const {
    return holds_floats(values_.at(name)) ? values_.at(name).tensor().declared() : DType::Undefined;
  }

  // The tensor, and all that the copy makes of it by encoding and decoding alone.
  std::vector<std::string> with_recodings(const std::string& name) const {
    std::vector<std::string> names = {name};
    if (const Node* made = maker(name); made != nullptr && is_decoder(*made)) names.push_back(made->inputs[0]);
    for (size_t i = 0; i < names.size(); ++i) {
      for (const size_t reader : copy_.graph().readers(names[i])) {
        const Node& node = copy_.graph().node(reader);
        if ((is_encoder(node) || is_decoder(node)) && node.outputs[0] != name) names.push_back(node.outputs[0]);
      }
    }
    return names;
  }

  // Quantisers drop a Relu or a Clip whose work the range does. The tensor then stands for that node's result.
  std::string past_folded_clamp(const std::string& name, const std::string& known) const {
    const NodeSet& readers = original_.readers(known);
    const bool on_grid = copy_.sole_encoder(name) != nullptr || is_decoder(*maker(name));
    if (!on_grid || readers.size() != 1 || original_.is_output(known)) return known;
    const Node& clamp = original_.node(readers[0]);
    if ((clamp.op_type != "Relu" && clamp.op_type != "Clip") || !is_free(clamp.outputs[0])) return known;
    for (const std::string& each : with_recodings(name)) {
      for (const size_t reader : copy_.graph().readers(each)) {
        if (copy_.graph().node(reader).op_type == clamp.op_type) return known;
      }
    }
    return clamp.outputs[0];
  }

  void pair_results(const Node& node) {
    Names sources;
    for (const std::string& name : names_read(node)) sources.insert(sources_[name].begin(), sources_[name].end());
    const Node* coder = is_decoder(node) ? maker(node.inputs[0]) : nullptr;
    const bool only_recodes = is_encoder(node) || node.op_type == "DynamicQuantizeLinear" ||
                              (coder != nullptr && is_encoder(*coder) && origin(coder->inputs[0]) != nullptr);
    const bool is_unscaled = node.op_type == "Cast" && origin(node.inputs[0]) == nullptr &&
                             !holds_floats(values_.at(node.inputs[0]));  // The sums of an integer product.
    for (const std::string& name : names_made(node)) {
      sources_[name] = sources;
      if (only_recodes || is_unscaled || sources.empty()) continue;
      const std::optional<std::string> known = origin_of_result(name, sources);
      if (known && !lacks_its_bias(name, *known)) pair(name, past_folded_clamp(name, *known), false, type_of(name));
    }
  }

  // A Gemm or a Conv that became a product and an Add.
  bool lacks_its_bias(const std::string& name, const std::string& known) const {
    const NodeSet& readers = copy_.graph().readers(name);
    const Node& whole = original_.node(original_.producer(known).value());
    if (readers.size() != 1 || copy_.graph().is_output(name) || name == known || !whole.has_input(2)) return false;
    const Node& add = copy_.graph().node(readers[0]);
    const auto bias = constants_.find(whole.inputs[2]);
    const auto is_the_bias = [&](const std::string& input) {
      const Tensor* term = copy_.constant(input);
      if (term == nullptr || bias == constants_.end()) return is_same_operand(input, whole.inputs[2]);
      return identical(term->reshaped({term->size()}), bias->second.tensor().reshaped({bias->second.tensor().size()}));
    };
    return add.op_type == "Add" && std::ranges::any_of(add.inputs, is_the_bias);
  }

  // The original's names that the copy's suggest.
  Names namesakes(const std::string& name) const {
    constexpr std::string_view kSuffix = "_quantized";
    if (!holds_floats(values_.at(name))) return {interface_.contains(name) ? interface_.at(name) : name};
    Names names;
    for (const std::string& each : with_recodings(name)) {
      if (copy_.graph().is_output(each) && interface_.contains(each)) return {interface_.at(each)};
      names.insert(each.ends_with(kSuffix) ? each.substr(0, each.size() - kSuffix.size()) : each);
    }
    return names;
  }

  // The tensors that the nearest nodes after `start` make, the nearest first.
  std::vector<std::string> following(const std::string& start) const {
    constexpr size_t kMostTensors = 64;
    std::vector<std::string> names = {start};
    std::set<size_t> seen;
    for (size_t i = 0; i < names.size() && (i == 0 || names.size() < kMostTensors); ++i) {
      for (const size_t reader : original_.readers(names[i])) {
        if (!seen.insert(reader).second) continue;
        for (std::string& made : names_made(original_.node(reader))) names.push_back(std::move(made));
      }
    }
    return names;
  }

  std::optional<std::string> origin_of_result(const std::string& name, const Names& sources) const {
    const Value& value = values_.at(name);
    const std::string& latest =
        *std::ranges::max_element(sources, {}, [&](const auto& each) { return position(each); });
    const auto fits = [&](const std::string& known) {
      if (!is_free(known) || position(known) <= position(latest)) return false;
      const Value& right = rights_.at(known);
      if (!value.is_tensor() || !right.is_tensor()) return value.kind() == right.kind();
      return holds_floats(value) ? holds_floats(right) && right.tensor().shape() == value.tensor().shape()
                                 : right.tensor().declared() == value.tensor().declared();
    };
    std::vector<std::string> named;
    std::ranges::copy_if(namesakes(name), std::back_inserter(named), fits);
    const auto first_named = named.empty() ? std::nullopt : std::optional(named[0]);
    if (!holds_floats(value) || (first_named && original_.is_output(*first_named))) return first_named;

    std::vector<std::string> candidates = named;
    std::ranges::copy_if(following(latest), std::back_inserter(candidates), fits);
    if (auto alike = nearest_in_value(value, candidates)) return alike;
    return first_named ? first_named : made_alike(name, sources, candidates);
  }

  // The first of those that are about as near as any, if that is near at all.
  std::optional<std::string> nearest_in_value(const Value& value, const std::vector<std::string>& candidates) const {
    constexpr double kAlike = 6;  // Decibels: off by half its size.
    constexpr double kTie = 1;
    if (value.tensor().size() < 2) return std::nullopt;
    std::vector<double> decibels;
    for (const std::string& known : candidates) decibels.push_back(energy_of(rights_.at(known), value).decibels());
    const double best = decibels.empty() ? 0 : std::ranges::max(decibels);
    for (size_t i = 0; best > kAlike && i < candidates.size(); ++i) {
      if (decibels[i] >= best - kTie) return candidates[i];
    }
    return std::nullopt;
  }

  // For a result that rounding has ruined: that of a node which reads the same tensors, and whose operator is in the
  // name of one that led to this, as MatMul is in MatMulInteger.
  std::optional<std::string> made_alike(const std::string& name, const Names& sources,
                                        const std::vector<std::string>& candidates) const {
    const Slicer& graph = copy_.graph();
    const NodeSet stretch = graph.leading_to({graph.producer(name).value()}, [&](size_t /*node*/, const auto& through) {
      return origin(through) == nullptr;
    });
    std::optional<std::string> nearest;
    double best = -10;  // Decibels.
    for (const std::string& known : candidates) {
      const size_t producer = original_.producer(known).value();
      const Names reads(original_.reads(producer).begin(), original_.reads(producer).end());
      const auto is_its_form = [&](size_t i) {
        return graph.node(i).op_type.find(original_.node(producer).op_type) != std::string::npos;
      };
      if (!std::ranges::includes(reads, sources) || std::ranges::none_of(stretch, is_its_form)) continue;
      const double decibels = energy_of(rights_.at(known), values_.at(name)).decibels();
      if (decibels > best) std::tie(nearest, best) = std::pair(known, decibels);
    }
    return nearest;
  }

  const Slicer& original_;
  const Feeds& constants_;
  const Feeds& rights_;
  const DecodedCopy& copy_;
  const Renaming& interface_;
  Origins origins_;
  Feeds values_;                                    // The copy's.
  std::unordered_map<std::string, Names> sources_;  // For each of the copy's, the original's that it is made from.
};

}  // namespace

Origins find_origins(const Slicer& original, const Feeds& constants, const Feeds& values, const DecodedCopy& copy,
                     const Renaming& interface) {
  return OriginFinder(original, constants, values, copy, interface).find();
}

}  // namespace lockstep::damage
