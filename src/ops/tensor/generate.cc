// Operators that make a tensor from a few numbers.

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/math/elementwise.h"
#include "ops/op.h"
#include "ops/readings.h"
#include "ops/tensor/arguments.h"
#include "ops/tensor/strided.h"

namespace lockstep {
namespace {

class Constant : public Lossless {
 public:
  explicit Constant(const Node& node) {
    for (const Attribute& attribute : node.attributes) {
      if (!attribute.name.starts_with("value") && attribute.name != "sparse_value") continue;
      if (value_) fail("more than one attribute gives the value");
      value_ = tensor_of(attribute);
    }
    if (!value_) fail("no attribute gives the value");
  }

  void run(Call& call) const { call.set(0, value_); }
  DType dispatch_type(const Call& /*call*/) const { return value_.declared(); }

 private:
  static Tensor tensor_of(const Attribute& attribute) {
    using Kind = Attribute::Kind;
    switch (attribute.kind) {
      case Kind::Float: return Tensor::vector(attribute.floats).reshaped({});
      case Kind::Int: return Tensor::vector<int64_t>(attribute.ints).reshaped({});
      case Kind::String: return Tensor::vector(attribute.strings).reshaped({});
      case Kind::Floats: return Tensor::vector(attribute.floats);
      case Kind::Ints: return Tensor::vector<int64_t>(attribute.ints);
      case Kind::Strings: return Tensor::vector(attribute.strings);
      default:
        if (attribute.tensors.size() != 1) fail("the attribute '{}' holds no tensor", attribute.name);
        return attribute.tensors[0];
    }
  }

  Tensor value_;
};

class ConstantOfShape : public Lossless {
 public:
  explicit ConstantOfShape(const Node& node) : value_(node.attr<Tensor>("value", Tensor::scalar(0.0F))) {
    if (value_.size() != 1) fail("the value must have one element, but is {}", describe(value_));
  }

  void run(Call& call) const { call.set(0, filled(value_, list_input(call, 0))); }
  DType dispatch_type(const Call& /*call*/) const { return value_.declared(); }

 private:
  Tensor value_;
};

class EyeLike : public Lossless {
 public:
  explicit EyeLike(const Node& node)
      : dtype_(node.attr<DType>("dtype", DType::Undefined)), k_(node.attr<int64_t>("k")) {}

  void run(Call& call) const {
    call.expect_rank(0, 2);
    const int64_t rows = call.shape(0)[0];
    const int64_t columns = call.shape(0)[1];
    Tensor y = Tensor::zeros(call.type(), {rows, columns});
    if (y.size() > 0 && k_ > -rows && k_ < columns) {
      const int64_t row = std::max<int64_t>(-k_, 0);
      const int64_t column = std::max<int64_t>(k_, 0);
      copy_strided(Tensor::scalar(1.0).cast(y.dtype()), {{0}}, y, {{columns + 1}, row * columns + column},
                   {std::min(rows - row, columns - column)});
    }
    call.set(0, std::move(y));
  }
  DType dispatch_type(const Call& call) const { return dtype_ != DType::Undefined ? dtype_ : call.input(0).declared(); }
  static Role role(size_t /*output*/) { return Role::ReadsShape; }

 private:
  DType dtype_;
  int64_t k_;
};

class OneHot {
 public:
  explicit OneHot(const Node& node) : axis_(node.attr<int64_t>("axis")), counts_back_(node.version >= 11) {}

  void run(Call& call) const { call.set(0, encode(call, counts_back_)); }
  static DType dispatch_type(const Call& call) { return call.input(2).declared(); }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const DType type = call.type();
    const auto other = [this, &call] { return encode(call, true); };
    Rule rule = counts_back_ ? Rule::equal()
                             : equal_or_other_elements(call, other, "before opset 11 an index must not be negative");
    if (!is_float(call.input(0).declared())) return rule;
    return std::move(rule).stepping().unless([this, &call, type](int64_t element, double got) {
      const Shape& shape = call.result(0).shape();
      const int64_t axis = normalize_axis(axis_, shape.rank());
      const double index = element_at(call.input(0), Rule::Rows{shape[axis], shape.product(axis + 1)}.row_of(element));
      const auto gives = [&](int64_t k) { return is_value(got, element_at(call.input(2), k), type); };
      return !(std::fabs(index) < 0x1p63) && (!is_real(type) || gives(0) || gives(1))
                 ? Ruling::unspecified("an index has no int64 value")
                 : Ruling::wrong();
    });
  }

 private:
  Tensor encode(const Call& call, bool counts_back) const {
    call.expect_size(1, 1);
    call.expect_size(2, 2);
    const Tensor indices = call.input(0).narrowed().as<int64_t>();
    const Tensor& values = call.input(2);
    const auto depth = call.input(1).narrowed().item<int64_t>();
    if (depth < 0) fail("the depth {} is negative", depth);
    Shape shape = indices.shape();
    const int64_t axis = normalize_axis(axis_, shape.rank() + 1);
    const int64_t inner = shape.product(axis);
    shape.insert(axis, depth);

    counts_back &= !is_unsigned_integer(indices.declared());  // A large uint64 only looks negative.
    Tensor y = filled(values, shape);
    for (int64_t i = 0; i < indices.size(); ++i) {
      int64_t index = indices.data<int64_t>()[i];
      if (index < 0 && counts_back) index += depth;
      if (index >= 0 && index < depth) copy_elements(values, 1, y, (i / inner * depth + index) * inner + i % inner, 1);
    }
    return y;
  }

