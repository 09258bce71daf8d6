#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

const char* const kRegressor = "ai.onnx.ml.TreeEnsembleRegressor";
const char* const kClassifier = "ai.onnx.ml.TreeEnsembleClassifier";
const char* const kEnsemble = "ai.onnx.ml.TreeEnsemble";

// One split on feature 0, whose true side is node 1 and whose false side is node 2.
#define STUMP_LINKS                                                                                     \
  "nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2], nodes_featureids=[0,0,0], nodes_truenodeids=[1,0,0], " \
  "nodes_falsenodeids=[2,0,0], "
#define MODE(mode) "nodes_modes=[\"BRANCH_" mode "\",\"LEAF\",\"LEAF\"], "
#define STUMP(mode) STUMP_LINKS MODE(mode) "nodes_values=[1.0,0.0,0.0], "
#define TRUE_IS_ONE \
  "n_targets=1, target_treeids=[0,0], target_nodeids=[1,2], target_ids=[0,0], target_weights=[1.0,0.0]"
#define MISSING_TRUE ", nodes_missing_value_tracks_true=[1,0,0]"
// Trees that are single leaves: target 0 gets 1, -2 and 4, target 1 gets 3, and target 2 nothing.
#define THREE_LEAVES                                                                                              \
  "nodes_treeids=[0,1,2], nodes_nodeids=[0,0,0], nodes_featureids=[0,0,0], nodes_truenodeids=[0,0,0], "           \
  "nodes_falsenodeids=[0,0,0], "                                                                                  \
  "nodes_values=[0.0,0.0,0.0], nodes_modes=[\"LEAF\",\"LEAF\",\"LEAF\"], n_targets=3, target_treeids=[0,1,2,2], " \
  "target_nodeids=[0,0,0,0], target_ids=[0,0,0,1], target_weights=[1.0,-2.0,4.0,3.0]"
#define ONE_SCORE(weights)                                                                            \
  STUMP("LEQ")                                                                                        \
  "classlabels_strings=[\"no\",\"yes\"], class_treeids=[0,0], class_nodeids=[1,2], class_ids=[0,0], " \
  "class_weights=" weights
#define PROBIT_STUMP                                                                          \
  STUMP("LEQ")                                                                                \
  "post_transform=\"PROBIT\", target_treeids=[0,0], target_nodeids=[1,2], target_ids=[0,0], " \
  "target_weights=[0.125,0.75]"

const char* const kAroundOne = "float32[6,1] 0.5 1 1.5 nan -inf inf";

TEST(TreeEnsembleRegressor, ModesAndMissingValues) {
  expect_cases(
      kRegressor, 1,
      {{"LEQ", STUMP("LEQ") TRUE_IS_ONE, {kAroundOne}, {"float32[6,1] 1 1 0 0 1 0"}},
       {"LT", STUMP("LT") TRUE_IS_ONE, {kAroundOne}, {"float32[6,1] 1 0 0 0 1 0"}},
       {"GTE", STUMP("GTE") TRUE_IS_ONE, {kAroundOne}, {"float32[6,1] 0 1 1 0 0 1"}},
       {"GT", STUMP("GT") TRUE_IS_ONE, {kAroundOne}, {"float32[6,1] 0 0 1 0 0 1"}},
       {"EQ", STUMP("EQ") TRUE_IS_ONE, {kAroundOne}, {"float32[6,1] 0 1 0 0 0 0"}},
       {"NaN takes the false side of NEQ too", STUMP("NEQ") TRUE_IS_ONE, {kAroundOne}, {"float32[6,1] 1 0 1 0 1 1"}},
       {"LEQ, NaN true", STUMP("LEQ") TRUE_IS_ONE MISSING_TRUE, {kAroundOne}, {"float32[6,1] 1 1 0 1 1 0"}},
       {"EQ, NaN true", STUMP("EQ") TRUE_IS_ONE MISSING_TRUE, {kAroundOne}, {"float32[6,1] 0 1 0 1 0 0"}},
       {"a vector is one row", STUMP("LEQ") TRUE_IS_ONE, {"int32[2] 1 5"}, {"float32[1,1] 1"}},
       {"no rows", STUMP("LEQ") TRUE_IS_ONE, {"float32[0,1]"}, {"float32[0,1]"}}});
}

