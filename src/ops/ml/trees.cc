// TreeEnsemble, TreeEnsembleRegressor and TreeEnsembleClassifier. Votes are added in float64 in both precisions, which
// costs no more than float32 here.

#include <algorithm>
#include <cmath>
#include <mutex>

#include "ops/ml/attributes.h"
#include "ops/ml/forest.h"
#include "ops/ml/scores.h"

namespace lockstep {
namespace ml {
namespace {

// Numbered as in TreeEnsemble.
enum class Aggregate : uint8_t { Average, Sum, Min, Max };

// The input's rows, one at a time, as the plain walk takes them.
class ExactRows {
 public:
  ExactRows(const Tensor& x, int64_t used)
      : x_(is_float(x.dtype()) ? x.as<double>() : x.as<int64_t>()), row_(x.size() > 0 ? used : 0) {}

  std::vector<long double>& operator[](int64_t r) {
    const auto read = [&](const auto* x) { std::copy_n(x + r * x_.dim(-1), row_.size(), row_.begin()); };
    is_float(x_.dtype()) ? read(x_.data<double>()) : read(x_.data<int64_t>());
    return row_;
  }

 private:
  Tensor x_;
  std::vector<long double> row_;
};

// A forest with its way of turning votes into raw scores.
class Ensemble {
 public:
  Ensemble(Forest forest, int64_t targets, Aggregate aggregate, std::vector<double> base)
      : forest_(std::move(forest)), targets_(targets), aggregate_(aggregate), base_(std::move(base)) {
    if (targets < 1 || targets > INT32_MAX) fail("there cannot be {} targets", targets);
    for (const Forest::Vote& vote : forest_.votes) {
      if (vote.target < 0 || vote.target >= targets) fail("a leaf votes for target {} of {}", vote.target, targets);
    }
    if (base_.size() > 1) expect_length("base_values", base_.size(), targets);
  }

  int64_t targets() const { return targets_; }

  // Fills `scores`, which is [rows, targets].
  void score(const Tensor& x, double* scores) const {
    const Table table(x);
    if (table.features < forest_.features) {
      fail("the trees test feature {}, but the input is {}", forest_.features - 1, x.shape());
    }
    if (table.rows == 0) return;
    std::fill_n(scores, table.rows * targets_, 0.0);
    if (extreme() || !add_packed(x, table, scores)) aggregate_plainly(x, table, scores);
    if (divisor() == 1 && base_.empty()) return;
    for (int64_t r = 0; r < table.rows; ++r) {
      for (int64_t j = 0; j < targets_; ++j) scores[r * targets_ + j] = scores[r * targets_ + j] / divisor() + base(j);
    }
  }

  // The terms come from the plain walk, which shares nothing with the packed layouts.
  RawScores raw_scores(const Tensor& x, bool for_labels = false) const {
    const auto visit = std::make_shared<Visit>(Visit{*this, x});
    const auto terms = [this, visit](int64_t element, std::vector<double>& out) {
      const std::vector<double>& weights = visit->weights(element / targets_)[element % targets_];
      if (!extreme()) {
        for (const double weight : weights) out.push_back(weight / divisor());
      } else if (!weights.empty()) {
        out.push_back(aggregate_ == Aggregate::Min ? *std::min_element(weights.begin(), weights.end())
                                                   : *std::max_element(weights.begin(), weights.end()));
      }
      out.push_back(base(element % targets_));
    };
    const auto left_open = [this, visit, for_labels](int64_t row) -> const char* {
      if (base_.size() == 1 && targets_ > 1) return "one base value is given for several targets";
      if (visit->turns_on_rounding(row)) return "the type in which an integer meets a threshold is left open";
      if (extreme() && !base_.empty() && visit->lacks_votes(row))
        return "the least or greatest of no votes is left open";
      if (for_labels && base_.empty() && visit->lacks_votes(row)) {
        return "whether a class with no votes can be the top one is left open";
      }
      return nullptr;
    };
    return {.columns = targets_, .terms = terms, .left_open = left_open};
  }

 private:
  template <class X>
  struct Packing {
    std::once_flag once;
    std::optional<PackedForest<X>> forest;
  };

  // What the error rules have seen of one input. They ask about a row's targets one after another.
  struct Visit {
    const Ensemble& ensemble;
    Tensor x;
    std::optional<ExactRows> rows;
    int64_t last_row = -1;
    std::vector<std::vector<double>> by_target;

    std::vector<long double>& read(int64_t row) {
      if (!rows) rows.emplace(x, ensemble.forest_.features);
      return (*rows)[row];
    }

    const std::vector<std::vector<double>>& weights(int64_t row) {
      if (std::exchange(last_row, row) == row) return by_target;
      by_target.resize(ensemble.targets_);
      for (std::vector<double>& list : by_target) list.clear();
      ensemble.for_each_vote(read(row),
                             [&](const Forest::Vote& vote) { by_target[vote.target].push_back(vote.weight); });
      return by_target;
    }

