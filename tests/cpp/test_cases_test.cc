// Runs the test cases under the folder in LOCKSTEP_TEST_CASES. With the backend suite there (tools/dump_cases.py writes
// it), a sanitizer build covers every operator and every error rule.

#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "engine/evaluator.h"
#include "model/io.h"
#include "model/schema.h"
#include "model/test_case.h"
#include "verify/compare.h"
#include "verify/judge.h"

namespace lockstep {
namespace {

// By the backend suite's default tolerance, which is two ulp for bfloat16.
Judgement near_stored(const Tensor& got, const Tensor& stored) {
  const Comparison both(got, stored);
  const double rtol = both.type() == DType::BFloat16 ? 0x1p-6 : 1e-3;
  const auto bound = [&](int64_t i) {
    return std::isfinite(both.right(i)) ? 1e-7 + rtol * std::fabs(both.right(i)) : 0;
  };
  for (int64_t i = 0; i < both.size(); ++i) {
    if (both.error(i) <= bound(i)) continue;
    ADD_FAILURE() << "element " << i << " is " << format_element(got, i) << ", not " << format_element(stored, i);
    break;
  }
  return {};
}

// The rule must accept the native result, and must get through the stored one, which need not be as accurate.
void judge_by_rule(const Model& model, const DataSet& data, const std::vector<Value>& native) {
  Node node = model.graph.nodes[0];
  if (std::any_of(node.attributes.begin(), node.attributes.end(), [](const auto& a) { return !a.graphs.empty(); }))
    return;
  resolve(node, model.opsets);
  DataSet::Values known = data.inputs;
  for (const auto& [name, tensor] : model.graph.initializers) known.try_emplace(name, tensor);
  for (size_t i = 0; i < native.size(); ++i) known[model.graph.outputs[i].name] = native[i];
  std::vector<Value> inputs, got, stored;
  for (const std::string& name : node.inputs) inputs.push_back(known[name]);
  for (const std::string& name : node.outputs) {
    if (!name.empty() && !data.outputs.contains(name)) return;
    got.push_back(known[name]);
    stored.push_back(name.empty() ? Value() : data.outputs.at(name));
  }
  const std::unique_ptr<Kernel> kernel = Registry::builtin().make(node);
  const OracleCall oracle(node, *kernel, inputs);
  const Judgement judgement = judge_node(oracle, got);
  EXPECT_TRUE(judgement.verdict == Verdict::Ok || judgement.verdict == Verdict::Unspecified) << judgement.reason;
  EXPECT_NO_THROW(judge_node(oracle, stored));
}

void run_case(const std::string& folder) {
  const auto [model, data_sets] = load_test_case(folder);
  EXPECT_FALSE(data_sets.empty());
  if (model.graph.nodes.at(0).op_type == "ImageDecoder") return;  // Only the Python package brings a decoder.
  for (const bool exact : {false, true}) {
    SCOPED_TRACE(exact ? "exact" : "native");
    const Evaluator evaluator(model, {.exact = exact, .threads = 2});
    for (const DataSet& data : data_sets) {
      const std::vector<Value> outputs = evaluator.run(data.inputs);
      for (size_t i = 0; i < outputs.size(); ++i) {
        const Judgement form = judge_tensors(outputs[i].narrowed(), data.outputs.at(model.graph.outputs[i].name),
                                             [](const Tensor& a, const Tensor& b) { return near_stored(a, b); });
        EXPECT_TRUE(form.verdict == Verdict::Ok) << form.reason;
      }
      if (!exact && model.graph.nodes.size() == 1 && model.functions.empty()) judge_by_rule(model, data, outputs);
    }
  }
}

TEST(TestCases, PassInBothPrecisions) {
  const char* root = std::getenv("LOCKSTEP_TEST_CASES");
  if (root == nullptr) GTEST_SKIP() << "set LOCKSTEP_TEST_CASES to a folder that tools/dump_cases.py has written";
  int count = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
    if (entry.path().filename() != kTestCaseModel) continue;
    SCOPED_TRACE(entry.path().string());
    EXPECT_NO_THROW(run_case(entry.path().parent_path()));
    ++count;
  }
  EXPECT_GT(count, 0) << "there is no test case under " << root;
}

}  // namespace
}  // namespace lockstep
