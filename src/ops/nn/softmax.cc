// Softmax, LogSoftmax and com.microsoft's BiasSoftmax.
#include <cmath>

#include "ops/op.h"
#include "ops/reduce/exponentials.h"
#include "simd/normalize.h"

namespace lockstep {
namespace {

using simd::SoftmaxKind;

class Softmax {
 public:
  Softmax(const Node& node, SoftmaxKind kind)
      : kind_(kind), axis_(node.attr<int64_t>("axis")), flattens_(node.version < 13) {}

  template <class T>
  void run(Call& call) const {
    const Lines lines = lines_of(call);
    const T* x = call.data<T>(0);
    softmax_lines(kind_, x, lines, call.output_in_place<T>(0, call.shape(0)));
  }

  Rule error_rule(const Call& call, size_t /*output*/) const { return softmax_rule(call, 0, kind_, lines_of(call)); }

 private:
  Lines lines_of(const Call& call) const { return (flattens_ ? Lines::from : Lines::along)(call.shape(0), axis_); }

  SoftmaxKind kind_;
  int64_t axis_;
  bool flattens_;  // Before opset 13 a row spans every axis from `axis` on.
};

class BiasSoftmax {
 public:
  explicit BiasSoftmax(const Node& node)
      : axis_(node.attr<int64_t>("axis", 1)), inner_broadcast_(node.attr<bool>("is_inner_broadcast")) {}

  template <class T>
  void run(Call& call) const {
    const Lines lines = Lines::from(call.shape(0), axis_);
    const T* x = call.data<T>(0);
    T* y = call.output<T>(0, call.shape(0));
    if (call.input(0).size() == 0) return;
    const int64_t bias_size = call.input(1).size();
    if (bias_size == 0 || bias_size % lines.length != 0 || call.input(0).size() % bias_size != 0) {
      fail("the bias {} does not broadcast to the scores {}", call.shape(1), call.shape(0));
    }
    const T* bias = call.data<T>(1);
    parallel_for(lines.outer, grain_for(4 * lines.length), [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        T* row = y + lines.first(line);
        simd::add_scaled(bias + bias_offset(lines, bias_size, line), lines.length, T{1}, x + lines.first(line), row);
        simd::softmax_rows(SoftmaxKind::Softmax, row, 1, lines.length, row);
      }
    });
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const Lines lines = Lines::from(call.shape(0), axis_);
    const auto scores = [this, &call, lines](int64_t line, Witness& w, std::span<double> out) {
      const double* x = call.data<double>(0) + lines.first(line);
      const double* bias = call.data<double>(1) + bias_offset(lines, call.input(1).size(), line);
      for (int64_t j = 0; j < lines.length; ++j) out[j] = round_to(call.type(), w(x[j] + bias[j]));
    };
    return softmax_rule(call, 0, SoftmaxKind::Softmax, lines, scores);
  }

 private:
  int64_t bias_offset(const Lines& lines, int64_t bias_size, int64_t line) const {
    const int64_t bias_lines = bias_size / lines.length;
    return (inner_broadcast_ ? line / (lines.outer / bias_lines) : line % bias_lines) * lines.length;
  }

  int64_t axis_;
  bool inner_broadcast_;
};

}  // namespace

void register_softmax(Registry& ops) {
  ops.add<Softmax, Floats>("Softmax", {}, SoftmaxKind::Softmax);
  ops.add<Softmax, Floats>("LogSoftmax", {}, SoftmaxKind::LogSoftmax);
  ops.add<BiasSoftmax, Floats>({kMicrosoftDomain, "BiasSoftmax"});
}

}  // namespace lockstep
