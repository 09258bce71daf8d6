// com.microsoft's GroupQueryAttention and SparseAttention, whose caches may have room to spare and hold sequences of
// different lengths.
#include <algorithm>

#include "ops/attention/core.h"
#include "ops/nn/standardize.h"
#include "ops/tensor/arguments.h"

namespace lockstep {
namespace attention {
namespace {

using Sequences = std::vector<Problem::Sequence>;

// The inputs that both begin with.
enum Input : size_t { kQuery, kKey, kValue, kPastKey, kPastValue };

// Copies `count` tokens of one sequence.
void copy_tokens(int64_t b, const Heads& from, int64_t first, Heads& to, int64_t place, int64_t count) {
  if (count == 0) return;
  copy_strided(from.tensor, {from.layout.strides, from.offset(b, 0, first)}, to.tensor,
               {to.layout.strides, to.offset(b, 0, place)}, {1, from.heads(), count, from.depth()});
}

Heads zeros_like(const Heads& x, int64_t tokens) {
  const Tensor zeros = Tensor::zeros(x.tensor.dtype(), {x.batch(), x.heads(), tokens, x.depth()});
  return Heads::of(zeros.declared_as(x.tensor.declared()));
}

// Nothing, if the input is omitted.
Heads past_of(const Call& call, Input input, const Heads& fresh) {
  if (!call.has_input(input)) return zeros_like(fresh, 0);
  if (!is_float(call.input(input).declared())) unsupported("a quantised cache is not supported");
  call.expect_shape(input, {fresh.batch(), fresh.heads(), call.input(input).dim(2), fresh.depth()});
  return Heads::of(call.input(input, fresh.tensor.dtype()));
}

// Each sequence's old tokens, then its new ones, then zeros up to `length`. Where there are no new tokens, the queries
// are those of tokens that another layer has put in the cache.
Heads appended(const Heads& past, const Heads& fresh, const Sequences& sequences, int64_t length) {
  const bool is_full = std::ranges::all_of(sequences, [&](const auto& sequence) { return sequence.keys == length; });
  Heads cache = is_full ? Heads::of(fresh.tensor.like({fresh.batch(), fresh.heads(), length, fresh.depth()}))
                        : zeros_like(fresh, length);
  for (int64_t b = 0; b < fresh.batch(); ++b) {
    const auto [start, keys] = sequences[b];
    const int64_t old = fresh.tokens() > 0 ? start : keys;
    if (old > past.tokens()) fail("sequence {} has {} earlier tokens, but the past holds {}", b, old, past.tokens());
    copy_tokens(b, past, 0, cache, 0, old);
    copy_tokens(b, fresh, 0, cache, old, keys - old);
  }
  return cache;
}

// The attributes and the steps that both have.
class Grouped {
 protected:
  explicit Grouped(const Node& node)
      : heads_(node.attr<int64_t>("num_heads")),
        key_heads_(node.attr<int64_t>("kv_num_heads")),
        rotates_(node.attr<bool>("do_rotary", false)),
        interleaved_(node.attr<bool>("rotary_interleaved", false)) {
    if (heads_ <= 0 || key_heads_ <= 0) fail("the head counts must be positive, but are {} and {}", heads_, key_heads_);
    if (const float scale = node.attr<float>("scale", 0); scale != 0) scale_ = scale;
  }

  struct Parts {
    Heads query, key, value;
  };

  // With `changes`, the queries and the keys may be written to.
  template <class T>
  Parts parts_of(const Call& call, bool changes) const {
    const Heads query = part<T>(call, kQuery), key = part<T>(call, kKey), value = part<T>(call, kValue);
    if (query.tensor.size() == 0) fail("the query {} is empty", call.shape(kQuery));
    if (key.tokens() != query.tokens() && key.tokens() != 0) {
      unsupported("keys of another length than the queries are not supported");
    }
    if (key.batch() != query.batch() || value.shape != key.shape) {
      fail("the queries {}, the keys {} and the values {} do not fit each other", query.shape, key.shape, value.shape);
    }
    return {changes ? query.copy() : query, changes ? key.copy() : key, value};
  }

  // `given` has a position for each token, or is null.
  template <class T>
  void rotate(const Call& call, size_t cos_input, const Sequences& sequences, const int64_t* given, Parts& x) const {
    std::vector<int64_t> positions;
    for (const auto [start, keys] : sequences) {
      for (int64_t token = 0; token < x.query.tokens(); ++token) {
        const int64_t position = given != nullptr ? given[positions.size()] : start + token;
        positions.push_back(start + token < keys ? position : 0);
      }
    }
    const Rotation rotation = Rotation::at(call, cos_input, positions, interleaved_, dtype_of<T>());
    rotation.apply<T>(x.query);
    rotation.apply<T>(x.key);
  }

