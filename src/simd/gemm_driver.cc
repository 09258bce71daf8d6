#include "simd/gemm_driver.h"

#include <algorithm>

#include "core/shape.h"
#include "core/threads.h"
#include "simd/gemm_kernels.h"

namespace lockstep::simd {
namespace {

// A block of B and the next one share the L2 cache with A and C.
constexpr int64_t kBlockBytes = 144 << 10;
// For one that is packed on the way, and for each panel of a tile: processors with a tile of two have 1 MiB or more.
constexpr int64_t kFreshPanelBytes = 256 << 10;
// The rows that pass over a block of packed weights: enough to pay for fetching it, and few enough to keep their part
// of C in the cache from one block to the next.
constexpr int64_t kBandRows = 40 * kStripRows;
// Widening B in the kernel takes one step in seven from the products. With so many rows, widening it once is cheaper.
constexpr int64_t kWidenedFrom = 8 * kStripRows;
constexpr int64_t kCacheLine = 64;
constexpr double kWorthAThread = 1 << 17;  // Multiply-adds.

struct Range {
  int64_t first;
  int64_t last;
  int64_t size() const { return last - first; }
};

// The size of the fewest equal pieces, at most `largest` and a multiple of `unit`, that cover `total`.
int64_t even_piece(int64_t total, int64_t largest, int64_t unit) {
  if (total <= largest) return total;
  return ceil_div(ceil_div(total, ceil_div(total, largest)), unit) * unit;
}

// A thin product reads B where it lies. If that is large, a few rows at a time make streams that the hardware follows,
// where going down the columns would touch a new page with every step.
template <class T>
int64_t depth_of(const Product<T>& p) {
  const bool in_place = p.packed == nullptr && p.packer == nullptr && p.b.column_stride == 1 && p.m <= kStripRows;
  return in_place && p.n >= 256 && p.n * p.k > (1 << 16) ? 8 : block_depth(p.k);
}

// One thread's part of a product.
template <class T>
class Part {
 public:
  Part(const Product<T>& product, const GemmKernels<T>& kernels, Range rows, Range columns)
      : p_(product), kernels_(kernels), rows_(rows), columns_(columns), depth_(depth_of(product)) {
    narrow_ =
        p_.packed != nullptr ? p_.packed->narrow() : p_.packer == nullptr && p_.b.narrow && rows.size() < kWidenedFrom;
    const int64_t tile = kernels.tile_width;
    width_ = columns.size();
    const int64_t bytes = p_.packed != nullptr ? kBlockBytes : kFreshPanelBytes * tile / kernels.panel_width;
    if (width_ * depth_ * element_size() > bytes) {
      width_ = even_piece(width_, std::max(bytes / (depth_ * element_size()) / tile * tile, tile), tile);
    }
  }

  void run() {
    const int64_t band = p_.packed != nullptr ? even_piece(rows_.size(), kBandRows, kStripRows) : rows_.size();
    for (int64_t i = rows_.first; i < rows_.last; i += band) {
      const Range rows = {i, std::min(i + band, rows_.last)};
      if (p_.windows != nullptr) p_.windows->locate(i, rows.size(), starts_);
      for (int64_t j = columns_.first; j < columns_.last; j += width_) {
        for (int64_t k = 0; k < p_.k; k += depth_) multiply_block(rows, depth_from(k), columns_from(j));
      }
    }
  }

 private:
  int64_t element_size() const { return narrow_ ? sizeof(float) : sizeof(T); }
  int64_t padded(int64_t columns) const { return (columns + kernels_.panel_width - 1) & -kernels_.panel_width; }
  Range depth_from(int64_t k) const { return {k, std::min(k + depth_, p_.k)}; }
  Range columns_from(int64_t j) const { return {j, std::min(j + width_, columns_.last)}; }
  const char* packed_block(const PackedMatrix<T>& matrix, Range depth, Range columns) const {
    return static_cast<const char*>(matrix.data()) +
           (depth.first * padded(p_.n) + columns.first * depth.size()) * element_size();
  }

  void multiply_block(Range rows, Range depth, Range columns) {
    const int64_t panel = kernels_.panel_width;
    if (p_.packed != nullptr) {
      return multiply_strips(rows, depth, columns,
                             {packed_block(*p_.packed, depth, columns), panel, panel * depth.size(), narrow_});
    }
    // Packing does not pay if B is read just once or twice, or fits in the L1 cache as it is.
    const bool small = depth.size() * p_.b.row_stride * element_size() <= (16 << 10);
    if (p_.packer == nullptr && p_.b.column_stride == 1 && narrow_ == p_.b.narrow &&
        (rows.size() <= kStripRows || small)) {
      const Range whole = {columns.first, columns.first + (columns.size() & -panel)};
      const Panels in_place = {p_.b.from(depth.first, whole.first).data, p_.b.row_stride, panel, narrow_};
      if (whole.size() > 0) multiply_strips(rows, depth, whole, in_place);
      columns.first = whole.last;
      if (columns.size() == 0) return;
    }
    if (!has_block_) block_ = Buffer((padded(width_) * depth_ + panel) * element_size());
    has_block_ = true;
    if (p_.packer != nullptr) {
      (*p_.packer)(depth.first, depth.size(), columns.first, columns.size(), block_.data<T>());
    } else {
      kernels_.pack(p_.b.from(depth.first, columns.first), depth.size(), columns.size(), block_.data(), narrow_);
    }
    multiply_strips(rows, depth, columns, {block_.data(), panel, panel * depth.size(), narrow_});
  }

