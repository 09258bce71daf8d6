#include "verify/damage/survey.h"

namespace lockstep::damage {
namespace {

// Adds the error in each of these tensors under a selection. One under which the model fails has ruined them all.
void add_errors(MixedRun& run, const Selection& selection, const std::vector<std::string>& names,
                FunctionRef<Energy&(size_t)> total) {
  const std::vector<Value> rights = run.run(Selection(selection.size()), names, true);
  std::vector<Value> gots(names.size());
  try {
    gots = run.run(selection, names, false);
  } catch (const Error&) {  // NOLINT(*-empty-catch)
  }
  for (size_t i = 0; i < names.size(); ++i) {
    if (holds_floats(rights[i])) total(i) += energy_of(rights[i], gots[i]);
  }
}

}  // namespace

Survey::Survey(const MixedModel& model)
    : tensors_(model.paired().size()), alone_(model.changed().size()), ranges_(model.quantizers().size()) {}

void Survey::add(MixedRun& run) {
  const MixedModel& model = run.model();
  add_errors(run, Selection(alone_.size(), true), model.paired(), [&](size_t i) -> Energy& { return tensors_[i]; });
  for (size_t i = 0; i < alone_.size(); ++i) {
    Selection selection(alone_.size());
    selection[i] = true;
    const Node& last = model.original().graph.nodes[model.changed()[i].last];
    add_errors(run, selection, names_made(last), [&](size_t /*output*/) -> Energy& { return alone_[i]; });
  }
  add_ranges(run);
}

void Survey::add_ranges(MixedRun& run) {
  const MixedModel& model = run.model();
  const ThreadScope threads(0);
  for (size_t i = 0; i < ranges_.size(); ++i) {
    const Quantizer& quantizer = model.quantizers()[i];
    const bool is_weight = quantizer.kind == Quantizer::Kind::Weight;
    if (is_weight && has_weights_) continue;
    const Tensor values = is_weight ? model.constants().at(quantizer.tensor).tensor()
                                    : run.run(Selection(alone_.size()), {quantizer.tensor}, true)[0].tensor();
    // Filters and images have their channels first, and matrices and sequences have them last.
    const int64_t axis = is_weight ? (values.rank() > 2 ? 0 : -1) : (values.rank() > 3 ? 1 : -1);
    ranges_[i].add(values, quantizer.round(values), axis);
  }
  has_weights_ = true;
}

}  // namespace lockstep::damage
