// Cast, CastLike and BitCast.
#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <optional>

#include "ops/math/elementwise.h"

namespace lockstep {
namespace {

std::string_view without_padding(std::string_view text) {
  const auto is_space = [](char c) { return std::isspace(static_cast<unsigned char>(c)) != 0; };
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  return text;
}

template <class T>
std::optional<T> parse(std::string_view text) {
  text = without_padding(text);
  T value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (end != text.data() + text.size() || error == std::errc::invalid_argument) return std::nullopt;
  if (error == std::errc()) return value;
  // Only strtod tells an overflow from an underflow.
  if constexpr (std::is_floating_point_v<T>) return std::strtod(std::string(text).c_str(), nullptr);
  return std::nullopt;
}

std::optional<uint64_t> parse_integer_bits(std::string_view text) {
  if (const auto value = parse<int64_t>(text)) return static_cast<uint64_t>(*value);
  return parse<uint64_t>(text);
}

// As float64 or, for a cast to an integer, as the bits of one.
Tensor from_strings(const Tensor& x, DType to) {
  Tensor y(is_integer(to) ? DType::UInt64 : DType::Float64, x.shape());
  for (int64_t i = 0; i < x.size(); ++i) {
    const std::string& text = x.data<std::string>()[i];
    if (const auto bits = is_integer(to) ? parse_integer_bits(text) : std::nullopt) {
      y.data<uint64_t>()[i] = *bits;
      continue;
    }
    const auto value = parse<double>(text);
    if (!value) fail("element {} is not a number, so it cannot be cast to {}", i, to);
    if (is_integer(to)) {
      y.data<uint64_t>()[i] = Tensor::scalar(*value).item<uint64_t>();
    } else {
      y.data<double>()[i] = *value;
    }
  }
  return y;
}

Tensor to_strings(const Tensor& input) {
  if (is_complex(input.dtype())) fail("cannot cast {} to string", input.dtype());
  const Tensor x = input.dtype() == DType::Bool ? input.cast(DType::UInt8) : input.narrowed();
  Tensor y(DType::String, x.shape());
  for (int64_t i = 0; i < x.size(); ++i) {
    const double value = element_at(x, i);
    y.data<std::string>()[i] = std::isfinite(value) ? format_element(x, i)
                               : std::isnan(value)  ? "NaN"
                               : value > 0          ? "INF"
                                                    : "-INF";
  }
  return y;
}

// Whether every value of one float type is a value of another.
bool holds(DType wide, DType narrow) {
  return is_float(wide) && is_float(narrow) && unit_roundoff(wide) <= unit_roundoff(narrow) &&
         highest(wide) >= highest(narrow) && size_of(wide) > 1;
}

// The specification leaves a float beyond an integer's range open. For the types of under a byte ml_dtypes gives 0, and
// Lockstep does the same so that it can stand in for onnx.reference.
Tensor zero_beyond(const Tensor& x, DType to) {
  Tensor values = x.as<double>().clone();
  for (double& value : values.span<double>()) {
    if (!in_range(to, std::trunc(value))) value = 0;
  }
  return values;
}

DType type_named(const std::string& name) {
  if (name == "FLOAT") return DType::Float32;
  if (name == "DOUBLE") return DType::Float64;
  std::string lower = name;
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return dtype_from_name(lower);
}

class Cast {
 public:
  Cast(const Node& node, bool like)
      : saturate_(node.attr<bool>("saturate", true)),
        saturates_infinity_(node.version >= 24),
        rounding_(node.choice<Rounding>("round_mode", {"up", "down", "nearest"})) {
    if (like) return;
    const Attribute* to = node.find("to");
    to_ = to != nullptr && to->kind == Attribute::Kind::String ? type_named(node.attr<std::string>("to"))
                                                               : node.attr<DType>("to");
    if (to_ == DType::Undefined) fail("the attribute 'to' names no type");
  }

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    const DType to = target(call);
    if (x.declared() == to && !is_tiny_float(to)) return call.set(0, x);
    if (to == DType::String) return call.set(0, to_strings(x));
    if (x.dtype() == DType::String) return call.set(0, converted(from_strings(x, to), to));
    if (call.exact() && holds(to, x.declared()))
      return call.set(0, x.dtype() == DType::Float64 ? x.declared_as(to) : x.cast(to));
    call.set(0, converted(x, to));
  }

