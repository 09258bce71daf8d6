// The standard's Attention, and the preview's FlexAttention.
#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/attention/core.h"
#include "ops/reduce/exponentials.h"
#include "ops/tensor/arguments.h"

namespace lockstep {
namespace attention {
namespace {

std::optional<double> scale_of(const Node& node) {
  return node.has("scale") ? std::optional<double>(node.attr<float>("scale")) : std::nullopt;
}

DType softmax_type_of(const Node& node) {
  const DType type = node.attr<DType>("softmax_precision", DType::Undefined);
  if (type != DType::Undefined && !is_float(type)) fail("softmax_precision must be a float type, not {}", type);
  return type;
}

class Attention {
 public:
  explicit Attention(const Node& node)
      : heads_(node.attr<int64_t>("q_num_heads", 0)),
        key_heads_(node.attr<int64_t>("kv_num_heads", 0)),
        left_(node.attr<int64_t>("left_window_size", -1)),
        right_(node.attr<int64_t>("right_window_size", -1)),
        scale_(scale_of(node)),
        softcap_(node.attr<float>("softcap")),
        softmax_type_(softmax_type_of(node)),
        pads_mask_(node.version >= 24) {
    if (left_ < -1 || right_ < -1) fail("a window size must be -1 or more, but they are {} and {}", left_, right_);
    if (node.attr<bool>("is_causal")) right_ = 0;
    const auto mode = node.attr<int64_t>("qk_matmul_output_mode");
    if (mode < 0 || mode > 3) fail("qk_matmul_output_mode must be from 0 to 3, not {}", mode);
    shown_ = static_cast<Stage>(mode);
  }

  template <class T>
  Problem prepare(const Call& call) const {
    Heads key = Heads::of_either(call.input<T>(kKey), key_heads_);
    Heads value = Heads::of_either(call.input<T>(kValue), key_heads_);
    const int64_t fresh = key.tokens();
    if (call.has_input(kPastKey) || call.has_input(kPastValue)) {
      if (call.has_input(kLengths)) fail("nonpad_kv_seqlen cannot be given together with a past");
      key = key.after(call.input<T>(kPastKey));
      value = value.after(call.input<T>(kPastValue));
    }
    Problem p(Heads::of_either(call.input<T>(kQuery), heads_), std::move(key), std::move(value), scale_);
    p.packed_output = call.input(kQuery).rank() == 3;
    p.softcap = softcap_;
    p.softmax_type = softmax_type_;
    p.shown = shown_;
    p.left = left_;
    p.right = right_;
    p.place_queries(p.key.tokens() - fresh);
    if (call.has_input(kLengths)) set_lengths(call, p);
    if (call.has_input(kMask) && is_integer(call.input(kMask).declared())) {
      const auto other = std::make_shared<Problem>(p);
      add_mask(additive<T>(call.input<bool>(kMask)), *other);
      p.readings.emplace_back(other, "the specification allows a mask of integers, but gives it no meaning");
    }
    if (call.has_input(kMask)) add_mask(additive<T>(call.input(kMask)), p);
    if (call.wants(1)) p.caches[0] = p.key.dense();
    if (call.wants(2)) p.caches[1] = p.value.dense();
    return p;
  }

 private:
  enum Input : size_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kLengths };

  static void set_lengths(const Call& call, Problem& p) {
    call.expect_size(kLengths, p.query.batch());
    const int64_t* lengths = integer_input(call, kLengths).data<int64_t>();
    for (size_t b = 0; b < p.sequences.size(); ++b) {
      if (lengths[b] < 0 || lengths[b] > p.key.tokens()) {
        fail("nonpad_kv_seqlen[{}] is {}, but there are {} keys", b, lengths[b], p.key.tokens());
      }
      p.sequences[b] = {lengths[b] - p.query.tokens(), lengths[b]};
    }
  }

  template <class T>
  static Tensor additive(const Tensor& mask) {
    if (mask.dtype() != DType::Bool) return mask.as<T>();
    Tensor bias(dtype_of<T>(), mask.shape());
    std::transform(mask.data<bool>(), mask.data<bool>() + mask.size(), bias.data<T>(),
                   [](bool seen) { return seen ? 0 : -std::numeric_limits<T>::infinity(); });
    return bias;
  }

  void add_mask(const Tensor& mask, Problem& p) const {
    const int64_t keys = p.key.tokens();
    if (!pads_mask_ || mask.rank() == 0 || mask.dim(-1) >= keys) {
      Shape shape = mask.rank() == 0 ? Shape{1} : mask.shape();
      shape.back() = keys;
      return p.add_bias(broadcast_to(mask, shape));
    }
    if (mask.dim(-1) == 1) {
      const auto other = std::make_shared<Problem>(p);
      Shape shape = mask.shape();
      shape.back() = keys;
      other->add_bias(broadcast_to(mask, shape));
      p.readings.emplace_back(other, "a mask with one column may be broadcast, or padded with minus infinity");
    }
    for (Problem::Sequence& sequence : p.sequences) sequence.keys = std::min(sequence.keys, mask.dim(-1));
    p.add_bias(mask);
  }

