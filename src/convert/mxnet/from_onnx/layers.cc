// Products, norms and RNNs.

#include "convert/mxnet/from_onnx/export.h"
#include "convert/mxnet/gates.h"

namespace lockstep::conversion::mxnet {
namespace {

// A stored matrix is transposed here, once.
Entry matrix(Export& c, size_t input, bool transposed) {
  if (!transposed) return c.in(input);
  const int64_t last = c.rank(input) - 1;
  if (c.known(input) == nullptr || last > 1)
    return c.add("SwapAxis", {c.in(input)}, {{"dim1", last - 1}, {"dim2", last}});
  const std::string key = c.name(input) + '\0' + 'T';
  if (!c.whole.entries.contains(key)) {
    const Node transpose{.op_type = "Transpose", .inputs = {c.name(input)}, .outputs = {c.name(input) + "/T"}};
    c.whole.entries[key] = c.whole.add_weight(c.name(input), c.facts.evaluate(transpose)[0]);
  }
  return c.whole.entries[key];
}

void require_floats(Export& c) {
  if (!is_float(c.dtype())) unsupported("MXNet multiplies only matrices of floats, not of {}", c.dtype());
}

Entries gemm(Export& c) {
  require_floats(c);
  c.ignore({"broadcast"});
  // From opset 29 on, A may be a batch of matrices.
  if (c.rank(1) != 2 || c.rank() < 2 || (c.rank() > 2 && c.facts.opset() < 29)) unsupported("A and B must be matrices");
  const bool by_rows = c.get<bool>("transB", false);
  const double alpha = c.get<double>("alpha", 1), beta = c.get<double>("beta", 1);
  const int64_t units = c.dims(1)[by_rows ? 0 : 1];
  const bool adds = c.node.has_input(2) && beta != 0;
  const bool biased = adds && units > 0 && alpha == 1 && beta == 1 && c.dims(2) == Dims{units};
  Entries inputs{matrix(c, 0, c.get<bool>("transA", false)), matrix(c, 1, !by_rows)};
  if (biased) inputs.push_back(c.in(2));
  const Entry y = c.scaled(
      units > 0 ? c.add("FullyConnected", inputs, {{"num_hidden", units}, {"no_bias", !biased}, {"flatten", false}})
                : c.add("dot", inputs, {{"transpose_b", true}}),
      alpha);
  return {adds && !biased ? c.add("broadcast_add", {y, c.scaled(c.in(2), beta)}) : y};
}

Entries matmul(Export& c) {
  require_floats(c);
  Dims shapes[] = {c.dims(0), c.dims(1)};
  if (shapes[0].empty() || shapes[1].empty()) fail("a scalar is no matrix");
  if (shapes[1].rank() == 2 && shapes[0].rank() > 1 && c.known(1) != nullptr) {
    return {c.add("FullyConnected", {c.in(), matrix(c, 1, true)},
                  {{"num_hidden", shapes[1][1]}, {"no_bias", true}, {"flatten", false}})};
  }
  if (shapes[0].rank() <= 2 && shapes[0].rank() == shapes[1].rank()) return {c.add("dot", {c.in(0), c.in(1)})};

  // batch_dot wants the same batch on both sides.
  const int64_t rank = std::max<int64_t>({c.rank(0), c.rank(1), 3});
  Entries inputs = {c.in(0), c.in(1)};
  Dims added = axes_from(0, rank - std::max({c.rank(0), c.rank(1), int64_t{2}}));
  if (c.rank(0) == 1) added.push_back(rank - 2);
  if (c.rank(1) == 1) {
    added.push_back(rank - 1);
    inputs[1] = c.unsqueeze(inputs[1], 1, {1});
    shapes[1].push_back(1);
  }
  for (const size_t i : {0, 1}) {
    inputs[i] = c.unsqueeze(inputs[i], shapes[i].rank(), axes_from(0, rank - shapes[i].rank()));
    while (shapes[i].rank() < rank) shapes[i].insert(0, 1);
  }
  for (const size_t i : {0, 1}) {
    Dims axes;
    for (int64_t axis = 0; axis < rank - 2; ++axis) {
      if (shapes[i][axis] == 1 && shapes[1 - i][axis] != 1) axes.push_back(axis);
    }
    if (axes.empty()) continue;
    inputs[i] = c.add("broadcast_like", {inputs[i], inputs[1 - i]}, {{"lhs_axes", axes}, {"rhs_axes", axes}});
  }
  return {c.squeeze(c.add("batch_dot", inputs), rank, added)};
}

// An input with an entry for each channel, shaped to broadcast against the first.
Entry per_channel(Export& c, Entry x) { return c.unsqueeze(x, 1, axes_from(1, c.rank() - 1)); }

Entries batch_norm(Export& c) {
  c.ignore({"momentum", "is_test"});
  c.only("training_mode", false);
  c.only("spatial", true);
  const double epsilon = c.get<double>("epsilon", 1e-5F);
  // MXNet keeps the statistics of a float16 model in float32, and only in stored arrays.
  const DType dtype = c.dtype() == DType::Float16 ? DType::Float32 : c.dtype();
  if (c.rank() > 1 && c.known(1) != nullptr && c.known(2) != nullptr && c.known(3) != nullptr &&
      c.known(4) != nullptr) {
    Entries inputs{c.in()};
    for (size_t i = 1; i < 5; ++i) {
      inputs.push_back(c.whole.add_weight(c.name(i), c.constant(i).cast(dtype), i < 3 ? "arg" : "aux"));
    }
    return {c.add("BatchNorm", inputs, {{"eps", epsilon}, {"fix_gamma", false}, {"use_global_stats", true}})};
  }
  const auto along = [&](size_t i) { return per_channel(c, c.cast(c.in(i), c.dtype(i), c.dtype())); };
  const Entry deviation = c.add("sqrt", {c.with_scalar("_plus_scalar", along(4), epsilon)});
  const Entry standard = c.add("broadcast_div", {c.add("broadcast_sub", {c.in(), along(3)}), deviation});
  return {c.add("broadcast_add", {c.add("broadcast_mul", {standard, along(1)}), along(2)})};
}

// Multiplies by the second input and adds the third.
Entry scaled_by_channel(Export& c, Entry x) {
  return c.add("broadcast_add", {c.add("broadcast_mul", {x, per_channel(c, c.in(1))}), per_channel(c, c.in(2))});
}

// Divides by the root of the mean square.
Entry normalized(Export& c, Entry x, const Dims& axes, bool centre) {
  c.ignore({"stash_type"});
  const auto mean = [&](Entry of) { return c.add("mean", {of}, {{"axis", axes}, {"keepdims", true}}); };
  if (centre) x = c.add("broadcast_sub", {x, mean(x)});
  const Entry square = c.with_scalar("_plus_scalar", mean(c.add("square", {x})), c.get<double>("epsilon", 1e-5F));
  return c.add("broadcast_div", {x, c.add("sqrt", {square})});
}

Entries instance_norm(Export& c) {
  if (c.dtype() == DType::Float32) {
    return {c.add("InstanceNorm", c.all_inputs(), {{"eps", c.get<double>("epsilon", 1e-5F)}})};
  }
  return {scaled_by_channel(c, normalized(c, c.in(), axes_from(2, c.rank()), true))};
}

Entries layer_norm(Export& c) {
  const int64_t axis = c.axis(-1);
  const bool centre = c.variant == "centred", biased = c.node.has_input(2);
  const Dims row = c.dims().slice(axis);
  if (centre && biased && row.rank() == 1 && c.dims(1) == row && c.dims(2) == row) {
    c.ignore({"stash_type"});
    return {c.add("LayerNorm", c.all_inputs(), {{"axis", -1}, {"eps", c.get<double>("epsilon", 1e-5F)}})};
  }
  const Entry y = c.add("broadcast_mul", {normalized(c, c.in(), axes_from(axis, c.rank()), centre), c.in(1)});
  return {biased ? c.add("broadcast_add", {y, c.in(2)}) : y};
}

Entries group_norm(Export& c) {
  if (c.facts.opset() < 21) unsupported("it is converted only from opset 21 on");
  const Entry grouped = c.reshape(c.in(), {0, c.get<int64_t>("num_groups"), -1});
  return {scaled_by_channel(c, c.add("reshape_like", {normalized(c, grouped, {2}, true), c.in()}))};
}

Entries lp_norm(Export& c) {
  const auto order = c.get<int64_t>("p", 2);
  if (order != 1 && order != 2) c.refuse("p");
  const Entry norm = c.add("norm", {c.in()}, {{"ord", order}, {"axis", c.axis(-1)}, {"keepdims", true}});
  // A row of zeros stays one.
  return {c.add("broadcast_div", {c.in(), c.add("elemwise_add", {norm, c.with_scalar("_equal_scalar", norm, 0)})})};
}

Entries lrn(Export& c) {
  const auto size = c.get<int64_t>("size");
  if (size % 2 == 0) c.refuse("size");
  if (c.rank() != 4 || c.dtype() != DType::Float32) unsupported("MXNet's LRN takes only images of float32");
  return {c.add("LRN", {c.in()},
                {{"nsize", size},
                 {"alpha", c.get<double>("alpha", 1e-4F)},
                 {"beta", c.get<double>("beta", 0.75)},
                 {"knorm", c.get<double>("bias", 1)}})};
}

// Before opset 13, it spanned every axis from `axis` on.
Entries softmax(Export& c) {
  const bool spans = c.facts.opset() < 13;
  const int64_t axis = c.axis(spans ? 1 : -1);
  if (!spans || axis == c.rank() - 1) return {c.add(c.variant, {c.in()}, {{"axis", axis}})};
  Dims rows(axis, 0);
  rows.push_back(-1);
  return {c.add("reshape_like", {c.add(c.variant, {c.reshape(c.in(), rows)}, {{"axis", axis}}), c.in()})};
}

Entries dropout(Export& c) {
  c.ignore({"ratio", "seed", "is_test"});
  if (c.node.has_input(2) && c.constant(2).item<bool>()) unsupported("it is in training mode");
  return {c.in()};
}

// All the matrices and then all the biases, with the gates in MXNet's order.
Entry flat_weights(Export& c, int64_t directions, int64_t hidden) {
  const Dims gates = gate_positions(c.node.op_type);
  const int64_t rows = checked_mul(gates.rank(), hidden), features = c.dims(1).back();
  const Dims shapes[] = {{directions, rows, features}, {directions, rows, hidden}, {directions, checked_mul(rows, 2)}};
  for (size_t i = 1; i < 4; ++i) {
    if ((i < 3 || c.node.has_input(i)) && c.constant(i).shape() != shapes[i - 1]) {
      fail("'{}' must have the shape {}", c.name(i), shapes[i - 1]);
    }
  }
  Tensor flat = Tensor::zeros(c.dtype(), {directions * rows * (features + hidden + 2)});
  int64_t at = 0;
  const auto append = [&](size_t input, int64_t block, int64_t width) {
    const Tensor from = c.constant(input).cast(c.dtype());
    for (const int64_t gate : gates) {
      copy_elements(from, (block * rows + gate * hidden) * width, flat, at, hidden * width);
      at += hidden * width;
    }
  };
  for (int64_t direction = 0; direction < directions; ++direction) {
    append(1, direction, features);
    append(2, direction, hidden);
  }
  for (int64_t block = 0; c.node.has_input(3) && block < 2 * directions; ++block) append(3, block, 1);
  return c.whole.add_weight(c.node.label() + "_parameters", flat);
}

std::string_view rnn_mode(Export& c, int64_t directions) {
  const std::string& op = c.node.op_type;
  const auto each = [&](const Names& functions) {
    Names all = functions;
    if (directions == 2) all.insert(all.end(), functions.begin(), functions.end());
    return all;
  };
  if (op == "RNN" && c.get<Names>("activations", {}) == each({"Relu"})) return "rnn_relu";
  c.only("activations", each(op == "LSTM"  ? Names{"Sigmoid", "Tanh", "Tanh"}
                             : op == "GRU" ? Names{"Sigmoid", "Tanh"}
                                           : Names{"Tanh"}));
  c.only("input_forget", false);
  if (op == "GRU" && !c.get<bool>("linear_before_reset", false)) c.refuse("linear_before_reset");
  return op == "LSTM" ? "lstm" : op == "GRU" ? "gru" : "rnn_tanh";
}

Entries rnn(Export& c) {
  c.ignore({"output_sequence"});
  const size_t direction = c.choice("direction", {"forward", "reverse", "bidirectional"});
  if (c.rank(0) != 3 || c.rank(1) != 3 || c.rank(2) != 3) fail("X, W and R must have three axes");
  const int64_t directions = direction == 2 ? 2 : 1, hidden = c.get<int64_t>("hidden_size", c.dims(2).back());
  const bool batch_first = c.get<bool>("layout", false);
  if (c.node.has_input(7)) unsupported("MXNet's LSTM has no peepholes");
  if (c.node.has_input(4) && c.constant(4).to_dims() != Dims(c.constant(4).size(), c.dims()[batch_first ? 1 : 0])) {
    unsupported("on the CPU, MXNet's RNN takes no sequence lengths");
  }
  const auto swapped = [&](Entry x) { return batch_first ? c.add("SwapAxis", {x}, {{"dim1", 0}, {"dim2", 1}}) : x; };
  const auto in_order = [&](Entry x) { return direction == 1 ? c.add("reverse", {x}, {{"axis", 0}}) : x; };
  Entries inputs{in_order(swapped(c.in())), flat_weights(c, directions, hidden)};
  const size_t states = c.node.op_type == "LSTM" ? 2 : 1;
  for (size_t i = 5; i < 5 + states; ++i) {
    inputs.push_back(c.node.has_input(i)
                         ? swapped(c.in(i))
                         : c.add("_zeros", {}, {{"shape", Dims{directions, 0, hidden}}, {"dtype", c.dtype()}}));
  }
  const Entry y = c.add("RNN", inputs,
                        {{"mode", rnn_mode(c, directions)},
                         {"state_size", hidden},
                         {"num_layers", 1},
                         {"bidirectional", directions == 2},
                         {"state_outputs", true}});
  const Entry split = c.reshape(in_order(y), {0, 0, directions, hidden});
  Entries outputs{c.add("transpose", {split}, {{"axes", batch_first ? Dims{1, 0, 2, 3} : Dims{0, 2, 1, 3}}})};
  for (size_t i = 1; i <= states; ++i) outputs.push_back(swapped({y.node, i}));
  return outputs;
}

constexpr auto kHalves = ExportMapping::kHalves;

constexpr ExportMapping kLayersExports[] = {
    {"Gemm", gemm, "", 0, kHalves},
    {"MatMul", matmul, "", 0, kHalves},
    {"BatchNormalization", batch_norm},
    {"InstanceNormalization", instance_norm, "", 0, kHalves},
    {"LayerNormalization", layer_norm, "centred", 0, kHalves},
    {"RMSNormalization", layer_norm, "", 0, kHalves},
    {"GroupNormalization", group_norm, "", 0, kHalves},
    {"LpNormalization", lp_norm, "", 0, kHalves},
    {"LRN", lrn, "", 0, kHalves},
    {"Softmax", softmax, "softmax"},
    {"LogSoftmax", softmax, "log_softmax"},
    {"Dropout", dropout, "", ExportMapping::kAfterFirst},
    {"RNN LSTM GRU", rnn, "", 0b11110, kHalves},
};

}  // namespace

std::span<const ExportMapping> layer_exports() { return kLayersExports; }

}  // namespace lockstep::conversion::mxnet
