// Operators whose output has a size that depends on the values: Compress, NonZero and Unique.

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include "ops/op.h"
#include "ops/tensor/arguments.h"
#include "ops/tensor/strided.h"

namespace lockstep {
namespace {

// A complex tensor as floats, with a last axis for the real and the imaginary part. It borrows the elements.
Tensor parts_of(const Tensor& x) {
  Shape shape = x.shape();
  shape.push_back(2);
  return Tensor::borrow(x.dtype() == DType::Complex64 ? DType::Float32 : DType::Float64, shape, x.raw());
}

// The row-major indices of the elements that are not zero, false or the empty string.
Tensor nonzero_indices(const Tensor& x) {
  Tensor indices(DType::Int64, {x.size()});
  int64_t* out = indices.data<int64_t>();
  int64_t count = 0;
  // Writing every index, and keeping only some, avoids a branch that the data would make unpredictable.
  const auto collect = [&](const auto& is_set) {
    for (int64_t i = 0, size = x.size(); i < size; ++i) {
      out[count] = i;
      count += is_set(i) ? 1 : 0;
    }
  };
  if (x.dtype() == DType::String) {
    collect([strings = x.data<std::string>()](int64_t i) { return !strings[i].empty(); });
  } else {
    const Tensor flags = (is_complex(x.dtype()) ? parts_of(x) : x).as<bool>();
    const auto* set = static_cast<const uint8_t*>(flags.raw());
    if (is_complex(x.dtype())) {
      collect([set](int64_t i) { return (set[2 * i] | set[2 * i + 1]) != 0; });
    } else {
      collect([set](int64_t i) { return set[i] != 0; });
    }
  }
  return indices.view(0, {count});
}

// An optional axis. Without one, an operator works on the flattened input.
class AxisOrFlat {
 public:
  explicit AxisOrFlat(const Node& node) {
    if (node.has("axis")) axis_ = node.attr<int64_t>("axis");
  }

  std::pair<Tensor, int64_t> of(const Tensor& x) const {
    if (axis_) return {x, normalize_axis(*axis_, x.rank())};
    return {x.reshaped({x.size()}), 0};
  }

 private:
  std::optional<int64_t> axis_;
};

class Compress : public Moving {
 public:
  explicit Compress(const Node& node) : axis_(node) {}

  void run(Call& call) const {
    call.expect_rank(1, 1);
    const auto [x, axis] = axis_.of(call.input(0));
    const Tensor chosen = nonzero_indices(call.input<bool>(1));
    const std::span<const int64_t> indices = chosen.span<int64_t>();
    if (!indices.empty() && indices.back() >= x.dim(axis)) {
      fail("the condition selects index {}, but the axis has the size {}", indices.back(), x.dim(axis));
    }
    call.set(0, take_along(x, axis, indices));
  }

