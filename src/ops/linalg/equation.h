// The equation of an Einsum.
#pragma once

#include <string>
#include <vector>

#include "ops/call.h"

namespace lockstep::einsum {

// A tensor whose axes are named by labels, which index the sizes of a Binding. No label appears twice.
struct Operand {
  Tensor tensor;
  Dims labels;
  Dims strides;

  // 0 for a label that the operand lacks.
  int64_t stride(int64_t label) const;
};

// An equation fitted to its inputs. Operands lack the labels along which they have one element, and have a single
// stride for a label that the equation repeats.
struct Binding {
  Dims sizes;
  std::vector<Operand> operands;
  Dims output;

  Shape shape_of(const Dims& labels) const;
  // The labels that some operand has, but not the output.
  Dims summed() const;
};

class Equation {
 public:
  // Throws if it is malformed.
  explicit Equation(const std::string& text);
  // With the inputs stored as `dtype`. Throws unless their shapes fit.
  Binding bind(const Call& call, DType dtype) const;

 private:
  std::string letters_;              // In the order of their labels. Those of the ellipsis follow.
  std::vector<std::string> inputs_;  // A dot stands for the ellipsis.
  std::string output_;
};

}  // namespace lockstep::einsum
