#include "verify/judge.h"

#include "verify/bounds.h"
#include "verify/causes.h"

namespace lockstep {
namespace {

Verdict verdict_of(const Ruling& ruling) {
  constexpr Verdict kVerdicts[] = {Verdict::Ok, Verdict::Unspecified, Verdict::Imprecise, Verdict::Wrong};
  return kVerdicts[static_cast<size_t>(ruling.kind)];
}

Judgement ruled(Judgement evidence, const Ruling& ruling) {
  if (ruling.kind == Ruling::Kind::Ok) return {.shape = evidence.shape};
  evidence.verdict = verdict_of(ruling);
  if (!ruling.reason.empty()) evidence.reason = ruling.reason;
  return evidence;
}

std::vector<int64_t> differing(const Comparison& values) {
  std::vector<int64_t> out;
  for (int64_t i = 0; i < values.size(); ++i) {
    if (values.error(i) != 0) out.push_back(i);
  }
  return out;
}

Judgement judge_equal(const Tensor& got, const Tensor& right) {
  if (identical(got, right)) return {.shape = right.shape()};
  const Comparison values(got, right.narrowed());
  const std::vector<int64_t> out = differing(values);
  return ruled(values.evidence(out, [](int64_t) { return 0.0; }), out.empty() ? Ruling::ok() : Ruling::wrong());
}

// Asks the rule's excuses about each element in `out`, and keeps only those with the gravest answer.
Ruling hear_excuses(const Rule& rule, const Comparison& values, std::vector<int64_t>& out) {
  if (rule.excuses.empty()) return out.empty() ? Ruling::ok() : Ruling::wrong();
  Ruling gravest = Ruling::ok();
  std::vector<int64_t> kept;
  for (const int64_t i : out) {
    Ruling ruling;
    for (const Rule::Excuse& excuse : rule.excuses) {
      ruling = excuse(i, values.got(i));
      if (ruling.kind != Ruling::Kind::Wrong) break;
    }
    if (ruling.kind > gravest.kind) {
      gravest = ruling;
      kept.clear();
    }
    if (ruling.kind == gravest.kind && ruling.kind != Ruling::Kind::Ok) kept.push_back(i);
  }
  out = std::move(kept);
  return gravest;
}

Judgement judge_elements(const OracleCall& oracle, size_t output, const Rule& rule, const Tensor& got,
                         const Tensor& right) {
  const Comparison values(got, right);
  if (!is_float(values.type())) {
    std::vector<int64_t> out = differing(values);
    const Ruling ruling = hear_excuses(rule, values, out);
    return ruled(values.evidence(out, [](int64_t) { return 0.0; }), ruling);
  }
  const Bounds bounds(rule, values, Arithmetic::for_type(values.type()));
  std::vector<int64_t> out = bounds.out();
  Ruling ruling = hear_excuses(rule, values, out);
  if (out.empty()) return {.shape = right.shape(), .ratio = bounds.ratio(), .jumped = !bounds.out().empty()};
  Judgement evidence = values.evidence(out, [&](int64_t i) { return bounds.at(i); });
  if (ruling.kind == Ruling::Kind::Wrong) {
    if (const auto cause = named_cause({oracle, output, rule, got, values, bounds, evidence}))
      ruling = Ruling::imprecise(*cause);
  }
  return ruled(std::move(evidence), ruling);
}

Judgement judge_value(const OracleCall& oracle, size_t output, const Value& got) {
  const Value& right = oracle.outputs()[output];
  if (!got.is_tensor() || !right.is_tensor()) return judge_tensors(got, right, &judge_equal);

  const Rule rule = oracle.rule(output);
  const std::optional<Judgement> mismatch = mismatch_in_form(got, right);
  if (mismatch && got.tensor().declared() != right.tensor().declared()) return *mismatch;
  if (rule.kind == Rule::Kind::Random) {
    Judgement judgement = mismatch ? *mismatch : ruled({.shape = got.tensor().shape()}, rule.check(got.tensor()));
    judgement.jumped = true;
    return judgement;
  }
  // A rule of any kind may have a check for a result of another shape.
  if (rule.kind == Rule::Kind::Custom || rule.kind == Rule::Kind::Unspecified || (mismatch && rule.check)) {
    const Judgement plain = mismatch ? *mismatch : judge_equal(got.tensor(), right.tensor());
    if (plain.verdict == Verdict::Ok) return plain;
    Judgement judgement = ruled(plain, rule.check ? rule.check(got.tensor()) : Ruling::unspecified(rule.reason));
    judgement.jumped = true;
    return judgement;
  }
  if (mismatch) return *mismatch;
  if (identical(got.tensor(), right.tensor())) return {.shape = got.tensor().shape()};
  // What must be equal is compared as its type holds it.
  return judge_elements(oracle, output, rule, got.tensor(),
                        rule.kind == Rule::Kind::Equal ? right.tensor().narrowed() : right.tensor());
}

}  // namespace

OracleCall::OracleCall(const Node& node, const Kernel& kernel, std::vector<Value> inputs)
    : node_(node), kernel_(kernel), inputs_(std::move(inputs)), outputs_(node.outputs.size()) {
  for (Value& input : inputs_) operands_.push_back(&input);
  for (size_t i = 0; i < outputs_.size(); ++i) operands_.push_back(node.has_output(i) ? &outputs_[i] : nullptr);
  const std::span<Value* const> operands = operands_;
  call_ = std::make_unique<Call>(kernel, Call::Setup{.inputs = operands.first(inputs_.size()),
                                                     .outputs = operands.subspan(inputs_.size()),
                                                     .exact = true});
  call_->run();
}

Judgement judge_output(const OracleCall& oracle, size_t output, const Value& got) {
  Judgement judgement = judge_value(oracle, output, got);
  judgement.tensor = oracle.node().outputs[output];
  return judgement;
}

Judgement judge_node(const OracleCall& oracle, const std::vector<Value>& got) {
  Judgement gravest;
  for (size_t i = 0; i < got.size(); ++i) {
    if (oracle.node().has_output(i)) keep_graver(gravest, judge_output(oracle, i, got[i]));
  }
  return gravest;
}

}  // namespace lockstep
