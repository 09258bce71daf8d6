// Which nodes each rewrite leaves. tests/python/engine/test_fusion.py checks the values on many more near misses.

#include <gmock/gmock.h>

#include "engine/optimize.h"
#include "engine/program.h"
#include "model/io.h"
#include "op_case.h"

namespace lockstep {
namespace {

struct FusionCase {
  const char* name;
  std::vector<std::pair<const char*, const char*>> inputs;  // Those in capitals are constants.
  const char* nodes;
  const char* left;
  std::vector<const char*> outputs = {"y"};
};

void expect_fused(std::initializer_list<FusionCase> cases) {
  for (const FusionCase& c : cases) {
    SCOPED_TRACE(c.name);
    Model model = parse_model_text(
        std::string("<ir_version: 8, opset_import: [\"\": 17, \"com.microsoft\": 1]> g () => (float y) {") + c.nodes +
        "}");
    model.graph.outputs.clear();
    for (const char* output : c.outputs) model.graph.outputs.push_back({output});
    Feeds feeds;
    for (const auto& [name, text] : c.inputs) {
      const Value value = testing::value_of(text);
      if (std::isupper(name[0]) != 0) {
        model.graph.initializers.push_back({name, value.tensor()});
      } else {
        model.graph.inputs.push_back({name, Type::of(value)});
        feeds[name] = value;
      }
    }
    Graph graph = model.graph;
    optimize(graph, model.opsets, model, false);
    std::string left;
    for (const Node& node : graph.nodes) left += (left.empty() ? "" : " ") + node.op_type;
    EXPECT_EQ(left, c.left);

    const std::vector<Value> fused = Program(model, {}).run(feeds);
    const std::vector<Value> exact = Program(model, {.exact = true}).run(feeds);
    for (size_t i = 0; i < exact.size(); ++i) {
      const Tensor got = fused[i].tensor().as<double>(), right = exact[i].tensor().as<double>();
      ASSERT_EQ(got.shape(), right.shape());
      for (int64_t j = 0; j < got.size(); ++j) {
        const double value = right.data<double>()[j];
        ASSERT_THAT(got.data<double>()[j],
                    ::testing::NanSensitiveDoubleNear(value, std::isfinite(value) ? 2e-4 * (1 + std::fabs(value)) : 0));
      }
    }
  }
}

TEST(Fusion, Convolutions) {
  const std::vector<std::pair<const char*, const char*>> image = {
      {"x", "float32[2,8,6,5] random"}, {"W", "float32[8,8,3,3] random"}, {"D", "float32[8,1,3,3] random"},
      {"N", "float32[2,8,1,1] random"}, {"B", "float32[8] random"},       {"V", "float32[8] 2"},
      {"C", "float32[8,1,1] random"},   {"R", "float32[3] random"},       {"P", "int64[8] 0 0 1 2 0 1 0 3"}};
  expect_fused({
      {"a residual block", image,
       "a = Conv<pads=[1,1,1,1]>(x, W) b = BatchNormalization(a, B, B, B, V) c = Relu(b) d = Conv<pads=[1,1,1,1], "
       "group=8>(c, D, B) e = Add(c, d) y = Sigmoid(e)",
       "Transpose ChannelsLastConv ChannelsLastConv Transpose"},
      {"a scale and a shift", image, "a = Conv(x, W) b = Mul(C, a) y = Add(b, C)",
       "Transpose ChannelsLastConv Transpose"},
      {"a scale along the width", image, "a = Conv(x, W) y = Mul(a, R)", "Transpose ChannelsLastConv Mul Transpose"},
      {"an exposed output",
       image,
       "a = Conv(x, W) y = Relu(a)",
       "Transpose ChannelsLastConv Transpose Relu Transpose",
       {"y", "a"}},
      {"a norm after an activation", image, "a = Conv(x, W) b = Relu(a) y = BatchNormalization(b, B, B, B, V)",
       "Transpose ChannelsLastConv ChannelsLastAffine Transpose"},
      {"a norm between a join and an activation",
       {image[0], image[1], {"B", "float32[24] random"}, {"V", "float32[24] 2"}},
       "a = Conv(x, W) b = Neg(a) c = Concat<axis=1>(a, b, a) d = BatchNormalization(c, B, B, B, V) y = Tanh(d)",
       "Transpose ChannelsLastConv Neg ChannelsLastAffine Transpose"},
      {"a norm after a join along the height", image,
       "a = Conv(x, W) c = Concat<axis=2>(a, a) y = BatchNormalization(c, B, B, B, V)",
       "Transpose ChannelsLastConv Concat ChannelsLastAffine Transpose"},
      {"a residual that is larger", image,
       "a = Conv(x, W) b = GlobalAveragePool(a) c = Conv<pads=[1,1,1,1]>(b, W) d = Add(c, a) y = Relu(d)",
       "Transpose ChannelsLastConv ChannelsLastAveragePool ChannelsLastConv Transpose"},
      {"pools, pads and a join", image,
       "a = Conv(x, W) b = MaxPool<kernel_shape=[2,2]>(a) c = AveragePool<kernel_shape=[2,2]>(a) d = Concat<axis=1>(b, "
       "c) y = Pad(d, P)",
       "Transpose ChannelsLastConv ChannelsLastMaxPool ChannelsLastAveragePool Concat Pad Transpose"},
      {"few filters", image, "a = Conv(x, N) y = Relu(a)", "Conv"},
      {"a channels-last model",
       {{"x", "float32[1,6,5,8] random"}, {"W", "float32[8,8,3,3] random"}},
       "a = Transpose<perm=[0,3,1,2]>(x) b = com.microsoft.FusedConv<activation=\"Relu\">(a, W) y = "
       "Transpose<perm=[0,2,3,1]>(b)",
       "ChannelsLastConv Identity"},
      {"tokens as an image, and back",
       {{"x", "float32[2,30,8] random"}, image[2], {"S", "int64[4] 0 8 6 -1"}, {"T", "int64[3] 2 8 30"}},
       "a = Transpose<perm=[0,2,1]>(x) b = Reshape(a, S) c = Conv<pads=[1,1,1,1], group=8>(b, D) d = Reshape(c, T) "
       "e = Transpose<perm=[0,2,1]>(d) y = Add(e, x)",
       "ChannelsLastReshape ChannelsLastConv ChannelsLastReshape Add"},
      {"a Reshape that mixes the channels with the pixels",
       {{"x", "float32[2,15,16] random"}, image[1], {"S", "int64[4] 0 8 6 -1"}, {"T", "int64[3] 4 4 12"}},
       "a = Transpose<perm=[0,2,1]>(x) b = Reshape(a, S) c = Conv(b, W) d = Reshape(c, T) e = "
       "Transpose<perm=[0,2,1]>(d) y = Neg(e)",
       "ChannelsLastReshape ChannelsLastConv ChannelsLastReshape Neg"},
      {"a scale and a depthwise layer after the model's own Transpose",
       {{"x", "float32[1,6,5,16] random"}, {"C", "float32[16,1,1] random"}, {"D", "float32[16,1,3,3] random"}},
       "a = Transpose<perm=[0,3,1,2]>(x) b = Mul(a, C) y = Conv<group=16>(b, D)",
       "Mul ChannelsLastConv Transpose"},
      {"a window that keeps to one frame",
       {{"x", "float32[2,24,3,8,8] random"}, {"W", "float32[24,24,1,3,3] random"}},
       "a = Conv<pads=[0,1,1,0,1,1]>(x, W) y = Conv<pads=[1,1,1,0,1,1]>(a, W)",
       "Transpose ChannelsLastConv ChannelsLastConv Transpose"},
      {"an enlarged output",
       {image[0], image[1], {"S", "float32[4] 1 1 2 3"}},
       "a = Conv(x, W) y = Resize<mode=\"linear\">(a, , S)",
       "Transpose ChannelsLastConv Transpose Resize"},
      {"float64",
       {{"x", "float64[1,8,3,3] random"}, {"W", "float64[8,8,1,1] random"}},
       "a = Conv(x, W) y = Relu(a)",
       "Conv Relu"},
      {"infinity, where Winograd would make NaN",
       {{"x", "float32[1,24,14,14] inf"}, {"W", "float32[24,24,3,3] 1"}},
       "y = Conv(x, W)",
       "Transpose ChannelsLastConv Transpose"},
  });
}

TEST(Fusion, Products) {
  const std::vector<std::pair<const char*, const char*>> rows = {
      {"x", "float32[2,9,4,4] random"}, {"m", "float32[2,1,1,9] random"}, {"c", "float32[9,1] random"},
      {"W", "float32[4,4] random"},     {"B", "float32[4] random"},       {"S", "float32[] 3"},
      {"Tiny", "float32[] 1e-30"},      {"Wide", "float32[1,1,1,1,1] 2"}};
  const char* scores =
      "q = Transpose<perm=[0,2,1,3]>(x) k = Transpose<perm=[0,2,3,1]>(x) a = MatMul(q, k) b = Div(a, S) ";
  const char* values = " f = MatMul(e, q) y = Transpose<perm=[0,2,1,3]>(f)";
  expect_fused({
      {"a bias and a residual", rows, "a = MatMul(x, W) b = Add(B, a) d = Add(b, x) y = Relu(d)", "MatMul"},
      {"a scale after the bias", rows, "a = MatMul(x, W) b = Add(B, a) y = Mul(b, S)", "MatMul Mul"},
      {"a sum after the activation", rows, "a = MatMul(x, W) b = Relu(a) y = Add(b, B)", "MatMul Add"},
      {"a product added to itself", rows, "a = MatMul(x, W) y = Add(a, a)", "MatMul Add"},
      {"an extreme scale", rows, "a = Mul(x, Tiny) y = MatMul(a, W)", "Mul MatMul"},
      {"a scale that adds an axis", rows, "a = MatMul(x, W) y = Mul(a, Wide)", "MatMul Mul"},
      {"attention", rows, (scores + std::string("d = Add(b, m) e = Softmax(d)") + values).c_str(), "Attention"},
      {"a mask by rows", rows, (scores + std::string("d = Add(b, c) e = Softmax(d)") + values).c_str(), "Attention"},
      {"another axis", rows, (scores + std::string("e = Softmax<axis=2>(b)") + values).c_str(), "Attention"},
      {"exposed weights",
       rows,
       (scores + std::string("e = Softmax(b)") + values).c_str(),
       "MatMul Softmax MatMul",
       {"y", "e"}},
  });
}

TEST(Fusion, Patterns) {
  const std::vector<std::pair<const char*, const char*>> rows = {
      {"x", "float32[4,4] random"},    {"G", "float32[4] random"},   {"Column", "float32[4,1] random"},
      {"Half", "float32[] 0.5"},       {"One", "float32[] 1"},       {"Two", "float32[] 2"},
      {"Three", "float32[] 3"},        {"Six", "float32[] 6"},       {"Zero", "float32[] 0"},
      {"Root", "float32[] 1.4142135"}, {"Rough", "float32[] 1.414"}, {"K", "float32[] 0.044715"},
      {"L", "float32[] 0.7978846"}};
  const auto norm = [](const std::string& axis, const std::string& scale) {
    return "m = ReduceMean<axes=[" + axis +
           "]>(x) d = Sub(x, m) s = Pow(d, Two) v = ReduceMean<axes=[-1]>(s) e = Add(v, K) " +
           "r = Sqrt(e) n = Div(d, r) g = Mul(n, " + scale + ") y = Add(g, G)";
  };
  expect_fused({
      {"layer norm", rows, norm("1", "G").c_str(), "LayerNormalization"},
      {"scaled by rows", rows, norm("-1", "Column").c_str(), "LayerNormalization Mul Add"},
      {"another axis", rows, norm("0", "G").c_str(), "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add"},
      {"gelu", rows, "a = Div(x, Root) b = Erf(a) c = Add(b, One) d = Mul(x, c) y = Mul(d, Half)", "Activation"},
      {"a rough root", rows, "a = Div(x, Rough) b = Erf(a) c = Add(b, One) d = Mul(x, c) y = Mul(d, Half)",
       "Div Erf Add Mul Mul"},
      {"gelu by tanh", rows,
       "a = Pow(x, Three) b = Mul(K, a) c = Add(x, b) d = Mul(c, L) e = Tanh(d) f = Add(One, e) h = Mul(Half, x) y = "
       "Mul(h, f)",
       "Activation"},
      {"swish", rows, "a = Mul(x, Two) b = Sigmoid(a) y = Mul(b, x)", "Activation"},
      {"hard swish", rows, "a = Add(x, Three) b = Clip(a, Zero, Six) c = Div(b, Six) y = Mul(x, c)", "Activation"},
      {"a gate from another half", rows, "p, q = Split(x) b = Sigmoid(p) c = Mul(q, b) y = Mul(c, One)",
       "Split Sigmoid Mul Mul"},
  });
}

TEST(Fusion, NodesBetweenQuantizers) {
  const std::vector<std::pair<const char*, const char*>> image = {{"x", "uint8[1,8,4,4] random"},
                                                                  {"W", "int8[8,8,1,1] random"},
                                                                  {"M", "int8[4,4] random"},
                                                                  {"G", "int8[8,4] random"},
                                                                  {"S", "float32[] 0.25"},
                                                                  {"Z", "uint8[] 3"},
                                                                  {"O", "uint8[] 0"},
                                                                  {"P", "float32[8] 0.5"},
                                                                  {"B", "float32[8] 1.5"},
                                                                  {"F", "float32[8,8,1,1] 0.5"}};
  expect_fused({
      {"a residual block", image,
       "a = DequantizeLinear(x, S, Z) w = DequantizeLinear<axis=0>(W, P) b = Conv(a, w, B) c = Relu(b) "
       "d = QuantizeLinear(c, S, O) e = DequantizeLinear(d, S, O) f = Add(e, a) y = QuantizeLinear(f, S, Z)",
       "Transpose QuantizedConv QLinearAdd Transpose"},
      {"a Relu that saturation does not replace", image,
       "a = DequantizeLinear(x, S, Z) w = DequantizeLinear(W, S) b = Conv(a, w) c = Relu(b) y = QuantizeLinear(c, S, "
       "Z)",
       "Transpose QuantizedConv Clip Transpose"},
      {"scales along the input channels", image,
       "a = DequantizeLinear(x, S, Z) w = DequantizeLinear(W, P) b = Conv(a, w) y = QuantizeLinear(b, S, Z)",
       "DequantizeLinear Transpose ChannelsLastConv QuantizeLinear Transpose"},
      {"float weights", image, "a = DequantizeLinear(x, S, Z) b = Conv(a, F) y = QuantizeLinear(b, S, Z)",
       "DequantizeLinear Transpose ChannelsLastConv QuantizeLinear Transpose"},
      {"a product", image, "a = DequantizeLinear(x, S, Z) m = DequantizeLinear(M, S) y = MatMul(a, m)",
       "MatMulIntegerToFloat"},
      {"a Gemm with a scale for each column", image,
       "f = Flatten<axis=3>(x) a = DequantizeLinear(f, S, Z) g = DequantizeLinear<axis=0>(G, P) "
       "y = Gemm<transB=1>(a, g, B)",
       "Flatten MatMulIntegerToFloat"},
      {"a Gemm that scales its bias", image,
       "f = Flatten<axis=3>(x) a = DequantizeLinear(f, S, Z) g = DequantizeLinear(G, S) "
       "y = Gemm<transB=1, beta=2.0>(a, g, B)",
       "Flatten DequantizeLinear Gemm"},
  });
}

}  // namespace
}  // namespace lockstep
