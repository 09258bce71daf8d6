// One node, judged by its operator's error rule.
#pragma once

#include <memory>
#include <vector>

#include "ops/op.h"
#include "verify/account.h"
#include "verify/departures.h"

namespace lockstep {

// A kernel's exact run on given inputs, kept so that rules can be made from it.
class OracleCall {
 public:
  // Runs at once. `node` is resolved, and says which outputs are wanted.
  OracleCall(const Node& node, const Kernel& kernel, std::vector<Value> inputs);
  OracleCall(const OracleCall&) = delete;
  OracleCall& operator=(const OracleCall&) = delete;
  ~OracleCall() = default;

  const Node& node() const { return node_; }
  const Kernel& kernel() const { return kernel_; }
  const std::vector<Value>& inputs() const { return inputs_; }
  const std::vector<Value>& outputs() const { return outputs_; }
  Rule rule(size_t output) const { return kernel_.error_rule(*call_, output); }

 private:
  const Node& node_;
  const Kernel& kernel_;
  std::vector<Value> inputs_, outputs_;
  std::vector<Value*> operands_;
  std::unique_ptr<Call> call_;
};

// Judges what a runtime gave for one output, named causes included. `departure` gets what passes although it is
// further off than rounding.
Judgement judge_output(const OracleCall& oracle, size_t output, const Value& got, Departure* departure = nullptr);

// The gravest judgement of the node's outputs. `got` has an entry for each, omitted ones too.
Judgement judge_node(const OracleCall& oracle, const std::vector<Value>& got);

}  // namespace lockstep
