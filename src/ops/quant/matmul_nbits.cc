// ONNX Runtime's MatMulNBits: a product of floats with weights of 2, 4 or 8 bits, quantised in blocks.
#include <algorithm>
#include <bit>
#include <vector>

#include "ops/quant/quantization.h"
#include "simd/gemm.h"
#include "simd/quantize.h"

namespace lockstep {
namespace {

struct Format {
  int64_t k, n, block;
  int bits;

  int64_t blocks() const { return ceil_div(k, block); }
  int64_t padded_k() const { return blocks() * block; }
};

// The weights of a call, one column of the logical [K, N] matrix at a time.
class Weights {
 public:
  Weights(const Call& call, const Format& format) : format_(format), codes_(call.data<uint8_t>(1)) {
    const int64_t blocks = format.blocks();
    const int64_t count = checked_mul(format.n, blocks);
    call.expect_size(1, checked_mul(count, format.block / 8 * format.bits));
    call.expect_size(2, count);
    scales_ = call.input(2);
    if (call.has_input(3)) {
      zeros_ = call.input(3);
      call.expect_size(3, zeros_.dtype() == DType::UInt8 ? format.n * ceil_div(blocks * format.bits, 8) : count);
    }
    groups_ = call.optional_data<int32_t>(
        4, call.has_input(4) && call.input(4).size() == format.padded_k() ? format.padded_k() : format.k);
    for (int64_t p = 0; groups_ != nullptr && p < format.k; ++p) {
      if (groups_[p] < 0 || groups_[p] >= blocks) fail("g_idx holds {}, but there are {} blocks", groups_[p], blocks);
    }
  }

  // The columns [first, first + count), each in padded_k() elements.
  template <class T>
  void read(int64_t first, int64_t count, T* out) const {
    const int64_t blocks = format_.blocks();
    const int64_t length = format_.padded_k();
    const Tensor scale_tensor = scales_.view(first * blocks, {count * blocks}).as<T>();
    const Tensor zero_tensor = zeros_of<T>(first, count);
    const T* scales = scale_tensor.data<T>();
    const T* zeros = zero_tensor.data<T>();
    const uint8_t* codes = codes_ + first * (length / 8 * format_.bits);
    if constexpr (std::is_same_v<T, float>) {
      if (groups_ == nullptr)
        return simd::dequantize_codes(codes, format_.bits, count * length, format_.block, scales, zeros, out);
    }
    const int shift = std::countr_zero(static_cast<uint64_t>(format_.block));
    for (int64_t j = 0; j < count; ++j) {
      for (int64_t p = 0; p < format_.k; ++p) {
        const int64_t group = j * blocks + (groups_ != nullptr ? groups_[p] : p >> shift);
        out[j * length + p] = (static_cast<T>(code(codes, j * length + p)) - zeros[group]) * scales[group];
      }
    }
  }

  std::vector<double> column(int64_t j) const {
    std::vector<double> values(format_.padded_k());
    read(j, 1, values.data());
    return values;
  }

 private:
  int code(const uint8_t* codes, int64_t index) const {
    const int64_t bit = index * format_.bits;
    return (codes[bit >> 3] >> (bit & 7)) & ((1 << format_.bits) - 1);
  }

  template <class T>
  Tensor zeros_of(int64_t first, int64_t count) const {
    const int64_t blocks = format_.blocks();
    if (zeros_ && zeros_.dtype() != DType::UInt8) return zeros_.view(first * blocks, {count * blocks}).as<T>();
    Tensor zeros(dtype_of<T>(), {count * blocks});
    T* out = zeros.data<T>();
    std::fill_n(out, zeros.size(), static_cast<T>(1 << (format_.bits - 1)));
    for (int64_t j = 0; zeros_ && j < count; ++j) {
      const uint8_t* packed = zeros_.data<uint8_t>() + (first + j) * ceil_div(blocks * format_.bits, 8);
      for (int64_t b = 0; b < blocks; ++b) *out++ = static_cast<T>(code(packed, b));
    }
    return zeros;
  }

