#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

constexpr const char* kSquare = "float32[2,2] 1 2 3 4";
constexpr const char* kVector = "float32[2] 1 10";

TEST(Einsum, Cases) {
  expect_cases("Einsum", 12,
               {
                   {"product", "equation=\"ij, jk -> ki\"", {kSquare, kSquare}, {"float32[2,2] 7 15 10 22"}},
                   {"implicit order is ASCII's", "equation=\"aB\"", {kSquare}, {"float32[2,2] 1 3 2 4"}},
                   {"trace", "equation=\"ii\"", {kSquare}, {"float32[] 5"}},
                   {"diagonal", "equation=\"...ii,i->...i\"", {kSquare, kVector}, {"float32[2] 1 40"}},
                   {"outer", "equation=\"i,j\"", {kVector, kVector}, {"float32[2,2] 1 10 10 100"}},
                   {"a scalar", "equation=\",i->\"", {"float32[] 2", kVector}, {"float32[] 22"}},
                   {"three", "equation=\"i,ij,j\"", {kVector, kSquare, kVector}, {"float32[] 451"}},
                   {"broadcast", "equation=\"...i,...i\"", {"float32[1,2] 1 10", kSquare}, {"float32[2] 21 43"}},
                   {"heads",
                    "equation=\"bqhd,bkhd->bhqk\"",
                    {"float32[2,9,3,17] random", "float32[2,11,3,17] random"},
                    {"float32[2,3,9,11]"}},
                   {"a long chain",
                    "equation=\"ij,jk,kl,lm->\"",
                    {"float32[20,20] random", "float32[20,20] 1", "float32[20,20] 0.5", "float32[20,20] 2"},
                    {"float32[]"}},
                   {"past 2^53",
                    "equation=\"i,i\"",
                    {"int64[2] 9007199254740993 1", "int64[2] 1 -2"},
                    {"int64[] 9007199254740991"}},
                   {"an empty sum", "equation=\"ij,jk\"", {"float32[1,0]", "float32[0,2]"}, {"float32[1,2] 0"}},
                   {"sizes differ", "equation=\"i,i\"", {kVector, "float32[3] 1"}, {}, "has 3 elements"},
                   {"no square", "equation=\"ii\"", {"float32[1,2] 1"}, {}, "another of its label"},
                   {"another rank", "equation=\"i\"", {kSquare}, {}, "names 1 axes"},
                   {"too few inputs", "equation=\"i,i\"", {kVector}, {}, "2 terms"},
                   {"an unknown label", "equation=\"i->j\"", {kVector}, {}, "has 'j'"},
                   {"a repeated output", "equation=\"i->ii\"", {kVector}, {}, "repeats 'i'"},
                   {"two dots", "equation=\"..i\"", {kVector}, {}, "only letters"},
               });
  EXPECT_EQ(verdict_on("Einsum", 12, {"", "equation=\"i,i\"", {kVector, kVector}, {"float32[] 101.1"}}), "wrong");
}

TEST(Det, Cases) {
  expect_cases(
      "Det", 22,
      {
          {"a swap of rows", "", {kSquare}, {"float32[] -2"}},
          {"a batch", "", {"float16[2,2,2] 0 1 1 0 1 2 2 4"}, {"float16[2] -1 0"}},
          {"singular", "", {"float32[3,3] 1 2 3 4 5 6 7 8 9"}, {"float32[] 0"}},
          {"a partial product out of range", "", {"float64[3,3] 1e200 0 0 0 1e200 0 0 0 1e-200"}, {"float64[] 1e200"}},
          {"large", "", {"float32[3,20,20] random"}, {"float32[3]"}},
          {"no rows", "", {"float32[2,0,0]"}, {"float32[2] 1"}},
          {"no square", "", {"float32[2,3] 1"}, {}, "square matrices"},
      });
  EXPECT_EQ(verdict_on("Det", 22, {"", "", {"float32[2,2,2] 1 2 3 4 1 2 2 4"}, {"float32[2] -2.002 0"}}), "wrong");
}

}  // namespace
}  // namespace lockstep::testing
