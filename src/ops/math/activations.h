#pragma once

#include <optional>

#include "model/graph.h"
#include "simd/vector_math.h"

namespace lockstep {

// The function of a resolved node, if it is an activation of one float tensor that its attributes settle.
std::optional<simd::Unary> activation_of(const Node& node);

}  // namespace lockstep
