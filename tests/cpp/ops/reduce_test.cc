#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

constexpr const char* kMatrix = "float32[2,3] 1 -2 3 -4 5 6";
constexpr const char* kLastAxis = "int64[1] -1";

TEST(Reduce, Axes) {
  expect_cases(
      "ReduceSum", 13,
      {
          {"all axes", "", {kMatrix}, {"float32[1,1] 9"}},
          {"empty axes are all", "keepdims=0", {kMatrix, "int64[0]"}, {"float32[] 9"}},
          {"rows", "keepdims=0", {kMatrix, kLastAxis}, {"float32[2] 2 7"}},
          {"columns", "", {kMatrix, "int64[1] 0"}, {"float32[1,3] -3 3 9"}},
          {"an axis twice", "", {kMatrix, "int64[2] 1 -1"}, {"float32[2,1] 2 7"}},
          {"axes apart", "keepdims=0", {"float64[2,2,2] 1 2 4 8 16 32 64 128", "int64[2] 0 2"}, {"float64[2] 51 204"}},
          {"an axis of one", "keepdims=0", {"float32[2,1] 3 4", kLastAxis}, {"float32[2] 3 4"}},
          {"a scalar", "", {"float16[] 3"}, {"float16[] 3"}},
          {"no axes", "noop_with_empty_axes=1", {kMatrix}, {kMatrix}},
          {"a row longer than a piece", "", {"float32[2,70000] 0.5", kLastAxis}, {"float32[2,1] 35000"}},
          {"many passes", "", {"float32[3,4,5,6,7] random", "int64[3] 0 2 4"}, {"float32[1,4,1,6,1]"}},
          {"no outputs", "", {"float32[0,3]", kLastAxis}, {"float32[0,1]"}},
          {"axis out of range", "", {kMatrix, "int64[1] 2"}, {}, "axis 2"},
      });
  expect_cases("ReduceSum", 11, {{"axes as an attribute", "axes=[-2]", {kMatrix}, {"float32[1,3] -3 3 9"}}});
  expect_cases("ReduceSumSquare", 18,
               {{"no axes still squares", "noop_with_empty_axes=1", {"float32[2] -2 3"}, {"float32[2] 4 9"}}});
}

TEST(Reduce, EachKind) {
  const struct {
    const char *op, *input, *result, *of_nothing;
  } kinds[] = {
      {"ReduceMean", kMatrix, "float32[] 1.5", "float32[] nan"},
      {"ReduceL1", kMatrix, "float32[] 21", "float32[] 0"},
      {"ReduceL2", "float32[2] 3 -4", "float32[] 5", "float32[] 0"},
      {"ReduceSumSquare", kMatrix, "float32[] 91", "float32[] 0"},
      {"ReduceLogSum", kMatrix, "float32[] 2.19722458", "float32[] -inf"},
      {"ReduceLogSumExp", "float32[2] 1000 1000", "float32[] 1000.693147", "float32[] -inf"},
      {"ReduceProd", kMatrix, "float32[] 720", "float32[] 1"},
      {"ReduceMax", kMatrix, "float32[] 6", "float32[] -inf"},
      {"ReduceMin", kMatrix, "float32[] -4", "float32[] inf"},
  };
  for (const auto& kind : kinds) {
    expect_cases(kind.op, 18,
                 {
                     {"everything", "keepdims=0", {kind.input}, {kind.result}},
                     {"nothing", "keepdims=0", {"float32[2,0]"}, {kind.of_nothing}},
                     {"two passes", "", {"float16[3,9,3] random", "int64[2] 0 2"}, {"float16[1,9,1]"}},
                 });
  }
}

TEST(Reduce, LogSumExpOfInfinities) {
  expect_cases(
      "ReduceLogSumExp", 18,
      {
          {"fully masked", "keepdims=0", {"float32[3,11] -inf"}, {"float32[] -inf"}},
          {"by rows", "keepdims=0", {"float32[3,2] -inf 2 inf inf nan inf", kLastAxis}, {"float32[3] 2 inf nan"}},
      });
  EXPECT_EQ(verdict_on("ReduceLogSumExp", 18, {"", "", {"float32[2] -inf"}, {"float32[1] nan"}}), "wrong");
  EXPECT_EQ(verdict_on("ReduceLogSumExp", 18, {"", "", {"float32[2] -0.69314718"}, {"float32[1] 1e-7"}}), "ok");
  EXPECT_EQ(verdict_on("ReduceLogSumExp", 18, {"", "", {"float32[2] 0"}, {"float32[1] 0.69384"}}), "wrong");
}

