#include "ops/image/resize_plan.h"

#include <algorithm>
#include <cmath>

#include "core/threads.h"
#include "ops/tensor/strided.h"

namespace lockstep {
namespace {

// A coordinate brought to where it is safe to convert to an index. Only extrapolated ones lie further out.
double bounded(double coordinate, int64_t input_size) {
  return std::isnan(coordinate) ? 0 : std::clamp(coordinate, -1.0, static_cast<double>(input_size));
}

double round_coordinate(double coordinate, NearestMode mode, bool shrinks) {
  switch (mode) {
    case NearestMode::RoundPreferFloor: return std::ceil(coordinate - 0.5);
    case NearestMode::RoundPreferCeil: return std::floor(coordinate + 0.5);
    case NearestMode::Floor: return std::floor(coordinate);
    case NearestMode::Ceil: return std::ceil(coordinate);
    default: return shrinks ? std::ceil(coordinate) : std::floor(coordinate);
  }
}

Tensor pick_along(const Tensor& x, const AxisMap& map, NearestMode mode, double shift) {
  const int64_t input_size = x.dim(map.axis);
  const int64_t repeats = map.size / input_size;
  bool only_repeats = repeats * input_size == map.size;
  Tensor picks(DType::Int64, {map.size});
  int64_t* pick = picks.data<int64_t>();
  for (int64_t i = 0; i < map.size; ++i) {
    double coordinate = bounded(map.coordinate(i) + (shift == 0 ? 0 : shift * map.error(i)), input_size);
    // A float32 scale stands for a ratio such as 1/3, and what is a tie under that ratio should stay one.
    const double tie = std::floor(2 * coordinate + 0.5) / 2;
    if (shift == 0 && std::fabs(coordinate - tie) <= std::min(0x1p-24 * std::fabs(tie - map.offset), 0x1p-8))
      coordinate = tie;
    const double rounded = round_coordinate(coordinate, mode, map.numerator > map.denominator);
    pick[i] = std::clamp<int64_t>(static_cast<int64_t>(rounded), 0, input_size - 1);
    only_repeats &= pick[i] * repeats <= i && i < (pick[i] + 1) * repeats;
  }
  if (!only_repeats) return take_along(x, map.axis, picks.span<int64_t>());

  Shape shape = x.shape();
  shape[map.axis] = map.size;
  const int64_t inner = shape.product(map.axis + 1);
  const int64_t outer = x.size() / inner;
  return broadcast_to(x.reshaped({outer, 1, inner}), {outer, repeats, inner}).reshaped(shape);
}

// Moves the weight of taps outside the input to its edge, or drops it.
void fold_into_input(Taps& taps, int64_t input_size, bool exclude_outside) {
  size_t kept = 0;
  for (const Tap tap : taps) {
    const int64_t index = std::clamp<int64_t>(tap.index, 0, input_size - 1);
    if (index != tap.index && exclude_outside) continue;
    if (kept > 0 && taps[kept - 1].index == index) {
      taps[kept - 1].weight += tap.weight;
    } else {
      taps[kept++] = {index, tap.weight};
    }
  }
  taps.resize(kept);
}

TapTable taps_along(const ResizePlan& plan, const AxisMap& map, int64_t input_size, Weights weights, double shift) {
  const Filter filter{plan.mode == ResizeMode::Cubic, plan.cubic_a, map.stretch};
  TapTable table;
  Taps taps;
  for (int64_t i = 0; i < map.size; ++i) {
    const double coordinate = bounded(map.coordinate(i) + (shift == 0 ? 0 : shift * map.error(i)), input_size);
    const auto find_taps = [&](Weights kind) {
      filter.taps_at(coordinate, kind, taps);
      fold_into_input(taps, input_size, plan.exclude_outside);
    };
    find_taps(Weights::Signed);
    double total = 0;
    for (const Tap& tap : taps) total += tap.weight;
    if (weights != Weights::Signed) find_taps(weights);
    for (Tap& tap : taps) tap.weight /= total;
    table.add(taps);
  }
  return table;
}

Tensor interpolate_along(const Tensor& x, const AxisMap& map, TapTable table) {
  table.finish(x.dtype());
  Shape shape = x.shape();
  const int64_t input_size = std::exchange(shape[map.axis], map.size);
  Tensor y = x.like(shape);
  const int64_t inner = shape.product(map.axis + 1);
  const int64_t row_bytes = inner * static_cast<int64_t>(size_of(x.dtype()));
  parallel_for(y.size() / inner, grain_for(inner * table.width()), [&](int64_t row, int64_t end) {
    for (int64_t outer = row / map.size, first = row % map.size; row < end; ++outer, first = 0) {
      const int64_t count = std::min(map.size - first, end - row);
      table.apply(static_cast<const char*>(x.raw()) + outer * input_size * row_bytes, inner, first, first + count,
                  static_cast<char*>(y.raw()) + row * row_bytes);
      row += count;
    }
  });
  return y;
}

// Overwrites the slices of `y` whose coordinate along one axis lies outside the input.
void extrapolate(Tensor& y, const AxisMap& map, int64_t input_size, int border, const Tensor& value) {
  const int64_t inner = y.shape().product(map.axis + 1);
  for (int64_t i = 0; i < map.size; ++i) {
    const double coordinate = map.coordinate(i);
    const double slack = border == 0 ? 0 : border * map.error(i);
    if (coordinate >= -slack && coordinate <= static_cast<double>(input_size - 1) + slack) continue;
    copy_strided(value, {{0, 0}}, y, {{map.size * inner, 1}, i * inner}, {y.shape().product(0, map.axis), inner});
  }
}

}  // namespace

double AxisMap::error(int64_t x) const {
  int exponent = 0;
  const bool step_is_exact = numerator == 0 || std::fabs(std::frexp(numerator / denominator, &exponent)) == 0.5;
  if (step_is_exact && is_short_binary(offset) && is_short_binary(coordinate(x))) return 0;
  // The scale, perhaps its reciprocal, the product and the sum each round once. Cropping takes two more steps.
  return 6 * unit_roundoff(DType::Float32) * (std::fabs(coordinate(x) - offset) + offset_scale);
}

void ResizePlan::add(const AxisMap& map, int64_t input_size) {
  shape[map.axis] = map.size;
  const bool unmoved = map.coordinate(0) == 0 && (map.size == 1 || map.numerator == map.denominator);
  if (map.size == input_size && unmoved && map.stretch == 1) return;
  // Shrinking comes first and from the outside in, and enlarging last and from the inside out. The passes along inner
  // axes, which vectorise badly, then see the least data.
  const auto order = [](const AxisMap& m) { return m.numerator > m.denominator ? m.axis - (1 << 30) : -m.axis; };
  const auto later = std::find_if(axes.begin(), axes.end(), [&](const AxisMap& m) { return order(m) > order(map); });
  axes.insert(later, map);
}

Tensor ResizePlan::apply(const Tensor& x, const Perturbation& perturbation) const {
  if (shape.product() == 0) return x.like(shape);
  if (x.size() == 0) fail("the shape {} has no elements to resize to {}", x.shape(), shape);
  // An output that is too large for the machine is refused here, before any table of its size is computed.
  static_cast<void>(x.like(shape));
  Tensor y = x;
  for (size_t k = 0; k < axes.size(); ++k) {
    const AxisMap& map = axes[k];
    const double shift = perturbation.shift(k);
    y = mode == ResizeMode::Nearest
            ? pick_along(y, map, nearest, shift)
            : interpolate_along(y, map, taps_along(*this, map, x.dim(map.axis), perturbation.weights, shift));
    if (clips_to == DType::Undefined || perturbation.weights != Weights::Signed || k + 1 == axes.size()) continue;
    for (double& value : y.span<double>()) value = std::clamp(value, lowest(clips_to), highest(clips_to));
  }
  if (!extrapolates || axes.empty()) return y;

  if (!y.unique()) y = y.clone();
  const bool is_real = x.dtype() != DType::String && !is_complex(x.dtype());
  const Tensor value = is_real ? Tensor::scalar(extrapolation).stored_as(x.dtype()) : Tensor::zeros(x.dtype(), {});
  for (const AxisMap& map : axes) extrapolate(y, map, x.dim(map.axis), border, value);
  return y;
}

SamplingReading ResizePlan::reading(Ruling ruling) const {
  double terms = 1;
  for (const AxisMap& map : axes) terms *= (mode == ResizeMode::Cubic ? 4 : 2) * map.stretch;
  return {.sample = [plan = *this](const Tensor& x, const Perturbation& change) { return plan.apply(x, change); },
          .shape = shape,
          .sources = axes.size(),
          .picks = picks(),
          .terms = terms,
          .filter = {mode == ResizeMode::Cubic, cubic_a},
          .ruling = std::move(ruling)};
}

}  // namespace lockstep