  int64_t heads_, key_heads_;
  int64_t left_, right_;
  std::optional<double> scale_;
  double softcap_;
  DType softmax_type_;
  Stage shown_ = Stage::Scaled;
  bool pads_mask_;
};

// Its subgraphs see all the scores at once, so they cannot be taken a block at a time.
class FlexAttention {
 public:
  explicit FlexAttention(const Node& node)
      : scale_(scale_of(node)),
        softmax_type_(softmax_type_of(node)),
        changes_scores_(node.has("score_mod")),
        changes_weights_(node.has("prob_mod")) {}

  template <class T>
  void run(Call& call) const {
    const Problem p = prepare<T>(call);
    if (!changes_scores_ && !changes_weights_) return attend<T>(p, call);
    Tensor scores(dtype_of<T>(), p.score_shape());
    scores.declare(p.softmax_type);
    scaled_scores(p, scores.data<T>());
    if (changes_scores_) scores = changed(call, "score_mod", std::move(scores));
    Tensor weights = scores.like(scores.shape());
    softmax_lines(simd::SoftmaxKind::Softmax, scores.data<T>(), Lines::along(scores.shape(), -1), weights.data<T>());
    if (changes_weights_) weights = changed(call, "prob_mod", std::move(weights));
    weigh_values(p, weights.data<T>(), call.output<T>(0, p.output_shape()));
  }

  Rule error_rule(const Call& call, size_t output) const {
    if (!changes_scores_ && !changes_weights_) return attention::error_rule(call, output, prepare<double>(call));
    const auto witness = [this, &call](Witness& w, std::span<double> out) {
      const Problem p = prepare<double>(call);
      Tensor all(DType::Float64, p.score_shape());
      all.declare(p.softmax_type);
      const int64_t rows = p.query.shape.product(0, 3), keys = p.key.tokens(), depth = p.value.depth();
      const auto row = [&](int64_t i) { return all.span<double>().subspan(i * keys, keys); };
      const auto change = [&](const char* graph) {
        const Tensor after = changed(call, graph, all);
        for (int64_t i = 0; i < all.size(); ++i) {
          const double x = after.data<double>()[i];
          double& value = all.data<double>()[i];
          // A score that is replaced by a huge constant, as by a mask, does not round.
          value = x == value || x + value == x ? x : round_to(p.softmax_type, w.function(x));
        }
      };
      for (int64_t i = 0; i < rows; ++i) QueryWitness(p, i, call.type(), w).scores(Stage::Scaled, row(i));
      for (double& score : all.span<double>()) score = round_to(p.softmax_type, score);
      if (changes_scores_) change("score_mod");
      for (int64_t i = 0; i < rows; ++i) witness_softmax(w, simd::SoftmaxKind::Softmax, row(i));
      for (double& weight : all.span<double>()) weight = round_to(p.softmax_type, weight);
      if (changes_weights_) change("prob_mod");
      for (int64_t i = 0; i < rows; ++i)
        QueryWitness(p, i, call.type(), w).weigh_values(row(i), out.subspan(i * depth, depth));
    };
    return Rule::whole({call.result(0).dim(-1), 1}, witness).unless([&call](int64_t element, double got) {
      return got == 0 && std::isnan(call.result(0).data<double>()[element])
                 ? Ruling::unspecified("the softmax of a row that is masked throughout is undefined")
                 : Ruling::wrong();
    });
  }

 private:
  template <class T>
  Problem prepare(const Call& call) const {
    Problem p(Heads::of(call.input<T>(0)), Heads::of(call.input<T>(1)), Heads::of(call.input<T>(2)), scale_);
    const DType usual = call.type() == DType::Float64 ? DType::Float64 : DType::Float32;
    p.softmax_type = softmax_type_ != DType::Undefined ? softmax_type_ : usual;
    return p;
  }

  // What a subgraph makes of a tensor, stored as that was.
  static Tensor changed(const Call& call, const char* graph, Tensor tensor) {
    const Shape shape = tensor.shape();
    const DType stored = tensor.dtype();
    Value input = call.exact() ? std::move(tensor) : tensor.narrowed();
    std::vector<Value> outputs;
    call.run_graph(graph, {&input, 1}, outputs);
    if (outputs.size() != 1 || outputs[0].tensor().shape() != shape || !is_float(outputs[0].tensor().declared())) {
      fail("{} must give one tensor of floats with the shape {}", graph, shape);
    }
    return outputs[0].tensor().stored_as(stored);
  }

  std::optional<double> scale_;
  DType softmax_type_;
  bool changes_scores_;
  bool changes_weights_;
};

}  // namespace
}  // namespace attention

void register_attention(Registry& ops) {
  ops.add<attention::Operator<attention::Attention>, Floats>("Attention");
  ops.add<attention::FlexAttention, Floats>({"ai.onnx.preview", "FlexAttention"});
}

}  // namespace lockstep
