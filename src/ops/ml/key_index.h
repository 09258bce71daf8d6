#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/tensor.h"

namespace lockstep::ml {

// Finds strings, integers or floats in a list of keys. Of repeated keys the last is found.
class KeyIndex {
 public:
  static constexpr int64_t kAbsent = -1;

  // Floats match by value, and any NaN matches any other, unless they are to match `bitwise`.
  explicit KeyIndex(Tensor keys, bool bitwise = false);

  const Tensor& keys() const { return keys_; }
  // Each element's position among the keys, or kAbsent. Throws unless the elements are of the keys' kind.
  std::vector<int64_t> find(const Tensor& elements) const;
  // Whether the key at a found position occurs earlier too.
  bool repeated(int64_t position) const { return position != kAbsent && repeated_[position]; }

 private:
  std::vector<uint64_t> patterns(const Tensor& numbers) const;

  Tensor keys_;
  bool bitwise_;
  std::unordered_map<std::string_view, int64_t> strings_;  // These point into keys_.
  std::unordered_map<uint64_t, int64_t> numbers_;
  std::vector<bool> repeated_;
};

}  // namespace lockstep::ml
