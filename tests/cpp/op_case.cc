#include "op_case.h"

#include <gmock/gmock.h>

#include <sstream>

#include "core/random.h"
#include "engine/program.h"
#include "model/io.h"
#include "model/schema.h"
#include "verify/compare.h"
#include "verify/judge.h"

namespace lockstep::testing {
namespace {

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) {
    if (separator != ' ' || !part.empty()) parts.push_back(part);
  }
  return parts;
}

Tensor random_tensor(DType dtype, const Shape& shape, uint64_t seed) {
  Random random(seed, shape.product());
  Tensor values(DType::Float64, shape);
  const double low = is_signed_integer(dtype) ? -2 : 0;
  for (double& x : values.span<double>()) {
    x = is_float(dtype) ? random.normal() : low + static_cast<double>(random.below(dtype == DType::Bool ? 2 : 4));
  }
  return values.cast(dtype);
}

Tensor element_of(DType dtype, const std::string& word) {
  if (dtype == DType::String) return Tensor::scalar(word);
  if (word == "true" || word == "false") return Tensor::scalar(word == "true").cast(dtype);
  if (is_float(dtype)) return Tensor::scalar(std::strtod(word.c_str(), nullptr)).cast(dtype);
  return dtype == DType::UInt64 ? Tensor::scalar<uint64_t>(std::stoull(word))
                                : Tensor::scalar<int64_t>(std::stoll(word)).cast(dtype);
}

Value parse(const std::string& text, uint64_t seed) {
  const size_t start = text.find_first_not_of(' ');
  if (start == std::string::npos) return {};
  if (text[start] == '{') {
    std::vector<Value> items;
    for (const std::string& item : split(text.substr(start + 1, text.rfind('}') - start - 1), ';'))
      items.push_back(parse(item, ++seed));
    return Value::sequence(std::move(items));
  }
  const size_t open = text.find('[');
  const size_t close = text.find(']');
  const DType dtype = dtype_from_name(text.substr(start, open - start));
  Shape shape;
  for (const std::string& size : split(text.substr(open + 1, close - open - 1), ',')) shape.push_back(std::stoll(size));
  const std::string rest = text.substr(std::min(close + 2, text.size()));
  if (rest == "random") return random_tensor(dtype, shape, seed);

  const std::vector<std::string> words = dtype == DType::String ? split(rest + "|", '|') : split(rest, ' ');
  Tensor tensor = Tensor::zeros(dtype, shape);
  if (words.size() > 1 && std::ssize(words) != tensor.size()) fail("the test's '{}' has {} values", text, words.size());
  for (int64_t i = 0; i < tensor.size() && !words.empty(); ++i) {
    copy_elements(element_of(dtype, words[words.size() == 1 ? 0 : i]), 0, tensor, i, 1);
  }
  return tensor;
}

// A row of a table as a model of one node, with its feeds.
struct NodeModel {
  Model model;
  Feeds feeds;
  std::vector<Value> inputs;

  NodeModel(const std::string& op, int opset, const OpCase& given) {
    const std::string attributes = *given.attributes != 0 ? fmt::format("<{}>", given.attributes) : "";
    Node node = parse_node_text(fmt::format("y = {} {} ()", op, attributes));
    node.name = "node";
    node.outputs.clear();
    for (const std::string text : given.inputs) {
      inputs.push_back(parse(text, inputs.size()));
      node.inputs.push_back(text.empty() ? "" : fmt::format("x{}", node.inputs.size()));
      if (text.empty()) continue;
      model.graph.inputs.push_back({node.inputs.back()});
      feeds[node.inputs.back()] = inputs.back();
    }
    for (const std::string text : given.outputs)
      node.outputs.push_back(text.empty() ? "" : fmt::format("y{}", node.outputs.size()));
    if (node.outputs.empty()) node.outputs = {"y0"};
    for (const std::string& name : node.outputs) model.graph.outputs.push_back({name});
    model.opsets = {{"", newest_opset("")}};
    model.opsets[node.domain] = opset;
    model.graph.nodes = {node};
  }

  std::vector<Value> run(bool exact) const { return Program(model, {.exact = exact, .threads = 2}).run(feeds); }

  Judgement judge(const std::vector<Value>& got) const {
    Node node = model.graph.nodes[0];
    resolve(node, model.opsets);
    const auto has_graph = [](const Attribute& attribute) { return !attribute.graphs.empty(); };
    if (std::none_of(node.attributes.begin(), node.attributes.end(), has_graph)) {
      const auto kernel = Registry::builtin().make(node);
      return judge_node(OracleCall(node, *kernel, inputs), got);
    }
    // The rounding of a subgraph is no single rule's, so such cases keep to a few simple steps.
    const std::vector<Value> exact = run(true);
    return judge_tensors(Value::sequence(got), Value::sequence(exact), [](const Tensor& a, const Tensor& b) {
      const Comparison values(a, b);
      const double bound = is_float(b.declared()) ? 32 * unit_roundoff(b.declared()) * largest_magnitude(b) : 0;
      bool close = true;
      for (int64_t i = 0; i < values.size(); ++i) close &= values.error(i) <= bound;
      return Judgement{.verdict = close ? Verdict::Ok : Verdict::Wrong};
    });
  }
};

void expect_accepted(const Judgement& judgement, const char* whose) {
  const Worst worst = judgement.worst.value_or(Worst{});
  EXPECT_EQ(name(judgement.verdict), "ok")
      << fmt::format("{} {}: {}; at {} it has {}, the oracle {}, with a bound of {}", whose, judgement.tensor,
                     judgement.reason, worst.position, worst.got, worst.right, worst.bound);
}

void expect_refused(const std::string& op, int opset, const OpCase& given) {
  const NodeModel single(op, opset, given);
  for (const bool exact : {false, true}) {
    EXPECT_THAT([&] { single.run(exact); }, ::testing::ThrowsMessage<Error>(::testing::HasSubstr(given.error)));
  }
}

void expect_outputs(const std::string& op, int opset, const OpCase& given) {
  const NodeModel single(op, opset, given);
  const std::vector<Value> native = single.run(false);
  expect_accepted(single.judge(native), "the native");
  std::vector<Value> expected;
  for (const std::string text : given.outputs) {
    const Value& computed = native[expected.size()];
    EXPECT_EQ(describe(computed), describe(value_of(text)));
    expected.push_back(text.ends_with(']') ? computed : value_of(text));
  }
  expect_accepted(single.judge(expected), "the expected");
}

}  // namespace

Value value_of(const std::string& text) { return parse(text, 0); }

void expect_cases(const std::string& op, int opset, std::initializer_list<OpCase> cases) {
  for (const OpCase& given : cases) {
    SCOPED_TRACE(op + ": " + given.name);
    try {
      given.error != nullptr ? expect_refused(op, opset, given) : expect_outputs(op, opset, given);
    } catch (const std::exception& e) {
      ADD_FAILURE() << e.what();
    }
  }
}

std::string verdict_on(const std::string& op, int opset, const OpCase& given) {
  std::vector<Value> got;
  for (const std::string text : given.outputs) got.push_back(value_of(text));
  return std::string(name(NodeModel(op, opset, given).judge(got).verdict));
}

}  // namespace lockstep::testing
