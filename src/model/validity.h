// Whether a model is valid ONNX, as runtimes take that.
#pragma once

#include <optional>
#include <string>

#include "model/graph.h"

namespace lockstep {

// What the full checker objects to, but for the liberties that common tools take and runtimes accept: nodes out of
// order, initializers that an old model does not list as inputs, outputs of no declared shape, and ONNX Runtime's own
// operators in the standard's domain.
std::optional<std::string> breach_of_standard(const Model& model);

}  // namespace lockstep
