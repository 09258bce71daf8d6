// Rewrites of quantised nodes that lose accuracy by design.
#include "verify/cause_tests.h"
#include "verify/quantised_groups.h"
#include "verify/trace.h"

namespace lockstep {
namespace {

constexpr double kLevels = 127;  // On either side of zero, in eight bits.
// The rounding errors of a product's terms are independent, so their sum stays within this many σ.
constexpr double kSigmas = 6;
// A grid that is merged or dropped moves a value by half of the steps in play. To go much further it must cross a
// further edge, which few do. A truncation sends half of them across, and a wrong zero point all.
constexpr double kNearTheBound = 0.75;
constexpr int64_t kRareOneIn = 4;
// A device holds a scale in as few bits as float16 has. On a grid of bytes that is an eighth of a step at most.
constexpr double kScaleRoundoff = 0x1p-11;
// A fixed-point multiplier has 15 bits, which is two steps of a 16-bit grid for each of two operands.
constexpr double kFixedPointSteps = 4;

// How far requantising may move each tensor. For a quantised one that is in the units of the numbers that it stands
// for.
class Slack {
 public:
  // `for_npu` adds the losses of a device's narrow multipliers.
  Slack(const Case& given, bool for_npu)
      : given_(given), slicer_(given.model), values_(given.feeds), for_npu_(for_npu) {
    const auto keep = [&](Visit& visit) {
      for (size_t i = 0; visit.parent() == nullptr && i < visit.outputs().size(); ++i) {
        if (visit.outputs()[i] == nullptr) continue;
        values_[visit.node().outputs[i]] = visit.outputs()[i]->narrowed();
        roles_[visit.node().outputs[i]] = visit.has_bodies() ? Role::Computes : visit.kernel().role(i);
      }
    };
    Oracle oracle(given, {.assumptions = {.requantises = true}, .watch = keep});
    for (const uint64_t run : {0, 1}) {
      if (auto outputs = oracle.noisy_run(Oracle::Pass::Shifted, run)) shifted_.push_back(std::move(*outputs));
    }
    for (const Node& node : given.model.graph.nodes) {
      if (node.has_output(0)) slack_[node.outputs[0]] = after(node);
    }
    for (size_t index = slicer_.size(); index-- > 0;) {
      const Node& node = slicer_.node(index);
      if (!node.has_input(0) || !node.has_output(0) || role(node) == Role::Dequantizes) continue;
      const double step = sets_grid(node)          ? largest(node.inputs[1])
                          : passes_errors_on(node) ? step_ahead_[node.outputs[0]]
                                                   : 0;
      step_ahead_[node.inputs[0]] = std::max(step_ahead_[node.inputs[0]], step);
    }
  }

  bool covers(size_t output, const Value& got, const Value& right) const {
    const std::string& name = given_.model.graph.outputs[output].name;
    const Amount slack = of(name);
    const double ahead = producer(name) != nullptr && step_ahead_.contains(name) ? step_ahead_.at(name) : 0;
    if (!(slack.size + ahead > 0) || !right.is_tensor() || mismatch_in_form(got, right)) return false;
    const Comparison values(got.tensor(), right.tensor());
    if (is_integer(values.type()) && slack.step == 0) return false;
    const double bound = (slack.size + ahead) / (is_integer(values.type()) ? slack.step : 1);
    // What no quantiser reaches, such as a padded cell, has no slack.
    std::vector<Comparison> reach;
    for (const std::vector<Value>& run : shifted_) {
      if (slack.step > 0 && ahead == 0 && !mismatch_in_form(run[output], right))
        reach.emplace_back(run[output].tensor(), right.tensor());
    }
    int64_t far = 0;
    std::set<std::pair<double, double>> moves;  // Equal values move alike, and so count once.
    for (int64_t i = 0; i < values.size(); ++i) {
      if (values.error(i) == 0) continue;
      // Two neighbours on a grid are each rounded to their type, and so may be a little more than a step apart.
      const double rounding = 4 * unit_roundoff(values.type()) * (std::fabs(values.right(i)) + bound);
      const double error = std::fabs(values.got(i) - values.right(i));
      const bool reached = reach.empty() || std::any_of(reach.begin(), reach.end(), [&](const Comparison& run) {
                             return std::fabs(run.got(i) - run.right(i)) > rounding;
                           });
      const double of_scale = std::min(kScaleRoundoff * std::fabs(values.right(i)), bound / 8);
      if (!(error <= (reached ? bound + (is_float(values.type()) ? of_scale : 0) : 0) + rounding)) return false;
      far += error > kNearTheBound * bound ? 1 : 0;
      if (error > bound / 4) moves.emplace(values.right(i), values.got(i));
    }
    const auto up =
        std::count_if(moves.begin(), moves.end(), [](const auto& move) { return move.second > move.first; });
    const auto count = static_cast<double>(moves.size());
    const bool one_way = std::fabs(2 * static_cast<double>(up) - count) > count / 2 + 2 * std::sqrt(count);
    return far <= 1 + values.size() / kRareOneIn && !(one_way && std::ssize(moves) > values.size() / kRareOneIn / 4);
  }

