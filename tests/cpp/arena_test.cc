#include "core/arena.h"

#include <gtest/gtest.h>

#include <vector>

#include "core/random.h"

namespace lockstep {
namespace {

TEST(Arena, JoinsFreeNeighbours) {
  Arena arena;
  void* first = arena.take(1000);
  void* second = arena.take(3000);
  void* third = arena.take(1000);
  void* fence = arena.take(64);
  arena.put_back(first, 1000);
  arena.put_back(third, 1000);
  arena.put_back(second, 3000);
  EXPECT_EQ(arena.take(5000), first);
  arena.put_back(first, 5000);
  arena.put_back(fence, 64);
}

TEST(Arena, BlocksNeverOverlapAndSurviveARelease) {
  struct Held {
    char* start;
    size_t size;
    char mark;
  };
  Arena arena;
  Random random(0);
  std::vector<Held> held;
  const auto put_back_one = [&] {
    std::swap(held[random.below(std::ssize(held))], held.back());
    const auto [start, size, mark] = held.back();
    EXPECT_TRUE(start[0] == mark && start[size - 1] == mark);
    arena.put_back(start, size);
    held.pop_back();
  };
  for (int step = 0; step < 400; ++step) {
    const auto size = static_cast<size_t>(1 + random.below(int64_t{Arena::kLargest} >> random.below(12)));
    auto* start = static_cast<char*>(arena.take(size));
    ASSERT_EQ(reinterpret_cast<uintptr_t>(start) % 64, 0U);
    for (const Held& other : held) ASSERT_TRUE(start + size <= other.start || other.start + other.size <= start);
    start[0] = start[size - 1] = static_cast<char>(step % 100 + 1);
    held.push_back({start, size, start[0]});
    if (held.size() > 40) put_back_one();
    if (step % 100 == 99) arena.release();
  }
  while (!held.empty()) put_back_one();
}

}  // namespace
}  // namespace lockstep
