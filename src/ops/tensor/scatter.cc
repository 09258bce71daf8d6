// Scatter, ScatterElements, ScatterND and TensorScatter.

#include <algorithm>
#include <cmath>
#include <complex>
#include <optional>

#include "ops/math/elementwise.h"
#include "ops/op.h"
#include "ops/readings.h"
#include "ops/tensor/addresses.h"
#include "ops/tensor/arguments.h"
#include "ops/tensor/strided.h"

namespace lockstep {
namespace {

enum class Reduction : uint8_t { None, Add, Mul, Max, Min, Mean };

// y = combine(y, update), in the order of the updates.
template <class T, class Combine>
void combine_updates(Tensor& y, const Tensor& updates, const Addresses& addresses, const Combine& combine) {
  auto* out = static_cast<T*>(y.raw());
  const auto* in = static_cast<const T*>(updates.raw());
  const int64_t width = addresses.width;
  for (const int64_t row : addresses.rows.span<int64_t>()) {
    T* target = out + row * width;
    for (int64_t i = 0; i < width; ++i) target[i] = combine(target[i], in[i]);
    in += width;
  }
}

// The accumulator holds any sum of 64-bit integers and, where long double is wider than double, of doubles.
template <class T>
void average_updates(Tensor& y, const Tensor& updates, const Addresses& addresses) {
  __extension__ using Sum = std::conditional_t<std::is_integral_v<T>, __int128, long double>;
  const int64_t width = addresses.width;
  T* out = y.data<T>();
  const T* in = updates.data<T>();
  std::vector<Sum> sums(out, out + y.size());
  std::vector<int64_t> counts(y.size() / width, 1);
  for (const int64_t row : addresses.rows.span<int64_t>()) {
    ++counts[row];
    for (int64_t i = 0; i < width; ++i) sums[row * width + i] += *in++;
  }
  for (int64_t i = 0; i < y.size(); ++i) {
    const int64_t count = counts[i / width];
    Sum mean = sums[i] / count;
    if constexpr (std::is_integral_v<T>) mean -= sums[i] % count < 0 ? 1 : 0;
    out[i] = static_cast<T>(mean);
  }
}

template <class T>
void add_or_multiply(Tensor& y, const Tensor& updates, const Addresses& addresses, Reduction reduction) {
  if (reduction == Reduction::Add) return combine_updates<T>(y, updates, addresses, std::plus<T>());
  if (reduction == Reduction::Mul) return combine_updates<T>(y, updates, addresses, std::multiplies<T>());
  fail("the reduction does not take {}", y.declared());
}

template <class T>
void reduce_updates(Tensor& y, const Tensor& updates, const Addresses& addresses, Reduction reduction) {
  switch (reduction) {
    case Reduction::Max:
      return combine_updates<T>(y, updates, addresses, [](T a, T b) { return b > a || b != b ? b : a; });
    case Reduction::Min:
      return combine_updates<T>(y, updates, addresses, [](T a, T b) { return b < a || b != b ? b : a; });
    case Reduction::Mean: return average_updates<T>(y, updates, addresses);
    // Unsigned arithmetic wraps, and gives the right bits for signed integers too.
    default:
      return add_or_multiply<std::conditional_t<std::is_integral_v<T>, uint64_t, T>>(y, updates, addresses, reduction);
  }
}

// For error rules: the updates that each element of the output receives.
class Groups {
 public:
  explicit Groups(const Addresses& addresses) : width_(addresses.width) {
    for (const int64_t row : addresses.rows.span<int64_t>()) pairs_.emplace_back(row, pairs_.size());
    std::sort(pairs_.begin(), pairs_.end());
  }

  // Row-major indices into the updates.
  Dims of(int64_t element) const {
    const int64_t row = element / width_;
    Dims updates;
    for (auto pair = std::lower_bound(pairs_.begin(), pairs_.end(), Pair(row, 0));
         pair != pairs_.end() && pair->first == row; ++pair) {
      updates.push_back(pair->second * width_ + element % width_);
    }
    return updates;
  }

 private:
  using Pair = std::pair<int64_t, int64_t>;  // A row of the output, and one of the updates.
  int64_t width_;
  std::vector<Pair> pairs_;
};

class Scatter {
 public:
  enum class Indexing : uint8_t { Elements, Tuples };

