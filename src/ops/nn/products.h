// What matrix products and convolutions share: operands, fused activations and the magnitudes of their sums.
#pragma once

#include <vector>

#include "ops/op.h"
#include "simd/conv.h"

namespace lockstep {

// An input as an operand. The oracle's weights stay narrow, and the kernels widen them as they go.
template <class T>
simd::Matrix<T> operand(const Call& call, size_t i, int64_t row_stride, int64_t column_stride = 1) {
  if (call.input(i).dtype() == DType::Float64) return {call.data<T>(i), row_stride, column_stride};
  return {call.data<float>(i), row_stride, column_stride};
}

// Throws unless these inputs, where present, have the node's own type.
void expect_own_type(const Call& call, std::initializer_list<size_t> inputs);

// The activation of a fused node, ours or com.microsoft's; Identity for any other node.
simd::Unary fused_activation(const Node& node);
// Records one in a node of kFusedDomain.
void set_fused_activation(Node& node, const simd::Unary& activation);
// The rule for an activation of a sum whose type is `type`.
Rule activated(Rule sum, const simd::Unary& activation, DType type);

// For a residual, input 3, that a kernel's epilogue could not take: adds it to output 0, broadcasting both ways, and
// then applies the activation. Does nothing if there is no residual.
template <class T>
void add_residual(Call& call, const simd::Unary& activation);

// What a convolution with this output shape can apply at once. If it lacks the residual, call add_residual afterwards.
template <class T>
simd::ConvEpilogue<T> conv_epilogue(const Call& call, const Shape& shape, const simd::Unary& activation) {
  const T* bias = call.optional_data<T>(2, call.shape(1)[0]);
  if (!call.has_input(3)) return {bias, nullptr, activation};
  if (call.shape(3) != shape) return {bias};
  return {bias, call.data<T>(3), activation};
}

// The base of operators that only our own fusions make.
struct Fused {
  static Rule error_rule(const Call& /*call*/, size_t /*output*/) {
    return Rule::unspecified("the operator is internal to Lockstep");
  }
  static void expect_float32(const Call& call, std::initializer_list<size_t> others) {
    if (call.type() != DType::Float32) fail("input 0 must be float32, not {}", call.type());
    expect_own_type(call, others);
  }
};

// Like `multilinear`, but runs `kernel` in the place of the node's own.
Tensor magnitudes_by(const Kernel& kernel, const Call& call, std::vector<size_t> inputs, int power, bool spares_first);
template <class Op>
Tensor magnitudes_with(const Op& op, const Call& call, std::vector<size_t> inputs, int power,
                       bool spares_first = false) {
  return magnitudes_by(detail::KernelOf<Op, Floats>(op), call, std::move(inputs), power, spares_first);
}

// Reads single elements of a float input as doubles, with no need to widen all of it.
class Elements {
 public:
  Elements(const Call& call, size_t input) {
    if (call.input(input).dtype() == DType::Float32) {
      narrow_ = call.data<float>(input);
    } else {
      wide_ = call.data<double>(input);
    }
  }
  double operator[](int64_t i) const { return narrow_ != nullptr ? narrow_[i] : wide_[i]; }

 private:
  const float* narrow_ = nullptr;
  const double* wide_ = nullptr;
};

}  // namespace lockstep
