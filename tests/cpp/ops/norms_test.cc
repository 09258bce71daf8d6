// Softmax, the normalisations and the losses.
#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

constexpr const char* kOnes = "float32[2] 1";
constexpr const char* kZeros = "float32[2] 0";

TEST(Softmax, Cases) {
  constexpr const char* kCube = "float32[1,2,2] 7";
  expect_cases("Softmax", 11, {{"flattens", "", {kCube}, {"float32[1,2,2] 0.25"}}});
  expect_cases("Softmax", 13,
               {
                   {"one axis", "axis=1", {kCube}, {"float32[1,2,2] 0.5"}},
                   {"large logits", "", {"float32[3] 5000 5001 -inf"}, {"float32[3] 0.268941421 0.731058579 0"}},
                   {"long rows", "", {"float16[3,1000] random"}, {"float16[3,1000]"}},
                   {"many columns", "axis=0", {"float64[5,600] random"}, {"float64[5,600]"}},
                   {"empty", "", {"float32[2,0]"}, {"float32[2,0]"}},
                   {"a scalar", "", {"float32[] 1"}, {}, "axis -1"},
               });
  expect_cases("LogSoftmax", 13, {{"does not underflow", "", {"float32[2] 0 -200"}, {"float32[2] 0 -200"}}});
  constexpr const char* kBias = "float32[2,2] 0 -inf -inf 0";
  expect_cases("com.microsoft.BiasSoftmax", 1,
               {
                   {"inner", "is_inner_broadcast=1", {"float32[4,2] 1", kBias}, {"float32[4,2] 1 0 1 0 0 1 0 1"}},
                   {"outer", "is_inner_broadcast=0", {"float32[4,2] 1", kBias}, {"float32[4,2] 1 0 0 1 1 0 0 1"}},
                   {"misfit", "is_inner_broadcast=0", {"float32[3,2] 1", kBias}, {}, "does not broadcast"},
               });
  EXPECT_EQ(verdict_on("Softmax", 11, {"", "", {kCube}, {"float32[1,2,2] 0.5"}}), "wrong");
  EXPECT_EQ(verdict_on("Softmax", 13, {"", "", {kCube}, {"float32[1,2,2] 0.5005"}}), "wrong");
  EXPECT_EQ(verdict_on("Softmax", 13, {"", "", {"float32[2] -inf"}, {kZeros}}), "unspecified");
  EXPECT_EQ(verdict_on("LogSoftmax", 13, {"", "", {"float32[2] 1000"}, {"float32[2] -0.69317627"}}), "imprecise");
}

