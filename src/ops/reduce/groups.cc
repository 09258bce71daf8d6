#include "ops/reduce/groups.h"

#include <cmath>

#include "ops/call.h"
#include "ops/readings.h"

namespace lockstep {

namespace {

// An empty tensor may have an axis of any size. This limit leaves room to multiply a length by a cost.
int64_t bounded_length(int64_t length, const Shape& shape) {
  if (length > int64_t{1} << 56) fail("the shape {} is too large", shape);
  return length;
}

}  // namespace

Lines Lines::along(const Shape& shape, int64_t axis) {
  axis = normalize_axis(axis, shape.rank());
  return {shape.product(0, axis), bounded_length(shape[axis], shape), shape.product(axis + 1)};
}

Lines Lines::from(const Shape& shape, int64_t axis) {
  axis = normalize_axis(axis, shape.rank());
  return {shape.product(0, axis), bounded_length(shape.product(axis), shape), 1};
}

void Lines::for_each_block(int64_t cost, FunctionRef<void(int64_t, int64_t)> body) const {
  if (count() == 0) return;
  constexpr int64_t kColumns = 256;  // Wide enough to stream from memory, yet narrow enough to share among threads.
  const int64_t blocks = ceil_div(inner, kColumns);
  parallel_for(outer * blocks, grain_for(cost * length * std::min(inner, kColumns)), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t column = task % blocks * kColumns;
      body(task / blocks * inner + column, std::min(kColumns, inner - column));
    }
  });
}

Groups::Groups(const Shape& shape, const Dims& axes) {
  const Dims* previous = nullptr;
  for (int64_t axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) continue;
    const bool reduced = axes.contains(axis);
    Dims& sizes = reduced ? reduced_ : kept_;
    Dims& strides = reduced ? reduced_strides_ : kept_strides_;
    if (previous != &sizes) {
      sizes.push_back(1);
      strides.push_back(1);
    }
    sizes.back() = checked_mul(sizes.back(), shape[axis]);
    strides.back() = shape.product(axis + 1);
    previous = &sizes;
  }
  count_ = kept_.product();
  size_ = bounded_length(reduced_.product(), shape);
  if (reduced_.empty()) {
    reduced_ = {1};
    reduced_strides_ = {std::max<int64_t>(count_, 1)};
  }
}

Lines Groups::pass(int64_t i) const {
  if (count_ == 0 || size_ == 0) return {0, 1, 1};
  const int64_t axis = reduced_.rank() - 1 - i;
  const int64_t done = reduced_.product(axis + 1);
  const int64_t inner = reduced_strides_[axis] / done;
  return {count_ * (size_ / done) / (reduced_[axis] * inner), reduced_[axis], inner};
}

int64_t Groups::group_of(int64_t element) const {
  int64_t group = 0;
  for (size_t i = 0; i < kept_.size(); ++i) group = group * kept_[i] + element / kept_strides_[i] % kept_[i];
  return group;
}

int64_t Groups::offset(int64_t index, const Dims& sizes, const Dims& strides) {
  int64_t result = 0;
  for (int64_t i = sizes.rank() - 1; index > 0; --i) {
    result += index % sizes[i] * strides[i];
    index /= sizes[i];
  }
  return result;
}

Shape reduced_shape(const Shape& shape, const Dims& axes, bool keep_dims) {
  Shape result;
  for (int64_t axis = 0; axis < shape.rank(); ++axis) {
    if (!axes.contains(axis)) {
      result.push_back(shape[axis]);
    } else if (keep_dims) {
      result.push_back(1);
    }
  }
  return result;
}

Rule::Excuse unranked_nan(const Call& call, const Groups& inputs, Winner winner, Rule::Rows outputs) {
  return [&call, inputs, winner, outputs](int64_t element, double got) {
    const DType type = call.input(0).declared();
    if (!is_float(type)) return Ruling::wrong();
    const double* x = call.data<double>(0);
    int64_t nans = 0;
    bool among = false;
    inputs.for_each(outputs.row_of(element), [&](int64_t i) {
      nans += std::isnan(x[i]) ? 1 : 0;
      among = among || is_value(got, x[i], type);
    });
    // A search that meets nothing but NaN may end at the value that it started from.
    const bool possible = winner == Winner::Value ? among || (nans == inputs.size() && std::fabs(got) >= highest(type))
                          : winner == Winner::Index ? got >= 0 && got < static_cast<double>(inputs.size())
                                                    : got == 0 || got == 1;
    return nans > 0 && possible ? Ruling::unspecified("the specification does not say how NaN ranks") : Ruling::wrong();
  };
}

}  // namespace lockstep
