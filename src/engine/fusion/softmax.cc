// Softmax and LogSoftmax, where they are spelt out as in the standard's function bodies.

#include "engine/fusion/editor.h"
#include "engine/fusion/fusion.h"
#include "engine/optimize.h"

namespace lockstep::fusion {
namespace {

// An input, and the one axis along which it is worked on.
using Along = std::pair<std::string, int64_t>;

// What `name` is a reduction of, with the axis kept.
std::optional<Along> reduction(const Editor& editor, const std::string& name, std::string_view op) {
  const Node* node = editor.producer(name);
  if (node == nullptr || !(is(*node, op, 1) || is(*node, op, 2)) || !node->attr<bool>("keepdims", true)) return {};
  const Tensor* given = node->has_input(1) ? editor.constant(node->inputs[1]) : nullptr;
  const Dims axes = given != nullptr ? given->to_dims() : node->attr<Dims>("axes", {});
  return axes.rank() == 1 ? std::optional(Along{node->inputs[0], axes[0]}) : std::nullopt;
}

// For a `sum` of exp(x - max(x)): x and the axis, if `first` is the exponentials or, with `log`, their argument.
std::optional<Along> normalized(const Editor& editor, const std::string& first, const std::string& sum, bool log) {
  const std::optional<Along> summed = reduction(editor, sum, "ReduceSum");
  const Node* exp = summed ? editor.producer(summed->first, "Exp", 1) : nullptr;
  if (exp == nullptr || first != (log ? exp->inputs[0] : summed->first)) return {};
  const Node* shifted = editor.producer(exp->inputs[0], "Sub", 2);
  if (shifted == nullptr) return {};
  Along along{shifted->inputs[0], summed->second};
  return reduction(editor, shifted->inputs[1], "ReduceMax") == along ? std::optional(along) : std::nullopt;
}

void recognize(Editor& editor, FunctionRef<bool(DType)> takes) {
  const auto wanted = [](const Node& node) { return is(node, "Sub", 2) || is(node, "Div", 2); };
  editor.for_each(wanted, [&](Node& node) {
    const Node* log = node.op_type == "Sub" ? editor.producer(node.inputs[1], "Log", 1) : nullptr;
    if (node.op_type == "Sub" && log == nullptr) return;
    const auto found =
        normalized(editor, node.inputs[0], log != nullptr ? log->inputs[0] : node.inputs[1], log != nullptr);
    if (!found || !takes(editor.facts(found->first).dtype)) return;
    node = make_node(node, log != nullptr ? "LogSoftmax" : "Softmax", 13, {found->first}, node.outputs[0]);
    node.set({"axis", found->second});
    editor.changed();
  });
}

}  // namespace

void recognize_softmax(Editor& editor) {
  recognize(editor, [](DType type) { return is_float(type); });
}

}  // namespace lockstep::fusion

namespace lockstep {

void stabilize_float64(Graph& graph) {
  fusion::Editor editor(graph);
  fusion::recognize(editor, [](DType type) { return type == DType::Float64; });
  if (editor.finish()) drop_unused(graph);
}

}  // namespace lockstep
