// The normalisations of [N, C, ...] tensors that scale each channel: by batch, by instance and by group.
#include <cmath>

#include "ops/nn/standardize.h"
#include "ops/op.h"
#include "ops/readings.h"

namespace lockstep {
namespace {

// The element of a per-channel input that applies to an element of a tensor seen as [N, C, plane].
Rule::PerElement per_channel(const Call& call, size_t input, const Lines& channels) {
  return [values = call.data<double>(input), channels](int64_t element) {
    return values[element / channels.inner % channels.length];
  };
}

class BatchNormalization {
 public:
  explicit BatchNormalization(const Node& node)
      : formula_{.epsilon = node.attr<float>("epsilon"), .stash = DType::Float64},
        momentum_(node.attr<float>("momentum")),
        spatial_(node.attr<bool>("spatial", true)),
        legacy_(node.version < 14),
        needs_features_(node.version == 7 && !spatial_) {
    bool more_outputs = false;
    for (size_t i = 1; i < node.outputs.size(); ++i) more_outputs = more_outputs || node.has_output(i);
    const bool test_flag = node.attr<bool>("is_test", false);
    training_ = legacy_ ? more_outputs && !test_flag : node.attr<bool>("training_mode");
    if (more_outputs && !training_) fail("only training mode has more than one output");
    mode_is_open_ = node.version < 7 && !test_flag && !more_outputs;
  }

  template <class T>
  void run(Call& call) const {
    if constexpr (std::is_same_v<T, float>) {
      // The running statistics have a type of their own, which may be wider than the input's.
      if (training_ && call.input(kMean).declared() == DType::Float64) return run<double>(call);
    }
    const Lines channels = channels_of(call);
    // MXNet's exporter wrote such nodes. What it meant is plain, so they run, but the oracle vouches for no result.
    if (call.exact() && needs_features_ && channels.inner > 1) {
      fail("with spatial=0 the scale must have the shape {}, but has {}", call.shape(0).slice(1), call.shape(kScale));
    }
    const int64_t count = channels.length;
    for (size_t i = kScale; i <= kVariance; ++i) call.expect_size(i, count);
    const T* x = call.data<T>(0);
    const T* mean = call.data<T>(kMean);
    const T* variance = call.data<T>(kVariance);
    if (training_) std::tie(mean, variance) = train(call, x, channels);

    const T* scale = call.data<T>(kScale);
    const T* shift = call.data<T>(kShift);
    Tensor factors(dtype_of<T>(), {count});
    T* factor = factors.data<T>();
    for (int64_t c = 0; c < count; ++c) factor[c] = scale[c] * formula_.inverse_deviation(variance[c]);

    if (call.input(0).size() == 0) return static_cast<void>(call.output<T>(0, call.shape(0)));
    T* y = call.output_in_place<T>(0, call.shape(0));
    const int64_t plane = channels.inner;
    if (plane == 1) {
      parallel_for(channels.outer, grain_for(count), [&](int64_t begin, int64_t end) {
        for (int64_t at = begin * count; at < end * count; at += count) {
          simd::add_scaled(mean, count, T{-1}, x + at, y + at);
          simd::multiply_add<T>(y + at, factor, shift, count, y + at);
        }
      });
      return;
    }
    parallel_for(channels.outer * count, grain_for(plane), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin, c = begin % count; i < end; ++i, c = c + 1 == count ? 0 : c + 1) {
        simd::rescale(x + i * plane, plane, mean[c], factor[c], shift[c], y + i * plane);
      }
    });
  }

  Rule error_rule(const Call& call, size_t output) const {
    const Lines channels = channels_of(call);
    if (!training_) return inference_rule(call, channels);
    Standardized norm(call, formula_, groups_of(channels));
    norm.scale = per_channel(call, kScale, channels);
    norm.shift = per_channel(call, kShift, channels);
    switch (output) {
      case 0: return norm.rule();
      case 1:
        return Rule::sum([this, &call, groups = norm.groups](int64_t c, std::vector<double>& terms) {
          const double* x = call.data<double>(0);
          groups.for_each(c, [&](int64_t i) { terms.push_back(x[i] / groups.size() * (1 - momentum_)); });
          terms.push_back(call.data<double>(kMean)[c] * momentum_);
        });
      case 2:
        return variance_rule(call, output, norm, [this, &call](int64_t c, double variance, Witness& w) {
          return w(w(call.data<double>(kVariance)[c] * momentum_) + w(variance * w(1 - momentum_)));
        });
      case 3: return norm.mean_rule();
      default: return variance_rule(call, output, norm, [](int64_t, double variance, Witness&) { return variance; });
    }
  }

