#include "simd/vector_math.h"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/vector_math.cc"
#include <hwy/foreach_target.h>

#include "simd/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Highway's portable targets round through integers, which loses the sign of zero and misplaces 0.5 - ulp.
template <Function kFunction, class D>
HWY_INLINE hn::Vec<D> to_integer([[maybe_unused]] D d, hn::Vec<D> x) {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  hn::TFromD<D> lanes[hn::MaxLanes(D())];
  hn::StoreU(x, d, lanes);
  for (auto& lane : lanes) {
    if constexpr (kFunction == Function::Round) lane = std::nearbyint(lane);
    if constexpr (kFunction == Function::Floor) lane = std::floor(lane);
    if constexpr (kFunction == Function::Ceil) lane = std::ceil(lane);
  }
  return hn::LoadU(d, lanes);
#else
  if constexpr (kFunction == Function::Round) return hn::Round(x);
  return kFunction == Function::Floor ? hn::Floor(x) : hn::Ceil(x);
#endif
}

template <Function kFunction, class D, class V = hn::Vec<D>>
HWY_INLINE V evaluate(D d, V x, V alpha, V beta) {
  using enum Function;
  const V zero = hn::Zero(d);
  const V one = hn::Set(d, 1);
  if constexpr (kFunction == Abs) return hn::AndNot(hn::SignBit(d), x);
  if constexpr (kFunction == Neg) return hn::Neg(x);
  if constexpr (kFunction == Sign) return hn::IfThenElse(hn::Abs(x) > zero, hn::CopySign(one, x), x + zero);
  if constexpr (kFunction == Floor || kFunction == Ceil || kFunction == Round) return to_integer<kFunction>(d, x);
  if constexpr (kFunction == Square) return x * x;
  if constexpr (kFunction == Cube) return x * x * x;
  if constexpr (kFunction == Sqrt) return hn::Sqrt(x);
  if constexpr (kFunction == HalfPower) return hn::IfThenElse(hn::IsInf(x), hn::Abs(x), hn::Sqrt(x + zero));
  if constexpr (kFunction == Reciprocal) return one / x;
  if constexpr (kFunction == Exp) return vec::exp(d, x);
  if constexpr (kFunction == Expm1) return vec::expm1(d, x);
  if constexpr (kFunction == Log) return vec::log(d, x);
  if constexpr (kFunction == Log1p) return vec::log1p(d, x);
  if constexpr (kFunction == Erf) return vec::erf(d, x);
  if constexpr (kFunction == Sin) return vec::sin(d, x);
  if constexpr (kFunction == Cos) return vec::cos(d, x);
  if constexpr (kFunction == Tanh) return vec::tanh(d, x);
  if constexpr (kFunction == Sigmoid) return vec::sigmoid(d, x);
  if constexpr (kFunction == Relu) return vec::relu(d, x);
  if constexpr (kFunction == Clip) return vec::clamp(x, alpha, beta);
  if constexpr (kFunction == Affine) return hn::MulAdd(alpha, x, beta);
  if constexpr (kFunction == LeakyRelu) return hn::IfThenElse(x < zero, alpha * x, x);
  if constexpr (kFunction == ThresholdedRelu) return hn::IfThenElseZero(x > alpha, x);
  if constexpr (kFunction == Elu) return hn::IfThenElse(x < zero, alpha * vec::expm1(d, x), x);
  if constexpr (kFunction == Selu) return beta * evaluate<Elu>(d, x, alpha, beta);
  if constexpr (kFunction == Celu) return hn::IfThenElse(x < zero, alpha * vec::expm1(d, x / alpha), x);
  if constexpr (kFunction == HardSigmoid) return vec::clamp(hn::MulAdd(alpha, x, beta), zero, one);
  if constexpr (kFunction == HardSwish) return x * evaluate<HardSigmoid>(d, x, alpha, beta);
  if constexpr (kFunction == Swish) return x * vec::sigmoid(d, alpha * x);
  if constexpr (kFunction == Softplus) return vec::softplus(d, x);
  if constexpr (kFunction == Softsign) return x / (one + hn::Abs(x));
  if constexpr (kFunction == Mish) return vec::mish(d, x);
  if constexpr (kFunction == Gelu) return vec::gelu(d, x);
  if constexpr (kFunction == GeluTanh) return vec::gelu_tanh(d, x);
  return x;
}

