#include "core/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "core/error.h"

namespace lockstep {

const TypeInfo detail::kTypeInfo[] = {
    {"undefined", TypeKind::None, 0, 0},
    {"float32", TypeKind::Float, 32, 4},
    {"uint8", TypeKind::Unsigned, 8, 1},
    {"int8", TypeKind::Signed, 8, 1},
    {"uint16", TypeKind::Unsigned, 16, 2},
    {"int16", TypeKind::Signed, 16, 2},
    {"int32", TypeKind::Signed, 32, 4},
    {"int64", TypeKind::Signed, 64, 8},
    {"string", TypeKind::String, 0, sizeof(std::string)},
    {"bool", TypeKind::Bool, 8, 1},
    {"float16", TypeKind::Float, 16, 2},
    {"float64", TypeKind::Float, 64, 8},
    {"uint32", TypeKind::Unsigned, 32, 4},
    {"uint64", TypeKind::Unsigned, 64, 8},
    {"complex64", TypeKind::Complex, 64, 8},
    {"complex128", TypeKind::Complex, 128, 16},
    {"bfloat16", TypeKind::Float, 16, 2},
    {"float8_e4m3fn", TypeKind::Float, 8, 1},
    {"float8_e4m3fnuz", TypeKind::Float, 8, 1},
    {"float8_e5m2", TypeKind::Float, 8, 1},
    {"float8_e5m2fnuz", TypeKind::Float, 8, 1},
    {"uint4", TypeKind::Unsigned, 4, 1},
    {"int4", TypeKind::Signed, 4, 1},
    {"float4_e2m1fn", TypeKind::Float, 4, 1},
    {"float8_e8m0fnu", TypeKind::Float, 8, 1},
    {"uint2", TypeKind::Unsigned, 2, 1},
    {"int2", TypeKind::Signed, 2, 1},
    {"float6_e2m3fn", TypeKind::Float, 6, 1},
    {"float6_e3m2fn", TypeKind::Float, 6, 1},
};

namespace {

constexpr int64_t kTypeCount = std::size(detail::kTypeInfo);
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Which bit patterns are not finite numbers.
enum class Specials {
  Ieee,             // The top exponent holds infinity and NaN.
  NanAllOnes,       // No infinity.
  NanNegativeZero,  // No infinity and no negative zero.
  None,
};

struct Format {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  uint32_t sign() const { return 1U << (exponent_bits + mantissa_bits); }
  uint32_t infinity() const { return sign() - (1U << mantissa_bits); }
  uint32_t largest() const {
    if (specials == Specials::Ieee) return infinity() - 1;
    return sign() - (specials == Specials::NanAllOnes ? 2 : 1);
  }
  uint32_t nan(uint32_t sign_bit) const {
    if (specials == Specials::Ieee) return sign_bit | infinity() | (1U << (mantissa_bits - 1));
    return specials == Specials::NanAllOnes ? sign_bit | (sign() - 1) : sign();
  }
};

Format format_of(DType type) {
  switch (type) {
    case DType::Float64: return {11, 52, 1023, Specials::Ieee};
    case DType::Float32: return {8, 23, 127, Specials::Ieee};
    case DType::Float16: return {5, 10, 15, Specials::Ieee};
    case DType::BFloat16: return {8, 7, 127, Specials::Ieee};
    case DType::Float8E4M3FN: return {4, 3, 7, Specials::NanAllOnes};
    case DType::Float8E4M3FNUZ: return {4, 3, 8, Specials::NanNegativeZero};
    case DType::Float8E5M2: return {5, 2, 15, Specials::Ieee};
    case DType::Float8E5M2FNUZ: return {5, 2, 16, Specials::NanNegativeZero};
    case DType::Float8E8M0: return {8, 0, 127, Specials::NanAllOnes};
    case DType::Float6E2M3: return {2, 3, 1, Specials::None};
    case DType::Float6E3M2: return {3, 2, 3, Specials::None};
    case DType::Float4E2M1: return {2, 1, 1, Specials::None};
    default: fail("{} is not a float type", type);
  }
}

// 2^exponent, for the exponent of a normal double.
double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52); }

