// A convolution moves to [N, spatial..., C], and so does each node after it that can follow. Every moved node is
// followed by a Transpose that gives its old output back, and most of those end up unused.

#include <algorithm>
#include <unordered_map>

#include "engine/fusion/channel_affine.h"
#include "engine/fusion/editor.h"
#include "engine/fusion/fusion.h"
#include "ops/op.h"

namespace lockstep::fusion {
namespace {

// With fewer, most lanes would be idle, and the channels-first kernels fill them with pixels.
constexpr int64_t kFewestChannels = 6;
constexpr int64_t kManyChannels = 16;  // They fill a vector, which the colours of an image do not.

// Entries that go by the axes of a channels-first tensor, in their new order.
template <class Iterator>
void move_second_last(Iterator first, Iterator last) {
  std::rotate(first + 1, first + 2, last);
}

Dims to_last(int64_t rank) {
  Dims perm;
  for (int64_t axis = 0; axis < rank; ++axis) perm.push_back(axis);
  move_second_last(perm.begin(), perm.end());
  return perm;
}

Dims to_first(int64_t rank) {
  Dims perm = {0, rank - 1};
  for (int64_t axis = 1; axis < rank - 1; ++axis) perm.push_back(axis);
  return perm;
}

bool is_quantized_conv(const Node& node) {
  if (is(node, "QLinearConv", 8) || is(node, "QLinearConv", 9)) return !node.has("channels_last");
  return is_fused(node, "QuantizedConv");
}

class Mover {
 public:
  explicit Mover(Editor& editor) : editor_(editor) {}

  void visit(Node& node) {
    if (is(node, "Conv", 2) || is(node, "Conv", 3)) return move_conv(node, editor_.weights(node.inputs[1]));
    if (is_quantized_conv(node)) {
      const auto is_constant = [&](const std::string& name) { return editor_.constant(name) != nullptr; };
      if (std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_constant))
        move_conv(node, editor_.constant(node.inputs[3]));
      return;
    }
    if (node.version == 0 || node.outputs.empty() || std::count(node.outputs.begin(), node.outputs.end(), "") > 0)
      return;
    if (is(node, "Transpose", 1)) return follow_transpose(node);
    const auto computed =
        std::find_if(node.inputs.begin(), node.inputs.end(), [&](const auto& name) { return is_computed_last(name); });
    if (computed == node.inputs.end()) return;
    const int64_t rank = moved_.at(*computed).rank;
    if (is(node, "Shape", 1)) return move_shape(node, rank);
    Node moved = node;
    if (is_elementwise(node)  ? move_elementwise(moved, rank)
        : node.domain.empty() ? move_other(moved, rank)
                              : move_qlinear(moved, rank)) {
      replace(node, std::move(moved), rank);
    }
  }

 private:
  struct Moved {
    std::string name;
    int64_t rank;
    bool computed;  // The nodes that read it are to follow. Otherwise they may, if another of their inputs is.
  };

  bool is_computed_last(const std::string& name) const { return moved_.contains(name) && moved_.at(name).computed; }

  // Renames a value that has a channels-last form of this rank.
  bool rename(std::string& name, int64_t rank) const {
    const auto found = moved_.find(name);
    if (found == moved_.end() || found->second.rank != rank) return false;
    name = found->second.name;
    return true;
  }

  static Node transpose(const Node& origin, const std::string& from, const std::string& to, const Dims& perm) {
    Node node = make_node(origin, "Transpose", 13, {from}, to);
    node.set({"perm", perm});
    return node;
  }

  // A model that mixes convolutions with products goes to and fro by itself.
  void follow_transpose(Node& node) {
    const Dims perm = permutation_of(node);
    const int64_t rank = perm.rank();
    if (rank < 3) return;
    const std::string x = node.inputs[0];
    if (perm == to_last(rank) && move_reshape(x, rank)) {
      node = make_node(node, "Identity", 16, {moved_.at(x).name}, node.outputs[0]);
      return editor_.forward(node.outputs[0], node.inputs[0]);
    }
    if (perm == to_first(rank)) moved_[node.outputs[0]] = {x, rank, editor_.facts(x).last_size >= kManyChannels};
  }

  // Gives the result of a Reshape a channels-last form, if its input has one. Only a reader tells its rank.
  bool move_reshape(const std::string& name, int64_t rank) {
    const Node* reshape = editor_.producer(name, "Reshape", 2);
    if (reshape == nullptr || moved_.contains(name) || !moved_.contains(reshape->inputs[0])) return false;
    const Moved source = moved_.at(reshape->inputs[0]);
    Node moved = *reshape;
    make_fused(moved, "ChannelsLastReshape");
    moved.set({"to_first", to_first(source.rank)});
    moved.set({"perm", to_last(rank)});
    moved.inputs[0] = source.name;
    moved.outputs[0] = editor_.new_name(name);
    moved_[name] = {moved.outputs[0], rank, false};
    editor_.insert(std::move(moved));
    return true;
  }

