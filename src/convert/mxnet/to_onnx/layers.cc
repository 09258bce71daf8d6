// Dense layers, activations, norms and the heads that are used in training.

#include <cmath>

#include "convert/mxnet/to_onnx/import.h"

namespace lockstep::conversion::mxnet {
namespace {

Outputs fully_connected(Import& c) {
  const int64_t units = c.settings.integer("num_hidden");
  const bool biased = !c.settings.flag("no_bias");
  const std::string x = c.settings.flag("flatten", true) ? c.b.flatten(c.in(), 1) : c.in();
  Names inputs{x, c.shaped(1, {units, c.b.dim(x, -1)})};
  if (biased)
    inputs.push_back(c.b.rank(c.in(2)) == 2 ? c.b.reshape(c.shaped(2, {units, 1}), {-1}) : c.shaped(2, {units}));
  if (c.b.rank(x) == 2) return c.b.add("Gemm", inputs, {{"transB", 1}});
  const std::string product = c.op("MatMul", x, c.b.transpose(inputs[1], {1, 0}));
  return biased ? c.op("Add", product, inputs[2]) : product;
}

Outputs activation(Import& c) {
  if (!c.settings.has("act_type")) fail("the attribute 'act_type' is missing");
  const auto type =
      c.settings.choice("act_type", {"relu", "sigmoid", "tanh", "softrelu", "softsign", "log_sigmoid", "mish"});
  if (type == "log_sigmoid") return c.op("Neg", c.op("Softplus", c.op("Neg", c.in())));
  if (type == "mish") return c.op("Mul", c.in(), c.op("Tanh", c.op("Softplus", c.in())));
  if (type == "softrelu") return c.op("Softplus", c.in());
  return c.op(type == "relu" ? "Relu" : type == "sigmoid" ? "Sigmoid" : type == "tanh" ? "Tanh" : "Softsign", c.in());
}

Outputs leaky_relu(Import& c) {
  const auto type = c.settings.choice("act_type", {"leaky", "elu", "prelu", "rrelu", "selu", "gelu"});
  const auto slope = static_cast<float>(c.settings.number("slope", 0.25));
  const double mean = (c.settings.number("lower_bound", 0.125) + c.settings.number("upper_bound", 0.334)) / 2;
  if (type == "selu") return c.op("Selu", c.in());
  if (type == "gelu") {
    if (c.b.opset() >= 20) return c.op("Gelu", c.in());
    const std::string erf = c.op("Erf", c.op("Div", c.in(), std::sqrt(2.0)));
    return c.op("Mul", c.op("Mul", c.in(), c.op("Add", erf, 1.0)), 0.5);
  }
  if (type != "prelu") {
    const float alpha = type == "rrelu" ? static_cast<float>(mean) : slope;
    return c.b.add(type == "elu" ? "Elu" : "LeakyRelu", {c.in()}, {{"alpha", alpha}});
  }
  if (c.b.rank(c.in(1)) != 1 || c.b.dim(c.in(1), 0) == 1 || c.rank() == 1) return c.op("PRelu", c.in(), c.in(1));
  return c.op("PRelu", c.in(), c.b.unsqueeze(c.shaped(1, {c.b.dim(c.in(), 1)}), axes_from(1, c.rank() - 1)));
}

Outputs batch_norm(Import& c) {
  c.settings.ignore({"momentum", "use_global_stats", "ndev", "key", "min_calib_range", "max_calib_range"});
  c.settings.ignore({"output_mean_var"});  // Whoever reads those outputs is refused.
  const int64_t axis = c.axis("axis", 1), channels = c.b.dim(c.in(), axis);
  const auto epsilon = static_cast<float>(c.settings.number("eps", 1e-3));
  Names inputs(5);
  for (size_t i = 1; i < inputs.size(); ++i) inputs[i] = c.shaped(i, {channels});
  // The statistics of a float16 model are float32, and ONNX at first had one type for all.
  const DType dtype = c.b.dtype(inputs[1]);
  if (c.settings.flag("fix_gamma", true)) {
    if (const Tensor* gamma = c.b.known(inputs[1])) {
      inputs[1] = c.b.constant(Tensor::vector(Dims(gamma->size(), 1)).cast(dtype));
      c.b.name_value(inputs[1], c.symbol.nodes[c.source.inputs[1].node].node.name);
    } else {
      inputs[1] = c.op("Expand", c.b.scalar(1, dtype), c.b.sizes(inputs[1], 0, 1));
    }
  }
  const std::string y = c.with_axis_at(c.b.cast(c.in(), dtype), axis, 1, [&](const std::string& x) {
    inputs[0] = x;
    return c.b.add("BatchNormalization", inputs, {{"epsilon", epsilon}});
  });
  return c.variant.empty() ? c.b.cast(y, c.dtype()) : c.op(c.variant, c.b.cast(y, c.dtype()));
}

std::string standardized(Import& c, const std::string& x, int64_t axis, double epsilon) {
  const std::string centred = c.op("Sub", x, c.b.reduce("ReduceMean", x, {axis}, true));
  const std::string variance = c.b.reduce("ReduceMean", c.op("Mul", centred, centred), {axis}, true);
  return c.op("Div", centred, c.op("Sqrt", c.op("Add", variance, epsilon)));
}

// Applies inputs 1 and 2, which have an entry for each position along the axis.
std::string scaled_and_shifted(Import& c, const std::string& x, int64_t axis) {
  const auto along = [&](size_t i) {
    return c.b.unsqueeze(c.shaped(i, {c.b.dim(x, axis)}), axes_from(1, c.b.rank(x) - axis));
  };
  const std::string scaled = c.op("Mul", x, along(1));
  return c.op("Add", scaled, along(2));
}

Outputs layer_norm(Import& c) {
  c.settings.ignore({"output_mean_var"});
  const int64_t axis = c.axis("axis", -1), size = c.b.dim(c.in(), axis);
  const double epsilon = c.settings.number("eps", 1e-5);
  if (c.b.opset() < 17 || axis != c.rank() - 1 || c.dtype() == DType::Float64) {
    return scaled_and_shifted(c, standardized(c, c.in(), axis, epsilon), axis);
  }
  return c.b.add("LayerNormalization", {c.in(), c.shaped(1, {size}), c.shaped(2, {size})},
                 {{"epsilon", static_cast<float>(epsilon)}});
}

Outputs instance_norm(Import& c) {
  const int64_t channels = c.b.dim(c.in(), 1);
  return c.b.add("InstanceNormalization", {c.in(), c.shaped(1, {channels}), c.shaped(2, {channels})},
                 {{"epsilon", static_cast<float>(c.settings.number("eps", 1e-3))}});
}

// Version 1 has a scale for each group, and version 2 one for each channel.
Outputs group_norm(Import& c) {
  c.settings.ignore({"output_mean_var"});
  const int64_t groups = c.settings.integer("num_groups", 1), channels = c.b.dim(c.in(), 1);
  if (groups < 1 || (channels > 0 && channels % groups != 0)) fail("{} channels make no {} groups", channels, groups);
  const std::string y = standardized(c, c.b.reshape(c.in(), {0, groups, -1}), 2, c.settings.number("eps", 1e-5));
  if (c.b.dim(c.in(1), 0) == groups) return c.b.reshape_like(scaled_and_shifted(c, y, 1), c.in());
  return scaled_and_shifted(c, c.b.reshape_like(y, c.in()), 1);
}

Outputs l2_normalization(Import& c) {
  const auto mode = c.settings.choice("mode", {"instance", "channel", "spatial"});
  const Dims axes = mode == "channel" ? Dims{1} : axes_from(mode == "instance" ? 1 : 2, c.rank());
  if (axes.empty()) fail("{} has too few axes", describe(c.b.type(c.in())));
  const std::string squares = c.b.reduce("ReduceSumSquare", c.in(), axes, true);
  return c.op("Div", c.in(), c.op("Sqrt", c.op("Add", squares, c.settings.number("eps", 1e-10))));
}

Outputs lrn(Import& c) {
  const int64_t size = c.settings.integer("nsize");
  if (size < 1 || size % 2 == 0) fail("nsize must be odd, not {}", size);
  const auto number = [&](const char* name, double value) {
    return static_cast<float>(c.settings.number(name, value));
  };
  return c.b.add(
      "LRN", {c.in()},
      {{"size", size}, {"alpha", number("alpha", 1e-4)}, {"beta", number("beta", 0.75)}, {"bias", number("knorm", 2)}});
}

Outputs softmax(Import& c) {
  const int64_t axis = c.axis("axis", -1);
  std::string x = c.b.cast(c.in(), c.settings.dtype("dtype", c.dtype()));
  if (c.variant == "Softmin") x = c.op("Neg", x);
  if (const double temperature = c.settings.number("temperature", 1); temperature != 1) x = c.op("Div", x, temperature);
  const std::string op = c.variant == "LogSoftmax" ? "LogSoftmax" : "Softmax";
  if (!c.settings.flag("use_length")) return c.b.add(op, {x}, {{"axis", axis}});
  Dims others = c.b.dims(x);
  others.erase(axis);
  const std::string lengths = c.b.unsqueeze(c.b.cast(c.shaped(1, others), DType::Int64), {axis});
  const std::string kept = c.op("Less", c.positions(x, axis), lengths);
  const DType dtype = c.b.dtype(x);
  const std::string y = c.b.add(op, {c.b.add("Where", {kept, x, c.b.scalar(lowest(dtype), dtype)})}, {{"axis", axis}});
  return c.b.add("Where", {kept, y, c.b.scalar(0, dtype)});
}

std::string softmax_of_samples(Import& c) {
  const std::string y = c.b.add("Softmax", {c.b.flatten(c.in(), 1)}, {{"axis", 1}});
  return c.rank() == 2 ? y : c.b.reshape_like(y, c.in());
}

Outputs softmax_output(Import& c) {
  c.settings.ignore({"grad_scale", "ignore_label", "use_ignore", "normalization", "out_grad", "smooth_alpha"});
  const bool channels = c.settings.flag("multi_output"), last = c.settings.flag("preserve_shape");
  return channels || last ? c.b.add("Softmax", {c.in()}, {{"axis", channels ? 1 : -1}}) : softmax_of_samples(c);
}

Outputs softmax_activation(Import& c) {
  const bool channels = c.settings.choice("mode", {"instance", "channel"}) == "channel";
  return c.b.add("Softmax", {c.in()}, {{"axis", channels ? 1 : -1}});
}

Outputs training_head(Import& c) {
  c.settings.ignore({"grad_scale", "margin", "regularization_coefficient", "use_linear", "valid_thresh"});
  c.settings.ignore({"normalization", "sparseness_target", "penalty", "momentum"});
  return c.variant.empty() ? c.in() : c.op(c.variant, c.in());
}

Outputs dropout(Import& c) {
  c.settings.ignore({"axes"});
  const bool random = c.settings.choice("mode", {"training", "always"}) == "always";
  if (c.settings.number("p", 0.5) > 0 && random) c.settings.refuse("mode");
  return c.in();
}

Outputs identity(Import& c) { return c.in(); }

Outputs cast_storage(Import& c) {
  c.settings.ignore({"stype"});
  return c.in();
}

using enum ImportMapping::Rest;

constexpr ImportMapping kLayersImports[] = {
    {"FullyConnected _npx_fully_connected", fully_connected, 3, "", kWeights},
    {"Activation _npx_activation", activation},
    {"LeakyReLU _npx_leaky_relu", leaky_relu, 2, "", kWeights},
    {"BatchNorm BatchNorm_v1 CuDNNBatchNorm _contrib_SyncBatchNorm _npx_batch_norm", batch_norm, 5, "", kWeights},
    {"_contrib_BatchNormWithReLU", batch_norm, 5, "Relu", kWeights},
    {"LayerNorm _npx_layer_norm", layer_norm, 3, "", kWeights},
    {"InstanceNorm _npx_instance_norm", instance_norm, 3, "", kWeights},
    {"GroupNorm _npx_group_norm", group_norm, 3, "", kWeights},
    {"L2Normalization", l2_normalization},
    {"LRN", lrn},
    {"softmax _npx_softmax", softmax, 2},
    {"log_softmax _npx_log_softmax", softmax, 1, "LogSoftmax"},
    {"softmin", softmax, 1, "Softmin"},
    {"SoftmaxActivation", softmax_activation},
    {"SoftmaxOutput Softmax", softmax_output, 2, "", kLabels},
    {"LinearRegressionOutput MAERegressionOutput SVMOutput MakeLoss IdentityAttachKLSparseReg", training_head, 2, "",
     kLabels},
    {"LogisticRegressionOutput", training_head, 2, "Sigmoid", kLabels},
    {"Dropout _npx_dropout", dropout},
    {"_copy identity _np_copy _npi_copy BlockGrad stop_gradient make_loss _CrossDeviceCopy", identity},
    {"_identity_with_attr_like_rhs", identity, 2, "", kLabels},
    {"cast_storage", cast_storage},
};

}  // namespace

std::span<const ImportMapping> layer_imports() { return kLayersImports; }

}  // namespace lockstep::conversion::mxnet
