// The random operators. No two runtimes draw the same numbers, so their rules test the range and the distribution.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/op.h"
#include "ops/random/draws.h"
#include "ops/tensor/strided.h"

namespace lockstep {
namespace {

// How far a probability may be off in a runtime that draws and compares in this type: both round.
double probability_slack(DType type) { return 4 * std::max(unit_roundoff(type), unit_roundoff(DType::Float32)); }

// Tests outcomes that are either set or not, with the chance chance(i) to be set. NaN leaves an outcome out.
Ruling test_flags(const Tensor& got, DType type, FunctionRef<double(int64_t)> chance) {
  const Tensor flags = got.as<bool>();
  DistributionTest test;
  for (int64_t i = 0; i < got.size(); ++i) {
    const double p = chance(i);
    if (std::isnan(p)) continue;
    const bool is_set = flags.data<bool>()[i];
    test.add_discrete(is_set ? 1 - p : 0, is_set ? p : 1 - p);
  }
  return test.ruling(probability_slack(type));
}

// RandomNormal, RandomUniform, and their twins that take the shape from an input.
class RandomTensor {
 public:
  static constexpr bool kRandom = true;
  enum class Distribution : uint8_t { Normal, Uniform };

  RandomTensor(const Node& node, Distribution distribution)
      : is_normal_(distribution == Distribution::Normal),
        seed_(node),
        dtype_(node.attr<DType>("dtype", DType::Undefined)),
        origin_(node.attr<float>(is_normal_ ? "mean" : "low")),
        scale_(is_normal_ ? node.attr<float>("scale") : node.attr<float>("high") - origin_) {
    if (node.inputs.empty()) shape_ = node.attr<Dims>("shape");
  }

  template <class T>
  void run(Call& call) const {
    const Shape& shape = shape_ ? *shape_ : call.shape(0);
    T* y = call.output<T>(0, shape);
    Draws draws = seed_.draws(call.exact());
    std::generate_n(y, shape.product(),
                    [&] { return static_cast<T>(origin_ + scale_ * (is_normal_ ? draws.normal() : draws.uniform())); });
  }
  DType dispatch_type(const Call& call) const { return dtype_ != DType::Undefined ? dtype_ : call.input(0).declared(); }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    if (!(scale_ >= 0) || !std::isfinite(origin_ + scale_))
      return Rule::unspecified("the attributes describe no distribution");
    return Rule::random([this, type = call.type()](const Tensor& got) { return test(got.as<double>(), type); });
  }

 private:
  Ruling test(const Tensor& got, DType type) const {
    // The chance that any of n normal values is further out than z is below 2 n exp(-z^2 / 2).
    const double reach = std::sqrt(2 * std::log(2e10 * static_cast<double>(got.size() + 1)));
    const double low = is_normal_ ? origin_ - reach * scale_ : origin_;
    const double high = origin_ + (is_normal_ ? reach : 1) * scale_;
    const auto cumulative = [this](double x) {
      const double z = (x - origin_) / scale_;
      return is_normal_ ? std::erfc(-z / std::numbers::sqrt2) / 2 : std::clamp(z, 0.0, 1.0);
    };
    DistributionTest test;
    for (const double drawn : got.span<double>()) {
      const double value = std::clamp(drawn, lowest(type), highest(type));
      // The product and the sum round, perhaps in float32 like the attributes.
      const double rounding = probability_slack(type) * (std::fabs(value) + std::fabs(origin_) + smallest_normal(type));
      if (!(value + rounding >= low && value - rounding <= high)) {
        return Ruling::wrong(fmt::format("{} is out of the range [{:.6g}, {:.6g}]", drawn, low, high));
      }
      if (scale_ > 0)
        test.add_continuous(drawn < value ? 0 : cumulative(value - rounding),
                            drawn > value ? 1 : cumulative(value + rounding));
    }
    return test.ruling(probability_slack(type));
  }

  bool is_normal_;
  Seed seed_;
  DType dtype_;
  double origin_, scale_;
  std::optional<Shape> shape_;
};

class Bernoulli {
 public:
  static constexpr bool kRandom = true;

  explicit Bernoulli(const Node& node) : seed_(node), dtype_(node.attr<DType>("dtype", DType::Undefined)) {}

