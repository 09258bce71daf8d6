#pragma once

#include "verify/context.h"

namespace lockstep {

// Reduces the isolated case of a wrong or failed finding, and confirms the result by running it.
Reproducer make_reproducer(const Finding& finding, Context& context, bool anonymize);

}  // namespace lockstep
