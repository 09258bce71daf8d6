// Gather, GatherElements and GatherND.

#include <algorithm>

#include "ops/op.h"
#include "ops/tensor/addresses.h"
#include "ops/tensor/arguments.h"
#include "ops/tensor/strided.h"

namespace lockstep {
namespace {

class Gather : public Moving {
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

class GatherElements : public Moving {
 public:
  explicit GatherElements(const Node& node) : axis_(node.attr<int64_t>("axis")) {}

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    const ElementIndices indices(x.shape(), integer_input(call, 1), axis_);
    Tensor y = x.like(call.shape(1));
    visit_by_size(x.dtype(), [&]<class T>(const T& /*element*/) {
      indices.for_each([in = static_cast<const T*>(x.raw()), out = static_cast<T*>(y.raw())](
                           int64_t i, int64_t address) { out[i] = in[address]; });
    });
    call.set(0, std::move(y));
  }

 private:
  int64_t axis_;
};

class GatherND : public Moving {
 public:
  explicit GatherND(const Node& node) : batch_axes_(node.attr<int64_t>("batch_dims", 0)) {}

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    const Addresses addresses = tuple_addresses(x.shape(), integer_input(call, 1), batch_axes_);
    if (addresses.shape.product() == 0) return call.set(0, x.like(addresses.shape));
    const Tensor matrix = x.reshaped({x.size() / addresses.width, addresses.width});
    call.set(0, take_along(matrix, 0, addresses.rows.span<int64_t>()).reshaped(addresses.shape));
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
