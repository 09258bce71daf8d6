#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <limits>

#include "core/random.h"
#include "core/threads.h"
#include "ops/ml/forest.h"

namespace lockstep::ml {
namespace {

constexpr int64_t kFeatures = 3;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Recipe {
  int trees;
  int leaves;
  int tests;  // How many kinds of test to draw from.
  int64_t targets;
  int votes;  // Per leaf.
};

// Often equal to one another, often between two floats, and now and then extreme.
double awkward_number(Random& random) {
  constexpr double kExtremes[] = {0.0,   -0.0,   kInfinity, -kInfinity, std::numeric_limits<double>::quiet_NaN(),
                                  1e-60, -1e-60, 1e60};
  if (random.below(12) == 0) return kExtremes[random.below(std::size(kExtremes))];
  return random.below(2) == 0 ? static_cast<double>(random.below(9) - 4) / 10 : random.normal();
}

Forest::Link grow(Forest& forest, const Recipe& recipe, int64_t leaves, Random& random) {
  if (leaves == 1) {
    const int64_t first = random.below(recipe.targets - recipe.votes + 1);
    for (int i = 0; i < recipe.votes; ++i) forest.votes.push_back({first + i, random.normal()});
    forest.vote_starts.push_back(forest.votes.size());
    return ~static_cast<Forest::Link>(forest.leaf_count() - 1);
  }
  const int64_t on_true_side = 1 + random.below(leaves - 1);
  const Forest::Split split{.threshold = awkward_number(random),
                            .feature = static_cast<int32_t>(random.below(kFeatures)),
                            .if_true = grow(forest, recipe, on_true_side, random),
                            .if_false = grow(forest, recipe, leaves - on_true_side, random),
                            .set = static_cast<int32_t>(random.below(std::ssize(forest.sets))),
                            .test = static_cast<Forest::Test>(random.below(recipe.tests)),
                            .true_if_missing = random.below(2) == 0};
  forest.splits.push_back(split);
  return static_cast<Forest::Link>(forest.splits.size() - 1);
}

template <class X>
void expect_the_plain_walks_sums(const Recipe& recipe) {
  Random random(recipe.leaves, recipe.trees);
  Forest forest;
  forest.sets = {{}, {0.1}, {-kInfinity, -0.2, 0, 0.4F}};
  for (int i = 0; i < recipe.trees; ++i) forest.roots.push_back(grow(forest, recipe, recipe.leaves, random));
  const auto packed = PackedForest<X>::of(forest, recipe.targets);
  ASSERT_TRUE(packed);

  constexpr int64_t kRows = 601;
  std::vector<X> x(kRows * kFeatures);
  for (X& value : x) value = static_cast<X>(awkward_number(random));
  std::vector<double> expected(kRows * recipe.targets);
  for (int64_t r = 0; r < kRows; ++r) {
    const std::vector<long double> row(x.begin() + r * kFeatures, x.begin() + (r + 1) * kFeatures);
    for (const Forest::Link root : forest.roots) {
      for (const auto& vote : forest.votes_of(forest.leaf_for(root, row.data())))
        expected[r * recipe.targets + vote.target] += vote.weight;
    }
  }
  for (const int64_t rows : {int64_t{1}, int64_t{7}, int64_t{43}, int64_t{130}, kRows}) {
    for (const int threads : {1, 3}) {
      const ThreadScope scope(threads);
      std::vector<double> sums(rows * recipe.targets);
      packed->add_votes(x.data(), rows, kFeatures, sums.data());
      EXPECT_TRUE(std::equal(sums.begin(), sums.end(), expected.begin())) << rows << " rows, " << threads << " threads";
    }
  }
}

TEST(PackedForest, GivesTheBitsOfThePlainWalkOnEveryPath) {
  constexpr Recipe kRecipes[] = {
      {3, 1, 4, 1, 1},     // Trees that are leaves.
      {200, 30, 4, 1, 1},  // Swept, with several planes per column.
      {90, 6, 7, 3, 1},    // Swept, with equalities and sets.
      {60, 256, 4, 4, 4},  // The most leaves that a byte numbers.
      {9, 257, 4, 5, 2},   // One more, and so walked.
      {13, 900, 7, 1, 1},
  };
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const Recipe& recipe : kRecipes) {
      SCOPED_TRACE(fmt::format("{}, {} leaves", hwy::TargetName(target), recipe.leaves));
      expect_the_plain_walks_sums<float>(recipe);
      expect_the_plain_walks_sums<double>(recipe);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace lockstep::ml
