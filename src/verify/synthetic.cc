#include "verify/synthetic.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/random.h"

namespace lockstep {
namespace {

using Kind = Literal::Kind;

constexpr int64_t kLongestShape = 8;
// Axes, strides, the numbers of ONNX's types and the like go up to this.
constexpr int64_t kLargestPlain = 32;

bool has_one_digit(double value, DType dtype) {
  if (!std::isfinite(value)) return true;
  const double digit = std::strtod(fmt::format("{:.0e}", value).c_str(), nullptr);
  if (!is_float(dtype)) return value == digit;
  return value == round_to(dtype, digit) || std::fabs(value) == highest(dtype);
}

double power_of_two_below(double value) { return std::exp2(std::floor(std::log2(value))); }

// Seeded numbers with the tensor's signs. With `keep_distinct`, elements are equal only where they were.
Tensor numbers_like(const Tensor& tensor, uint64_t seed, bool own_scale, bool keep_distinct) {
  Random random(seed);
  Tensor values = tensor.as<double>().clone();
  const auto all = values.span<double>();
  const bool negative = std::any_of(all.begin(), all.end(), [](double x) { return x < 0; });
  double largest = 0;
  std::map<double, double> places;
  for (const double x : all) {
    if (!std::isfinite(x)) continue;
    largest = std::max(largest, std::fabs(x));
    if (keep_distinct) places.try_emplace(x, static_cast<double>(places.size() + 1));
  }
  const double scale = own_scale && largest > 0 ? power_of_two_below(largest) : 2;
  // Integers stay in their range, as indices must. A byte's range is no secret, and saturation shows only at its end.
  const double most = largest <= UINT8_MAX ? largest : power_of_two_below(largest);
  for (double& x : all) {
    if (!std::isfinite(x)) continue;  // These tell nothing of the model, and are often the point.
    if (keep_distinct) {
      const double place = places.at(x);
      const double sign = negative && Random(seed, static_cast<uint64_t>(place)).bits() % 2 == 0 ? -1 : 1;
      x = sign * place / static_cast<double>(std::bit_ceil(places.size())) * scale;
      continue;
    }
    const double share = static_cast<double>(1 + random.below(16)) / 16;
    x = (negative && random.bits() % 2 == 0 ? -share : share) * scale;
    if (tensor.dtype() == DType::Bool) x = share > 0.5 ? 1 : 0;
    if (is_integer(tensor.dtype())) x = std::clamp(std::round(x * (own_scale ? 2 : 1)), negative ? -most : 0, most);
  }
  return values.narrowed();
}

}  // namespace

bool Synthesizer::is_plain(double integer) const {
  const double size = std::fabs(integer);
  // Exporters write "to the end" as the largest int32 or int64, which is 2^63 as a double.
  return size <= kLargestPlain || size == power_of_two_below(size) || size == INT32_MAX ||
         (size < 0x1p62 && sizes_.contains(static_cast<int64_t>(size)));
}

bool Synthesizer::is_structure(const Literal& literal, const Tensor& tensor) const {
  const DType dtype = tensor.dtype();
  if (tensor.size() == 0 || (dtype == DType::Bool && tensor.size() == 1)) return true;
  if (dtype == DType::String) return literal.kind == Kind::Setting;
  if (!is_float(dtype) && !is_integer(dtype)) return false;
  if (tensor.size() == 1 && literal.kind != Kind::Feed && has_one_digit(tensor.item<double>(), dtype)) return true;
  if (dtype != DType::Int64 || tensor.rank() > 1) return false;
  const auto integers = tensor.span<int64_t>();
  return (tensor.size() <= kLongestShape || literal.kind == Kind::Setting) &&
         std::all_of(integers.begin(), integers.end(), [&](int64_t x) { return is_plain(static_cast<double>(x)); });
}

std::optional<Tensor> Synthesizer::replacement(const Literal& literal, const Tensor& tensor, Style style,
                                               uint64_t seed) {
  const DType dtype = tensor.dtype();
  const bool is_attribute = literal.kind == Kind::Attribute || literal.kind == Kind::Setting;
  if (dtype == DType::String) return reworded(tensor);
  if (is_complex(dtype)) return Tensor::zeros(dtype, tensor.shape());
  if ((dtype == DType::Int64 || dtype == DType::Int32) && (is_attribute || style == Style::Relabelled))
    return relabelled(tensor);
  return numbers_like(tensor, seed, style != Style::Small, is_attribute && is_float(dtype));
}

// "a", "b" and on. Equal text stays equal throughout the case.
Tensor Synthesizer::reworded(const Tensor& tensor) {
  Tensor result = tensor.clone();
  for (std::string& text : result.span<std::string>()) {
    if (text.empty()) continue;
    std::string word;
    for (size_t rest = words_.size() + 1; rest > 0; rest = (rest - 1) / 26)
      word += static_cast<char>('a' + (rest - 1) % 26);
    text = words_.try_emplace(text, word).first->second;
  }
  return result;
}

// Plain integers stay, and the others are numbered from the first that is not plain.
std::optional<Tensor> Synthesizer::relabelled(const Tensor& tensor) {
  Tensor result = tensor.as<int64_t>().clone();
  int64_t kept = 0;
  for (int64_t& x : result.span<int64_t>()) {
    if (is_plain(static_cast<double>(x))) {
      ++kept;
    } else {
      x = labels_.try_emplace(x, kLargestPlain + 1 + std::ssize(labels_)).first->second;
    }
  }
  // Many small integers are data all the same: the tokens of a text, or the features that a tree asks for.
  if (kept > kLongestShape || kept == tensor.size()) return std::nullopt;
  return result.narrowed();
}

}  // namespace lockstep
