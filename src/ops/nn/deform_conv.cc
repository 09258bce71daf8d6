// DeformConv: the image is sampled into columns, a band of outputs at a time, which a matrix product then filters.

#include <algorithm>
#include <cmath>

#include "ops/nn/products.h"
#include "ops/nn/window.h"

namespace lockstep {
namespace {

// Where the taps of one run fall.
class Sampler {
 public:
  struct Corner {
    int64_t index;  // In a plane of the input.
    double weight;  // The mask included.
  };

  Sampler(const Call& call, const Window& window, int64_t offset_groups)
      : window_(window),
        taps_(window.kernel.product()),
        outputs_(window.output.product()),
        offset_groups_(offset_groups),
        offsets_(call, 2),
        masks_(call, call.has_input(4) ? 4 : 2),
        masked_(call.has_input(4)) {}

  // The pixels that linear interpolation reads for one tap, without those outside the image. Returns the sum over the
  // axes of the coordinates' sizes, times the mask's.
  double corners(int64_t image, int64_t offset_group, int64_t tap, int64_t output, std::vector<Corner>& found) const {
    const int64_t row = (image * offset_groups_ + offset_group) * taps_ + tap;
    const Dims position = unravel(output, window_.output);
    const Dims tap_position = unravel(tap, window_.kernel);
    const auto rank = static_cast<int64_t>(window_.rank());
    const double mask = masked_ ? masks_[row * outputs_ + output] : 1;
    double reach = 0;
    found.assign(1, {0, mask});
    for (int64_t axis = 0; axis < rank; ++axis) {
      const double at = static_cast<double>(window_.coordinate(axis, position[axis], tap_position[axis])) +
                        offsets_[(row * rank + axis) * outputs_ + output];
      const int64_t size = window_.input[axis];
      if (!(at > -1 && at < static_cast<double>(size))) {
        found.clear();
        return 0;
      }
      const auto low = static_cast<int64_t>(std::floor(at));
      const double fraction = at - static_cast<double>(low);
      const size_t count = found.size();
      for (size_t i = 0; i < count; ++i) {
        const Corner outer = found[i];
        if (low >= 0) found.push_back({outer.index * size + low, outer.weight * (1 - fraction)});
        if (low + 1 < size) found.push_back({outer.index * size + low + 1, outer.weight * fraction});
      }
      found.erase(found.begin(), found.begin() + static_cast<int64_t>(count));
      reach += std::fabs(at) + 1;
    }
    return reach * std::fabs(mask);
  }

 private:
  Window window_;
  int64_t taps_;
  int64_t outputs_;
  int64_t offset_groups_;
  Elements offsets_;
  Elements masks_;
  bool masked_;
};

class DeformConv {
 public:
  explicit DeformConv(const Node& node)
      : attributes_(node),
        group_(node.attr<int64_t>("group", 1)),
        offset_groups_(node.attr<int64_t>("offset_group", 1)) {}

