// Crop, which was an experimental operator of the standard up to opset 9.
#include "ops/op.h"
#include "ops/tensor/strided.h"

namespace lockstep {
namespace {

class Crop : public Moving {
 public:
  explicit Crop(const Node& node)
      : border_(node.attr<Dims>("border", {0, 0, 0, 0})), size_(node.attr<Dims>("scale", {})) {
    if (border_.size() != 4) fail("border must be the left, top, right and bottom one, not {}", border_);
    if (!size_.empty() && size_.size() != 2) fail("scale must be a height and a width, not {}", size_);
  }

  void run(Call& call) const {
    call.expect_rank(0, 4);
    Tensor y = call.input(0);
    for (const int64_t axis : {2, 3}) {
      const int64_t length = y.dim(axis), before = border_[3 - axis], after = border_[5 - axis];
      const auto fits = [](int64_t value, int64_t most) { return value >= 0 && value <= most; };
      if (!fits(before, length) || !fits(size_.empty() ? after : size_[axis - 2], length - before)) {
        fail("the border {} and the scale {} do not fit the image {}", border_, size_, call.shape(0));
      }
      y = slice_along(y, axis, before, size_.empty() ? length - before - after : size_[axis - 2]);
    }
    call.set(0, std::move(y));
  }

 private:
  Dims border_, size_;
};

}  // namespace

void register_crop(Registry& ops) { ops.add<Crop>("Crop"); }

}  // namespace lockstep
