// MatMul, Gemm and their fused forms, which are all one batched product, and GroupedMatMul.

#include <algorithm>
#include <cmath>

#include "ops/math/elementwise.h"
#include "ops/nn/product_layout.h"
#include "ops/nn/products.h"

namespace lockstep {
namespace {

// A packed copy doubles what a weight takes in memory. Packing on the way costs a product of 128 rows about a tenth of
// its time, which is worth paying once for weights over 1 MiB, and always with more rows or for the oracle's.
bool keeps_packed(const ProductLayout& layout, const Call& call) {
  const int64_t size = layout.k * layout.n;
  if (layout.n <= 2 || call.exact()) return layout.n > 2 && size <= (1 << 16);
  return size <= (1 << 18) || layout.m < 128 || (layout.m < 512 && call.runs_again());
}

bool is_whole(double x) { return x == std::trunc(x) && std::fabs(x) < 0x1p63; }

// Y = activation(alpha * A B + beta * C + residual). Only our own fusions have the residual, as input 3, and may ask
// for the axes of A, B and the product to be permuted.
class MatMul {
 public:
  explicit MatMul(const Node& node)
      : alpha_(node.attr<double>("alpha", 1)),
        beta_(node.attr<double>("beta", 1)),
        activation_(fused_activation(node)),
        a_(node, "A"),
        b_(node, "B"),
        perm_y_(node.attr<Dims>("permY", {})),
        gemm_(node.op_type.ends_with("Gemm")),
        newest_(node.version >= 29) {
    if (!perm_y_.empty() && node.inputs.size() > 2) fail("nothing may be added to a permuted product");
  }

  template <class T>
  void run(Call& call) const {
    expect_own_type(call, {1, 2, 3});
    ProductLayout layout = layout_of(call);
    if constexpr (std::is_integral_v<T>) {
      multiply_integers<T>(call, layout);
    } else {
      multiply_floats<T>(call, layout);
    }
  }

  Role role(size_t /*output*/) const {
    return activation_.function == simd::Function::Identity ? Role::Multiplies : Role::Computes;
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    if (!is_float(call.type())) {
      if (is_whole(alpha_) && (!adds_c(call) || is_whole(beta_))) return Rule::equal();
      // Either of the two scaled terms may be rounded either way, perhaps by way of float32 like its scale.
      const double roundings = adds_c(call) ? 2 : 1;
      return Rule::equal().unless([&call, roundings](int64_t element, double got) {
        const double right = element_at(call.result(0), element);
        return std::fabs(got - right) <= roundings + 4 * unit_roundoff(DType::Float32) * std::fabs(right)
                   ? Ruling::unspecified("the specification does not say how integers are scaled by a fraction")
                   : Ruling::wrong();
      });
    }
    Rule rule = Rule::sum([this, &call, layout = layout_of(call)](int64_t element, std::vector<double>& terms) {
      list_terms(call, layout, element, terms);
    });
    // The squares of other scales might leave the range of float32, in which magnitudes are computed.
    const auto moderate = [](double scale) { return scale == 0 || std::fabs(std::log2(std::fabs(scale))) < 12; };
    if (moderate(alpha_) && moderate(beta_)) {
      rule = std::move(rule).with_magnitudes([this, &call](int power) {
        MatMul plain = *this;
        plain.alpha_ = std::pow(std::fabs(alpha_), power);
        plain.beta_ = std::pow(std::fabs(beta_), power);
        plain.activation_ = {};
        return magnitudes_with(plain, call, {0, 1, 2, 3}, power);
      });
    }
    if (call.has_input(2) && beta_ == 0 && !newest_) {
      rule = std::move(rule).unless([&call](int64_t element, double got) {
        return std::isnan(got) && !std::isfinite(broadcast_element(call, 2, element))
                   ? Ruling::unspecified("before opset 29, a beta of 0 may or may not hide a C that is not finite")
                   : Ruling::wrong();
      });
    }
    return activated(std::move(rule), activation_, call.type());
  }

 private:
  // The attributes that reorder the axes of one operand.
  struct Order {
    Order(const Node& node, const std::string& operand)
        : perm(node.attr<Dims>("perm" + operand, {})),
          batch_first(node.attr<bool>("transBatch" + operand, false)),
          transposed(node.attr<bool>("trans" + operand, false)) {}

    StridedView view(const Shape& shape) const {
      StridedView view(shape, perm);
      if (batch_first && shape.size() > 2) {  // The first axis moves behind the batch.
        std::rotate(view.shape.begin(), view.shape.begin() + 1, view.shape.end() - 1);
        std::rotate(view.strides.begin(), view.strides.begin() + 1, view.strides.end() - 1);
      }
      if (transposed) view.swap_last_axes();
      return view;
    }

