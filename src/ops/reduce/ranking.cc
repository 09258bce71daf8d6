// ArgMax, ArgMin, Hardmax and TopK. They compare their inputs as given, so nothing rounds. NaN ranks as in numpy: it
// wins every search, and sorts above infinity.
#include <cmath>

#include "ops/op.h"
#include "ops/reduce/groups.h"
#include "simd/reduce.h"

namespace lockstep {
namespace {

template <class T>
bool is_nan(T x) {
  return x != x;
}

struct Search {
  bool largest = true;
  bool last = false;  // Which of several equal elements wins.

  // y[line] is the index of the winner in that line.
  template <class T>
  void run(const T* x, const Lines& lines, int64_t* y) const {
    const auto search = [&](int64_t line, int64_t count) {
      if constexpr (std::is_floating_point_v<T>) {
        simd::locate_extremes(largest ? simd::Fold::Max : simd::Fold::Min, last, x + lines.first(line), lines.length,
                              lines.inner, count, y + line);
      } else {
        for (int64_t i = line; i < line + count; ++i) y[i] = among_integers(x + lines.first(i), lines);
      }
    };
    if (lines.inner != 1) return lines.for_each_block(1, search);
    parallel_for(lines.outer, grain_for(lines.length), [&](int64_t begin, int64_t end) { search(begin, end - begin); });
  }

  template <class T>
  int64_t among_integers(const T* x, const Lines& lines) const {
    int64_t index = 0;
    T best = x[0];
    for (int64_t j = 1; j < lines.length; ++j) {
      const T value = x[j * lines.inner];
      if (value == best ? !last : (value > best) != largest) continue;
      best = value;
      index = j;
    }
    return index;
  }
};

class ArgExtreme {
 public:
  ArgExtreme(const Node& node, bool largest)
      : search_{largest, node.attr<bool>("select_last_index", false)},
        axis_(node.attr<int64_t>("axis")),
        keep_dims_(node.attr<bool>("keepdims")) {}

  template <class T>
  void run(Call& call) const {
    const Shape& shape = call.shape(0);
    const Lines lines = Lines::along(shape, axis_);
    if (lines.length == 0 && lines.count() > 0) fail("axis {} of the shape {} is empty", axis_, shape);
    const Dims axes{normalize_axis(axis_, shape.rank())};
    auto* y = call.output<int64_t>(0, reduced_shape(shape, axes, keep_dims_), DType::Int64);
    search_.run(call.data<T>(0), lines, y);
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    return Rule::equal().unless(unranked_nan(call, Groups(Lines::along(call.shape(0), axis_)), Winner::Index));
  }

 private:
  Search search_;
  int64_t axis_;
  bool keep_dims_;
};

class Hardmax {
 public:
  explicit Hardmax(const Node& node) : axis_(node.attr<int64_t>("axis")), flattens_(node.version < 13) {}

  template <class T>
  void run(Call& call) const {
    const Lines lines = lines_of(call);
    T* y = call.output<T>(0, call.shape(0));
    if (call.input(0).size() == 0) return;
    std::fill_n(y, call.input(0).size(), T{0});
    std::vector<int64_t> winners(lines.count());
    Search().run(call.data<T>(0), lines, winners.data());
    for (int64_t line = 0; line < lines.count(); ++line) y[lines.first(line) + winners[line] * lines.inner] = 1;
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const Lines lines = lines_of(call);
    return Rule::equal().unless(unranked_nan(call, Groups(lines), Winner::Flag, lines.rows())).stepping();
  }

 private:
  Lines lines_of(const Call& call) const { return (flattens_ ? Lines::from : Lines::along)(call.shape(0), axis_); }

  int64_t axis_;
  bool flattens_;
};

class TopK {
 public:
  explicit TopK(const Node& node)
      : axis_(node.attr<int64_t>("axis")),
        k_(node.version < 10 ? std::optional(node.attr<int64_t>("k")) : std::nullopt),
        largest_(node.attr<bool>("largest", true)),
        sorted_(node.attr<bool>("sorted", true)) {}

  template <class T>
  void run(Call& call) const {
    const Lines in = Lines::along(call.shape(0), axis_);
    const int64_t k = k_of(call);
    if (k < 0 || k > in.length) fail("k is {}, but axis {} of {} has {} elements", k, axis_, call.shape(0), in.length);
    Shape shape = call.shape(0);
    shape[normalize_axis(axis_, shape.rank())] = k;
    const T* x = call.data<T>(0);
    T* values = call.output<T>(0, shape);
    auto* indices = call.output<int64_t>(1, shape, DType::Int64);
    if (k == 0) return;
    const Lines out = in.resized(k);
    parallel_for(in.count(), grain_for(4 * in.length), [&](int64_t begin, int64_t end) {
      std::vector<Entry<T>> best;
      for (int64_t line = begin; line < end; ++line) {
        select(x + in.first(line), in, k, best);
        for (int64_t j = 0, at = out.first(line); j < k; ++j, at += out.inner) {
          values[at] = best[j].value;
          indices[at] = best[j].index;
        }
      }
    });
  }

