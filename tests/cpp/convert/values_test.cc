// Converted models give the right values: those that real Caffe2 and MXNet recorded, or those of the ONNX model that
// they were made from. The Python tests compare with other runtimes; these are here to run under the sanitizers.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>

#include "convert/conversions.h"
#include "model/files.h"
#include "model/io.h"
#include "model/schema.h"
#include "op_case.h"
#include "verify/compare.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// The outputs by name.
Feeds outputs_of(const Model& model, const Feeds& feeds) {
  const std::vector<Value> values = Evaluator(model, {.exact = true, .threads = 1}).run(feeds);
  Feeds outputs;
  for (size_t i = 0; i < values.size(); ++i) outputs[model.graph.outputs[i].name] = values[i].narrowed();
  return outputs;
}

void expect_outputs(const Model& model, const Feeds& feeds, const Feeds& expected) {
  ASSERT_FALSE(expected.empty());
  const Feeds outputs = outputs_of(model, feeds);
  for (const auto& [name, right] : expected) {
    ASSERT_TRUE(outputs.contains(name)) << name;
    const Tensor& got = outputs.at(name).tensor();
    ASSERT_EQ(describe(got), describe(right)) << name;
    const Comparison both(got, right.tensor());
    for (int64_t i = 0; i < both.size(); ++i) {
      // Terms are of order 1. The frameworks round each step to float32, and approximate some functions.
      const double bound = std::isfinite(both.right(i)) ? 1e-5 + 2e-5 * std::fabs(both.right(i)) : 0;
      ASSERT_LE(both.error(i), bound) << name << "[" << i << "] is " << both.got(i) << ", not " << both.right(i);
    }
  }
}

// Visits each recorded model of a format with its feeds and its outputs, and counts them.
int for_each_recording(const std::string& format, const char* outputs_file,
                       FunctionRef<void(const fs::path&, const Feeds&, const Feeds&)> visit) {
  int count = 0;
  for (const fs::path& folder : fs::directory_iterator(data_path(format))) {
    if (!fs::is_directory(folder) || !fs::exists(folder / outputs_file)) continue;
    SCOPED_TRACE(folder.filename());
    EXPECT_NO_THROW(visit(folder, load_arrays(folder / "inputs.npz"), load_arrays(folder / outputs_file)));
    ++count;
  }
  return count;
}

void expect_at_each_opset(const fs::path& folder, const Feeds& feeds, const Feeds& expected) {
  // The oldest has attributes where the newest has inputs, and lacks the operators that replace whole subgraphs.
  for (const int opset : {13, newest_opset("")}) {
    SCOPED_TRACE(opset);
    expect_outputs(import_for(feeds, {folder}, {.opset = opset}), feeds, expected);
  }
}

void expect_round_trip(const std::string& format, const Model& model, const Feeds& feeds, const Feeds& expected) {
  const TemporaryFolder folder;
  expect_outputs(import_for(feeds, export_to(format, model, folder.path())), feeds, expected);
}

TEST(FromCaffe2, GivesWhatCaffe2Recorded) {
  EXPECT_GE(for_each_recording("caffe2", "outputs.npz", &expect_at_each_opset), 70);
}

TEST(FromMxnet, GivesWhatMxnetRecorded) {
  EXPECT_GE(for_each_recording("mxnet", "expected.npz", &expect_at_each_opset), 13);
}

TEST(ToMxnet, KeepsWhatMxnetRecorded) {
  const auto there_and_back = [](const fs::path& folder, const Feeds& feeds, const Feeds& expected) {
    for (const char* no_way_back : {"one_way", "suppression", "multibox", "proposals"}) {
      if (folder.filename() == no_way_back) return;
    }
    expect_round_trip("mxnet", import_for(feeds, {folder}, {.dynamic_batch = false}), feeds, expected);
  };
  EXPECT_GE(for_each_recording("mxnet", "expected.npz", there_and_back), 13);
}

// An ONNX model of one input, X.
struct Row {
  std::string name;
  const char* input;
  std::string nodes;
  std::vector<std::string> weights;  // Each a name, and then a value as op_case.h spells it.
  int opset = 17;
  const char* outputs = "Y";
};

