#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

TEST(MatMul, Cases) {
  expect_cases(
      "MatMul", 13,
      {
          {"matrices", "", {"float32[2,2] 1 2 3 4", "float32[2,1] 5 6"}, {"float32[2,1] 17 39"}},
          {"two vectors", "", {"float32[2] 1 2", "float32[2] 3 4"}, {"float32[] 11"}},
          {"a vector on the left", "", {"float64[2] 1 2", "float64[2,2,1] 1 2 3 4"}, {"float64[2,1] 5 11"}},
          {"a vector on the right", "", {"float16[2,1,2] 1 2 3 4", "float16[2] 1 1"}, {"float16[2,1] 3 7"}},
          {"batches broadcast both ways",
           "",
           {"float32[2,1,1,1] 1 2", "float32[3,1,1] 1 2 3"},
           {"float32[2,3,1,1] 1 2 3 2 4 6"}},
          {"long sums", "", {"float32[3,7,900] random", "float32[900,20] random"}, {"float32[3,7,20]"}},
          {"bfloat16", "", {"bfloat16[5,40] random", "bfloat16[40,9] random"}, {"bfloat16[5,9]"}},
          {"an empty sum", "", {"float32[2,0]", "float32[0,3]"}, {"float32[2,3] 0"}},
          {"an empty batch", "", {"float32[0,2,3]", "float32[3,4] 1"}, {"float32[0,2,4]"}},
          {"zero times infinity", "", {"float32[1,2] 0 1", "float32[2,1] inf 1"}, {"float32[1,1] nan"}},
          {"past 2^53", "", {"int64[1,2] 9007199254740993 1", "int64[2,1] 1 2"}, {"int64[1,1] 9007199254740995"}},
          {"wraps", "", {"uint32[2] 4294967295 1", "uint32[2] 2 5"}, {"uint32[] 3"}},
          {"K differs", "", {"float32[2,3] 0", "float32[4,5] 0"}, {}, "A [2,3] has K=3, but B [4,5] has K=4"},
          {"a scalar", "", {"float32[] 1", "float32[1] 1"}, {}, "must not be scalars"},
          {"types differ", "", {"float32[1] 1", "int32[1] 1"}, {}, "input 1 is int32"},
      });
}

TEST(MatMul, Rule) {
  const auto verdict = [](const char* got) {
    return verdict_on("MatMul", 13, {"", "", {"float32[3] 1000000 1 -1000000", "float32[3] 1 0.01 1"}, {got}});
  };
  EXPECT_EQ(verdict("float32[] 0"), "ok");  // What float32 makes of it, adding from the left.
  EXPECT_EQ(verdict("float32[] 1000"), "wrong");
  EXPECT_EQ(verdict_on("MatMul", 13, {"", "", {"float32[2] 1.1 2.3", "float32[2] 3.1 4.3"}, {"float32[] 13.3533"}}),
            "wrong");
}

