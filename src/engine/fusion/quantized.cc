// A node between DequantizeLinear and QuantizeLinear becomes an operator on the bytes themselves. Their sums are exact,
// so this only takes roundings away. Nothing that the model holds as a float is ever quantised.

#include <algorithm>
#include <cmath>

#include "engine/fusion/editor.h"
#include "engine/fusion/fusion.h"
#include "ops/quant/quantization.h"
#include "ops/tensor/strided.h"

namespace lockstep::fusion {
namespace {

// A QuantizeLinear or DequantizeLinear with constant float32 scales, in no blocks and with no precision of its own.
struct Coding {
  std::vector<std::string> inputs;
  Tensor scale;
  Tensor zero;  // Absent if it is omitted.
  int64_t axis;

  bool is_of_bytes() const { return zero && (zero.declared() == DType::Int8 || zero.declared() == DType::UInt8); }

  // Whether the constant that it decodes has one scale, or one for each slice along `wanted`.
  bool goes_along(const Tensor& constant, int64_t wanted) const {
    return scale.size() == 1 ||
           (scale.shape() == Shape{constant.dim(wanted)} && normalize_axis(axis, constant.rank()) == wanted);
  }
};

// Whether 32 bits hold any sum of so many products.
bool fits(int64_t terms) { return terms <= INT32_MAX / (255 * 255); }

bool is_product(const Node& node) { return is(node, "MatMul", 2) || is(node, "Gemm", 2) || is(node, "Gemm", 3); }

class QuantizedFuser {
 public:
  explicit QuantizedFuser(Editor& editor) : editor_(editor) {}

  void visit(Node& node) {
    if (is_product(node)) return fuse_product(node);
    const auto y = coding_of(&node, "QuantizeLinear");
    const Node* before = editor_.sole_producer(node.inputs[0]);
    if (!y || !y->is_of_bytes() || y->scale.size() != 1 || before == nullptr) return;
    const auto clip = clip_of(*before);
    if (clip) before = editor_.sole_producer(before->inputs[0]);
    if (before == nullptr) return;
    std::optional<Node> fused = is(*before, "Add", 2) ? sum_of(*before, *y) : convolution_of(*before, *y);
    if (!fused) return;
    fused->outputs = node.outputs;
    node = clip ? clipped(std::move(*fused), *clip, *y) : std::move(*fused);
    editor_.changed();
  }

 private:
  std::optional<Coding> coding_of(const Node* node, std::string_view op) const {
    if (node == nullptr || !(is(*node, op, 2) || is(*node, op, 3))) return std::nullopt;
    for (const char* name : {"block_size", "output_dtype", "precision"}) {
      if (node->attr<int64_t>(name, 0) != 0) return std::nullopt;
    }
    const Tensor* scale = editor_.weights(node->inputs[1]);
    const Tensor* zero = node->has_input(2) ? editor_.constant(node->inputs[2]) : nullptr;
    if (scale == nullptr || scale->size() == 0) return std::nullopt;
    if (node->has_input(2) && (zero == nullptr || zero->shape() != scale->shape())) return std::nullopt;
    // Within this range no product or quotient of three scales, and no float32 sum, overflows or underflows.
    const Tensor values = scale->as<float>();
    for (const float value : values.span<float>()) {
      if (!(value >= 0x1p-40F && value <= 0x1p40F)) return std::nullopt;
    }
    return Coding{node->inputs, *scale, zero != nullptr ? *zero : Tensor(), node->attr<int64_t>("axis", 1)};
  }

  std::optional<Coding> decoder_of(const std::string& name) const {
    return coding_of(editor_.producer(name), "DequantizeLinear");
  }

  // Bytes that are computed, with one scale.
  std::optional<Coding> activation(const std::string& name) const {
    std::optional<Coding> x = decoder_of(name);
    return x && x->is_of_bytes() && x->scale.size() == 1 && editor_.constant(x->inputs[0]) == nullptr ? x
                                                                                                      : std::nullopt;
  }

  // Constant bytes of at least rank 2, with one scale or one for each slice along `axis`.
  std::optional<Coding> weights(const std::string& name, int64_t axis) {
    std::optional<Coding> w = decoder_of(name);
    const Tensor* bytes = w ? editor_.constant(w->inputs[0]) : nullptr;
    if (bytes == nullptr || bytes->rank() < 2 || bytes->size() == 0 || !w->goes_along(*bytes, axis))
      return std::nullopt;
    if (!w->zero) w->zero = Tensor::zeros(bytes->declared(), {});
    if (!w->is_of_bytes() || w->zero.declared() != bytes->declared()) return std::nullopt;
    if (w->inputs.size() == 2) w->inputs.push_back(editor_.add_constant(name, w->zero));
    return w;
  }

  // The bounds of a Relu or a Clip.
  std::optional<simd::Unary> clip_of(const Node& node) const {
    if (node.op_type != "Relu" && node.op_type != "Clip") return std::nullopt;
    const auto f = editor_.activation(node);
    if (f && node.op_type == "Relu") return simd::Unary{simd::Function::Clip, 0, INFINITY};
    return f && f->alpha <= f->beta ? f : std::nullopt;
  }

