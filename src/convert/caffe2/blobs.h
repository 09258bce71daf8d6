// Which blobs a net reads and writes.
#pragma once

#include <string>
#include <vector>

#include "convert/caffe2/net.h"

namespace lockstep::conversion::caffe2 {

// The blobs that are read before the net writes them, in the order of reading. An external output counts as read.
std::vector<std::string> free_blobs(const Net& net);
// Every blob that the operator's subnets write, once each.
std::vector<std::string> subnet_writes(const Node& node);
// The first outputs that no later operator reads: what a net gives if it names no outputs.
std::vector<std::string> last_writes(const Net& net);

// Puts the net of each Do in its place, with its private blobs renamed. Caffe2's net builder wraps every branch and
// loop body in one.
Net without_scopes(Net net);

}  // namespace lockstep::conversion::caffe2