TEST(Reduce, Integers) {
  expect_cases("ReduceSum", 13,
               {{"past 2^53", "", {"int64[2] 9007199254740993 2"}, {"int64[1] 9007199254740995"}},
                {"wraps", "", {"int32[2] 2147483647 1"}, {"int32[1] -2147483648"}}});
  expect_cases("ReduceMean", 18,
               {{"truncates", "", {"int32[2] -3 -4"}, {"int32[1] -3"}},
                {"does not overflow", "", {"int64[2] 9223372036854775807"}, {"int64[1] 9223372036854775807"}}});
  expect_cases("ReduceL1", 18, {{"signs", "", {"int64[2] -3 4"}, {"int64[1] 7"}}});
  expect_cases("ReduceL2", 18, {{"root", "", {"uint32[2] 3 4"}, {"uint32[1] 5"}}});
  expect_cases("ReduceMax", 20,
               {{"bool", "", {"bool[2] 0 1"}, {"bool[1] 1"}},
                {"no int8", "", {"int8[0]"}, {"int8[1] -128"}},
                {"large uint64", "", {"uint64[2] 18446744073709551615 1"}, {"uint64[1] 18446744073709551615"}}});
  expect_cases(
      "ReduceMin", 20,
      {{"no bool", "", {"bool[0]"}, {"bool[1] 1"}}, {"no int64", "", {"int64[0]"}, {"int64[1] 9223372036854775807"}}});
}

TEST(Reduce, Rules) {
  const auto verdict = [](const char* op, const char* x, const char* y) {
    return verdict_on(op, 18, {"", "", {x}, {y}});
  };
  EXPECT_EQ(verdict("ReduceSum", "float32[3] 1e8 1 -1e8", "float32[1] 0"), "ok");
  EXPECT_EQ(verdict("ReduceMean", kMatrix, "float32[1,1] 1.5015"), "wrong");
  EXPECT_EQ(verdict("ReduceL2", "float32[2] 3 4", "float32[1] 5.005"), "wrong");
  EXPECT_EQ(verdict("ReduceProd", kMatrix, "float32[1,1] 720.7"), "wrong");
  EXPECT_EQ(verdict("ReduceProd", "float32[4] 1e30 1e-30 1e30 1e-30", "float32[1] inf"), "unspecified");
  EXPECT_EQ(verdict("ReduceMax", "float32[2] nan 1", "float32[1] 1"), "unspecified");
  EXPECT_EQ(verdict("ReduceMax", "float32[2] -inf", "float32[1] -3.4028235e38"), "wrong");
  EXPECT_EQ(verdict("ReduceMean", "float32[0]", "float32[1] 0"), "unspecified");
  EXPECT_EQ(verdict("ReduceMean", "int32[2] -3 -4", "int32[1] -4"), "unspecified");
  EXPECT_EQ(verdict("ReduceMean", "int32[2] 3 5", "int32[1] 3"), "wrong");
  EXPECT_EQ(verdict("ReduceSum", "int32[2] 2147483647 1", "int32[1] 2147483647"), "unspecified");
  EXPECT_EQ(verdict("ReduceSum", "int64[2] 9007199254740993 0", "int64[1] 9007199254740992"), "wrong");
}

TEST(ArgMax, Cases) {
  constexpr const char* kTies = "float32[2,3] 5 1 5 2 7 7";
  expect_cases("ArgMax", 13,
               {
                   {"first", "axis=1, keepdims=0", {kTies}, {"int64[2] 0 1"}},
                   {"last", "axis=-1, select_last_index=1", {kTies}, {"int64[2,1] 2 2"}},
                   {"columns", "", {kTies}, {"int64[1,3] 0 1 1"}},
                   {"NaN wins", "", {"float32[10] 1 2 3 4 inf 6 7 nan 9 nan"}, {"int64[1] 7"}},
                   {"past 2^53", "", {"int64[2] 9007199254740992 9007199254740993"}, {"int64[1] 1"}},
                   {"no lines", "axis=1", {"float32[0,3]"}, {"int64[0,1]"}},
                   {"an empty axis", "", {"float32[0,3]"}, {}, "is empty"},
               });
  expect_cases("ArgMin", 1, {{"rows", "axis=1", {"int8[2,2] 3 -1 0 0"}, {"int64[2,1] 1 0"}}});
  EXPECT_EQ(verdict_on("ArgMax", 13, {"", "", {"float32[2] 1"}, {"int64[1] 1"}}), "wrong");
  EXPECT_EQ(verdict_on("ArgMax", 13, {"", "", {"float32[2] nan 1"}, {"int64[1] 1"}}), "unspecified");
}

