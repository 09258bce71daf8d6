#include "verify/account.h"

#include <algorithm>
#include <tuple>

#include "core/error.h"

namespace lockstep {

std::string_view name(Verdict verdict) {
  constexpr std::string_view kNames[] = {"ok", "unspecified", "imprecise", "unchecked", "failed", "wrong"};
  return kNames[static_cast<size_t>(verdict)];
}

Verdict verdict_named(std::string_view text) {
  for (int number = 0; number <= static_cast<int>(Verdict::Wrong); ++number) {
    if (name(static_cast<Verdict>(number)) == text) return static_cast<Verdict>(number);
  }
  fail("'{}' is no verdict", text);
}

std::string_view name(Reason reason) {
  switch (reason) {
    case Reason::None: break;
    case Reason::Form: return "form";
    case Reason::RunsDiffer: return "runs-differ";
    case Reason::SecondRun: return "second-run";
    case Reason::History: return "history";
    case Reason::AmongNeighbours: return "among-neighbours";
    case Reason::WholeTensor: return "whole-tensor";
    case Reason::Invalid: return "invalid";
    case Reason::MadeUpInputs: return "made-up-inputs";
    case Reason::Refused: return "refused";
    case Reason::NarrowFormat: return "narrow-format";
    case Reason::NarrowSums: return "narrow-sums";
    case Reason::OnePassVariance: return "one-pass-variance";
    case Reason::FlushedSubnormals: return "flushed-subnormals";
    case Reason::Approximation: return "approximation";
    case Reason::Requantising: return "requantising";
    case Reason::Unspecified: return "unspecified";
    case Reason::Edge: return "edge";
    case Reason::Random: return "random";
    case Reason::Overflow: return "overflow";
    case Reason::IllConditioned: return "ill-conditioned";
    case Reason::LowResolution: return "low-resolution";
    case Reason::BeyondNoise: return "beyond-noise";
    case Reason::NoOperator: return "no-operator";
    case Reason::AfterFault: return "after-fault";
    case Reason::NotRecorded: return "not-recorded";
    case Reason::Sampled: return "sampled";
    case Reason::Budget: return "budget";
  }
  return "";
}

Account& Account::operator+=(const Account& other) {
  for (const Standing standing :
       {&Account::within, &Account::explained, &Account::open, &Account::wrong, &Account::unjudged})
    this->*standing += other.*standing;
  failed |= other.failed;
  return *this;
}

Verdict decide(const Account& account) {
  if (account.wrong > 0) return Verdict::Wrong;
  if (account.failed) return Verdict::Failed;
  // A fault in a node reaches much of its result, so the judged part speaks for the rest while it is the larger.
  if (2 * account.unjudged > account.total()) return Verdict::Unchecked;
  if (account.explained > 0) return Verdict::Imprecise;
  return account.open > 0 ? Verdict::Unspecified : Verdict::Ok;
}

std::string_view decide(std::span<const Verdict> findings) {
  const Verdict gravest = findings.empty() ? Verdict::Ok : *std::max_element(findings.begin(), findings.end());
  if (gravest == Verdict::Unchecked) return "incomplete";
  return name(gravest == Verdict::Unspecified ? Verdict::Ok : gravest);
}

Judgement Judgement::of_all(Standing standing, int64_t count, Reason kind, std::string reason) {
  Account account;
  account.*standing = std::max<int64_t>(count, standing == &Account::within ? 0 : 1);
  return Judgement{.kind = kind, .reason = std::move(reason)}.settle(account);
}

Judgement& Judgement::settle(const Account& elements) {
  account = elements;
  verdict = decide(elements);
  return *this;
}

void keep_graver(Judgement& kept, Judgement other) {
  const auto gravity = [](const Judgement& j) { return std::tuple(j.verdict, j.ratio, j.account.total()); };
  if (gravity(other) > gravity(kept)) kept = std::move(other);
}

}  // namespace lockstep
