// com.microsoft's CDist, with which scikit-learn's nearest neighbours and Gaussian processes may be exported.
#include <cmath>

#include "ops/nn/products.h"

namespace lockstep {
namespace {

class CDist {
 public:
  explicit CDist(const Node& node) {
    const auto metric = node.attr<std::string>("metric", "sqeuclidean");
    takes_root_ = metric == "euclidean";
    if (!takes_root_ && metric != "sqeuclidean") unsupported("the metric '{}' is not supported", metric);
  }

  template <class T>
  void run(Call& call) const {
    expect_own_type(call, {1});
    call.expect_rank(0, 2);
    const int64_t rows = call.shape(0)[0], depth = call.shape(0)[1], columns = call.input(1).dim(0);
    call.expect_shape(1, {columns, depth});
    const T *a = call.data<T>(0), *b = call.data<T>(1);
    T* y = call.output<T>(0, {rows, columns});
    parallel_for(rows * columns, grain_for(depth), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const T *from = a + i / columns * depth, *to = b + i % columns * depth;
        T sum = 0;
        for (int64_t p = 0; p < depth; ++p) sum += (from[p] - to[p]) * (from[p] - to[p]);
        y[i] = takes_root_ ? std::sqrt(sum) : sum;
      }
    });
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const auto terms = [&call](int64_t i, std::vector<double>& out) {
      for_each_pair(call, i, [&](double a, double b) { out.push_back((a - b) * (a - b)); });
    };
    const auto distance = [&call](int64_t i) { return call.result(0).data<double>()[i]; };
    // Each of the three sums rounds at its own size, by about the root of its length in u, and the two additions do.
    const auto cancelled = [this, &call, distance](int64_t i) {
      double size = 0;
      for_each_pair(call, i, [&](double a, double b) { size += std::pow(std::fabs(a) + std::fabs(b), 2); });
      const double lost = (4 + std::sqrt(call.shape(0)[1])) * unit_roundoff(call.type()) * size, d = distance(i);
      if (!takes_root_) return lost;
      return std::max(std::sqrt(d * d + lost) - d, d - std::sqrt(std::max(d * d - lost, 0.0)));
    };
    Rule rule = Rule::sum(terms).or_approximated({"a distance taken as |a|² - 2 a·b + |b|², which cancels", cancelled});
    if (!takes_root_) return rule;
    return std::move(rule).then([](double sum) { return std::sqrt(sum); },
                                [distance](int64_t i) { return distance(i) > 0 ? 0.5 / distance(i) : 1; });
  }

 private:
  // The coordinates of the two points behind an element of the output.
  static void for_each_pair(const Call& call, int64_t i, FunctionRef<void(double, double)> visit) {
    const int64_t columns = call.shape(1)[0], depth = call.shape(1)[1];
    const Elements a(call, 0), b(call, 1);
    for (int64_t p = 0; p < depth; ++p) visit(a[i / columns * depth + p], b[i % columns * depth + p]);
  }

  bool takes_root_;
};

}  // namespace

void register_distances(Registry& ops) { ops.add<CDist, Floats>({kMicrosoftDomain, "CDist"}); }

}  // namespace lockstep
