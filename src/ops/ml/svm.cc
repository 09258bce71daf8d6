// SVMClassifier and SVMRegressor. The specification names their attributes and little more; they are those of a LIBSVM
// model, with rho negated.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/ml/attributes.h"
#include "ops/ml/linear_models.h"
#include "simd/gemm.h"

namespace lockstep {
namespace ml {
namespace {

constexpr double kUnit = 0x1p-24;  // The outputs are always float32.

double squared_distance(const double* a, const double* b, int64_t count) {
  double sums[4] = {};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    for (int lane = 0; lane < 4; ++lane) sums[lane] += (a[i + lane] - b[i + lane]) * (a[i + lane] - b[i + lane]);
  }
  for (; i < count; ++i) sums[0] += (a[i] - b[i]) * (a[i] - b[i]);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// Decision functions: each is an offset plus weighted kernel values between a row and some of the support vectors.
class Machine {
 public:
  // The support vectors from `begin` up to `end`, weighted by one row of the coefficients.
  struct Run {
    int64_t begin = 0;
    int64_t end = 0;
    int64_t row = 0;
  };
  struct Decision {
    Run runs[2];
  };

  Machine(const Node& node, int64_t vectors, int64_t coefficient_rows, std::vector<Decision> decisions)
      : kind_(node.choice<Kind>("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"})),
        vectors_(vectors),
        support_(reals(node, "support_vectors")),
        coefficients_(reals(node, "coefficients")),
        offsets_(reals(node, "rho")),
        decisions_(std::move(decisions)) {
    if (vectors < 1 || support_.empty() || std::ssize(support_) % vectors != 0) {
      fail("support_vectors has {} values, which do not make {} vectors", support_.size(), vectors);
    }
    features_ = std::ssize(support_) / vectors;
    expect_length("coefficients", coefficients_.size(), checked_mul(vectors, coefficient_rows));
    expect_length("rho", offsets_.size(), decisions_.size());
    if (const std::vector<double> given = reals(node, "kernel_params"); !given.empty()) {
      expect_length("kernel_params", given.size(), 3);
      gamma_ = given[0];
      shift_ = given[1];
      degree_ = given[2];
    }
  }

  int64_t decisions() const { return std::ssize(decisions_); }

  // Fills `out`, which is [rows, decisions].
  void decide(const Call& call, double* out) const {
    const Table table(call.input(0));
    if (table.features != features_) {
      fail("the support vectors have {} features, but the input is {}", features_, call.shape(0));
    }
    const auto* x = call.data<double>(0);
    constexpr int64_t kBlock = 32;
    parallel_for(table.rows, kBlock, [&](int64_t begin, int64_t end) {
      std::vector<double> kernel(std::min(kBlock, end - begin) * vectors_);
      for (; begin < end; begin += kBlock) {
        const int64_t count = std::min(kBlock, end - begin);
        evaluate(x + begin * features_, count, kernel.data());
        for (int64_t r = 0; r < count; ++r) {
          for (int64_t d = 0; d < decisions(); ++d) {
            double sum = 0;
            for_each_term(d, [&](int64_t v, double weight) { sum += weight * kernel[r * vectors_ + v]; });
            out[(begin + r) * decisions() + d] = sum + offsets_[d];
          }
        }
      }
    });
  }

  RawScores raw_scores(const Call& call) const {
    const auto last = std::make_shared<KernelRow>();
    const auto terms = [this, &call, last](int64_t element, std::vector<double>& out) {
      measure(call, element / decisions(), *last);
      for_each_term(element % decisions(), [&](int64_t v, double weight) { out.push_back(weight * last->values[v]); });
      out.push_back(offsets_[element % decisions()]);
    };
    // The kernel values' errors are mostly independent, and add as squares. A part may be common to them all.
    const auto slack = [this, &call, last](int64_t element) {
      measure(call, element / decisions(), *last);
      double squares = 0;
      double common = 0;
      for_each_term(element % decisions(), [&](int64_t v, double weight) {
        squares += std::pow(weight * last->errors[v], 2);
        common += weight * last->errors[v];
      });
      return std::sqrt(squares) + std::fabs(common);
    };
    return {decisions(), terms, slack};
  }

