// MaxPool, AveragePool, LpPool and their global forms.

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/nn/products.h"
#include "ops/nn/window.h"
#include "ops/readings.h"
#include "simd/conv.h"
#include "simd/reduce.h"

namespace lockstep {
namespace {

// Calls visit(index in the plane) for each tap of an output that is no padding, in row-major order.
void for_each_source(const Window& window, int64_t output, FunctionRef<void(int64_t)> visit) {
  const Dims position = unravel(output, window.output);
  Dims counts;
  Dims steps = strides_of(window.input);
  int64_t start = 0;
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    const Window::Span taps = window.taps_inside(axis, position[axis]);
    if (taps.size() == 0) return;
    counts.push_back(taps.size());
    start += window.coordinate(axis, position[axis], taps.first) * steps[axis];
    steps[axis] *= taps.size() > 1 ? window.dilations[axis] : 0;
  }
  Dims tap(window.rank());
  do {
    visit(start + dot(tap, steps));
  } while (advance(tap, counts));
}

using Sources = std::span<const int64_t>;

// One run of a pool.
struct Planes {
  Window window;
  int64_t count;
  int64_t inputs;  // In each plane.
  int64_t outputs;
  Shape result;

  // Whether the only window is the plane itself.
  bool whole() const {
    const Dims zeros(window.rank());
    return outputs == 1 && inputs > 0 && window.kernel == window.input && window.pads_begin == zeros &&
           window.dilations == Dims(window.rank(), 1);
  }
  // The vector kernels write out the padding, which must not be most of the work.
  bool suits_vectors() const {
    for (size_t i = 0; i < window.rank(); ++i) {
      if ((window.kernel[i] - 1) * window.dilations[i] > 2 * window.input[i] + 8) return false;
    }
    return inputs > 0;
  }
  // Calls visit(index in the input) for the window of one element of the result.
  template <class Visit>
  void visit(int64_t element, const Visit& visit) const {
    const int64_t start = element / outputs * inputs;
    for_each_source(window, element % outputs, [&](int64_t i) { visit(start + i); });
  }
  // Calls compute(element, start of its plane in the input, its window's indices in that plane) for the whole result.
  // The windows are listed a few at a time, and then serve every plane.
  template <class Compute>
  void for_each_element(const Compute& compute) const {
    parallel_for(outputs, grain_for(16 * count), [&](int64_t begin, int64_t end) {
      std::vector<int64_t> sources;
      std::vector<size_t> starts;
      for (int64_t first = begin, last = begin; first < end; first = last) {
        sources.clear();
        starts.assign(1, 0);
        for (; last < end && sources.size() < 2048; ++last) {
          for_each_source(window, last, [&](int64_t i) { sources.push_back(i); });
          starts.push_back(sources.size());
        }
        for (int64_t plane = 0; plane < count; ++plane) {
          for (int64_t i = 0; i < last - first; ++i) {
            compute(plane * outputs + first + i, plane * inputs,
                    Sources(sources.data() + starts[i], starts[i + 1] - starts[i]));
          }
        }
      }
    });
  }
  template <class T>
  void fold_whole(simd::Fold fold, const T* x, T* y) const {
    parallel_for(count, grain_for(inputs / 4), [&](int64_t begin, int64_t end) {
      simd::fold_rows(fold, x + begin * inputs, end - begin, inputs, y + begin);
    });
  }
  // The sum of each window, times scales[output] unless that is null.
  template <class T>
  void sum(const T* x, const T* scales, T* y) const {
    if (whole()) {
      fold_whole(simd::Fold::Sum, x, y);
      for (int64_t i = 0; scales != nullptr && i < count; ++i) y[i] *= scales[0];
    } else if (suits_vectors()) {
      simd::sum_pool(window, count, x, scales, y);
    } else {
      for_each_element([&](int64_t element, int64_t start, Sources sources) {
        T total = 0;
        for (const int64_t i : sources) total += x[start + i];
        y[element] = scales != nullptr ? total * scales[element % outputs] : total;
      });
    }
  }
  // The specification's formula for the padding that SAME needs, which is negative where strides skip the last cells.
  int64_t same_padding(size_t axis) const {
    return (window.output[axis] - 1) * window.strides[axis] + extent(axis) - window.input[axis];
  }
  int64_t extent(size_t axis) const { return (window.kernel[axis] - 1) * window.dilations[axis] + 1; }
  // The result's shape if every size is rounded up. The last window may then start in the padding, if that is allowed.
  Shape rounded_up(bool may_start_in_padding) const {
    Shape shape = result;
    for (size_t i = 0; i < window.rank(); ++i) {
      const int64_t end = window.pads_begin[i] + window.input[i];
      const int64_t last = ceil_div(end + window.pads_end[i] - extent(i), window.strides[i]);
      shape[2 + i] = may_start_in_padding || last * window.strides[i] < end ? last + 1 : last;
    }
    return shape;
  }
  // The same pool with a result of another size.
  Planes resized(const Shape& shape) const {
    Planes other = *this;
    other.result = shape;
    other.window.output = shape.slice(2);
    other.outputs = shape.product(2);
    return other;
  }
  int64_t taps_inside(int64_t element) const {
    int64_t taps = 0;
    visit(element, [&](int64_t) { ++taps; });
    return taps;
  }
  Rule::Excuse excuse_empty_windows() const {
    return [*this](int64_t element, double) {
      return taps_inside(element) == 0 ? Ruling::unspecified("the window holds nothing but padding") : Ruling::wrong();
    };
  }
};

class Pool {
 public:
  explicit Pool(const Node& node)
      : attributes_(node), global_(node.op_type.starts_with("Global")), drops_padded_windows_(node.version >= 22) {}

