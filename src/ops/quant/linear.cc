// QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear.
#include <algorithm>
#include <vector>

#include "ops/quant/quantization.h"
#include "ops/tensor/strided.h"

namespace lockstep {
namespace {

// Which scale and zero point belong to an element: one for all, one per slice along an axis, or one per block of
// slices.
class Granularity {
 public:
  explicit Granularity(const Node& node)
      : axis_(node.attr<int64_t>("axis", 1)), block_(node.attr<int64_t>("block_size", 0)) {
    if (block_ < 0) fail("block_size must not be negative, but is {}", block_);
  }

  // The first three inputs, in shapes that broadcast. The order of x's elements stays.
  struct Operands {
    Tensor x, scale, zero;
    double scale_at(int64_t i) const { return element_at(scale, broadcast_index(i, scale.shape(), x.shape())); }
    double zero_at(int64_t i) const { return element_at(zero, broadcast_index(i, zero.shape(), x.shape())); }
  };

  Operands operands(const Call& call, DType quantized_type) const {
    const Tensor& x = call.input(0);
    const Tensor& scale = call.input(1);
    const Tensor zero = zero_point(call, 2, quantized_type);
    if (scale.size() == 1 && zero.size() == 1) return {x, scale.reshaped({}), zero.reshaped({})};
    if (call.has_input(2) && zero.shape() != scale.shape()) {
      fail("the scale {} and the zero point {} differ in shape", scale.shape(), zero.shape());
    }
    // A vector has only one axis that its scales can lie along, whatever the default says.
    const int64_t axis = x.rank() == 1 && axis_ == 1 ? 0 : normalize_axis(axis_, x.rank());
    const int64_t length = x.shape()[axis];
    const int64_t outer = x.shape().product(0, axis);
    const int64_t inner = x.shape().product(axis + 1);
    const auto both = [&](const Shape& shape, const auto& arrange) {
      return Operands{x.reshaped(shape), arrange(scale), call.has_input(2) ? arrange(zero) : zero};
    };
    if (block_ == 0) {
      call.expect_shape(1, {length});
      return both({outer, length, inner}, [&](const Tensor& t) { return t.reshaped({length, 1}); });
    }

    Shape blocked = x.shape();
    const int64_t blocks = blocked[axis] = ceil_div(length, block_);
    call.expect_shape(1, blocked);
    if (x.size() == 0) return {x, Tensor::scalar(1.0F), Tensor::zeros(quantized_type, {})};
    if (length % block_ == 0) {
      return both({outer, blocks, block_, inner}, [&](const Tensor& t) {
        return t.reshaped({outer, blocks, 1, inner});
      });
    }
    std::vector<int64_t> block_of(length);
    for (int64_t i = 0; i < length; ++i) block_of[i] = i / block_;
    return both(x.shape(), [&](const Tensor& t) { return take_along(t, axis, block_of); });
  }

 private:
  int64_t axis_, block_;
};

class QuantizeLinear {
 public:
  explicit QuantizeLinear(const Node& node)
      : granularity_(node),
        output_type_(node.attr("output_dtype", DType::Undefined)),
        precision_(node.attr("precision", DType::Undefined)),
        saturate_(node.attr<bool>("saturate", true)),
        names_precision_(node.domain.empty() && node.version >= 23) {
    if (precision_ != DType::Undefined && (!is_float(precision_) || size_of(precision_) < 2)) {
      fail("a division cannot have the precision of {}", precision_);
    }
  }

  // The model says in which precision to divide, so the oracle does so too.
  void run(Call& call) const {
    const auto [x, scale, zero] = granularity_.operands(call, output_type(call));
    const DType precision = names_precision_ ? precision_of(call) : DType::Float32;
    if (precision == DType::Float32 && is_integer(zero.dtype())) {
      return call.set(0, quantized(x, scale, zero).reshaped(call.shape(0)));
    }
    const auto wide = [precision](const Tensor& t) { return t.stored_as(precision).as<double>(); };
    const Tensor steps = wide(combine(simd::Binary::Div, wide(x), wide(scale)));
    call.set(0, rounded_steps(steps, zero, saturate_).reshaped(call.shape(0)));
  }

