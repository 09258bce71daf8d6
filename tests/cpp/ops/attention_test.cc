#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

// With queries of zero, each output is the mean of the values that its query sees.
constexpr const char* kZeroKeys = "float32[1,1,3,1] 0";
constexpr const char* kValues = "float32[1,1,3,1] 2 4 12";
constexpr const char* kPast = "float32[1,1,1,1] 6";

TEST(Attention, Masks) {
  expect_cases(
      "Attention", 25,
      {
          {"none", "", {kZeroKeys, kZeroKeys, kValues}, {"float32[1,1,3,1] 6"}},
          {"causal", "is_causal=1", {kZeroKeys, kZeroKeys, kValues}, {"float32[1,1,3,1] 2 3 6"}},
          {"causal after a past",
           "is_causal=1",
           {kZeroKeys, kZeroKeys, kValues, "", kPast, kPast},
           {"float32[1,1,3,1] 4 4 6", "float32[1,1,4,1] 6 0 0 0", "float32[1,1,4,1] 6 2 4 12"}},
          {"one query does not see the later of two new keys",
           "is_causal=1",
           {"float32[1,1,1,1] 0", "float32[1,1,2,1] 0", "float32[1,1,2,1] 2 10", "", kPast, kPast},
           {"float32[1,1,1,1] 4"}},
          {"more queries than keys",
           "is_causal=1",
           {kZeroKeys, kZeroKeys, "float32[1,1,3,1] 2 4 nan", "", "", "", "int64[1] 2"},
           {"float32[1,1,3,1] 0 2 3"}},
          {"a window",
           "left_window_size=0, right_window_size=1",
           {kZeroKeys, kZeroKeys, kValues},
           {"float32[1,1,3,1] 3 8 12"}},
          {"a huge window",
           "left_window_size=9223372036854775807, right_window_size=9223372036854775807",
           {kZeroKeys, kZeroKeys, kValues},
           {"float32[1,1,3,1] 6"}},
          {"a masked row is zero",
           "",
           {kZeroKeys, kZeroKeys, kValues, "bool[3,3] 1 0 1 0 0 0 0 1 0"},
           {"float32[1,1,3,1] 7 0 4"}},
          {"a short mask is padded", "", {kZeroKeys, kZeroKeys, kValues, "float32[2] 0"}, {"float32[1,1,3,1] 3"}},
          {"no keys", "", {kZeroKeys, "float32[1,1,0,1]", "float32[1,1,0,1]"}, {kZeroKeys}},
          {"no queries", "", {"float32[1,1,0,1]", kZeroKeys, kValues}, {"float32[1,1,0,1]"}},
          {"a long mask", "", {kZeroKeys, kZeroKeys, kValues, "float32[4] 0"}, {}, "broadcast"},
          {"too many valid keys",
           "",
           {kZeroKeys, kZeroKeys, kValues, "", "", "", "int64[1] 4"},
           {},
           "nonpad_kv_seqlen[0] is 4"},
          {"half a past", "", {kZeroKeys, kZeroKeys, kValues, "", kPast}, {}, "input 5 is missing"},
      });
}

TEST(Attention, HeadsAndScores) {
  constexpr const char *kQuery = "float32[1,1,1,1] 2", *kKeys = "float32[1,1,2,1] 0 100", *kMask = "float32[2] 1 -inf";
  const auto shows = [&](const char* attributes, const char* scores) {
    expect_cases("Attention", 23,
                 {{attributes, attributes, {kQuery, kKeys, kKeys, kMask}, {"float32[1,1,1,1] 0", "", "", scores}}});
  };
  shows("scale=0.25, softcap=2.0", "float32[1,1,1,2] 0 50");
  shows("softcap=2.0, qk_matmul_output_mode=1", "float32[1,1,1,2] 0 2");
  shows("qk_matmul_output_mode=2", "float32[1,1,1,2] 1 -inf");
  shows("qk_matmul_output_mode=3", "float32[1,1,1,2] 1 0");
  expect_cases(
      "Attention", 23,
      {
          {"neighbours share a key head",
           "q_num_heads=4, kv_num_heads=2",
           {"float32[1,1,4] 1", "float32[1,1,2] 1", "float32[1,1,2] 5 7"},
           {"float32[1,1,4] 5 5 7 7"}},
          {"several blocks",
           "is_causal=1",
           {"float32[2,2,150,8] random", "float32[2,1,150,8] random", "float32[2,1,150,5] random"},
           {"float32[2,2,150,5]"}},
          {"float16",
           "",
           {"float16[1,2,9,8] random", "float16[1,2,20,8] random", "float16[1,2,20,8] random"},
           {"float16[1,2,9,8]"}},
          {"heads differ", "", {"float32[1,3,1,1] 0", "float32[1,2,1,1] 0", "float32[1,2,1,1] 0"}, {}, "do not divide"},
          {"no head count", "", {"float32[1,1,4] 0", "float32[1,1,4] 0", "float32[1,1,4] 0"}, {}, "0 heads"},
      });
}

