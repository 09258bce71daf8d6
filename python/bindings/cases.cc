// Archives and test cases.

#include "bindings.h"
#include "model/io.h"
#include "model/test_case.h"

namespace lockstep::python {
namespace {

using namespace nb::literals;

DataSet to_data_set(const nb::tuple& data, const Graph& graph) {
  // Outputs are converted as inputs are, by their declared types.
  return {to_feeds(nb::cast<nb::dict>(data[0]), graph),
          to_feeds(nb::cast<nb::dict>(data[1]), {.inputs = graph.outputs})};
}

// In the order of the graph.
nb::dict to_dict(DataSet::Values values, const std::vector<ValueInfo>& infos) {
  nb::dict dict;
  for (const ValueInfo& info : infos) {
    if (auto entry = values.extract(info.name)) dict[to_text(info.name)] = to_python(std::move(entry.mapped()));
  }
  return dict;
}

}  // namespace

void bind_cases(nb::module_& m) {
  nb::enum_<Packing>(m, "Packing", "How a model is stored.")
      .value("protobuf", Packing::Protobuf)
      .value("zip", Packing::Zip)
      .value("compressed_zip", Packing::CompressedZip)
      .value("folder", Packing::Folder);

  m.def(
      "load_message", [](const std::string& path) { return to_bytes(without_gil([&] { return load_message(path); })); },
      "path"_a, "A serialised ModelProto that holds all its weights, from a model in any form.");
  m.def(
      "parse_message",
      [](const nb::bytes& data, const std::string& folder) { return to_bytes(parse_message(view_of(data), folder)); },
      "data"_a, "folder"_a = "", "The same, from the contents of a file.");
  m.def(
      "save_message",
      [](const nb::bytes& data, const std::string& path, Packing packing) {
        const std::string_view bytes = view_of(data);
        without_gil([&] { save_message(bytes, path, packing); });
      },
      "data"_a, "path"_a, "packing"_a);
  m.def("save_packed", save_packed, "model"_a, "path"_a, "packing"_a, nb::call_guard<nb::gil_scoped_release>());

  m.def("data_set_folders", data_set_folders, "folder"_a, "The paths of a test case's data sets, in order.");
  m.def(
      "load_data_set",
      [](const std::string& folder, const Model& model) {
        DataSet data = load_data_set(folder, model.graph);
        return nb::make_tuple(to_dict(std::move(data.inputs), model.graph.inputs),
                              to_dict(std::move(data.outputs), model.graph.outputs));
      },
      "folder"_a, "model"_a, "The inputs and the outputs in a data set's folder, by name.");
  m.def(
      "save_test_case",
      [](const Model& model, const std::vector<nb::tuple>& data_sets, const std::string& folder,
         const std::optional<nb::bytes>& model_bytes) {
        TestCase test_case{model};
        for (const nb::tuple& data : data_sets) test_case.data_sets.push_back(to_data_set(data, model.graph));
        model_bytes ? save_test_case(test_case, folder, view_of(*model_bytes)) : save_test_case(test_case, folder);
      },
      "model"_a, "data_sets"_a, "folder"_a, "model_bytes"_a = nb::none(),
      "Each data set is the inputs and the outputs, by name.");
}

}  // namespace lockstep::python
