#include "simd/binary.h"

#include <algorithm>
#include <functional>
#include <type_traits>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/binary.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// These loops are simple enough for the compiler to vectorise. Highway supplies the targets and picks among them.

#ifndef LOCKSTEP_SIMD_BINARY_FUNCTORS
#define LOCKSTEP_SIMD_BINARY_FUNCTORS
namespace lockstep::simd {
namespace {

// The type in which T's arithmetic wraps around and does not overflow.
template <class T>
using Wrapping = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;

template <Binary kOp>
struct BinaryFunctor {
  template <class T>
  HWY_INLINE auto operator()(T a, T b) const {
    using enum Binary;
    const auto product = [=] { return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b)); };
    if constexpr (kOp == Add) return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
    if constexpr (kOp == Sub) return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
    if constexpr (kOp == Mul) return product();
    if constexpr (kOp == Div) {
      if constexpr (std::is_integral_v<T>) {
        if (b == 0 || (std::is_signed_v<T> && b == static_cast<T>(-1))) return product();
      }
      return a / b;
    }
    if constexpr (kOp == Min) return (b < a) | (b != b) ? b : a;
    if constexpr (kOp == Max) return (b > a) | (b != b) ? b : a;
    if constexpr (kOp == PRelu) return std::less<T>()(a, 0) ? product() : a;
    if constexpr (kOp == Equal) return a == b;
    if constexpr (kOp == Less) return a < b;
    if constexpr (kOp == LessOrEqual) return a <= b;
  }
};

template <Logic kOp>
struct LogicFunctor {
  template <class T>
  HWY_INLINE T operator()(T a, T b) const {
    return static_cast<T>(kOp == Logic::And ? a & b : kOp == Logic::Or ? a | b : a ^ b);
  }
};

template <class T, class Functor>
void portable_map(const Tile& tile) {
  map_tile<T, T>(tile, Functor());
}

}  // namespace
}  // namespace lockstep::simd
#endif

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE {
namespace {

template <class T, class Functor>
void map(const Tile& tile) {
  map_tile<T, T>(tile, Functor());
}

template <class T, bool kFirstRepeats, bool kSecondRepeats>
HWY_INLINE void select_row(const uint8_t* condition, const T* a, const T* b, T* y, int64_t count) {
  const T a0 = *a;
  const T b0 = *b;
  for (int64_t i = 0; i < count; ++i) {
    const T first = kFirstRepeats ? a0 : a[i];
    const T second = kSecondRepeats ? b0 : b[i];
    y[i] = condition[i] != 0 ? first : second;
  }
}

template <class T>
void select(const Tile& tile) {
  const int64_t count = tile.columns;
  T* y = static_cast<T*>(tile.out);
  for (int64_t r = 0; r < tile.rows; ++r, y += count) {
    const auto* condition = tile.row<uint8_t>(0, r);
    const T* a = tile.row<T>(1, r);
    const T* b = tile.row<T>(2, r);
    if (tile.in[0].repeats) {
      const T* chosen = *condition != 0 ? a : b;
      if (tile.in[*condition != 0 ? 1 : 2].repeats) {
        std::fill_n(y, count, T{*chosen});
      } else if (chosen != y) {
        std::copy_n(chosen, count, y);
      }
    } else if (tile.in[1].repeats) {
      tile.in[2].repeats ? select_row<T, true, true>(condition, a, b, y, count)
                         : select_row<T, true, false>(condition, a, b, y, count);
    } else {
      tile.in[2].repeats ? select_row<T, false, true>(condition, a, b, y, count)
                         : select_row<T, false, false>(condition, a, b, y, count);
    }
  }
}

// Large tensors of integers are too rare to be worth a copy of their kernels for each target.
template <class T, size_t... kOps>
TileKernel pick(Binary op, std::index_sequence<kOps...> /*all*/) {
  if constexpr (std::is_integral_v<T>) {
    static constexpr TileKernel kKernels[] = {portable_map<T, BinaryFunctor<static_cast<Binary>(kOps)>>...};
    return kKernels[static_cast<size_t>(op)];
  } else {
    static constexpr TileKernel kKernels[] = {map<T, BinaryFunctor<static_cast<Binary>(kOps)>>...};
    return kKernels[static_cast<size_t>(op)];
  }
}

using AllBinary = std::make_index_sequence<static_cast<size_t>(Binary::LessOrEqual) + 1>;

}  // namespace

TileKernel float_kernel(Binary op, size_t size) {
  return size == sizeof(float) ? pick<float>(op, AllBinary()) : pick<double>(op, AllBinary());
}

TileKernel select_for(size_t size) {
  return size == 1 ? select<uint8_t> : size == 2 ? select<uint16_t> : size == 4 ? select<uint32_t> : select<uint64_t>;
}

}  // namespace lockstep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::simd {
namespace {

template <class T>
TileKernel logic_for(Logic op) {
  if (op == Logic::And) return portable_map<T, LogicFunctor<Logic::And>>;
  return op == Logic::Or ? portable_map<T, LogicFunctor<Logic::Or>> : portable_map<T, LogicFunctor<Logic::Xor>>;
}

}  // namespace

HWY_EXPORT(float_kernel);
HWY_EXPORT(select_for);

template <class T>
TileKernel binary_kernel(Binary op) {
  if constexpr (std::is_integral_v<T>) {
    return HWY_NAMESPACE::pick<T>(op, HWY_NAMESPACE::AllBinary());
  } else {
    return HWY_DYNAMIC_DISPATCH(float_kernel)(op, sizeof(T));
  }
}
template TileKernel binary_kernel<float>(Binary);
template TileKernel binary_kernel<double>(Binary);
template TileKernel binary_kernel<int32_t>(Binary);
template TileKernel binary_kernel<int64_t>(Binary);
template TileKernel binary_kernel<uint64_t>(Binary);

TileKernel logic_kernel(Logic op, size_t element_size) {
  switch (element_size) {
    case 1: return logic_for<uint8_t>(op);
    case 2: return logic_for<uint16_t>(op);
    case 4: return logic_for<uint32_t>(op);
    default: return logic_for<uint64_t>(op);
  }
}

TileKernel select_kernel(size_t element_size) { return HWY_DYNAMIC_DISPATCH(select_for)(element_size); }

}  // namespace lockstep::simd
#endif
