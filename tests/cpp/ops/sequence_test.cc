#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

TEST(Sequence, IsBuilt) {
  expect_cases("SequenceEmpty", 11,
               {
                   {"of int64", "dtype=7", {}, {"{}"}},
               });
  expect_cases("SequenceConstruct", 11,
               {
                   {"shapes may differ", "", {"float32[1] 1", "float32[2] 2 3"}, {"{float32[1] 1; float32[2] 2 3}"}},
                   {"types may not", "", {"float32[1]", "int64[1]"}, {}, "a sequence of float32 cannot hold int64[1]"},
               });
  expect_cases(
      "SequenceInsert", 11,
      {
          {"at the back", "", {"{int32[] 1}", "int32[] 2"}, {"{int32[] 1; int32[] 2}"}},
          {"before the last",
           "",
           {"{int32[] 1; int32[] 2}", "int32[] 3", "int64[] -1"},
           {"{int32[] 1; int32[] 3; int32[] 2}"}},
          {"past the end", "", {"{int32[] 1}", "int32[] 2", "int64[] 2"}, {}, "position 2 is out of the range [-1, 1]"},
          {"another type", "", {"{int32[] 1}", "float32[] 2"}, {}, "cannot hold"},
      });
  expect_cases("SequenceErase", 11,
               {
                   {"the last", "", {"{int32[] 1; int32[] 2}"}, {"{int32[] 1}"}},
                   {"the first", "", {"{int32[] 1; int32[] 2}", "int32[] -2"}, {"{int32[] 2}"}},
                   {"from nothing", "", {"{}"}, {}, "nothing to index"},
               });
}

TEST(Sequence, IsRead) {
  expect_cases("SequenceAt", 11,
               {
                   {"from the back", "", {"{int32[] 1; int32[1] 2}", "int64[] -1"}, {"int32[1] 2"}},
                   {"past the end", "", {"{int32[] 1}", "int64[] 1"}, {}, "index 1 is out of the range [-1, 0]"},
                   {"of a tensor", "", {"float32[1]", "int64[] 0"}, {}, "expected a sequence"},
               });
  expect_cases("SequenceLength", 11,
               {
                   {"two", "", {"{int32[] 1; int32[] 2}"}, {"int64[] 2"}},
               });
}

TEST(SequenceMap, Cases) {
  expect_cases("SequenceMap", 17,
               {
                   {"a tensor is shared by every step",
                    "body=g(a, b) => (c) { c = Concat<axis=0>(a, b) }",
                    {"{float32[1] 1; float32[2] 2 3}", "float32[1] 9"},
                    {"{float32[2] 1 9; float32[3] 2 3 9}"}},
                   {"lengths differ",
                    "body=g(a, b) => (c) { c = Identity(b) }",
                    {"{float32[1]; float32[1]}", "{float32[1]}"},
                    {},
                    "input 1 is a sequence of 1"},
                   {"the body takes too few",
                    "body=g(a) => (c) { c = Identity(a) }",
                    {"{float32[1]}", "float32[1]"},
                    {},
                    "the body has 1 inputs"},
               });
}

TEST(SplitToSequence, Cases) {
  expect_cases(
      "SplitToSequence", 24,
      {
          {"the axis is dropped", "axis=1, keepdims=0", {"float32[2,2] 1 2 3 4"}, {"{float32[2] 1 3; float32[2] 2 4}"}},
          {"a size keeps the axis",
           "keepdims=0",
           {"float32[3] 1 2 3", "int64[] 2"},
           {"{float32[2] 1 2; float32[1] 3}"}},
          {"sizes", "", {"float32[2] 1 2", "int32[2] 0 2"}, {"{float32[0]; float32[2] 1 2}"}},
          {"size 0", "", {"float32[2]", "int64[] 0"}, {}, "not positive"},
          {"wrong total", "", {"float32[2]", "int64[1] 1"}, {}, "add up to 1"},
      });
  expect_cases("ConcatFromSequence", 11,
               {
                   {"joined", "axis=0", {"{float32[1] 1; float32[2] 2 3}"}, {"float32[3] 1 2 3"}},
                   {"stacked", "axis=-1, new_axis=1", {"{float32[2] 1 2; float32[2] 3 4}"}, {"float32[2,2] 1 3 2 4"}},
                   {"nothing", "axis=0", {"{}"}, {}, "nothing to concatenate"},
               });
}

TEST(Optional, Cases) {
  expect_cases("Optional", 18,
               {
                   {"full", "", {"float32[1] 1"}, {"float32[1] 1"}},
               });
  expect_cases("OptionalHasElement", 18,
               {
                   {"full", "", {"{float32[1] 1}"}, {"bool[] true"}},
                   {"omitted", "", {}, {"bool[] false"}},
               });
  expect_cases("OptionalGetElement", 18,
               {
                   {"full", "", {"{float32[1] 1}"}, {"{float32[1] 1}"}},
               });
}

}  // namespace
}  // namespace lockstep::testing
