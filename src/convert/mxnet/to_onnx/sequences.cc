// The fused RNN, and operators on batches of sequences.

#include <cmath>

#include "convert/mxnet/gates.h"
#include "convert/mxnet/to_onnx/import.h"

namespace lockstep::conversion::mxnet {
namespace {

// An RNN's one vector of weights, read from front to back. Gluon stores its pieces, and joins them in the graph.
class FlatWeights {
 public:
  explicit FlatWeights(const Import& c) {
    if (c.b.rank(c.in(1)) != 1) fail("its parameters are {}, not a vector", describe(c.b.type(c.in(1))));
    const SymbolNode& source = c.symbol.nodes[c.source.inputs[1].node];
    const std::string& op = source.node.op_type;
    for (Entry entry : op == "_rnn_param_concat" || op == "Concat" ? source.inputs : std::vector{c.source.inputs[1]}) {
      const SymbolNode& maker = c.symbol.nodes[entry.node];
      if (maker.node.op_type.ends_with("eshape")) entry = maker.inputs[0];
      const Tensor* piece = c.b.known(c.values[entry.node][entry.output]);
      if (piece == nullptr) unsupported("its weights are computed or fed, but must be stored");
      if (piece->dtype() != c.dtype()) fail("its weights are of {}, but its input of {}", piece->dtype(), c.dtype());
      pieces_.push_back(*piece);
      size_ += piece->size();
    }
  }

  int64_t size() const { return size_; }

  void read(Tensor& to, int64_t at, int64_t count) {
    while (count > 0) {
      const Tensor& piece = pieces_.at(piece_);
      const int64_t part = std::min(count, piece.size() - offset_);
      if (part > 0) copy_elements(piece, offset_, to, at, part);
      at += part;
      count -= part;
      offset_ += part;
      if (offset_ == piece.size()) {
        ++piece_;
        offset_ = 0;
      }
    }
  }

 private:
  std::vector<Tensor> pieces_;
  int64_t size_ = 0, offset_ = 0;
  size_t piece_ = 0;
};

struct Stack {
  Dims gates;
  int64_t layers, directions, hidden, features;