// Whether two vectors go through the loop together. That hides the loop's own instructions for the cheap functions, and
// the latency of the long ones that models spend time in.
constexpr bool is_paired(Function f) {
  using enum Function;
  return f <= Cube || (f >= Tanh && f <= ThresholdedRelu) || f == Erf || f == Swish || f >= Gelu;
}

// Some rows of `count` elements, which begin `stride` apart.
struct Rows {
  int64_t count;
  int64_t rows = 1;
  int64_t stride = 0;
};

template <Function kFunction, class T>
HWY_NOINLINE void map(const Unary& f, const T* x, T* y, const Rows shape) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto alpha = vec::constant(d, f.alpha);
  const auto beta = vec::constant(d, f.beta);
  for (int64_t row = 0; row < shape.rows; ++row) {
    int64_t i = row * shape.stride;
    const int64_t end = i + shape.count;
    if constexpr (is_paired(kFunction)) {
      for (; i + 2 * lanes <= end; i += 2 * lanes) {
        const auto first = evaluate<kFunction>(d, hn::LoadU(d, x + i), alpha, beta);
        const auto second = evaluate<kFunction>(d, hn::LoadU(d, x + i + lanes), alpha, beta);
        hn::StoreU(first, d, y + i);
        hn::StoreU(second, d, y + i + lanes);
      }
    }
    for (; i + lanes <= end; i += lanes) hn::StoreU(evaluate<kFunction>(d, hn::LoadU(d, x + i), alpha, beta), d, y + i);
  }
}

template <class T, size_t... kFunctions>
void apply_any(const Unary& f, const T* x, T* y, const Rows shape, std::index_sequence<kFunctions...> /*all*/) {
  static constexpr void (*kMaps[])(const Unary&, const T*, T*, Rows) = {map<static_cast<Function>(kFunctions), T>...};
  const auto whole_vectors = kMaps[static_cast<size_t>(f.function)];
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t rest = shape.count % lanes;
  if (shape.count > rest) whole_vectors(f, x, y, shape);
  HWY_ALIGN T last[hn::MaxLanes(d)];
  for (int64_t row = 0; rest > 0 && row < shape.rows; ++row) {
    const int64_t first = row * shape.stride + shape.count - rest;
    hn::Store(vec::load_partial(d, x + first, rest), d, last);
    whole_vectors(f, last, last, {lanes});
    vec::store_partial(hn::Load(d, last), d, y + first, rest);
  }
}

using AllFunctions = std::make_index_sequence<static_cast<size_t>(Function::GeluTanh) + 1>;

}  // namespace

void apply_float(const Unary& f, const float* x, float* y, int64_t count, int64_t rows, int64_t stride) {
  apply_any(f, x, y, {count, rows, stride}, AllFunctions());
}
void apply_double(const Unary& f, const double* x, double* y, int64_t count, int64_t rows, int64_t stride) {
  apply_any(f, x, y, {count, rows, stride}, AllFunctions());
}

}  // namespace lockstep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::simd {

HWY_EXPORT(apply_float);
HWY_EXPORT(apply_double);

void apply(const Unary& f, const float* x, float* y, int64_t count) {
  if (f.function != Function::Identity || x != y) HWY_DYNAMIC_DISPATCH(apply_float)(f, x, y, count, 1, 0);
}

void apply(const Unary& f, const double* x, double* y, int64_t count) {
  if (f.function != Function::Identity || x != y) HWY_DYNAMIC_DISPATCH(apply_double)(f, x, y, count, 1, 0);
}

void apply_to_rows(const Unary& f, float* y, int64_t rows, int64_t columns, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(apply_float)(f, y, y, columns, rows, stride);
}

void apply_to_rows(const Unary& f, double* y, int64_t rows, int64_t columns, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(apply_double)(f, y, y, columns, rows, stride);
}

}  // namespace lockstep::simd
#endif
