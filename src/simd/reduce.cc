#include "simd/reduce.h"

#include <algorithm>

#include "simd/by_type.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/reduce.cc"
#include <hwy/foreach_target.h>

#include "simd/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <Fold kFold, class T>
struct Folder {
  static constexpr bool kAdds = kFold == Fold::Sum || kFold == Fold::AbsSum || kFold == Fold::SquareSum;
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();
  // Minus zero is the true identity of addition: it keeps the sign of a sum of minus zeros.
  static constexpr T kIdentity = kAdds                    ? T{-0.0}
                                 : kFold == Fold::Product ? 1
                                 : kFold == Fold::Max     ? -kInfinity
                                                          : kInfinity;

  template <class D, class V = hn::Vec<D>>
  static HWY_INLINE V step([[maybe_unused]] D d, V so_far, V x) {
    if constexpr (kFold == Fold::Sum) return so_far + x;
    if constexpr (kFold == Fold::AbsSum) return so_far + hn::Abs(x);
    if constexpr (kFold == Fold::SquareSum) return hn::MulAdd(x, x, so_far);
    if constexpr (kFold == Fold::Product) return so_far * x;
    // A mask's bits, all set, are a NaN.
    if constexpr (kFold == Fold::Max) return hn::Or(vec::at_least(so_far, x), hn::VecFromMask(d, hn::IsNaN(x)));
    if constexpr (kFold == Fold::Min) return hn::Or(vec::at_most(so_far, x), hn::VecFromMask(d, hn::IsNaN(x)));
  }

  template <class D>
  static HWY_INLINE T across_lanes(D d, hn::Vec<D> v) {
    if constexpr (kAdds) {
      return hn::GetLane(hn::SumOfLanes(d, v));
    } else if constexpr (kFold == Fold::Product) {
      HWY_ALIGN T lanes[hn::MaxLanes(D())];
      hn::Store(v, d, lanes);
      for (size_t i = 1; i < hn::Lanes(d); ++i) lanes[0] *= lanes[i];
      return lanes[0];
    } else {
      if (!hn::AllFalse(d, hn::IsNaN(v))) return std::numeric_limits<T>::quiet_NaN();
      return hn::GetLane(kFold == Fold::Max ? hn::MaxOfLanes(d, v) : hn::MinOfLanes(d, v));
    }
  }

  static void rows(const T* x, int64_t rows, int64_t length, T* y) {
    const hn::ScalableTag<T> d;
    using V = hn::Vec<decltype(d)>;
    const auto next = [d](V so_far, V v) HWY_ATTR { return step(d, so_far, v); };
    const auto merge = [d](V a, V b) HWY_ATTR { return kAdds ? a + b : step(d, a, b); };
    if (length < row::lanes(d)) {
      const hn::CappedTag<T, 1> one;
      for (int64_t r = 0; r < rows; ++r, x += length) {
        auto so_far = hn::Set(one, kIdentity);
        for (int64_t j = 0; j < length; ++j) so_far = step(one, so_far, hn::LoadU(one, x + j));
        y[r] = hn::GetLane(so_far);
      }
      return;
    }
    for (int64_t r = 0; r < rows; ++r, x += length) {
      y[r] = across_lanes(d, row::fold(d, x, length, hn::Set(d, kIdentity), next, merge));
    }
  }

  template <int kRows>
  static HWY_INLINE void add_rows(const T* x, int64_t stride, int64_t columns, T* y) {
    row::each<T>(columns, [=](auto d, int64_t c) HWY_ATTR {
      auto so_far = hn::LoadU(d, y + c);
      for (int j = 0; j < kRows; ++j) so_far = step(d, so_far, hn::LoadU(d, x + j * stride + c));
      hn::StoreU(so_far, d, y + c);
    });
  }

  static void columns(const T* x, int64_t length, int64_t stride, int64_t columns, T* y) {
    std::fill_n(y, columns, kIdentity);
    int64_t j = 0;
    for (; j + 4 <= length; j += 4) add_rows<4>(x + j * stride, stride, columns, y);
    for (; j < length; ++j) add_rows<1>(x + j * stride, stride, columns, y);
  }
};

template <class T, class Visitor>
void with_folder(Fold fold, const Visitor& visit) {
  switch (fold) {
    case Fold::Sum: return visit(Folder<Fold::Sum, T>());
    case Fold::AbsSum: return visit(Folder<Fold::AbsSum, T>());
    case Fold::SquareSum: return visit(Folder<Fold::SquareSum, T>());
    case Fold::Product: return visit(Folder<Fold::Product, T>());
    case Fold::Max: return visit(Folder<Fold::Max, T>());
    case Fold::Min: return visit(Folder<Fold::Min, T>());
  }
}

template <class T>
void along_rows(Fold fold, const T* x, int64_t rows, int64_t length, T* y) {
  with_folder<T>(fold, [=](auto folder) HWY_ATTR { folder.rows(x, rows, length, y); });
}

