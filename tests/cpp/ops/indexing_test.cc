#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

TEST(Gather, Cases) {
  expect_cases("Gather", 13,
               {
                   {"negative", "axis=1", {"float32[2,3] 1 2 3 4 5 6", "int32[1,2] -1 0"}, {"float32[2,1,2] 3 1 6 4"}},
                   {"scalar", "", {"int64[2] 5 9007199254740993", "int64[] 1"}, {"int64[] 9007199254740993"}},
                   {"strings", "", {"string[2] a|b", "int64[3] 1 1 0"}, {"string[3] b|b|a"}},
                   {"no indices", "", {"float32[0,2]", "int64[0]"}, {"float32[0,2]"}},
                   {"too large", "", {"float32[3]", "int64[2] 0 3"}, {}, "index 3 is out of the range [-3, 2]"},
                   {"too small", "", {"float32[3]", "int64[] -4"}, {}, "index -4 is out of the range [-3, 2]"},
                   {"empty axis", "", {"float32[0]", "int64[] 0"}, {}, "nothing to index"},
                   {"float indices", "", {"float32[3]", "float32[] 0"}, {}, "must hold integers"},
               });
}

TEST(GatherElements, Cases) {
  expect_cases(
      "GatherElements", 13,
      {
          {"fewer columns", "", {"float32[2,3] 1 2 3 4 5 6", "int64[3,2] 1 0 -2 -1 0 0"}, {"float32[3,2] 4 2 1 5 1 2"}},
          {"last axis", "axis=-1", {"string[2,2] a|b|c|d", "int32[2,1] 1 0"}, {"string[2,1] b|c"}},
          {"empty", "", {"float32[2,2]", "int64[0,2]"}, {"float32[0,2]"}},
          {"out of range", "", {"float32[2]", "int64[1] 2"}, {}, "index 2 is out of the range [-2, 1]"},
          {"more columns", "", {"float32[2,1]", "int64[1,2]"}, {}, "do not fit"},
      });
}

TEST(GatherND, Cases) {
  expect_cases(
      "GatherND", 13,
      {
          {"elements", "", {"int32[2,2] 1 2 3 4", "int64[2,2] -1 0 0 1"}, {"int32[2] 3 2"}},
          {"batches", "batch_dims=1", {"int32[2,2,2] 0 1 2 3 4 5 6 7", "int64[2,1] 1 0"}, {"int32[2,2] 2 3 4 5"}},
          {"empty slices", "", {"float32[2,0]", "int64[1,1] 1"}, {"float32[1,0]"}},
          {"out of range", "", {"float32[2,3]", "int64[2] 0 3"}, {}, "index 3 is out of the range [-3, 2]"},
          {"tuples too long", "", {"float32[2]", "int64[2]"}, {}, "do not fit"},
          {"batches differ", "batch_dims=1", {"float32[2,2]", "int64[3,1]"}, {}, "do not fit"},
          {"scalar indices", "", {"float32[2]", "int64[]"}, {}, "do not fit"},
      });
}

