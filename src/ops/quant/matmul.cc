// Matrix products of 8-bit tensors.
#include <vector>

#include "ops/quant/quantization.h"
#include "ops/tensor/strided.h"
#include "simd/gemm.h"
#include "simd/instruction_sets.h"
#include "simd/integer_vnni.h"

namespace lockstep {
namespace {

using simd::Binary;

// The shapes of numpy's matmul. A vector counts as a matrix of one row on the left, and of one column on the right.
struct Product {
  Product(const Shape& left, const Shape& right) : a(left), b(right) {
    if (a.empty() || b.empty()) fail("cannot multiply {} by {}: a scalar is no matrix", a, b);
    if (a.rank() == 1) a.insert(0, 1);
    if (b.rank() == 1) b.push_back(1);
    m = a[a.rank() - 2];
    k = a.back();
    n = b.back();
    if (b[b.rank() - 2] != k) fail("A {} has K={}, but B {} has K={}", left, k, right, b[b.rank() - 2]);
    batch = full = output = broadcast_shapes(a.slice(0, a.rank() - 2), b.slice(0, b.rank() - 2));
    full.append({m, n});
    if (left.rank() > 1) output.push_back(m);
    if (right.rank() > 1) output.push_back(n);
  }

  // A scale or a zero point, in a shape that broadcasts both to its operand and to the product.
  Tensor per_row(const Tensor& t) const {
    return along(t.rank() == 1 ? t.reshaped({t.size(), 1}) : t, a, 1, "row of A");
  }
  Tensor per_column(const Tensor& t) const { return along(t, b, 2, "column of B"); }

  // Which matrix of a tensor of this shape goes into matrix `index` of the product.
  int64_t source(int64_t index, const Shape& shape) const {
    return shape.rank() <= 2 ? 0 : broadcast_index(index, shape.slice(0, shape.rank() - 2), batch);
  }

  Shape a, b;
  Shape batch;
  Shape full;    // With both of the matrices' axes.
  Shape output;  // Without those that vectors lack.
  int64_t m, k, n;

