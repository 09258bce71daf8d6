#include "convert/facts.h"

#include <algorithm>

#include "engine/program.h"
#include "model/schema.h"

namespace lockstep::conversion {
namespace {

// Enough for any shape, list of pads or list of scales.
constexpr int64_t kSmall = 64;

bool is_random(const Node& node) {
  return node.op_type.starts_with("Random") || node.op_type == "Bernoulli" || node.op_type == "Multinomial" ||
         (node.op_type == "Dropout" && node.has_input(2));
}

// libonnx opens with tags in brackets, and with the node, which our caller names better.
std::string cause_in(std::string complaint) {
  const size_t tag = complaint.rfind("InferenceError] ");
  if (tag != std::string::npos) complaint.erase(0, complaint.find(' ', tag) + 1);
  return complaint.substr(0, complaint.find('\n'));
}

}  // namespace

int Facts::opset() const {
  const auto found = opsets_.find("");
  return found != opsets_.end() ? found->second : 0;
}

void Facts::declare(const std::string& value, Type type) { types_[value] = std::move(type); }

void Facts::declare(const std::string& value, Tensor constant) {
  types_[value] = Type::tensor(constant.declared(), constant.shape());
  constants_[value] = std::move(constant);
}

const Type& Facts::type(const std::string& value) const {
  static const Type unknown;
  const auto found = types_.find(value);
  return found != types_.end() ? found->second : unknown;
}

int64_t Facts::rank(const std::string& value) const {
  if (!type(value).shape) unsupported("the rank of '{}' is not known before the model runs", value);
  return static_cast<int64_t>(type(value).shape->size());
}

int64_t Facts::dim(const std::string& value, int64_t axis) const {
  const int64_t position = normalize_axis(axis, rank(value));
  return (*type(value).shape)[position].size;
}

Dims Facts::dims(const std::string& value) const {
  Dims sizes(rank(value));
  for (int64_t axis = 0; axis < sizes.rank(); ++axis) sizes[axis] = dim(value, axis);
  return sizes;
}

int64_t Facts::product(const std::string& value, int64_t first, int64_t last) const {
  int64_t product = 1;
  for (int64_t axis = first; axis < last; ++axis) {
    if (dim(value, axis) < 0) return -1;
    product = checked_mul(product, dim(value, axis));
  }
  return product;
}

const Tensor* Facts::known(const std::string& value) const {
  const auto found = constants_.find(value);
  return found != constants_.end() ? &found->second : nullptr;
}

Model Facts::model_of(const Node& node) const {
  Model model{.graph = Graph{.nodes = {node}}, .opsets = opsets_, .ir_version = ir_version_for(opsets_)};
  for (const std::string& input : names_read(node)) {
    const Tensor* constant = known(input);
    if (constant != nullptr && constant->size() <= kSmall) {
      model.graph.initializers.push_back({input, *constant});
    } else {
      model.graph.inputs.push_back({input, type(input)});
    }
  }
  return model;
}

void Facts::infer(const Node& node) {
  Model model = model_of(node);
  infer_types(model);
  for (ValueInfo& info : model.graph.value_infos) {
    // libonnx makes up names for unknown sizes, and would give the same ones again for the next node.
    for (size_t i = 0; info.type.shape && i < info.type.shape->size(); ++i) {
      if ((*info.type.shape)[i].name.starts_with("unk__")) (*info.type.shape)[i].name.clear();
    }
    declare(info.name, std::move(info.type));
  }
  if (!node.has_output(0)) return;
  const std::string& output = node.outputs[0];
  const auto shaped = [](const ValueInfo& input) { return input.type.shape && input.type.dtype != DType::Undefined; };
  if (!type(output).shape && std::all_of(model.graph.inputs.begin(), model.graph.inputs.end(), shaped)) {
    if (const auto complaint = checker_complaint(model_of(node))) {
      std::string inputs;
      for (const std::string& input : names_read(node)) inputs += (inputs.empty() ? "" : ", ") + describe(type(input));
      fail("{} does not work on {}: {}", node.op_type, inputs, cause_in(*complaint));
    }
  }
  if (node.op_type == "Reshape" && !type(output).shape && node.has_input(1)) {
    const std::optional<Shape> length = type(node.inputs[1]).static_shape();
    if (length && length->product() <= kSmall) {
      declare(output, Type::tensor(dtype(node.inputs[0]), Dims(length->product(), -1)));
    }
  }
  fold_if_small(node);
}

void Facts::fold_if_small(const Node& node) {
  if (node.op_type == "Shape" && node.has_input(0) && node.attributes.empty()) {
    if (const auto shape = type(node.inputs[0]).static_shape()) declare(node.outputs[0], Tensor::vector(*shape));
    return;
  }
  const auto small = [this](const std::string& value) {
    const std::optional<Shape> shape = type(value).static_shape();
    return value.empty() || (shape && shape->product() <= kSmall);
  };
  if (!is_constant(node) || !std::all_of(node.outputs.begin(), node.outputs.end(), small) ||
      !std::all_of(node.inputs.begin(), node.inputs.end(), small)) {
    return;
  }
  try {
    const std::vector<Tensor> values = evaluate(node);
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i]) declare(node.outputs[i], values[i]);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it may lie in a branch that never runs.
  }
}

bool Facts::is_constant(const Node& node) const {
  const auto has_graph = [](const Attribute& attribute) { return !attribute.graphs.empty(); };
  const auto is_known = [this](const std::string& input) { return input.empty() || known(input) != nullptr; };
  return node.domain.empty() && !is_random(node) && std::all_of(node.inputs.begin(), node.inputs.end(), is_known) &&
         std::none_of(node.attributes.begin(), node.attributes.end(), has_graph);
}

std::vector<Tensor> Facts::evaluate(const Node& node) const {
  Model model = model_of(node);
  Feeds feeds;
  for (const ValueInfo& input : model.graph.inputs) feeds.emplace(input.name, constants_.at(input.name));
  for (const std::string& output : node.outputs) {
    if (!output.empty()) model.graph.outputs.push_back({output});
  }
  const std::vector<Value> values = Program(model, {.optimize = false, .cache = false}).run(feeds);
  std::vector<Tensor> tensors;
  auto value = values.begin();
  for (const std::string& output : node.outputs) {
    tensors.push_back(output.empty() ? Tensor() : (value++)->tensor().narrowed());
  }
  return tensors;
}

Dims axes_from(int64_t first, int64_t last) {
  Dims axes;
  for (int64_t axis = first; axis < last; ++axis) axes.push_back(axis);
  return axes;
}

Type common_type(const Type& a, const Type& b) {
  Type common = Type::tensor(a.dtype == b.dtype ? a.dtype : DType::Undefined);
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) return common;
  common.shape = a.shape;
  for (size_t i = 0; i < a.shape->size(); ++i) {
    Dim& dim = (*common.shape)[i];
    if (dim.size != (*b.shape)[i].size || dim.name != (*b.shape)[i].name) dim = {};
  }
  return common;
}

}  // namespace lockstep::conversion