TEST(ScatterElements, Cases) {
  expect_cases(
      "ScatterElements", 29,
      {
          {"replace", "axis=1", {"string[1,3] a|b|c", "int64[1,2] -1 0", "string[1,2] x|y"}, {"string[1,3] y|b|x"}},
          {"add wraps", R"(reduction="add")", {"int8[2] 100 1", "int64[2] 0 0", "int8[2] 20 10"}, {"int8[2] -126 1"}},
          {"add is or", R"(reduction="add")", {"bool[2] 1 0", "int64[1] 0", "bool[1] 1"}, {"bool[2] 1 0"}},
          {"mul", R"(reduction="mul")", {"float16[2] 2 3", "int64[2] 1 1", "float16[2] 0.5 4"}, {"float16[2] 2 6"}},
          {"max beyond 2^53",
           R"(reduction="max")",
           {"int64[1] 9007199254740992", "int64[1] 0", "int64[1] 9007199254740993"},
           {"int64[1] 9007199254740993"}},
          {"min passes NaN on",
           R"(reduction="min")",
           {"float32[2] 1 nan", "int64[2] 0 1", "float32[2] nan 0"},
           {"float32[2] nan nan"}},
          {"an integer mean rounds down",
           R"(reduction="mean")",
           {"int32[3] -1 1 9", "int64[2] 0 1", "int32[2] -2 2"},
           {"int32[3] -2 1 9"}},
          {"a mean does not overflow",
           R"(reduction="mean")",
           {"int64[1] 9223372036854775807", "int64[1] 0", "int64[1] 9223372036854775805"},
           {"int64[1] 9223372036854775806"}},
          {"a float mean does not overflow",
           R"(reduction="mean")",
           {"float32[1] 3e38", "int64[1] 0", "float32[1] 3e38"},
           {"float32[1] 3e38"}},
          {"out of range", "", {"float32[2]", "int64[1] -3", "float32[1]"}, {}, "index -3 is out of the range [-2, 1]"},
          {"updates differ", "", {"float32[2]", "int64[1]", "float32[2]"}, {}, "must have the shape [1]"},
          {"adding strings",
           R"(reduction="add")",
           {"string[1] a", "int64[1]", "string[1] b"},
           {},
           "does not take string"},
      });
  EXPECT_EQ(
      verdict_on(
          "ScatterElements", 29,
          {"the first of two wins", "", {"float32[2] 0 0", "int64[2] 0 0", "float32[2] 1 2"}, {"float32[2] 1 0"}}),
      "unspecified");
  EXPECT_EQ(
      verdict_on(
          "ScatterElements", 29,
          {"another element changes", "", {"float32[2] 0 0", "int64[2] 0 0", "float32[2] 1 2"}, {"float32[2] 2 1"}}),
      "wrong");
  EXPECT_EQ(verdict_on("ScatterElements", 29,
                       {"another order",
                        R"(reduction="add")",
                        {"float32[1] 1", "int64[2] 0 0", "float32[2] 1e8 -1e8"},
                        {"float32[1] 0"}}),
            "ok");
  EXPECT_EQ(verdict_on("ScatterElements", 29,
                       {"an update is lost",
                        R"(reduction="add")",
                        {"float32[1] 1", "int64[2] 0 0", "float32[2] 2 3"},
                        {"float32[1] 4"}}),
            "wrong");
  EXPECT_EQ(verdict_on("ScatterElements", 29,
                       {"a scaled product",
                        R"(reduction="mul")",
                        {"float32[1] 2", "int64[1] 0", "float32[1] 3"},
                        {"float32[1] 6.006"}}),
            "wrong");
  EXPECT_EQ(verdict_on("ScatterElements", 29,
                       {"NaN is passed over",
                        R"(reduction="max")",
                        {"float32[1] 1", "int64[1] 0", "float32[1] nan"},
                        {"float32[1] 1"}}),
            "unspecified");
  expect_cases("Scatter", 9,
               {
                   {"the old name", "", {"float32[2] 1 2", "int32[1] 1", "float32[1] 5"}, {"float32[2] 1 5"}},
               });
}

TEST(ScatterND, Cases) {
  expect_cases(
      "ScatterND", 29,
      {
          {"rows", "", {"float32[2,2] 1 2 3 4", "int64[1,1] -1", "float32[1,2] 5 6"}, {"float32[2,2] 1 2 5 6"}},
          {"empty tuples address everything",
           R"(reduction="add")",
           {"float32[2] 1 2", "int64[2,0]", "float32[2,2] 1 2 3 4"},
           {"float32[2] 5 8"}},
          {"mean",
           R"(reduction="mean")",
           {"float32[2,2] 1 2 3 4", "int32[2,1] 0 0", "float32[2,2] 3 4 5 6"},
           {"float32[2,2] 3 4 3 4"}},
          {"no updates", "", {"float32[1] 1", "int64[0,1]", "float32[0]"}, {"float32[1] 1"}},
          {"out of range", "", {"float32[2]", "int64[1,1] 2", "float32[1]"}, {}, "index 2 is out of the range [-2, 1]"},
          {"types differ", "", {"float32[2]", "int64[1,1]", "float64[1]"}, {}, "an earlier one is float32"},
      });
}

