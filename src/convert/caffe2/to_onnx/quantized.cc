// The Int8 operators. Each becomes its float operator between DequantizeLinear and QuantizeLinear, the form that
// runtimes fuse into integer kernels.
//
// Caffe2 has two sets of them: its own, which run on QNNPACK, and those of the engine DNNLOWP.

#include <cmath>

#include "convert/caffe2/to_onnx/op.h"

namespace lockstep::conversion::caffe2 {
namespace {

constexpr std::string_view kPrefix = "Int8", kRelu = "Relu";

bool on_dnnlowp(Op& op) { return op.get<std::string>("engine", "").find("DNNLOWP") != std::string::npos; }

Quantization stated_quantization(Op& op) {
  const Quantization stated{op.get<float>("Y_scale", 1), op.get<int64_t>("Y_zero_point", 0)};
  if (!(stated.scale > 0 && std::isfinite(stated.scale))) fail("its Y_scale must be positive, not {}", stated.scale);
  if (stated.zero_point < 0 || stated.zero_point > UINT8_MAX) {
    fail("its Y_zero_point must be from 0 to 255, not {}", stated.zero_point);
  }
  return stated;
}

bool has_fused_relu(const Node& node) {
  return node.op_type.ends_with(kRelu) && node.op_type != "Int8Relu" && node.op_type != "Int8LeakyRelu";
}

// Before a Relu, DNNLOWP spreads the steps over the positive part of the stated range.
Quantization output_quantization(Op& op) {
  const Quantization stated = stated_quantization(op);
  const auto next = op.get<std::string>("followed_by", "");
  if (!on_dnnlowp(op)) return stated;
  if (!op.has("Y_scale")) unsupported("without Y_scale, DNNLOWP chooses a scale on each run");
  if (!next.empty() && next != kRelu) op.refuse("followed_by");
  if ((next.empty() && !has_fused_relu(op.node)) || stated.zero_point == 0) return stated;
  if (stated.zero_point == UINT8_MAX) op.refuse("Y_zero_point");
  return {stated.scale * static_cast<float>(UINT8_MAX - stated.zero_point) / UINT8_MAX, 0};
}

Quantization input_quantization(Op& op, size_t i) {
  const auto found = op.workspace.quantized.find(op.in(i));
  if (found == op.workspace.quantized.end()) {
    unsupported("its input '{}' must come straight from an Int8 operator, which gives it a scale", op.node.inputs[i]);
  }
  return found->second;
}

std::string dequantize(Builder& b, const std::string& x, const Quantization& how) {
  if (b.dtype(x) != DType::UInt8) fail("it takes uint8 values, not {}", b.dtype(x));
  return b.add("DequantizeLinear",
               {x, b.scalar(how.scale, DType::Float32), b.scalar(static_cast<double>(how.zero_point), DType::UInt8)});
}

std::string quantize(Builder& b, const std::string& x, const Quantization& how) {
  return b.add("QuantizeLinear",
               {x, b.scalar(how.scale, DType::Float32), b.scalar(static_cast<double>(how.zero_point), DType::UInt8)});
}

void give_quantized(Op& op, const std::string& value, Quantization how, std::string channels_first = "") {
  how.channels_first = std::move(channels_first);
  op.workspace.quantized[value] = std::move(how);
  op.out(value);
}

void fill_bytes(Op& op) {
  const auto bytes = op.get<std::string>("values", "");
  const Tensor values = Tensor::borrow(DType::UInt8, {std::ssize(bytes)}, bytes.data()).clone();
  give_quantized(op, given_constant(op, values), stated_quantization(op));
}

// These are biases, whose scale goes unused.
void fill_ints(Op& op) {
  op.ignore({"Y_scale"});
  op.only<int64_t>("Y_zero_point", 0);
  op.out(given_constant(op, Tensor::vector(op.get<std::vector<int64_t>>("values")).cast(DType::Int32)));
}

// Packing only lays quantised weights out for a kernel. The operator that reads them is given the bias again.
void pack_weights(Op& op) {
  give_quantized(op, op.b.constant(op.constant_input(0)), input_quantization(op, 0));
  op.ignore_inputs();
  for (const Attribute& attribute : op.node.attributes) op.take(attribute.name);
}

// The float operator that an Int8 one stands for. It starts with the same arguments and no inputs.
class FloatOperator {
 public:
  // An operator on images computes with the channels first, and its integers are transposed on the way in and out.
  // `Images` follows the argument `order`, and `ChannelsLast` knows no other.
  enum class Layout : uint8_t { AsGiven, Images, ChannelsLast };

