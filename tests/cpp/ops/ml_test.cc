#include <gtest/gtest.h>

#include "op_case.h"

namespace lockstep::testing {
namespace {

TEST(ArrayFeatureExtractor, Cases) {
  const char* const op = "ai.onnx.ml.ArrayFeatureExtractor";
  expect_cases(op, 1,
               {{"columns", "", {"int32[2,3] 1 2 3 4 5 6", "int64[2] 2 0"}, {"int32[2,2] 3 1 6 4"}},
                {"a vector becomes a row", "", {"string[2] a|b", "int64[3,1] 1 1 0"}, {"string[1,3] b|b|a"}},
                {"no indices", "", {"float32[2,3] 0", "int64[0]"}, {"float32[2,0]"}},
                {"past the end", "", {"float32[2,3] 0", "int64[] 3"}, {}, "index 3 is outside"}});
  EXPECT_EQ(verdict_on(op, 1, {"", "", {"int64[2] 5 6", "int64[1] 1"}, {"int64[1] 6"}}), "unspecified");
  EXPECT_EQ(verdict_on(op, 1, {"", "", {"int64[2] 5 6", "int64[1] 1"}, {"int64[1] 5"}}), "wrong");
}

TEST(LabelEncoder, Cases) {
  const char* const op = "ai.onnx.ml.LabelEncoder";
  expect_cases(op, 1,
               {{"to positions", R"(classes_strings=["a","b"])", {"string[3] b|c|a"}, {"int64[3] 1 -1 0"}},
                {"from positions", R"(classes_strings=["a","b"])", {"int64[2] 1 2"}, {"string[2] b|_Unused"}}});
  expect_cases(
      op, 2, {{"bitwise", "keys_floats=[0.0,1.5], values_int64s=[1,2]", {"float32[3] 0 -0 1.5"}, {"int64[3] 1 -1 2"}}});
  expect_cases(op, 4,
               {{"any NaN",
                 "keys_tensor=double[2]{nan,0}, values_tensor=int16[2]{1,2}, default_tensor=int16[1]{9}",
                 {"float64[3] -nan -0 1"},
                 {"int16[3] 1 2 9"}},
                {"the last key counts",
                 "keys_int64s=[9007199254740993,9007199254740993], values_floats=[1.0,2.0]",
                 {"int64[2] 9007199254740993 9007199254740992"},
                 {"float32[2] 2 0"}},
                {"lengths differ", "keys_int64s=[1], values_int64s=[1,2]", {"int64[] 1"}, {}, "1 keys, but 2 values"},
                {"types differ", "keys_int64s=[1], values_int64s=[1]", {"string[] a"}, {}, "the keys are int64"}});
  const OpCase first_key = {"", "keys_int64s=[1,1], values_int64s=[5,6]", {"int64[1] 1"}, {"int64[1] 5"}};
  EXPECT_EQ(verdict_on(op, 2, first_key), "unspecified");
  EXPECT_EQ(verdict_on(op, 4, first_key), "wrong");
}

TEST(CategoryMapper, Cases) {
  const char* const map = R"(cats_strings=["a","b"], cats_int64s=[5,6], default_string="?", default_int64=0)";
  expect_cases("ai.onnx.ml.CategoryMapper", 1,
               {{"to integers", map, {"string[2] b|c"}, {"int64[2] 6 0"}},
                {"to strings", map, {"int64[1,2] 5 7"}, {"string[1,2] a|?"}}});
}

TEST(OneHotEncoder, Cases) {
  expect_cases(
      "ai.onnx.ml.OneHotEncoder", 1,
      {{"floats are truncated", "cats_int64s=[0,-1]", {"float32[4] 0.9 -1.5 3 nan"}, {"float32[4,2] 1 0 0 1 0 0 0 0"}},
       {"a scalar string", R"(cats_strings=["a","b"])", {"string[] b"}, {"float32[2] 0 1"}},
       {"unknown", "cats_int64s=[0], zeros=0", {"int32[1] 4"}, {}, "category 4 is not in the list"}});
}

TEST(Binarizer, Cases) {
  expect_cases("ai.onnx.ml.Binarizer", 1,
               {{"strictly above", "threshold=1.0", {"float32[4] 1 1.5 nan -inf"}, {"float32[4] 0 1 0 0"}},
                {"past 2^53",
                 "threshold=9007199254740992.0",
                 {"int64[2] 9007199254740992 9007199254740993"},
                 {"int64[2] 0 1"}}});
}

TEST(Imputer, Cases) {
  expect_cases(
      "ai.onnx.ml.Imputer", 1,
      {{"NaN, per feature",
        "imputed_value_floats=[7.0,8.0], replaced_value_float=nan",
        {"float64[2,2] nan 1 0 nan"},
        {"float64[2,2] 7 1 0 8"}},
       {"integers", "imputed_value_int64s=[7], replaced_value_int64=-1", {"int32[3] -1 0 -1"}, {"int32[3] 7 0 7"}},
       {"wrong list", "imputed_value_int64s=[7]", {"float32[1] 0"}, {}, "imputed_value_floats is needed"}});
}

TEST(Scaler, Cases) {
  const char* const op = "ai.onnx.ml.Scaler";
  expect_cases(op, 1,
               {{"per feature", "offset=[1.0,2.0], scale=[2.0,0.5]", {"int64[2,2] 1 2 3 4"}, {"float32[2,2] 0 0 4 1"}},
                {"one for all", "offset=[0.1], scale=[3.0]", {"float32[3,5] random"}, {"float32[3,5]"}},
                {"too many", "offset=[1.0,2.0], scale=[2.0,0.5]", {"float32[1,3] 0"}, {}, "offset has 2 entries"}});
  EXPECT_EQ(verdict_on(op, 1, {"", "offset=[1000.0], scale=[1.0]", {"float64[1] 1000.00001"}, {"float32[1] 0"}}), "ok");
  EXPECT_EQ(verdict_on(op, 1, {"", "offset=[1.0], scale=[1.0]", {"float32[1] 2"}, {"float32[1] 1.001"}}), "wrong");
}

TEST(Normalizer, Cases) {
  expect_cases("ai.onnx.ml.Normalizer", 1,
               {{"the maximum has a sign", "", {"float32[2,2] -4 2 -4 -2"}, {"float32[2,2] -2 1 2 1"}},
                {"L1", R"(norm="L1")", {"int32[2,2] -1 3 0 0"}, {"float32[2,2] -0.25 0.75 0 0"}},
                {"L2", R"(norm="L2")", {"float64[2] -3 4"}, {"float32[2] -0.6 0.8"}},
                {"no features", "", {"float32[2,0]"}, {"float32[2,0]"}}});
}

TEST(FeatureVectorizer, Cases) {
  expect_cases(
      "ai.onnx.ml.FeatureVectorizer", 1,
      {{"joins", "inputdimensions=[1,2]", {"int32[2,1] 1 2", "int32[2,2] 3 4 5 6"}, {"float32[2,3] 1 3 4 2 5 6"}},
       {"cuts and pads", "inputdimensions=[1,2]", {"float32[2] 1 2", "float32[1] 3"}, {"float32[1,3] 1 3 0"}},
       {"rows differ", "inputdimensions=[1,1]", {"float32[2,1] 0", "float32[3,1] 0"}, {}, "differ in rows"}});
}

TEST(LinearModels, Cases) {
  expect_cases("ai.onnx.ml.LinearRegressor", 1,
               {{"two targets",
                 "targets=2, coefficients=[1.0,2.0,3.0,4.0], intercepts=[0.5,-1.0]",
                 {"int64[1,2] 1 -1"},
                 {"float32[1,2] -0.5 -2"}},
                {"no rows", "coefficients=[1.0,2.0]", {"float32[0,2]"}, {"float32[0,1]"}},
                {"misfit", "coefficients=[1.0,2.0,3.0]", {"float32[1,2] 0"}, {}, "3 coefficients do not fit"}});
  expect_cases("ai.onnx.ml.LinearClassifier", 1,
               {{"softmax",
                 R"(coefficients=[1.0,-1.0], classlabels_strings=["up","down"], post_transform="SOFTMAX")",
                 {"float32[1,1] -0.5"},
                 {"string[1] down", "float32[1,2] 0.26894142 0.73105858"}},
                {"one score for two classes",
                 "coefficients=[2.0], intercepts=[1.0], classlabels_ints=[3,4]",
                 {"float32[2,1] 1 -1"},
                 {"int64[2] 4 3", "float32[2,2] -3 3 1 -1"}},
                {"too few scores",
                 "coefficients=[1.0,2.0], classlabels_ints=[1,2,3]",
                 {"float32[1,1] 0"},
                 {},
                 "there are 3 classes"}});
}

#define TWO_VECTORS "n_supports=2, support_vectors=[1.0,0.0,0.0,2.0], coefficients=[1.0,-0.5], rho=[0.25], "
#define THREE_CLASSES                                                                    \
  "classlabels_ints=[7,8,9], vectors_per_class=[1,1,1], support_vectors=[1.0,2.0,3.0], " \
  "coefficients=[1.0,-1.0,-1.0,2.0,1.0,-1.0], "

TEST(Svm, Cases) {
  const char* const x = "float32[1,2] 1 1";
  expect_cases(
      "ai.onnx.ml.SVMRegressor", 1,
      {{"linear", TWO_VECTORS R"(kernel_type="LINEAR")", {x}, {"float32[1,1] 0.25"}},
       {"polynomial", TWO_VECTORS R"(kernel_type="POLY", kernel_params=[2.0,1.0,2.0])", {x}, {"float32[1,1] -3.25"}},
       {"radial", TWO_VECTORS R"(kernel_type="RBF", kernel_params=[1.0,0.0,0.0])", {x}, {"float32[1,1] 0.5502118"}},
       {"sigmoid",
        TWO_VECTORS R"(kernel_type="SIGMOID", kernel_params=[1.0,-1.0,0.0])",
        {x},
        {"float32[1,1] -0.13079708"}},
       {"one class", TWO_VECTORS "one_class=1", {"float32[2,2] 1 1 0 1"}, {"float32[2,1] 1 -1"}},
       {"no vectors", "coefficients=[1.0,2.0], rho=[1.0]", {x}, {"float32[1,1] 4"}},
       {"features differ", TWO_VECTORS "one_class=0", {"float32[1,3] 0"}, {}, "have 2 features"}});
  expect_cases("ai.onnx.ml.SVMClassifier", 1,
               {{"one against one",
                 THREE_CLASSES "rho=[0.0,0.0,2.0]",
                 {"float32[1,1] 1"},
                 {"int64[1] 8", "float32[1,3] -1 -1 1"}},
                {"even odds",
                 THREE_CLASSES "rho=[0.0,0.0,2.0], prob_a=[0.0,0.0,0.0], prob_b=[0.0,0.0,0.0]",
                 {"float32[1,1] 1"},
                 {"int64[1] 8", "float32[1,3] 0.33333334"}},
                {"with no vectors the first offset serves every class",
                 "classlabels_ints=[7,8], coefficients=[1.0,2.0], rho=[0.5,-9.0]",
                 {"float32[1,1] 1"},
                 {"int64[1] 8", "float32[1,2] 1.5 2.5"}},
                {"too few offsets", THREE_CLASSES "rho=[0.0]", {"float32[1,1] 1"}, {}, "rho must have 3 entries"}});
}

TEST(Svm, ADecisionWithinRoundingOfZeroMayGoEitherWay) {
  const auto verdict = [](const char* attributes, const char* scores) {
    return verdict_on("ai.onnx.ml.SVMClassifier", 1, {"", attributes, {"float32[1,1] 1"}, {"int64[1] 9", scores}});
  };
  EXPECT_EQ(verdict(THREE_CLASSES "rho=[0.0,0.0,1.0000001]", "float32[1,3] -1 -1 0"), "ok");
  EXPECT_EQ(verdict(THREE_CLASSES "rho=[0.0,0.0,1.001]", "float32[1,3] -1 -1 0.001"), "wrong");
}

}  // namespace
}  // namespace lockstep::testing
