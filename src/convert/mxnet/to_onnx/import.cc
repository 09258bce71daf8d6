#include "convert/mxnet/to_onnx/import.h"

#include <map>

#include "convert/mxnet/tables.h"
#include "convert/unsupported.h"

namespace lockstep::conversion::mxnet {
namespace {

const ImportMapping* mapping_of(const SymbolNode& source) {
  static const auto table =
      by_operator<ImportMapping>({layer_imports(), window_imports(), math_imports(), shape_imports(), index_imports(),
                                  sequence_imports(), detector_imports()});
  const auto found = table.find(source.node.op_type);
  return found != table.end() ? found->second : nullptr;
}

std::span<const Entry> inputs_without_labels(const SymbolNode& source) {
  const ImportMapping* mapping = mapping_of(source);
  const bool labelled = mapping != nullptr && mapping->rest == ImportMapping::kLabels && !source.inputs.empty();
  return std::span(source.inputs).first(labelled ? 1 : source.inputs.size());
}

// As MXNet's list_outputs() has it.
std::string output_name(const Node& node, size_t output, size_t count) {
  if (count == 1 && node.has(kOutputName)) return node.attr<std::string>(kOutputName);
  const std::string& op = node.op_type;
  if (op == "RNN") return node.name + (output == 0 ? "_output" : output == 1 ? "_state_output" : "_statecell_output");
  if (op == "_npi_concatenate" || op == "_npi_matmul") return node.name + "_out";
  if (op.ends_with("Proposal")) return node.name + (output == 0 ? "_output" : "_score");
  const bool has_hidden_output = op == "sort" || op == "_contrib_box_nms";
  return node.name + "_output" + (count > 1 || has_hidden_output ? std::to_string(output) : "");
}

struct Source {
  Symbol symbol;
  std::unordered_map<std::string, Tensor> weights;
  std::vector<std::vector<Tensor>> memos;
};

// Builds the model once.
class Translation {
 public:
  Translation(Source& checkpoint, Builder& builder, const std::vector<ValueInfo>& stated)
      : checkpoint_(checkpoint), nodes_(checkpoint.symbol.nodes), b_(builder), values_(nodes_.size()) {
    for (const ValueInfo& input : stated) stated_[input.name] = input.type;
  }

  void run() {
    const std::vector<Entry> heads = heads_without_losses();
    const std::vector<bool> needed = needed_by(heads);
    UnsupportedOperators missing;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const SymbolNode& source = nodes_[i];
      b_.reserve(source.node.name);
      if (!needed[i] || source.is_variable()) continue;
      const ImportMapping* mapping = mapping_of(source);
      if (mapping == nullptr) missing.add(source.node);
      if (mapping == nullptr || mapping->rest != ImportMapping::kWeights) continue;
      // An RNN's states follow its weights.
      const size_t last = std::min(source.inputs.size(), source.node.op_type == "RNN" ? size_t{2} : SIZE_MAX);
      for (size_t k = 1; k < last; ++k) read_as_weight_.insert(source.inputs[k].node);
    }
    missing.finish("ONNX");
    check_stated_names();
    check_weights(needed);

    b_.set_graph_name("mxnet");
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (!needed[i]) continue;
      b_.set_stem(nodes_[i].node.name);
      values_[i] = nodes_[i].is_variable() ? Names{variable(nodes_[i].node)} : translate(i);
    }
    for (const Entry& head : heads) {
      const Node& node = nodes_[head.node].node;
      std::string result = value(head);
      if (node.has(kScalarOutput)) result = b_.reshape(result, {});
      const size_t count = values_[head.node].size();
      b_.output(result, nodes_[head.node].is_variable() ? node.name : output_name(node, head.output, count));
    }
  }

 private:
  bool is_given(const Node& variable) const {
    return stated_.contains(variable.name) || checkpoint_.weights.contains(variable.name);
  }