  Format format_;
  const uint8_t* codes_;
  const int32_t* groups_ = nullptr;
  Tensor scales_, zeros_;
};

class MatMulNBits {
 public:
  explicit MatMulNBits(const Node& node) : accuracy_level_(node.attr<int64_t>("accuracy_level", 0)) {
    const auto bits = node.attr<int64_t>("bits", 4);
    if (bits != 2 && bits != 4 && bits != 8) unsupported("bits must be 2, 4 or 8, not {}", bits);
    format_ = {node.attr<int64_t>("K"), node.attr<int64_t>("N"), node.attr<int64_t>("block_size"),
               static_cast<int>(bits)};
    if (format_.k < 0 || format_.n < 0) fail("K and N must not be negative, but are {} and {}", format_.k, format_.n);
    if (format_.block < 16 || !std::has_single_bit(static_cast<uint64_t>(format_.block))) {
      fail("block_size must be a power of two from 16 on, not {}", format_.block);
    }
    if (node.attr<int64_t>("weight_prepacked", 0) != 0) unsupported("the weights are packed for one GPU's kernels");
  }

  template <class T>
  void run(Call& call) const {
    const Tensor& a = call.input<T>(0);
    if (a.dim(-1) != format_.k) fail("A is {}, but K is {}", a.shape(), format_.k);
    Shape shape = a.shape();
    shape.back() = format_.n;
    const T* bias = call.optional_data<T>(5, format_.n);
    multiply(call, a, bias, call.output<T>(0, shape), [](T* /*weights*/, int64_t /*count*/) {});
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    if (call.input(1).size() == 0) return Rule::equal();
    const Lazy<Weights> weights([&call, this] { return Weights(call, format_); });
    const auto terms = [&call, weights, this](int64_t i, std::vector<double>& out) {
      const double* a = call.data<double>(0) + i / format_.n * format_.k;
      const std::vector<double> w = weights.get().column(i % format_.n);
      for (int64_t p = 0; p < format_.k; ++p) out.push_back(a[p] * w[p]);
      if (call.has_input(5)) out.push_back(element_at(call.input(5), i % format_.n));
    };
    Rule rule = Rule::sum(terms).with_magnitudes(
        [&call, this](int power) { return magnitudes(call, call.input<double>(0), power, true); });
    if (accuracy_level_ < 2 || accuracy_level_ > 4) return rule;
    constexpr const char* kFormats[] = {"float16", "bfloat16", "8 bits"};
    const Lazy<Tensor> lost([&call, this] { return narrowing_errors(call); });
    return std::move(rule).or_approximated({fmt::format("accuracy_level={}, which rounds the activations to {}",
                                                        accuracy_level_, kFormats[accuracy_level_ - 2]),
                                            [lost](int64_t i) { return lost.get().data<double>()[i]; }});
  }

 private:
  // y = A W + bias. The weights are widened a few columns at a time, and pass through `adjust`.
  template <class T, class Adjust>
  void multiply(const Call& call, const Tensor& a, const T* bias, T* y, const Adjust& adjust) const {
    const int64_t m = a.shape().product(0, a.rank() - 1);
    const int64_t n = format_.n;
    if (m == 0 || n == 0) return;
    if (call.input(1).size() == 0) {  // Empty weights stand for zeros.
      for (int64_t i = 0; i < m * n; ++i) y[i] = bias != nullptr ? bias[i % n] : 0;
      return;
    }
    const Weights weights(call, format_);
    const int64_t length = format_.padded_k();
    // For a few rows the widened weights should stay in the first cache. Many rows repay a wider piece.
    const int64_t width = std::min<int64_t>(n, m < 4 ? 16 : 96);
    parallel_for(ceil_div(n, width), grain_for(width * length), [&](int64_t begin, int64_t end) {
      Tensor piece = Tensor::zeros(dtype_of<T>(), {width, length});
      T* w = piece.data<T>();
      for (int64_t j = begin * width; j < std::min(n, end * width); j += width) {
        const int64_t count = std::min(width, n - j);
        weights.read(j, count, w);
        adjust(w, count * length);
        simd::gemm<T>(m, count, format_.k, {a.data<T>(), format_.k}, {w, 1, length}, y + j, n,
                      {.column_bias = bias != nullptr ? bias + j : nullptr});
      }
    });
  }