  void replace(Node& node, Node moved, int64_t rank) {
    moved.name = node.label();
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      moved.outputs[i] = editor_.new_name(node.outputs[i]);
      moved_[node.outputs[i]] = {moved.outputs[i], rank, true};
    }
    editor_.insert(std::move(moved));
    // Most make an image larger, so that it is their input that is better transposed.
    if (node.op_type == "Resize") return;
    for (const std::string& name : node.outputs)
      editor_.insert(transpose(node, moved_[name].name, name, to_first(rank)));
    node = {};
  }

  void move_conv(Node& node, const Tensor* weights) {
    const auto group = node.attr<int64_t>("group", 1);
    if (weights == nullptr || weights->rank() < 3 || weights->size() == 0 || group < 1) return;
    const int64_t rank = weights->rank();
    const int64_t filters = weights->dim(0) / group;
    const bool depthwise = filters == 1 && weights->dim(1) == 1;
    const bool shares_vectors = filters == weights->dim(1) && (filters == 1 || filters == 2 || filters == 4);
    const bool pointwise = group == 1 && weights->shape().product(2) == 1;
    const std::string& x = node.inputs[0];
    if ((shares_vectors ? group * filters : filters) < kFewestChannels && !(pointwise && is_computed_last(x))) return;
    if (const int64_t given = editor_.facts(x).rank; given >= 0 && given != rank) return;
    move_reshape(x, rank);
    if (depthwise && !moved_.contains(x)) return;  // It is too cheap to pay for a Transpose.

    if (!moved_.contains(x)) {
      moved_[x] = {editor_.new_name(x), rank, false};
      editor_.insert(transpose(node, x, moved_[x].name, to_last(rank)));
    }
    Node moved = node;
    if (node.op_type == "Conv") {
      make_fused(moved, "ChannelsLastConv");
    } else {
      make_fused(moved, "QuantizedConv");
      moved.set({"channels_last", 1});
      moved.set({"float_bias", node.domain.empty() ? 0 : 1});
    }
    if (rename(moved.inputs[0], rank)) replace(node, std::move(moved), rank);
  }

  bool move_elementwise(Node& node, int64_t rank) {
    if (node.op_type == "Clip") return rename(node.inputs[0], rank);
    return std::all_of(node.inputs.begin(), node.inputs.end(),
                       [&](std::string& name) { return rename(name, rank) || move_constant(name, rank); });
  }

  // Of com.microsoft's operators on bytes, in which each operand is followed by its scale and its zero point.
  bool move_qlinear(Node& node, int64_t rank) {
    if (node.domain != kMicrosoftDomain || node.has("channels_last")) return false;
    const std::string& op = node.op_type;
    if (op == "QLinearSigmoid" || op == "QLinearLeakyRelu") return rename(node.inputs[0], rank);
    if (op == "QLinearAdd" || op == "QLinearMul") {
      const auto move = [&](size_t i) { return rename(node.inputs[i], rank) || move_constant(node.inputs[i], rank); };
      return node.has_input(3) && (is_computed_last(node.inputs[0]) || is_computed_last(node.inputs[3])) && move(0) &&
             move(3);
    }
    if (op != "QLinearConcat") return false;
    node.set({"axis", moved_axes({node.attr<int64_t>("axis")}, rank)[0]});
    for (size_t i = 2; i < node.inputs.size(); i += 3) {
      if (!rename(node.inputs[i], rank)) return false;
    }
    return true;
  }

  // A constant that is broadcast against the image, if it needs no more than a new shape.
  bool move_constant(std::string& name, int64_t rank) {
    const Tensor* constant = editor_.constant(name);
    if (constant == nullptr || constant->rank() > rank) return false;
    if (constant->size() == 1) return true;
    Shape shape = constant->shape();
    while (shape.rank() < rank) shape.insert(0, 1);
    if (shape[1] != 1 && shape.product(2) != 1) return false;
    move_second_last(shape.begin(), shape.end());
    name = editor_.add_constant(name, constant->reshaped(shape));
    return true;
  }

  // Where some axes of the image have gone. With none given, where all of them have.
  static Dims moved_axes(const Dims& axes, int64_t rank) {
    const Dims places = to_first(rank);
    Dims moved = normalize_axes(axes, rank);
    for (int64_t& axis : moved) axis = places[axis];
    return axes.empty() ? places : moved;
  }

