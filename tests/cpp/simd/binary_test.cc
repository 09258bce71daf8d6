#include "simd/binary.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <cstring>
#include <vector>

#include "core/random.h"

namespace lockstep::simd {
namespace {

constexpr int64_t kBinaryRows = 3;
constexpr int64_t kColumns = 71;

template <class T>
std::vector<T> operand(uint64_t seed) {
  Random random(seed);
  std::vector<T> values(kBinaryRows * kColumns);
  for (T& value : values) value = static_cast<T>(random.below(7) - 3);
  if constexpr (std::is_floating_point_v<T>) values[5 + seed] = NAN, values[40] = INFINITY;
  return values;
}

template <class T>
T plain(Binary op, T a, T b) {
  switch (op) {
    case Binary::Add: return a + b;
    case Binary::Sub: return a - b;
    case Binary::Mul: return a * b;
    case Binary::Div: return std::is_integral_v<T> && b == 0 ? 0 : a / b;
    case Binary::Min: return std::isnan(b) ? b : std::min(a, b);
    case Binary::Max: return std::isnan(b) ? b : std::max(a, b);
    case Binary::PRelu: return a < 0 ? a * b : a;
    case Binary::Equal: return a == b;
    case Binary::Less: return a < b;
    default: return a <= b;
  }
}

int64_t source(int64_t element, bool repeats) { return repeats ? element / kColumns * kColumns : element; }

template <class T>
void expect_plain(Binary op, int repeating) {
  const std::vector<T> a = operand<T>(1), b = operand<T>(2);
  std::vector<T> y = a;  // In place wherever that is allowed.
  const bool compares = op >= Binary::Equal;
  const T* first = repeating == 0 || compares ? a.data() : y.data();
  binary_kernel<T>(op)(
      {kBinaryRows, kColumns, {{first, kColumns, repeating == 0}, {b.data(), kColumns, repeating == 1}}, y.data()});
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    const T got = compares ? reinterpret_cast<const uint8_t*>(y.data())[i] : y[i];
    const T expected = plain(op, a[source(i, repeating == 0)], b[source(i, repeating == 1)]);
    ASSERT_TRUE(got == expected || (std::isnan(got) && std::isnan(expected))) << static_cast<int>(op) << " at " << i;
  }
}

template <class T>
void expect_selected(int repeating) {
  const std::vector<T> a = operand<T>(1), b = operand<T>(2);
  std::vector<uint8_t> condition = operand<uint8_t>(3);
  for (uint8_t& truth : condition) truth %= 2;
  const auto repeats = [repeating](int k) { return ((repeating >> k) & 1) != 0; };
  std::vector<T> y(a.size());
  select_kernel(sizeof(T))(
      {kBinaryRows,
       kColumns,
       {{condition.data(), kColumns, repeats(0)}, {a.data(), kColumns, repeats(1)}, {b.data(), kColumns, repeats(2)}},
       y.data()});
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    ASSERT_EQ(y[i], condition[source(i, repeats(0))] != 0 ? a[source(i, repeats(1))] : b[source(i, repeats(2))]);
  }
}

TEST(Binary, MatchesAPlainLoopOnEveryTarget) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    for (int op = 0; op <= static_cast<int>(Binary::LessOrEqual); ++op) {
      for (const int repeating : {0, 1, 2}) {
        expect_plain<float>(static_cast<Binary>(op), repeating);
        expect_plain<double>(static_cast<Binary>(op), repeating);
        expect_plain<int32_t>(static_cast<Binary>(op), repeating);
      }
    }
    for (int repeating = 0; repeating < 7; ++repeating) {
      expect_selected<uint8_t>(repeating);
      expect_selected<uint16_t>(repeating);
      expect_selected<uint32_t>(repeating);
      expect_selected<uint64_t>(repeating);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace lockstep::simd
