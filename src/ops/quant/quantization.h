// What the quantised operators share. Scales and zero points broadcast to the tensor that they belong to.
#pragma once

#include <cmath>
#include <functional>
#include <vector>

#include "ops/lazy.h"
#include "ops/math/elementwise.h"

namespace lockstep {

// `op` of two tensors that are stored alike, as float, double or int32_t.
Tensor combine(simd::Binary op, const Tensor& a, const Tensor& b);

// An input of int8 or uint8. Throws on any other.
const Tensor& byte_input(const Call& call, size_t i);
// An input of one element, as a scalar.
Tensor scalar_input(const Call& call, size_t i);
// An input that must be of `type`, or a scalar 0 of that type if it is omitted.
Tensor zero_point(const Call& call, size_t i, DType type);
// The same, where it must have one element.
Tensor scalar_zero_point(const Call& call, size_t i, DType type);

// x - zero for bytes, as integer_gemm takes its left operand.
Tensor centred(const Tensor& x, const Tensor& zero);
// (x - zero) * scale, stored as `dtype`, which is float32 or float64.
Tensor dequantized(const Tensor& x, const Tensor& scale, const Tensor& zero, DType dtype);
// round(x / scale) + zero in float32, saturated to the integer type of `zero`.
Tensor quantized(const Tensor& x, const Tensor& scale, const Tensor& zero);
// round(steps) + zero, saturated to the type of `zero`, which may also be a narrow float.
Tensor rounded_steps(const Tensor& steps, const Tensor& zero, bool saturate = true);

// A result before it is quantised: sums * factor, where the factor is float64.
struct Scaled {
  Tensor sums;
  Tensor factor;

  Tensor values(DType dtype) const {
    return combine(simd::Binary::Mul, sums.stored_as(dtype), factor.stored_as(dtype));
  }
  Tensor requantized(const Tensor& zero, bool exact) const;
};

// Where one element lies before it is rounded, in steps from the zero point, and how far rounding may move it.
struct RoundingDecision {
  double steps = 0;
  double slack = 0;
  double zero = 0;
  double zero_slack = 0;  // For a zero point that is itself rounded.
};
// The rule of an output of `type`: it may be what any value within the slack rounds to.
Rule quantizing_rule(DType type, std::function<RoundingDecision(int64_t element)> decide, bool saturate = true);
// For Rule::with_edges: the elements that a slack of up to relative * |steps| + absolute can take across a tie.
std::vector<int64_t> near_ties(const Tensor& steps, double relative, double absolute);
// The rule for Scaled::requantized, where `scales` are the inputs that make up the factor.
Rule requantizing_rule(const Call& call, std::function<Scaled()> exact, std::initializer_list<size_t> scales,
                       size_t zero);

// The slack of x / scale + zero in `precision`.
double division_slack(double x, double scale, double zero, DType precision);
// near_ties for that slack, in float32.
std::vector<int64_t> near_division_ties(const Tensor& x, const Tensor& scale, const Tensor& zero);

// The attribute channels_last of ONNX Runtime's operators on images.
class ChannelOrder {
 public:
  explicit ChannelOrder(const Node& node) : last_(node.attr<bool>("channels_last", false)) {}

  bool channels_last() const { return last_; }
  // From the node's order to [N, C, ...], and back.
  Tensor channels_first(const Tensor& x) const { return last_ ? moved(x, x.rank() - 1, 1) : x; }
  Tensor restored(const Tensor& y) const { return last_ ? moved(y, 1, y.rank() - 1) : y; }
  // From the node's order to [N, ..., C], and back.
  Tensor to_channels_last(const Tensor& x) const { return last_ ? x : moved(x, 1, x.rank() - 1); }
  Tensor from_channels_last(const Tensor& y) const { return last_ ? y : moved(y, y.rank() - 1, 1); }

 private:
  static Tensor moved(const Tensor& x, int64_t from, int64_t to);

  bool last_;
};

// The uint8 quantisation that DynamicQuantizeLinear chooses for a tensor.
struct DynamicRange {
  explicit DynamicRange(const Tensor& x);
  Tensor scale_tensor() const { return Tensor::scalar(scale); }
  Tensor zero_tensor() const;
  RoundingDecision decide_zero() const;
  RoundingDecision decide(double x) const;
  std::vector<int64_t> edges(const Tensor& x) const;
  // Whether the formulas give a usable scale.
  bool defined() const { return std::isnormal(scale); }

  float scale = 1;
  float low = 0;
};

}  // namespace lockstep