 protected:
  Planes planes_of(const Call& call) const {
    const Shape& x = call.shape(0);
    if (x.rank() < 2) fail("the input must have a batch and channels, but has the shape {}", x);
    const Window window = global_ ? global_window(x.product(2)) : attributes_.for_pool(x);
    const Shape result = image_shape(x[0], x[1], global_ ? Dims(x.size() - 2, 1) : window.output);
    const bool empty = result.product() == 0;
    return {window, empty ? 0 : x[0] * x[1], x.product(2), empty ? 0 : window.output.product(), result};
  }

  // Whether an element is right for windows that lie as in `planes`.
  using Fits = std::function<bool(const Planes& planes, int64_t element, double got)>;

  // Adds to a rule the other places at which the specification lets the windows lie.
  Rule with_other_windows(Rule rule, const Planes& planes, const Fits& fits) const {
    const bool same = attributes_.auto_pad == AutoPad::SameUpper || attributes_.auto_pad == AutoPad::SameLower;
    if (attributes_.ceil_mode && !same) {
      // With VALID the text rounds down and shape inference up. Before opset 22 both keep a last window that starts in
      // the padding, though it has no value.
      rule.check = [planes, fits, drops = drops_padded_windows_](const Tensor& got) {
        if (got.shape() != planes.rounded_up(false) && got.shape() != planes.rounded_up(!drops)) return Ruling::wrong();
        const Planes other = planes.resized(got.shape());
        const Tensor values = got.as<double>();
        for (int64_t i = 0; i < got.size(); ++i) {
          if (other.taps_inside(i) > 0 && !fits(other, i, values.data<double>()[i])) return Ruling::wrong();
        }
        return Ruling::unspecified("the specification is of two minds about the last window of ceil_mode");
      };
    }
    bool crops = false;  // However a padding of -1 is split, the start may get none of it.
    for (size_t axis = 0; same && axis < planes.window.rank(); ++axis) crops |= planes.same_padding(axis) <= -2;
    if (!crops) return rule;
    // The start gets half of it, rounded toward zero, with or without the odd cell.
    for (const int64_t odd : {-1, 0, 1}) {
      Planes other = planes;
      for (size_t axis = 0; axis < planes.window.rank(); ++axis) {
        if (planes.same_padding(axis) < 0) other.window.pads_begin[axis] = (planes.same_padding(axis) + odd) / 2;
      }
      rule = std::move(rule).unless([other, fits](int64_t element, double got) {
        return fits(other, element, got)
                   ? Ruling::unspecified("the specification does not say whether a negative padding crops the input")
                   : Ruling::wrong();
      });
    }
    return rule;
  }

 private:
  static Window global_window(int64_t size) { return {{size}, {1}, {size}, {1}, {1}, {0}, {0}}; }

  WindowAttributes attributes_;
  bool global_;
  bool drops_padded_windows_;
};

class MaxPool : public Pool {
 public:
  explicit MaxPool(const Node& node) : Pool(node), column_major_(node.attr<bool>("storage_order", false)) {}

  // Float32 holds every 8-bit integer, so that those get the vector kernels too.
  static DType dispatch_type(const Call& call) {
    const DType type = call.input(0).declared();
    return type == DType::Int8 || type == DType::UInt8 ? DType::Float32 : type;
  }

