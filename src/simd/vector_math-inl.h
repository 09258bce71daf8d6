// Elementary functions on Highway vectors of float or double, for use inside other kernels:
//
//   #include <hwy/foreach_target.h>
//   #include "simd/vector_math-inl.h"
//   ... in lockstep::simd::HWY_NAMESPACE: vec::exp(d, x)
//
// Unless its comment says otherwise, a function is within a few ulp over its whole range, with or without a fused
// multiply-add, and treats NaN, infinities, subnormals and signed zeros as <cmath> does. tools/fit_polynomials.py
// prints the coefficients.

// Highway includes this file once per target.
#if defined(LOCKSTEP_SIMD_VECTOR_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_SIMD_VECTOR_MATH_INL_H
#undef LOCKSTEP_SIMD_VECTOR_MATH_INL_H
#else
#define LOCKSTEP_SIMD_VECTOR_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE::vec {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
using V = hn::Vec<D>;
template <class D>
using Limits = std::numeric_limits<hn::TFromD<D>>;
template <class D>
inline constexpr bool kSingle = sizeof(hn::TFromD<D>) == 4;
template <class D>
inline constexpr int kMantissaBits = Limits<D>::digits - 1;

template <class D>
HWY_INLINE V<D> constant(D d, double value) {
  return hn::Set(d, static_cast<hn::TFromD<D>>(value));
}

// The first `count` elements, fewer than a vector holds, followed by zeros.
template <class D>
HWY_INLINE V<D> load_partial(D d, const hn::TFromD<D>* from, int64_t count) {
#if HWY_TARGET <= HWY_AVX3
  return hn::MaskedLoad(hn::FirstN(d, count), d, from);
#else
  HWY_ALIGN hn::TFromD<D> lanes[hn::MaxLanes(D())] = {};
  for (size_t i = 0; i < hn::MaxLanes(d); ++i) {
    if (static_cast<int64_t>(i) < count) lanes[i] = from[i];
  }
  return hn::Load(d, lanes);
#endif
}

template <class D>
HWY_INLINE void store_partial(V<D> v, D d, hn::TFromD<D>* to, int64_t count) {
#if HWY_TARGET <= HWY_AVX3
  hn::BlendedStore(v, hn::FirstN(d, count), d, to);
#else
  HWY_ALIGN hn::TFromD<D> lanes[hn::MaxLanes(D())];
  hn::Store(v, d, lanes);
  for (size_t i = 0; i < hn::MaxLanes(d); ++i) {
    if (static_cast<int64_t>(i) < count) to[i] = lanes[i];
  }
#endif
}

// Max and Min that keep a NaN in x. Highway leaves that to the target, and x86 returns the second operand.
template <class Vector>
HWY_INLINE Vector at_least(Vector x, Vector low) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3
  return hn::Max(low, x);
#else
  return hn::IfThenElse(x < low, low, x);
#endif
}

template <class Vector>
HWY_INLINE Vector at_most(Vector x, Vector high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3
  return hn::Min(high, x);
#else
  return hn::IfThenElse(high < x, high, x);
#endif
}

template <class Vector>
HWY_INLINE Vector clamp(Vector x, Vector low, Vector high) {
  return at_most(at_least(x, low), high);
}

// c[0] + c[1] x + ... A long one goes as its even and odd halves, whose two chains hide each other's latency.
template <class D, int N>
HWY_INLINE V<D> polynomial(D d, V<D> x, const double (&c)[N]) {
  if constexpr (N <= 7) {
    V<D> sum = constant(d, c[N - 1]);
#pragma GCC unroll 8
    for (int i = N - 2; i >= 0; --i) sum = hn::MulAdd(sum, x, constant(d, c[i]));
    return sum;
  } else {
    const V<D> square = x * x;
    V<D> halves[2] = {constant(d, c[(N - 1) & ~1]), constant(d, c[(N - 2) | 1])};
#pragma GCC unroll 32
    for (int i = N - 3; i >= 1; --i) halves[i & 1] = hn::MulAdd(halves[i & 1], square, constant(d, c[i]));
    // The constant term comes last, so that only one rounding is of the result's size.
    return hn::MulAdd(hn::MulAdd(halves[0], x, halves[1]), x, constant(d, c[0]));
  }
}

