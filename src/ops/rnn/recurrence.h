// What RNN, GRU and LSTM have in common: their attributes, their shapes and their error rule.
#pragma once

#include <optional>
#include <vector>

#include "ops/op.h"
#include "simd/vector_math.h"

namespace lockstep::rnn {

enum class Cell : uint8_t { Rnn, Gru, Lstm };
enum Input : size_t { kX, kW, kR, kBias, kLengths, kInitialHidden, kInitialCell, kPeepholes };
enum Output : size_t { kY, kLastHidden, kLastCell };

struct Activation {
  enum class Kind : uint8_t {
    Relu,
    Tanh,
    Sigmoid,
    Affine,
    LeakyRelu,
    ThresholdedRelu,
    ScaledTanh,
    HardSigmoid,
    Elu,
    Softsign,
    Softplus,
  };
  Kind kind = Kind::Tanh;
  double alpha = 0;
  double beta = 0;

  // In place, for float and double.
  template <class T>
  void apply(T* x, int64_t count) const;
  double witness(double x, Witness& w) const;
  friend bool operator==(const Activation&, const Activation&) = default;
};

struct Settings {
  Settings(const Node& node, Cell cell);

  int64_t gates() const { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }
  int64_t directions() const { return direction == Direction::Both ? 2 : 1; }
  bool runs_backwards(int64_t d) const { return direction == Direction::Reverse || d == 1; }
  // The specification's f, g and h of one direction, as far as the cell has them.
  const Activation* functions(int64_t d) const { return &activations[d * activations.size() / directions()]; }

  enum class Direction : uint8_t { Forward, Reverse, Both };
  Cell cell;
  Direction direction = Direction::Forward;
  std::optional<int64_t> hidden_size;
  std::optional<double> clip;
  bool batch_first;
  bool linear_before_reset;
  bool couples_gates;
  std::vector<Activation> activations;
  // The same, if each activation took the alpha and the beta at its own position, whether it uses them or not.
  std::vector<Activation> activations_by_position;
  bool lacks_parameters = false;  // An activation needs an alpha or a beta that has no default.
  // If set, R multiplies what this makes of one sequence's hidden state, after so many steps in a direction.
  std::function<Tensor(const Tensor& hidden, int64_t direction, int64_t step)> quantize_state;
  // If set, the witness lets this change the products of W or R with a vector.
  std::function<void(Input weights, int64_t direction, const double* x, std::span<double> products)> change_products;
};

// The sizes of one call, which are checked against each other.
struct Sizes {
  Sizes(const Call& call, const Settings& settings);

  Shape output_shape() const;
  Shape state_shape() const;
  // Row indices: of X, of Y, and of an initial or last state.
  int64_t input_row(int64_t t, int64_t b) const { return batch_first ? b * steps + t : t * batch + b; }
  int64_t output_row(int64_t t, int64_t d, int64_t b) const {
    return batch_first ? (b * steps + t) * directions + d : (t * directions + d) * batch + b;
  }
  int64_t state_row(int64_t d, int64_t b) const { return batch_first ? b * directions + d : d * batch + b; }
  int64_t length(int64_t b) const { return lengths != nullptr ? lengths[b] : steps; }

  bool batch_first;
  int64_t steps, batch, features, hidden, directions;
  int64_t width;  // Of all the gates together.
  const int64_t* lengths = nullptr;
};

std::unique_ptr<Kernel> kernel_with(const Settings& settings);

Rule error_rule(const Call& call, const Settings& settings, size_t output);
// Parts of that rule.
Rule::WholeWitness witness_of(const Call& call, const Settings& settings, size_t output);
Ruling past_the_end(const Sizes& sizes, size_t output, int64_t element);

}  // namespace lockstep::rnn
