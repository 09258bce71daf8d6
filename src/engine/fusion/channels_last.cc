// A convolution moves to [N, spatial..., C], and so does each node after it that can follow. Every moved node is
// followed by a Transpose that gives its old output back, and most of those end up unused.

#include <algorithm>
#include <unordered_map>

#include "engine/fusion/channel_affine.h"
#include "engine/fusion/editor.h"
#include "engine/fusion/fusion.h"

namespace lockstep::fusion {
namespace {

// With fewer, most lanes would be idle, and the channels-first kernels fill them with pixels.
constexpr int64_t kFewestChannels = 6;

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

class Mover {
 public:
  explicit Mover(Editor& editor) : editor_(editor) {}

  void visit(Node& node) {
    if (is(node, "Conv", 2) || is(node, "Conv", 3)) return move_conv(node);
    if (node.version == 0 || node.outputs.size() != 1 || !node.has_output(0)) return;
    const auto computed =
        std::find_if(node.inputs.begin(), node.inputs.end(), [&](const auto& name) { return is_computed_last(name); });
    if (computed == node.inputs.end()) return;
    const int64_t rank = moved_.at(*computed).rank;
    Node moved = node;
    if (is_elementwise(node) ? move_elementwise(moved, rank) : node.domain.empty() && move_other(moved, rank)) {
      replace(node, std::move(moved), rank);
    }
  }

 private:
  struct Moved {
    std::string name;
    int64_t rank;
    bool computed;  // Rather than transposed from the original.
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

  void replace(Node& node, Node moved, int64_t rank) {
    const std::string name = editor_.new_name(node.outputs[0]);
    moved.name = node.label();
    moved.outputs = {name};
    editor_.insert(std::move(moved));
    moved_[node.outputs[0]] = {name, rank, true};
    node = transpose(node, name, node.outputs[0], to_first(rank));
  }

  void move_conv(Node& node) {
    const Tensor* weights = editor_.weights(node.inputs[1]);
    const auto group = node.attr<int64_t>("group", 1);
    if (weights == nullptr || weights->rank() < 3 || weights->size() == 0 || group < 1) return;
    const int64_t rank = weights->rank();
    const int64_t filters = weights->dim(0) / group;
    const bool depthwise = filters == 1 && weights->dim(1) == 1;
    const bool pointwise = group == 1 && weights->shape().product(2) == 1;
    const std::string& x = node.inputs[0];
    if ((depthwise ? group : filters) < kFewestChannels && !(pointwise && is_computed_last(x))) return;
    if (const int64_t given = editor_.facts(x).rank; given >= 0 && given != rank) return;

    if (!moved_.contains(x)) {
      moved_[x] = {editor_.new_name(x), rank, false};
      editor_.insert(transpose(node, x, moved_[x].name, to_last(rank)));
    }
    Node moved = node;
    make_fused(moved, "ChannelsLastConv");
    if (rename(moved.inputs[0], rank)) replace(node, std::move(moved), rank);
  }

  bool move_elementwise(Node& node, int64_t rank) {
    if (node.op_type == "Clip") return rename(node.inputs[0], rank);
    return std::all_of(node.inputs.begin(), node.inputs.end(),
                       [&](std::string& name) { return rename(name, rank) || move_constant(name, rank); });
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

  // A constant vector with `lists` runs of one entry for each axis.
  template <class T>
  bool move_list(std::string& name, int64_t rank, int64_t lists) {
    const Tensor* constant = editor_.constant(name);
    if (constant == nullptr || constant->dtype() != dtype_of<T>() || constant->size() != rank * lists) return false;
    Tensor moved = constant->clone();
    for (T* list = moved.data<T>(); lists-- > 0; list += rank) move_second_last(list, list + rank);
    name = editor_.add_constant(name, std::move(moved));
    return true;
  }

  bool move_other(Node& node, int64_t rank) {
    const std::string op = node.op_type;
    if (op == "Concat") {
      node.set({"axis", to_first(rank)[normalize_axis(node.attr<int64_t>("axis"), rank)]});
      return std::all_of(node.inputs.begin(), node.inputs.end(), [&](std::string& name) { return rename(name, rank); });
    }
    const auto affine = batch_norm_affine(editor_, node);
    if (!editor_.is_float32(node.inputs[0]) || !rename(node.inputs[0], rank)) return false;
    if (affine) return move_batch_norm(node, *affine);
    if (op == "Pad") return node.has_input(1) && !node.has_input(3) && move_list<int64_t>(node.inputs[1], rank, 2);
    const bool global = op == "GlobalMaxPool" || op == "GlobalAveragePool";
    const bool windowed = (op == "MaxPool" || op == "AveragePool") && !node.attr<Dims>("kernel_shape").empty();
    if (!windowed && !(global && node.attributes.empty())) return false;
    make_fused(node, op.ends_with("MaxPool") ? "ChannelsLastMaxPool" : "ChannelsLastAveragePool");
    return true;
  }

  // The mean is still subtracted first, so that an offset in the data costs no accuracy.
  bool move_batch_norm(Node& node, const ChannelAffine& affine) {
    const auto step = [&](const char* op, const std::string& input, const std::vector<double>& values) {
      const std::string constant = editor_.add_constant(node.outputs[0], Tensor::vector(values).cast(DType::Float32));
      return make_node(node, op, 14, {input, constant}, editor_.new_name(node.outputs[0]));
    };
    const Node centre = step("Sub", node.inputs[0], affine.mean);
    const Node scale = step("Mul", centre.outputs[0], affine.scale);
    editor_.insert(centre);
    editor_.insert(scale);
    node = step("Add", scale.outputs[0], affine.shift);
    return true;
  }

  Editor& editor_;
  std::unordered_map<std::string, Moved> moved_;
};

}  // namespace

void move_channels_last(Editor& editor) {
  if (!editor.any([](const Node& node) { return node.op_type == "Conv"; })) return;
  Mover mover(editor);
  editor.for_each([](const Node&) { return true; }, [&](Node& node) { mover.visit(node); });
}

}  // namespace lockstep::fusion
