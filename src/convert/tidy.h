// The first step from ONNX to any other format.
#pragma once

#include "convert/facts.h"

namespace lockstep::conversion {

struct TidyModel {
  Model model;
  Facts facts;
};

// The same model at the same opset, made easy to map and fit to run even if an early exporter wrote it loosely:
//  - every value has a name of its own, across all subgraphs, and the inputs and outputs keep theirs;
//  - what follows from constants is an initializer of the main graph, unless it is far larger than they are;
//  - no initializer is an input, and nothing is left that no output needs;
//  - attributes that the opset has turned into inputs, such as Slice's, are inputs.
TidyModel tidy(const Model& model);

}  // namespace lockstep::conversion
