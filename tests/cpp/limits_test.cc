#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <thread>

#include "core/threads.h"
#include "lockstep.h"

namespace lockstep {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class LimitsTest : public ::testing::Test {
 protected:
  void TearDown() override { set_limits({}); }
};

TEST_F(LimitsTest, MemoryIsCountedUntilItIsFreed) {
  set_limits({.max_memory = 100 << 20});
  const auto take = [] { return Tensor(DType::UInt8, {60 << 20}); };
  for (int turn = 0; turn < 3; ++turn) {
    const Tensor held = take();
    EXPECT_THAT(take, ThrowsMessage<LimitError>(HasSubstr("limit of 100 MiB; raise it with --max-memory")));
  }
}

TEST_F(LimitsTest, ContextKeepsTheKindOfLimit) {
  try {
    try {
      exceed(Limit::Trips, "it goes on");
    } catch (...) {
      rethrow_with_context("Loop 'y'");
    }
  } catch (const LimitError& e) {
    EXPECT_EQ(e.limit(), Limit::Trips);
    EXPECT_THAT(e.what(), ::testing::StartsWith("Loop 'y': it goes on, past the limit"));
  }
}

TEST_F(LimitsTest, PacedWorkCoversEachItemOnceInWholeGrains) {
  const Timed timed;
  for (const int threads : {1, 3}) {
    for (const int64_t count : {8, 447, 448, 449, 100'003}) {
      const ThreadScope scope(threads);
      std::vector<int> visits(count);
      parallel_for(count, 7, [&](int64_t begin, int64_t end) {
        EXPECT_EQ(begin % 7, 0);
        for (int64_t i = begin; i < end; ++i) ++visits.at(i);
      });
      EXPECT_EQ(std::count(visits.begin(), visits.end(), 1), count);
    }
  }
}

TEST_F(LimitsTest, TimeStopsParallelWork) {
  set_limits({.max_time = 0.02});
  for (const int threads : {1, 3}) {
    const ThreadScope scope(threads);
    const Timed timed;
    const auto day_long = [] {
      parallel_for(86'400'000, 1, [](int64_t begin, int64_t end) {
        std::this_thread::sleep_for(std::chrono::milliseconds(end - begin));
      });
    };
    EXPECT_THAT(day_long, ThrowsMessage<LimitError>(HasSubstr("--max-time")));
    EXPECT_GT(seconds_overdue(), 0);
  }
  EXPECT_EQ(seconds_overdue(), 0);
}

TEST_F(LimitsTest, BracketsInJsonStringsDoNotCount) {
  set_limits({.max_depth = 2});
  check_json_depth(R"({"a": ["[[\"[[", "\\"], "b": []})");
  EXPECT_THROW(check_json_depth(R"(["]]\\", [[]]])"), LimitError);
}

TEST_F(LimitsTest, AModelThatWasNotLoadedIsHeldToThemToo) {
  Model model = parse_model_text(R"(<ir_version: 10, opset_import: ["": 17]> g (float x) => (float y) {y = Neg(x)})");
  model.functions.push_back({.name = "Neg", .body = model.graph});
  EXPECT_THAT([&] { Evaluator{model}; }, ThrowsMessage<LimitError>(HasSubstr("calls itself")));
}

}  // namespace
}  // namespace lockstep
