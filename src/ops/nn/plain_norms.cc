// The normalisations that have no weights: LpNormalization, MeanVarianceNormalization and LRN.
#include "ops/nn/standardize.h"
#include "ops/op.h"
#include "ops/reduce/fold.h"
#include "ops/tensor/arguments.h"

namespace lockstep {
namespace {

class LpNormalization {
 public:
  explicit LpNormalization(const Node& node) : axis_(node.attr<int64_t>("axis")), p_(node.attr<int64_t>("p")) {
    if (p_ != 1 && p_ != 2) fail("p must be 1 or 2, not {}", p_);
  }

  template <class T>
  void run(Call& call) const {
    const Lines lines = Lines::along(call.shape(0), axis_);
    const T* x = call.data<T>(0);
    T* y = call.output_in_place<T>(0, call.shape(0));
    if (call.input(0).size() == 0) return;
    Tensor sums(dtype_of<T>(), {lines.count()});
    T* factors = sums.data<T>();
    fold_lines(p_ == 1 ? simd::Fold::AbsSum : simd::Fold::SquareSum, x, lines, factors);
    lines.for_each_block(1, [&](int64_t line, int64_t columns) {
      const int64_t first = lines.first(line);
      T* factor = factors + line;
      for (int64_t c = 0; c < columns; ++c) factor[c] = inverse_norm(factor[c], x + first + c, lines, y + first + c);
      const bool apart = std::any_of(factor, factor + columns, [](T f) { return f < 0; });
      if (lines.inner == 1 && !apart) return simd::rescale(x + first, lines.length, T{0}, *factor, T{-0.0}, y + first);
      for (int64_t j = 0, at = first; j < lines.length; ++j, at += lines.inner) {
        for (int64_t c = 0; c < columns; ++c) {
          if (!(factor[c] < 0)) y[at + c] = x[at + c] * factor[c];
        }
      }
    });
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const Lines lines = Lines::along(call.shape(0), axis_);
    return Rule::by_rows(lines.rows(), [this, &call, lines](int64_t line, Witness& w, std::span<double> out) {
      const double* x = call.data<double>(0) + lines.first(line);
      for (int64_t j = 0; j < lines.length; ++j) out[j] = std::pow(std::fabs(x[j * lines.inner]), p_);
      const double norm = p_ == 1 ? w.sum(out) : w(std::sqrt(w.sum(out)));
      for (int64_t j = 0; j < lines.length; ++j) out[j] = norm == 0 ? 0 : w(x[j * lines.inner] / norm);
    });
  }

 private:
  // The factor for a line with this sum. Where the sum has left the range in which it is accurate, the line is
  // normalised here, relative to its largest element, and the factor is negative.
  template <class T>
  T inverse_norm(T sum, const T* x, const Lines& lines, T* y) const {
    using Limits = std::numeric_limits<T>;
    constexpr T kLeast = Limits::min() / Limits::epsilon();
    if (!(sum < kLeast || sum > 1 / kLeast)) return 1 / (p_ == 1 ? sum : std::sqrt(sum));
    T largest = 0;
    for (int64_t j = 0; j < lines.length; ++j) largest = std::max(largest, std::fabs(x[j * lines.inner]));
    if (largest == 0 || std::isinf(largest)) return 0;
    double total = 0;
    for (int64_t j = 0; j < lines.length; ++j) total += std::pow(std::fabs(x[j * lines.inner]) / largest, p_);
    const auto norm = static_cast<T>(p_ == 1 ? total : std::sqrt(total));
    for (int64_t j = 0; j < lines.length; ++j) y[j * lines.inner] = x[j * lines.inner] / largest / norm;
    return -1;
  }

  int64_t axis_;
  int64_t p_;
};

class MeanVarianceNormalization {
 public:
  explicit MeanVarianceNormalization(const Node& node)
      : formula_{.epsilon = node.attr<float>("epsilon", 1e-9F), .epsilon_outside = true, .stash = DType::Float64},
        axes_(node.attr<Dims>("axes")),
        defined_in_one_pass_(node.version < 29) {}

