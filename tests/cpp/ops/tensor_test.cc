#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

TEST(Identity, Cases) {
  expect_cases("Identity", 21,
               {
                   {"narrow type", "", {"int4[2] -8 7"}, {"int4[2] -8 7"}},
                   {"sequence", "", {"{float32[1] 1; float32[2] 2 3}"}, {"{float32[1] 1; float32[2] 2 3}"}},
               });
  EXPECT_EQ(verdict_on("Identity", 21, {"one ulp off", "", {"float32[1] 1"}, {"float32[1] 1.0000001"}}), "wrong");
}

TEST(Constant, Cases) {
  expect_cases("Constant", 21,
               {
                   {"tensor", "value=int32[2] {1, 2}", {}, {"int32[2] 1 2"}},
                   {"float", "value_float=1.5", {}, {"float32[] 1.5"}},
                   {"integers", "value_ints=[1, 9007199254740993]", {}, {"int64[2] 1 9007199254740993"}},
                   {"strings", R"(value_strings=["a", "b"])", {}, {"string[2] a|b"}},
                   {"no value", "", {}, {}, "no attribute gives the value"},
                   {"two values", "value_int=1, value_float=1.0", {}, {}, "more than one"},
               });
  expect_cases("ConstantOfShape", 21,
               {
                   {"default", "", {"int64[2] 1 2"}, {"float32[1,2] 0"}},
                   {"scalar", "value=int8[1] {3}", {"int64[0]"}, {"int8[] 3"}},
                   {"empty", "value=int8[1] {3}", {"int64[2] 0 4"}, {"int8[0,4]"}},
                   {"negative", "", {"int64[1] -1"}, {}, "negative size"},
                   {"overflowing", "", {"int64[2] 4294967296 4294967296"}, {}, "too large"},
               });
}

TEST(Shape, Cases) {
  expect_cases("Shape", 21,
               {
                   {"whole", "", {"float32[2,0,4]"}, {"int64[3] 2 0 4"}},
                   {"clamped", "start=-9, end=-1", {"float32[2,3,4]"}, {"int64[2] 2 3"}},
                   {"start past end", "start=2, end=1", {"float32[2,3,4]"}, {"int64[0]"}},
               });
  expect_cases("Size", 21,
               {
                   {"scalar", "", {"string[] a"}, {"int64[] 1"}},
                   {"empty", "", {"float32[3,0]"}, {"int64[] 0"}},
               });
}

TEST(Reshape, Cases) {
  expect_cases("Reshape", 21,
               {
                   {"copied and inferred", "", {"float32[2,3,2] random", "int64[2] 0 -1"}, {"float32[2,6]"}},
                   {"to a scalar", "", {"string[1,1] a", "int64[0]"}, {"string[] a"}},
                   {"allowed zero", "allowzero=1", {"float32[0,3]", "int64[2] 3 0"}, {"float32[3,0]"}},
                   {"inferred zero", "", {"float32[0,3]", "int64[2] -1 3"}, {"float32[0,3]"}},
                   {"zero beside -1", "allowzero=1", {"float32[0,3]", "int64[2] 0 -1"}, {}, "could be anything"},
                   {"two inferred", "", {"float32[4]", "int64[2] -1 -1"}, {}, "one -1"},
                   {"indivisible", "", {"float32[5]", "int64[2] 2 -1"}, {}, "cannot reshape [5] to [2,-1]"},
                   {"zero past the rank", "", {"float32[5]", "int64[2] 5 0"}, {}, "an axis that the input lacks"},
                   {"float shape", "", {"float32[5]", "float32[1] 5"}, {}, "must hold integers"},
               });
  expect_cases("Reshape", 1,
               {
                   {"attribute", "shape=[2, 1]", {"float32[2] 1 2"}, {"float32[2,1] 1 2"}},
               });
  expect_cases("Flatten", 21,
               {
                   {"last", "axis=2", {"float32[2,3] random"}, {"float32[6,1]"}},
                   {"negative", "axis=-2", {"float32[2,3] random"}, {"float32[1,6]"}},
                   {"scalar", "axis=0", {"float32[] 4"}, {"float32[1,1] 4"}},
                   {"past the rank", "axis=3", {"float32[2,3]"}, {}, "axis 3 is out of range"},
               });
}

