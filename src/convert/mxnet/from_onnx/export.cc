#include "convert/mxnet/from_onnx/export.h"

#include <bitset>

#include "convert/mxnet/tables.h"
#include "convert/tidy.h"
#include "convert/unsupported.h"

namespace lockstep::conversion::mxnet {
namespace {

const ExportMapping* mapping_of(const Node& node) {
  static const auto table =
      by_operator<ExportMapping>({layer_exports(), math_exports(), shape_exports(), window_exports()});
  const auto found = table.find(node.op_type);
  return found != table.end() && node.domain.empty() ? found->second : nullptr;
}

DType held_as(DType dtype) { return dtype == DType::Bool ? DType::Float32 : dtype; }

bool is_fixed(const ExportMapping& mapping, size_t input) {
  const std::bitset<8> fixed(mapping.fixed_inputs);
  return input < fixed.size() && fixed[input];
}

// The nodes that the symbol has to compute. Those that only work out a shape are not among them.
std::vector<const Node*> needed_nodes(const Graph& graph, std::unordered_set<std::string>& values) {
  for (const ValueInfo& output : graph.outputs) values.insert(output.name);
  std::vector<const Node*> nodes;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const auto is_needed = [&](const std::string& name) { return !name.empty() && values.contains(name); };
    if (std::none_of(node->outputs.begin(), node->outputs.end(), is_needed)) continue;
    nodes.push_back(&*node);
    const ExportMapping* mapping = mapping_of(*node);
    const Names read = mapping != nullptr ? node->inputs : names_read(*node);
    for (size_t i = 0; i < read.size(); ++i) {
      if (mapping == nullptr || !is_fixed(*mapping, i)) values.insert(read[i]);
    }
  }
  std::reverse(nodes.begin(), nodes.end());
  return nodes;
}

// oneDNN, which MXNet uses by default, has no more axes, and neither have many of MXNet's own kernels.
constexpr size_t kMostAxes = 6;

void check_shapes(const Node& node, const Facts& facts) {
  const Type& result = facts.type(node.outputs.at(0));
  if (result.shape && facts.dims(node.outputs[0]).contains(0)) {
    unsupported("its result is empty, and MXNet has no empty tensors");
  }
  for (const std::string& input : node.inputs) {
    const Type& type = facts.type(input);
    if (type.shape && type.shape->size() > kMostAxes) {
      unsupported("MXNet computes on at most {} axes, but '{}' is {}", kMostAxes, input, describe(type));
    }
  }
}

bool is_widened(const ExportMapping& mapping, DType dtype) {
  if (dtype == DType::Float16) return mapping.widened != ExportMapping::kNone;
  return mapping.widened == ExportMapping::kHalvesAndBytes && (dtype == DType::Int8 || dtype == DType::UInt8);
}

Entries map_node(Node node, SymbolBuilder& whole) {
  const ExportMapping& mapping = *mapping_of(node);
  const DType dtype = node.has_input(0) ? whole.facts.dtype(node.inputs[0]) : DType::Undefined;
  const bool widened = is_widened(mapping, dtype);
  for (size_t i = 0; widened && i < node.inputs.size(); ++i) {
    std::string& input = node.inputs[i];
    if (!is_fixed(mapping, i) && whole.facts.dtype(input) == dtype) input = whole.as_float32(input);
  }
  Export call(node, whole, mapping.variant);
  call.ignore({"consumed_inputs"});
  Entries outputs = mapping.map(call);
  call.finish();
  for (Entry& output : outputs) output = widened ? call.cast(output, DType::Float32, dtype) : output;
  return outputs;
}

void translate(const Node& node, SymbolBuilder& whole, const std::unordered_set<std::string>& needed) {
  std::vector<SymbolNode>& nodes = whole.checkpoint.symbol.nodes;
  const size_t first = nodes.size();
  check_shapes(node, whole.facts);
  const Entries outputs = map_node(node, whole);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (!node.has_output(i) || !needed.contains(node.outputs[i])) continue;
    if (i >= outputs.size()) unsupported("MXNet cannot give its output {}, '{}'", i, node.outputs[i]);
    whole.entries[node.outputs[i]] = outputs[i];
  }
  SymbolNode& last = nodes[outputs.at(0).node];
  if (outputs[0].node >= first && !last.is_variable()) last.node.name = whole.namer.claim(node.label());
}

}  // namespace

