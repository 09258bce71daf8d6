// Steps turn noise into jumps: Floor, ArgMax, comparisons, quantisers, and the edge of an operator's domain.
#pragma once

#include <optional>
#include <vector>

#include "engine/observer.h"
#include "verify/departures.h"

namespace lockstep {

// One run of a step node, as the oracle without noise saw it.
class Decision {
 public:
  enum class Kind : uint8_t {
    Quantizer,
    Label,   // Its result is no float: ArgMax, Less.
    Number,  // A float that jumps: Floor.
    Domain,  // A float that may turn infinite or NaN: Sqrt.
    Fixed,   // It reads only shapes and constants, and so decides alike on every run.
  };
  // What kind of step a node is, if any. It has just run, and has no bodies.
  static std::optional<Kind> kind_of(Visit& visit);
  Decision(Visit& visit, Kind kind);

  Kind kind() const { return kind_; }
  // How many elements are at an edge; a change of shape counts as one.
  int64_t edges() const;
  bool at_edge() const { return at_edge_; }
  const std::vector<Value>& outputs() const { return outputs_; }

  // Each of these is for a later, noisy run of the same node.

  // Puts back the decisions of the clean run, so that what follows is smooth and stays in the operator's domain.
  void hold(Visit& visit) const;
  // Notes the elements that the noise on the inputs, much enlarged, can send the other way. It is `coarse` if it is
  // that of a 16-bit type.
  void find_edges(Visit& visit, bool coarse);
  // Notes those that a quantiser's own rounding can, and those that a runtime was seen to.
  void find_own_edges(Visit& visit);
  void note_edges(size_t output, const Departure& seen);
  // Sends those the other way: all in run 0, those that go up in run 2, down in run 3, and else a random half.
  void jump(Visit& visit, uint64_t run) const;
  // Decides on inputs that are `factor` times as far from the clean ones as they are now.
  void exaggerate(Visit& visit, double factor) const;

 private:
  std::vector<Value> outputs_for(Call& call, double factor) const;
  Tensor merged(const Tensor& base, const Tensor& other, const Tensor& clean, FunctionRef<bool(int64_t)> chosen) const;
  void note(size_t output, const Tensor& other);

  Kind kind_;
  std::vector<Value> inputs_, outputs_;
  std::vector<Tensor> others_;  // The outputs with every edge crossed; absent where there is none.
  bool at_edge_ = false;
};

// Moves a quantiser's results at random, either way, by so many steps in mean square.
void scatter_steps(Visit& visit, double mean_square, uint64_t run);
// Moves them all by one step, up or down, as far as their type lets them.
void shift_steps(Visit& visit, bool up);

}  // namespace lockstep
