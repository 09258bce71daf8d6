// A model's outputs, judged against the oracle and its noise.
#pragma once

#include <memory>

#include "verify/oracle.h"
#include "verify/report.h"
#include "verify/spread.h"

namespace lockstep {

struct Outcome {
  Judgement gravest;
  std::vector<Judgement> judgements;  // Of each output.
  std::vector<OutputResult> outputs;
  bool needed_jumps = false;  // Some element passes only because a step at its edge may have gone the other way.

  // Whether it is further off than rounding, with or without a named cause.
  bool fails() const { return gravest.verdict >= Verdict::Failed || gravest.verdict == Verdict::Imprecise; }
  // Whether it passes by smooth noise alone, in every element.
  bool is_tight() const;
  void set(size_t output, Judgement judgement);
  // For an output that is wrong by the noise, though it is what nodes that were each cleared came to. One of those
  // that the report has as imprecise or unspecified accounts for it, and without one there is no verdict.
  void excuse_by_nodes(size_t output, const Report& report);
};

// Makes as few noisy runs as the verdict needs, and keeps them for the next outputs that it is given.
class Referee {
 public:
  explicit Referee(const Case& given, OracleOptions options = {});

  Oracle& oracle() { return oracle_; }
  const Oracle& oracle() const { return oracle_; }
  // Leaves out the outputs that `skipped` marks, and those that the oracle could not compute.
  Outcome judge(const std::vector<Value>& got, const std::vector<bool>& skipped = {});
  // Judges without a noisy run, by how far off `cleared` is: the outputs of a run whose every node was right. Its
  // bounds are tighter than the noise's, so only an ok counts.
  Outcome judge_beside(const std::vector<Value>& got, const std::vector<Value>& cleared) const;
  // Makes sure of so many noisy runs, and as many with jumps, for tolerances and resolutions that are worth quoting.
  void estimate_noise(int runs);
  // A witness's very outputs, which pass like the exact ones.
  void add_reading(const std::vector<Value>& outputs);
  // The rounding of the side that is judged: an output, and its own value for it in float64.
  void add_own_rounding(size_t output, const Value& result, const Value& precise);
  // Whether the errors are spread over the elements as rounding's are, and not gathered in a few.
  bool errs_throughout(size_t output, const Value& got) const;
  // For some elements of an output that is a tensor. It makes the runs that they need, those for open elements only if
  // some `may_be_open`. None is needed for an output that has passed beside its `cleared` value.
  std::vector<Allowance> allowances(size_t output, const std::vector<int64_t>& elements, bool may_be_open,
                                    const Value* cleared = nullptr);

 private:
  using Spreads = std::vector<std::vector<Spread>>;  // For each output, one for each tensor in it.
  using Add = FunctionRef<void(Spread&, const Tensor&)>;

  Spreads no_spreads() const;
  static bool add_output(std::vector<Spread>& spreads, const Value& run, const Value& right, Add add);
  void add_smooth_runs(int count);
  void add_jump_runs(int count);
  void add_jump_run(Oracle::Pass pass, int run);
  void add_open_runs();
  bool is_judged(size_t output, const std::vector<bool>& skipped) const;
  Outcome judge_by(const Spreads& spreads, const std::vector<Value>& got, const std::vector<bool>& skipped) const;
  bool needs_runs(const std::vector<Value>& got, const std::vector<bool>& skipped) const;
  Outcome judge_this_reading(const std::vector<Value>& got, const std::vector<bool>& skipped);

  Oracle oracle_;
  Spreads spreads_;
  std::vector<std::optional<Oracle::Why>> lost_;  // For each output, why runs gave it another kind of value.
  int smooth_runs_ = 0, jump_runs_ = 0, exaggerated_runs_ = 0;
  bool opened_ = false;
  std::map<Reading, std::unique_ptr<Referee>> other_readings_;
};

}  // namespace lockstep