  // A loss, or a label that is passed through for a metric, needs a variable of which nothing is known.
  std::vector<Entry> heads_without_losses() const {
    std::vector<bool> lacking(nodes_.size());
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const Node& node = nodes_[i].node;
      lacking[i] = nodes_[i].is_variable() && !is_given(node) &&
                   (!node.has("__shape__") || node.name.find("label") != std::string::npos);
      for (const Entry& input : inputs_without_labels(nodes_[i])) lacking[i] = lacking[i] || lacking[input.node];
    }
    std::vector<Entry> heads = checkpoint_.symbol.heads;
    std::erase_if(heads, [&](const Entry& head) {
      const std::string& op = nodes_[head.node].node.op_type;
      return lacking[head.node] && (op == "MakeLoss" || op == "make_loss" || op == "BlockGrad");
    });
    return heads.empty() ? checkpoint_.symbol.heads : heads;
  }

  std::vector<bool> needed_by(const std::vector<Entry>& heads) const {
    std::vector<bool> needed(nodes_.size());
    for (const Entry& head : heads) needed[head.node] = true;
    for (size_t i = nodes_.size(); i-- > 0;) {
      if (!needed[i]) continue;
      for (const Entry& input : inputs_without_labels(nodes_[i])) needed[input.node] = true;
    }
    return needed;
  }

  void check_stated_names() const {
    constexpr size_t kListed = 8;
    std::map<std::string, Type> unknown = stated_;
    std::string candidates;
    size_t count = 0;
    for (const SymbolNode& source : nodes_) {
      if (!source.is_variable()) continue;
      unknown.erase(source.node.name);
      if (checkpoint_.weights.contains(source.node.name) || ++count > kListed) continue;
      candidates += fmt::format("{}'{}'", candidates.empty() ? "" : ", ", source.node.name);
    }
    if (unknown.empty()) return;
    fail("the symbol has no input '{}'; its variables without a value are {}{}", unknown.begin()->first,
         count == 0 ? "none" : candidates, count > kListed ? " and more" : "");
  }

  // A weight that has no value must not pass for an input, though its shape may well be recorded.
  void check_weights(const std::vector<bool>& needed) const {
    Names absent;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const Node& node = nodes_[i].node;
      if (!needed[i] || !nodes_[i].is_variable() || is_given(node)) continue;
      if (read_as_weight_.contains(i) || node.has("__wd_mult__") || node.has("__init__")) absent.push_back(node.name);
    }
    if (absent.empty()) return;
    const std::string more = absent.size() > 1 ? fmt::format(" and {} more", absent.size() - 1) : "";
    if (checkpoint_.weights.empty())
      fail("the weight '{}'{} must come from a .params file: pass it too", absent[0], more);
    fail(
        "the parameters do not match the symbol: they lack the weight '{}'{}. They must be those that "
        "save_checkpoint() or export() wrote with it",
        absent[0], more);
  }

  std::string variable(const Node& node) {
    const auto [known, is_new] = variables_.try_emplace(node.name);
    if (!is_new) return known->second;
    const auto weight = checkpoint_.weights.find(node.name);
    if (weight == checkpoint_.weights.end() || stated_.contains(node.name)) {
      known->second = b_.input(node.name, input_type(node));
      if (b_.rank(node.name) == 0 && !checkpoint_.symbol.numpy_shapes) known->second = b_.unsqueeze(node.name, {0});
    } else {
      known->second = b_.constant(weight->second);
      b_.name_value(known->second, node.name);
    }
    return known->second;
  }

  Type input_type(const Node& node) const {
    Type type = stated_.contains(node.name) ? stated_.at(node.name) : Type::tensor(DType::Undefined);
    try {
      Settings hints(node);
      if (type.dtype == DType::Undefined) {
        type.dtype = node.attr<std::string>("__dtype__", "-1") == "-1" ? DType::Float32
                                                                       : hints.dtype("__dtype__", DType::Float32);
      }
      Dims shape = type.shape ? Dims() : hints.tuple("__shape__");
      for (int64_t& size : shape) size = size > 0 ? size : -1;
      if (!shape.empty()) type = Type::tensor(type.dtype, shape);
    } catch (...) {
      rethrow_with_context(fmt::format("the variable '{}'", node.name));
    }
    if (type.shape) return type;
    fail(
        "the input '{0}' needs a shape, since the symbol records none.\n"
        "Pass --shape {0}=1x3x224x224 or --inputs FILE.npz.\n"
        "If it is a weight, the .params file is missing or that of another model.",
        node.name);
  }

  const std::string& value(const Entry& entry) const {
    const Names& outputs = values_[entry.node];
    if (entry.output >= outputs.size()) {
      unsupported("output {} of {} is read, but it has only {} at inference", entry.output,
                  describe(nodes_[entry.node].node), outputs.size());
    }
    return outputs[entry.output];
  }

  Names translate(size_t index) {
    const SymbolNode& source = nodes_[index];
    const ImportMapping& mapping = *mapping_of(source);
    try {
      if (source.inputs.size() > mapping.most_inputs) {
        fail("it has {} inputs, but takes at most {}", source.inputs.size(), mapping.most_inputs);
      }
      Import call{b_, checkpoint_.symbol,    source,          values_,
                  {}, Settings(source.node), mapping.variant, checkpoint_.memos[index]};
      for (const Entry& input : inputs_without_labels(source)) call.inputs.push_back(value(input));
      if (mapping.most_inputs == ImportMapping::kAny) call.settings.ignore({"num_args"});
      Names outputs = mapping.map(call).values;
      call.settings.finish();
      for (size_t i = 0; i < outputs.size(); ++i) {
        const Type& type = b_.type(outputs[i]);
        if (type.shape && type.shape->empty() && !checkpoint_.symbol.numpy_shapes && !call.is_numpy()) {
          outputs[i] = b_.unsqueeze(outputs[i], {0});
        }
        b_.name_value(outputs[i], output_name(source.node, i, outputs.size()));
      }
      b_.name_node(outputs.at(0), source.node.name);
      return outputs;
    } catch (...) {
      rethrow_with_context(describe(source.node));
    }
  }

  Source& checkpoint_;
  const std::vector<SymbolNode>& nodes_;
  Builder& b_;
  std::map<std::string, Type> stated_;
  std::unordered_set<size_t> read_as_weight_;
  std::unordered_map<std::string, std::string> variables_;
  std::vector<Names> values_;
};

}  // namespace