 private:
  AxisOrFlat axis_;
};

struct NonZero : Lossless {
  static void run(Call& call) {
    const Shape& shape = call.shape(0);
    Tensor flat = nonzero_indices(call.input(0));
    const int64_t count = flat.size();
    int64_t* y = call.output<int64_t>(0, {shape.rank(), count}, DType::Int64);
    if (count == 0) return;
    // The indices ascend, so each axis needs a division only where its coordinate changes.
    const Dims strides = strides_of(shape);
    int64_t* rest = flat.data<int64_t>();
    for (int64_t axis = 0; axis < shape.rank(); ++axis, y += count) {
      const int64_t stride = strides[axis];
      if (axis == shape.rank() - 1) std::copy_n(rest, count, y);
      for (int64_t i = 0, coordinate = 0; i < count && axis < shape.rank() - 1; ++i) {
        if (rest[i] < coordinate * stride || rest[i] - coordinate * stride >= stride) coordinate = rest[i] / stride;
        y[i] = coordinate;
        rest[i] -= coordinate * stride;
      }
    }
  }
};

// Unsigned integers that are ordered as the elements are, and equal where they are. A complex number gets two. NaN
// comes last and equals itself, as in numpy.
std::vector<uint64_t> sort_keys(const Tensor& x) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if (is_complex(x.dtype())) return sort_keys(parts_of(x));
  std::vector<uint64_t> keys;
  keys.reserve(x.size());
  if (x.dtype() == DType::String) {
    const std::span<const std::string> strings = x.span<std::string>();
    std::vector<std::string_view> sorted(strings.begin(), strings.end());
    std::sort(sorted.begin(), sorted.end());
    for (const std::string& text : strings) {
      keys.push_back(std::lower_bound(sorted.begin(), sorted.end(), text) - sorted.begin());
    }
  } else if (is_float(x.dtype())) {
    const Tensor values = x.as<double>();
    for (const double value : values.span<double>()) {
      const auto bits = std::bit_cast<uint64_t>(value == 0 ? 0.0 : value);
      keys.push_back(std::isnan(value) ? ~uint64_t{0} : (bits & kSign) != 0 ? ~bits : bits | kSign);
    }
  } else {
    const Tensor values = x.as<uint64_t>();
    const uint64_t flip = is_signed_integer(x.dtype()) ? kSign : 0;
    for (const uint64_t value : values.span<uint64_t>()) keys.push_back(value ^ flip);
  }
  return keys;
}

class Unique {
 public:
  explicit Unique(const Node& node) : axis_(node), sorted_(node.attr<bool>("sorted")) {}

  void run(Call& call) const {
    const auto [x, axis] = axis_.of(call.input(0));
    Dims perm = first_axes(x.rank());
    std::rotate(perm.begin(), perm.begin() + axis, perm.begin() + axis + 1);
    Tensor inverse(DType::Int64, {x.dim(axis)});
    std::vector<int64_t> firsts = group_slices(sort_keys(transposed(x, perm)), inverse.span<int64_t>());
    if (!sorted_) order_by_occurrence(firsts, inverse.span<int64_t>());

    std::vector<int64_t> counts(firsts.size());
    for (const int64_t group : inverse.span<int64_t>()) ++counts[group];
    call.set(0, take_along(x, axis, firsts));
    call.set(1, Tensor::vector<int64_t>(firsts));
    call.set(2, std::move(inverse));
    call.set(3, Tensor::vector<int64_t>(counts));
  }

  static Role role(size_t output) { return output == 0 ? Role::Moves : Role::Computes; }

  Rule error_rule(const Call& call, size_t output) const {
    if (!is_float(call.type())) return Rule::equal();
    const std::span<const double> values = call.input<double>(0).span<double>();
    if (std::none_of(values.begin(), values.end(), [](double x) { return std::isnan(x); }))
      return Rule::equal().stepping();
    return Rule::custom([this, &call, output](const Tensor& got) {
             return got.declared() == call.result(output).declared() && fits_beside_nan(call, output, got)
                        ? Ruling::unspecified(
                              "the specification does not say where NaN sorts, nor whether it equals itself")
                        : Ruling::wrong();
           })
        .stepping();
  }

 private:
  using Slice = std::vector<double>;

  // The slices along an axis. One that holds a NaN is left empty.
  static std::vector<Slice> slices_of(const Tensor& x, int64_t axis) {
    const Tensor values = x.narrowed().as<double>();
    const int64_t inner = x.shape().product(axis + 1);
    std::vector<Slice> slices(x.dim(axis));
    for (int64_t i = 0; i < x.size(); ++i) slices[i / inner % x.dim(axis)].push_back(values.data<double>()[i]);
    for (Slice& slice : slices) {
      if (std::any_of(slice.begin(), slice.end(), [](double value) { return std::isnan(value); })) slice.clear();
    }
    return slices;
  }

