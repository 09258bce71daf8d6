// com.microsoft's GroupQueryAttention, whose cache may have room to spare and holds sequences of different lengths.
#include <algorithm>

#include "ops/attention/core.h"
#include "ops/nn/standardize.h"
#include "ops/tensor/arguments.h"

namespace lockstep {
namespace attention {
namespace {

class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(const Node& node)
      : heads_(node.attr<int64_t>("num_heads")),
        key_heads_(node.attr<int64_t>("kv_num_heads")),
        window_(node.attr<int64_t>("local_window_size", -1)),
        softcap_(node.attr<float>("softcap", 0)),
        causal_(node.attr<bool>("causal", true)),
        rotates_(node.attr<bool>("do_rotary", false)),
        interleaved_(node.attr<bool>("rotary_interleaved", false)),
        smooth_(node.attr<int64_t>("smooth_softmax", 0) == 1) {
    if (heads_ <= 0 || key_heads_ <= 0) fail("the head counts must be positive, but are {} and {}", heads_, key_heads_);
    if (const float scale = node.attr<float>("scale", 0); scale != 0) scale_ = scale;
    const float epsilon = node.attr<float>("qk_norm_epsilon", 1e-6F);
    query_norm_ = {.epsilon = node.attr<float>("q_norm_epsilon", epsilon), .centred = false};
    key_norm_ = {.epsilon = node.attr<float>("k_norm_epsilon", epsilon), .centred = false};
    if (window_ != -1 && (window_ <= 0 || !causal_)) unsupported("local_window_size {} is not supported here", window_);
    if (node.attr<bool>("sliding_window_cache", false)) unsupported("sliding_window_cache is not supported");
    for (const char* name : {"k_quant_type", "v_quant_type"}) {
      if (node.attr<std::string>(name, "NONE") != "NONE") unsupported("a quantised cache is not supported");
    }
    if (node.has_output(3) && node.attr<int64_t>("qk_output", 0) != 2)
      unsupported("output_qk is supported only after the softmax");
  }

  template <class T>
  Problem prepare(const Call& call) const {
    Heads query = part<T>(call, kQuery), key = part<T>(call, kKey), value = part<T>(call, kValue);
    if (query.tensor.size() == 0) fail("the query {} is empty", call.shape(kQuery));
    if (key.tokens() != query.tokens()) unsupported("keys of another length than the queries are not supported");
    if (key.batch() != query.batch() || value.shape != key.shape) {
      fail("the queries {}, the keys {} and the values {} do not fit each other", query.shape, key.shape, value.shape);
    }
    const auto total = integer_input(call, kTotalLength).item<int64_t>();
    const std::vector<Problem::Sequence> sequences = sequences_of(call, query, total);

    const bool normalizes = call.has_input(kQueryNorm) || call.has_input(kKeyNorm);
    if (normalizes || rotates_) {
      query = query.copy();
      key = key.copy();
    }
    if (normalizes) {
      normalize<T>(call, kQueryNorm, query_norm_, query);
      normalize<T>(call, kKeyNorm, key_norm_, key);
    }
    if (rotates_) {
      const Rotation rotation =
          Rotation::at(call, kCos, positions_of(call, query, sequences, total), interleaved_, dtype_of<T>());
      rotation.apply<T>(query);
      rotation.apply<T>(key);
    }

    const Tensor caches[] = {updated(call, kPastKey, key, sequences, total),
                             updated(call, kPastValue, value, sequences, total)};
    Problem p(query, Heads::of(caches[0]), Heads::of(caches[1]), scale_);
    p.key.shape[2] = p.value.shape[2] = total;
    std::copy_n(caches, 2, p.caches);
    p.caches_round = normalizes || rotates_;
    p.caches_have_room = p.packed_output = true;
    p.sequences = sequences;
    p.softcap = softcap_;
    p.shown = Stage::Weights;
    p.left = window_ > 0 ? window_ - 1 : -1;  // The window counts the query's own token.
    p.right = causal_ ? 0 : -1;
    if (call.has_input(kBias)) p.add_bias(call.input<T>(kBias));
    if (call.has_input(kSinks)) {
      call.expect_size(kSinks, heads_);
      p.sinks = call.input<T>(kSinks);
    } else if (smooth_) {
      p.sinks = Tensor::zeros(dtype_of<T>(), {heads_});
    }
    p.open = [sequences](int64_t b, int64_t token) {
      return sequences[b].start + token < sequences[b].keys ? nullptr : "the output for a padding token is not defined";
    };
    return p;
  }

 private:
  enum Input : size_t {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kLastPositions,
    kTotalLength,
    kCos,
    kPositions = 9,
    kBias,
    kSinks,
    kQueryNorm = 14,
    kKeyNorm,
    kQueryLengths,
  };

