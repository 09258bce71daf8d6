// Pooling over regions of interest. The specification leaves the details of both operators to the papers that they come
// from: Mask R-CNN (He et al.) for RoiAlign, and Fast R-CNN (Girshick) for MaxRoiPool.

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/image/sampling_rule.h"
#include "ops/op.h"
#include "ops/tensor/arguments.h"

namespace lockstep {
namespace {

// No image is this large, and below it every count and index fits an integer.
constexpr double kFarthest = 0x1p30;

int64_t image_index(double index, int64_t images) {
  if (!(index >= 0 && index < static_cast<double>(images)))
    fail("the batch index {} is out of the range [0, {}]", index, images - 1);
  return static_cast<int64_t>(index);
}

double scaled_corner(double corner, double scale) {
  if (!(std::fabs(corner * scale) < kFarthest))
    fail("a region has a corner at {}, which no image comes near", corner * scale);
  return corner * scale;
}

// One axis of a region, cut into bins with evenly spaced samples.
struct RegionAxis {
  int64_t size;  // Of the image.
  double start;
  double bin;
  int64_t samples;  // In a bin.

  // Replaces `found` by the taps of each sample of a bin that lies within a pixel of the image. The others count as 0.
  void sample_bin(int64_t index, Weights weights, std::vector<Taps>& found) const {
    found.clear();
    const auto count = static_cast<double>(samples);
    const double step = bin / count;
    const double origin = start + static_cast<double>(index) * bin + step / 2;
    double first = 0;
    double last = count;
    if (samples > 0 && step > 0) {  // A huge region has few samples near the image.
      first = std::clamp(std::floor((-1 - origin) / step), 0.0, count);
      last = std::clamp(std::ceil((static_cast<double>(size) - origin) / step) + 1, 0.0, count);
    }
    for (auto i = static_cast<int64_t>(first); i < static_cast<int64_t>(last); ++i) {
      const double coordinate = origin + static_cast<double>(i) * step;
      if (coordinate < -1 || coordinate > static_cast<double>(size)) continue;
      Taps& taps = found.emplace_back();
      Filter().taps_at(std::clamp(coordinate, 0.0, static_cast<double>(size - 1)), weights, taps);
      std::erase_if(taps, [this](const Tap& tap) { return tap.index < 0 || tap.index >= size; });
    }
  }

  // The taps of the mean of a bin.
  Taps mean_taps(const std::vector<Taps>& found) const {
    Taps merged;
    for (const Taps& taps : found) {
      for (const Tap& tap : taps) {
        auto same = std::find_if(merged.rbegin(), merged.rend(), [&](const Tap& t) { return t.index == tap.index; });
        Tap& target = same != merged.rend() ? *same : merged.emplace_back(Tap{tap.index, 0});
        target.weight += tap.weight / static_cast<double>(samples);
      }
    }
    return merged;
  }
};

class RoiAlign {
 public:
  explicit RoiAlign(const Node& node)
      : pooling_(node.choice<Pooling>("mode", {"avg", "max"})),
        half_pixel_(node.choice_index("coordinate_transformation_mode", {"output_half_pixel", "half_pixel"}) == 1),
        bins_{node.attr<int64_t>("output_height"), node.attr<int64_t>("output_width")},
        samples_(node.attr<int64_t>("sampling_ratio")),
        scale_(node.attr<float>("spatial_scale")) {
    if (bins_[0] < 1 || bins_[1] < 1) fail("the output's size {} is not positive", bins_);
    if (samples_ < 0) fail("the sampling_ratio {} is negative", samples_);
    constexpr int64_t kMostSamples = 1024;
    if (samples_ > kMostSamples) unsupported("the sampling_ratio is {}, and the limit is {}", samples_, kMostSamples);
  }

