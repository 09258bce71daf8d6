#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

TEST(Dft, Cases) {
  const char* const ramp = "float32[1,4,1] 1 2 3 4";
  const char* const half = "float32[1,3,2] 10 0 -2 2 -2 0";
  expect_cases(
      "DFT", 20,
      {{"real", "", {ramp}, {"float32[1,4,2] 10 0 -2 2 -2 0 -2 -2"}},
       {"one-sided", "onesided=1", {ramp}, {half}},
       {"back from one side", "onesided=1, inverse=1", {half}, {ramp}},
       {"back to an odd length", "onesided=1, inverse=1", {"float64[2,2] 3 7 0 0", "int64[] 3"}, {"float64[3,1] 1"}},
       {"inverse", "inverse=1", {"float16[2,2] 4 2 2 0"}, {"float16[2,2] 3 1 1 1"}},
       {"cut", "", {ramp, "int32[] 2"}, {"float32[1,2,2] 3 0 -1 0"}},
       {"padded", "", {"float32[1,1] 5", "int64[] 3"}, {"float32[3,2] 5 0 5 0 5 0"}},
       {"an outer axis", "", {"float32[2,2,1] 1 2 3 5", "", "int64[] 0"}, {"float32[2,2,2] 4 0 7 0 -2 0 -3 0"}},
       {"a large prime", "", {"bfloat16[11,101,2] random"}, {"bfloat16[11,101,2]"}},
       {"no signals", "", {"float32[0,4,1]"}, {"float32[0,4,2]"}},
       {"no samples", "", {"float32[1,0,1]"}, {}, "length 0"},
       {"the last axis", "", {ramp, "", "int64[] -1"}, {}, "cannot be transformed"},
       {"three parts", "", {"float32[1,4,3] 0"}, {}, "1 for real values or 2"},
       {"one side of a complex signal", "onesided=1", {half}, {}, "needs real input"}});
  expect_cases("DFT", 17, {{"the axis was 1", "", {"float32[1,2,1,1] 1 2"}, {"float32[1,2,1,2] 3 0 -1 0"}}});
}

TEST(Dft, Rule) {
  const auto verdict = [](const char* y) {
    return verdict_on("DFT", 20, {"", "onesided=1", {"float32[4,1] 1 2 3 4"}, {y}});
  };
  EXPECT_EQ(verdict("float32[3,2] 10 1e-6 -2 2 -2 -1e-6"), "ok");
  EXPECT_EQ(verdict("float32[3,2] 10.01 0 -2.002 2.002 -2.002 0"), "wrong");
  EXPECT_EQ(verdict("float32[3,2] 10 0 -2 -2 -2 0"), "wrong");
}

TEST(Stft, Cases) {
  const char* const x = "float32[1,5,1] 1 2 3 4 5";
  expect_cases(
      "STFT", 17,
      {{"frames", "", {x, "int64[] 2", "", "int64[] 2"}, {"float32[1,2,2,2] 3 0 -1 0 7 0 -1 0"}},
       {"a window", "", {x, "int64[] 3", "float32[2] 1 0.5"}, {"float32[1,2,2,2] 2 0 0 0 6.5 0 1.5 0"}},
       {"complex, in one frame", "onesided=0", {"float64[1,2,2] 1 2 3 5", "int32[] 1"}, {"float64[1,1,2,2] 4 7 -2 -3"}},
       {"no last axis", "", {"float32[3,64] random", "int64[] 5", "float32[20] random"}, {"float32[3,9,11,2]"}},
       {"no step", "", {x, "int64[] 0"}, {}, "frame_step is 0"},
       {"a long frame", "", {x, "int64[] 1", "", "int64[] 9"}, {}, "no frames of 9"},
       {"the window differs", "", {x, "int64[] 1", "float32[2] 1", "int64[] 3"}, {}, "input 2"}});
}

TEST(Windows, Cases) {
  expect_cases("HannWindow", 17,
               {{"periodic", "", {"int32[] 4"}, {"float32[4] 0 0.5 1 0.5"}},
                {"symmetric", "periodic=0, output_datatype=11", {"int64[] 3"}, {"float64[3] 0 1 0"}},
                {"integers", "output_datatype=2", {"int64[] 4"}, {"uint8[4] 0 0 1 0"}},
                {"empty", "", {"int64[] 0"}, {"float32[0]"}},
                {"negative", "", {"int64[] -1"}, {}, "size -1"}});
  expect_cases("HammingWindow", 17, {{"25/46", "", {"int64[] 4"}, {"float32[4] 0.08695652 0.54347826 1 0.54347826"}}});
  expect_cases("HammingWindow", 29,
               {{"0.54", "", {"int64[] 4"}, {"float32[4] 0.08 0.54 1 0.54"}},
                {"given", "alpha=1.0, beta=0.25", {"int64[] 2"}, {"float32[2] 0.75 1.25"}}});
  expect_cases("BlackmanWindow", 17, {{"periodic", "", {"int64[] 4"}, {"float32[4] 0 0.34 1 0.34"}}});
  EXPECT_EQ(verdict_on("HammingWindow", 17, {"", "", {"int64[] 2"}, {"float32[2] 0.08 1"}}), "wrong");
  EXPECT_EQ(verdict_on("HannWindow", 17, {"", "periodic=0", {"int64[] 1"}, {"float32[1] nan"}}), "unspecified");
}

TEST(MelWeightMatrix, Cases) {
  expect_cases(
      "MelWeightMatrix", 17,
      {{"one band",
        "",
        {"int64[] 1", "int64[] 16", "int64[] 8000", "float32[] 0", "float32[] 4000"},
        {"float32[9,1] 0 1 0.5 0 0 0 0 0 0"}},
       {"past the last bin",
        "",
        {"int64[] 2", "int64[] 2", "int64[] 10", "float32[] 100", "float32[] 1e30"},
        {"float32[2,2] 0"}},
       {"no rate", "", {"int64[] 1", "int64[] 16", "int64[] 0", "float32[] 0", "float32[] 1"}, {}, "sample_rate is 0"},
       {"NaN", "", {"int64[] 1", "int64[] 16", "int64[] 8", "float32[] nan", "float32[] 1"}, {}, "cannot run from"}});
}

}  // namespace
}  // namespace lockstep::testing