 private:
  static Tensor along(const Tensor& t, Shape shape, int64_t summed, const char* what) {
    if (t.size() == 1) return t.reshaped({});
    shape[shape.rank() - summed] = 1;
    bool fits = t.rank() <= shape.rank();
    for (int64_t back = 1; fits && back <= t.rank(); ++back)
      fits = t.dim(-back) == 1 || t.dim(-back) == shape[shape.rank() - back];
    if (!fits) fail("a scale or zero point of the shape {} is neither one value nor one per {}", t.shape(), what);
    return t;
  }
};

// Each matrix of an input, which may be stored transposed.
template <class Packed>
std::shared_ptr<const std::vector<Packed>> packed_matrices(const Call& call, size_t input, const Product& product,
                                                           bool transposed) {
  return call.cached<std::vector<Packed>>(input, [&, k = product.k, n = product.n] {
    const Tensor& b = call.input(input);
    std::vector<Packed> matrices;
    for (int64_t i = 0; i < product.b.product(0, product.b.rank() - 2); ++i) {
      matrices.emplace_back(k, n, static_cast<const uint8_t*>(b.raw()) + i * k * n, b.dtype() == DType::Int8,
                            transposed ? 1 : n, transposed ? k : 1);
    }
    return matrices;
  });
}

// (a - a_zero)(B - b_zero) in the shape `product.full`, where B is an input, and perhaps a matrix stored transposed.
Tensor integer_sums(const Call& call, const Product& product, const Tensor& a, const Tensor& a_zero, size_t b_input,
                    const Tensor& b_zero, bool transposed = false) {
  byte_input(call, b_input);
  const Tensor row_zeros = product.per_row(a_zero);
  const bool as_bytes = row_zeros.size() == 1;
  const Tensor left = as_bytes ? a : centred(a.reshaped(product.a), row_zeros);
  const Tensor zeros = product.per_column(b_zero).as<int32_t>();
  Tensor sums(DType::Int32, product.full);
  if (sums.size() == 0) return sums;

  const int64_t k = product.k;
  const int64_t n = product.n;
  const int64_t b_count = product.b.product(0, product.b.rank() - 2);
  const bool in_quads = as_bytes && simd::vnni_bits() > 0;
  const auto quads = in_quads ? packed_matrices<simd::PackedQuads>(call, b_input, product, transposed) : nullptr;
  const auto pairs = in_quads ? nullptr : packed_matrices<simd::PackedBytes>(call, b_input, product, transposed);
  // With one B, all the rows of A make a single product.
  const int64_t count = b_count == 1 ? 1 : product.batch.product();
  const int64_t m = sums.size() / n / count;
  const int64_t zeros_per_matrix = zeros.rank() == 0 ? 1 : zeros.dim(-1);
  int32_t* c = sums.data<int32_t>();
  parallel_for(count, grain_for(m * n * (k / 16 + 1)), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const simd::IntegerTerms terms = {zeros.data<int32_t>() + product.source(i, zeros.shape()) * zeros_per_matrix,
                                        zeros_per_matrix > 1};
      const int64_t first = product.source(i, product.a) * m * k;
      const int64_t right = product.source(i, product.b);
      if (!as_bytes) {
        simd::integer_gemm(m, left.data<int16_t>() + first, (*pairs)[right], terms, c + i * m * n, n);
        continue;
      }
      const simd::ByteRows rows = {static_cast<const uint8_t*>(left.raw()) + first, k, left.dtype() == DType::Int8,
                                   row_zeros.item<int32_t>()};
      in_quads ? simd::integer_gemm_of_bytes(m, rows, (*quads)[right], terms, c + i * m * n, n)
               : simd::integer_gemm_of_bytes(m, rows, (*pairs)[right], terms, c + i * m * n, n);
    }
  });
  return sums;
}

// The same for two inputs with their zero points.
Tensor integer_sums(const Call& call, const Product& product, size_t a, size_t a_zero, size_t b, size_t b_zero) {
  const Tensor& left = byte_input(call, a);
  return integer_sums(call, product, left, zero_point(call, a_zero, left.dtype()), b,
                      zero_point(call, b_zero, byte_input(call, b).dtype()));
}

Tensor scale_product(const Call& call, const Product& product, size_t a_scale, size_t b_scale) {
  return combine(Binary::Mul, product.per_row(call.input<double>(a_scale)),
                 product.per_column(call.input<double>(b_scale)));
}

// Sets the output to the scaled sums, plus the bias in an input if there is one.
template <class T>
void set_floats(Call& call, const Product& product, const Scaled& scaled, size_t bias) {
  Tensor y = scaled.values(dtype_of<T>());
  if (call.has_input(bias)) {
    call.expect_size(bias, product.n);
    y = combine(Binary::Add, y, call.input<T>(bias).reshaped({product.n}));
  }
  call.set(0, y.reshaped(product.output).declared_as(call.type()));
}

// The product of the sum and its two scales is rounded at its own size, which the bias may cancel.
Rule floats_rule(const Call& call, size_t bias) {
  if (!call.has_input(bias)) return Rule::ulps();
  return Rule::ulps().plus([&call, bias, u = unit_roundoff(call.type())](int64_t i) {
    return 4 * u * std::fabs(element_at(call.input(bias), i % call.input(bias).size()));
  });
}

struct MatMulInteger : Lossless {
  static void run(Call& call) {
    const Product product(call.shape(0), call.shape(1));
    call.set(0, integer_sums(call, product, 0, 2, 1, 3).reshaped(product.output));
  }
};

class QLinearMatMul {
 public:
  static void run(Call& call) {
    const Tensor y = scaled(call).requantized(scalar_zero_point(call, 7, call.input(7).declared()), call.exact());
    call.set(0, y.reshaped(Product(call.shape(0), call.shape(3)).output));
  }
  static Role role(size_t /*output*/) { return Role::Quantizes; }

