#include "verify/noise.h"

#include <array>

#include "core/threads.h"
#include "simd/errors.h"
#include "verify/bounds.h"

namespace lockstep {
namespace {

// Drawing from a table is several times faster than computing each number, and noise needs no finer tails.
constexpr size_t kTableSize = 8192;
constexpr int64_t kNoiseBlock = 1024;  // Each has its own stream, so that the thread count does not matter.

// Its first block is repeated at its end.
const std::array<float, kTableSize + kNoiseBlock>& normal_table() {
  static const auto table = [] {
    std::array<float, kTableSize + kNoiseBlock> numbers{};
    Random random(0);
    std::generate_n(numbers.begin(), kTableSize, [&] { return static_cast<float>(random.normal()); });
    std::copy_n(numbers.begin(), kNoiseBlock, numbers.begin() + kTableSize);
    return numbers;
  }();
  return table;
}

// Σ|term| for each element.
Tensor sizes_of_sums(const Rule& rule, int64_t count) {
  Tensor sizes = rule.magnitudes ? rule.magnitudes(1) : Tensor::zeros(DType::Float64, {count});
  if (rule.magnitudes && !rule.after_slope) return sizes;
  sizes = sizes.as<double>().clone();
  auto* out = sizes.data<double>();
  std::vector<double> terms;
  for (int64_t i = 0; i < count; ++i) {
    terms.clear();
    if (!rule.magnitudes) rule.terms(i, terms);
    for (const double term : terms) out[i] += std::fabs(term);
    if (rule.after_slope) out[i] *= rule.after_slope(i);
  }
  return sizes;
}

// Each element's own size, or its row's root mean square if that is more, times what a few rows show of the operator's
// conditioning. The row's largest value would put far too much noise on the many small shares of a softmax.
Tensor sizes_of_rows(const Rule& rule, const Tensor& exact, DType precision) {
  constexpr int64_t kSampledRows = 8;        // Enough for a median.
  constexpr int64_t kFewElements = 1 << 14;  // Witnesses for all their rows take a millisecond.
  const auto values = exact.span<double>();
  const std::vector<double> scales = row_scales(rule.rows, values);
  const bool every_row = exact.size() <= kFewElements || rule.kind == Rule::Kind::Whole;
  const std::vector<int64_t> rows = evenly_spaced(std::ssize(scales), every_row ? std::ssize(scales) : kSampledRows);
  std::vector<double> errors = row_witness_errors(rule, values, rows, Arithmetic::for_type(precision));
  for (size_t k = 0; k < rows.size(); ++k)
    errors[k] /= (scales[rows[k]] + smallest_normal(precision)) * unit_roundoff(precision);
  // The witness's error is the largest in its row, which is two or three σ.
  std::vector<double> sorted = errors;
  std::sort(sorted.begin(), sorted.end());
  const auto usable = [](double error) { return error > 2 && error < kInfinity ? error / 2 : 1; };
  const double typical = usable(sorted[sorted.size() / 2]);
  Tensor sizes(DType::Float64, exact.shape());
  auto* out = sizes.data<double>();
  parallel_for(std::ssize(scales), grain_for(rule.rows.length), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t first = rule.rows.element(row, 0);
      const int64_t last = first + rule.rows.length * rule.rows.inner;
      const double inverse = scales[row] > 0 ? 1 / scales[row] : 0;
      double squares = 0;
      for (int64_t i = first; i < last; i += rule.rows.inner) {
        const double share = values[i] * inverse;
        squares += std::fabs(share) <= 2 ? share * share : 0;
      }
      const double floor = scales[row] * std::sqrt(squares / static_cast<double>(rule.rows.length));
      // An ill-conditioned row has its own, so that it neither raises an alarm nor blinds the others.
      const bool stands_out = every_row && usable(errors[row]) > kIllConditioned * typical;
      for (int64_t i = first; i < last; i += rule.rows.inner) {
        out[i] = stands_out ? usable(errors[row]) * (scales[row] + smallest_normal(precision))
                            : typical * std::max(floor, std::fabs(values[i]));
      }
    }
  });
  return sizes;
}

}  // namespace

bool Noise::applies(const Rule& rule) { return rule.kind >= Rule::Kind::Ulps && rule.kind <= Rule::Kind::Whole; }

Noise Noise::of_storing(DType type) {
  Noise noise;
  noise.relative_ = unit_roundoff(type) / 2;
  noise.floor_ = smallest_normal(type);
  noise.keeps_sign_ = true;
  return noise;
}

void Noise::add_to_sigmas(int64_t count, FunctionRef<double(int64_t)> sigma) {
  sigmas_ = sigmas_ ? sigmas_.as<double>().clone() : Tensor::zeros(DType::Float64, {count});
  auto* out = sigmas_.data<double>();
  for (int64_t i = 0; i < count; ++i) out[i] += sigma(i) / unit_;
}

void Noise::add_approximations(const Rule& rule, int64_t count) {
  // An amount is the worst case. A fitted polynomial stays on one side over whole ranges, and those errors add up.
  constexpr double kShareOfAmount = 0.125;
  for (const Rule::Approximation& approximation : rule.approximations) {
    const auto size = [&](int64_t i) {
      const double amount = approximation.amount(i);
      return amount < kInfinity ? kShareOfAmount * amount : 0;
    };
    add_to_sigmas(count, size);
    if (approximation.unbiased_over != 0) continue;
    if (!bias_) bias_ = Tensor::zeros(DType::Float64, {count});
    for (int64_t i = 0; i < count; ++i) bias_.data<double>()[i] += size(i);
  }
}

