// From an error rule to a bound for each element of a float output.
#pragma once

#include <unordered_map>
#include <vector>

#include "ops/rule.h"
#include "verify/compare.h"

namespace lockstep {

// How many times the error of most rows marks an ill-conditioned one. Rows that are alike differ by a factor of 3 or
// so.
inline constexpr double kIllConditioned = 16;

// The arithmetic that a runtime is taken to use. A named cause changes one thing in it.
struct Arithmetic {
  // Honest for a node of this type: float32, unless the node is float64.
  static Arithmetic for_type(DType type);

  DType result = DType::Float32;  // Gives u.
  Witness::Style style;
  // The bound, in units of the witnesses' error. The worst of a million elements is twice the worst of a sample, and
  // another order of summing may be a few times worse.
  double margin = 8;
};

// Finds the elements that are out of bounds. It calls on witnesses only for errors that need them.
class Bounds {
 public:
  Bounds(const Rule& rule, const Comparison& values, const Arithmetic& arithmetic);

  const std::vector<int64_t>& out() const { return out_; }
  // The elements that pass only because rounding can do far more to them than to the rest, as in a row of equal values.
  const std::vector<int64_t>& ill_conditioned() const { return ill_conditioned_; }
  // Whether one of those is so far off that its bound cannot tell it from a fault.
  bool is_blind(int64_t element) const;
  // The bound of an element in out().
  double at(int64_t element) const;
  // N, the size against which the error of an element in out() is measured.
  double scale(int64_t element) const;
  // The largest error as a share of its bound.
  double ratio() const { return ratio_; }

 private:
  double squares_at(int64_t element) const;
  double own_bound(int64_t element) const;
  double witness_at(int64_t element) const;
  bool needs_all_magnitudes() const;
  void squared_floors(int64_t begin, int64_t count, double* out) const;
  void first_pass();
  bool clears_all() const;
  void keep_those_out();
  void measure_sums();
  void witness_sums();
  double witness_error_of_sum(int64_t element, int dithered) const;
  void witness_rows();

  const Rule& rule_;
  const Comparison& values_;
  Arithmetic arithmetic_;
  double unit_, tiny_;
  std::vector<int64_t> out_, ill_conditioned_;
  double ratio_ = 0;
  double witness_ = 1;                              // W, in units of u·N.
  std::unordered_map<int64_t, double> exceptions_;  // A larger W for single rows, or for sums that overflow.
  Tensor squares_;                                  // Of sums: Σ term², in float32 or float64.
  std::vector<double> row_scales_;
};

// The largest finite magnitude in each row.
std::vector<double> row_scales(const Rule::Rows& rows, std::span<const double> values);

// Witnesses are numbered: the first sums in order, the second in lanes, and the rest are dithered.
constexpr int kPlainWitnesses = 2;

// The largest absolute error that the witnesses from `first` to before `end` make in each of the `wanted` rows;
// infinite where one overflows.
std::vector<double> row_witness_errors(const Rule& rule, std::span<const double> right,
                                       const std::vector<int64_t>& wanted, const Arithmetic& arithmetic, int first = 0,
                                       int end = kPlainWitnesses);

}  // namespace lockstep
