// What a check finds.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/shape.h"

namespace lockstep {

// In rising order of gravity.
enum class Verdict : uint8_t { Ok, Unspecified, Imprecise, Unchecked, Failed, Wrong };
std::string_view name(Verdict verdict);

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

// The judgement of one value.
struct Judgement {
  Verdict verdict = Verdict::Ok;
  std::string reason;  // A named cause, what the specification leaves open, or a wrong shape.
  std::string tensor;  // Its name.
  Shape shape;
  int64_t out = 0;  // Elements out of bounds.
  std::optional<Worst> worst;
  double ratio = 0;            // The largest error, as a share of its bound.
  std::optional<double> bits;  // How many the worst element keeps, against the tensor's largest value.
  ErrorMap map;
};

// Keeps the graver of the two in `kept`.
void keep_graver(Judgement& kept, Judgement other);

}  // namespace lockstep
