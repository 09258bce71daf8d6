// ONNX Runtime's MatMulBnb4: a product with bitsandbytes' weights, whose 4 bits pick one of 16 levels.
#include <bit>

#include "ops/math/elementwise.h"
#include "ops/quant/stored_weights.h"

namespace lockstep {
namespace {

// FP4, and the quantiles of NF4 (Dettmers et al., "QLoRA", 2023), as shares of a block's largest magnitude.
constexpr float kLevels[2][16] = {
    {0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F,  //
     0, -1.0F / 192, -2.0F / 3, -1, -1.0F / 3, -0.5F, -1.0F / 6, -0.25F},
    {-1, -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.18477343F, -0.0910500363F, 0,  //
     0.0795802996F, 0.160930201F, 0.246112302F, 0.337915242F, 0.440709829F, 0.562617004F, 0.722956836F, 1},
};

// The stored matrix is [N, K], and its blocks run on from one row into the next.
struct Bnb4Format {
  int64_t k, n, block;
  const float* levels;
  bool transposed;
};

class Weights final : public StoredWeights {
 public:
  Weights(const Call& call, const Bnb4Format& f)
      : StoredWeights(f.transposed ? f.k : f.n, f.transposed ? f.n : f.k, f.transposed ? f.k : f.n),
        format_(f),
        codes_(call.data<uint8_t>(1)),
        largest_(call.input(2)) {
    const int64_t count = checked_mul(f.k, f.n);
    call.expect_size(1, ceil_div(count, 2));
    call.expect_size(2, ceil_div(count, f.block));
  }

  void read(int64_t first, int64_t count, Tensor& out) const override {
    if (out.dtype() == DType::Float32) return widen(first, count, out.data<float>());
    widen(first, count, out.data<double>());
  }

 private:
  template <class T>
  void widen(int64_t first, int64_t count, T* out) const {
    const int shift = std::countr_zero(static_cast<uint64_t>(format_.block));
    int64_t block = -1;
    T scale = 0;
    for (int64_t j = first; j < first + count; ++j) {
      for (int64_t p = 0; p < k; ++p) {
        const int64_t at = format_.transposed ? j * k + p : p * n + j;
        if (at >> shift != block) scale = static_cast<T>(element_at(largest_, block = at >> shift));
        *out++ = format_.levels[packed_code(codes_, 4, at ^ 1)] * scale;  // The high half of a byte comes first.
      }
    }
  }

  Bnb4Format format_;
  const uint8_t* codes_;
  Tensor largest_;
};

class MatMulBnb4 {
 public:
  explicit MatMulBnb4(const Node& node) {
    const auto kind = node.attr<int64_t>("quant_type");
    if (kind != 0 && kind != 1) fail("quant_type must be 0 for FP4 or 1 for NF4, not {}", kind);
    format_ = {node.attr<int64_t>("K"), node.attr<int64_t>("N"), node.attr<int64_t>("block_size"), kLevels[kind],
               node.attr<bool>("transB", true)};
    if (format_.k < 0 || format_.n < 0) fail("K and N must not be negative, but are {} and {}", format_.k, format_.n);
    check_block_size(format_.block);
  }

  template <class T>
  void run(Call& call) const {
    const Weights weights(call, format_);
    Shape shape = call.shape(0);
    if (call.input(0).dim(-1) != weights.k) fail("A is {}, but the weights have {} rows", shape, weights.k);
    shape.back() = weights.n;
    weights.multiply<T>(shape.product(0, shape.rank() - 1), call.data<T>(0), nullptr, call.output<T>(0, shape));
  }

  Rule error_rule(const Call& call, size_t /*output*/) const {
    return stored_product_rule(
        call, [&call, this] { return std::make_shared<Weights>(call, format_); }, call.input_count());
  }

 private:
  Bnb4Format format_ = {};
};

}  // namespace

void register_matmul_bnb4(Registry& ops) { ops.add<MatMulBnb4, Floats>({kMicrosoftDomain, "MatMulBnb4"}); }

}  // namespace lockstep