Checkpoint from_onnx(const Model& model) {
  TidyModel tidied = tidy(model);
  const Graph& graph = tidied.model.graph;
  std::unordered_set<std::string> needed;
  const std::vector<const Node*> nodes = needed_nodes(graph, needed);
  UnsupportedOperators missing;
  for (const Node* node : nodes) {
    if (mapping_of(*node) == nullptr) missing.add(*node);
  }
  missing.finish("MXNet");

  SymbolBuilder whole(std::move(tidied.facts));
  for (const Initializer& weight : graph.initializers) whole.namer.reserve(weight.name);
  for (const ValueInfo& input : graph.inputs) whole.add_input(input);
  for (const Node* node : nodes) {
    try {
      translate(*node, whole, needed);
    } catch (...) {
      rethrow_with_context(describe(*node));
    }
  }
  if (graph.outputs.empty()) fail("the model has no outputs");
  for (const ValueInfo& output : graph.outputs) whole.add_output(output.name);
  return std::move(whole.checkpoint);
}

Checkpoint from_onnx(Model model, const std::vector<Initializer>& feeds) {
  Graph& graph = model.graph;
  std::unordered_set<std::string> data;
  needed_nodes(graph, data);
  for (const Initializer& feed : feeds) {
    const auto named = [&](const auto& value) { return value.name == feed.name; };
    const auto input = std::find_if(graph.inputs.begin(), graph.inputs.end(), named);
    if (input == graph.inputs.end()) fail("the model has no input '{}'", feed.name);
    input->type = Type::of(feed.tensor);
    std::erase_if(graph.initializers, named);
    if (!data.contains(feed.name)) graph.initializers.push_back(feed);
  }
  // These may hold sizes that were only examples.
  graph.value_infos.clear();
  for (ValueInfo& output : graph.outputs) output.type.shape.reset();
  return from_onnx(model);
}

Setting::Setting(const char* name, double value) : name(name), text(fmt::format("{}", value)) {}

Setting::Setting(const char* name, const Dims& values) : name(name), text("(") {
  for (const int64_t value : values) {
    if (value < -INT32_MAX || value > INT32_MAX) unsupported("{} is too large for MXNet's '{}'", value, name);
    text += (text.size() > 1 ? ", " : "") + std::to_string(value);
  }
  text += values.size() == 1 ? ",)" : ")";
}

Setting::Setting(const char* name, DType value) : name(name), text(lockstep::name(dtype_from_flag(flag_of(value)))) {}

Entry SymbolBuilder::add(const std::string& name, std::string_view op, Entries inputs,
                         const std::vector<Setting>& settings) {
  SymbolNode added{{.op_type = std::string(op), .name = name}, std::move(inputs)};
  for (const Setting& setting : settings) added.node.set({setting.name, setting.text});
  checkpoint.symbol.nodes.push_back(std::move(added));
  return {checkpoint.symbol.nodes.size() - 1};
}

void SymbolBuilder::add_input(const ValueInfo& input) try {
  if (input.type.kind != Type::Kind::Tensor) unsupported("it is {}, but MXNet has only tensors", describe(input.type));
  std::vector<Setting> hints{{"__dtype__", flag_of(input.type.dtype)}};
  if (input.type.shape) {
    Dims shape;
    for (const Dim& dim : *input.type.shape) {
      if (dim.size == 0) unsupported("MXNet has no empty tensors");
      shape.push_back(std::max<int64_t>(dim.size, 0));
    }
    hints.emplace_back("__shape__", shape.empty() ? Dims{1} : shape);
  }
  Entry entry = add(namer.claim(input.name), "null", {}, hints);
  if (input.type.dtype == DType::Bool)
    entry = add(namer.fresh(input.name), "Cast", {entry}, {{"dtype", DType::Float32}});
  entries[input.name] = entry;
  inputs.push_back(input);
} catch (...) {
  rethrow_with_context(fmt::format("the input '{}'", input.name));
}

