// The values of one generated input.
#pragma once

#include "core/random.h"
#include "verify/inputs/hints.h"

namespace lockstep::inputs {

// How masks are padded.
enum class Padding : uint8_t {
  None,
  Right,
  Left,     // All rows but the first, or the only one.
  ByTurns,  // On the right, on the left, and not at all.
  All,      // For a mask that marks what to leave out.
  Shorter,  // On the right, in all rows but the first.
};

struct Style {
  enum class Range : uint8_t {
    Ordinary,
    Large,
    Tiny,    // With zeros and ties.
    Banded,  // A large part, a tiny one and one of zeros, for a model that is too costly to check on each.
  };
  static constexpr size_t kFillings = 5;

  size_t filling = 0;  // Which kind of ordinary values. Later ones are tamer, or suit other domains.
  Padding padding = Padding::None;
  Range range = Range::Ordinary;
  // The largest magnitudes in the range. At 0, that kind of number stays ordinary.
  double floats = 0;
  double integers = 0;
  bool negative_floats = true, negative_integers = true;
  bool zeros = true;
};

struct Filled {
  Tensor tensor;
  std::string how;  // "indices from 0 to 30521".
};

// `longest` is the length of the rows that an input of lengths counts, or 0. Throws if the type cannot be generated, or
// the shape is too large.
Filled fill(DType dtype, const Shape& shape, const Hints& hints, const Style& style, int64_t longest, Random& random);

}  // namespace lockstep::inputs
