// The test of each named cause, for the table in causes.cc. Those for a node answer with a noun phrase.
#pragma once

#include "verify/causes.h"

namespace lockstep {

namespace in_node {
using Cause = std::optional<std::string>;
Cause flushed_subnormals(const SuspectNode& s);
Cause one_pass_variance(const SuspectNode& s);
Cause narrow_sums(const SuspectNode& s);
Cause narrow_format(const SuspectNode& s);
Cause approximation(const SuspectNode& s);
}  // namespace in_node

namespace in_stretch {
Explanations flushed_subnormals(const SuspectStretch& s);
Explanations one_pass_variance(const SuspectStretch& s);
Explanations narrow_sums(const SuspectStretch& s);
Explanations narrow_format(const SuspectStretch& s);
Explanations approximation(const SuspectStretch& s);
// An attribute holds a float32, but an optimiser in Python takes the specification's 1e-5 as a float64.
Explanations decimal_attributes(const SuspectStretch& s);
Explanations integer_arithmetic(const SuspectStretch& s);
// Optimisers merge, move or drop the grids of a quantised model, and quantise the wider operand and the bias of a
// product that has a quantised one.
Explanations changed_grids(const SuspectStretch& s);
// A device that computes in floats beside a quantiser and its dequantiser may keep only their clamp.
Explanations skipped_grids(const SuspectStretch& s);
}  // namespace in_stretch

// A result must keep this many bits, against its tensor's largest value, for a bound to explain it. With fewer it is
// as far off as a fault leaves it, and only a witness that gives that very result will do.
inline constexpr double kFewestBits = 2;
// The same in root mean square, for a loss that spares no element.
bool keeps_bits(const Comparison& values);
// A one-pass variance loses digits without limit. Below those of float16 it is a fault, since two passes are no secret.
inline constexpr double kOnePassBits = 10;

}  // namespace lockstep
