#include "verify/subject.h"

#include <fmt/ranges.h>

#include "engine/evaluator.h"
#include "engine/schedule.h"
#include "model/nesting.h"
#include "model/schema.h"

namespace lockstep {
namespace {

// The case as the verifier needs it: a fed initializer takes its fed value, optionals have their types, and weights are
// decoded as they are used.
Case normalized(Case given) {
  check_feeds(given.model.graph, given.feeds);
  for (Initializer& weight : given.model.graph.initializers) {
    if (const auto fed = given.feeds.extract(weight.name)) weight.tensor = fed.mapped().tensor();
  }
  const auto& nodes = given.model.graph.nodes;
  if (std::any_of(nodes.begin(), nodes.end(), [](const Node& node) { return node.op_type.starts_with("Optional"); }))
    infer_types(given.model);
  decode_weights_late(given.model.graph);
  return given;
}

}  // namespace

Subject::Subject(Case original, OracleOptions options)
    : given(normalized(std::move(original))), slicer(given.model), referee(given, watching(std::move(options))) {}

OracleOptions Subject::watching(OracleOptions options) {
  note_masks(given.feeds, clamps);
  options.watch = [this](Visit& visit) {
    if (visit.node().has_output(0) && !slicer.is_constant(visit.node().outputs[0])) note_clamps(visit, clamps);
    for (size_t i = 0; visit.parent() == nullptr && i < visit.outputs().size(); ++i) {
      if (visit.outputs()[i] == nullptr) continue;
      const Value& value = *visit.outputs()[i];
      slicer.learn_type(visit.node().outputs[i], value);
      sizes[visit.node().outputs[i]] =
          value.is_tensor() ? value.tensor().size() * size_of(value.tensor().declared()) : value.bytes();
    }
  };
  return options;
}

bool Subject::is_small() const {
  // Up to these, a run of the oracle takes a few tenths of a second at most.
  constexpr size_t kMostWeights = size_t{8} << 20;
  constexpr size_t kMostTensors = size_t{256} << 20;
  size_t tensors = 0;
  for (const auto& [name, bytes] : sizes) tensors += bytes;
  return weight_bytes(given.model.graph) <= kMostWeights && tensors <= kMostTensors;
}

Outcome Subject::judge(const std::vector<Value>& got, const std::vector<bool>& skipped) {
  if (is_small() || skipped.empty() || std::find(skipped.begin(), skipped.end(), false) != skipped.end())
    referee.estimate_noise(1);
  Outcome outcome = referee.judge(got, skipped);
  // The tolerance is quoted for an output that drifts, and the resolution always. Where runs are cheap, steadier
  // figures are worth three more.
  const auto drifts = [](const OutputResult& output) { return output.drifts; };
  if ((std::any_of(outcome.outputs.begin(), outcome.outputs.end(), drifts) || referee.oracle().may_jump()) &&
      is_small()) {
    referee.estimate_noise(4);
    outcome = referee.judge(got, skipped);
  }
  return outcome;
}

void Subject::tell(const Outcome& outcome, Report& report) {
  for (size_t k = 0; k < outcome.outputs.size(); ++k) {
    const OutputResult& output = outcome.outputs[k];
    const Judgement& judgement = outcome.judgements[k];
    report.outputs.push_back(output);
    if (!output.judged) {
      report.add(
          {Reason::AfterFault, "it follows a node that could not be cleared", {}, output.name, output.account.total()});
    } else if (output.account.unjudged > 0 && judgement.verdict != Verdict::Wrong) {
      report.add({judgement.kind, judgement.reason, {}, output.name, output.account.unjudged});
    }
  }
  report.clamps = clamps;
  const Oracle& oracle = referee.oracle();
  std::tie(report.amplifier, report.amplification) = oracle.amplifier();
  for (const auto& [index, step] : oracle.edges()) report.edges.push_back(step);
  if (report.edges.empty()) return;
  constexpr size_t kNamed = 3;
  const size_t count = report.edges.size();
  std::string names = fmt::format("{}", fmt::join(std::span(report.edges).first(std::min(count, kNamed)), ", "));
  if (count > kNamed) names += fmt::format(" and {} more", count - kNamed);
  report.note(
      fmt::format("{} decide{} on values within rounding of an edge, so a different result downstream is rounding.",
                  names, count == 1 ? "s" : ""));
}

namespace {

// The values that tensors give to the symbols in their declared shapes.
class Symbols {
 public:
  // Returns the first conflict with the tensors before it, as a clause. Unless it `learns`, it skips new symbols.
  std::optional<std::string> add(const ValueInfo& info, const Feeds& values, bool learns = true) {
    const auto value = values.find(info.name);
    if (value == values.end() || !value->second.is_tensor() || !info.type.shape) return std::nullopt;
    const Shape& shape = value->second.tensor().shape();
    for (size_t axis = 0; axis < std::min(shape.size(), info.type.shape->size()); ++axis) {
      const std::string& symbol = (*info.type.shape)[axis].name;
      if (symbol.empty() || symbol == "?" || (!learns && !seen_.contains(symbol))) continue;
      const auto& [size, owner] = seen_.emplace(symbol, std::pair(shape[axis], info.name)).first->second;
      if (size != shape[axis])
        return fmt::format("the size '{}' is {} in '{}' and {} in '{}'", symbol, size, owner, shape[axis], info.name);
    }
    return std::nullopt;
  }

  std::optional<std::string> add_inputs(const Case& given) {
    for (const ValueInfo& input : given.model.graph.inputs) {
      if (auto conflict = add(input, given.feeds)) return conflict;
    }
    return std::nullopt;
  }

 private:
  std::map<std::string, std::pair<int64_t, std::string>> seen_;
};

}  // namespace

std::optional<std::string> conflicting_size(const Case& given) { return Symbols().add_inputs(given); }

std::optional<std::pair<std::string, std::string>> misdeclared_size(const Case& given, const Feeds& values) {
  // The inputs' symbols come first, since exporters give names like "unk" to whatever they do not know.
  for (const bool learns : {false, true}) {
    Symbols symbols;
    symbols.add_inputs(given);
    for (const auto* infos : {&given.model.graph.value_infos, &given.model.graph.outputs}) {
      for (const ValueInfo& info : *infos) {
        if (auto conflict = symbols.add(info, values, learns)) return std::pair(info.name, std::move(*conflict));
      }
    }
  }
  return std::nullopt;
}

}  // namespace lockstep