  int64_t rows() const { return gates.rank() * hidden; }
  int64_t inputs_of(int64_t layer) const { return layer == 0 ? features : directions * hidden; }
  int64_t parameter_count() const {
    const int64_t inputs = checked_add(features, checked_mul(layers - 1, inputs_of(1)));
    return checked_mul(directions * rows(), checked_add(inputs, layers * (hidden + 2)));
  }
};

// W, R and B for each layer. MXNet has all the matrices first, and then all the biases.
std::vector<Tensor> unpack(FlatWeights& flat, const Stack& stack, DType dtype) {
  std::vector<Tensor> tensors;
  const auto read_gates = [&](Tensor& to, int64_t block, int64_t width) {
    for (const int64_t gate : stack.gates) {
      flat.read(to, (block * stack.rows() + gate * stack.hidden) * width, stack.hidden * width);
    }
  };
  for (int64_t layer = 0; layer < stack.layers; ++layer) {
    Tensor w(dtype, {stack.directions, stack.rows(), stack.inputs_of(layer)});
    Tensor r(dtype, {stack.directions, stack.rows(), stack.hidden});
    for (int64_t direction = 0; direction < stack.directions; ++direction) {
      read_gates(w, direction, w.dim(2));
      read_gates(r, direction, stack.hidden);
    }
    tensors.insert(tensors.end(), {w, r, Tensor(dtype, {stack.directions, 2 * stack.rows()})});
  }
  for (int64_t layer = 0; layer < stack.layers; ++layer) {
    for (int64_t block = 0; block < 2 * stack.directions; ++block) read_gates(tensors[3 * layer + 2], block, 1);
  }
  return tensors;
}

// The first state of all layers, or nothing where that is zeros. A batch of one is broadcast.
std::string first_state(Import& c, size_t input, const Stack& stack) {
  const int64_t count = stack.layers * stack.directions, batch = c.b.dim(c.in(), 1);
  const std::string& state = c.shaped(input, {count, -1, stack.hidden});
  if (c.symbol.nodes[c.source.inputs[input].node].node.op_type.ends_with("_zeros")) return "";
  if (c.b.dim(state, 1) != 1 || batch == 1) return c.shaped(input, {count, batch, stack.hidden});
  const Names sizes{c.b.ints({count}), c.b.sizes(c.in(), 1, 2), c.b.ints({stack.hidden})};
  const std::string all = c.op("Expand", state, c.b.add("Concat", sizes, {{"axis", 0}}));
  c.b.declare(all, Type::tensor(c.dtype(), {count, batch, stack.hidden}));
  return all;
}

Outputs rnn(Import& c) {
  c.settings.ignore({"p", "lstm_state_clip_nan"});
  for (const char* name : {"projection_size", "lstm_state_clip_min", "lstm_state_clip_max"}) {
    if (c.settings.has(name)) c.settings.refuse(name);
  }
  if (!c.settings.has("mode")) fail("the attribute 'mode' is missing");
  const auto mode = c.settings.choice("mode", {"lstm", "gru", "rnn_tanh", "rnn_relu"});
  const std::string op = mode == "lstm" ? "LSTM" : mode == "gru" ? "GRU" : "RNN";
  const Stack stack{gate_positions(op), c.settings.integer("num_layers"), c.settings.flag("bidirectional") ? 2 : 1,
                    c.settings.integer("state_size"), c.b.dim(c.shaped(0, {-1, -1, -1}), 2)};
  if (stack.layers < 1 || stack.hidden < 1) fail("num_layers and state_size must be positive");
  if (stack.features < 0) unsupported("it needs the number of features of {}", describe(c.b.type(c.in())));
  FlatWeights flat(c);
  if (flat.size() != stack.parameter_count()) {
    fail("it has {} parameters, which does not match the {} that are needed with an input of {}", flat.size(),
         stack.parameter_count(), describe(c.b.type(c.in())));
  }
  if (c.memo.empty()) c.memo = unpack(flat, stack, c.dtype());

  std::vector<Attribute> attributes{{"hidden_size", stack.hidden}};
  if (stack.directions == 2) attributes.emplace_back("direction", std::string("bidirectional"));
  if (mode == "gru") attributes.emplace_back("linear_before_reset", 1);
  if (mode == "rnn_relu") attributes.emplace_back("activations", Names(stack.directions, "Relu"));
  Names states{first_state(c, 2, stack)};
  if (mode == "lstm") states.push_back(first_state(c, 3, stack));
  const std::string lengths =
      c.settings.flag("use_sequence_length") ? c.b.cast(c.in(2 + states.size()), DType::Int32) : "";

  std::string x = c.in();
  std::vector<Names> last_states(states.size());
  for (int64_t layer = 0; layer < stack.layers; ++layer) {
    Names inputs{x};
    for (int64_t i = 0; i < 3; ++i) {
      inputs.push_back(c.b.constant(c.memo[3 * layer + i]));
      c.b.name_value(inputs.back(), fmt::format("{}_l{}_{}", c.source.node.name, layer, "WRB"[i]));
    }
    inputs.push_back(lengths);
    for (const std::string& state : states) {
      const bool whole = state.empty() || stack.layers == 1;
      inputs.push_back(whole ? state : c.b.slice(state, 0, layer * stack.directions, (layer + 1) * stack.directions));
    }
    while (inputs.back().empty()) inputs.pop_back();
    const Names outputs = c.b.add_many(op, inputs, 1 + states.size(), attributes);
    x = stack.directions == 1 ? c.b.squeeze(outputs[0], {1})
                              : c.b.reshape(c.b.transpose(outputs[0], {0, 2, 1, 3}), {0, 0, 2 * stack.hidden});
    for (size_t i = 0; i < states.size(); ++i) last_states[i].push_back(outputs[i + 1]);
  }
  Names outputs{x};
  if (!c.settings.flag("state_outputs")) return outputs;
  for (const Names& parts : last_states) {
    outputs.push_back(parts.size() == 1 ? parts[0] : c.b.add("Concat", parts, {{"axis", 0}}));
  }
  return outputs;
}

// Time and the batch are the first two axes, in either order.
int64_t time_axis(Import& c) {
  const int64_t axis = c.settings.integer("axis", 0);
  if (axis != 0 && axis != 1) c.settings.refuse("axis");
  if (c.rank() < 2) fail("{} is no batch of sequences", describe(c.b.type(c.in())));
  return axis;
}

std::string lengths(Import& c, int64_t time) {
  return c.b.cast(c.shaped(1, {c.b.dim(c.in(), 1 - time)}), DType::Int64);
}

Outputs sequence_mask(Import& c) {
  const int64_t time = time_axis(c);
  const double value = c.settings.number("value", 0);
  if (!c.settings.flag("use_sequence_length")) return c.in();
  const std::string limits = c.b.unsqueeze(lengths(c, time), axes_from(1, c.rank() - 1 + time));
  return c.b.add("Where", {c.op("Less", c.positions(c.in(), time), limits), c.in(), c.scalar(value)});
}

Outputs sequence_last(Import& c) {
  const int64_t time = time_axis(c);
  if (!c.settings.flag("use_sequence_length")) {
    return c.b.add("Gather", {c.in(), c.b.scalar(-1, DType::Int64)}, {{"axis", time}});
  }
  Dims order = axes_from(0, c.rank());
  if (time == 0) std::swap(order[0], order[1]);
  const std::string last = c.b.unsqueeze(c.op("Sub", lengths(c, time), 1.0), {1});
  return c.b.add("GatherND", {c.b.transpose(c.in(), order), last}, {{"batch_dims", 1}});
}

Outputs sequence_reverse(Import& c) {
  if (time_axis(c) != 0) c.settings.refuse("axis");
  if (c.settings.flag("use_sequence_length")) return c.op("ReverseSequence", c.in(), lengths(c, 0));
  const std::string backwards = c.b.ints({-1});
  const std::string y = c.b.add("Slice", {c.in(), backwards, c.b.ints({INT64_MIN}), c.b.ints({0}), backwards});
  c.b.declare(y, Type(c.b.type(c.in())));
  return y;
}

// The first input is (time, batch, heads * 3 * width), with each head's query, key and value side by side.
Outputs self_attention(Import& c) {
  const int64_t heads = c.settings.integer("heads"), features = c.b.dim(c.shaped(0, {-1, -1, -1}), 2);
  if (heads < 1 || features < 1 || features % (3 * heads) != 0) fail("{} features make no {} heads", features, heads);
  const int64_t width = features / (3 * heads);
  const std::string by_head = c.b.reshape(c.in(), {0, -1, 3 * width});
  const auto part = [&](int64_t i, const Dims& order) {
    return c.b.transpose(c.b.slice(by_head, 2, i * width, (i + 1) * width), order);
  };
  if (c.variant == "scores") {
    const std::string scores = c.b.add("MatMul", {part(0, {1, 0, 2}), part(1, {1, 2, 0})});
    return c.op("Div", scores, std::sqrt(static_cast<double>(width)));
  }
  const std::string mixed = c.op("MatMul", c.in(1), part(2, {1, 0, 2}));
  return c.b.reshape(c.b.transpose(mixed, {1, 0, 2}), {0, -1, heads * width});
}

constexpr ImportMapping kSequencesImports[] = {
    {"RNN _npx_rnn", rnn, 5, "", ImportMapping::kWeights},
    {"SequenceMask _npx_sequence_mask", sequence_mask, 2},
    {"SequenceLast", sequence_last, 2},
    {"SequenceReverse", sequence_reverse, 2},
    {"_contrib_interleaved_matmul_selfatt_qk", self_attention, 1, "scores"},
    {"_contrib_interleaved_matmul_selfatt_valatt", self_attention, 2, "values"},
};

}  // namespace

std::span<const ImportMapping> sequence_imports() { return kSequencesImports; }

}  // namespace lockstep::conversion::mxnet
