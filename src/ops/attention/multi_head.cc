// com.microsoft's Attention, QAttention and MultiHeadAttention. The first two project their own queries, keys and
// values.
#include <algorithm>

#include "ops/attention/core.h"
#include "ops/quant/quantization.h"
#include "ops/tensor/arguments.h"
#include "simd/gemm.h"
#include "simd/normalize.h"

namespace lockstep {
namespace attention {
namespace {

// The attributes and the masks that all have.
class Common {
 public:
  explicit Common(const Node& node)
      : heads(node.attr<int64_t>("num_heads")),
        causal_(node.attr<bool>("unidirectional", false)),
        filter_(node.attr<float>("mask_filter_value", -10000)) {
    if (heads <= 0) fail("num_heads must be positive, not {}", heads);
    if (const float scale = node.attr<float>("scale", 0); scale != 0) scale_ = scale;
  }

  // The keys and the values begin with `past` tokens of earlier calls.
  template <class T>
  Problem problem(const Call& call, size_t mask_input, size_t bias_input, Heads query, Heads key, Heads value,
                  int64_t past) const {
    Problem p(std::move(query), std::move(key), std::move(value), scale_);
    p.packed_output = true;
    p.right = causal_ ? 0 : -1;
    p.place_queries(past);
    if (call.has_input(bias_input)) {
      if (call.input(bias_input).dim(-1) != p.key.tokens())
        fail("attention_bias {} does not fit {} keys", call.shape(bias_input), p.key.tokens());
      p.add_bias(call.input<T>(bias_input));
    }
    if (call.has_input(mask_input) && !p.sequences.empty()) add_mask<T>(integer_input(call, mask_input), p);
    if (causal_ && p.key.tokens() - past != p.query.tokens()) {
      for (const int64_t start : {int64_t{0}, p.key.tokens() - p.query.tokens()}) {
        const auto other = std::make_shared<Problem>(p);
        other->place_queries(start);
        p.readings.emplace_back(other,
                                "the documentation does not say how a causal mask aligns sequences of two lengths");
      }
    }
    return p;
  }

  int64_t heads;

 private:
  // As ones and zeros, with the shape [batch, 1, 1 or queries, keys].
  static Tensor flags_of(const Tensor& mask, const Problem& p) {
    const int64_t batch = p.query.batch(), queries = p.query.tokens(), keys = p.key.tokens();
    if (mask.shape() == Shape{batch, keys}) return mask.reshaped({batch, 1, 1, keys});
    if (mask.shape() == Shape{batch, queries, keys}) return mask.reshaped({batch, 1, queries, keys});
    if (mask.shape() != Shape{batch} && mask.shape() != Shape{2 * batch} && mask.shape() != Shape{3 * batch + 2}) {
      unsupported("a mask of the shape {} is not supported for the scores {}", mask.shape(), p.score_shape());
    }
    // Each sequence's end, perhaps followed by each one's start. The longest form has, after the ends, where
    // the sequences would begin if they were packed, which says nothing new.
    const int64_t* bounds = mask.data<int64_t>();
    Tensor flags(DType::Int64, {batch, 1, 1, keys});
    for (int64_t b = 0; b < batch; ++b) {
      const int64_t start = mask.size() == 2 * batch ? bounds[batch + b] : 0;
      for (int64_t j = 0; j < keys; ++j) flags.data<int64_t>()[b * keys + j] = j >= start && j < bounds[b] ? 1 : 0;
    }
    return flags;
  }

  template <class T>
  void add_mask(const Tensor& mask, Problem& p) const {
    const Tensor flags = flags_of(mask, p);
    Tensor bias(dtype_of<T>(), flags.shape());
    std::transform(flags.data<int64_t>(), flags.data<int64_t>() + flags.size(), bias.data<T>(),
                   [this](int64_t flag) { return flag > 0 ? 0 : filter_; });
    p.add_bias(bias);
    p.open = [flags, past = p.sequences[0].start, causal = causal_](int64_t b, int64_t query) -> const char* {
      const int64_t rows = flags.dim(2), keys = flags.dim(3);
      const int64_t* row = flags.data<int64_t>() + (b * rows + query % rows) * keys;
      const int64_t count = causal ? std::min(keys, past + query + 1) : keys;
      if (std::any_of(row, row + count, [](int64_t flag) { return flag > 0; })) return nullptr;
      return "the documentation does not say what a query gives whose keys are all masked";
    };
  }

