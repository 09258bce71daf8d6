// A node between dequantisers and a quantiser, on a device that takes them together as one integer operator.
#pragma once

#include "verify/one_node.h"
#include "verify/search.h"

namespace lockstep {

// Such a device has no float tensors in the group. Asked to show them, it may keep the group and decode its result, or
// compute in floats and pass over the grids between the nodes. Each of these takes a node that is wrong on its own
// inputs in the window, as `seen` says, and gives the judgement with the cause named if it explains every element.

inline constexpr const char* kSkippedGrid = "a quantised input that was used before it was rounded";

// The node is right by its own rule for inputs that were clamped to their grids, but not rounded.
std::optional<Judgement> explain_by_skipped_grids(const Window& window, size_t index, const Judgement& seen);

// Its result is off only as a rounding to the group's grid is. This would cover a small fault of the node's own kernel
// too, so the node must have been found right alone.
std::optional<Judgement> explain_by_integer_group(const Window& window, size_t index, const Judgement& seen);

// For `nodes` that are wrong in a float tensor, which they `got`, and which the model quantises. Without that quantiser
// they get other kernels than the model does. So this runs them with it, and tells whether the fault would have shown
// in the integers, and does not.
bool is_absent_from_whole_group(const Search& search, const NodeSet& nodes, const Feeds& values,
                                const std::string& tensor, const Value& got, Runtime& runtime);

// The case with a clamp in place of each dequantiser that undoes a quantiser. Nothing if it has no such pair.
std::optional<Case> without_rounding(const Case& given);

}  // namespace lockstep
