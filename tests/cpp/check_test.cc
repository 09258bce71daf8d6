// The verifier from end to end, on our own engine with faults planted in it.

#include "verify/check.h"

#include <gtest/gtest.h>

#include <filesystem>

#include "model/files.h"
#include "model/io.h"
#include "model/nesting.h"
#include "verify/generate.h"
#include "verify/trace.h"

namespace lockstep {
namespace {

constexpr const char* kModel = R"(
  <ir_version: 8, opset_import: ["": 17]>
  graph (float[N,8] x, float[8,8] w) => (float[N,8] y) {
    d = MatMul (x, w)
    f = Floor (d)
    s = Add (d, f)
    e = Tanh (s)
    y = Softmax (e)
  })";

// Computes Tanh as Sigmoid: always or, as a bad fusion, only right after an Add whose output is hidden.
class Faulty final : public Runtime {
 public:
  enum class Fault : uint8_t { None, Kernel, Fusion };
  explicit Faulty(Fault fault) : fault_(fault) {}

  std::unique_ptr<Session> prepare(const Model& given, const SessionOptions& options) override {
    Model model = given;
    const Slicer slicer(given);
    const bool fuses = options.optimize && slicer.producer("s") && !slicer.is_output("s");
    for (Node& node : model.graph.nodes) {
      if (node.op_type == "Tanh" && (fault_ == Fault::Kernel || (fault_ == Fault::Fusion && fuses)))
        node.op_type = "Sigmoid";
    }
    return std::make_unique<Native>(model);
  }

 private:
  struct Native final : Session {
    explicit Native(const Model& model) : program(model, {}) {}
    std::vector<Value> run(const Feeds& feeds) override { return program.run(feeds); }
    Program program;
  };
  Fault fault_;
};

Report check_with(Faulty::Fault fault, size_t window_bytes) {
  const Model model = parse_model_text(kModel);
  Faulty runtime(fault);
  return check({model, generate_inputs(model, {}, {}, 0).feeds}, runtime,
               {.window_bytes = window_bytes, .reduce = true});
}

TEST(Trace, GivesTheSameValuesFromFiles) {
  const Model model = parse_model_text(kModel);
  const Case given{model, generate_inputs(model, {}, {{"x", {4096, 8}}}, 0).feeds};
  const Feeds held = trace(given);
  const Feeds mapped = trace(given, nullptr, 0);
  ASSERT_EQ(mapped.size(), 7);
  for (const auto& [name, value] : held) EXPECT_TRUE(identical(value, mapped.at(name))) << name;
  EXPECT_TRUE(held.at("e").tensor().unique());
  EXPECT_FALSE(mapped.at("e").tensor().unique());
}

TEST(Check, HandsTheWeightsOfSubgraphsOverAsExternalData) {
  Model model = parse_model_text(R"(
    <ir_version: 8, opset_import: ["": 17]>
    graph (bool c) => (float[4096] y) {
      y = If (c) <then_branch = a () => (float[4096] p) { p = Neg (w) },
                  else_branch = b () => (float[4096] q) { q = Abs (w) }>
    })");
  float next = 0;
  edit_subgraphs(model.graph.nodes[0], [&](Graph& branch) {
    branch.initializers.push_back({"w", Tensor::vector(std::vector<float>(4096, ++next))});
  });
  EXPECT_EQ(weight_bytes(model.graph), 2 * 4096 * sizeof(float));
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/model.onnx";
  save_with_external_data(model, path);
  EXPECT_LT(std::filesystem::file_size(path), 1024);
  EXPECT_EQ(serialize(load_model(path)), serialize(model));
}

TEST(Check, ClearsAnHonestRuntime) {
  const Report report = check_with(Faulty::Fault::None, 1 << 20);
  EXPECT_EQ(report.nodes.size(), 5);
  EXPECT_TRUE(report.findings.empty());
}

TEST(Check, FindsAKernelWhateverTheWindow) {
  for (const size_t window_bytes : {1, 1 << 20}) {
    const Report report = check_with(Faulty::Fault::Kernel, window_bytes);
    ASSERT_EQ(report.findings.size(), 1);
    EXPECT_EQ(report.findings[0].blame, Blame::Kernel);
    EXPECT_EQ(report.findings[0].nodes.at(0).name, "e");
  }
}

TEST(Check, ReducesABadFusionToOneElement) {
  const Report report = check_with(Faulty::Fault::Fusion, 1 << 20);
  ASSERT_EQ(report.findings.size(), 1);
  const Finding& finding = report.findings[0];
  EXPECT_EQ(finding.blame, Blame::Optimizer);
  EXPECT_EQ(finding.nodes.size(), 2);
  EXPECT_TRUE(finding.reproducer.value().confirmed);
  EXPECT_EQ(finding.reproducer.value().right_outputs.at(0).tensor().size(), 1);
}

}  // namespace
}  // namespace lockstep
