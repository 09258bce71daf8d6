#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

TEST(Adagrad, Cases) {
  expect_cases("ai.onnx.preview.training.Adagrad", 1,
               {{"decay and penalty",
                 "decay_factor=0.5, norm_coefficient=1.0, epsilon=1.0",
                 {"float32[] 3", "int64[] 2", "float32[1] 1", "float32[1] 3", "float32[1] 9"},
                 {"float32[1] 0", "float32[1] 25"}},
                {"two tensors, one broadcast",
                 "epsilon=0.0",
                 {"float32[] 1", "int64[] 0", "float64[1] 1", "float64[2] 5 6", "float64[1] 2", "float64[] -3",
                  "float64[1] 0", "float64[2] 0"},
                 {"float64[1] 0", "float64[2] 6 7", "float64[1] 4", "float64[2] 9"}},
                {"a state is missing",
                 "",
                 {"float32[] 1", "int64[] 0", "float32[1] 1", "float32[1] 1"},
                 {"float32[1]", "float32[1]"},
                 "each tensor needs 3 inputs"}});
}

TEST(Adam, Cases) {
  const char* const op = "ai.onnx.preview.training.Adam";
  const char* const attributes = "alpha=0.5, beta=0.75, epsilon=0.0, norm_coefficient_post=0.5";
  const std::initializer_list<const char*> inputs = {"float32[] 1",  "int64[] 2",    "float32[1] 3",
                                                     "float32[1] 2", "float32[1] 0", "float32[1] 0"};
  expect_cases(
      op, 1,
      {{"corrects its bias", attributes, inputs, {"float32[1] 1.05904145", "float32[1] 1", "float32[1] 1"}},
       {"defaults",
        "",
        {"float32[] 0.1", "int64[] 1", "float32[9] random", "float32[9] random", "float32[9] random", "float32[9] 0.5"},
        {"float32[9]", "float32[9]", "float32[9]"}}});
  EXPECT_EQ(verdict_on(op, 1, {"", attributes, inputs, {"float32[1] 1.0591", "float32[1] 1", "float32[1] 1"}}),
            "wrong");
}

TEST(Momentum, Cases) {
  expect_cases("ai.onnx.preview.training.Momentum", 1,
               {{"the first step ignores beta",
                 R"(alpha=0.5, beta=0.25, norm_coefficient=0.0, mode="standard")",
                 {"float32[] 1", "int64[] 0", "float32[1] 10", "float32[1] 4", "float32[1] 2"},
                 {"float32[1] 5", "float32[1] 5"}},
                {"Nesterov",
                 R"(alpha=0.5, beta=0.25, norm_coefficient=0.0, mode="nesterov")",
                 {"float32[] 1", "int64[] 1", "float32[1] 10", "float32[1] 4", "float32[1] 2"},
                 {"float32[1] 5", "float32[1] 2"}}});
}

}  // namespace
}  // namespace lockstep::testing
