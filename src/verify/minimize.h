#pragma once

#include "model/slicer.h"

namespace lockstep {

// A subset of `items` that still fails, and from which no single item can be dropped. `items` must fail.
//
// A fault is usually a short run of neighbours, so this first tries to keep a half, and then drops ever smaller runs
// (after Zeller and Hildebrandt's delta debugging).
NodeSet minimize(NodeSet items, FunctionRef<bool(const NodeSet&)> fails);
// The same, or the smallest that was found by the time that `gives_up`.
NodeSet minimize(NodeSet items, FunctionRef<bool(const NodeSet&)> fails, FunctionRef<bool()> gives_up);

}  // namespace lockstep