TEST(Gemm, Cases) {
  expect_cases(
      "Gemm", 13,
      {
          {"transposed", "transA=1, transB=1", {"float32[2,1] 1 2", "float32[2,2] 1 2 3 4"}, {"float32[1,2] 5 11"}},
          {"scaled, with a row",
           "alpha=2.0, beta=0.5",
           {"float32[2,1] 1 2", "float32[1,2] 1 3", "float32[2] 2 4"},
           {"float32[2,2] 3 8 5 14"}},
          {"a column",
           "",
           {"float32[2,1] 1 2", "float32[1,2] 1 3", "float32[2,1] 10 20"},
           {"float32[2,2] 11 13 22 26"}},
          {"a scalar", "", {"float32[2,1] 1 2", "float32[1,2] 1 3", "float32[] 10"}, {"float32[2,2] 11 13 12 16"}},
          {"a column onto a column",
           "",
           {"float32[2,1] 1 2", "float32[1,1] 3", "float32[2,1] 10 20"},
           {"float32[2,1] 13 26"}},
          {"only C is left", "beta=2.0", {"float32[1,0]", "float32[0,2]", "float32[2] 1 2"}, {"float32[1,2] 2 4"}},
          {"integers", "alpha=2.0, beta=-1.0", {"int32[1,2] 1 2", "int32[2,1] 3 4", "int32[1] 5"}, {"int32[1,1] 17"}},
          {"C is too large", "", {"float32[1,1] 1", "float32[1,1] 1", "float32[2] 1"}, {}, "broadcast"},
          {"a batch", "", {"float32[1,1,1] 1", "float32[1,1] 1"}, {}, "must have rank 2"},
      });
  expect_cases(
      "Gemm", 29,
      {
          {"a vector", "transA=1", {"float32[2] 1 2", "float32[2,2] 1 2 3 4", "float32[2] 1 1"}, {"float32[2] 8 11"}},
          {"a transposed batch",
           "transA=1",
           {"float32[2,2,1] 1 2 3 4", "float32[2,1] 1 1", "float32[2,1,1] 10 20"},
           {"float32[2,1,1] 13 27"}},
          {"beta hides C", "beta=0.0", {"float32[1,1] 2", "float32[1,1] 3", "float32[1] nan"}, {"float32[1,1] 6"}},
      });
}

TEST(Gemm, Rule) {
  const OpCase leaks = {"", "beta=0.0", {"float32[1,1] 2", "float32[1,1] 3", "float32[1] inf"}, {"float32[1,1] nan"}};
  EXPECT_EQ(verdict_on("Gemm", 13, leaks), "unspecified");
  EXPECT_EQ(verdict_on("Gemm", 29, leaks), "wrong");
  EXPECT_EQ(verdict_on("Gemm", 13, {"", "alpha=0.5", {"int32[1,1] 3", "int32[1,1] 1"}, {"int32[1,1] 2"}}),
            "unspecified");
}

TEST(FusedProducts, Cases) {
  expect_cases("com.microsoft.FusedGemm", 1,
               {
                   {"leaky",
                    "activation=\"LeakyRelu\", activation_alpha=0.5",
                    {"float32[1,1] 2", "float32[1,2] -3 3"},
                    {"float32[1,2] -3 6"}},
                   {"tanh", "activation=\"Tanh\"", {"float32[4,30] random", "float32[30,5] random"}, {"float32[4,5]"}},
                   {"unknown", "activation=\"Other\"", {"float32[1,1] 2", "float32[1,1] 1"}, {}, "'Other'"},
               });
  expect_cases(
      "com.microsoft.FusedMatMul", 1,
      {
          {"transposed", "alpha=0.5, transB=1", {"float32[1,2] 1 2", "float32[2,2] 2 4 6 8"}, {"float32[1,2] 5 11"}},
          {"batch second",
           "transBatchA=1",
           {"float32[2,3,1] 1 2 3 4 5 6", "float32[3,1,1] 1 10 100"},
           {"float32[3,2,1] 1 4 20 50 300 600"}},
      });
}

TEST(GroupedMatMul, Cases) {
  expect_cases(
      "GroupedMatMul", 29,
      {
          {"two picks",
           "",
           {"float32[2,1] 1 2", "float32[2,1,2] 1 2 3 4", "int64[2,2] 1 0 1 1", "float32[2,2] 0 0 10 10"},
           {"float32[2,2,2] 13 14 1 2 16 18 16 18"}},
          {"transposed", "transB=1", {"float32[1,2] 1 2", "float32[1,1,2] 3 4", "int32[1,1] 0"}, {"float32[1,1,1] 11"}},
          {"no picks", "", {"float32[1,1] 1", "float32[1,1,3] 1", "int64[1,0]"}, {"float32[1,0,3]"}},
          {"a negative index", "", {"float32[1,1] 1", "float32[1,1,1] 1", "int64[1,1] -1"}, {}, "out of range"},
      });
}

}  // namespace
}  // namespace lockstep::testing
