// Values as large or as small as the model can mean.
#pragma once

#include "verify/inputs/maker.h"

namespace lockstep::inputs {

// The inputs whose values decide a shape, a count or a branch. Extreme ones would ask for another computation, and
// perhaps for an endless one. A state is among them, since it holds only what the model puts there.
std::set<std::string> structural_inputs(Maker& maker, const Made& usual);

// `usual` with values of the range. Nothing if they change no input, or none keep the model from overflowing. With
// `widest` they go far past what float16 holds.
std::optional<Made> with_extremes(Maker& maker, const Made& usual, Style::Range range, bool widest = false);

}  // namespace lockstep::inputs
