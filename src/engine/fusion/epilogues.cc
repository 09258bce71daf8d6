// A product or a convolution takes over its sole reader, and with it that reader's place in the graph. It computes
// activation(alpha * sums + bias + residual), so it takes those steps in that order only. Inputs 2 and 3 are the bias
// and the residual, and the kernels cope with a residual of any shape.

#include <cmath>

#include "engine/fusion/editor.h"
#include "engine/fusion/fusion.h"
#include "ops/nn/products.h"
#include "ops/op.h"

namespace lockstep::fusion {
namespace {

bool is_matmul(const Node& node) { return is(node, "MatMul", 2) || is_fused(node, "MatMul"); }

bool has_epilogue(const Node& node) {
  if (is_matmul(node) || is_fused(node, "Gemm") || is_fused(node, "Conv") || is_fused(node, "ChannelsLastConv"))
    return true;
  return is(node, "Gemm", 2) || is(node, "Gemm", 3) || is(node, "Conv", 2) || is(node, "Conv", 3);
}

bool is_affine(const Node& node) { return is_fused(node, "ChannelsLastAffine"); }

bool is_bare_matmul(const Node& node) { return is_matmul(node) && node.inputs.size() == 2 && !node.has("activation"); }

// A constant factor, and the value that it scales.
struct Scaling {
  std::string input;
  double factor;
};

class Fuser {
 public:
  explicit Fuser(Editor& editor) : editor_(editor) {}

  void visit(Node& node) {
    if (is(node, "MatMul", 2)) {
      if (!editor_.is_float32(node.inputs[0]) && !editor_.is_float32(node.inputs[1])) return;
      absorb_operand(node, 0, "permA");
      absorb_operand(node, 1, "permB");
    } else if (is(node, "Add", 2)) {
      absorb_sum(node);
    } else if (is_affine(node)) {
      absorb_concat(node);
    } else if (is(node, "Transpose", 1)) {
      absorb_transpose(node);
    } else if (const auto scaling = scaling_of(node)) {
      const Node* product = open_product(scaling->input);
      if (product == nullptr || !is_bare_matmul(*product) || !can_scale(*product, scaling->factor)) return;
      take_over(node, scaling->input);
      scale(node, scaling->factor);
    } else if (const auto activation = editor_.activation(node); activation && takes_activation(node.inputs[0])) {
      take_over(node, node.inputs[0]);
      set_fused_activation(node, *activation);
    }
  }

 private:
  // The float32 product that only this reader reads, if it has no activation yet.
  const Node* open_product(const std::string& name) const {
    const Node* node = editor_.sole_producer(name);
    return node != nullptr && editor_.is_float32(name) && has_epilogue(*node) && !node->has("activation") ? node
                                                                                                          : nullptr;
  }

  bool takes_activation(const std::string& name) const {
    const Node* node = editor_.sole_producer(name);
    return open_product(name) != nullptr || (node != nullptr && is_affine(*node) && !node->has("activation"));
  }

  void absorb_concat(Node& node) {
    const Node* concat = editor_.sole_producer(node.inputs[0]);
    if (concat == nullptr || !is(*concat, "Concat", concat->inputs.size()) || node.inputs.size() != 3 ||
        concat->attr<int64_t>("axis") != node.attr<int64_t>("axis"))
      return;
    const Node taken = editor_.take_producer(node.inputs[0]);
    node.inputs[0] = taken.inputs[0];
    node.inputs.insert(node.inputs.end(), taken.inputs.begin() + 1, taken.inputs.end());
  }

  void take_over(Node& node, const std::string& product) {
    Node taken = editor_.take_producer(product);
    make_fused(taken, taken.op_type);
    taken.outputs = node.outputs;
    node = std::move(taken);
  }

  std::optional<Scaling> scaling_of(const Node& node) const {
    const bool divides = is(node, "Div", 2);
    if (!divides && !is(node, "Mul", 2)) return std::nullopt;
    for (size_t i = divides ? 1 : 0; i < 2; ++i) {
      const auto constant = editor_.scalar(node.inputs[i], node.inputs[1 - i]);
      if (constant) return Scaling{node.inputs[1 - i], divides ? 1 / *constant : *constant};
    }
    return std::nullopt;
  }

