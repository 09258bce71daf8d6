// Steps turn noise into jumps: Floor, ArgMax, comparisons, quantisers and their kin.
#pragma once

#include <vector>

#include "engine/observer.h"

namespace lockstep {

// Whether the operator's integer output counts quantisation steps.
bool is_quantizer(const Node& node);

// One run of a step node, as the oracle without noise saw it.
class Decision {
 public:
  // Whether a node that has just run, and has no bodies, is a step.
  static bool is_step(Visit& visit);
  explicit Decision(Visit& visit);

  // Each of these is for a later, noisy run of the same node.

  // Puts back the decisions of the clean run, so that what follows is smooth.
  void hold(Visit& visit) const;
  // Notes the elements that the noise on the inputs, much enlarged, or the node's own rounding can send the other way.
  void find_edges(Visit& visit, bool first_time);
  // Sends all of those the other way in run 0, and a random half in the others.
  void jump(Visit& visit, uint64_t run) const;

  bool at_edge() const { return at_edge_; }

 private:
  void note(size_t output, const Tensor& other);
  void note_own_rounding(Visit& visit, size_t output);

  std::vector<Value> inputs_, outputs_;
  std::vector<Tensor> others_;  // The outputs with every edge crossed; absent where there is none.
  bool at_edge_ = false;
};

}  // namespace lockstep