  static Role role(size_t output) { return output == 0 ? Role::Moves : Role::Computes; }

  Rule error_rule(const Call& call, size_t output) const {
    const Lines in = Lines::along(call.shape(0), axis_), out = in.resized(k_of(call));
    const Rule::Excuse nan = unranked_nan(call, Groups(in), output == 0 ? Winner::Value : Winner::Index, out.rows());
    if (sorted_) return Rule::equal().unless(nan);
    return Rule::custom([&call, output, out, nan](const Tensor& got) {
      const Tensor& right = call.result(output);
      if (got.shape() != right.shape() || got.declared() != right.declared()) return Ruling::wrong();
      return is_float(right.declared()) ? same_in_any_order<double>(got, right, out, nan)
                                        : same_in_any_order<int64_t>(got, right, out, nan);
    });
  }

 private:
  template <class T>
  struct Entry {
    T value;
    int64_t index;
  };

  int64_t k_of(const Call& call) const { return k_ ? *k_ : call.input(1).item<int64_t>(); }

  template <class T>
  static bool above(T a, T b) {
    return a > b || (is_nan(a) && !is_nan(b));
  }

  // Leaves the first k of a line in `best`, in order. Most elements lose against the k-th best so far, and cost one
  // comparison; the others gather until there are enough to be worth thinning out.
  template <class T>
  void select(const T* x, const Lines& lines, int64_t k, std::vector<Entry<T>>& best) const {
    const auto beats = [largest = largest_](T a, T b) { return largest ? above(a, b) : above(b, a); };
    const auto before = [&](const Entry<T>& a, const Entry<T>& b) {
      return beats(a.value, b.value) || (!beats(b.value, a.value) && a.index < b.index);
    };
    const auto thin_out = [&] {
      std::nth_element(best.begin(), best.begin() + (k - 1), best.end(), before);
      best.resize(k);
      return best.back().value;
    };
    const int64_t room = std::min(lines.length, 2 * k + 8);
    best.clear();
    best.reserve(room);
    for (int64_t j = 0; j < room; ++j) best.push_back({x[j * lines.inner], j});
    T bar = thin_out();
    for (int64_t j = room; j < lines.length; ++j) {
      if constexpr (std::is_floating_point_v<T>) {
        // Far into a row, even a whole run of elements seldom holds a winner.
        constexpr int64_t kRun = 64;
        if (j % kRun == 0 && j / kRun > k && lines.inner == 1 && j + kRun <= lines.length) {
          T extreme;
          simd::fold_rows(largest_ ? simd::Fold::Max : simd::Fold::Min, x + j, 1, kRun, &extreme);
          if (!is_nan(extreme) && !beats(extreme, bar)) {
            j += kRun - 1;
            continue;
          }
        }
      }
      if (!beats(x[j * lines.inner], bar)) continue;
      best.push_back({x[j * lines.inner], j});
      if (std::ssize(best) == room) bar = thin_out();
    }
    if (std::ssize(best) > k) thin_out();
    std::sort(best.begin(), best.end(), before);
  }

  template <class T>
  static Ruling same_in_any_order(const Tensor& got, const Tensor& right, const Lines& lines, const Rule::Excuse& nan) {
    const Tensor sides[] = {got.as<T>(), right.narrowed().as<T>()};
    std::vector<T> values[2];
    Ruling ruling = Ruling::ok();
    for (int64_t line = 0; line < lines.count(); ++line) {
      for (const int side : {0, 1}) {
        lines.gather(sides[side].template data<T>(), line, values[side]);
        std::sort(values[side].begin(), values[side].end(), above<T>);
      }
      if (values[0] == values[1]) continue;
      for (const T value : values[0]) {
        ruling = nan(lines.first(line), static_cast<double>(value));
        if (ruling.kind == Ruling::Kind::Wrong) return Ruling::wrong("these are not the top k in any order");
      }
    }
    return ruling;
  }

  int64_t axis_;
  std::optional<int64_t> k_;
  bool largest_;
  bool sorted_;
};

}  // namespace

void register_ranking(Registry& ops) {
  ops.add<ArgExtreme, Numbers>("ArgMax", {}, true);
  ops.add<ArgExtreme, Numbers>("ArgMin", {}, false);
  ops.add<Hardmax, Floats>("Hardmax");
  ops.add<TopK, Numbers>("TopK");
}

}  // namespace lockstep
