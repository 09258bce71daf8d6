// ONNX Runtime's QLinear operators. Each is a standard operator between a DequantizeLinear and a QuantizeLinear.
#include <algorithm>
#include <vector>

#include "ops/nn/window.h"
#include "ops/quant/quantization.h"
#include "ops/restated.h"
#include "ops/tensor/strided.h"
#include "simd/quantize.h"

namespace lockstep {
namespace {

// How one of them maps to the standard. A quantised input is followed by its scale and its zero point.
struct Recipe {
  const char* name;
  const char* standard;
  int version;
  size_t first;  // The first quantised input.
  size_t count;  // How many there are; 0 for all the rest.
  size_t output_scale;
};

constexpr Recipe kRecipes[] = {
    {"QLinearAdd", "Add", 14, 0, 2, 6},
    {"QLinearMul", "Mul", 14, 0, 2, 6},
    {"QLinearSigmoid", "Sigmoid", 13, 0, 1, 3},
    {"QLinearLeakyRelu", "LeakyRelu", 16, 0, 1, 3},
    {"QLinearSoftmax", "Softmax", 13, 0, 1, 3},
    {"QLinearWhere", "Where", 16, 1, 2, 7},
    {"QLinearConcat", "Concat", 13, 2, 0, 0},
    {"QLinearAveragePool", "AveragePool", 22, 0, 1, 3},
    {"QLinearGlobalAveragePool", "GlobalAveragePool", 22, 0, 1, 3},
    {"QLinearReduceMean", "ReduceMean", 13, 0, 1, 3},
};

std::unique_ptr<Kernel> standard_kernel(Node node, const Recipe& recipe) {
  node.domain.clear();
  node.op_type = recipe.standard;
  node.version = node.op_type == "Softmax" && node.attr<int64_t>("opset") < 13 ? 11 : recipe.version;
  const auto by_default = [&node](const char* op, const Attribute& attribute) {
    if (node.op_type == op && !node.has(attribute.name)) node.set(attribute);
  };
  by_default("LeakyRelu", {"alpha", 0.01F});
  by_default("Softmax", {"axis", -1});
  by_default("AveragePool", {"count_include_pad", 0});
  by_default("ReduceMean", {"keepdims", 1});
  std::unique_ptr<Kernel> kernel = Registry::builtin().make(node);
  if (!kernel) unsupported("there is no kernel for {}", recipe.standard);
  return kernel;
}

// With VALID and ceil_mode a pool's text rounds the number of windows down, and its shape inference up, as explicit
// pads do. This is the kernel for the latter, or null.
std::unique_ptr<Kernel> rounding_up(Node node, const Recipe& recipe) {
  if (node.attr<std::string>("auto_pad", "") != "VALID" || !node.attr<bool>("ceil_mode", false)) return nullptr;
  node.erase("auto_pad");
  return standard_kernel(std::move(node), recipe);
}

class QLinear {
 public:
  QLinear(const Node& node, const Recipe* recipe)
      : recipe_(*recipe),
        kernel_(standard_kernel(node, *recipe)),
        rounding_up_(rounding_up(node, *recipe)),
        order_(node),
        window_(node) {}

  void run(Call& call) const {
    const Tensor scale = scalar_input(call, recipe_.output_scale);
    const Tensor zero = output_zero(call);
    if (!call.exact() && is_plain_sum(call)) return add(call, {scale.item<float>(), zero.item<float>()});
    const Tensor y = unquantized(call, *kernel_);
    call.set(0, call.exact() ? rounded_steps(combine(simd::Binary::Div, y.as<double>(), scale), zero)
                             : quantized(y, scale, zero));
  }

  static Role role(size_t /*output*/) { return Role::Quantizes; }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    // Scales and zero points may be folded together in any order, so float32 rounds terms as large as an operand's
    // whole range, however small the result. A sigmoid and a softmax have an absolute error of a few u.
    const std::string_view op = recipe_.standard;
    double largest = op == "Mul" || op == "Sigmoid" || op == "Softmax" ? 1 : 0;
    for (const size_t i : quantized_inputs(call)) {
      const double range = 255 * std::fabs(call.item(i + 1, 0.0));
      largest = op == "Mul" ? largest * range : largest + range;
    }
    const double scale = call.item(recipe_.output_scale, 1.0);
    const double slack = 8 * unit_roundoff(DType::Float32) * (largest / std::fabs(scale) + 255);
    const double zero = output_zero(call).item<double>();
    const Lazy<Tensor> y([&call, this] { return unquantized(call, *kernel_); });
    const auto decide = [=](int64_t i) { return RoundingDecision{element_at(y.get(), i) / scale, slack, zero}; };
    Rule rule = quantizing_rule(call.result(0).declared(), decide).with_edges([=] {
      return near_ties(combine(simd::Binary::Div, y.get().as<double>(), Tensor::scalar(scale)), 0, slack);
    });
    const auto gives = [=, type = call.result(0).declared()](double value, double got) {
      return std::fabs(got - std::clamp(value / scale + zero, lowest(type), highest(type))) <= 0.5 + slack;
    };
    return op == "AveragePool" ? with_other_windows(std::move(rule), call, gives) : rule;
  }

