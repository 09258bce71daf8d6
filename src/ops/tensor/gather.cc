// Gather, GatherElements and GatherND.

#include <algorithm>

#include "ops/op.h"
#include "ops/tensor/addresses.h"
#include "ops/tensor/arguments.h"
#include "ops/tensor/strided.h"

namespace lockstep {
namespace {

Tensor gathered(const Tensor& data, const Addresses& addresses) {
  if (addresses.shape.product() == 0) return data.like(addresses.shape);
  const Tensor matrix = data.reshaped({data.size() / addresses.width, addresses.width});
  return take_along(matrix, 0, addresses.rows.span<int64_t>()).reshaped(addresses.shape);
}

class Gather : public Lossless {
 public:
  explicit Gather(const Node& node) : axis_(node.attr<int64_t>("axis")) {}

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    const int64_t axis = normalize_axis(axis_, x.rank());
    const int64_t size = x.shape()[axis];
    Tensor indices = integer_input(call, 1);
    const std::span<const int64_t> given = indices.span<int64_t>();
    if (std::any_of(given.begin(), given.end(), [size](int64_t index) { return index < 0 || index >= size; })) {
      indices = indices.clone();
      for (int64_t& index : indices.span<int64_t>()) index = normalize_index(index, size);
    }
    Shape shape = x.shape().slice(0, axis);
    shape.append(indices.shape());
    shape.append(x.shape().slice(axis + 1));
    call.set(0, take_along(x, axis, indices.span<int64_t>()).reshaped(std::move(shape)));
  }

 private:
  int64_t axis_;
};

class GatherElements : public Lossless {
 public:
  explicit GatherElements(const Node& node) : axis_(node.attr<int64_t>("axis")) {}

  void run(Call& call) const {
    call.set(0, gathered(call.input(0), element_addresses(call.shape(0), integer_input(call, 1), axis_)));
  }

 private:
  int64_t axis_;
};

class GatherND : public Lossless {
 public:
  explicit GatherND(const Node& node) : batch_axes_(node.attr<int64_t>("batch_dims", 0)) {}

  void run(Call& call) const {
    call.set(0, gathered(call.input(0), tuple_addresses(call.shape(0), integer_input(call, 1), batch_axes_)));
  }

 private:
  int64_t batch_axes_;
};

}  // namespace

void register_gather(Registry& ops) {
  ops.add<Gather>("Gather");
  ops.add<GatherElements>("GatherElements");
  ops.add<GatherND>("GatherND");
}

}  // namespace lockstep
