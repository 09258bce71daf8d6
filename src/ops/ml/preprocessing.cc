// The operators that prepare numeric features: Binarizer, Imputer, Scaler, Normalizer and FeatureVectorizer.

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/ml/attributes.h"
#include "ops/op.h"
#include "ops/readings.h"

namespace lockstep {
namespace ml {
namespace {

// The base of the operators whose output is float32 whatever they take. Other inputs are computed in float64.
struct ToFloat {
  static DType dispatch_type(const Call& call) {
    const DType type = call.input(0).declared();
    return is_integer(type) ? DType::Float64 : type;
  }
};

// An attribute with one value for all features, or one for each along the last axis.
template <class T>
class PerFeature {
 public:
  PerFeature(const char* attribute, const std::vector<T>& values, const Tensor& x)
      : values_(values.data()), step_(values.size() > 1 ? 1 : 0) {
    if (values.empty()) fail("{} is needed for an input of {}", attribute, x.declared());
    if (step_ == 1 && (x.rank() == 0 || x.dim(-1) != std::ssize(values))) {
      fail("{} has {} entries, but the input is {}", attribute, values.size(), x.shape());
    }
  }
  T operator[](int64_t feature) const { return values_[feature * step_]; }

 private:
  const T* values_;
  int64_t step_;
};

// Calls visit(offset, features) on each row along the last axis.
template <class Visit>
void for_each_row(const Tensor& x, const Visit& visit) {
  if (x.size() == 0) return;
  const int64_t features = x.rank() == 0 ? 1 : x.dim(-1);
  parallel_for(x.size() / features, grain_for(features), [&](int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; ++r) visit(r * features, features);
  });
}

class Binarizer {
 public:
  explicit Binarizer(const Node& node) : threshold_(node.attr<float>("threshold")) {}

  template <class T>
  void run(Call& call) const {
    using Wide = std::conditional_t<std::is_integral_v<T>, long double, T>;
    const T* x = call.data<T>(0);
    T* y = call.output<T>(0, call.shape(0));
    for (int64_t i = 0, size = call.input(0).size(); i < size; ++i) y[i] = static_cast<Wide>(x[i]) > threshold_ ? 1 : 0;
  }

  static Rule error_rule(const Call& /*call*/, size_t /*output*/) { return Rule::equal().stepping(); }

 private:
  float threshold_;
};

class Imputer {
 public:
  explicit Imputer(const Node& node)
      : floats_(node.attr<std::vector<float>>("imputed_value_floats", {})),
        integers_(node.attr<std::vector<int64_t>>("imputed_value_int64s", {})),
        missing_float_(node.attr<float>("replaced_value_float")),
        missing_integer_(node.attr<int64_t>("replaced_value_int64")) {}

  template <class T>
  void run(Call& call) const {
    if constexpr (std::is_integral_v<T>) {
      impute<T>(call, PerFeature("imputed_value_int64s", integers_, call.input(0)), missing_integer_);
    } else {
      impute<T>(call, PerFeature("imputed_value_floats", floats_, call.input(0)), missing_float_);
    }
  }

  static Rule error_rule(const Call& /*call*/, size_t /*output*/) { return Rule::equal().stepping(); }

 private:
  template <class T, class Values>
  static void impute(Call& call, const Values& values, T missing) {
    const T* x = call.data<T>(0);
    T* y = call.output<T>(0, call.shape(0));
    const bool nan_is_missing = std::isnan(missing);
    for_each_row(call.input(0), [&](int64_t offset, int64_t features) {
      for (int64_t j = 0; j < features; ++j) {
        const T value = x[offset + j];
        y[offset + j] = (nan_is_missing ? std::isnan(value) : value == missing) ? values[j] : value;
      }
    });
  }

  std::vector<float> floats_;
  std::vector<int64_t> integers_;
  float missing_float_;
  int64_t missing_integer_;
};

class Scaler : public ToFloat {
 public:
  explicit Scaler(const Node& node)
      : offsets_(node.attr<std::vector<float>>("offset", {0})), scales_(node.attr<std::vector<float>>("scale", {1})) {}

  template <class T>
  void run(Call& call) const {
    const PerFeature offsets("offset", offsets_, call.input(0));
    const PerFeature scales("scale", scales_, call.input(0));
    const T* x = call.data<T>(0);
    T* y = call.output<T>(0, call.shape(0), DType::Float32);
    for_each_row(call.input(0), [&](int64_t first, int64_t features) {
      for (int64_t j = 0; j < features; ++j) y[first + j] = (x[first + j] - offsets[j]) * scales[j];
    });
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    if (call.input(0).declared() == DType::Float32) return Rule::ulps();
    // A wider input may be rounded to float32 before the offset cancels most of it.
    return Rule::ulps().plus([this, &call](int64_t element) {
      const double x = call.data<double>(0)[element];
      return std::fabs((x - static_cast<float>(x)) * scales_[element % scales_.size()]);
    });
  }

 private:
  std::vector<float> offsets_, scales_;
};

class Normalizer : public ToFloat {
 public:
  explicit Normalizer(const Node& node) : norm_(node.choice<Norm>("norm", {"MAX", "L1", "L2"})) {}