Entry SymbolBuilder::add_weight(const std::string& name, Tensor tensor, std::string_view kind) {
  if (tensor.size() == 0) unsupported("'{}' is empty, and MXNet has no empty tensors", name);
  tensor = tensor.cast(held_as(tensor.declared()));
  if (tensor.rank() == 0) tensor = tensor.reshaped({1});
  const std::string own = namer.claim(name);
  checkpoint.parameters.push_back({fmt::format("{}:{}", kind, own), tensor});
  return add(own, "null", {},
             {{"__dtype__", flag_of(tensor.dtype())}, {"__shape__", tensor.shape()}, {"__wd_mult__", 1.0}});
}

Entry SymbolBuilder::entry_of(const std::string& value) {
  if (const auto found = entries.find(value); found != entries.end()) return found->second;
  const Tensor* constant = facts.known(value);
  if (constant == nullptr) unsupported("'{}' must be a constant", value);
  return entries[value] = add_weight(value, *constant);
}

std::string SymbolBuilder::as_float32(const std::string& value) {
  std::string& copy = float32_copies_[value];
  if (!copy.empty()) return copy;
  copy = value + "_float32";
  while (facts.type(copy).kind != Type::Kind::Unknown || entries.contains(copy)) copy += '_';
  if (const Tensor* constant = facts.known(value)) {
    facts.declare(copy, constant->cast(DType::Float32));
    return copy;
  }
  facts.declare(copy, Type{.kind = Type::Kind::Tensor, .dtype = DType::Float32, .shape = facts.type(value).shape});
  entries[copy] = add(namer.fresh(copy), "Cast", {entry_of(value)}, {{"dtype", DType::Float32}});
  return copy;
}

void SymbolBuilder::add_output(const std::string& value) {
  Entry entry = entry_of(value);
  const Node& maker = checkpoint.symbol.nodes[entry.node].node;
  const std::string& op = maker.op_type;
  // The annotations belong to a node, so the output needs one of its own.
  const bool shared = op == "null" || op == "SliceChannel" || op == "RNN" || op == "topk" || maker.has(kOutputName);
  if (facts.dtype(value) == DType::Bool) {
    entry = add(namer.fresh(value), "Cast", {entry}, {{"dtype", DType::Bool}});
  } else if (shared) {
    entry = add(namer.fresh(value), "_copy", {entry});
  }
  Node& head = checkpoint.symbol.nodes[entry.node].node;
  head.set({kOutputName, value});
  if (facts.type(value).shape && facts.rank(value) == 0) head.set({kScalarOutput, std::string("True")});
  checkpoint.symbol.heads.push_back(entry);
}

const std::string& Export::name(size_t i) const {
  if (!node.has_input(i)) fail("its input {} is missing", i);
  return node.inputs[i];
}

Entries Export::all_inputs() {
  Entries list{in()};
  for (size_t i = 1; i < node.inputs.size(); ++i) list.push_back(in(i));
  return list;
}

const Tensor& Export::constant(size_t i) const {
  if (known(i) == nullptr) unsupported("its input '{}' must be a constant", name(i));
  return *known(i);
}

std::optional<Dims> Export::ints(std::string_view attribute, size_t input) {
  return node.has_input(input) ? constant(input).to_dims() : find<Dims>(attribute);
}

std::optional<double> Export::number(std::string_view attribute, size_t input) {
  return node.has_input(input) ? constant(input).item<double>() : find<double>(attribute);
}

Entry Export::add(std::string_view op, Entries inputs, const std::vector<Setting>& settings) {
  return whole.add(whole.namer.fresh(fmt::format("{}/{}", node.label(), op)), op, std::move(inputs), settings);
}

Entry Export::cast(Entry x, DType from, DType to) {
  if (to == DType::Bool && from != DType::Bool) x = with_scalar("_not_equal_scalar", x, 0);
  return held_as(from) == held_as(to) ? x : add("Cast", {x}, {{"dtype", held_as(to)}});
}

