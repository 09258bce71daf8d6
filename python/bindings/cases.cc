// Archives, test cases, and what reading a file of values needs.

#include "bindings.h"
#include "model/io.h"
#include "model/model_files.h"
#include "model/test_case.h"
#include "model/wire.h"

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

const char* kind_of(const Type& type) {
  switch (type.kind) {
    case Type::Kind::Unknown: return "unknown";
    case Type::Kind::Sequence: return "sequence";
    case Type::Kind::Map: return "map";
    case Type::Kind::Optional: return "optional";
    default: return "tensor";
  }
}

nb::object sizes_of(const Type& type) {
  if (!type.shape) return nb::none();
  nb::list sizes;
  for (const Dim& dim : *type.shape) sizes.append(dim.size < 0 ? nb::none() : nb::cast(dim.size));
  return sizes;
}

nb::dict declared_types(const Model& model, bool outputs) {
  nb::dict types;
  for (const ValueInfo& info : outputs ? model.graph.outputs : model.graph.inputs)
    types[to_text(info.name)] = Type(info.type);
  return types;
}

nb::object name_in_message(const nb::bytes& data) {
  constexpr int kTensorName = 8;
  constexpr int kContainerName = 1;  // A tensor has its sizes there, which are seldom packed.
  std::string_view message = view_of(data);
  std::string_view name;
  while (const std::optional<wire::Field> field = wire::next_field(message)) {
    if (field->payload && (field->number == kTensorName || (field->number == kContainerName && name.empty())))
      name = *field->payload;
  }
  return to_text(name);
}

void bind_types(nb::module_& m) {
  nb::class_<Type>(m, "ValueType", "The type that a model declares for a value.")
      .def(nb::init<>())
      .def_prop_ro("kind", kind_of)
      .def_prop_ro("dtype",
                   [](const Type& type) { return to_text(type.dtype == DType::Undefined ? "" : name(type.dtype)); })
      .def_prop_ro("shape", sizes_of)
      .def_prop_ro("element", [](const Type& type) { return type.element ? *type.element : Type{}; })
      .def("__str__", [](const Type& type) { return to_text(describe(type)); });
  m.def("declared_types", declared_types, "model"_a, "outputs"_a = false, "Of the inputs, or the outputs, by name.");
  m.def("name_in_message", name_in_message, "data"_a, "The name that a serialised value holds, or nothing.");
  m.def(
      "parse_value",
      [](const nb::bytes& data, const Type& type) { return to_python(parse_value(view_of(data), type)); }, "data"_a,
      "type"_a, "From a TensorProto, or the message for another kind of value.");
}

}  // namespace

void bind_cases(nb::module_& m) {
  bind_types(m);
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

  m.def(
      "model_files",
      [](const std::string& path) {
        nb::list paths;
        for (const std::string& file : model_files(path)) paths.append(to_bytes(file));
        return paths;
      },
      "path"_a, "The model's file, and those that it names for its weights.");
  m.def(
      "data_path",
      [](const nb::bytes& model_file, const nb::bytes& relative) {
        return to_bytes(data_path(std::string(view_of(model_file)), std::string(view_of(relative))));
      },
      "model_file"_a, "relative"_a, "The real path of a model's external data. Raises if it may not be read.");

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
