// The operators that src/engine/fusion makes out of exported patterns, beside those on channels-last images.

#include <algorithm>

#include "ops/math/elementwise.h"
#include "ops/nn/product_layout.h"
#include "ops/nn/products.h"
#include "simd/softmax.h"

namespace lockstep {
namespace {

class FusedActivation : public Fused {
 public:
  explicit FusedActivation(const Node& node) : function_(fused_activation(node)) {}

  template <class T>
  void run(Call& call) const {
    apply_to_input<T>(call, function_);
  }

 private:
  simd::Unary function_;
};

// MatMul(Softmax(alpha * MatMul(A, B) + mask), V), a band of rows at a time, so that the scores never leave the cache.
// On shapes that the bands do not suit, those three run one after another. The node has the Softmax's version.
class FusedAttention : public Fused {
 public:
  explicit FusedAttention(const Node& node)
      : alpha_(node.attr<float>("alpha", 1)),
        axis_(node.attr<int64_t>("axis")),
        perm_a_(node.attr<Dims>("permA", {})),
        perm_b_(node.attr<Dims>("permB", {})),
        perm_v_(node.attr<Dims>("permV", {})),
        perm_y_(node.attr<Dims>("permY", {})) {
    const auto step = [&](const char* domain, const char* op, std::vector<Attribute> attributes) {
      return Registry::builtin().make(
          {.op_type = op, .attributes = std::move(attributes), .domain = domain, .version = node.version});
    };
    steps_[0] = step(kFusedDomain, "MatMul", {{"alpha", alpha_}, {"permA", perm_a_}, {"permB", perm_b_}});
    steps_[1] = step("", "Softmax", {{"axis", axis_}});
    steps_[2] = step(kFusedDomain, "MatMul", {{"permB", perm_v_}, {"permY", perm_y_}});
  }

  void run(Call& call) const {
    expect_float32(call, {1, 2, 3});
    if (call.input(0).rank() < 2 || call.input(1).rank() < 2 || call.input(2).rank() < 2) return run_steps(call);
    const ProductLayout scores(StridedView(call.shape(0), perm_a_), StridedView(call.shape(1), perm_b_));
    const Shape& shape = scores.result;
    if (call.has_input(3) && (call.input(3).rank() == 0 || call.shape(3).back() != scores.n ||
                              broadcast_shapes(call.shape(3), shape) != shape)) {
      return run_steps(call);
    }
    const ProductLayout values(StridedView(shape, {}), StridedView(call.shape(2), perm_v_));
    // A few rows do not pay for packing B and V.
    if (normalize_axis(axis_, shape.rank()) != shape.rank() - 1 || values.batch != scores.batch || scores.m < 8 ||
        shape.product() == 0 || values.n == 0) {
      return run_steps(call);
    }
    run_bands(call, scores, values);
  }

 private:
  void run_bands(Call& call, const ProductLayout& scores, const ProductLayout& values) const {
    const auto [shape, strides] = values.arranged(perm_y_);
    float* y = call.output<float>(0, shape);
    const MatrixStrides out = values.split(strides);
    const float* mask = call.has_input(3) ? call.data<float>(3) : nullptr;
    const MatrixStrides masked =
        scores.split(broadcast_strides(mask != nullptr ? call.shape(3) : Shape(), scores.result));
    const simd::Matrix<float> a = operand<float>(call, 0, scores.a.row, scores.a.column);
    const simd::Matrix<float> b = operand<float>(call, 1, scores.b.row, scores.b.column);
    const simd::Matrix<float> v = operand<float>(call, 2, values.b.row, values.b.column);

    constexpr int64_t kBand = 48;
    const int64_t bands = ceil_div(scores.m, kBand);
    const int64_t heads = scores.batch.product();
    // Threads take whole heads if they can, since each packs the B and the V of its bands.
    const int64_t grain =
        std::max(heads >= thread_count() ? bands : 1, grain_for(kBand * scores.n * (scores.k / 8 + 4)));
    parallel_for(heads * bands, grain, [&](int64_t begin, int64_t end) {
      const int64_t pitch = ceil_div(scores.n, 16) * 16;
      Tensor buffer(DType::Float32, {kBand, pitch});
      float* weights = buffer.data<float>();
      for (int64_t head = begin / bands; head * bands < end; ++head) {
        const Dims position = unravel(head, scores.batch);
        const simd::PackedMatrix<float> keys(scores.k, scores.n, b.shifted(dot(position, scores.b.batch)));
        const simd::PackedMatrix<float> packed_v(values.k, values.n, v.shifted(dot(position, values.b.batch)));
        const int64_t last = std::min((end - head * bands) * kBand, scores.m);
        for (int64_t row = std::max<int64_t>(begin - head * bands, 0) * kBand; row < last; row += kBand) {
          const int64_t rows = std::min(kBand, last - row);
          const float* added = mask != nullptr ? mask + dot(position, masked.batch) + row * masked.row : nullptr;
          simd::gemm(rows, a.shifted(dot(position, scores.a.batch)).from(row, 0), keys, weights, pitch,
                     {.alpha = alpha_, .addend = added, .addend_stride = masked.row});
          for (float* line = weights; line < weights + rows * pitch; line += pitch) {
            simd::softmax_rows(simd::SoftmaxKind::Softmax, line, 1, scores.n, line);
          }
          simd::gemm(rows, {weights, pitch}, packed_v, y + dot(position, out.batch) + row * out.row, out.row);
        }
      }
    });
  }

  void run_steps(Call& call) const {
    const auto step = [&](size_t i, std::initializer_list<Value*> inputs, uint64_t dying) {
      Value result;
      Value* const outputs[] = {&result};
      Call(*steps_[i], {.inputs = {inputs.begin(), inputs.end()}, .outputs = outputs, .dying = dying}).run();
      return result;
    };
    Value a = call.value(0), b = call.value(1), v = call.value(2), mask = call.value(3);
    Value scores = step(0, {&a, &b, nullptr, &mask}, 0);
    scores = step(1, {&scores}, 1);
    call.set(0, step(2, {&scores, &v}, 0));
  }

  std::unique_ptr<Kernel> steps_[3];
  float alpha_;
  int64_t axis_;
  Dims perm_a_, perm_b_, perm_v_, perm_y_;
};

}  // namespace

void register_fused(Registry& ops) {
  ops.add<FusedActivation, Floats>({kFusedDomain, "Activation"});
  ops.add<FusedAttention>({kFusedDomain, "Attention"});
}

}  // namespace lockstep
