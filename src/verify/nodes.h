// Each node alone: the runtime with optimisation off and every tensor exposed, judged on its own inputs.
#pragma once

#include "verify/context.h"
#include "verify/screen.h"

namespace lockstep {

using Sizes = std::unordered_map<std::string, size_t>;

struct NodesChecked {
  NodeSet uncleared;  // The nodes that are wrong, failed or have no oracle, or that hold such a one.
  NodeSet random;
  Feeds stand_ins;  // The runtime's values for what the oracle cannot compute.
  Feeds outputs;    // The runtime's values for the graph's outputs.
};

// Judges every node, those in bodies too, and adds what it finds to the report. `sizes` gives the bytes of each tensor
// as far as they are known. With a `screen`, that is given each node, and the bodies get screens of their own.
NodesChecked check_nodes(Context& context, const Slicer& slicer, const Feeds& feeds, const Sizes& sizes,
                         Screen* screen);

}  // namespace lockstep
