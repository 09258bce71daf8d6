// What libonnx knows of operators: versions, defaults, the checker and shape inference.
#pragma once

#include <optional>
#include <string>

#include "model/graph.h"

namespace lockstep {

// Sets the node's version and adds the attributes that it leaves to their defaults. For an operator with no schema the
// version is that of its domain's opset. Throws if the domain is not imported,
// and Unsupported if the opset is newer than this build.
void resolve(Node& node, const Opsets& opsets);

// The newest opset of a standard domain that this build knows, or 0.
int newest_opset(const std::string& domain);
// The oldest IR version that can hold these opsets.
int64_t ir_version_for(const Opsets& opsets);

// What the full checker objects to, or nothing. It advises: many models that run do not pass.
std::optional<std::string> checker_complaint(const Model& model);

// Fills in the types of the graph's values as far as they can be inferred. It never fails.
void infer_types(Model& model);

// The model at another opset of ai.onnx. Throws where libonnx has no way there.
Model convert_opset(const Model& model, int opset);

}  // namespace lockstep
