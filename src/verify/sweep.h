// A screen for bad fusions whose effect the outputs hide, as a MaxPool or a saturated activation may.
#pragma once

#include "verify/runtime.h"

namespace lockstep {

// Runs the nodes twice with optimisation on, exposing every other tensor, so that each pair of neighbours is free to
// fuse in one run and has its result shown. Returns the groups of nodes whose result parts from `plain`, the runtime's
// own values without optimisation. Such a difference proves nothing: each group is only worth a trial.
std::vector<NodeSet> sweep_for_fusions(Runtime& runtime, const Slicer& slicer, const NodeSet& nodes,
                                       const Feeds& plain);

}  // namespace lockstep
