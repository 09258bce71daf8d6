// Einsum, as a chain of batched matrix products.
#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/linalg/equation.h"
#include "ops/op.h"
#include "ops/reduce/fold.h"
#include "ops/tensor/strided.h"
#include "simd/gemm.h"

namespace lockstep {
namespace einsum {
namespace {

Dims strides_along(const Operand& x, const Dims& labels) {
  Dims strides;
  for (const int64_t label : labels) strides.push_back(x.stride(label));
  return strides;
}

Dims joined(Dims first, const Dims& second, const Dims& third = {}) {
  first.append(second);
  first.append(third);
  return first;
}

// Reduces the operands of a binding, none of them empty, to one.
template <class T>
class Contraction {
 public:
  explicit Contraction(Binding& binding) : binding_(binding), operands_(binding.operands) {}

  Tensor result() {
    for (size_t i = 0; i < operands_.size(); ++i) sum_own_labels(i);
    while (operands_.size() > 1) {
      const auto [i, j] = cheapest_pair();
      operands_[i] = multiply(i, j);
      operands_.erase(operands_.begin() + j);
    }
    return dense(operands_[0], binding_.output).tensor;
  }

 private:
  // Integers wrap.
  using Sum = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

  int64_t size_of(const Dims& labels) const { return binding_.shape_of(labels).product(); }

  Operand fresh(const Dims& labels) const {
    const Shape shape = binding_.shape_of(labels);
    return {Tensor(dtype_of<T>(), shape), labels, strides_of(shape)};
  }

  // Row-major in the order of `labels`.
  Operand dense(const Operand& x, const Dims& labels) const {
    const Shape shape = binding_.shape_of(labels);
    return {strided(x.tensor, {strides_along(x, labels)}, shape), labels, strides_of(shape)};
  }

  // Whether the output, or an operand other than these two, has the label.
  bool needed(int64_t label, size_t i, size_t j) const {
    for (size_t other = 0; other < operands_.size(); ++other) {
      if (other != i && other != j && operands_[other].labels.contains(label)) return true;
    }
    return binding_.output.contains(label);
  }

  void sum_own_labels(size_t i) {
    Dims kept, summed;
    for (const int64_t label : operands_[i].labels) (needed(label, i, i) ? kept : summed).push_back(label);
    if (summed.empty()) return;
    const Tensor rows = dense(operands_[i], joined(kept, summed)).tensor;
    operands_[i] = fresh(kept);
    const T* x = rows.data<T>();
    T* y = operands_[i].tensor.template data<T>();
    const Lines lines{size_of(kept), size_of(summed), 1};
    if constexpr (std::is_floating_point_v<T>) {
      fold_lines(simd::Fold::Sum, x, lines, y);
    } else {
      for (int64_t line = 0; line < lines.outer; ++line) {
        Sum sum = 0;
        for (int64_t k = 0; k < lines.length; ++k) sum += *x++;
        y[line] = sum;
      }
    }
  }

  // The pair with the smallest product, among the first few so that a long equation stays quick to plan.
  std::pair<size_t, size_t> cheapest_pair() const {
    const size_t count = std::min<size_t>(operands_.size(), 8);
    std::pair<size_t, size_t> best{0, 1};
    double least = std::numeric_limits<double>::infinity();
    for (size_t j = 1; count > 2 && j < count; ++j) {
      for (size_t i = 0; i < j; ++i) {
        double size = 1;
        for (int64_t label = 0; label < binding_.sizes.rank(); ++label) {
          const bool held = operands_[i].labels.contains(label) || operands_[j].labels.contains(label);
          if (held && needed(label, i, j)) size *= static_cast<double>(binding_.sizes[label]);
        }
        if (size < least) best = {i, j};
        least = std::min(least, size);
      }
    }
    return best;
  }

  // Whether one stride steps through all of these labels.
  bool merges(const Operand& x, const Dims& labels) const {
    for (size_t i = 1; i < labels.size(); ++i) {
      if (x.stride(labels[i - 1]) != x.stride(labels[i]) * binding_.sizes[labels[i]]) return false;
    }
    return true;
  }

  // A batch of matrices, which are copied only if no two strides describe them.
  struct Matrices {
    Operand operand;
    Dims batch_strides;
    int64_t row_stride, column_stride;
  };
  Matrices matrices(const Operand& x, const Dims& batch, const Dims& rows, const Dims& columns) const {
    const Operand y = merges(x, rows) && merges(x, columns) ? x : dense(x, joined(batch, rows, columns));
    return {y, strides_along(y, batch), rows.empty() ? 1 : y.stride(rows.back()),
            columns.empty() ? 1 : y.stride(columns.back())};
  }

  Operand multiply(size_t i, size_t j) const {
    // Going by the output's order, and with its last label on the right, the last product seldom needs transposing.
    Dims order = binding_.output;
    for (const int64_t label : joined(operands_[i].labels, operands_[j].labels)) {
      if (!order.contains(label)) order.push_back(label);
    }
    const bool swap = !binding_.output.empty() && !operands_[j].labels.contains(binding_.output.back());
    const Operand &left = operands_[swap ? j : i], &right = operands_[swap ? i : j];
    Dims batch, rows, columns, depth;
    for (const int64_t label : order) {
      const bool in_left = left.labels.contains(label), in_right = right.labels.contains(label);
      if (in_left && in_right) {
        (needed(label, i, j) ? batch : depth).push_back(label);
      } else if (in_left || in_right) {
        (in_left ? rows : columns).push_back(label);
      }
    }
    Operand product = fresh(joined(batch, rows, columns));
    multiply_batch(matrices(left, batch, rows, depth), matrices(right, batch, depth, columns), binding_.shape_of(batch),
                   size_of(rows), size_of(columns), size_of(depth), product.tensor.template data<T>());
    return product;
  }

