// Table tests for operators.
#pragma once

#include <initializer_list>
#include <string>

#include "core/value.h"

namespace lockstep::testing {

// Values are written as text, which keeps tables short and quick to compile:
//   "float32[2,2] 1 2 nan -inf"   a tensor, with numpy's name for the type
//   "int64[] 3"                   a scalar
//   "string[2] a|b c"             strings are separated by bars
//   "float16[2,3] random"         seeded values: normal floats, or small integers
//   "float32[2,3] 0"              one value fills the tensor
//   "{int8[1] 1; int8[2] 2 3}"    a sequence
//   ""                            an omitted input or output
Value value_of(const std::string& text);

struct OpCase {
  const char* name;
  const char* attributes;  // In ONNX's text syntax: "axis=1, mode=\"edge\", pads=[1,1]".
  std::initializer_list<const char*> inputs;
  // A tensor with no values, such as "float32[2,3]", has only its type and shape compared. The native result is still
  // judged against the exact one.
  std::initializer_list<const char*> outputs;
  const char* error = nullptr;  // Part of the message, if the node must be refused.
};

// Runs each case natively and exactly. The operator's own error rule judges both the expected and the native outputs
// against the exact ones. `op` is "Gemm" or "ai.onnx.ml.Scaler", and `opset` that of its domain.
void expect_cases(const std::string& op, int opset, std::initializer_list<OpCase> cases);

// What the error rule makes of a runtime that gives the case's outputs: "ok", "unspecified", "imprecise" or "wrong".
std::string verdict_on(const std::string& op, int opset, const OpCase& given);

}  // namespace lockstep::testing
