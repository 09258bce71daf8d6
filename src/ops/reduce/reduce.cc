// The ten Reduce operators.
#include <cmath>
#include <limits>

#include "ops/op.h"
#include "ops/reduce/exponentials.h"
#include "ops/reduce/fold.h"
#include "ops/tensor/arguments.h"

namespace lockstep {
namespace {

using simd::Fold;

enum class Kind : uint8_t { Sum, Mean, L1, L2, SumSquare, LogSum, LogSumExp, Prod, Max, Min };

constexpr Fold fold_of(Kind kind) {
  switch (kind) {
    case Kind::L1: return Fold::AbsSum;
    case Kind::L2:
    case Kind::SumSquare: return Fold::SquareSum;
    case Kind::Prod: return Fold::Product;
    case Kind::Max: return Fold::Max;
    case Kind::Min: return Fold::Min;
    default: return Fold::Sum;
  }
}

template <class T>
T term_of(Fold fold, T x) {
  return fold == Fold::AbsSum ? std::fabs(x) : fold == Fold::SquareSum ? x * x : x;
}

// Truncates toward zero. NaN becomes 0, and a value past the range its nearest end.
template <class T>
T truncated(long double value) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(value)) return 0;
  if (value <= static_cast<long double>(Limits::min())) return Limits::min();
  return value >= static_cast<long double>(Limits::max()) ? Limits::max() : static_cast<T>(value);
}

class Reduce {
 public:
  Reduce(const Node& node, Kind kind)
      : kind_(kind),
        fold_(fold_of(kind)),
        axes_(node.attr<Dims>("axes", {})),
        keep_dims_(node.attr<bool>("keepdims")),
        no_axes_is_noop_(node.attr<bool>("noop_with_empty_axes", false)) {}

  template <class T>
  void run(Call& call) const {
    const Dims axes = axes_of(call);
    const Groups groups(call.shape(0), axes);
    const T* x = call.data<T>(0);
    T* y = call.output<T>(0, reduced_shape(call.shape(0), axes, keep_dims_));
    if (groups.size() == 0) {
      std::fill_n(y, groups.count(), of_nothing<T>(call.type()));
    } else if constexpr (std::is_floating_point_v<T>) {
      reduce_floats(x, groups, y);
      if (!call.exact()) redo_out_of_range(x, groups, y);
    } else {
      parallel_for(groups.count(), grain_for(groups.size()), [&](int64_t begin, int64_t end) {
        for (int64_t group = begin; group < end; ++group) y[group] = reduce_integers(x, groups, group);
      });
    }
  }

  Role role(size_t /*output*/) const {
    if (kind_ == Kind::Max || kind_ == Kind::Min) return Role::Moves;
    return kind_ == Kind::Mean ? Role::PassesErrors : Role::Computes;
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const Groups groups(call.shape(0), axes_of(call));
    const bool floats = is_float(call.type());
    if (groups.size() == 0) {
      const bool open = kind_ == Kind::Mean || (!floats && (kind_ == Kind::LogSum || kind_ == Kind::LogSumExp));
      return open ? Rule::unspecified("the specification leaves this reduction of no values undefined") : Rule::equal();
    }
    if (kind_ == Kind::Max || kind_ == Kind::Min)
      return Rule::equal().unless(unranked_nan(call, groups, Winner::Value));
    if (!floats) return Rule::equal().unless(integer_excuse(call, groups));
    if (kind_ == Kind::Prod) return product_rule(call, groups);
    if (kind_ == Kind::LogSumExp) return log_sum_exp_rule(call, groups);
    return sum_rule(call, groups);
  }

 private:
  Dims axes_of(const Call& call) const {
    const int64_t rank = call.input(0).rank();
    const Dims given = call.has_input(1) ? integer_input(call, 1).to_dims() : axes_;
    if (given.empty() && !no_axes_is_noop_) return first_axes(rank);
    Dims axes;  // Nothing forbids naming an axis twice.
    for (const int64_t axis : given) axes.push_back(normalize_axis(axis, rank));
    return axes;
  }

  template <class T>
  T of_nothing(DType type) const {
    using Limits = std::numeric_limits<T>;
    T least = -Limits::infinity(), most = Limits::infinity();
    if constexpr (std::is_integral_v<T>) {
      least = type == DType::Bool ? 0 : truncated<T>(lowest(type));
      most = type == DType::Bool ? 1 : truncated<T>(highest(type));
    }
    switch (kind_) {
      case Kind::Mean: return Limits::quiet_NaN();
      case Kind::Prod: return 1;
      case Kind::Min: return most;
      case Kind::Max:
      case Kind::LogSum:
      case Kind::LogSumExp: return least;
      default: return 0;
    }
  }

  // What becomes of the sum of `count` terms.
  template <class T>
  T finish(T sum, int64_t count) const {
    if (kind_ == Kind::Mean) return sum / static_cast<T>(count);
    return kind_ == Kind::L2 ? std::sqrt(sum) : kind_ == Kind::LogSum ? std::log(sum) : sum;
  }

