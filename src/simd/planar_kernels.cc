#include "simd/planar_kernels.h"

#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/planar_kernels.cc"
#include <hwy/foreach_target.h>

#include "simd/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE {
namespace {

template <class T>
HWY_INLINE void copy_row(const T* from, int64_t count, T* to) {
  for_each_vector<T>(count, [&](auto d, int64_t i) HWY_ATTR { hn::StoreU(hn::LoadU(d, from + i), d, to + i); });
}

template <class T>
void copy_runs(std::span<const Staging::Run> runs, int64_t step, const T* source, T* staged) {
  for (const Staging::Run& run : runs) {
    const T* from = source + run.from;
    T* to = staged + run.to;
    int64_t i = 0;
    if (step == 1) {
      copy_row(from, run.count, to);
      continue;
    }
#if HWY_TARGET != HWY_SCALAR
    const Tag<T> d;
    for (; step == 2 && i + kLanes<T> < run.count; i += kLanes<T>) {
      hn::StoreU(hn::ConcatEven(d, hn::LoadU(d, from + 2 * i + kLanes<T>), hn::LoadU(d, from + 2 * i)), d, to + i);
    }
#endif
    for (; i < run.count; ++i) to[i] = from[i * step];
  }
}

template <class T>
void add_runs(std::span<const Staging::Run> runs, const T* source, T* sums) {
  const Tag<T> d;
  for (const Staging::Run& run : runs) {
    const T* from = source + run.from;
    T* to = sums + run.to;
    int64_t i = 0;
    for (; i + kLanes<T> <= run.count; i += kLanes<T>)
      hn::StoreU(hn::Add(hn::LoadU(d, to + i), hn::LoadU(d, from + i)), d, to + i);
    if (const int64_t rest = run.count - i; rest > 0)
      vec::store_partial(hn::Add(vec::load_partial(d, to + i, rest), vec::load_partial(d, from + i, rest)), d, to + i,
                         rest);
  }
}

template <class T>
void gather_rows(const T* from, std::span<const int64_t> starts, int64_t width, T* to) {
  for (const int64_t start : starts) {
    copy_row(from + start, width, to);
    to += width;
  }
}

// out[i] = step(... step(first, x[taps[0] + i], 0) ..., x[taps[t] + i], t), several vectors at a time.
template <int kVectors, class T, class Step>
HWY_INLINE void fold_vectors(const T* x, std::span<const int64_t> taps, T first, T* out, const Step& step) {
  const Tag<T> d;
  Vector<T> folded[kVectors];
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) folded[v] = hn::Set(d, first);
  for (size_t t = 0; t < taps.size(); ++t) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) folded[v] = step(folded[v], hn::LoadU(d, x + taps[t] + v * kLanes<T>), t);
  }
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) hn::StoreU(folded[v], d, out + v * kLanes<T>);
}

template <class T, class Step>
HWY_INLINE void fold_taps(const T* x, std::span<const int64_t> taps, T first, int64_t count, T* out, const Step& step) {
  static_assert(8 * kLanes<T> <= Staging::kSlack);
  int64_t i = 0;
  for (; i + 3 * kLanes<T> < count; i += 8 * kLanes<T>) fold_vectors<8>(x + i, taps, first, out + i, step);
  if (i < count) fold_vectors<3>(x + i, taps, first, out + i, step);
}

template <class T>
void weighted_sum(const T* x, std::span<const int64_t> taps, const T* weights, int64_t count, T* out) {
  fold_taps(x, taps, T{0}, count, out, [&](Vector<T> sum, Vector<T> value, size_t t) HWY_ATTR {
    return hn::MulAdd(hn::Set(Tag<T>(), weights[t]), value, sum);
  });
}

template <class T>
void maximum_of_taps(const T* x, std::span<const int64_t> taps, int64_t count, T* out) {
  fold_taps(x, taps, -std::numeric_limits<T>::infinity(), count, out,
            [](Vector<T> best, Vector<T> value, size_t) HWY_ATTR { return max_or_nan(Tag<T>(), best, value); });
}

// For a panel of two vectors, each of which has its lanes from one piece or two. Returns whether it is such.
template <class T>
HWY_INLINE bool blend_panel(const T* x, std::span<const int64_t> taps, std::span<const Staging::Run> pieces, T* panel) {
  const Tag<T> d;
  const T* from[2][2];
  int64_t split[2];
  for (int64_t v = 0; v < 2; ++v) {
    const int64_t first = v * kLanes<T>;
    while (pieces.size() > 1 && pieces[1].to <= first) pieces = pieces.subspan(1);
    const auto reaches = [&](size_t k) { return k < pieces.size() && pieces[k].to < first + kLanes<T>; };
    if (reaches(2)) return false;
    const Staging::Run& second = pieces[reaches(1) ? 1 : 0];
    from[v][0] = x + pieces[0].from - pieces[0].to + first;
    from[v][1] = x + second.from - second.to + first;
    split[v] = reaches(1) ? second.to - first : kLanes<T>;
  }
  const auto low = hn::FirstN(d, split[0]);
  const auto high = hn::FirstN(d, split[1]);
  for (const int64_t tap : taps) {
    hn::StoreU(hn::IfThenElse(low, hn::LoadU(d, from[0][0] + tap), hn::LoadU(d, from[0][1] + tap)), d, panel);
    hn::StoreU(hn::IfThenElse(high, hn::LoadU(d, from[1][0] + tap), hn::LoadU(d, from[1][1] + tap)), d,
               panel + kLanes<T>);
    panel += 2 * kLanes<T>;
  }
  return true;
}

// Each piece is copied in whole vectors. What it spills over is then overwritten by the next piece, or the next row.
template <class T>
void pack_panel(const T* x, std::span<const int64_t> taps, std::span<const Staging::Run> pieces, int64_t width,
                T* panel) {
  const Tag<T> d;
  const auto copy = [&](const T* from, T* to) HWY_ATTR {
    for (int64_t i = 0; i < width; i += 2 * kLanes<T>) {
      hn::StoreU(hn::LoadU(d, from + i), d, to + i);
      hn::StoreU(hn::LoadU(d, from + i + kLanes<T>), d, to + i + kLanes<T>);
    }
  };
  if (pieces.size() == 1) {
    x += pieces[0].from;
    for (size_t t = 0; t < taps.size(); ++t) copy(x + taps[t], panel + t * width);
    return;
  }
  if (width == 2 * kLanes<T> && blend_panel(x, taps, pieces, panel)) return;
  for (size_t t = 0; t < taps.size(); ++t) {
    for (const Staging::Run& piece : pieces) copy(x + taps[t] + piece.from, panel + t * width + piece.to);
  }
}

template <class T>
constexpr PlanarKernels<T> kKernels = {copy_runs<T>,    add_runs<T>,        gather_rows<T>,
                                       weighted_sum<T>, maximum_of_taps<T>, pack_panel<T>};

const void* planar_table(bool wide) { return wide ? static_cast<const void*>(&kKernels<double>) : &kKernels<float>; }

}  // namespace
}  // namespace lockstep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::simd {

HWY_EXPORT(planar_table);

template <class T>
const PlanarKernels<T>& planar_kernels() {
  return *static_cast<const PlanarKernels<T>*>(HWY_DYNAMIC_DISPATCH(planar_table)(std::is_same_v<T, double>));
}

template const PlanarKernels<float>& planar_kernels();
template const PlanarKernels<double>& planar_kernels();

}  // namespace lockstep::simd
#endif
