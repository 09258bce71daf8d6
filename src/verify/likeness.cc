#include "verify/likeness.h"

#include <algorithm>

#include "core/random.h"
#include "model/io.h"

namespace lockstep {
namespace {

constexpr int64_t kLargestSetting = 16;  // Elements of a constant that a rewrite may match: the pads of 8 axes.

}  // namespace

// Of all but the wiring.
uint64_t Likeness::hash_of(size_t index, const Feeds& values) {
  if (hashes_[index]) return *hashes_[index];
  Node node = slicer_.node(index);
  node.name.clear();
  for (auto* names : {&node.inputs, &node.outputs}) {
    for (std::string& name : *names) name = name.empty() ? "" : "x";
  }
  std::string text = serialize(node);
  for (const std::string& name : slicer_.reads(index)) {
    const Tensor* weight = slicer_.initializer(name);
    const Value value = weight != nullptr ? Value(*weight) : values.at(name);
    text += describe(value);
    if (!slicer_.is_constant(name) || !value.is_tensor()) continue;
    text += '=';
    for (int64_t i = 0; value.tensor().size() <= kLargestSetting && i < value.tensor().size(); ++i)
      text += format_element(value.tensor(), i) + ',';
  }
  return hashes_[index].emplace(std::hash<std::string>()(text));
}

bool Likeness::repeats(const NodeSet& nodes, const Feeds& values) {
  uint64_t hash = 0;
  const auto add = [&](uint64_t part) { hash = Random(hash, part).bits(); };
  const auto inside = [&](size_t node) { return std::ranges::binary_search(nodes, node); };
  std::unordered_map<std::string_view, size_t> numbers;  // In the order in which the tensors are met.
  for (const size_t index : nodes) {
    add(hash_of(index, values));
    const Node& node = slicer_.node(index);
    for (const auto* names : {&node.inputs, &node.outputs}) {
      for (const std::string& name : *names) add(numbers.emplace(name, numbers.size()).first->second);
    }
    for (const std::string& name : node.outputs)
      add(slicer_.is_output(name) || !std::ranges::all_of(slicer_.readers(name), inside) ? 1 : 0);
  }
  return !seen_.insert(hash).second;
}

}  // namespace lockstep
