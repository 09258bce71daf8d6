// What both kinds of check start with: the oracle's run, which also tells the type and the size of each tensor.
#pragma once

#include "verify/nodes.h"

namespace lockstep {

class Subject {
 public:
  // Throws Error if the feeds do not fit the model.
  Subject(Case original, OracleOptions options);

  // Whether a noisy run costs next to nothing.
  bool is_small() const;
  // Judges the outputs with enough noisy runs to tell what their verdict is worth.
  Outcome judge(const std::vector<Value>& got, const std::vector<bool>& skipped);
  // Enters the outputs in the report, with all of them that went unjudged, and the steps at an edge.
  void tell(const Outcome& outcome, Report& report);

  Case given;
  Slicer slicer;
  Sizes sizes;
  Clamps clamps;
  Referee referee;

 private:
  OracleOptions watching(OracleOptions options);
};

// A symbolic size to which the feeds give two values, as a clause.
std::optional<std::string> conflicting_size(const Case& given);

// The first of the computed `values` that is declared with a symbolic size that has another value elsewhere: its
// name, and that as a clause.
std::optional<std::pair<std::string, std::string>> misdeclared_size(const Case& given, const Feeds& values);

}  // namespace lockstep