  template <class T>
  void reduce_floats(const T* x, const Groups& groups, T* y) const {
    Tensor partial;
    for (int64_t pass = 0; pass < groups.pass_count(); ++pass) {
      const Lines lines = groups.pass(pass);
      Tensor next = pass + 1 < groups.pass_count() ? Tensor(dtype_of<T>(), {lines.count()}) : Tensor();
      T* out = next ? next.data<T>() : y;
      if (kind_ == Kind::LogSumExp) {
        softmax_lines(simd::SoftmaxKind::LogSumExp, x, lines, out);
      } else {
        fold_lines(pass == 0 ? fold_ : merging(fold_), x, lines, out);
      }
      x = out;
      partial = std::move(next);
    }
    if (kind_ != Kind::Mean && kind_ != Kind::L2 && kind_ != Kind::LogSum) return;
    for (int64_t group = 0; group < groups.count(); ++group) y[group] = finish(y[group], groups.size());
  }

  // Whether a mean or a norm came from a sum that overflowed, or from squares that lost digits to underflow.
  template <class T>
  bool left_range(T result) const {
    using Limits = std::numeric_limits<T>;
    if (kind_ == Kind::Mean) return !std::isfinite(result);
    return kind_ == Kind::L2 && (std::isinf(result) || result * result < Limits::min() / Limits::epsilon());
  }

  template <class T>
  void redo_out_of_range(const T* x, const Groups& groups, T* y) const {
    if (kind_ != Kind::Mean && kind_ != Kind::L2) return;
    for (int64_t group = 0; group < groups.count(); ++group) {
      if (left_range(y[group])) y[group] = static_cast<T>(finish(real_fold(x, groups, group), groups.size()));
    }
  }

  // The oracle has no more range than a float64 model, so there it may be the one that overflows.
  Rule::Excuse wider_range(const Call& call, const Groups& groups) const {
    return [this, &call, groups](int64_t group, double got) {
      if (call.type() != DType::Float64 || !left_range(call.result(0).data<double>()[group])) return Ruling::wrong();
      const double* x = call.data<double>(0);
      long double magnitude = 0;
      groups.for_each(group, [&](int64_t i) { magnitude += std::fabs(term_of<long double>(fold_, x[i])); });
      // Each term is rounded as it is scaled, squared and added, and the result once or twice more.
      const long double bound = (groups.size() + 4) * unit_roundoff(DType::Float64) * finish(magnitude, groups.size());
      return std::isfinite(bound) && std::fabs(got - finish(real_fold(x, groups, group), groups.size())) <= bound
                 ? Ruling::unspecified("the sum leaves the range of float64 unless its terms are scaled, which is open")
                 : Ruling::wrong();
    };
  }

  // A group folded in real numbers, which never wrap, and have more range than float64.
  template <class T>
  long double real_fold(const T* x, const Groups& groups, int64_t group) const {
    long double result = kind_ == Kind::Prod ? 1 : 0;
    if (kind_ == Kind::LogSumExp) {
      long double largest = -std::numeric_limits<long double>::infinity();
      groups.for_each(group, [&](int64_t i) { largest = std::max<long double>(largest, x[i]); });
      groups.for_each(group, [&](int64_t i) { result += std::exp(x[i] - largest); });
      return largest + std::log(result);
    }
    groups.for_each(group, [&](int64_t i) {
      result = kind_ == Kind::Prod ? result * x[i] : result + term_of<long double>(fold_, x[i]);
    });
    return result;
  }

  template <class T>
  T reduce_integers(const T* x, const Groups& groups, int64_t group) const {
    const auto fold = [&](auto result, const auto& step) {
      groups.for_each(group, [&](int64_t i) { result = step(result, x[i]); });
      return result;
    };
    // Unsigned arithmetic wraps, and gives the same bits as two's complement.
    using Bits = uint64_t;
    switch (kind_) {
      case Kind::Sum: return fold(Bits{0}, [](Bits sum, Bits v) { return sum + v; });
      case Kind::L1: return fold(Bits{0}, [](Bits sum, T v) { return v > 0 ? sum + v : sum - v; });
      case Kind::SumSquare: return fold(Bits{0}, [](Bits sum, Bits v) { return sum + v * v; });
      case Kind::Prod: return fold(Bits{1}, [](Bits product, Bits v) { return product * v; });
      case Kind::Max: return fold(std::numeric_limits<T>::min(), [](T a, T b) { return std::max(a, b); });
      case Kind::Min: return fold(std::numeric_limits<T>::max(), [](T a, T b) { return std::min(a, b); });
      case Kind::Mean: return fold(__int128_t{0}, [](__int128_t sum, T v) { return sum + v; }) / groups.size();
      default: return truncated<T>(finish(real_fold(x, groups, group), groups.size()));
    }
  }