  // Whether the mean error of an output that it covers is a small part of its own slack, or may be by chance.
  bool is_unbiased(size_t output, const Value& got, const Value& right) const {
    const Amount slack = of(given_.model.graph.outputs[output].name);
    const Comparison values(got.tensor(), right.tensor());
    double sum = 0;
    double squares = 0;
    for (int64_t i = 0; i < values.size(); ++i) {
      const double error = values.error(i) == 0 ? 0 : values.got(i) - values.right(i);
      sum += error;
      squares += error * error;
    }
    const double bound = slack.size / (is_integer(values.type()) ? slack.step : 1);
    return bound > 0 && std::fabs(sum) <= bound / 4 * static_cast<double>(values.size()) + 3 * std::sqrt(squares);
  }

  bool has_a_fine_grid() const { return fine_grid_; }
  bool has_quantised_an_operand() const { return operand_; }

 private:
  struct Amount {
    double size = 0;
    double grid = 0;  // The step of a dequantiser whose results these are, if they have only been moved since.
    double step = 0;  // Of the quantiser whose results these are, if they have only been moved or decoded since.
  };
  Amount of(const std::string& name) const { return slack_.contains(name) ? slack_.at(name) : Amount{}; }
  Role role(const Node& node) const {
    return roles_.contains(node.outputs[0]) ? roles_.at(node.outputs[0]) : Role::Computes;
  }
  bool passes_errors_on(const Node& node) const {
    const Role own = role(node);
    return own == Role::Moves || own == Role::PassesErrors || own == Role::Converts || own == Role::Dequantizes;
  }
  // A quantiser of floats, whose scale is its second input.
  bool sets_grid(const Node& node) const {
    return role(node) == Role::Quantizes && node.has_input(1) && is_float(tensor(node.inputs[0]).declared());
  }

  const Node* producer(const std::string& name) const {
    const auto index = slicer_.producer(name);
    return index ? &slicer_.node(*index) : nullptr;
  }

  Tensor tensor(const std::string& name) const {
    if (const auto found = values_.find(name); found != values_.end() && found->second.is_tensor())
      return found->second.tensor();
    const Tensor* weight = slicer_.initializer(name);
    return weight != nullptr ? *weight : Tensor::scalar(0.0);
  }

  double largest(const std::string& name) const { return largest_magnitude(tensor(name)); }

  Amount after(const Node& node) {
    Amount before;
    bool has_bound = false;
    for (const std::string& name : node.inputs) {
      const Amount input = of(name);
      before = {before.size + input.size, std::max(before.grid, input.grid), std::max(before.step, input.step)};
      has_bound |= slicer_.is_constant(name) && tensor(name).size() == 1;
    }
    if (sets_grid(node)) {
      const bool is_fine = for_npu_ && size_of(tensor(node.outputs[0]).declared()) == 2;
      fine_grid_ |= is_fine;
      const double step = largest(node.inputs[1]);
      return {.size = before.size + (is_fine ? 1 + kFixedPointSteps : 1) * step, .step = step};
    }
    if (role(node) == Role::Dequantizes && node.has_input(1)) before.grid = largest(node.inputs[1]);
    if (role(node) == Role::Moves || role(node) == Role::Dequantizes) return before;
    // A Clip that is moved before the dequantiser has its bounds put on that grid.
    if (passes_errors_on(node)) return {before.size + (has_bound ? before.grid : 0)};
    if (role(node) != Role::Multiplies || !node.has_input(1) || (!decoder(node, 0) && !decoder(node, 1))) return {};
    double slack = 0;
    double bias_step = 1;
    for (const size_t i : {0, 1}) {
      const Node* source = decoder(node, i);
      const bool in_bytes = source != nullptr && size_of(tensor(source->inputs[0]).declared()) == 1;
      const double byte_step = largest(node.inputs[i]) / kLevels;
      bias_step *= source != nullptr ? largest(source->inputs[1]) : byte_step;
      if (in_bytes && !(for_npu_ && is_lopsided_weight(*source))) continue;
      operand_ = true;
      slack += kSigmas * byte_step / std::sqrt(12.0) * largest_gain(node, i);
    }
    // A float bias is put on the grid of the integer sums.
    const double beta = std::fabs(node.attr<float>("beta", 1));
    return {slack + (node.has_input(2) && !decoder(node, 2) ? beta * bias_step : 0)};
  }

