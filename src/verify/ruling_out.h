// Whether a fault that a cut of a model shows is also at work in the whole.
#pragma once

#include "verify/subject.h"

namespace lockstep {

// Puts the fault's error into the model. It is ruled out if the outputs then differ from the right ones beyond their
// noise, and so do the runtime's, `got`, from those. A fault that the outputs would hide is never ruled out.
bool is_ruled_out(const Finding& fault, Subject& subject, const std::vector<Value>& got,
                  const std::vector<bool>& skipped, Runtime& runtime);

}  // namespace lockstep
