#pragma once

#include <string_view>

#include "core/shape.h"

namespace lockstep::conversion::mxnet {

// For each of MXNet's gates, its position among ONNX's: i, f, c, o against i, o, f, c, and r, z, n against z, r, h.
inline Dims gate_positions(std::string_view onnx_op) {
  return onnx_op == "LSTM" ? Dims{0, 2, 3, 1} : onnx_op == "GRU" ? Dims{1, 0, 2} : Dims{0};
}

}  // namespace lockstep::conversion::mxnet
