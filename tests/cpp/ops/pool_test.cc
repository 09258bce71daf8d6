#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

constexpr const char* kRow = "float32[1,1,5] 1 2 3 4 5";

TEST(MaxPool, Cases) {
  expect_cases(
      "MaxPool", 22,
      {
          {"padding never wins",
           "kernel_shape=[2], pads=[1,1]",
           {"float32[1,1,2] -3 -inf"},
           {"float32[1,1,3] -3 -3 -inf"}},
          {"ceil", "kernel_shape=[2], strides=[2], ceil_mode=1", {kRow}, {"float32[1,1,3] 2 4 5"}},
          {"no window starts in the padding",
           "kernel_shape=[1], strides=[3], pads=[0,2], ceil_mode=1",
           {kRow},
           {"float32[1,1,2] 1 4"}},
          {"NaN", "kernel_shape=[2]", {"float32[1,1,4] 1 nan 2 3"}, {"float32[1,1,3] nan nan 3"}},
          {"bytes", "kernel_shape=[2], dilations=[2]", {"int8[1,1,4] -128 -5 -127 -7"}, {"int8[1,1,2] -127 -5"}},
          {"indices",
           "kernel_shape=[2,2]",
           {"float32[1,2,2,2] 1 9 3 4 5 6 9 8"},
           {"float32[1,2,1,1] 9 9", "int64[1,2,1,1] 1 6"}},
          {"by columns",
           "kernel_shape=[2,2], storage_order=1",
           {"float32[1,2,2,2] 1 9 3 4 5 6 9 8"},
           {"float32[1,2,1,1] 9 9", "int64[1,2,1,1] 2 5"}},
          {"a huge window",
           "kernel_shape=[2000000000], strides=[2000000000], pads=[0,1999999995]",
           {kRow},
           {"float32[1,1,1] 5"}},
          {"an empty batch", "kernel_shape=[2]", {"float32[0,1,4]"}, {"float32[0,1,3]"}},
          {"another rank", "kernel_shape=[2,2]", {kRow}, {}, "must have rank 4"},
      });
  expect_cases("GlobalMaxPool", 22, {{"planes", "", {"float16[1,2,1,2] 1 2 -3 -4"}, {"float16[1,2,1,1] 2 -3"}}});
}

TEST(MaxPool, Rule) {
  const auto verdict = [](const char* x, const char* y, const char* index) {
    return verdict_on("MaxPool", 22, {"", "kernel_shape=[3]", {x}, {y, index}});
  };
  EXPECT_EQ(verdict("float32[1,1,3] 2 1 2", "float32[1,1,1] 2", "int64[1,1,1] 2"), "unspecified");
  EXPECT_EQ(verdict("float32[1,1,3] 2 1 2", "float32[1,1,1] 2", "int64[1,1,1] 1"), "wrong");
  EXPECT_EQ(verdict("float32[1,1,3] 2 nan 3", "float32[1,1,1] 3", "int64[1,1,1] 2"), "unspecified");
}

TEST(AveragePool, Cases) {
  expect_cases(
      "AveragePool", 22,
      {
          {"without the padding", "kernel_shape=[2], strides=[2], pads=[1,0]", {kRow}, {"float32[1,1,3] 1 2.5 4.5"}},
          {"with it",
           "kernel_shape=[2], strides=[2], pads=[1,0], count_include_pad=1",
           {kRow},
           {"float32[1,1,3] 0.5 2.5 4.5"}},
          {"an overhang is no padding",
           "kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1",
           {kRow},
           {"float32[1,1,3] 1.5 3.5 5"}},
          {"padding, then an overhang",
           "kernel_shape=[4], strides=[3], pads=[0,1], ceil_mode=1, count_include_pad=1",
           {kRow},
           {"float32[1,1,2] 2.5 3"}},
          {"valid ignores ceil",
           "kernel_shape=[2], strides=[2], ceil_mode=1, auto_pad=\"VALID\"",
           {kRow},
           {"float32[1,1,2] 1.5 3.5"}},
          {"three axes",
           "kernel_shape=[2,3,2], dilations=[1,2,1], auto_pad=\"SAME_LOWER\"",
           {"float64[2,2,3,6,9] random"},
           {"float64[2,2,3,6,9]"}},
      });
  expect_cases("GlobalAveragePool", 22,
               {
                   {"a row", "", {kRow}, {"float32[1,1,1] 3"}},
                   {"large planes", "", {"float32[2,3,50,50] random"}, {"float32[2,3,1,1]"}},
                   {"an empty plane", "", {"float32[1,1,0]"}, {"float32[1,1,1] nan"}},
               });
}

