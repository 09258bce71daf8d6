// Tries inputs on our own engine, to learn whether the model can mean them and, if not, where it stops.
#pragma once

#include <exception>

#include "verify/inputs/expression.h"
#include "verify/inputs/hints.h"
#include "verify/runtime.h"

namespace lockstep::inputs {

std::vector<std::string> names_of(const Feeds& feeds);

struct Rehearsal {
  // What the values of one node came to.
  struct Extent {
    double largest = 0;
    bool finite = true;
  };

  std::string error;              // Empty if it ran.
  std::exception_ptr too_large;   // Set if that is why it did not.
  size_t progress = 0;            // How many nodes ran.
  std::vector<Shape> shapes;      // Those of the inputs of the node that failed,
  std::vector<int64_t> settings;  // and its whole numbers: attributes, and short inputs.
  bool whole = true;              // Lockstep has every operator that it met.
  bool overhangs = false;         // It failed for a window that is larger than its input.

  std::vector<Value> outputs;
  std::unordered_map<size_t, Extent> extents;
  uint64_t course = 0;                       // A hash of the nodes that ran, and of their shapes.
  size_t bytes = 0;                          // Of all that was computed, as often as a check handles it.
  std::set<std::pair<size_t, bool>> taken;   // Each If with its condition,
  std::map<size_t, const Node*> conditions;  // and the nodes.

  bool ran() const { return error.empty(); }
};

// Makes a rehearsal fail where values grow too far.
struct Ceiling {
  const Rehearsal& usual;  // The same with ordinary values. What is large or not finite there may be so.
  double floats;
};

// The model and the readers must outlive it.
class Rehearser {
 public:
  Rehearser(const Model& model, const Readers& readers, const Feeds& given);

  // An operator that Lockstep lacks gets stand-ins for its outputs, whose declared sizes are looked up in `sizes`.
  Rehearsal run(const Feeds& feeds, const Assignment& sizes, const Ceiling* ceiling = nullptr) const;
  // Runtimes disagree on a window that is larger than its padded input, so at first that counts as a failure.
  void allow_overhanging_windows() { allows_overhang_ = true; }

 private:
  class Watcher;

  const Readers& readers_;
  Slicer slicer_;
  std::vector<bool> needed_;  // By the outputs.
  std::unordered_map<std::string, const Type*> declared_;
  Program program_;
  bool allows_overhang_ = false;
};

}  // namespace lockstep::inputs