 private:
  enum Input : size_t { kScale = 1, kShift, kMean, kVariance };

  // The input as [N, C, plane]. Where the statistics are not spatial, every feature is a channel of its own.
  Lines channels_of(const Call& call) const {
    const Shape& shape = call.shape(0);
    if (shape.empty()) fail("the input must have a batch axis, but is a scalar");
    if (shape.rank() == 1) return {shape[0], 1, 1};
    const bool per_feature = !spatial_ && call.input(kScale).size() != shape[1];
    return per_feature ? Lines::from(shape, 1) : Lines::along(shape, 1);
  }

  static Groups groups_of(const Lines& channels) { return {{channels.outer, channels.length, channels.inner}, {0, 2}}; }

  // Writes the running statistics, and returns the batch's own.
  template <class T>
  std::pair<const T*, const T*> train(Call& call, const T* x, const Lines& channels) const {
    const Shape& shape = call.shape(kMean);
    const DType type = call.input(kMean).declared();
    T* running_mean = call.output<T>(1, shape, type);
    T* running_variance = call.output<T>(2, shape, type);
    T* mean = call.output<T>(3, shape, type);
    T* variance = call.output<T>(4, shape, type);
    const T* old_mean = call.data<T>(kMean);
    const T* old_variance = call.data<T>(kVariance);
    const auto keep = static_cast<T>(momentum_);
    const Groups groups = groups_of(channels);
    parallel_for(channels.length, grain_for(4 * groups.size()), [&](int64_t begin, int64_t end) {
      std::vector<T> scratch;
      for (int64_t c = begin; c < end; ++c) {
        const simd::Moments<T> moments = group_moments(x, groups, c, scratch);
        mean[c] = moments.mean;
        variance[c] = moments.variance;
        running_mean[c] = old_mean[c] * keep + mean[c] * (1 - keep);
        running_variance[c] = old_variance[c] * keep + variance[c] * (1 - keep);
      }
    });
    return {mean, variance};
  }

  // Runtimes fold the statistics into x * a + b, so the terms are x * a, -mean * a and the shift.
  Rule inference_rule(const Call& call, const Lines& channels) const {
    const auto factor = [this, &call](int64_t c) {
      return call.data<double>(kScale)[c] * formula_.inverse_deviation(call.data<double>(kVariance)[c]);
    };
    const auto terms = [&call, channels, factor](int64_t element, std::vector<double>& out) {
      const int64_t c = element / channels.inner % channels.length;
      out.insert(out.end(), {call.data<double>(0)[element] * factor(c), -call.data<double>(kMean)[c] * factor(c),
                             call.data<double>(kShift)[c]});
    };
    const auto magnitudes = [&call, channels, factor](int power) {
      const auto raise = [power](double term) { return power == 1 ? std::fabs(term) : term * term; };
      Tensor result(DType::Float64, call.shape(0));
      const double* x = call.data<double>(0);
      double* out = result.data<double>();
      for (int64_t at = 0; at < result.size(); at += channels.inner) {
        const int64_t c = at / channels.inner % channels.length;
        const double a = factor(c);
        const double rest = raise(call.data<double>(kMean)[c] * a) + raise(call.data<double>(kShift)[c]);
        for (int64_t i = at; i < at + channels.inner; ++i) out[i] = raise(x[i] * a) + rest;
      }
      return result;
    };
    Rule rule = Rule::sum(terms).with_magnitudes(magnitudes);
    if (!mode_is_open_) return rule;
    const auto trained = [this, &call, groups = groups_of(channels)](Witness& w, std::span<double> out) {
      const double* x = call.data<double>(0);
      std::vector<double> values;
      for (int64_t c = 0; c < groups.count(); ++c) {
        groups.gather(x, c, values);
        const Witness::Moments moments = w.moments(values);
        const double a = w(call.data<double>(kScale)[c] * w(formula_.inverse_deviation(moments.variance)));
        groups.for_each(
            c, [&](int64_t i) { out[i] = w(w(x[i] * a) + w(call.data<double>(kShift)[c] - w(moments.mean * a))); });
      }
    };
    return std::move(rule).unless(other_reading(
        call.result(0), trained, "is_test=0 asks for training mode, but a single output means test mode"));
  }

