// NegativeLogLikelihoodLoss, and SoftmaxCrossEntropyLoss, which takes a LogSoftmax first.
#include <cmath>
#include <optional>

#include "ops/op.h"
#include "ops/reduce/exponentials.h"
#include "ops/tensor/arguments.h"

namespace lockstep {
namespace {

constexpr auto kLogSoftmax = simd::SoftmaxKind::LogSoftmax;

class Loss {
 public:
  Loss(const Node& node, bool from_scores)
      : from_scores_(from_scores), reduction_(node.choice<Reduction>("reduction", {"mean", "sum", "none"})) {
    if (node.has("ignore_index")) ignored_ = node.attr<int64_t>("ignore_index");
  }

  template <class T>
  void run(Call& call) const {
    const Lines samples = Lines::along(call.shape(0), 1);
    Shape shape = call.shape(0);
    shape.erase(1);
    call.expect_shape(1, shape);
    const int64_t* labels = integer_input(call, 1).data<int64_t>();
    const T* weights = call.optional_data<T>(2, samples.length);
    const T* log_probabilities = call.data<T>(0);
    if (from_scores_) {
      T* computed = call.output<T>(1, call.shape(0));
      softmax_lines(kLogSoftmax, log_probabilities, samples, computed);
      log_probabilities = computed;
    }

    T* y = call.output<T>(0, reduction_ == Reduction::None ? shape : Shape{});
    double total = 0, total_weight = 0;
    for (int64_t sample = 0; sample < samples.count(); ++sample) {
      const int64_t label = labels[sample];
      T loss = 0;
      if (label != ignored_) {
        if (label < 0 || label >= samples.length)
          fail("a label is {}, but there are {} classes", label, samples.length);
        const T weight = weights != nullptr ? weights[label] : 1;
        loss = -log_probabilities[samples.first(sample) + label * samples.inner] * weight;
        total += loss;
        total_weight += weight;
      }
      if (reduction_ == Reduction::None) y[sample] = loss;
    }
    if (reduction_ != Reduction::None)
      *y = static_cast<T>(reduction_ == Reduction::Mean ? total / total_weight : total);
  }

  Rule error_rule(const Call& call, size_t output) const {
    const Lines samples = Lines::along(call.shape(0), 1);
    if (output == 1) return softmax_rule(call, output, kLogSoftmax, samples);
    if (reduction_ == Reduction::None) return sample_rule(call, samples);
    const auto witness = [this, &call, samples](int64_t /*row*/, Witness& w, std::span<double> out) {
      std::vector<double> row, losses, weights;
      for (int64_t sample = 0; sample < samples.count(); ++sample) {
        const int64_t label = call.data<int64_t>(1)[sample];
        if (label == ignored_) continue;
        samples.gather(call.data<double>(0), sample, row);
        if (from_scores_) witness_softmax(w, kLogSoftmax, row);
        weights.push_back(weight_of(call, label));
        losses.push_back(round_to(call.type(), w(-round_to(call.type(), row[label]) * weights.back())));
      }
      const double total = w.sum(losses);
      out[0] = reduction_ == Reduction::Mean ? w(total / w.sum(weights)) : total;
    };
    return Rule::by_rows({}, witness).unless([this, &call, samples](int64_t /*element*/, double /*got*/) {
      const int64_t* labels = call.data<int64_t>(1);
      const bool weightless = std::all_of(labels, labels + samples.count(), [&](int64_t label) {
        return label == ignored_ || weight_of(call, label) == 0;
      });
      return weightless && reduction_ == Reduction::Mean ? Ruling::unspecified("the mean of no samples is undefined")
                                                         : Ruling::wrong();
    });
  }

 private:
  enum class Reduction : uint8_t { Mean, Sum, None };

  static double weight_of(const Call& call, int64_t label) {
    return call.has_input(2) ? call.data<double>(2)[label] : 1;
  }

  Rule sample_rule(const Call& call, const Lines& samples) const {
    if (!from_scores_) return Rule::ulps();
    // A confident sample's loss is near zero, but has the absolute error of the logarithm of a sum near one.
    return Rule::ulps(8).plus([this, &call, samples](int64_t sample) {
      const int64_t label = call.data<int64_t>(1)[sample];
      if (label == ignored_) return 0.0;
      std::vector<double> row;
      samples.gather(call.data<double>(0), sample, row);
      return std::fabs(weight_of(call, label)) * log_sum_allowance(row, call.type());
    });
  }

  bool from_scores_;
  Reduction reduction_;
  std::optional<int64_t> ignored_;
};

}  // namespace

void register_losses(Registry& ops) {
  ops.add<Loss, Floats>("NegativeLogLikelihoodLoss", {}, false);
  ops.add<Loss, Floats>("SoftmaxCrossEntropyLoss", {}, true);
}

}  // namespace lockstep
