// Branches and loops. Every value has a name of its own, so subnets can share the blobs around them.

#include <algorithm>

#include "convert/caffe2/blobs.h"
#include "convert/caffe2/from_onnx/op.h"

namespace lockstep::conversion::caffe2::exporting {
namespace {

void copy(Net& net, const std::string& from, const std::string& to) { net.nodes.push_back({"Copy", {from}, {to}}); }

// A subnet declares the blobs that it reads from outside, and its operator lists them for a parallel executor's sake.
Attribute subnet(Op& op, const std::string& argument, Net net, const Names& outputs, Names& read) {
  net.name = op.fresh(argument);
  for (const std::string& blob : free_blobs(net)) {
    net.inputs.push_back({blob});
    if (std::find(read.begin(), read.end(), blob) == read.end()) read.push_back(blob);
  }
  for (const std::string& blob : outputs) net.outputs.push_back({blob});
  return {argument, std::move(net)};
}

void branch(Op& op) {
  Names results, read{op.in(0)};
  for (size_t i = 0; i < op.node.outputs.size(); ++i) results.push_back(op.fresh("If"));
  Arguments arguments;
  for (const auto& [attribute, argument] : {std::pair{"then_branch", "then_net"}, {"else_branch", "else_net"}}) {
    op.take(attribute);
    const Graph& graph = op.node.graph(attribute);
    Net net;
    op.whole.translate(graph, net);
    for (size_t i = 0; i < results.size(); ++i) copy(net, graph.outputs[i].name, results[i]);
    arguments.push_back(subnet(op, argument, std::move(net), results, read));
  }
  op.write("If", read, results, arguments);
  for (size_t i = 0; i < results.size(); ++i) op.out(i, results[i]);
}

// A scan output starts with no rows, and each iteration appends one.
std::string empty_scan(Op& op, const Type& row) {
  std::optional<Shape> shape = row.static_shape();
  if (!shape) unsupported("the shape of a scan output must be known");
  shape->insert(0, 0);
  return op.add("ConstantFill", {}, {{"shape", *shape}, {"dtype", caffe2_number(row.dtype)}});
}

// This is a While, since ONNXWhile corrupts scan outputs and gives the counter a shape.
void loop(Op& op) {
  op.take("body");
  const Graph& body = op.node.graph("body");
  const size_t carried = std::max<size_t>(op.node.inputs.size(), 2) - 2;
  if (body.inputs.size() != carried + 2 || body.outputs.size() <= carried)
    fail("its body does not carry {} values", carried);
  const std::string counter = body.inputs[0].name, condition = body.inputs[1].name, scalar = op.scalar(0);
  const std::string trips = op.has_input(0) ? op.reshape_like(op.in(0), scalar) : "";
  op.write("Copy", {op.scalar(0, DType::Int64)}, {counter});
  op.write("Copy", {op.has_input(1) ? op.reshape_like(op.in(1), scalar) : op.scalar(1, DType::Bool)}, {condition});
  Names state;
  for (size_t i = 0; i < carried; ++i) op.write("Copy", {op.in(i + 2)}, {state.emplace_back(body.inputs[i + 2].name)});
  for (size_t i = carried + 1; i < body.outputs.size(); ++i) {
    const Type& row = op.facts.type(body.outputs[i].name);
    state.push_back(empty_scan(op, row.static_shape() ? row : body.outputs[i].type));
  }

  // All the next values are set aside first, since one may be another's present value.
  Net step;
  op.whole.translate(body, step);
  Names next;
  for (size_t i = 0; i < state.size(); ++i) {
    const std::string value = body.outputs[i + 1].name, aside = next.emplace_back(op.fresh("next"));
    if (i < carried) {
      copy(step, value, aside);
      continue;
    }
    const std::string row = op.fresh("row");
    step.nodes.push_back({"ExpandDims", {value}, {row}, {{"dims", Dims{0}}}});
    step.nodes.push_back({"Concat", {state[i], row}, {aside, op.fresh("sizes")}, {{"axis", 0}}});
  }
  if (op.has_input(1) && body.outputs[0].name != condition) {
    step.nodes.push_back({"ResizeLike", {body.outputs[0].name, scalar}, {condition}});
  }
  for (size_t i = 0; i < state.size(); ++i) copy(step, next[i], state[i]);
  step.nodes.push_back({"Add", {counter, op.scalar(1, DType::Int64)}, {counter}});

  const std::string go = op.add("Copy", {condition}), below = op.fresh("below");
  Net test;
  if (!trips.empty()) test.nodes.push_back({"LT", {counter, trips}, {below}});
  test.nodes.push_back({"And", {trips.empty() ? condition : below, condition}, {go}});
  Names read{go};
  const Arguments arguments{subnet(op, "cond_net", std::move(test), {go}, read),
                            subnet(op, "loop_net", std::move(step), state, read)};
  op.write("While", read, state, arguments);
  for (size_t i = 0; i < state.size(); ++i) op.out(i, state[i]);
}

constexpr Mapping kControlExports[] = {{"If", Takes::Anything, branch}, {"Loop", Takes::Anything, loop}};

}  // namespace

Mappings control_mappings() { return kControlExports; }

}  // namespace lockstep::conversion::caffe2::exporting
