// ONNX Runtime's MatMulNBits: a product of floats with weights of 2, 4 or 8 bits, quantised in blocks.
#include <algorithm>
#include <vector>

#include "ops/quant/quantization.h"
#include "ops/quant/stored_weights.h"

namespace lockstep {
namespace {

BlockWeights weights_of(const Call& call, const BlockWeights::Format& format) {
  const int64_t blocks = format.blocks();
  const int64_t count = checked_mul(format.n, blocks);
  call.expect_size(1, checked_mul(count, format.block / 8 * format.bits));
  call.expect_size(2, count);
  const Tensor zeros = call.has_input(3) ? call.input(3) : Tensor();
  if (zeros) call.expect_size(3, zeros.dtype() == DType::UInt8 ? format.n * ceil_div(blocks * format.bits, 8) : count);
  const auto* groups = call.optional_data<int32_t>(
      4, call.has_input(4) && call.input(4).size() == format.padded_k() ? format.padded_k() : format.k);
  for (int64_t p = 0; groups != nullptr && p < format.k; ++p) {
    if (groups[p] < 0 || groups[p] >= blocks) fail("g_idx holds {}, but there are {} blocks", groups[p], blocks);
  }
  return {format, call.data<uint8_t>(1), call.input(2), zeros, groups};
}

class MatMulNBits {
 public:
  explicit MatMulNBits(const Node& node) : accuracy_level_(node.attr<int64_t>("accuracy_level", 0)) {
    const auto bits = node.attr<int64_t>("bits", 4);
    if (bits != 2 && bits != 4 && bits != 8) unsupported("bits must be 2, 4 or 8, not {}", bits);
    format_ = {node.attr<int64_t>("K"), node.attr<int64_t>("N"), node.attr<int64_t>("block_size"),
               static_cast<int>(bits)};
    if (format_.k < 0 || format_.n < 0) fail("K and N must not be negative, but are {} and {}", format_.k, format_.n);
    check_block_size(format_.block);
    if (node.attr<int64_t>("weight_prepacked", 0) != 0) unsupported("the weights are packed for one GPU's kernels");
  }

  template <class T>
  void run(Call& call) const {
    const Tensor& a = call.input<T>(0);
    if (a.dim(-1) != format_.k) fail("A is {}, but K is {}", a.shape(), format_.k);
    Shape shape = a.shape();
    shape.back() = format_.n;
    const T* bias = call.optional_data<T>(5, format_.n);
    const int64_t m = shape.product(0, shape.rank() - 1);
    T* y = call.output<T>(0, shape);
    if (m == 0) return;
    if (call.input(1).size() > 0) return weights_of(call, format_).multiply(m, a.data<T>(), bias, y);
    // Empty weights stand for zeros.
    for (int64_t i = 0; i < m * format_.n; ++i) y[i] = bias != nullptr ? bias[i % format_.n] : 0;
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    if (call.input(1).size() == 0) return Rule::equal();
    Rule rule = stored_product_rule(
        call, [&call, this] { return std::make_shared<BlockWeights>(weights_of(call, format_)); }, 5);
    if (accuracy_level_ < 2 || accuracy_level_ > 4) return rule;
    constexpr const char* kFormats[] = {"float16", "bfloat16", "8 bits"};
    const Lazy<Tensor> lost([&call, this] { return narrowing_errors(call); });
    return std::move(rule).or_approximated({fmt::format("accuracy_level={}, which rounds the activations to {}",
                                                        accuracy_level_, kFormats[accuracy_level_ - 2]),
                                            [lost](int64_t i) { return lost.get().data<double>()[i]; }});
  }

 private:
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
    const BlockWeights weights = weights_of(call, format_);
    const Tensor worst = weights.magnitudes(moves.most, {}, 1);
    const Tensor squares = weights.magnitudes(moves.most, {}, 2);
    Tensor errors(DType::Float64, call.result(0).shape());
    double* out = errors.data<double>();
    weights.multiply<double>(errors.size() / format_.n, moves.typical.data<double>(), nullptr, out);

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

  BlockWeights::Format format_ = {};
  int64_t accuracy_level_;
};

}  // namespace

void register_matmul_nbits(Registry& ops) { ops.add<MatMulNBits, Floats>({kMicrosoftDomain, "MatMulNBits"}); }

}  // namespace lockstep
