// Comparisons, logic on truth values and on bits, and Where.
#include "ops/math/elementwise.h"

namespace lockstep {
namespace {

using simd::Binary;
using simd::Logic;

class Relation : public Lossless {
 public:
  Relation(const Node& node, Binary op, bool swapped) : alignment_(node), op_(op), swapped_(swapped) {}

  template <class T>
  void run(Call& call) const {
    call.common_dtype({0, 1});
    if constexpr (std::is_same_v<T, std::string>) {
      if (op_ != Binary::Equal) fail("the operator does not take string");
      alignment_.run<T, T, bool>(
          call, [](const simd::Tile& tile) { simd::map_tile<T, T>(tile, std::equal_to<T>()); }, 8);
    } else {
      alignment_.run<T, T, bool>(call, simd::binary_kernel<T>(op_), 1, swapped_);
    }
  }

 private:
  Alignment alignment_;
  Binary op_;
  bool swapped_;
};

DType expect_bits(const Call& call, bool truth) {
  const DType type = call.common_dtype();
  if (truth ? type != DType::Bool : !is_integer(type)) fail("the operator does not take {}", call.type());
  return type;
}

Tensor combine_bits(Logic op, const Tensor& a, const Shaped& b) {
  Tensor y = a.like(broadcast_shapes(a.shape(), b.shape));
  const size_t size = size_of(a.dtype());
  for_each_tile({a, b}, y.shape(), y.raw(), size, 1, simd::logic_kernel(op, size));
  return y;
}

// And, Or and Xor, and their bitwise kin.
class BinaryLogic : public Lossless {
 public:
  BinaryLogic(const Node& node, Logic op, bool truth) : alignment_(node), op_(op), truth_(truth) {}

  void run(Call& call) const {
    const DType type = expect_bits(call, truth_);
    call.set(0, combine_bits(op_, call.input(0, type), {call.input(1, type), alignment_.second_shape(call)}));
  }

 private:
  Alignment alignment_;
  Logic op_;
  bool truth_;
};

// Not and BitwiseNot.
class Complement : public Lossless {
 public:
  explicit Complement(bool truth) : truth_(truth) {}

  void run(Call& call) const {
    const DType type = expect_bits(call, truth_);
    call.set(0, combine_bits(Logic::Xor, call.input(0, type), Tensor::scalar<int64_t>(-1).cast(type)));
  }

 private:
  bool truth_;
};

class BitShift {
 public:
  explicit BitShift(const Node& node) : defines_long_shifts_(node.version >= 28) {
    static_cast<void>(node.attr<std::string>("direction"));  // It has no default.
    left_ = node.choice_index("direction", {"LEFT", "RIGHT"}) == 0;
  }

  template <class T>
  void run(Call& call) const {
    call.common_dtype({0, 1});
    const auto shift = [left = left_, bits = uint64_t{info(call.type()).bits}](T x, T count) -> T {
      if (static_cast<uint64_t>(count) >= bits) return !left && std::less<T>()(x, 0) ? static_cast<T>(-1) : 0;
      return left ? static_cast<T>(static_cast<uint64_t>(x) << count) : x >> count;
    };
    Alignment().run<T>(call, [&](const simd::Tile& tile) { simd::map_tile<T, T>(tile, shift); });
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    if (defines_long_shifts_) return Rule::equal();
    return Rule::equal().unless([&call](int64_t i, double /*got*/) {
      return operand_at(call, 1, i) >= info(call.type()).bits
                 ? Ruling::unspecified("this version does not say what a shift by the type's width or more gives")
                 : Ruling::wrong();
    });
  }

 private:
  bool defines_long_shifts_;
  bool left_ = false;
};

template <class T>
void select_slowly(const simd::Tile& tile) {
  T* y = static_cast<T*>(tile.out);
  for (int64_t r = 0; r < tile.rows; ++r) {
    for (int64_t i = 0; i < tile.columns; ++i) {
      const int chosen = tile.row<uint8_t>(0, r)[tile.in[0].repeats ? 0 : i] != 0 ? 1 : 2;
      *y++ = tile.row<T>(chosen, r)[tile.in[chosen].repeats ? 0 : i];
    }
  }
}

struct Where : Lossless {
  static DType dispatch_type(const Call& call) { return call.input(1).declared(); }
  static Role role(size_t /*output*/) { return Role::PassesErrors; }

  static void run(Call& call) {
    const Tensor& condition = call.input(0);
    if (condition.dtype() != DType::Bool) fail("the condition must be bool, not {}", condition.declared());
    const DType dtype = call.common_dtype({1, 2});
    const Tensor& a = call.input(1, dtype);
    const Tensor& b = call.input(2, dtype);
    const Shape shape = broadcast_shapes(condition.shape(), broadcast_shapes(a.shape(), b.shape()));
    const size_t size = size_of(dtype);
    const simd::TileKernel kernel = dtype == DType::String    ? select_slowly<std::string>
                                    : size == sizeof(Bytes16) ? select_slowly<Bytes16>
                                                              : simd::select_kernel(size);
    const auto select_into = [&](void* y) { for_each_tile({condition, a, b}, shape, y, size, 1, kernel); };
    if (dtype == DType::Float32) return select_into(call.output_in_place<float>(0, shape));
    if (dtype == DType::Float64) return select_into(call.output_in_place<double>(0, shape));
    Tensor y = a.like(shape);
    select_into(y.raw());
    call.set(0, std::move(y));
  }
};

}  // namespace

void register_logic(Registry& ops) {
  using Comparable = Types<float, double, int32_t, int64_t, uint64_t, std::string>;
  ops.add<Relation, Comparable>("Equal", {}, Binary::Equal, false);
  ops.add<Relation, Comparable>("Less", {}, Binary::Less, false);
  ops.add<Relation, Comparable>("LessOrEqual", {}, Binary::LessOrEqual, false);
  ops.add<Relation, Comparable>("Greater", {}, Binary::Less, true);
  ops.add<Relation, Comparable>("GreaterOrEqual", {}, Binary::LessOrEqual, true);
  ops.add<BinaryLogic>("And", {}, Logic::And, true);
  ops.add<BinaryLogic>("Or", {}, Logic::Or, true);
  ops.add<BinaryLogic>("Xor", {}, Logic::Xor, true);
  ops.add<Complement>("Not", {}, true);
  ops.add<BinaryLogic>("BitwiseAnd", {}, Logic::And, false);
  ops.add<BinaryLogic>("BitwiseOr", {}, Logic::Or, false);
  ops.add<BinaryLogic>("BitwiseXor", {}, Logic::Xor, false);
  ops.add<Complement>("BitwiseNot", {}, false);
  ops.add<BitShift, Integers>("BitShift");
  ops.add<Where>("Where");
}

}  // namespace lockstep
