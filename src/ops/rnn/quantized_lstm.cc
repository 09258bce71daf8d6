// ONNX Runtime's DynamicQuantizeLSTM: an LSTM whose weights are bytes, and which quantises what they multiply as
// DynamicQuantizeLinear would.
//
// The documentation does not say which values share a range. ONNX Runtime takes one for all of X, and at each step one
// for the hidden states of the sequences that a thread has. Here each sequence's state has its own, which is the
// finest.
#include <algorithm>
#include <array>
#include <map>

#include "ops/quant/quantization.h"
#include "ops/restated.h"
#include "ops/rnn/recurrence.h"
#include "ops/simulation.h"
#include "ops/tensor/strided.h"

namespace lockstep {
namespace rnn {
namespace {

constexpr size_t kFirstScale = 8;  // W's scale and zero point, and then R's.

Tensor on_grid(const Tensor& x, const DynamicRange& range, DType dtype) {
  if (!range.defined()) return x.stored_as(dtype);
  const Tensor scale = range.scale_tensor(), zero = range.zero_tensor();
  return dequantized(quantized(x, scale, zero), scale, zero, dtype).declared_as(x.declared());
}

Tensor quantized_state(const Tensor& h, int64_t /*direction*/, int64_t /*step*/) {
  return on_grid(h, DynamicRange(h), h.dtype());
}

// That of the steps which the longest sequence reaches.
DynamicRange input_range(const Call& call) {
  call.expect_rank(kX, 3);
  int64_t steps = call.shape(kX)[0];
  if (call.has_input(kLengths) && call.input(kLengths).size() > 0) {
    const std::span<const int64_t> lengths = call.input<int64_t>(kLengths).span<int64_t>();
    steps = std::clamp<int64_t>(*std::max_element(lengths.begin(), lengths.end()), 0, steps);
  }
  return DynamicRange(slice_along(call.input(kX), 0, 0, steps));
}

// W or R as LSTM takes it.
Tensor float_weights(const Call& call, Input input, DType dtype) {
  const size_t scale = kFirstScale + 2 * (input - kW);
  const auto make = [&] {
    call.expect_rank(input, 3);
    const Tensor& codes = byte_input(call, input);
    const auto by_column = [&](const Tensor& t) {
      if (t.shape() != Shape{codes.dim(0)} && t.shape() != Shape{codes.dim(0), codes.dim(2)}) {
        fail("a scale or zero point of the shape {} does not fit the weights {}", t.shape(), codes.shape());
      }
      return broadcast_to(t.reshaped({t.dim(0), 1, t.shape().product(1)}), {codes.dim(0), 1, codes.dim(2)});
    };
    const Tensor zero = by_column(zero_point(call, scale + 1, codes.dtype()));
    return transposed(dequantized(codes, by_column(call.input(scale)), zero, dtype), {0, 2, 1})
        .declared_as(call.type());
  };
  return call.caches(scale) && call.caches(scale + 1) ? *call.cached<Tensor>(input, make) : make();
}

std::vector<Value> lstm_inputs(const Call& call) {
  const DType dtype = call.exact() ? DType::Float64 : DType::Float32;
  std::vector<Value> inputs = {on_grid(call.input(kX), input_range(call), dtype), float_weights(call, kW, dtype),
                               float_weights(call, kR, dtype)};
  for (size_t i = kBias; i <= kPeepholes; ++i) inputs.push_back(call.value(i));
  return inputs;
}

// What the sums of one matrix of int8 lose on x86 without VNNI. There the products of two neighbouring rows with their
// codes are added in 16 bits, and saturate.
class Saturation {
 public:
  Saturation(const Call& call, Input input) : pairs_(call.shape(input)[0]) {
    if (call.input(input).dtype() != DType::Int8) return;
    const Tensor& scales = call.input(kFirstScale + 2 * (input - kW));
    const int64_t rows = call.shape(input)[1], width = call.shape(input)[2];
    for (int64_t d = 0; d < std::ssize(pairs_); ++d) {
      for (int64_t row = 0; row + 1 < rows; row += 2) {
        const int8_t* w = call.data<int8_t>(input) + (d * rows + row) * width;
        for (int64_t j = 0; j < width; ++j) {
          if (std::abs(w[j] + w[width + j]) <= 128) continue;
          pairs_[d].push_back({row, j, w[j], w[width + j], element_at(scales, scales.rank() == 1 ? d : d * width + j)});
        }
      }
    }
  }

