// Scaled dot-product attention. Each attention operator restates its inputs as a Problem, and shares the rest.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "ops/attention/heads.h"
#include "ops/op.h"

namespace lockstep::attention {

// The stages that the scores pass through.
enum class Stage : uint8_t { Scaled, Capped, Biased, Weights };

// The keys from `first` up to, but without, `last`.
struct Keys {
  int64_t first;
  int64_t last;
};

// softmax(softcap(scale * Q K') + biases) V. All its tensors are stored in the compute type.
struct Problem {
  // Throws unless the three fit each other.
  Problem(Heads query, Heads key, Heads value, std::optional<double> scale);

  Heads query, key, value;
  double scale;
  double softcap = 0;
  DType softmax_type = DType::Undefined;  // The precision that the model asks for, if any.
  bool packed_output = false;             // [batch, tokens, heads * depth] rather than [batch, heads, tokens, depth].

  // A query at position p sees the keys from p - left to p + right; -1 is no bound.
  int64_t left = -1;
  int64_t right = -1;
  struct Sequence {
    int64_t start;  // The position of the first query.
    int64_t keys;   // Those that follow are padding.
  };
  std::vector<Sequence> sequences;  // One for each entry of the batch.

  std::vector<Heads> biases;  // Seen as [batch, heads, queries, keys].
  Tensor sinks;               // A score for each head, which takes weight but has no value.

  // Outputs 1 and 2, where the operator has them, and whether computing them rounds.
  Tensor caches[2];
  bool caches_round = false;
  std::vector<int64_t> cached_tokens;  // Where they may have room to spare, how many tokens each sequence has there.
  Stage shown = Stage::Scaled;         // In output 3.
  bool shows_hidden_as_zero = false;   // For a key that a query does not see, in place of minus infinity.

  // Why the specification leaves the result of a query open, or null.
  std::function<const char*(int64_t b, int64_t query)> open;
  // Other ways to read the specification, each with the reason why it is allowed.
  std::vector<std::pair<std::shared_ptr<const Problem>, const char*>> readings;

  // Takes a tensor that broadcasts to the scores on all axes but the last, which must cover every visible key.
  void add_bias(const Tensor& bias);
  void place_queries(int64_t start);

  int64_t key_head(int64_t head) const { return head / (query.heads() / key.heads()); }
  Keys visible(int64_t b, int64_t token) const;
  Shape score_shape() const { return {query.batch(), query.heads(), query.tokens(), key.tokens()}; }
  Shape output_shape() const;
  // Which of the output's vectors is that of a query.
  int64_t output_row(int64_t b, int64_t head, int64_t token) const {
    return packed_output ? (b * query.tokens() + token) * query.heads() + head
                         : (b * query.heads() + head) * query.tokens() + token;
  }
};

// Writes the outputs of the call.
template <class T>
void attend(const Problem& problem, Call& call);

// The two products alone, for an operator that does its own work between them.
template <class T>
void scaled_scores(const Problem& problem, T* scores);
template <class T>
void weigh_values(const Problem& problem, const T* weights, T* y);

// The same steps for one query, as the witness would take them in a node of the given type.
class QueryWitness {
 public:
  // `problem` is in double, and `row` is that of the query's scores.
  QueryWitness(const Problem& problem, int64_t row, DType type, Witness& w);

  void scores(Stage stage, std::span<double> out);
  void weigh_values(std::span<const double> weights, std::span<double> out);

 private:
  // A runtime may hold any intermediate tensor in the node's own type.
  double stored(double exact) { return round_to(type_, w_(exact)); }
  double biased(double score, int64_t key);
  void soften(std::span<double> scores);

  const Problem& problem_;
  DType type_;
  Witness& w_;
  int64_t b_, head_, token_;
};

// The rule for any output. `problem` is prepared in the node's own precision, since the rounding of the projections,
// biases and rotations before the attention proper carries into it.
Rule error_rule(const Call& call, size_t output, Problem problem);

// An operator made of a class with `template <class T> Problem prepare(const Call&) const`.
template <class Front>
class Operator {
 public:
  explicit Operator(const Node& node) : front_(node) {}

  template <class T>
  void run(Call& call) const {
    attend<T>(front_.template prepare<T>(call), call);
  }
  Rule error_rule(const Call& call, size_t output) const {
    const bool wide = call.type() == DType::Float64;
    return attention::error_rule(call, output,
                                 wide ? front_.template prepare<double>(call) : front_.template prepare<float>(call));
  }

 private:
  Front front_;
};

}  // namespace lockstep::attention
