#include "verify/ruling_out.h"

namespace lockstep {
namespace {

// What the runtime adds to the fault's tensor. Absent unless that is a finite float everywhere.
Tensor error_of(const Finding& fault, Runtime& runtime) {
  const std::vector<ValueInfo>& outputs = fault.isolated->model.graph.outputs;
  const size_t k = std::find_if(outputs.begin(), outputs.end(),
                                [&](const ValueInfo& output) { return output.name == fault.judgement.tensor; }) -
                   outputs.begin();
  const Value got = fault.isolated->run(runtime, {}).at(k);
  const Value right = Oracle(*fault.isolated, {}).outputs()[k];
  if (!got.is_tensor() || !is_float(got.tensor().declared()) || mismatch_in_form(got, right)) return {};
  const Comparison values(got.tensor(), right.tensor());
  Tensor error = Tensor(DType::Float64, got.tensor().shape()).declared_as(values.type());
  for (int64_t i = 0; i < error.size(); ++i)
    error.data<double>()[i] = values.error(i) == 0 ? 0 : values.got(i) - values.right(i);
  return all_finite(error) ? error.narrowed() : Tensor();
}

}  // namespace

bool is_ruled_out(const Finding& fault, Subject& subject, const std::vector<Value>& got,
                  const std::vector<bool>& skipped, Runtime& runtime) try {
  const std::string& name = fault.judgement.tensor;
  const Tensor error = error_of(fault, runtime);
  if (!error || !subject.given.model.opsets.contains("")) return false;
  Case faulty = subject.given;
  Graph& graph = faulty.model.graph;
  const auto producer = graph.nodes.begin() + static_cast<int64_t>(*subject.slicer.producer(name));
  std::replace(producer->outputs.begin(), producer->outputs.end(), name, name + "/right");
  graph.nodes.insert(producer + 1, {"Add", {name + "/right", name + "/error"}, {name}});
  graph.initializers.push_back({name + "/error", error});

  Referee referee(faulty, {.cleared = subject.referee.oracle().options().cleared});
  if (referee.oracle().refusals().size() != subject.referee.oracle().refusals().size()) return false;
  const std::vector<Value> foreseen = Value::sequence(referee.oracle().outputs()).narrowed().items();
  return subject.referee.judge(foreseen, skipped).gravest.verdict == Verdict::Wrong &&
         referee.judge(got, skipped).gravest.verdict == Verdict::Wrong;
} catch (const RuntimeFailure&) {
  return false;
}

}  // namespace lockstep