  bool possible() const {
    return std::any_of(pairs_.begin(), pairs_.end(), [](const auto& pairs) { return !pairs.empty(); });
  }

  void apply(int64_t direction, const double* x, const DynamicRange& range, std::span<double> products) const {
    const double zero = range.zero_tensor().item<double>();
    const auto code = [&](int64_t row) { return std::nearbyint(x[row] / range.scale) + zero; };
    for (const Pair& pair : pairs_[direction]) {
      const double sum = code(pair.row) * pair.first + code(pair.row + 1) * pair.second;
      products[pair.column] += (std::clamp(sum, -32768.0, 32767.0) - sum) * range.scale * pair.scale;
    }
  }

 private:
  struct Pair {
    int64_t row, column;
    int first, second;
    double scale;
  };
  std::vector<std::vector<Pair>> pairs_;  // For each direction, those that can saturate.
};

// A runtime follows the oracle to within rounding until one value lands on the other side of a tie, or shares its
// range with other sequences. From then on its states have quantisation errors of their own, which this draws.
class Simulation {
 public:
  Simulation(const Call& call, const Kernel& lstm, const Settings& settings, size_t output)
      : call_(call),
        lstm_(lstm),
        settings_(settings),
        output_(output),
        inputs_(lstm_inputs(call)),
        input_range_(input_range(call)),
        state_range_(input_range_) {}

  // How far each element may be from the oracle's.
  std::vector<double> errors() { return errors_around(plain_run()); }

  // How much further it may be where sums saturate.
  std::vector<double> saturation_errors() {
    const std::span<const double> exact = call_.result(output_).span<double>();
    const Saturation ways[] = {{call_, kW}, {call_, kR}};
    if (!ways[0].possible() && !ways[1].possible()) return std::vector<double>(exact.size());
    settings_.change_products = [&](Input weights, int64_t direction, const double* x, std::span<double> products) {
      ways[weights - kW].apply(direction, x, weights == kW ? input_range_ : state_range_, products);
    };
    const std::vector<double> saturated = plain_run();
    std::vector<double> errors = errors_around(saturated);
    for (size_t i = 0; i < errors.size(); ++i) errors[i] += std::fabs(saturated[i] - exact[i]);
    return errors;
  }

 private:
  void run(std::vector<Value> inputs, Witness& w, std::span<double> out) const {
    InnerCall inner(lstm_, call_, std::move(inputs));
    witness_of(inner.call(), settings_, output_)(w, out);
  }

  // With the oracle's ranges. It notes those of the whole batch.
  std::vector<double> plain_run() {
    settings_.quantize_state = [this](const Tensor& h, int64_t direction, int64_t step) {
      std::array<double, 2>& ends = batch_ends_[{direction, step}];
      for (const double value : h.span<double>()) ends = {std::min(ends[0], value), std::max(ends[1], value)};
      return on_grid(h, state_range_ = DynamicRange(h), DType::Float64);
    };
    std::vector<double> values(call_.result(output_).size());
    Witness plain({});
    run(inputs_, plain, values);
    return values;
  }

  std::vector<double> errors_around(const std::vector<double>& values) {
    return simulated_errors(values, call_.result(output_).dim(-1),
                            [this](Witness& w, Random& random, std::span<double> out) { draw(w, random, out); });
  }

