#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

TEST(Resize, Nearest) {
  expect_cases(
      "Resize", 19,
      {
          {"doubled", "", {"string[2] a|b", "", "float32[1] 2"}, {"string[4] a|a|b|b"}},
          {"a tie goes down", "", {"int32[4] 1 2 3 4", "", "", "int64[1] 2"}, {"int32[2] 1 3"}},
          {"a tie goes up",
           R"(nearest_mode="round_prefer_ceil")",
           {"int32[4] 1 2 3 4", "", "", "int64[1] 2"},
           {"int32[2] 2 4"}},
          {"a third stays a third",
           R"(nearest_mode="floor", coordinate_transformation_mode="asymmetric")",
           {"int32[6] 0 1 2 3 4 5", "", "float32[1] 0.33333334"},
           {"int32[2] 0 3"}},
          {"the size is computed in float32", "", {"float32[10] random", "", "float32[1] 0.7"}, {"float32[7]"}},
          {"aspect ratio",
           R"(keep_aspect_ratio_policy="not_larger", axes=[-1, 1])",
           {"float32[1,2,4] random", "", "", "int64[2] 3 9"},
           {"float32[1,2,3]"}},
          {"empty batch", "", {"float32[0,2]", "", "float32[2] 1 2"}, {"float32[0,4]"}},
      });
  EXPECT_EQ(
      verdict_on(
          "Resize", 19,
          {"the other side of an exact tie", "", {"float32[4] 1 2 3 4", "", "", "int64[1] 2"}, {"float32[2] 2 4"}}),
      "wrong");
  EXPECT_EQ(
      verdict_on(
          "Resize", 19,
          {"the other side of a rounded tie", "", {"float32[2] 1 2", "", "", "int64[1] 3"}, {"float32[3] 1 2 2"}}),
      "ok");
  EXPECT_EQ(
      verdict_on("Resize", 19, {"far from a tie", "", {"float32[2] 1 2", "", "", "int64[1] 3"}, {"float32[3] 2 2 2"}}),
      "wrong");
  EXPECT_EQ(verdict_on("Resize", 19,
                       {"the size computed exactly", "", {"float32[10] 5", "", "float32[1] 0.7"}, {"float32[6] 5"}}),
            "ok");
  EXPECT_EQ(verdict_on("Resize", 19,
                       {"a size that nothing gives", "", {"float32[10] 5", "", "float32[1] 0.7"}, {"float32[8] 5"}}),
            "wrong");
}