  static Rule error_rule(const Call& call, size_t /*output*/) {
    return requantizing_rule(
        call, [&call] { return scaled(call); }, {1, 4, 6}, 7);
  }

 private:
  static Scaled scaled(const Call& call) {
    const Product product(call.shape(0), call.shape(3));
    const Tensor factor = combine(Binary::Div, scale_product(call, product, 1, 4), scalar_input(call, 6));
    const bool floats = is_float(call.input(0).declared()) || is_float(call.input(3).declared());
    return {floats ? float_sums(call, product) : integer_sums(call, product, 0, 2, 3, 5), factor};
  }

  // For float8 operands.
  static Tensor float_sums(const Call& call, const Product& p) {
    const Tensor a = combine(Binary::Sub, call.input<double>(0).reshaped(p.a),
                             p.per_row(zero_point(call, 2, call.input(0).declared())));
    const Tensor b = combine(Binary::Sub, call.input<double>(3).reshaped(p.b),
                             p.per_column(zero_point(call, 5, call.input(3).declared())));
    Tensor sums(DType::Float64, p.full);
    for (int64_t i = 0; i * p.m * p.n < sums.size(); ++i) {
      simd::gemm<double>(p.m, p.n, p.k, {a.data<double>() + p.source(i, p.a) * p.m * p.k, p.k},
                         {b.data<double>() + p.source(i, p.b) * p.k * p.n, p.n}, sums.data<double>() + i * p.m * p.n,
                         p.n);
    }
    return sums;
  }
};

struct MatMulIntegerToFloat {
  static DType dispatch_type(const Call& call) { return call.input(2).declared(); }

  template <class T>
  static void run(Call& call) {
    const Product product(call.shape(0), call.shape(1));
    set_floats<T>(call, product, {integer_sums(call, product, 0, 4, 1, 5), scale_product(call, product, 2, 3)}, 6);
  }
  static Rule error_rule(const Call& call, size_t /*output*/) { return floats_rule(call, 6); }
};

// DynamicQuantizeLinear of A, and then MatMulIntegerToFloat.
class DynamicQuantizeMatMul {
 public:
  template <class T>
  static void run(Call& call) {
    const Product product(call.shape(0), call.shape(1));
    const Tensor& a = call.input<float>(0);
    const DynamicRange range(a);
    const Tensor zero = range.zero_tensor();
    const Tensor sums = integer_sums(call, product, quantized(a, range.scale_tensor(), zero), zero, 1,
                                     zero_point(call, 3, byte_input(call, 1).dtype()));
    set_floats<T>(call, product,
                  {sums, combine(Binary::Mul, product.per_column(call.input<double>(2)), range.scale_tensor())}, 4);
  }

  // Each element of A that lies on an edge may move the result by one step, times its weight.
  static Rule error_rule(const Call& call, size_t /*output*/) {
    if (!DynamicRange(call.input(0)).defined()) return Rule::unspecified("the range of A gives no usable scale");
    const Lazy<Edges> edges([&call] { return Edges(call); });
    return floats_rule(call, 4).stepping().plus([edges](int64_t i) { return edges.get().reach(i); });
  }

 private:
  class Edges {
   public:
    explicit Edges(const Call& call) : product_(call.shape(0), call.shape(1)), b_(call.input(1).reshaped(product_.b)) {
      const Tensor& a = call.input<float>(0);
      const DynamicRange range(a);
      b_zero_ = product_.per_column(zero_point(call, 3, b_.dtype()));
      factor_ = combine(Binary::Mul, product_.per_column(call.input<double>(2)), range.scale_tensor());
      by_row_.resize(product_.k == 0 ? 0 : a.size() / product_.k);
      for (int64_t i = 0; i < a.size(); ++i) {
        const RoundingDecision at = range.decide(a.data<float>()[i]);
        // The zero point is taken off again, so it matters only where it makes an element saturate.
        const auto level = [](double steps, double zero) {
          return std::clamp(std::nearbyint(steps), -zero, 255 - zero);
        };
        if (level(at.steps - at.slack, at.zero + at.zero_slack) !=
            level(at.steps + at.slack, at.zero - at.zero_slack)) {
          by_row_[i / product_.k].push_back(i % product_.k);
        }
      }
    }

