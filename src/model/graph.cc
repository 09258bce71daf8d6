#include "model/graph.h"

#include <algorithm>
#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "model/nesting.h"

namespace lockstep {
namespace {

using Kind = Attribute::Kind;

const Attribute& expect(const Node& node, std::string_view name, std::initializer_list<Kind> kinds, const char* what) {
  const Attribute* attribute = node.find(name);
  if (attribute == nullptr) fail("the attribute '{}' is missing", name);
  if (!attribute->reference.empty())
    fail("the attribute '{}' refers to '{}', which is not given", name, attribute->reference);
  if (std::find(kinds.begin(), kinds.end(), attribute->kind) == kinds.end()) {
    fail("the attribute '{}' must be {}, but is {}", name, what, describe(*attribute));
  }
  return *attribute;
}

template <class T, class Format>
std::string join(const std::vector<T>& values, bool list, const Format& format) {
  constexpr size_t kShown = 8;
  std::string text;
  for (size_t i = 0; i < std::min(values.size(), kShown); ++i) text += (i > 0 ? "," : "") + format(values[i]);
  if (values.size() > kShown) text += fmt::format(",... {} in all", values.size());
  return list ? "[" + text + "]" : text;
}

void substitute(Graph& graph, const Function& function, const Node& call) {
  for (Node& node : graph.nodes) {
    edit_subgraphs(node, [&](Graph& subgraph) { substitute(subgraph, function, call); });
    std::vector<Attribute> bound;
    for (Attribute& attribute : node.attributes) {
      if (attribute.reference.empty()) {
        bound.push_back(std::move(attribute));
        continue;
      }
      const Attribute* value = call.find(attribute.reference);
      for (const Attribute& fallback : function.attributes) {
        if (value == nullptr && fallback.name == attribute.reference && fallback.kind != Kind::Undefined)
          value = &fallback;
      }
      if (value == nullptr) continue;  // The operator's own default applies.
      bound.push_back(*value);
      bound.back().name = attribute.name;
    }
    node.attributes = std::move(bound);
  }
}

}  // namespace

Type Type::tensor(DType dtype) { return {.kind = Kind::Tensor, .dtype = dtype}; }

Type Type::tensor(DType dtype, const Shape& shape) {
  Type type = tensor(dtype);
  type.shape.emplace();
  for (const int64_t size : shape) type.shape->push_back({size, ""});
  return type;
}

Type Type::of(const Value& value) {
  if (value.is_tensor()) return tensor(value.tensor().declared(), value.tensor().shape());
  if (value.is_map()) {
    return {.kind = Kind::Map,
            .dtype = value.map_keys().declared(),
            .element = std::make_shared<Type>(tensor(value.map_values().declared()))};
  }
  if (value.is_none()) return {};
  const bool nested = !value.items().empty() && !value.items()[0].is_tensor();
  return {.kind = Kind::Sequence,
          .element = std::make_shared<Type>(nested ? of(value.items()[0]) : tensor(value.element_type()))};
}

std::optional<Shape> Type::static_shape() const {
  if (!shape) return std::nullopt;
  Shape sizes;
  for (const Dim& dim : *shape) {
    if (dim.size < 0) return std::nullopt;
    sizes.push_back(dim.size);
  }
  return sizes;
}

std::string describe(const Type& type) {
  const std::string element = type.element ? describe(*type.element) : "anything";
  switch (type.kind) {
    case Type::Kind::Unknown: return "anything";
    case Type::Kind::Sequence: return "sequence of " + element;
    case Type::Kind::Optional: return "optional " + element;
    case Type::Kind::Map: return fmt::format("map from {} to {}", type.dtype, element);
    default: break;
  }
  std::string text(name(type.dtype));
  if (!type.shape) return text;
  return text + join(*type.shape, true, [](const Dim& dim) {
           if (dim.size >= 0) return std::to_string(dim.size);
           return dim.name.empty() ? "?" : dim.name;
         });
}

Attribute::Attribute(std::string name, int64_t value) : name(std::move(name)), kind(Kind::Int), ints{value} {}
Attribute::Attribute(std::string name, float value) : name(std::move(name)), kind(Kind::Float), floats{value} {}
Attribute::Attribute(std::string name, std::string value)
    : name(std::move(name)), kind(Kind::String), strings{std::move(value)} {}
Attribute::Attribute(std::string name, Tensor value)
    : name(std::move(name)), kind(Kind::Tensor), tensors{std::move(value)} {}
Attribute::Attribute(std::string name, Graph value)
    : name(std::move(name)), kind(Kind::Graph), graphs{std::make_shared<const Graph>(std::move(value))} {}
Attribute::Attribute(std::string name, const Dims& values)
    : name(std::move(name)), kind(Kind::Ints), ints(values.to_vector()) {}
Attribute::Attribute(std::string name, std::vector<float> values)
    : name(std::move(name)), kind(Kind::Floats), floats(std::move(values)) {}
Attribute::Attribute(std::string name, std::vector<std::string> values)
    : name(std::move(name)), kind(Kind::Strings), strings(std::move(values)) {}

std::string describe(const Attribute& attribute) {
  if (!attribute.reference.empty()) return "@" + attribute.reference;
  const Kind kind = attribute.kind;
  const bool list =
      (kind >= Kind::Floats && kind <= Kind::Graphs) || kind == Kind::SparseTensors || kind == Kind::Types;
  const auto plain = [](const auto& value) { return fmt::format("{}", value); };
  const auto described = [](const auto& value) { return describe(value); };
  if (!attribute.floats.empty()) return join(attribute.floats, list, plain);
  if (!attribute.strings.empty()) return join(attribute.strings, list, [](const auto& s) { return '"' + s + '"'; });
  if (!attribute.tensors.empty()) return join(attribute.tensors, list, described);
  if (!attribute.types.empty()) return join(attribute.types, list, described);
  if (!attribute.graphs.empty()) {
    return join(attribute.graphs, list,
                [](const auto& g) { return fmt::format("a graph of {} nodes", g->nodes.size()); });
  }
  return join(attribute.ints, list, plain);
}

const std::string& Node::label() const {
  if (!name.empty()) return name;
  const auto named = std::find_if(outputs.begin(), outputs.end(), [](const auto& output) { return !output.empty(); });
  return named != outputs.end() ? *named : op_type;
}

const Attribute* Node::find(std::string_view attribute) const {
  for (const Attribute& candidate : attributes) {
    if (candidate.name == attribute) return &candidate;
  }
  return nullptr;
}

template <class T>
T Node::attr(std::string_view attribute) const {
  if constexpr (std::is_same_v<T, DType>) {
    return dtype_from_onnx(attr<int64_t>(attribute));
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(expect(*this, attribute, {Kind::Int}, "an integer").ints.at(0));
  } else if constexpr (std::is_floating_point_v<T>) {
    return expect(*this, attribute, {Kind::Float}, "a float").floats.at(0);
  } else if constexpr (std::is_same_v<T, std::string>) {
    return expect(*this, attribute, {Kind::String}, "a string").strings.at(0);
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return expect(*this, attribute, {Kind::Tensor, Kind::SparseTensor}, "a tensor").tensors.at(0);
  } else if constexpr (std::is_same_v<T, Type>) {
    return expect(*this, attribute, {Kind::Type}, "a type").types.at(0);
  } else if constexpr (std::is_same_v<T, std::vector<float>>) {
    return expect(*this, attribute, {Kind::Floats}, "a list of floats").floats;
  } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
    return expect(*this, attribute, {Kind::Strings}, "a list of strings").strings;
  } else {
    return expect(*this, attribute, {Kind::Ints}, "a list of integers").ints;
  }
}

