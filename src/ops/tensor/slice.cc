// Cutting tensors apart and joining them.

#include <algorithm>

#include "ops/op.h"
#include "ops/tensor/arguments.h"
#include "ops/tensor/strided.h"

namespace lockstep {
namespace {

class Concat : public Moving {
 public:
  explicit Concat(const Node& node)
      : axis_(node.version < 4 ? node.attr<int64_t>("axis", 1) : node.attr<int64_t>("axis")) {}

  void run(Call& call) const {
    call.set(0, concatenated(
                    call.input_count(), [&call](size_t i) -> const Tensor& { return call.input(i); }, axis_));
  }

 private:
  int64_t axis_;
};

class Split : public Moving {
 public:
  explicit Split(const Node& node)
      : split_(node, "split", 1),
        axis_(node.attr<int64_t>("axis", 0)),
        parts_(static_cast<int64_t>(node.outputs.size())),
        last_may_be_smaller_(node.version >= 18),
        sizes_are_floats_(node.version == 1) {
    const auto declared = node.attr<int64_t>("num_outputs", parts_);
    if (declared != parts_) fail("num_outputs is {}, but the node has {} outputs", declared, parts_);
    if (parts_ == 0) fail("the node has no outputs");
  }

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    const int64_t axis = normalize_axis(axis_, x.rank());
    const int64_t length = x.shape()[axis];
    Dims sizes;
    if (split_.given(call)) sizes = sizes_are_floats_ && call.has_input(1) ? call.input(1).to_dims() : split_.get(call);
    if (sizes.empty()) sizes = equal_sizes(length);
    if (sizes.rank() != parts_) fail("the sizes {} do not match the node's {} outputs", sizes, parts_);
    check_split(sizes, length);
    for (int64_t i = 0, first = 0; i < parts_; first += sizes[i++]) {
      if (call.wants(i)) call.set(i, slice_along(x, axis, first, sizes[i]));
    }
  }

 private:
  Dims equal_sizes(int64_t length) const {
    Dims sizes(parts_, ceil_div(length, parts_));
    sizes.back() = length - checked_mul(sizes[0], parts_ - 1);
    if (sizes.back() < (last_may_be_smaller_ ? 0 : sizes[0])) {
      fail("an axis of size {} does not split into {} equal parts", length, parts_);
    }
    return sizes;
  }

  ListArgument split_;
  int64_t axis_, parts_;
  bool last_may_be_smaller_, sizes_are_floats_;
};

class Slice : public Moving {
 public:
  explicit Slice(const Node& node) : starts_(node, "starts", 1), ends_(node, "ends", 2), axes_(node, "axes", 3) {}

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    const Dims starts = starts_.get(call);
    const Dims ends = ends_.get(call);
    const Dims axes = normalize_axes(axes_.given(call) ? axes_.get(call) : first_axes(starts.rank()), x.rank());
    const Dims steps = call.has_input(4) ? list_input(call, 4) : Dims(starts.size(), 1);
    if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
      fail("the starts {}, ends {}, axes {} and steps {} differ in length", starts, ends, axes, steps);
    }
    Shape shape = x.shape();
    Layout source{strides_of(shape)};
    for (size_t i = 0; i < axes.size(); ++i) {
      const auto [first, count] = positions(starts[i], ends[i], steps[i], shape[axes[i]]);
      shape[axes[i]] = count;
      if (count > 0) source.offset += first * source.strides[axes[i]];
      if (count > 1)
        source.strides[axes[i]] *= steps[i];  // A step that is never taken may be large enough to overflow.
    }
    call.set(0, strided(x, source, shape));
  }

 private:
  struct Positions {
    int64_t first, count;
  };

  static Positions positions(int64_t start, int64_t end, int64_t step, int64_t size) {
    if (step == 0) fail("a step is 0");
    if (size == 0) return {0, 0};
    if (start < 0) start += size;
    if (end < 0) end += size;
    if (step > 0) {
      start = std::clamp<int64_t>(start, 0, size);
      end = std::clamp<int64_t>(end, 0, size);
      return {start, end > start ? (end - start - 1) / step + 1 : 0};
    }
    start = std::clamp<int64_t>(start, 0, size - 1);
    end = std::clamp<int64_t>(end, -1, size - 1);
    return {start, end < start ? (end - start + 1) / step + 1 : 0};
  }

  ListArgument starts_, ends_, axes_;
};

}  // namespace

void register_slice(Registry& ops) {
  ops.add<Concat>("Concat");
  ops.add<Split>("Split");
  ops.add<Slice>("Slice");
}

}  // namespace lockstep
