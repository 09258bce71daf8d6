#pragma once

#include "verify/runtime.h"

namespace lockstep {

// The case under anonymous names. `labels` are those of some of its literals, and are renamed to match.
Case anonymized(Case given, std::vector<std::string>& labels);

}  // namespace lockstep