  template <class T>
  void run(Call& call) const {
    const Groups groups = groups_of(call);
    const T* x = call.data<T>(0);
    T* y = call.output_in_place<T>(0, call.shape(0));
    if (groups.size() == 0) return;
    parallel_for(groups.count(), grain_for(4 * groups.size()), [&](int64_t begin, int64_t end) {
      std::vector<T> scratch;
      for (int64_t group = begin; group < end; ++group) {
        const simd::Moments<T> moments = group_moments(x, groups, group, scratch);
        if (!std::isfinite(moments.variance) && !call.exact()) {
          const auto normalized = without_overflow(x, groups, group);
          groups.for_each(group, [&](int64_t i) { y[i] = normalized(x[i]); });
          continue;
        }
        const T factor = formula_.inverse_deviation(moments.variance);
        groups.for_each(group, [&](int64_t i) { y[i] = (x[i] - moments.mean) * factor; });
      }
    });
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const Groups groups = groups_of(call);
    return Standardized(call, formula_, groups)
        .rule()
        .unless([this, &call, groups, known = int64_t{-1}, moments = simd::Moments<double>{}](int64_t element,
                                                                                              double got) mutable {
          if (const int64_t group = groups.group_of(element); group != known) {
            std::vector<double> scratch;
            moments = group_moments(call.data<double>(0), groups, group, scratch);
            known = group;
          }
          if (!std::isfinite(moments.variance) && call.type() == DType::Float64) {
            // The oracle itself has overflowed. The results are of the order of 1, and this is half their digits.
            const double* x = call.data<double>(0);
            if (std::fabs(got - without_overflow(x, groups, known)(x[element])) <= 0x1p-26) {
              return Ruling::unspecified(
                  "the sum leaves the range of float64 unless its terms are scaled, which is open");
            }
            if (got != 0 && !std::isnan(got)) return Ruling::wrong();  // No variance that overflows gives another.
          }
          if (!defined_in_one_pass_) return Ruling::wrong();
          // These versions prescribe E[x^2] - E[x]^2, whose error is a few roundings of E[x^2] for each of the
          // sqrt(n) that a sum gathers.
          const double roundings = 8 + std::sqrt(static_cast<double>(groups.size()));
          const double blur = roundings * unit_roundoff(call.type()) * (moments.mean * moments.mean + moments.variance);
          const double right = call.result(0).data<double>()[element];
          // Where nothing is left of the variance, the result still has the sign of x - mean, unless that is lost too.
          const double deviation = call.data<double>(0)[element] - moments.mean;
          const bool keeps_sign =
              !(got * deviation < 0) ||
              std::fabs(deviation) <= roundings * unit_roundoff(call.type()) * std::fabs(moments.mean);
          if (blur >= moments.variance
                  ? keeps_sign
                  : std::fabs(got - right) <= blur / moments.variance * std::max(1.0, std::fabs(right))) {
            return Ruling::imprecise("a one-pass variance, which this version of the operator prescribes");
          }
          return Ruling::wrong();
        });
  }

 private:
  // Normalises the elements of a group whose sums overflow. At this scale any square leaves room for a sum of 2^170.
  std::function<double(double)> without_overflow(const double* x, const Groups& groups, int64_t group) const {
    constexpr double kScale = 0x1p-600;
    std::vector<double> scaled;
    groups.for_each(group, [&](int64_t i) { scaled.push_back(x[i] * kScale); });
    const simd::Moments<double> moments = simd::moments(scaled.data(), groups.size(), true);
    const double deviation = std::sqrt(moments.variance) + formula_.epsilon * kScale;
    return [=](double value) { return (value * kScale - moments.mean) / deviation; };
  }

