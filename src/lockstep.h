// What a program needs to load a model and run it:
//
//   const lockstep::Evaluator evaluator(lockstep::load_model("model.onnx"));
//   const auto outputs = evaluator.run({{"x", lockstep::Tensor::of<float>({2}, {1, 2})}});
#pragma once

#include "core/limits.h"
#include "engine/evaluator.h"
#include "model/io.h"
