#include "engine/fusion/channel_affine.h"

#include <algorithm>
#include <cmath>

#include "engine/fusion/fusion.h"

namespace lockstep::fusion {
namespace {

bool is_finite(const ChannelAffine& affine) {
  for (size_t c = 0; c < affine.scale.size(); ++c) {
    if (!std::isfinite(static_cast<float>(affine.mean[c] * affine.scale[c] + affine.shift[c] + affine.scale[c])))
      return false;
  }
  return true;
}

// That of a Mul or an Add of a constant to the output of a convolution with these weights.
std::optional<ChannelAffine> arithmetic_affine(const Node& node, const Tensor* constant, const Tensor& weights) {
  if (constant == nullptr || constant->rank() > weights.rank()) return std::nullopt;
  const int64_t channels = weights.dim(0);
  const int64_t axis = constant->rank() - weights.rank() + 1;
  const bool per_channel = axis >= 0 && constant->dim(axis) == channels && constant->size() == channels;
  if (!per_channel && constant->size() != 1) return std::nullopt;
  ChannelAffine affine = {std::vector<double>(channels), std::vector<double>(channels, 1),
                          std::vector<double>(channels)};
  for (int64_t c = 0; c < channels; ++c) {
    (node.op_type == "Mul" ? affine.scale : affine.shift)[c] = constant->data<float>()[per_channel ? c : 0];
  }
  return is_finite(affine) ? std::optional(std::move(affine)) : std::nullopt;
}

void fold(Editor& editor, Node& node, size_t input) {
  const Node* conv = editor.sole_producer(node.inputs[input]);
  if (conv == nullptr || !(is(*conv, "Conv", 2) || is(*conv, "Conv", 3))) return;
  const Tensor* weights = editor.weights(conv->inputs[1]);
  const Tensor* bias = conv->has_input(2) ? editor.weights(conv->inputs[2]) : nullptr;
  if (weights == nullptr || weights->rank() < 3 || weights->size() == 0) return;
  const int64_t filters = weights->dim(0);
  if (conv->has_input(2) && (bias == nullptr || bias->size() != filters)) return;
  const auto affine = node.op_type == "BatchNormalization"
                          ? batch_norm_affine(editor, node)
                          : arithmetic_affine(node, editor.weights(node.inputs[1 - input]), *weights);
  if (!affine || std::ssize(affine->scale) != filters) return;

  const bool scales = node.op_type != "Add";
  Tensor new_weights = scales ? weights->clone() : Tensor();
  Tensor new_bias(DType::Float32, {filters});
  const int64_t depth = weights->size() / filters;
  for (int64_t f = 0; f < filters; ++f) {
    const double old = bias != nullptr ? bias->data<float>()[f] : 0;
    new_bias.data<float>()[f] = static_cast<float>((old - affine->mean[f]) * affine->scale[f] + affine->shift[f]);
    if (!scales) continue;
    float* filter = new_weights.data<float>() + f * depth;
    simd::apply({simd::Function::Affine, affine->scale[f]}, filter, filter, depth);
  }
  Node folded = editor.take_producer(node.inputs[input]);
  folded.inputs.resize(3);
  if (scales) folded.inputs[1] = editor.add_constant(node.outputs[0], std::move(new_weights));
  folded.inputs[2] = editor.add_constant(node.outputs[0], std::move(new_bias));
  folded.name = std::string(folded.label());
  folded.outputs = node.outputs;
  node = std::move(folded);
}

}  // namespace

std::optional<ChannelAffine> batch_norm_affine(const Editor& editor, const Node& node) {
  if (!is(node, "BatchNormalization", 5) || node.attr<bool>("training_mode", false) ||
      !node.attr<bool>("spatial", true) || (node.version < 7 && !node.attr<bool>("is_test", false))) {
    return std::nullopt;
  }
  std::span<const float> inputs[4];  // The scale, the shift, the mean and the variance.
  for (size_t i = 0; i < 4; ++i) {
    const Tensor* values = editor.weights(node.inputs[i + 1]);
    if (values == nullptr || values->rank() != 1) return std::nullopt;
    inputs[i] = values->span<float>();
    if (inputs[i].size() != inputs[0].size()) return std::nullopt;
  }
  ChannelAffine affine = {{inputs[2].begin(), inputs[2].end()}, {}, {inputs[1].begin(), inputs[1].end()}};
  const auto epsilon = node.attr<double>("epsilon", 1e-5F);
  for (size_t c = 0; c < inputs[0].size(); ++c)
    affine.scale.push_back(inputs[0][c] / std::sqrt(inputs[3][c] + epsilon));
  return is_finite(affine) ? std::optional(std::move(affine)) : std::nullopt;
}

void fold_into_weights(Editor& editor) {
  const auto wanted = [](const Node& node) {
    return is(node, "BatchNormalization", 5) || is(node, "Mul", 2) || is(node, "Add", 2);
  };
  editor.for_each(wanted, [&](Node& node) {
    fold(editor, node, node.inputs.size() == 2 && editor.constant(node.inputs[0]) != nullptr ? 1 : 0);
  });
}

}  // namespace lockstep::fusion
