#include "ops/restated.h"

#include <numeric>

#include "model/schema.h"
#include "ops/lazy.h"

namespace lockstep {
namespace {

// Makes a function of the other operator's elements one of the node's own.
template <class Result, class... Rest>
void renumber(std::function<Result(int64_t, Rest...)>& f, const std::function<int64_t(int64_t)>& place) {
  if (f) f = [inner = f, place](int64_t i, Rest... rest) { return inner(place(i), rest...); };
}

}  // namespace

Node renamed(Node node, OpName name) {
  node.domain = name.domain;
  node.op_type = name.type;
  resolve(node, {{name.domain, std::max(newest_opset(name.domain), 1)}});
  return node;
}

InnerCall::InnerCall(const Kernel& kernel, const Call& outer, std::vector<Value> inputs)
    : inputs_(std::move(inputs)), outputs_(outer.output_count()), call_(kernel, connect(outer)) {}

Call::Setup InnerCall::connect(const Call& outer) {
  for (Value& input : inputs_) operands_.push_back(&input);
  for (size_t i = 0; i < outputs_.size(); ++i) operands_.push_back(outer.wants(i) ? &outputs_[i] : nullptr);
  const std::span<Value* const> all = operands_;
  return {.inputs = all.first(inputs_.size()), .outputs = all.subspan(inputs_.size()), .exact = outer.exact()};
}

Restated::Restated(const Node& node, Restatement (*restate)(const Node&))
    : form_(restate(node)), kernel_(Registry::builtin().make(form_.node)) {
  if (!kernel_) unsupported("there is no kernel for {}", form_.node.op_type);
}

std::vector<Value> Restated::inputs_of(const Call& call) const {
  std::vector<Value> inputs;
  for (size_t i = 0; i < call.input_count(); ++i) inputs.push_back(call.value(i));
  if (form_.change_inputs) form_.change_inputs(call, inputs);
  return inputs;
}

void Restated::run(Call& call) const {
  InnerCall inner(*kernel_, call, inputs_of(call));
  inner.call().run();
  for (size_t i = 0; i < call.output_count(); ++i) {
    if (!call.wants(i)) continue;
    const Value& result = inner.output(i);
    if (!result.is_tensor()) fail("there is no output {}", i);
    call.set(i, form_.from_other ? form_.from_other(call, result.tensor()) : result.tensor());
  }
}

Role Restated::role(size_t output) const {
  // That role speaks of how the inputs are laid out, too.
  const Role other = kernel_->role(output);
  return other == Role::Multiplies && form_.change_inputs ? Role::Computes : other;
}

Rule Restated::error_rule(const Call& call, size_t output) const {
  const auto inner = std::make_shared<InnerCall>(*kernel_, call, inputs_of(call));
  for (size_t i = 0; i < call.output_count(); ++i) {
    if (call.wants(i)) inner->output(i) = form_.to_other ? form_.to_other(call, call.result(i)) : call.result(i);
  }
  Rule rule = kernel_->error_rule(inner->call(), output);

  // Each function of the rule refers to the inner call, and so must keep it alive.
  const auto restored = [this, &call, inner](const Tensor& x) {
    return form_.from_other ? form_.from_other(call, x) : x;
  };
  const Shape shape = inner->output(output).tensor().shape();
  const Lazy<Tensor> places([restored, shape] {
    Tensor numbers(DType::Int64, shape);
    std::iota(numbers.data<int64_t>(), numbers.data<int64_t>() + numbers.size(), 0);
    return restored(numbers);
  });
  const std::function<int64_t(int64_t)> place = [places, moves = form_.from_other != nullptr](int64_t i) {
    return moves ? places.get().data<int64_t>()[i] : i;
  };
  renumber(rule.terms, place);
  renumber(rule.after_slope, place);
  renumber(rule.extra, place);
  renumber(rule.row_witness, place);
  for (Rule::Excuse& excuse : rule.excuses) renumber(excuse, place);
  for (Rule::Approximation& way : rule.approximations) renumber(way.amount, place);
  if (rule.magnitudes) {
    rule.magnitudes = [all = rule.magnitudes, restored, shape](int power) {
      return restored(all(power).reshaped(shape));
    };
  }
  if (rule.check) {
    rule.check = [this, &call, inner, check = rule.check](const Tensor& got) {
      Tensor other = got;
      try {
        if (form_.to_other) other = form_.to_other(call, got);
      } catch (const Error&) {  // Its shape does not suit the layout.
        return Ruling::wrong();
      }
      return check(other);
    };
  }
  return rule;
}

}  // namespace lockstep