 private:
  enum class Kind : uint8_t { Linear, Polynomial, Radial, Sigmoid };

  // One row's kernel values, and how far float32 may move each.
  struct KernelRow {
    int64_t row = -1;
    std::vector<double> values, errors;
  };

  template <class Visit>
  void for_each_term(int64_t decision, const Visit& visit) const {
    for (const Run& run : decisions_[decision].runs) {
      for (int64_t v = run.begin; v < run.end; ++v) visit(v, coefficients_[run.row * vectors_ + v]);
    }
  }

  // `inner` is a squared distance for the radial kernel, and otherwise a dot product.
  double kernel_of(double inner) const {
    if (kind_ == Kind::Linear) return inner;
    if (kind_ == Kind::Radial) return std::exp(-gamma_ * inner);
    const double base = gamma_ * inner + shift_;
    if (kind_ == Kind::Sigmoid) return std::tanh(base);
    return degree_ == 3 ? base * base * base : degree_ == 2 ? base * base : std::pow(base, degree_);
  }

  void evaluate(const double* x, int64_t rows, double* kernel) const {
    if (kind_ == Kind::Radial) {
      for (int64_t r = 0; r < rows; ++r) {
        for (int64_t v = 0; v < vectors_; ++v) {
          kernel[r * vectors_ + v] = squared_distance(x + r * features_, &support_[v * features_], features_);
        }
      }
    } else {
      simd::gemm(rows, vectors_, features_, {x, features_}, {support_.data(), 1, features_}, kernel, vectors_);
    }
    for (int64_t i = 0; i < rows * vectors_; ++i) kernel[i] = kernel_of(kernel[i]);
  }

  void measure(const Call& call, int64_t row, KernelRow& out) const {
    if (std::exchange(out.row, row) == row) return;
    out.values.clear();
    out.errors.clear();
    const double* x = call.data<double>(0) + row * features_;
    std::vector<double> terms(features_);
    for (const double* s = support_.data(); s != support_.data() + support_.size(); s += features_) {
      double norms = 0;
      for (int64_t i = 0; i < features_; ++i) {
        terms[i] = kind_ == Kind::Radial ? (x[i] - s[i]) * (x[i] - s[i]) : x[i] * s[i];
        norms += x[i] * x[i] + s[i] * s[i];
      }
      const double inner = std::accumulate(terms.begin(), terms.end(), 0.0);
      // A distance may honestly be found as |x|^2 + |s|^2 - 2 x.s, which rounds at the size of the norms. Adding coef0
      // rounds at its size.
      double moved = sum_bound(terms, kUnit);
      if (kind_ == Kind::Radial) moved += 2 * kUnit * norms;
      if (kind_ != Kind::Radial && kind_ != Kind::Linear && gamma_ != 0) moved += kUnit * std::fabs(shift_ / gamma_);
      const double value = kernel_of(inner);
      // Then comes the function's own error, which for tanh is absolute.
      const double own = 4 * kUnit * (kind_ == Kind::Sigmoid ? 1 : std::fabs(value));
      out.values.push_back(value);
      out.errors.push_back(std::fabs(kernel_of(inner - moved) - value) + own);
    }
  }

  Kind kind_;
  int64_t vectors_;
  int64_t features_ = 0;
  double gamma_ = 0, shift_ = 0, degree_ = 0;
  std::vector<double> support_, coefficients_, offsets_;
  std::vector<Decision> decisions_;
};

class SvmRegressor {
 public:
  explicit SvmRegressor(const Node& node) : one_class_(node.attr<bool>("one_class")), transform_(transform_of(node)) {
    if (const auto vectors = node.attr<int64_t>("n_supports"); vectors != 0) {
      machine_.emplace(node, vectors, 1, std::vector{Machine::Decision{{{0, vectors}}}});
    } else {
      linear_.emplace(node, "rho");
    }
  }