Model model_of(const Row& row) {
  Model model = parse_model_text(fmt::format(R"(<ir_version: 8, opset_import: ["": {}]> g ({}) => ({}) {{{}}})",
                                             row.opset, row.input, row.outputs, row.nodes));
  for (const std::string& text : row.weights) {
    const size_t space = text.find(' ');
    Tensor weight = value_of(text.substr(space)).tensor();
    if (text.ends_with("random")) {
      // Positive, as a variance and the base of a power must be, and unlike the other weights of its shape.
      const auto offset = static_cast<float>(model.graph.initializers.size() + 2) / 8;
      for (float& x : weight.span<float>()) x = offset + std::fabs(x) / 2;
    }
    model.graph.initializers.push_back({text.substr(0, space), weight});
  }
  infer_types(model);
  return model;
}

Feeds feeds_for(const Model& model) {
  std::string sizes;
  for (const Dim& dim : model.graph.inputs[0].type.shape.value_or(std::vector<Dim>{}))
    sizes += fmt::format("{}{}", sizes.empty() ? "" : ",", dim.size < 0 ? 3 : dim.size);
  return {{"X", value_of(fmt::format("float32[{}] random", sizes))}};
}

void expect_round_trips(const std::string& format, const std::vector<Row>& rows) {
  for (const Row& row : rows) {
    SCOPED_TRACE(row.name);
    const Model model = model_of(row);
    const Feeds feeds = feeds_for(model);
    EXPECT_NO_THROW(expect_round_trip(format, model, feeds, outputs_of(model, feeds)));
  }
}

constexpr const char* kRows = "float[N,4] X";
constexpr const char* kCube = "float[2,3,4] X";
constexpr const char* kLine = "float[2,4,7] X";
constexpr const char* kImage = "float[N,4,7,6] X";
constexpr const char* kAnyImage = "float[N,4,H,W] X";
constexpr const char* kSteps = "float[5,N,3] X";

std::vector<Row> single_operators() {
  std::vector<Row> rows;
  for (const std::string op : {"Abs",     "Atan",        "Ceil",       "Cos",
                               "Cosh",    "Erf",         "Exp",        "Floor",
                               "Neg",     "Reciprocal",  "Relu",       "Sigmoid",
                               "Sign",    "Sin",         "Softplus",   "Softsign",
                               "Tanh",    "IsNaN",       "LeakyRelu",  "Elu",
                               "Selu",    "HardSigmoid", "HardSwish",  "ThresholdedRelu",
                               "Dropout", "Softmax",     "LogSoftmax", "LpNormalization"})
    rows.push_back({op, kRows, fmt::format("Y = {}(X)", op)});
  for (const std::string op :
       {"Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Mean", "Less", "GreaterOrEqual", "Equal", "PRelu"})
    rows.push_back({op, kCube, fmt::format("Y = {}(X, W)", op), {"W float32[3,1] random"}});
  return rows;
}