TEST(Resize, Interpolates) {
  EXPECT_EQ(verdict_on("Resize", 19,
                       {"fixed point loses more than 1",
                        R"(mode="linear", coordinate_transformation_mode="align_corners")",
                        {"uint8[2] 0 253", "", "", "int64[1] 8"},
                        {"uint8[8] 0 35 72 108 144 180 216 253"}}),
            "imprecise");
  expect_cases(
      "Resize", 19,
      {
          {"half pixel", R"(mode="linear")", {"float32[2] 1 2", "", "float32[1] 2"}, {"float32[4] 1 1.25 1.75 2"}},
          {"corners",
           R"(mode="linear", coordinate_transformation_mode="align_corners")",
           {"float16[2] 1 4", "", "float32[1] 2"},
           {"float16[4] 1 2 3 4"}},
          {"one pixel, as PyTorch has it",
           R"(mode="linear", coordinate_transformation_mode="pytorch_half_pixel")",
           {"float32[2] 1 2", "", "", "int64[1] 1"},
           {"float32[1] 1"}},
          {"symmetric",
           R"(mode="linear", coordinate_transformation_mode="half_pixel_symmetric")",
           {"float32[5] 0 1 2 3 4", "", "float32[1] 0.5"},
           {"float32[2] 1 3"}},
          {"antialias",
           R"(mode="linear", antialias=1)",
           {"float32[4] 8 0 0 0", "", "float32[1] 0.5"},
           {"float32[2] 4 0"}},
          {"antialias inside only",
           R"(mode="linear", antialias=1, exclude_outside=1)",
           {"float32[4] 7 0 0 0", "", "float32[1] 0.5"},
           {"float32[2] 3 0"}},
          {"cubic",
           R"(mode="cubic", cubic_coeff_a=-0.5, coordinate_transformation_mode="asymmetric")",
           {"float64[2] 0 16", "", "float32[1] 2"},
           {"float64[4] 0 8 16 17"}},
          {"an infinity stays one",
           R"(mode="linear")",
           {"float32[2] inf 1", "", "float32[1] 2"},
           {"float32[4] inf inf inf 1"}},
          {"integers round", R"(mode="linear")", {"uint8[2] 0 3", "", "float32[1] 2"}, {"uint8[4] 0 1 2 3"}},
      });
  EXPECT_EQ(verdict_on("Resize", 19,
                       {"scaled",
                        R"(mode="linear")",
                        {"float32[2] 1 2", "", "float32[1] 2"},
                        {"float32[4] 1.001 1.25125 1.75175 2.002"}}),
            "wrong");
  EXPECT_EQ(
      verdict_on(
          "Resize", 19,
          {"asymmetric instead", R"(mode="linear")", {"float32[2] 1 2", "", "float32[1] 2"}, {"float32[4] 1 1.5 2 2"}}),
      "wrong");
  EXPECT_EQ(
      verdict_on("Resize", 19,
                 {"integers truncate", R"(mode="linear")", {"uint8[2] 0 3", "", "float32[1] 2"}, {"uint8[4] 0 0 2 3"}}),
      "unspecified");
  EXPECT_EQ(
      verdict_on("Resize", 19,
                 {"an integer is off", R"(mode="linear")", {"uint8[2] 0 3", "", "float32[1] 2"}, {"uint8[4] 0 2 2 3"}}),
      "wrong");
  EXPECT_EQ(verdict_on("Resize", 19,
                       {"the ratio of the sizes",
                        R"(mode="linear")",
                        {"float32[5] 0 1 2 3 4", "", "float32[1] 0.5"},
                        {"float32[2] 0.75 3.25"}}),
            "unspecified");
}

TEST(Resize, Crops) {
  EXPECT_EQ(verdict_on("Resize", 19,
                       {"the region is ignored on the axis that keeps its size",
                        R"(coordinate_transformation_mode="tf_crop_and_resize")",
                        {"float32[2,1] 1 2", "float32[4] 1 0 0 1", "", "int64[2] 2 2"},
                        {"float32[2,2] 1 1 2 2"}}),
            "wrong");
  expect_cases("Resize", 19,
               {
                   {"to the same size",
                    R"(mode="linear", coordinate_transformation_mode="tf_crop_and_resize")",
                    {"float32[3] 0 2 4", "float32[2] 0.25 0.75", "", "int64[1] 3"},
                    {"float32[3] 1 2 3"}},
                   {"outside",
                    R"(mode="linear", coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=9.0)",
                    {"float32[2] 0 2", "float32[2] -1 2", "", "int64[1] 4"},
                    {"float32[4] 9 0 2 9"}},
                   {"to the centre",
                    R"(mode="linear", coordinate_transformation_mode="tf_crop_and_resize")",
                    {"float32[3] 0 2 4", "float32[2] 0 0.5", "", "int64[1] 1"},
                    {"float32[1] 1"}},
                   {"a region that is no number",
                    R"(coordinate_transformation_mode="tf_crop_and_resize")",
                    {"float32[2] 1 2", "float32[2] nan inf", "", "int64[1] 2"},
                    {"float32[2] 0 0"}},
               });
  EXPECT_EQ(verdict_on("Resize", 19,
                       {"the region is ignored",
                        R"(mode="linear", coordinate_transformation_mode="tf_crop_and_resize")",
                        {"float32[3] 0 2 4", "float32[2] 0.25 0.75", "", "int64[1] 3"},
                        {"float32[3] 0 2 4"}}),
            "wrong");
  EXPECT_EQ(verdict_on("Resize", 19,
                       {"the border is missed by rounding",
                        R"(mode="linear", coordinate_transformation_mode="tf_crop_and_resize")",
                        {"float32[2] 1 4", "float32[2] 0 1", "", "int64[1] 4"},
                        {"float32[4] 1 2 3 0"}}),
            "ok");
}

