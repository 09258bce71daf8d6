// CumSum, CumProd and LogCumSumExp.
#include <cmath>
#include <limits>

#include "ops/op.h"
#include "ops/reduce/groups.h"

namespace lockstep {
namespace {

class Cumulative {
 public:
  Cumulative(const Node& node, bool multiplies)
      : multiplies_(multiplies), exclusive_(node.attr<bool>("exclusive")), reverse_(node.attr<bool>("reverse")) {}

  template <class T>
  void run(Call& call) const {
    const Lines lines = lines_of(call);
    const T* x = call.data<T>(0);
    T* y = call.output<T>(0, call.shape(0));
    if (lines.length == 0) return;
    using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    if (multiplies_) {
      scan(
          x, lines, T{1}, [](Wrapping a, Wrapping b) { return a * b; }, y);
    } else {
      scan(
          x, lines, T{0}, [](Wrapping a, Wrapping b) { return a + b; }, y);
    }
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const Lines lines = lines_of(call);
    const auto prefix = [this, &call, lines](int64_t element, std::vector<double>& values) {
      const double* x = call.data<double>(0);
      const int64_t position = element / lines.inner % lines.length;
      const int64_t before = reverse_ ? lines.length - 1 - position : position;
      const int64_t step = reverse_ ? -lines.inner : lines.inner;
      for (int64_t back = before; back >= (exclusive_ ? 1 : 0); --back) values.push_back(x[element - back * step]);
    };
    if (!is_float(call.type())) {
      return Rule::equal().unless([this, prefix, type = call.type()](int64_t element, double /*got*/) {
        std::vector<double> values;
        prefix(element, values);
        double real = multiplies_ ? 1 : 0;
        for (const double value : values) real = multiplies_ ? real * value : real + value;
        return real < lowest(type) || real > highest(type)
                   ? Ruling::unspecified("the specification leaves integer overflow open")
                   : Ruling::wrong();
      });
    }
    if (!multiplies_) return Rule::sum(prefix).with_magnitudes(multilinear(call, {0}));
    return Rule::by_rows({}, [prefix](int64_t element, Witness& w, std::span<double> out) {
      std::vector<double> factors;
      prefix(element, factors);
      out[0] = 1;
      for (const double factor : factors) out[0] = w(out[0] * factor);
    });
  }

 private:
  static Lines lines_of(const Call& call) { return Lines::along(call.shape(0), call.input(1).item<int64_t>()); }

  template <class T, class Combine>
  void scan(const T* x, const Lines& lines, T identity, const Combine& combine, T* y) const {
    const int64_t step = reverse_ ? -lines.inner : lines.inner;
    const int64_t lag = exclusive_ ? step : 0;
    lines.for_each_block(2, [&](int64_t line, int64_t columns) {
      int64_t at = lines.first(line) + (reverse_ ? (lines.length - 1) * lines.inner : 0);
      for (int64_t c = 0; c < columns; ++c) y[at + c] = exclusive_ ? identity : x[at + c];
      if (columns == 1) {  // The running value stays in a register.
        T running = y[at];
        for (int64_t j = 1; j < lines.length; ++j) {
          at += step;
          y[at] = running = combine(running, x[at - lag]);
        }
        return;
      }
      for (int64_t j = 1; j < lines.length; ++j) {
        at += step;
        for (int64_t c = 0; c < columns; ++c) y[at + c] = combine(y[at - step + c], x[at - lag + c]);
      }
    });
  }

  bool multiplies_;
  bool exclusive_;
  bool reverse_;
};

class LogCumSumExp {
 public:
  explicit LogCumSumExp(const Node& node) : axis_(node.attr<int64_t>("axis")) {}

  template <class T>
  void run(Call& call) const {
    const Lines lines = Lines::along(call.shape(0), axis_);
    const T* x = call.data<T>(0);
    T* y = call.output<T>(0, call.shape(0));
    if (lines.length == 0) return;
    parallel_for(lines.count(), grain_for(32 * lines.length), [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        double running = kNothing;
        for (int64_t j = 0, at = lines.first(line); j < lines.length; ++j, at += lines.inner) {
          running = log_add_exp(running, x[at]);
          y[at] = static_cast<T>(running);
        }
      }
    });
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const Lines lines = Lines::along(call.shape(0), axis_);
    const auto witness = [&call, lines](int64_t line, Witness& w, std::span<double> out) {
      const double* x = call.data<double>(0) + lines.first(line);
      double running = kNothing;
      for (int64_t j = 0; j < lines.length; ++j) out[j] = running = w(log_add_exp(running, x[j * lines.inner]));
    };
    // The relative error of the sum is an absolute one in its logarithm, however close to zero that is.
    return Rule::by_rows(lines.rows(), witness).plus([unit = unit_roundoff(call.type())](int64_t) { return 8 * unit; });
  }

 private:
  static constexpr double kNothing = -std::numeric_limits<double>::infinity();

  static double log_add_exp(double a, double b) {
    if (std::isnan(a) || std::isnan(b)) return a + b;
    const double larger = std::max(a, b);
    return std::isinf(larger) ? larger : larger + std::log1p(std::exp(std::min(a, b) - larger));
  }

  int64_t axis_;
};

}  // namespace

void register_cumulative(Registry& ops) {
  ops.add<Cumulative, Numbers>("CumSum", {}, false);
  ops.add<Cumulative, Numbers>("CumProd", {}, true);
  ops.add<LogCumSumExp, Floats>("LogCumSumExp");
}

}  // namespace lockstep
