// A case, run on the runtime and judged by the oracle's noise.
#pragma once

#include "verify/context.h"
#include "verify/referee.h"

namespace lockstep {

class Trial {
 public:
  // With `twice`, the session runs a second time, for a runtime that is wrong only then.
  Trial(Case given, Runtime& runtime, const Cleared* cleared, bool twice = false);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial() = default;

  const Case& given() const { return case_; }
  Referee& referee() { return referee_; }
  // From now on each session is fed these first.
  void run_after(std::vector<Feeds> earlier) { earlier_ = std::move(earlier); }
  // For the very model that is being checked.
  void keep_untouched() { untouched_ = true; }
  // A failure of the runtime comes back as a judgement. No cause is named.
  Outcome run(const SessionOptions& options);
  // Of the last run.
  const std::vector<Value>& got() const { return got_; }
  const std::string& failure() const { return failure_; }

 private:
  Case case_;
  Runtime& runtime_;
  std::vector<Feeds> earlier_;
  bool untouched_ = false;
  Referee referee_;
  std::vector<Value> got_;
  std::string failure_;
};

// A finding for a runtime's failure.
Finding finding_of(const RuntimeFailure& failure);

// One that blames nobody, for inputs that were generated and that the oracle could not run.
Finding on_made_up_inputs(const RuntimeFailure& failure);

// Whether two runs, one of which was judged wrong, differ by more than rounding. Runs that sum in another order
// each time differ too, but only by rounding.
bool runs_differ(const std::vector<Value>& first, const std::vector<Value>& second, const Judgement& judgement);
// Says so in the judgement.
void mark_runs_differ(Judgement& judgement);

// The error of a value that was cleared, as Measured holds it. Elements that departed do not count.
double measure(const Value& got, const Value& right, const Departure& departure = {});

}  // namespace lockstep