  template <class T>
  void run(Call& call) const {
    call.expect_rank(0, 4);
    call.expect_rank(2, 1);
    call.expect_shape(1, {call.shape(2)[0], 4});
    call.set(0, pool<T>(call, call.input<T>(0), pooling_, {}));
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    double terms = 1;
    bool counts_are_certain = true;
    for (int64_t r = 0; r < call.shape(1)[0]; ++r) {
      double count = 4;
      for (size_t axis = 0; axis < 2; ++axis) {
        const int64_t most = region_axis(call, r, axis, {.shifts = {0, 0, 1}}).samples;
        counts_are_certain &= most == region_axis(call, r, axis, {.shifts = {0, 0, -1}}).samples;
        count *= static_cast<double>(std::min(most, 2 * call.shape(0)[2 + axis] + 2 + samples_));
      }
      terms = std::max(terms, count);
    }
    const auto reading = [&](Pooling pooling, Ruling ruling) {
      return SamplingReading{
          .sample = [=, this, &call](const Tensor& x,
                                     const Perturbation& change) { return pool<double>(call, x, pooling, change); },
          .shape = call.result(0).shape(),
          .sources = counts_are_certain ? 2U : 4U,
          .terms = pooling == Pooling::Mean ? terms : 4,
          .ruling = std::move(ruling)};
    };
    std::vector<SamplingReading> readings = {reading(pooling_, Ruling::ok())};
    if (pooling_ != Pooling::Mean) {
      readings.push_back(
          reading(Pooling::LargestSample,
                  Ruling::unspecified("the specification's text takes the largest "
                                      "sample, but its test case takes the largest weighted neighbour")));
    }
    return sampling_rule(call, std::move(readings));
  }

 private:
  // For the mode "max", ONNX's test case and most runtimes take the largest of the terms of the interpolations.
  enum class Pooling : uint8_t { Mean, LargestTerm, LargestSample };

  // A sample jumps to 0 where it leaves the image along either axis, so the axes cannot be moved one at a time. The
  // sources of error are the two coordinates moving together and apart, and then the two counts of samples likewise.
  RegionAxis region_axis(const Call& call, int64_t region, size_t axis, const Perturbation& change) const {
    const double* corners = call.data<double>(1) + 4 * region + (1 - axis);
    const double low = scaled_corner(corners[0], scale_);
    const double high = scaled_corner(corners[2], scale_);
    const auto bins = static_cast<double>(bins_[axis]);
    const double bin = (half_pixel_ ? high - low : std::max(high - low, 1.0)) / bins;
    // A coordinate takes about eight roundings, of values no larger than this.
    const double error = 8 * unit_roundoff(DType::Float32) * (std::fabs(low) + std::fabs(high) + 1);
    const auto shift = [&](size_t source) {
      return change.shift(source) + (axis == 0 ? 1 : -1) * change.shift(source + 1);
    };
    int64_t samples = samples_;
    if (samples == 0) {
      const double moved = is_short_binary(low) && is_short_binary(high) ? bin : bin + shift(2) * error / bins;
      // The count is a step, which must not hang on digits that only the oracle has.
      samples = static_cast<int64_t>(std::max(std::ceil(round_to(DType::Float32, moved)), 0.0));
    }
    return {call.shape(0)[2 + axis], low - (half_pixel_ ? 0.5 : 0) + shift(0) * error, bin, samples};
  }

  template <class T>
  Tensor pool(const Call& call, const Tensor& x, Pooling pooling, const Perturbation& change) const {
    const Tensor& images = integer_input(call, 2);
    const int64_t channels = x.dim(1);
    Tensor y = x.like({images.size(), channels, bins_[0], bins_[1]});
    if (y.size() == 0) return y;
    const int64_t plane = x.shape().product(2);
    if (plane == 0) fail("the shape {} has no elements to sample", x.shape());
    std::vector<RegionAxis> axes;
    for (int64_t i = 0; i < 2 * images.size(); ++i) axes.push_back(region_axis(call, i / 2, i % 2, change));

    const int64_t bins = bins_.product();
    parallel_for(images.size(), grain_for(channels * bins * 8), [&](int64_t begin, int64_t end) {
      for (int64_t r = begin; r < end; ++r) {
        const int64_t image = image_index(static_cast<double>(images.data<int64_t>()[r]), x.dim(0));
        const Region<T> region{axes[2 * r], axes[2 * r + 1], x.data<T>() + image * channels * plane, channels,
                               y.data<T>() + r * channels * bins};
        if (pooling == Pooling::Mean) {
          pool_means(region, change.weights);
        } else {
          pool_largest(region, pooling, change.weights);
        }
      }
    });
    return y;
  }

