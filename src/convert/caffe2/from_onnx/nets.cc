// A whole model: the predict net from its nodes, and the init net from its weights.

#include <algorithm>
#include <cmath>

#include "convert/caffe2/blobs.h"
#include "convert/caffe2/caffe2.h"
#include "convert/caffe2/from_onnx/op.h"
#include "convert/tidy.h"
#include "convert/unsupported.h"

namespace lockstep::conversion::caffe2 {
namespace {

using exporting::Export;

Node fill(std::string type, const std::string& blob, const Tensor& tensor, Attribute values) {
  return {std::move(type), {}, {blob}, {{"shape", tensor.shape()}, std::move(values)}};
}

Node integer_fill(std::string type, const std::string& blob, const Tensor& tensor) {
  const Tensor wide = tensor.as<int64_t>();
  Attribute values("values", Dims());
  values.ints.assign(wide.data<int64_t>(), wide.data<int64_t>() + wide.size());
  return fill(std::move(type), blob, tensor, std::move(values));
}

// Even a fill of doubles stores floats. Three of them add up to any double within the range of floats.
void fill_doubles(const std::string& blob, const Tensor& tensor, Export& whole, Net& init) {
  Tensor rest = tensor.clone();
  for (int part = 0; part < 3; ++part) {
    const Tensor floats = rest.cast(DType::Float32);
    const std::string name = part == 0 ? blob : whole.namer.fresh(blob + "/rest");
    init.nodes.push_back(fill("GivenTensorDoubleFill", name, tensor, {"values", floats}));
    if (part > 0) init.nodes.push_back({"Add", {blob, name}, {blob}});
    bool exact = true;
    for (int64_t i = 0; i < rest.size(); ++i) {
      double& value = rest.data<double>()[i];
      value = std::isfinite(value) ? value - floats.data<float>()[i] : 0;
      exact &= value == 0;
    }
    if (exact) return;
  }
  unsupported("it holds a double beyond the range of floats, which a fill cannot store");
}

void add_fill(const std::string& blob, const Tensor& tensor, Export& whole, Net& init) {
  std::vector<Node>& nodes = init.nodes;
  switch (tensor.dtype()) {
    case DType::Float32: return nodes.push_back(fill("GivenTensorFill", blob, tensor, {"values", tensor}));
    case DType::Float64: return fill_doubles(blob, tensor, whole, init);
    case DType::Int32: return nodes.push_back(integer_fill("GivenTensorIntFill", blob, tensor));
    case DType::Int64: return nodes.push_back(integer_fill("GivenTensorInt64Fill", blob, tensor));
    case DType::Bool: return nodes.push_back(integer_fill("GivenTensorBoolFill", blob, tensor));
    case DType::UInt8: {
      const Names bytes{{static_cast<const char*>(tensor.raw()), tensor.bytes()}};
      return nodes.push_back(fill("GivenTensorByteStringToUInt8Fill", blob, tensor, {"values", bytes}));
    }
    case DType::String: {
      const Names strings(tensor.span<std::string>().begin(), tensor.span<std::string>().end());
      return nodes.push_back(fill("GivenTensorStringFill", blob, tensor, {"values", strings}));
    }
    default: break;
  }
  const int64_t number = caffe2_number(tensor.dtype());
  const bool half = tensor.dtype() == DType::Float16;
  const std::string wide = whole.namer.fresh(blob + "/wide");
  add_fill(wide, tensor.cast(half ? DType::Float32 : DType::Int32), whole, init);
  nodes.push_back(half ? Node{"FloatToHalf", {wide}, {blob}} : Node{"Cast", {wide}, {blob}, {{"to", number}}});
}

// Takes every name in the graph, notes what is read, and refuses the operators that have no mapping.
void survey(const Graph& main, Export& whole) {
  const auto note_graph = [&](const Graph& graph) {
    for (const ValueInfo& input : graph.inputs) whole.namer.claim(input.name);
    for (const Initializer& weight : graph.initializers) whole.namer.claim(weight.name);
    for (const ValueInfo& output : graph.outputs) whole.needed.insert(output.name);
  };
  note_graph(main);
  UnsupportedOperators missing;
  for_each_node(main, [&](const Node& node) {
    if (exporting::find_mapping(node) == nullptr) missing.add(node);
    whole.needed.insert(node.inputs.begin(), node.inputs.end());
    for (const std::string& output : node.outputs) whole.namer.claim(output);
    for (const Attribute& attribute : node.attributes) {
      for (const auto& graph : attribute.graphs) note_graph(*graph);
    }
  });
  missing.finish("Caffe2");
  for (const ValueInfo& input : main.inputs) {
    if (input.type.kind != Type::Kind::Unknown && input.type.kind != Type::Kind::Tensor) {
      unsupported("the input '{}' is {}, but Caffe2 takes only tensors", input.name, describe(input.type));
    }
    try {
      if (input.type.dtype != DType::Undefined) caffe2_number(input.type.dtype);
    } catch (...) {
      rethrow_with_context(fmt::format("the input '{}'", input.name));
    }
  }
}

}  // namespace

Nets from_onnx(const Model& model) {
  TidyModel tidied = tidy(model);
  const Graph& graph = tidied.model.graph;
  Export whole{.facts = std::move(tidied.facts), .weights = graph.initializers};
  survey(graph, whole);

  std::string name = graph.name.empty() ? "net" : graph.name;
  // A printable name is one of the marks by which a net is recognised.
  std::replace_if(
      name.begin(), name.end(), [](unsigned char c) { return c < ' '; }, '_');
  Nets nets{.predict = Net{.name = name, .inputs = graph.inputs, .outputs = graph.outputs},
            .init = Net{.name = name + "_init"}};
  whole.translate(graph, nets.predict);
  // Shapes, axes and the like have become arguments.
  const Names free = free_blobs(nets.predict);
  const std::unordered_set<std::string> read(free.begin(), free.end());
  for (const auto& [blob, tensor] : whole.weights) {
    if (!read.contains(blob)) continue;
    nets.predict.inputs.push_back({blob});
    try {
      add_fill(blob, tensor.narrowed(), whole, nets.init);
    } catch (...) {
      rethrow_with_context(fmt::format("the weight '{}'", blob));
    }
  }
  return nets;
}

}  // namespace lockstep::conversion::caffe2
