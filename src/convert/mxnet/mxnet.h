#pragma once

#include "convert/format.h"
#include "convert/mxnet/checkpoint.h"

namespace lockstep::conversion::mxnet {

struct Checkpoint {
  Symbol symbol;
  Parameters parameters;
};

Importer importer(Checkpoint files);

Checkpoint from_onnx(const Model& model);
// For one run: the inputs take the shapes of the feeds, and those that MXNet needs as attributes their values too.
Checkpoint from_onnx(Model model, const std::vector<Initializer>& feeds);

Format format();

}  // namespace lockstep::conversion::mxnet