  template <class T>
  void run(Call& call) const {
    const Tensor& chances = call.input<T>(0);
    Tensor y(DType::Bool, chances.shape());
    Draws draws = seed_.draws(call.exact());
    bool* out = y.data<bool>();
    for (const T chance : chances.span<T>()) *out++ = draws.uniform() < chance;
    call.set(0, y.cast(dtype_ != DType::Undefined ? dtype_ : call.type()));
  }

  static Rule error_rule(const Call& call, size_t /*output*/) {
    return Rule::random([&call](const Tensor& got) {
      const Tensor values = got.as<double>();
      for (const double value : values.span<double>()) {
        if (value != 0 && value != 1) return Ruling::wrong(fmt::format("{} is neither 0 nor 1", value));
      }
      const auto* chances = call.data<double>(0);
      // A runtime's uniform values are coarse and may round to an end of their range, so no outcome is ruled out.
      return test_flags(got, call.type(), [chances](int64_t i) {
        return chances[i] >= 0 && chances[i] <= 1 ? std::clamp(chances[i], 0x1p-53, 1 - 0x1p-53) : std::nan("");
      });
    });
  }

 private:
  Seed seed_;
  DType dtype_;
};

class Multinomial {
 public:
  static constexpr bool kRandom = true;

  explicit Multinomial(const Node& node)
      : seed_(node), dtype_(node.attr<DType>("dtype")), samples_(node.attr<int64_t>("sample_size")) {
    if (dtype_ != DType::Int32 && dtype_ != DType::Int64) fail("the dtype must be int32 or int64, but is {}", dtype_);
  }

  void run(Call& call) const {
    call.expect_rank(0, 2);
    Tensor y(DType::Int64, {call.shape(0)[0], samples_});
    Draws draws = seed_.draws(call.exact());
    std::vector<double> bounds;
    for (int64_t i = 0; i < y.size(); ++i) {
      if (i % samples_ == 0) bounds = cumulative_chances(call, i / samples_);
      y.data<int64_t>()[i] = std::upper_bound(bounds.begin(), bounds.end(), draws.uniform()) - bounds.begin() - 1;
    }
    call.set(0, y.cast(dtype_));
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    return Rule::random([this, &call](const Tensor& got) {
      const Tensor outcomes = got.as<int64_t>();
      const int64_t classes = call.shape(0)[1];
      DistributionTest test;
      std::vector<double> bounds;
      for (int64_t i = 0; i < got.size(); ++i) {
        if (i % samples_ == 0) bounds = cumulative_chances(call, i / samples_);
        const int64_t outcome = outcomes.data<int64_t>()[i];
        if (outcome < 0 || outcome >= classes)
          return Ruling::wrong(fmt::format("{} is out of the range [0, {}]", outcome, classes - 1));
        test.add_discrete(bounds[outcome], bounds[outcome + 1] - bounds[outcome]);
      }
      // A running sum of the chances rounds once for each class.
      return test.ruling(probability_slack(call.type()) + static_cast<double>(classes) * unit_roundoff(DType::Float32));
    });
  }

 private:
  // From 0 to 1, with a step for each class.
  static std::vector<double> cumulative_chances(const Call& call, int64_t row) {
    const int64_t classes = call.shape(0)[1];
    const std::span<const double> logits(call.data<double>(0) + row * classes, classes);
    const double largest = classes > 0 ? *std::max_element(logits.begin(), logits.end()) : 0;
    std::vector<double> bounds = {0};
    for (const double logit : logits) bounds.push_back(bounds.back() + std::exp(logit - largest));
    const double total = bounds.back();
    if (!(total > 0)) fail("row {} gives no probabilities: it has a NaN, an infinity or no finite value", row);
    for (double& bound : bounds) bound /= total;
    return bounds;
  }

  Seed seed_;
  DType dtype_;
  int64_t samples_;
};

// Dropout outside training, which draws nothing and so may be folded.
class IdleDropout {
 public:
  explicit IdleDropout(const Node& node) : version_(node.version) {}

  void run(Call& call) const {
    call.set(0, call.input(0));
    if (call.wants(1)) set_mask(call, filled(Tensor::scalar(true), call.shape(0)));
  }