TEST(TensorScatter, Cases) {
  expect_cases("TensorScatter", 24,
               {
                   {"from the start", "", {"float32[1,3,1] 1 2 3", "float32[1,1,1] 9"}, {"float32[1,3,1] 9 2 3"}},
                   {"circular",
                    R"(mode="circular", axis=1)",
                    {"int32[2,3] 0", "int32[2,2] 1 2 3 4", "int64[2] 2 -2"},
                    {"int32[2,3] 2 0 1 0 3 4"}},
                   {"past the end",
                    "axis=1",
                    {"float32[1,3]", "float32[1,2]", "int64[1] 2"},
                    {},
                    "index 2 is out of the range [0, 1]"},
                   {"too long", "axis=1", {"float32[1,1]", "float32[1,2]"}, {}, "does not fit"},
                   {"batch axis", "", {"float32[1,3]", "float32[1,3]"}, {}, "batch axis"},
               });
}

TEST(Compress, Cases) {
  expect_cases("Compress", 11,
               {
                   {"short condition", "axis=-1", {"float32[2,3] 1 2 3 4 5 6", "bool[2] 0 1"}, {"float32[2,1] 2 5"}},
                   {"flattened", "", {"string[2,2] a|b|c|d", "bool[4] 1 0 0 1"}, {"string[2] a|d"}},
                   {"nothing", "axis=0", {"float32[2,2]", "bool[2] 0"}, {"float32[0,2]"}},
                   {"past the end", "", {"float32[1]", "bool[2] 1"}, {}, "selects index 1"},
               });
}

TEST(NonZero, Cases) {
  expect_cases("NonZero", 13,
               {
                   {"NaN counts and -0 does not", "", {"float32[2,2] nan -0 0 1e-45"}, {"int64[2,2] 0 1 0 1"}},
                   {"three axes", "", {"bool[2,2,2] 0 1 1 0 1 0 0 1"}, {"int64[3,4] 0 0 1 1 0 1 0 1 1 0 0 1"}},
                   {"strings", "", {"string[2] |a"}, {"int64[1,1] 1"}},
                   {"scalar", "", {"int32[] 3"}, {"int64[0,1]"}},
                   {"empty", "", {"float32[0,2]"}, {"int64[2,0]"}},
               });
}

TEST(Unique, Cases) {
  expect_cases("Unique", 11,
               {
                   {"first occurrence",
                    "sorted=0",
                    {"float32[6] 2 1 1 3 4 3"},
                    {"float32[4] 2 1 3 4", "int64[4] 0 1 3 4", "int64[6] 0 1 1 2 3 2", "int64[4] 1 2 2 1"}},
                   {"signs", "", {"float32[4] 0 -1 -0 -inf"}, {"float32[3] -inf -1 0"}},
                   {"beyond 2^53",
                    "",
                    {"int64[3] 9007199254740993 -1 9007199254740992"},
                    {"int64[3] -1 9007199254740992 9007199254740993"}},
                   {"columns", "axis=1", {"int32[2,3] 1 0 1 5 7 5"}, {"int32[2,2] 0 1 7 5", "", "int64[3] 1 0 1"}},
                   {"strings", "", {"string[3] b|a|b"}, {"string[2] a|b"}},
                   {"empty", "", {"float32[0]"}, {"float32[0]", "int64[0]"}},
               });
  EXPECT_EQ(verdict_on("Unique", 11, {"each NaN apart", "", {"float32[2] nan nan"}, {"float32[2] nan nan"}}),
            "unspecified");
  EXPECT_EQ(verdict_on("Unique", 11, {"unsorted", "", {"float32[2] 2 1"}, {"float32[2] 2 1"}}), "wrong");
}

}  // namespace
}  // namespace lockstep::testing