  // Whether an output is right about the slices that hold no NaN, wherever it puts the others.
  bool fits_beside_nan(const Call& call, size_t output, const Tensor& got) const {
    const auto [x, axis] = axis_.of(call.input(0));
    const std::vector<Slice> slices = slices_of(x, axis);
    const auto count = std::ssize(slices);
    std::map<Slice, int64_t> firsts;
    std::vector<Slice> distinct;
    for (int64_t i = 0; i < count; ++i) {
      if (!slices[i].empty() && firsts.emplace(slices[i], i).second) distinct.push_back(slices[i]);
    }
    if (sorted_) std::sort(distinct.begin(), distinct.end());
    const auto nans = std::count(slices.begin(), slices.end(), Slice());
    // NaN is neither less nor greater than anything, so a search tree takes it for equal. At the root it absorbs all
    // the other numbers, and within a longer slice it breaks the order.
    const bool absorbs = slices[0].empty() || x.size() > count;

    std::vector<Slice> listed;
    if (output == 0) {
      Shape shape = x.shape();
      if (got.rank() != x.rank()) return false;
      shape[axis] = got.dim(axis);
      if (got.shape() != shape) return false;
      listed = slices_of(got, axis);
    } else if (got.rank() != 1) {
      return false;
    }
    const std::span<const int64_t> numbers = output == 0 ? std::span<const int64_t>() : got.span<int64_t>();
    const int64_t least = output == 3 ? 1 : 0;
    if (std::any_of(numbers.begin(), numbers.end(), [&](int64_t n) { return n < least || n >= count + least; }))
      return false;
    if (output == 3) {
      return std::accumulate(numbers.begin(), numbers.end(), int64_t{0}) == count &&
             (absorbs || (got.size() >= std::ssize(distinct) && got.size() <= std::ssize(distinct) + nans));
    }
    if (output == 2) {
      if (got.size() != count) return false;
      std::map<int64_t, Slice> groups;
      for (int64_t i = 0; i < count && !absorbs; ++i) {
        if (!slices[i].empty() && groups.emplace(numbers[i], slices[i]).first->second != slices[i]) return false;
      }
      for (const auto& [number, slice] : groups) listed.push_back(slice);
      return absorbs || (listed == distinct && groups.rbegin()->first < std::ssize(distinct) + nans);
    }
    for (const int64_t i : numbers) {
      if (!absorbs && !slices[i].empty() && firsts.at(slices[i]) != i) return false;
      listed.push_back(slices[i]);
    }
    if (listed.empty() || std::cmp_greater(std::erase(listed, Slice()), nans)) return false;
    if (!absorbs) return listed == distinct;
    return std::all_of(listed.begin(), listed.end(), [&](const Slice& slice) { return firsts.contains(slice); });
  }

  // Numbers the distinct slices in ascending order. Returns where each first occurs.
  static std::vector<int64_t> group_slices(const std::vector<uint64_t>& keys, std::span<int64_t> group_of) {
    const size_t width = group_of.empty() ? 0 : keys.size() / group_of.size();
    const auto less = [keys = keys.data(), width](int64_t a, int64_t b) {
      return std::lexicographical_compare(keys + a * width, keys + (a + 1) * width, keys + b * width,
                                          keys + (b + 1) * width);
    };
    std::vector<int64_t> order(group_of.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), less);
    std::vector<int64_t> firsts;
    for (const int64_t slice : order) {
      if (firsts.empty() || less(firsts.back(), slice)) firsts.push_back(slice);
      group_of[slice] = static_cast<int64_t>(firsts.size()) - 1;
    }
    return firsts;
  }

  static void order_by_occurrence(std::vector<int64_t>& firsts, std::span<int64_t> group_of) {
    std::vector<int64_t> renumbered(firsts.size(), -1);
    for (size_t slice = 0, groups = 0; slice < group_of.size(); ++slice) {
      int64_t& number = renumbered[group_of[slice]];
      if (number < 0) {
        firsts[groups] = static_cast<int64_t>(slice);
        number = static_cast<int64_t>(groups++);
      }
      group_of[slice] = number;
    }
  }

  AxisOrFlat axis_;
  bool sorted_;
};

}  // namespace

void register_select(Registry& ops) {
  ops.add<Compress>("Compress");
  ops.add<NonZero>("NonZero");
  ops.add<Unique>("Unique");
}

}  // namespace lockstep