  static Role role(size_t /*output*/) { return Role::Converts; }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const DType from = call.type();
    const DType to = target(call);
    if (to == DType::String) {
      return from == to || is_integer(from)
                 ? Rule::equal()
                 : Rule::custom([&call](const Tensor& got) { return judge_text(call.input(0), got); });
    }
    if (to == DType::Bool || holds(to, from) || (is_integer(to) && !is_float(from) && from != DType::String)) {
      return Rule::equal();
    }
    if (is_integer(to))
      return Rule::equal().unless(
          [&call, to](int64_t i, double got) { return integer_excuse(call.input(0), to, i, got); });
    // The oracle has rounded too, so the two must agree: a bound under half an ulp only tells the noise that this node
    // rounds. Integers are exact until they are rounded, and then the same in every runtime.
    return (is_float(from) ? Rule::ulps(0.25) : Rule::equal()).unless([&call, to, this](int64_t i, double got) {
      return float_excuse(source_at(call.input(0), i), element_at(call.result(0), i), to, got);
    });
  }

 private:
  enum class Rounding : uint8_t { Up, Down, Nearest };

  static bool is_tiny_float(DType type) { return is_float(type) && size_of(type) == 1; }
  static bool lacks_negative_zero(DType type) { return type == DType::Float8E4M3FNUZ || type == DType::Float8E5M2FNUZ; }
  static double source_at(const Tensor& x, int64_t i) {
    return x.dtype() == DType::String ? parse<double>(x.data<std::string>()[i]).value_or(NAN) : element_at(x, i);
  }

  DType target(const Call& call) const { return to_ != DType::Undefined ? to_ : call.input(1).declared(); }

