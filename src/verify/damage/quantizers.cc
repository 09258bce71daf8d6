#include "verify/damage/quantizers.h"

#include <algorithm>

#include "ops/quant/quantization.h"
#include "ops/quant/stored_weights.h"

namespace lockstep::damage {
namespace {

// Codes, and how to turn them or any others of their shape into numbers.
struct CodedTensor {
  Tensor codes;
  std::function<Tensor(const Tensor&)> decode;
  int bits = 8;
  bool one_scale = false;

  Rounded rounded() const {
    const auto end = [&](double code) {
      Tensor ends(DType::Float32, one_scale ? Shape{1} : codes.shape());
      std::ranges::fill(ends.span<float>(), static_cast<float>(code));
      return decode(ends.cast(codes.declared()));
    };
    return {decode(codes), end(lowest(codes.declared())), end(highest(codes.declared())), bits};
  }
};

// The first output of a node whose other inputs are constants.
Tensor applied_to(const DecodedCopy& copy, const Node& node, const Tensor& first) {
  Feeds values;
  for (const std::string& name : node.inputs) {
    if (const Tensor* constant = copy.constant(name)) values[name] = *constant;
  }
  values[node.inputs[0]] = first;
  run_into(values, copy.model(), node);
  return values[node.outputs[0]].tensor();
}

bool has_constant_grid(const DecodedCopy& copy, const Node& node) {
  return node.has_input(1) && copy.constant(node.inputs[1]) != nullptr &&
         (!node.has_input(2) || copy.constant(node.inputs[2]) != nullptr);
}

CodedTensor decoded_by(const DecodedCopy& copy, const Node& decoder, const Tensor& codes) {
  return {codes, [&copy, decoder](const Tensor& any) { return applied_to(copy, decoder, any); },
          info(codes.declared()).bits, copy.constant(decoder.inputs[1])->size() == 1};
}

// With one scale, or one for each slice along `axis`.
std::optional<CodedTensor> decoded_along(const Tensor& codes, const Tensor& scale, const Tensor& zero, int64_t axis) {
  if (zero.size() != scale.size() || zero.declared() != codes.declared()) return std::nullopt;
  Shape shape;
  if (scale.size() != 1) {
    if (codes.dim(axis) != scale.size()) return std::nullopt;
    shape.resize(codes.rank() - normalize_axis(axis, codes.rank()), 1);
    shape[0] = scale.size();
  }
  const auto decode = [scale = scale.reshaped(shape), zero = zero.reshaped(shape)](const Tensor& any) {
    return dequantized(any, scale, zero, DType::Float32);
  };
  return CodedTensor{codes, decode, info(codes.declared()).bits, scale.size() == 1};
}

// MatMulNBits' weights, as a matrix [N, K]. The node has run, so its sizes fit.
std::optional<CodedTensor> decoded_blocks(const DecodedCopy& copy, const Node& node) {
  const auto input = [&](size_t i) { return node.has_input(i) ? copy.constant(node.inputs[i]) : nullptr; };
  if (input(1) == nullptr || input(1)->size() == 0 || input(2) == nullptr || node.has_input(4) ||
      (node.has_input(3) && input(3) == nullptr))
    return std::nullopt;
  const BlockWeights::Format format{node.attr<int64_t>("K"), node.attr<int64_t>("N"), node.attr<int64_t>("block_size"),
                                    static_cast<int>(node.attr<int64_t>("bits", 4))};
  const auto decode = [format, scales = *input(2), zeros = input(3) ? *input(3) : Tensor()](const Tensor& any) {
    Tensor padded(DType::Float32, {format.n, format.padded_k()});
    BlockWeights(format, any.data<uint8_t>(), scales, zeros).read(0, format.n, padded);
    Tensor matrix(DType::Float32, {format.n, format.k});
    for (int64_t j = 0; j < format.n; ++j) copy_elements(padded, j * format.padded_k(), matrix, j * format.k, format.k);
    return matrix;
  };
  return CodedTensor{*input(1), decode, format.bits};
}

// A weight's scale and zero point where they do not follow it: after the Gather that picks its rows, or spread over a
// MatMulInteger and the Mul that scales its sums.
std::pair<const Tensor*, const Tensor*> grid_apart(const DecodedCopy& copy, const Node& reader) {
  const Slicer& graph = copy.graph();
  const auto next = [&](const Node* node) {
    const bool is_read = node != nullptr && node->has_output(0) && !graph.readers(node->outputs[0]).empty();
    return is_read ? &graph.node(graph.readers(node->outputs[0])[0]) : nullptr;
  };
  const Node* after = next(&reader);
  if (after != nullptr && is_decoder(*after) && copy.reads_with_grid(*after, 0))
    return {copy.constant(after->inputs[1]), copy.constant(after->inputs[2])};
  const Node* scaling = next(after);
  const Tensor* zero = reader.has_input(3) ? copy.constant(reader.inputs[3]) : nullptr;
  if (scaling == nullptr || scaling->op_type != "Mul" || zero == nullptr) return {};
  for (const std::string& factor : scaling->inputs) {
    const auto product = graph.producer(factor);
    if (!product || graph.node(*product).op_type != "Mul") continue;
    for (const std::string& name : graph.node(*product).inputs) {
      if (const Tensor* scale = copy.constant(name)) return {scale, zero};
    }
  }
  return {};
}

std::optional<CodedTensor> coded_weight(const DecodedCopy& copy, const Node& node, size_t input) {
  const Tensor* codes = copy.constant(node.inputs[input]);
  if (codes == nullptr || codes->size() == 0) return std::nullopt;
  if (is_decoder(node)) {
    const bool is_bias = size_of(codes->declared()) > 2;
    if (input != 0 || is_bias || !has_constant_grid(copy, node)) return std::nullopt;
    return decoded_by(copy, node, *codes);
  }
  if (node.op_type == "MatMulNBits") return input == 1 ? decoded_blocks(copy, node) : std::nullopt;
  if (!holds_codes(*codes) || codes->rank() < 2) return std::nullopt;
  const auto [scale, zero] = copy.reads_with_grid(node, input) ? std::pair(copy.constant(node.inputs[input + 1]),
                                                                           copy.constant(node.inputs[input + 2]))
                                                               : grid_apart(copy, node);
  if (scale == nullptr) return std::nullopt;
  return decoded_along(*codes, *scale, *zero, codes->rank() > 2 || node.attr<bool>("transB", false) ? 0 : -1);
}

Tensor transposed_matrix(const Tensor& matrix) {
  if (matrix.size() == 1) return matrix;
  const Model owner{.opsets = {{"", 13}}};
  Feeds values{{"x", matrix}};
  run_into(values, owner, {"Transpose", {"x"}, {"y"}});
  return values["y"].tensor();
}

}  // namespace

std::string_view name(Quantizer::Kind kind) {
  constexpr std::string_view kNames[] = {"static", "dynamic", "weight"};
  return kNames[static_cast<size_t>(kind)];
}

std::optional<Quantizer> activation_quantizer(const DecodedCopy& copy, const Node& node, std::string tensor) {
  if (node.op_type.starts_with("DynamicQuantize")) {
    return Quantizer{std::move(tensor), Quantizer::Kind::Dynamic, [](const Tensor& given) {
                       const Tensor x = given.cast(DType::Float32);
                       const DynamicRange range(x);
                       const Tensor scale = range.scale_tensor();
                       const Tensor zero = range.zero_tensor();
                       return decoded_along(quantized(x, scale, zero), scale, zero, 0).value().rounded();
                     }};
  }
  if (!is_encoder(node) || !has_constant_grid(copy, node)) return std::nullopt;
  Node decoder{"DequantizeLinear", node.inputs, {node.outputs[0]}, {}, "", node.domain};
  for (const char* attribute : {"axis", "block_size"}) {
    if (node.has(attribute)) decoder.set(*node.find(attribute));
  }
  return Quantizer{std::move(tensor), Quantizer::Kind::Static, [&copy, node, decoder](const Tensor& x) {
                     return decoded_by(copy, decoder, applied_to(copy, node, x)).rounded();
                   }};
}

std::vector<Quantizer> weight_quantizers(const DecodedCopy& copy, const NodeSet& nodes, const Feeds& originals) {
  std::vector<Quantizer> found;
  for (const size_t i : nodes) {
    const Node& node = copy.graph().node(i);
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const std::optional<CodedTensor> coded = coded_weight(copy, node, input);
      if (!coded) continue;
      const Tensor decoded = coded->decode(coded->codes);
      std::optional<Quantizer> nearest;
      double best = -1;  // Decibels. An unrelated weight has about -3, and one that was rounded to zeros has 0.
      for (const auto& [name, original] : originals) {
        for (const bool turned : {false, true}) {
          if (original.tensor().size() != decoded.size() || (turned && decoded.rank() != 2)) continue;
          const double decibels = energy_of(original, turned ? transposed_matrix(decoded) : decoded).decibels();
          if (!(decibels > best)) continue;
          best = decibels;
          nearest = {name, Quantizer::Kind::Weight, [coded = *coded, turned](const Tensor& /*original*/) {
                       Rounded rounded = coded.rounded();
                       for (Tensor* part : {&rounded.values, &rounded.low, &rounded.high}) {
                         if (turned) *part = transposed_matrix(*part);
                       }
                       return rounded;
                     }};
        }
      }
      if (nearest) found.push_back(std::move(*nearest));
    }
  }
  return found;
}

}  // namespace lockstep::damage