template <class T>
void along_columns(Fold fold, const T* x, int64_t length, int64_t stride, int64_t columns, T* y) {
  with_folder<T>(fold, [=](auto folder) HWY_ATTR { folder.columns(x, length, stride, columns, y); });
}

template <class V>
HWY_INLINE auto matches(V x, V extreme) {
  return hn::Or(x == extreme, hn::IsNaN(x));
}

template <class T>
int64_t locate_in_row(bool last, const T* x, int64_t length, T extreme) {
  const hn::ScalableTag<T> d;
  const int64_t n = row::lanes(d);
  int64_t start = 0;
  // Drops vectors with no match from the favoured end, until the match lies within one vector's worth.
  while (length > n) {
    const bool found =
        !hn::AllFalse(d, matches(hn::LoadU(d, x + start + (last ? length - n : 0)), hn::Set(d, extreme)));
    start += last == found ? (found ? length - n : n) : 0;
    length = found ? n : length - n;
  }
  int64_t index = 0;
  for (int64_t step = 0; step < length; ++step) {  // With no branch, since one could not be predicted.
    const int64_t j = start + (last ? step : length - 1 - step);
    index += (j - index) & -static_cast<int64_t>((x[j] == extreme) | (x[j] != x[j]));
  }
  return index;
}

template <class T>
void locate(Fold fold, bool last, const T* x, int64_t length, int64_t stride, int64_t count, int64_t* y) {
  constexpr int64_t kBlock = 256;
  constexpr int64_t kRun = 1 << 24;  // The indices within one are exact as floats.
  T extremes[kBlock], indices[kBlock];
  // Rows are searched while they are still in the cache.
  const int64_t block = stride == 1 ? std::clamp<int64_t>(4096 / length, 1, kBlock) : kBlock;
  for (int64_t first = 0; first < count; first += block) {
    const int64_t n = std::min(block, count - first);
    if (stride == 1) {
      along_rows(fold, x + first * length, n, length, extremes);
      for (int64_t i = 0; i < n; ++i) y[first + i] = locate_in_row(last, x + (first + i) * length, length, extremes[i]);
      continue;
    }
    along_columns(fold, x + first, length, stride, n, extremes);
    for (int64_t done = 0; done < length; done += kRun) {
      std::fill_n(indices, n, T{-1});
      for (int64_t step = 0; step < std::min(kRun, length - done); ++step) {
        const T* values = x + first + (last ? done + step : length - 1 - done - step) * stride;
        row::each<T>(n, [&](auto d, int64_t c) HWY_ATTR {
          const auto found = matches(hn::LoadU(d, values + c), hn::LoadU(d, extremes + c));
          hn::StoreU(hn::IfThenElse(found, hn::Set(d, static_cast<T>(step)), hn::LoadU(d, indices + c)), d,
                     indices + c);
        });
      }
      for (int64_t c = 0; c < n; ++c) {
        const int64_t step = done + static_cast<int64_t>(indices[c]);
        if (indices[c] >= 0) y[first + c] = last ? step : length - 1 - step;
      }
    }
  }
}

LOCKSTEP_BOTH_TYPES(locate);
LOCKSTEP_BOTH_TYPES(along_rows);
LOCKSTEP_BOTH_TYPES(along_columns);

}  // namespace
}  // namespace lockstep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::simd {

LOCKSTEP_EXPORT_BOTH(locate);
LOCKSTEP_EXPORT_BOTH(along_rows);
LOCKSTEP_EXPORT_BOTH(along_columns);

template <class T>
void fold_rows(Fold fold, const T* x, int64_t rows, int64_t length, T* y) {
  LOCKSTEP_DISPATCH(along_rows, fold, x, rows, length, y)
}
template void fold_rows(Fold, const float*, int64_t, int64_t, float*);
template void fold_rows(Fold, const double*, int64_t, int64_t, double*);

template <class T>
void fold_columns(Fold fold, const T* x, int64_t length, int64_t stride, int64_t columns, T* y) {
  LOCKSTEP_DISPATCH(along_columns, fold, x, length, stride, columns, y)
}
template void fold_columns(Fold, const float*, int64_t, int64_t, int64_t, float*);
template void fold_columns(Fold, const double*, int64_t, int64_t, int64_t, double*);

template <class T>
void locate_extremes(Fold fold, bool last, const T* x, int64_t length, int64_t stride, int64_t count, int64_t* y) {
  LOCKSTEP_DISPATCH(locate, fold, last, x, length, stride, count, y)
}
template void locate_extremes(Fold, bool, const float*, int64_t, int64_t, int64_t, int64_t*);
template void locate_extremes(Fold, bool, const double*, int64_t, int64_t, int64_t, int64_t*);

}  // namespace lockstep::simd
#endif
