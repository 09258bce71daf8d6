// The verifier from end to end, on our own engine with faults planted in it.

#include "verify/check.h"

#include <gtest/gtest.h>

#include "model/io.h"
#include "verify/generate.h"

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