  bool causal_;
  float filter_;
  std::optional<double> scale_;
};

class ProjectingAttention {
 public:
  explicit ProjectingAttention(const Node& node)
      : common_(node), widths_(node.attr<Dims>("qkv_hidden_sizes", {})), quantized_(node.op_type == "QAttention") {
    for (const char* flag : {"do_rotary", "past_present_share_buffer"}) {
      if (node.attr<bool>(flag, false)) unsupported("{} is not supported", flag);
    }
    if (!widths_.empty() && (widths_.size() != 3 || *std::min_element(widths_.begin(), widths_.end()) <= 0)) {
      fail("qkv_hidden_sizes must be three positive sizes, not {}", widths_);
    }
  }

  template <class T>
  Problem prepare(const Call& call) const {
    const Tensor all = project<T>(call);
    const size_t past_input = quantized_ ? kQuantizedPast : kPast;
    const Dims widths = widths_.empty() ? Dims(3, all.dim(2) / 3) : widths_;
    if (checked_add(checked_add(widths[0], widths[1]), widths[2]) != all.dim(2)) {
      fail("the weights {} do not hold the hidden sizes {}", call.shape(kWeights), widths);
    }
    Heads key = Heads::split(all, common_.heads, widths[0], widths[1]);
    Heads value = Heads::split(all, common_.heads, widths[0] + widths[1], widths[2]);
    if (call.has_input(past_input)) {
      const Tensor& past = call.input<T>(past_input);
      if (past.rank() != 5 || past.dim(0) != 2)
        fail("past must hold keys and values, but has the shape {}", past.shape());
      key = key.after(past.view(0, past.shape().slice(1)));
      value = value.after(past.view(past.size() / 2, past.shape().slice(1)));
    }
    Problem p =
        common_.problem<T>(call, quantized_ ? kQuantizedMask : kMask, quantized_ ? call.input_count() : kScoreBias,
                           Heads::split(all, common_.heads, 0, widths[0]), key, value, key.tokens() - all.dim(1));
    if (call.wants(1)) {
      Shape shape = key.shape;
      shape.insert(0, 1);
      if (value.shape != key.shape) fail("present needs keys and values of one size, but they are {}", widths);
      const Tensor halves[] = {key.dense().reshaped(shape), value.dense().reshaped(shape)};
      p.caches[0] = concatenated(
          2, [&](size_t i) -> const Tensor& { return halves[i]; }, 0);
      p.caches_round = true;
    }
    return p;
  }

 private:
  enum Input : size_t {
    kInput,
    kWeights,
    kBias,
    kMask,
    kPast,
    kScoreBias,
    // QAttention's, after the first three.
    kInputScale = 3,
    kWeightScale,
    kQuantizedMask,
    kInputZero,
    kWeightZero,
    kQuantizedPast,
  };

  static Tensor float_input(const Call& call, DType dtype) {
    const Tensor& x = byte_input(call, kInput);
    return dequantized(x, scalar_input(call, kInputScale), scalar_zero_point(call, kInputZero, x.dtype()), dtype);
  }

  static Tensor float_weights(const Call& call, DType dtype) {
    const Tensor& w = byte_input(call, kWeights);
    const auto by_column = [&](const Tensor& t) { return broadcast_to(t.reshaped({t.size()}), {w.dim(1)}); };
    return dequantized(w, by_column(call.input(kWeightScale)), by_column(zero_point(call, kWeightZero, w.dtype())),
                       dtype);
  }

  template <class T>
  Tensor project(const Call& call) const {
    call.expect_rank(kInput, 3);
    const Shape& shape = call.shape(kInput);
    const int64_t depth = shape[2], width = call.input(kWeights).dim(-1);
    call.expect_shape(kWeights, {depth, width});
    if (depth == 0 || width == 0) fail("the weights {} are empty", call.shape(kWeights));
    const auto pack = [&] {
      if (quantized_) {
        const Tensor floats = float_weights(call, dtype_of<T>());
        return simd::PackedMatrix<T>(depth, width, {floats.data<T>(), width});
      }
      const bool narrow = call.input(kWeights).dtype() != DType::Float64;  // These stay float, also when exact.
      return simd::PackedMatrix<T>(
          depth, width,
          narrow ? simd::Matrix<T>(call.data<float>(kWeights), width) : simd::Matrix<T>(call.data<T>(kWeights), width));
    };
    const bool constant =
        !quantized_ || (call.caches(kWeightScale) && (call.caches(kWeightZero) || !call.has_input(kWeightZero)));
    const auto weights = constant ? call.cached<simd::PackedMatrix<T>>(kWeights, pack)
                                  : std::make_shared<const simd::PackedMatrix<T>>(pack());
    const Tensor x = quantized_ ? float_input(call, dtype_of<T>()) : call.input<T>(kInput);
    Tensor all(dtype_of<T>(), {shape[0], shape[1], width});
    all.declare(call.type());
    simd::gemm(shape.product(0, 2), {x.data<T>(), depth}, *weights, all.data<T>(), width,
               {.column_bias = call.optional_data<T>(kBias, width)});
    return all;
  }

