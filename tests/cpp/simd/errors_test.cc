#include "simd/errors.h"

#include <cmath>
#include <limits>

#include "simd/product_checks.h"

namespace lockstep::testing {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

TEST(Errors, NoiseMatchesAPlainLoop) {
  Random random(1);
  constexpr int64_t kCount = 37;
  const std::vector<float> normal = normal_floats(random, kCount);
  const std::vector<float> sizes = normal_floats(random, kCount);
  std::vector<double> values(kCount);
  for (double& value : values) value = random.normal();
  values[2] = values[36] = 0;
  values[5] = 0.25;
  values[9] = values[35] = kInf;
  for (const bool keeps_sign : {false, true}) {
    for (const bool spares : {false, true}) {
      const simd::NoiseShape shape{0.5, 1, 2, keeps_sign, spares};
      std::vector<double> expected = values;
      for (int64_t i = 0; i < kCount; ++i) {
        const double y = values[i];
        const double moved = y + (0.5 * std::max(std::fabs(y), 1.0) + 2.0 * sizes[i]) * normal[i];
        if (!std::isfinite(moved) || (keeps_sign && y == 0) || (spares && static_cast<float>(y) == y)) continue;
        expected[i] = keeps_sign && moved * y < 0 ? 0 : moved;
      }
      expect_on_every_target(expected, [&] {
        std::vector<double> noisy = values;
        simd::add_noise(noisy.data(), kCount, normal.data(), sizes.data(), shape);
        return noisy;
      });
    }
  }
}

TEST(Errors, ScreenStopsAtWhateverIsNotPlainlyInside) {
  const struct {
    double got, right, limit;
    bool inside;
  } cases[] = {{1, 1, 0, true},     {2, 1, 2, true},     {2, 1, 1.9, false},
               {kNaN, 1, 9, false}, {1, kNaN, 9, false}, {kInf, kInf, 9, false},
               {2, 1, kInf, false}, {2, 1, kNaN, false}, {0, 1e-200, 1, false}};
  constexpr int64_t kCount = 19;
  for (const auto& c : cases) {
    for (const int64_t place : {0, 6, 18}) {
      std::vector<float> got(kCount, 1);
      std::vector<double> right(kCount, 1.5);
      std::vector<double> limits(kCount, 1);
      got[place] = static_cast<float>(c.got);
      right[place] = c.right;
      limits[place] = c.limit;
      expect_on_every_target(std::vector{c.inside ? kCount : place}, [&] {
        return std::vector{simd::count_inside(got.data(), right.data(), limits.data(), kCount, 0.5)};
      });
    }
  }
}

TEST(Errors, MagnitudePassesOverWhatIsNotFinite) {
  for (const double odd : {-7.0, -kInf, kNaN}) {
    for (const int64_t place : {1, 34}) {
      std::vector<double> values(35, -2);
      values[place] = odd;
      const std::vector<float> narrow(values.begin(), values.end());
      const double largest = odd == -7 ? 7 : 2;
      const double finite = odd == -7 ? 1 : 0;
      expect_on_every_target(std::vector{largest, finite, largest, finite}, [&] {
        const simd::Magnitude a = simd::magnitude(values.data(), 35);
        const simd::Magnitude b = simd::magnitude(narrow.data(), 35);
        return std::vector{a.largest, a.finite ? 1.0 : 0.0, b.largest, b.finite ? 1.0 : 0.0};
      });
    }
  }
}

}  // namespace
}  // namespace lockstep::testing
