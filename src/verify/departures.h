// Where a right result may be further from the oracle's than rounding: the specification is silent, the operator is
// random, or the type overflows.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "engine/observer.h"
#include "verify/account.h"

namespace lockstep {

// Another right value for some of a node's output.
struct Departure {
  Value value;
  std::vector<int64_t> at_edge;  // The elements on the other side of an edge that lies within rounding.
  std::vector<int64_t> open;     // The elements of which nothing more can be said.
  bool whole = false;            // All are open, and the shape may be.
  Reason kind = Reason::None;    // Why they are.
  std::string reason;

  bool has_open() const { return whole || !open.empty(); }
  bool empty() const { return !has_open() && at_edge.empty(); }
};

// Those that a runtime was seen to make, by tensor.
using Departures = std::unordered_map<std::string, Departure>;

// The first answer of the rule's excuses other than wrong.
Ruling ask_excuses(const Rule& rule, int64_t element, double got);

// There are this many ways to fill in what is open. The first is the likeliest, and the others are far from it.
inline constexpr int kOpenVariants = 3;

// An output of a node that has just run, with other values for its open elements, so that what they reach shows. Its
// value is None if it has none. `seen` is a runtime's departure there and `recorded` its value, where either is known.
// With `edges_too`, the elements that were seen at an edge count as open.
Departure vary_open_elements(Visit& visit, size_t output, int variant, const Departure* seen, bool edges_too,
                             const Value* recorded);

// Sets one element of a tensor of numbers.
void set_element(Tensor& tensor, int64_t index, double value);

}  // namespace lockstep
