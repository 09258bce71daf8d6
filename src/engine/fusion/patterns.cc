// Functions that exporters spell out. A match replaces the pattern's last node alone, so whoever else reads one of the
// others still gets it.

#include <cmath>
#include <numbers>

#include "engine/fusion/editor.h"
#include "engine/fusion/fusion.h"

namespace lockstep::fusion {
namespace {

// Exporters round a constant to float32 in their own ways. One with fewer digits is another function.
bool near(double value, double ideal) { return std::fabs(value - ideal) <= 0x1p-22 * std::fabs(ideal); }

// A value as a constant times some others, however the products are bracketed.
struct Product {
  double coefficient = 1;
  std::vector<std::string> factors;

  bool is_power_of(const std::string& x, size_t power) const { return factors == std::vector(power, x); }
};

class Matcher {
 public:
  explicit Matcher(const Editor& editor) : editor_(editor) {}

  // x * gate(x), with a gate that makes it one of the activations.
  std::optional<std::pair<std::string, simd::Unary>> gated(const Node& node) const {
    for (int depth = 1; depth <= 2; ++depth) {  // x may be a product itself.
      Product product;
      expand(node, depth, product);
      for (size_t i = 0; i < 2 && product.factors.size() == 2; ++i) {
        const std::string& x = product.factors[i];
        if (!editor_.is_float32(x)) continue;
        if (const auto f = gate(product.factors[1 - i], x, product.coefficient)) return std::pair(x, *f);
      }
    }
    return std::nullopt;
  }

  // (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon) over the last axis: x and epsilon.
  std::optional<std::pair<std::string, double>> standardized(const Node& division) const {
    const Node* root = editor_.producer(division.inputs[1], "Sqrt", 1);
    const auto shifted = root != nullptr ? plus_constant(root->inputs[0]) : std::nullopt;
    const std::string* squares = shifted ? mean_of(shifted->first) : nullptr;
    const std::string* x = centred(division.inputs[0]);
    if (squares == nullptr || x == nullptr) return std::nullopt;
    const Product square = product_of(*squares, "", 1);
    if (square.coefficient != 1 || square.factors.size() != 2) return std::nullopt;
    for (const std::string& factor : square.factors) {
      if (centred(factor) == nullptr || *centred(factor) != *x) return std::nullopt;
    }
    return std::pair(*x, shifted->second);
  }

 private:
  // Multiplies `product` by the node's output, looking `depth` nodes deep but never into `x`.
  void expand(const Node& node, int depth, Product& product, const std::string& x = "") const {
    const auto multiply = [&](const std::string& name, const std::string& other) {
      const Node* inner = editor_.producer(name);
      if (const auto constant = editor_.scalar(name, other)) {
        product.coefficient *= *constant;
      } else if (depth > 1 && inner != nullptr && inner->outputs.size() == 1 && name != x) {
        expand(*inner, depth - 1, product, x);
      } else {
        product.factors.push_back(name);
      }
    };
    const auto second = node.inputs.size() == 2 ? editor_.scalar(node.inputs[1], node.inputs[0]) : std::nullopt;
    if (is(node, "Mul", 2)) {
      multiply(node.inputs[0], node.inputs[1]);
      multiply(node.inputs[1], node.inputs[0]);
    } else if (is(node, "Div", 2) && second) {
      multiply(node.inputs[0], node.inputs[1]);
      product.coefficient /= *second;
    } else if (is(node, "Pow", 2) && (second == 2 || second == 3)) {
      product.factors.insert(product.factors.end(), static_cast<size_t>(*second), node.inputs[0]);
    } else {
      product.factors.push_back(node.outputs[0]);
    }
  }

  Product product_of(const std::string& name, const std::string& x, int depth = 3) const {
    const Node* node = editor_.producer(name);
    if (node == nullptr || name == x || node->outputs.size() != 1) return {1, {name}};
    Product product;
    expand(*node, depth, product, x);
    return product;
  }

  std::optional<std::pair<std::string, double>> plus_constant(const std::string& name) const {
    const Node* sum = editor_.producer(name, "Add", 2);
    for (size_t i = 0; sum != nullptr && i < 2; ++i) {
      if (const auto shift = editor_.scalar(sum->inputs[i], sum->inputs[1 - i]))
        return std::pair(sum->inputs[1 - i], *shift);
    }
    return std::nullopt;
  }