TEST(Squeeze, Cases) {
  expect_cases("Squeeze", 21,
               {
                   {"all", "", {"float32[1,2,1] 1 2"}, {"float32[2] 1 2"}},
                   {"one", "", {"float32[1,2,1] 1 2", "int64[1] -1"}, {"float32[1,2] 1 2"}},
                   {"none", "", {"float32[1,2] 1 2", "int64[0]"}, {"float32[1,2] 1 2"}},
                   {"not 1", "", {"float32[1,2]", "int64[1] 1"}, {}, "its size is not 1"},
               });
  EXPECT_EQ(verdict_on("Squeeze", 21,
                       {"an empty list taken as all", "", {"float32[1,2] 1 2", "int64[0]"}, {"float32[2] 1 2"}}),
            "unspecified");
  expect_cases("Squeeze", 11,
               {
                   {"attribute", "axes=[0]", {"float32[1,1] 1"}, {"float32[1] 1"}},
               });
  expect_cases("Unsqueeze", 21,
               {
                   {"any order", "", {"float32[2,0]", "int64[2] -1 0"}, {"float32[1,2,0,1]"}},
                   {"repeated", "", {"float32[2]", "int64[2] 0 -3"}, {}, "twice"},
               });
  expect_cases("Unsqueeze", 1,
               {
                   {"attribute", "axes=[1]", {"float32[2] 1 2"}, {"float32[2,1] 1 2"}},
               });
}

TEST(Transpose, Cases) {
  expect_cases("Transpose", 21,
               {
                   {"reversed", "", {"float32[2,3] 1 2 3 4 5 6"}, {"float32[3,2] 1 4 2 5 3 6"}},
                   {"strings", "perm=[1, 0]", {"string[2,2] a|b|c|d"}, {"string[2,2] a|c|b|d"}},
                   {"scalar", "", {"int64[] 3"}, {"int64[] 3"}},
                   {"empty", "", {"float32[0,3]"}, {"float32[3,0]"}},
                   {"repeated axis", "perm=[0, 0]", {"float32[2,2]"}, {}, "no permutation"},
                   {"too few axes", "perm=[0]", {"float32[2,2]"}, {}, "no permutation"},
               });
}

TEST(Expand, Cases) {
  expect_cases("Expand", 13,
               {
                   {"both ways", "", {"float32[2,1] 1 2", "int64[3] 1 1 2"}, {"float32[1,2,2] 1 1 2 2"}},
                   {"to empty", "", {"float32[1] 1", "int64[1] 0"}, {"float32[0]"}},
                   {"mismatch", "", {"float32[2]", "int64[1] 3"}, {}, "do not broadcast"},
                   {"negative", "", {"float32[1]", "int64[1] -1"}, {}, "negative size"},
               });
  expect_cases("Tile", 13,
               {
                   {"two axes", "", {"int32[1,2] 1 2", "int64[2] 2 2"}, {"int32[2,4] 1 2 1 2 1 2 1 2"}},
                   {"never", "", {"float32[2]", "int64[1] 0"}, {"float32[0]"}},
                   {"too few repeats", "", {"float32[2,2]", "int64[1] 2"}, {}, "a count for each axis"},
               });
  expect_cases("Tile", 1,
               {
                   {"one axis", "", {"float32[2,1] 1 2", "float32[] 2", "float32[] 1"}, {"float32[2,2] 1 1 2 2"}},
               });
}

TEST(Concat, Cases) {
  expect_cases(
      "Concat", 13,
      {
          {"inner axis",
           "axis=-1",
           {"float32[2,1] 1 2", "float32[2,0]", "float32[2,2] 3 4 5 6"},
           {"float32[2,3] 1 3 4 2 5 6"}},
          {"strings", "axis=0", {"string[1] a", "string[2] b|c"}, {"string[3] a|b|c"}},
          {"an empty list beside a matrix", "axis=1", {"float32[0]", "float32[1,2] 1 2"}, {"float32[1,2] 1 2"}},
          {"sizes differ",
           "axis=0",
           {"float32[1,2]", "float32[1,3]"},
           {},
           "cannot concatenate float32[1,2] and float32[1,3]"},
          {"types differ", "axis=0", {"float32[1]", "int64[1]"}, {}, "cannot concatenate"},
          {"scalars", "axis=0", {"float32[]", "float32[]"}, {}, "out of range"},
      });
  expect_cases("Concat", 1,
               {
                   {"default axis", "", {"float32[1,1] 1", "float32[1,1] 2"}, {"float32[1,2] 1 2"}},
               });
}

