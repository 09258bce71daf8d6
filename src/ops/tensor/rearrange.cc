// Operators that reorder or repeat a tensor's elements by a fixed pattern.

#include <algorithm>
#include <optional>

#include "ops/op.h"
#include "ops/tensor/arguments.h"
#include "ops/tensor/strided.h"

namespace lockstep {
namespace {

class Transpose : public Moving {
 public:
  explicit Transpose(const Node& node) {
    if (node.has("perm")) perm_ = node.attr<Dims>("perm");
  }

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    if (perm_) return call.set(0, transposed(x, *perm_));
    Dims reversed = first_axes(x.rank());
    std::reverse(reversed.begin(), reversed.end());
    call.set(0, transposed(x, reversed));
  }

 private:
  std::optional<Dims> perm_;
};

struct Expand : Moving {
  static void run(Call& call) {
    call.set(0, broadcast_to(call.input(0), broadcast_shapes(call.shape(0), list_input(call, 1))));
  }
};

class Tile : public Moving {
 public:
  explicit Tile(const Node& node) : single_axis_(node.version < 6) {}

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    Dims repeats(x.shape().size(), 1);
    if (single_axis_) {
      repeats[normalize_axis(call.input(2).item<int64_t>(), x.rank())] = call.input(1).item<int64_t>();
    } else {
      repeats = list_input(call, 1);
    }
    if (repeats.rank() != x.rank() || std::any_of(repeats.begin(), repeats.end(), [](int64_t n) { return n < 0; })) {
      fail("the repeats {} must give a count for each axis of the shape {}", repeats, x.shape());
    }
    // Tiling broadcasts along a new axis before each old one.
    Shape spaced, repeated, shape;
    for (int64_t i = 0; i < x.rank(); ++i) {
      spaced.append({1, x.shape()[i]});
      repeated.append({repeats[i], x.shape()[i]});
      shape.push_back(checked_mul(repeats[i], x.shape()[i]));
    }
    call.set(0, broadcast_to(x.reshaped(spaced), repeated).reshaped(shape));
  }

 private:
  bool single_axis_;
};

// DepthToSpace and SpaceToDepth, which undo each other.
class BlockShuffle : public Moving {
 public:
  enum class Direction : uint8_t { ToSpace, ToDepth };

  BlockShuffle(const Node& node, Direction direction)
      : direction_(direction),
        order_(node.choice<Order>("mode", {"DCR", "CRD"})),
        block_(node.attr<int64_t>("blocksize")) {
    if (block_ < 1) fail("the blocksize {} is not positive", block_);
  }

  void run(Call& call) const {
    call.expect_rank(0, 4);
    call.set(0, direction_ == Direction::ToSpace ? to_space(call.input(0)) : to_depth(call.input(0)));
  }

 private:
  // Whether the position within a block is the slow or the fast part of a deep channel's number.
  enum class Order : uint8_t { BlockFirst, ChannelFirst };

  Tensor to_space(const Tensor& x) const {
    const int64_t area = checked_mul(block_, block_);
    if (x.dim(1) % area != 0) fail("{} channels do not make whole blocks of {} by {}", x.dim(1), block_, block_);
    const int64_t n = x.dim(0), c = x.dim(1) / area, h = x.dim(2), w = x.dim(3);
    const Tensor y = order_ == Order::BlockFirst
                         ? transposed(x.reshaped({n, block_, block_, c, h, w}), {0, 3, 4, 1, 5, 2})
                         : transposed(x.reshaped({n, c, block_, block_, h, w}), {0, 1, 4, 2, 5, 3});
    return y.reshaped({n, c, h * block_, w * block_});
  }

  Tensor to_depth(const Tensor& x) const {
    if (x.dim(2) % block_ != 0 || x.dim(3) % block_ != 0) {
      fail("an image of {} by {} does not make whole blocks of {} by {}", x.dim(2), x.dim(3), block_, block_);
    }
    const int64_t n = x.dim(0), c = x.dim(1), h = x.dim(2) / block_, w = x.dim(3) / block_;
    const Dims perm = order_ == Order::BlockFirst ? Dims{0, 3, 5, 1, 2, 4} : Dims{0, 1, 3, 5, 2, 4};
    const Tensor y = transposed(x.reshaped({n, c, h, block_, w, block_}), perm);
    return y.reshaped({n, c * block_ * block_, h, w});
  }

  Direction direction_;
  Order order_;
  int64_t block_;
};

class ReverseSequence : public Moving {
 public:
  explicit ReverseSequence(const Node& node)
      : batch_axis_(node.attr<int64_t>("batch_axis")), time_axis_(node.attr<int64_t>("time_axis")) {
    if (std::min(batch_axis_, time_axis_) != 0 || std::max(batch_axis_, time_axis_) != 1) {
      fail("batch_axis and time_axis must be 0 and 1 in either order, but are {} and {}", batch_axis_, time_axis_);
    }
  }

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    const int64_t batch = x.dim(batch_axis_);
    const int64_t steps = x.dim(time_axis_);
    call.expect_shape(1, {batch});
    const int64_t* lengths = integer_input(call, 1).data<int64_t>();
    const Dims strides = strides_of(x.shape());
    const int64_t step = strides[time_axis_];
    Tensor y = x.clone();
    for (int64_t b = 0; b < batch; ++b) {
      const int64_t length = lengths[b];
      if (length < 0 || length > steps) fail("the sequence length {} is out of the range [0, {}]", length, steps);
      const int64_t first = b * strides[batch_axis_];
      copy_strided(x, {{-step, 1}, first + (length - 1) * step}, y, {{step, 1}, first}, {length, strides[1]});
    }
    call.set(0, std::move(y));
  }

 private:
  int64_t batch_axis_, time_axis_;
};

class Trilu : public Moving {
 public:
  explicit Trilu(const Node& node) : upper_(node.attr<bool>("upper")) {}

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    if (x.rank() < 2) fail("the input must have rank 2 or more, but has the shape {}", x.shape());
    if (x.size() == 0) return call.set(0, x);
    const int64_t rows = x.dim(-2);
    const int64_t columns = x.dim(-1);
    const int64_t k = std::clamp(call.item<int64_t>(1, 0), -rows, columns);
    Tensor y = Tensor::zeros(x.dtype(), x.shape()).declared_as(x.declared());
    parallel_for(x.size() / columns, grain_for(columns), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t edge = std::clamp<int64_t>(row % rows + k + (upper_ ? 0 : 1), 0, columns);
        const int64_t first = row * columns + (upper_ ? edge : 0);
        copy_elements(x, first, y, first, upper_ ? columns - edge : edge);
      }
    });
    call.set(0, std::move(y));
  }

 private:
  bool upper_;
};

}  // namespace

void register_rearrange(Registry& ops) {
  ops.add<Transpose>("Transpose");
  ops.add<Expand>("Expand");
  ops.add<Tile>("Tile");
  ops.add<BlockShuffle>("DepthToSpace", {}, BlockShuffle::Direction::ToSpace);
  ops.add<BlockShuffle>("SpaceToDepth", {}, BlockShuffle::Direction::ToDepth);
  ops.add<ReverseSequence>("ReverseSequence");
  ops.add<Trilu>("Trilu");
}

}  // namespace lockstep