  template <class T>
  struct Region {
    RegionAxis rows, columns;
    const T* image;
    int64_t channels;
    T* out;
  };

  template <class T>
  void pool_means(const Region<T>& region, Weights weights) const {
    std::vector<Taps> found, columns;
    for (int64_t j = 0; j < bins_[1]; ++j) {
      region.columns.sample_bin(j, weights, found);
      columns.push_back(region.columns.mean_taps(found));
    }
    TapTable table;
    Taps taps;
    for (int64_t i = 0; i < bins_[0]; ++i) {
      region.rows.sample_bin(i, weights, found);
      const Taps row = region.rows.mean_taps(found);
      for (const Taps& column : columns) {
        taps = row;
        extend_taps(taps, column, region.columns.size);
        table.add(taps);
      }
    }
    table.finish(dtype_of<T>());
    const int64_t bins = bins_.product();
    for (int64_t c = 0; c < region.channels; ++c) {
      table.apply(region.image + c * region.rows.size * region.columns.size, 1, 0, bins, region.out + c * bins);
    }
  }

  template <class T>
  void pool_largest(const Region<T>& region, Pooling pooling, Weights weights) const {
    const int64_t bins = bins_.product();
    const int64_t plane = region.rows.size * region.columns.size;
    std::vector<Taps> rows, columns;
    Taps taps;
    for (int64_t bin = 0; bin < bins; ++bin) {
      region.rows.sample_bin(bin / bins_[1], weights, rows);
      region.columns.sample_bin(bin % bins_[1], weights, columns);
      const bool all_inside = !rows.empty() && !columns.empty() && std::ssize(rows) == region.rows.samples &&
                              std::ssize(columns) == region.columns.samples;
      for (int64_t c = 0; c < region.channels; ++c)
        region.out[c * bins + bin] = all_inside ? -std::numeric_limits<T>::infinity() : 0;
      for (size_t sample = 0; sample < rows.size() * columns.size(); ++sample) {
        taps = rows[sample / columns.size()];
        extend_taps(taps, columns[sample % columns.size()], region.columns.size);
        for (int64_t c = 0; c < region.channels; ++c) {
          // A sample has four terms, of which those with the weight 0 are not listed.
          T value = pooling == Pooling::LargestTerm && taps.size() >= 4 ? -std::numeric_limits<T>::infinity() : 0;
          for (const Tap& tap : taps) {
            const T term = static_cast<T>(tap.weight) * region.image[c * plane + tap.index];
            value = pooling == Pooling::LargestTerm ? larger(value, term) : value + term;
          }
          region.out[c * bins + bin] = larger(region.out[c * bins + bin], value);
        }
      }
    }
  }

  template <class T>
  static T larger(T a, T b) {
    return b > a || std::isnan(b) ? b : a;
  }

  Pooling pooling_;
  bool half_pixel_;
  Dims bins_;
  int64_t samples_;
  double scale_;
};

class MaxRoiPool {
 public:
  explicit MaxRoiPool(const Node& node)
      : bins_(node.attr<Dims>("pooled_shape")), scale_(node.attr<float>("spatial_scale")) {
    if (bins_.size() != 2 || bins_[0] < 1 || bins_[1] < 1)
      fail("the pooled_shape {} must be two positive sizes", bins_);
  }