  FloatOperator(Op& op, Layout layout)
      : node(op.node), op_(op), scope_(op.b, {op.node.outputs.begin(), op.node.outputs.end()}) {
    if (op.outputs() == 0) fail("it has no output");
    node.name.clear();
    node.op_type.erase(0, kPrefix.size());
    if (has_fused_relu(op.node)) node.op_type.resize(node.op_type.size() - kRelu.size());
    // The float mapping answers for the arguments that it does not know.
    for (const Attribute& attribute : op.node.attributes) op.take(attribute.name);
    for (const char* name : {"Y_scale", "Y_zero_point", "followed_by"}) node.erase(name);
    transposed_ = layout == Layout::ChannelsLast || (layout == Layout::Images && op.channels_last());
    if (layout != Layout::AsGiven) node.erase("order");
  }

  // These hand the operator's input on: dequantised, or as the given value.
  Quantization take_quantized(size_t i) {
    Builder& b = op_.b;
    const Quantization how = input_quantization(op_, i);
    std::string x = op_.in(i);
    if (transposed_) x = how.channels_first.empty() ? move_channels_first(b, x) : how.channels_first;
    take(i, dequantize(b, x, how));
    return how;
  }
  void take(size_t i, const std::string& value) { scope_.blobs[op_.node.inputs[i]] = value; }
  void take_rest(size_t first) {
    for (size_t i = first; i < op_.inputs(); ++i) take(i, op_.in(i));
  }
  // Integers are added to the sums of products as they are, so they have the scale of those.
  void take_bias(size_t i, float scale) {
    Builder& b = op_.b;
    const std::string bias = op_.in(i);
    if (b.dtype(bias) != DType::Int32 && b.dtype(bias) != DType::Float32) {
      fail("its bias '{}' must be int32 or float32, not {}", op_.node.inputs[i], b.dtype(bias));
    }
    take(i, is_float(b.dtype(bias)) ? bias : b.add("DequantizeLinear", {bias, b.scalar(scale, DType::Float32)}));
  }

  void give(const Quantization& how) {
    Builder& b = op_.b;
    Op inner(node, scope_);
    find_mapping(node.op_type)->convert(inner);
    inner.finish();
    for (size_t i = 1; i < op_.outputs(); ++i) {
      if (op_.wants(i)) op_.out(i, scope_.fetch(node.outputs[i]));
    }
    const std::string result = scope_.fetch(node.outputs[0]);
    const std::string y = quantize(b, has_fused_relu(op_.node) ? b.add("Relu", {result}) : result, how);
    transposed_ ? give_quantized(op_, move_channels_last(b, y), how, y) : give_quantized(op_, y, how);
  }

  Node node;

