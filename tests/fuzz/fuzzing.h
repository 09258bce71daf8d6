// What the fuzzers share.
#pragma once

#include "core/error.h"
#include "core/limits.h"

// False if the work is refused. Any other exception is a finding.
inline bool succeeds(lockstep::FunctionRef<void()> work) {
  try {
    work();
    return true;
  } catch (const lockstep::Error&) {
    return false;
  } catch (const lockstep::LimitError&) {
    return false;
  }
}
