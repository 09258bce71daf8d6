// The numbers and the text that a case spells out: in its feeds, its weights and its attributes.
#pragma once

#include "verify/runtime.h"

namespace lockstep {

struct Literal {
  enum class Kind : uint8_t {
    Feed,
    Weight,     // An initializer of any graph, or the value of a Constant.
    Attribute,  // Or the keys of a map. Such values often must differ from each other.
    Setting,    // An attribute with which a public operator picks a variant, or gives an integer for each axis.
  };

  Kind kind;
  std::string label;  // "w", or "offset of Scaler 'scale'".
};

// Visits every literal as a tensor, and keeps the tensor that `edit` leaves, which must be of the same type. The order
// depends on neither names nor sizes.
void edit_literals(Case& given, FunctionRef<void(const Literal&, Tensor&)> edit);

}  // namespace lockstep