TEST(Split, Cases) {
  expect_cases("Split", 18,
               {
                   {"smaller last part", "num_outputs=2", {"float32[3] 1 2 3"}, {"float32[2] 1 2", "float32[1] 3"}},
                   {"sizes",
                    "axis=1",
                    {"float32[2,2] 1 2 3 4", "int64[3] 1 0 1"},
                    {"float32[2,1] 1 3", "float32[2,0]", "float32[2,1] 2 4"}},
                   {"wrong total", "", {"float32[3]", "int64[1] 2"}, {}, "add up to 2"},
                   {"negative size", "", {"float32[3]", "int64[2] 4 -1"}, {"float32[1]", "float32[1]"}, "is negative"},
                   {"wrong count", "num_outputs=2", {"float32[4]"}, {}, "the node has 1 outputs"},
               });
  expect_cases("Split", 13,
               {
                   {"uneven", "", {"float32[3]"}, {"float32[1]", "float32[1]"}, "2 equal parts"},
               });
  expect_cases("Split", 2,
               {
                   {"attribute", "split=[1, 2]", {"float32[3] 1 2 3"}, {"float32[1] 1", "float32[2] 2 3"}},
               });
  expect_cases("Split", 1,
               {
                   {"sizes as floats", "", {"float32[3] 1 2 3", "float32[2] 2 1"}, {"float32[2] 1 2", "float32[1] 3"}},
               });
}

TEST(Slice, Cases) {
  EXPECT_EQ(verdict_on("Slice", 13,
                       {"the largest end taken as the start",
                        "",
                        {"float32[2] 1 2", "int64[1] 1", "int64[1] 9223372036854775807", "", "int64[1] -1"},
                        {"float32[2] 2 1"}}),
            "wrong");
  expect_cases(
      "Slice", 13,
      {
          {"backwards to the start",
           "",
           {"float32[4] 1 2 3 4", "int64[1] -1", "int64[1] -9223372036854775808", "", "int64[1] -2"},
           {"float32[2] 4 2"}},
          {"a start before the first is clamped to it",
           "",
           {"float32[2] 1 2", "int64[1] -9", "int64[1] -9", "", "int64[1] -1"},
           {"float32[1] 1"}},
          {"backwards to the largest end",
           "",
           {"float32[2] 1 2", "int64[1] 1", "int64[1] 9223372036854775807", "", "int64[1] -1"},
           {"float32[0]"}},
          {"the most negative step",
           "",
           {"float32[2,2] 1 2 3 4", "int64[1] 1", "int64[1] -9", "", "int64[1] -9223372036854775808"},
           {"float32[1,2] 3 4"}},
          {"int32 axes", "", {"string[2,2] a|b|c|d", "int32[1] 1", "int32[1] 2", "int32[1] -1"}, {"string[2,1] b|d"}},
          {"empty axis", "", {"float32[0]", "int64[1] 0", "int64[1] -1", "", "int64[1] -1"}, {"float32[0]"}},
          {"no step", "", {"float32[2]", "int64[1] 0", "int64[1] 1", "", "int64[1] 0"}, {}, "a step is 0"},
          {"lengths differ", "", {"float32[2,2]", "int64[2] 0 0", "int64[1] 1"}, {}, "differ in length"},
      });
  expect_cases("Slice", 1,
               {
                   {"attributes", "starts=[1], ends=[99]", {"float32[3] 1 2 3"}, {"float32[2] 2 3"}},
               });
}