std::vector<Row> for_both_formats() {
  return {
      {"gelu", kRows, R"(A = Gelu(X) B = Gelu<approximate="tanh">(A) Y = Mish(B))", {}, 20},
      {"swish", kRows, "Y = Swish<alpha=1.5>(X)", {}, 24},
      {"clip", kRows, "Y = Clip(X, , H)", {"H float32[] 0.5"}},
      {"old clip", kRows, "Y = Clip<min=0.0, max=1.0>(X)", {}, 9},
      {"pow", kRows, "A = Pow(X, T) Y = Pow(W, A)", {"T float32[] 2", "W float32[4] random"}},
      {"where", kRows, "C = Greater(X, H) Y = Where(C, X, H)", {"H float32[] 0.5"}},
      {"prelu by channel", kImage, "Y = PRelu(X, S)", {"S float32[4,1,1] random"}},
      {"casts",
       kRows,
       "A = Cast<to=10>(X) B = Cast<to=11>(A) C = Add(B, D) Y = Cast<to=7>(C)",
       {"D float64[] 3.14159e+15"}},
      {"typed weights",
       kRows,
       "Y = Identity(A) Z = Identity(B) U = Identity(C) V = Identity(D) R = Relu(X)",
       {"A int8[2] -3 4", "B uint8[2] 0 200", "C float16[1] 0.0999756", "D bool[2] 1 0"},
       17,
       "Y, Z, U, V, R"},
      {"gemm", kRows, "Y = Gemm<transB=1>(X, W, B)", {"W float32[5,4] random", "B float32[5] random"}},
      {"gemm plain", kRows, "Y = Gemm(X, W, B)", {"W float32[4,5] random", "B float32[5] random"}},
      {"gemm scaled",
       "float[4,3] X",
       "Y = Gemm<transA=1, alpha=0.5, beta=2.0>(X, W, B)",
       {"W float32[4,5] random", "B float32[3,1] random"}},
      {"gemm on three axes",
       kCube,
       "Y = Gemm<transA=1, transB=1>(X, W, B)",
       {"W float32[5,3] random", "B float32[5] random"},
       29},
      {"max of integers",
       kRows,
       "A = Cast<to=7>(X) B = Max(A, L) Y = Min(B, H)",
       {"L int64[4] 0 -1 0 -1", "H int64[] 0"}},
      {"gemm without bias", kRows, "Y = Gemm(X, W)", {"W float32[4,5] random"}},
      {"matmul",
       kCube,
       "A = MatMul(X, W) B = MatMul(V, A) Y = MatMul(B, U)",
       {"W float32[4,5] random", "V float32[6,1,2,3] random", "U float32[5] random"}},
      {"matmul of vectors", "float[4] X", "Y = MatMul(X, W)", {"W float32[4] random"}},
      {"softmax inside", kCube, "Y = Softmax<axis=1>(X)"},
      {"old softmax", kCube, "A = Softmax(X) Y = LogSoftmax(A)", {}, 9},
      {"batch norm",
       kImage,
       "Y = BatchNormalization<epsilon=0.1>(X, S, B, M, V)",
       {"S float32[4] random", "B float32[4] random", "M float32[4] random", "V float32[4] random"}},
      {"batch norm on rows",
       kRows,
       "Y = BatchNormalization(X, S, B, M, V)",
       {"S float32[4] random", "B float32[4] random", "M float32[4] random", "V float32[4] random"},
       9},
      {"instance norm", kLine, "Y = InstanceNormalization(X, S, B)", {"S float32[4] random", "B float32[4] random"}},
      {"layer norm", kCube, "Y = LayerNormalization(X, S, B)", {"S float32[4] random", "B float32[4] random"}},
      {"group norm",
       kImage,
       "Y = GroupNormalization<num_groups=2>(X, S, B)",
       {"S float32[4] random", "B float32[4] random"},
       21},
      {"lrn", kImage, "Y = LRN<size=3, alpha=0.3>(X)"},
      {"conv",
       kImage,
       "Y = Conv<pads=[1,0,2,1], strides=[2,1], dilations=[1,2], group=2>(X, W, B)",
       {"W float32[6,2,3,2] random", "B float32[6] random"}},
      {"conv same", kImage, R"(Y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(X, W))", {"W float32[3,4,3,3] random"}},
      {"conv line", kLine, "Y = Conv<pads=[1,1]>(X, W)", {"W float32[3,4,3] random"}},
      {"deconv",
       kImage,
       "Y = ConvTranspose<strides=[2,2], pads=[1,0,0,1], output_padding=[1,0]>(X, W, B)",
       {"W float32[4,2,3,3] random", "B float32[2] random"}},
      {"deconv same",
       kLine,
       R"(Y = ConvTranspose<strides=[2], auto_pad="SAME_UPPER">(X, W))",
       {"W float32[4,2,3] random"}},
      {"max ceil", kImage, "Y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(X)"},
      {"average ceil",
       kImage,
       "Y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1>(X)",
       {},
       22},
      {"average same", kLine, R"(Y = AveragePool<kernel_shape=[2], auto_pad="SAME_UPPER">(X))"},
      {"global pools", kAnyImage, "A = GlobalMaxPool(X) B = GlobalAveragePool(X) Y = Add(A, B)"},
      {"global line", kLine, "Y = GlobalAveragePool(X)"},
      {"pad", kImage, "Y = Pad(X, P, H)", {"P int64[8] 0 1 2 0 0 2 0 1", "H float32[] 0.5"}},
      {"old pad", kLine, R"(Y = Pad<pads=[0,0,2,0,0,1], mode="reflect">(X))", {}, 9},
      {"nearest", kAnyImage, "Y = Resize(X, , S)", {"S float32[4] 1 1 2 3"}},
      {"corners",
       "float[1,2,7,6] X",
       R"(Y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(X, , , S))",
       {"S int64[4] 1 2 13 11"}},
      {"reductions",
       kCube,
       "A = ReduceMean<axes=[-1]>(X) B = ReduceMax(X) C = ReduceSum<keepdims=0>(A, Z) Y = Add(B, C)",
       {"Z int64[1] 0"}},
      {"new reductions", kCube, "A = ReduceL2(X, Z) Y = ReduceSumSquare<keepdims=0>(A)", {"Z int64[1] 1"}, 18},
      {"ranking", kCube, "Y = ArgMax(X) V, I = TopK<largest=0>(X, K)", {"K int64[1] 2"}, 17, "Y, V, I"},
      {"view",
       kImage,
       "A = Shape(X) B = Gather(A, Z) C = Unsqueeze(B, U) D = Concat<axis=0>(C, M) E = Reshape(X, D) Y = "
       "Softmax<axis=1>(E)",
       {"Z int64[] 0", "U int64[1] 0", "M int64[1] -1"}},
      {"shapes",
       kCube,
       "A = Unsqueeze(X, U) B = Transpose(A) C = Squeeze(B) D = Reshape(C, S) Y = Flatten<axis=-1>(D)",
       {"U int64[1] -1", "S int64[3] 0 -1 2"}},
      {"split", kLine, "A, B, C = Split<axis=-1, num_outputs=3>(X) Y = Concat<axis=-1>(C, A)", {}, 18},
      {"slice",
       kImage,
       "Y = Slice(X, S, E, A, T)",
       {"S int64[3] -2 1 -1", "E int64[3] 9223372036854775807 -1 -99", "A int64[3] 0 1 3", "T int64[3] 1 1 -2"}},
      {"gather", kCube, "Y = Gather<axis=-1>(X, I)", {"I int64[2,2] 0 -1 2 2"}},
      {"tile and expand", kRows, "A = Tile(X, R) Y = Expand(A, S)", {"R int64[2] 1 2", "S int64[3] 2 1 1"}},
      {"fill", kRows, "S = Shape(X) C = ConstantOfShape<value=float[1] {2.0}>(S) Y = Add(C, X)"},
      {"blocks", kImage,
       R"(A = DepthToSpace<blocksize=2, mode="CRD">(X) B = SpaceToDepth<blocksize=2>(A) Y = DepthToSpace<blocksize=2>(B))"},
  };
}