  // The activation that is coefficient * x * name.
  std::optional<simd::Unary> gate(const std::string& name, const std::string& x, double coefficient) const {
    using simd::Function;
    if (const auto shifted = plus_constant(name); shifted && shifted->second == 1 && coefficient == 0.5) {
      if (const Node* erf = editor_.producer(shifted->first, "Erf", 1)) {
        const Product scaled = product_of(erf->inputs[0], x);
        if (scaled.is_power_of(x, 1) && near(scaled.coefficient, 1 / std::numbers::sqrt2)) return {{Function::Gelu}};
      }
      const Node* tanh = editor_.producer(shifted->first, "Tanh", 1);
      if (tanh != nullptr && is_gelu_cubic(tanh->inputs[0], x)) return {{Function::GeluTanh}};
    }
    const Node* node = editor_.producer(name);
    const auto f = node != nullptr ? editor_.activation(*node) : std::nullopt;
    if (!f) return std::nullopt;
    const std::string& argument = node->inputs[0];
    if (f->function == Function::Sigmoid && coefficient == 1) {
      const Product scaled = product_of(argument, x);
      if (scaled.is_power_of(x, 1)) return {{Function::Swish, scaled.coefficient}};
    }
    if (f->function == Function::HardSigmoid && coefficient == 1 && argument == x)
      return {{Function::HardSwish, f->alpha, f->beta}};
    if (f->function == Function::Clip && f->alpha == 0 && f->beta == 6 && near(coefficient, 1.0 / 6) &&
        plus_constant(argument) == std::pair(x, 3.0)) {
      return {{Function::HardSwish, 1.0 / 6, 0.5}};
    }
    return std::nullopt;
  }

  // sqrt(2 / pi) * (x + 0.044715 * x^3).
  bool is_gelu_cubic(const std::string& name, const std::string& x) const {
    const Product outer = product_of(name, x);
    const Node* sum = outer.factors.size() == 1 ? editor_.producer(outer.factors[0], "Add", 2) : nullptr;
    if (sum == nullptr || !near(outer.coefficient, std::sqrt(2 / std::numbers::pi))) return false;
    const Product cube = product_of(sum->inputs[sum->inputs[0] == x ? 1 : 0], x);
    return (sum->inputs[0] == x || sum->inputs[1] == x) && cube.is_power_of(x, 3) && near(cube.coefficient, 0.044715);
  }

  // What `name` is the mean of along the last axis, with that axis kept.
  const std::string* mean_of(const std::string& name) const {
    const Node* mean = editor_.producer(name);
    if (mean == nullptr || !(is(*mean, "ReduceMean", 1) || is(*mean, "ReduceMean", 2))) return nullptr;
    const Dims axes = editor_.reduced_axes(*mean);
    const int64_t rank = editor_.facts(mean->inputs[0]).rank;
    const bool last = axes == Dims{-1} || (rank > 0 && axes == Dims{rank - 1});
    return last && mean->attr<bool>("keepdims", true) ? mean->inputs.data() : nullptr;
  }

  // The x of which `name` is x - mean(x).
  const std::string* centred(const std::string& name) const {
    const Node* difference = editor_.producer(name, "Sub", 2);
    const std::string* x = difference != nullptr ? mean_of(difference->inputs[1]) : nullptr;
    return x != nullptr && *x == difference->inputs[0] ? x : nullptr;
  }

  const Editor& editor_;
};

// Whether a constant has one value for each element along the last axis of x.
bool fits_rows(const Editor& editor, const std::string& name, const std::string& x) {
  const Tensor* values = editor.weights(name);
  return values != nullptr && values->shape() == Shape{editor.facts(x).last_size};
}

// Has a LayerNormalization with no shift yet take over the Mul or the Add after it.
bool extend_layer_norm(Editor& editor, Node& node, const std::string& ones) {
  for (size_t i = 0; i < 2; ++i) {
    const Node* norm = editor.sole_producer(node.inputs[i]);
    if (norm == nullptr || !is(*norm, "LayerNormalization", 2) || norm->attr<int64_t>("axis", -1) != -1) continue;
    const bool scales = node.op_type == "Mul";
    if (!fits_rows(editor, node.inputs[1 - i], norm->inputs[0]) || (scales && norm->inputs[1] != ones)) continue;
    Node extended = editor.take_producer(node.inputs[i]);
    extended.inputs.resize(scales ? 2 : 3);
    extended.inputs.back() = node.inputs[1 - i];
    extended.outputs = node.outputs;
    node = std::move(extended);
    return true;
  }
  return false;
}

}  // namespace

void recognize_patterns(Editor& editor) {
  const Matcher matcher(editor);
  std::string ones;
  const auto wanted = [](const Node& node) { return is(node, "Mul", 2) || is(node, "Div", 2) || is(node, "Add", 2); };
  editor.for_each(wanted, [&](Node& node) {
    if (node.op_type != "Div" && extend_layer_norm(editor, node, ones)) return;
    if (node.op_type == "Add") return;
    if (const auto gated = matcher.gated(node)) {
      node = make_activation(node, gated->second, gated->first, node.outputs[0]);
      return editor.changed();
    }
    const auto standardized = node.op_type == "Div" ? matcher.standardized(node) : std::nullopt;
    if (!standardized || !editor.is_float32(standardized->first)) return;
    if (ones.empty()) ones = editor.add_constant("one", Tensor::of<float>({1}, {1}));
    node = make_node(node, "LayerNormalization", 17, {standardized->first, ones}, node.outputs[0]);
    node.set({"epsilon", static_cast<float>(standardized->second)});
    editor.changed();
  });
}

}  // namespace lockstep::fusion
