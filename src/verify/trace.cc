#include "verify/trace.h"

#include "model/spill.h"
#include "verify/oracle.h"

namespace lockstep {

Feeds trace(const Case& given, const Feeds* stand_ins, size_t most_bytes) {
  constexpr size_t kSmallestMapped = size_t{64} << 10;  // A process has some 65,000 mappings.
  Feeds values = given.feeds;
  size_t held = 0;
  Spill spill;
  const auto stored = [&](const Value& value) -> Value {
    held += value.bytes();
    return held <= most_bytes || value.bytes() < kSmallestMapped ? value : spill.mapped(value);
  };
  const auto keep = [&](Visit& visit) {
    for (size_t i = 0; visit.parent() == nullptr && i < visit.outputs().size(); ++i) {
      if (visit.outputs()[i] != nullptr) values[visit.node().outputs[i]] = stored(visit.outputs()[i]->narrowed());
    }
  };
  const Oracle oracle(given, {.given = stand_ins, .watch = keep});
  return values;
}

}  // namespace lockstep
