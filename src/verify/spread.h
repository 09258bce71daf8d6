// What the oracle's other runs show of one output tensor, and the judgement of a value against that.
#pragma once

#include <vector>

#include "verify/compare.h"
#include "verify/oracle.h"

namespace lockstep {

// Sums over the elements that have moved further than smooth noise moves them.
struct Moments {
  void add(double error, double right);

  double count = 0;
  double sum = 0, squares = 0;        // Of the errors.
  double gain = 0, gain_squares = 0;  // Of each error times its right value.
};

struct Appraisal {
  Judgement judgement;
  double error = 0;
  double tolerance = 0;
  double resolution = 0;
  bool drifts = false;
  bool jumped = false;  // Some element passes only because a step may have gone the other way.
};

// How far one element may be off.
struct Allowance {
  double bound = 0;
  bool open = false;  // Any value may be right.
};

class Spread {
 public:
  // Near values of an `ordinal` tensor mean near numbers. The others hold labels.
  Spread(Tensor right, bool ordinal) : right_(std::move(right)), ordinal_(ordinal) {}
  const Tensor& right() const { return right_; }

  // Each takes the tensor's value in one run of the oracle.
  void add_smooth(const Tensor& run, double weight = 1);
  // Only the runs that are `typical` tell how many elements move, and how far in sum.
  // With `few_edges`, numbers too take only the few values that the runs show.
  void add_jumps(const Tensor& run, bool typical, bool few_edges);
  // Elements that all such runs leave alone are out of any jump's reach, unless another run moves them.
  void add_reach(const Tensor& run);
  void add_open(const Tensor& run, const Oracle::Why& why);
  // A witness's very result, which passes like the exact one.
  void add_reading(const Tensor& run);
  // The rounding of the side that is judged: its result, and its own in float64.
  void add_own_rounding(const Tensor& result, const Tensor& precise);
  // For a run that gave a value of another kind, or none.
  void give_up(const Oracle::Why& why) { lost_ = why; }

  Appraisal judge(const Tensor& got) const;
  // Whether no run has been added, and a sample shows that `got` is wrong without one.
  bool needs_runs(const Tensor& got) const;
  std::vector<Allowance> allowances(const std::vector<int64_t>& elements) const;
  // How far each of some evenly spread elements is off, in units of its smooth noise.
  std::vector<double> scores(const Tensor& got) const;

 private:
  class Limits;
  class Hearing;
  enum Flag : uint8_t {
    kNotFinite = 1,   // A run gave NaN or infinity for a finite value, or the other way round.
    kOpen = 2,        // An open element reaches it.
    kManyValues = 4,  // It took three or more.
    kInReach = 8,
  };
  bool has(int64_t i, Flag flag) const { return !flags_.empty() && (flags_[i] & flag) != 0; }
  void set(int64_t i, Flag flag);
  bool changes_length(const Tensor& run);

  Tensor right_;
  bool ordinal_;
  std::vector<uint8_t> flags_;

  int smooth_runs_ = 0;
  std::vector<double> squares_, own_squares_;

  int jump_runs_ = 0;
  bool knows_reach_ = false;
  bool few_edges_ = false;
  std::vector<double> lowest_, highest_;  // Of each element's deviations.
  std::vector<uint8_t> moves_;            // In how many runs it moved, up to 2.
  Moments most_;
  std::vector<Tensor> other_lengths_;

  std::vector<Tensor> readings_;
  Tensor likeliest_open_;
  Oracle::Why open_{};
  std::optional<Oracle::Why> lost_;
};

}  // namespace lockstep
