// Branches and loops. A subnet writes to the blobs around it, and an ONNX subgraph returns values.

#include <algorithm>

#include "convert/caffe2/blobs.h"
#include "convert/caffe2/to_onnx/op.h"

namespace lockstep::conversion::caffe2 {
namespace {

using Blobs = Workspace::Blobs;

std::string as_scalar(Builder& b, const std::string& x, DType dtype) {
  const std::string value = b.cast(x, dtype);
  return b.type(value).shape && b.rank(value) == 0 ? value : b.reshape(value, {});
}

// Null if there is none.
const Net* subnet(Op& op, std::string_view name) { return op.take(name) != nullptr ? &op.node.graph(name) : nullptr; }

// The blobs that the operator's subnets write and that something reads.
Names changed_blobs(const Op& op) {
  Names blobs = subnet_writes(op.node);
  std::erase_if(blobs, [&](const std::string& blob) { return !op.workspace.is_read(blob); });
  return blobs;
}

Names values_of(const Workspace& workspace, const Names& blobs) {
  Names values;
  for (const std::string& blob : blobs) values.push_back(workspace.fetch(blob));
  return values;
}

void branch(Op& op) {
  Builder& b = op.b;
  Workspace& workspace = op.workspace;
  const std::string condition = as_scalar(b, op.in(0), DType::Bool);
  op.ignore_inputs();
  if (!op.has("then_net")) fail("it has no then_net");
  const Blobs before = workspace.blobs;
  const Names changed = changed_blobs(op);

  // Each branch first returns all that it has, since only both together show what the If can give.
  struct Side {
    Graph graph;
    Names blobs;
  };
  const auto build = [&](const Net* net) {
    b.begin_graph();
    if (net != nullptr) workspace.run(*net);
    Names blobs = changed;
    std::erase_if(blobs, [&](const std::string& blob) { return !workspace.blobs.contains(blob); });
    b.set_stem(op.node.label());
    Side side{b.end_graph({}, values_of(workspace, blobs)), blobs};
    workspace.blobs = before;
    return side;
  };
  Side yes = build(subnet(op, "then_net")), no = build(subnet(op, "else_net"));
  const std::vector<ValueInfo> yes_values = std::exchange(yes.graph.outputs, {}),
                               no_values = std::exchange(no.graph.outputs, {});
  Names results;
  for (size_t i = 0; i < yes.blobs.size(); ++i) {
    const size_t j = std::find(no.blobs.begin(), no.blobs.end(), yes.blobs[i]) - no.blobs.begin();
    if (j == no.blobs.size() || yes_values[i].type.dtype != no_values[j].type.dtype) continue;
    results.push_back(yes.blobs[i]);
    yes.graph.outputs.push_back(yes_values[i]);
    no.graph.outputs.push_back(no_values[j]);
  }
  for (const std::string& blob : changed) workspace.blobs.erase(blob);
  if (results.empty()) return;
  const Names values =
      b.add_many("If", {condition}, results.size(), {{"then_branch", yes.graph}, {"else_branch", no.graph}});
  b.name_node(values[0], op.node.name);
  for (size_t i = 0; i < values.size(); ++i) {
    const Type &first = yes.graph.outputs[i].type, &second = no.graph.outputs[i].type;
    b.declare(values[i], common_type(first, second));
    if (first.shape && second.shape && first.shape->size() != second.shape->size()) {
      workspace.highest_ranks[values[i]] = std::max(std::ssize(*first.shape), std::ssize(*second.shape));
    }
    workspace.feed(results[i], values[i]);
  }
}

struct Iteration {
  std::string number, condition;
  Names carried;
};

struct Results {
  std::string condition;
  Names carried;
  Names last;     // Of which only the last iteration's value is kept.
  Names stacked;  // Of which every iteration's is.
};

// Adds a Loop, and returns its values in the order of Results. A carried value may change its shape, so the body is
// built again until the types that it assumes are those that it gives.
Names loop(Op& op, const std::string& trips, const std::string& condition, const Names& initial,
           FunctionRef<Results(const Iteration&)> body) {
  Builder& b = op.b;
  const Blobs before = op.workspace.blobs;
  std::vector<Type> types;
  for (const std::string& value : initial) types.push_back(b.type(value));
  while (true) {
    b.begin_graph();
    Iteration iteration{b.placeholder(Type::tensor(DType::Int64, {})), b.placeholder(Type::tensor(DType::Bool, {}))};
    for (const Type& type : types) iteration.carried.push_back(b.placeholder(type));
    const Results results = body(iteration);
    op.workspace.blobs = before;
    b.set_stem(op.node.label());

    bool settled = true;
    for (size_t i = 0; i < types.size(); ++i) {
      const Type common = common_type(types[i], b.type(results.carried[i]));
      if (common.dtype == DType::Undefined) {
        unsupported("a blob turns from {} into {} in the loop", types[i].dtype, b.dtype(results.carried[i]));
      }
      settled &= describe(common) == describe(types[i]) && common.static_shape() == types[i].static_shape();
      types[i] = common;
    }
    Names inputs{iteration.number, iteration.condition}, outputs{results.condition};
    inputs.insert(inputs.end(), iteration.carried.begin(), iteration.carried.end());
    for (const std::string& value : results.last) inputs.push_back(b.placeholder(Type::tensor(b.dtype(value))));
    for (const Names* part : {&results.carried, &results.last, &results.stacked}) {
      outputs.insert(outputs.end(), part->begin(), part->end());
    }
    Graph graph = b.end_graph(inputs, outputs);
    if (!settled) continue;

    inputs = {trips, condition};
    inputs.insert(inputs.end(), initial.begin(), initial.end());
    for (const std::string& value : results.last) {
      // Caffe2 has no value at all here if the loop never runs.
      const size_t rank = b.type(value).shape ? b.rank(value) : 0;
      inputs.push_back(b.constant(Tensor::zeros(b.dtype(value), Dims(rank, 0))));
      types.push_back(common_type(b.type(value), b.type(inputs.back())));
    }
    for (const std::string& value : results.stacked) {
      types.push_back(b.type(value));
      if (types.back().shape) types.back().shape->insert(types.back().shape->begin(), Dim{});
    }
    if (types.empty()) return {};
    const Names values = b.add_many("Loop", inputs, types.size(), {{"body", std::move(graph)}});
    b.name_node(values[0], op.node.name);
    for (size_t i = 0; i < values.size(); ++i) b.declare(values[i], types[i]);
    return values;
  }
}

void feed_all(Workspace& workspace, const Names& blobs, const Names& values, size_t first = 0) {
  for (size_t i = 0; i < blobs.size(); ++i) workspace.feed(blobs[i], values[first + i]);
}

// The condition's net runs before the loop, and again at the end of its body.
void while_loop(Op& op) {
  Workspace& workspace = op.workspace;
  const Net* test = subnet(op, "cond_net");
  const Net* body = subnet(op, "loop_net");
  if (body == nullptr) fail("it has no loop_net");
  const auto condition = [&] {
    if (test != nullptr) workspace.run(*test);
    op.b.set_stem(op.node.label());
    return as_scalar(op.b, op.in(0), DType::Bool);
  };
  const std::string first = condition();
  op.ignore_inputs();
  const Names changed = changed_blobs(op);
  Names carried, fresh;
  for (const std::string& blob : changed) {
    if (workspace.blobs.contains(blob)) carried.push_back(blob);
  }
  if (std::find(carried.begin(), carried.end(), op.node.inputs[0]) == carried.end()) {
    fail("nothing in the loop writes its condition '{}', so it would never end", op.node.inputs[0]);
  }
  const Names values = loop(op, "", first, values_of(workspace, carried), [&](const Iteration& iteration) {
    feed_all(workspace, carried, iteration.carried);
    workspace.run(*body);
    const std::string next = condition();
    fresh = changed;
    std::erase_if(fresh, [&](const std::string& blob) {
      return !workspace.blobs.contains(blob) || std::find(carried.begin(), carried.end(), blob) != carried.end();
    });
    return Results{next, values_of(workspace, carried), values_of(workspace, fresh)};
  });
  feed_all(workspace, carried, values);
  feed_all(workspace, fresh, values, carried.size());
}

void onnx_while(Op& op) {
  Builder& b = op.b;
  Workspace& workspace = op.workspace;
  const Net* body = subnet(op, "body");
  if (body == nullptr) fail("it has no body");
  const bool counted = op.get<bool>("has_trip_count", false), tested = op.get<bool>("has_cond", false);
  if (!counted && !tested) fail("it has neither a trip count nor a condition, so it would never end");
  op.ignore({"disable_scopes", "save_scopes"});
  const DType condition_type = b.dtype(op.in(1));
  int64_t count = op.get<int64_t>("num_loop_carried_deps", -1);
  if (count == -1) count = static_cast<int64_t>(op.inputs()) - 2;
  if (count < 0 || count > std::ssize(body->inputs) - 2 || count >= std::ssize(body->outputs)) {
    fail("its body has too few inputs or outputs to carry {} values", count);
  }
  Names inputs, outputs, initial;
  for (const ValueInfo& input : body->inputs) inputs.push_back(input.name);
  for (const ValueInfo& output : body->outputs) outputs.push_back(output.name);
  inputs.resize(2 + count);
  for (int64_t i = 0; i < count; ++i) initial.push_back(op.in(2 + i));
  op.ignore_inputs();

  // A body that writes to a blob from outside carries that too.
  Names outer = changed_blobs(op);
  std::erase_if(outer, [&](const std::string& blob) {
    const auto is_in = [&](const Names& names) { return std::find(names.begin(), names.end(), blob) != names.end(); };
    return !workspace.blobs.contains(blob) || is_in(inputs) || is_in(op.node.outputs);
  });
  for (const std::string& blob : outer) initial.push_back(workspace.fetch(blob));

  const std::string trips = counted ? as_scalar(b, op.in(0), DType::Int64) : "";
  const std::string first = tested ? as_scalar(b, op.in(1), DType::Bool) : b.scalar(1, DType::Bool);
  const Names values = loop(op, trips, first, initial, [&](const Iteration& iteration) {
    workspace.feed(inputs[0], b.unsqueeze(iteration.number, {0}));
    workspace.feed(inputs[1], b.cast(b.unsqueeze(iteration.condition, {0}), condition_type));
    feed_all(workspace, {inputs.begin() + 2, inputs.end()}, iteration.carried);
    feed_all(workspace, outer, iteration.carried, count);
    workspace.run(*body);
    const Names given = values_of(workspace, outputs);
    Results results{.condition = tested ? as_scalar(b, given[0], DType::Bool) : iteration.condition,
                    .carried = {given.begin() + 1, given.begin() + 1 + count},
                    .stacked = {given.begin() + 1 + count, given.end()}};
    for (const std::string& blob : outer) results.carried.push_back(workspace.fetch(blob));
    return results;
  });
  feed_all(workspace, outer, values, count);
  for (size_t i = 0; i + 1 < outputs.size(); ++i)
    op.out(i, values[static_cast<int64_t>(i) < count ? i : i + outer.size()]);
}

constexpr Mapping kControlImports[] = {{"If", branch}, {"While", while_loop}, {"ONNXWhile", onnx_while}};

}  // namespace

Mappings control_mappings() { return kControlImports; }

}  // namespace lockstep::conversion::caffe2
