#include "core/convert.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "core/error.h"
#include "core/threads.h"

namespace lockstep {
namespace {

// Pairs without a direct loop go through a block of the source's widest kin: double, int64_t or uint64_t.
constexpr int64_t kBlock = 512;

template <class From, class To, class F>
void map(const void* from, void* to, int64_t count, F f) {
  const auto* in = static_cast<const From*>(from);
  auto* out = static_cast<To*>(to);
  for (int64_t i = 0; i < count; ++i) out[i] = static_cast<To>(f(in[i]));
}

template <class From, class To>
void map(const void* from, void* to, int64_t count) {
  map<From, To>(from, to, count, [](From x) { return x; });
}

// Both directions are free of branches, so that the loops vectorise.
float from_half(uint16_t half) {
  const uint32_t shifted = static_cast<uint32_t>(half & 0x7fff) << 13;
  const uint32_t scaled = std::bit_cast<uint32_t>(std::bit_cast<float>(shifted + (113U << 23)) - 0x1p-14F);
  const uint32_t normal = shifted + (shifted >= (31U << 23) ? 224U << 23 : 112U << 23);
  return std::bit_cast<float>((shifted < (1U << 23) ? scaled : normal) | static_cast<uint32_t>(half & 0x8000) << 16);
}

uint16_t to_half(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t size = bits & 0x7fffffff;
  // Adding 0.5 lets the hardware round at the spacing of float16's subnormals.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(size) + 0.5F) - (126U << 23);
  const uint32_t normal = (size - (112U << 23) + 0xfff + ((size >> 13) & 1)) >> 13;
  const uint32_t special = size > (255U << 23) ? 0x7e00 : 0x7c00;
  const uint32_t finite = size < (113U << 23) ? subnormal : normal;
  return static_cast<uint16_t>((size >= (143U << 23) ? special : finite) | ((bits >> 16) & 0x8000));
}

// Cutting to float32 with the last bit set where anything was lost lets a second rounding come out right.
uint16_t double_to_half(double value) {
  constexpr uint64_t kLost = (uint64_t{1} << 29) - 1;
  const auto bits = std::bit_cast<uint64_t>(value);
  return to_half(static_cast<float>(std::bit_cast<double>((bits | ((bits & kLost) + kLost)) & ~kLost)));
}

float from_bfloat(uint16_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }

// The two's complement bits of the truncated value.
uint64_t integer_bits(double value) {
  if (std::isnan(value)) return 0;
  if (value >= 0x1p64) return std::numeric_limits<uint64_t>::max();
  if (value >= 0x1p63) return static_cast<uint64_t>(value);
  return static_cast<uint64_t>(static_cast<int64_t>(std::max(value, -0x1p63)));
}

void floats_to_double(DType type, const void* from, double* to, int64_t count) {
  const auto decode = [type](uint16_t bits) { return decode_float(type, bits); };
  switch (type) {
    case DType::Float64: return map<double, double>(from, to, count);
    case DType::Float32: return map<float, double>(from, to, count);
    case DType::Float16: return map<uint16_t, double>(from, to, count, from_half);
    case DType::BFloat16: return map<uint16_t, double>(from, to, count, from_bfloat);
    default: return map<uint8_t, double>(from, to, count, decode);
  }
}

void integers_to_int64(DType type, const void* from, int64_t* to, int64_t count) {
  const bool is_signed = is_signed_integer(type);
  switch (size_of(type)) {
    case 1: return is_signed ? map<int8_t, int64_t>(from, to, count) : map<uint8_t, int64_t>(from, to, count);
    case 2: return is_signed ? map<int16_t, int64_t>(from, to, count) : map<uint16_t, int64_t>(from, to, count);
    case 4: return is_signed ? map<int32_t, int64_t>(from, to, count) : map<uint32_t, int64_t>(from, to, count);
    default: return map<int64_t, int64_t>(from, to, count);
  }
}

void store_integers(const uint64_t* from, DType type, void* to, int64_t count) {
  const int spare = 64 - info(type).bits;
  const auto signed_bits = [spare](uint64_t x) { return static_cast<int64_t>(x << spare) >> spare; };
  const auto unsigned_bits = [spare](uint64_t x) { return x << spare >> spare; };
  switch (size_of(type)) {
    case 1:
      return is_signed_integer(type) ? map<uint64_t, int8_t>(from, to, count, signed_bits)
                                     : map<uint64_t, uint8_t>(from, to, count, unsigned_bits);
    case 2: return map<uint64_t, uint16_t>(from, to, count);
    case 4: return map<uint64_t, uint32_t>(from, to, count);
    default: return map<uint64_t, uint64_t>(from, to, count);
  }
}

template <class Wide>
void store(const Wide* from, DType type, void* to, int64_t count) {
  const auto encode = [type](Wide x) { return encode_float(type, static_cast<double>(x)); };
  if (type == DType::Bool) return map<Wide, bool>(from, to, count, [](Wide x) { return x != 0; });
  if (type == DType::Float32) return map<Wide, float>(from, to, count);
  if (type == DType::Float64) return map<Wide, double>(from, to, count);
  if (is_float(type) && size_of(type) == 2) return map<Wide, uint16_t>(from, to, count, encode);
  if (is_float(type)) return map<Wide, uint8_t>(from, to, count, encode);
  uint64_t bits[kBlock];
  if constexpr (std::is_floating_point_v<Wide>) {
    // The double nearest to the largest int64 is 2^63, which would wrap to the smallest.
    const double limit = type == DType::Int64 ? 0x1p63 : std::numeric_limits<double>::quiet_NaN();
    map<double, uint64_t>(from, bits, count, [limit](double x) {
      return x >= limit ? uint64_t{std::numeric_limits<int64_t>::max()} : integer_bits(x);
    });
  } else {
    map<Wide, uint64_t>(from, bits, count);
  }
  store_integers(bits, type, to, count);
}

#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
[[gnu::target_clones("avx2", "default"), gnu::flatten]]
#endif
void convert_block(DType from_type, const void* from, DType to_type, void* to, int64_t count) {
  if (to_type == DType::Float64 && is_float(from_type)) {
    return floats_to_double(from_type, from, static_cast<double*>(to), count);
  }
  if (to_type == DType::Float64) {
    switch (from_type) {
      case DType::Int32: return map<int32_t, double>(from, to, count);
      case DType::Int8: return map<int8_t, double>(from, to, count);
      case DType::UInt8: return map<uint8_t, double>(from, to, count);
      default: break;
    }
  }
  if (to_type == DType::Float32) {
    switch (from_type) {
      case DType::Int8: return map<int8_t, float>(from, to, count);
      case DType::Float64: return map<double, float>(from, to, count);
      case DType::Float16: return map<uint16_t, float>(from, to, count, from_half);
      case DType::BFloat16: return map<uint16_t, float>(from, to, count, from_bfloat);
      case DType::Int32: return map<int32_t, float>(from, to, count);
      case DType::UInt8:
      case DType::Bool: return map<uint8_t, float>(from, to, count);
      default: break;
    }
  }
  if (from_type == DType::Float32 && to_type == DType::Float16) return map<float, uint16_t>(from, to, count, to_half);
  if (from_type == DType::Float64 && to_type == DType::Float16)
    return map<double, uint16_t>(from, to, count, double_to_half);

  if (is_float(from_type)) {
    double wide[kBlock];
    floats_to_double(from_type, from, wide, count);
    store(wide, to_type, to, count);
  } else if (from_type == DType::UInt64) {
    store(static_cast<const uint64_t*>(from), to_type, to, count);
  } else {
    int64_t wide[kBlock];
    integers_to_int64(from_type, from, wide, count);
    store(wide, to_type, to, count);
  }
}

bool is_number(DType type) { return is_float(type) || is_integer(type) || type == DType::Bool; }

}  // namespace

void convert(DType from_type, const void* from, DType to_type, void* to, int64_t count) {
  if (!is_number(from_type) || !is_number(to_type)) fail("expected {}, but got {}", to_type, from_type);
  parallel_for(count, 64 * kBlock, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += kBlock) {
      convert_block(from_type, static_cast<const char*>(from) + i * size_of(from_type), to_type,
                    static_cast<char*>(to) + i * size_of(to_type), std::min(kBlock, end - i));
    }
  });
}

}  // namespace lockstep