TEST(Attention, Rules) {
  const auto verdict = [](const char* values, const char* mask, const char* y) {
    return verdict_on("Attention", 24, {"", "", {kZeroKeys, kZeroKeys, values, mask}, {y}});
  };
  EXPECT_EQ(verdict(kValues, "", "float32[1,1,3,1] 6.006"), "wrong");
  EXPECT_EQ(verdict(kValues, "bool[3] 0", "float32[1,1,3,1] nan"), "wrong");
  EXPECT_EQ(verdict(kValues, "float32[3] -3.4028235e38", "float32[1,1,3,1] 2"), "wrong");
  EXPECT_EQ(verdict(kValues, "bool[1] 1", "float32[1,1,3,1] 6"), "unspecified");
  EXPECT_EQ(verdict("float32[1,1,3,1] 2 4 nan", "bool[3] 1 1 0", "float32[1,1,3,1] 3"), "unspecified");
  EXPECT_EQ(verdict_on("Attention", 24,
                       {"",
                        "qk_matmul_output_mode=2",
                        {kPast, kPast, kPast, "bool[1] 0"},
                        {"float32[1,1,1,1] 0", "", "", "float32[1,1,1,1] -3.4028235e38"}}),
            "imprecise");
}

TEST(FlexAttention, Cases) {
  expect_cases(
      "ai.onnx.preview.FlexAttention", 1,
      {
          {"plain", "", {kZeroKeys, kZeroKeys, kValues}, {"float32[1,1,3,1] 6"}},
          {"scores",
           "score_mod = g (float[B,H,L,S] s) => (float[B,H,L,S] t) <float[3] m = {0, -1000, 0}> { t = Add(s, m) }",
           {kZeroKeys, kZeroKeys, kValues},
           {"float32[1,1,3,1] 7"}},
          {"weights",
           "prob_mod = g (float[B,H,L,S] p) => (float[B,H,L,S] q) { q = Add(p, p) }",
           {kZeroKeys, kZeroKeys, kValues},
           {"float32[1,1,3,1] 12"}},
          {"another shape",
           "prob_mod = g (float[B,H,L,S] p) => (float[B,H,L,S] q) { q = ReduceSum(p) }",
           {kZeroKeys, kZeroKeys, kValues},
           {},
           "prob_mod must give"},
      });
}

TEST(MultiHeadAttention, Cases) {
  constexpr const char *kFlat = "float32[1,3,1] 0", *kX = "float32[1,3,1] 2 4 12", *kOnlyValues = "float32[1,3] 0 0 1";
  expect_cases(
      "com.microsoft.Attention", 1,
      {
          {"a length", "num_heads=1", {kX, kOnlyValues, "float32[3] 0 0 1", "int32[1] 2"}, {"float32[1,3,1] 4"}},
          {"left padding", "num_heads=1", {kX, kOnlyValues, "", "int32[2] 3 1"}, {"float32[1,3,1] 8"}},
          {"a past",
           "num_heads=1, unidirectional=1",
           {kX, kOnlyValues, "", "", "float32[2,1,1,1,1] 5 6"},
           {"float32[1,3,1] 4 4 6", "float32[2,1,1,4,1] 5 0 0 0 6 2 4 12"}},
          {"random",
           "num_heads=2, qkv_hidden_sizes=[8,8,6]",
           {"float32[2,9,20] random", "float32[20,22] random"},
           {"float32[2,9,6]"}},
          {"sizes differ", "num_heads=1, qkv_hidden_sizes=[1,1,2]", {kX, kOnlyValues}, {}, "do not hold"},
          {"rotary", "num_heads=1, do_rotary=1", {kX, kOnlyValues}, {}, "do_rotary is not supported"},
      });
  expect_cases(
      "com.microsoft.MultiHeadAttention", 1,
      {
          {"a bias and a mask",
           "num_heads=1",
           {kFlat, kFlat, kX, "float32[3] 0 2 1", "int32[1,3] 1 0 1"},
           {"float32[1,3,1] 8", "float32[1,1,3,1] 2"}},
          {"split keys", "num_heads=1", {kFlat, kZeroKeys, kValues}, {"float32[1,3,1] 6"}},
          {"all packed", "num_heads=1", {"float32[1,2,1,3,1] 0 1 2 0 1 4"}, {"float32[1,2,1] 3"}},
          {"keys and values packed", "num_heads=1", {kFlat, "float32[1,2,1,2,1] 1 2 1 4"}, {"float32[1,3,1] 3"}},
          {"a megatron mask", "num_heads=1", {kFlat, kFlat, kX, "", "int32[1,1,3,3] 1"}, {}, "is not supported"},
      });
}

