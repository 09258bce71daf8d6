#pragma once

#include "convert/caffe2/net.h"
#include "convert/format.h"

namespace lockstep::conversion::caffe2 {

// The init net runs once and makes the weights. The predict net does the work.
struct Nets {
  Net predict, init;
};

void to_onnx(const Nets& nets, const std::vector<ValueInfo>& inputs, Builder& builder);
Nets from_onnx(const Model& model);

Format format();

}  // namespace lockstep::conversion::caffe2
