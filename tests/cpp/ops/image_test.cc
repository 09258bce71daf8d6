#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

TEST(GridSample, Cases) {
  expect_cases(
      "GridSample", 22,
      {
          {"zeros", "", {"float32[1,1,2] 2 4", "float32[1,4,1] -1 0 0.5 9"}, {"float32[1,1,4] 1 3 4 0"}},
          {"border",
           R"(padding_mode="border")",
           {"float32[1,1,2] 2 4", "float64[1,2,1] -1e300 1"},
           {"float32[1,1,2] 2 4"}},
          {"reflection",
           R"(padding_mode="reflection", align_corners=1)",
           {"float32[1,1,2] 0 4", "float32[1,1,1] -3.5"},
           {"float32[1,1,1] 3"}},
          {"x comes first",
           "align_corners=1",
           {"float16[1,1,2,2] 1 2 3 4", "float16[1,1,1,2] 1 -1"},
           {"float16[1,1,1,1] 2"}},
          {"ties go to even",
           R"(mode="nearest", align_corners=1)",
           {"string[1,1,3] a|b|c", "float32[1,3,1] -0.5 0.5 5"},
           {"string[1,1,3] a|c|"}},
          {"cubic", R"(mode="cubic")", {"float32[1,1,4] 32 0 0 0", "float32[1,1,1] 0"}, {"float32[1,1,1] -3"}},
          {"integers truncate", "align_corners=1", {"int32[1,1,2] 0 -3", "float32[1,1,1] 0.2"}, {"int32[1,1,1] -1"}},
          {"an infinity elsewhere does not spread",
           "",
           {"float32[1,1,2] inf 1", "float32[1,3,1] 9 0.5 1"},
           {"float32[1,1,3] 0 1 0.5"}},
          {"no number",
           R"(padding_mode="reflection")",
           {"float32[1,1,2] 1 2", "float32[1,2,1] nan inf"},
           {"float32[1,1,2]"}},
          {"ranks differ", "", {"float32[1,1,2,2]", "float32[1,2,2]"}, {}, "does not fit"},
          {"empty image", "", {"float32[1,1,0]", "float32[1,2,1]"}, {}, "no elements to sample"},
      });
  EXPECT_EQ(verdict_on("GridSample", 22,
                       {"scaled", "", {"float32[1,1,2] 2 4", "float32[1,1,1] 0.1"}, {"float32[1,1,1] 3.2032"}}),
            "wrong");
  EXPECT_EQ(verdict_on("GridSample", 22,
                       {"an exact tie goes up",
                        R"(mode="nearest")",
                        {"float32[1,1,2] 2 4", "float32[1,1,1] 0"},
                        {"float32[1,1,1] 4"}}),
            "wrong");
  EXPECT_EQ(verdict_on("GridSample", 22,
                       {"a tie within rounding",
                        R"(mode="nearest")",
                        {"float32[1,1,2] 2 4", "float32[1,1,1] 1e-8"},
                        {"float32[1,1,1] 2"}}),
            "ok");
  EXPECT_EQ(verdict_on("GridSample", 22,
                       {"no number", "", {"float32[1,1,2] 2 4", "float32[1,1,1] nan"}, {"float32[1,1,1] nan"}}),
            "unspecified");
  expect_cases("GridSample", 16,
               {
                   {"the old name",
                    R"(mode="bilinear")",
                    {"float32[1,1,1,2] 2 4", "float32[1,1,1,2] 0 0"},
                    {"float32[1,1,1,1] 3"}},
               });
}

TEST(AffineGrid, Cases) {
  expect_cases(
      "AffineGrid", 20,
      {
          {"identity", "", {"float32[1,2,3] 1 0 0 0 1 0", "int64[4] 1 1 1 2"}, {"float32[1,1,2,2] -0.5 0 0.5 0"}},
          {"swapped and shifted",
           "align_corners=1",
           {"float32[1,2,3] 0 1 5 1 0 0", "int64[4] 1 1 2 2"},
           {"float32[1,2,2,2] 4 -1 4 1 6 -1 6 1"}},
          {"volume", "", {"float16[2,3,4] random", "int64[5] 2 1 3 4 5"}, {"float16[2,3,4,5,3]"}},
          {"batches differ", "", {"float32[1,2,3]", "int64[4] 2 1 2 2"}, {}, "must have the shape [2,2,3]"},
      });
  EXPECT_EQ(
      verdict_on(
          "AffineGrid", 20,
          {"scaled", "", {"float32[1,2,3] 1 0 0 0 1 0", "int64[4] 1 1 1 2"}, {"float32[1,1,2,2] -0.5005 0 0.5005 0"}}),
      "wrong");
}