    Dims perm;
    bool batch_first;
    bool transposed;
  };

  bool adds_c(const Call& call) const { return call.has_input(2) && beta_ != 0; }

  ProductLayout layout_of(const Call& call) const {
    if (gemm_) call.expect_rank(1, 2);
    if (gemm_ && !newest_) call.expect_rank(0, 2);
    return {a_.view(call.shape(0)), b_.view(call.shape(1))};
  }

  static bool broadcasts_to(const Shape& from, const Shape& to) { return broadcast_shapes(from, to) == to; }

  template <class T>
  void multiply_floats(Call& call, ProductLayout& layout) const {
    const auto [shape, strides] = layout.arranged(perm_y_);
    T* y = call.output<T>(0, shape);
    MatrixStrides y_strides = layout.split(strides);
    MatrixStrides added = {Dims(layout.batch.size())};
    simd::Epilogue<T> epilogue = {.alpha = static_cast<T>(alpha_), .activation = activation_};
    if (call.has_input(2)) {
      const Dims c_strides = broadcast_strides(call.shape(2), shape);
      if (beta_ == 1 && call.input(2).size() == layout.n && layout.split(c_strides).column == 1) {
        epilogue.column_bias = call.data<T>(2);
      } else if (beta_ != 0) {
        added = layout.split(c_strides);
        epilogue.addend = call.data<T>(2);
        epilogue.beta = static_cast<T>(beta_);
        if (added.column != 1) {
          expand(epilogue.addend, c_strides, shape, y);
          epilogue.addend = y;
          added = y_strides;
        }
      }
    }
    bool residual_left = call.has_input(3);
    if (residual_left && epilogue.addend == nullptr && broadcasts_to(call.shape(3), shape)) {
      const MatrixStrides residual = layout.split(broadcast_strides(call.shape(3), shape));
      residual_left = residual.column != 1;
      if (!residual_left) {
        added = residual;
        epilogue.addend = call.data<T>(3);
      }
    }
    if (residual_left) epilogue.activation = {};
    if (shape.product() > 0) {
      layout.merge_batch({&y_strides, &added});
      epilogue.addend_stride = added.row;
      multiply_batch(call, layout, epilogue, added, y, y_strides);
    }
    if (residual_left) add_residual<T>(call, activation_);
  }

  template <class T>
  static void multiply_batch(const Call& call, const ProductLayout& layout, const simd::Epilogue<T>& epilogue,
                             const MatrixStrides& added, T* y, const MatrixStrides& y_strides) {
    const simd::Matrix<T> a = operand<T>(call, 0, layout.a.row, layout.a.column);
    // Float16 weights are converted by this, which a run that finds them packed can skip.
    const auto right = [&] { return operand<T>(call, 1, layout.b.row, layout.b.column); };
    std::shared_ptr<const simd::PackedMatrix<T>> packed;
    if (call.caches(1) && call.input(1).size() == layout.k * layout.n && keeps_packed(layout, call)) {
      packed =
          call.cached<simd::PackedMatrix<T>>(1, [&] { return simd::PackedMatrix<T>(layout.k, layout.n, right()); });
    }
    const simd::Matrix<T> b = packed ? simd::Matrix<T>() : right();
    const auto multiply = [&](int64_t begin, int64_t end) {
      Dims position = unravel(begin, layout.batch);
      for (int64_t i = begin; i < end; ++i, advance(position, layout.batch)) {
        simd::Epilogue<T> last = epilogue;
        if (last.addend != nullptr) last.addend += dot(position, added.batch);
        const simd::Matrix<T> rows = a.shifted(dot(position, layout.a.batch));
        T* c = y + dot(position, y_strides.batch);
        if (packed) {
          simd::gemm(layout.m, rows, *packed, c, y_strides.row, last);
        } else {
          simd::gemm(layout.m, layout.n, layout.k, rows, b.shifted(dot(position, layout.b.batch)), c, y_strides.row,
                     last);
        }
      }
    };
    simd::for_each_product(layout.batch.product(), checked_mul(layout.m * layout.n, layout.k + 8), multiply);
  }

  template <class T>
  static void expand(const T* from, const Dims& strides, const Shape& shape, T* to) {
    Dims position(shape.size());
    for (int64_t i = shape.product(); i > 0; --i, advance(position, shape)) *to++ = from[dot(position, strides)];
  }

