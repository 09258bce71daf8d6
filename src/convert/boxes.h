// The arithmetic of detectors, in standard ONNX operators.
//
// A box lies along the last axis as x1, y1, x2, y2. With `plus_one` its corners are pixels that belong to it, as in the
// first R-CNNs, so that its width is x2 - x1 + 1. The axes before the last broadcast.
#pragma once

#include <optional>
#include <string>

#include "convert/builder.h"

namespace lockstep::conversion {

// Boxes as two values, each with x and y along its last axis.
struct CentredBoxes {
  std::string centre, size;
};

CentredBoxes to_centres(Builder& b, const std::string& boxes, bool plus_one = false);
std::string to_corners(Builder& b, const CentredBoxes& boxes, bool plus_one = false);

// Applies dx, dy, dw, dh, which the caller has scaled: a centre moves by its size times dx and dy, and the size grows
// by the exponentials of dw and dh. Those two are cut off at `largest_log`.
CentredBoxes apply_deltas(Builder& b, const CentredBoxes& anchors, const std::string& deltas,
                          std::optional<double> largest_log = {});

// Keeps each corner from 0 to `limits`, which has the largest x and y along its last axis.
std::string clip_boxes(Builder& b, const std::string& boxes, const std::string& limits);

// The column and the row of each cell of an NCHW map, as [height * width, 1, 2] of that type.
std::string cell_positions(Builder& b, const std::string& map, DType dtype);
// Anchors of [count, 4], moved to each cell of an NCHW map, as [height * width * count, 4].
std::string spread_anchors(Builder& b, const std::string& anchors, const std::string& map, double stride);

// The positions of the highest scores along the last axis, best first, and of equal ones the earlier first. They are at
// most `most`, unless that is negative.
std::string best_first(Builder& b, const std::string& scores, int64_t most = -1);
// From rows of [groups, count, width], those at the positions of [groups, chosen].
std::string take_rows(Builder& b, const std::string& rows, const std::string& positions);

struct Suppression {
  double threshold = 0.5;     // A box goes if a better one that stays overlaps it by more than this.
  bool at_threshold = false;  // Or by just this.
  bool plus_one = false;
  int64_t most = -1;     // How many may stay in each class of a group, unless it is negative.
  std::string eligible;  // Bools of [groups, count]. The other boxes neither stay nor suppress. Optional.
  std::string classes;   // Integers of [groups, count]. A box suppresses only those of its class. Optional.
};

// Greedy non-maximum suppression within each group of [groups, count, 4], whose boxes come best first. The result is
// bools of [groups, count], for those that stay. A box whose corners are the wrong way round overlaps nothing. Neither
// ties nor the order of a runtime's selections affect the result.
std::string suppress(Builder& b, const std::string& boxes, const Suppression& how);

}  // namespace lockstep::conversion
