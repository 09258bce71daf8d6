#include "engine/fusion/editor.h"
#include "engine/fusion/fusion.h"
#include "ops/nn/products.h"

namespace lockstep::fusion {
namespace {

bool is_microsoft_conv(const Node& node) {
  return node.op_type == "FusedConv" && node.domain == kMicrosoftDomain && node.version > 0 && node.has_output(0);
}

void split_fused_conv(Editor& editor, Node& node) {
  const simd::Unary activation = fused_activation(node);
  if (!node.has_input(1) || !editor.is_float32(node.inputs[1])) return;
  std::string value = editor.new_name(node.outputs[0]);
  Node conv = make_node(node, "Conv", 11, {node.inputs[0], node.inputs[1]}, value);
  if (node.has_input(2)) conv.inputs.push_back(node.inputs[2]);
  conv.attributes = node.attributes;
  conv.erase("activation");
  editor.insert(std::move(conv));
  if (node.has_input(3)) {
    const std::string sums = std::exchange(value, editor.new_name(value));
    editor.insert(make_node(node, "Add", 14, {sums, node.inputs[3]}, value));
  }
  node = make_activation(node, activation, value, node.outputs[0]);
}

}  // namespace

void simplify(Editor& editor) {
  const auto wanted = [](const Node& node) {
    return is(node, "Identity", 1) || is(node, "Cast", 1) || is_microsoft_conv(node);
  };
  editor.for_each(wanted, [&](Node& node) {
    if (is_microsoft_conv(node)) return split_fused_conv(editor, node);
    if (editor.is_float32(node.inputs[0]) && (node.op_type == "Identity" || node.attr<DType>("to") == DType::Float32)) {
      editor.forward(node.outputs[0], node.inputs[0]);
    }
  });
}

void merge_transposes(Editor& editor) {
  editor.for_each([](const Node& node) { return is(node, "Transpose", 1); },
                  [&](Node& node) {
                    const Node* inner = editor.producer(node.inputs[0], "Transpose", 1);
                    if (inner == nullptr) return;
                    const Dims first = permutation_of(*inner);
                    Dims perm = permutation_of(node);
                    if (perm.size() != first.size()) return;
                    for (int64_t& axis : perm) axis = first[axis];
                    if (std::is_sorted(perm.begin(), perm.end())) {
                      node = make_node(node, "Identity", 16, inner->inputs, node.outputs[0]);
                      return editor.forward(node.outputs[0], node.inputs[0]);
                    }
                    node.inputs = inner->inputs;
                    node.set({"perm", perm});
                    editor.changed();
                  });
}

}  // namespace lockstep::fusion
