// The oracle's value for every tensor, as the searches need them to feed any part of a graph.
#pragma once

#include "verify/runtime.h"

namespace lockstep {

// For every name in the main graph that the oracle can compute, rounded to its type. Once the values take `most_bytes`,
// the rest are mapped from temporary files, and take memory only while a part reads them.
Feeds trace(const Case& given, const Feeds* stand_ins = nullptr, size_t most_bytes = size_t{256} << 20);

}  // namespace lockstep