  Scatter(const Node& node, Indexing indexing)
      : indexing_(indexing),
        reduction_(node.choice<Reduction>("reduction", {"none", "add", "mul", "max", "min", "mean"})),
        axis_(node.attr<int64_t>("axis", 0)) {}

  void run(Call& call) const {
    const Addresses addresses = addresses_of(call);
    call.expect_shape(2, addresses.shape);
    const DType dtype = working_type(call);
    const Tensor& updates = call.input(2, dtype);
    if (updates.size() == 0) return call.set(0, call.input(0));
    Tensor y = call.writable_copy(0, dtype);
    apply(y, updates, addresses);
    call.set(0, std::move(y));
  }

  Role role(size_t /*output*/) const {
    const bool picks = reduction_ == Reduction::None || reduction_ == Reduction::Max || reduction_ == Reduction::Min;
    return picks ? Role::Moves : Role::Computes;
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const auto groups = [this, &call, made = std::make_shared<std::optional<Groups>>()](int64_t element) {
      if (!*made) made->emplace(addresses_of(call));
      return (*made)->of(element);
    };
    if (reduction_ == Reduction::None) {
      return Rule::equal().unless([&call, groups](int64_t element, double got) {
        const Dims updates = groups(element);
        const auto gives = [&](int64_t update) {
          return !is_real(call.type()) || is_value(got, element_at(call.input(2), update), call.type());
        };
        return updates.size() > 1 && std::any_of(updates.begin(), updates.end(), gives)
                   ? Ruling::unspecified("several updates address the same element")
                   : Ruling::wrong();
      });
    }
    if (is_complex(call.type())) return complex_rule(call, groups);
    if (!is_float(call.type())) return Rule::equal();

    const auto operands = [&call, groups](int64_t element) {
      std::vector<double> values = {call.data<double>(0)[element]};
      for (const int64_t update : groups(element)) values.push_back(call.data<double>(2)[update]);
      return values;
    };
    if (reduction_ == Reduction::Mul) {
      // In any order, each product rounds once.
      return Rule::ulps(1).plus([&call, groups](int64_t element) {
        const double size = std::fabs(call.result(0).view(element, {}).item<double>());
        return static_cast<double>(groups(element).size()) * unit_roundoff(call.type()) * size;
      });
    }
    if (reduction_ == Reduction::Max || reduction_ == Reduction::Min) {
      return Rule::equal().unless([operands](int64_t element, double got) {
        const std::vector<double> values = operands(element);
        const bool has_nan = std::any_of(values.begin(), values.end(), [](double x) { return std::isnan(x); });
        return has_nan && std::find(values.begin(), values.end(), got) != values.end()
                   ? Ruling::unspecified("the specification does not say whether the reduction passes NaN on")
                   : Ruling::wrong();
      });
    }
    return Rule::sum([operands, mean = reduction_ == Reduction::Mean](int64_t element, std::vector<double>& terms) {
      const std::vector<double> values = operands(element);
      for (const double value : values) terms.push_back(mean ? value / static_cast<double>(values.size()) : value);
    });
  }

 private:
  Addresses addresses_of(const Call& call) const {
    const Tensor& indices = integer_input(call, 1);
    return indexing_ == Indexing::Elements ? ElementIndices(call.shape(0), indices, axis_).addresses()
                                           : tuple_addresses(call.shape(0), indices, 0);
  }

  DType working_type(const Call& call) const {
    const DType stored = call.common_dtype({0, 2});
    const DType type = call.type();
    if (reduction_ == Reduction::None || is_complex(type)) return stored;
    if (type == DType::String || (type == DType::Bool && reduction_ == Reduction::Mean)) {
      fail("the reduction does not take {}", type);
    }
    if (is_float(type)) return call.exact() || type == DType::Float64 ? DType::Float64 : DType::Float32;
    return type == DType::UInt64 ? type : DType::Int64;
  }

  void apply(Tensor& y, const Tensor& updates, const Addresses& addresses) const {
    if (reduction_ == Reduction::None) {
      return visit_by_size(y.dtype(), [&]<class T>(const T& /*element*/) {
        combine_updates<T>(y, updates, addresses, [](const T& /*old*/, const T& update) { return update; });
      });
    }
    switch (y.dtype()) {
      case DType::Float32: return reduce_updates<float>(y, updates, addresses, reduction_);
      case DType::Float64: return reduce_updates<double>(y, updates, addresses, reduction_);
      case DType::Int64: return reduce_updates<int64_t>(y, updates, addresses, reduction_);
      case DType::UInt64: return reduce_updates<uint64_t>(y, updates, addresses, reduction_);
      case DType::Complex64: return add_or_multiply<std::complex<float>>(y, updates, addresses, reduction_);
      default: return add_or_multiply<std::complex<double>>(y, updates, addresses, reduction_);
    }
  }

