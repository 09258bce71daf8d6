// What a node is, for code that may meet unknown or invalid ones and leaves reporting them to others.
#pragma once

#include <memory>

#include "ops/op.h"

namespace lockstep {

// Null for a call of a function, and for a node that is unknown or invalid.
std::unique_ptr<Kernel> kernel_if_any(Node node, const Opsets& opsets);

// That of its first output. A node that we have no kernel for computes.
Role role_of(const Node& node, const Opsets& opsets);

}  // namespace lockstep
