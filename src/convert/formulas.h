// Functions that ONNX lacks, and whose plain formulas lose their digits near zero.
#pragma once

#include <string>

#include "convert/builder.h"

namespace lockstep::conversion {

// log(1 + x).
std::string log_one_plus(Builder& b, const std::string& x);
// exp(x) - 1.
std::string exp_minus_one(Builder& b, const std::string& x);

}  // namespace lockstep::conversion