// E8M0 has no sign, no zero and no subnormals: only the powers of two from 2^-127 to 2^127.
uint16_t encode_power_of_two(double value, bool saturate) {
  constexpr uint16_t kNanBits = 255;
  if (std::isnan(value) || value < 0) return kNanBits;
  if (value == 0) return saturate ? 0 : kNanBits;
  int exponent = 1024;
  if (std::isfinite(value) && std::frexp(value, &exponent) < 0.75) --exponent;
  if (exponent > 127) return saturate ? kNanBits - 1 : kNanBits;
  return static_cast<uint16_t>(std::max(exponent + 127, 0));
}

}  // namespace

DType dtype_from_onnx(int64_t number) {
  if (number < 0) fail("there is no element type {}", number);
  if (number >= kTypeCount) {
    fail(
        "there is no element type {} in the ONNX that Lockstep knows; if a newer onnx wrote the model, upgrade "
        "Lockstep",
        number);
  }
  return static_cast<DType>(number);
}

DType dtype_from_name(std::string_view name) {
  for (int64_t i = 1; i < kTypeCount; ++i) {
    if (detail::kTypeInfo[i].name == name) return static_cast<DType>(i);
  }
  fail("ONNX has no element type '{}'", name);
}

double unit_roundoff(DType type) { return is_float(type) ? power_of_two(-format_of(type).mantissa_bits - 1) : 0; }

double smallest_normal(DType type) {
  if (!is_float(type)) return 0;
  return power_of_two(type == DType::Float8E8M0 ? -127 : 1 - format_of(type).bias);
}

double highest(DType type) {
  if (type == DType::Float64) return std::numeric_limits<double>::max();
  if (type == DType::Float32) return std::numeric_limits<float>::max();
  if (type == DType::Bool) return 1;
  if (is_integer(type)) return power_of_two(info(type).bits - (is_signed_integer(type) ? 1 : 0)) - 1;
  return decode_float(type, static_cast<uint16_t>(format_of(type).largest()));
}

double lowest(DType type) {
  if (type == DType::Float8E8M0) return smallest_normal(type);
  if (is_float(type)) return -highest(type);
  return is_signed_integer(type) ? -power_of_two(info(type).bits - 1) : 0;
}

double decode_float(DType type, uint16_t bits) {
  if (type == DType::Float8E8M0) return bits == 255 ? kNaN : power_of_two(bits - 127);
  const Format format = format_of(type);
  const uint32_t magnitude = bits & (format.sign() - 1);
  const double sign = (bits & format.sign()) != 0 ? -1 : 1;
  if (format.specials == Specials::NanNegativeZero && bits == format.sign()) return kNaN;
  if (magnitude > format.largest()) {
    const bool infinite = format.specials == Specials::Ieee && magnitude == format.infinity();
    return std::copysign(infinite ? kInfinity : kNaN, sign);
  }
  const int exponent = static_cast<int>(magnitude >> format.mantissa_bits);
  const uint32_t one = 1U << format.mantissa_bits;
  const uint32_t significand = (magnitude & (one - 1)) + (exponent > 0 ? one : 0);
  return sign * significand * power_of_two(std::max(exponent, 1) - format.bias - format.mantissa_bits);
}

uint16_t encode_float(DType type, double value, bool saturate) {
  if (type == DType::Float8E8M0) return encode_power_of_two(value, saturate);
  const Format format = format_of(type);
  const uint32_t sign = std::signbit(value) ? format.sign() : 0;
  if (std::isnan(value)) return static_cast<uint16_t>(format.nan(sign));

  const double size = std::min(std::fabs(value), 0x1p200);  // Past every narrow format, and still finite.
  const int exponent = std::max(static_cast<int>(std::bit_cast<uint64_t>(size) >> 52) - 1023, 1 - format.bias);
  // Adding and removing 2^52 rounds to an integer, ties to even. A carry out of the mantissa raises the exponent.
  const double significand = (size * power_of_two(format.mantissa_bits - exponent) + 0x1p52) - 0x1p52;
  auto magnitude =
      (static_cast<uint32_t>(exponent + format.bias - 1) << format.mantissa_bits) + static_cast<uint32_t>(significand);
  if (magnitude > format.largest()) {
    if (saturate || format.specials == Specials::None) {
      magnitude = format.largest();
    } else if (format.specials == Specials::Ieee) {
      magnitude = format.infinity();
    } else {
      return static_cast<uint16_t>(format.nan(sign));
    }
  }
  if (magnitude == 0 && format.specials == Specials::NanNegativeZero) return 0;
  return static_cast<uint16_t>(sign | magnitude);
}

}  // namespace lockstep
