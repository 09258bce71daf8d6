#include "verify/damage/statistics.h"

#include <algorithm>
#include <cmath>

namespace lockstep::damage {
namespace {

// A mask's constant is -10000 or less, and the scores beside it are far smaller. Large activations leave no such gap.
constexpr float kNearestMask = -5000;
constexpr float kLargestBesideMask = 500;
constexpr float kSurelyMask = -1e30F;

bool is_signal(float value, float mask) { return value > mask && value < std::numeric_limits<float>::infinity(); }

double squared_error(float original, float copy) {
  const double error = static_cast<double>(copy) - original;
  return std::isnan(error) ? std::numeric_limits<double>::infinity() : error * error;
}

// Of the channels that are not all zeros, or 0 if those are too few to have a typical one.
double median_of_live(std::vector<double> channels) {
  std::erase(channels, 0.0);
  if (channels.size() < 3) return 0;
  const auto middle = channels.begin() + (std::ssize(channels) - 1) / 2;
  std::ranges::nth_element(channels, middle);
  return *middle;
}

}  // namespace

Energy& Energy::operator+=(const Energy& more) {
  signal += more.signal;
  noise += more.noise;
  return *this;
}

double Energy::decibels() const {
  return noise == 0 ? std::numeric_limits<double>::infinity() : 10 * std::log10(signal / noise);
}

float mask_threshold(std::span<const float> values) {
  const auto fills_gap = [](float value) { return value > kNearestMask && std::fabs(value) > kLargestBesideMask; };
  return std::ranges::any_of(values, fills_gap) ? kSurelyMask : kNearestMask;
}

Energy energy_of(const Value& original, const Value& copy) {
  const Tensor right = original.tensor().as<float>();
  if (!copy.is_tensor() || copy.tensor().shape() != right.shape()) return {1, std::numeric_limits<double>::infinity()};
  const Tensor got = copy.tensor().as<float>();
  const auto* x = right.data<float>();
  const auto* y = got.data<float>();
  const float mask = mask_threshold(right.span<float>());
  double signal = 0;
  double noise = 0;
  for (int64_t i = 0; i < right.size(); ++i) {
    if (!is_signal(x[i], mask)) continue;
    signal += static_cast<double>(x[i]) * x[i];
    noise += squared_error(x[i], y[i]);
  }
  return {signal, noise};
}

void RangeUse::add(const Tensor& original, const Rounded& rounded, int64_t channel_axis) {
  const Tensor right = original.as<float>();
  const Tensor got = rounded.values.as<float>();
  const Tensor lows = rounded.low.as<double>();
  const Tensor highs = rounded.high.as<double>();
  const auto* x = right.data<float>();
  const auto* y = got.data<float>();
  const auto* low = lows.data<double>();
  const auto* high = highs.data<double>();
  const int64_t stride = lows.size() == 1 ? 0 : 1;
  const float mask = mask_threshold(right.span<float>());
  const double slack = 0.501 / (std::ldexp(1.0, rounded.bits) - 1);
  bits_ = rounded.bits;
  one_scale_ = stride == 0;
  for (int64_t i = 0; i < lows.size(); ++i) {  // A negative scale swaps the ends.
    low_ = std::min({low_, low[i], high[i]});
    high_ = std::max({high_, low[i], high[i]});
  }
  for (int64_t i = 0; i < right.size(); ++i) {
    masked_ |= x[i] <= mask;
    if (!is_signal(x[i], mask)) continue;
    const double noise = squared_error(x[i], y[i]);
    energy_.signal += static_cast<double>(x[i]) * x[i];
    energy_.noise += noise;
    least_ = std::min<double>(least_, x[i]);
    greatest_ = std::max<double>(greatest_, x[i]);
    const double place = (x[i] - low[i * stride]) / (high[i * stride] - low[i * stride]);
    if (!std::isfinite(place)) continue;
    ++count_;
    if (place < -slack || place > 1 + slack) {
      ++clipped_;
      clipping_noise_ += noise;
    }
    const double within = std::clamp(place, 0.0, 1.0);
    first_ = std::min(first_, within);
    last_ = std::max(last_, within);
    ++histogram_[std::min(static_cast<int>(within * kBins), kBins - 1)];
  }
  if (one_scale_ && right.rank() >= 2 && right.size() > 0) add_channels(right, channel_axis, mask);
}

void RangeUse::add_channels(const Tensor& original, int64_t axis, float mask) {
  const int64_t channels = original.dim(axis);
  const int64_t inner = original.shape().product(normalize_axis(axis, original.rank()) + 1);
  channels_vary_ |= !peaks_.empty() && std::ssize(peaks_) != channels;
  if (channels_vary_) return;
  peaks_.resize(channels);
  signals_.resize(channels);
  const auto* x = original.data<float>();
  for (const float* end = x + original.size(); x < end;) {
    for (int64_t c = 0; c < channels; ++c) {
      for (int64_t i = 0; i < inner; ++i, ++x) {
        if (!is_signal(*x, mask)) continue;
        peaks_[c] = std::max<double>(peaks_[c], std::fabs(*x));
        signals_[c] += static_cast<double>(*x) * *x;
      }
    }
  }
}

double RangeUse::typical_decibels() const {
  const double median = channels_vary_ ? 0 : median_of_live(signals_);
  const double signal = median * static_cast<double>(signals_.size());
  return Energy{median > 0 ? std::min(signal, energy_.signal) : energy_.signal, energy_.noise}.decibels();
}

double RangeUse::clipped() const {
  return count_ > 0 ? static_cast<double>(clipped_) / static_cast<double>(count_) : 0;
}

double RangeUse::clipping_noise() const {
  return clipping_noise_ > 0 && std::isfinite(energy_.noise) ? clipping_noise_ / energy_.noise : 0;
}

double RangeUse::used() const { return std::max(0.0, last_ - first_); }

double RangeUse::used_by_most() const {
  const int64_t tail = count_ / 200;
  int bins = 0;
  int64_t before = 0;
  for (const int64_t count : histogram_) {
    bins += static_cast<int>(before + count > tail && before < count_ - tail);
    before += count;
  }
  return std::min(used(), static_cast<double>(bins) / kBins);
}

bool RangeUse::spans_mask() const {
  const bool far_off = low_ <= 1.98 * kNearestMask && high_ < kLargestBesideMask;
  return one_scale_ && (masked_ || far_off) && low_ <= kNearestMask && least_ > low_ / 10;
}

RangeUse::Outlier RangeUse::outlier() const {
  const double median = channels_vary_ ? 0 : median_of_live(peaks_);
  if (median == 0) return {};
  const auto largest = std::ranges::max_element(peaks_);
  return {largest - peaks_.begin(), *largest / median};
}

}  // namespace lockstep::damage