TEST(Resize, Refuses) {
  expect_cases(
      "Resize", 19,
      {
          {"nothing given", "", {"float32[2]"}, {}, "neither the scales nor the sizes"},
          {"both given", "", {"float32[2]", "", "float32[1] 2", "int64[1] 4"}, {}, "both the scales and the sizes"},
          {"too few scales", "", {"float32[2,2]", "", "float32[1] 2"}, {}, "1 scales for 2 axes"},
          {"NaN scale", "", {"float32[2]", "", "float32[1] nan"}, {}, "not positive"},
          {"huge scale", "", {"float32[2]", "", "float32[1] 1e30"}, {}, "would get the size"},
          {"from nothing", "", {"float32[0]", "", "", "int64[1] 2"}, {}, "no elements to resize"},
          {"strings", R"(mode="linear")", {"string[2] a|b", "", "float32[1] 2"}, {}, "cannot be interpolated"},
      });
}

TEST(Resize, EarlyVersions) {
  expect_cases("Resize", 11,
               {
                   {"empty inputs are omitted ones",
                    R"(mode="linear", coordinate_transformation_mode="tf_half_pixel_for_nn")",
                    {"float32[2,2] 0 4 8 12", "float32[0]", "float32[0]", "int64[2] 2 4"},
                    {"float32[2,4] 1 3 4 4 9 11 12 12"}},
               });
  expect_cases("Resize", 10,
               {
                   {"shrinking rounds up", "", {"float32[4] 1 2 3 4", "float32[1] 0.6"}, {"float32[2] 1 3"}},
               });
  EXPECT_EQ(verdict_on("Resize", 10,
                       {"shrinking rounds down", "", {"float32[4] 1 2 3 4", "float32[1] 0.6"}, {"float32[2] 1 2"}}),
            "unspecified");
  expect_cases("Upsample", 9,
               {
                   {"linear", R"(mode="linear")", {"float32[2] 1 2", "float32[1] 2"}, {"float32[4] 1 1.5 2 2"}},
               });
  EXPECT_EQ(
      verdict_on(
          "Upsample", 9,
          {"scaled", R"(mode="linear")", {"float32[2] 1 2", "float32[1] 2"}, {"float32[4] 1.001 1.5015 2.002 2.002"}}),
      "wrong");
  expect_cases("Upsample", 7,
               {
                   {"attribute", "scales=[1.5]", {"float32[2] 1 2"}, {"float32[3] 1 1 2"}},
               });
  expect_cases("Upsample", 1,
               {
                   {"height and width",
                    R"(mode="bilinear", height_scale=1.0, width_scale=2.0)",
                    {"float32[1,1,1,2] 1 2"},
                    {"float32[1,1,1,4] 1 1.5 2 2"}},
               });
}

TEST(Resize, IntegersMayBeStoredBetweenTwoAxes) {
  const auto verdict = [](const char* attributes, const char* x, const char* sizes, const char* y) {
    return verdict_on("Resize", 19, {"", attributes, {x, "", "", sizes}, {y}});
  };
  // The mean is 1. Truncating the rows' means, 0.5 and 1.5, and then theirs gives 0.
  const char* linear = R"(mode="linear")";
  EXPECT_EQ(verdict(linear, "int32[2,2] 0 1 1 2", "int64[2] 1 1", "int32[1,1] 0"), "unspecified");
  EXPECT_EQ(verdict(linear, "int32[2,2] 0 1 1 2", "int64[2] 1 1", "int32[1,1] 4"), "wrong");
  const char* cubic = R"(mode="cubic", antialias=1)";
  EXPECT_EQ(verdict(cubic, "uint8[2,2] 0 255 200 100", "int64[2] 4 4",
                    "uint8[4,4] 0 45 205 255 48 85 180 217 163 150 140 127 233 190 115 71"),
            "imprecise");
  EXPECT_EQ(verdict(cubic, "uint8[2,2] 0 255 200 100", "int64[2] 4 4",
                    "uint8[4,4] 0 45 205 255 60 85 180 217 163 150 140 127 233 190 115 71"),
            "wrong");
}

}  // namespace
}  // namespace lockstep::testing
