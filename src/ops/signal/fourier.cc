// DFT and STFT. Both precisions transform in float64.

#include <algorithm>
#include <bit>
#include <cmath>
#include <mutex>
#include <numbers>

#include "ops/op.h"
#include "simd/fft.h"

namespace lockstep {
namespace {

// The signals that one node transforms. The output is [outer, bins, inner, parts], with signal o * inner + i at [o, :,
// i, :]. That signal starts `step * (o % frames)` samples into [o / frames, :, i, :] of the input.
struct Signals {
  Tensor input;  // As [batch, samples, inner, 1 or 2], in float32 or float64.
  const double* window = nullptr;
  int64_t frames = 1;
  int64_t step = 0;
  int64_t length = 0;
  bool inverse = false;
  bool onesided = false;
  Shape output_shape;

  bool real_output() const { return inverse && onesided; }
  int64_t parts() const { return real_output() ? 1 : 2; }
  int64_t bins() const { return onesided && !inverse ? length / 2 + 1 : length; }
  int64_t inner() const { return input.shape()[2]; }
  int64_t count() const { return input.shape()[0] * frames * inner(); }
  double scale() const { return inverse ? 1 / static_cast<double>(length) : 1; }
  int64_t first_element(int64_t signal) const {
    return (signal / inner() * bins() * inner() + signal % inner()) * parts();
  }
  int64_t signal_of(int64_t element) const { return Rule::Rows{bins(), inner()}.row_of(element / parts()); }

  // Writes a signal's samples `stride` apart, over zeros.
  void load(int64_t signal, simd::Planes to, int64_t stride) const {
    const int64_t samples = input.shape()[1];
    const int64_t given_parts = input.shape()[3];
    const int64_t outer = signal / inner();
    const int64_t first =
        ((outer / frames * samples + outer % frames * step) * inner() + signal % inner()) * given_parts;
    const int64_t gap = inner() * given_parts;
    const int64_t given = std::min(samples, real_output() ? length / 2 + 1 : length);
    const auto copy = [&](const auto* x) {
      for (int64_t t = 0; t < given; ++t) {
        const double weight = window != nullptr ? window[t] : 1;
        to.re[t * stride] = x[first + t * gap] * weight;
        if (given_parts == 2) to.im[t * stride] = x[first + t * gap + 1] * weight;
      }
    };
    input.dtype() == DType::Float32 ? copy(input.data<float>()) : copy(input.data<double>());
    if (!real_output()) return;
    // The spectrum of a real signal is its own conjugate, mirrored.
    to.im[0] = 0;
    if (length % 2 == 0) to.im[length / 2 * stride] = 0;
    for (int64_t t = 1; 2 * t < length; ++t) {
      to.re[(length - t) * stride] = to.re[t * stride];
      to.im[(length - t) * stride] = -to.im[t * stride];
    }
  }

  // The real parts, then the imaginary ones.
  std::vector<double> samples_of(int64_t signal) const {
    std::vector<double> values(2 * length);
    load(signal, {values.data(), values.data() + length}, 1);
    return values;
  }
};

const Tensor& wide_input(const Call& call) {
  if (!is_float(call.type())) fail("the operator does not take {}", call.type());
  return call.input(0).dtype() == DType::Float64 ? call.input(0) : call.input<float>(0);
}

template <class T>
void transform(const Signals& signals, const simd::Fft& fft, T* y) {
  // As many signals as the widest vector has lanes, while they stay in the cache.
  const int64_t n = signals.length;
  const int64_t batch = n <= 4096 ? 8 : 1;
  const int64_t bins = signals.bins();
  const int64_t gap = signals.inner() * signals.parts();
  const double scale = signals.scale();
  const bool real_output = signals.real_output();
  parallel_for(signals.count(), ceil_div(grain_for(n * 8), batch) * batch, [&](int64_t begin, int64_t end) {
    Tensor space(DType::Float64, {std::min(batch, end - begin), 2 * n + fft.scratch_size()});
    for (; begin < end; begin += batch) {
      const int64_t count = std::min(batch, end - begin);
      const simd::Planes data{space.data<double>(), space.data<double>() + n * count};
      std::fill_n(data.re, 2 * n * count, 0.0);
      for (int64_t s = 0; s < count; ++s) signals.load(begin + s, {data.re + s, data.im + s}, count);
      fft.transform(signals.inverse ? data.exchanged() : data, count, data.im + n * count);
      for (int64_t s = 0; s < count; ++s) {
        T* out = y + signals.first_element(begin + s);
        for (int64_t k = 0; k < bins; ++k) {
          out[k * gap] = static_cast<T>(data.re[k * count + s] * scale);
          if (!real_output) out[k * gap + 1] = static_cast<T>(data.im[k * count + s] * scale);
        }
      }
    }
  });
}

// The sizes that rounding errors scale with, for each signal, found when first asked for.
class Sizes {
 public:
  struct Of {
    double absolute = 0;  // The sum of the samples' sizes, scaled as the output is.
    double norm = 0;      // The root of their squares, likewise.
    double peak = 0;      // The largest output.
  };