  template <class T>
  void run(Call& call) const {
    static_cast<void>(Table(call.input(0)));
    const T* x = call.data<T>(0);
    T* y = call.output<T>(0, call.shape(0), DType::Float32);
    for_each_row(call.input(0), [&](int64_t first, int64_t features) {
      const double divisor = norm_of(std::span(x + first, features));
      for (int64_t i = first; i < first + features; ++i) y[i] = divisor == 0 ? x[i] : static_cast<T>(x[i] / divisor);
    });
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const int64_t features = call.input(0).dim(-1);
    if (norm_ == Norm::Max) {
      return Rule::ulps().unless([&call, features](int64_t element, double got) {
        const double* row = call.data<double>(0) + element / features * features;
        const double x = row[element % features];
        // A running maximum that meets NaN may start anew, and so end at any element.
        const auto divides = [&](double by) { return is_near(got, by == 0 ? x : x / by, 0, DType::Float32); };
        return std::any_of(row, row + features, [](double value) { return std::isnan(value); }) &&
                       std::any_of(row, row + features, divides)
                   ? Ruling::unspecified("the maximum of a row with NaN is left open")
                   : Ruling::wrong();
      });
    }
    return Rule::by_rows({features}, [this, &call, features](int64_t row, Witness& w, std::span<double> out) {
      const double* x = call.data<double>(0) + row * features;
      for (int64_t j = 0; j < features; ++j) out[j] = norm_ == Norm::L1 ? std::fabs(x[j]) : x[j] * x[j];
      const double divisor = norm_ == Norm::L1 ? w.sum(out) : w(std::sqrt(w.sum(out)));
      for (int64_t j = 0; j < features; ++j) out[j] = divisor == 0 ? x[j] : w(x[j] / divisor);
    });
  }

 private:
  enum class Norm : uint8_t { Max, L1, L2 };

  template <class T>
  double norm_of(std::span<const T> row) const {
    double result = norm_ == Norm::Max ? -std::numeric_limits<double>::infinity() : 0;
    for (const double x : row) {
      if (norm_ != Norm::Max) {
        result += norm_ == Norm::L1 ? std::fabs(x) : x * x;
      } else if (x > result || std::isnan(x)) {
        result = x;
      }
    }
    return norm_ == Norm::L2 ? std::sqrt(result) : result;
  }

  Norm norm_;
};

// An input of another width than `inputdimensions` gives is cut, or padded with zeros.
class FeatureVectorizer : public ToFloat {
 public:
  explicit FeatureVectorizer(const Node& node) : widths_(node.attr<Dims>("inputdimensions", {})) {
    if (!widths_.empty()) expect_length("inputdimensions", widths_.size(), node.inputs.size());
    if (std::any_of(widths_.begin(), widths_.end(), [](int64_t width) { return width < 0; })) {
      fail("inputdimensions is {}", widths_);
    }
  }

  template <class T>
  void run(Call& call) const {
    const int64_t rows = rows_of(call.input(0));
    int64_t total = 0;
    for (size_t i = 0; i < call.input_count(); ++i) {
      if (rows_of(call.input(i)) != rows) fail("the inputs {} and {} differ in rows", call.shape(0), call.shape(i));
      total = checked_add(total, width(call, i));
    }
    T* y = call.output<T>(0, {rows, total}, DType::Float32);
    if (rows == 0 || total == 0) return;
    std::fill_n(y, rows * total, T{0});
    for (size_t i = 0; i < call.input_count(); y += width(call, i++)) {
      const T* x = call.data<T>(i);
      const int64_t given = features_of(call.input(i));
      const int64_t kept = std::min(given, width(call, i));
      for (int64_t r = 0; r < rows; ++r) std::copy_n(x + r * given, kept, y + r * total);
    }
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    constexpr const char* kOtherWidth = "an input is not as wide as inputdimensions says";
    Rule rule = call.input(0).declared() == DType::Float32 ? Rule::equal() : Rule::ulps(1);
    // Each input may instead be taken as it comes.
    rule.check = [&call](const Tensor& got) {
      const int64_t rows = rows_of(call.input(0));
      int64_t total = 0;
      for (size_t i = 0; i < call.input_count(); ++i) total += features_of(call.input(i));
      if (got.shape() != Shape{rows, total}) return Ruling::wrong();
      const Tensor values = got.as<double>();
      const double* y = values.data<double>();
      for (int64_t r = 0; r < rows; ++r) {
        for (size_t i = 0; i < call.input_count(); ++i) {
          const int64_t given = features_of(call.input(i));
          for (const double x : call.input<double>(i).span<double>().subspan(r * given, given)) {
            if (!is_value(*y++, x, DType::Float32)) return Ruling::wrong();
          }
        }
      }
      return Ruling::unspecified(kOtherWidth);
    };
    return std::move(rule).unless([this, &call](int64_t element, double /*got*/) {
      int64_t column = element % call.result(0).dim(1);
      size_t i = 0;
      while (column >= width(call, i)) column -= width(call, i++);
      return column >= features_of(call.input(i)) ? Ruling::unspecified(kOtherWidth) : Ruling::wrong();
    });
  }

 private:
  static int64_t rows_of(const Tensor& x) { return x.rank() < 2 ? 1 : x.dim(0); }
  static int64_t features_of(const Tensor& x) { return x.shape().product(x.rank() < 2 ? 0 : 1); }
  int64_t width(const Call& call, size_t i) const { return widths_.empty() ? features_of(call.input(i)) : widths_[i]; }

  Dims widths_;
};

}  // namespace
}  // namespace ml

void register_preprocessing(Registry& ops) {
  using FloatsAndInt64 = Types<float, double, int64_t>;
  ops.add<ml::Binarizer, FloatsAndInt64>({kMlDomain, "Binarizer"});
  ops.add<ml::Imputer, FloatsAndInt64>({kMlDomain, "Imputer"});
  ops.add<ml::Scaler, Floats>({kMlDomain, "Scaler"});
  ops.add<ml::Normalizer, Floats>({kMlDomain, "Normalizer"});
  ops.add<ml::FeatureVectorizer, Floats>({kMlDomain, "FeatureVectorizer"});
}

}  // namespace lockstep
