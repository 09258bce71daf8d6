#include "verify/workaround.h"

#include "verify/search.h"

namespace lockstep {

std::optional<Workaround> find_workaround(Context& context, bool twice,
                                          FunctionRef<bool(const SessionOptions&)> whole_model_is_right) {
  Runtime& runtime = *context.runtime;
  std::vector<const Finding*> findings;
  std::set<std::string> rewrites;
  bool needed = false;
  for (const Finding& finding : context.report.findings) {
    if (!finding.needs_optimizer || finding.blame != Blame::Optimizer) continue;
    findings.push_back(&finding);
    needed |= finding.judgement.verdict >= Verdict::Failed;
    rewrites.insert(finding.rewrites.begin(), finding.rewrites.end());
  }
  if (!needed && rewrites.empty()) return std::nullopt;

  const Budget::Use use(context.budget);
  // The loss of an imprecise rewrite is in the measured noise by now, and would pass for rounding.
  Cleared cleared = context.cleared;
  for (const Finding* finding : findings) {
    for (const NodeInfo& node : finding->nodes) {
      for (const auto& [name, type] :
           finding->judgement.verdict == Verdict::Imprecise ? node.outputs : NodeInfo().outputs)
        cleared.measured.erase(name);
    }
  }
  std::optional<Workaround> found;
  const auto adopt = [&](const SessionOptions& options) {
    if (context.budget.spent()) {
      if (!found) context.report.add({Reason::Budget, "the budget ran out before a workaround was found"});
      return false;
    }
    context.tell("workaround");
    const auto remains = [&](const Finding* finding) {
      return finding->isolated && Trial(*finding->isolated, runtime, &cleared, twice).run(options).fails();
    };
    if (std::any_of(findings.begin(), findings.end(), remains) || !whole_model_is_right(options)) return false;
    found = {options.optimize ? options.level : "off", options.disabled};
    return true;
  };
  if (!rewrites.empty() && adopt({.disabled = {rewrites.begin(), rewrites.end()}})) return found;
  // Among more nodes another rewrite may make the same mistake.
  fewest_rewrites(runtime, [&](const std::vector<std::string>& disabled) { return adopt({.disabled = disabled}); });
  const std::vector<std::string> levels = runtime.levels();
  for (auto level = levels.rbegin(); level != levels.rend() && !found; ++level) adopt({.level = *level});
  if (!found && runtime.can_disable_optimization()) adopt({.optimize = false});
  return found;
}

}  // namespace lockstep
