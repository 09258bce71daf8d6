// The account of a tensor's elements, and the one decision that turns it into a verdict.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/shape.h"

namespace lockstep {

// In rising order of gravity.
enum class Verdict : uint8_t { Ok, Unspecified, Imprecise, Unchecked, Failed, Wrong };
std::string_view name(Verdict verdict);
// Throws on a name that is none.
Verdict verdict_named(std::string_view text);

// Why elements are not simply within their bounds. The text beside it is for people, and this is for programs.
enum class Reason : uint8_t {
  None,
  Form,  // Another type, shape or length.
  RunsDiffer,
  SecondRun,
  History,  // Only after the session has run other inputs.
  AmongNeighbours,
  WholeTensor,  // Each element is within its bound, but not all of them together.
  Invalid,
  MadeUpInputs,
  Refused,
  // Named causes.
  NarrowFormat,
  NarrowSums,
  OnePassVariance,
  FlushedSubnormals,
  Approximation,
  Requantising,
  // What is left open, or not judged.
  Unspecified,
  Edge,
  Random,
  Overflow,
  IllConditioned,
  LowResolution,
  BeyondNoise,
  NoOperator,
  AfterFault,
  NotRecorded,
  Sampled,
  Budget,
};
std::string_view name(Reason reason);

// Every element of a value is counted once.
struct Account {
  int64_t within = 0;     // Of its bound.
  int64_t explained = 0;  // By a named cause.
  int64_t open = 0;       // It is one of the results that the specification allows.
  int64_t wrong = 0;
  int64_t unjudged = 0;  // Any value would have passed.
  bool failed = false;   // The runtime refused, crashed or hung, and so gave none.

  int64_t total() const { return within + explained + open + wrong + unjudged; }
  Account& operator+=(const Account& other);
};
using Standing = int64_t Account::*;

Verdict decide(const Account& account);
// The verdict of a report whose findings have these: "ok", "imprecise", "incomplete", "failed" or "wrong".
std::string_view decide(std::span<const Verdict> findings);

// The element that is furthest out of its bound.
struct Worst {
  Dims position;
  std::string got;
  std::string right;
  double error = 0;
  double bound = 0;
};

// Where in a tensor the wrong values lie. The last axis runs across, the others down, and each cell gives the share of
// its elements that are out of bounds.
struct ErrorMap {
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<float> cells;
};

// The judgement of one value: its account, the verdict on that, and the evidence.
struct Judgement {
  // For a value whose `count` elements all stand alike. What has no elements counts as one.
  static Judgement of_all(Standing standing, int64_t count, Reason kind = Reason::None, std::string reason = "");
  // Sets the account, and with it the verdict.
  Judgement& settle(const Account& elements);

  Verdict verdict = Verdict::Ok;
  Account account;
  Reason kind = Reason::None;
  std::string reason;  // A named cause, what the specification leaves open, or a wrong shape.
  std::string tensor;  // Its name.
  Shape shape;
  std::string got_form, right_form;  // Where the two differ in that: "float32[2,3]".
  int64_t out = 0;                   // Elements out of bounds.
  std::optional<Worst> worst;
  double ratio = 0;            // The largest error, as a share of its bound.
  std::optional<double> bits;  // How many the worst element keeps, against the tensor's largest value.
  ErrorMap map;
};

// Keeps the graver of the two in `kept`.
void keep_graver(Judgement& kept, Judgement other);

}  // namespace lockstep