  // Before opset 14 a variance may also be the unbiased one, or be kept as the inverse of the deviation.
  Rule variance_rule(const Call& call, size_t output, const Standardized& norm,
                     const std::function<double(int64_t c, double variance, Witness& w)>& kept) const {
    Rule rule = norm.variance_rule(kept);
    if (!legacy_) return rule;
    for (const bool inverse : {false, true}) {
      const auto form = [=, this, &call, groups = norm.groups](Witness& w, std::span<double> out) {
        const auto count = static_cast<double>(groups.size());
        std::vector<double> values;
        for (int64_t c = 0; c < groups.count(); ++c) {
          groups.gather(call.data<double>(0), c, values);
          const double variance = w.moments(values).variance;
          out[c] = kept(c, w(inverse ? formula_.inverse_deviation(variance) : variance * count / (count - 1)), w);
        }
      };
      rule = std::move(rule).unless(
          other_reading(call.result(output), form,
                        "before opset 14 the specification does not say in which form a variance is kept"));
    }
    return rule;
  }

  Formula formula_;
  double momentum_;
  bool spatial_;
  bool legacy_;
  bool needs_features_;  // Only this version gives the parameters a shape that depends on `spatial`.
  bool training_ = false;
  bool mode_is_open_ = false;
};

// InstanceNormalization is the case of one channel in each group.
class GroupNormalization {
 public:
  explicit GroupNormalization(const Node& node)
      : formula_{.epsilon = node.attr<float>("epsilon"), .stash = node.attr<DType>("stash_type", DType::Float64)} {
    if (!is_float(formula_.stash)) fail("stash_type must be a float type, not {}", formula_.stash);
    if (node.op_type == "InstanceNormalization") return;
    groups_ = node.attr<int64_t>("num_groups");
    if (groups_ <= 0) fail("num_groups must be positive, not {}", groups_);
    scales_groups_ = node.version < 21;
  }

  template <class T>
  void run(Call& call) const {
    const auto [groups, scaled] = layout_of(call);
    call.expect_size(1, scaled.length);
    call.expect_size(2, scaled.length);
    const T* x = call.data<T>(0);
    const T* scale = call.data<T>(1);
    const T* shift = call.data<T>(2);
    if (call.input(0).size() == 0) return static_cast<void>(call.output<T>(0, call.shape(0)));
    T* y = call.output_in_place<T>(0, call.shape(0));
    parallel_for(groups.outer, grain_for(2 * groups.length),
                 [&, groups = groups, scaled = scaled](int64_t begin, int64_t end) {
                   for (int64_t group = begin; group < end; ++group) {
                     const int64_t first = group * groups.length;
                     const simd::Moments<T> moments = simd::moments(x + first, groups.length, true);
                     const T factor = formula_.inverse_deviation(moments.variance);
                     for (int64_t at = first; at < first + groups.length; at += scaled.inner) {
                       const int64_t c = at / scaled.inner % scaled.length;
                       simd::rescale(x + at, scaled.inner, moments.mean, factor * scale[c], shift[c], y + at);
                     }
                   }
                 });
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const Layout layout = layout_of(call);
    Standardized norm(call, formula_, Groups(layout.groups));
    norm.scale = per_channel(call, 1, layout.scaled);
    norm.shift = per_channel(call, 2, layout.scaled);
    return norm.rule();
  }

 private:
  struct Layout {
    Lines groups;  // [N * groups, the elements of one]
    Lines scaled;  // [N, the elements of the scale, those of the input that share one]
  };

  Layout layout_of(const Call& call) const {
    const Shape& shape = call.shape(0);
    if (shape.rank() < 2) fail("the input must have a batch and a channel axis, but has the shape {}", shape);
    const Lines channels = Lines::along(shape, 1);
    if (groups_ == 0) return {{checked_mul(channels.outer, channels.length), channels.inner, 1}, channels};
    if (channels.length % groups_ != 0) fail("{} channels do not divide into {} groups", channels.length, groups_);
    const int64_t size = checked_mul(channels.length / groups_, channels.inner);
    return {{checked_mul(channels.outer, groups_), size, 1},
            scales_groups_ ? Lines{channels.outer, groups_, size} : channels};
  }

  Formula formula_;
  int64_t groups_ = 0;          // 0 for as many as there are channels.
  bool scales_groups_ = false;  // Before opset 21 the scale has an element for each group, not for each channel.
};

}  // namespace

void register_channel_norms(Registry& ops) {
  ops.add<BatchNormalization, Floats>("BatchNormalization");
  ops.add<GroupNormalization, Floats>("InstanceNormalization");
  ops.add<GroupNormalization, Floats>("GroupNormalization");
}

}  // namespace lockstep
