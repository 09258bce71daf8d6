// What is known of an ONNX graph's values before it runs.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "model/graph.h"

namespace lockstep::conversion {

using Names = std::vector<std::string>;

// The types of values, and the values themselves where they are constant. It learns a node at a time, so a mapping can
// ask about the values that it has just made.
class Facts {
 public:
  explicit Facts(Opsets opsets) : opsets_(std::move(opsets)) {}

  const Opsets& opsets() const { return opsets_; }
  int opset() const;

  void declare(const std::string& value, Type type);
  void declare(const std::string& value, Tensor constant);
  // Learns of the outputs of a node that has no subgraph. Small ones that follow from constants and static shapes
  // become constants. Throws if the inputs do not suit the operator.
  void infer(const Node& node);

  const Type& type(const std::string& value) const;
  DType dtype(const std::string& value) const { return type(value).dtype; }
  // These throw Unsupported if the rank is unknown. An unknown size is -1, and an axis may be negative.
  int64_t rank(const std::string& value) const;
  int64_t dim(const std::string& value, int64_t axis) const;
  Dims dims(const std::string& value) const;
  // The product of the sizes from `first` up to, but without, `last`, or -1.
  int64_t product(const std::string& value, int64_t first, int64_t last) const;
  // Null unless the value is a constant.
  const Tensor* known(const std::string& value) const;

  // Runs a node whose inputs are all known.
  std::vector<Tensor> evaluate(const Node& node) const;
  // Whether evaluate() may stand in for the node.
  bool is_constant(const Node& node) const;

 private:
  Model model_of(const Node& node) const;
  void fold_if_small(const Node& node);

  Opsets opsets_;
  std::unordered_map<std::string, Type> types_;
  std::unordered_map<std::string, Tensor> constants_;
};

// first, first + 1, ... last - 1.
Dims axes_from(int64_t first, int64_t last);

// The most exact type that holds for both. Its element type is Undefined if theirs differ.
Type common_type(const Type& a, const Type& b);

}  // namespace lockstep::conversion
