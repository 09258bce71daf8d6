#include <gtest/gtest.h>

#include <atomic>
#include <cmath>

#include "core/limits.h"
#include "core/random.h"
#include "core/threads.h"
#include "core/value.h"

namespace lockstep {
namespace {

constexpr DType kNarrowFloats[] = {DType::Float16,    DType::BFloat16,       DType::Float8E4M3FN, DType::Float8E4M3FNUZ,
                                   DType::Float8E5M2, DType::Float8E5M2FNUZ, DType::Float8E8M0,   DType::Float6E2M3,
                                   DType::Float6E3M2, DType::Float4E2M1};

TEST(DType, EveryNarrowFloatSurvivesARoundTrip) {
  for (const DType type : kNarrowFloats) {
    for (int bits = 0; bits < 1 << info(type).bits; ++bits) {
      const double value = decode_float(type, bits);
      if (!std::isnan(value)) {
        ASSERT_EQ(encode_float(type, value), bits) << name(type);
      }
    }
  }
}

TEST(DType, RangesAndTies) {
  EXPECT_EQ(highest(DType::Float16), 65504);
  EXPECT_EQ(highest(DType::Float8E4M3FN), 448);
  EXPECT_EQ(highest(DType::Float8E4M3FNUZ), 240);
  EXPECT_EQ(highest(DType::Float6E3M2), 28);
  EXPECT_EQ(lowest(DType::Int4), -8);
  EXPECT_EQ(round_to(DType::Float16, 2049), 2048);
  EXPECT_EQ(round_to(DType::Float16, 2051), 2052);
  EXPECT_EQ(round_to(DType::Float16, 65520), INFINITY);
  EXPECT_TRUE(std::isnan(round_to(DType::Float8E4M3FN, 500)));
  EXPECT_EQ(round_to(DType::Float4E2M1, -100), -6);
}

TEST(Convert, FastFloat16AgreesWithTheGeneralFormat) {
  Random random(1);
  Tensor x(DType::Float32, {100000});
  for (float& v : x.span<float>()) v = static_cast<float>(random.normal() * std::exp2(random.uniform(-28, 18)));
  const Tensor back = x.stored_as(DType::Float16).as<float>();
  for (int64_t i = 0; i < x.size(); ++i) ASSERT_EQ(back.data<float>()[i], round_to(DType::Float16, x.data<float>()[i]));
}

TEST(Convert, Float64RoundsToFloat16Once) {
  const Tensor x = Tensor::of<double>({4}, {2049 + 1e-9, 2049, 2051 - 1e-9, -1e300});
  EXPECT_TRUE(
      identical(x.stored_as(DType::Float16).as<double>(), Tensor::of<double>({4}, {2050, 2048, 2050, -INFINITY})));
}

TEST(Convert, IntegersWrapAndNeverPassThroughFloats) {
  const int64_t large = (int64_t{1} << 53) + 1;
  EXPECT_EQ(Tensor::scalar(large).item<uint64_t>(), large);
  EXPECT_EQ(Tensor::scalar<int64_t>(9).stored_as(DType::Int4).item<int64_t>(), -7);
  EXPECT_EQ(Tensor::scalar(-2.9).item<int32_t>(), -2);
  EXPECT_EQ(Tensor::scalar(1e30).item<int64_t>(), INT64_MAX);
}

TEST(Tensor, ViewsShareAndShapesAreChecked) {
  const Tensor x = Tensor::of<float>({2, 2}, {1, 2, 3, 4});
  EXPECT_TRUE(x.unique());
  const Tensor row = x.view(2, {2});
  EXPECT_FALSE(x.unique());
  EXPECT_EQ(row.data<float>()[1], 4);
  EXPECT_THROW(x.reshaped({3}), Error);
  EXPECT_THROW(x.data<double>(), Error);
  EXPECT_THROW(Tensor(DType::Float32, {-1}), Error);
  EXPECT_THROW(Tensor(DType::Float32, {int64_t{1} << 40, int64_t{1} << 40}), Error);
  EXPECT_THROW(Tensor(DType::Float32, {int64_t{1} << 50}), LimitError);
}

TEST(Tensor, AWidenedTensorRemembersItsType) {
  const Tensor wide = Tensor::scalar(0.1).declared_as(DType::Float32);
  EXPECT_EQ(describe(wide), "float32[]");
  EXPECT_EQ(wide.narrowed().item<double>(), 0.1F);
}

TEST(Dims, GrowsPastItsLocalStorage) {
  Dims dims;
  for (int64_t i = 0; i < 9; ++i) dims.insert(0, i);
  Dims copy = dims;
  copy.erase(1);
  EXPECT_EQ(to_string(copy), "[8,6,5,4,3,2,1,0]");
  EXPECT_EQ(broadcast_shapes({3, 1}, {2, 1, 0}), (Shape{2, 3, 0}));
}

TEST(Threads, CoverTheRangeOnceAndPassOnErrors) {
  const ThreadScope scope(3);
  std::atomic<int64_t> total = 0;
  parallel_for(1000, 7, [&](int64_t begin, int64_t end) { total += begin % 7 == 0 ? end - begin : 0; });
  EXPECT_EQ(total, 1000);
  EXPECT_THROW(parallel_for(1000, 1, [](int64_t, int64_t) { fail("no"); }), Error);
}

}  // namespace
}  // namespace lockstep
