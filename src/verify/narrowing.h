// A model whose constants, or all of whose tensors, are rounded further than it asks.
#pragma once

#include <optional>

#include "verify/runtime.h"

namespace lockstep {

// The model with each rounded constant moved by about as much as its rounding may have moved it: to its own type, or
// to `narrow` for float32 if that is given. Each odd run moves them the other way from the run before.
Model with_nudged_constants(Model model, DType narrow, uint64_t run);

enum class Narrowed : uint8_t { Weights, Everything };

// The outputs of a device that holds float32 values in `type`. Nothing if a node then fails.
std::optional<std::vector<Value>> run_narrowed(const Case& given, DType type, Narrowed what);

}  // namespace lockstep
