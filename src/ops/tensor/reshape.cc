// Operators that read or change only a tensor's shape. Their results share the input's elements.

#include <algorithm>
#include <limits>

#include "ops/nn/window.h"
#include "ops/op.h"
#include "ops/readings.h"
#include "ops/tensor/arguments.h"
#include "ops/tensor/strided.h"

namespace lockstep {
namespace {

struct Identity : Moving {
  static void run(Call& call) { call.set(0, call.value(0)); }
};

struct ShapeReader : Lossless {
  static Role role(size_t /*output*/) { return Role::ReadsShape; }
};

class ShapeOf : public ShapeReader {
 public:
  explicit ShapeOf(const Node& node)
      : start_(node.attr<int64_t>("start", 0)), end_(node.attr<int64_t>("end", std::numeric_limits<int64_t>::max())) {}

  void run(Call& call) const {
    const Shape& shape = call.shape(0);
    const auto clamped = [rank = shape.rank()](int64_t axis) {
      return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
    };
    const int64_t start = clamped(start_);
    const int64_t count = std::max<int64_t>(clamped(end_) - start, 0);
    std::copy_n(shape.begin() + start, count, call.output<int64_t>(0, {count}, DType::Int64));
  }

 private:
  int64_t start_, end_;
};

struct Size : ShapeReader {
  static void run(Call& call) { call.set(0, Tensor::scalar(call.input(0).size())); }
};

class Reshape : public Moving {
 public:
  explicit Reshape(const Node& node) : shape_(node, "shape", 1), allow_zero_(node.attr<bool>("allowzero", false)) {}

  void run(Call& call) const { call.set(0, call.input(0).reshaped(shape_for(call.input(0), call))); }

 protected:
  Shape shape_for(const Tensor& x, const Call& call) const {
    Shape shape = shape_.get(call);
    const auto refuse = [&](const char* why) { fail("cannot reshape {} to {}: {}", x.shape(), shape_.get(call), why); };
    int64_t* inferred = nullptr;
    for (int64_t i = 0; i < shape.rank(); ++i) {
      if (shape[i] == 0 && !allow_zero_) {
        if (i >= x.rank()) refuse("a 0 copies the size of an axis that the input lacks");
        shape[i] = x.shape()[i];
      } else if (shape[i] < 0) {
        if (shape[i] != -1 || inferred != nullptr) refuse("one -1 is the only negative size allowed");
        inferred = &shape[i];
        *inferred = 1;
      }
    }
    if (inferred != nullptr) {
      const int64_t known = shape.product();
      if (known == 0) refuse("beside a size of 0, the -1 could be anything");
      *inferred = x.size() / known;
    }
    if (shape.product() != x.size()) refuse("the numbers of elements differ");
    return shape;
  }

 private:
  ListArgument shape_;
  bool allow_zero_;
};

// The Reshape of an image, whose input and output have their channels last. `perm` is the one that would put the
// output's there. Nothing moves if the batch and the channels stay, as between an image and its tokens.
class ChannelsLastReshape : public Reshape {
 public:
  explicit ChannelsLastReshape(const Node& node)
      : Reshape(node), to_first_(node.attr<Dims>("to_first")), to_last_(node.attr<Dims>("perm")) {}

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    if (x.rank() != to_first_.rank()) transposed(x, to_first_);  // It tells what is wrong.
    const Shape shape = shape_for(x.reshaped(channels_first_shape(x.shape())), call);
    const bool stays =
        shape.rank() == to_last_.rank() && shape.rank() > 1 && shape[0] == x.dim(0) && shape[1] == x.dim(-1);
    call.set(0, stays ? x.reshaped(channels_last_shape(shape[0], shape.slice(2), shape[1]))
                      : transposed(transposed(x, to_first_).reshaped(shape), to_last_));
  }

 private:
  Dims to_first_, to_last_;
};

class Flatten : public Moving {
 public:
  explicit Flatten(const Node& node) : axis_(node.attr<int64_t>("axis")) {}

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    const int64_t axis = axis_ == x.rank() ? axis_ : normalize_axis(axis_, x.rank());
    call.set(0, x.reshaped({x.shape().product(0, axis), x.shape().product(axis)}));
  }

 private:
  int64_t axis_;
};

class Squeeze : public Moving {
 public:
  explicit Squeeze(const Node& node) : axes_(node, "axes", 1) {}

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    if (!axes_.given(call)) return call.set(0, without_ones(x));
    Dims dropped(x.shape().size());
    for (const int64_t axis : axes_.get(call)) {
      if (x.dim(axis) != 1) fail("cannot squeeze axis {} of the shape {}: its size is not 1", axis, x.shape());
      dropped[normalize_axis(axis, x.rank())] = 1;
    }
    Shape shape;
    for (int64_t i = 0; i < x.rank(); ++i) {
      if (dropped[i] == 0) shape.push_back(x.shape()[i]);
    }
    call.set(0, x.reshaped(std::move(shape)));
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    if (!axes_.given(call) || !axes_.get(call).empty()) return Rule::equal();
    return equal_or_other_reading([&call] { return without_ones(call.input(0)); },
                                  "the specification does not say whether an empty list of axes counts as none given");
  }

 private:
  static Tensor without_ones(const Tensor& x) {
    Shape shape;
    for (const int64_t size : x.shape()) {
      if (size != 1) shape.push_back(size);
    }
    return x.reshaped(std::move(shape));
  }

  ListArgument axes_;
};

class Unsqueeze : public Moving {
 public:
  explicit Unsqueeze(const Node& node) : axes_(node, "axes", 1) {}

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    const Dims axes = axes_.get(call);
    Shape shape(x.shape().size() + axes.size());
    for (const int64_t axis : normalize_axes(axes, shape.rank())) shape[axis] = 1;
    const int64_t* next = x.shape().begin();
    for (int64_t& size : shape) {
      if (size == 0) size = *next++;
    }
    call.set(0, x.reshaped(std::move(shape)));
  }

 private:
  ListArgument axes_;
};

}  // namespace

void register_reshape(Registry& ops) {
  ops.add<Identity>("Identity");
  ops.add<ShapeOf>("Shape");
  ops.add<Size>("Size");
  ops.add<Reshape>("Reshape");
  ops.add<ChannelsLastReshape>({kFusedDomain, "ChannelsLastReshape"});
  ops.add<Flatten>("Flatten");
  ops.add<Squeeze>("Squeeze");
  ops.add<Unsqueeze>("Unsqueeze");
}

}  // namespace lockstep