  static Role role(size_t output) { return output == 0 ? Role::Moves : Role::Computes; }

  Rule error_rule(const Call& /*call*/, size_t output) const {
    if (output == 1 && version_ < 12)
      return Rule::unspecified("before opset 12 the mask is not defined outside training");
    return Rule::equal();
  }

  void set_mask(Call& call, const Tensor& mask) const { call.set(1, version_ < 10 ? mask.cast(call.type()) : mask); }

 private:
  int version_;
};

class Dropout {
 public:
  static constexpr bool kRandom = true;

  static bool may_train(const Node& node) { return node.version < 7 ? !node.attr<bool>("is_test") : node.has_input(2); }

  explicit Dropout(const Node& node) : idle_(node), seed_(node), ratio_(node.attr<float>("ratio", 0.5F)) {}

  template <class T>
  void run(Call& call) const {
    const double ratio = ratio_of(call);
    if (ratio == 0) return idle_.run(call);
    const T* x = call.data<T>(0);
    T* y = call.output<T>(0, call.shape(0));
    Tensor mask(DType::Bool, call.shape(0));
    const auto scale = static_cast<T>(1 / (1 - ratio));
    Draws draws = seed_.draws(call.exact());
    for (bool& kept : mask.span<bool>()) {
      kept = draws.uniform() >= ratio;
      *y++ = *x++ * (kept ? scale : 0);
    }
    if (call.wants(1)) idle_.set_mask(call, mask);
  }

  static Role role(size_t output) { return output == 0 ? Role::PassesErrors : Role::Computes; }

  Rule error_rule(const Call& call, size_t output) const {
    const double ratio = ratio_of(call);
    if (ratio == 0) return idle_.error_rule(call, output);
    return Rule::random([&call, output, ratio](const Tensor& got) {
      if (output == 1) return test_flags(got, call.type(), [ratio](int64_t /*i*/) { return 1 - ratio; });
      const DType type = call.type();
      const auto* x = call.data<double>(0);
      const Tensor values = got.as<double>();
      for (int64_t i = 0; i < got.size(); ++i) {
        const double value = values.data<double>()[i];
        const double kept = x[i] / (1 - ratio);
        // The difference, the quotient and the product round, perhaps in float32 like the ratio.
        const double bound = probability_slack(type) * (std::fabs(kept) + smallest_normal(type));
        if (value != 0 && std::fabs(kept) + bound <= highest(type) && !(std::fabs(value - kept) <= bound)) {
          return Ruling::wrong(fmt::format("element {} is {}, but must be 0 or {}", i, value, kept));
        }
      }
      // Zeros and infinities do not show whether they were dropped.
      return test_flags(got, type,
                        [=](int64_t i) { return x[i] != 0 && std::isfinite(x[i]) ? 1 - ratio : std::nan(""); });
    });
  }

 private:
  // 0 outside training.
  double ratio_of(const Call& call) const {
    if (!call.item<bool>(2, true)) return 0;
    const auto ratio = call.item<double>(1, ratio_);
    if (!(ratio >= 0 && ratio < 1)) fail("the ratio {} is out of the range [0, 1)", ratio);
    return ratio;
  }

  IdleDropout idle_;
  Seed seed_;
  double ratio_;
};

}  // namespace

void register_random(Registry& ops) {
  using Distribution = RandomTensor::Distribution;
  ops.add<RandomTensor, Floats>("RandomNormal", {}, Distribution::Normal);
  ops.add<RandomTensor, Floats>("RandomNormalLike", {}, Distribution::Normal);
  ops.add<RandomTensor, Floats>("RandomUniform", {}, Distribution::Uniform);
  ops.add<RandomTensor, Floats>("RandomUniformLike", {}, Distribution::Uniform);
  ops.add<Bernoulli, Floats>("Bernoulli");
  ops.add<Multinomial>("Multinomial");
  ops.add_factory("Dropout", {}, [](const Node& node) -> std::unique_ptr<Kernel> {
    if (Dropout::may_train(node)) return std::make_unique<detail::KernelOf<Dropout, Floats>>(node);
    return std::make_unique<detail::KernelOf<IdleDropout, Untyped>>(node);
  });
}

}  // namespace lockstep
