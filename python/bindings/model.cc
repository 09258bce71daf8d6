#include "bindings.h"
#include "engine/evaluator.h"
#include "model/io.h"
#include "model/nesting.h"
#include "model/schema.h"
#include "ops/op.h"

namespace lockstep::python {
namespace {

using namespace nb::literals;

nb::list names_of(const std::vector<ValueInfo>& infos) {
  nb::list names;
  for (const ValueInfo& info : infos) names.append(to_text(info.name));
  return names;
}

nb::list operators() {
  nb::list rows;
  for (const auto& [op, entries] : Registry::builtin().table()) {
    for (const Registry::Entry& entry : entries)
      rows.append(nb::make_tuple(op.first, op.second, entry.versions.first, entry.versions.last));
  }
  return rows;
}

}  // namespace

void bind_model(nb::module_& m) {
  nb::class_<Model>(m, "Model", "A model in the engine's own form.")
      .def_prop_ro("input_names", [](const Model& model) { return names_of(model.graph.inputs); })
      .def_prop_ro("required_input_names", [](const Model& model) { return names_of(required_inputs(model.graph)); })
      .def_prop_ro("output_names", [](const Model& model) { return names_of(model.graph.outputs); })
      .def_prop_ro("opsets",
                   [](const Model& model) {
                     nb::dict opsets;
                     for (const auto& [domain, version] : model.opsets) opsets[to_text(domain)] = version;
                     return opsets;
                   })
      .def_prop_ro("node_count", [](const Model& model) { return model.graph.nodes.size(); })
      .def_prop_ro("weight_bytes", [](const Model& model) { return weight_bytes(model.graph); })
      .def("serialize", [](const Model& model) { return to_bytes(serialize(model)); })
      .def("save", save_model, "path"_a, nb::call_guard<nb::gil_scoped_release>())
      .def(
          "check_feeds",
          [](const Model& model, const nb::dict& feeds) { check_feeds(model.graph, to_feeds(feeds, model.graph)); },
          "feeds"_a);

  m.def("load_model", load_model, "path"_a, nb::call_guard<nb::gil_scoped_release>());
  m.def(
      "parse_model",
      [](const nb::bytes& data, const std::string& folder) { return parse_model(view_of(data), folder); }, "data"_a,
      "folder"_a = "");
  m.def("operators", operators, "The domain, the name, and the first and last version of every kernel.");
  m.def(
      "allocate", [](int64_t size) { return to_python(Value(Tensor(DType::UInt8, {size}))); }, "size"_a,
      "Uninitialised bytes from the engine's pool of memory.");
  m.def("newest_opset", newest_opset, "domain"_a = "");
}

}  // namespace lockstep::python
