#include "verify/judge.h"

#include "verify/bounds.h"
#include "verify/causes.h"

namespace lockstep {
namespace {

Standing standing_of(const Ruling& ruling) {
  constexpr Standing kStandings[] = {&Account::within, &Account::open, &Account::explained, &Account::wrong};
  return kStandings[static_cast<size_t>(ruling.kind)];
}

Reason reason_of(const Ruling& ruling) {
  constexpr Reason kReasons[] = {Reason::Edge, Reason::Unspecified, Reason::Approximation, Reason::None};
  return kReasons[static_cast<size_t>(ruling.kind)];
}

std::vector<int64_t> differing(const Comparison& values) {
  std::vector<int64_t> out;
  for (int64_t i = 0; i < values.size(); ++i) {
    if (values.error(i) != 0) out.push_back(i);
  }
  return out;
}

Judgement all_within(const Tensor& tensor) {
  return Judgement{.shape = tensor.shape()}.settle({.within = tensor.size()});
}

Judgement judge_equal(const Tensor& got, const Tensor& right) {
  if (identical(got, right)) return all_within(right);
  const Comparison values(got, right.narrowed());
  Judgement judgement = values.evidence(differing(values), [](int64_t) { return 0.0; });
  return judgement.settle({.within = values.size() - judgement.out, .wrong = judgement.out});
}

// What a rule says of a whole tensor holds for the elements that `plain` finds wrong.
Judgement ruled(Judgement plain, const Ruling& ruling) {
  Account account{.within = plain.account.within};
  account.*standing_of(ruling) += plain.account.wrong;
  if (ruling.kind == Ruling::Kind::Ok) return Judgement{.shape = plain.shape}.settle(account);
  if (ruling.kind != Ruling::Kind::Wrong) plain.kind = reason_of(ruling);
  if (!ruling.reason.empty()) plain.reason = ruling.reason;
  return plain.settle(account);
}

// The elements that are out of bounds, by what the rule's excuses say of each.
struct Hearing {
  struct Group {
    std::vector<int64_t> elements;
    std::string reason;
  };
  Group at_edge, open, explained, wrong;

  Hearing(const Rule& rule, const Comparison& values, const std::vector<int64_t>& out) {
    Group* const groups[] = {&at_edge, &open, &explained, &wrong};
    for (const int64_t i : out) {
      Ruling ruling = ask_excuses(rule, i, values.got(i));
      Group& group = *groups[static_cast<size_t>(ruling.kind)];
      if (group.elements.empty()) group.reason = std::move(ruling.reason);
      group.elements.push_back(i);
    }
  }
};

void append(std::vector<int64_t>& list, const std::vector<int64_t>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

Judgement judge_elements(const OracleCall& oracle, size_t output, const Rule& rule, const Tensor& got,
                         const Tensor& right, Departure& departure) {
  const Comparison values(got, right);
  std::optional<Bounds> bounds;
  if (is_float(values.type())) bounds.emplace(rule, values, Arithmetic::for_type(values.type()));
  const auto bound = [&](int64_t i) { return bounds ? bounds->at(i) : 0.0; };
  Hearing heard(rule, values, bounds ? bounds->out() : differing(values));

  Reason cause = Reason::Approximation;
  if (!heard.wrong.elements.empty()) {
    const Judgement evidence = values.evidence(heard.wrong.elements, bound);
    if (auto named = named_cause({oracle, output, rule, got, values, heard.wrong.elements, bound, evidence})) {
      cause = named->kind;
      heard.explained.reason = std::move(named->reason);
      append(heard.explained.elements, std::exchange(heard.wrong.elements, {}));
    }
  }

  Account account{.explained = std::ssize(heard.explained.elements),
                  .open = std::ssize(heard.open.elements),
                  .wrong = std::ssize(heard.wrong.elements)};
  departure = {.at_edge = heard.at_edge.elements, .open = heard.open.elements};
  if (account.open > 0) std::tie(departure.kind, departure.reason) = std::pair(Reason::Unspecified, heard.open.reason);
  if (bounds && !bounds->ill_conditioned().empty()) {
    for (const int64_t i : bounds->ill_conditioned()) account.unjudged += bounds->is_blind(i) ? 1 : 0;
    append(departure.open, bounds->ill_conditioned());
    if (account.open == 0) {
      departure.kind = Reason::IllConditioned;
      departure.reason = "honest rounding loses most digits of some results";
    }
  }
  account.within = values.size() - account.total();

  const auto shown = [&](const Hearing::Group& group, Reason kind) {
    Judgement judgement = values.evidence(group.elements, bound);
    judgement.kind = kind;
    judgement.reason = group.reason;
    return judgement.settle(account);
  };
  switch (decide(account)) {
    case Verdict::Wrong: return shown(heard.wrong, Reason::None);
    case Verdict::Imprecise: return shown(heard.explained, cause);
    case Verdict::Unspecified: return shown(heard.open, Reason::Unspecified);
    case Verdict::Unchecked: return shown({.reason = departure.reason}, departure.kind);
    default: return Judgement{.shape = right.shape(), .ratio = bounds ? bounds->ratio() : 0}.settle(account);
  }
}

Judgement judge_value(const OracleCall& oracle, size_t output, const Value& got, Departure& departure) {
  const Value& right = oracle.outputs()[output];
  if (!got.is_tensor() || !right.is_tensor()) return judge_tensors(got, right, &judge_equal);

  const Rule rule = oracle.rule(output);
  const std::optional<Judgement> mismatch = mismatch_in_form(got, right);
  if (mismatch && got.tensor().declared() != right.tensor().declared()) return *mismatch;
  if (rule.kind == Rule::Kind::Random) {
    departure = {.whole = true, .kind = Reason::Random, .reason = "the result is random"};
    Judgement drawn = Judgement::of_all(&Account::wrong, got.tensor().size());
    drawn.shape = got.tensor().shape();
    return mismatch ? *mismatch : ruled(drawn, rule.check(got.tensor()));
  }
  // A rule of any kind may have a check for a result of another shape.
  if (rule.kind == Rule::Kind::Custom || rule.kind == Rule::Kind::Unspecified || (mismatch && rule.check)) {
    const Judgement plain = mismatch ? *mismatch : judge_equal(got.tensor(), right.tensor());
    if (plain.verdict == Verdict::Ok) return plain;
    const Ruling ruling = rule.check ? rule.check(got.tensor()) : Ruling::unspecified(rule.reason);
    departure = {.whole = true, .kind = reason_of(ruling), .reason = ruling.reason};
    if (ruling.reason.empty()) departure.reason = "the operator has several right results";
    return ruled(plain, ruling);
  }
  if (mismatch) return *mismatch;
  // What must be equal is compared as its type holds it.
  const Tensor wanted = rule.kind == Rule::Kind::Equal ? right.tensor().narrowed() : right.tensor();
  if (identical(got.tensor(), wanted)) return all_within(got.tensor());
  return judge_elements(oracle, output, rule, got.tensor(), wanted, departure);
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

Judgement judge_output(const OracleCall& oracle, size_t output, const Value& got, Departure* departure) {
  Departure found;
  Judgement judgement = judge_value(oracle, output, got, found);
  judgement.tensor = oracle.node().outputs[output];
  if (departure != nullptr && judgement.verdict != Verdict::Wrong) {
    *departure = std::move(found);
    departure->value = got;
  }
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