  std::span<const Segment> segments_in(Range depth) {
    if (p_.windows == nullptr) {
      segments_[0] = {0, depth.size()};
      return {segments_, 1};
    }
    const int64_t length = p_.k / static_cast<int64_t>(p_.windows->segments.size());
    size_t count = 0;
    for (int64_t k = depth.first, s = k / length; k < depth.last; k = ++s * length) {
      segments_[count++] = {p_.windows->segments[s] + k - s * length, std::min((s + 1) * length, depth.last) - k};
    }
    return {segments_, count};
  }

  // Spreads the fetching of the next block of weights, which comes from memory, over the work on this one.
  void plan_prefetch(Strip<T>& strip, Range rows, Range depth, Range columns) const {
    strip.ahead = reinterpret_cast<uintptr_t>(strip.b.data);
    if (p_.packed == nullptr || rows.size() <= kStripRows) return;
    const bool deeper = depth.last < p_.k;
    const Range next_depth = depth_from(deeper ? depth.last : 0);
    const Range next = deeper ? columns : columns_from(columns.last < columns_.last ? columns.last : columns_.first);
    const int64_t fetches = rows.size() / kStripRows * (padded(columns.size()) / kernels_.panel_width) * depth.size();
    const int64_t bytes = next_depth.size() * padded(next.size()) * element_size();
    const bool ends = !deeper && columns.last == columns_.last && rows.last == rows_.last && p_.following != nullptr;
    strip.ahead = reinterpret_cast<uintptr_t>(packed_block(ends ? *p_.following : *p_.packed, next_depth, next));
    strip.ahead_step = std::min(ceil_div(bytes, fetches), kCacheLine);
  }

  // The same for a B that is packed on the way and is larger than A, as weights are. Each panel fetches one more line
  // of the block that is packed next.
  bool plan_prefetch_in_place(Strip<T>& strip, Range depth, Range columns) const {
    const Matrix<T>& b = p_.b;
    if (p_.packed != nullptr || p_.packer != nullptr || rows_.size() <= kStripRows ||
        columns_.size() * b.element_size() <= rows_.size() * p_.a.element_size() ||
        (b.column_stride != 1 && b.row_stride != 1))
      return false;
    const bool deeper = depth.last < p_.k;
    if (!deeper && columns.last == columns_.last) return false;
    const Range next_depth = depth_from(deeper ? depth.last : 0);
    const Range next = deeper ? columns : columns_from(columns.last);
    const int64_t line = (b.column_stride == 1 ? next : next_depth).size() * b.element_size();
    strip.ahead = reinterpret_cast<uintptr_t>(b.from(next_depth.first, next.first).data);
    strip.ahead_step = std::min(ceil_div(line, depth.size()), kCacheLine);
    strip.ahead_gap = std::max(b.row_stride, b.column_stride) * b.element_size() - strip.ahead_step * depth.size();
    return true;
  }

  // With B packed just now, it is A that comes from memory. Each panel fetches one more row of it, and
  // the rows for which there is no panel are asked for at once.
  void prefetch_rows(Strip<T>& strip, int64_t row, Range depth) const {
    const int64_t size = p_.a.element_size();
    strip.ahead = reinterpret_cast<uintptr_t>(p_.a.data) + (row * p_.a.row_stride + depth.first) * size;
    strip.ahead_step = size;
    strip.ahead_gap = (p_.a.row_stride - depth.size()) * size;
    for (int64_t r = padded(strip.columns) / kernels_.panel_width; r < kStripRows; ++r) {
      for (int64_t i = 0; i < depth.size() * size; i += kCacheLine)  // NOLINTNEXTLINE(*-int-to-ptr)
        __builtin_prefetch(reinterpret_cast<const void*>(strip.ahead + r * p_.a.row_stride * size + i), 0, 2);
    }
  }