  Sizes(Signals signals, const Tensor& result) : signals_(std::move(signals)), result_(result) {}

  const Of& operator[](int64_t element) {
    if (sizes_.empty()) measure();
    return sizes_[signals_.signal_of(element)];
  }

 private:
  void measure() {
    sizes_.resize(signals_.count());
    for (int64_t s = 0; s < signals_.count(); ++s) {
      Of& size = sizes_[s];
      for (const double x : signals_.samples_of(s)) {
        size.absolute += std::fabs(x) * signals_.scale();
        size.norm += x * x;
      }
      size.norm = std::sqrt(size.norm) * signals_.scale();
      const double* y = result_.data<double>() + signals_.first_element(s);
      for (int64_t k = 0; k < signals_.bins(); ++k, y += signals_.inner() * signals_.parts()) {
        size.peak = std::max({size.peak, std::fabs(y[0]), std::fabs(y[signals_.parts() - 1])});
      }
    }
  }

  Signals signals_;
  const Tensor& result_;
  std::vector<Of> sizes_;
};

Rule fourier_rule(const Call& call, const Signals& signals) {
  const int64_t n = signals.length;
  const auto terms = [signals, n](int64_t element, std::vector<double>& out) {
    const std::vector<double> x = signals.samples_of(signals.signal_of(element));
    const int64_t k = element / signals.parts() / signals.inner() % signals.bins();
    const bool imaginary = element % signals.parts() == 1;
    for (int64_t t = 0, turn = 0; t < n; ++t, turn = (turn + k) % n) {
      const std::complex<double> root =
          simd::root_of_unity(signals.inverse ? (n - turn) % n : turn, n) * signals.scale();
      out.push_back(x[t] * (imaginary ? root.imag() : root.real()));
      out.push_back(x[n + t] * (imaginary ? root.real() : -root.imag()));
    }
  };
  const auto sizes = std::make_shared<Sizes>(signals, call.result(0));
  // Over a turn, the mean of |cos| is 2 / pi and that of its square 1 / 2.
  const auto magnitudes = [&call, sizes](int power) {
    Tensor all(DType::Float64, call.result(0).shape());
    for (int64_t i = 0; i < all.size(); ++i) {
      const Sizes::Of& size = (*sizes)[i];
      all.data<double>()[i] = power == 1 ? size.absolute * 2 / std::numbers::pi : size.norm * size.norm / 2;
    }
    return all;
  };
  // A fast transform mixes every sample into every bin. Each of its log n passes adds an independent error of about u
  // times the signal's norm. The last ones cancel values as large as the peak, by roots whose angles, of up to 2 pi,
  // may have been rounded twice: that is 4 pi u, and 16 u with the arithmetic. Narrow types transform in float32.
  const double u = std::min(unit_roundoff(call.type()), unit_roundoff(DType::Float32));
  const auto passes = [sizes, u, depth = std::sqrt(std::log2(2 * static_cast<double>(n)))](int64_t element) {
    const double amount = u * (4 * depth * (*sizes)[element].norm + 16 * (*sizes)[element].peak);
    return std::isfinite(amount) ? amount : 0;
  };
  Rule rule =
      Rule::sum(terms).with_magnitudes(magnitudes).plus(passes).unless([&call, sizes](int64_t element, double got) {
        // A part that no algorithm need touch with the infinity, such as the first bin's imaginary one, may stay
        // finite.
        const bool must_overflow = std::isinf(call.result(0).data<double>()[element]);
        return !std::isfinite((*sizes)[element].norm) && !(must_overflow && std::isfinite(got))
                   ? Ruling::unspecified("which bins an infinity turns into NaN depends on the algorithm")
                   : Ruling::wrong();
      });
  if (std::has_single_bit(static_cast<uint64_t>(n))) return rule;
  // A length that is no power of two may go through Bluestein's three chirps. Their angles reach n pi, so with three
  // roundings before it is reduced each is off by up to 3 n pi u, and so is every term.
  const auto chirps = [sizes, u, n](int64_t element) {
    const double amount = 9 * std::numbers::pi * static_cast<double>(n) * u * (*sizes)[element].norm;
    return std::isfinite(amount) ? amount : 0;
  };
  return std::move(rule).or_approximated(
      {"a chirp whose angles are rounded before they are reduced to one turn", chirps});
}

// What DFT and STFT share once `Layout` has found their signals.
template <class Layout>
class Fourier {
 public:
  explicit Fourier(const Node& node) : layout_(node) {}