  // Quantising keeps the order of values, so the bytes can be clipped in their place.
  Node clipped(Node fused, const simd::Unary& clip, const Coding& y) {
    const auto level = [&](double bound) {
      return quantized(Tensor::scalar(static_cast<float>(bound)), y.scale.reshaped({}), y.zero.reshaped({}));
    };
    const Tensor low = level(clip.alpha);
    const Tensor high = level(clip.beta);
    if (high.item<int32_t>() - low.item<int32_t>() == 255) return fused;
    const std::string result = std::exchange(fused.outputs[0], editor_.new_name(fused.outputs[0]));
    Node node =
        make_node(fused, "Clip", 13,
                  {fused.outputs[0], editor_.add_constant(result, low), editor_.add_constant(result, high)}, result);
    editor_.insert(std::move(fused));
    return node;
  }

  static Node on_bytes(const Node& origin, std::string op, int version, const Coding& a, const Coding& b,
                       const Coding& y) {
    Node node = make_node(origin, std::move(op), version, a.inputs, "");
    node.inputs.insert(node.inputs.end(), b.inputs.begin(), b.inputs.end());
    node.inputs.insert(node.inputs.end(), y.inputs.begin() + 1, y.inputs.end());
    return node;
  }

  std::optional<Node> sum_of(const Node& add, const Coding& y) const {
    const auto a = activation(add.inputs[0]);
    const auto b = activation(add.inputs[1]);
    if (!a || !b || a->zero.dtype() != y.zero.dtype() || b->zero.dtype() != y.zero.dtype()) return std::nullopt;
    Node node = on_bytes(add, "QLinearAdd", 1, *a, *b, y);
    node.domain = kMicrosoftDomain;
    return node;
  }

  std::optional<Node> convolution_of(const Node& conv, const Coding& y) {
    if (!is(conv, "Conv", 2) && !is(conv, "Conv", 3)) return std::nullopt;
    const auto x = activation(conv.inputs[0]);
    const auto w = weights(conv.inputs[1], 0);
    if (!x || !w) return std::nullopt;
    const Shape shape = editor_.constant(w->inputs[0])->shape();
    if (!fits(shape.product(1)) || conv.has("channels_last") ||
        (conv.has_input(2) && !is_float32_constant(conv.inputs[2])))
      return std::nullopt;
    Node node = on_bytes(conv, "", 1, *x, *w, y);
    make_fused(node, "QuantizedConv");
    node.attributes = conv.attributes;
    node.set({"float_bias", 1});
    if (conv.has_input(2)) node.inputs.push_back(conv.inputs[2]);
    return node;
  }

  // Now, or once its DequantizeLinear is folded.
  bool is_float32_constant(const std::string& name) const {
    const Node* node = editor_.producer(name);
    const auto is_constant = [&](const std::string& input) { return editor_.constant(input) != nullptr; };
    return editor_.is_float32(name) &&
           (node == nullptr ? is_constant(name) : std::all_of(node->inputs.begin(), node->inputs.end(), is_constant));
  }

  // Whether it multiplies a matrix as it is, and adds at most a constant for each of so many columns.
  bool is_plain_gemm(const Node& node, int64_t columns) const {
    if (node.attr<float>("alpha", 1) != 1 || node.attr<bool>("transA", false) ||
        editor_.facts(node.inputs[0]).rank != 2)
      return false;
    if (!node.has_input(2)) return true;
    const Facts& bias = editor_.facts(node.inputs[2]);
    return node.attr<float>("beta", 1) == 1 && is_float32_constant(node.inputs[2]) && bias.rank == 1 &&
           bias.last_size == columns;
  }

  void fuse_product(Node& node) {
    const bool is_transposed = node.op_type == "Gemm" && node.attr<bool>("transB", false);
    const auto a = activation(node.inputs[0]);
    auto b = a ? weights(node.inputs[1], is_transposed ? 0 : 1) : std::nullopt;
    if (!b) return;
    const Tensor bytes = *editor_.constant(b->inputs[0]);
    if (bytes.rank() != 2 || !fits(bytes.dim(is_transposed ? 1 : 0))) return;
    if (node.op_type == "Gemm" && !is_plain_gemm(node, bytes.dim(is_transposed ? 0 : 1))) return;
    if (is_transposed) b->inputs[0] = editor_.add_constant(b->inputs[0], transposed(bytes, {1, 0}));
    std::vector inputs = {a->inputs[0], b->inputs[0], a->inputs[1], b->inputs[1], a->inputs[2], b->inputs[2]};
    if (node.has_input(2)) inputs.push_back(node.inputs[2]);
    node = make_node(node, "MatMulIntegerToFloat", 1, std::move(inputs), node.outputs[0]);
    node.domain = kMicrosoftDomain;
    editor_.changed();
  }

  Editor& editor_;
};

}  // namespace

void fuse_quantized(Editor& editor) {
  QuantizedFuser fuser(editor);
  editor.for_each([](const Node& node) { return is(node, "QuantizeLinear", 3) || is_product(node); },
                  [&](Node& node) { fuser.visit(node); });
}

}  // namespace lockstep::fusion
