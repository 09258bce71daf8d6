#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

constexpr const char* kUnitScale = "float32[] 1";
constexpr const char* kHalf = "float32[] 0.5";
constexpr const char* kZero = "uint8[] 0";

TEST(QuantizeLinear, Cases) {
  expect_cases(
      "QuantizeLinear", 25,
      {{"ties go to even before the zero point",
        "",
        {"float32[5] 0.5 1.5 -9 inf 1e30", kUnitScale, "uint8[] 1"},
        {"uint8[5] 1 3 0 255 255"}},
       {"per axis", "axis=0", {"float32[2,2] 2 4 2 4", "float32[2] 1 2", "int8[2] 0 -5"}, {"int8[2,2] 2 4 -4 -3"}},
       {"along the last axis", "", {"float32[2,2] 2 4 2 4", "float32[2] 1 2"}, {"uint8[2,2] 2 2 2 2"}},
       {"whole blocks",
        "block_size=2, output_dtype=22",
        {"float32[1,4] 1 9 4 -4", "float32[1,2] 1 2"},
        {"int4[1,4] 1 7 2 -2"}},
       {"a short block",
        "block_size=2",
        {"float32[1,3] 1 2 400", "float32[1,2] 1 0.5", "int16[1,2] 0 1"},
        {"int16[1,3] 1 2 801"}},
       {"float8", "", {"float32[2] 0.3 1000", kUnitScale, "float8_e4m3fn[] 0"}, {"float8_e4m3fn[2] 0.3125 448"}},
       {"divides in float16", "precision=10, output_dtype=4", {"float32[] 4097", kUnitScale}, {"uint16[] 4096"}},
       {"empty", "", {"float32[0,2]", "float32[2] 1"}, {"uint8[0,2]"}},
       {"too few scales", "", {"float32[2,3] 1", "float32[2] 1"}, {}, "must have the shape [3]"},
       {"too few blocks", "block_size=2", {"float32[1,5] 1", "float32[1,2] 1"}, {}, "must have the shape [1,3]"},
       {"types disagree", "output_dtype=3", {kUnitScale, kUnitScale, kZero}, {}, "must be int8"},
       {"no quantised type", "output_dtype=7", {kUnitScale, kUnitScale}, {}, "cannot quantise to int64"}});
  expect_cases(
      "DequantizeLinear", 25,
      {{"per tensor", "", {"uint8[2] 0 255", kHalf, "uint8[] 128"}, {"float32[2] -64 63.5"}},
       {"a bias", "axis=0", {"int32[2] 16777217 -3", "float32[2] 1 2"}, {"float32[2] 16777216 -6"}},
       {"blocks", "block_size=2, axis=0", {"int4[3] -8 7 1", "float16[2] 1 2", "int4[2] 1 0"}, {"float16[3] -9 6 2"}},
       {"exponents as scales",
        "output_dtype=1",
        {"float4_e2m1fn[2] 1.5 -6", "float8_e8m0fnu[] 4"},
        {"float32[2] 6 -24"}},
       {"types disagree", "", {"int8[] 1", kUnitScale, kZero}, {}, "must be int8"}});
  expect_cases("DynamicQuantizeLinear", 11,
               {{"includes 0", "", {"float32[2] 51 510"}, {"uint8[2] 26 255", "float32[] 2", kZero}},
                {"both signs", "", {"float32[2] -55 200"}, {"uint8[2] 0 255", kUnitScale, "uint8[] 55"}},
                {"zeros", "", {"float32[2] 0"}, {"uint8[2] 0", kUnitScale, kZero}},
                {"empty", "", {"float32[0]"}, {"uint8[0]", kUnitScale, kZero}}});
}

