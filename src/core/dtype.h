// Element types, and the arithmetic of their formats.
#pragma once

#include <fmt/format.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

namespace lockstep {

// Numbered as in ONNX's TensorProto. In memory a type narrower than a byte takes a whole byte: integers as int8_t or
// uint8_t, floats as their bit pattern. Only files pack them.
enum class DType : uint8_t {
  Undefined = 0,
  Float32,
  UInt8,
  Int8,
  UInt16,
  Int16,
  Int32,
  Int64,
  String,
  Bool,
  Float16,
  Float64,
  UInt32,
  UInt64,
  Complex64,
  Complex128,
  BFloat16,
  Float8E4M3FN,
  Float8E4M3FNUZ,
  Float8E5M2,
  Float8E5M2FNUZ,
  UInt4,
  Int4,
  Float4E2M1,
  Float8E8M0,
  UInt2,
  Int2,
  Float6E2M3,
  Float6E3M2,
};

enum class TypeKind : uint8_t { None, Float, Signed, Unsigned, Bool, Complex, String };

struct TypeInfo {
  std::string_view name;  // As numpy and ml_dtypes spell it.
  TypeKind kind;
  uint8_t bits;  // In a file.
  uint8_t size;  // Bytes in memory.
};

namespace detail {
extern const TypeInfo kTypeInfo[];
}

inline const TypeInfo& info(DType type) { return detail::kTypeInfo[static_cast<size_t>(type)]; }
inline std::string_view name(DType type) { return info(type).name; }
inline size_t size_of(DType type) { return info(type).size; }
inline bool is_float(DType type) { return info(type).kind == TypeKind::Float; }
inline bool is_signed_integer(DType type) { return info(type).kind == TypeKind::Signed; }
inline bool is_unsigned_integer(DType type) { return info(type).kind == TypeKind::Unsigned; }
inline bool is_integer(DType type) { return is_signed_integer(type) || is_unsigned_integer(type); }
inline bool is_complex(DType type) { return info(type).kind == TypeKind::Complex; }

// Both throw on a type that does not exist. 0 gives Undefined.
DType dtype_from_onnx(int64_t number);
DType dtype_from_name(std::string_view name);

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>) return DType::Float32;
  if constexpr (std::is_same_v<T, double>) return DType::Float64;
  if constexpr (std::is_same_v<T, bool>) return DType::Bool;
  if constexpr (std::is_same_v<T, int8_t>) return DType::Int8;
  if constexpr (std::is_same_v<T, uint8_t>) return DType::UInt8;
  if constexpr (std::is_same_v<T, int16_t>) return DType::Int16;
  if constexpr (std::is_same_v<T, uint16_t>) return DType::UInt16;
  if constexpr (std::is_same_v<T, int32_t>) return DType::Int32;
  if constexpr (std::is_same_v<T, uint32_t>) return DType::UInt32;
  if constexpr (std::is_same_v<T, int64_t>) return DType::Int64;
  if constexpr (std::is_same_v<T, uint64_t>) return DType::UInt64;
  if constexpr (std::is_same_v<T, std::string>) return DType::String;
  return DType::Undefined;
}

// The largest relative error of one rounding: 2^-24 for float32, and 0 for a type that is no float.
double unit_roundoff(DType type);
double smallest_normal(DType type);
// The finite range of a float or integer type. For 64-bit integers the upper end is rounded.
double lowest(DType type);
double highest(DType type);

// The value of a bit pattern in a float type of at most 16 bits.
double decode_float(DType type, uint16_t bits);
// The nearest pattern, ties to even. A value past the range becomes the largest finite one if `saturate` is set or the
// type has neither infinity nor NaN, and otherwise infinity or, lacking that, NaN.
uint16_t encode_float(DType type, double value, bool saturate = false);
// `value` rounded to any float type.
inline double round_to(DType type, double value) {
  if (type == DType::Float32) return static_cast<float>(value);
  if (type == DType::Float64) return value;
  return decode_float(type, encode_float(type, value));
}

}  // namespace lockstep

template <>
struct fmt::formatter<lockstep::DType> : fmt::formatter<fmt::string_view> {
  auto format(lockstep::DType type, format_context& context) const {
    return fmt::format_to(context.out(), "{}", lockstep::name(type));
  }
};
