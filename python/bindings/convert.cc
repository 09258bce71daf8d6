// The converters.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "bindings.h"
#include "convert/formats.h"
#include "convert/mxnet/mxnet.h"
#include "convert/tidy.h"
#include "model/schema.h"

namespace lockstep::python {
namespace {

using namespace nb::literals;
using namespace conversion;

// A name, ONNX's number for the element type or 0, and the sizes if they are known, with -1 for any size.
using Stated = std::tuple<std::string, int64_t, std::optional<std::vector<int64_t>>>;

std::pair<std::string, Names> identify_files(const Names& paths) {
  Sources sources = identify(paths);
  return {std::string(sources.format != nullptr ? sources.format->name : "onnx"), std::move(sources.paths)};
}

Model import_files(const std::string& format, const Names& paths, int opset, const std::vector<Stated>& inputs,
                   bool dynamic_batch, bool list_initializers, const std::string& name) {
  ImportOptions options{
      .opset = opset, .dynamic_batch = dynamic_batch, .list_initializers = list_initializers, .name = name};
  for (const auto& [input, number, sizes] : inputs) {
    const DType dtype = dtype_from_onnx(number);
    options.inputs.push_back({input, sizes ? Type::tensor(dtype, *sizes) : Type::tensor(dtype)});
  }
  return import_model({&format_named(format), paths}, options);
}

nb::list input_types(const Model& model) {
  nb::list inputs;
  for (const auto& [name, type] : required_inputs(model.graph)) {
    inputs.append(nb::make_tuple(to_text(name), static_cast<int>(type.dtype)));
  }
  return inputs;
}

nb::tuple mxnet_checkpoint(const Model& model, const nb::dict& feeds) {
  std::vector<Initializer> tensors;
  for (const auto& [name, value] : to_feeds(feeds, model.graph)) tensors.push_back({name, value.tensor()});
  const mxnet::Checkpoint checkpoint = mxnet::from_onnx(model, tensors);
  std::string parameters;
  mxnet::write_parameters(checkpoint.parameters, [&](std::string_view bytes) { parameters += bytes; });
  return nb::make_tuple(to_bytes(mxnet::write_symbol(checkpoint.symbol)), to_bytes(parameters));
}

}  // namespace

void bind_convert(nb::module_& m) {
  const nb::call_guard<nb::gil_scoped_release> released;
  m.attr("DEFAULT_OPSET") = kDefaultOpset;
  m.def("format_names", [] {
    Names names{"onnx"};
    for (const Format& format : formats()) names.emplace_back(format.name);
    return names;
  });
  m.def("identify", identify_files, "paths"_a, "The name of the model's format, and all its files.");
  m.def("import_model", import_files, "format"_a, "paths"_a, nb::kw_only(), "opset"_a = kDefaultOpset,
        "inputs"_a = std::vector<Stated>{}, "dynamic_batch"_a = true, "list_initializers"_a = false, "name"_a = "",
        released);
  m.def(
      "output_paths",
      [](const std::string& format, const std::string& output) { return format_named(format).output_paths(output); },
      "format"_a, "output"_a);
  m.def(
      "export_model",
      [](const Model& model, const std::string& format, const Names& paths) {
        format_named(format).save(model, paths);
      },
      "model"_a, "format"_a, "paths"_a, released);
  m.def(
      "tidy", [](const Model& model) { return tidy(model).model; }, "model"_a, released,
      "The same model without the liberties that early exporters took.");
  m.def("mxnet_checkpoint", mxnet_checkpoint, "model"_a, "feeds"_a,
        "The contents of MXNet's two files, for a run on these feeds.");
  m.def("convert_opset", convert_opset, "model"_a, "opset"_a, released);
  m.def("input_types", input_types, "model"_a, "The name of each required input, and ONNX's number for its type.");
}

}  // namespace lockstep::python