  static Role role(size_t /*output*/) { return Role::Quantizes; }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const Lazy<Granularity::Operands> operands(
        [&call, this] { return granularity_.operands(call, output_type(call)); });
    const auto decide = [operands, precision = precision_of(call)](int64_t i) {
      const Granularity::Operands& in = operands.get();
      const double x = element_at(in.x, i);
      const double scale = in.scale_at(i);
      const double zero = in.zero_at(i);
      return RoundingDecision{x / scale, division_slack(x, scale, zero, precision), zero};
    };
    Rule rule = quantizing_rule(output_type(call), decide, saturate_);
    if (precision_of(call) == DType::Float32)
      rule.edges = [operands] {
        return near_division_ties(operands.get().x, operands.get().scale, operands.get().zero);
      };
    return std::move(rule).unless([&call, decide, this](int64_t i, double got) {
      // As in Cast, whose tables changed, and whose function is all that defines the types of under 8 bits.
      const bool open = is_float(output_type(call)) && std::isinf(decide(i).steps) && saturate_ && std::isnan(got);
      return open ? Ruling::unspecified("versions of the specification differ on whether infinity saturates")
                  : Ruling::wrong();
    });
  }

 private:
  DType output_type(const Call& call) const {
    if (output_type_ != DType::Undefined) return output_type_;
    return call.has_input(2) ? call.input(2).declared() : DType::UInt8;
  }
  DType precision_of(const Call& call) const {
    if (precision_ != DType::Undefined) return precision_;
    const DType scale = call.input(1).declared();
    return is_float(scale) && size_of(scale) == 2 ? scale : DType::Float32;
  }

  Granularity granularity_;
  DType output_type_, precision_;
  bool saturate_, names_precision_;
};

class DequantizeLinear {
 public:
  explicit DequantizeLinear(const Node& node)
      : granularity_(node), output_type_(node.attr("output_dtype", DType::Undefined)) {}

  DType dispatch_type(const Call& call) const {
    return output_type_ != DType::Undefined ? output_type_ : call.input(1).declared();
  }

  template <class T>
  void run(Call& call) const {
    const auto [x, scale, zero] = granularity_.operands(call, call.input(0).declared());
    call.set(0, dequantized(x, scale, zero, dtype_of<T>()).reshaped(call.shape(0)).declared_as(call.type()));
  }

  static Role role(size_t /*output*/) { return Role::Dequantizes; }

  // The product is taken in the output's type, which may hold neither the scale nor a wide integer exactly.
  Rule error_rule(const Call& call, size_t /*output*/) const {
    const DType type = call.type();
    // x·s − z·s is as sound as (x − z)·s. In 16 bits the rounding of its two products shows.
    const double products = size_of(type) == 2 && call.has_input(2) ? unit_roundoff(type) : 0;
    if (size_of(call.input(0).declared()) == 1 && call.input(1).declared() == type && products == 0)
      return Rule::ulps();
    const Lazy<Granularity::Operands> operands(
        [&call, this] { return granularity_.operands(call, call.input(0).declared()); });
    return Rule::ulps().plus([operands, type, products](int64_t i) {
      const Granularity::Operands& in = operands.get();
      const auto lost = [type](double value) {
        const double error = std::fabs(round_to(type, value) - value);
        return std::isfinite(error) ? error : 0;
      };
      const double x = element_at(in.x, i);
      const double zero = in.zero_at(i);
      const double scale = in.scale_at(i);
      const double apart = lost(x) + lost(zero) + products * (std::fabs(x) + std::fabs(zero));
      return std::fabs(x - zero) * lost(scale) + (zero == 0 ? 0 : apart * std::fabs(scale));
    });
  }

