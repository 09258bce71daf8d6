// A graph's structure, for lockstep._model.outline.

#include <nanobind/stl/pair.h>

#include "bindings.h"
#include "engine/coverage.h"
#include "model/schema.h"
#include "model/slicer.h"
#include "model/validity.h"
#include "report.h"

namespace lockstep::python {
namespace {

using namespace nb::literals;

nb::list nodes_of(const Slicer& graph) {
  nb::list nodes;
  for (size_t i = 0; i < graph.size(); ++i) {
    const Node& node = graph.node(i);
    nb::dict attributes;
    for (const Attribute& attribute : node.attributes)
      attributes[to_text(attribute.name)] = to_text(describe(attribute));
    nodes.append(nb::make_tuple(to_text(node.label()), !node.name.empty(), to_text(node.domain), to_text(node.op_type),
                                to_texts(node.inputs), to_texts(graph.reads(i)), to_texts(node.outputs), attributes));
  }
  return nodes;
}

nb::list initializers_of(const Slicer& graph) {
  nb::list names;
  for (const Initializer& weight : graph.model().graph.initializers) names.append(to_text(weight.name));
  return names;
}

nb::dict input_sizes(const Slicer& graph) {
  nb::dict inputs;
  for (const auto& [name, type] : graph.model().graph.inputs) {
    if (!type.shape) continue;
    nb::list sizes;
    for (const Dim& dim : *type.shape) sizes.append(dim.size >= 0 ? nb::cast(dim.size) : nb::object(to_text(dim.name)));
    inputs[to_text(name)] = sizes;
  }
  return inputs;
}

NodeSet leading_to(const Slicer& graph, NodeSet nodes, nb::handle stops) {
  return graph.leading_to(std::move(nodes),
                          [&](size_t, const std::string& name) { return !nb::bool_(stops(to_text(name))); });
}

nb::object attribute_array(const Attribute& attribute) {
  if (!attribute.tensors.empty()) return to_python(attribute.tensors[0]);
  const auto of = [&]<class T>(const std::vector<T>& values) {
    Tensor tensor(dtype_of<T>(), {std::ssize(values)});
    std::copy(values.begin(), values.end(), tensor.data<T>());
    const bool single = attribute.kind < Attribute::Kind::Floats && values.size() == 1;
    return to_python(single ? tensor.reshaped({}) : tensor);
  };
  if (!attribute.floats.empty()) return of(attribute.floats);
  return attribute.strings.empty() ? of(attribute.ints) : of(attribute.strings);
}

nb::object weight(const Slicer& graph, const std::string& name) {
  if (const Tensor* held = graph.initializer(name)) return to_python(*held);
  const auto producer = graph.producer(name);
  if (!producer || graph.node(*producer).op_type != "Constant" || graph.node(*producer).attributes.size() != 1)
    return nb::none();
  return attribute_array(graph.node(*producer).attributes[0]);
}

nb::tuple settings(const Slicer& graph, size_t index) {
  Node node = graph.model().graph.nodes.at(index);
  try {
    resolve(node, graph.model().opsets);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): running the node tells what is wrong with it.
  }
  nb::dict values;
  for (const Attribute& attribute : node.attributes) {
    if (attribute.graphs.empty()) values[to_text(attribute.name)] = attribute_array(attribute);
  }
  return nb::make_tuple(node.version, values);
}

nb::dict bodies(const Slicer& graph, size_t index) {
  nb::dict result;
  for (auto& [attribute, body] : bodies_of(graph.model(), graph.model().graph.nodes.at(index)))
    result[to_text(attribute)] = nb::cast(std::move(body));
  return result;
}

Model cut(const Slicer& graph, const NodeSet& nodes, const nb::dict& values, const std::string& output) {
  const Feeds known = to_feeds(values, {});
  Model model = graph.cut(nodes, Slicer::Expose::Boundary,
                          [&](const std::string& name) { return known.contains(name) ? &known.at(name) : nullptr; });
  model.graph.outputs = {{output}};
  return model;
}

nb::set entered(const Model& model, const nb::dict& feeds) {
  const Feeds values = to_feeds(feeds, model.graph);
  nb::set paths;
  for (const BodyPath& path : without_gil([&] { return bodies_entered(model, values); })) {
    nb::list steps;
    for (const auto& [index, attribute] : path) steps.append(nb::make_tuple(index, to_text(attribute)));
    paths.add(nb::tuple(steps));
  }
  return paths;
}

}  // namespace

void bind_outline(nb::module_& m) {
  nb::class_<Slicer>(m, "Graph", "A model's main graph.")
      .def(nb::init<const Model&>(), "model"_a, nb::keep_alive<1, 2>())
      .def_prop_ro("ir_version", [](const Slicer& graph) { return graph.model().ir_version; })
      .def("nodes", nodes_of)
      .def("initializers", initializers_of)
      .def("input_sizes", input_sizes)
      .def("is_constant", &Slicer::is_constant, "name"_a)
      .def("downstream_of", &Slicer::downstream_of, "sources"_a)
      .def("leading_to", leading_to, "nodes"_a, "stops"_a)
      .def("weight", weight, "name"_a)
      .def("settings", settings, "index"_a)
      .def("bodies", bodies, "index"_a)
      .def("cut", cut, "nodes"_a, "values"_a, "output"_a);
  m.def("with_branch_forced", with_branch_forced, "model"_a, "path"_a);
  m.def("bodies_entered", entered, "model"_a, "feeds"_a);
  m.def(
      "breach_of_standard",
      [](const Model& model) {
        const auto breach = breach_of_standard(model);
        return breach ? nb::object(to_text(*breach)) : nb::none();
      },
      "model"_a);
}

}  // namespace lockstep::python