TEST(Pad, Cases) {
  expect_cases(
      "Pad", 21,
      {
          {"value", "", {"float32[1,2] 1 2", "int64[4] 1 0 0 1", "float32[] 9"}, {"float32[2,3] 9 9 9 1 2 9"}},
          {"strings", "", {"string[1] a", "int64[2] 1 0"}, {"string[2] |a"}},
          {"axes", R"(mode="edge")", {"int32[2,1] 1 2", "int64[2] 1 1", "", "int32[1] -1"}, {"int32[2,3] 1 1 1 2 2 2"}},
          {"reflected many times",
           R"(mode="reflect")",
           {"float32[3] 1 2 3", "int64[2] 5 5"},
           {"float32[13] 2 1 2 3 2 1 2 3 2 1 2 3 2"}},
          {"one element reflected", R"(mode="reflect")", {"float32[1] 7", "int64[2] 1 2"}, {"float32[4] 7"}},
          {"wrapped many times", R"(mode="wrap")", {"float32[2] 1 2", "int64[2] 3 3"}, {"float32[8] 2 1 2 1 2 1 2 1"}},
          {"cropped past the data", "", {"float32[2] 1 2", "int64[2] -3 3", "float32[] 9"}, {"float32[2] 9"}},
          {"empty input", "", {"float32[0]", "int64[2] 1 1"}, {"float32[2] 0"}},
          {"scalar", "", {"float32[] 3", "int64[0]"}, {"float32[] 3"}},
          {"no edge", R"(mode="edge")", {"float32[0]", "int64[2] 1 1"}, {}, "left to pad with"},
          {"cropped below nothing", "", {"float32[2]", "int64[2] -2 -1"}, {}, "crop more than"},
          {"overflow", "", {"float32[2]", "int64[2] 9223372036854775807 0"}, {}, "too large"},
          {"too few pads", "", {"float32[2,2]", "int64[2] 1 1"}, {}, "two amounts for each"},
      });
  EXPECT_EQ(
      verdict_on("Pad", 21,
                 {"cropped first", R"(mode="wrap")", {"float32[3] 1 2 3", "int64[2] -1 1"}, {"float32[3] 2 3 2"}}),
      "ok");
  EXPECT_EQ(verdict_on("Pad", 21,
                       {"padded first", R"(mode="wrap")", {"float32[3] 1 2 3", "int64[2] -1 1"}, {"float32[3] 2 3 1"}}),
            "unspecified");
  EXPECT_EQ(
      verdict_on("Pad", 21, {"neither", R"(mode="wrap")", {"float32[3] 1 2 3", "int64[2] -1 1"}, {"float32[3] 2 3 3"}}),
      "wrong");
  expect_cases("Pad", 2,
               {
                   {"attributes", "pads=[1, 0], value=0.1", {"float16[1] 1"}, {"float16[2] 0.1 1"}},
               });
  expect_cases("Pad", 1,
               {
                   {"paddings", "paddings=[0, 1]", {"float32[1] 1"}, {"float32[2] 1 0"}},
               });
  expect_cases("CenterCropPad", 18,
               {
                   {"odd amounts", "", {"float32[1,4] 1 2 3 4", "int64[2] 2 1"}, {"float32[2,1] 2 0"}},
                   {"axes", "axes=[-1]", {"float32[1,1] 5", "int32[1] 4"}, {"float32[1,4] 0 5 0 0"}},
                   {"negative", "", {"float32[2]", "int64[1] -1"}, {}, "negative size"},
               });
}

TEST(DepthToSpace, Cases) {
  expect_cases(
      "DepthToSpace", 13,
      {
          {"DCR", "blocksize=2", {"int32[1,8,1,1] 0 1 2 3 4 5 6 7"}, {"int32[1,2,2,2] 0 2 4 6 1 3 5 7"}},
          {"CRD", R"(blocksize=2, mode="CRD")", {"int32[1,4,1,2] 0 1 2 3 4 5 6 7"}, {"int32[1,1,2,4] 0 2 1 3 4 6 5 7"}},
          {"partial block", "blocksize=2", {"float32[1,3,1,1]"}, {}, "whole blocks"},
          {"no block", "blocksize=0", {"float32[1,4,1,1]"}, {}, "not positive"},
      });
  expect_cases(
      "SpaceToDepth", 28,
      {
          {"DCR", "blocksize=2", {"int32[1,2,2,2] 0 2 4 6 1 3 5 7"}, {"int32[1,8,1,1] 0 1 2 3 4 5 6 7"}},
          {"CRD", R"(blocksize=2, mode="CRD")", {"int32[1,2,2,2] 0 1 2 3 4 5 6 7"}, {"int32[1,8,1,1] 0 1 2 3 4 5 6 7"}},
          {"partial block", "blocksize=2", {"float32[1,1,3,2]"}, {}, "whole blocks"},
      });
}

TEST(ReverseSequence, Cases) {
  expect_cases(
      "ReverseSequence", 10,
      {
          {"time first", "", {"int32[3,2] 1 2 3 4 5 6", "int64[2] 2 0"}, {"int32[3,2] 3 2 1 4 5 6"}},
          {"batch first", "batch_axis=0, time_axis=1", {"string[1,3] a|b|c", "int64[1] 3"}, {"string[1,3] c|b|a"}},
          {"too long", "", {"float32[2,1]", "int64[1] 3"}, {}, "length 3 is out of the range [0, 2]"},
          {"same axis", "batch_axis=0", {"float32[2,2]", "int64[2] 1 1"}, {}, "in either order"},
      });
}

TEST(Trilu, Cases) {
  expect_cases("Trilu", 14,
               {
                   {"upper", "", {"float32[2,3] 1 2 3 nan 5 6"}, {"float32[2,3] 1 2 3 0 5 6"}},
                   {"lower, batched",
                    "upper=0",
                    {"int32[2,2,2] 1 2 3 4 5 6 7 8", "int64[] -1"},
                    {"int32[2,2,2] 0 0 3 0 0 0 7 0"}},
                   {"far diagonal", "upper=0", {"int32[1,2] 1 2", "int64[] 9223372036854775807"}, {"int32[1,2] 1 2"}},
                   {"vector", "", {"float32[2]"}, {}, "rank 2 or more"},
               });
}