  // An extreme scale may be what keeps the sums within range, so it must stay where it is.
  static bool can_scale(const Node& product, double factor) {
    return std::fabs(std::log2(std::fabs(product.attr<double>("alpha", 1) * factor))) <= 12;
  }
  static void scale(Node& product, double factor) {
    product.set({"alpha", static_cast<float>(product.attr<double>("alpha", 1) * factor)});
  }

  void absorb_operand(Node& node, size_t input, const char* perm) {
    while (const Node* before = editor_.producer(node.inputs[input])) {
      const auto scaling = scaling_of(*before);
      if (scaling && can_scale(node, scaling->factor)) {
        scale(node, scaling->factor);
        editor_.read_instead(node.inputs[input], scaling->input);
      } else if (is(*before, "Transpose", 1) && before->has("perm") && !node.has(perm)) {
        // The kernels are slow unless the innermost axis is one of the matrix's own.
        const Dims axes = permutation_of(*before);
        if (axes.size() < 2 || !axes.slice(axes.size() - 2).contains(axes.rank() - 1)) return;
        node.set({perm, axes});
        editor_.read_instead(node.inputs[input], before->inputs[0]);
      } else {
        return;
      }
      make_fused(node, "MatMul");
    }
  }

  void absorb_transpose(Node& node) {
    const Node* product = open_product(node.inputs[0]);
    if (product == nullptr || !is_bare_matmul(*product) || product->has("permY")) return;
    const Dims perm = permutation_of(node);
    if (perm.empty() || perm.back() != perm.rank() - 1) return;
    take_over(node, node.inputs[0]);
    node.set({"permY", perm});
  }

  void absorb_sum(Node& node) {
    for (size_t i = 0; i < 2; ++i) {
      const Node* product = open_product(node.inputs[i]);
      if (product == nullptr || product->has_input(3) || product->has("permY")) continue;
      const std::string addend = node.inputs[1 - i];
      const Tensor* constant = editor_.weights(addend);
      const Facts& b = editor_.facts(product->inputs[1]);
      const bool is_bias = is_bare_matmul(*product) && !product->has("permB") && constant != nullptr && b.rank >= 2 &&
                           constant->shape() == Shape{b.last_size};
      take_over(node, node.inputs[i]);
      node.inputs.resize(is_bias ? 3 : 4);
      node.inputs.back() = addend;
      return;
    }
  }

  Editor& editor_;
};

}  // namespace

void fuse_epilogues(Editor& editor) {
  if (!editor.any(&has_epilogue)) return;
  Fuser fuser(editor);
  editor.for_each([](const Node&) { return true; }, [&](Node& node) { fuser.visit(node); });
}

void fuse_attention(Editor& editor) {
  editor.for_each(&is_bare_matmul, [&](Node& node) {
    const Node* softmax = editor.sole_producer(node.inputs[0]);
    if (softmax == nullptr || !is(*softmax, "Softmax", 1) || node.has("alpha") || node.has("permA")) return;
    const Node* scores = editor.sole_producer(softmax->inputs[0]);
    if (scores == nullptr || !is_matmul(*scores) || !editor.is_float32(node.inputs[0])) return;
    if (scores->has_input(2) || scores->has("activation") || scores->has("permY")) return;
    // A constant is better packed once.
    if (editor.constant(scores->inputs[1]) != nullptr || editor.constant(node.inputs[1]) != nullptr) return;
    Node fused = make_node(node, "", 1, {scores->inputs[0], scores->inputs[1], node.inputs[1]}, node.outputs[0]);
    if (scores->has_input(3)) fused.inputs.push_back(scores->inputs[3]);
    make_fused(fused, "Attention");
    for (const char* name : {"alpha", "permA", "permB"}) {
      if (scores->has(name)) fused.set(*scores->find(name));
    }
    if (node.has("permB")) fused.set({"permV", node.attr<Dims>("permB")});
    if (node.has("permY")) fused.set(*node.find("permY"));
    fused.set({"axis", softmax->attr<int64_t>("axis")});
    fused.version = softmax->version;
    node = std::move(fused);
    editor.changed();
  });
}

}  // namespace lockstep::fusion
