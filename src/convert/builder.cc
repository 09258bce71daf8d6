#include "convert/builder.h"

#include <algorithm>

#include "model/schema.h"

namespace lockstep::conversion {
namespace {

// Nested loops are built more than once, so a small file could ask for any amount of work.
constexpr size_t kDeepestNesting = 8;

bool makes(const Node& node, const std::string& value) {
  return std::find(node.outputs.begin(), node.outputs.end(), value) != node.outputs.end();
}

bool only_moves_data(const Node& node) {
  const std::string& op = node.op_type;
  return op == "Transpose" || op == "Reshape" || op == "Flatten" || op == "Unsqueeze" || op == "Squeeze";
}

}  // namespace

Builder::Builder(int opset) : Facts({{"", opset}}) {
  if (opset < kOldestOpset || opset > newest_opset("")) {
    fail("the opset must be from {} to {}, not {}", kOldestOpset, newest_opset(""), opset);
  }
}

void Builder::name_value(const std::string& value, const std::string& name) { wanted_names_.emplace_back(value, name); }

void Builder::name_node(const std::string& value, const std::string& name) {
  std::vector<Node>& nodes = scopes_.back().nodes;
  const auto node = std::find_if(nodes.rbegin(), nodes.rend(), [&](const Node& n) { return makes(n, value); });
  if (node != nodes.rend() && node->name.empty() && !name.empty()) node->name = nodes_.claim(name);
}

std::string Builder::input(const std::string& name, Type type) {
  if (values_.claim(name) != name) fail("two inputs have the name '{}'", name);
  declare(name, type);
  scopes_.front().inputs.push_back({name, std::move(type)});
  return name;
}

// An output has to come from a node of its own graph, and only once.
std::string Builder::made_here(const std::string& value) {
  const Graph& graph = scopes_.back();
  const bool made = std::any_of(graph.nodes.rbegin(), graph.nodes.rend(), [&](auto& n) { return makes(n, value); });
  const bool listed = std::any_of(graph.outputs.begin(), graph.outputs.end(), [&](auto& o) { return o.name == value; });
  return made && !listed ? value : add("Identity", {value});
}

void Builder::output(const std::string& value, const std::string& name) {
  if (!type(value).shape) unsupported("ONNX needs the rank of the output '{}', which depends on the data", name);
  const std::string own = value == name ? value : made_here(value);
  scopes_.front().outputs.push_back({own, type(own)});
  if (own != name) output_names_.emplace_back(own, name);
}

std::string Builder::constant(Tensor tensor) {
  const std::string name = values_.fresh(stem_ + "/constant");
  scopes_.front().initializers.push_back({name, tensor});
  declare(name, std::move(tensor));
  return name;
}

std::string Builder::add(std::string op, Names inputs, std::vector<Attribute> attributes) {
  return add_many(std::move(op), std::move(inputs), 1, std::move(attributes))[0];
}

Names Builder::add_many(std::string op, Names inputs, size_t outputs, std::vector<Attribute> attributes) {
  if (scopes_.size() > kDeepestNesting) unsupported("its subgraphs are nested more than {} deep", kDeepestNesting);
  Node node{.op_type = std::move(op), .inputs = std::move(inputs), .attributes = std::move(attributes)};
  for (size_t i = 0; i < outputs; ++i) node.outputs.push_back(values_.fresh(stem_ + "/" + node.op_type));
  respell(node);
  const auto has_graph = [](const Attribute& attribute) { return !attribute.graphs.empty(); };
  if (std::none_of(node.attributes.begin(), node.attributes.end(), has_graph)) infer(node);
  return scopes_.back().nodes.emplace_back(std::move(node)).outputs;
}

void Builder::respell(Node& node) {
  const std::string& op = node.op_type;
  if (op.starts_with("Reduce") && node.has("axes") && (opset() >= 18 || op == "ReduceSum")) {
    node.inputs.push_back(ints(node.attr<Dims>("axes")));
    node.erase("axes");
  } else if (op == "Split" && opset() >= 18 && !node.has_input(1)) {
    node.set({"num_outputs", static_cast<int64_t>(node.outputs.size())});
  } else if (op == "RoiAlign" && opset() >= 16 && !node.has("coordinate_transformation_mode")) {
    node.set({"coordinate_transformation_mode", std::string("output_half_pixel")});
  }
}

std::string Builder::cast(const std::string& x, DType to) {
  return dtype(x) == to ? x : add("Cast", {x}, {{"to", static_cast<int64_t>(to)}});
}

std::string Builder::transpose(const std::string& x, const Dims& perm) {
  if (perm.rank() != rank(x)) fail("the axes {} do not suit {}", perm, describe(type(x)));
  const Dims axes = normalize_axes(perm, perm.rank());
  return std::is_sorted(axes.begin(), axes.end()) ? x : add("Transpose", {x}, {{"perm", axes}});
}

std::string Builder::unsqueeze(const std::string& x, const Dims& axes) {
  return axes.empty() ? x : add("Unsqueeze", {x, ints(axes)});
}

std::string Builder::squeeze(const std::string& x, const Dims& axes) {
  return axes.empty() ? x : add("Squeeze", {x, ints(axes)});
}

std::string Builder::flatten(const std::string& x, int64_t axis) {
  return rank(x) == 2 && axis == 1 ? x : add("Flatten", {x}, {{"axis", axis}});
}

std::string Builder::reshape(const std::string& x, const Dims& shape) {
  const std::string y = add("Reshape", {x, ints(shape)});
  const std::optional<Shape> from = type(x).static_shape(), to = type(y).static_shape();
  if (from && to && from->product() != to->product()) fail("{} cannot be reshaped to {}", describe(type(x)), shape);
  // libonnx gives up on a -1 beside a size that is unknown, even where that size is only copied.
  if (!type(x).shape || !type(y).shape || !shape.contains(-1)) return y;
  int64_t rest = 1, given = 1;
  for (int64_t axis = 0; axis < rank(x); ++axis) {
    if (axis < shape.rank() && shape[axis] == 0) continue;
    if (dim(x, axis) < 0) return y;
    rest = checked_mul(rest, dim(x, axis));
  }
  for (const int64_t size : shape) given = checked_mul(given, std::max<int64_t>(size, 1));
  if (rest % given != 0) fail("{} cannot be reshaped to {}", describe(type(x)), shape);
  Type exact = type(y);
  (*exact.shape)[std::find(shape.begin(), shape.end(), -1) - shape.begin()] = {rest / given, ""};
  declare(y, std::move(exact));
  return y;
}

std::string Builder::reshape_like(const std::string& x, const std::string& like) {
  const std::string y = add("Reshape", {x, sizes(like, 0, rank(like))});
  declare(y, Type{.kind = Type::Kind::Tensor, .dtype = dtype(x), .shape = type(like).shape});
  return y;
}

std::string Builder::reduce(const std::string& op, const std::string& x, const Dims& axes, bool keep) {
  return axes.empty() ? x : add(op, {x}, {{"axes", axes}, {"keepdims", keep ? 1 : 0}});
}

std::string Builder::slice(const std::string& x, int64_t axis, int64_t start, int64_t end) {
  return add("Slice", {x, ints({start}), ints({end}), ints({axis})});
}

std::string Builder::sizes(const std::string& x, int64_t first, int64_t last) {
  const Dims part = dims(x).slice(first, last);
  if (!part.contains(-1)) return ints(part);
  const std::string shape = add("Shape", {x});
  return part.rank() == rank(x) ? shape : slice(shape, 0, first, last);
}

std::string Builder::range(const std::string& count) {
  const std::string y = add("Range", {scalar(0, DType::Int64), count, scalar(1, DType::Int64)});
  declare(y, Type::tensor(DType::Int64, {known(count) != nullptr ? known(count)->item<int64_t>() : -1}));
  return y;
}

std::string Builder::placeholder(Type type) {
  const std::string name = values_.fresh(stem_ + "/input");
  declare(name, std::move(type));
  return name;
}

Graph Builder::end_graph(const Names& inputs, const Names& outputs) {
  for (const std::string& value : inputs) scopes_.back().inputs.push_back({value, type(value)});
  for (const std::string& value : outputs) {
    const std::string own = made_here(value);
    scopes_.back().outputs.push_back({own, type(value)});
  }
  Graph graph = std::move(scopes_.back());
  scopes_.pop_back();
  graph.name = nodes_.fresh(stem_ + "/graph");
  return graph;
}

// A weight that a mapping has to rearrange, and that nothing else reads, is stored rearranged under its own name.
void Builder::fold_layouts() {
  Graph& graph = scopes_.front();
  std::unordered_map<std::string, int> readers;
  for (const Node& node : graph.nodes) {
    for (const std::string& name : names_read(node)) ++readers[name];
  }
  std::unordered_set<std::string> named;
  for (const auto& [value, name] : wanted_names_) named.insert(value);
  for (const ValueInfo& output : graph.outputs) named.insert(output.name);
  std::unordered_map<std::string, Initializer*> weights;
  for (Initializer& weight : graph.initializers) weights[weight.name] = &weight;

  std::unordered_map<std::string, std::string> folded;
  std::erase_if(graph.nodes, [&](const Node& node) {
    if (!only_moves_data(node) || named.contains(node.outputs[0]) || !is_constant(node)) return false;
    const auto found = weights.find(node.inputs[0]);
    if (found == weights.end() || readers[node.inputs[0]] != 1) return false;
    Initializer* weight = found->second;
    weight->tensor = evaluate(node)[0];
    declare(node.inputs[0], Tensor());
    declare(node.outputs[0], weight->tensor);
    weights[node.outputs[0]] = weight;
    folded[node.outputs[0]] = weight->name;
    return true;
  });
  rename_values(graph, folded);
}

Model Builder::finish() && {
  Graph& graph = scopes_.front();
  remove_unused(graph);
  fold_layouts();
  remove_unused(graph);

  std::unordered_map<std::string, std::string> names;
  for (const ValueInfo& input : graph.inputs) names[input.name] = input.name;
  std::unordered_set<std::string> live;
  for (const Initializer& weight : graph.initializers) live.insert(weight.name);
  for_each_node(graph, [&](const Node& node) { live.insert(node.outputs.begin(), node.outputs.end()); });
  for (const auto* wishes : {&output_names_, &wanted_names_}) {
    for (const auto& [value, name] : *wishes) {
      if (live.contains(value) && !names.contains(value)) names[value] = values_.claim(name);
    }
  }
  rename_values(graph, names);
  return {.graph = std::move(graph),
          .opsets = opsets(),
          .ir_version = ir_version_for(opsets()),
          .producer_name = "lockstep"};
}

}  // namespace lockstep::conversion
