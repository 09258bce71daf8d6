// The little that rewrites need to know of a value, worked out in one cheap pass. A model's own value_info is not used,
// since nothing holds it to be true.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "core/function_ref.h"
#include "model/graph.h"

namespace lockstep::fusion {

struct Facts {
  DType dtype = DType::Undefined;
  int64_t rank = -1;
  int64_t last_size = -1;  // Of the last axis. It may be known where the rank is not.

  static Facts of(const Type& type);
  static Facts of(const Tensor& tensor);
  int64_t least_rank() const { return std::max<int64_t>(rank, last_size >= 0 ? 1 : 0); }
};

// Whether a node is of a version that broadcasts by its attributes.
bool has_legacy_broadcast(const Node& node);
// Whether a standard or fused node computes each element from those at the same place in its broadcast inputs.
bool is_elementwise(const Node& node);

// What holds of output 0 if the node runs without an error.
Facts infer_facts(const Node& node, FunctionRef<const Facts&(const std::string&)> facts_of);

}  // namespace lockstep::fusion