  static void multiply_batch(const Matrices& a, const Matrices& b, const Shape& batch, int64_t m, int64_t n, int64_t k,
                             T* c) {
    const int64_t work = checked_mul(m * n, k), count = batch.product();
    // A few large products are each shared among the threads instead.
    const int64_t grain = count < 2 * thread_count() ? count : grain_for(work / 4 + 4);
    parallel_for(count, grain, [&](int64_t begin, int64_t end) {
      Dims position = unravel(begin, batch);
      for (int64_t item = begin; item < end; ++item, advance(position, batch)) {
        const T* x = a.operand.tensor.template data<T>() + dot(position, a.batch_strides);
        const T* y = b.operand.tensor.template data<T>() + dot(position, b.batch_strides);
        T* out = c + item * m * n;
        if constexpr (std::is_floating_point_v<T>) {
          constexpr int64_t kWorthPacking = 64;
          if (work >= kWorthPacking) {
            simd::gemm(m, n, k, {x, a.row_stride, a.column_stride}, {y, b.row_stride, b.column_stride}, out, n);
            continue;
          }
        }
        for (int64_t row = 0; row < m; ++row) {
          for (int64_t column = 0; column < n; ++column) {
            Sum sum = 0;
            for (int64_t p = 0; p < k; ++p) {
              sum += Sum(x[row * a.row_stride + p * a.column_stride]) *
                     Sum(y[p * b.row_stride + column * b.column_stride]);
            }
            *out++ = sum;
          }
        }
      }
    });
  }

  const Binding& binding_;
  std::vector<Operand>& operands_;
};

void append_terms(const Binding& binding, int64_t element, std::vector<double>& terms) {
  const Dims summed = binding.summed(), at = unravel(element, binding.shape_of(binding.output));
  const Shape shape = binding.shape_of(summed);
  if (shape.contains(0)) return;
  std::vector<std::pair<const double*, Dims>> factors;
  for (const Operand& x : binding.operands) {
    factors.emplace_back(x.tensor.data<double>() + dot(at, strides_along(x, binding.output)), strides_along(x, summed));
  }
  Dims position(summed.size());
  do {
    double term = 1;
    for (const auto& [first, strides] : factors) term *= first[dot(position, strides)];
    terms.push_back(term);
  } while (advance(position, shape));
}

class Einsum {
 public:
  explicit Einsum(const Node& node) : equation_(node.attr<std::string>("equation")) {}

  template <class T>
  void run(Call& call) const {
    static_cast<void>(call.common_dtype());
    Binding binding = equation_.bind(call, dtype_of<T>());
    const Tensor y = binding.sizes.contains(0) ? Tensor::zeros(dtype_of<T>(), binding.shape_of(binding.output))
                                               : Contraction<T>(binding).result();
    call.set(0, y.declared_as(call.type()));
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const Binding binding = equation_.bind(call, DType::Float64);
    if (binding.operands.size() == 1 && binding.summed().empty()) return Rule::equal();
    std::vector<size_t> inputs(call.input_count());
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = i;
    double count = 1;
    for (const int64_t size : binding.shape_of(binding.summed())) count *= static_cast<double>(size);
    // With three operands or more, the terms can far outnumber the inputs' elements.
    if (inputs.size() > 2 && count > 0x1p20) return is_float(call.type()) ? chain_rule(call) : Rule::equal();

    const auto terms = [binding](int64_t element, std::vector<double>& out) { append_terms(binding, element, out); };
    if (is_float(call.type())) return Rule::sum(terms).with_magnitudes(multilinear(call, inputs));
    return Rule::equal().unless([terms, type = call.type()](int64_t element, double /*got*/) {
      std::vector<double> values;
      terms(element, values);
      double real = 0;
      for (const double value : values) real += value;
      return real < lowest(type) || real > highest(type)
                 ? Ruling::unspecified("the specification leaves integer overflow open")
                 : Ruling::wrong();
    });
  }

 private:
  // The witness is the chain of products itself, on inputs that each carry one rounding.
  static Rule chain_rule(const Call& call) {
    return Rule::whole({call.result(0).size(), 1}, [&call](Witness& w, std::span<double> out) {
      std::vector<Value> inputs;
      for (size_t i = 0; i < call.input_count(); ++i) {
        Tensor rounded = call.input<double>(i).clone();
        for (double& x : rounded.span<double>()) x = w(x);
        inputs.emplace_back(rounded.narrowed());
      }
      const Tensor y = call.rerun(std::move(inputs), false).at(0).tensor().as<double>();
      std::copy_n(y.data<double>(), y.size(), out.begin());
    });
  }

  Equation equation_;
};

}  // namespace
}  // namespace einsum

void register_einsum(Registry& ops) { ops.add<einsum::Einsum, Numbers>("Einsum"); }

}  // namespace lockstep