  Rule::Excuse integer_excuse(const Call& call, const Groups& groups) const {
    return [this, &call, groups](int64_t group, double got) {
      const DType type = call.type();
      const long double folded = type == DType::UInt64 ? real_fold(call.data<uint64_t>(0), groups, group)
                                                       : real_fold(call.data<int64_t>(0), groups, group);
      if (folded < lowest(type) || folded > highest(type)) {
        return Ruling::unspecified("the specification leaves integer overflow open");
      }
      const long double real = finish(folded, groups.size());
      if (!std::isfinite(real)) return Ruling::unspecified("the result has no integer value");
      // The standard's own definitions take roots and logarithms in float32.
      const bool through_floats = kind_ == Kind::L2 || kind_ == Kind::LogSum || kind_ == Kind::LogSumExp;
      const long double slack = through_floats ? 4 * unit_roundoff(DType::Float32) * std::fabs(real) : 0;
      if ((through_floats || real != std::trunc(real)) && std::fabs(got - real) < 1 + slack) {
        return Ruling::unspecified("the specification does not say how a fraction becomes an integer");
      }
      return Ruling::wrong();
    };
  }

  Rule sum_rule(const Call& call, const Groups& groups) const {
    Rule rule = Rule::sum([this, &call, groups](int64_t group, std::vector<double>& terms) {
      const double* x = call.data<double>(0);
      groups.for_each(group, [&](int64_t i) { terms.push_back(term_of(fold_, x[i])); });
    });
    if (kind_ == Kind::Mean || kind_ == Kind::L2) rule = std::move(rule).unless(wider_range(call, groups));
    const int64_t count = groups.size();
    const auto after = [this, count](double sum) { return finish(sum, count); };
    const auto result = [&call](int64_t group) { return call.result(0).data<double>()[group]; };
    switch (kind_) {
      case Kind::Mean: return std::move(rule).then(after, [count](int64_t) { return 1.0 / count; });
      case Kind::L2: return std::move(rule).then(after, [=](int64_t i) { return result(i) > 0 ? 0.5 / result(i) : 0; });
      case Kind::LogSum:
        // The last roundings of the sum move its logarithm by u each, however close to zero that is.
        return std::move(rule)
            .then(after, [=](int64_t i) { return std::isfinite(result(i)) ? std::exp(-result(i)) : 0; })
            .plus([unit = unit_roundoff(call.type())](int64_t) { return 8 * unit; })
            .with_domain();
      default: return rule;
    }
  }

  static Rule log_sum_exp_rule(const Call& call, const Groups& groups) {
    const auto values = [&call, groups](int64_t group) {
      std::vector<double> gathered;
      groups.gather(call.data<double>(0), group, gathered);
      return gathered;
    };
    return Rule::sum([values](int64_t group, std::vector<double>& terms) {
             const LogSumExp parts = LogSumExp::of(values(group));
             terms.insert(terms.end(), {parts.largest, parts.rest});
           })
        .plus([values, &call](int64_t group) { return log_sum_allowance(values(group), call.type()); })
        .unless([values](int64_t group, double got) {
          double sum = 0;
          for (const double x : values(group)) sum += std::exp(x);
          return std::isinf(got) && got == std::log(sum)
                     ? Ruling::unspecified(
                           "the standard's own definition sums the powers in float64, whose range they leave")
                     : Ruling::wrong();
        });
  }

  static Rule product_rule(const Call& call, const Groups& groups) {
    const auto witness = [&call, groups](int64_t group, Witness& w, std::span<double> out) {
      const double* x = call.data<double>(0);
      out[0] = 1;
      groups.for_each(group, [&](int64_t i) { out[0] = w(out[0] * x[i]); });
    };
    return Rule::by_rows({}, witness).unless([&call, groups](int64_t group, double got) {
      // In some order the large factors all come first, and in another the small ones.
      const double* x = call.data<double>(0);
      double large = 1, small = 1;
      groups.for_each(group, [&](int64_t i) {
        if (x[i] != 0) (std::fabs(x[i]) > 1 ? large : small) *= std::fabs(x[i]);
      });
      const bool overflows = large > highest(call.type()) && !std::isfinite(got);
      const bool underflows =
          small < smallest_normal(call.type()) && !(std::fabs(got) > large * smallest_normal(call.type()));
      return overflows || underflows
                 ? Ruling::unspecified(
                       "a partial product leaves the type's range in some orders, and the order is open")
                 : Ruling::wrong();
    });
  }

  Kind kind_;
  Fold fold_;
  Dims axes_;
  bool keep_dims_;
  bool no_axes_is_noop_;
};

}  // namespace

void register_reduce(Registry& ops) {
  constexpr std::pair<const char*, Kind> kOperators[] = {
      {"ReduceSum", Kind::Sum},       {"ReduceMean", Kind::Mean},           {"ReduceL1", Kind::L1},
      {"ReduceL2", Kind::L2},         {"ReduceSumSquare", Kind::SumSquare}, {"ReduceProd", Kind::Prod},
      {"ReduceLogSum", Kind::LogSum}, {"ReduceLogSumExp", Kind::LogSumExp}, {"ReduceMax", Kind::Max},
      {"ReduceMin", Kind::Min},
  };
  for (const auto& [name, kind] : kOperators) ops.add<Reduce, Numbers>(name, {}, kind);
}

}  // namespace lockstep