std::vector<Row> for_caffe2_alone() {
  const std::string body = R"(<body = b (int64 i, bool c, float[2,3,4] a, float[2,3,4] b)
      => (bool more, a2, b2, float[2,3,4] row) {
      a2 = Add(b, X)  b2 = Identity(a)  row = Neg(a2)  more = Less(i, L) }>)";
  return {
      {"range", kRows, "S = Size(X) Y = Range(L, S, T)", {"L int64[] 1", "T int64[] 5"}},
      {"conv same, any size",
       kAnyImage,
       R"(Y = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(X, K))",
       {"K float32[3,4,2,2] random"}},
      {"upsample", kImage, R"(Y = Upsample<mode="linear">(X, S))", {"S float32[4] 1 1 2 2"}, 9},
      {"bilinear", kImage, R"(Y = Resize<mode="linear">(X, , S))", {"S float32[4] 1 1 1.5 2"}},
      {"if",
       kCube,
       "S = ReduceSum<keepdims=0>(X) C = Greater(S, H) Y = If(C) <then_branch = t () => (a) { a = Relu(X) }, "
       "else_branch = e () => (b) { b = Mul(X, H) }>",
       {"H float32[] 0.5"}},
      {"loop",
       kCube,
       "Y, Z, R = Loop(M, C, X, W) " + body,
       {"M int64[] 5", "C bool[] 1", "L int64[] 2", "W float32[2,3,4] random"},
       17,
       "Y, Z, R"},
      {"loop that never runs",
       kCube,
       "Y, Z, R = Loop(M, C, X, X) " + body,
       {"M int64[] 0", "C bool[] 1", "L int64[] 2"}},
  };
}