Entry Export::slice(Entry x, int64_t axis, int64_t begin, std::optional<int64_t> end) {
  return add("slice_axis", {x},
             {{"axis", axis}, {"begin", begin}, end ? Setting("end", *end) : Setting("end", "None")});
}

Entry Export::concat(const Entries& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : add("Concat", parts, {{"dim", axis}, {"num_args", std::ssize(parts)}});
}

Entry Export::squeeze(Entry x, int64_t rank, const Dims& axes) {
  if (axes.empty()) return x;
  return axes.rank() == rank ? reshape(x, {}) : add("squeeze", {x}, {{"axis", axes}});
}

Entry Export::unsqueeze(Entry x, int64_t rank, Dims axes) {
  if (rank == 0) return axes.size() <= 1 ? x : reshape(x, Dims(axes.size(), 1));
  std::sort(axes.begin(), axes.end());
  for (const int64_t axis : axes) x = add("expand_dims", {x}, {{"axis", axis}});
  return x;
}

Entry Export::padded(const Dims& begin, const Dims& end, std::string_view mode, double value) {
  const auto cropped = [&](Entry x) {
    for (int64_t axis = 0; axis < rank(); ++axis) {
      if (begin[axis] >= 0 && end[axis] >= 0) continue;
      x = slice(x, axis, std::max<int64_t>(-begin[axis], 0), end[axis] < 0 ? std::optional(end[axis]) : std::nullopt);
    }
    return x;
  };
  Dims widths;
  for (int64_t axis = 0; axis < rank(); ++axis) {
    const int64_t front = begin[axis], back = end[axis], size = dims()[axis], widest = std::max(front, back);
    if (std::min(front, back) < -INT32_MAX || widest > INT32_MAX) unsupported("its pads are too large");
    widths.append({std::max<int64_t>(front, 0), std::max<int64_t>(back, 0)});
    if (size < 0) continue;
    const int64_t left = size + std::min<int64_t>(front, 0) + std::min<int64_t>(back, 0);
    if ((mode == "constant" ? checked_add(size, front + back) : left) < 1) {
      unsupported("its pads leave nothing of axis {}, and MXNet has no empty tensors", axis);
    }
    if ((mode == "reflect" && widest >= left) || (mode == "wrap" && widest > left)) {
      unsupported("a pad of {} is too wide to {} a size of {}", widest, mode, left);
    }
  }
  // A crop may reach into the constant at the other end. The other modes take their values from what a crop leaves.
  if (mode == "constant") return cropped(with_margins(in(), widths, mode, value));
  return with_margins(cropped(in()), widths, mode, value);
}

Entry Export::with_margins(Entry x, const Dims& widths, std::string_view mode, double value) {
  if (widths == Dims(widths.size(), 0)) return x;
  if ((rank() == 4 || rank() == 5) && widths.slice(0, 4) == Dims(4, 0) && is_float(dtype()) && mode != "wrap") {
    return add("Pad", {x}, {{"mode", mode}, {"pad_width", widths}, {"constant_value", value}});
  }
  // MXNet's own operator takes only the spatial axes of images and volumes.
  for (int64_t axis = 0; axis < rank(); ++axis) {
    const auto margin = [&](int64_t width, bool front) {
      if (mode == "wrap") return front ? slice(x, axis, -width, {}) : slice(x, axis, 0, width);
      if (mode == "reflect") {
        return add("reverse", {front ? slice(x, axis, 1, width + 1) : slice(x, axis, -width - 1, -1)},
                   {{"axis", axis}});
      }
      Entry edge = front ? slice(x, axis, 0, 1) : slice(x, axis, -1, {});
      if (mode == "constant") edge = with_scalar("_plus_scalar", add("zeros_like", {edge}), value);
      return add("repeat", {edge}, {{"repeats", width}, {"axis", axis}});
    };
    Entries parts{x};
    if (widths[2 * axis] > 0) parts.insert(parts.begin(), margin(widths[2 * axis], true));
    if (widths[2 * axis + 1] > 0) parts.push_back(margin(widths[2 * axis + 1], false));
    x = concat(parts, axis);
  }
  return x;
}

}  // namespace lockstep::conversion::mxnet
