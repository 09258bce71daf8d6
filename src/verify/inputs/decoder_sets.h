// The sets that only a decoder with a cache has: a filled cache, a context past its sliding window, a preallocated
// cache.
#pragma once

#include "verify/inputs/set_list.h"

namespace lockstep::inputs {

// The list must hold the round's prefill. Later rounds repeat only the filled cache.
void add_decoder_sets(SetList& list, bool first_round);

}  // namespace lockstep::inputs