TEST(GroupQueryAttention, Cases) {
  constexpr const char *kFlat = "float32[1,3,1] 0", *kX = "float32[1,3,1] 2 4 12", *kOne = "float32[2,1,1] 0";
  constexpr const char* kHeads = "num_heads=1, kv_num_heads=1";
  constexpr const char* kCache = "float32[2,1,3,1] 2 4 0 6 0 0";
  expect_cases(
      "com.microsoft.GroupQueryAttention", 1,
      {
          {"a prompt",
           kHeads,
           {kFlat, kFlat, kX, "", "", "int32[1] 2", "int32[] 3"},
           {"float32[1,3,1] 2 3 6", kZeroKeys, kValues}},
          {"a window",
           "num_heads=1, kv_num_heads=1, local_window_size=2",
           {kFlat, kFlat, kX, "", "", "int32[1] 2", "int32[] 3"},
           {"float32[1,3,1] 2 3 8"}},
          {"a sink",
           "num_heads=1, kv_num_heads=1, smooth_softmax=1",
           {kFlat, kFlat, kX, "", "", "int32[1] 2", "int32[] 3"},
           {"float32[1,3,1] 1 2 4.5"}},
          {"sequences of two lengths",
           kHeads,
           {kOne, kOne, "float32[2,1,1] 12", kCache, kCache, "int32[2] 2 1", "int32[] 3"},
           {"float32[2,1,1] 6 9", kCache, "float32[2,1,3,1] 2 4 12 6 12 0"}},
          {"normalised keys",
           kHeads,
           {"float32[1,1,6] 1 1 10 -70 3 4", "", "", "", "", "int32[1] 0", "int32[] 1", "", "", "", "", "", "", "",
            "float32[2] 1", "float32[2] 5"},
           {"float32[1,1,2] 3 4", "float32[1,1,1,2] 1 -7"}},
          {"a past that is too short",
           kHeads,
           {kOne, kOne, kOne, kCache, kCache, "int32[2] 4 1", "int32[] 5"},
           {},
           "the past holds 3"},
          {"past the total", kHeads, {kFlat, kFlat, kX, "", "", "int32[1] 3", "int32[] 3"}, {}, "seqlens_k[0] is 3"},
      });
}

TEST(RotaryEmbedding, Cases) {
  // Position 1 is a quarter turn.
  constexpr const char *kX = "float32[1,2,4] 1 2 3 4 1 2 3 4", *kCos = "float32[2,2] 1 1 0 0",
                       *kSin = "float32[2,2] 0 0 1 1";
  expect_cases("RotaryEmbedding", 23,
               {
                   {"halves", "num_heads=1", {kX, kCos, kSin, "int64[1,2] 1 0"}, {"float32[1,2,4] -3 -4 1 2 1 2 3 4"}},
                   {"interleaved",
                    "num_heads=1, interleaved=1",
                    {kX, kCos, kSin, "int64[1,2] 1 0"},
                    {"float32[1,2,4] -2 1 -4 3 1 2 3 4"}},
                   {"partly, with no positions",
                    "rotary_embedding_dim=2",
                    {"float16[1,1,1,3] 1 2 3", "float16[1,1,1] 0", "float16[1,1,1] 1"},
                    {"float16[1,1,1,3] -2 1 3"}},
                   {"past the cache", "num_heads=1", {kX, kCos, kSin, "int64[1,2] 2 0"}, {}, "index 2"},
                   {"a cache that is too wide", "num_heads=2", {kX, kCos, kSin, "int64[1,2] 0"}, {}, "hold 2 pairs"},
               });
  expect_cases("com.microsoft.RotaryEmbedding", 1,
               {{"an offset", "", {kX, "int64[1] 0", kCos, kSin}, {"float32[1,2,4] 1 2 3 4 -3 -4 1 2"}},
                {"past the cache", "", {kX, "int64[1] 1", kCos, kSin}, {}, "a position is 2"}});
  EXPECT_EQ(verdict_on("RotaryEmbedding", 23, {"", "num_heads=1", {kX, kCos, kSin, "int64[1,2] 1 0"}, {kX}}), "wrong");
}

TEST(LinearAttention, Cases) {
  constexpr const char *kOnes = "float32[1,2,1] 1", *kX = "float32[1,2,1] 4 8";
  expect_cases("LinearAttention", 29,
               {
                   {"linear",
                    "q_num_heads=1, kv_num_heads=1, update_rule=\"linear\", scale=2.0",
                    {kOnes, kOnes, kX, kPast},
                    {"float32[1,2,1] 20 36", "float32[1,1,1,1] 18", "float32[1,2,1,1,1] 10 18"}},
                   {"gated delta",
                    "q_num_heads=1, kv_num_heads=1",
                    {kOnes, kOnes, kX, kPast, "float32[1,2,1] -inf 0", "float32[1,2,1] 0.5"},
                    {"float32[1,2,1] 2 5", "float32[1,1,1,1] 5"}},
                   {"a state of another type",
                    "q_num_heads=2, kv_num_heads=2, v_num_heads=4, update_rule=\"gated\"",
                    {"float16[2,3,6] random", "float16[2,3,6] random", "float16[2,3,36] random",
                     "float32[2,4,3,9] random", "float16[2,3,12] -0.5"},
                    {"float16[2,3,36]", "float32[2,4,3,9]"}},
                   {"no decay", "q_num_heads=1, kv_num_heads=1", {kOnes, kOnes, kX}, {}, "decay must be given"},
               });
}

}  // namespace
}  // namespace lockstep::testing
