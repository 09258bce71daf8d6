#pragma once

#include <optional>

#include "model/graph.h"
#include "ops/rule.h"
#include "simd/vector_math.h"

namespace lockstep {

// The function of a resolved node, if it is an activation of one float tensor that its attributes settle.
std::optional<simd::Unary> activation_of(const Node& node);

// The rule for output 0 as f(x) * factor, where f is x times a gate. x and the factor are given for each element.
Rule gated_rule(const Call& call, const simd::Unary& f, const Rule::PerElement& x, const Rule::PerElement& factor);

// f(x) as the witness would compute it.
double witness_activation(const simd::Unary& f, double x, Witness& w);

}  // namespace lockstep
