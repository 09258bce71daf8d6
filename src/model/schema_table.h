// Operator schemas, one at a time. libonnx's registry builds all 675 on first use, which takes longer than loading and
// running a small model.
#pragma once

#include <string_view>

namespace onnx {
class OpSchema;
}

namespace lockstep {

// The newest schema of the operator that the opset includes, or null.
const onnx::OpSchema* find_schema(std::string_view domain, std::string_view op_type, int opset);

}  // namespace lockstep