template int64_t Node::attr(std::string_view) const;
template bool Node::attr(std::string_view) const;
template DType Node::attr(std::string_view) const;
template float Node::attr(std::string_view) const;
template double Node::attr(std::string_view) const;
template std::string Node::attr(std::string_view) const;
template Tensor Node::attr(std::string_view) const;
template Type Node::attr(std::string_view) const;
template Dims Node::attr(std::string_view) const;
template std::vector<int64_t> Node::attr(std::string_view) const;
template std::vector<float> Node::attr(std::string_view) const;
template std::vector<std::string> Node::attr(std::string_view) const;

const Graph& Node::graph(std::string_view attribute) const {
  return *expect(*this, attribute, {Kind::Graph}, "a graph").graphs.at(0);
}

size_t Node::choice_index(std::string_view attribute, std::initializer_list<std::string_view> names) const {
  if (!has(attribute)) return 0;
  const auto value = attr<std::string>(attribute);
  const auto* found = std::find(names.begin(), names.end(), value);
  if (found != names.end()) return found - names.begin();
  std::string known;
  for (const std::string_view option : names) known.append(known.empty() ? "" : ", ").append(option);
  fail("the attribute '{}' is '{}', but must be one of {}", attribute, value, known);
}

void Node::set(Attribute attribute) {
  erase(attribute.name);
  attributes.push_back(std::move(attribute));
}