  // Replaces input 3, a constant list of axes.
  bool move_axes_input(Node& node, int64_t rank) {
    const Tensor* given = node.has_input(3) ? editor_.constant(node.inputs[3]) : nullptr;
    if (node.has_input(3) && (given == nullptr || given->size() == 0)) return false;
    const Tensor axes = Tensor::vector(moved_axes(given != nullptr ? given->to_dims() : Dims(), rank));
    node.inputs.resize(std::max<size_t>(node.inputs.size(), 4));
    node.inputs[3] = editor_.add_constant(node.outputs[0], given != nullptr ? axes.cast(given->dtype()) : axes);
    return true;
  }

  bool move_other(Node& node, int64_t rank) {
    const std::string op = node.op_type;
    if (op == "Concat" || op == "Split") node.set({"axis", moved_axes({node.attr<int64_t>("axis")}, rank)[0]});
    if (op == "Concat") {
      return std::all_of(node.inputs.begin(), node.inputs.end(), [&](std::string& name) { return rename(name, rank); });
    }
    if (op == "QuantizeLinear" || op == "DequantizeLinear") {
      const auto is_single = [&](const std::string& name) {
        return name.empty() || (editor_.constant(name) != nullptr && editor_.constant(name)->size() == 1);
      };
      return std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_single) && rename(node.inputs[0], rank);
    }
    const DType type = editor_.facts(node.inputs[0]).dtype;
    if (op == "MaxPool" && (type == DType::Int8 || type == DType::UInt8))
      return rename(node.inputs[0], rank) && move_pool(node, rank);
    const auto affine = batch_norm_affine(editor_, node);
    if (!editor_.is_float32(node.inputs[0]) || !rename(node.inputs[0], rank)) return false;
    if (affine) return move_batch_norm(node, *affine, rank);
    if (op == "Split") return true;
    if (op == "Slice") return node.has_input(3) && move_axes_input(node, rank);
    if (op == "Pad" && node.version >= 11) {
      node.version = std::max(node.version, 18);  // The first with `axes`.
      return move_axes_input(node, rank);
    }
    if (op == "Resize" && node.version >= 11) {
      node.set({"axes", moved_axes(node.attr<Dims>("axes", {}), rank)});
      return true;
    }
    return move_pool(node, rank);
  }

  bool move_pool(Node& node, int64_t rank) const {
    const std::string op = node.op_type;
    const bool windowed = (op == "MaxPool" || op == "AveragePool") && !node.attr<Dims>("kernel_shape").empty();
    if (op == "ReduceMean" && node.attr<bool>("keepdims", true)) {
      const Dims axes = normalize_axes(editor_.reduced_axes(node), rank);
      if (axes.rank() != rank - 2 || axes.contains(0) || axes.contains(1)) return false;
    } else if (!windowed && op != "GlobalMaxPool" && op != "GlobalAveragePool") {
      return false;
    }
    if (node.outputs.size() != 1) return false;
    if (!windowed) node.attributes.clear();
    node.inputs.resize(1);
    make_fused(node, op.ends_with("MaxPool") ? "ChannelsLastMaxPool" : "ChannelsLastAveragePool");
    return true;
  }

  bool move_batch_norm(Node& node, ChannelAffine affine, int64_t rank) {
    if (affine.scale.empty()) return false;
    for (size_t c = 0; c < affine.scale.size(); ++c) affine.shift[c] -= affine.mean[c] * affine.scale[c];
    node.inputs = {node.inputs[0],
                   editor_.add_constant(node.outputs[0], Tensor::vector(affine.scale).cast(DType::Float32)),
                   editor_.add_constant(node.outputs[0], Tensor::vector(affine.shift).cast(DType::Float32))};
    node.attributes = {{"axis", rank - 1}};
    make_fused(node, "ChannelsLastAffine");
    return true;
  }

  // Asking for a shape must not cost a Transpose.
  void move_shape(Node& node, int64_t rank) {
    if (node.attr<int64_t>("start", 0) != 0 || node.has("end")) return;
    const std::string sizes = editor_.new_name(node.outputs[0]);
    editor_.insert(make_node(node, "Shape", 13, {moved_.at(node.inputs[0]).name}, sizes));
    node = make_node(node, "Gather", 13, {sizes, editor_.add_constant(sizes, Tensor::vector(to_first(rank)))},
                     node.outputs[0]);
    node.set({"axis", 0});
  }

  Editor& editor_;
  std::unordered_map<std::string, Moved> moved_;
};

}  // namespace

void move_channels_last(Editor& editor) {
  if (!editor.any([](const Node& node) { return node.op_type == "Conv" || is_quantized_conv(node); })) return;
  Mover mover(editor);
  editor.for_each([](const Node&) { return true; }, [&](Node& node) { mover.visit(node); });
}

}  // namespace lockstep::fusion