TEST(RoiAlign, Cases) {
  EXPECT_EQ(verdict_on("RoiAlign", 22,
                       {"a sample within rounding of leaving along both axes",
                        "sampling_ratio=1",
                        {"float32[1,1,1,1] 7", "float32[1,4] 1 1 2.0000002 2.0000002", "int64[1] 0"},
                        {"float32[1,1,1,1] 7"}}),
            "ok");
  expect_cases(
      "RoiAlign", 22,
      {
          {"whole image",
           "",
           {"float32[1,1,2,2] 1 2 3 4", "float32[1,4] 0 0 2 2", "int64[1] 0"},
           {"float32[1,1,1,1] 2.5"}},
          {"two bins of the second image",
           "output_width=2, spatial_scale=0.5",
           {"float32[2,1,1,2] 0 0 3 5", "float32[1,4] 0 0 4 2", "int64[1] 1"},
           {"float32[1,1,1,2] 3 5"}},
          {"outside", "", {"float32[1,1,1,1] 7", "float32[1,4] 5 5 6 6", "int64[1] 0"}, {"float32[1,1,1,1] 0"}},
          {"a huge region",
           "",
           {"float32[1,1,2,2] 1", "float32[1,4] -1e8 -1e8 1e8 1e8", "int64[1] 0"},
           {"float32[1,1,1,1]"}},
          {"no regions", "", {"float32[1,1,2,2]", "float32[0,4]", "int64[0]"}, {"float32[0,1,1,1]"}},
          {"no such image",
           "",
           {"float32[1,1,2,2]", "float32[1,4]", "int64[1] 1"},
           {},
           "batch index 1 is out of the range [0, 0]"},
          {"no number", "", {"float32[1,1,2,2]", "float32[1,4] nan", "int64[1] 0"}, {}, "no image comes near"},
      });
  EXPECT_EQ(verdict_on("RoiAlign", 22,
                       {"scaled",
                        "",
                        {"float32[1,1,2,2] 1 2 3 4", "float32[1,4] 0 0 2 2", "int64[1] 0"},
                        {"float32[1,1,1,1] 2.5025"}}),
            "wrong");
  EXPECT_EQ(verdict_on("RoiAlign", 22,
                       {"the largest term",
                        R"(mode="max", sampling_ratio=1)",
                        {"float32[1,1,2,2] 1 2 3 4", "float32[1,4] 0 0 2 2", "int64[1] 0"},
                        {"float32[1,1,1,1] 1"}}),
            "ok");
  EXPECT_EQ(verdict_on("RoiAlign", 22,
                       {"the largest sample",
                        R"(mode="max", sampling_ratio=1)",
                        {"float32[1,1,2,2] 1 2 3 4", "float32[1,4] 0 0 2 2", "int64[1] 0"},
                        {"float32[1,1,1,1] 2.5"}}),
            "unspecified");
  expect_cases("RoiAlign", 10,
               {
                   {"no shift, and at least a pixel",
                    "",
                    {"float32[1,1,1,2] 2 4", "float32[1,4] 0 0 0 0", "int64[1] 0"},
                    {"float32[1,1,1,1] 3"}},
               });
}

TEST(MaxRoiPool, Cases) {
  expect_cases(
      "MaxRoiPool", 22,
      {
          {"bins share a pixel",
           "pooled_shape=[1, 2]",
           {"float32[1,1,1,3] -3 -2 -1", "float32[1,5] 0 0 0 2 0"},
           {"float32[1,1,1,2] -2 -1"}},
          {"outside", "pooled_shape=[1, 1]", {"float32[1,1,1,1] 7", "float32[1,5] 0 5 5 6 6"}, {"float32[1,1,1,1] 0"}},
          {"no such image",
           "pooled_shape=[1, 1]",
           {"float32[1,1,1,1]", "float32[1,5] -1 0 0 0 0"},
           {},
           "batch index -1"},
      });
  EXPECT_EQ(verdict_on("MaxRoiPool", 22,
                       {"rounded outwards",
                        "pooled_shape=[1, 1]",
                        {"float32[1,1,1,3] 1 2 3", "float32[1,5] 0 0 0 1.4 0"},
                        {"float32[1,1,1,1] 3"}}),
            "unspecified");
  EXPECT_EQ(verdict_on("MaxRoiPool", 22,
                       {"scaled",
                        "pooled_shape=[1, 1]",
                        {"float32[1,1,1,3] 1 2 3", "float32[1,5] 0 0 0 1.4 0"},
                        {"float32[1,1,1,1] 2.002"}}),
            "wrong");
}

