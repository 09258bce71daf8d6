#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

constexpr const char* kRow = "float32[1,1,4] 1 2 3 4";
constexpr const char* kPair = "float32[1,1,2] 1 10";

TEST(Conv, Cases) {
  expect_cases(
      "Conv", 22,
      {
          {"plain", "", {kRow, kPair, "float32[1] 100"}, {"float32[1,1,3] 121 132 143"}},
          {"same upper", "auto_pad=\"SAME_UPPER\"", {kRow, kPair}, {"float32[1,1,4] 21 32 43 4"}},
          {"same lower", "auto_pad=\"SAME_LOWER\"", {kRow, kPair}, {"float32[1,1,4] 10 21 32 43"}},
          {"same, with a stride past the kernel",
           "auto_pad=\"SAME_UPPER\", strides=[4]",
           {kRow, kPair},
           {"float32[1,1,1] 21"}},
          {"dilated and strided", "dilations=[2], strides=[2], pads=[1,1]", {kRow, kPair}, {"float32[1,1,2] 20 42"}},
          {"groups", "group=2", {"float64[1,2,1] 1 2", "float64[4,1,1] 1 2 3 4"}, {"float64[1,4,1] 1 2 6 8"}},
          {"three axes",
           "pads=[1,0,1,0,1,1]",
           {"float16[2,3,4,4,4] random", "float16[7,3,2,3,2] random"},
           {"float16[2,7,4,3,5]"}},
          {"no channels", "", {"float32[1,0,3]", "float32[1,0,2]", "float32[1] 5"}, {"float32[1,1,2] 5"}},
          {"only padding", "pads=[1,1]", {"float32[1,1,0]", kPair}, {"float32[1,1,1] 0"}},
          {"an empty batch", "", {"float32[0,1,4]", kPair}, {"float32[0,1,3]"}},
          {"channels differ", "", {"float32[1,2,4] 0", kPair}, {}, "has 2 channels"},
          {"no groups", "group=0", {kRow, kPair}, {}, "0 groups"},
          {"a stride of zero", "strides=[0]", {kRow, kPair}, {}, "strides must be from 1"},
          {"too few pads", "pads=[1]", {kRow, kPair}, {}, "pads must have 2 entries"},
          {"another kernel", "kernel_shape=[3]", {kRow, kPair}, {}, "kernel_shape is [3]"},
          {"the kernel is too large", "dilations=[9]", {kRow, kPair}, {}, "larger than the padded image"},
          {"a short bias", "", {kRow, kPair, "float32[0]"}, {}, "must have 1 elements"},
      });
  expect_cases("com.microsoft.FusedConv", 1,
               {
                   {"clip and sum",
                    "activation=\"Clip\", activation_params=[25.0, 40.0]",
                    {kRow, kPair, "", "float32[1,1,3] 1 2 3"},
                    {"float32[1,1,3] 25 34 40"}},
                   {"a broadcast sum",
                    "activation=\"Relu\"",
                    {kRow, kPair, "", "float32[2,1,1] 0 -30"},
                    {"float32[2,1,3] 21 32 43 0 2 13"}},
               });
}

TEST(Conv, Rule) {
  const auto verdict = [](const char* got) { return verdict_on("Conv", 22, {"", "pads=[0,1]", {kRow, kPair}, {got}}); };
  EXPECT_EQ(verdict("float32[1,1,4] 21.000002 32 43 4"), "ok");
  EXPECT_EQ(verdict("float32[1,1,4] 10 21 32 43"), "wrong");
  EXPECT_EQ(verdict("float32[1,1,4] 21.021 32.032 43.043 4.004"), "wrong");
}

