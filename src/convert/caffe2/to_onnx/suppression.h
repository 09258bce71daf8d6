// Caffe2's kinds of non-maximum suppression: hard and soft, of upright and of rotated boxes.
#pragma once

#include <string>

#include "convert/builder.h"

namespace lockstep::conversion::caffe2 {

// An upright box is x1, y1, x2, y2. A rotated one is its centre, its size, and its angle anticlockwise in degrees.
struct BoxFormat {
  bool rotated = false;
  bool plus_one = true;  // Whether the corners are pixels of the box, so that its width is x2 - x1 + 1.

  int64_t width() const { return rotated ? 5 : 4; }
};

struct SuppressionRule {
  // What happens to a box that a better one overlaps: it goes, or its score falls (Bodla et al., Soft-NMS, 2017).
  enum class Decay : uint8_t { Hard, Linear, Gaussian };

  BoxFormat format;
  float threshold = 0;  // Of the intersection over the union.
  int64_t most = -1;    // How many may stay in a group, unless it is negative.
  Decay decay = Decay::Hard;
  float sigma = 0;        // Of a Gaussian decay.
  float least_score = 0;  // A box whose score decays below this goes.
};

// The boxes of each group, best first. All are [groups, count].
struct Ranking {
  std::string positions;  // Among the boxes that were given.
  std::string scores;
  std::string stays;
};

// Takes boxes of [groups, count, width], and their scores and whether they take part, of [groups, count]. The count
// must not be 0.
Ranking rank_and_suppress(Builder& b, const std::string& boxes, const std::string& scores, const std::string& eligible,
                          const SuppressionRule& rule);

// The width times the height, with the last axis kept.
std::string box_areas(Builder& b, const std::string& boxes, const BoxFormat& format);

}  // namespace lockstep::conversion::caffe2
