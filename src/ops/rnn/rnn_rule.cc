// The error rule of RNN, GRU and LSTM. Its witness follows the specification's equations one element at a time.
#include <algorithm>
#include <cmath>

#include "ops/readings.h"
#include "ops/rnn/recurrence.h"
#include "ops/simulation.h"
#include "simd/copy.h"
#include "simd/normalize.h"

namespace lockstep::rnn {
namespace {

// Where the specification can be read in another way than the kernel reads it.
enum class Reading : uint8_t { Usual, ClipsCellState, ForgetGateLeads, ParametersByPosition };

// W or R of one direction, with its bias. These products are nearly all of a witness's work, so in float32 the machine
// itself rounds them: each row is still summed in order, but many rows go side by side.
class Layer {
 public:
  Layer(const Call& call, Input input, int64_t d, Witness& w)
      : w_(w),
        rows_(call.shape(input)[1]),
        depth_(call.shape(input)[2]),
        weights_(call.data<double>(input) + d * rows_ * depth_),
        bias_(call.has_input(kBias) ? call.data<double>(kBias) + (2 * d + (input == kR ? 1 : 0)) * rows_ : nullptr) {
    if (!works_in_float32(w)) return;
    const Tensor narrow = call.input(input).view(d * rows_ * depth_, {rows_, depth_}).stored_as(DType::Float32);
    columns_ = Tensor(DType::Float32, {depth_, rows_});
    simd::copy_block(sizeof(float), narrow.raw(), {1, depth_}, columns_.raw(), {rows_}, depth_, rows_);
  }

  // Sets the elements of y from `first` on.
  void apply(const double* x, std::vector<double>& y, int64_t first = 0) const {
    y.resize(rows_);
    std::vector<float> sums(rows_ - first);
    for (int64_t k = 0; columns_ && k < depth_; ++k) {
      simd::add_scaled(columns_.data<float>() + k * rows_ + first, rows_ - first, static_cast<float>(x[k]), sums.data(),
                       sums.data());
    }
    for (int64_t row = first; row < rows_; ++row) {
      const double sum = columns_ ? sums[row - first] : w_.dot(x, 1, weights_ + row * depth_, 1, depth_);
      y[row] = bias_ != nullptr ? w_(sum + bias_[row]) : sum;
    }
  }

 private:
  Witness& w_;
  int64_t rows_, depth_;
  const double* weights_;
  const double* bias_;
  Tensor columns_;
};

// A sequence in one direction.
class Sequence {
 public:
  Sequence(const Call& call, const Settings& settings, const Sizes& sizes, Reading reading, int64_t d, Witness& w)
      : settings_(settings),
        sizes_(sizes),
        reading_(reading),
        w_(w),
        type_(call.type()),
        f_(settings.functions(d)),
        input_layer_(call, kW, d, w),
        state_layer_(call, kR, d, w),
        peepholes_(call.has_input(kPeepholes) ? call.data<double>(kPeepholes) + d * 3 * sizes.hidden : nullptr) {
    if (reading == Reading::ParametersByPosition) {
      f_ = settings.activations_by_position.data() + (f_ - settings.activations.data());
    }
  }

  void step(const double* x, int64_t d, int64_t done) {
    input_layer_.apply(x, from_input_);
    const Tensor state = Tensor::borrow(DType::Float64, {sizes_.hidden}, hidden.data());
    const Tensor multiplied = settings_.quantize_state ? settings_.quantize_state(state, d, done) : state;
    state_layer_.apply(multiplied.data<double>(), from_state_);
    if (settings_.change_products) {
      settings_.change_products(kW, d, x, from_input_);
      settings_.change_products(kR, d, multiplied.data<double>(), from_state_);
    }
    std::vector<double> next(sizes_.hidden);
    if (settings_.cell == Cell::Gru) gru_reset();
    for (int64_t j = 0; j < sizes_.hidden; ++j) {
      const Cell kind = settings_.cell;
      next[j] = stored(kind == Cell::Lstm ? lstm(j) : kind == Cell::Gru ? gru(j) : activate(0, gate(0, j)));
    }
    hidden = std::move(next);
  }

  std::vector<double> hidden, cell;

 private:
  // A runtime may keep its state in the node's own type.
  double stored(double value) const { return round_to(type_, value); }

  double gate(int64_t index, int64_t j) {
    return w_(from_input_[index * sizes_.hidden + j] + from_state_[index * sizes_.hidden + j]);
  }
  double activate(int function, double x) {
    return f_[function].witness(settings_.clip ? std::clamp(x, -*settings_.clip, *settings_.clip) : x, w_);
  }

  // The gates are z, r and h. This lets r act on the state's share of h.
  void gru_reset() {
    const int64_t n = sizes_.hidden;
    std::vector<double> reset = hidden;
    for (int64_t j = 0; j < n; ++j) {
      double& value = settings_.linear_before_reset ? from_state_[2 * n + j] : reset[j];
      value = w_(activate(0, gate(1, j)) * value);
    }
    if (!settings_.linear_before_reset) state_layer_.apply(reset.data(), from_state_, 2 * n);
  }
  double gru(int64_t j) {
    const double z = activate(0, gate(0, j));
    const double candidate = activate(1, gate(2, j));
    const double fresh = w_(w_(1 - z) * candidate);
    return w_(fresh + w_(z * hidden[j]));
  }