  // The scores cover the first `total` tokens of the caches.
  Problem problem(const Heads& query, const Heads& keys, const Heads& values, const Sequences& sequences,
                  int64_t total) const {
    Problem p(query, keys, values, scale_);
    p.key.shape[2] = p.value.shape[2] = total;
    p.caches[0] = keys.tensor;
    p.caches[1] = values.tensor;
    p.caches_round = rotates_;
    for (const Problem::Sequence& sequence : sequences) p.cached_tokens.push_back(sequence.keys);
    p.packed_output = true;
    p.sequences = sequences;
    p.right = 0;
    p.open = [sequences](int64_t b, int64_t token) {
      return sequences[b].start + token < sequences[b].keys ? nullptr : "the output for a padding token is not defined";
    };
    return p;
  }

  int64_t heads_, key_heads_;
  bool rotates_;

 private:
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

  bool interleaved_;
  std::optional<double> scale_;
};

class GroupQueryAttention : Grouped {
 public:
  explicit GroupQueryAttention(const Node& node)
      : Grouped(node),
        window_(node.attr<int64_t>("local_window_size", -1)),
        softcap_(node.attr<float>("softcap", 0)),
        causal_(node.attr<bool>("causal", true)),
        smooth_(node.attr<int64_t>("smooth_softmax", 0) == 1),
        slides_(node.attr<bool>("sliding_window_cache", false)) {
    const float epsilon = node.attr<float>("qk_norm_epsilon", 1e-6F);
    query_norm_ = {.epsilon = node.attr<float>("q_norm_epsilon", epsilon), .centred = false};
    key_norm_ = {.epsilon = node.attr<float>("k_norm_epsilon", epsilon), .centred = false};
    if (window_ != -1 && (window_ <= 0 || !causal_)) unsupported("local_window_size {} is not supported here", window_);
    if (slides_ && window_ <= 0) fail("sliding_window_cache needs a local_window_size");
    for (const char* name : {"k_quant_type", "v_quant_type"}) {
      if (node.attr<std::string>(name, "NONE") != "NONE") unsupported("a quantised cache is not supported");
    }
    if (!node.has_output(3)) return;
    const auto stage = node.attr<int64_t>("qk_output", 0);
    if (stage != 1 && stage != 2) fail("output_qk needs a qk_output of 1 or 2, not {}", stage);
    if (slides_) unsupported("output_qk is not supported with sliding_window_cache");
    shown_ = stage == 1 ? Stage::Biased : Stage::Weights;
  }

  template <class T>
  Problem prepare(const Call& call) const {
    const bool normalizes = call.has_input(kQueryNorm) || call.has_input(kKeyNorm);
    Parts x = parts_of<T>(call, normalizes || rotates_);
    const auto total = integer_input(call, kTotalLength).item<int64_t>();
    const Sequences sequences = sequences_of(call, x.query, total);
    if (normalizes) {
      normalize<T>(call, kQueryNorm, query_norm_, x.query);
      normalize<T>(call, kKeyNorm, key_norm_, x.key);
    }
    if (rotates_) {
      const std::vector<int64_t> given = given_positions(call, x.query, total);
      rotate<T>(call, kCos, sequences, given.empty() ? nullptr : given.data(), x);
    }

    const Tensor bias = call.has_input(kBias) ? call.input<T>(kBias) : Tensor();
    Problem p = slides_ ? in_window(call, x, sequences, bias) : in_full(call, x, sequences, bias, total);
    p.caches_round |= normalizes;
    p.softcap = softcap_;
    p.shown = shown_;
    p.shows_hidden_as_zero = shown_ == Stage::Biased;
    p.left = window_ > 0 ? window_ - 1 : -1;  // The window counts the query's own token.
    p.right = causal_ ? 0 : -1;
    if (call.has_input(kSinks)) {
      call.expect_size(kSinks, heads_);
      p.sinks = call.input<T>(kSinks);
    } else if (smooth_) {
      p.sinks = Tensor::zeros(dtype_of<T>(), {heads_});
    }
    return p;
  }

 private:
  enum OwnInput : size_t {
    kLastPositions = 5,
    kTotalLength,
    kCos,
    kPositions = 9,
    kBias,
    kSinks,
    kQueryNorm = 14,
    kKeyNorm,
    kQueryLengths,
  };