TEST(QuantizeLinear, EitherSideOnlyAtAnEdge) {
  const auto verdict = [](const char* x, const char* scale, const char* y) {
    return verdict_on("QuantizeLinear", 21, {"", "", {x, scale, "uint8[] 1"}, {y}});
  };
  EXPECT_EQ(verdict("float32[2] 0.25", "float32[] 0.1", "uint8[2] 3 4"), "ok");
  EXPECT_EQ(verdict("float32[] 0.2501", "float32[] 0.1", "uint8[] 3"), "imprecise");  // So it is in bfloat16.
  EXPECT_EQ(verdict("float32[] 0.252", "float32[] 0.1", "uint8[] 3"), "wrong");
  EXPECT_EQ(verdict("float32[] 0.25", "float32[] 0.1", "uint8[] 5"), "wrong");
  EXPECT_EQ(verdict("float32[] 1.25", kHalf, "uint8[] 4"), "wrong");  // A true tie, rounded away from zero.
  EXPECT_EQ(verdict("float32[] inf", kHalf, kZero), "wrong");
  EXPECT_EQ(verdict("float32[] nan", kHalf, "uint8[] 7"), "unspecified");
  // A symmetric range puts the zero point itself on an edge.
  for (const char* zero : {"uint8[] 127", "uint8[] 128"}) {
    EXPECT_EQ(verdict_on("DynamicQuantizeLinear", 11,
                         {"", "", {"float32[3] -1 0 1"}, {"uint8[3] 0 128 255", "float32[] 0.00784313772", zero}}),
              "ok");
  }
}

TEST(IntegerProducts, Cases) {
  expect_cases("MatMulInteger", 10,
               {{"does not saturate", "", {"uint8[1,2] 255", "int8[2,1] 127"}, {"int32[1,1] 64770"}},
                {"per row and column",
                 "",
                 {"uint8[2,1] 5 7", "int8[1,2] 3 4", "uint8[2] 1 2", "int8[2] -1 1"},
                 {"int32[2,2] 16 12 20 15"}},
                {"batches of both",
                 "",
                 {"int8[2,1,1,1] 1 2", "int8[2,1,1] 3 4", "", "int8[2,1,1] 0 1"},
                 {"int32[2,2,1,1] 3 3 6 6"}},
                {"vectors", "", {"int8[2] 1 2", "int8[2] 3 4"}, {"int32[] 11"}},
                {"empty K", "", {"int8[1,0]", "int8[0,2]"}, {"int32[1,2] 0"}},
                {"K differs", "", {"int8[1,2] 1", "int8[3,1] 1"}, {}, "has K=3"},
                {"zero points per K", "", {"int8[2,3] 1", "int8[3,1] 1", "int8[3] 1"}, {}, "one per row"},
                {"floats", "", {"float32[1,1] 1", "int8[1,1] 1"}, {}, "int8 or uint8"}});
  expect_cases("QLinearMatMul", 21,
               {{"per column",
                 "",
                 {"uint8[1,2] 3 5", kHalf, "uint8[] 1", "int8[2,2] 1 2 3 4", "float32[2] 1 100", "int8[2] 0",
                  kUnitScale, "uint8[] 10"},
                 {"uint8[1,2] 17 255"}},
                {"float8",
                 "",
                 {"float8_e4m3fn[1,2] 1 2", kUnitScale, "float8_e4m3fn[] 0", "float8_e5m2[2,1] 3 4", kUnitScale,
                  "float8_e5m2[] 0", kHalf, "float8_e4m3fn[] 0"},
                 {"float8_e4m3fn[1,1] 22"}}});
  expect_cases(
      "ConvInteger", 10,
      {{"padding is the zero point",
        "pads=[1,1]",
        {"uint8[1,1,2] 3 4", "uint8[2,1,2] 1 2 3 4", "uint8[] 2", "uint8[2] 0 3"},
        {"int32[1,2,3] 2 5 2 1 2 0"}},
       {"groups", "group=2", {"int8[1,2,1] -128 2", "int8[2,1,1] -128 3"}, {"int32[1,2,1] 16384 6"}},
       {"no images", "", {"int8[0,1,3]", "int8[1,1,1] 1"}, {"int32[0,1,3]"}},
       {"no channels", "", {"int8[1,0,2]", "int8[1,0,1]"}, {"int32[1,1,2] 0"}},
       {"too many zero points", "", {"int8[1,1,3] 1", "int8[1,1,1] 1", "", "int8[2] 0"}, {}, "1 or 1 elements"}});
  expect_cases("QLinearConv", 10,
               {{"bias and scales per filter",
                 "",
                 {"uint8[1,1,2] 3 5", kHalf, "uint8[] 1", "int8[2,1,1] 1 -1", "float32[2] 1 2", "int8[2] 0", kUnitScale,
                  "uint8[] 10", "int32[2] 2 1"},
                 {"uint8[1,2,2] 12 13 9 7"}}});

  const auto verdict = [](const char* y) {
    return verdict_on(
        "QLinearMatMul", 21,
        {"",
         "",
         {"uint8[1,2] 5 6", "float32[] 0.1", kZero, "uint8[2,2] 1 0 0 1", kUnitScale, kZero, kUnitScale, kZero},
         {y}});
  };
  EXPECT_EQ(verdict("uint8[1,2] 0 1"), "ok");
  EXPECT_EQ(verdict("uint8[1,2] 1 1"), "ok");
  EXPECT_EQ(verdict("uint8[1,2] 1 0"), "wrong");
  EXPECT_EQ(verdict_on("MatMulInteger", 10, {"", "", {"uint8[1,2] 255", "int8[2,1] 127"}, {"int32[1,1] 32767"}}),
            "wrong");
}

