// ONNX Runtime's own operators, on values that can be worked out by hand.
#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

TEST(GatherBlockQuantized, Cases) {
  expect_cases(
      "com.microsoft.GatherBlockQuantized", 1,
      {
          {"low bits first, and zeros out of range",
           "block_size=16",
           {"uint8[2,1] 0 169", "int64[3] 1 2 -2", "float32[2,1] 1 0.5"},
           {"float32[3,2] 0.5 1 0 0 -8 -8"}},
          {"zero points",
           "block_size=16, bits=2",
           {"uint8[1,1] 228", "int32[] 0", "float16[1,1] 2", "uint8[1,1] 1"},
           {"float16[4] -2 0 2 4"}},
          {"blocks down the columns",
           "block_size=16, gather_axis=1, quantize_axis=0",
           {"int4[2,2] 1 2 3 -4", "int64[1] 1", "float32[1,2] 1 10"},
           {"float32[2,1] 20 -40"}},
          {"one scale for all",
           "block_size=0",
           {"float8_e4m3fn[2,1] 1 1.5", "int64[] 1", "float32[1,1] 4"},
           {"float32[1] 6"}},
          {"too few scales",
           "block_size=16",
           {"uint8[2,16] 0", "int64[] 0", "float32[2,1] 1"},
           {},
           "must have the shape [2,2]"},
          {"an odd block", "block_size=24", {"uint8[2,1] 0", "int64[] 0", "float32[2,1] 1"}, {}, "power of two"},
      });
}

TEST(MoE, Cases) {
  constexpr const char *kX = "float32[1,1] 2", *kFirst = "float32[2,1,1] 1 -1", *kSecond = "float32[2,1,1] 10 100";
  expect_cases(
      "com.microsoft.MoE", 1,
      {
          {"a share of the softmax", "", {kX, "float32[1,2] 1.0986123 0", kFirst, "", kSecond}, {"float32[1,1] 15"}},
          {"normalised",
           "normalize_routing_weights=1",
           {kX, "float32[1,2] 1 0", kFirst, "", kSecond},
           {"float32[1,1] 20"}},
          {"a third layer",
           R"(k=2, activation_type="identity")",
           {kX, "float32[1,2] 0", kFirst, "", kSecond, "", "float32[2,1,1] 3"},
           {"float32[1,1] -540"}},
          {"the sparse mixer",
           "use_sparse_mixer=1",
           {kX, "float32[1,2] 1 0", kFirst, "", kSecond},
           {"float32[1,1] 20"}},
          {"no tokens", "", {"float32[0,1]", "float32[0,2]", kFirst, "", kSecond}, {"float32[0,1]"}},
          {"too few experts", "k=3", {kX, "float32[1,2] 0", kFirst, "", kSecond}, {}, "there are 2 experts"},
          {"nothing to gate",
           R"(activation_type="swiglu")",
           {kX, "float32[1,2] 0", kFirst, "", kSecond},
           {},
           "swiglu_fusion"},
      });
  const auto verdict = [&](const char* logits, const char* y) {
    return verdict_on("com.microsoft.MoE", 1,
                      {"", R"(activation_type="identity")", {kX, logits, kFirst, "", kSecond}, {y}});
  };
  EXPECT_EQ(verdict("float32[1,2] 0", "float32[1,1] 10"), "ok");
  EXPECT_EQ(verdict("float32[1,2] 0", "float32[1,1] -100"), "ok");
  EXPECT_EQ(verdict("float32[1,2] 0", "float32[1,1] 10.1"), "wrong");
  EXPECT_EQ(verdict("float32[1,2] 0 0.0001", "float32[1,1] 9.9995"), "wrong");
}

