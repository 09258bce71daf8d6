#include "verify/report.h"

namespace lockstep {

std::string_view name(Verdict verdict) {
  constexpr std::string_view kNames[] = {"ok", "unspecified", "imprecise", "unchecked", "failed", "wrong"};
  return kNames[static_cast<size_t>(verdict)];
}

void keep_graver(Judgement& kept, Judgement other) {
  if (other.verdict > kept.verdict || (other.verdict == kept.verdict && other.ratio > kept.ratio))
    kept = std::move(other);
}

}  // namespace lockstep