 private:
  Granularity granularity_;
  DType output_type_;
};

// Its scale is an output of float32, and what the other outputs are computed from, so the oracle rounds it too.
struct DynamicQuantizeLinear {
  static void run(Call& call) {
    if (!is_float(call.type())) fail("the operator does not take {}", call.type());
    const Tensor& x = call.input<float>(0);
    const DynamicRange range(x);
    const Tensor scale = range.scale_tensor();
    const Tensor zero = range.zero_tensor();
    call.set(0, quantized(x, scale, zero));
    call.set(1, scale);
    call.set(2, zero);
  }

  static Role role(size_t output) { return output == 0 ? Role::Quantizes : Role::Computes; }

  static Rule error_rule(const Call& call, size_t output) {
    const Tensor& x = call.input<float>(0);
    const DynamicRange range(x);
    if (!range.defined() ||
        std::any_of(x.span<float>().begin(), x.span<float>().end(), [](float v) { return std::isnan(v); })) {
      return rule_without_range(x, range, output);
    }
    if (output == 2) return quantizing_rule(DType::UInt8, [range](int64_t) { return range.decide_zero(); });
    if (output == 0) {
      return quantizing_rule(DType::UInt8, [&x, range](int64_t i) { return range.decide(element_at(x, i)); })
          .with_edges([&x, range] { return range.edges(x); });
    }
    return Rule::ulps().unless([&x](int64_t, double got) {
      const bool all_zero = std::all_of(x.span<float>().begin(), x.span<float>().end(), [](float v) { return v == 0; });
      return all_zero && got >= 0 && got <= 1
                 ? Ruling::unspecified("only recent releases give the scale of a tensor of zeros")
                 : Ruling::wrong();
    });
  }

  // A running extreme that meets NaN may pass it on, pass over it or start anew. So the range is NaN or a part of the
  // numbers' range, and all that holds of the codes is that they keep the numbers' order.
  static Rule rule_without_range(const Tensor& x, const DynamicRange& range, size_t output) {
    constexpr const char* kNoScale = "the specification gives no usable scale for NaN, infinity or a subnormal range";
    if (output == 2) return Rule::unspecified(kNoScale);
    if (output == 1) {
      return Rule::ulps().unless([&x, scale = range.scale](int64_t, double got) {
        double largest = 0;
        for (const float value : x.span<float>()) largest = std::fmax(largest, std::fabs(value));
        // Each end of the range is within `largest` of 0, and an empty range gets the scale 1.
        const bool possible = !std::isnormal(scale) || got == 1 || !(got > largest / 127);
        return possible && !(got < 0) ? Ruling::unspecified(kNoScale) : Ruling::wrong();
      });
    }
    return Rule::custom([&x](const Tensor& got) {
      if (got.dtype() != DType::UInt8 || got.shape() != x.shape()) return Ruling::wrong();
      std::vector<std::pair<float, uint8_t>> codes;
      for (int64_t i = 0; i < x.size(); ++i) {
        // With a scale of 0 or infinity the others give NaN.
        const float value = x.data<float>()[i];
        if (std::isfinite(value) && value != 0) codes.emplace_back(value, got.data<uint8_t>()[i]);
      }
      std::sort(codes.begin(), codes.end());
      return std::is_sorted(codes.begin(), codes.end(),
                            [](const auto& a, const auto& b) { return a.second < b.second; })
                 ? Ruling::unspecified(kNoScale)
                 : Ruling::wrong("a larger number has a smaller code");
    });
  }
};

}  // namespace

void register_quantize_linear(Registry& ops) {
  for (const char* domain : {"", kMicrosoftDomain}) {
    ops.add<QuantizeLinear>({domain, "QuantizeLinear"});
    ops.add<DequantizeLinear, Floats>({domain, "DequantizeLinear"});
  }
  ops.add<DynamicQuantizeLinear>("DynamicQuantizeLinear");
}

}  // namespace lockstep