TEST(MicrosoftQuantized, Cases) {
  expect_cases("com.microsoft.MatMulIntegerToFloat", 1,
               {{"bias",
                 "",
                 {"uint8[1,1] 3", "int8[1,2] 1 2", kHalf, "float32[2] 1 2", "uint8[] 1", "", "float32[2] 10 20"},
                 {"float32[1,2] 11 24"}}});
  expect_cases("com.microsoft.DynamicQuantizeMatMul", 1,
               {{"rounds A", "", {"float32[1,2] 255 1.4", "int8[2,1] 1 2", kHalf}, {"float32[1,1] 128.5"}}});
  expect_cases(
      "com.microsoft.QGemm", 1,
      {{"to floats",
        "transA=1, transB=1, alpha=2.0",
        {"uint8[2,1] 1 2", kUnitScale, kZero, "int8[2,2] 1 2 3 4", kHalf, "int8[] 0", "int32[2] 1 2"},
        {"float32[1,2] 6 13"}},
       {"to bytes",
        "",
        {"uint8[1,1] 3", kUnitScale, kZero, "int8[1,1] 4", kUnitScale, "int8[] 0", "", "float32[] 2", "uint8[] 1"},
        {"uint8[1,1] 7"}}});
  expect_cases("com.microsoft.QLinearAdd", 1,
               {{"broadcasts",
                 "",
                 {"uint8[2] 2 250", kUnitScale, "", "uint8[] 8", kHalf, "uint8[] 2", kHalf, "uint8[] 1"},
                 {"uint8[2] 11 255"}}});
  expect_cases("com.microsoft.QLinearConcat", 1,
               {{"rescales",
                 "axis=0",
                 {kUnitScale, kZero, "uint8[1] 4", kHalf, kZero, "uint8[2] 3 4", kUnitScale, "uint8[] 1"},
                 {"uint8[3] 2 2 3"}},
                {"no scale", "axis=0", {kUnitScale, kZero, "uint8[1] 4"}, {}, "input 3 is missing"}});
  expect_cases("com.microsoft.QLinearReduceMean", 1,
               {{"rows", "axes=[1], keepdims=0", {"uint8[2,2] 1 3 5 9", kUnitScale, "", kHalf}, {"uint8[2] 4 14"}}});
  expect_cases("com.microsoft.QLinearGlobalAveragePool", 1,
               {{"channels last",
                 "channels_last=1",
                 {"uint8[1,2,2] 1 10 3 20", kUnitScale, kZero, kUnitScale, kZero},
                 {"uint8[1,1,2] 2 15"}}});
  expect_cases(
      "com.microsoft.MatMulNBits", 1,
      {{"a short block",
        "K=2, N=1, block_size=16",
        {"float32[1,2] 1 10", "uint8[1,1,8] 169", "float32[1] 2"},
        {"float32[1,1] 42"}},
       {"packed zero points",
        "K=1, N=2, block_size=16, bits=2",
        {"float32[1] 1", "uint8[2,1,4] 3", "float32[2] 1", "uint8[2] 1 0", "", "float32[2] 10"},
        {"float32[2] 12 13"}},
       {"many",
        "K=40, N=100, block_size=16",
        {"float16[5,40] random", "uint8[100,3,8] random", "float16[300] random"},
        {"float16[5,100]"}},
       {"no weights", "K=1, N=2, block_size=16", {"float32[1] 1", "uint8[0,1,8]", "float32[0]"}, {"float32[2] 0"}},
       {"a group out of range",
        "K=1, N=1, block_size=16",
        {"float32[1] 1", "uint8[1,1,8] 0", "float32[1] 1", "", "int32[1] 1"},
        {},
        "g_idx"},
       {"too few weights",
        "K=17, N=1, block_size=16",
        {"float32[17] 1", "uint8[1,1,8] 0", "float32[2] 1"},
        {},
        "must have 16 elements"}});

  const auto nbits = [](const char* attributes) {
    return verdict_on("com.microsoft.MatMulNBits", 1,
                      {"", attributes, {"float32[2] 1.3 127", "uint8[1,1,8] 137", "float32[1] 1"}, {"float32[1] 1"}});
  };
  EXPECT_EQ(nbits("K=2, N=1, block_size=16, accuracy_level=4"), "imprecise");
  EXPECT_EQ(nbits("K=2, N=1, block_size=16"), "wrong");
  const auto dynamic = [](const char* a) {
    return verdict_on("com.microsoft.DynamicQuantizeMatMul", 1,
                      {"", "", {a, "int8[2,1] 0 3", kUnitScale}, {"float32[1,1] 9"}});
  };
  EXPECT_EQ(dynamic("float32[1,2] 255 2.5"), "ok");
  EXPECT_EQ(dynamic("float32[1,2] 255 2.4"), "wrong");
}

