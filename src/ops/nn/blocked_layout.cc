// The domain com.microsoft.nchwc, in which ONNX Runtime saves a model that it has optimised for one CPU.
//
// A tensor there claims the shape [N, C, H, W], but lies in memory as [N, C / block, H, W, block]. The model does not
// state the block, which is the CPU's, so such a model means the same only on machines of one kind.
#include "ops/restated.h"
#include "ops/tensor/strided.h"

namespace lockstep {
namespace {

constexpr const char* kDomain = "com.microsoft.nchwc";

int64_t block_size() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512f") ? 16 : 8;
#else
  return 16;
#endif
}

int64_t blocks_of(const Shape& shape, int64_t axis) {
  if (shape.rank() != 4) fail("a tensor in blocks must have rank 4, but has the shape {}", shape);
  if (shape[axis] % block_size() != 0) {
    unsupported("the channels of {} do not fill blocks of {}: the model was saved for another kind of CPU", shape,
                block_size());
  }
  return shape[axis] / block_size();
}

// Reads `x` as `stored`, reorders those axes, and gives the result the shape of `x` again.
Tensor reordered(const Tensor& x, const Shape& stored, const Dims& order) {
  return transposed(x.reshaped(stored), order).reshaped(x.shape());
}

Tensor blocked(const Tensor& x) {
  const int64_t blocks = blocks_of(x.shape(), 1);
  return reordered(x, {x.dim(0), blocks, block_size(), x.shape().product(2)}, {0, 1, 3, 2});
}

Tensor unblocked(const Tensor& x) {
  const int64_t blocks = blocks_of(x.shape(), 1);
  return reordered(x, {x.dim(0), blocks, x.shape().product(2), block_size()}, {0, 1, 3, 2});
}

// Filters lie as [M / block, C / block, H, W, block of C, block of M], or with fewer channels than a block as
// [M / block, C, H, W, block of M].
Tensor plain_filters(const Tensor& w) {
  const int64_t filter_blocks = blocks_of(w.shape(), 0), block = block_size(), taps = w.shape().product(2);
  if (w.dim(1) < block) return reordered(w, {filter_blocks, w.dim(1), taps, block}, {0, 3, 1, 2});
  return reordered(w, {filter_blocks, blocks_of(w.shape(), 1), taps, block, block}, {0, 4, 1, 3, 2});
}

class ReorderInput : public Moving {
 public:
  explicit ReorderInput(const Node& node) : last_(node.attr<bool>("channels_last", false)) {}

  void run(Call& call) const {
    call.expect_rank(0, 4);
    const Tensor x = last_ ? transposed(call.input(0), {0, 3, 1, 2}) : call.input(0);
    Shape shape = x.shape();
    shape[1] = checked_mul(ceil_div(shape[1], block_size()), block_size());
    Tensor padded = Tensor::zeros(x.dtype(), shape).declared_as(x.declared());
    copy_strided(x, {strides_of(x.shape())}, padded, {strides_of(shape)}, x.shape());
    call.set(0, blocked(padded));
  }

 private:
  bool last_;
};

class ReorderOutput : public Moving {
 public:
  explicit ReorderOutput(const Node& node)
      : channels_(node.attr<int64_t>("channels", 0)), last_(node.attr<bool>("channels_last", false)) {}

  void run(Call& call) const {
    const Tensor x = unblocked(call.input(0));
    if (channels_ < 1 || channels_ > x.dim(1)) fail("channels must be from 1 to {}, not {}", x.dim(1), channels_);
    const Tensor y = slice_along(x, 1, 0, channels_);
    call.set(0, last_ ? transposed(y, {0, 2, 3, 1}) : y);
  }

 private:
  int64_t channels_;
  bool last_;
};

Restatement in_blocks(Node other) {
  return {std::move(other), [](const Call& call, std::vector<Value>& inputs) { inputs[0] = unblocked(call.input(0)); },
          [](const Call&, const Tensor& y) { return unblocked(y); },
          [](const Call&, const Tensor& y) { return blocked(y); }};
}

Restatement pool(const Node& node) { return in_blocks(renamed(node, node.op_type.c_str())); }

Restatement conv(const Node& node) {
  Restatement form = in_blocks(renamed(node, {kMicrosoftDomain, "FusedConv"}));
  form.change_inputs = [group = node.attr<int64_t>("group", 1)](const Call& call, std::vector<Value>& inputs) {
    const Tensor& w = call.input(1);
    inputs[1] = *call.cached<Tensor>(1, [&] { return plain_filters(w); });
    // An image of fewer channels than a block comes as it is.
    const bool depthwise = w.dim(1) == 1 && w.dim(0) == group;
    if (depthwise || w.dim(1) >= block_size()) inputs[0] = unblocked(call.input(0));
    if (call.has_input(3)) inputs[3] = unblocked(call.input(3));
  };
  return form;
}

Restatement upsample(const Node& node) {
  Node resize = node;
  resize.erase("scales");
  resize.set({"nearest_mode", std::string("floor")});
  resize.set(
      {"coordinate_transformation_mode", node.attr<std::string>("coordinate_transformation_mode", "asymmetric")});
  Restatement form = in_blocks(renamed(std::move(resize), "Resize"));
  form.change_inputs = [scales = node.attr<Dims>("scales")](const Call& call, std::vector<Value>& inputs) {
    if (scales.size() != 4 || scales[0] != 1 || scales[1] != 1 || scales.product() == 0) {
      fail("scales must be 1, 1 and two positive factors, not {}", scales);
    }
    inputs = {unblocked(call.input(0)), Value(), Tensor::vector(scales).cast(DType::Float32)};
  };
  return form;
}

}  // namespace

void register_blocked_layout(Registry& ops) {
  ops.add<ReorderInput>({kDomain, "ReorderInput"});
  ops.add<ReorderOutput>({kDomain, "ReorderOutput"});
  ops.add<Restated>({kDomain, "Conv"}, {}, &conv);
  ops.add<Restated>({kDomain, "Upsample"}, {}, &upsample);
  for (const char* name : {"MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"}) {
    ops.add<Restated>({kDomain, name}, {}, &pool);
  }
}

}  // namespace lockstep
