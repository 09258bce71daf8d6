#include "engine/fusion/fusion.h"

#include "engine/fusion/editor.h"
#include "engine/optimize.h"
#include "ops/op.h"

namespace lockstep {

void fuse(Graph& graph) {
  using namespace fusion;
  // The passes trust fused nodes to be of their own making.
  if (Editor(graph).any([](const Node& node) { return node.domain == kFusedDomain; })) return;
  for (const auto pass : {simplify, recognize_patterns, recognize_softmax, fold_into_weights, move_channels_last,
                          merge_transposes, fuse_epilogues, fuse_attention}) {
    Editor editor(graph);
    pass(editor);
    if (editor.finish()) drop_unused(graph);
  }
}

}  // namespace lockstep
