// A model's outputs, judged against the oracle and its noise.
#pragma once

#include "verify/oracle.h"
#include "verify/report.h"

namespace lockstep {

struct Outcome {
  Judgement gravest;
  std::vector<OutputResult> outputs;
  bool needed_jumps = false;  // It is ok only because a step at its edge may have gone the other way.
};

// Makes as few noisy runs as the verdict needs, and keeps them for the next outputs that it is given.
class Referee {
 public:
  explicit Referee(const Case& given, OracleOptions options = {});

  Oracle& oracle() { return oracle_; }
  // Leaves out the outputs that `skipped` marks, and those that the oracle could not compute.
  Outcome judge(const std::vector<Value>& got, const std::vector<bool>& skipped = {});
  // Judges without a noisy run, by how far off `cleared` is: the outputs of a run whose every node was right. Its
  // bounds are tighter than the noise's, so only an ok counts.
  Outcome judge_beside(const std::vector<Value>& got, const std::vector<Value>& cleared);
  // Makes sure of enough noisy runs for the tolerances to be worth quoting.
  void estimate_noise(int runs);

 private:
  // How far noise moves each element of one output. The tensors of a sequence are laid end to end.
  struct Spread {
    std::vector<double> squares;
    bool wild = false;  // The noise has changed its shape.
  };
  struct Runs {
    int count = 0;
    std::vector<Spread> spreads;
  };

  void add_run(Runs& runs, const std::optional<std::vector<Value>>& outputs, double weight) const;
  void run_until(Oracle::Pass pass, Runs& runs, int count);
  bool prepare_jumps(int runs);
  Outcome judge_with(const std::vector<Value>& got, const std::vector<bool>& skipped, bool jumps) const;
  Judgement judge_output(size_t output, const Value& got, bool jumps, OutputResult& result) const;
  const Slicer& slicer() const;

  Oracle oracle_;
  mutable std::optional<Slicer> slicer_;  // Most verdicts need none.
  Runs smooth_, jumps_;
  int edge_runs_ = 0;
  std::vector<bool> after_edge_;  // For each output, whether other nodes lie between it and a step at its edge.
};

}  // namespace lockstep