void Node::erase(std::string_view attribute) {
  std::erase_if(attributes, [attribute](const Attribute& candidate) { return candidate.name == attribute; });
}

std::string describe(const Node& node) { return fmt::format("{} '{}'", node.op_type, node.label()); }

const Function* Model::find_function(const Node& node) const {
  for (const Function& function : functions) {
    if (function.name == node.op_type && function.domain == node.domain && function.overload == node.overload) {
      return &function;
    }
  }
  return nullptr;
}

std::vector<std::string> names_read(const Node& node) {
  std::vector<std::string> names;
  std::unordered_set<std::string> seen{""};
  const auto add = [&](const std::vector<std::string>& more) {
    for (const std::string& name : more) {
      if (seen.insert(name).second) names.push_back(name);
    }
  };
  add(node.inputs);
  for (const Attribute& attribute : node.attributes) {
    for (const auto& graph : attribute.graphs) add(outer_names(*graph));
  }
  return names;
}

std::vector<std::string> outer_names(const Graph& graph) {
  std::unordered_set<std::string> known{""};
  for (const ValueInfo& input : graph.inputs) known.insert(input.name);
  for (const Initializer& initializer : graph.initializers) known.insert(initializer.name);
  std::vector<std::string> names;
  for (const Node& node : graph.nodes) {
    for (std::string& name : names_read(node)) {
      if (known.insert(name).second) names.push_back(std::move(name));
    }
    known.insert(node.outputs.begin(), node.outputs.end());
  }
  for (const ValueInfo& output : graph.outputs) {
    if (known.insert(output.name).second) names.push_back(output.name);
  }
  return names;
}

void for_each_node(const Graph& graph, FunctionRef<void(const Node&)> visit) {
  for (const Node& node : graph.nodes) {
    visit(node);
    for (const Attribute& attribute : node.attributes) {
      for (const auto& subgraph : attribute.graphs) for_each_node(*subgraph, visit);
    }
  }
}

std::vector<ValueInfo> required_inputs(const Graph& graph) {
  std::unordered_set<std::string_view> filled;
  for (const Initializer& initializer : graph.initializers) filled.insert(initializer.name);
  std::vector<ValueInfo> inputs;
  std::copy_if(graph.inputs.begin(), graph.inputs.end(), std::back_inserter(inputs),
               [&](const ValueInfo& input) { return !filled.contains(input.name); });
  return inputs;
}

void sort_nodes(Graph& graph) {
  const size_t count = graph.nodes.size();
  std::unordered_map<std::string_view, size_t> producer;
  for (size_t i = 0; i < count; ++i) {
    for (const std::string& output : graph.nodes[i].outputs) {
      // A graph that assigns a name twice, as early exporters did, means something only in its own order.
      if (!output.empty() && !producer.emplace(output, i).second) return;
    }
  }
  for (const ValueInfo& input : graph.inputs) producer.erase(input.name);
  for (const Initializer& initializer : graph.initializers) producer.erase(initializer.name);

  std::vector<std::vector<size_t>> readers(count);
  std::vector<size_t> waiting(count);
  bool sorted = true;
  for (size_t i = 0; i < count; ++i) {
    for (const std::string& name : names_read(graph.nodes[i])) {
      const auto found = producer.find(name);
      if (found == producer.end()) continue;
      readers[found->second].push_back(i);
      ++waiting[i];
      sorted &= found->second < i;
    }
  }
  if (sorted) return;

  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < count; ++i) {
    if (waiting[i] == 0) ready.push(i);
  }
  std::vector<Node> ordered;
  while (!ready.empty()) {
    const size_t next = ready.top();
    ready.pop();
    ordered.push_back(graph.nodes[next]);
    for (const size_t reader : readers[next]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  for (size_t i = 0; i < count; ++i) {
    if (waiting[i] > 0) fail("the graph has a cycle, which reaches {}", describe(graph.nodes[i]));
  }
  graph.nodes = std::move(ordered);
}

Graph bind_attributes(const Function& function, const Node& call) {
  Graph body = function.body;
  substitute(body, function, call);
  return body;
}

}  // namespace lockstep
