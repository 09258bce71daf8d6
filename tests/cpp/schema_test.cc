#include "model/schema.h"

#include <gtest/gtest.h>

namespace lockstep {
namespace {

TEST(Schema, GivesTheFunctionThatDefinesAnOperator) {
  const Opsets opsets{{"", 18}};
  const auto function_of = [&](const std::string& op_type) {
    Node node{op_type, {"x"}, {"y"}};
    resolve(node, opsets);
    return schema_function(node, opsets, {Type::of(Tensor::scalar(1.0F))});
  };
  EXPECT_EQ(function_of("Mish").value_or(Function{}).body.nodes.size(), 3);  // Softplus, Tanh and Mul.
  EXPECT_TRUE(function_of("Softmax"));                                       // Its body depends on the node.
  EXPECT_FALSE(function_of("Exp"));
}

}  // namespace
}  // namespace lockstep