 private:
  // What AveragePool's rule leaves open about its windows. `gives` tells whether a value is quantised to a result.
  Rule with_other_windows(Rule rule, const Call& call, const std::function<bool(double, double)>& gives) const {
    if (rounding_up_) {
      rule.check = [&call, gives, this](const Tensor& got) {
        const Tensor other = unquantized(call, *rounding_up_);
        if (got.shape() != other.shape()) return Ruling::wrong();
        for (int64_t i = 0; i < got.size(); ++i) {
          if (!gives(element_at(other, i), element_at(got, i))) return Ruling::wrong();
        }
        return Ruling::unspecified("the specification is of two minds about the last window of ceil_mode");
      };
    }
    if (window_.auto_pad != AutoPad::SameUpper && window_.auto_pad != AutoPad::SameLower) return rule;
    for (const int64_t odd : {-1, 0, 1}) {
      const Lazy<Tensor> other([&call, odd, this] { return cropped_pool(call, odd); });
      rule = std::move(rule).unless([other, gives](int64_t i, double got) {
        return gives(element_at(other.get(), i), got)
                   ? Ruling::unspecified("the specification does not say whether a negative padding crops the input")
                   : Ruling::wrong();
      });
    }
    return rule;
  }

  // Where SAME asks for a negative padding, the start of the axis loses half of it, with or without the odd cell.
  Tensor cropped_pool(const Call& call, int64_t odd) const {
    Tensor x = order_.channels_first(call.input(0));
    const Window w = window_.for_pool(x.shape());
    for (size_t i = 0; i < w.rank(); ++i) {
      const int64_t spare = w.input[i] - (w.output[i] - 1) * w.strides[i] - (w.kernel[i] - 1) * w.dilations[i] - 1;
      const int64_t lost = spare > 1 ? (spare + odd) / 2 : 0;
      x = slice_along(x, static_cast<int64_t>(i) + 2, lost, w.input[i] - lost);
    }
    InnerCall cropped(*kernel_, call, {order_.restored(x), call.value(1), call.value(2)});
    return unquantized(cropped.call(), *kernel_);
  }

  bool is_plain_sum(const Call& call) const {
    return std::string_view(recipe_.standard) == "Add" && call.shape(0) == call.shape(3) &&
           call.input(0).dtype() == call.input(3).dtype();
  }

  static void add(Call& call, simd::Grid y_grid) {
    const DType type = call.input(0).dtype();
    const auto grid = [&](size_t scale) {
      return simd::Grid{scalar_input(call, scale).item<float>(),
                        scalar_zero_point(call, scale + 1, type).item<float>()};
    };
    const simd::Grid a_grid = grid(1);
    const simd::Grid b_grid = grid(4);
    const auto* a = static_cast<const uint8_t*>(call.input(0).raw());
    const auto* b = static_cast<const uint8_t*>(call.input(3).raw());
    Tensor y(type, call.shape(0));
    auto* out = static_cast<uint8_t*>(y.raw());
    parallel_for(y.size(), grain_for(1), [&](int64_t begin, int64_t end) {
      simd::add_quantized(a + begin, a_grid, b + begin, b_grid, end - begin, type == DType::Int8, out + begin, y_grid);
    });
    call.set(0, std::move(y));
  }

  std::vector<size_t> quantized_inputs(const Call& call) const {
    const size_t end = recipe_.count > 0 ? recipe_.first + 3 * recipe_.count : call.input_count();
    std::vector<size_t> inputs;
    for (size_t i = recipe_.first; i < end; i += 3) inputs.push_back(i);
    return inputs;
  }

  Tensor output_zero(const Call& call) const {
    return scalar_zero_point(call, recipe_.output_scale + 1, byte_input(call, recipe_.first).dtype());
  }

  Tensor unquantized(const Call& call, const Kernel& kernel) const {
    const DType dtype = call.exact() ? DType::Float64 : DType::Float32;
    std::vector<Value> values;
    if (recipe_.first == 1) values.emplace_back(call.input(0));  // Where's condition.
    for (const size_t i : quantized_inputs(call)) {
      const Tensor x = order_.channels_first(byte_input(call, i));
      values.emplace_back(dequantized(x, scalar_input(call, i + 1), scalar_zero_point(call, i + 2, x.dtype()), dtype));
    }
    std::vector<Value*> inputs;
    for (Value& value : values) inputs.push_back(&value);
    Value result;
    Value* const outputs[] = {&result};
    const uint64_t dying = inputs.size() < 64 ? (uint64_t{1} << inputs.size()) - 1 : ~uint64_t{0};
    Call(kernel, {.inputs = inputs, .outputs = outputs, .exact = call.exact(), .dying = dying}).run();
    return order_.restored(result.tensor());
  }

  Recipe recipe_;
  std::unique_ptr<Kernel> kernel_, rounding_up_;
  ChannelOrder order_;
  WindowAttributes window_;
};

}  // namespace

void register_qlinear(Registry& ops) {
  for (const Recipe& recipe : kRecipes) ops.add<QLinear>({kMicrosoftDomain, recipe.name}, {}, &recipe);
}

}  // namespace lockstep