  // The product with every factor replaced by its absolute value, or its square.
  Tensor magnitudes(const Call& call, const Tensor& a, int power, bool with_bias) const {
    const auto raise = [power](double* values, int64_t count) {
      for (int64_t i = 0; i < count; ++i) values[i] = power == 1 ? std::fabs(values[i]) : values[i] * values[i];
    };
    Tensor left = a.clone();
    raise(left.data<double>(), left.size());
    Tensor bias =
        with_bias && call.has_input(5) ? call.input<double>(5).clone() : Tensor::zeros(DType::Float64, {format_.n});
    raise(bias.data<double>(), bias.size());
    Tensor y(DType::Float64, call.result(0).shape());
    multiply<double>(call, left, bias.data<double>(), y.data<double>(), raise);
    return y;
  }

  // What accuracy_level does to each element of A.
  struct Narrowing {
    Tensor most;     // How far it may move.
    Tensor typical;  // How far, and which way, it moves in the plainest kernel.
  };

  // In int8 an element moves by up to half a step of its block, whose largest value is 127 steps, and a little more for
  // a scale in float16. In a narrow float the weight and the product round too, at worst all the same way.
  Narrowing narrowing(const Call& call) const {
    const Tensor& a = call.input<double>(0);
    Narrowing moves = {a.like(a.shape()), a.like(a.shape())};
    const double* x = a.data<double>();
    double* most = moves.most.data<double>();
    double* typical = moves.typical.data<double>();
    if (accuracy_level_ != 4) {
      const double relative = 3 * unit_roundoff(accuracy_level_ == 2 ? DType::Float16 : DType::BFloat16);
      for (int64_t i = 0; i < a.size(); ++i) most[i] = typical[i] = relative * x[i];
      return moves;
    }
    for (int64_t row = 0; row < a.size(); row += format_.k) {
      for (int64_t first = row; first < row + format_.k; first += format_.block) {
        const int64_t end = std::min(first + format_.block, row + format_.k);
        double step = 0;
        for (int64_t i = first; i < end; ++i) step = std::max(step, std::fabs(x[i]) / 127);
        for (int64_t i = first; i < end; ++i) {
          most[i] = 0.6 * step;
          typical[i] = step > 0 ? std::remainder(x[i], step) : 0;
        }
      }
    }
    return moves;
  }

  // The most that this adds to each output's error. The sum of the worst cases grows with K faster than the output
  // does, and so would soon cover any fault. Another kernel's errors are independent of the plainest one's, and stay
  // within 6 σ, which is 3 times the root of the sum of the worst cases' squares.
  Tensor narrowing_errors(const Call& call) const {
    const Narrowing moves = narrowing(call);
    const Tensor worst = magnitudes(call, moves.most, 1, false);
    const Tensor squares = magnitudes(call, moves.most, 2, false);
    Tensor errors(DType::Float64, call.result(0).shape());
    double* out = errors.data<double>();
    multiply<double>(call, moves.typical, nullptr, out, [](double* /*weights*/, int64_t /*count*/) {});

    // An integer kernel also takes the zero point off after it has summed, so its roundings go by the codes, of up to
    // 2^bits steps, even where a weight is 0.
    const double code_rounding = std::ldexp(4 * unit_roundoff(DType::Float32), format_.bits);
    const double* a = call.data<double>(0);
    const double* scales = call.data<double>(2);
    std::vector<double> block_sums;
    for (int64_t i = 0; i < errors.size(); ++i) {
      if (i % format_.n == 0) {
        block_sums.assign(format_.blocks(), 0);
        for (int64_t p = 0; p < format_.k; ++p) block_sums[p / format_.block] += std::fabs(*a++);
      }
      const double* scale = scales + i % format_.n * format_.blocks();
      double steps = 0;
      for (const double sum : block_sums) steps += sum * std::fabs(*scale++);
      const double likely = std::fabs(out[i]) + 3 * std::sqrt(squares.data<double>()[i]);
      const double error = std::min(likely, worst.data<double>()[i]) + code_rounding * steps;
      out[i] = std::isfinite(error) ? error : 0;
    }
    return errors;
  }

  Format format_ = {};
  int64_t accuracy_level_;
};

}  // namespace

void register_matmul_nbits(Registry& ops) { ops.add<MatMulNBits, Floats>({kMicrosoftDomain, "MatMulNBits"}); }

}  // namespace lockstep