TEST(QMoE, Cases) {
  expect_cases("com.microsoft.QMoE", 1,
               {
                   // The bytes 109, 219 and 182 are eight codes of 5, which count as 1.
                   {"three bits",
                    "expert_weight_bits=3, fc2_expert_weight_bits=8",
                    {"float32[1,8] 1", "float32[1,1] 0", "uint8[1,1,3] 109 219 182", "float32[1,1] 0.5", "",
                     "uint8[1,8,1] 130", "float32[1,8] 1"},
                    {"float32[1,8] 8"}},
                   {"a part of a block",
                    "block_size=16",
                    {"float32[1,8] 1", "float32[1,1] 0", "uint8[1,2,4] 0", "float32[1,2] 1", "", "uint8[1,8,1] 0",
                     "float32[1,8] 1"},
                    {},
                    "no whole number of blocks"},
                   {"float4", R"(quant_type="fp4")", {"float32[1,8] 1"}, {}, "'fp4' is not supported"},
               });
}

TEST(GroupQueryAttention, KeepsOnlyItsWindow) {
  // With a capacity of 3 and a window of 2, the fourth token evicts two.
  constexpr const char* kWindow = "num_heads=1, kv_num_heads=1, local_window_size=2, sliding_window_cache=1";
  constexpr const char *kZero = "float32[1,1,1] 0", *kPast = "float32[1,1,3,1] 1 2 4";
  expect_cases("com.microsoft.GroupQueryAttention", 1,
               {
                   {"evicting",
                    kWindow,
                    {kZero, kZero, "float32[1,1,1] 8", kPast, kPast, "int32[1] 3", "int32[] 4"},
                    {"float32[1,1,1] 6", "float32[1,1,3,1] 4 0 0", "float32[1,1,3,1] 4 8 0"}},
                   {"filling up again",
                    kWindow,
                    {kZero, kZero, "float32[1,1,1] 8", kPast, kPast, "int32[1] 4", "int32[] 5"},
                    {"float32[1,1,1] 5", "float32[1,1,3,1] 1 2 0", "float32[1,1,3,1] 1 2 8"}},
                   {"too small",
                    kWindow,
                    {kZero, kZero, kZero, "float32[1,1,1,1] 0", "float32[1,1,1,1] 0", "int32[1] 0", "int32[] 1"},
                    {},
                    "the cache holds 1 tokens"},
               });
}

TEST(CDist, GrantsCancellationAndNoMore) {
  const auto verdict = [](const char* y) {
    return verdict_on("com.microsoft.CDist", 1, {"", "", {"float32[1,1] 100", "float32[1,1] 101"}, {y}});
  };
  EXPECT_EQ(verdict("float32[1,1] 1"), "ok");
  EXPECT_EQ(verdict("float32[1,1] 1.002"), "imprecise");
  EXPECT_EQ(verdict("float32[1,1] 1.05"), "wrong");
}

TEST(Experimental, Cases) {
  constexpr const char* kImage = "float32[1,1,2,3] 1 2 3 4 5 6";
  expect_cases("Crop", 9,
               {
                   {"borders", "border=[1,0,0,1]", {kImage}, {"float32[1,1,1,2] 2 3"}},
                   {"a size", "border=[1,1,0,0], scale=[1,1]", {kImage}, {"float32[1,1,1,1] 5"}},
                   {"too wide", "border=[2,0,2,0]", {kImage}, {}, "do not fit the image"},
               });
  expect_cases("ImageScaler", 9,
               {
                   {"by channel", "scale=2.0, bias=[1.0,-1.0]", {"float32[1,2,1,1] 1 2"}, {"float32[1,2,1,1] 3 3"}},
                   {"too few", "bias=[1.0]", {"float32[1,2,1,1] 1 2"}, {}, "the image 2 channels"},
               });
  expect_cases("Affine", 9, {{"a line", "alpha=2.0, beta=1.0", {"float16[2] 1 2"}, {"float16[2] 3 5"}}});
}

TEST(BlockedLayout, RefusesWhatFillsNoBlocks) {
  expect_cases("com.microsoft.nchwc.GlobalMaxPool", 1,
               {
                   {"blocks", "", {"float32[1,16,2,2] 3"}, {"float32[1,16,1,1] 3"}},
                   {"four channels", "", {"float32[1,4,2,2] 3"}, {}, "another kind of CPU"},
                   {"no image", "", {"float32[16] 3"}, {}, "rank 4"},
               });
}

}  // namespace
}  // namespace lockstep::testing
