#include "verify/inputs/hints.h"

#include <algorithm>
#include <cctype>
#include <deque>

namespace lockstep::inputs {

bool mentions(std::string_view text, std::initializer_list<std::string_view> words) {
  std::string lower(text);
  std::transform(lower.begin(), lower.end(), lower.begin(), [](unsigned char c) { return std::tolower(c); });
  return std::any_of(words.begin(), words.end(), [&](std::string_view word) { return lower.find(word) != lower.npos; });
}

Readers::Readers(const Model& model) {
  for (const ValueInfo& input : required_inputs(model.graph)) inputs_.insert(input.name);
  for (const Initializer& weight : model.graph.initializers) constants_[weight.name] = weight.tensor;
  for_each_node(model.graph, [&](const Node& node) {
    for (const std::string& name : node.inputs) readers_[name].push_back(&node);
    for (const std::string& name : node.outputs) producers_[name] = &node;
    for (const Attribute& attribute : node.attributes) {
      for (const auto& graph : attribute.graphs) {
        for (const Initializer& weight : graph->initializers) constants_[weight.name] = weight.tensor;
      }
      if (node.op_type != "Constant" || !node.has_output(0)) continue;
      if (!attribute.tensors.empty()) constants_[node.outputs[0]] = attribute.tensors[0];
      if (!attribute.ints.empty()) constants_[node.outputs[0]] = Tensor::vector(attribute.ints);
      if (!attribute.floats.empty()) constants_[node.outputs[0]] = Tensor::vector(attribute.floats);
    }
  });
}

// A weight that is stored in another type has the shape of what is stored.
const Tensor* Readers::constant(const std::string& name) const {
  constexpr int kDeepest = 3;
  const std::string* stored = &name;
  for (int depth = 0; depth < kDeepest; ++depth) {
    if (const auto found = constants_.find(*stored); found != constants_.end()) return &found->second;
    const auto from = producers_.find(*stored);
    if (from == producers_.end() || !from->second->has_input(0)) break;
    const std::string& op = from->second->op_type;
    if (op != "Cast" && op != "Identity" && op != "DequantizeLinear") break;
    stored = from->second->inputs.data();
  }
  return nullptr;
}

Hints Readers::hints_for(const std::string& name, const Type& type) const {
  Hints hints;
  const bool whole = is_integer(type.dtype);
  const size_t rank = type.shape ? type.shape->size() : 2;
  follow(name, 0, whole && rank >= 2, hints);
  // Token ids that are compared with the padding's make a mask too, and are none.
  hints.is_mask = mentions(name, {"mask"}) || (hints.is_mask && !hints.table_rows);
  hints.is_lengths |= whole && rank <= 1 && mentions(name, {"len"}) && !hints.table_rows;
  return hints;
}

void Readers::follow(const std::string& name, int depth, bool may_be_mask, Hints& hints) const {
  static const std::set<std::string> kKeepValues = {"Cast",    "Identity",  "Reshape",   "Flatten",
                                                    "Squeeze", "Unsqueeze", "Transpose", "Slice",
                                                    "Expand",  "Split",     "Gather"};
  constexpr int kDeepest = 6;
  const auto readers = readers_.find(name);
  if (readers == readers_.end()) return;
  for (const Node* reader : readers->second) {
    const Node& node = *reader;
    const size_t place = std::find(node.inputs.begin(), node.inputs.end(), name) - node.inputs.begin();
    read_values(node, place, may_be_mask, hints);
    if (depth == 0 && place == 0) read_sizes(node, hints);
    if (place > 0 || depth >= kDeepest || !kKeepValues.contains(node.op_type)) continue;
    for (const std::string& output : node.outputs) {
      if (!output.empty()) follow(output, depth + 1, may_be_mask, hints);
    }
  }
}

void Readers::read_values(const Node& node, size_t place, bool may_be_mask, Hints& hints) const {
  const std::string& op = node.op_type;
  const auto other = [&](size_t input) { return node.has_input(input) ? constant(node.inputs[input]) : nullptr; };
  const auto lone = [&](size_t input) {
    const Tensor* tensor = other(input);
    const bool number = tensor != nullptr && (is_float(tensor->dtype()) || is_integer(tensor->dtype()));
    return number && tensor->size() == 1 ? std::optional(tensor->item<double>()) : std::nullopt;
  };
  const auto indexes = [&](int64_t rows) { hints.table_rows = std::min(rows, hints.table_rows.value_or(rows)); };
  const auto indexes_table = [&](const Tensor* table, int64_t axis) {
    if (table != nullptr && axis < table->rank() && axis >= -table->rank()) indexes(table->dim(axis));
  };
  // Whatever is called a Gather or an embedding takes its table as these do, even where Lockstep lacks it.
  if (place == 1 && op.starts_with("Gather") && op != "GatherND")
    indexes_table(other(0), node.attr<int64_t>(node.has("gather_axis") ? "gather_axis" : "axis", 0));
  // An embedding that is tied to the last layer is its transpose.
  if (const auto tied = producers_.find(node.inputs[0]);
      place == 1 && op == "Gather" && tied != producers_.end() && tied->second->op_type == "Transpose") {
    const Tensor* table = tied->second->has_input(0) ? constant(tied->second->inputs[0]) : nullptr;
    const bool swaps = tied->second->attr<std::vector<int64_t>>("perm", {1, 0}) == std::vector<int64_t>{1, 0};
    if (table != nullptr && table->rank() == 2 && swaps && node.attr<int64_t>("axis", 0) == 0) indexes(table->dim(1));
  }
  if (const auto table = producers_.find(node.inputs[0]);
      place == 1 && op.starts_with("Gather") && table != producers_.end() && table->second->op_type == "Reshape") {
    const Tensor* shape = table->second->has_input(1) ? constant(table->second->inputs[1]) : nullptr;
    const bool by_rows = node.attr<int64_t>(node.has("gather_axis") ? "gather_axis" : "axis", 0) == 0;
    if (by_rows && shape != nullptr && shape->dtype() == DType::Int64 && shape->size() > 0 &&
        *shape->data<int64_t>() > 0)
      indexes(*shape->data<int64_t>());
  }
  if (place < 2 && op.ends_with("EmbedLayerNormalization")) indexes_table(other(place == 0 ? 2 : 4), 0);
  if (place == 0 && op == "OneHot" && lone(1) >= 1 && lone(1) < 1e9) indexes(static_cast<int64_t>(*lone(1)));
  if (place < 2 && op == "Equal" && !hints.compared_to && lone(1 - place) && is_integer(other(1 - place)->dtype()))
    hints.compared_to = lone(1 - place);
  hints.is_lengths |= place == 4 && (op == "RNN" || op == "GRU" || op.ends_with("LSTM"));
  hints.divides |= place == 1 && (op == "Div" || op == "Mod");
  hints.is_lengths |= place == 1 && op == "ReverseSequence";
  hints.is_mask |= may_be_mask && op == "Sub" && place == 1 && lone(0) == 1;
  hints.is_mask |= may_be_mask && op.ends_with("Attention") && place >= 3;
}

void Readers::read_sizes(const Node& node, Hints& hints) const {
  const std::string& op = node.op_type;
  const Tensor* weight = node.has_input(1) ? constant(node.inputs[1]) : nullptr;
  if (weight == nullptr) return;
  if (weight->rank() == 1 && mentions(op, {"layernorm", "rmsnorm"})) hints.features = weight->size();
  if (op == "MatMulNBits") hints.features = node.attr<int64_t>("K", 1);
  if (weight->rank() < 2) return;
  if (op == "Conv") hints.channels = checked_mul(weight->dim(1), node.attr<int64_t>("group", 1));
  if (op == "MatMul") hints.features = weight->dim(-2);
  if (op == "Gemm" && !node.attr<bool>("transA", false))
    hints.features = weight->dim(node.attr<bool>("transB", false) ? 1 : 0);
}

Sources Readers::sources_of(const std::string& name) const {
  constexpr size_t kMostNumbers = 4;  // What a condition compares with lies next to it.
  Sources sources;
  std::set<std::pair<std::string, bool>> seen;
  for (std::deque<std::pair<std::string, bool>> waiting{{name, true}}; !waiting.empty(); waiting.pop_front()) {
    const auto [next, by_value] = waiting.front();
    if (!seen.emplace(next, by_value).second) continue;
    if (inputs_.contains(next)) (by_value ? sources.values : sources.shapes).insert(next);
    if (const auto found = constants_.find(next); found != constants_.end()) {
      const Tensor& tensor = found->second;
      if (by_value && tensor.size() == 1 && (is_float(tensor.dtype()) || is_integer(tensor.dtype())) &&
          sources.numbers.size() < kMostNumbers)
        sources.numbers.push_back(tensor.item<double>());
    } else if (const auto from = producers_.find(next); from != producers_.end() && !next.empty()) {
      const bool reads_values = from->second->op_type != "Shape" && from->second->op_type != "Size";
      for (const std::string& read : names_read(*from->second)) waiting.emplace_back(read, by_value && reads_values);
    }
  }
  return sources;
}

}  // namespace lockstep::inputs