    // Whether some target gets no vote from a row.
    bool lacks_votes(int64_t row) {
      const std::vector<std::vector<double>>& lists = weights(row);
      return std::any_of(lists.begin(), lists.end(), [](const std::vector<double>& list) { return list.empty(); });
    }

    // Whether a row of integers would reach other leaves as float32.
    bool turns_on_rounding(int64_t row) {
      if (is_float(x.dtype())) return false;
      const Forest& forest = ensemble.forest_;
      const std::vector<long double>& exact = read(row);
      std::vector<long double> rounded;
      for (const long double value : exact) rounded.push_back(static_cast<float>(value));
      return std::any_of(forest.roots.begin(), forest.roots.end(), [&](Forest::Link root) {
        return forest.leaf_for(root, exact.data()) != forest.leaf_for(root, rounded.data());
      });
    }
  };

  bool extreme() const { return aggregate_ == Aggregate::Min || aggregate_ == Aggregate::Max; }
  double divisor() const {
    return aggregate_ == Aggregate::Average && !forest_.roots.empty() ? static_cast<double>(forest_.roots.size()) : 1;
  }
  double base(int64_t target) const { return base_.empty() ? 0 : base_[base_.size() == 1 ? 0 : target]; }

  void for_each_vote(const std::vector<long double>& row, FunctionRef<void(const Forest::Vote&)> visit) const {
    for (const Forest::Link root : forest_.roots) {
      for (const Forest::Vote& vote : forest_.votes_of(forest_.leaf_for(root, row.data()))) visit(vote);
    }
  }

  // Returns false where no packed layout can serve.
  bool add_packed(const Tensor& x, const Table& table, double* sums) const {
    if (is_float(x.dtype()) && x.dtype() != DType::Float64) return add_packed(x.as<float>(), table, floats_, sums);
    if (!is_float(x.dtype())) {
      constexpr int64_t kExactInDouble = int64_t{1} << 53;
      const Tensor wide = x.as<int64_t>();
      for (const int64_t value : wide.span<int64_t>()) {
        if (value > kExactInDouble || value < -kExactInDouble) return false;
      }
    }
    return add_packed(x.as<double>(), table, doubles_, sums);
  }

  template <class X>
  bool add_packed(const Tensor& x, const Table& table, Packing<X>& packing, double* sums) const {
    std::call_once(packing.once, [&] { packing.forest = PackedForest<X>::of(forest_, targets_); });
    if (packing.forest) packing.forest->add_votes(x.data<X>(), table.rows, table.features, sums);
    return packing.forest.has_value();
  }

  // A target that gets no vote keeps its zero.
  void aggregate_plainly(const Tensor& x, const Table& table, double* scores) const {
    const ExactRows all_rows(x, forest_.features);
    const int64_t grain = grain_for(static_cast<int64_t>(forest_.roots.size()) * 32);
    parallel_for(table.rows, grain, [&](int64_t begin, int64_t end) {
      ExactRows rows = all_rows;
      std::vector<bool> voted;
      for (int64_t r = begin; r < end; ++r) {
        voted.assign(targets_, false);
        for_each_vote(rows[r], [&](const Forest::Vote& vote) {
          double& score = scores[r * targets_ + vote.target];
          if (extreme() && voted[vote.target]) {
            score = aggregate_ == Aggregate::Min ? std::min(score, vote.weight) : std::max(score, vote.weight);
          } else {
            score += vote.weight;
          }
          voted[vote.target] = true;
        });
      }
    });
  }

  Forest forest_;
  int64_t targets_;
  Aggregate aggregate_;
  std::vector<double> base_;
  // Most models only ever see one of the two types, so each is packed when it is first needed.
  mutable Packing<float> floats_;
  mutable Packing<double> doubles_;
};

template <class Enum>
Enum numbered(const Node& node, const char* attribute, Enum last) {
  const auto number = node.attr<int64_t>(attribute);
  if (number < 0 || number > static_cast<int64_t>(last)) fail("{} cannot be {}", attribute, number);
  return static_cast<Enum>(number);
}

// TreeEnsembleRegressor, and its successor TreeEnsemble.
class TreeRegressor {
 public:
  explicit TreeRegressor(const Node& node)
      : successor_(node.op_type == "TreeEnsemble"),
        transform_(successor_ ? numbered(node, "post_transform", Transform::Probit) : transform_of(node)),
        ensemble_(read(node, successor_)) {}

  void run(Call& call) const {
    const int64_t rows = Table(call.input(0)).rows;
    if (successor_ && !is_float(call.type())) fail("the operator does not take {}", call.type());
    auto* scores = call.output<double>(0, {rows, ensemble_.targets()}, successor_ ? call.type() : DType::Float32);
    ensemble_.score(call.input(0), scores);
    apply(transform_, scores, rows, ensemble_.targets());
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    return score_rule(ensemble_.raw_scores(call.input(0)), transform_, call.result(0).declared()).stepping();
  }

