// For operators whose specification can be read in more than one way.
#pragma once

#include <functional>
#include <string>

#include "ops/rule.h"

namespace lockstep {

// Finds an element unspecified if it is right under another reading, which `compute` spells out for the whole of an
// output like `result`. Nothing is computed until an element is out of bounds.
Rule::Excuse other_reading(const Tensor& result, Rule::WholeWitness compute, std::string reason);

// The output must equal the oracle's. If it equals other() instead, which may have another shape, nobody is blamed.
Rule equal_or_other_reading(std::function<Tensor()> other, std::string reason);
// The same where other() has the shape of output 0. Only the elements in which the two differ are left open.
Rule equal_or_other_elements(const Call& call, std::function<Tensor()> other, std::string reason);

// Whether an excuse is told the values of elements of this type. For the others a rule needs a check.
inline bool is_real(DType type) { return type != DType::String && !is_complex(type); }
// Whether a result of the given type is `value`, taking NaN for equal to NaN.
bool is_value(double got, double value, DType type);
// Whether it is `value` but for rounding, where `magnitude` is the sum of the sizes of the terms that make it up.
bool is_near(double got, double value, double magnitude, DType type);

}  // namespace lockstep