TEST(NonMaxSuppression, Cases) {
  expect_cases(
      "NonMaxSuppression", 11,
      {
          {"each class apart",
           "",
           {"float32[1,2,4] 0 0 2 2 0 1 2 3", "float32[1,2,2] 2 1 1 2", "int64[] 9", "float32[] 0.3"},
           {"int64[2,3] 0 0 0 0 1 1"}},
          {"an overlap that rounds to the threshold",
           "",
           {"float32[1,2,4] 0 0 2 2 0 1 2 3", "float32[1,1,2] 1 2", "int64[] 9", "float32[] 0.33333334"},
           {"int64[2,3] 0 0 1 0 0 0"}},
          {"flipped corners",
           "",
           {"float32[1,2,4] 0 0 2 2 2 2 0 0", "float32[1,1,2] 1 1", "int64[] 9", "float32[] 0.5"},
           {"int64[1,3] 0 0 0"}},
          {"centres",
           "center_point_box=1",
           {"float32[1,2,4] 0 0 2 2 2 0 2 2", "float32[1,1,2] 2 1", "int64[] 9"},
           {"int64[2,3] 0 0 0 0 0 1"}},
          {"low scores",
           "",
           {"float32[1,2,4] 0 0 2 2 0 1 2 3", "float32[1,1,2] 1 2", "int64[] 9", "float32[] 1", "float32[] 1.5"},
           {"int64[1,3] 0 0 1"}},
          {"nothing by default", "", {"float32[1,2,4] 0 0 2 2 0 1 2 3", "float32[1,1,2] 1 2"}, {"int64[0,3]"}},
          {"counts differ", "", {"float32[1,2,4]", "float32[1,1,3]"}, {}, "must have the shape [1,3,4]"},
      });
  EXPECT_EQ(verdict_on("NonMaxSuppression", 11,
                       {"the later of a tie",
                        "",
                        {"float32[1,2,4] 0 0 2 2 0 1 2 3", "float32[1,1,2] 1 1", "int64[] 9"},
                        {"int64[1,3] 0 0 1"}}),
            "ok");
  EXPECT_EQ(verdict_on("NonMaxSuppression", 11,
                       {"suppressed within rounding",
                        "",
                        {"float32[1,2,4] 0 0 2 2 0 1 2 3", "float32[1,1,2] 1 2", "int64[] 9", "float32[] 0.33333334"},
                        {"int64[1,3] 0 0 1"}}),
            "ok");
  EXPECT_EQ(verdict_on("NonMaxSuppression", 11,
                       {"suppressed exactly at the threshold",
                        "",
                        {"float32[1,2,4] 0 0 2 2 0 0 2 1", "float32[1,1,2] 2 1", "int64[] 9", "float32[] 0.5"},
                        {"int64[1,3] 0 0 0"}}),
            "wrong");
  EXPECT_EQ(verdict_on("NonMaxSuppression", 11,
                       {"the worse box",
                        "",
                        {"float32[1,2,4] 0 0 2 2 0 1 2 3", "float32[1,1,2] 2 1", "int64[] 9"},
                        {"int64[1,3] 0 0 1"}}),
            "wrong");
  EXPECT_EQ(verdict_on("NonMaxSuppression", 11,
                       {"not suppressed",
                        "",
                        {"float32[1,2,4] 0 0 2 2 0 1 2 3", "float32[1,1,2] 2 1", "int64[] 9"},
                        {"int64[2,3] 0 0 0 0 0 1"}}),
            "wrong");
  EXPECT_EQ(verdict_on("NonMaxSuppression", 11,
                       {"no such box",
                        "",
                        {"float32[1,2,4] 0 0 2 2 0 1 2 3", "float32[1,1,2] 2 1", "int64[] 9"},
                        {"int64[1,3] 1 0 0"}}),
            "wrong");
  EXPECT_EQ(
      verdict_on("NonMaxSuppression", 11,
                 {"a score at the threshold",
                  "",
                  {"float32[1,2,4] 0 0 2 2 0 1 2 3", "float32[1,1,2] 2 1", "int64[] 9", "float32[] 1", "float32[] 1"},
                  {"int64[2,3] 0 0 0 0 0 1"}}),
      "unspecified");
  EXPECT_EQ(verdict_on("NonMaxSuppression", 11,
                       {"another order",
                        "",
                        {"float32[1,2,4] 0 0 2 2 0 1 2 3", "float32[1,1,2] 2 1", "int64[] 9", "float32[] 1"},
                        {"int64[2,3] 0 0 1 0 0 0"}}),
            "unspecified");
}

}  // namespace
}  // namespace lockstep::testing