Importer importer(Checkpoint files) {
  auto& [symbol, parameters] = files;
  const auto checkpoint = std::make_shared<Source>();
  checkpoint->memos.resize(symbol.nodes.size());
  checkpoint->symbol = std::move(symbol);
  for (auto& [name, tensor] : parameters) {
    const bool prefixed = name.starts_with("arg:") || name.starts_with("aux:");
    checkpoint->weights[name.substr(prefixed ? 4 : 0)] = std::move(tensor);
  }
  return [checkpoint](Builder& builder, const std::vector<ValueInfo>& inputs) {
    Translation(*checkpoint, builder, inputs).run();
  };
}

const std::string& Import::in(size_t i) const {
  if (i >= inputs.size()) fail("it has {} inputs, but needs at least {}", inputs.size(), i + 1);
  return inputs[i];
}

bool Import::is_numpy() const { return source.node.op_type.starts_with("_np"); }

int64_t Import::axis(std::string_view name, std::optional<int64_t> fallback) {
  return normalize_axis(settings.integer(name, fallback), rank());
}

const std::string& Import::shaped(size_t i, const Dims& shape) const {
  const Dims actual = b.dims(in(i));
  const auto fits = [](int64_t x, int64_t y) { return x < 0 || y < 0 || x == y; };
  if (!std::equal(actual.begin(), actual.end(), shape.begin(), shape.end(), fits)) {
    fail("'{}' has the shape {}, which does not match the {} that is needed with an input of {}",
         symbol.nodes[source.inputs[i].node].node.name, actual, shape, describe(b.type(in())));
  }
  return in(i);
}

std::string Import::op(std::string_view type, const std::string& x) const { return b.add(std::string(type), {x}); }

std::string Import::op(std::string_view type, const std::string& x, const std::string& y) const {
  return b.add(std::string(type), {x, y});
}

std::string Import::op(std::string_view type, const std::string& x, double y) const {
  return op(type, x, b.scalar(y, b.dtype(x)));
}

std::string Import::with_axis_at(const std::string& x, int64_t axis, int64_t position,
                                 FunctionRef<std::string(const std::string&)> apply) const {
  const auto moved = [&](const std::string& value, int64_t from, int64_t to) {
    Dims order = axes_from(0, b.rank(value));
    from = normalize_axis(from, order.rank());
    to = normalize_axis(to, order.rank());
    order.erase(from);
    order.insert(to, from);
    return b.transpose(value, order);
  };
  return moved(apply(moved(x, axis, position)), position, axis);
}

std::string Import::positions(const std::string& x, int64_t axis) const {
  const std::string range = b.range(b.squeeze(b.sizes(x, axis, axis + 1), {0}));
  return b.unsqueeze(range, axes_from(1, b.rank(x) - axis));
}

}  // namespace lockstep::conversion::mxnet
