// The state that a model hands from one run to the next: a decoder's cache, a recurrence, the tail of a stream.
#pragma once

#include <set>

#include "core/random.h"
#include "verify/generate.h"

namespace lockstep {

struct StatePair {
  std::string input;
  std::string output;
  std::optional<size_t> axis;  // Along which it grows.
  int64_t window = 0;  // If not 0, it does not grow but slides, and needs room for so many tokens from the start.
};

class States {
 public:
  // `named` gives the output for each of some inputs. The rest are paired by name, and then by type and shape. Throws
  // on a name that the model lacks. The model must outlive it.
  explicit States(const Model& model, const std::map<std::string, std::string>& named = {},
                  const DecoderNames& names = {});

  const std::vector<StatePair>& pairs() const { return pairs_; }
  const StatePair* find(const std::string& input) const;
  // Whether it keeps what it has been fed, as a decoder does, and not only a stream's recent past.
  bool has_cache() const { return has_cache_; }
  // The input of token ids or their embeddings, and the output that scores the next token. Either may be empty.
  const std::string& tokens() const { return tokens_; }
  const std::string& logits() const { return logits_; }
  // Whether the input masks the past and the new tokens together.
  bool masks_the_past(const std::string& input) const { return input == mask_; }
  // Whether the model takes only each row's length from that mask, so that its padding must lie on the right.
  bool counts_its_mask() const { return counts_its_mask_; }
  // Whether a cache has a fixed size and drops its oldest tokens. ONNX Runtime takes no padded prefill into one.
  bool slides() const;
  // Whether rows that are padded on the right go on as each would alone. A recurrent state takes the padding in.
  bool takes_padding() const;
  // How far back its attention reaches, or 0 if no node limits that.
  int64_t window() const { return window_; }
  const Value& output(const std::vector<Value>& outputs, const std::string& name) const;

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
  // The inputs that follow from a run of the model before this one in a pipeline.
  Feeds taken_over(const States& before, const Feeds& feeds, const std::vector<Value>& outputs, Random& random) const;

 private:
  void find_roles(const DecoderNames& names);
  void read_nodes();
  bool is_positions(const std::string& input) const;
  void pair_by_name();
  void pair_by_shape();
  void add(const ValueInfo& input, const ValueInfo& output);
  bool is_free(const ValueInfo& input, const ValueInfo& output) const;
  int64_t fixed_size(const std::string& input, size_t axis) const;
  bool mask_starts_at_left() const;
  int64_t padding_after(const Feeds& feeds, int64_t row, int64_t past) const;
  Tensor next_tokens(const Feeds& feeds, int64_t past, const std::vector<Value>& outputs, int64_t count,
                     Random& random) const;
  Tensor next_mask(const Tensor& before, int64_t past, int64_t count) const;
  Tensor positions(const Tensor& like, const Feeds& feeds, int64_t past) const;

  const Graph& graph_;
  std::vector<ValueInfo> inputs_;
  std::vector<StatePair> pairs_;
  std::string tokens_, logits_, mask_, positions_;
  bool has_cache_ = false, counts_its_mask_ = false;
  int64_t window_ = 0;
};

}  // namespace lockstep
