// For operators that are another one in disguise: in another layout, or with inputs that are stored in another way.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "ops/op.h"

namespace lockstep {

// A node's attributes and connections under another name, resolved against the newest opsets.
Node renamed(Node node, OpName name);

// A call that owns its values. It has the precision of `outer`, and the outputs that `outer` wants.
class InnerCall {
 public:
  InnerCall(const Kernel& kernel, const Call& outer, std::vector<Value> inputs);
  InnerCall(const InnerCall&) = delete;
  InnerCall& operator=(const InnerCall&) = delete;

  Call& call() { return call_; }
  Value& output(size_t i) { return outputs_[i]; }

 private:
  Call::Setup connect(const Call& outer);

  std::vector<Value> inputs_, outputs_;
  std::vector<Value*> operands_;
  Call call_;
};

struct Restatement {
  using Reorder = std::function<Tensor(const Call& call, const Tensor& output)>;

  Node node;  // The other operator's.
  // Turns the call's inputs, of which there is one for each of the node's, into the other operator's.
  std::function<void(const Call& call, std::vector<Value>& inputs)> change_inputs;
  // From the order of an output's elements to the other operator's, and back. Both are empty if they agree, as they
  // must if that operator's rule goes by rows.
  Reorder to_other;
  Reorder from_other;
  size_t typed_input = 0;  // The one that has the node's own type.
};

// It takes its kernel, its error rule and its role from the other operator.
class Restated {
 public:
  Restated(const Node& node, Restatement (*restate)(const Node&));

  void run(Call& call) const;
  Rule error_rule(const Call& call, size_t output) const;
  DType dispatch_type(const Call& call) const { return call.input(form_.typed_input).declared(); }
  Role role(size_t output) const;

 private:
  std::vector<Value> inputs_of(const Call& call) const;

  Restatement form_;
  std::unique_ptr<Kernel> kernel_;
};

}  // namespace lockstep