namespace detail {

// Adding this rounds to an integer n, and leaves n plus the exponent's bias in the sum's low bits.
template <class D>
HWY_INLINE V<D> rounder(D d) {
  return constant(d, kSingle<D> ? 0x1.8p23 + 127 : 0x1.8p52 + 1023);
}

// 2^n from n + rounder(), for the exponent of a normal number. The exponent below those gives 0.
template <class D>
HWY_INLINE V<D> power_of_two(D d, V<D> biased) {
  return hn::BitCast(d, hn::ShiftLeft<kMantissaBits<D>>(hn::BitCast(hn::RebindToUnsigned<D>(), biased)));
}

// ln 2 in two parts. The first is short enough for its product with any exponent to be exact.
template <class D>
inline constexpr double kLn2High = kSingle<D> ? 0.693145751953125 : 0.6931471805601177;
template <class D>
inline constexpr double kLn2Low = kSingle<D> ? 1.4286068203094173e-06 : -1.7239444525614835e-13;

// Writes x as n ln 2 + r with |r| <= ln 2 / 2. Returns r, and sets `biased` to n + rounder().
template <class D>
HWY_INLINE V<D> reduce_by_ln2(D d, V<D> x, V<D>& biased) {
  biased = hn::MulAdd(x, constant(d, std::numbers::log2e), rounder(d));
  const V<D> n = biased - rounder(d);
  return hn::NegMulAdd(n, constant(d, kLn2Low<D>), hn::NegMulAdd(n, constant(d, kLn2High<D>), x));
}

// (e^r - 1 - r) / r^2 for a reduced r.
template <class D>
HWY_INLINE V<D> exp_remainder(D d, V<D> r) {
  if constexpr (kSingle<D>) {
    return polynomial(d, r, {0.500000006, 0.166665427, 0.041666282, 0.00836662422, 0.00139464484});
  } else {
    return polynomial(d, r,
                      {0.5, 0.16666666666666677, 0.041666666666666699, 0.0083333333333215596, 0.0013888888888866817,
                       0.00019841269886318103, 2.4801587360594405e-05, 2.7557244006162009e-06, 2.755724272689312e-07,
                       2.5109110995584873e-08, 2.0924453851118151e-09});
  }
}

template <class D>
HWY_INLINE V<D> reduced_exp(D d, V<D> r) {
  const V<D> one = constant(d, 1);
  return hn::MulAdd(hn::MulAdd(exp_remainder(d, r), r, one), r, one);
}

// x * 2^n in two steps, for an n that may overflow or underflow.
template <class D>
HWY_INLINE V<D> scale_widely(D d, V<D> x, V<D> biased) {
  const V<D> half = hn::MulAdd(biased - rounder(d), constant(d, 0.5), rounder(d));
  return x * power_of_two(d, half) * power_of_two(d, biased - (half - rounder(d)));
}

// Up to here e^x and e^-x are both normal.
template <class D>
inline constexpr double kExpNormal = kSingle<D> ? 87 : 708;
// Past here they are infinite and 0.
template <class D>
inline constexpr double kExpLimit = kSingle<D> ? 105 : 746;

// e^x - 1, where |x| <= kExpNormal.
template <class D>
HWY_INLINE V<D> bounded_expm1(D d, V<D> x) {
  V<D> biased;
  const V<D> r = reduce_by_ln2(d, x, biased);
  const V<D> scale = power_of_two(d, biased);
  return hn::MulAdd(hn::MulAdd(exp_remainder(d, r), r * r, r), scale, scale - constant(d, 1));
}

// log(x * 2^-shift) for a positive, normal x.
template <class D>
HWY_INLINE V<D> normal_log(D d, V<D> x, V<D> shift) {
  const hn::RebindToUnsigned<D> du;
  const V<D> one = constant(d, 1);
  // x = 2^n (1 + f), with 1 + f between the square roots of 1/2 and 2.
  const auto offset = hn::BitCast(du, one) - hn::BitCast(du, constant(d, std::numbers::sqrt2 / 2));
  const auto exponent = hn::ShiftRight<kMantissaBits<D>>(hn::BitCast(du, x) + offset);
  const V<D> f =
      hn::BitCast(d, hn::BitCast(du, x) - hn::ShiftLeft<kMantissaBits<D>>(exponent) + hn::BitCast(du, one)) - one;
  const V<D> biased = hn::BitCast(d, exponent | hn::BitCast(du, constant(d, kSingle<D> ? 0x1.8p23 : 0x1.8p52)));
  const V<D> n = biased - rounder(d) - shift;

  // log(1 + f) = 2 atanh(s) = 2s + s * series, and 2s = f - s * f keeps the rounding of s out of the leading term.
  const V<D> s = f / (f + constant(d, 2));
  const V<D> z = s * s;
  V<D> series;
  if constexpr (kSingle<D>) {
    series = polynomial(d, z, {0.666667765, 0.399775334, 0.298719405});
  } else {
    series = polynomial(d, z,
                        {0.6666666666666734, 0.39999999999414149, 0.28571428742505356, 0.22222198560884593,
                         0.18183564981667139, 0.15314033295316368, 0.14796127593085026});
  }
  const V<D> small = hn::MulAdd(s, hn::MulSub(z, series, f), n * constant(d, kLn2Low<D>));
  return hn::MulAdd(n, constant(d, kLn2High<D>), f + small);
}

// The probability that a standard normal variable exceeds a >= 0. For float the error is absolute, and under u / (1 +
// a).
template <class D>
HWY_INLINE V<D> normal_tail(D d, V<D> a) {
  if constexpr (kSingle<D>) {
    const V<D> end = constant(d, 6);
    const V<D> log2 = polynomial(d, at_most(a, end),
                                 {-1, -1.15110521, -0.459212138, -0.0524699997, 0.00699684938, -5.24692156e-05,
                                  -0.000244594322, 6.16380339e-05, -7.20395879e-06, 3.43387229e-07});
    const V<D> biased = log2 + rounder(d);
    const V<D> power = polynomial(d, log2 - (biased - rounder(d)),
                                  {1, 0.693147215, 0.240222345, 0.0555030859, 0.00967188056, 0.00134071742});
    return hn::IfThenZeroElse(a > end, power * power_of_two(d, biased));
  } else {
    // Without its factor e^(-a^2 / 2) / (a + 5), the tail is smooth in (a - 5) / (a + 5) all the way to infinity.
    a = at_most(a, constant(d, 40));
    const V<D> inverse = constant(d, 1) / (a + constant(d, 5));
    const V<D> smooth =
        polynomial(d, (a - constant(d, 5)) * inverse,
                   {0.76919304975006297,    -0.66538250289005652,   0.49530561596997708,     -0.31353315667131981,
                    0.16502036617035645,    -0.069118638705835192,  0.020795066800360886,    -0.0029933767771973827,
                    -0.0007978694029678559, 0.000544899116237027,   -5.9375700369932907e-05, -4.9763051698763961e-05,
                    1.6681096390293179e-05, 3.9815884478903759e-06, -2.7689239467139151e-06, -3.3786854078400347e-07,
                    4.3247486638527424e-07, 4.3678380669523533e-08, -6.5133801748643703e-08, -1.0192459457481117e-08,
                    7.1133417798086912e-09, 1.9883119421670499e-09});
    // Rounding a^2 would cost a^2 / 2 ulp. The square of a's leading 26 bits is exact, and the rest is tiny.
    const V<D> leading = hn::And(a, hn::BitCast(d, hn::Set(hn::RebindToUnsigned<D>(), ~uint64_t{0} << 27)));
    const V<D> minus_half = constant(d, -0.5);
    V<D> biased;
    const V<D> r = reduce_by_ln2(d, leading * leading * minus_half, biased);
    const V<D> gauss = reduced_exp(d, hn::MulAdd((a - leading) * minus_half, a + leading, r));
    return scale_widely(d, gauss * (smooth * inverse), biased);
  }
}

// sin(x + pi / 2) if kCosine, and otherwise sin(x).
template <bool kCosine, class D>
HWY_INLINE V<D> sine(D d, V<D> x) {
  // Up to the limit, a multiple of 1/2 times any of pi's first three parts is exact.
  constexpr double kLimit = kSingle<D> ? 6000 : 3e6;
  constexpr double kPi[2][4] = {
      {3.1415926534682512, 1.2154201012607932e-10, 4.044532497422333e-21, 1.69568553207378e-31},
      {3.1416015625, -8.907169103622437e-06, -1.7412276065442711e-09, 1.2446744343793227e-13}};
  const V<D> shift = constant(d, kCosine ? 0.5 : 0);
  const V<D> biased = hn::MulAdd(x, constant(d, std::numbers::inv_pi), shift) + rounder(d);
  const V<D> turns = biased - rounder(d) - shift;
  V<D> r = x;
  for (const double part : kPi[kSingle<D>]) r = hn::NegMulAdd(turns, constant(d, part), r);

  const V<D> z = r * r;
  V<D> series;
  if constexpr (kSingle<D>) {
    series = polynomial(d, z, {-0.166666666, 0.00833333132, -0.000198408933, 2.75265724e-06, -2.39083699e-08});
  } else {
    series =
        polynomial(d, z,
                   {-0.16666666666666666, 0.0083333333333332118, -0.00019841269841214991, 2.7557319212079125e-06,
                    -2.5052106955129299e-08, 1.6058943665660521e-10, -7.6430902913649542e-13, 2.7221742242807421e-15});
  }
  // The bias is odd, so the lowest bit is set after an even number of half turns.
  const auto even = hn::ShiftLeft<8 * sizeof(hn::TFromD<D>) - 1>(hn::BitCast(hn::RebindToUnsigned<D>(), biased));
  V<D> y = hn::Neg(hn::Xor(hn::MulAdd(z * series, r, r), hn::BitCast(d, even)));
  if constexpr (!kCosine) y = hn::IfThenElse(x == hn::Zero(d), x, y);
  if (HWY_LIKELY(hn::AllFalse(d, hn::Abs(x) > constant(d, kLimit)))) return y;

  HWY_ALIGN hn::TFromD<D> in[hn::MaxLanes(D())];
  HWY_ALIGN hn::TFromD<D> out[hn::MaxLanes(D())];
  hn::Store(x, d, in);
  hn::Store(y, d, out);
  for (size_t i = 0; i < hn::Lanes(d); ++i) {
    if (std::fabs(in[i]) > kLimit) out[i] = kCosine ? std::cos(in[i]) : std::sin(in[i]);
  }
  return hn::Load(d, out);
}

}  // namespace detail

