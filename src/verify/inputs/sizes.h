// The sizes that a model's inputs leave open: which to try, and what to change when the model does not run on them.
#pragma once

#include "verify/inputs/rehearsal.h"
#include "verify/inputs/states.h"

namespace lockstep::inputs {

// Its own or, if it has none, one such as "x[1]".
std::string name_of_size(const ValueInfo& input, size_t axis);

struct Symbol {
  enum class Kind : uint8_t {
    Batch,
    Length,
    Width,  // Its name says that the weights fix it, as they do a head's size.
    Past,   // Of a cache, which starts empty.
  };
  std::string name;
  Kind kind;
  size_t place;  // Symbols of one place start at one size, and those of two at two.
  std::set<std::string> inputs;
};

class OpenSizes {
 public:
  // `shapes` pins whole inputs, and with them their symbols everywhere. Throws if one does not fit its input.
  // A `head_size` is the first that is tried for the symbols that are named like one.
  OpenSizes(const std::vector<ValueInfo>& inputs, const std::map<std::string, Hints>& hints, const States& states,
            const std::map<std::string, Shape>& shapes, int64_t head_size = 0);

  // Those that are free to vary.
  const std::vector<Symbol>& symbols() const { return symbols_; }
  Shape shape_of(const std::string& input, const Assignment& sizes) const;
  bool is_pinned(const std::string& input) const { return shapes_.contains(input); }
  // Whether the inputs are rows of a table, of which one shows little and many cost next to nothing.
  bool is_table() const { return is_table_; }
  // A power of two that is longer than the odd sizes, where the inputs stay small with it.
  int64_t round_length() const { return most_lengths_ < 2 ? 128 : has_images_ && most_lengths_ == 2 ? 64 : 16; }

  // Each length at another odd size, of at most `longest` but for an image's. Later rounds have others.
  Assignment odd(int64_t batch, int64_t longest, int64_t round) const;
  Assignment equal(int64_t batch, int64_t length) const;
  // With every symbol of a kind at one size.
  Assignment with(Assignment sizes, Symbol::Kind kind, int64_t size) const;
  // From sizes that run: a length that had to equal the batch is the batch.
  void learn(const Assignment& sizes);
  // Sizes that models are commonly made for.
  std::vector<Assignment> customary() const;
  // Changes that may get a run past the node at which it failed, the likeliest first. With `grow`, those that add the
  // least come first.
  std::vector<Assignment> repairs(const Assignment& sizes, const Rehearsal& failure, bool grow) const;

 private:
  void declare(const ValueInfo& input, const Hints& hints, const States& states, const std::set<std::string>& plain);
  bool has_head_size(const Symbol& symbol) const;
  void pin(const std::string& input, const Shape& shape);
  Assignment replaced(Assignment sizes, Symbol::Kind kind, int64_t from, int64_t to) const;
  Assignment aligned(Assignment sizes, const Shape& from, const Shape& to) const;
  Assignment in_multiples(Assignment sizes, int64_t factor) const;
  Assignment grown(Assignment sizes, int64_t factor, int64_t more) const;

  std::map<std::string, std::vector<Dim>> dims_;  // Each open one has a name.
  std::map<std::string, Shape> shapes_;
  std::vector<Symbol> symbols_;
  std::vector<std::string> places_;
  Assignment pinned_;
  int64_t head_size_;
  size_t most_lengths_ = 0;  // In one input.
  bool is_table_ = true, has_images_ = false;
};

}  // namespace lockstep::inputs
