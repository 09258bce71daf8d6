#include "ops/quant/quantization.h"

#include <algorithm>

#include "ops/tensor/strided.h"
#include "simd/quantize.h"

namespace lockstep {
namespace {

using simd::Binary;

constexpr double kFloatUnit = 0x1p-24;
// Products of float8 are exact, and adding them in float32 errs far less than the scales' own share of a step.
constexpr double kFloat8SumSlack = 1024 * kFloatUnit;
constexpr double kRounder = 0x1.8p52;  // Adding and removing it rounds to an integer, ties to even.

simd::Levels levels_of(DType type) {
  if (!is_integer(type) || size_of(type) > 2) fail("cannot quantise to {}", type);
  return {static_cast<float>(lowest(type)), static_cast<float>(highest(type)), size_of(type) == 2};
}

// round(steps) + zero, in a type.
class Rounder {
 public:
  Rounder(DType type, bool saturate)
      : type_(type), integer_(is_integer(type)), saturate_(saturate), low_(lowest(type)), high_(highest(type)) {}

  double operator()(double steps, double zero) const {
    // Adding a zero would lose the sign of -0.
    if (!integer_) return decode_float(type_, encode_float(type_, zero == 0 ? steps : steps + zero, saturate_));
    return level(steps, zero);
  }

  // The same for an integer type.
  int32_t level(double steps, double zero) const {
    return static_cast<int32_t>(std::min(high_, std::max(low_, (steps + kRounder) - kRounder + zero)));
  }