std::vector<Row> for_mxnet_alone() {
  return {
      {"scalars", "float X", "A = Mul(X, X) B = Unsqueeze(A, U) Y = ReduceSum<keepdims=0>(B)", {"U int64[2] 0 1"}},
      {"bools",
       kRows,
       "A = Less(X, H) B = Not(A) Y = Xor(A, B) Z = Cast<to=6>(B)",
       {"H float32[4] random"},
       17,
       "Y, Z"},
      {"round and mod", kRows, "A = Round(X) B = Mul(A, H) C = Round(B) Y = Mod<fmod=1>(C, H)", {"H float32[1] -1.5"}},
      {"log sum exp", kCube, "Y = ReduceLogSumExp<axes=[1], keepdims=0>(X)"},
      {"rms norm", kCube, "Y = RMSNormalization<axis=1>(X, S)", {"S float32[3,4] random"}, 23},
      {"uneven max", kImage, "Y = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[0,1,1,0]>(X)"},
      {"dropped window",
       kImage,
       "Y = AveragePool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(X)",
       {},
       22},
      {"deconv shape", kLine, "Y = ConvTranspose<strides=[2], output_shape=[14]>(X, W)", {"W float32[4,2,3] random"}},
      {"deconv groups",
       kImage,
       "Y = ConvTranspose<strides=[2,2], group=2>(X, W, B)",
       {"W float32[4,3,2,2] random", "B float32[6] random"}},
      {"wrap and cut", kCube, R"(Y = Pad<mode="wrap">(X, P))", {"P int64[6] 0 2 -1 1 0 0"}, 19},
      {"attention", "float[N,2,3,4] X",
       "K = Transpose<perm=[0,1,3,2]>(X) S = MatMul(X, K) P = Softmax(S) Y = MatMul(P, X)"},
      {"lstm",
       kSteps,
       R"(Y, H, C = LSTM<hidden_size=2, direction="bidirectional">(X, W, R, B))",
       {"W float32[2,8,3] random", "R float32[2,8,2] random", "B float32[2,16] random"},
       17,
       "Y, H, C"},
      {"gru",
       kSteps,
       R"(Y, H = GRU<hidden_size=2, linear_before_reset=1, direction="reverse">(X, W, R))",
       {"W float32[1,6,3] random", "R float32[1,6,2] random"},
       17,
       "Y, H"},
      {"rnn with a computed state",
       kSteps,
       "S = Shape<start=1, end=2>(X) T = Concat<axis=0>(O, S, D) I = Expand(Z, T) Y = RNN<hidden_size=2>(X, W, R, , , "
       "I)",
       {"O int64[1] 1", "D int64[1] 2", "Z float32[1,1,2] random", "W float32[1,2,3] random",
        "R float32[1,2,2] random"}},
  };
}

TEST(ToCaffe2, KeepsSingleOperators) { expect_round_trips("caffe2", single_operators()); }
TEST(ToCaffe2, KeepsGraphs) { expect_round_trips("caffe2", for_both_formats()); }
TEST(ToCaffe2, KeepsControlFlowAndOpenSizes) { expect_round_trips("caffe2", for_caffe2_alone()); }
TEST(ToMxnet, KeepsSingleOperators) { expect_round_trips("mxnet", single_operators()); }
TEST(ToMxnet, KeepsGraphs) { expect_round_trips("mxnet", for_both_formats()); }
TEST(ToMxnet, KeepsRecurrentLayersAndUnevenWindows) { expect_round_trips("mxnet", for_mxnet_alone()); }

TEST(Exporting, NamesEveryOperatorThatAFormatLacksAndWritesNothing) {
  const Model model = model_of({"", "float[3,3] X", "A = Det(X) B = Det(X) C = Add(A, B) Y = BlackmanWindow(C)"});
  for (const char* format : {"caffe2", "mxnet"}) {
    const TemporaryFolder folder;
    EXPECT_THAT([&] { export_to(format, model, folder.path()); },
                ThrowsMessage<Unsupported>(AllOf(HasSubstr("Det: 2 nodes"), HasSubstr("BlackmanWindow: 1 node"))));
    EXPECT_TRUE(fs::is_empty(folder.path()));
  }
}

}  // namespace
}  // namespace lockstep::testing