TEST(BatchNormalization, Cases) {
  constexpr const char *kX = "float32[2,2,1] 1 2 3 8", *kScale = "float32[2] 2 3", *kVariance = "float32[2] 4 1";
  constexpr const char *kStored = "float32[2,2,1] 0 3 2 21", *kOwn = "float32[2,2,1] -2 -3 2 3";
  for (const int opset : {6, 7, 12, 15}) {
    expect_cases("BatchNormalization", opset,
                 {{"one output is test mode", "epsilon=0.0", {kX, kScale, kZeros, kOnes, kVariance}, {kStored}}});
  }
  expect_cases(
      "BatchNormalization", 15,
      {
          {"training",
           "epsilon=0.0, training_mode=1, momentum=0.5",
           {kX, kScale, kZeros, kOnes, kVariance},
           {kOwn, "float32[2] 1.5 3", "float32[2] 2.5 5"}},
          {"mixed types",
           "",
           {"float16[2,2,9] random", kScale, kZeros, "float64[2] 1", "float64[2] 2"},
           {"float16[2,2,9]"}},
          {"one axis",
           "epsilon=0.0",
           {"float32[2] 1 3", "float32[1] 2", "float32[1] 1", "float32[1] 1", "float32[1] 4"},
           {"float32[2] 1 3"}},
          {"empty", "", {"float32[0,2,3]", kScale, kZeros, kOnes, kVariance}, {"float32[0,2,3]"}},
          {"short scale", "", {kX, "float32[1] 1", kZeros, kOnes, kVariance}, {}, "input 1 must have 2"},
          {"outputs of training", "", {kX, kScale, kZeros, kOnes, kVariance}, {kX, kOnes, kOnes}, "only training mode"},
      });
  expect_cases("BatchNormalization", 9,
               {{"five outputs train",
                 "epsilon=0.0, momentum=0.5",
                 {kX, kScale, kZeros, kOnes, kVariance},
                 {kOwn, "float32[2] 1.5 3", "float32[2] 2.5 5", "float32[2] 2 5", "float32[2] 1 9"}}});
  expect_cases("BatchNormalization", 7,
               {{"not spatial",
                 "epsilon=0.0, spatial=0",
                 {"float32[1,1,2] 1", "float32[1,2] 2 3", "float32[1,2] 0", "float32[1,2] 0", "float32[1,2] 1"},
                 {"float32[1,1,2] 2 3"}}});
  EXPECT_EQ(verdict_on("BatchNormalization", 12, {"", "epsilon=0.0", {kX, kScale, kZeros, kOnes, kVariance}, {kOwn}}),
            "wrong");
  EXPECT_EQ(
      verdict_on("BatchNormalization", 15, {"", "epsilon=0.1", {kX, kScale, kZeros, kOnes, kVariance}, {kStored}}),
      "wrong");
}

TEST(GroupNormalization, Cases) {
  constexpr const char* kX = "float32[1,2,2] 1 3 3 1";
  expect_cases("InstanceNormalization", 22,
               {
                   {"channels",
                    "epsilon=0.0",
                    {"float32[1,2,2] 1 3 9 1", "float32[2] 2 3", "float32[2] 0 1"},
                    {"float32[1,2,2] -2 2 4 -2"}},
                   {"large", "", {"float16[2,2,30,30] random", "float16[2] 1", "float16[2] 0"}, {"float16[2,2,30,30]"}},
                   {"empty", "", {"float32[1,2,0]", kOnes, kZeros}, {"float32[1,2,0]"}},
                   {"no channels", "", {kOnes, kOnes, kZeros}, {}, "channel axis"},
               });
  expect_cases("GroupNormalization", 18,
               {{"a scale for each group",
                 "num_groups=1, epsilon=0.0",
                 {kX, "float32[1] 2", "float32[1] 1"},
                 {"float32[1,2,2] -1 3 3 -1"}}});
  expect_cases("GroupNormalization", 21,
               {
                   {"a scale for each channel",
                    "num_groups=1, epsilon=0.0",
                    {kX, "float32[2] 2 3", kZeros},
                    {"float32[1,2,2] -2 2 3 -3"}},
                   {"uneven", "num_groups=3", {kX, kOnes, kZeros}, {}, "do not divide"},
                   {"no groups", "num_groups=0", {kX, kOnes, kZeros}, {}, "must be positive"},
               });
  // Folded into x * a + b, a constant channel cancels only to within a rounding of x * a.
  const auto verdict = [](const char* y) {
    return verdict_on("InstanceNormalization", 22,
                      {"", "", {"float32[1,1,1] 1", "float32[1] 1", "float32[1] 0.2"}, {y}});
  };
  EXPECT_EQ(verdict("float32[1,1,1] 0.2000122"), "ok");
  EXPECT_EQ(verdict("float32[1,1,1] 0.21"), "wrong");
}