  Common common_;
  Dims widths_;
  bool quantized_;
};

// Its input is of bytes, so its own type is that of the bias.
struct QuantizedAttention : Operator<ProjectingAttention> {
  using Operator::Operator;
  static DType dispatch_type(const Call& call) { return call.input(2).declared(); }
};

class MultiHeadAttention {
 public:
  explicit MultiHeadAttention(const Node& node) : common_(node) {
    if (node.has_input(8) || node.has_input(9)) unsupported("a cache that past and present share is not supported");
  }

  template <class T>
  Problem prepare(const Call& call) const {
    Heads parts[] = {part<T>(call, kQuery), part<T>(call, kKey), part<T>(call, kValue)};
    if (call.has_input(kBias)) add_biases<T>(call, parts);
    const int64_t fresh = parts[kKey].tokens();
    if (call.has_input(kPastKey) || call.has_input(kPastValue)) {
      parts[kKey] = parts[kKey].after(call.input<T>(kPastKey));
      parts[kValue] = parts[kValue].after(call.input<T>(kPastValue));
    }
    Problem p = common_.problem<T>(call, kMask, kScoreBias, parts[kQuery], parts[kKey], parts[kValue],
                                   parts[kKey].tokens() - fresh);
    if (call.wants(1)) p.caches[0] = p.key.dense();
    if (call.wants(2)) p.caches[1] = p.value.dense();
    p.caches_round = call.has_input(kBias);
    p.shown = Stage::Biased;
    return p;
  }

 private:
  enum Input : size_t { kQuery, kKey, kValue, kBias, kMask, kScoreBias, kPastKey, kPastValue };

  // An input of rank 5, [batch, tokens, heads, parts, depth], holds the parts that follow it too.
  template <class T>
  Heads part(const Call& call, size_t index) const {
    for (size_t input = kQuery; input <= std::min<size_t>(index, kKey); ++input) {
      const Tensor& packed = call.input<T>(input);
      if (packed.rank() != 5) continue;
      const Shape& shape = packed.shape();
      call.expect_shape(input, {shape[0], shape[1], common_.heads, static_cast<int64_t>(3 - input), shape[4]});
      const Dims strides = strides_of(shape);
      return {packed,
              {shape[0], shape[2], shape[1], shape[4]},
              {{strides[0], strides[2], strides[1], 1}, static_cast<int64_t>(index - input) * shape[4]}};
    }
    return index == kQuery ? Heads::split(call.input<T>(index), common_.heads)
                           : Heads::of_either(call.input<T>(index), common_.heads);
  }

  template <class T>
  static void add_biases(const Call& call, Heads (&parts)[3]) {
    int64_t size = 0;
    for (const Heads& x : parts) size = checked_add(size, checked_mul(x.heads(), x.depth()));
    const T* bias = call.optional_data<T>(kBias, size);
    for (const size_t index : {kQuery, kKey, kValue}) {
      Heads& x = parts[index];
      const T* own = bias;
      bias += x.heads() * x.depth();
      if (std::all_of(own, bias, [](T value) { return value == 0; })) continue;
      // Keys and values that are split into heads come from a cache, and had their bias before they went there.
      if (call.has_input(index) && call.input(index).rank() == 4) continue;
      x = x.copy();
      T* data = x.tensor.data<T>();
      x.for_each([&](int64_t /*b*/, int64_t head, int64_t /*token*/, int64_t offset) {
        simd::add_scaled(own + head * x.depth(), x.depth(), T{1}, data + offset, data + offset);
      });
    }
  }

  Common common_;
};

}  // namespace
}  // namespace attention

void register_multi_head_attention(Registry& ops) {
  ops.add<attention::Operator<attention::ProjectingAttention>, Floats>({kMicrosoftDomain, "Attention"});
  ops.add<attention::QuantizedAttention, Floats>({kMicrosoftDomain, "QAttention"});
  ops.add<attention::Operator<attention::MultiHeadAttention>, Floats>({kMicrosoftDomain, "MultiHeadAttention"});
}

}  // namespace lockstep