  Tensor converted(const Tensor& x, DType to) const {
    if (is_float(x.dtype()) && is_integer(to) && info(to).bits < 8) return zero_beyond(x, to).cast(to);
    if (!is_tiny_float(to)) return x.cast(to);
    Tensor y(to, x.shape());
    auto* bits = static_cast<uint8_t*>(y.raw());
    parallel_for(x.size(), grain_for(16), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) bits[i] = encode(to, element_at(x, i));
    });
    return y;
  }

  uint8_t encode(DType to, double value) const {
    if (to == DType::Float8E8M0) return encode_exponent(value);
    const bool saturate = saturate_ && (saturates_infinity_ || !std::isinf(value) || !lacks_negative_zero(to));
    return static_cast<uint8_t>(encode_float(to, value, saturate));
  }

  uint8_t encode_exponent(double value) const {
    constexpr uint8_t kNaN = 255;
    const double size = std::fabs(value);
    if (std::isnan(size)) return kNaN;
    if (size > 0x1p127) return saturate_ ? kNaN - 1 : kNaN;
    if (size < 0x1p-127) return saturate_ ? 0 : kNaN;
    int exponent = 0;
    const double fraction = std::frexp(size, &exponent);
    const bool up = rounding_ == Rounding::Up ? fraction > 0.5 : rounding_ == Rounding::Nearest && fraction >= 0.75;
    return static_cast<uint8_t>(exponent + (up ? 127 : 126));
  }

  double rounded(DType to, double value) const {
    return is_tiny_float(to) ? decode_float(to, encode(to, value)) : round_to(to, value);
  }

  Ruling float_excuse(double x, double exact, DType to, double got) const {
    const auto gives = [got](double value) { return got == value || (std::isnan(got) && std::isnan(value)); };
    // Going through float32 rounds twice, which differs only right beside a tie.
    if (to != DType::Float64 && gives(rounded(to, round_to(DType::Float32, x)))) return Ruling::ok();
    if (to == DType::Float8E8M0) {
      if (std::signbit(x)) return Ruling::unspecified("the specification leaves a negative float8_e8m0 open");
      const bool rounds_into_range =
          (x > 0x1p127 && x < 0x1p128 && got == 0x1p127) || (x < 0x1p-127 && x > 0x1p-128 && got == 0x1p-127);
      return rounds_into_range
                 ? Ruling::unspecified("the specification does not say whether the range is tested before rounding")
                 : Ruling::wrong();
    }
    if (info(to).bits < 8 && (std::isnan(x) || std::fabs(x) > highest(to))) {
      return Ruling::unspecified("the type has neither NaN nor infinity");
    }
    if (saturate_ && !saturates_infinity_ && lacks_negative_zero(to) && std::isinf(x) &&
        got == std::copysign(highest(to), x)) {
      return Ruling::unspecified("versions of the specification differ on whether infinity saturates");
    }
    if (is_tiny_float(to) || std::fabs(exact) <= std::fabs(x) || !std::isfinite(exact)) return Ruling::wrong();
    // The tables ask for rounding to nearest only for the 8-bit types.
    const double below = round_to(to, exact - std::copysign(1.25 * unit_roundoff(to), exact) *
                                                  std::fmax(std::fabs(exact), 1.6 * smallest_normal(to)));
    return gives(below) ? Ruling::imprecise("the cast truncates, and does not round to nearest") : Ruling::wrong();
  }

  static Ruling integer_excuse(const Tensor& x, DType to, int64_t i, double got) {
    if (x.dtype() == DType::String && !parse_integer_bits(x.data<std::string>()[i])) {
      return Ruling::unspecified("the specification leaves the cast of a float's text to an integer open");
    }
    const double value = source_at(x, i);
    if (!in_range(to, std::trunc(value)))
      return Ruling::unspecified("the specification leaves a cast beyond an integer's range open");
    // Truncation is C's rule and numpy's, but neither has integers of under a byte.
    return info(to).bits < 8 && (std::fabs(got - value) <= 0.5 || !in_range(to, std::round(value)))
               ? Ruling::unspecified("the specification does not say how a float is rounded to so narrow an integer")
               : Ruling::wrong();
  }

  static Ruling judge_text(const Tensor& input, const Tensor& got) {
    if (got.dtype() != DType::String || got.shape() != input.shape()) return Ruling::wrong();
    const Tensor x = input.narrowed();
    Ruling ruling = Ruling::ok();
    for (int64_t i = 0; i < x.size(); ++i) {
      const std::string& text = got.data<std::string>()[i];
      const double value = element_at(x, i);
      if (x.dtype() == DType::Bool) {
        const bool spelt = value != 0 ? text == "1" || text == "true" || text == "True"
                                      : text == "0" || text == "false" || text == "False";
        if (!spelt) return Ruling::wrong(fmt::format("element {} does not spell its truth value", i));
        continue;
      }
      const auto read = parse<double>(text);
      if (read && (round_to(x.dtype(), *read) == value || (std::isnan(*read) && std::isnan(value)))) continue;
      // C prints six digits or six decimals by default.
      if (!read || !(std::fabs(*read - value) <= 5e-6 * std::fmax(std::fabs(value), 0.1)) || std::isinf(value)) {
        return Ruling::wrong(fmt::format("element {} does not read as {}", i, value));
      }
      ruling = Ruling::unspecified("the specification does not say how many digits are written");
    }
    return ruling;
  }

  DType to_ = DType::Undefined;  // For CastLike it comes with the second input.
  bool saturate_, saturates_infinity_;
  Rounding rounding_;
};

class BitCast : public Lossless {
 public:
  explicit BitCast(const Node& node) : to_(node.attr<DType>("to")) {}

  void run(Call& call) const {
    const Tensor x = call.input(0).narrowed();
    const int bits = info(to_).bits;
    if (bits == 0 || bits != info(x.dtype()).bits) fail("cannot read the bits of {} as {}", x.dtype(), to_);
    if (bits >= 8 && to_ != DType::Bool) return call.set(0, x.reinterpreted(to_));
    // In memory a bool is 0 or 1, and a narrow signed integer has its sign extended.
    const Tensor bytes = x.reinterpreted(DType::UInt8);
    if (to_ == DType::Bool || is_integer(to_)) return call.set(0, bytes.cast(to_));
    Tensor y = bytes.clone();
    for (uint8_t& byte : y.span<uint8_t>()) byte &= (1 << bits) - 1;
    call.set(0, y.reinterpreted(to_));
  }

 private:
  DType to_;
};

}  // namespace

void register_cast(Registry& ops) {
  ops.add<Cast>("Cast", {}, false);
  ops.add<Cast>("CastLike", {}, true);
  ops.add<BitCast>("BitCast");
}

}  // namespace lockstep