  // Without keys and values of their own, all three are packed in the query.
  template <class T>
  Heads part(const Call& call, Input index) const {
    const int64_t heads = index == kQuery ? heads_ : key_heads_;
    if (call.has_input(kKey) || call.has_input(kValue)) return Heads::split(call.input<T>(index), heads);
    const Tensor& packed = call.input<T>(kQuery);
    const int64_t depth = Heads::split(packed, checked_add(heads_, checked_mul(2, key_heads_))).depth();
    const int64_t before = index == kQuery ? 0 : index == kKey ? heads_ : heads_ + key_heads_;
    return Heads::split(packed, heads, before * depth, heads * depth);
  }

  static std::vector<Problem::Sequence> sequences_of(const Call& call, const Heads& query, int64_t total) {
    call.expect_size(kLastPositions, query.batch());
    const int64_t* last = integer_input(call, kLastPositions).data<int64_t>();
    const int64_t* given = call.optional_data<int64_t>(kQueryLengths, query.batch());
    std::vector<Problem::Sequence> sequences;
    for (int64_t b = 0; b < query.batch(); ++b) {
      if (last[b] < 0 || last[b] >= total)
        fail("seqlens_k[{}] is {}, but total_sequence_length is {}", b, last[b], total);
      const int64_t keys = last[b] + 1, most = std::min(query.tokens(), keys),
                    fresh = given != nullptr ? given[b] : most;
      if (fresh < 0 || fresh > most) fail("query_seqlens[{}] must be from 0 to {}, not {}", b, most, fresh);
      sequences.push_back({keys - fresh, keys});
    }
    return sequences;
  }

  static std::vector<int64_t> positions_of(const Call& call, const Heads& query,
                                           const std::vector<Problem::Sequence>& sequences, int64_t total) {
    const int64_t tokens = query.tokens();
    const int64_t* given = call.has_input(kPositions) ? integer_input(call, kPositions).data<int64_t>() : nullptr;
    if (given != nullptr) call.expect_shape(kPositions, {query.batch(), tokens});
    // In a first prompt the tokens count on from the first position that is given.
    const bool first_prompt = tokens == total && !call.has_input(kQueryLengths);
    std::vector<int64_t> positions;
    for (const auto [start, keys] : sequences) {
      for (int64_t token = 0; token < tokens; ++token) {
        int64_t position = start + token;
        if (given != nullptr) position = first_prompt ? checked_add(given[0], token) : given[positions.size()];
        positions.push_back(start + token < keys ? position : 0);
      }
    }
    return positions;
  }

  template <class T>
  static void normalize(const Call& call, Input weights, const Formula& formula, Heads& x) {
    call.expect_size(weights, x.depth());
    const T* scale = call.data<T>(weights);
    T* data = x.tensor.data<T>();
    x.for_each([&](int64_t, int64_t, int64_t, int64_t offset) {
      formula.apply<T>(data + offset, x.depth(), scale, nullptr, data + offset);
    });
  }

  // Each sequence's old tokens, then its new ones, then zeros.
  static Tensor updated(const Call& call, Input input, const Heads& fresh,
                        const std::vector<Problem::Sequence>& sequences, int64_t total) {
    const int64_t held = call.has_input(input) ? call.input(input).dim(2) : 0;
    Shape shape = fresh.shape;
    shape[2] = std::max(held, total);
    Heads cache = Heads::of(Tensor::zeros(fresh.tensor.dtype(), shape).declared_as(call.type()));
    Heads past;
    if (call.has_input(input)) {
      if (!is_float(call.input(input).declared())) unsupported("a quantised cache is not supported");
      shape[2] = held;
      call.expect_shape(input, shape);
      past = Heads::of(call.input(input, fresh.tensor.dtype()));
    }
    for (int64_t b = 0; b < fresh.batch(); ++b) {
      const auto [start, keys] = sequences[b];
      if (start > held) fail("sequence {} has {} earlier tokens, but the past holds {}", b, start, held);
      const auto append = [&](const Heads& from, int64_t first, int64_t count) {
        copy_strided(from.tensor, {from.layout.strides, from.offset(b, 0, 0)}, cache.tensor,
                     {cache.layout.strides, cache.offset(b, 0, first)}, {1, from.heads(), count, from.depth()});
      };
      if (start > 0) append(past, 0, start);
      append(fresh, start, keys - start);
    }
    return cache.tensor;
  }

  int64_t heads_, key_heads_;
  int64_t window_;
  std::optional<double> scale_;
  double softcap_;
  Formula query_norm_, key_norm_;
  bool causal_, rotates_, interleaved_, smooth_;
};

}  // namespace
}  // namespace attention

void register_group_query_attention(Registry& ops) {
  ops.add<attention::Operator<attention::GroupQueryAttention>, Floats>({kMicrosoftDomain, "GroupQueryAttention"});
}

}  // namespace lockstep
