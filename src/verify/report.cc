#include "verify/report.h"

#include <algorithm>
#include <array>

#include "model/schema.h"

namespace lockstep {
namespace {

constexpr std::array<std::string_view, 5> kTokenOutcomes = {"same", "unjudged", "near-tie", "imprecise", "fault"};

}  // namespace

std::string_view name(TokenOutcome outcome) { return kTokenOutcomes[static_cast<size_t>(outcome)]; }

TokenOutcome token_outcome_named(std::string_view text) {
  const auto index = std::find(kTokenOutcomes.begin(), kTokenOutcomes.end(), text) - kTokenOutcomes.begin();
  if (index == std::ssize(kTokenOutcomes)) fail("'{}' is no outcome of a token", text);
  return static_cast<TokenOutcome>(index);
}

void Report::add(Unjudged entry) {
  const auto known = std::find_if(unjudged.begin(), unjudged.end(), [&](const Unjudged& other) {
    return other.reason == entry.reason && other.tensor == entry.tensor;
  });
  if (known == unjudged.end()) return unjudged.push_back(std::move(entry));
  known->elements += entry.elements;
  std::unordered_set<std::string> listed(known->nodes.begin(), known->nodes.end());
  for (std::string& node : entry.nodes) {
    if (listed.insert(node).second) known->nodes.push_back(std::move(node));
  }
}

void Report::note(std::string text) {
  if (std::find(notes.begin(), notes.end(), text) == notes.end()) notes.push_back(std::move(text));
}

const Judgement* Report::first(Verdict verdict) const {
  const auto found = std::find_if(findings.begin(), findings.end(),
                                  [&](const Finding& finding) { return finding.judgement.verdict == verdict; });
  return found != findings.end() ? &found->judgement : nullptr;
}

NodeInfo node_info(const Slicer& slicer, size_t index, const std::string& path, const Feeds& values) {
  const Node& node = slicer.node(index);
  NodeInfo info{.name = node.label(), .path = path, .op_type = node.op_type, .domain = node.domain};
  try {
    Node resolved = node;
    resolve(resolved, slicer.model().opsets);
    info.version = resolved.version;
  } catch (const Error&) {
    info.version = 0;
  }
  for (const Attribute& attribute : node.attributes) info.attributes.emplace_back(attribute.name, describe(attribute));
  const auto typed = [&](const std::string& name) {
    const auto value = values.find(name);
    const Tensor* weight = slicer.initializer(name);
    const Type* learnt = slicer.learnt_type(name);
    return std::pair{name, value != values.end() ? describe(value->second)
                           : weight != nullptr   ? describe(*weight)
                           : learnt != nullptr   ? describe(*learnt)
                                                 : ""};
  };
  for (const std::string& name : node.inputs) info.inputs.push_back(typed(name));
  for (const std::string& name : node.outputs) info.outputs.push_back(typed(name));
  return info;
}

}  // namespace lockstep
