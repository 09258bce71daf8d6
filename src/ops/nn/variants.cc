// com.microsoft's variants of other layers: with their channels last, with an activation, or with quantised tables.
#include <numeric>

#include "ops/nn/products.h"
#include "ops/quant/quantization.h"
#include "ops/restated.h"
#include "ops/tensor/arguments.h"
#include "ops/tensor/strided.h"

namespace lockstep {
namespace {

// The outputs and these inputs are [N, ..., C].
Restatement with_channels_last(Node other, std::vector<size_t> images) {
  other.set({"channels_last", 1});
  const ChannelOrder order(other);
  const auto change = [order, images = std::move(images)](const Call& call, std::vector<Value>& inputs) {
    for (const size_t i : images) {
      if (!call.has_input(i)) continue;
      inputs[i] = *call.cached<Tensor>(i, [&] { return order.channels_first(call.input(i)); });
    }
  };
  return {std::move(other), change, [order](const Call&, const Tensor& y) { return order.channels_first(y); },
          [order](const Call&, const Tensor& y) { return order.restored(y); }};
}

// Its documentation is Conv's, but the optimiser that writes it moves the channels of the weights too.
Restatement nhwc_conv(const Node& node) { return with_channels_last(renamed(node, "Conv"), {0, 1}); }

Restatement nhwc_fused_conv(const Node& node) {
  return with_channels_last(renamed(node, {kMicrosoftDomain, "FusedConv"}), {0, 3});
}

Restatement nhwc_max_pool(const Node& node) { return with_channels_last(renamed(node, "MaxPool"), {0}); }

Restatement causal_conv(const Node& node) {
  const std::pair<const char*, int64_t> usual[] = {
      {"ndim", 1},           {"state_window", 0},         {"state_length", 0},         {"state_channels_last", -1},
      {"input_channels", 0}, {"input_channel_offset", 0}, {"state_update_capacity", 0}};
  for (const auto& [name, value] : usual) {
    if (node.attr(name, value) != value) unsupported("{} other than {} is not supported", name, value);
  }
  Restatement form{renamed(node, "CausalConvWithState")};
  if (!node.attr<bool>("channels_last", false)) return form;
  // The input, the output and the states are [batch, tokens, channels...].
  form.to_other = [](const Call& call, const Tensor& x) {
    if (x.rank() < 3 || x.shape().slice(2) != call.shape(0).slice(2)) {
      fail("with channels_last, {} must be [batch, tokens] and then the input's channels", x.shape());
    }
    return transposed(x.reshaped({x.dim(0), x.dim(1), x.shape().product(2)}), {0, 2, 1});
  };
  form.from_other = [](const Call& call, const Tensor& y) {
    Shape shape = call.shape(0);
    shape[1] = y.dim(2);
    return transposed(y, {0, 2, 1}).reshaped(shape);
  };
  form.change_inputs = [reorder = form.to_other](const Call& call, std::vector<Value>& inputs) {
    for (const size_t i : {0, 3}) {
      if (call.has_input(i)) inputs[i] = reorder(call, call.input(i));
    }
  };
  return form;
}

Restatement gemm_fast_gelu(const Node& node) {
  Restatement form{renamed(node, {kFusedDomain, "MatMul"})};
  set_fused_activation(form.node, {simd::Function::GeluTanh});
  return form;
}

// The inputs of EmbedLayerNormalization are followed by a scale, and then a zero point, for each of its five weights.
void dequantize_embeddings(const Call& call, std::vector<Value>& inputs) {
  constexpr size_t kIds = 0, kWords = 2, kMask = 7, kWeightCount = 5;
  inputs.resize(kMask + 1);
  for (size_t i = kWords; i < kMask; ++i) {
    if (!call.has_input(i)) continue;
    Tensor codes = byte_input(call, i);
    if (i == kWords) {  // A vocabulary is large, so each token gets a row of its own in a table of those in use.
      call.expect_rank(kWords, 2);
      Tensor ids = integer_input(call, kIds).clone();
      for (const int64_t id : ids.span<int64_t>()) {
        if (id < 0 || id >= codes.dim(0)) fail("there are {} words, but word {} is asked for", codes.dim(0), id);
      }
      codes = take_along(codes, 0, ids.span<int64_t>());
      std::iota(ids.data<int64_t>(), ids.data<int64_t>() + ids.size(), 0);
      inputs[kIds] = ids.declared_as(DType::Int64);
    }
    const size_t scale = i - kWords + kMask + 1;
    inputs[i] =
        dequantized(codes, scalar_input(call, scale), scalar_zero_point(call, scale + kWeightCount, codes.dtype()),
                    call.exact() ? DType::Float64 : DType::Float32)
            .declared_as(DType::Float32);
  }
}

Restatement quantized_embedding(const Node& node) {
  constexpr size_t kWordScale = 8;
  return {renamed(node, {kMicrosoftDomain, "EmbedLayerNormalization"}), dequantize_embeddings, nullptr, nullptr,
          kWordScale};
}

}  // namespace

void register_variants(Registry& ops) {
  ops.add<Restated>({kMicrosoftDomain, "NhwcConv"}, {}, &nhwc_conv);
  ops.add<Restated>({kMicrosoftDomain, "NhwcFusedConv"}, {}, &nhwc_fused_conv);
  ops.add<Restated>({kMicrosoftDomain, "NhwcMaxPool"}, {}, &nhwc_max_pool);
  ops.add<Restated>({kMicrosoftDomain, "CausalConvWithState"}, {}, &causal_conv);
  ops.add<Restated>({kMicrosoftDomain, "GemmFastGelu"}, {}, &gemm_fast_gelu);
  ops.add<Restated>({kMicrosoftDomain, "QEmbedLayerNormalization"}, {}, &quantized_embedding);
}

}  // namespace lockstep
