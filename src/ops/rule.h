#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/tensor.h"
#include "ops/witness.h"

namespace lockstep {

class Call;

// Why an element, or a whole output, differs from the oracle's.
struct Ruling {
  enum class Kind : uint8_t { Ok, Unspecified, Imprecise, Wrong };
  Kind kind = Kind::Wrong;
  std::string reason;  // A clause, such as "the specification leaves integer division by zero open".

  static Ruling ok() { return {Kind::Ok, ""}; }
  static Ruling unspecified(std::string reason) { return {Kind::Unspecified, std::move(reason)}; }
  static Ruling imprecise(std::string reason) { return {Kind::Imprecise, std::move(reason)}; }
  static Ruling wrong(std::string reason = "") { return {Kind::Wrong, std::move(reason)}; }
};

// How far rounding may move one output of one node, given that node's inputs. docs/verdicts.md gives the bounds.
//
// Elements go by their row-major index, and u is the unit roundoff of the output's declared type. The functions in a
// rule may refer to the kernel and the Call that made it, which outlive it. Making a rule should cost next to nothing:
// leave the work to those functions, which are often never called, and never by two threads at once.
//
// Under every rule NaN equals NaN, the two zeros are equal, and a result past the type's range may be infinite. An
// output that is no float must be equal, whatever its rule, unless `unless` or `custom` allows otherwise.
struct Rule {
  // Appends the terms whose sum is one element.
  using Terms = std::function<void(int64_t element, std::vector<double>& terms)>;
  // The sum of |term|^power for every element at once, where power is 1 or 2.
  using Magnitudes = std::function<Tensor(int power)>;
  // Computes one row, or the whole output, as the witness would.
  using RowWitness = std::function<void(int64_t row, Witness& witness, std::span<double> out)>;
  using WholeWitness = std::function<void(Witness& witness, std::span<double> out)>;
  using PerElement = std::function<double(int64_t element)>;
  using Excuse = std::function<Ruling(int64_t element, double got)>;
  using Check = std::function<Ruling(const Tensor& got)>;
  using Elements = std::function<std::vector<int64_t>()>;

  // The output seen as [outer, length, inner]. Row o * inner + i holds the `length` elements [o, :, i].
  struct Rows {
    int64_t length = 1;
    int64_t inner = 1;
    int64_t element(int64_t row, int64_t j) const { return (row / inner * length + j) * inner + row % inner; }
    int64_t row_of(int64_t element) const { return element / (length * inner) * inner + element % inner; }
  };

  // A sound but less accurate way to compute the operator, which some runtimes take.
  struct Approximation {
    std::string reason;  // A noun phrase, such as "a Winograd convolution".
    PerElement amount;   // The most that it adds to an element's error.
    // Other than 0, its errors are those of rounding, and so have both signs within each run of this many elements.
    int64_t unbiased_over = 0;
  };

  // Data movement, integers, comparisons and strings.
  static Rule equal();
  // One IEEE operation, or a library function.
  static Rule ulps(double count = 4);
  // A few ulp of the result, and an absolute floor of a few u.
  static Rule activation(double ulps = 4);
  // Sums and products. The bound is 8 times the error of witnesses that add up the terms.
  static Rule sum(Terms terms);
  // Softmax, norms and their kin. The same, with errors measured against the row's largest value.
  static Rule by_rows(Rows rows, RowWitness witness);
  // For outputs whose rows cannot be computed apart, such as those of an RNN.
  static Rule whole(Rows rows, WholeWitness witness);
  // For outputs with many right answers, even of other shapes. It is asked only if `got` differs from the oracle's.
  static Rule custom(Check check);
  // `check` tests the range and the distribution. The shape and the type have been tested already.
  static Rule random(Check check);
  // The specification does not say what these inputs give, so any difference is nobody's fault.
  static Rule unspecified(std::string reason);

  // For sums: a fast way to all the magnitudes, where listing the terms of every element would be slow.
  Rule with_magnitudes(Magnitudes all) &&;
  // For sums: the output is f(sum), as with a fused activation or a square root. `slope` gives |f'| for an element, and
  // is taken as 1 if absent.
  Rule then(std::function<double(double)> f, PerElement slope = nullptr) &&;
  // Adds an absolute amount to each element's bound, for rounding that happens before the operation proper, as in a
  // coordinate or an argument. It must follow from a numerical argument, given in a comment.
  Rule plus(PerElement amount) &&;
  // Is asked about each element that is out of bounds. It answers ok for either side of an edge that lies within
  // rounding, unspecified where the specification is silent, imprecise for a known approximation, and otherwise wrong.
  // Several may be chained; the first answer other than wrong counts.
  Rule unless(Excuse excuse) &&;
  // An element that is within this much more than its bound is imprecise. Where only a model's outputs are known, the
  // amount becomes noise. The first that fits is named.
  Rule or_approximated(Approximation approximation) &&;
  // Marks a float output that is not finite for some finite inputs, as with Sqrt below 0 and Acos past 1.
  Rule with_domain() &&;
  // Marks a float output that jumps with its float inputs, as Floor does. Outputs of other types need no mark.
  Rule stepping() &&;
  // For an integer output: lists, among others perhaps, every element for which an excuse answers ok to a neighbour of
  // the exact value. It only saves asking about each.
  Rule with_edges(Elements near) &&;

  enum class Kind : uint8_t { Equal, Ulps, Activation, Sum, Rows, Whole, Custom, Random, Unspecified };
  Kind kind = Kind::Equal;
  double ulp_count = 0;
  bool steps = false;
  Rows rows;
  Terms terms;
  Magnitudes magnitudes;
  std::function<double(double)> after;
  PerElement after_slope;
  RowWitness row_witness;
  WholeWitness whole_witness;
  PerElement extra;
  std::vector<Excuse> excuses;
  Check check;  // In a rule of any kind, it is asked about a result of another shape.
  std::string reason;
  Elements edges;
  std::vector<Approximation> approximations;
  bool has_domain = false;
};

// The magnitudes of an operator whose terms are plain products of the elements of `inputs`, as in MatMul and Conv: it
// is rerun on the absolute values, or the squares, of those inputs. With `spares_first`, the kernel takes those of the
// first one by itself.
Rule::Magnitudes multilinear(const Call& call, std::vector<size_t> inputs, bool spares_first = false);

}  // namespace lockstep
