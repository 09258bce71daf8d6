#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

TEST(RandomUniform, Cases) {
  expect_cases("RandomUniform", 22,
               {
                   {"many", "shape=[100, 100], low=-2.0, high=5.0", {}, {"float32[100,100]"}},
                   {"coarse", "shape=[10000], dtype=16, low=100.0, high=101.0", {}, {"bfloat16[10000]"}},
                   {"no width", "shape=[2], low=3.0, high=3.0", {}, {"float32[2] 3"}},
                   {"integers", "shape=[2], dtype=6", {}, {}, "does not take int32"},
               });
  EXPECT_EQ(verdict_on("RandomUniform", 22, {"a few of anything", "shape=[2]", {}, {"float32[2] 0.5"}}), "ok");
  EXPECT_EQ(verdict_on("RandomUniform", 22, {"stuck", "shape=[200]", {}, {"float32[200] 0.5"}}), "wrong");
  EXPECT_EQ(verdict_on("RandomUniform", 22, {"out of range", "shape=[1]", {}, {"float32[1] 1.001"}}), "wrong");
  expect_cases("RandomUniformLike", 22,
               {
                   {"from strings", "dtype=11", {"string[3,0]"}, {"float64[3,0]"}},
               });
}

TEST(RandomNormal, Cases) {
  expect_cases("RandomNormal", 22,
               {
                   {"many", "shape=[10000], mean=3.0, scale=0.1", {}, {"float32[10000]"}},
               });
  EXPECT_EQ(verdict_on("RandomNormal", 22, {"another generator", "shape=[10000]", {}, {"float32[10000] random"}}),
            "ok");
  EXPECT_EQ(verdict_on("RandomNormal", 22, {"too narrow", "shape=[10000], scale=1.3", {}, {"float32[10000] random"}}),
            "wrong");
  EXPECT_EQ(verdict_on("RandomNormal", 22, {"shifted", "shape=[10000], mean=0.2", {}, {"float32[10000] random"}}),
            "wrong");
  EXPECT_EQ(verdict_on("RandomNormal", 22, {"too far out", "shape=[1]", {}, {"float32[1] 8"}}), "wrong");
  expect_cases("RandomNormalLike", 22,
               {
                   {"the input's type", "", {"float16[5000]"}, {"float16[5000]"}},
               });
}

TEST(Bernoulli, Cases) {
  expect_cases("Bernoulli", 22,
               {
                   {"many", "dtype=9", {"float32[10000] 0.2"}, {"bool[10000]"}},
                   {"certain", "", {"float64[2] 0 1"}, {"float64[2] 0 1"}},
               });
  EXPECT_EQ(verdict_on("Bernoulli", 22, {"inverted", "", {"float32[100] 0.1"}, {"float32[100] 1"}}), "wrong");
  EXPECT_EQ(verdict_on("Bernoulli", 22, {"not binary", "", {"float32[1] 0.5"}, {"float32[1] 0.5"}}), "wrong");
}

TEST(Multinomial, Cases) {
  expect_cases("Multinomial", 22,
               {
                   {"many", "sample_size=3000", {"float32[3,7] random"}, {"int32[3,3000]"}},
                   {"certain", "sample_size=2, dtype=7", {"float32[1,3] -inf 1000 -inf"}, {"int64[1,2] 1"}},
                   {"no classes", "", {"float32[1,0]"}, {}, "gives no probabilities"},
               });
  EXPECT_EQ(verdict_on("Multinomial", 22, {"impossible", "", {"float32[1,2] -inf 0"}, {"int32[1,1] 0"}}), "wrong");
  EXPECT_EQ(verdict_on("Multinomial", 22,
                       {"always the likeliest", "sample_size=1000", {"float32[1,2] 0 1"}, {"int32[1,1000] 1"}}),
            "wrong");
  EXPECT_EQ(verdict_on("Multinomial", 22, {"no such class", "", {"float32[1,2] 0 0"}, {"int32[1,1] 2"}}), "wrong");
}

TEST(Dropout, Cases) {
  expect_cases(
      "Dropout", 22,
      {
          {"inference", "", {"float32[2] 1 2", "float32[] 0.5"}, {"float32[2] 1 2", "bool[2] true"}},
          {"training is off", "", {"float32[2] 1 2", "float32[] 7", "bool[] false"}, {"float32[2] 1 2"}},
          {"ratio 0", "", {"float32[2] 1 2", "float32[] 0", "bool[] true"}, {"float32[2] 1 2", "bool[2] true"}},
          {"training",
           "",
           {"float16[10000] random", "float32[] 0.3", "bool[] true"},
           {"float16[10000]", "bool[10000]"}},
          {"ratio 1", "", {"float32[2]", "float32[] 1", "bool[] true"}, {}, "out of the range [0, 1)"},
      });
  EXPECT_EQ(verdict_on("Dropout", 22, {"one dropped", "", {"float32[2] 1 2", "", "bool[] true"}, {"float32[2] 0 4"}}),
            "ok");
  EXPECT_EQ(verdict_on("Dropout", 22, {"not scaled", "", {"float32[2] 1 2", "", "bool[] true"}, {"float32[2] 0 2"}}),
            "wrong");
  EXPECT_EQ(verdict_on("Dropout", 22, {"none dropped", "", {"float32[200] 1", "", "bool[] true"}, {"float32[200] 2"}}),
            "wrong");
  expect_cases("Dropout", 7,
               {
                   {"the mask has the input's type", "", {"float32[1] 3"}, {"float32[1] 3", "float32[1] 1"}},
               });
  EXPECT_EQ(verdict_on("Dropout", 7, {"an unfilled mask", "", {"float32[1] 3"}, {"float32[1] 3", "float32[1] 0"}}),
            "unspecified");
  expect_cases("Dropout", 6,
               {
                   {"testing", "is_test=1", {"float32[2] 1 2"}, {"float32[2] 1 2"}},
                   {"training", "ratio=0.25", {"float32[1000] 3"}, {"float32[1000]"}},
               });
}

}  // namespace
}  // namespace lockstep::testing
