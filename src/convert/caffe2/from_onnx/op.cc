#include "convert/caffe2/from_onnx/op.h"

#include <algorithm>

namespace lockstep::conversion::caffe2::exporting {
namespace {

bool is_taken(DType dtype, Takes takes) {
  if (takes == Takes::Anything || dtype == DType::Float32 || dtype == DType::Undefined) return true;
  if (dtype == DType::Bool) return takes == Takes::NumbersOrBools;
  return takes != Takes::Float && (dtype == DType::Float64 || dtype == DType::Int32 || dtype == DType::Int64);
}

}  // namespace

void expect_taken(DType dtype, Takes takes) {
  if (!is_taken(dtype, takes)) unsupported("Caffe2 does not compute this on {}", dtype);
}

const Mapping* find_mapping(const Node& node) {
  if (!node.domain.empty()) return nullptr;
  for (const Mappings family :
       {control_mappings(), elementwise_mappings(), layer_mappings(), tensor_mappings(), window_mappings()}) {
    for (const Mapping& mapping : family) {
      if (mapping.op == node.op_type) return &mapping;
    }
  }
  return nullptr;
}

void Export::translate(const Graph& graph, Net& net) {
  for (const Node& node : graph.nodes) {
    try {
      const Mapping& mapping = *find_mapping(node);
      if (node.has_input(0)) expect_taken(facts.dtype(node.inputs[0]), mapping.takes);
      Op op(node, *this, net);
      mapping.convert(op);
      op.finish();
    } catch (...) {
      rethrow_with_context(describe(node));
    }
  }
}

Op::Op(const Node& node, Export& whole, Net& net)
    : Attributes(node),
      node(node),
      whole(whole),
      facts(whole.facts),
      net_(net),
      first_operator_(net.nodes.size()),
      inputs_read_(node.inputs.size()),
      outputs_set_(node.outputs.size()) {}

std::string Op::in(size_t i) {
  if (!has_input(i)) fail("its input {} is missing", i);
  inputs_read_[i] = true;
  return node.inputs[i];
}

Names Op::all_inputs() {
  Names blobs{in(0)};
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    if (has_input(i)) blobs.push_back(in(i));
  }
  return blobs;
}

Tensor Op::constant_input(size_t i) {
  const Tensor* value = facts.known(in(i));
  if (value == nullptr) unsupported("its input '{}' must be a constant", node.inputs[i]);
  return *value;
}

std::optional<Dims> Op::ints(std::string_view attribute, size_t input) {
  return has_input(input) ? constant_input(input).to_dims() : find<Dims>(attribute);
}

std::optional<float> Op::number(std::string_view attribute, size_t input) {
  return has_input(input) ? constant_input(input).item<float>() : find<float>(attribute);
}

std::string Op::nonempty_input() {
  const Type& type = facts.type(in(0));
  if (type.shape && facts.dims(in(0)).contains(0))
    unsupported("Caffe2 does not compute this on the empty {}", describe(type));
  return in(0);
}

std::string Op::add(std::string type, Names inputs, Arguments arguments) {
  // These two insist on a second output.
  const size_t outputs = type == "Concat" || type == "Reshape" ? 2 : 1;
  return add_many(std::move(type), std::move(inputs), outputs, std::move(arguments))[0];
}

Names Op::add_many(std::string type, Names inputs, size_t outputs, Arguments arguments) {
  Names blobs;
  for (size_t i = 0; i < outputs; ++i) blobs.push_back(fresh(type));
  write(std::move(type), std::move(inputs), blobs, std::move(arguments));
  return blobs;
}

void Op::write(std::string type, Names inputs, Names outputs, Arguments arguments) {
  net_.nodes.push_back({std::move(type), std::move(inputs), std::move(outputs), std::move(arguments)});
}

std::string Op::constant(Tensor tensor) {
  whole.weights.push_back({fresh("constant"), std::move(tensor)});
  return whole.weights.back().name;
}

// Caffe2 takes an empty shape for a missing one.
std::string Op::reshape(const std::string& x, const Dims& shape) {
  return shape.empty() ? reshape_like(x, scalar(0)) : add("Reshape", {x}, {{"shape", shape}});
}

// A blob that one of this node's operators has made takes the output's name, and any other is copied.
void Op::out(size_t i, const std::string& blob) {
  if (!node.has_output(i)) return;
  outputs_set_[i] = true;
  const auto first = net_.nodes.begin() + static_cast<ptrdiff_t>(first_operator_);
  const auto holds = [&](const Names& blobs) { return std::find(blobs.begin(), blobs.end(), blob) != blobs.end(); };
  const auto maker = std::find_if(first, net_.nodes.end(), [&](const Node& made) { return holds(made.outputs); });
  if (maker == net_.nodes.end() || holds(node.outputs)) return write("Copy", {blob}, {node.outputs[i]});
  if (i == 0) maker->name = node.name;
  Net made{.nodes = {first, net_.nodes.end()}};
  rename_values(made, {{blob, node.outputs[i]}});
  std::move(made.nodes.begin(), made.nodes.end(), first);
}

void Op::finish() {
  ignore({"consumed_inputs"});  // A hint of the first opsets about working in place.
  Attributes::finish();
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (has_input(i) && !inputs_read_[i]) unsupported("its input '{}' cannot be converted", node.inputs[i]);
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (!node.has_output(i) || outputs_set_[i]) continue;
    if (whole.needed.contains(node.outputs[i])) unsupported("its output '{}' cannot be converted", node.outputs[i]);
  }
}

}  // namespace lockstep::conversion::caffe2::exporting
