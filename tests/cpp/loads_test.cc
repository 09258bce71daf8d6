// What spares a runtime loads, and that no fault hides behind it.

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "model/io.h"
#include "model/model_folder.h"
#include "verify/check.h"
#include "verify/generate.h"
#include "verify/likeness.h"
#include "verify/triage.h"

namespace lockstep {
namespace {

// Layers of Neg, Sin and Cos, and at the end a product with zero that hides whatever they get wrong.
Model layers(int count) {
  std::string nodes;
  for (int k = 0; k < count; ++k)
    nodes += fmt::format("n{0} = Neg (x{0})\n s{0} = Sin (n{0})\n x{1} = Cos (s{0})\n", k, k + 1);
  return parse_model_text(fmt::format(R"(<ir_version: 8, opset_import: ["": 17]>
    graph (float[N] x0) => (float[N] y) <float zero = {{0}}> {{ {} y = Mul (x{}, zero) }})",
                                      nodes, count));
}

std::vector<Feeds> sets_of(const Model& model, std::initializer_list<int64_t> sizes) {
  std::vector<Feeds> sets;
  for (const int64_t size : sizes) sets.push_back(generate_inputs(model, {}, {{"x0", {size}}}, size).feeds);
  return sets;
}

// Our own engine, which counts its loads.
struct Counting final : Runtime {
  bool slow = false;
  bool ahead = false;
  int64_t drops_neg_at = 0;  // At this size it fuses Neg and Sin into Sin.
  bool keeps_first_answer = false;
  bool breaks_neg = false;
  int loads = 0;
  int starts = 0;

  bool loads_slowly() const override { return slow; }
  bool runs_ahead() const override { return ahead; }
  std::unique_ptr<Session> start(const Model& model, const Feeds& feeds, bool optimize) override {
    ++starts;
    auto session = std::make_unique<Loaded>(*this, model, optimize);
    session->started = session->run(feeds);
    ++loads;
    return session;
  }
  std::unique_ptr<Session> prepare(const Model& model, const SessionOptions& options) override {
    ++loads;
    return std::make_unique<Loaded>(*this, model, options.optimize);
  }

