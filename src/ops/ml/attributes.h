// The list attributes and the input tables that the ai.onnx.ml operators share.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/graph.h"

namespace lockstep::ml {

// Empty if the attribute is missing. The span points into the node.
std::span<const int64_t> integers(const Node& node, std::string_view attribute);
// A list of floats or a tensor, under this name or with "_as_tensor" after it. Empty if there is neither.
std::vector<double> reals(const Node& node, const std::string& attribute);
// Whichever of these lists or tensors the node has, as a vector. Throws unless it has exactly one.
Tensor one_list_of(const Node& node, std::initializer_list<std::string_view> attributes);
// Throws unless a list has the length of the one that it runs parallel to.
void expect_length(std::string_view attribute, size_t length, size_t expected);

// An input as rows of features. A vector is one row.
struct Table {
  explicit Table(const Tensor& x);
  int64_t rows;
  int64_t features;
};

}  // namespace lockstep::ml