  void run(Call& call) const {
    const int64_t rows = Table(call.input(0)).rows;
    if (linear_ && linear_->columns(call.input(0)) != 1) fail("the coefficients do not fit {}", call.shape(0));
    auto* scores = call.output<double>(0, {rows, 1}, DType::Float32);
    machine_ ? machine_->decide(call, scores) : linear_->score(call.input(0), scores);
    if (!one_class_) return apply(transform_, scores, rows, 1);
    for (int64_t r = 0; r < rows; ++r) scores[r] = scores[r] > 0 ? 1 : -1;
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const RawScores raw = machine_ ? machine_->raw_scores(call) : linear_->raw_scores(call);
    if (!one_class_) return score_rule(raw, transform_);
    return Rule::equal().stepping().unless([raw](int64_t row, double got) {
      const bool on_edge = !(std::fabs(raw.value(row)) > raw.bound(row, kUnit));
      return on_edge && std::fabs(got) == 1 ? Ruling::ok() : Ruling::wrong();
    });
  }

 private:
  bool one_class_;
  Transform transform_;
  std::optional<Machine> machine_;
  std::optional<LinearScores> linear_;
};

// Class probabilities from those of each pair, by the second method of Wu, Lin and Weng (2004): coordinate descent on
// p' Q p, with the sum of p held at 1.
class Coupling {
 public:
  // `first_wins` has each pair's probability of its first class.
  Coupling(std::span<const double> first_wins, int64_t classes)
      : k_(classes), q_(k_ * k_), p_(k_, 1 / static_cast<double>(k_)) {
    for (int64_t i = 0, pair = 0; i < k_; ++i) {
      for (int64_t j = i + 1; j < k_; ++j) {
        const double r = first_wins[pair++];
        q_[i * k_ + i] += (1 - r) * (1 - r);
        q_[j * k_ + j] += r * r;
        q_[i * k_ + j] = q_[j * k_ + i] = -r * (1 - r);
      }
    }
  }

  const std::vector<double>& probabilities() const { return p_; }
  int64_t most_sweeps() const { return std::max<int64_t>(100, k_); }

  // Stops where LIBSVM does, and so scikit-learn: well short of full precision.
  void solve() {
    for (int64_t i = 0; i < most_sweeps() && residual() >= 0.005 / static_cast<double>(k_); ++i) sweep();
  }

  void sweep() {
    double objective = this->objective();
    for (int64_t t = 0; t < k_; ++t) {
      const double slope = gradient(t);
      const double step = (objective - slope) / q_[t * k_ + t];
      objective = (objective + step * (step * q_[t * k_ + t] + 2 * slope)) / ((1 + step) * (1 + step));
      p_[t] += step;
      for (double& p : p_) p /= 1 + step;
    }
  }

 private:
  double gradient(int64_t t) const { return std::inner_product(p_.begin(), p_.end(), q_.begin() + t * k_, 0.0); }
  double objective() const {
    double sum = 0;
    for (int64_t t = 0; t < k_; ++t) sum += p_[t] * gradient(t);
    return sum;
  }
  double residual() const {
    const double level = objective();
    double most = 0;
    for (int64_t t = 0; t < k_; ++t) most = std::max(most, std::fabs(gradient(t) - level));
    return most;
  }

  int64_t k_;
  std::vector<double> q_, p_;
};

// One decision per pair of classes, which is positive for the first. The label goes by their votes. The scores are the
// probabilities if there are any, and otherwise the decisions d; for two classes, scikit-learn's converter expects
// (-d, d).
class SvmClassifier {
 public:
  explicit SvmClassifier(const Node& node)
      : labels_(class_labels(node, "classlabels_ints")),
        classes_(labels_.size()),
        transform_(transform_of(node)),
        machine_(read(node, classes_)),
        slopes_(reals(node, "prob_a")),
        shifts_(reals(node, "prob_b")) {
    if (!slopes_.empty()) expect_length("prob_a", slopes_.size(), machine_.decisions());
    expect_length("prob_b", shifts_.size(), slopes_.size());
  }