  // The gates are i, o, f and c.
  double lstm(int64_t j) {
    const auto peeping = [&](int64_t index) {
      const double sum = gate(index, j);
      return activate(0, peepholes_ != nullptr ? w_(sum + w_(peepholes_[index * sizes_.hidden + j] * cell[j])) : sum);
    };
    double input = peeping(0), forget = peeping(2);
    if (reading_ == Reading::ForgetGateLeads) {
      input = w_(1 - forget);
    } else if (settings_.couples_gates) {
      forget = w_(1 - input);
    }
    const double fresh = w_(input * activate(1, gate(3, j)));
    cell[j] = stored(w_(w_(forget * cell[j]) + fresh));
    const double shown = reading_ == Reading::ClipsCellState ? activate(2, cell[j]) : f_[2].witness(cell[j], w_);
    return w_(peeping(1) * shown);
  }

  const Settings& settings_;
  const Sizes& sizes_;
  Reading reading_;
  Witness& w_;
  DType type_;
  const Activation* f_;
  Layer input_layer_, state_layer_;
  const double* peepholes_;
  std::vector<double> from_input_, from_state_;
};

Rule::WholeWitness witness_of(const Call& call, const Settings& settings, size_t output, Reading reading) {
  return [&call, &settings, output, reading](Witness& w, std::span<double> out) {
    const Sizes sizes(call, settings);
    const int64_t n = sizes.hidden;
    std::fill(out.begin(), out.end(), 0.0);
    for (int64_t d = 0; d < sizes.directions; ++d) {
      Sequence sequence(call, settings, sizes, reading, d, w);
      for (int64_t b = 0; b < sizes.batch; ++b) {
        const auto initial = [&](Input input) {
          std::vector<double> state(n);
          if (call.has_input(input))
            std::copy_n(call.data<double>(input) + sizes.state_row(d, b) * n, n, state.begin());
          return state;
        };
        sequence.hidden = initial(kInitialHidden);
        sequence.cell = initial(kInitialCell);
        for (int64_t done = 0; done < sizes.length(b); ++done) {
          const int64_t t = settings.runs_backwards(d) ? sizes.length(b) - 1 - done : done;
          sequence.step(call.data<double>(kX) + sizes.input_row(t, b) * sizes.features, d, done);
          if (output == kY) std::copy_n(sequence.hidden.begin(), n, &out[sizes.output_row(t, d, b) * n]);
        }
        if (output == kY) continue;
        std::copy_n((output == kLastCell ? sequence.cell : sequence.hidden).begin(), n,
                    &out[sizes.state_row(d, b) * n]);
      }
    }
  };
}

}  // namespace

Ruling past_the_end(const Sizes& sizes, size_t output, int64_t element) {
  const Dims at = unravel(element, output == kY ? sizes.output_shape() : sizes.state_shape());
  const int64_t length = sizes.length(at[sizes.batch_first ? 0 : at.size() - 2]);
  const int64_t t = output == kY ? at[sizes.batch_first ? 1 : 0] : 0;
  return t < length ? Ruling::wrong()
                    : Ruling::unspecified("the specification does not say what lies past the end of a sequence");
}

Rule::WholeWitness witness_of(const Call& call, const Settings& settings, size_t output) {
  return witness_of(call, settings, output, Reading::Usual);
}

Rule error_rule(const Call& call, const Settings& settings, size_t output) {
  if (settings.lacks_parameters)
    return Rule::unspecified("an activation's alpha or beta is left out, and has no default");
  const Sizes sizes(call, settings);
  Rule rule = Rule::whole({sizes.hidden, 1}, witness_of(call, settings, output))
                  .unless([sizes, output](int64_t element, double) { return past_the_end(sizes, output, element); });
  const auto allow = [&](Reading reading, const char* reason) {
    rule =
        std::move(rule).unless(other_reading(call.result(output), witness_of(call, settings, output, reading), reason));
  };
  if (settings.cell == Cell::Lstm && settings.clip) {
    allow(Reading::ClipsCellState, "the specification does not make clear whether clip applies to the cell state");
  }
  if (settings.couples_gates) {
    allow(Reading::ForgetGateLeads, "the specification does not say which of the coupled gates follows the other");
  }
  if (settings.activations != settings.activations_by_position) {
    allow(Reading::ParametersByPosition,
          "the specification does not say whether an activation with no alpha consumes one");
  }
  const bool steps = std::any_of(settings.activations.begin(), settings.activations.end(),
                                 [](const Activation& f) { return f.kind == Activation::Kind::ThresholdedRelu; });
  if (steps) return std::move(rule).stepping();
  return rule;
}

}  // namespace lockstep::rnn