  template <class T>
  void run(Call& call) const {
    const Planes planes = planes_of(call);
    const DType type = call.input(0).declared();
    const T* x = call.data<T>(0);
    T* y = call.output<T>(0, planes.result, type);
    if (call.wants(1) || !planes.suits_vectors()) {
      int64_t* indices = call.wants(1) ? call.output<int64_t>(1, planes.result, DType::Int64) : nullptr;
      planes.for_each_element([&](int64_t element, int64_t start, Sources sources) {
        int64_t best = sources.empty() ? -1 : start + sources[0];
        T largest = -std::numeric_limits<T>::infinity();
        for (const int64_t i : sources) {
          const T value = x[start + i];
          best = value > largest ? start + i : best;
          largest = std::max(largest, value);
          if (!std::isnan(value)) continue;
          best = start + i;
          largest = value;
          break;
        }
        y[element] = largest;
        if (indices != nullptr) indices[element] = best < 0 ? -1 : index_of(planes, best);
      });
    } else if (planes.whole()) {
      planes.fold_whole(simd::Fold::Max, x, y);
    } else {
      simd::max_pool(planes.window, planes.count, x, y);
    }
    if (is_float(type)) return;
    for (int64_t i = 0; i < planes.count * planes.outputs; ++i) y[i] = std::max(y[i], static_cast<T>(lowest(type)));
  }

  static Role role(size_t output) { return output == 0 ? Role::Moves : Role::Computes; }

  Rule error_rule(const Call& call, size_t output) const {
    const Planes planes = planes_of(call);
    const auto excuse = [this, &call, planes, output](int64_t element, double got) {
      return judge(call, output, planes, element, got);
    };
    const auto fits = [this, &call, output](const Planes& other, int64_t element, double got) {
      return judge(call, output, other, element, got).kind != Ruling::Kind::Wrong;
    };
    return with_other_windows(Rule::equal().unless(excuse).unless(planes.excuse_empty_windows()), planes, fits);
  }

 private:
  Ruling judge(const Call& call, size_t output, const Planes& planes, int64_t element, double got) const {
    const Elements x(call, 0);
    const DType type = call.input(0).declared();
    double largest = -HUGE_VAL;
    bool has_nan = false;
    planes.visit(element, [&](int64_t i) {
      has_nan |= std::isnan(x[i]);
      largest = std::fmax(largest, x[i]);
    });
    // A running maximum that meets NaN may start anew, and so end at any element. It may also end at the value that
    // it starts from and pads with, and then has no index if nothing beats that.
    bool chosen = has_nan && (output == 1 ? largest <= lowest(type) : got <= lowest(type));
    planes.visit(element, [&](int64_t i) {
      const bool named = output == 1 ? static_cast<double>(index_of(planes, i)) == got : is_value(got, x[i], type);
      chosen |= named && (has_nan || x[i] == largest);
    });
    if (!chosen) return Ruling::wrong();
    return has_nan ? Ruling::unspecified("the specification does not say what the largest is among NaN")
                   : Ruling::unspecified("the specification does not say which of equal values is chosen");
  }

  // The planes follow one another in either order.
  int64_t index_of(const Planes& planes, int64_t row_major) const {
    if (!column_major_) return row_major;
    const Dims position = unravel(row_major % planes.inputs, planes.window.input);
    int64_t index = 0;
    for (size_t axis = position.size(); axis-- > 0;) index = index * planes.window.input[axis] + position[axis];
    return row_major / planes.inputs * planes.inputs + index;
  }

  bool column_major_;
};

class AveragePool : public Pool {
 public:
  explicit AveragePool(const Node& node) : Pool(node), counts_pads_(node.attr<bool>("count_include_pad", false)) {}

  template <class T>
  void run(Call& call) const {
    const Planes planes = planes_of(call);
    T* y = call.output<T>(0, planes.result);
    if (planes.count == 0) return;
    planes.sum(call.data<T>(0), average_scales<T>(planes.window, counts_pads_).template data<T>(), y);
  }

