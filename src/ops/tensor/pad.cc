// Pad and CenterCropPad.

#include <algorithm>
#include <optional>

#include "ops/op.h"
#include "ops/readings.h"
#include "ops/tensor/arguments.h"
#include "ops/tensor/strided.h"

namespace lockstep {
namespace {

enum class PadMode : uint8_t { Constant, Reflect, Edge, Wrap };

// What is added before and after each axis. A negative amount crops.
struct Margins {
  explicit Margins(int64_t rank) : before(rank), after(rank) {}
  Dims before, after;
};

// Fills one margin of `y` along one axis. `box` and `layout` cover the known elements next to it, and `direction` is
// the side that it lies on: -1 before, 1 after.
void fill_margin(Tensor& y, Layout layout, Shape box, int64_t axis, int64_t direction, int64_t width, PadMode mode,
                 const Tensor& value) {
  const int64_t known = box[axis];
  const int64_t stride = layout.strides[axis];
  const int64_t origin = layout.offset + (direction > 0 ? (known - 1) * stride : 0);
  // The slices from `first` to `last`, counted outwards from the edge, which is 0 itself.
  const auto offset_of = [&](int64_t first, int64_t last) { return origin + (direction > 0 ? first : -last) * stride; };
  if (mode == PadMode::Reflect && known == 1) mode = PadMode::Edge;

  // A margin that is wider than the data repeats it, so it is filled a period at a time.
  const int64_t period = mode == PadMode::Reflect ? known - 1 : mode == PadMode::Wrap ? known : width;
  for (int64_t done = 0; done < width; done += period) {
    box[axis] = std::min(period, width - done);
    layout.offset = offset_of(done + 1, done + box[axis]);
    Layout source = layout;
    switch (mode) {
      case PadMode::Constant: source = {Dims(box.size(), 0)}; break;
      case PadMode::Edge:
        source.offset = origin;
        source.strides[axis] = 0;
        break;
      case PadMode::Reflect:
        source.offset = 2 * offset_of(done, done) - layout.offset;
        source.strides[axis] = -stride;
        break;
      case PadMode::Wrap: source.offset -= direction * known * stride; break;
    }
    copy_strided(mode == PadMode::Constant ? value : y, source, y, layout, box);
  }
}

// Crops first, and then pads what is left. `value` is stored as `x` is.
Tensor padded(const Tensor& x, const Margins& margins, PadMode mode, const Tensor& value) {
  Shape shape, box;
  Layout source{strides_of(x.shape())};
  for (int64_t i = 0; i < x.rank(); ++i) {
    const int64_t size = x.shape()[i];
    shape.push_back(checked_add(checked_add(size, margins.before[i]), margins.after[i]));
    if (shape[i] < 0)
      fail("the pads {} and {} crop more than the {} elements of axis {}", margins.before[i], margins.after[i], size,
           i);
    const int64_t first = -std::clamp<int64_t>(margins.before[i], -size, 0);
    box.push_back(std::max<int64_t>(size - first + std::min<int64_t>(margins.after[i], 0), 0));
    if (box[i] > 0) source.offset += first * source.strides[i];
  }
  if (box == shape || shape.product() == 0) return strided(x, source, shape);
  if (box.product() == 0) {
    if (mode != PadMode::Constant) fail("no element of the shape {} is left to pad with", x.shape());
    return filled(value, shape).declared_as(x.declared());
  }

  Tensor y = x.like(shape);
  Layout target{strides_of(shape)};
  for (int64_t i = 0; i < x.rank(); ++i) target.offset += std::max<int64_t>(margins.before[i], 0) * target.strides[i];
  copy_strided(x, source, y, target, box);
  // The box grows by one axis at a time, the last first, so that most of the margins are copied as long runs.
  for (int64_t i = x.rank() - 1; i >= 0; --i) {
    if (margins.before[i] > 0) fill_margin(y, target, box, i, -1, margins.before[i], mode, value);
    if (margins.after[i] > 0) fill_margin(y, target, box, i, 1, margins.after[i], mode, value);
    target.offset -= std::max<int64_t>(margins.before[i], 0) * target.strides[i];
    box[i] = shape[i];
  }
  return y;
}

class Pad : public Moving {
 public:
  explicit Pad(const Node& node)
      : pads_(node, node.version == 1 ? "paddings" : "pads", 1),
        mode_(node.choice<PadMode>("mode", {"constant", "reflect", "edge", "wrap"})) {
    if (node.version < 11) value_ = Tensor::scalar(node.attr<float>("value"));
  }

