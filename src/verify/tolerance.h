// Two values under a tolerance that the user has fixed, and how far apart they are.
#pragma once

#include "core/value.h"
#include "verify/account.h"

namespace lockstep {

// A float may be off by `absolute`, plus `relative` times the right value, plus `share` times the largest finite
// magnitude in its tensor. Of other elements, that share may differ at all.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
  double share = 0;
  bool any_float_type = false;  // Or else a float of another width is of another form.
};

// Of a sequence or a map, each figure is that of the tensor in which it is the largest.
struct Difference {
  // Its evidence is of the elements beyond the tolerance or, if there are none, of those that differ.
  Judgement judgement;
  int64_t differing = 0;    // At all, in the tensor of the evidence.
  double error = 0;         // The largest of a float. A new NaN or infinity, or another form, is infinitely far off.
  double relative = 0;      // That over the largest magnitude; outside the float types, the share that differs.
  double relative_rms = 0;  // The same in root mean squares, over the elements that should be finite.
  double resolution = 0;    // The smallest relative fault that would have shown; 1 if none would.
};

// NaN equals NaN, and a complex number counts as its two parts.
Difference judge_within(const Value& got, const Value& right, const Tolerance& tolerance);

}  // namespace lockstep
