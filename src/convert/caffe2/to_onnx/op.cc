#include "convert/caffe2/to_onnx/op.h"

#include <algorithm>

namespace lockstep::conversion::caffe2 {
namespace {

void expect_channels(const Builder& b, const std::string& x) {
  if (b.rank(x) < 2) fail("{} has no axis of channels", describe(b.type(x)));
}

}  // namespace

const Mapping* find_mapping(std::string_view op) {
  static const auto table = [] {
    std::map<std::string_view, const Mapping*> all;
    for (const Mappings family : {control_mappings(), detection_mappings(), elementwise_mappings(), fill_mappings(),
                                  image_mappings(), layer_mappings(), quantized_mappings(), reduction_mappings(),
                                  segment_mappings(), style_mappings(), tensor_mappings(), window_mappings()}) {
      for (const Mapping& mapping : family) all[mapping.op] = &mapping;
    }
    return all;
  }();
  const auto found = table.find(op);
  return found != table.end() ? found->second : nullptr;
}

void Workspace::run(const Net& net) {
  for (const Node& node : net.nodes) {
    try {
      builder.set_stem(node.label());
      Op op(node, *this);
      find_mapping(node.op_type)->convert(op);
      op.finish();
    } catch (...) {
      rethrow_with_context(describe(node));
    }
  }
}

const std::string& Workspace::fetch(const std::string& blob) const {
  const auto found = blobs.find(blob);
  if (found == blobs.end()) {
    fail("the blob '{}' has no value: it is not written in inference, or not on every path with one type", blob);
  }
  return found->second;
}

void Workspace::feed(const std::string& blob, const std::string& value) {
  writes_.emplace_back(blob, value);
  blobs[blob] = value;
}

void Workspace::name_values() {
  for (const auto& [blob, value] : blobs) builder.name_value(value, blob);
  for (const auto& [blob, value] : writes_) builder.name_value(value, blob);
}

Op::Op(const Node& node, Workspace& workspace)
    : Attributes(node), node(node), workspace(workspace), b(workspace.builder), values_(node.outputs.size()) {}

std::string Op::in(size_t i) {
  if (i >= inputs()) fail("it has {} inputs, but needs at least {}", inputs(), i + 1);
  inputs_read_ = std::max(inputs_read_, i + 1);
  return workspace.fetch(node.inputs[i]);
}

Names Op::all_inputs() {
  Names values{in(0)};
  for (size_t i = 1; i < inputs(); ++i) values.push_back(in(i));
  return values;
}

Tensor Op::constant_input(size_t i) {
  const Tensor* value = b.known(in(i));
  if (value == nullptr) unsupported("its input '{}' must be a constant", node.inputs[i]);
  return *value;
}

std::string Op::channel_input(size_t i, int64_t count) {
  const std::string value = in(i);
  expect_size(fmt::format("the size of '{}'", node.inputs[i]), b.product(value, 0, b.rank(value)), count);
  return b.rank(value) == 1 ? value : b.reshape(value, {-1});
}

void Op::out(size_t i, const std::string& value) {
  if (i >= outputs()) fail("it has {} outputs, but needs at least {}", outputs(), i + 1);
  values_[i] = value;
}

int64_t Op::axis(std::string_view name, int64_t fallback, const std::string& x) {
  return normalize_axis(get<int64_t>(name, fallback), b.rank(x));
}

std::string Op::to_channels_first(const std::string& x) {
  expect_channels(b, x);
  return channels_last() ? move_channels_first(b, x) : x;
}

std::string Op::to_own_order(const std::string& x) { return channels_last() ? move_channels_last(b, x) : x; }

void Op::finish() {
  if (inputs_read_ < inputs()) unsupported("it has {} inputs, but only {} are understood", inputs(), inputs_read_);
  // These choose among implementations. Caffe2's helpers also give `order` to operators that have no layout.
  ignore({"order",
          "engine",
          "random_seed",
          "use_cudnn",
          "cudnn_exhaustive_search",
          "exhaustive_search",
          "ws_nbytes_limit",
          "shared_buffer",
          "cudnn_state",
          "deterministic",
          "force_algo",
          "force_algo_fwd",
          "force_algo_dgrad",
          "force_algo_wgrad",
          "enable_tensor_core",
          "algo",
          "convolution_transform_strategy",
          "float16_compute",
          "allow_broadcast_fastpath",
          "net_pos",
          "init_params",
          "use_gpu_engine"});
  Attributes::finish();
  // The blobs that If and While list as outputs are written by their subnets.
  if (node.op_type == "If" || node.op_type == "While") return;

  Names read;
  for (const std::string& blob : node.inputs) {
    if (const auto found = workspace.blobs.find(blob); found != workspace.blobs.end()) read.push_back(found->second);
  }
  for (size_t i = 0; i < outputs(); ++i) {
    std::string& value = values_[i];
    if (value.empty()) {
      workspace.blobs.erase(node.outputs[i]);
      continue;
    }
    // An operator that changes nothing still gives its output a name.
    if (std::find(read.begin(), read.end(), value) != read.end()) value = b.add("Identity", {value});
    workspace.feed(node.outputs[i], value);
  }
  if (outputs() > 0 && !node.name.empty()) b.name_node(values_[0], node.name);
}

void expect_size(std::string_view what, int64_t size, int64_t expected) {
  if (size >= 0 && expected >= 0 && size != expected) fail("{} is {}, but must be {}", what, size, expected);
}

std::string move_channels_first(Builder& b, const std::string& x) {
  expect_channels(b, x);
  Dims perm = axes_from(0, b.rank(x) - 1);
  perm.insert(1, b.rank(x) - 1);
  return b.transpose(x, perm);
}

std::string move_channels_last(Builder& b, const std::string& x) {
  Dims perm = axes_from(0, b.rank(x));
  perm.erase(1);
  perm.push_back(1);
  return b.transpose(x, perm);
}

std::string filled(Builder& b, const std::string& shape, const Tensor& value) {
  return b.add("ConstantOfShape", {shape}, {{"value", value.reshaped({1})}});
}

}  // namespace lockstep::conversion::caffe2
