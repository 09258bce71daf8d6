#include "simd/vector_math.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "core/random.h"

namespace lockstep::simd {
namespace {

using Real = long double;

Real sigmoid(Real x) { return 1 / (1 + std::exp(-x)); }
Real softplus(Real x) { return x > 100 ? x : std::log1p(std::exp(x)); }
Real hard_sigmoid(Real x) { return std::clamp<Real>(x / 4 + 0.5L, 0, 1); }

struct Reference {
  const char* name;
  Unary f;
  Real (*exact)(Real);
  double bound;      // In units of u * max(|y|, floor).
  double floor = 0;  // Where the error is absolute.
};

using enum Function;
const Reference kReferences[] = {
    {"identity", {Identity}, [](Real x) { return x; }, 0},
    {"abs", {Abs}, [](Real x) { return std::fabs(x); }, 0},
    {"neg", {Neg}, [](Real x) { return -x; }, 0},
    {"sign", {Sign}, [](Real x) -> Real { return std::isnan(x) ? x : (x > 0) - (x < 0); }, 0},
    {"floor", {Floor}, [](Real x) { return std::floor(x); }, 0},
    {"ceil", {Ceil}, [](Real x) { return std::ceil(x); }, 0},
    {"round", {Round}, [](Real x) { return std::nearbyint(x); }, 0},
    {"square", {Square}, [](Real x) { return x * x; }, 1},
    {"cube", {Cube}, [](Real x) { return x * x * x; }, 2},
    {"sqrt", {Sqrt}, [](Real x) { return std::sqrt(x); }, 1},
    {"half power", {HalfPower}, [](Real x) { return std::pow(x, 0.5L); }, 1},
    {"reciprocal", {Reciprocal}, [](Real x) { return 1 / x; }, 1},
    {"exp", {Exp}, [](Real x) { return std::exp(x); }, 3},
    {"expm1", {Expm1}, [](Real x) { return std::expm1(x); }, 4},
    {"log", {Log}, [](Real x) { return std::log(x); }, 3},
    {"log1p", {Log1p}, [](Real x) { return std::log1p(x); }, 3},
    {"erf", {Erf}, [](Real x) { return std::erf(x); }, 3},
    {"sin", {Sin}, [](Real x) { return std::sin(x); }, 4},
    {"cos", {Cos}, [](Real x) { return std::cos(x); }, 4},
    {"tanh", {Tanh}, [](Real x) { return std::tanh(x); }, 5},
    {"sigmoid", {Sigmoid}, sigmoid, 4},
    {"relu", {Relu}, [](Real x) { return x < 0 ? 0 : x; }, 0},
    {"clip", {Clip, -1, 6}, [](Real x) { return std::clamp<Real>(x, -1, 6); }, 0},
    {"affine", {Affine, 0.5, 3}, [](Real x) { return x / 2 + 3; }, 1},
    {"leaky relu", {LeakyRelu, 0.25}, [](Real x) { return x < 0 ? x / 4 : x; }, 1},
    {"thresholded relu", {ThresholdedRelu, 1}, [](Real x) { return x > 1 ? x : 0; }, 0},
    {"elu", {Elu, 2}, [](Real x) { return x < 0 ? 2 * std::expm1(x) : x; }, 4},
    {"selu", {Selu, 2, 0.5}, [](Real x) { return x < 0 ? std::expm1(x) : x / 2; }, 4},
    {"celu", {Celu, 0.5}, [](Real x) { return x < 0 ? std::expm1(2 * x) / 2 : x; }, 4},
    {"hard sigmoid", {HardSigmoid, 0.25, 0.5}, hard_sigmoid, 1},
    {"hard swish", {HardSwish, 0.25, 0.5}, [](Real x) { return x * hard_sigmoid(x); }, 2},
    {"swish", {Swish, 2}, [](Real x) { return x * sigmoid(2 * x); }, 5, 1e-30},
    {"softplus", {Softplus}, softplus, 4},
    {"softsign", {Softsign}, [](Real x) { return x / (1 + std::fabs(x)); }, 2},
    {"mish", {Mish}, [](Real x) { return x * std::tanh(softplus(x)); }, 6, 1e-30},
    {"gelu", {Gelu}, [](Real x) { return x * std::erfc(-x / std::sqrt(2.0L)) / 2; }, 4, 0.5},
    {"gelu tanh",
     {GeluTanh},
     [](Real x) { return x * sigmoid(std::sqrt(8 / std::acos(-1.0L)) * (x + 0.044715L * x * x * x)); },
     4,
     0.5},
};

// Special values, the neighbours of halves and of multiples of pi / 2, and random ones of every size.
template <class T>
std::vector<T> samples() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> x = {0, Limits::infinity(), Limits::quiet_NaN(), Limits::max(), Limits::min(), Limits::denorm_min()};
  for (int i = 1; i < 200; ++i) {
    for (const T edge : {static_cast<T>(i / 2.0), static_cast<T>(i * std::acos(0.0)), static_cast<T>(700 + i / 4.0)}) {
      x.insert(x.end(), {edge, std::nextafter(edge, T{0}), std::nextafter(edge, Limits::max())});
    }
  }
  Random random(1);
  for (int i = 0; i < 1000; ++i) {
    x.push_back(static_cast<T>(random.uniform(0, 2)));
    x.push_back(static_cast<T>(random.uniform(0, 12)));
    x.push_back(static_cast<T>(std::exp2(random.uniform(-30, 24))));
    x.push_back(static_cast<T>(std::exp2(random.uniform(Limits::min_exponent - 20, Limits::max_exponent - 1))));
  }
  for (size_t i = x.size(); i-- > 0;) x.push_back(-x[i]);
  return x;
}

// A subnormal result may be two of its steps off.
template <class T>
double error_of(T got, Real exact, double floor) {
  using Limits = std::numeric_limits<T>;
  const auto rounded = static_cast<T>(exact);
  if (std::isnan(rounded) || std::isnan(got)) return std::isnan(rounded) == std::isnan(got) ? 0 : HUGE_VAL;
  if (got == rounded) return std::signbit(got) == std::signbit(rounded) ? 0 : HUGE_VAL;
  const Real unit = std::max<Real>(std::fabs(exact), floor) * Limits::epsilon() / 2;
  return static_cast<double>(std::fabs(got - exact) / std::max<Real>(unit, Limits::denorm_min()));
}

template <class T>
void expect_accurate(const Reference& reference, const std::vector<T>& x) {
  std::vector<Real> exact(x.size());
  std::transform(x.begin(), x.end(), exact.begin(), reference.exact);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    std::vector<T> y(x.size());
    apply(reference.f, x.data(), y.data(), std::ssize(x));
    double worst = 0;
    T where = 0;
    for (size_t i = 0; i < x.size(); ++i) {
      const double error = error_of(y[i], exact[i], reference.floor);
      if (error > worst) worst = error, where = x[i];
    }
    EXPECT_LE(worst, reference.bound) << reference.name << " at " << where << " in " << sizeof(T) << " bytes on "
                                      << hwy::TargetName(target);
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(VectorMath, FloatIsAccurate) {
  for (const Reference& reference : kReferences) expect_accurate(reference, samples<float>());
}

TEST(VectorMath, DoubleIsAccurate) {
  if (std::numeric_limits<Real>::digits < 64) GTEST_SKIP() << "long double is too narrow to judge double";
  for (const Reference& reference : kReferences) expect_accurate(reference, samples<double>());
}

TEST(VectorMath, DoubleGeluKeepsItsDigitsFarBelowZero) {
  std::vector<double> x;
  for (double value = -0.01; value > -37; value *= 1.01) x.push_back(value);
  // The reference's own argument is rounded, which costs it up to x^2 / 2048 units.
  expect_accurate({"gelu", {Gelu}, [](Real v) { return v * std::erfc(-v / std::sqrt(2.0L)) / 2; }, 10}, x);
}

TEST(VectorMath, ResultsDoNotDependOnPositionOrNeighbours) {
  const std::vector<float> x = samples<float>();
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const Reference& reference : kReferences) {
      std::vector<float> whole(x.size());
      apply(reference.f, x.data(), whole.data(), std::ssize(x));
      std::vector<float> pieces = x;
      for (int64_t i = 0, length = 1; i < std::ssize(x); i += length, length = length % 37 + 1) {
        apply(reference.f, &pieces[i], &pieces[i], std::min(length, std::ssize(x) - i));
      }
      const auto same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
      EXPECT_TRUE(std::equal(whole.begin(), whole.end(), pieces.begin(), same)) << reference.name;
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace lockstep::simd
