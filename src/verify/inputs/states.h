// The state that a model hands from one run to the next: a decoder's cache, a recurrence, the tail of a stream.
#pragma once

#include <set>

#include "core/random.h"
#include "verify/runtime.h"

namespace lockstep {

struct StatePair {
  std::string input;
  std::string output;
  std::optional<size_t> axis;  // Along which it grows.
};

class States {
 public:
  // `named` gives the output for each of some inputs. The rest are paired by name, and then by type and shape. Throws
  // on a name that the model lacks. The model must outlive it.
  explicit States(const Model& model, const std::map<std::string, std::string>& named = {});

  const std::vector<StatePair>& pairs() const { return pairs_; }
  const StatePair* find(const std::string& input) const;
  // Whether it keeps what it has been fed, as a decoder does, and not only a stream's recent past.
  bool has_cache() const { return has_cache_; }
  // The input of token ids or their embeddings, and the output that scores the next token. Either may be empty.
  const std::string& tokens() const { return tokens_; }
  const std::string& logits() const { return logits_; }
  // Whether the input masks the past and the new tokens together.
  bool masks_the_past(const std::string& input) const { return input == mask_; }

  // How many tokens the feeds bring, and how many their cache holds.
  int64_t count_new(const Feeds& feeds) const;
  int64_t count_cached(const Feeds& feeds) const;
  // A mask of the tokens so far, in the length that the model declares.
  Tensor fitted_mask(const Tensor& mask) const;
  // Sets the positions, lengths and switches that follow from the mask and from `past` tokens, but for those to `keep`.
  // Returns their names.
  std::set<std::string> set_counters(Feeds& feeds, int64_t past, const Feeds& keep = {}) const;

  // The feeds after these, which had `past` tokens before them: the state that came out, and `count` more tokens, of
  // which the first scored best. Other data is shuffled. Throws if an output is no state.
  Feeds next(const Feeds& feeds, const std::vector<Value>& outputs, int64_t past, int64_t count, Random& random) const;

 private:
  void pair_by_name();
  void pair_by_shape();
  void add(const ValueInfo& input, const ValueInfo& output);
  bool is_free(const ValueInfo& input, const ValueInfo& output) const;
  int64_t fixed_size(const std::string& input, size_t axis) const;
  bool mask_starts_at_left() const;
  const Value& output(const std::vector<Value>& outputs, const std::string& name) const;
  Tensor next_tokens(const Tensor& before, const std::vector<Value>& outputs, int64_t count, Random& random) const;
  Tensor next_mask(const Tensor& before, int64_t past, int64_t count) const;
  Tensor positions(const Tensor& like, const Feeds& feeds, int64_t past) const;

  const Graph& graph_;
  std::vector<ValueInfo> inputs_;
  std::vector<StatePair> pairs_;
  std::string tokens_, logits_, mask_;
  bool has_cache_ = false;
};

}  // namespace lockstep
