// What the operators tell the referee about themselves.
#include <gtest/gtest.h>

#include "model/io.h"
#include "model/schema.h"
#include "op_case.h"
#include "ops/op.h"

namespace lockstep::testing {
namespace {

// `text` is a node in ONNX's text syntax, after its outputs.
std::unique_ptr<Kernel> kernel_of(const std::string& text) {
  Node node = parse_node_text("y = " + text);
  resolve(node, {{"", 21}, {kMicrosoftDomain, 1}});
  return Registry::builtin().make(node);
}

void expect_role(Role role, std::initializer_list<const char*> nodes, size_t output = 0) {
  for (const char* text : nodes) EXPECT_EQ(kernel_of(text)->role(output), role) << text;
}

TEST(Roles, FollowTheOperatorAndItsAttributes) {
  expect_role(Role::Moves, {"Reshape(x, s)", "Squeeze(x)", "Pad(x, p)", "GatherND(x, i)", "ReduceMax(x)", "TopK(x, k)",
                            "MaxPool<kernel_shape=[2]>(x)", "Resize(x, , s)", "ScatterND(x, i, u)", "Dropout(x)"});
  expect_role(Role::PassesErrors,
              {"Add(a, b)", "Neg(x)", "Relu(x)", "Clip(x)", "Where(c, a, b)", "GlobalAveragePool(x)"});
  expect_role(Role::Multiplies, {"MatMul(a, b)", "Gemm(a, b)", "Conv(x, w)", "ConvTranspose(x, w)"});
  expect_role(Role::Converts, {"Cast<to=1>(x)", "CastLike(x, t)"});
  expect_role(Role::Quantizes,
              {"QuantizeLinear(x, s)", "DynamicQuantizeLinear(x)", "com.microsoft.QLinearSigmoid(x, s, z, s, z)",
               "com.microsoft.QGemm(a, s, z, b, s, z, c, s, z)"});
  expect_role(Role::Dequantizes, {"DequantizeLinear(x, s)", "com.microsoft.DequantizeLinear(x, s)"});
  expect_role(Role::ReadsShape, {"Shape(x)", "Size(x)"});
  expect_role(Role::Computes,
              {"Mul(a, b)", "Sign(x)", "ReduceSum(x)", R"(ScatterND<reduction="mul">(x, i, u))",
               R"(com.microsoft.FusedConv<activation="Tanh">(x, w))", "com.microsoft.QGemm(a, s, z, b, s, z)"});
  expect_role(Role::Computes, {"MaxPool<kernel_shape=[2]>(x)", "TopK(x, k)", "DynamicQuantizeLinear(x)"}, 1);
}

bool has_domain(const std::string& text, std::vector<Value> inputs) {
  const std::unique_ptr<Kernel> kernel = kernel_of(text);
  std::vector<Value*> pointers;
  for (Value& input : inputs) pointers.push_back(&input);
  Value result;
  Value* const outputs[] = {&result};
  Call call(*kernel, {.inputs = pointers, .outputs = outputs, .exact = true});
  call.run();
  return kernel->error_rule(call, 0).has_domain;
}

TEST(Domains, MarkWhatIsNotFiniteEverywhere) {
  const Value x = value_of("float32[2] 1");
  for (const std::string op : {"Sqrt", "Log", "Asin", "Acos", "Acosh", "Atanh", "ReduceLogSum"}) {
    EXPECT_TRUE(has_domain(op + "(x)", {x})) << op;
  }
  EXPECT_FALSE(has_domain("Tanh(x)", {x}));
  EXPECT_TRUE(has_domain("Pow(x, e)", {x, value_of("float32[] 0.5")}));
  EXPECT_FALSE(has_domain("Pow(x, e)", {x, value_of("float32[] 2")}));
}

}  // namespace
}  // namespace lockstep::testing
