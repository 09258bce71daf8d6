#include "ops/math/elementwise.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"

namespace lockstep {
namespace {

constexpr size_t kMostInputs = 3;

// The output's axes, innermost first, with those of size 1 dropped and neighbours merged wherever every input allows.
struct BroadcastLayout {
  Dims sizes;
  Dims strides[kMostInputs];

  BroadcastLayout(std::initializer_list<Shaped> inputs, const Shape& shape) {
    int64_t dense[kMostInputs] = {1, 1, 1};
    uint32_t previous = 0;
    for (int64_t back = 1; back <= shape.rank(); ++back) {
      const int64_t size = shape[shape.rank() - back];
      if (size == 1) continue;
      uint32_t moving = 0;
      for (size_t k = 0; k < inputs.size(); ++k) {
        const Shape& own = inputs.begin()[k].shape;
        if (back <= own.rank() && own[own.rank() - back] != 1) moving |= 1U << k;
      }
      const bool merges = moving == previous && !sizes.empty();
      if (!merges) sizes.push_back(1);
      sizes.back() *= size;
      for (size_t k = 0; k < inputs.size(); ++k) {
        const bool moves = ((moving >> k) & 1) != 0;
        if (!merges) strides[k].push_back(moves ? dense[k] : 0);
        if (moves) dense[k] *= size;
      }
      previous = moving;
    }
  }
};

const void* advanced(const Tensor& tensor, int64_t elements) {
  return static_cast<const char*>(tensor.raw()) + elements * size_of(tensor.dtype());
}

long double wide_element_at(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::Int64) return static_cast<long double>(tensor.data<int64_t>()[index]);
  if (tensor.dtype() == DType::UInt64) return static_cast<long double>(tensor.data<uint64_t>()[index]);
  return element_at(tensor, index);
}

}  // namespace

void for_each_tile(std::initializer_list<Shaped> inputs, const Shape& shape, void* out, size_t out_size, int64_t cost,
                   FunctionRef<void(const simd::Tile&)> kernel) {
  const int64_t count = shape.product();
  const auto is_flat = [count](const Shaped& input) {
    return input.tensor.size() == 1 || input.tensor.size() == count;
  };
  if (count == 0) return;
  if (std::all_of(inputs.begin(), inputs.end(), is_flat)) {
    return parallel_for(count, grain_for(cost), [&](int64_t begin, int64_t end) {
      simd::Tile tile{.rows = 1, .columns = end - begin, .out = static_cast<char*>(out) + begin * out_size};
      simd::Tile::Operand* operand = tile.in;
      for (const Shaped& input : inputs) {
        const bool repeats = input.tensor.size() != count;
        *operand++ = {advanced(input.tensor, repeats ? 0 : begin), 0, repeats};
      }
      kernel(tile);
    });
  }

  const BroadcastLayout layout(inputs, shape);
  const Dims& sizes = layout.sizes;
  const bool has_rows = sizes.size() > 1;
  parallel_for(count, grain_for(cost), [&](int64_t begin, int64_t end) {
    Dims position(sizes.size());
    for (int64_t axis = 0, rest = begin; rest > 0; rest /= sizes[axis++]) position[axis] = rest % sizes[axis];
    while (begin < end) {
      simd::Tile tile{.rows = 1,
                      .columns = std::min(sizes[0] - position[0], end - begin),
                      .out = static_cast<char*>(out) + begin * out_size};
      if (has_rows && tile.columns == sizes[0]) tile.rows = std::min(sizes[1] - position[1], (end - begin) / sizes[0]);
      for (size_t k = 0; k < inputs.size(); ++k) {
        const Dims& strides = layout.strides[k];
        tile.in[k] = {advanced(inputs.begin()[k].tensor, dot(position, strides)), has_rows ? strides[1] : 0,
                      strides[0] == 0};
      }
      kernel(tile);

      begin += tile.rows * tile.columns;
      if (begin == end) break;
      position[0] = 0;
      position[1] += tile.rows;
      for (size_t axis = 1; position[axis] == sizes[axis]; ++position[++axis]) position[axis] = 0;
    }
  });
}

