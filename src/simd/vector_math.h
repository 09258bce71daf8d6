// Elementwise functions of arrays. vector_math-inl.h has the same functions on single vectors, and their accuracy.
#pragma once

#include <cstdint>

namespace lockstep::simd {

// Every function but ThresholdedRelu passes NaN on.
enum class Function : uint8_t {
  Identity,
  Abs,
  Neg,
  Sign,
  Floor,
  Ceil,
  Round,  // Ties to even.
  Square,
  Cube,
  Sqrt,
  HalfPower,  // pow(x, 0.5), which differs from Sqrt at -0 and -infinity.
  Reciprocal,
  Exp,
  Expm1,
  Log,
  Log1p,
  Erf,
  Sin,
  Cos,
  Tanh,
  Sigmoid,
  Relu,
  Clip,             // min(max(x, alpha), beta)
  Affine,           // alpha * x + beta
  LeakyRelu,        // alpha * x below 0
  ThresholdedRelu,  // 0 up to alpha
  Elu,              // alpha * expm1(x) below 0
  Selu,             // beta times Elu
  Celu,             // alpha * expm1(x / alpha) below 0
  HardSigmoid,      // alpha * x + beta, clipped to [0, 1]
  HardSwish,        // x times HardSigmoid, with the same alpha and beta
  Swish,            // x * sigmoid(alpha * x)
  Softplus,
  Softsign,
  Mish,
  Gelu,
  GeluTanh,
};

// A function with its parameters.
struct Unary {
  Function function = Function::Identity;
  double alpha = 0;
  double beta = 0;
};

// y[i] = f(x[i]), on the calling thread. `y` may be `x`. An element's result does not depend on its position.
void apply(const Unary& f, const float* x, float* y, int64_t count);
void apply(const Unary& f, const double* x, double* y, int64_t count);
// The same in place, on rows that begin `stride` apart.
void apply_to_rows(const Unary& f, float* y, int64_t rows, int64_t columns, int64_t stride);
void apply_to_rows(const Unary& f, double* y, int64_t rows, int64_t columns, int64_t stride);

}  // namespace lockstep::simd
