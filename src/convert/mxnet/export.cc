#include "convert/mxnet/mxnet.h"
namespace lockstep::conversion::mxnet {
Checkpoint from_onnx(const Model&) { unsupported("MXNet models can be read, but not written"); }
}  // namespace lockstep::conversion::mxnet