TEST(EyeLike, Cases) {
  expect_cases("EyeLike", 22,
               {
                   {"below", "k=-1", {"float16[3,2]"}, {"float16[3,2] 0 0 1 0 0 1"}},
                   {"above, as bool", "k=2, dtype=9", {"float32[2,3]"}, {"bool[2,3] 0 0 1 0 0 0"}},
                   {"outside", "k=9223372036854775807", {"int32[1,1]"}, {"int32[1,1] 0"}},
                   {"vector", "", {"float32[2]"}, {}, "must have rank 2"},
               });
}

TEST(OneHot, Cases) {
  expect_cases("OneHot", 11,
               {
                   {"an index out of range gives off values",
                    "",
                    {"int64[4] -3 -2 1 2", "int64[] 2", "float32[2] 5 7"},
                    {"float32[4,2] 5 5 7 5 5 7 5 5"}},
                   {"floats truncate",
                    "axis=0",
                    {"float32[2] 1.9 -0.5", "float32[1] 2.5", "string[2] n|y"},
                    {"string[2,2] n|y|y|n"}},
                   {"a large uint64 is not negative",
                    "",
                    {"uint64[1] 18446744073709551615", "int64[] 2", "int32[2] 0 1"},
                    {"int32[1,2] 0 0"}},
                   {"negative depth", "", {"int64[1]", "int64[] -1", "float32[2]"}, {}, "depth -1"},
                   {"one value", "", {"int64[1]", "int64[] 2", "float32[1]"}, {}, "must have 2 elements"},
               });
  EXPECT_EQ(verdict_on("OneHot", 11,
                       {"wrapped around", "", {"int64[1] 2", "int64[] 2", "float32[2] 0 1"}, {"float32[1,2] 1 0"}}),
            "wrong");
  expect_cases("OneHot", 9,
               {
                   {"no counting back", "", {"int64[1] -1", "int64[] 2", "float32[2] 0 1"}, {"float32[1,2] 0 0"}},
               });
  EXPECT_EQ(verdict_on("OneHot", 9,
                       {"counted back", "", {"int64[1] -1", "int64[] 2", "float32[2] 0 1"}, {"float32[1,2] 0 1"}}),
            "unspecified");
}

TEST(Range, Cases) {
  expect_cases("Range", 27,
               {
                   {"down", "", {"int16[] 10", "int16[] 4", "int16[] -2"}, {"int16[3] 10 8 6"}},
                   {"beyond 2^53",
                    "",
                    {"int64[] 9007199254740993", "int64[] 9007199254740995", "int64[] 1"},
                    {"int64[2] 9007199254740993 9007199254740994"}},
                   {"across all of int64",
                    "",
                    {"int64[] -9223372036854775808", "int64[] 9223372036854775807", "int64[] 9223372036854775807"},
                    {"int64[3] -9223372036854775808 -1 9223372036854775806"}},
                   {"empty", "", {"float32[] 1", "float32[] 0", "float32[] 1"}, {"float32[0]"}},
                   {"float16 does not get stuck",
                    "",
                    {"float16[] 2048", "float16[] 2052", "float16[] 1"},
                    {"float16[4] 2048 2048 2050 2052"}},
                   {"no step", "", {"int64[] 0", "int64[] 1", "int64[] 0"}, {}, "delta is 0"},
                   {"endless", "", {"float32[] 0", "float32[] inf", "float32[] 1"}, {}, "has no end"},
               });
  EXPECT_EQ(
      verdict_on(
          "Range", 27,
          {"counted in float32", "", {"float32[] 0", "float32[] 0.3", "float32[] 0.1"}, {"float32[3] 0 0.1 0.2"}}),
      "ok");
  EXPECT_EQ(
      verdict_on(
          "Range", 27,
          {"counted in float64", "", {"float32[] 0", "float32[] 0.3", "float32[] 0.1"}, {"float32[4] 0 0.1 0.2 0.3"}}),
      "ok");
  EXPECT_EQ(
      verdict_on(
          "Range", 27,
          {"scaled at an edge", "", {"float32[] 0", "float32[] 0.3", "float32[] 0.1"}, {"float32[3] 0 0.1001 0.2002"}}),
      "wrong");
  EXPECT_EQ(
      verdict_on(
          "Range", 27,
          {"an exact limit is included", "", {"float32[] 0", "float32[] 2", "float32[] 1"}, {"float32[3] 0 1 2"}}),
      "wrong");
}

}  // namespace
}  // namespace lockstep::testing