Noise::Noise(const Rule& rule, const Tensor& exact, double measured, const Assumptions& assumptions)
    : Noise(of_storing(assumptions.held_as(exact.declared()))) {
  // A float16 node accumulates in float32 and rounds once. One that does otherwise shows in `measured`.
  const DType precision = Arithmetic::for_type(exact.declared()).style.precision;
  const DType held = assumptions.held_as(exact.declared());
  const Tensor wide = exact.as<double>();
  // A sum that is taken in order errs by about a third of u·Σ|term|. For float32 that only adds to the margin.
  unit_ = assumptions.narrow_sums ? unit_roundoff(held) / 3 : unit_roundoff(precision);
  keeps_sign_ = rule.kind != Rule::Kind::Sum;  // A probability or a square must not turn negative.
  spares_exact_results_ = rule.kind == Rule::Kind::Ulps && measured == 0 && held == exact.declared();
  // An activation's absolute error is that of the arithmetic inside it, and not of the type that holds its result.
  if (rule.kind == Rule::Kind::Activation)
    floor_ = assumptions.narrow_sums ? 1 : unit_roundoff(precision) / unit_roundoff(held);
  if (rule.kind == Rule::Kind::Sum) sigmas_ = sizes_of_sums(rule, exact.size());
  if (rule.kind == Rule::Kind::Rows || rule.kind == Rule::Kind::Whole) sigmas_ = sizes_of_rows(rule, wide, precision);
  if (rule.extra) add_to_sigmas(exact.size(), [&](int64_t i) { return rule.extra(i) / 8; });  // A bound is some 8 σ.
  if (assumptions.approximates && !rule.approximations.empty()) {
    add_approximations(rule, exact.size());
    spares_exact_results_ = false;
  }

  if (measured == 0) return;
  const std::vector<int64_t> samples = evenly_spaced(exact.size(), kMeasuredSamples);
  const auto needed_gain = [&] {
    double squares = 0;
    for (const int64_t i : samples) {
      const double size = sigma(i, wide.data<double>()[i]);
      if (std::isfinite(size)) squares += size * size;
    }
    return measured / std::sqrt(squares / static_cast<double>(samples.size()));
  };
  // One rounding errs by 0.9 of this noise. Half as much again shows arithmetic in the result's own type.
  if (rule.kind == Rule::Kind::Activation && needed_gain() > 1.5) floor_ = 1;
  const double gain = needed_gain();
  if (gain > 1 && gain < kInfinity) {
    relative_ *= gain;
    unit_ *= gain;
  }
}

inline double Noise::sigma(int64_t element, double value) const {
  const double own = relative_ * std::max(std::fabs(value), floor_);
  if (!sigmas_) return own;
  const bool single = sigmas_.dtype() == DType::Float32;
  return own + unit_ * (single ? static_cast<const float*>(sigmas_.raw())[element]
                               : static_cast<const double*>(sigmas_.raw())[element]);
}

Tensor Noise::added_to(Tensor exact, uint64_t run, uint64_t place) const {
  Tensor noisy = exact.dtype() != DType::Float64 ? exact.as<double>()
                 : exact.unique()                ? std::move(exact)
                                                 : exact.clone();
  auto* values = noisy.data<double>();
  const DType type = noisy.declared();
  // Noise of half a float64 rounding would itself be rounded away.
  const double boost = type == DType::Float64 ? 2 : 1;
  for (int64_t i = 0; bias_ && i < noisy.size(); ++i) {
    const double moved = values[i] + (run % 2 == 0 ? 1 : -1) * bias_.data<double>()[i];
    if (moved * values[i] > 0) values[i] = moved;
  }
  const auto& table = normal_table();
  parallel_for(ceil_div(noisy.size(), kNoiseBlock), 16, [&](int64_t first, int64_t last) {
    for (int64_t block = first; block < last; ++block) {
      // A random start and a random sign make the table a fresh stream.
      const uint64_t bits = Random(run << 48 ^ place, block).bits();
      const float* normal = &table[bits % kTableSize];
      const double factor = bits >> 63 != 0 ? boost : -boost;
      const simd::NoiseShape shape{.relative = factor * relative_,
                                   .floor = floor_,
                                   .unit = factor * unit_,
                                   .keeps_sign = keeps_sign_,
                                   // One IEEE operation whose result the type can hold does not round.
                                   .spares_float32s = spares_exact_results_ && type == DType::Float32};
      const int64_t begin = block * kNoiseBlock;
      const int64_t count = std::min(kNoiseBlock, noisy.size() - begin);
      if (sigmas_ && sigmas_.dtype() == DType::Float32) {
        simd::add_noise(values + begin, count, normal, sigmas_.data<float>() + begin, shape);
      } else {
        simd::add_noise(values + begin, count, normal, sigmas_ ? sigmas_.data<double>() + begin : nullptr, shape);
      }
    }
  });
  return noisy;
}

}  // namespace lockstep
