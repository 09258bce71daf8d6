#include "convert/unsupported.h"

#include <algorithm>

namespace lockstep::conversion {
namespace {

// The message has a line for each operator, and a name must not forge one.
std::string on_one_line(std::string text) {
  std::replace(text.begin(), text.end(), '\n', ' ');
  return text;
}

}  // namespace

void UnsupportedOperators::add(const Node& node) {
  Uses& uses = uses_[on_one_line(node.domain.empty() ? node.op_type : node.domain + "." + node.op_type)];
  if (uses.count++ == 0) uses.first = on_one_line(node.label());
}

void UnsupportedOperators::finish(std::string_view target) const {
  if (uses_.empty()) return;
  std::string lines;
  for (const auto& [op, uses] : uses_) {
    lines += fmt::format("\n{}: {} {} '{}'", op, uses.count, uses.count == 1 ? "node," : "nodes, such as", uses.first);
  }
  unsupported("{} unsupported operator{} cannot be converted to {}:{}", uses_.size(), uses_.size() == 1 ? "" : "s",
              target, lines);
}

}  // namespace lockstep::conversion
