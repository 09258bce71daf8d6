// Error rules for inputs on which the specification can be read in two ways.
#pragma once

#include <functional>
#include <string>

#include "ops/rule.h"

namespace lockstep {

// The output must equal the oracle's. If it equals other() instead, nobody is blamed.
inline Rule equal_or_other_reading(std::function<Tensor()> other, std::string reason) {
  return Rule::custom([other = std::move(other), reason = std::move(reason)](const Tensor& got) {
    return identical(got.narrowed(), other().narrowed()) ? Ruling::unspecified(reason) : Ruling::wrong();
  });
}

}  // namespace lockstep
