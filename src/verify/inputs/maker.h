// Makes one set of inputs from a recipe, and mends the recipe until the model runs on it.
#pragma once

#include "verify/generate.h"
#include "verify/inputs/sizes.h"
#include "verify/inputs/values.h"

namespace lockstep::inputs {

struct Recipe {
  // An input's values become `scale * value + shift`.
  struct Change {
    double scale = 1;
    double shift = 0;
  };

  Assignment sizes;
  Style style;
  uint64_t seed = 0;
  std::map<std::string, Change> changes;
  std::set<std::string> ordinary;  // The inputs that the style's range leaves out.
  bool empty_state = false;        // Zeros, as before the first run.
  int64_t room = 0;                // If not 0, an empty cache has room for so many tokens.
};

struct Made {
  Recipe recipe;
  Generated set;
  Rehearsal rehearsal;

  bool ran() const { return rehearsal.ran(); }
};

// The model and the request must outlive it.
class Maker {
 public:
  Maker(const Model& model, const InputRequest& request);

  const Readers& readers() const { return readers_; }
  const States& states() const { return states_; }
  const OpenSizes& sizes() const { return sizes_; }
  OpenSizes& sizes() { return sizes_; }
  const Rehearser& rehearser() const { return rehearser_; }
  // Those of the inputs that it makes.
  const std::map<std::string, Hints>& hints() const { return hints_; }
  // Whether a run takes so long that tries and sets must be few. The first run may show that.
  bool is_costly() const { return costly_; }

  Made attempt(const Recipe& recipe, const Ceiling* ceiling = nullptr);
  // With sizes as near to the recipe's as the model runs on. With `grow` they are as small as it allows.
  std::optional<Made> repaired(const Recipe& recipe, bool grow = false);
  // The same or, failing that, with customary sizes.
  std::optional<Made> solved(const Recipe& recipe);
  // The same for the first set, which takes a window that is larger than its input if nothing else runs.
  std::optional<Made> first_solved(const Recipe& recipe);
  // With other ordinary values, if the outputs are NaN or constant and so prove nothing.
  Made enlivened(Made made);
  // Says why nothing ran.
  [[noreturn]] void give_up() const;
  // What came nearest to running, if it failed only after an operator that Lockstep lacks.
  const std::optional<Made>& best_guess() const { return best_guess_; }

 private:
  Generated make(const Recipe& recipe) const;
  Value make_value(const ValueInfo& input, const Type& type, const Shape& shape, const Recipe& recipe, int64_t longest,
                   Random& random, std::string& how) const;
  Shape shape_for(const ValueInfo& input, const Recipe& recipe) const;
  int64_t past_of(const Recipe& recipe) const;
  int64_t longest_row(const Recipe& recipe) const;
  std::vector<Recipe> other_fillings(const Recipe& recipe) const;
  const char* flaw_of(const Made& made);
  void remember(const Made& failed);

  const InputRequest& request_;
  std::vector<ValueInfo> inputs_;
  Readers readers_;
  States states_;
  std::map<std::string, Hints> hints_;
  OpenSizes sizes_;
  Rehearser rehearser_;
  bool costly_ = false;
  bool values_may_fail_ = false;  // An input may be a shape, an index or a scale.

  std::optional<Rehearsal> first_failure_;
  bool fails_alike_ = true;  // Every try failed at one node, on shapes that differ in the batch alone.
  bool met_overhang_ = false;
  std::optional<Made> best_guess_;
};

}  // namespace lockstep::inputs
