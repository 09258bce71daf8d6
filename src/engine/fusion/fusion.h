// The rewrites of the native path. They touch only values that are known to be float32 or quantised bytes, and never
// change a shape or a result beyond rounding. What they leave unused stays in the graph, for drop_unused.
#pragma once

#include "core/function_ref.h"
#include "model/graph.h"

namespace lockstep {

// The graph must be as `optimize` has it: sorted, resolved, folded, and with each name assigned once.
void fuse(Graph& graph);
// The same for a graph whose DequantizeLinears are not folded yet. It calls `fold` once it has taken the bytes of the
// weights that it wants.
void fuse_with_quantizers(Graph& graph, FunctionRef<void()> fold);
// The one rewrite of the exact path. It has no precision to spare for a float64 value, where a LogSoftmax that is spelt
// out would lose each log-probability below 2^-53 to the logarithm of a sum that has rounded to 1.
void stabilize_float64(Graph& graph);

namespace fusion {

class Editor;

// The passes, in the order in which they run.

// Has convolutions, products and sums of dequantised bytes work on the bytes.
void fuse_quantized(Editor& editor);
// Bypasses nodes that change nothing, and splits com.microsoft's FusedConv into the nodes that the other passes know.
void simplify(Editor& editor);
// Finds LayerNormalization, GELU, Swish and HardSwish where an exporter has spelt them out.
void recognize_patterns(Editor& editor);
// The same for Softmax and LogSoftmax, in every float type.
void recognize_softmax(Editor& editor);
// Folds BatchNormalization, and constant scales and shifts per channel, into the weights of the Conv before them.
void fold_into_weights(Editor& editor);
// Moves convolutions, and what lies between them, to the channels-last layout.
void move_channels_last(Editor& editor);
void merge_transposes(Editor& editor);
// Has products and convolutions take over the transposes, scales, sums and activations around them.
void fuse_epilogues(Editor& editor);
void fuse_attention(Editor& editor);

}  // namespace fusion
}  // namespace lockstep
