// Caffe2's nets, and their files.
#pragma once

#include <string_view>

#include "model/graph.h"

namespace lockstep::conversion::caffe2 {

// A net fits the structs of an ONNX graph: operators are nodes, arguments attributes, and the external blobs inputs and
// outputs. But a blob may be written many times, and a subnet writes to the blobs of the net around it.
//
// An argument with no value is an empty list of integers. The floats of one named "values" are held as a tensor, since
// they are a fill's weights and copies should share them. An operator's engine and its device's seed are the attributes
// "engine" and "random_seed".
using Net = Graph;

// Whether the bytes open as a net does, in binary or as text.
bool looks_like_net(std::string_view bytes);
// Throws if it is truncated or damaged.
Net parse_net(std::string_view bytes);

// Hands over the binary form in pieces, so that the weights are never held twice.
void write_net(const Net& net, FunctionRef<void(std::string_view)> write);

// Caffe2 numbers the element types in its own way. All three throw on a type that the other side lacks.
DType dtype_from_caffe2(int64_t number);
DType dtype_from_caffe2(std::string_view name);
int64_t caffe2_number(DType dtype);

}  // namespace lockstep::conversion::caffe2
