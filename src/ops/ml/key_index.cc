#include "ops/ml/key_index.h"

#include <bit>
#include <cmath>
#include <limits>

namespace lockstep::ml {

KeyIndex::KeyIndex(Tensor keys, bool bitwise) : keys_(std::move(keys)), bitwise_(bitwise) {
  const auto enter = [this](auto& table, const auto& list) {
    for (const auto& key : list) repeated_.push_back(!table.insert_or_assign(key, std::ssize(repeated_)).second);
  };
  keys_.dtype() == DType::String ? enter(strings_, keys_.span<std::string>()) : enter(numbers_, patterns(keys_));
}

std::vector<int64_t> KeyIndex::find(const Tensor& elements) const {
  if (info(elements.declared()).kind != info(keys_.declared()).kind) {
    fail("the input is {}, but the keys are {}", elements.declared(), keys_.declared());
  }
  std::vector<int64_t> positions;
  positions.reserve(elements.size());
  const auto look_up = [&positions](const auto& table, const auto& list) {
    for (const auto& element : list) {
      const auto found = table.find(element);
      positions.push_back(found == table.end() ? kAbsent : found->second);
    }
  };
  keys_.dtype() == DType::String ? look_up(strings_, elements.span<std::string>())
                                 : look_up(numbers_, patterns(elements));
  return positions;
}

std::vector<uint64_t> KeyIndex::patterns(const Tensor& numbers) const {
  // A float that the oracle holds more widely than the model does would equal no key.
  const Tensor wide = is_float(numbers.declared()) ? numbers.narrowed().as<double>() : numbers.as<int64_t>();
  if (wide.dtype() == DType::Int64) return {wide.data<int64_t>(), wide.data<int64_t>() + wide.size()};
  std::vector<uint64_t> result;
  result.reserve(wide.size());
  for (const double x : wide.span<double>()) {
    const double canonical = std::isnan(x) ? std::numeric_limits<double>::quiet_NaN() : x + 0.0;
    result.push_back(std::bit_cast<uint64_t>(bitwise_ ? x : canonical));
  }
  return result;
}

}  // namespace lockstep::ml