  int64_t axis_;
  bool counts_back_;
};

class Range {
 public:
  explicit Range(const Node& node) : stash_type_(node.attr<DType>("stash_type", DType::Float32)) {
    if (!is_float(stash_type_)) fail("the stash_type {} is no float type", stash_type_);
  }

  template <class T>
  void run(Call& call) const {
    call.common_dtype();
    const auto start = call.input(0).item<T>();
    const auto delta = call.input(2).item<T>();
    if (delta == 0) fail("the delta is 0");
    if constexpr (std::is_floating_point_v<T>) {
      const int64_t count = float_count(call, DType::Float64, DType::Float64);
      T* y = call.output<T>(0, {count});
      for (int64_t i = 0; i < count; ++i) y[i] = static_cast<T>(start + static_cast<double>(i) * delta);
    } else {
      const int64_t count = integer_count(start, call.input(1).item<T>(), delta);
      T* y = call.output<T>(0, {count});
      for (int64_t i = 0; i < count; ++i) y[i] = static_cast<T>(start + static_cast<uint64_t>(i) * delta);
    }
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    if (!is_float(call.type())) return Rule::equal();
    // The count steps where the quotient is whole, so it depends on the precision of the difference and the division.
    const DType working = working_type(call);
    const Dims counts = {call.result(0).size(), float_count(call, working, DType::Float64),
                         float_count(call, working, working), float_count(call, working, DType::Float32)};
    if (counts == Dims(counts.size(), counts[0])) {
      return Rule::ulps(1).plus([this, &call, bounds = std::vector<double>()](int64_t i) mutable {
        if (bounds.empty()) bounds = error_bounds(call, call.result(0).size());
        return bounds[i];
      });
    }
    return Rule::custom([this, &call, counts](const Tensor& got) {
      if (got.rank() != 1 || got.declared() != call.type() || !counts.contains(got.size())) return Ruling::wrong();
      const std::vector<double> bounds = error_bounds(call, got.size());
      const Tensor values = got.as<double>();
      for (int64_t i = 0; i < got.size(); ++i) {
        const double exact = call.input(0).item<double>() + static_cast<double>(i) * call.input(2).item<double>();
        const double bound = bounds[i] + 2 * unit_roundoff(call.type()) * std::fabs(exact);
        if (!(std::fabs(values.data<double>()[i] - exact) <= bound)) return Ruling::wrong();
      }
      return Ruling::ok();
    });
  }

 private:
  DType working_type(const Call& call) const { return size_of(call.type()) < 4 ? stash_type_ : call.type(); }

  static int64_t integer_count(int64_t start, int64_t limit, int64_t delta) {
    if (delta > 0 ? limit <= start : limit >= start) return 0;
    // Unsigned arithmetic holds any distance between two int64 values.
    const auto magnitude = [delta](uint64_t x) { return delta > 0 ? x : 0 - x; };
    const uint64_t count = (magnitude(static_cast<uint64_t>(limit) - start) - 1) / magnitude(delta) + 1;
    if (count > std::numeric_limits<int64_t>::max()) fail("a range of {} elements is too long", count);
    return static_cast<int64_t>(count);
  }

  // A shape must not depend on digits that only the oracle has, so the arguments are taken in their own type.
  static int64_t float_count(const Call& call, DType subtraction, DType division) {
    const auto argument = [&call](size_t i) { return call.input(i).narrowed().item<double>(); };
    const double distance = argument(1) - argument(0);
    const double exact = distance / argument(2);
    if (!(exact < 0x1p62)) fail("a range from {} to {} by {} has no end", argument(0), argument(1), argument(2));
    const double rounded = round_to(division, round_to(subtraction, distance) / argument(2));
    return static_cast<int64_t>(std::max(std::ceil(rounded < 0x1p62 ? rounded : exact), 0.0));
  }

  // The text computes start + i * delta, whose product rounds before the sum cancels. The function body adds delta over
  // and over instead, and so drifts. Both are the specification.
  std::vector<double> error_bounds(const Call& call, int64_t count) const {
    const DType working = working_type(call);
    const auto start = call.input(0).item<double>();
    const auto delta = call.input(2).item<double>();
    std::vector<double> bounds(count);
    double running = start;
    for (int64_t i = 0; i < count; ++i, running = round_to(working, running + delta)) {
      const double product = static_cast<double>(i) * delta;
      bounds[i] = 2 * unit_roundoff(working) * std::fabs(product) + std::fabs(running - (start + product));
    }
    return bounds;
  }

  DType stash_type_;
};

}  // namespace

void register_generate(Registry& ops) {
  ops.add<Constant>("Constant");
  ops.add<ConstantOfShape>("ConstantOfShape");
  ops.add<EyeLike>("EyeLike");
  ops.add<OneHot>("OneHot");
  ops.add<Range, Types<float, double, int64_t>>("Range");
}

}  // namespace lockstep
