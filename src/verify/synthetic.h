// Made-up values, to take the place of the user's in a reproducer.
#pragma once

#include <map>
#include <set>

#include "verify/literals.h"

namespace lockstep {

class Synthesizer {
 public:
  enum class Style : uint8_t {
    Small,       // Numbers up to 2, with the signs that the original has.
    OwnScale,    // As large as the original's, to the nearest power of two.
    Relabelled,  // The same, but that integers which were equal stay so, as a key and what is looked up by it must.
  };

  // `sizes` are those of the case's tensors, which a shape may repeat.
  explicit Synthesizer(std::set<int64_t> sizes) : sizes_(std::move(sizes)) {}

  // Whether the values are part of the formula rather than its data: a shape, axes, or a lone constant with one
  // significant digit, such as an exponent or an epsilon. With others the case might fail for another reason.
  bool is_structure(const Literal& literal, const Tensor& tensor) const;

  // A tensor of the same type and shape that holds nothing of the original but structure, if there is one.
  std::optional<Tensor> replacement(const Literal& literal, const Tensor& tensor, Style style, uint64_t seed);

 private:
  bool is_plain(double integer) const;
  Tensor reworded(const Tensor& tensor);
  std::optional<Tensor> relabelled(const Tensor& tensor);

  std::set<int64_t> sizes_;
  std::map<std::string, std::string> words_;
  std::map<int64_t, int64_t> labels_;
};

}  // namespace lockstep