TEST(LayerNormalization, Cases) {
  constexpr const char *kX = "float32[2,2] 1 3 8 0", *kNormal = "float32[2,2] -1 1 1 -1";
  expect_cases(
      "LayerNormalization", 17,
      {
          {"statistics", "epsilon=0.0", {kX, kOnes}, {kNormal, "float32[2,1] 2 4", "float32[2,1] 1 0.25"}},
          {"an offset", "epsilon=0.0", {"float32[2] 1536.25 1536.75", kOnes}, {"float32[2] -1 1"}},
          {"a constant row", "", {"float32[1,2] 77.7", kOnes, "float32[2] 5 6"}, {"float32[1,2] 5 6"}},
          {"a scale for each row", "epsilon=0.0", {kX, "float32[2,1] 2 3", "float32[] 1"}, {"float32[2,2] -1 3 4 -2"}},
          {"two axes",
           "axis=1",
           {"float16[3,4,9] random", "float16[9] random"},
           {"float16[3,4,9]", "float32[3,1,1]", "float32[3,1,1]"}},
          {"no rows", "", {"float32[0,2]", kOnes}, {"float32[0,2]"}},
          {"misfit", "", {kX, "float32[3] 1"}, {}, "broadcast"},
      });
  expect_cases("LayerNormalization", 12, {{"ONNX Runtime's", "epsilon=0.0", {kX, kOnes}, {kNormal}}});
  expect_cases("RMSNormalization", 23,
               {{"the scale's type", "epsilon=0.0", {"float16[2] 1 -7", "float32[2] 5"}, {"float32[2] 1 -7"}}});
  expect_cases("SimplifiedLayerNormalization", 17,
               {{"statistics", "epsilon=0.0", {"float32[2] 1 -7", kOnes}, {"float32[2] 0.2 -1.4", "float32[1] 0.2"}}});

  const auto verdict = [](const char* attributes, const char* x, const char* scale, const char* y) {
    return verdict_on("LayerNormalization", 17, {"", attributes, {x, scale}, {y}});
  };
  EXPECT_EQ(verdict("epsilon=0.1", kX, kOnes, kNormal), "wrong");
  EXPECT_EQ(verdict("epsilon=0.0", "float32[2] 1536.25 1536.75", kOnes, "float32[2] -0.5 0.5"), "wrong");
  // By default a float64 node asks for its statistics in float32.
  EXPECT_EQ(verdict("epsilon=0.0", "float64[2] 0.1 0.7", "float64[2] 1", "float64[2] -1.0000001 1"), "ok");
}

TEST(SkipLayerNormalization, Cases) {
  constexpr const char* kX = "float32[2,1,2] 1 3 8 0";
  expect_cases(
      "com.microsoft.SkipLayerNormalization", 1,
      {
          {"everything",
           "",
           {kX, "float32[1,2] 1 0", "float32[2] 2", kOnes, "float32[2] 0 1"},
           {"float32[2,1,2] -1 3 3 -1", "float32[2,1,1] 3 5", "float32[2,1,1] 1 0.25", "float32[2,1,2] 2 4 9 1"}},
          {"misfit", "", {kX, kOnes, kOnes}, {}, "does not match"},
      });
  expect_cases("com.microsoft.SkipSimplifiedLayerNormalization", 1,
               {{"a bias", "", {"float32[1,2] 0 -8", "float32[1,2] 0", kOnes, kOnes}, {"float32[1,2] 0.2 -1.4"}}});
}

TEST(EmbedLayerNormalization, Cases) {
  constexpr const char *kWords = "float32[2,2] 1 0 0 4", *kPositions = "float32[2,2] 0 2 1 0";
  expect_cases("com.microsoft.EmbedLayerNormalization", 1,
               {
                   {"a mask",
                    "",
                    {"int32[1,2] 1 0", "", kWords, kPositions, "", kOnes, kZeros, "int32[1,2] 1 0"},
                    {"float32[1,2,2] -1 1 1 -1", "int32[1] 1", "float32[1,2,2] 0 6 2 0"}},
                   {"segments and positions",
                    "",
                    {"int32[1,1] 0", "int32[1,1] 1", kWords, kPositions, kWords, kOnes, kZeros, "", "int32[1,1] 1"},
                    {"float32[1,1,2] -1 1", "", "float32[1,1,2] 2 4"}},
                   {"an unknown word", "", {"int32[1,1] 2", "", kWords, kPositions, "", kOnes, kZeros}, {}, "row 2"},
                   {"too long", "", {"int32[1,3] 0", "", kWords, kPositions, "", kOnes, kZeros}, {}, "row 2"},
               });
}