  static Role role(size_t /*output*/) { return Role::PassesErrors; }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const Planes planes = planes_of(call);
    const auto fits = [this, &call](const Planes& other, int64_t element, double got) {
      const Elements x(call, 0);
      double sum = 0;
      double magnitude = 0;
      other.visit(element, [&](int64_t i) {
        sum += x[i];
        magnitude += std::fabs(x[i]);
      });
      // How much of a window that hangs over the input counts as padding is as open as the window itself.
      const int64_t inside = other.taps_inside(element);
      for (int64_t taps = inside; taps <= (counts_pads_ ? other.window.kernel.product() : inside); ++taps) {
        const auto count = static_cast<double>(taps);
        if (is_near(got, sum / count, magnitude / count, call.type())) return true;
      }
      return false;
    };
    if (planes.count == 0) return with_other_windows(Rule::equal(), planes, fits);
    const Tensor scales = average_scales<double>(planes.window, counts_pads_);
    const auto list = [&call, planes, scales](int64_t element, std::vector<double>& terms) {
      const Elements x(call, 0);
      const double scale = scales.data<double>()[element % planes.outputs];
      planes.visit(element, [&](int64_t i) { terms.push_back(x[i] * scale); });
    };
    const auto magnitudes = [&call, planes, scales](int power) {
      Tensor all = multilinear(call, {0})(power).as<double>();
      double* values = all.data<double>();
      const double* scale = scales.data<double>();
      for (int64_t i = 0; power == 2 && i < all.size(); ++i) values[i] *= scale[i % planes.outputs];
      return all;
    };
    return with_other_windows(Rule::sum(list).with_magnitudes(magnitudes).unless(planes.excuse_empty_windows()), planes,
                              fits);
  }

 private:
  bool counts_pads_;
};

class LpPool : public Pool {
 public:
  explicit LpPool(const Node& node)
      : Pool(node), p_(node.version < 2 ? node.attr<double>("p", 2) : static_cast<double>(node.attr<int64_t>("p", 2))) {
    if (!(p_ > 0)) fail("p must be positive, but is {}", p_);
  }

  template <class T>
  void run(Call& call) const {
    if constexpr (std::is_same_v<T, float>) {
      if (!powers_fit(call.input<float>(0).span<float>())) return run<double>(call);
    }
    const Planes planes = planes_of(call);
    Tensor powers = call.writable_copy(0, dtype_of<T>());
    for (T& x : powers.span<T>()) x = power(x);
    T* y = call.output<T>(0, planes.result);
    planes.sum<T>(powers.data<T>(), nullptr, y);
    for (int64_t i = 0; i < planes.count * planes.outputs; ++i) y[i] = static_cast<T>(root(y[i]));
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const Planes planes = planes_of(call);
    const auto list = [this, &call, planes](int64_t element, std::vector<double>& terms) {
      const Elements x(call, 0);
      planes.visit(element, [&](int64_t i) { terms.push_back(power(x[i])); });
    };
    const auto slope = [this, &call](int64_t element) {
      const double y = call.result(0).data<double>()[element];
      return y > 0 ? y / power(y) / p_ : 1;
    };
    // The exponent 1/p is rounded too, unless it is a power of two, and that moves the root by u |y ln y|.
    const auto exponent = [this, &call](int64_t element) {
      const double y = call.result(0).data<double>()[element];
      const bool exact = std::exp2(std::round(std::log2(p_))) == p_;
      return exact || !(y > 0) ? 0 : std::min(unit_roundoff(call.type()), 0x1p-24) * std::fabs(y * std::log(y));
    };
    const auto fits = [this, &call](const Planes& other, int64_t element, double got) {
      const Elements x(call, 0);
      double sum = 0;
      other.visit(element, [&](int64_t i) { sum += power(x[i]); });
      return is_near(got, root(sum), root(sum), call.type());
    };
    return with_other_windows(Rule::sum(list).then([this](double sum) { return root(sum); }, slope).plus(exponent),
                              planes, fits);
  }

 private:
  // Whether the power of every element, and any sum of them, is a normal float32.
  bool powers_fit(std::span<const float> x) const {
    const auto least = static_cast<float>(root(std::numeric_limits<float>::min()));
    const double most = root(std::numeric_limits<float>::max() / (static_cast<double>(x.size()) + 1));
    return std::ranges::none_of(x, [&](float v) { return v != 0 && (std::fabs(v) < least || std::fabs(v) > most); });
  }
  template <class T>
  T power(T x) const {
    return p_ == 2 ? x * x : p_ == 1 ? std::fabs(x) : std::pow(std::fabs(x), static_cast<T>(p_));
  }
  double root(double sum) const { return p_ == 2 ? std::sqrt(sum) : p_ == 1 ? sum : std::pow(sum, 1 / p_); }

  double p_;
};

}  // namespace

void register_pool(Registry& ops) {
  ops.add<MaxPool, Floats>("MaxPool");
  ops.add<MaxPool, Floats>("GlobalMaxPool");
  ops.add<AveragePool, Floats>("AveragePool");
  ops.add<AveragePool, Floats>("GlobalAveragePool");
  ops.add<LpPool, Floats>("LpPool");
  ops.add<LpPool, Floats>("GlobalLpPool");
}

}  // namespace lockstep
