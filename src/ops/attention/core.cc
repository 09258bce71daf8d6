#include "ops/attention/core.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "simd/gemm.h"
#include "simd/normalize.h"
#include "simd/softmax.h"

namespace lockstep::attention {
namespace {

// Some consecutive queries of one head, and the keys that are multiplied with them.
struct Block {
  int64_t b, head, first, count;
  Keys keys;

  int64_t width() const { return keys.last - keys.first; }
  int64_t score_offset(const Problem& p) const {
    return ((b * p.query.heads() + head) * p.query.tokens() + first) * p.key.tokens();
  }
};

// Calls body(block, scratch) in parallel, with room for the block's scores.
template <class T>
void for_each_block(const Problem& p, FunctionRef<void(Block&, T*)> body) {
  if (p.query.shape.slice(0, 3).contains(0)) return;
  // A larger block packs the keys less often; a smaller one skips more of what a causal mask hides.
  const int64_t rows = std::min<int64_t>(p.right < 0 ? 128 : 64, p.query.tokens());
  const int64_t blocks = ceil_div(p.query.tokens(), rows), heads = p.query.heads();
  const int64_t cost = checked_mul(checked_mul(rows, p.key.tokens()), 4 + p.query.depth() / 4);
  parallel_for(checked_mul(checked_mul(p.query.batch(), heads), blocks), grain_for(cost),
               [&](int64_t begin, int64_t end) {
                 Tensor scratch(dtype_of<T>(), {rows, p.key.tokens()});
                 for (int64_t task = begin; task < end; ++task) {
                   const int64_t first = task % blocks * rows;
                   Block block{task / blocks / heads,
                               task / blocks % heads,
                               first,
                               std::min(rows, p.query.tokens() - first),
                               {0, p.key.tokens()}};
                   body(block, scratch.data<T>());
                 }
               });
}

template <class T>
void multiply_keys(const Problem& p, const Block& block, T* scores) {
  const T* keys = p.key.at<T>(block.b, p.key_head(block.head), block.keys.first);
  simd::gemm(block.count, block.width(), p.query.depth(),
             {p.query.at<T>(block.b, block.head, block.first), p.query.token_stride()}, {keys, 1, p.key.token_stride()},
             scores, block.width(), {.alpha = static_cast<T>(p.scale)});
}

template <class T>
void multiply_values(const Problem& p, const Block& block, const T* weights, T* y) {
  const int64_t depth = p.value.depth();
  const T* values = p.value.at<T>(block.b, p.key_head(block.head), block.keys.first);
  simd::gemm(block.count, depth, block.width(), {weights, block.width()}, {values, p.value.token_stride()},
             y + p.output_row(block.b, block.head, block.first) * depth,
             p.packed_output ? p.query.heads() * depth : depth);
}

// Turns a block's scaled scores into weights. If `shown` is not null, the block has every key.
template <class T>
void soften(const Problem& p, const Block& block, T* scores, T* shown) {
  constexpr T kMasked = -std::numeric_limits<T>::infinity();
  const int64_t width = block.width(), size = block.count * width;
  const auto show = [&](Stage stage, int64_t first, int64_t count) {
    if (shown != nullptr && p.shown == stage) std::copy_n(scores + first, count, shown + first);
  };
  show(Stage::Scaled, 0, size);
  if (p.softcap != 0) {
    simd::apply({simd::Function::Affine, 1 / p.softcap}, scores, scores, size);
    simd::apply({simd::Function::Tanh}, scores, scores, size);
    simd::apply({simd::Function::Affine, p.softcap}, scores, scores, size);
  }
  show(Stage::Capped, 0, size);
  if (shown != nullptr && p.shown == Stage::Biased) std::fill_n(shown, size, p.shows_hidden_as_zero ? 0 : kMasked);
  const T sink = p.sinks ? p.sinks.data<T>()[block.head] : kMasked;
  for (int64_t i = 0; i < block.count; ++i) {
    const Keys keys = p.visible(block.b, block.first + i);
    const int64_t count = keys.last - keys.first;
    T* row = scores + i * width;
    T* seen = row + (count > 0 ? keys.first - block.keys.first : 0);
    for (const Heads& bias : p.biases) {
      simd::add_scaled(bias.at<T>(block.b, block.head, block.first + i) + keys.first, count, T{1}, seen, seen);
    }
    show(Stage::Biased, seen - scores, count);
    simd::attention_softmax(seen, count, sink);
    std::fill(row, seen, T{0});
    std::fill(seen + count, row + width, T{0});
  }
  show(Stage::Weights, 0, size);
}

}  // namespace

Problem::Problem(Heads q, Heads k, Heads v, std::optional<double> given_scale)
    : query(std::move(q)),
      key(std::move(k)),
      value(std::move(v)),
      scale(given_scale.value_or(1 / std::sqrt(static_cast<double>(query.depth())))) {
  if (key.batch() != query.batch() || key.depth() != query.depth() ||
      key.shape.slice(0, 3) != value.shape.slice(0, 3)) {
    fail("as [batch, heads, tokens, depth], the queries {}, the keys {} and the values {} do not fit each other",
         query.shape, key.shape, value.shape);
  }
  if (key.heads() == 0 || query.heads() % key.heads() != 0) {
    fail("{} query heads do not divide among {} key heads", query.heads(), key.heads());
  }
  if (query.depth() == 0) fail("the heads of the queries {} are empty", query.shape);
  if (query.tensor.size() > 0) sequences.assign(query.batch(), {0, key.tokens()});
}

void Problem::add_bias(const Tensor& bias) {
  Shape shape = score_shape();
  shape.back() = bias.dim(-1);
  biases.push_back({bias, shape, {broadcast_strides(bias.shape(), shape)}});
  for (const Sequence& sequence : sequences) {
    if (sequence.keys > shape.back()) fail("the mask or bias {} does not cover {} keys", bias.shape(), sequence.keys);
  }
}

void Problem::place_queries(int64_t start) {
  for (Sequence& sequence : sequences) sequence.start = start;
}

Keys Problem::visible(int64_t b, int64_t token) const {
  const int64_t position = sequences[b].start + token, count = sequences[b].keys;
  const int64_t last = right < 0 || right >= count - position ? count : std::max<int64_t>(position + right + 1, 0);
  return {left < 0 || left >= position ? 0 : std::min(position - left, last), last};
}

Shape Problem::output_shape() const {
  if (packed_output) return {query.batch(), query.tokens(), checked_mul(query.heads(), value.depth())};
  return {query.batch(), query.heads(), query.tokens(), value.depth()};
}

template <class T>
void attend(const Problem& p, Call& call) {
  T* y = call.output<T>(0, p.output_shape());
  T* shown = call.wants(3) ? call.output<T>(3, p.score_shape()) : nullptr;
  for_each_block<T>(p, [&](Block& block, T* scores) {
    if (shown == nullptr) {
      block.keys = {p.visible(block.b, block.first).first, p.visible(block.b, block.first + block.count - 1).last};
    }
    multiply_keys(p, block, scores);
    soften(p, block, scores, shown != nullptr ? shown + block.score_offset(p) : nullptr);
    multiply_values(p, block, scores, y);
  });
  for (const size_t i : {0, 1}) {
    if (call.wants(i + 1) && !p.caches[i]) fail("there is no output {}", i + 1);
    call.set(i + 1, p.caches[i]);
  }
}
template void attend<float>(const Problem&, Call&);
template void attend<double>(const Problem&, Call&);

template <class T>
void scaled_scores(const Problem& p, T* scores) {
  for_each_block<T>(p, [&](Block& block, T*) { multiply_keys(p, block, scores + block.score_offset(p)); });
}
template void scaled_scores(const Problem&, float*);
template void scaled_scores(const Problem&, double*);

template <class T>
void weigh_values(const Problem& p, const T* weights, T* y) {
  for_each_block<T>(p, [&](Block& block, T*) { multiply_values(p, block, weights + block.score_offset(p), y); });
}
template void weigh_values(const Problem&, const float*, float*);
template void weigh_values(const Problem&, const double*, double*);

}  // namespace lockstep::attention
