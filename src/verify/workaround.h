// Session options under which a model with a fault of the optimiser is right.
#pragma once

#include "verify/context.h"

namespace lockstep {

// Tries to switch off the blamed rewrites, then to lower the level, then to do without. It takes the first under which
// each of the optimiser's findings is gone and `whole_model_is_right`.
std::optional<Workaround> find_workaround(Context& context, bool twice,
                                          FunctionRef<bool(const SessionOptions&)> whole_model_is_right);

}  // namespace lockstep