TEST(TreeEnsembleRegressor, ThresholdsCompareAsStored) {
  expect_cases(
      kRegressor, 3,
      {{"a double just above", STUMP("LEQ") TRUE_IS_ONE, {"float64[2,1] 1 1.0000000001"}, {"float32[2,1] 1 0"}},
       {"float 0.1 is above double 0.1",
        STUMP_LINKS MODE("LEQ") "nodes_values_as_tensor=double[3]{0.1,0,0}, " TRUE_IS_ONE,
        {"float32[2,1] 0.1 0.099999994"},
        {"float32[2,1] 0 1"}},
       {"past 2^53",
        STUMP_LINKS MODE("LEQ") "nodes_values=[9007199254740992.0,0.0,0.0], " TRUE_IS_ONE,
        {"int64[2,1] 9007199254740992 9007199254740993"},
        {"float32[2,1] 1 0"}}});
}

TEST(TreeEnsembleRegressor, AggregatesAndTransforms) {
  const char* const x = "float32[1,1] 0";
  expect_cases(
      kRegressor, 3,
      {{"sum", THREE_LEAVES ", base_values=[10.0,20.0,30.0]", {x}, {"float32[1,3] 13 23 30"}},
       {"average",
        THREE_LEAVES ", aggregate_function=\"AVERAGE\", base_values=[1.0,2.0,3.0]",
        {x},
        {"float32[1,3] 2 3 3"}},
       {"min", THREE_LEAVES ", aggregate_function=\"MIN\"", {x}, {"float32[1,3] -2 3 0"}},
       {"max", THREE_LEAVES ", aggregate_function=\"MAX\"", {x}, {"float32[1,3] 4 3 0"}},
       {"softmax", THREE_LEAVES ", post_transform=\"SOFTMAX\"", {x}, {"float32[1,3] 0.48785555 0.48785555 0.0242889"}},
       {"softmax of nonzeros", THREE_LEAVES ", post_transform=\"SOFTMAX_ZERO\"", {x}, {"float32[1,3] 0.5 0.5 0"}},
       {"logistic", THREE_LEAVES ", post_transform=\"LOGISTIC\"", {x}, {"float32[1,3] 0.95257413 0.95257413 0.5"}},
       {"probit", PROBIT_STUMP, {"float32[2,1] 0 2"}, {"float32[2,1] -1.15034938 0.67448975"}}});
}

TEST(TreeEnsembleRegressor, TakesTheModesOfOnnxExtended) {
  for (const std::string domain : {"onnx_extented", "onnx_extended"}) {
    expect_cases(domain + ".ortops.optim.cpu.TreeEnsembleRegressor", 1,
                 {{"in full",
                   STUMP_LINKS "nodes_modes=\"BRANCH_LT,LEAF,LEAF\", nodes_values=[1.0,0.0,0.0], " TRUE_IS_ONE,
                   {"float32[2,1] 0 1"},
                   {"float32[2,1] 1 0"}},
                  {"short",
                   STUMP_LINKS "nodes_modes=\"GT,LEAF,LEAF\", nodes_values=[1.0,0.0,0.0], " TRUE_IS_ONE,
                   {"float32[2,1] 2 1"},
                   {"float32[2,1] 1 0"}}});
  }
}

#define LINKED(ids, if_true, if_false)                                            \
  "nodes_treeids=[0,0,0], nodes_featureids=[0,0,0], nodes_values=[1.0,0.0,0.0], " \
  "nodes_modes=[\"BRANCH_LEQ\",\"BRANCH_LEQ\",\"LEAF\"], "                        \
  "nodes_nodeids=" ids ", nodes_truenodeids=" if_true ", nodes_falsenodeids=" if_false

