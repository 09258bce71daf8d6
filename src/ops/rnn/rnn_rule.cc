// The error rule of RNN, GRU and LSTM. Its witness follows the specification's equations one element at a time.
#include <algorithm>

#include "ops/rnn/other_reading.h"
#include "ops/rnn/recurrence.h"

namespace lockstep::rnn {
namespace {

// Where the specification can be read in another way than the kernel reads it.
enum class Reading : uint8_t { Usual, ClipsCellState, ForgetGateLeads, ParametersByPosition };

// One sequence in one direction.
class Sequence {
 public:
  Sequence(const Call& call, const Settings& settings, const Sizes& sizes, Reading reading, int64_t d, Witness& w)
      : settings_(settings),
        sizes_(sizes),
        reading_(reading),
        w_(w),
        type_(call.type()),
        f_(settings.functions(d)),
        input_weights_(call.data<double>(kW) + d * sizes.width * sizes.features),
        state_weights_(call.data<double>(kR) + d * sizes.width * sizes.hidden),
        bias_(call.has_input(kBias) ? call.data<double>(kBias) + d * 2 * sizes.width : nullptr),
        peepholes_(call.has_input(kPeepholes) ? call.data<double>(kPeepholes) + d * 3 * sizes.hidden : nullptr) {
    if (reading == Reading::ParametersByPosition) {
      f_ = settings.activations_by_position.data() + (f_ - settings.activations.data());
    }
  }

  void step(const double* x) {
    x_ = x;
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

  double from_input(int64_t row) {
    const double sum = w_.dot(x_, 1, input_weights_ + row * sizes_.features, 1, sizes_.features);
    return bias_ != nullptr ? w_(sum + bias_[row]) : sum;
  }
  double from_state(int64_t row, const std::vector<double>& state) {
    const double sum = w_.dot(state.data(), 1, state_weights_ + row * sizes_.hidden, 1, sizes_.hidden);
    return bias_ != nullptr ? w_(sum + bias_[sizes_.width + row]) : sum;
  }
  double gate(int64_t index, int64_t j) {
    const double first = from_input(index * sizes_.hidden + j);
    return w_(first + from_state(index * sizes_.hidden + j, hidden));
  }
  double activate(int function, double x) {
    return f_[function].witness(settings_.clip ? std::clamp(x, -*settings_.clip, *settings_.clip) : x, w_);
  }

  // The gates are z, r and h.
  void gru_reset() {
    reset_.resize(sizes_.hidden);
    for (int64_t j = 0; j < sizes_.hidden; ++j) {
      const double r = activate(0, gate(1, j));
      reset_[j] = settings_.linear_before_reset ? r : w_(r * hidden[j]);
    }
  }
  double gru(int64_t j) {
    const int64_t row = 2 * sizes_.hidden + j;
    const double z = activate(0, gate(0, j));
    const double past =
        settings_.linear_before_reset ? w_(reset_[j] * from_state(row, hidden)) : from_state(row, reset_);
    const double candidate = activate(1, w_(from_input(row) + past));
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
  const double* input_weights_;
  const double* state_weights_;
  const double* bias_;
  const double* peepholes_;
  const double* x_ = nullptr;
  std::vector<double> reset_;
};

Rule::WholeWitness witness_of(const Call& call, const Settings& settings, size_t output, Reading reading) {
  return [&call, &settings, output, reading](Witness& w, std::span<double> out) {
    const Sizes sizes(call, settings);
    const int64_t n = sizes.hidden;
    std::fill(out.begin(), out.end(), 0.0);
    for (int64_t d = 0; d < sizes.directions; ++d) {
      for (int64_t b = 0; b < sizes.batch; ++b) {
        const auto initial = [&](Input input) {
          std::vector<double> state(n);
          if (call.has_input(input))
            std::copy_n(call.data<double>(input) + sizes.state_row(d, b) * n, n, state.begin());
          return state;
        };
        Sequence sequence(call, settings, sizes, reading, d, w);
        sequence.hidden = initial(kInitialHidden);
        sequence.cell = initial(kInitialCell);
        for (int64_t done = 0; done < sizes.length(b); ++done) {
          const int64_t t = settings.runs_backwards(d) ? sizes.length(b) - 1 - done : done;
          sequence.step(call.data<double>(kX) + sizes.input_row(t, b) * sizes.features);
          if (output == kY) std::copy_n(sequence.hidden.begin(), n, &out[sizes.output_row(t, d, b) * n]);
        }
        if (output == kY) continue;
        std::copy_n((output == kLastCell ? sequence.cell : sequence.hidden).begin(), n,
                    &out[sizes.state_row(d, b) * n]);
      }
    }
  };
}

Ruling past_the_end(const Sizes& sizes, size_t output, int64_t element) {
  const Dims at = unravel(element, output == kY ? sizes.output_shape() : sizes.state_shape());
  const int64_t length = sizes.length(at[sizes.batch_first ? 0 : at.size() - 2]);
  const int64_t t = output == kY ? at[sizes.batch_first ? 1 : 0] : 0;
  return t < length ? Ruling::wrong()
                    : Ruling::unspecified("the specification does not say what lies past the end of a sequence");
}

}  // namespace

Rule error_rule(const Call& call, const Settings& settings, size_t output) {
  if (settings.lacks_parameters)
    return Rule::unspecified("an activation's alpha or beta is left out, and has no default");
  const Sizes sizes(call, settings);
  Rule rule = Rule::whole({sizes.hidden, 1}, witness_of(call, settings, output, Reading::Usual))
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