Alignment::Alignment(const Node& node)
    : legacy_(node.version < 7 && node.attr<bool>("broadcast", false) && node.has("axis")),
      axis_(legacy_ ? node.attr<int64_t>("axis") : 0) {}

Alignment Alignment::by_channel() {
  Alignment alignment;
  alignment.legacy_ = alignment.by_channel_ = true;
  alignment.axis_ = 1;
  return alignment;
}

Shape Alignment::padded(const Shape& a, const Shape& b) const {
  if (b.product() == 1 || (by_channel_ && (b.rank() != 1 || a.rank() < 2 || a[1] != b[0]))) return b;
  const int64_t rank = a.rank() - normalize_axis(axis_, a.rank());
  if (b.rank() > rank) fail("{} does not fit into {} from axis {} on", b, a, axis_);
  Shape shape = b;
  shape.resize(rank, 1);
  return shape;
}

std::pair<long double, long double> Alignment::operands(const Call& call, int64_t element) const {
  const Shape& shape = call.result(0).shape();
  return {wide_element_at(call.input(0), broadcast_index(element, call.shape(0), shape)),
          wide_element_at(call.input(1), broadcast_index(element, second_shape(call), shape))};
}

int64_t cost_of(simd::Function function) {
  using enum simd::Function;
  const bool cheap = function <= Reciprocal || (function >= Relu && function <= ThresholdedRelu) ||
                     function == HardSigmoid || function == HardSwish;
  return cheap ? 1 : 4;
}

int64_t broadcast_index(int64_t element, const Shape& from, const Shape& to) {
  if (from == to) return element;
  int64_t index = 0;
  int64_t stride = 1;
  for (int64_t back = 1; back <= from.rank(); ++back) {
    const int64_t size = to[to.rank() - back];
    if (from[from.rank() - back] != 1) {
      index += element % size * stride;
      stride *= size;
    }
    element /= size;
  }
  return index;
}

double element_at(const Tensor& tensor, int64_t index) {
  switch (tensor.dtype()) {
    case DType::Float64: return tensor.data<double>()[index];
    case DType::Float32: return tensor.data<float>()[index];
    case DType::Int32: return tensor.data<int32_t>()[index];
    case DType::UInt8: return tensor.data<uint8_t>()[index];
    case DType::Int8: return tensor.data<int8_t>()[index];
    default: break;
  }
  double value = 0;
  convert(tensor.dtype(), advanced(tensor, index), DType::Float64, &value, 1);
  return value;
}

double operand_at(const Call& call, size_t input, int64_t element) {
  return element_at(call.input(input), broadcast_index(element, call.shape(input), call.result(0).shape()));
}

bool in_range(DType type, long double value) {
  const long double end = std::ldexp(1.0L, info(type).bits - (is_signed_integer(type) ? 1 : 0));
  return value >= lowest(type) && value < end;
}

Rule::Excuse nan_is_open(const Call& call, std::vector<double> constants) {
  return [&call, constants = std::move(constants)](int64_t element, double got) {
    // A constant may be a product of attributes, rounded to the node's type or to float32.
    const double slack = 4 * std::max(unit_roundoff(call.type()), unit_roundoff(DType::Float32));
    bool fits = std::isnan(got) || std::any_of(constants.begin(), constants.end(), [&](double constant) {
                  return got == constant ||
                         (std::isfinite(constant) && std::fabs(got - constant) <= slack * std::fabs(constant));
                });
    bool has_nan = false;
    for (size_t i = 0; i < call.input_count(); ++i) {
      if (!call.has_input(i)) continue;
      const double x = call.input(i).size() == 1 ? element_at(call.input(i), 0) : operand_at(call, i, element);
      has_nan |= std::isnan(x);
      fits |= is_float(call.type()) && got == round_to(call.type(), x);
    }
    return has_nan && fits ? Ruling::unspecified("the specification does not say what NaN gives here")
                           : Ruling::wrong();
  };
}

}  // namespace lockstep