  void draw(Witness& w, Random& random, std::span<double> out) {
    std::vector<Value> inputs = inputs_;
    Tensor x = inputs[kX].tensor().clone();
    const bool apart_at_once = cross_ties(x, random) || x.dim(1) > 1;
    inputs[kX] = x;
    bool apart = false;
    settings_.quantize_state = [&](const Tensor& h, int64_t direction, int64_t step) {
      state_range_ = DynamicRange(h);
      apart = (step == 0 ? apart_at_once : apart) || has_tie(h, state_range_);
      if (!apart) return on_grid(h, state_range_, DType::Float64);
      const auto [low, high] = batch_ends_[{direction, step}];
      if (random.below(2) == 0) state_range_ = DynamicRange(Tensor::of<double>({2}, {low, high}));
      Tensor moved = h.clone();
      for (double& value : moved.span<double>()) value += (high - low) / 255 * random.uniform(-0.5, 0.5);
      return moved;
    };
    run(std::move(inputs), w, out);
  }

  // Sends most of the elements of X that lie on a tie to its other side. Returns whether there are any.
  bool cross_ties(Tensor& x, Random& random) const {
    const DynamicRange& range = input_range_;
    bool any = false;
    for (int64_t i = 0; range.defined() && i < x.size(); ++i) {
      const RoundingDecision at = range.decide(element_at(call_.input(kX), i));
      if (std::nearbyint(at.steps - at.slack) == std::nearbyint(at.steps + at.slack)) continue;
      double& value = x.data<double>()[i];
      if (random.below(4) > 0) value += std::copysign(range.scale, at.steps * range.scale - value);
      any = true;
    }
    return any;
  }

  // A state has the absolute errors of its sigmoid and its tanh, and those that earlier steps left in the cell.
  static bool has_tie(const Tensor& h, const DynamicRange& range) {
    const double slack = 32 * unit_roundoff(DType::Float32) * std::max(1.0 / range.scale, 255.0);
    const std::span<const double> values = h.span<double>();
    return std::any_of(values.begin(), values.end(),
                       [&](double value) { return std::fabs(std::remainder(value / range.scale, 1)) > 0.5 - slack; });
  }

  const Call& call_;
  const Kernel& lstm_;
  Settings settings_;
  size_t output_;
  std::vector<Value> inputs_;
  DynamicRange input_range_;
  DynamicRange state_range_;  // That of the state which was quantised last.
  std::map<std::pair<int64_t, int64_t>, std::array<double, 2>> batch_ends_;  // By direction and step.
};

class DynamicQuantizeLstm {
 public:
  explicit DynamicQuantizeLstm(const Node& node) : settings_(renamed(node, "LSTM"), Cell::Lstm) {
    settings_.quantize_state = quantized_state;
    lstm_ = kernel_with(settings_);
  }

  void run(Call& call) const {
    if (call.type() != DType::Float32) fail("X must be float32, not {}", call.type());
    InnerCall inner(*lstm_, call, lstm_inputs(call));
    inner.call().run();
    for (size_t i = 0; i < call.output_count(); ++i) call.set(i, inner.output(i));
  }

  Rule error_rule(const Call& call, size_t output) const {
    const Lazy<std::vector<double>> errors(
        [this, &call, output] { return Simulation(call, *lstm_, settings_, output).errors(); });
    const Lazy<std::vector<double>> saturated(
        [this, &call, output] { return Simulation(call, *lstm_, settings_, output).saturation_errors(); });
    const Lazy<std::shared_ptr<InnerCall>> inner(
        [this, &call] { return std::make_shared<InnerCall>(*lstm_, call, lstm_inputs(call)); });
    const Lazy<Sizes> sizes([this, inner] { return Sizes(inner.get()->call(), settings_); });
    return Rule::activation()
        .plus([errors](int64_t i) { return errors.get()[i]; })
        .unless([sizes, output](int64_t i, double /*got*/) { return past_the_end(sizes.get(), output, i); })
        .or_approximated({"products of bytes that are added in pairs in 16 bits and saturate, as on x86 without VNNI",
                          [saturated](int64_t i) { return saturated.get()[i]; }})
        .stepping();
  }

 private:
  Settings settings_;
  std::unique_ptr<Kernel> lstm_;
};

}  // namespace
}  // namespace rnn

void register_quantized_lstm(Registry& ops) {
  ops.add<rnn::DynamicQuantizeLstm>({kMicrosoftDomain, "DynamicQuantizeLSTM"});
}

}  // namespace lockstep