template <class D>
HWY_INLINE V<D> exp(D d, V<D> x) {
  V<D> biased;
  if (HWY_LIKELY(hn::AllFalse(d, hn::Abs(x) > constant(d, detail::kExpNormal<D>)))) {
    const V<D> r = detail::reduce_by_ln2(d, x, biased);
    return detail::reduced_exp(d, r) * detail::power_of_two(d, biased);
  }
  const V<D> limit = constant(d, detail::kExpLimit<D>);
  const V<D> r = detail::reduce_by_ln2(d, clamp(x, hn::Neg(limit), limit), biased);
  return detail::scale_widely(d, detail::reduced_exp(d, r), biased);
}

// e^x for x <= 0 or NaN, with no branch, as a softmax needs it. A result below the smallest normal number may be 0.
template <class D>
HWY_INLINE V<D> exp_nonpositive(D d, V<D> x) {
  V<D> biased;
  const V<D> r = detail::reduce_by_ln2(d, at_least(x, constant(d, kSingle<D> ? -88 : -709)), biased);
  return detail::reduced_exp(d, r) * detail::power_of_two(d, biased);
}

template <class D>
HWY_INLINE V<D> expm1(D d, V<D> x) {
  const V<D> limit = constant(d, detail::kExpNormal<D>);
  const V<D> y = hn::CopySign(detail::bounded_expm1(d, clamp(x, constant(d, -40), limit)), x);
  if (HWY_LIKELY(hn::AllFalse(d, x > limit))) return y;
  return hn::IfThenElse(x > limit, exp(d, x), y);
}

