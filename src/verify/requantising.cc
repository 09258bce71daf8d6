#include "verify/requantising.h"

#include "verify/compare.h"

namespace lockstep {
namespace {

constexpr double kLevels = 127;  // On either side of zero, in eight bits.
// The rounding errors of a product's terms are independent, so their sum stays within this many σ.
constexpr double kSigmas = 6;

bool is_one_of(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::find(ops.begin(), ops.end(), node.op_type) != ops.end();
}

bool picks_elements(const Node& node) {
  return is_one_of(node, {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split"}) ||
         is_one_of(node, {"Concat", "Gather", "Pad", "Tile", "Expand", "DepthToSpace", "SpaceToDepth"}) ||
         is_one_of(node, {"MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin"});
}

// These move no result further than their inputs have moved in sum.
bool passes_errors_on(const Node& node) {
  return is_one_of(node, {"DequantizeLinear", "Add", "Sub", "Neg", "Abs", "Relu", "Clip", "Max", "Min", "Where"}) ||
         is_one_of(node, {"AveragePool", "GlobalAveragePool", "Dropout", "Cast"}) || picks_elements(node);
}

// How far requantising may move each tensor. For a quantised one that is in the units of the numbers that it stands
// for.
class Slack {
 public:
  explicit Slack(const Case& given) : given_(given), slicer_(given.model), values_(trace(given)) {
    for (const size_t index : slicer_.all()) {
      const Node& node = slicer_.node(index);
      const double slack = after(node);
      for (const std::string& name : node.outputs) slack_[name] = slack;
    }
    for (size_t index = slicer_.size(); index-- > 0;) {
      const Node& node = slicer_.node(index);
      if (!node.has_input(0) || !node.has_output(0) || node.op_type == "DequantizeLinear") continue;
      const double step = node.op_type == "QuantizeLinear" && node.has_input(1) ? largest(node.inputs[1])
                          : passes_errors_on(node)                              ? step_ahead_[node.outputs[0]]
                                                                                : 0;
      step_ahead_[node.inputs[0]] = std::max(step_ahead_[node.inputs[0]], step);
    }
  }

  bool covers(const std::string& name, const Value& got, const Value& right) const {
    const bool computed = producer(name) != nullptr && step_ahead_.contains(name);
    double bound = of(name) + (computed ? step_ahead_.at(name) : 0);
    if (!(bound > 0) || !right.is_tensor() || mismatch_in_form(got, right)) return false;
    const Comparison values(got.tensor(), right.tensor());
    if (is_integer(values.type())) {
      double step = 0;
      for (const Node* source : quantizers_behind(slicer_, name)) {
        if (source->op_type != "QuantizeLinear") return false;
        step = std::max(step, largest(source->inputs[1]));
      }
      if (step == 0) return false;
      bound /= step;
    }
    for (int64_t i = 0; i < values.size(); ++i) {
      // Two neighbours on a grid are each rounded to their type, and so may be a little more than a step apart.
      const double rounding = 4 * unit_roundoff(values.type()) * (std::fabs(values.right(i)) + bound);
      if (!(std::fabs(values.got(i) - values.right(i)) <= bound + rounding)) return false;
    }
    return true;
  }

  bool has_quantised_an_operand() const { return operand_; }

 private:
  double of(const std::string& name) const { return slack_.contains(name) ? slack_.at(name) : 0; }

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

  double after(const Node& node) {
    double before = 0;
    for (const std::string& name : node.inputs) before += of(name);
    if (node.op_type == "QuantizeLinear" && node.has_input(1)) return before + largest(node.inputs[1]);
    if (passes_errors_on(node)) return before;
    if (!is_one_of(node, {"MatMul", "Gemm", "Conv", "ConvTranspose"}) || !node.has_input(1)) return 0;
    if (!decoder(node, 0) && !decoder(node, 1)) return 0;
    double slack = 0;
    double bias_step = 1;
    for (const size_t i : {0, 1}) {
      const Node* source = decoder(node, i);
      const bool in_bytes = source != nullptr && size_of(tensor(source->inputs[0]).declared()) == 1;
      const double byte_step = largest(node.inputs[i]) / kLevels;
      bias_step *= source != nullptr ? largest(source->inputs[1]) : byte_step;
      if (in_bytes) continue;
      operand_ = true;
      slack += kSigmas * byte_step / std::sqrt(12.0) * largest_gain(node, i);
    }
    // A float bias is put on the grid of the integer sums.
    const double beta = node.op_type == "Gemm" ? std::fabs(node.attr<float>("beta", 1)) : 1;
    return slack + (node.has_input(2) && !decoder(node, 2) ? beta * bias_step : 0);
  }

  // The DequantizeLinear that gives an input of the node, if there is one.
  const Node* decoder(const Node& node, size_t input) const {
    const Node* source = producer(node.inputs[input]);
    return source != nullptr && source->op_type == "DequantizeLinear" && source->has_input(1) ? source : nullptr;
  }

  // The most by which the product enlarges independent errors in one operand: the root of a sum of the other's squares.
  double largest_gain(Node product, size_t operand) const {
    Tensor ones = Tensor::zeros(DType::Float64, tensor(product.inputs[operand]).shape());
    for (double& x : ones.span<double>()) x = 1;
    Tensor squares = tensor(product.inputs[1 - operand]).cast(DType::Float64).clone();
    for (double& x : squares.span<double>()) x *= x;
    const double alpha = product.op_type == "Gemm" ? std::fabs(product.attr<float>("alpha", 1)) : 1;
    product.inputs = {"ones", "squares"};
    if (operand == 1) std::swap(product.inputs[0], product.inputs[1]);
    product.outputs = {"sums"};
    const Feeds sums = trace({{.graph = {.nodes = {std::move(product)},
                                         .inputs = {{"ones", Type::of(ones)}, {"squares", Type::of(squares)}},
                                         .outputs = {{"sums"}}},
                               .opsets = given_.model.opsets},
                              {{"ones", ones}, {"squares", squares}}});
    return sums.contains("sums") ? std::sqrt(alpha * largest_magnitude(sums.at("sums").tensor())) : 0;
  }

  const Case& given_;
  Slicer slicer_;
  Feeds values_;
  std::map<std::string, double> slack_;
  std::map<std::string, double> step_ahead_;  // Of a quantiser that reads the tensor, and may be moved before it.
  bool operand_ = false;
};

}  // namespace

std::vector<const Node*> quantizers_behind(const Slicer& slicer, const std::string& name) {
  std::vector<const Node*> found;
  std::set<size_t> seen;
  for (std::vector<std::string> open{name}; !open.empty();) {
    const std::string value = std::move(open.back());
    open.pop_back();
    const auto index = slicer.producer(value);
    if (!index) return {};
    const Node& node = slicer.node(*index);
    if (node.op_type == "MaxPool" && value != node.outputs[0]) return {};  // Its indices.
    if (!seen.insert(*index).second) continue;
    if (is_quantizer(node)) {
      found.push_back(&node);
    } else if (picks_elements(node) && node.has_input(0)) {
      open.insert(open.end(), node.inputs.begin(),
                  node.op_type == "Concat" ? node.inputs.end() : node.inputs.begin() + 1);
    } else {
      return {};
    }
  }
  return found;
}

std::optional<std::string> explained_by_requantising(Referee& referee, const std::vector<Value>& got) {
  const Case& given = referee.oracle().given();
  const std::vector<Node>& nodes = given.model.graph.nodes;
  const auto is_quantising = [](const Node& node) { return is_one_of(node, {"QuantizeLinear", "DequantizeLinear"}); };
  if (std::none_of(nodes.begin(), nodes.end(), is_quantising)) return std::nullopt;
  const Slack slack(given);
  std::vector<bool> covered;
  for (size_t k = 0; k < got.size(); ++k)
    covered.push_back(slack.covers(given.model.graph.outputs[k].name, got[k], referee.oracle().outputs()[k]));
  if (std::count(covered.begin(), covered.end(), true) == 0 ||
      referee.judge(got, covered).gravest.verdict > Verdict::Imprecise) {
    return std::nullopt;
  }
  return slack.has_quantised_an_operand() ? "a rewrite that quantises a product's other operand to bytes"
                                          : "a rewrite of quantised nodes, within one step";
}

}  // namespace lockstep