  // Multipliers take signed bytes. Weights that reach further than those from their zero point need a coarser grid.
  bool is_lopsided_weight(const Node& dequantiser) const {
    return slicer_.is_constant(dequantiser.outputs[0]) &&
           largest(dequantiser.outputs[0]) > (kLevels + 1.5) * largest(dequantiser.inputs[1]);
  }

  // The DequantizeLinear that gives an input of the node, if there is one.
  const Node* decoder(const Node& node, size_t input) const {
    const Node* source = producer(node.inputs[input]);
    return source != nullptr && role(*source) == Role::Dequantizes && source->has_input(1) ? source : nullptr;
  }

  // The most by which the product enlarges independent errors in one operand: the root of a sum of the other's squares.
  double largest_gain(Node product, size_t operand) const {
    Tensor ones = Tensor::zeros(DType::Float64, tensor(product.inputs[operand]).shape());
    for (double& x : ones.span<double>()) x = 1;
    Tensor squares = tensor(product.inputs[1 - operand]).cast(DType::Float64).clone();
    for (double& x : squares.span<double>()) x *= x;
    const double alpha = std::fabs(product.attr<float>("alpha", 1));
    product.inputs = {"ones", "squares"};
    if (operand == 1) std::swap(product.inputs[0], product.inputs[1]);
    product.outputs = {"sums"};
    const Feeds sums = trace({Model{.graph = Graph{.nodes = {std::move(product)},
                                                   .inputs = {{"ones", Type::of(ones)}, {"squares", Type::of(squares)}},
                                                   .outputs = {{"sums"}}},
                                    .opsets = given_.model.opsets},
                              {{"ones", ones}, {"squares", squares}}});
    return sums.contains("sums") ? std::sqrt(alpha * largest_magnitude(sums.at("sums").tensor())) : 0;
  }

  const Case& given_;
  Slicer slicer_;
  Feeds values_;
  bool for_npu_;
  std::map<std::string, Role> roles_;
  std::vector<std::vector<Value>> shifted_;
  std::map<std::string, Amount> slack_;
  std::map<std::string, double> step_ahead_;  // Of a quantiser that reads the tensor, and may be moved before it.
  bool operand_ = false;
  bool fine_grid_ = false;
};

}  // namespace

Explanations in_stretch::changed_grids(const SuspectStretch& s) {
  const Oracle& oracle = s.referee.oracle();
  if (!oracle.has_grids()) return {};
  const Slack slack(oracle.given(), false);
  std::optional<Slack> wider;
  Explanations found;
  for (size_t k = 0; k < s.got.size(); ++k) {
    if (!s.is_wrong(k)) continue;
    if (!slack.covers(k, s.got[k], oracle.outputs()[k])) {
      if (!wider) wider.emplace(oracle.given(), true);
      // The wider bound would have room for a truncation or a wrong zero point, which move the mean.
      if (wider->covers(k, s.got[k], oracle.outputs()[k]) && slack.is_unbiased(k, s.got[k], oracle.outputs()[k]))
        found.push_back({k, wider->has_a_fine_grid() ? "fixed-point arithmetic on a 16-bit grid"
                                                     : "weights that were quantised anew, to signed bytes"});
      continue;
    }
    found.push_back({k, slack.has_quantised_an_operand() ? "a rewrite that quantises a product's other operand to bytes"
                                                         : "a rewrite of quantised nodes, within one step"});
  }
  return found;
}

Explanations in_stretch::skipped_grids(const SuspectStretch& s) {
  const Oracle& oracle = s.referee.oracle();
  const std::optional<Case> witness = oracle.has_quantizers() ? without_rounding(oracle.given()) : std::nullopt;
  if (!witness) return {};
  Referee referee(*witness);
  if (!referee.oracle().refusals().empty()) return {};
  const Outcome outcome = referee.judge(s.got);
  Explanations found;
  for (size_t k = 0; k < s.got.size(); ++k) {
    if (s.is_wrong(k) && outcome.judgements[k].verdict == Verdict::Ok) found.push_back({k, kSkippedGrid});
  }
  return found;
}

}  // namespace lockstep