 private:
  static Ensemble read(const Node& node, bool successor) {
    Forest forest = successor ? read_forest_by_positions(node) : read_forest_by_ids(node, "target");
    int64_t last_target = 0;
    for (const Forest::Vote& vote : forest.votes) last_target = std::max(last_target, vote.target);
    const auto targets = node.attr<int64_t>("n_targets", checked_add(last_target, 1));
    Aggregate aggregate = Aggregate::Sum;
    if (node.has("aggregate_function")) {
      aggregate = successor ? numbered(node, "aggregate_function", Aggregate::Max)
                            : node.choice<Aggregate>("aggregate_function", {"AVERAGE", "SUM", "MIN", "MAX"});
    }
    return {std::move(forest), targets, aggregate, reals(node, "base_values")};
  }

  bool successor_;
  Transform transform_;
  Ensemble ensemble_;
};

// With two classes, the converters of scikit-learn, LightGBM and XGBoost all store one score s, that of the second
// class, as votes for class 0. The specification does not mention it, but no such model means anything otherwise. The
// first class gets 1 - s where s is a probability, as in a random forest, and -s where it is a margin.
class TreeClassifier {
 public:
  explicit TreeClassifier(const Node& node)
      : labels_(class_labels(node, "classlabels_int64s")), transform_(transform_of(node)), ensemble_(read(node)) {}

  void run(Call& call) const {
    const int64_t rows = Table(call.input(0)).rows;
    const int64_t classes = labels_.size();
    auto* scores = call.output<double>(1, {rows, classes}, DType::Float32);
    ensemble_.score(call.input(0), scores);
    if (one_score_) spread_over_two(scores, rows, total_);
    call.set(0, label_rows(labels_, rows, [&](int64_t r) -> int64_t {
               // An even split of a forest's votes stays a tie, though its weights were rounded to float32.
               if (one_score_) return static_cast<float>(scores[2 * r + 1]) > total_ / 2 ? 1 : 0;
               return top_class(scores + r * classes, classes);
             }));
    apply(transform_, scores, rows, classes);
  }

  Rule error_rule(const Call& call, size_t output) const {
    RawScores raw = ensemble_.raw_scores(call.input(0), output == 0);
    if (one_score_) raw = spread_over_two(raw, total_);
    if (unusual_ && one_score_ && output == 1) {
      return score_rule(raw, transform_).unless(one_score_is_open(raw, transform_)).stepping();
    }
    if (unusual_) {
      raw.left_open = [](int64_t) { return kOneScore; };
    }
    return output == 0 ? top_class_rule(call, labels_, raw, transform_) : score_rule(raw, transform_).stepping();
  }

 private:
  // Also settles how two classes are scored.
  Ensemble read(const Node& node) {
    Forest forest = read_forest_by_ids(node, "class");
    std::vector<double> base = reals(node, "base_values");
    const auto& votes = forest.votes;
    const auto all = [&](const auto& test) { return std::all_of(votes.begin(), votes.end(), test); };
    if (labels_.size() == 2 && !votes.empty() &&
        all([&](const auto& vote) { return vote.target == votes[0].target; })) {
      one_score_ = votes[0].target == 0 && base.size() < 2;
      const bool takes_probabilities = transform_ == Transform::None || transform_ == Transform::Probit;
      const bool none_negative = all([](const auto& vote) { return vote.weight >= 0; });
      total_ = takes_probabilities && none_negative ? 1 : 0;
      // Under LOGISTIC, votes that are never negative may be read as margins or as probabilities.
      unusual_ = !one_score_ || (transform_ == Transform::Logistic ? none_negative : transform_ != Transform::None);
    }
    return {std::move(forest), one_score_ ? 1 : labels_.size(), Aggregate::Sum, std::move(base)};
  }

  Tensor labels_;
  Transform transform_;
  bool one_score_ = false;
  double total_ = 0;      // What the two classes' scores add up to.
  bool unusual_ = false;  // One class gets all the votes, but not in the way that the converters share.
  Ensemble ensemble_;
};

}  // namespace
}  // namespace ml

void register_trees(Registry& ops) {
  ops.add<ml::TreeRegressor>({kMlDomain, "TreeEnsemble"});
  // onnx-extended has its own copies, in a domain whose name it misspells.
  for (const char* domain : {kMlDomain, "onnx_extented.ortops.optim.cpu", "onnx_extended.ortops.optim.cpu"}) {
    ops.add<ml::TreeRegressor>({domain, "TreeEnsembleRegressor"});
    ops.add<ml::TreeClassifier>({domain, "TreeEnsembleClassifier"});
  }
}

}  // namespace lockstep
