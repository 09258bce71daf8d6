#include <gtest/gtest.h>

#include <cmath>

#include "engine/round_trips.h"
#include "model/io.h"
#include "model/node_names.h"
#include "verify/damage/agreement.h"
#include "verify/damage/survey.h"

namespace lockstep::damage {
namespace {

Model damage_test_model(const std::string& weights, const std::string& nodes) {
  return parse_model_text("<opset_import: [\"\": 17]> main (float[1,2] x) => (float[1,2] y) <" + weights + "> {" +
                          nodes + "}");
}

Tensor float_rows(int64_t rows, const std::vector<float>& values) {
  return Tensor::vector(values).reshaped({rows, std::ssize(values) / rows});
}

// Two products by the identity with a Neg between them. Each copy rounds to whole numbers in the first, and to
// multiples of 4 in the second.
constexpr const char* kFloatNodes = "a = MatMul(x, w) b = Neg(a) y = MatMul(b, w)";
constexpr const char* kFloatWeights = "float[2,2] w = {1, 0, 0, 1}";
constexpr const char* kCodedWeights = "int8[2,2] q = {1, 0, 0, 1}, float one = {1}, float four = {4}, int8 z = {0}";
constexpr const char* kCopies[] = {
    "xq = QuantizeLinear(x, one, z) xd = DequantizeLinear(xq, one, z) wd = DequantizeLinear(q, one, z)"
    "t = MatMul(xd, wd) tq = QuantizeLinear(t, one, z) td = DequantizeLinear(tq, one, z) u = Neg(td)"
    "uq = QuantizeLinear(u, one, z) ud = DequantizeLinear(uq, one, z)"
    "v = MatMul(ud, wd) vq = QuantizeLinear(v, four, z) y = DequantizeLinear(vq, four, z)",
    "xq = QuantizeLinear(x, one, z) tq = QLinearMatMul(xq, one, z, q, one, z, one, z) t = DequantizeLinear(tq, one, z)"
    "u = Neg(t) uq = QuantizeLinear(u, one, z) vq = QLinearMatMul(uq, one, z, q, one, z, four, z)"
    "y = DequantizeLinear(vq, four, z)",
};

TEST(MixedModel, AnyChoiceOfNodesRunsAsInTheCopy) {
  const Feeds feeds = {{"x", float_rows(1, {8.75F, 21.25F})}};
  for (const char* copy : kCopies) {
    const MixedModel model(damage_test_model(kFloatWeights, kFloatNodes), damage_test_model(kCodedWeights, copy), feeds,
                           {{"x", "x"}, {"y", "y"}}, {"MatMul"});
    ASSERT_EQ(model.changed().size(), 2) << copy;
    EXPECT_EQ(model.changed()[1].index, 2);
    EXPECT_EQ(model.changed()[1].quantizers.size(), 3);
    MixedRun run(model, feeds);
    const auto gives = [&](const Selection& selection, const std::vector<float>& expected, bool keep) {
      return identical(run.run(selection, {"y"}, keep)[0].tensor(), float_rows(1, expected));
    };
    EXPECT_TRUE(gives({false, false}, {-8.75F, -21.25F}, true));
    EXPECT_EQ(run.steps_run(), 3);
    EXPECT_TRUE(gives({false, true}, {-8, -20}, false));
    EXPECT_LE(run.steps_run(), 3 + 2);  // The first product is not run again.
    EXPECT_TRUE(gives({true, false}, {-9, -21}, true));
    EXPECT_TRUE(gives({true, true}, {-8, -20}, false));
    EXPECT_TRUE(gives({false, false}, {-8.75F, -21.25F}, false));
    EXPECT_THROW(run.run({true}, {"y"}, false), Error);

    Survey survey(model);
    survey.add(run);
    EXPECT_DOUBLE_EQ(survey.alone()[0].noise, 2 * 0.25 * 0.25);
    EXPECT_DOUBLE_EQ(survey.tensors().back().noise, 0.75 * 0.75 + 1.25 * 1.25);
  }
}

TEST(MixedModel, TellsAQuantisedModel) {
  EXPECT_FALSE(is_quantized(damage_test_model(kFloatWeights, kFloatNodes)));
  EXPECT_FALSE(is_quantized(damage_test_model("uint8[1,2] m = {0, 1}", "k = Cast<to=1>(m) y = Mul(x, k)")));
  for (const char* copy : kCopies) EXPECT_TRUE(is_quantized(damage_test_model(kCodedWeights, copy)));
}

TEST(Energy, LeavesOutAMaskButNotALargeActivation) {
  EXPECT_DOUBLE_EQ(energy_of(float_rows(1, {3, 4, -10001}), float_rows(1, {3, 3.5F, -9000})).decibels(), 20);
  EXPECT_GT(energy_of(float_rows(1, {3, 900, -10001}), float_rows(1, {3, 900, -9000})).noise, 1e6);
  EXPECT_TRUE(std::isinf(energy_of(float_rows(1, {1, 2}), float_rows(1, {1, NAN})).noise));
  EXPECT_TRUE(std::isinf(energy_of(float_rows(1, {1, 2}), float_rows(2, {1, 2})).noise));
}

TEST(RangeUse, CountsWhatIsClippedAndFindsTheOutlier) {
  RangeUse use;
  const Rounded rounded{float_rows(2, {1, 2, 255, 1, 1, 2, 100, 0}), Tensor::scalar(0.0F), Tensor::scalar(255.0F)};
  use.add(float_rows(2, {1, 2, 300, 1, 1, 2, 100, -0.4F}), rounded, -1);
  EXPECT_DOUBLE_EQ(use.clipped(), 1.0 / 8);
  EXPECT_NEAR(use.clipping_noise(), 1, 1e-3);
  EXPECT_DOUBLE_EQ(use.used(), 1);
  EXPECT_EQ(use.outlier().channel, 2);
  EXPECT_DOUBLE_EQ(use.outlier().ratio, 300);
  EXPECT_LT(use.typical_decibels(), use.energy().decibels() - 30);
  EXPECT_FALSE(use.spans_mask());

  RangeUse masked;
  masked.add(float_rows(1, {1, 2}), {float_rows(1, {0, 0}), Tensor::scalar(-3e38F), Tensor::scalar(0.0F)}, -1);
  EXPECT_TRUE(masked.spans_mask());
}

TEST(Agreement, OfScoresProbabilitiesAndLabels) {
  const Agreement logits =
      agreement_of(float_rows(2, {0, 0.001F, 5, 0}), float_rows(2, {std::log(3.0F), 0, 5, 0}), true);
  EXPECT_EQ(logits.labels, 2);
  EXPECT_EQ(logits.changed, 1);
  EXPECT_NEAR(logits.expected_changes, 0.5, 0.01);
  EXPECT_NEAR(logits.divergence.value_or(0), std::log(4.0 / 3) / 2, 1e-3);
  const Agreement chances = agreement_of(float_rows(1, {0.5F, 0.5F}), float_rows(1, {0.75F, 0.25F}), true);
  EXPECT_NEAR(chances.divergence.value_or(0), std::log(4.0 / 3) / 2, 1e-6);
  EXPECT_NEAR(chances.cosine.value_or(0), 2 / std::sqrt(5), 1e-6);

  const Tensor image = Tensor::of<float>({1, 2, 1, 3}, {1, 1, 1, 0, 0, 0});
  EXPECT_EQ(agreement_of(image, Tensor::of<float>({1, 2, 1, 3}, {1, 1, 1, 0, 2, 2}), true).changed, 2);
  const Agreement labels = agreement_of(Tensor::vector(Dims{1, 2, 3}), Tensor::vector(Dims{1, 5, 3}), false);
  EXPECT_EQ(labels.changed, 1);
  EXPECT_FALSE(labels.cosine);
  for (const Value& ruined : {Value(), Value(float_rows(1, {NAN, 1}))}) {
    const Agreement none = agreement_of(float_rows(1, {0, 1}), ruined, true);
    EXPECT_EQ(none.cosine, 0);
    EXPECT_EQ(none.changed, 1);
  }
}

TEST(NodeNames, OnlyThoseThatAreMissingOrSharedChange) {
  Model model = damage_test_model("bool c = {1}",
                                  "[b] a = Neg(x) b = Neg(a) [twin] d = Neg(b)"
                                  "[if] y = If<then_branch = g () => (t) { [twin] t = Neg(d) }>(c)");
  const NodeNames expected = {{{"", "b"}, "b_"}, {{"twin", "d"}, "d"}, {{"twin", "t"}, "t"}};
  EXPECT_EQ(name_nodes_apart(model.graph), expected);
  EXPECT_EQ(model.graph.nodes[3].graph("then_branch").nodes[0].name, "t");
  EXPECT_TRUE(name_nodes_apart(model.graph).empty());
}

TEST(RoundTrips, OnlyTheConvertersCastsGo) {
  const Model original =
      damage_test_model("bool c = {1}", "[n] a = Neg(x) [own] h = Cast<to=10>(a) [back] y = Cast<to=1>(h)");
  const Model converted = damage_test_model("bool c = {1}",
                                            "[in] p = Cast<to=10>(x) [up] q = Cast<to=1>(p) [n] a = Neg(q)"
                                            "[own] h = Cast<to=10>(a) [out] y = Cast<to=1>(h)");
  const std::vector<Node> nodes = without_round_trips(converted, original).graph.nodes;
  ASSERT_EQ(nodes.size(), 3);
  EXPECT_EQ(nodes[0].inputs[0], "x");
  EXPECT_EQ(nodes[2].op_type, "Cast");
}

}  // namespace
}  // namespace lockstep::damage