TEST(ConvTranspose, Cases) {
  const char* x = "float32[1,1,2] 1 2";
  const char* w = "float32[1,1,3] 1 10 100";
  expect_cases("ConvTranspose", 22,
               {
                   {"strided", "strides=[2]", {x, w, "float32[1] 0.5"}, {"float32[1,1,5] 1.5 10.5 102.5 20.5 200.5"}},
                   {"pads", "strides=[2], pads=[1,0], output_padding=[1]", {x, w}, {"float32[1,1,5] 10 102 20 200 0"}},
                   {"same upper", "strides=[2], auto_pad=\"SAME_UPPER\"", {x, w}, {"float32[1,1,4] 1 10 102 20"}},
                   {"a smaller shape", "strides=[2], output_shape=[4]", {x, w}, {"float32[1,1,4] 10 102 20 200"}},
                   {"a larger shape", "strides=[2], output_shape=[6]", {x, w}, {"float32[1,1,6] 1 10 102 20 200 0"}},
                   {"groups",
                    "group=2, dilations=[2,1]",
                    {"float32[2,6,3,4] random", "float32[6,20,3,2] random"},
                    {"float32[2,40,7,5]"}},
                   {"too much padding", "pads=[3,3]", {x, w}, {}, "leave nothing"},
                   {"channels differ", "", {"float32[1,2,2] 0", w}, {}, "do not fit"},
               });
  const OpCase other_end = {"", "strides=[2], output_shape=[4]", {x, w}, {"float32[1,1,4] 1 10 102 20"}};
  EXPECT_EQ(verdict_on("ConvTranspose", 10, other_end), "unspecified");
  EXPECT_EQ(verdict_on("ConvTranspose", 11, other_end), "wrong");
}

TEST(CausalConvWithState, Cases) {
  expect_cases(
      "CausalConvWithState", 29,
      {
          {"from rest", "", {kRow, kPair}, {"float32[1,1,4] 10 21 32 43", "float32[1,1,1] 4"}},
          {"shorter than its state",
           "dilation=2",
           {"float32[1,1,1] 3", kPair, "float32[1] 100", "float32[1,1,2] 1 2"},
           {"float32[1,1,1] 131", "float32[1,1,2] 2 3"}},
          {"no samples", "", {"float32[1,1,0]", kPair, "", "float32[1,1,1] 7"}, {"float32[1,1,0]", "float32[1,1,1] 7"}},
          {"silu",
           "activation=\"silu\"",
           {"float32[2,3,9] random", "float32[3,1,4] random"},
           {"float32[2,3,9]", "float32[2,3,3]"}},
          {"a wrong state", "", {kRow, kPair, "", "float32[1,1,2] 0"}, {}, "must have the shape [1,1,1]"},
      });
}

TEST(DeformConv, Cases) {
  expect_cases("DeformConv", 22,
               {
                   {"between and beyond",
                    "",
                    {kRow, "float32[1,1,1] 2", "float32[1,1,4] -0.5 0.25 nan 1e30"},
                    {"float32[1,1,4] 1 4.5 0 0"}},
                   {"masked",
                    "",
                    {"float32[1,1,2,2] 1 2 3 4", "float32[1,1,2,2] 1 0 0 0", "float32[1,8,1,1] 0.5", "float32[1] 1",
                     "float32[1,4,1,1] 2"},
                    {"float32[1,1,1,1] 6"}},
                   {"groups",
                    "group=2, offset_group=2, pads=[1,1,1,1]",
                    {"float32[2,4,11,11] random", "float32[6,2,3,3] random", "float32[2,36,11,11] random"},
                    {"float32[2,6,11,11]"}},
                   {"too few offsets", "", {kRow, kPair, "float32[1,1,3] 0"}, {}, "must have the shape [1,2,3]"},
               });
}

TEST(ConvTranspose, SamePaddingMayNotReachPastTheKernel) {
  const auto verdict = [](const char* attributes) {
    return verdict_on("ConvTranspose", 22,
                      {"", attributes, {"float32[1,1,2] 1 2", "float32[1,1,1] 1"}, {"float32[1,1,3] 1 0 2"}});
  };
  EXPECT_EQ(verdict(R"(strides=[2], auto_pad="SAME_LOWER")"), "unspecified");
  EXPECT_EQ(verdict("strides=[2], output_shape=[4]"), "wrong");
}

}  // namespace
}  // namespace lockstep::testing