  Problem in_full(const Call& call, const Parts& x, const Sequences& sequences, const Tensor& bias,
                  int64_t total) const {
    const auto cache = [&](Input input, const Heads& fresh) {
      const Heads past = past_of(call, input, fresh);
      return appended(past, fresh, sequences, std::max(past.tokens(), total));
    };
    Problem p = problem(x.query, cache(kPastKey, x.key), cache(kPastValue, x.value), sequences, total);
    if (bias) p.add_bias(bias);
    return p;
  }

  // The caches hold only each sequence's latest tokens. The queries see those and the new ones, and then the oldest go.
  Problem in_window(const Call& call, const Parts& x, const Sequences& sequences, const Tensor& bias) const {
    if (x.key.tokens() == 0) unsupported("sliding_window_cache with no new keys is not supported");
    const int64_t capacity = call.input(kPastKey).dim(2), length = checked_add(capacity, x.key.tokens());
    if (capacity < window_) fail("the cache holds {} tokens, but local_window_size is {}", capacity, window_);
    call.expect_shape(kPastValue, call.shape(kPastKey));
    const auto resident = [capacity, evicted = capacity - window_ + 1](int64_t tokens) {
      return tokens <= capacity ? tokens : capacity - (evicted - (tokens - capacity) % evicted) % evicted;
    };
    Sequences staged;
    for (const auto [start, keys] : sequences) staged.push_back({resident(start), resident(start) + keys - start});
    Problem p = problem(x.query, appended(past_of(call, kPastKey, x.key), x.key, staged, length),
                        appended(past_of(call, kPastValue, x.value), x.value, staged, length), staged, length);

    Heads caches[] = {zeros_like(x.key, capacity), zeros_like(x.value, capacity)};
    for (int64_t b = 0; b < x.key.batch(); ++b) {
      const int64_t kept = p.cached_tokens[b] = resident(sequences[b].keys);
      copy_tokens(b, p.key, staged[b].keys - kept, caches[0], 0, kept);
      copy_tokens(b, p.value, staged[b].keys - kept, caches[1], 0, kept);
    }
    for (const size_t i : {0, 1}) p.caches[i] = caches[i].tensor;
    if (bias) p.add_bias(resident_bias(bias, p, sequences));
    return p;
  }

  // The bias has a column for every token so far. This keeps those of the problem's keys.
  static Tensor resident_bias(const Tensor& bias, const Problem& p, const Sequences& sequences) {
    Shape shape = p.score_shape();
    Heads result = Heads::of(Tensor::zeros(bias.dtype(), shape));
    shape.back() = bias.dim(-1);
    const Dims strides = broadcast_strides(bias.shape(), shape);
    for (int64_t b = 0; b < shape[0]; ++b) {
      const int64_t keys = sequences[b].keys, count = p.sequences[b].keys;
      if (keys > shape.back()) fail("the bias {} does not cover {} keys", bias.shape(), keys);
      copy_strided(bias, {strides, b * strides[0] + keys - count}, result.tensor,
                   {result.layout.strides, result.offset(b, 0, 0)}, {1, shape[1], shape[2], count});
    }
    return result.tensor;
  }

  static Sequences sequences_of(const Call& call, const Heads& query, int64_t total) {
    call.expect_size(kLastPositions, query.batch());
    const int64_t* last = integer_input(call, kLastPositions).data<int64_t>();
    const int64_t* given = call.optional_data<int64_t>(kQueryLengths, query.batch());
    Sequences sequences;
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

  static std::vector<int64_t> given_positions(const Call& call, const Heads& query, int64_t total) {
    if (!call.has_input(kPositions)) return {};
    call.expect_shape(kPositions, {query.batch(), query.tokens()});
    const std::span<const int64_t> given = integer_input(call, kPositions).span<int64_t>();
    std::vector<int64_t> positions(given.begin(), given.end());
    // In a first prompt the tokens count on from the first position that is given.
    if (query.tokens() == total && !call.has_input(kQueryLengths)) {
      for (int64_t i = 0; i < std::ssize(positions); ++i) positions[i] = checked_add(given[0], i % total);
    }
    return positions;
  }

  template <class T>
  static void normalize(const Call& call, OwnInput weights, const Formula& formula, Heads& x) {
    call.expect_size(weights, x.depth());
    const T* scale = call.data<T>(weights);
    T* data = x.tensor.data<T>();
    x.for_each([&](int64_t, int64_t, int64_t, int64_t offset) {
      formula.apply<T>(data + offset, x.depth(), scale, nullptr, data + offset);
    });
  }

  int64_t window_;
  double softcap_;
  Formula query_norm_, key_norm_;
  bool causal_, smooth_, slides_;
  Stage shown_ = Stage::Weights;
};

// Each block of queries sees only some of the blocks of keys before it, and the heads take turns at several such
// layouts.
class SparseAttention : Grouped {
 public:
  explicit SparseAttention(const Node& node) : Grouped(node), block_(node.attr<int64_t>("sparse_block_size")) {
    if (block_ <= 0) fail("sparse_block_size must be positive, not {}", block_);
  }