  // Sums wrap around, as they do in the node's own type.
  template <class T>
  void multiply_integers(Call& call, const ProductLayout& layout) const {
    if (call.has_input(3) || !perm_y_.empty() || activation_.function != simd::Function::Identity) {
      fail("a fused product must be of floats");
    }
    T* y = call.output<T>(0, layout.result);
    const int64_t size = layout.result.product();
    if (call.has_input(2)) expand(call.data<T>(2), broadcast_strides(call.shape(2), layout.result), layout.result, y);
    if (size == 0) return;
    if (!adds_c(call)) std::fill_n(y, size, T{0});
    if (multiply_as_floats(call, layout, y)) return;
    const T* a = call.data<T>(0);
    const T* b = call.data<T>(1);
    parallel_for(size / layout.n, grain_for(layout.n * layout.k), [&](int64_t begin, int64_t end) {
      std::vector<uint64_t> sums;
      for (int64_t row = begin; row < end; ++row) {
        const Dims position = unravel(row / layout.m, layout.batch);
        const int64_t a_start = dot(position, layout.a.batch) + row % layout.m * layout.a.row;
        const int64_t b_start = dot(position, layout.b.batch);
        sums.assign(layout.n, 0);
        for (int64_t p = 0; p < layout.k; ++p) {
          const auto factor = static_cast<uint64_t>(a[a_start + p * layout.a.column]);
          add_multiple(factor, b + b_start + p * layout.b.row, layout.b.column, sums);
        }
        T* out = y + row * layout.n;
        for (int64_t j = 0; j < layout.n; ++j) {
          out[j] = static_cast<T>(scaled(static_cast<T>(sums[j]), alpha_) + scaled(out[j], beta_));
        }
      }
    });
  }

  // Where no sum can pass 2^53, float64 is exact, and its kernels are many times faster.
  template <class T>
  bool multiply_as_floats(const Call& call, const ProductLayout& layout, T* y) const {
    constexpr int64_t kFewest = 8;  // Of rows and of columns, below which converting costs more than it saves.
    if (std::min(layout.m, layout.n) < kFewest) return false;
    const Tensor a = call.input(0).cast(DType::Float64);
    const Tensor b = call.input(1).cast(DType::Float64);
    const auto largest = [](const Tensor& x) {
      double most = 0;
      for (const double value : x.span<double>()) most = std::max(most, std::fabs(value));
      return most;
    };
    if (!(largest(a) * largest(b) * static_cast<double>(layout.k) < 0x1p53)) return false;
    Tensor product(DType::Float64, {layout.m, layout.n});
    Dims position(layout.batch.size());
    for (int64_t i = layout.batch.product(); i > 0; --i, advance(position, layout.batch)) {
      simd::gemm(layout.m, layout.n, layout.k,
                 {a.data<double>() + dot(position, layout.a.batch), layout.a.row, layout.a.column},
                 {b.data<double>() + dot(position, layout.b.batch), layout.b.row, layout.b.column},
                 product.data<double>(), layout.n);
      for (const double sum : product.span<double>()) {
        *y = static_cast<T>(scaled(static_cast<T>(static_cast<int64_t>(sum)), alpha_) + scaled(*y, beta_));
        ++y;
      }
    }
    return true;
  }

  template <class T>
  static void add_multiple(uint64_t factor, const T* row, int64_t step, std::span<uint64_t> sums) {
    for (size_t j = 0; j < sums.size(); ++j) sums[j] += factor * static_cast<uint64_t>(row[j * step]);
  }

  template <class T>
  static uint64_t scaled(T value, double scale) {
    if (is_whole(scale)) return static_cast<uint64_t>(value) * static_cast<uint64_t>(static_cast<int64_t>(scale));
    const double product = std::trunc(static_cast<double>(value) * scale);
    return is_whole(product) ? static_cast<uint64_t>(static_cast<int64_t>(product)) : 0;
  }

  static double broadcast_element(const Call& call, size_t input, int64_t element) {
    const Shape& shape = call.result(0).shape();
    return Elements(call, input)[dot(unravel(element, shape), broadcast_strides(call.shape(input), shape))];
  }

  void list_terms(const Call& call, const ProductLayout& layout, int64_t element, std::vector<double>& terms) const {
    const auto [shape, strides] = layout.arranged(perm_y_);
    const int64_t in_product =
        dot(unravel(element, call.result(0).shape()), broadcast_strides(shape, call.result(0).shape()));
    int64_t flat = 0;  // In the product before it is permuted.
    for (size_t i = 0; i < strides.size(); ++i)
      flat = flat * layout.result[i] + in_product / strides[i] % layout.result[i];
    const Dims position = unravel(flat / (layout.m * layout.n), layout.batch);
    const int64_t a_start = dot(position, layout.a.batch) + flat / layout.n % layout.m * layout.a.row;
    const int64_t b_start = dot(position, layout.b.batch) + flat % layout.n * layout.b.column;
    const Elements a(call, 0);
    const Elements b(call, 1);
    for (int64_t p = 0; p < layout.k; ++p) {
      terms.push_back(alpha_ * a[a_start + p * layout.a.column] * b[b_start + p * layout.b.row]);
    }
    if (adds_c(call)) terms.push_back(beta_ * broadcast_element(call, 2, element));
    if (call.has_input(3)) terms.push_back(broadcast_element(call, 3, element));
  }