TEST(Packing, Cases) {
  expect_cases(
      "Pack", 29,
      {{"across bytes", "bits=5", {"uint8[2,3] 1 2 3 31 0 16"}, {"uint8[2,2] 65 12 31 64"}},
       {"words down a column", "bits=5, axis=0, output_type=12", {"uint8[3,2] 1 0 2 0 3 1"}, {"uint32[1,2] 3137 1024"}},
       {"ternary", "radix=3, group_size=5", {"uint8[7] 0 1 2 0 1 1 2"}, {"uint8[2] 102 7"}},
       {"empty", "bits=3", {"uint8[0,9]"}, {"uint8[0,4]"}},
       {"too large a code", "bits=1", {"uint8[1] 2"}, {}, "not below 2"},
       {"both spellings", "bits=1, radix=2", {"uint8[1] 0"}, {}, "either bits"},
       {"too large a group", "radix=2, group_size=63", {"uint8[1] 0"}, {}, "does not fit"}});
  expect_cases("Unpack", 29,
               {{"ignores padding", "bits=3", {"uint8[1] 255", "int64[] 2"}, {"uint8[2] 7 7"}},
                {"ternary", "radix=3, group_size=5", {"uint8[2] 102 7", "int64[] 7"}, {"uint8[7] 0 1 2 0 1 1 2"}},
                {"too few words", "bits=3", {"uint8[1] 0", "int64[] 3"}, {}, "take 2 words"}});
  expect_cases(
      "DequantizePacked", 29,
      {{"q4_0", "format=\"gguf:q4_0\", shape=[1,32], output_dtype=10", {"uint8[18] 60"}, {"float16[1,32]"}},
       {"ones",
        "format=\"gguf:q1_0\", shape=[128]",
        {"uint8[18] 0 60 255 255 255 255 255 255 255 255 255 255 255 255 255 255 255 255"},
        {"float32[128] 1"}},
       {"the last row of a codebook", "format=\"gguf:iq1_m\", shape=[256]", {"uint8[56] 255"}, {"float32[256] nan"}},
       {"short payload", "format=\"gguf:q4_0\", shape=[32]", {"uint8[17] 0"}, {}, "must have the shape [18]"},
       {"half a block", "format=\"gguf:q4_0\", shape=[2,16]", {"uint8[18] 0"}, {}, "multiple of 32"},
       {"no such format", "format=\"q4_0\", shape=[32]", {"uint8[18] 0"}, {}, "no format"}});
}

}  // namespace
}  // namespace lockstep::testing