TEST(TreeEnsembleRegressor, RefusesBrokenTrees) {
  const char* const x = "float32[1,1] 0";
  expect_cases(
      kRegressor, 3,
      {{"cycle", LINKED("[0,1,2]", "[1,0,0]", "[2,2,0]"), {x}, {}, "form a cycle"},
       {"own child", LINKED("[0,1,2]", "[1,1,0]", "[2,2,0]"), {x}, {}, "form a cycle"},
       {"dangling child", LINKED("[0,1,2]", "[1,7,0]", "[2,2,0]"), {x}, {}, "tree 0 has no node 7"},
       {"repeated id", LINKED("[0,1,1]", "[1,1,0]", "[1,1,0]"), {x}, {}, "tree 0 has two nodes 1"},
       {"short list", LINKED("[0,1,2]", "[1,2]", "[2,2,0]"), {x}, {}, "nodes_truenodeids must have 3 entries"},
       {"unknown mode", STUMP("NEAR") TRUE_IS_ONE, {x}, {}, "unknown mode 'BRANCH_NEAR'"},
       {"dangling vote",
        STUMP("LEQ") "target_treeids=[1], target_nodeids=[1], target_ids=[0], target_weights=[1.0]",
        {x},
        {},
        "tree 1 has no node 1"},
       {"no such target",
        STUMP("LEQ") "n_targets=1, target_treeids=[0], target_nodeids=[1], target_ids=[1], target_weights=[1.0]",
        {x},
        {},
        "votes for target 1 of 1"},
       {"too few features", STUMP("LEQ") TRUE_IS_ONE, {"float32[2,0]"}, {}, "test feature 0"},
       {"rank 3", STUMP("LEQ") TRUE_IS_ONE, {"float32[1,1,1] 0"}, {}, "[rows,features]"}});
}

TEST(TreeEnsembleRegressor, Rule) {
  const auto verdict = [](const char* attributes, const char* x, const char* y) {
    return verdict_on(kRegressor, 3, {"", attributes, {x}, {y}});
  };
  EXPECT_EQ(verdict(THREE_LEAVES, "float32[1,1] 0", "float32[1,3] 3.0000002 3 0"), "ok");
  EXPECT_EQ(verdict(THREE_LEAVES, "float32[1,1] 0", "float32[1,3] 3.003 3 0"), "wrong");
  EXPECT_EQ(verdict(STUMP("LEQ") TRUE_IS_ONE, "float32[1,1] 1", "float32[1,1] 0"), "wrong");
  EXPECT_EQ(verdict(PROBIT_STUMP, "float32[1,1] 0", "float32[1,1] -1.1515"), "wrong");
  EXPECT_EQ(verdict(STUMP_LINKS MODE("LEQ") "nodes_values=[16777216.0,0.0,0.0], " TRUE_IS_ONE, "int64[1,1] 16777217",
                    "float32[1,1] 1"),
            "unspecified");
}

TEST(TreeEnsembleClassifier, Cases) {
  const char* const x = "float32[2,1] 0 2";
  expect_cases(kClassifier, 3,
               {{"a forest's probability",
                 ONE_SCORE("[0.25,0.75]"),
                 {x},
                 {"string[2] no|yes", "float32[2,2] 0.75 0.25 0.25 0.75"}},
                {"a margin", ONE_SCORE("[-1.0,0.25]"), {x}, {"string[2] no|yes", "float32[2,2] 1 -1 -0.25 0.25"}},
                {"positive margins are no probabilities",
                 ONE_SCORE("[0.25,2.0]") ", post_transform=\"LOGISTIC\", base_values=[-1.0]",
                 {x},
                 {"string[2] no|yes", "float32[2,2] 0.6791787 0.3208213 0.26894142 0.73105858"}},
                {"three classes",
                 STUMP("LEQ") "classlabels_int64s=[7,8,9], class_treeids=[0,0,0], class_nodeids=[1,2,1], "
                              "class_ids=[2,1,0], class_weights=[2.0,-1.0,1.0], base_values=[0.5,0.0,0.0]",
                 {x},
                 {"int64[2] 9 7", "float32[2,3] 1.5 0 2 0.5 -1 0"}},
                {"no labels", STUMP("LEQ") "post_transform=\"NONE\"", {x}, {}, "exactly one of classlabels_int64s"}});
}

TEST(TreeEnsembleClassifier, LabelsMayDifferOnlyWithinRounding) {
  const auto verdict = [](const char* attributes, const char* label, const char* scores) {
    return verdict_on(kClassifier, 3, {"", attributes, {"float32[1,1] 0"}, {label, scores}});
  };
  EXPECT_EQ(verdict(ONE_SCORE("[0.49999997,0.75]"), "string[1] yes", "float32[1,2] 0.5"), "ok");
  EXPECT_EQ(verdict(ONE_SCORE("[0.49999997,0.75]"), "string[1] maybe", "float32[1,2] 0.5"), "wrong");
  EXPECT_EQ(verdict(ONE_SCORE("[0.499,0.75]"), "string[1] yes", "float32[1,2] 0.501 0.499"), "wrong");
  EXPECT_EQ(verdict(ONE_SCORE("[0.25,2.0]") R"(, post_transform="LOGISTIC")", "string[1] no",
                    "float32[1,2] 0.4378235 0.5621765"),
            "unspecified");
}