  double alpha_;
  double beta_;
  simd::Unary activation_;
  Order a_;
  Order b_;
  Dims perm_y_;
  bool gemm_;
  bool newest_;
};

class GroupedMatMul {
 public:
  explicit GroupedMatMul(const Node& node) : transposed_(node.attr<bool>("transB", false)) {}

  template <class T>
  void run(Call& call) const {
    expect_own_type(call, {1, 3});
    call.expect_rank(0, 2);
    call.expect_rank(1, 3);
    call.expect_rank(2, 2);
    const int64_t groups = call.shape(1)[0];
    const int64_t k = call.shape(0)[1];
    const int64_t n = call.shape(1)[transposed_ ? 1 : 2];
    const int64_t selections = call.shape(2)[1];
    call.expect_shape(1, transposed_ ? Shape{groups, n, k} : Shape{groups, k, n});
    call.expect_shape(2, {call.shape(0)[0], selections});
    if (call.has_input(3)) call.expect_shape(3, {groups, n});
    T* y = call.output<T>(0, {call.shape(0)[0], selections, n});

    std::vector<std::pair<int64_t, int64_t>> picks;  // Each selection's group and place.
    for (const int64_t group : call.input<int64_t>(2).span<int64_t>()) {
      if (group < 0 || group >= groups) fail("the group index {} is out of range for {} groups", group, groups);
      picks.emplace_back(group, picks.size());
    }
    std::sort(picks.begin(), picks.end());
    const T* x = call.data<T>(0);
    const T* bias = call.optional_data<T>(3, groups * n);
    const simd::Matrix<T> weights = transposed_ ? operand<T>(call, 1, 1, k) : operand<T>(call, 1, n, 1);
    // The rows that chose one group make one product.
    for (auto first = picks.begin(); first != picks.end();) {
      const int64_t group = first->first;
      const int64_t count = std::lower_bound(first, picks.end(), std::pair<int64_t, int64_t>(group + 1, 0)) - first;
      Tensor rows(dtype_of<T>(), {count, k});
      Tensor products(dtype_of<T>(), {count, n});
      for (int64_t i = 0; i < count; ++i) std::copy_n(x + first[i].second / selections * k, k, rows.data<T>() + i * k);
      simd::gemm(count, n, k, {rows.data<T>(), k}, weights.shifted(group * k * n), products.data<T>(), n,
                 {.column_bias = bias != nullptr ? bias + group * n : nullptr});
      for (int64_t i = 0; i < count; ++i) std::copy_n(products.data<T>() + i * n, n, y + first[i].second * n);
      first += count;
    }
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    const auto list = [this, &call](int64_t element, std::vector<double>& terms) {
      const int64_t k = call.shape(0)[1];
      const int64_t n = call.result(0).dim(2);
      const int64_t row = element / n / call.shape(2)[1];
      const int64_t column = element % n;
      const int64_t group = call.data<int64_t>(2)[element / n];
      const Elements x(call, 0);
      const Elements weights(call, 1);
      for (int64_t p = 0; p < k; ++p) {
        terms.push_back(x[row * k + p] * weights[group * k * n + (transposed_ ? column * k + p : p * n + column)]);
      }
      if (call.has_input(3)) terms.push_back(Elements(call, 3)[group * n + column]);
    };
    return Rule::sum(list).with_magnitudes(multilinear(call, {0, 1, 3}));
  }

 private:
  bool transposed_;
};

}  // namespace

void register_matmul(Registry& ops) {
  ops.add<MatMul, Numbers>("MatMul");
  ops.add<MatMul, Numbers>("Gemm");
  ops.add<MatMul, Numbers>({kMicrosoftDomain, "FusedMatMul"});
  ops.add<MatMul, Numbers>({kMicrosoftDomain, "FusedGemm"});
  ops.add<MatMul, Numbers>({kFusedDomain, "MatMul"});
  ops.add<MatMul, Numbers>({kFusedDomain, "Gemm"});
  ops.add<GroupedMatMul, Floats>("GroupedMatMul");
}

}  // namespace lockstep