  template <class T>
  void run(Call& call) const {
    const Window window = validated_window(call);
    const Shape& x = call.shape(0);
    const Shape& w = call.shape(1);
    const T* bias = call.optional_data<T>(3, w[0]);
    T* y = call.output<T>(0, image_shape(x[0], w[0], window.output));
    const int64_t outputs = window.output.product();
    if (x[0] == 0 || w[0] == 0 || outputs == 0) return;

    constexpr int64_t kBand = 96;
    const Sampler sampler(call, window, offset_groups_);
    const simd::Matrix<T> weights = operand<T>(call, 1, w.product(1));
    const T* images = call.data<T>(0);
    const int64_t plane = window.input.product();
    const int64_t taps = w.product(2);
    const int64_t depth = w.product(1);
    const int64_t filters = w[0] / group_;
    const int64_t bands = ceil_div(outputs, kBand);
    parallel_for(x[0] * bands, 1, [&](int64_t begin, int64_t end) {
      Tensor buffer(dtype_of<T>(), {x[1], taps, kBand});
      T* columns = buffer.data<T>();
      std::vector<Sampler::Corner> corners;
      for (int64_t task = begin; task < end; ++task) {
        const int64_t image = task / bands;
        const int64_t first = task % bands * kBand;
        const int64_t count = std::min(kBand, outputs - first);
        const int64_t channels = x[1] / offset_groups_;
        for (int64_t row = 0; row < offset_groups_ * taps; ++row) {
          for (int64_t i = 0; i < count; ++i) {
            sampler.corners(image, row / taps, row % taps, first + i, corners);
            for (int64_t c = row / taps * channels; c < (row / taps + 1) * channels; ++c) {
              double sum = 0;
              for (const auto& corner : corners)
                sum += corner.weight * images[(image * x[1] + c) * plane + corner.index];
              columns[(c * taps + row % taps) * kBand + i] = static_cast<T>(sum);
            }
          }
        }
        for (int64_t g = 0; g < group_; ++g) {
          simd::gemm(filters, count, depth, weights.from(g * filters, 0), {columns + g * depth * kBand, kBand},
                     y + (image * w[0] + g * filters) * outputs + first, outputs,
                     {.row_bias = bias != nullptr ? bias + g * filters : nullptr});
        }
      }
    });
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const Sampler sampler(call, validated_window(call), offset_groups_);
    // A coordinate is the rounded sum of an integer and an offset, and its fraction is rounded again. That moves it by
    // up to u times its size plus one, along a slope of at most twice the largest corner.
    const auto coordinates = [this, &call, sampler](int64_t element) {
      std::vector<double> terms;
      return 2 * unit_roundoff(call.type()) * list_terms(call, sampler, element, terms);
    };
    return Rule::sum([this, &call, sampler](int64_t element, std::vector<double>& terms) {
             list_terms(call, sampler, element, terms);
           })
        .plus(coordinates);
  }

 private:
  Window validated_window(const Call& call) const {
    expect_own_type(call, {1, 2, 3, 4});
    const Shape& x = call.shape(0);
    Window window = attributes_.for_conv(x, call.shape(1));
    check_groups(x, call.shape(1), group_);
    if (offset_groups_ < 1 || x[1] % offset_groups_ != 0) {
      fail("the {} channels cannot be split into {} offset groups", x[1], offset_groups_);
    }
    const int64_t rows = checked_mul(offset_groups_, window.kernel.product());
    call.expect_shape(2, image_shape(x[0], checked_mul(rows, x.rank() - 2), window.output));
    if (call.has_input(4)) call.expect_shape(4, image_shape(x[0], rows, window.output));
    return window;
  }

  // Returns the sum over the taps of the weight, the size of the coordinates and the largest corner, multiplied.
  double list_terms(const Call& call, const Sampler& sampler, int64_t element, std::vector<double>& terms) const {
    const Shape& x = call.shape(0);
    const Shape& w = call.shape(1);
    const int64_t outputs = call.result(0).shape().product(2);
    const int64_t image = element / outputs / w[0];
    const int64_t filter = element / outputs % w[0];
    const int64_t taps = w.product(2);
    const int64_t plane = x.product(2);
    const Elements images(call, 0);
    const Elements weights(call, 1);
    std::vector<Sampler::Corner> corners;
    double sensitivity = 0;
    for (int64_t k = 0; k < w.product(1); ++k) {
      const int64_t channel = filter / (w[0] / group_) * w[1] + k / taps;
      const double weight = weights[filter * w[1] * taps + k];
      const double reach =
          sampler.corners(image, channel / (x[1] / offset_groups_), k % taps, element % outputs, corners);
      double largest = 0;
      for (const auto& corner : corners) {
        const double value = images[(image * x[1] + channel) * plane + corner.index];
        terms.push_back(weight * corner.weight * value);
        largest = std::max(largest, std::fabs(value));
      }
      sensitivity += std::fabs(weight) * reach * largest;
    }
    if (call.has_input(3)) terms.push_back(Elements(call, 3)[filter]);
    return sensitivity;
  }

  WindowAttributes attributes_;
  int64_t group_;
  int64_t offset_groups_;
};

}  // namespace

void register_deform_conv(Registry& ops) { ops.add<DeformConv, Floats>("DeformConv"); }

}  // namespace lockstep