 private:
  Op& op_;
  Workspace scope_;
  bool transposed_ = false;
};

using enum FloatOperator::Layout;

template <FloatOperator::Layout kLayout>
void weighted(Op& op) {
  FloatOperator floats(op, kLayout);
  // Caffe2's own Int8FC always flattens after the first axis.
  if (!on_dnnlowp(op)) {
    for (const char* name : {"axis", "axis_w"}) floats.node.erase(name);
  }
  const float scale = floats.take_quantized(0).scale;
  const float weight_scale = floats.take_quantized(1).scale;
  if (op.inputs() > 2) floats.take_bias(2, scale * weight_scale);
  floats.take_rest(3);
  floats.give(output_quantization(op));
}

// Stays with the channels first between two convolutions, so that a chain of them has no Transpose.
void elementwise(Op& op) {
  bool images = !op.has("broadcast");
  for (size_t i = 0; i < op.inputs(); ++i) images &= !input_quantization(op, i).channels_first.empty();
  FloatOperator floats(op, images ? ChannelsLast : AsGiven);
  for (size_t i = 0; i < op.inputs(); ++i) floats.take_quantized(i);
  floats.give(op.node.op_type == "Int8Relu" ? input_quantization(op, 0) : output_quantization(op));
}

// An operator that only moves or picks values keeps the scale of its input.
void keep_scale(FloatOperator& floats) {
  const Quantization how = floats.take_quantized(0);
  floats.take_rest(1);
  floats.give(how);
}

template <FloatOperator::Layout kLayout>
void moving(Op& op) {
  FloatOperator floats(op, kLayout);
  keep_scale(floats);
}

void rescale(Op& op, FloatOperator& floats) {
  floats.take_quantized(0);
  floats.take_rest(1);
  floats.give(output_quantization(op));
}

template <FloatOperator::Layout kLayout>
void rescaling(Op& op) {
  FloatOperator floats(op, kLayout);
  rescale(op, floats);
}

// Caffe2's own counts the padding, and DNNLOWP's does not, whatever they are told.
void int8_average_pool(Op& op) {
  FloatOperator floats(op, Images);
  floats.node.set({"count_include_pad", on_dnnlowp(op) ? 0 : 1});
  rescale(op, floats);
}

void int8_softmax(Op& op) {
  FloatOperator floats(op, AsGiven);
  floats.node.erase("axis");  // Caffe2 ignores it.
  rescale(op, floats);
}

void int8_sigmoid(Op& op) {
  if (on_dnnlowp(op)) unsupported("DNNLOWP's approximation takes no account of its input's scale");
  rescaling<AsGiven>(op);
}

// Caffe2's own never stacks, and without an order it joins along the first axis.
void int8_concat(Op& op) {
  FloatOperator floats(op, AsGiven);
  if (!on_dnnlowp(op)) {
    floats.node.erase("add_axis");
    if (!op.has("axis") && !op.has("order")) floats.node.set({"axis", 0});
  }
  for (size_t i = 0; i < op.inputs(); ++i) floats.take_quantized(i);
  floats.give(op.has("Y_scale") || on_dnnlowp(op) ? output_quantization(op) : input_quantization(op, 0));
}

// `output_size` stands for the largest whole scales that stay within it.
void int8_resize_nearest(Op& op) {
  FloatOperator floats(op, ChannelsLast);
  if (const auto sizes = op.find<Dims>("output_size")) {
    expect_size("the length of output_size", sizes->rank(), 2);
    for (const auto& [axis, name] : {std::pair{0, "height_scale"}, {1, "width_scale"}}) {
      const int64_t size = op.b.dim(op.in(0), 1 + axis);
      if (size <= 0) unsupported("output_size needs the height and the width of the input");
      const int64_t scale = (*sizes)[axis] / size;
      floats.node.set({name, static_cast<float>(scale)});
    }
    floats.node.erase("output_size");
  }
  keep_scale(floats);
}

// It can also name the one axis that it cuts.
void int8_slice(Op& op) {
  FloatOperator floats(op, AsGiven);
  if (op.inputs() == 1 && op.has("dim") && op.has("start_idx") && op.has("end_idx")) {
    const int64_t axis = op.axis("dim", 0, op.in(0));
    Dims starts(axis, 0), ends(axis, -1);
    starts.push_back(op.get<int64_t>("start_idx"));
    ends.push_back(op.get<int64_t>("end_idx"));
    for (const char* name : {"dim", "start_idx", "end_idx"}) floats.node.erase(name);
    floats.node.set({"starts", starts});
    floats.node.set({"ends", ends});
  }
  keep_scale(floats);
}

constexpr Mapping kQuantizedImports[] = {
    {"Int8GivenTensorFill", fill_bytes},
    {"Int8GivenIntTensorFill", fill_ints},
    {"Int8ConvPackWeight", pack_weights},
    {"Int8FCPackWeight", pack_weights},
    {"Int8Quantize",
     [](Op& op) {
       const Quantization how = output_quantization(op);
       give_quantized(op, quantize(op.b, op.in(0), how), how);
     }},
    {"Int8Dequantize",
     [](Op& op) {
       op.ignore({"Y_scale", "Y_zero_point"});
       op.out(dequantize(op.b, op.in(0), input_quantization(op, 0)));
     }},
    {"Int8Conv", weighted<Images>},
    {"Int8ConvRelu", weighted<Images>},
    {"Int8ConvTranspose", weighted<Images>},
    {"Int8FC", weighted<AsGiven>},
    {"Int8FCRelu", weighted<AsGiven>},
    {"Int8Add", elementwise},
    {"Int8AddRelu", elementwise},
    {"Int8Sum", elementwise},
    {"Int8SumRelu", elementwise},
    {"Int8Mul", elementwise},
    {"Int8Relu", elementwise},
    {"Int8LeakyRelu", elementwise},
    {"Int8Sigmoid", int8_sigmoid},
    {"Int8Softmax", int8_softmax},
    {"Int8AveragePool", int8_average_pool},
    {"Int8AveragePoolRelu", int8_average_pool},
    {"Int8MaxPool", moving<Images>},
    {"Int8MaxPoolRelu", moving<Images>},
    {"Int8ChannelShuffle", moving<Images>},
    {"Int8ResizeNearest", int8_resize_nearest},
    {"Int8RoIAlign", rescaling<ChannelsLast>},
    {"Int8SpatialBN", rescaling<Images>},
    {"Int8SpatialBNRelu", rescaling<Images>},
    {"Int8Concat", int8_concat},
    {"Int8Flatten", moving<AsGiven>},
    {"Int8Reshape", moving<AsGiven>},
    {"Int8Transpose", moving<AsGiven>},
    {"Int8Gather", moving<AsGiven>},
    {"Int8Slice", int8_slice},
};

}  // namespace

Mappings quantized_mappings() { return kQuantizedImports; }

}  // namespace lockstep::conversion::caffe2