template <class D>
HWY_INLINE V<D> log(D d, V<D> x) {
  const V<D> zero = hn::Zero(d);
  const V<D> infinity = hn::Set(d, Limits<D>::infinity());
  const auto normal = x >= hn::Set(d, Limits<D>::min());
  if (HWY_LIKELY(hn::AllTrue(d, hn::And(normal, x < infinity)))) return detail::normal_log(d, x, zero);

  V<D> y = detail::normal_log(d, hn::IfThenElse(normal, x, x * constant(d, 0x1p54)),
                              hn::IfThenZeroElse(normal, constant(d, 54)));
  y = hn::IfThenElse(x < infinity, y, x);
  y = hn::IfThenElse(x == zero, hn::Neg(infinity), y);
  return hn::IfThenElse(x < zero, hn::Set(d, Limits<D>::quiet_NaN()), y);
}

template <class D>
HWY_INLINE V<D> log1p(D d, V<D> x) {
  const V<D> one = constant(d, 1);
  const V<D> sum = x + one;
  const V<D> y = log(d, sum);
  // What the sum lost, times the logarithm's slope.
  const V<D> corrected = hn::IfThenElse(hn::IsFinite(y), y + (x - (sum - one)) / sum, y);
  return hn::IfThenElse(sum == one, x, corrected);
}

