// Which tensor of the original each tensor of a quantised copy stands for.
#pragma once

#include <map>
#include <unordered_map>

#include "verify/damage/decoded_copy.h"

namespace lockstep::damage {

// The original's names for the copy's inputs and outputs.
using Renaming = std::map<std::string, std::string>;

struct Origins {
  struct Counterpart {
    std::string name;  // The copy's tensor.
    bool twin;         // Whether the same operator makes it from the same operands.
  };
  std::unordered_map<std::string, std::string> of;            // By the copy's names. Several may share one.
  std::unordered_map<std::string, Counterpart> counterparts;  // By the original's: the first that stands for each.
  std::unordered_map<std::string, DType> float_types;         // Of the copy's tensors in `of`.
};

// Goes through the copy, and runs each node that has no twin on the original's `values`. So errors never add up, and a
// result can be paired by value however far the two models have drifted apart. Names only settle what values leave
// open.
Origins find_origins(const Slicer& original, const Feeds& constants, const Feeds& values, const DecodedCopy& copy,
                     const Renaming& interface);

}  // namespace lockstep::damage
