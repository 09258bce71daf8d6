// One session that sees several sets of inputs. What it keeps of one, such as a plan or a buffer, may spoil the next.
#pragma once

#include "verify/trial.h"

namespace lockstep {

// What that session is fed, with the number of its set.
using Turn = std::pair<size_t, Feeds>;

// A run of it.
struct LaterRun {
  std::span<const Turn> earlier;
  std::vector<Value> outputs;
  std::optional<RuntimeFailure> failure;
};

// Returns the runs after the first, as far as the session got, by the numbers of their sets.
std::multimap<size_t, LaterRun> run_in_turn(const Model& model, std::span<const Turn> turns, Runtime& runtime);

// Whether two results differ by more than the rounding of any type would make them.
bool is_plainly_another(const Value& later, const Value& fresh);

// Turns a later run that was seen to fail, where a fresh session's did not, into a finding with the fewest earlier sets
// and nodes. `slicer` is that of `normalized`, which has the weights that the feeds override.
Finding explain_history(const Case& original, const Case& normalized, const Slicer& slicer, const LaterRun& run,
                        Finding seen, Context& context);

// A case with what its session is to be fed first.
struct Replay {
  Case last;
  std::vector<Feeds> earlier;
};

// For a smaller version of the finding's case: earlier feeds that differ from it as the finding's do from theirs. They
// hold no value but what follows from the candidate's.
Replay replay_like(Case candidate, const Finding& finding);

}  // namespace lockstep