TEST(AveragePool, Rule) {
  const char* ceil = "kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1";
  EXPECT_EQ(verdict_on("AveragePool", 17, {"", ceil, {kRow}, {"float32[1,1,3] 1.5 3.5 2.5"}}), "wrong");
  EXPECT_EQ(
      verdict_on("AveragePool", 22, {"", "kernel_shape=[1], pads=[1,0]", {"float32[1,1,1] 2"}, {"float32[1,1,2] 0 2"}}),
      "unspecified");
}

TEST(Pools, WindowsThatTheSpecificationLeavesOpen) {
  const char* valid = R"(kernel_shape=[2], strides=[2], ceil_mode=1, auto_pad="VALID")";
  const char* padded = "kernel_shape=[2], strides=[3], ceil_mode=1, pads=[1,1]";
  const char* negative = R"(kernel_shape=[1], strides=[5], auto_pad="SAME_UPPER")";
  const char* two = "float32[1,1,2] 1 1";
  for (const char* op : {"MaxPool", "AveragePool", "LpPool"}) {
    SCOPED_TRACE(op);
    EXPECT_EQ(verdict_on(op, 22, {"", valid, {"float32[1,1,5] 0"}, {"float32[1,1,3] 0"}}), "unspecified");
    EXPECT_EQ(verdict_on(op, 22, {"", valid, {kRow}, {"float32[1,1,3] 0"}}), "wrong");
    EXPECT_EQ(verdict_on(op, 22, {"", valid, {kRow}, {"float32[1,1,4] 0"}}), "wrong");
    EXPECT_EQ(verdict_on(op, 22, {"", valid, {kRow}, {"float32[1,1,2] 0"}}), "wrong");
    EXPECT_EQ(verdict_on(op, 19, {"", padded, {two}, {"float32[1,1,2] 1"}}), "unspecified");
    EXPECT_EQ(verdict_on(op, 22, {"", padded, {two}, {"float32[1,1,2] 1"}}), "wrong");
    EXPECT_EQ(verdict_on(op, 22, {"", negative, {kRow}, {"float32[1,1,1] 3"}}), "unspecified");
  }
}

TEST(LpPool, Cases) {
  expect_cases("LpPool", 22,
               {
                   {"euclidean", "kernel_shape=[2], pads=[0,1]", {"float32[1,1,2] 3 -4"}, {"float32[1,1,2] 5 4"}},
                   {"cubes", "kernel_shape=[3], p=3", {"float32[1,1,3] 3 -4 5"}, {"float32[1,1,1] 6"}},
                   {"p is zero", "kernel_shape=[1], p=0", {kRow}, {}, "p must be positive"},
               });
  expect_cases("GlobalLpPool", 1, {{"a fraction", "p=0.5", {"float32[1,1,2] 4 9"}, {"float32[1,1,1] 25"}}});
  EXPECT_EQ(verdict_on("GlobalLpPool", 22, {"", "", {"float32[1,1,2] 3 4"}, {"float32[1,1,1] 5.005"}}), "wrong");
}

TEST(MaxUnpool, Cases) {
  const char* x = "float32[1,1,2] 5 6";
  const char* window = "kernel_shape=[2], strides=[2]";
  expect_cases("MaxUnpool", 22,
               {
                   {"plain", window, {x, "int64[1,1,2] 1 2"}, {"float32[1,1,4] 0 5 6 0"}},
                   {"a given shape", window, {x, "int64[1,1,2] 1 4", "int64[3] 1 1 5"}, {"float32[1,1,5] 0 5 0 0 6"}},
                   {"out of range", window, {x, "int64[1,1,2] 1 4"}, {}, "out of range"},
               });
  EXPECT_EQ(verdict_on("MaxUnpool", 22, {"", window, {x, "int64[1,1,2] 1 1"}, {"float32[1,1,4] 0 5 0 0"}}),
            "unspecified");
}

TEST(Col2Im, Cases) {
  expect_cases("Col2Im", 18,
               {
                   {"overlaps add",
                    "",
                    {"float32[1,2,2] 1 2 10 20", "int64[2] 1 3", "int64[2] 1 2"},
                    {"float32[1,1,1,3] 1 12 20"}},
                   {"integers, padded",
                    "pads=[1,0]",
                    {"int64[1,2,2] 1 9007199254740993 10 20", "int64[1] 2", "int64[1] 2"},
                    {"int64[1,1,2] 9007199254741003 20"}},
                   {"dilated, in two channels",
                    "dilations=[2]",
                    {"float32[1,4,1] 1 2 3 4", "int64[1] 3", "int64[1] 2"},
                    {"float32[1,2,3] 1 0 2 3 0 4"}},
                   {"too few blocks", "", {"float32[1,2,1] 0", "int64[2] 1 3", "int64[2] 1 2"}, {}, "does not hold"},
               });
}

}  // namespace
}  // namespace lockstep::testing