  Groups groups_of(const Call& call) const {
    const int64_t rank = call.input(0).rank();
    return {call.shape(0), axes_.empty() ? first_axes(rank) : normalize_axes(axes_, rank)};
  }

  Formula formula_;
  Dims axes_;
  bool defined_in_one_pass_;
};

class LocalResponseNormalization {
 public:
  explicit LocalResponseNormalization(const Node& node)
      : size_(node.attr<int64_t>("size")),
        alpha_(node.attr<float>("alpha")),
        beta_(node.attr<float>("beta")),
        bias_(node.attr<float>("bias")) {
    if (size_ <= 0) fail("size must be positive, not {}", size_);
  }

  template <class T>
  void run(Call& call) const {
    const Lines channels = Lines::along(call.shape(0), 1);
    const T* x = call.data<T>(0);
    T* y = call.output<T>(0, call.shape(0));
    if (call.input(0).size() == 0) return;
    const int64_t plane = channels.inner;
    parallel_for(channels.outer * channels.length, grain_for(8 * plane), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const auto [before, count] = window(i % channels.length, channels.length);
        simd::fold_columns(simd::Fold::SquareSum, x + (i - before) * plane, count, plane, plane, y + i * plane);
        simd::divide_by_power<T>(x + i * plane, plane, bias_, alpha_ / size_, beta_, y + i * plane);
      }
    });
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const Lines channels = Lines::along(call.shape(0), 1);
    const auto witness = [this, &call, channels](int64_t line, Witness& w, std::span<double> out) {
      const double* x = call.data<double>(0) + channels.first(line);
      const int64_t plane = channels.inner;
      for (int64_t c = 0; c < channels.length; ++c) {
        const auto [before, count] = window(c, channels.length);
        const double* first = x + (c - before) * plane;
        const double base = w(bias_ + w(w(alpha_ / size_) * w.dot(first, plane, first, plane, count)));
        out[c] = w(x[c * plane] / w.function(std::pow(base, beta_)));
      }
    };
    const auto sliding = [this, &call, channels](int64_t element) {
      const double size = std::fabs(call.result(0).data<double>()[element]);
      return std::isfinite(size) ? size * std::fmin(sliding_error(call, channels, element), 0x1p-10) : 0;
    };
    return Rule::by_rows(channels.rows(), witness)
        .or_approximated({"a running sum of squares, which slides along the channels", sliding});
  }

 private:
  // The relative error of an element whose window's sum came from the one before, by adding a square and taking one
  // away. It then carries two roundings of every earlier sum, however much larger than its own those were.
  double sliding_error(const Call& call, const Lines& channels, int64_t element) const {
    const int64_t own = element / channels.inner % channels.length;
    const double* x = call.data<double>(0) + element - own * channels.inner;
    double sum = 0, all_sums = 0;
    for (int64_t c = 0; c <= own; ++c) {
      const auto [before, count] = window(c, channels.length);
      sum = 0;
      for (int64_t i = c - before; i < c - before + count; ++i) sum += x[i * channels.inner] * x[i * channels.inner];
      all_sums += sum;
    }
    const double factor = alpha_ / size_;
    return unit_roundoff(call.type()) * (8 + 2 * std::fabs(beta_ * factor * all_sums / (bias_ + factor * sum)));
  }

  // How many channels of the window lie before `c`, and how many it has.
  std::pair<int64_t, int64_t> window(int64_t c, int64_t channels) const {
    const int64_t before = std::min(c, (size_ - 1) / 2);
    return {before, before + 1 + std::min(channels - 1 - c, size_ / 2)};
  }

  int64_t size_;
  double alpha_, beta_, bias_;
};

}  // namespace

void register_plain_norms(Registry& ops) {
  ops.add<LpNormalization, Floats>("LpNormalization");
  // In float32 the squares overflow long before the result does.
  ops.add<MeanVarianceNormalization, Types<double>>("MeanVarianceNormalization");
  ops.add<LocalResponseNormalization, Floats>("LRN");
}

}  // namespace lockstep