  void run(Call& call) const {
    if (mode_ != PadMode::Constant) return call.set(0, padded(call.input(0), margins_of(call), mode_, {}));
    // Some exporters write an omitted value as an empty tensor.
    const bool given = call.has_input(2) && call.input(2).size() > 0;
    if (given) call.expect_size(2, 1);
    const Tensor& x = given ? call.input(0, call.common_dtype({0, 2})) : call.input(0);
    const Tensor value = given    ? call.input(2, x.dtype())
                         : value_ ? value_.stored_as(x.declared()).stored_as(x.dtype())
                                  : Tensor::zeros(x.dtype(), {});
    call.set(0, padded(x, margins_of(call), mode_, value));
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    if (mode_ == PadMode::Constant) return Rule::equal();
    Margins growth = margins_of(call);
    Margins crop = growth;
    bool mixed = false;
    for (size_t i = 0; i < crop.before.size(); ++i) {
      mixed |= std::min(crop.before[i], crop.after[i]) < 0 && std::max(crop.before[i], crop.after[i]) > 0;
      for (Dims* side : {&growth.before, &growth.after}) (*side)[i] = std::max<int64_t>((*side)[i], 0);
      for (Dims* side : {&crop.before, &crop.after}) (*side)[i] = std::min<int64_t>((*side)[i], 0);
    }
    if (!mixed) return Rule::equal();
    return equal_or_other_elements(
        call, [=, &call, mode = mode_] { return padded(padded(call.input(0), growth, mode, {}), crop, mode, {}); },
        "the specification does not say whether an axis is cropped before or after it is padded");
  }

 private:
  Margins margins_of(const Call& call) const {
    const int64_t rank = call.input(0).rank();
    const Dims axes = call.has_input(3) ? normalize_axes(list_input(call, 3), rank) : first_axes(rank);
    // Runtimes also take the pads as one row of a matrix.
    const Dims pads = call.has_input(1) ? integer_input(call, 1).to_dims() : pads_.get(call);
    if (pads.size() != 2 * axes.size())
      fail("the pads {} must give two amounts for each of {} axes", pads, axes.size());
    Margins margins(rank);
    for (size_t i = 0; i < axes.size(); ++i) {
      margins.before[axes[i]] = pads[i];
      margins.after[axes[i]] = pads[axes.size() + i];
    }
    return margins;
  }

  ListArgument pads_;
  PadMode mode_;
  Tensor value_;
};

class CenterCropPad : public Moving {
 public:
  explicit CenterCropPad(const Node& node) {
    if (node.has("axes")) axes_ = node.attr<Dims>("axes");
  }

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    const Dims axes = axes_ ? normalize_axes(*axes_, x.rank()) : first_axes(x.rank());
    const Dims sizes = list_input(call, 1);
    if (sizes.size() != axes.size()) fail("the shape {} must give a size for each of {} axes", sizes, axes.size());
    Margins margins(x.rank());
    for (size_t i = 0; i < axes.size(); ++i) {
      if (sizes[i] < 0) fail("the shape {} has a negative size", sizes);
      // Rounding towards zero leaves the odd element to the end, whether it is added or removed.
      const int64_t change = sizes[i] - x.shape()[axes[i]];
      margins.before[axes[i]] = change / 2;
      margins.after[axes[i]] = change - change / 2;
    }
    call.set(0, padded(x, margins, PadMode::Constant, Tensor::zeros(x.dtype(), {})));
  }

 private:
  std::optional<Dims> axes_;
};

}  // namespace

void register_pad(Registry& ops) {
  ops.add<Pad>("Pad");
  ops.add<CenterCropPad>("CenterCropPad");
}

}  // namespace lockstep