TEST(Trees, WhatGetsNoVotes) {
  const auto regressor = [](const char* attributes, const char* y) {
    return verdict_on(kRegressor, 3, {"", attributes, {"float32[1,1] 0"}, {y}});
  };
  EXPECT_EQ(regressor(THREE_LEAVES ", base_values=[1.0,1.0,1.0]", "float32[1,3] 4 4 0"), "wrong");
  EXPECT_EQ(regressor(THREE_LEAVES R"(, base_values=[1.0,1.0,1.0], aggregate_function="MAX")", "float32[1,3] 5 4 0"),
            "unspecified");
  const auto classifier = [](const char* label, const char* scores) {
    const char* attributes = STUMP("LEQ") "classlabels_int64s=[7,8,9], class_treeids=[0,0], class_nodeids=[1,2], "
                                          "class_ids=[2,1], class_weights=[-2.0,1.0]";
    return verdict_on(kClassifier, 3, {"", attributes, {"float32[1,1] 0"}, {label, scores}});
  };
  EXPECT_EQ(classifier("int64[1] 9", "float32[1,3] 0 0 -2"), "unspecified");
  EXPECT_EQ(classifier("int64[1] 7", "float32[1,3] 0 0 -3"), "wrong");
}

#define MEMBER_TREE(root, falsenodeids, falseleafs)                                                             \
  "n_targets=2, nodes_modes=uint8[2]{6,6}, nodes_featureids=[0,0], nodes_splits=float[2]{0,0}, "                \
  "nodes_truenodeids=[0,1], nodes_trueleafs=[1,1], "                                                            \
  "leaf_targetids=[0,1,0], leaf_weights=float[3]{1,2,3}, tree_roots=" root ", nodes_falsenodeids=" falsenodeids \
  ", nodes_falseleafs=" falseleafs
#define SETS ", membership_values=float[5]{4,1,nan,2,nan}"

TEST(TreeEnsemble, AnApproximateProbitMayBeTakenInFloat32) {
  const char* const leaf =
      "n_targets=1, nodes_modes=uint8[1]{0}, nodes_featureids=[0], nodes_splits=double[1]{0}, nodes_truenodeids=[0], "
      "nodes_trueleafs=[1], nodes_falsenodeids=[0], nodes_falseleafs=[1], leaf_targetids=[0], "
      "leaf_weights=double[1]{0.125}, tree_roots=[0], post_transform=4";
  EXPECT_EQ(verdict_on(kEnsemble, 5, {"", leaf, {"float64[1,1] 0"}, {"float64[1,1] -1.1505355"}}), "imprecise");
  EXPECT_EQ(verdict_on(kEnsemble, 5, {"", leaf, {"float64[1,1] 0"}, {"float64[1,1] -1.1515"}}), "wrong");
}

TEST(TreeEnsemble, Cases) {
  const char* const x = "float32[1,1] 0";
  expect_cases(kEnsemble, 5,
               {{"sets",
                 MEMBER_TREE("[0]", "[1,2]", "[0,1]") SETS,
                 {"float16[5,1] 1 2 3 4 nan"},
                 {"float16[5,2] 1 0 0 2 3 0 1 0 3 0"}},
                {"a shared subtree",
                 MEMBER_TREE("[0,1]", "[1,2]", "[0,1]") SETS ", aggregate_function=0",
                 {"float64[2,1] 1 2"},
                 {"float64[2,2] 2 0 0 2"}},
                {"no sets", MEMBER_TREE("[0]", "[1,2]", "[0,1]"), {x}, {}, "membership_values has 0 sets"},
                {"cycle", MEMBER_TREE("[0]", "[1,0]", "[0,0]") SETS, {x}, {}, "form a cycle"},
                {"dangling leaf", MEMBER_TREE("[0]", "[1,3]", "[0,1]") SETS, {x}, {}, "no leaf 3"},
                {"dangling root", MEMBER_TREE("[-1]", "[1,2]", "[0,1]") SETS, {x}, {}, "no node -1"},
                {"unknown transform",
                 MEMBER_TREE("[0]", "[1,2]", "[0,1]") SETS ", post_transform=5",
                 {x},
                 {},
                 "post_transform cannot be 5"}});
}

}  // namespace
}  // namespace lockstep::testing
