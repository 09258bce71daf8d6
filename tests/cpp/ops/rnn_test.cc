#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

// With Relu, and weights of 1 and 2, each state is the input plus twice the one before.
constexpr const char* kSteps = "float32[3,1,1] 1 2 3";
constexpr const char* kOne = "float32[1,1,1] 1";
constexpr const char* kTwo = "float32[1,1,1] 2";

TEST(Rnn, DirectionsAndLayouts) {
  expect_cases(
      "RNN", 22,
      {
          {"forward", "activations=[\"Relu\"]", {kSteps, kOne, kTwo}, {"float32[3,1,1,1] 1 4 11", "float32[1,1,1] 11"}},
          {"reverse",
           "activations=[\"Relu\"], direction=\"reverse\"",
           {kSteps, kOne, kTwo},
           {"float32[3,1,1,1] 17 8 3", "float32[1,1,1] 17"}},
          {"both ways, batch first, with lengths",
           "activations=[\"Relu\", \"Relu\"], direction=\"bidirectional\", layout=1",
           {"float32[2,2,1] 1 2 3 4", "float32[2,1,1] 1", "float32[2,1,1] 2", "", "int32[2] 2 1"},
           {"float32[2,2,2,1] 1 5 4 2 3 3 0 0", "float32[2,2,1] 4 5 3 3"}},
          {"biases, a state and a clip",
           "activations=[\"Relu\"], clip=12.0",
           {kSteps, kOne, kTwo, "float32[1,2] 0.25 0.75", "", kOne},
           {"float32[3,1,1,1] 4 11 12"}},
          {"parameters",
           "activations=[\"Affine\"], activation_alpha=[2.0], activation_beta=[1.0]",
           {kOne, kOne, kTwo},
           {"", "float32[1,1,1] 3"}},
          {"no steps", "", {"float32[0,1,1]", kOne, kTwo, "", "", kTwo}, {"float32[0,1,1,1]", kTwo}},
          {"no batch", "", {"float32[2,0,1]", kOne, kTwo}, {"float32[2,1,0,1]"}},
          {"too long", "", {kSteps, kOne, kTwo, "", "int32[1] 4"}, {}, "sequence_lens[0] is 4"},
          {"another hidden size", "hidden_size=2", {kSteps, kOne, kTwo}, {}, "must have the shape [1,2,1]"},
          {"an unknown activation", "activations=[\"Gelu\"]", {kSteps, kOne, kTwo}, {}, "no activation 'Gelu'"},
      });
}

TEST(Gru, Cases) {
  // z = 0.25 and r = 0.5, and the state's share of the third gate is 2 * 4, with a bias of 2.
  constexpr const char *kW = "float32[1,3,1] 0.25 0.5 1", *kR = "float32[1,3,1] 0 0 2",
                       *kB = "float32[1,6] 0 0 0 0 0 2";
  constexpr const char* kState = "float32[1,1,1] 4";
  expect_cases("GRU", 22,
               {
                   {"reset first",
                    "activations=[\"Relu\", \"Relu\"]",
                    {kOne, kW, kR, kB, "", kState},
                    {"float32[1,1,1,1] 6.25"}},
                   {"linear first",
                    "activations=[\"Relu\", \"Relu\"], linear_before_reset=1",
                    {kOne, kW, kR, kB, "", kState},
                    {"float32[1,1,1,1] 5.5"}},
                   {"random",
                    "direction=\"bidirectional\"",
                    {"float16[4,3,5] random", "float16[2,27,5] random", "float16[2,27,9] random"},
                    {"float16[4,2,3,9]", "float16[2,3,9]"}},
                   {"too few activations", "activations=[\"Relu\"]", {kOne, kW, kR}, {}, "must have 2 entries"},
               });
  expect_cases("GRU", 1, {{"its misspelt default direction", "", {kOne, kW, kR}, {"float32[1,1,1,1]"}}});
}

// The gates i, o, f and c are 0.25, 2, 0.5 and 4 before peepholes, and the cell starts at 8.
constexpr const char* kGates = "float32[1,4,1] 0.25 2 0.5 4";
constexpr const char* kNoMemory = "float32[1,4,1] 0";
constexpr const char* kCell = "float32[1,1,1] 8";
#define LINEAR "activations=[\"Relu\", \"Relu\", \"Relu\"]"

TEST(Lstm, Cases) {
  expect_cases(
      "LSTM", 22,
      {
          {"gates",
           LINEAR,
           {kOne, kGates, kNoMemory, "", "", "", kCell},
           {"", "float32[1,1,1] 10", "float32[1,1,1] 5"}},
          {"coupled",
           LINEAR ", input_forget=1",
           {kOne, kGates, kNoMemory, "", "", "", kCell},
           {"", "float32[1,1,1] 14", "float32[1,1,1] 7"}},
          {"peepholes",
           LINEAR,
           {kOne, kGates, kNoMemory, "", "", "", kCell, "float32[1,3] 0.125 1 0.25"},
           {"", "float32[1,1,1] 675", "float32[1,1,1] 25"}},
          {"random",
           "direction=\"bidirectional\", layout=1",
           {"float32[3,6,5] random", "float32[2,36,5] random", "float32[2,36,9] random", "float32[2,72] random",
            "int32[3] 6 1 4", "float32[3,2,9] random", "float32[3,2,9] random", "float32[2,27] random"},
           {"float32[3,6,2,9]", "float32[3,2,9]", "float32[3,2,9]"}},
      });
}

TEST(Rnn, Rules) {
  const auto reversed = [](const char* lengths, const char* y) {
    return verdict_on("RNN", 22,
                      {"", "activations=[\"Relu\"], direction=\"reverse\"", {kSteps, kOne, kTwo, "", lengths}, {y}});
  };
  EXPECT_EQ(reversed("", "float32[3,1,1,1] 1 4 11"), "wrong");
  EXPECT_EQ(reversed("", "float32[3,1,1,1] 17.017 8 3"), "wrong");
  EXPECT_EQ(reversed("int32[1] 2", "float32[3,1,1,1] 5 2 2"), "unspecified");

  const auto clipped = [](const char* hidden) {
    return verdict_on("LSTM", 22,
                      {"", LINEAR ", clip=4.0", {kOne, kGates, kNoMemory, "", "", "", kCell}, {"", hidden}});
  };
  EXPECT_EQ(clipped("float32[1,1,1] 10"), "ok");
  EXPECT_EQ(clipped("float32[1,1,1] 8"), "unspecified");
  EXPECT_EQ(clipped("float32[1,1,1] 9"), "wrong");
}

}  // namespace
}  // namespace lockstep::testing