  template <class T>
  void run(Call& call) const {
    call.expect_rank(0, 4);
    call.expect_rank(1, 2);
    call.expect_shape(1, {call.shape(1)[0], 5});
    const Shape& image = call.shape(0);
    const Shape shape = {call.shape(1)[0], image[1], bins_[0], bins_[1]};
    T* y = call.output<T>(0, shape);
    if (shape.product() == 0) return;
    const T* x = call.data<T>(0);
    const auto* regions = call.data<float>(1);
    const int64_t bins = bins_.product();
    parallel_for(shape[0], grain_for(shape.product(1) * 8), [&](int64_t begin, int64_t end) {
      std::vector<Window> windows(bins);
      for (int64_t r = begin; r < end; ++r) {
        for (int64_t bin = 0; bin < bins; ++bin) windows[bin] = window_of(regions + 5 * r, image, bin, 0);
        const T* plane = x + image_index(regions[5 * r], image[0]) * image.product(1);
        for (int64_t c = 0; c < shape[1]; ++c, plane += image[2] * image[3]) {
          for (int64_t bin = 0; bin < bins; ++bin)
            y[(r * shape[1] + c) * bins + bin] = windows[bin].largest(plane, image[3]);
        }
      }
    });
  }

  // Another way to round gives the largest element of a window whose sides are up to a pixel away.
  Rule error_rule(const Call& call, size_t /*output*/) const {
    return Rule::equal().stepping().unless([this, &call](int64_t element, double got) {
      const Shape& image = call.shape(0);
      const Dims at = unravel(element, call.result(0).shape());
      const float* region = call.data<float>(1) + 5 * at[0];
      const double* plane =
          call.data<double>(0) + (image_index(region[0], image[0]) * image[1] + at[1]) * image.product(2);
      const Window inner = window_of(region, image, element % bins_.product(), -1);
      const Window outer = window_of(region, image, element % bins_.product(), 1);
      bool found = got == 0 && inner.empty();
      bool has_nan = false;
      for (int64_t i = outer.first[0]; i < outer.last[0]; ++i) {
        for (int64_t j = outer.first[1]; j < outer.last[1]; ++j) {
          has_nan |= std::isnan(plane[i * image[3] + j]);
          found |= plane[i * image[3] + j] == got;
        }
      }
      // A running maximum that only meets NaN stays at the lowest value.
      if (has_nan && (found || !(got > lowest(call.type()))))
        return Ruling::unspecified("the specification does not say whether NaN is largest");
      if (!found || (!inner.empty() && got < inner.largest(plane, image[3]))) return Ruling::wrong();
      return Ruling::unspecified("the specification does not say how a region is rounded to pixels");
    });
  }

 private:
  struct Window {
    int64_t first[2], last[2];

    bool empty() const { return first[0] >= last[0] || first[1] >= last[1]; }
    template <class T>
    T largest(const T* plane, int64_t width) const {
      T value = empty() ? 0 : -std::numeric_limits<T>::infinity();
      for (int64_t i = first[0]; i < last[0]; ++i) {
        for (int64_t j = first[1]; j < last[1]; ++j) value = std::max(value, plane[i * width + j]);
      }
      return value;
    }
  };

  // The windows are steps, and these models are trained with them computed in float32.
  Window window_of(const float* region, const Shape& image, int64_t bin, int64_t margin) const {
    Window window{};
    for (int axis = 0; axis < 2; ++axis) {
      const auto pixel = [&](float corner) { return std::lround(static_cast<float>(scaled_corner(corner, scale_))); };
      const int64_t start = pixel(region[2 - axis]);
      const int64_t length = std::max<int64_t>(pixel(region[4 - axis]) - start + 1, 1);
      const float step = static_cast<float>(length) / static_cast<float>(bins_[axis]);
      const auto index = static_cast<float>(axis == 0 ? bin / bins_[1] : bin % bins_[1]);
      const auto inside = [&](float offset, int64_t more) {
        return std::clamp<int64_t>(start + static_cast<int64_t>(offset) + more, 0, image[2 + axis]);
      };
      window.first[axis] = inside(std::floor(index * step), -margin);
      window.last[axis] = inside(std::ceil((index + 1) * step), margin);
    }
    return window;
  }

  Dims bins_;
  double scale_;
};

}  // namespace

void register_roi(Registry& ops) {
  ops.add<RoiAlign, Floats>("RoiAlign");
  ops.add<MaxRoiPool, Floats>("MaxRoiPool");
}

}  // namespace lockstep
