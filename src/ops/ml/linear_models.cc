// LinearClassifier and LinearRegressor. They compute in float64 in both precisions, since their time goes into reading
// the input.

#include "ops/ml/linear_models.h"

#include "ops/ml/attributes.h"
#include "simd/gemm.h"

namespace lockstep {
namespace ml {

LinearScores::LinearScores(const Node& node, const std::string& intercepts)
    : weights_(reals(node, "coefficients")), intercepts_(reals(node, intercepts)) {
  if (weights_.empty()) fail("there are no coefficients");
}

int64_t LinearScores::columns(const Tensor& x) const {
  const int64_t features = Table(x).features;
  const int64_t count = std::ssize(weights_);
  if (features == 0 || count % features != 0) fail("{} coefficients do not fit the input {}", count, x.shape());
  if (intercepts_.size() > 1 && std::ssize(intercepts_) != count / features) {
    fail("{} coefficients and {} intercepts do not fit the input {}", count, intercepts_.size(), x.shape());
  }
  return count / features;
}

void LinearScores::score(const Tensor& x, double* scores) const {
  const Table table(x);
  const int64_t n = columns(x);
  const int64_t k = table.features;
  const std::vector<double> repeated(intercepts_.size() == 1 && n > 1 ? n : 0,
                                     intercepts_.empty() ? 0 : intercepts_[0]);
  const std::vector<double>& bias = repeated.empty() ? intercepts_ : repeated;
  const Tensor values = x.dtype() == DType::Float32 ? x : x.as<double>();
  using Matrix = simd::Matrix<double>;
  const Matrix a = x.dtype() == DType::Float32 ? Matrix(values.data<float>(), k) : Matrix(values.data<double>(), k);
  simd::gemm(table.rows, n, k, a, {weights_.data(), 1, k}, scores, n,
             {.column_bias = bias.empty() ? nullptr : bias.data()});
}

RawScores LinearScores::raw_scores(const Call& call) const {
  const int64_t n = columns(call.input(0));
  const int64_t k = call.input(0).dim(-1);
  return {n, [this, &call, n, k](int64_t element, std::vector<double>& terms) {
            const double* x = call.data<double>(0) + element / n * k;
            for (int64_t i = 0; i < k; ++i) terms.push_back(x[i] * weights_[element % n * k + i]);
            if (!intercepts_.empty()) terms.push_back(intercepts_[element % n % intercepts_.size()]);
          }};
}

LinearClassifier::LinearClassifier(const Node& node, const std::string& intercepts)
    : labels_(class_labels(node, "classlabels_ints")), transform_(transform_of(node)), linear_(node, intercepts) {}

void LinearClassifier::run(Call& call) const {
  const Tensor& x = call.input(0);
  const int64_t rows = Table(x).rows;
  const int64_t classes = labels_.size();
  if (!one_score(call) && linear_.columns(x) != classes) {
    fail("the coefficients give {} scores for the input {}, but there are {} classes", linear_.columns(x), x.shape(),
         classes);
  }
  auto* scores = call.output<double>(1, {rows, classes}, DType::Float32);
  linear_.score(x, scores);
  if (one_score(call)) spread_over_two(scores, rows, 0);
  call.set(0, label_rows(labels_, rows, [&](int64_t r) { return top_class(scores + r * classes, classes); }));
  apply(transform_, scores, rows, classes);
}

Rule LinearClassifier::error_rule(const Call& call, size_t output) const {
  RawScores raw = linear_.raw_scores(call);
  if (one_score(call)) raw = spread_over_two(raw, 0);
  if (output == 0) return top_class_rule(call, labels_, raw, transform_);
  if (one_score(call)) return score_rule(raw, transform_).unless(one_score_is_open(raw, transform_));
  return score_rule(raw, transform_);
}

namespace {

class LinearRegressor {
 public:
  explicit LinearRegressor(const Node& node)
      : targets_(node.attr<int64_t>("targets")), transform_(transform_of(node)), linear_(node, "intercepts") {}

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    if (linear_.columns(x) != targets_) {
      fail("the coefficients give {} targets for the input {}, not {}", linear_.columns(x), x.shape(), targets_);
    }
    const int64_t rows = Table(x).rows;
    auto* scores = call.output<double>(0, {rows, targets_}, DType::Float32);
    linear_.score(x, scores);
    apply(transform_, scores, rows, targets_);
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    return score_rule(linear_.raw_scores(call), transform_);
  }

 private:
  int64_t targets_;
  Transform transform_;
  LinearScores linear_;
};

}  // namespace
}  // namespace ml

void register_linear_models(Registry& ops) {
  ops.add<ml::LinearClassifier>({kMlDomain, "LinearClassifier"});
  ops.add<ml::LinearRegressor>({kMlDomain, "LinearRegressor"});
}

}  // namespace lockstep
