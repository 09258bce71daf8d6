// A rule's list of the elements near an edge must hold every one that its excuses would name.
#include <gtest/gtest.h>

#include "model/io.h"
#include "model/schema.h"
#include "op_case.h"
#include "ops/math/elementwise.h"
#include "verify/judge.h"

namespace lockstep::testing {
namespace {

void expect_edges_listed(const std::string& op, std::vector<Value> inputs) {
  SCOPED_TRACE(op);
  Node node = parse_node_text("y = " + op + " ()");
  for (size_t i = 0; i < inputs.size(); ++i) node.inputs.push_back("x" + std::to_string(i));
  resolve(node, {{"", 21}, {kMicrosoftDomain, 1}});
  const auto kernel = Registry::builtin().make(node);
  const OracleCall call(node, *kernel, std::move(inputs));
  const Rule rule = call.rule(0);
  const Tensor& y = call.outputs()[0].tensor();
  std::vector<int64_t> excused;
  for (int64_t i = 0; i < y.size(); ++i) {
    const auto allows = [&](double step) {
      return rule.excuses[0](i, element_at(y, i) + step).kind == Ruling::Kind::Ok;
    };
    if (allows(-1) || allows(1)) excused.push_back(i);
  }
  const std::vector<int64_t> listed = rule.edges();
  EXPECT_GT(excused.size(), 10);
  EXPECT_TRUE(std::includes(listed.begin(), listed.end(), excused.begin(), excused.end()));
}

// From `low` to `high`, each tie between two steps of 0.1 and the floats on both sides of it, ever further apart.
Tensor around_ties(int low, int high) {
  std::vector<float> values = {0.1F * static_cast<float>(low), 0.1F * static_cast<float>(high)};
  for (int step = low; step < high; ++step) {
    for (int k = -40; k < 40; ++k) values.push_back(static_cast<float>(0.1 * (step + 0.5) + k * k * k * 2e-9));
  }
  return Tensor::vector(values);
}

TEST(Edges, OfQuantizers) {
  const Tensor x = around_ties(-100, 155);
  const Value scale = value_of("float32[] 0.1");
  expect_edges_listed("QuantizeLinear", {x, scale, value_of("uint8[] 100")});
  expect_edges_listed("QuantizeLinear", {x, scale, value_of("int16[] -30000")});
  expect_edges_listed("QuantizeLinear<axis=0>",
                      {x.reshaped({2, x.size() / 2}), value_of("float32[2] 0.1 0.3"), value_of("int8[2] 0 -128")});
  expect_edges_listed("DynamicQuantizeLinear", {x});
  expect_edges_listed(
      "DynamicQuantizeLinear",
      {Tensor::vector(std::vector<float>{-1, 1, 0.1F, 0.2F, 0.3F, 0.4F, 0.5F, 0.6F, 0.7F, 0.8F, 0.9F, -0.5F, -0.3F})});
}

TEST(Edges, OfOperatorsOnBytes) {
  const Value tenth = value_of("float32[] 0.1"), fifth = value_of("float32[] 0.2");
  const Value zero = value_of("int8[] 1"), a = value_of("int8[30,30] random");
  expect_edges_listed("QLinearMatMul", {a, tenth, zero, a, value_of("float32[] 1"), zero, fifth, zero});
  expect_edges_listed("com.microsoft.QLinearAdd", {a, tenth, zero, a, fifth, zero, fifth, zero});
}

}  // namespace
}  // namespace lockstep::testing