  template <class T>
  Problem prepare(const Call& call) const {
    Parts x = parts_of<T>(call, rotates_);
    const auto total = integer_input(call, kTotalLength).item<int64_t>();
    if (total > call.input(kPastKey).dim(2)) {
      fail("total_sequence_length is {}, but the cache is {}", total, call.shape(kPastKey));
    }
    call.expect_shape(kPastValue, call.shape(kPastKey));
    call.expect_size(kLengths, x.query.batch());
    Sequences sequences;
    for (const int64_t keys : integer_input(call, kLengths).span<int64_t>()) {
      if (keys < 1 || keys > total) fail("a sequence has {} keys, but total_sequence_length is {}", keys, total);
      sequences.push_back({std::max<int64_t>(keys - x.query.tokens(), 0), keys});
    }
    if (rotates_) rotate<T>(call, kCos, sequences, nullptr, x);

    // The past and the present are one buffer, so what lies beyond the new tokens stays.
    const auto cache = [&](Input input, const Heads& fresh) {
      Heads all = past_of(call, input, fresh).copy();
      for (int64_t b = 0; b < fresh.batch(); ++b) {
        const auto [start, keys] = sequences[b];
        copy_tokens(b, fresh, 0, all, start, std::min(keys - start, fresh.tokens()));
      }
      return all;
    };
    Problem p = problem(x.query, cache(kPastKey, x.key), cache(kPastValue, x.value), sequences, total);
    p.add_bias(mask_of(call, p).template as<T>());
    return p;
  }

 private:
  enum OwnInput : size_t { kRowStarts = 5, kColumns, kTotalLength, kLengths, kCos };

  // The layouts are sparse matrices of blocks, in compressed rows.
  Tensor mask_of(const Call& call, const Problem& p) const {
    for (const OwnInput matrix : {kRowStarts, kColumns}) call.expect_rank(matrix, 2);
    const Tensor &starts = integer_input(call, kRowStarts), &columns = integer_input(call, kColumns);
    const int64_t layouts = starts.dim(0), blocks = starts.dim(1) - 1, keys = p.key.tokens();
    if (layouts == 0 || columns.dim(0) != layouts || heads_ % layouts != 0 || blocks < ceil_div(keys, block_)) {
      fail("the layouts {} and {} do not fit {} heads and {} keys", starts.shape(), columns.shape(), heads_, keys);
    }
    Shape shape = p.score_shape();
    if (layouts == 1) shape[1] = 1;
    Tensor mask = filled(Tensor::scalar(-HUGE_VALF), shape);
    for (int64_t row = 0; row < shape.product(0, 3); ++row) {
      const Dims at = unravel(row, shape.slice(0, 3));
      const int64_t layout = at[1] % layouts, position = std::min(p.sequences[at[0]].start + at[2], keys - 1);
      const int64_t* range = starts.data<int64_t>() + layout * (blocks + 1) + position / block_;
      if (range[0] < 0 || range[1] > columns.dim(1)) fail("block_row_indices points outside block_col_indices");
      for (int64_t i = range[0]; i < range[1]; ++i) {
        const int64_t column = columns.data<int64_t>()[layout * columns.dim(1) + i];
        if (column < 0 || column >= blocks) fail("block_col_indices holds {}, but there are {} blocks", column, blocks);
        if (column > position / block_) continue;
        std::fill_n(mask.data<float>() + row * keys + column * block_, std::min(block_, keys - column * block_), 0.0F);
      }
    }
    return mask;
  }

  int64_t block_;
};

}  // namespace
}  // namespace attention

void register_group_query_attention(Registry& ops) {
  ops.add<attention::Operator<attention::GroupQueryAttention>, Floats>({kMicrosoftDomain, "GroupQueryAttention"});
  ops.add<attention::Operator<attention::SparseAttention>, Floats>({kMicrosoftDomain, "SparseAttention"});
}

}  // namespace lockstep
