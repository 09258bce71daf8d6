#include "ops/nn/fast_convolution.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "ops/lazy.h"
#include "ops/nn/products.h"
#include "ops/nn/window.h"
#include "ops/reduce/groups.h"

namespace lockstep {
namespace {

// The inputs along one axis of the largest Winograd tiles in use: F(6,3), F(4,5) and F(2,7).
constexpr int64_t kTile = 8;
constexpr const char* kWinograd = "a Winograd convolution";
// Each transformed axis of the largest tile enlarges the rounding errors about tenfold.
constexpr double kGainOfOneAxis = 128;
constexpr double kGainOfTwoAxes = 1024;

// An input's squares, with 0 for what is not finite: no rounding error comes of that.
Tensor squares_of(const Call& call, size_t input) {
  Tensor squares(DType::Float64, call.shape(input));
  const Elements x(call, input);
  double* out = squares.data<double>();
  for (int64_t i = 0, size = squares.size(); i < size; ++i) out[i] = std::isfinite(x[i] * x[i]) ? x[i] * x[i] : 0;
  return squares;
}

// Replaces each element by the largest within `reach` of it along an axis.
void spread_largest(Tensor& values, int64_t axis, int64_t reach) {
  const Lines lines = Lines::along(values.shape(), axis);
  std::vector<double> line;
  double* all = values.data<double>();
  for (int64_t k = 0; k < lines.count(); ++k) {
    lines.gather(all, k, line);
    double* out = all + lines.first(k);
    for (int64_t j = 0; j < lines.length; ++j) {
      out[j * lines.inner] = *std::max_element(line.begin() + std::max<int64_t>(j - reach, 0),
                                               line.begin() + std::min(j + reach + 1, lines.length));
    }
  }
}

// For each output, the largest sum of squared terms in any tile that can hold it. The transform mixes a kernel's taps,
// so each counts as their mean.
Tensor tile_squares(const Call& call, const Window& window, int64_t groups) {
  const Shape& w = call.shape(1);
  const int64_t taps = w.product(2);
  Tensor weights = squares_of(call, 1);
  for (int64_t first = 0; first < weights.size(); first += taps) {
    const std::span<double> kernel = weights.span<double>().subspan(first, taps);
    double mean = 0;
    for (const double square : kernel) mean += square / static_cast<double>(taps);
    std::fill(kernel.begin(), kernel.end(), mean);
  }
  Tensor sums(DType::Float64, call.result(0).shape());
  const Tensor x = squares_of(call, 0);
  simd::convolve<double>({x.dim(0), groups, w[1], w[0] / groups}, window, {x.data<double>(), window.input.product()},
                         {weights.data<double>(), w.product(1)}, {}, sums.data<double>());
  for (int64_t axis = 2; axis < w.rank(); ++axis) {
    if (w[axis] > 1) spread_largest(sums, axis, kTile - w[axis]);
  }
  return sums;
}

// For each plane of the output, the error of an FFT in units of u. Its rounding spreads evenly over the plane, with a
// deviation of about 3 u of the plane's root mean square, and up to 10 u where hundreds of channels are summed; 64 is
// six of those. What a single large input loses stays in few places, and is a few u of that input.
std::vector<double> plane_errors(const Call& call, int64_t groups) {
  const Shape& w = call.shape(1);
  const int64_t images = call.shape(0)[0];
  const int64_t plane = call.shape(0).product(2);
  const int64_t taps = w.product(2);
  const Tensor x = squares_of(call, 0);
  const Tensor weights = squares_of(call, 1);
  std::vector<double> means(images * groups * w[1]);
  std::vector<double> peaks(means.size());
  for (size_t k = 0; k < means.size(); ++k) {
    for (const double square : x.span<double>().subspan(k * plane, plane)) {
      means[k] += square / static_cast<double>(plane);
      peaks[k] = std::max(peaks[k], square);
    }
  }
  std::vector<double> errors;
  for (int64_t k = 0; k < images * w[0]; ++k) {
    const int64_t filter = k % w[0];
    const int64_t first = (k / w[0] * groups + filter / (w[0] / groups)) * w[1];
    double mean = 0;
    double peak = 0;
    for (int64_t c = 0; c < w[1]; ++c) {
      for (const double square : weights.span<double>().subspan((filter * w[1] + c) * taps, taps)) {
        mean += square * means[first + c];
        peak += square * peaks[first + c];
      }
    }
    errors.push_back(64 * std::sqrt(mean) + 4 * std::sqrt(peak));
  }
  return errors;
}

// For each output of a tile along one axis, how much the points 0, ±1, ±2, ±3 and infinity enlarge rounding errors:
// the root of the sum, over the points, of the squares of the three transforms. From 2 to 72 for three taps.
std::vector<double> coarse_gains(int64_t taps) {
  constexpr std::array<double, kTile - 1> kPoints{0, 1, -1, 2, -2, 3, -3};
  // The sum of the squared coefficients of the polynomial that is 0 at every point but one, and 1 there.
  const auto basis_squares = [&](double point) {
    std::vector<double> terms{1};
    for (const double root : kPoints) {
      if (root == point) continue;
      const double scale = std::isinf(point) ? 1 : point - root;
      terms.push_back(0);
      for (size_t k = terms.size(); k-- > 0;) terms[k] = ((k > 0 ? terms[k - 1] : 0) - root * terms[k]) / scale;
    }
    return std::inner_product(terms.begin(), terms.end(), terms.begin(), 0.0);
  };
  std::vector<double> gains(kTile + 1 - taps);
  gains.back() = basis_squares(HUGE_VAL);
  for (const double point : kPoints) {
    double kernel = 0;
    for (int64_t tap = 0; tap < taps; ++tap) kernel += std::pow(point, 2 * tap);
    for (size_t j = 0; j < gains.size(); ++j) gains[j] += std::pow(point, 2 * j) * kernel * basis_squares(point);
  }
  for (double& gain : gains) gain = std::sqrt(gain / static_cast<double>(taps));
  return gains;
}

}  // namespace

bool is_coarse_winograd(const Rule& rule, const Shape& weights, const Shape& output,
                        FunctionRef<double(int64_t)> excess) {
  const auto usual = std::find_if(rule.approximations.begin(), rule.approximations.end(),
                                  [](const Rule::Approximation& way) { return way.reason == kWinograd; });
  if (usual == rule.approximations.end() || weights.rank() != 4 || output.rank() != 4 || weights[2] != weights[3] ||
      weights[2] >= kTile)
    return false;
  const std::vector<double> gains = coarse_gains(weights[2]);
  const auto side = std::ssize(gains);
  // Six deviations, of the roundings in the transforms and of those in the sum over the channels.
  const double margin = 8 + 2 * std::sqrt(static_cast<double>(weights[1]));
  int64_t corners = 0, above = 0, below = 0;
  for (int64_t i = 0, size = output.product(); i < size; ++i) {
    const int64_t row = i / output[3] % output[2] % side;
    const int64_t column = i % output[3] % side;
    const double past = excess(i);
    const double gain = std::max(kGainOfTwoAxes, margin * gains[row] * gains[column]);
    if (past != 0 && !(std::fabs(past) <= gain * usual->amount(i) / kGainOfTwoAxes)) return false;
    if (row < side - 1 || column < side - 1) continue;
    ++corners;
    above += past > 0 ? 1 : 0;
    below += past < 0 ? 1 : 0;
  }
  // Nearly every corner is out of bounds, to either side, but for those that a Relu or blank inputs have made 0.
  constexpr int64_t kFewestCorners = 4;
  return std::min(above, below) >= std::max(kFewestCorners, corners / 16);
}

Rule or_fast_convolution(Rule rule, const Call& call, const Window& window, int64_t groups) {
  const Dims ones(window.rank(), 1);
  const DType type = call.type();
  // Neither saves work with a stride or a single tap, and a narrow type would keep no digits.
  if (window.strides != ones || window.kernel == ones || size_of(type) < sizeof(float) ||
      call.result(0).shape() != image_shape(call.shape(0)[0], call.shape(1)[0], window.output)) {
    return rule;
  }
  const int64_t plane = window.output.product();
  const auto unit = [u = unit_roundoff(type), slope = rule.after_slope](int64_t i) { return slope ? u * slope(i) : u; };

  const Dims& kernel = window.kernel;
  if (type == DType::Float32 && window.dilations == ones && *std::max_element(kernel.begin(), kernel.end()) < kTile) {
    const auto axes = std::count_if(kernel.begin(), kernel.end(), [](int64_t taps) { return taps > 1; });
    const double gain = axes == 1 ? kGainOfOneAxis : kGainOfTwoAxes;
    const Lazy<Tensor> squares([&call, window, groups] { return tile_squares(call, window, groups); });
    const auto amount = [=](int64_t i) { return gain * unit(i) * std::sqrt(squares.get().data<double>()[i]); };
    rule = std::move(rule).or_approximated({kWinograd, amount, plane});
  }
  const Lazy<std::vector<double>> errors([&call, groups] { return plane_errors(call, groups); });
  const auto amount = [=](int64_t i) { return unit(i) * errors.get()[i / plane]; };
  return std::move(rule).or_approximated({"an FFT convolution", amount, plane});
}

}  // namespace lockstep