template <class D>
HWY_INLINE V<D> sin(D d, V<D> x) {
  return detail::sine<false>(d, x);
}

template <class D>
HWY_INLINE V<D> cos(D d, V<D> x) {
  return detail::sine<true>(d, x);
}

template <class D>
HWY_INLINE V<D> tanh(D d, V<D> x) {
  const V<D> size = at_most(hn::Abs(x), constant(d, 20));
  const V<D> e = detail::bounded_expm1(d, size + size);
  return hn::CopySign(e / (e + constant(d, 2)), x);
}

template <class D>
HWY_INLINE V<D> sigmoid(D d, V<D> x) {
  const V<D> one = constant(d, 1);
  const V<D> e = exp(d, hn::Or(x, hn::SignBit(d)));
  return hn::IfThenElse(x < hn::Zero(d), e, one) / (e + one);
}

template <class D>
HWY_INLINE V<D> erf(D d, V<D> x) {
  const V<D> one = constant(d, 1);
  const V<D> size = hn::Abs(x);
  V<D> series;
  if constexpr (kSingle<D>) {
    series = polynomial(
        d, x * x,
        {0.128379166, -0.376126271, 0.112836001, -0.0268544432, 0.00518953261, -0.000802081694, 7.8890382e-05});
  } else {
    series = polynomial(
        d, x * x,
        {0.12837916709551259, -0.37612638903183748, 0.11283791670954883, -0.026866170645077705, 0.0052239776248267453,
         -0.00085483269813282762, 0.00012055331129422142, -1.4925595688029887e-05, 1.6461007144303728e-06,
         -1.6350382285292623e-07, 1.4660236409700395e-08, -1.1374604608535955e-09, 5.9601010504228281e-11});
  }
  const V<D> tail = detail::normal_tail(d, size * constant(d, std::numbers::sqrt2));
  const V<D> far = hn::CopySignToAbs(hn::NegMulAdd(tail, constant(d, 2), one), x);
  return hn::IfThenElse(size < one, hn::MulAdd(series, x, x), far);
}

// For float, the error below 0 is absolute, and under u.
template <class D>
HWY_INLINE V<D> gelu(D d, V<D> x) {
  const V<D> tail = detail::normal_tail(d, hn::Abs(x));
  return x * hn::IfThenElse(x < hn::Zero(d), tail, constant(d, 1) - tail);
}

// (1 + tanh(t)) / 2 is sigmoid(2t), which does not cancel. Far below 0 the rounding of t costs about |t| ulp.
template <class D>
HWY_INLINE V<D> gelu_tanh(D d, V<D> x) {
  constexpr double kScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * sigmoid(d, x * hn::MulAdd(x * x, constant(d, kScale * 0.044715), constant(d, kScale)));
}

template <class D>
HWY_INLINE V<D> relu(D d, V<D> x) {
  return at_least(x, hn::Zero(d));
}

template <class D>
HWY_INLINE V<D> softplus(D d, V<D> x) {
  return relu(d, x) + log1p(d, exp(d, hn::Or(x, hn::SignBit(d))));
}

// With e = e^x, tanh(log(1 + e)) is e (e + 2) / (e (e + 2) + 2).
template <class D>
HWY_INLINE V<D> mish(D d, V<D> x) {
  const V<D> two = constant(d, 2);
  const V<D> e = exp(d, at_most(x, constant(d, 20)));
  const V<D> product = e * (e + two);
  return x * (product / (product + two));
}

}  // namespace lockstep::simd::HWY_NAMESPACE::vec
HWY_AFTER_NAMESPACE();

#endif
