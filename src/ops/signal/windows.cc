// HannWindow, HammingWindow, BlackmanWindow and MelWeightMatrix.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/op.h"
#include "simd/fft.h"

namespace lockstep {
namespace {

// The standard's function bodies compute in float32, whatever the output's type.
constexpr double kFloatUnit = 0x1p-24;

DType output_type(const Node& node) {
  const auto type = node.attr<DType>("output_datatype");
  if (!is_float(type) && !is_integer(type)) fail("output_datatype cannot be {}", type);
  return type;
}

// a0 - a1 cos(x) + a2 cos(2x), over one turn.
class CosineWindow {
 public:
  CosineWindow(const Node& node, double a0, double a1, double a2)
      : a0_(node.attr<double>("alpha", a0)),
        a1_(node.attr<double>("beta", a1)),
        a2_(a2),
        periodic_(node.attr<bool>("periodic")),
        type_(output_type(node)) {
    // The first HammingWindow's body gives 25/46 and 21/46 to six digits only.
    if (node.op_type == "HammingWindow" && !node.has("alpha")) coefficient_error_ = 6e-7;
  }

  void run(Call& call) const {
    const auto size = call.input(0).item<int64_t>();
    if (size < 0) fail("a window cannot have the size {}", size);
    auto* y = call.output<double>(0, {size}, type_);
    for (int64_t i = 0; i < size; ++i) y[i] = value(i, size);
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const int64_t size = call.result(0).size();
    if (size == 1 && !periodic_) return Rule::unspecified("a symmetric window of one point divides zero by zero");
    // Three roundings make the angle, and a few more the sum.
    const auto error = [this, size](int64_t i) {
      const double angle = 2 * std::numbers::pi * static_cast<double>(i) / static_cast<double>(period(size));
      const double slope = std::fabs(a1_ * std::sin(angle)) + std::fabs(2 * a2_ * std::sin(2 * angle));
      return kFloatUnit * (3 * angle * slope + 4 * (std::fabs(a0_) + std::fabs(a1_) + a2_)) + coefficient_error_;
    };
    if (is_float(type_)) return Rule::ulps(1).plus(error);
    return Rule::equal().unless([this, size, error](int64_t i, double got) {
      const double exact = value(i, size);
      return got == std::trunc(exact - error(i)) || got == std::trunc(exact + error(i)) ? Ruling::ok()
                                                                                        : Ruling::wrong();
    });
  }

 private:
  int64_t period(int64_t size) const { return periodic_ ? size : size - 1; }
  double value(int64_t i, int64_t size) const {
    const int64_t n = period(size);
    if (n == 0) return 1;
    return a0_ + a2_ * simd::root_of_unity(2 * i % n, n).real() - a1_ * simd::root_of_unity(i % n, n).real();
  }

  double a0_, a1_, a2_;
  double coefficient_error_ = 0;
  bool periodic_;
  DType type_;
};

// The text of the specification gives only the scale. Its conformance case fixes the rest: the range is cut into
// bands + 2 steps, and each corner of a triangle falls to a whole bin.
class MelWeightMatrix {
 public:
  explicit MelWeightMatrix(const Node& node) : type_(output_type(node)) {}

  void run(Call& call) const {
    const Corners corners(call);
    const int64_t rows = corners.dft_length / 2 + 1;
    auto* y = call.output<double>(0, {rows, corners.bands}, type_);
    std::fill_n(y, rows * corners.bands, 0.0);
    for (int64_t band = 0; band < corners.bands; ++band) {
      const double left = std::floor(corners.bin(band));
      const double peak = std::floor(corners.bin(band + 1));
      const double right = std::floor(corners.bin(band + 2));
      for (double bin = left; bin <= std::min(right, static_cast<double>(rows - 1)); ++bin) {
        const double weight = bin == peak  ? 1
                              : bin < peak ? (bin - left) / (peak - left)
                                           : (right - bin) / (right - peak);
        y[static_cast<int64_t>(bin) * corners.bands + band] = weight;
      }
    }
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const Corners corners(call);
    Rule rule = is_float(type_) ? Rule::ulps(2).plus([](int64_t) { return kFloatUnit; }) : Rule::equal();
    return std::move(rule).stepping().unless([corners](int64_t element, double got) {
      const int64_t band = element % corners.bands;
      const bool on_edge = corners.on_edge(band) || corners.on_edge(band + 1) || corners.on_edge(band + 2);
      return on_edge && got >= 0 && got <= 1 ? Ruling::ok() : Ruling::wrong();
    });
  }

 private:
  struct Corners {
    static constexpr double kKnee = 700;  // In hertz. The scale's other constant cancels.

    explicit Corners(const Call& call)
        : bands(call.input(0).item<int64_t>()),
          dft_length(call.input(1).item<int64_t>()),
          rate(call.input(2).item<double>()),
          low(call.input(3).item<double>()),
          high(call.input(4).item<double>()) {
      if (bands < 0 || dft_length < 0) fail("there cannot be {} bands of a DFT of {}", bands, dft_length);
      if (!(rate > 0)) fail("sample_rate is {}", rate);
      if (!(low >= 0 && low <= high && std::isfinite(high))) fail("the bands cannot run from {} to {} Hz", low, high);
    }

    double bins_per_hertz() const { return (static_cast<double>(dft_length) + 1) / rate; }
    double hertz(int64_t corner) const {
      const double step = (std::log1p(high / kKnee) - std::log1p(low / kKnee)) / (static_cast<double>(bands) + 2);
      return low + (low + kKnee) * std::expm1(step * static_cast<double>(corner));
    }
    double bin(int64_t corner) const { return hertz(corner) * (static_cast<double>(dft_length) + 1) / rate; }
    // Whether rounding could move a corner to another bin. The mel value is off by a few u of itself, which the
    // exponential turns into a relative error of 700 + f.
    bool on_edge(int64_t corner) const {
      const double f = hertz(corner);
      const double error = 4 * kFloatUnit * (kKnee + f) * (1 + std::log1p(f / kKnee)) * bins_per_hertz();
      return std::floor(std::max(bin(corner) - error, 0.0)) != std::floor(bin(corner) + error);
    }

    int64_t bands, dft_length;
    double rate, low, high;
  };

  DType type_;
};

}  // namespace

void register_windows(Registry& ops) {
  ops.add<CosineWindow>("HannWindow", {}, 0.5, 0.5, 0.0);
  ops.add<CosineWindow>("HammingWindow", {}, 25.0 / 46, 21.0 / 46, 0.0);
  ops.add<CosineWindow>("BlackmanWindow", {}, 0.42, 0.5, 0.08);
  ops.add<MelWeightMatrix>("MelWeightMatrix");
}

}  // namespace lockstep