    double reach(int64_t element) const {
      const auto& p = product_;
      if (by_row_.empty()) return 0;
      const int64_t matrix = element / (p.m * p.n);
      const std::vector<int64_t>& on_edge = by_row_[p.source(matrix, p.a) * p.m + element / p.n % p.m];
      if (on_edge.empty()) return 0;
      const auto own = [&](const Tensor& t) { return element_at(t, broadcast_index(element, t.shape(), p.full)); };
      const double zero = own(b_zero_);
      const int64_t column = p.source(matrix, p.b) * p.k * p.n + element % p.n;
      double weight = 0;
      for (const int64_t row : on_edge) weight += std::fabs(element_at(b_, column + row * p.n) - zero);
      // The moved sum is rounded too.
      return weight * std::fabs(own(factor_)) * (1 + 0x1p-20);
    }

   private:
    Product product_;
    Tensor b_, b_zero_, factor_;
    std::vector<std::vector<int64_t>> by_row_;
  };
};

class QGemm {
 public:
  explicit QGemm(const Node& node)
      : alpha_(node.attr("alpha", 1.0F)),
        trans_a_(node.attr<bool>("transA", false)),
        trans_b_(node.attr<bool>("transB", false)),
        quantizes_(node.has_input(7)) {}

  void run(Call& call) const {
    const Scaled y = scaled(call);
    if (!call.has_input(7)) {
      return call.set(0, y.values(call.exact() ? DType::Float64 : DType::Float32).declared_as(DType::Float32));
    }
    call.set(0, y.requantized(scalar_zero_point(call, 8, byte_input(call, 8).dtype()), call.exact()));
  }

  Role role(size_t /*output*/) const { return quantizes_ ? Role::Quantizes : Role::Computes; }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    if (!call.has_input(7)) return Rule::ulps();
    return requantizing_rule(
        call, [&call, this] { return scaled(call); }, {1, 4, 7}, 8);
  }

 private:
  Scaled scaled(const Call& call) const {
    call.expect_rank(0, 2);
    call.expect_rank(3, 2);
    const Tensor a = trans_a_ ? transposed(byte_input(call, 0), {1, 0}) : byte_input(call, 0);
    const Tensor& b = byte_input(call, 3);
    const Product product(a.shape(), trans_b_ ? Shape{b.dim(1), b.dim(0)} : b.shape());
    Tensor sums =
        integer_sums(call, product, a, zero_point(call, 2, a.dtype()), 3, zero_point(call, 5, b.dtype()), trans_b_);
    if (call.has_input(6)) {
      broadcast_strides(call.shape(6), sums.shape());
      sums = combine(Binary::Add, sums, call.input(6));
    }
    const double factor = alpha_ / call.item(7, 1.0);
    return {sums, combine(Binary::Mul, scale_product(call, product, 1, 4), Tensor::scalar(factor))};
  }

  double alpha_;
  bool trans_a_, trans_b_, quantizes_;
};

}  // namespace

void register_quantized_matmul(Registry& ops) {
  ops.add<MatMulInteger>("MatMulInteger");
  ops.add<QLinearMatMul>("QLinearMatMul");
  ops.add<MatMulIntegerToFloat, Floats>({kMicrosoftDomain, "MatMulIntegerToFloat"});
  ops.add<DynamicQuantizeMatMul, Floats>({kMicrosoftDomain, "DynamicQuantizeMatMul"});
  ops.add<QGemm>({kMicrosoftDomain, "QGemm"});
}

}  // namespace lockstep