  void run(Call& call) const {
    const int64_t rows = Table(call.input(0)).rows;
    const int64_t pairs = machine_.decisions();
    const int64_t columns = slopes_.empty() && pairs > 1 ? pairs : classes_;
    auto* scores = call.output<double>(1, {rows, columns}, DType::Float32);
    Tensor apart(DType::Float64, {slopes_.empty() ? 0 : rows, pairs});
    double* decisions = slopes_.empty() ? scores : apart.data<double>();
    machine_.decide(call, decisions);
    call.set(0, label_rows(labels_, rows, [&](int64_t r) {
               return top_class(
                   votes([&](int64_t pair, int64_t, int64_t) { return decisions[r * pairs + pair] > 0; }).data(),
                   classes_);
             }));
    if (!slopes_.empty()) {
      parallel_for(rows, grain_for(pairs * 64), [&](int64_t begin, int64_t end) {
        for (int64_t r = begin; r < end; ++r) {
          Coupling coupling = couple([&](int64_t pair) { return decisions[r * pairs + pair]; });
          coupling.solve();
          std::copy_n(coupling.probabilities().begin(), classes_, scores + r * classes_);
        }
      });
    } else if (pairs == 1) {
      spread_over_two(scores, rows, 0);
    }
    apply(transform_, scores, rows, columns);
  }

  Rule error_rule(const Call& call, size_t output) const {
    RawScores raw = machine_.raw_scores(call);
    if (output == 0)
      return label_rule(call, labels_, [this, raw](int64_t row, int64_t c) { return on_label(raw, row, c); });
    if (!slopes_.empty()) return probability_rule(raw);
    if (classes_ > 2) return score_rule(raw, transform_);
    raw = spread_over_two(raw, 0);
    if (transform_ != Transform::None) return score_rule(raw, transform_).unless(one_score_is_open(raw, transform_));
    return score_rule(raw, transform_).unless([raw](int64_t element, double got) {
      const bool swapped = std::fabs(got + raw.value(element)) <= raw.bound(element, kUnit);
      return swapped ? Ruling::unspecified(kOneScore) : Ruling::wrong();
    });
  }

 private:
  static Machine read(const Node& node, int64_t classes) {
    const auto counts = integers(node, "vectors_per_class");
    expect_length("vectors_per_class", counts.size(), classes);
    if (classes < 2) fail("there must be at least two classes");
    expect_length("rho", reals(node, "rho").size(), classes * (classes - 1) / 2);
    std::vector<int64_t> starts{0};
    for (const int64_t count : counts) {
      if (count < 0) fail("vectors_per_class holds {}", count);
      starts.push_back(checked_add(starts.back(), count));
    }
    // A vector has one coefficient against each class but its own.
    std::vector<Machine::Decision> pairs;
    for (int64_t i = 0; i < classes; ++i) {
      for (int64_t j = i + 1; j < classes; ++j) {
        pairs.push_back({{{starts[i], starts[i + 1], j - 1}, {starts[j], starts[j + 1], i}}});
      }
    }
    return {node, starts.back(), classes - 1, std::move(pairs)};
  }

  std::vector<double> votes(FunctionRef<bool(int64_t pair, int64_t first, int64_t second)> first_wins) const {
    std::vector<double> counts(classes_);
    for (int64_t i = 0, pair = 0; i < classes_; ++i) {
      for (int64_t j = i + 1; j < classes_; ++j) ++counts[first_wins(pair++, i, j) ? i : j];
    }
    return counts;
  }

  Coupling couple(FunctionRef<double(int64_t pair)> decision) const {
    constexpr double kLeast = 1e-7;  // LIBSVM's, which keeps Q's diagonal above zero.
    std::vector<double> first_wins;
    for (int64_t pair = 0; pair < machine_.decisions(); ++pair) {
      first_wins.push_back(std::clamp(logistic(-(slopes_[pair] * decision(pair) + shifts_[pair])), kLeast, 1 - kLeast));
    }
    return {first_wins, classes_};
  }
  Coupling couple(const RawScores& raw, int64_t row) const {
    return couple([&](int64_t pair) { return raw.value(row * raw.columns + pair); });
  }