  void multiply_strips(Range rows, Range depth, Range columns, const Panels& b) {
    Epilogue<T> epilogue = p_.epilogue;
    if (depth.first > 0) epilogue = {epilogue.alpha, nullptr, nullptr, p_.c, p_.c_stride, 1, epilogue.activation};
    if (depth.last < p_.k) epilogue.activation = {};
    Strip<T> strip = {.segments = segments_in(depth), .b = b, .c_stride = p_.c_stride, .columns = columns.size()};
    plan_prefetch(strip, rows, depth, columns);
    const bool fetches_a =
        p_.packed == nullptr && p_.a.column_stride == 1 && !plan_prefetch_in_place(strip, depth, columns);
    int64_t i = rows.first;
    if (p_.windows != nullptr && p_.packed != nullptr && !b.narrow && 2 * columns.size() == kernels_.panel_width) {
      strip.a[0] = static_cast<const T*>(p_.a.data);
      strip.rows = rows.size() / kSlenderRows * kSlenderRows;
      strip.c = p_.c + i * p_.c_stride + columns.first;
      strip.epilogue = epilogue.from(i, columns.first);
      kernels_.multiply_slender(strip, starts_);
      i += strip.rows;
    }
    for (; i < rows.last; i += strip.rows) {
      // Two strips of middling height are faster than a full one and a sliver.
      const int64_t left = rows.last - i;
      strip.rows = left <= kStripRows ? left : left == kStripRows + 2 ? left / 2 : kStripRows;
      locate_rows(strip, i, i - rows.first, depth);
      if (fetches_a) prefetch_rows(strip, i + strip.rows, depth);
      strip.c = p_.c + i * p_.c_stride + columns.first;
      strip.epilogue = epilogue.from(i, columns.first);
      kernels_.multiply(strip);
    }
  }

  void locate_rows(Strip<T>& strip, int64_t row, int64_t row_in_band, Range depth) {
    if (p_.windows != nullptr) {
      for (int64_t r = 0; r < strip.rows; ++r) strip.a[r] = static_cast<const T*>(p_.a.data) + starts_[row_in_band + r];
      return;
    }
    Matrix<T> a = p_.a.from(row, depth.first);
    if (a.narrow || a.column_stride != 1) {
      kernels_.copy(a, strip.rows, depth.size(), copied_, kLargestDepth);
      a = {copied_, kLargestDepth};
    }
    for (int64_t r = 0; r < strip.rows; ++r) strip.a[r] = static_cast<const T*>(a.data) + r * a.row_stride;
  }

  const Product<T>& p_;
  const GemmKernels<T>& kernels_;
  Range rows_;
  Range columns_;
  int64_t depth_;
  int64_t width_;
  bool narrow_;
  bool has_block_ = false;
  Buffer block_;
  int64_t starts_[kBandRows];
  Segment segments_[kLargestDepth];
  alignas(kCacheLine) T copied_[kStripRows * kLargestDepth];
};

// Piece `index` of `count` nearly equal ones, with the cuts at multiples of `unit`.
Range share(int64_t total, int64_t unit, int64_t index, int64_t count) {
  const int64_t units = ceil_div(total, unit);
  return {units * index / count * unit, std::min(units * (index + 1) / count * unit, total)};
}

}  // namespace

int64_t block_depth(int64_t k) { return even_piece(k, kLargestDepth, 8); }

template <class T>
void multiply(const Product<T>& p) {
  if (p.m == 0 || p.n == 0) return;
  const GemmKernels<T>& kernels = gemm_kernels<T>();
  if (p.k == 0) {
    const Buffer zeros(p.n * sizeof(T));
    std::fill_n(zeros.data<T>(), p.n, T{0});
    return kernels.finish(zeros.data<T>(), 0, p.m, p.n, p.c, p.c_stride, p.epilogue);
  }
  // A thin product takes as long as reading B does.
  const double work = static_cast<double>(std::max<int64_t>(p.m, 2)) * static_cast<double>(p.n * p.k);
  const auto threads = static_cast<int64_t>(std::min<double>(thread_count(), work / kWorthAThread));
  if (threads <= 1) return Part<T>(p, kernels, {0, p.m}, {0, p.n}).run();

  // Large products are cut finer, so that a thread that falls behind can be relieved.
  const int64_t parts =
      work >= kWorthAThread * 64 * static_cast<double>(threads) && p.packed != nullptr ? 2 * threads : threads;
  // Threads that split the rows each read, and perhaps pack, all of B; those that split the columns each read all of A.
  const int64_t strips = ceil_div(p.m, kStripRows);
  const int64_t panels = ceil_div(p.n, kernels.panel_width);
  const double b_cost = p.packed != nullptr ? 1 : 4;
  int64_t down = 1;
  int64_t across = 1;
  double best = 0;
  for (int64_t rows = 1; rows <= std::min(parts, strips); ++rows) {
    const int64_t columns = std::min(parts / rows, panels);
    const auto height = static_cast<double>(ceil_div(strips, rows) * kStripRows);
    const auto width = static_cast<double>(ceil_div(panels, columns) * kernels.panel_width);
    constexpr double kReadCost = 8;  // In multiply-adds.
    const double cost = height * width + kReadCost * (height + b_cost * width);
    if (rows > 1 && cost >= best) continue;
    best = cost;
    down = rows;
    across = columns;
  }
  parallel_for(down * across, 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Range rows = share(p.m, kStripRows, i / across, down);
      Part<T>(p, kernels, rows, share(p.n, kernels.panel_width, i % across, across)).run();
    }
  });
}

template void multiply(const Product<float>&);
template void multiply(const Product<double>&);

}  // namespace lockstep::simd