  struct Loaded final : Session {
    Loaded(const Counting& runtime, Model model, bool optimize)
        : runtime(runtime), model(std::move(model)), optimize(optimize) {}
    std::vector<Value> run(const Feeds& feeds) override {
      if (started) return *started;
      if (runtime.keeps_first_answer && !first.empty()) return first;
      Model fused = model;
      const Slicer slicer(model);
      const auto has_size = [&](const auto& feed) { return feed.second.tensor().size() == runtime.drops_neg_at; };
      for (Node& node : fused.graph.nodes) {
        if (optimize && node.op_type == "Neg" && !slicer.is_output(node.outputs[0]) &&
            std::ranges::any_of(feeds, has_size))
          node.op_type = "Identity";
        if (runtime.breaks_neg && node.op_type == "Neg") node.op_type = "Identity";
      }
      return first = Program(fused, {.optimize = false}).run(feeds);
    }
    const Counting& runtime;
    Model model;
    bool optimize;
    std::vector<Value> first;
    std::optional<std::vector<Value>> started;
  };
};

bool blames_the_fusion(const Report& report) {
  return !report.findings.empty() && report.findings[0].judgement.verdict == Verdict::Wrong &&
         report.findings[0].blame == Blame::Optimizer && report.findings[0].nodes.at(0).op_type == "Neg";
}

TEST(Loads, ASlowRuntimeGetsFewOfThem) {
  const Model model = layers(20);
  Counting runtime;
  runtime.slow = true;
  for (const Report& report : check_sets(model, sets_of(model, {3, 1, 8, 5}), runtime)) {
    EXPECT_TRUE(report.findings.empty());
    EXPECT_EQ(report.screened, 61);
  }
  EXPECT_LE(runtime.loads, 13);
}

TEST(Loads, AHiddenFusionIsFoundInOneSession) {
  const Model model = layers(5);
  Counting runtime;
  runtime.slow = true;
  runtime.drops_neg_at = 8;
  const std::vector<Report> reports = check_sets(model, sets_of(model, {3, 8}), runtime);
  EXPECT_TRUE(reports[0].findings.empty());
  EXPECT_TRUE(blames_the_fusion(reports[1]));
  EXPECT_EQ(reports[1].findings.size(), 5);
}

TEST(Loads, LoadingAheadCostsNoLoadAndHidesNoFusion) {
  const Model model = layers(40);
  for (const int64_t faulty_size : {0, 8}) {
    std::vector<int> loads;
    for (const bool ahead : {false, true}) {
      Counting runtime;
      runtime.ahead = ahead;
      runtime.drops_neg_at = faulty_size;
      const Report report = check_sets(model, sets_of(model, {8}), runtime, {.threads = 2})[0];
      EXPECT_EQ(report.findings.size(), faulty_size == 0 ? 0 : 40);
      EXPECT_EQ(report.screened, 121);
      loads.push_back(runtime.loads);
    }
    EXPECT_TRUE(faulty_size != 0 || loads[0] == loads[1]);
  }
}

TEST(Loads, AWindowThatWasStartedOnWrongValuesIsRunAgain) {
  const Model model = layers(6);
  for (const bool faulty : {false, true}) {
    std::vector<Report> reports;
    std::vector<int> loads;
    for (const bool ahead : {false, true}) {
      Counting runtime;
      runtime.ahead = ahead;
      runtime.breaks_neg = faulty;
      reports.push_back(check_sets(model, sets_of(model, {8}), runtime, {.threads = 2, .window_bytes = 32})[0]);
      loads.push_back(runtime.loads);
      EXPECT_EQ(runtime.starts > 0, ahead);
    }
    EXPECT_EQ(reports[1].findings.size(), faulty ? 6 : 0);
    for (size_t i = 0; i < reports[0].nodes.size(); ++i) {
      EXPECT_EQ(reports[0].nodes[i].verdict, reports[1].nodes.at(i).verdict);
      EXPECT_EQ(reports[0].nodes[i].ratio, reports[1].nodes.at(i).ratio);
    }
    EXPECT_EQ(loads[1], loads[0] + (faulty ? 1 : 0));
  }
}

// The upper half is a thousand times the lower, and the elements that are off are 0.
TEST(Triage, ForgivesOnlyASumThatHasCancelledAmongLargeNeighbours) {
  const auto needs_oracle_for = [](std::initializer_list<int64_t> elements, float error) {
    Tensor plain(DType::Float32, {64, 64});
    for (int64_t i = 0; i < plain.size(); ++i) plain.data<float>()[i] = i < plain.size() / 2 ? 1000 : 1;
    Tensor got = plain.clone();
    for (const int64_t i : elements) {
      plain.data<float>()[i] = 0;
      got.data<float>()[i] = error;
    }
    return needs_oracle(got, plain);
  };
  EXPECT_FALSE(needs_oracle_for({70}, 1e-3F));
  EXPECT_TRUE(needs_oracle_for({70}, 1e-2F));
  EXPECT_FALSE(needs_oracle_for({4000}, 1e-4F));
  EXPECT_TRUE(needs_oracle_for({4000}, 1e-3F));
  EXPECT_TRUE(needs_oracle_for({1, 3, 5, 7, 9, 65, 67, 69, 71, 73, 129, 131, 133, 135, 137, 193, 195}, 1e-3F));
}

TEST(Triage, MissesNoValueThatIsNotFiniteInALongTensor) {
  const auto needs_oracle_for = [](float got_value, float plain_value) {
    Tensor plain(DType::Float32, {3000});
    std::ranges::fill(plain.span<float>(), 1.0F);
    Tensor got = plain.clone();
    got.data<float>()[0] = std::nextafter(1.0F, 2.0F);
    got.data<float>()[700] = got_value;
    plain.data<float>()[700] = plain_value;
    return needs_oracle(got, plain);
  };
  for (const float odd : {INFINITY, -INFINITY, NAN}) {
    EXPECT_FALSE(needs_oracle_for(odd, odd));
    EXPECT_TRUE(needs_oracle_for(1, odd));
    EXPECT_TRUE(needs_oracle_for(odd, 1));
  }
  EXPECT_TRUE(needs_oracle_for(INFINITY, -INFINITY));
}

TEST(Loads, AStaleAnswerIsBlamedOnTheHistory) {
  Model model = layers(2);
  model.graph.nodes.back().op_type = "Add";
  Counting runtime;
  runtime.slow = runtime.keeps_first_answer = true;
  const std::vector<Report> reports = check_sets(model, sets_of(model, {3, 8}), runtime);
  ASSERT_EQ(reports[1].findings.size(), 1);
  EXPECT_EQ(reports[1].findings[0].judgement.kind, Reason::History);
}

TEST(Loads, ALaterSetOfAHeavyModelScreensOneLayer) {
  Model model = layers(8);
  model.graph.initializers.push_back({"ballast", Tensor(DType::UInt8, {int64_t{257} << 20})});
  Counting runtime;
  std::vector<Report> reports = check_sets(model, sets_of(model, {3, 8}), runtime);
  EXPECT_TRUE(reports[0].unjudged.empty());
  ASSERT_EQ(reports[1].unjudged.size(), 1);
  EXPECT_EQ(reports[1].unjudged[0].kind, Reason::Sampled);
  EXPECT_TRUE(check_sets(model, sets_of(model, {3, 8}), runtime, {.thorough = true})[1].unjudged.empty());

  runtime.drops_neg_at = 8;
  reports = check_sets(model, sets_of(model, {3, 8}), runtime);
  EXPECT_TRUE(blames_the_fusion(reports[1]));
}

TEST(Likeness, TellsNodesApartByAllThatARewriteReads) {
  const Model model = parse_model_text(R"(<ir_version: 8, opset_import: ["": 17]>
    graph (float[2] a, float[2] b, float[3] c) => (float[2] shown) <float two = {2}, float also = {2}, float one = {1}> {
      p0 = Mul (a, two)
      p1 = Mul (b, also)
      p2 = Mul (a, one)
      p3 = Mul (c, two)
      p4 = Mul (a, b)
      p5 = Mul (a, a)
      p6 = Elu <alpha = 1.0> (a)
      p7 = Elu <alpha = 2.0> (a)
      shown = Mul (a, two)
    })");
  const Slicer slicer(model);
  const Feeds values = generate_inputs(model, {}, {}, 0).feeds;
  Likeness likeness(slicer);
  for (const size_t node : slicer.all()) EXPECT_EQ(likeness.repeats({node}, values), node == 1) << node;
}

TEST(ModelFolder, WritesAWeightOnceAndLeavesNothing) {
  namespace fs = std::filesystem;
  Model whole = layers(1);
  whole.graph.initializers.push_back({"w", Tensor::vector(std::vector<float>(1 << 15, 1))});
  Model cut = whole;
  cut.graph.initializers.push_back({"computed", Tensor::vector(std::vector<float>(1 << 15, 2))});
  fs::path place;
  const auto files = [&] { return std::distance(fs::directory_iterator(place), fs::directory_iterator()); };
  {
    ModelFolder folder(whole);
    ModelFolder::Saved first = folder.save(cut);
    place = fs::path(first.path).parent_path();
    const ModelFolder::Saved second = folder.save(whole);
    EXPECT_EQ(files(), 4);
    EXPECT_EQ(serialize(load_model(first.path)), serialize(cut));
    EXPECT_EQ(serialize(load_model(second.path)), serialize(whole));
    first = {};
    EXPECT_EQ(files(), 2);
  }
  EXPECT_FALSE(fs::exists(place));
}

TEST(TemporaryFolder, GoesWhenItsProcessIsKilled) {
  const TemporaryFolder outer;
  const pid_t child = fork();
  if (child == 0) {
    setenv("TMPDIR", outer.path().c_str(), 1);  // NOLINT(concurrency-mt-unsafe): a forked child has one thread.
    const TemporaryFolder folder;
    write_file(folder.path() + "/weights", "secret");
    static_cast<void>(raise(SIGKILL));
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  ASSERT_TRUE(WIFSIGNALED(status));
  for (int tries = 0; tries < 3000 && !std::filesystem::is_empty(outer.path()); ++tries) usleep(10000);
  EXPECT_TRUE(std::filesystem::is_empty(outer.path()));
}

}  // namespace
}  // namespace lockstep