  static std::complex<double> complex_at(const Tensor& x, int64_t i) {
    if (x.dtype() == DType::Complex64) return static_cast<const std::complex<float>*>(x.raw())[i];
    return static_cast<const std::complex<double>*>(x.raw())[i];
  }

  // A complex product errs by at most sqrt(5) u of its modulus (Brent, Percival and Zimmermann), and a sum by u of the
  // moduli of its terms. The oracle holds complex numbers in their own type, so it may be as far off as the runtime.
  Rule complex_rule(const Call& call, std::function<Dims(int64_t)> groups) const {
    return Rule::custom([&call, groups = std::move(groups), sums = reduction_ == Reduction::Add](const Tensor& got) {
      const Tensor& y = call.result(0);
      if (got.dtype() != y.dtype() || got.shape() != y.shape()) return Ruling::wrong();
      const double u = unit_roundoff(y.dtype() == DType::Complex64 ? DType::Float32 : DType::Float64);
      for (int64_t i = 0; i < y.size(); ++i) {
        const Dims updates = groups(i);
        double scale = std::abs(complex_at(sums ? call.input(0) : y, i));
        for (const int64_t update : updates) scale += sums ? std::abs(complex_at(call.input(2), update)) : 0;
        const double bound = 2 * std::sqrt(5.0) * u * static_cast<double>(updates.size()) * scale;
        if (std::isfinite(bound) && !(std::abs(complex_at(got, i) - complex_at(y, i)) <= bound)) return Ruling::wrong();
      }
      return Ruling::ok();
    });
  }

  Indexing indexing_;
  Reduction reduction_;
  int64_t axis_;
};

class TensorScatter : public Moving {
 public:
  explicit TensorScatter(const Node& node)
      : axis_(node.attr<int64_t>("axis")), circular_(node.choice_index("mode", {"linear", "circular"}) == 1) {}

  void run(Call& call) const {
    const DType dtype = call.common_dtype({0, 1});
    const Tensor& update = call.input(1, dtype);
    Shape shape = call.shape(0);
    const int64_t axis = normalize_axis(axis_, shape.rank());
    if (axis == 0) fail("the sequence axis cannot be the batch axis");
    const int64_t capacity = shape[axis];
    const int64_t length = update.dim(axis);
    shape[axis] = std::min(length, capacity);
    if (update.shape() != shape) fail("an update of {} does not fit a cache of {}", update.shape(), call.shape(0));
    const auto* starts = call.optional_data<int64_t>(2, shape[0]);

    Tensor y = call.writable_copy(0, dtype);
    const int64_t outer = shape.product(1, axis);
    const int64_t inner = shape.product(axis + 1);
    for (int64_t b = 0; b < shape[0] && update.size() > 0; ++b) {
      int64_t start = starts != nullptr ? starts[b] : 0;
      if (circular_) {
        start = (start % capacity + capacity) % capacity;
      } else if (start < 0 || start > capacity - length) {
        fail("the write index {} is out of the range [0, {}]", start, capacity - length);
      }
      const auto write = [&](int64_t from, int64_t to, int64_t count) {
        copy_strided(update, {{length * inner, 1}, (b * outer * length + from) * inner}, y,
                     {{capacity * inner, 1}, (b * outer * capacity + to) * inner}, {outer, count * inner});
      };
      const int64_t before_wrap = std::min(length, capacity - start);
      write(0, start, before_wrap);
      write(before_wrap, 0, length - before_wrap);
    }
    call.set(0, std::move(y));
  }

 private:
  int64_t axis_;
  bool circular_;
};

}  // namespace

void register_scatter(Registry& ops) {
  ops.add<Scatter>("Scatter", {}, Scatter::Indexing::Elements);
  ops.add<Scatter>("ScatterElements", {}, Scatter::Indexing::Elements);
  ops.add<Scatter>("ScatterND", {}, Scatter::Indexing::Tuples);
  ops.add<TensorScatter>("TensorScatter");
}

}  // namespace lockstep
