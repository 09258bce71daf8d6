#include "engine/fusion/editor.h"

#include <algorithm>
#include <limits>

#include "ops/math/activations.h"
#include "ops/nn/products.h"

namespace lockstep::fusion {

bool is(const Node& node, std::string_view op, size_t inputs) {
  return node.op_type == op && node.domain.empty() && node.version > 0 && node.inputs.size() == inputs &&
         node.outputs.size() == 1 && node.has_output(0) && !has_legacy_broadcast(node) &&
         std::none_of(node.inputs.begin(), node.inputs.end(), [](const std::string& name) { return name.empty(); });
}

bool is_fused(const Node& node, std::string_view op) { return node.op_type == op && node.domain == kFusedDomain; }

Dims permutation_of(const Node& transpose) {
  const Dims perm = transpose.attr<Dims>("perm");
  return normalize_axes(perm, perm.rank());
}

Node make_node(const Node& origin, std::string op, int version, std::vector<std::string> inputs, std::string output) {
  return {.op_type = std::move(op),
          .inputs = std::move(inputs),
          .outputs = {std::move(output)},
          .name = origin.label(),
          .version = version};
}

Node make_activation(const Node& origin, const simd::Unary& f, std::string input, std::string output) {
  Node node = make_node(origin, "", 1, {std::move(input)}, std::move(output));
  make_fused(node, "Activation");
  set_fused_activation(node, f);
  return node;
}

void make_fused(Node& node, std::string op) {
  node.name = std::string(node.label());
  node.op_type = std::move(op);
  node.domain = kFusedDomain;
}

void Editor::index() {
  values_.reserve(2 * (graph_.nodes.size() + graph_.initializers.size()));
  for (const ValueInfo& input : graph_.inputs) values_[input.name].facts = Facts::of(input.type);
  for (const ValueInfo& output : graph_.outputs) values_[output.name].readers += 2;
  for (const Initializer& weight : graph_.initializers) {
    Entry& entry = values_[weight.name];
    entry.constant = weight.tensor;
    entry.facts = Facts::of(weight.tensor);
  }
  for (const Node& node : graph_.nodes) {
    for (const std::string& name : node.inputs) ++values_[name].readers;
    for (const std::string& name : node.outputs) values_[name];
    for (const Attribute& attribute : node.attributes) {
      for (const auto& body : attribute.graphs) {
        for (const std::string& name : outer_names(*body)) values_[name].readers += 2;
      }
    }
  }
}

bool Editor::any(FunctionRef<bool(const Node&)> test) const {
  return std::any_of(graph_.nodes.begin(), graph_.nodes.end(), test);
}

void Editor::for_each(FunctionRef<bool(const Node&)> wanted, FunctionRef<void(Node&)> visit) {
  if (!any(wanted)) return;
  index();
  for (Node& node : graph_.nodes) {
    for (std::string& name : node.inputs) {
      if (const Entry& read = entry(name); !read.forwarded.empty()) name = read.forwarded;
    }
    try {
      if (wanted(node)) visit(node);
    } catch (const Error&) {  // NOLINT(*-empty-catch): see the header.
    }
    append(std::move(node));
  }
  graph_.nodes.assign(std::make_move_iterator(done_.begin()), std::make_move_iterator(done_.end()));
}

void Editor::append(Node node) {
  Node& added = done_.emplace_back(std::move(node));
  const Facts facts = infer_facts(added, [this](const std::string& name) -> const Facts& { return this->facts(name); });
  for (size_t i = 0; i < added.outputs.size(); ++i) {
    if (!added.has_output(i)) continue;
    Entry& output = values_[added.outputs[i]];
    output.producer = &added;
    output.facts = i == 0 || added.op_type == "Split" ? facts : Facts();
  }
}

void Editor::insert(Node node) {
  append(std::move(node));
  changed();
}

void Editor::forward(const std::string& name, const std::string& source) {
  values_[source].readers += values_[name].readers;
  values_[name].forwarded = source;
  changed();
}

void Editor::read_instead(std::string& input, const std::string& name) {
  ++values_[name].readers;
  input = name;
  changed();
}

const Editor::Entry& Editor::entry(const std::string& name) const {
  static const Entry unknown;
  const auto found = values_.find(name);
  return found != values_.end() ? found->second : unknown;
}

const Node* Editor::producer(const std::string& name) const { return entry(name).producer; }

const Node* Editor::producer(const std::string& name, std::string_view op, size_t inputs) const {
  const Node* node = producer(name);
  return node != nullptr && is(*node, op, inputs) ? node : nullptr;
}

const Node* Editor::sole_producer(const std::string& name) const {
  const Entry& value = entry(name);
  return value.readers == 1 && value.producer != nullptr && value.producer->outputs.size() == 1 ? value.producer
                                                                                                : nullptr;
}

Node Editor::take_producer(const std::string& name) {
  changed();
  return std::exchange(*std::exchange(values_.at(name).producer, nullptr), Node());
}

const Facts& Editor::facts(const std::string& name) const { return entry(name).facts; }

const Tensor* Editor::constant(const std::string& name) const {
  const Tensor& tensor = entry(name).constant;
  return tensor ? &tensor : nullptr;
}

const Tensor* Editor::weights(const std::string& name) const { return is_float32(name) ? constant(name) : nullptr; }

std::optional<double> Editor::scalar(const std::string& name, const std::string& other) const {
  const Tensor* tensor = weights(name);
  if (tensor == nullptr || tensor->size() != 1 || tensor->rank() > facts(other).least_rank()) return std::nullopt;
  return tensor->item<double>();
}

Dims Editor::reduced_axes(const Node& node) const {
  const Tensor* given = node.has_input(1) ? constant(node.inputs[1]) : nullptr;
  return given != nullptr ? given->to_dims() : node.attr<Dims>("axes", {});
}

std::optional<simd::Unary> Editor::activation(const Node& node) const {
  if (node.version == 0 || !node.has_input(0) || !node.has_output(0) || !is_float32(node.inputs[0]))
    return std::nullopt;
  if (is_fused(node, "Activation")) return fused_activation(node);
  if (node.op_type != "Clip" || !node.domain.empty())
    return node.inputs.size() == 1 ? activation_of(node) : std::nullopt;
  double bounds[] = {node.attr("min", std::numeric_limits<float>::lowest()),
                     node.attr("max", std::numeric_limits<float>::max())};
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    if (!node.has_input(i)) continue;
    const Tensor* bound = weights(node.inputs[i]);
    if (i > 2 || bound == nullptr || bound->size() != 1) return std::nullopt;
    bounds[i - 1] = bound->item<double>();
  }
  return simd::Unary{simd::Function::Clip, bounds[0], bounds[1]};
}

std::string Editor::new_name(const std::string& stem) {
  std::string name = stem + "'";
  while (!values_.try_emplace(name).second) name += "'";
  return name;
}

std::string Editor::add_constant(const std::string& stem, Tensor tensor) {
  std::string name = new_name(stem);
  values_[name] = {.constant = tensor, .facts = Facts::of(tensor)};
  graph_.initializers.push_back({name, std::move(tensor)});
  return name;
}

}  // namespace lockstep::fusion