 private:
  DType type_;
  bool integer_, saturate_;
  double low_, high_;
};

bool is_power_of_two(double x) {
  int exponent = 0;
  return std::fabs(std::frexp(x, &exponent)) == 0.5;
}

// Adding the zero point before rounding, as the formulas are written, rounds once more.
double zero_point_slack(double steps, double zero) { return 2 * kFloatUnit * (std::fabs(steps) + std::fabs(zero)); }

Tensor map_scaled(const Tensor& x, const Tensor& scale, const Tensor& zero, DType type,
                  FunctionRef<void(const simd::Tile&)> kernel) {
  Tensor y(type, x.shape());
  for_each_tile({x, scale.as<float>(), zero.as<float>()}, y.shape(), y.raw(), size_of(type), 1, kernel);
  return y;
}

}  // namespace

Tensor combine(Binary op, const Tensor& a, const Tensor& b) {
  const DType type = a.dtype();
  Tensor y(type, broadcast_shapes(a.shape(), b.shape()));
  const simd::TileKernel kernel = type == DType::Float32   ? simd::binary_kernel<float>(op)
                                  : type == DType::Float64 ? simd::binary_kernel<double>(op)
                                                           : simd::binary_kernel<int32_t>(op);
  for_each_tile({a, b.stored_as(type)}, y.shape(), y.raw(), size_of(type), 1, kernel);
  return y;
}

const Tensor& byte_input(const Call& call, size_t i) {
  const Tensor& x = call.input(i);
  if (x.dtype() != DType::Int8 && x.dtype() != DType::UInt8)
    fail("input {} must be int8 or uint8, not {}", i, x.declared());
  return x;
}

Tensor scalar_input(const Call& call, size_t i) {
  call.expect_size(i, 1);
  return call.input(i).reshaped({});
}

Tensor zero_point(const Call& call, size_t i, DType type) {
  if (!call.has_input(i)) return Tensor::zeros(type, {});
  if (call.input(i).declared() != type)
    fail("the zero point in input {} must be {}, not {}", i, type, call.input(i).declared());
  return call.input(i).narrowed();
}

Tensor scalar_zero_point(const Call& call, size_t i, DType type) {
  if (call.has_input(i)) call.expect_size(i, 1);
  return zero_point(call, i, type).reshaped({});
}

Tensor centred(const Tensor& x, const Tensor& zero) {
  Tensor y(DType::Int16, {x.size() + 1});
  y.data<int16_t>()[x.size()] = 0;
  for_each_tile({x, zero}, x.shape(), y.raw(), sizeof(int16_t), 1,
                [&](const simd::Tile& tile) { simd::centre(tile, x.dtype() == DType::Int8); });
  return y.view(0, x.shape());
}

Tensor dequantized(const Tensor& x, const Tensor& scale, const Tensor& zero, DType dtype) {
  if (is_integer(x.dtype()) && size_of(x.dtype()) == 1 &&
      (dtype == DType::Float32 || scale.dtype() == DType::Float32)) {
    const bool is_signed = is_signed_integer(x.dtype());
    const auto kernel = dtype == DType::Float32 ? simd::dequantize : simd::dequantize_to_double;
    return map_scaled(x, scale, zero, dtype, [=](const simd::Tile& tile) { kernel(tile, is_signed); });
  }
  // Only float64 holds the difference of two int32.
  const DType wide = x.dtype() == DType::Int32 ? DType::Float64 : dtype;
  return combine(Binary::Mul, combine(Binary::Sub, x.stored_as(wide), zero), scale).stored_as(dtype);
}

Tensor quantized(const Tensor& x, const Tensor& scale, const Tensor& zero) {
  const simd::Levels levels = levels_of(zero.dtype());
  return map_scaled(x.as<float>(), scale, zero, zero.dtype(),
                    [&](const simd::Tile& tile) { simd::quantize(tile, levels); });
}

Tensor rounded_steps(const Tensor& steps, const Tensor& zero, bool saturate) {
  const DType type = zero.declared();
  if (!is_float(type) || size_of(type) > 1) levels_of(type);
  const Rounder round(type, saturate);
  const auto map = [&](DType stored, const auto& f) {
    Tensor y(stored, steps.shape());
    for_each_tile({steps.as<double>(), zero.as<double>()}, y.shape(), y.raw(), size_of(stored), 4,
                  [&](const simd::Tile& tile) { simd::map_tile<double, double>(tile, f); });
    return y;
  };
  if (!is_integer(type) || size_of(type) > 1) return map(DType::Float64, round).cast(type);
  return map(type, [round](double x, double offset) { return static_cast<uint8_t>(round.level(x, offset)); });
}

Tensor Scaled::requantized(const Tensor& zero, bool exact) const {
  if (exact || sums.dtype() != DType::Int32 || !is_integer(zero.dtype()) || size_of(zero.dtype()) > 1) {
    return rounded_steps(values(DType::Float64), zero);
  }
  const simd::Levels levels = levels_of(zero.dtype());
  return map_scaled(sums, factor, zero, zero.dtype(), [&](const simd::Tile& tile) { simd::requantize(tile, levels); });
}

Rule quantizing_rule(DType type, std::function<RoundingDecision(int64_t)> decide, bool saturate) {
  return Rule::equal().stepping().unless([decide = std::move(decide), round = Rounder(type, saturate)](int64_t i,
                                                                                                       double got) {
    const RoundingDecision at = decide(i);
    if (std::isnan(at.steps)) return Ruling::unspecified("the specification does not say what NaN is quantised to");
    const double slack = std::isfinite(at.steps) ? at.slack : 0;
    const double low = round(at.steps - slack, at.zero - at.zero_slack);
    const double high = round(at.steps + slack, at.zero + at.zero_slack);
    const bool overflows = std::isnan(low) || std::isnan(high);  // Only a float8 that does not saturate can.
    const bool within = (got >= low && got <= high) || (overflows && (std::isnan(got) || got == low || got == high));
    return within ? Ruling::ok() : Ruling::wrong();
  });
}

std::vector<int64_t> near_ties(const Tensor& steps, double relative, double absolute) {
  constexpr int64_t kBlock = 16384;
  const auto* values = steps.data<double>();
  std::vector<std::vector<int64_t>> parts(ceil_div(steps.size(), kBlock));
  parallel_for(std::ssize(parts), 1, [&](int64_t first, int64_t last) {
    for (int64_t i = first * kBlock, end = std::min(last * kBlock, steps.size()); i < end; ++i) {
      const double x = values[i];
      const double from_tie = 0.5 - std::fabs((x + kRounder) - kRounder - x);
      // Twice the slack leaves room for the rounding of these sums.
      if (!(from_tie > 2 * (relative * std::fabs(x) + absolute))) parts[i / kBlock].push_back(i);
    }
  });
  std::vector<int64_t> all;
  for (const std::vector<int64_t>& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

Rule requantizing_rule(const Call& call, std::function<Scaled()> exact, std::initializer_list<size_t> scales,
                       size_t zero) {
  // The factor takes two operations in the scales' type, whose first product may be subnormal there. Converting the sum
  // and multiplying take two more, and a reciprocal of the output's scale a fifth.
  const DType type = call.input(*scales.begin()).declared();
  const double u = unit_roundoff(type);
  bool exact_factor = true;
  double product = 1;
  for (const size_t i : scales) {
    double least = INFINITY;
    for (int64_t j = 0; j < call.input(i).size(); ++j) {
      const double scale = element_at(call.input(i), j);
      exact_factor = exact_factor && is_power_of_two(scale);
      if (scale != 0) least = std::min(least, std::fabs(scale));
    }
    if (i != *std::rbegin(scales)) product *= least;
  }
  const double relative = u * (5 + smallest_normal(type) / product);
  const Lazy<Scaled> scaled(std::move(exact));
  const double offset = call.item(zero, 0.0);
  const auto decide = [=](int64_t i) {
    const auto& [sums, factors] = scaled.get();
    const double sum = element_at(sums, i);
    const double factor = element_at(factors, broadcast_index(i, factors.shape(), sums.shape()));
    const double steps = sum * factor;
    if (sums.dtype() != DType::Int32) {
      return RoundingDecision{steps, relative * std::fabs(steps) + kFloat8SumSlack * std::max(1.0, std::fabs(steps)),
                              offset};
    }
    const bool no_rounding = exact_factor && is_power_of_two(factor) && std::fabs(sum) * u < 1;
    return RoundingDecision{steps, no_rounding ? 0 : relative * std::fabs(steps) + zero_point_slack(steps, offset),
                            offset};
  };
  return quantizing_rule(call.result(0).declared(), decide).with_edges([=] {
    const double more = scaled.get().sums.dtype() == DType::Int32 ? 0 : kFloat8SumSlack;
    return near_ties(scaled.get().values(DType::Float64), relative + zero_point_slack(1, 0) + more,
                     zero_point_slack(0, offset) + more);
  });
}

double division_slack(double x, double scale, double zero, DType precision) {
  const double steps = x / scale;
  // Dividing by a power of two rounds in no implementation, so a tie is a tie.
  if (is_power_of_two(scale) && round_to(precision, x) == x && round_to(precision, scale) == scale) {
    return round_to(DType::Float32, steps + zero) == steps + zero ? 0 : zero_point_slack(steps, zero);
  }
  // Each operand may be rounded to the precision, and the division may be a reciprocal and a product.
  const double subnormal = smallest_normal(precision) * (1 + std::fabs(steps)) / std::fabs(scale);
  return unit_roundoff(precision) * (4 * std::fabs(steps) + subnormal) + zero_point_slack(steps, zero);
}

std::vector<int64_t> near_division_ties(const Tensor& x, const Tensor& scale, const Tensor& zero) {
  double least = INFINITY;
  double offset = 0;
  for (int64_t i = 0; i < scale.size(); ++i) least = std::min(least, std::fabs(element_at(scale, i)));
  for (int64_t i = 0; i < zero.size(); ++i) offset = std::max(offset, std::fabs(element_at(zero, i)));
  const double subnormal = kFloatUnit * smallest_normal(DType::Float32) / least;
  return near_ties(combine(Binary::Div, x.as<double>(), scale), 4 * kFloatUnit + subnormal + zero_point_slack(1, 0),
                   subnormal + zero_point_slack(0, offset));
}

Tensor ChannelOrder::moved(const Tensor& x, int64_t from, int64_t to) {
  if (x.rank() < 3) fail("the input must have at least rank 3, but has the shape {}", x.shape());
  Dims order;
  for (int64_t axis = 0; axis < x.rank(); ++axis) order.push_back(axis);
  order.erase(from);
  order.insert(to, from);
  return transposed(x, order);
}

DynamicRange::DynamicRange(const Tensor& x) {
  const Tensor values = x.as<float>();
  const simd::Extremes extremes = simd::extremes(values.data<float>(), values.size());
  low = extremes.low;
  if (extremes.high > low) scale = (extremes.high - low) / 255;
}

Tensor DynamicRange::zero_tensor() const {
  return Tensor::scalar(static_cast<uint8_t>(Rounder(DType::UInt8, true)(-low / scale, 0)));
}

// The scale has been through a subtraction and a division, which may be a product with 1 / 255, before it divides.
constexpr double kDynamicSlack = 8 * kFloatUnit;

RoundingDecision DynamicRange::decide_zero() const {
  const double steps = -double{low} / scale;
  return {steps, kDynamicSlack * steps};
}

RoundingDecision DynamicRange::decide(double x) const {
  const RoundingDecision zero = decide_zero();
  const double least = std::nearbyint(zero.steps - zero.slack);
  const double most = std::nearbyint(zero.steps + zero.slack);
  const double steps = x / scale;
  return {steps, kDynamicSlack * std::fabs(steps) + zero_point_slack(steps, most), (least + most) / 2,
          (most - least) / 2};
}

std::vector<int64_t> DynamicRange::edges(const Tensor& x) const {
  // A zero point on an edge moves every element.
  const double absolute = decide(0).zero_slack > 0 ? 1 : zero_point_slack(0, 256);
  return near_ties(combine(Binary::Div, x.as<double>(), scale_tensor()), kDynamicSlack + zero_point_slack(1, 0),
                   absolute);
}

}  // namespace lockstep
