#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/fusion/editor.h"

namespace lockstep::fusion {

// (x - mean[c]) * scale[c] + shift[c], along axis 1 of x. All the values are finite.
struct ChannelAffine {
  std::vector<double> mean;
  std::vector<double> scale;
  std::vector<double> shift;
};

// That of a BatchNormalization in inference mode whose statistics are float32 constants.
std::optional<ChannelAffine> batch_norm_affine(const Editor& editor, const Node& node);

}  // namespace lockstep::fusion