TEST(Hardmax, ChangedAtOpset13) {
  constexpr const char* kInput = "float32[1,2,2] 1 4 3 4";
  expect_cases("Hardmax", 11, {{"flattens", "", {kInput}, {"float32[1,2,2] 0 1 0 0"}}});
  expect_cases("Hardmax", 13,
               {{"one axis", "axis=1", {kInput}, {"float32[1,2,2] 0 1 1 0"}},
                {"empty", "", {"float16[2,0]"}, {"float16[2,0]"}}});
}

TEST(TopK, Cases) {
  constexpr const char* kRow = "int32[16] 3 9 1 9 0 2 4 5 6 7 8 1 9 0 11 2";
  expect_cases(
      "TopK", 11,
      {
          {"ties go by index", "", {kRow, "int64[1] 3"}, {"int32[3] 11 9 9", "int64[3] 14 1 3"}},
          {"smallest", "largest=0", {kRow, "int64[1] 3"}, {"int32[3] 0 0 1", "int64[3] 4 13 2"}},
          {"columns", "axis=0", {kMatrix, "int64[1] 1"}, {"float32[1,3] 1 5 6", "int64[1,3] 0 1 1"}},
          {"NaN is largest", "", {"float32[3] inf nan 1", "int64[1] 3"}, {"float32[3] nan inf 1", "int64[3] 1 0 2"}},
          {"any order", "sorted=0", {kRow, "int64[1] 2"}, {"int32[2] 9 11", "int64[2] 1 14"}},
          {"none", "", {kMatrix, "int64[1] 0"}, {"float32[2,0]", "int64[2,0]"}},
          {"too many", "", {kMatrix, "int64[1] 4"}, {}, "k is 4"},
      });
  expect_cases("TopK", 1, {{"k as an attribute", "k=1", {kMatrix}, {"float32[2,1] 3 6", "int64[2,1] 2"}}});
  EXPECT_EQ(verdict_on("TopK", 11, {"", "sorted=0", {kRow, "int64[1] 2"}, {"int32[2] 9 11", "int64[2] 3 14"}}),
            "wrong");
  EXPECT_EQ(verdict_on("TopK", 11, {"", "", {kRow, "int64[1] 2"}, {"int32[2] 9 11", "int64[2] 1 14"}}), "wrong");
}

TEST(Cumulative, Cases) {
  constexpr const char* kRow = "float32[3] 1 2 3";
  expect_cases("CumSum", 14,
               {
                   {"plain", "", {kRow, "int32[] 0"}, {"float32[3] 1 3 6"}},
                   {"exclusive", "exclusive=1", {kRow, "int32[] 0"}, {"float32[3] 0 1 3"}},
                   {"both", "exclusive=1, reverse=1", {kRow, "int32[] 0"}, {"float32[3] 5 3 0"}},
                   {"columns",
                    "reverse=1",
                    {"int64[2,2] 1 2 9007199254740992 4", "int64[] -2"},
                    {"int64[2,2] 9007199254740993 6 9007199254740992 4"}},
                   {"long", "", {"float32[2,3000] random", "int64[] 1"}, {"float32[2,3000]"}},
                   {"empty", "", {"float32[0,2]", "int64[] 0"}, {"float32[0,2]"}},
                   {"a scalar", "", {"float32[] 1", "int64[] 0"}, {}, "axis 0"},
               });
  expect_cases("CumProd", 26, {{"both", "exclusive=1, reverse=1", {kRow, "int32[] 0"}, {"float32[3] 6 3 1"}}});
  expect_cases(
      "LogCumSumExp", 29,
      {
          {"edges", "", {"float32[6] -inf 1000 1000 inf 0 nan"}, {"float32[6] -inf 1000 1000.693147 inf inf nan"}},
      });
  EXPECT_EQ(verdict_on("CumSum", 14, {"", "", {kRow, "int32[] 0"}, {"float32[3] 1 3 6.006"}}), "wrong");
}

}  // namespace
}  // namespace lockstep::testing
