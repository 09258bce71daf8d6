#include "engine/fusion/fusion.h"

#include "engine/fusion/editor.h"
#include "engine/optimize.h"
#include "ops/op.h"

namespace lockstep {
namespace {

using namespace fusion;

// The passes trust fused nodes to be of their own making.
bool has_fused_nodes(Graph& graph) {
  return Editor(graph).any([](const Node& node) { return node.domain == kFusedDomain; });
}

void run_pass(Graph& graph, void (*pass)(Editor&)) {
  Editor editor(graph);
  pass(editor);
  if (editor.finish()) drop_unused(graph);
}

void run_passes(Graph& graph) {
  for (const auto pass : {simplify, recognize_patterns, recognize_softmax, fold_into_weights, move_channels_last,
                          merge_transposes, fuse_epilogues, fuse_attention}) {
    run_pass(graph, pass);
  }
}

}  // namespace

void fuse(Graph& graph) {
  if (!has_fused_nodes(graph)) run_passes(graph);
}

void fuse_with_quantizers(Graph& graph, FunctionRef<void()> fold) {
  const bool trusted = !has_fused_nodes(graph);
  if (trusted) run_pass(graph, fuse_quantized);
  fold();
  if (trusted) run_passes(graph);
}

}  // namespace lockstep