TEST(PlainNorms, Cases) {
  expect_cases(
      "LpNormalization", 22,
      {
          {"p=1 takes absolute values", "p=1", {"float32[2] -1 3"}, {"float32[2] -0.25 0.75"}},
          {"columns, one of zeros", "axis=0", {"float32[2,2] 3 0 -4 0"}, {"float32[2,2] 0.6 0 -0.8 0"}},
          {"squares out of range", "", {"float32[2,2] 3e30 4e30 3e-30 4e-30"}, {"float32[2,2] 0.6 0.8 0.6 0.8"}},
          {"another p", "p=3", {kOnes}, {}, "p must be 1 or 2"},
      });
  EXPECT_EQ(verdict_on("LpNormalization", 22, {"", "p=1", {"float32[2] -1 3"}, {"float32[2] -0.5 1.5"}}), "wrong");
  expect_cases("MeanVarianceNormalization", 13,
               {{"channels", "", {"float32[2,2,1,1] 1 2 3 0"}, {"float32[2,2,1,1] -1 1 1 -1"}}});
  expect_cases("MeanVarianceNormalization", 29,
               {{"epsilon follows the root", "axes=[0], epsilon=2.0", {"float32[2] 0 4"}, {"float32[2] -0.5 0.5"}}});
  expect_cases("LRN", 13,
               {
                   {"an even window looks ahead",
                    "size=2, alpha=2.0, beta=0.5, bias=0.0",
                    {"float32[1,2,1] 3 4"},
                    {"float32[1,2,1] 0.6 1"}},
                   {"defaults", "size=5", {"float32[2,7,3,3] random"}, {"float32[2,7,3,3]"}},
                   {"no window", "size=0", {"float32[1,2,1] 1"}, {}, "size must be positive"},
               });
}

TEST(Losses, Cases) {
  constexpr const char *kLogs = "float32[3,2] -1 -2 -3 -4 -5 -6", *kLabels = "int64[3] 1 0 -1",
                       *kWeights = "float32[2] 1 3";
  expect_cases("NegativeLogLikelihoodLoss", 22,
               {
                   {"none", "ignore_index=-1, reduction=\"none\"", {kLogs, kLabels, kWeights}, {"float32[3] 6 3 0"}},
                   {"sum", "ignore_index=-1, reduction=\"sum\"", {kLogs, kLabels}, {"float32[] 5"}},
                   {"mean of what is not ignored", "ignore_index=-1", {kLogs, kLabels}, {"float32[] 2.5"}},
                   {"weighted mean", "ignore_index=-1", {kLogs, kLabels, kWeights}, {"float32[] 2.25"}},
                   {"a label out of range", "", {kLogs, kLabels}, {}, "a label is -1"},
                   {"too few labels", "", {kLogs, "int64[2] 0"}, {}, "must have the shape [3]"},
               });
  expect_cases("SoftmaxCrossEntropyLoss", 13,
               {
                   {"classes on axis 1",
                    "",
                    {"float32[1,2,2] 5 0 5 -200", "int32[1,2] 0 1"},
                    {"float32[] 100.346574", "float32[1,2,2] -0.69314718 0 -0.69314718 -200"}},
                   {"a confident sample", "reduction=\"none\"", {"float32[1,2] 20 0", "int32[1] 0"}, {"float32[1] 0"}},
               });
  EXPECT_EQ(
      verdict_on("NegativeLogLikelihoodLoss", 22, {"", "ignore_index=-1", {kLogs, kLabels}, {"float32[] 1.6666666"}}),
      "wrong");
}

}  // namespace
}  // namespace lockstep::testing
