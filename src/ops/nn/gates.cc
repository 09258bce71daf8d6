// ONNX Runtime's fusions of a gate with what it multiplies.
#include <cmath>

#include "ops/math/activations.h"
#include "ops/math/elementwise.h"
#include "ops/math/library.h"
#include "ops/nn/products.h"
#include "ops/nn/standardize.h"

namespace lockstep {
namespace {

using simd::Function;

// Calls body(offset) in parallel for each row of a tensor.
void for_each_gate_row(int64_t size, int64_t length, FunctionRef<void(int64_t)> body) {
  if (size == 0) return;
  parallel_for(size / length, grain_for(16 * length), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row * length);
  });
}

// The decay and the update rate that LinearAttention takes.
struct LinearAttentionGate {
  enum Input : size_t { kDecay, kBias, kScale, kRate };

  template <class T>
  static void run(Call& call) {
    const Shape& shape = call.shape(kDecay);
    const int64_t heads = call.input(kDecay).dim(-1);
    for (const Input vector : {kBias, kScale}) call.expect_shape(vector, {heads});
    const T *a = call.data<T>(kDecay), *bias = call.data<T>(kBias), *scale = call.data<T>(kScale);
    T* decay = call.output<T>(0, shape);
    for_each_gate_row(shape.product(), heads, [&](int64_t at) {
      simd::add_scaled(bias, heads, T{1}, a + at, decay + at);
      simd::apply({Function::Softplus}, decay + at, decay + at, heads);
      simd::multiply_add<T>(decay + at, scale, nullptr, heads, decay + at);
    });
    if (!call.wants(1)) return;
    expect_own_type(call, {kRate});
    call.expect_shape(kRate, shape);
    simd::apply({Function::Sigmoid}, call.data<T>(kRate), call.output<T>(1, shape), shape.product());
  }

  static Rule error_rule(const Call& call, size_t output) {
    if (output == 1) return Rule::activation();
    const auto scale = [&call](int64_t i) { return std::fabs(operand_at(call, kScale, i)); };
    // Softplus is taken in float32 whatever the type, and the scale multiplies the absolute error that it has there.
    const auto floor = [scale](int64_t i) { return 8 * unit_roundoff(DType::Float32) * scale(i); };
    return or_from_library(Rule::ulps().plus(floor), call, scale);
  }
};

class GatedRMSNorm {
 public:
  explicit GatedRMSNorm(const Node& node)
      : formula_{.epsilon = node.attr<float>("epsilon", 1e-5F), .centred = false},
        f_{node.choice_index("activation", {"silu", "swish", "sigmoid"}) < 2 ? Function::Swish : Function::Sigmoid, 1} {
  }

  template <class T>
  void run(Call& call) const {
    expect_own_type(call, {kScale, kGate});
    call.expect_rank(kScale, 1);
    call.expect_shape(kGate, call.shape(kX));
    const int64_t length = call.input(kScale).size(), size = call.input(kX).size();
    if (length == 0 || call.input(kX).dim(-1) % length != 0) {
      fail("the last axis of {} does not divide into groups of {}", call.shape(kX), length);
    }
    const T *x = call.data<T>(kX), *scale = call.data<T>(kScale), *gate = call.data<T>(kGate);
    T* y = call.output<T>(0, call.shape(kX));
    for_each_gate_row(size, length, [&](int64_t at) {
      simd::apply(f_, gate + at, y + at, length);
      simd::multiply_add<T>(y + at, scale, nullptr, length, y + at);
      formula_.apply<T>(x + at, length, y + at, nullptr, y + at);
    });
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const int64_t length = call.input(kScale).size();
    return Rule::by_rows({length, 1}, [this, &call, length](int64_t row, Witness& w, std::span<double> out) {
      const double* x = call.data<double>(kX) + row * length;
      const double square = w(w.dot(x, 1, x, 1, length) / static_cast<double>(length));
      const double factor = w(1 / w(std::sqrt(w(square + formula_.epsilon))));
      for (int64_t j = 0; j < length; ++j) {
        const double gate = witness_activation(f_, call.data<double>(kGate)[row * length + j], w);
        out[j] = w(w(w(x[j] * factor) * call.data<double>(kScale)[j]) * gate);
      }
    });
  }

 private:
  enum Input : size_t { kX, kScale, kGate };

  Formula formula_;
  simd::Unary f_;
};

// With the bias added, the first half of each row times the GELU of the second.
struct BiasSplitGelu {
  template <class T>
  static void run(Call& call) {
    expect_own_type(call, {1});
    const int64_t length = call.input(0).dim(-1), half = length / 2;
    if (length % 2 != 0) fail("the last axis of {} has no halves", call.shape(0));
    call.expect_shape(1, {length});
    Shape shape = call.shape(0);
    shape.back() = half;
    const T *x = call.data<T>(0), *bias = call.data<T>(1);
    T* y = call.output<T>(0, shape);
    for_each_gate_row(shape.product(), half, [&](int64_t at) {
      const T* row = x + 2 * at;
      simd::add_scaled(bias + half, half, T{1}, row + half, y + at);
      simd::apply({Function::Gelu}, y + at, y + at, half);
      for (int64_t j = 0; j < half; ++j) y[at + j] *= row[j] + bias[j];
    });
  }

  static Rule error_rule(const Call& call, size_t /*output*/) {
    const auto part = [&call, half = call.input(1).size() / 2](int64_t which) {
      return [&call, half, which](int64_t i) {
        const int64_t j = which * half + i % half;
        return element_at(call.input(0), i / half * 2 * half + j) + element_at(call.input(1), j);
      };
    };
    return gated_rule(call, {Function::Gelu}, part(1), part(0));
  }
};

}  // namespace

void register_gates(Registry& ops) {
  ops.add<LinearAttentionGate, Floats>({kMicrosoftDomain, "LinearAttentionGate"});
  ops.add<GatedRMSNorm, Floats>({kMicrosoftDomain, "GatedRMSNorm"});
  ops.add<BiasSplitGelu, Floats>({kMicrosoftDomain, "BiasSplitGelu"});
}

}  // namespace lockstep