  Ruling on_label(const RawScores& raw, int64_t row, int64_t chosen) const {
    // Each decision within rounding of zero goes the chosen class's way, or counts for neither of two other classes.
    std::vector<double> doubtful(classes_);
    std::vector<double> counts = votes([&](int64_t pair, int64_t first, int64_t second) {
      const double value = raw.value(row * raw.columns + pair);
      if (std::fabs(value) > raw.bound(row * raw.columns + pair, kUnit)) return value > 0;
      if (first != chosen && second != chosen) ++doubtful[second];
      return first == chosen;
    });
    for (int64_t c = 0; c < classes_; ++c) counts[c] -= doubtful[c];
    if (counts[chosen] == counts[top_class(counts.data(), classes_)]) return Ruling::ok();
    if (slopes_.empty()) return Ruling::wrong();
    Coupling coupling = couple(raw, row);
    coupling.solve();
    return top_class(coupling.probabilities().data(), classes_) == chosen
               ? Ruling::unspecified("whether the label goes by votes or by probabilities is left open")
               : Ruling::wrong();
  }

  Rule probability_rule(const RawScores& raw) const {
    const auto terms = [this, raw](int64_t element, std::vector<double>& out) {
      Coupling coupling = couple(raw, element / classes_);
      coupling.solve();
      out.push_back(coupling.probabilities()[element % classes_]);
    };
    // A sigmoid's slope is at most 1/4, and a class's probability moves about as much as a pair's. A sweep rescales
    // every probability once per class, and each time may move it by a few u.
    const auto slack = [this, raw](int64_t element) {
      double moved = 8 * kUnit * static_cast<double>(classes_);
      for (int64_t pair = 0; pair < raw.columns; ++pair) {
        moved += std::fabs(slopes_[pair]) / 4 * raw.bound(element / classes_ * raw.columns + pair, kUnit);
      }
      return moved;
    };
    return score_rule({classes_, terms, slack}, transform_).unless([this, raw, slack](int64_t element, double got) {
      Coupling coupling = couple(raw, element / classes_);
      const double allowed = slack(element);
      Coupling settled = coupling;
      for (int64_t i = 0; i < coupling.most_sweeps(); ++i) settled.sweep();
      // The usual rule stops at a residual of 0.005 over the number of classes, which leaves a probability about 0.01
      // from its limit. A search that ends five times further out has not been carried through.
      constexpr double kFurthest = 0.05;
      const double limit = settled.probabilities()[element % classes_];
      for (int64_t i = 0; i <= coupling.most_sweeps(); ++i, coupling.sweep()) {
        std::vector<double> scores = coupling.probabilities();
        if (std::fabs(scores[element % classes_] - limit) > kFurthest) continue;
        apply(transform_, scores.data(), 1, classes_);
        if (std::fabs(scores[element % classes_] - got) <= allowed) {
          return Ruling::unspecified("when the search for the probabilities stops is left open");
        }
      }
      return Ruling::wrong();
    });
  }

  Tensor labels_;
  int64_t classes_;
  Transform transform_;
  Machine machine_;
  std::vector<double> slopes_, shifts_;  // Of Platt's sigmoids.
};

}  // namespace
}  // namespace ml

void register_svm(Registry& ops) {
  ops.add<ml::SvmRegressor>({kMlDomain, "SVMRegressor"});
  ops.add_factory({kMlDomain, "SVMClassifier"}, {}, [](const Node& node) -> std::unique_ptr<Kernel> {
    if (!ml::integers(node, "vectors_per_class").empty()) {
      return std::make_unique<detail::KernelOf<ml::SvmClassifier, Untyped>>(node);
    }
    // The specification gives rho no meaning here. ONNX Runtime and onnx.reference add its first value to every class.
    Node linear = node;
    if (const auto rho = node.attr<std::vector<float>>("rho", {}); rho.size() > 1)
      linear.set({"rho", std::vector{rho[0]}});
    return std::make_unique<detail::KernelOf<ml::LinearClassifier, Untyped>>(linear, std::string("rho"));
  });
}

}  // namespace lockstep