  void run(Call& call) const {
    const Signals signals = layout_.signals(call);
    if (signals.output_shape.product() == 0) return call.set(0, Tensor(call.type(), signals.output_shape));
    const auto into = [&](auto* y) { transform(signals, *plan(signals.length), y); };
    call.exact() || call.type() != DType::Float32 ? into(call.output<double>(0, signals.output_shape))
                                                  : into(call.output<float>(0, signals.output_shape));
  }

  Rule error_rule(const Call& call, size_t /*output*/) const { return fourier_rule(call, layout_.signals(call)); }

 private:
  // The last plan is kept, since a node's length seldom changes.
  std::shared_ptr<const simd::Fft> plan(int64_t length) const {
    const std::lock_guard lock(mutex_);
    if (!plan_ || plan_->length() != length) plan_ = std::make_shared<const simd::Fft>(length);
    return plan_;
  }

  Layout layout_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const simd::Fft> plan_;
};

void expect_parts(const Shape& shape, int64_t parts, bool inverse, bool onesided) {
  if (parts != 1 && parts != 2) fail("the last axis of {} must be 1 for real values or 2 for complex ones", shape);
  if (onesided && parts != (inverse ? 2 : 1)) {
    fail("a one-sided {} needs {} input, but got {}", inverse ? "inverse" : "transform", inverse ? "complex" : "real",
         shape);
  }
}

class DftLayout {
 public:
  explicit DftLayout(const Node& node)
      : axis_(node.attr<int64_t>("axis", -2)),
        inverse_(node.attr<bool>("inverse")),
        onesided_(node.attr<bool>("onesided")) {}

  Signals signals(const Call& call) const {
    const Tensor& x = wide_input(call);
    const Shape& shape = x.shape();
    const int64_t axis = normalize_axis(call.item<int64_t>(2, axis_), x.rank());
    if (axis == x.rank() - 1) fail("the last axis of {} holds the parts of a number, and cannot be transformed", shape);
    expect_parts(shape, shape.back(), inverse_, onesided_);
    Signals signals{.inverse = inverse_, .onesided = onesided_, .output_shape = shape};
    signals.length = call.item<int64_t>(1, signals.real_output() ? checked_mul(2, shape[axis] - 1) : shape[axis]);
    if (signals.length < 1) fail("a transform cannot have the length {}", signals.length);
    signals.input =
        x.reshaped({shape.product(0, axis), shape[axis], shape.product(axis + 1, x.rank() - 1), shape.back()});
    signals.output_shape[axis] = signals.bins();
    signals.output_shape.back() = signals.parts();
    return signals;
  }

 private:
  int64_t axis_;
  bool inverse_, onesided_;
};

class StftLayout {
 public:
  explicit StftLayout(const Node& node) : onesided_(node.attr<bool>("onesided")) {}

  Signals signals(const Call& call) const {
    const Tensor& x = wide_input(call);
    // PyTorch exports a real signal without its last axis.
    if (x.rank() != 2) call.expect_rank(0, 3);
    const int64_t parts = x.rank() == 2 ? 1 : x.dim(2);
    expect_parts(x.shape(), parts, false, onesided_);
    if (call.has_input(2)) call.expect_rank(2, 1);
    const int64_t samples = x.dim(1);
    Signals signals{.input = x.reshaped({x.dim(0), samples, 1, parts}),
                    .step = call.input(1).item<int64_t>(),
                    .length = call.item<int64_t>(3, call.has_input(2) ? call.input(2).size() : samples),
                    .onesided = onesided_};
    if (signals.step < 1) fail("frame_step is {}", signals.step);
    if (signals.length < 1 || signals.length - samples > signals.step) {
      fail("a signal of {} samples has no frames of {}", samples, signals.length);
    }
    signals.window = call.optional_data<double>(2, signals.length);
    signals.frames = signals.length > samples ? 0 : (samples - signals.length) / signals.step + 1;
    signals.output_shape = {x.dim(0), signals.frames, signals.bins(), 2};
    return signals;
  }

 private:
  bool onesided_;
};

}  // namespace

void register_fourier(Registry& ops) {
  ops.add<Fourier<DftLayout>>("DFT");
  ops.add<Fourier<StftLayout>>("STFT");
}

}  // namespace lockstep
