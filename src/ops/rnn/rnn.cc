// RNN, GRU and LSTM. One large product gives the inputs' share of every gate at every step, so that a step is left with
// the state's share and the activations.
#include <algorithm>

#include "ops/rnn/recurrence.h"
#include "simd/gemm.h"
#include "simd/normalize.h"

namespace lockstep {
namespace rnn {
namespace {

template <class T>
using Packed = std::vector<simd::PackedMatrix<T>>;

// Each direction's matrix, transposed. The rows from `split` on, if there are any, make a matrix of their own.
template <class T>
Packed<T> pack(const Tensor& stored, int64_t split) {
  const Tensor weights = stored.as<T>();
  const int64_t rows = weights.dim(1), depth = weights.dim(2);
  Packed<T> packed;
  for (int64_t d = 0; d < weights.dim(0); ++d) {
    const simd::Matrix<T> matrix(weights.data<T>() + d * rows * depth, 1, depth);
    packed.emplace_back(depth, split, matrix);
    if (split < rows) packed.emplace_back(depth, rows - split, matrix.from(0, split));
  }
  return packed;
}

// One run of the operator, in one direction after the other.
template <class T>
class Runner {
 public:
  Runner(Call& call, const Settings& settings)
      : settings_(settings),
        sizes_(call, settings),
        n_(sizes_.hidden),
        width_(sizes_.width),
        input_weights_(call.cached<Packed<T>>(kW, [&] { return pack<T>(call.input(kW), width_); })),
        state_weights_(call.cached<Packed<T>>(kR, [&] { return pack<T>(call.input(kR), is_gru() ? 2 * n_ : width_); })),
        x_(call.data<T>(kX)),
        bias_(optional(call, kBias)),
        peepholes_(optional(call, kPeepholes)),
        y_(call.wants(kY) ? call.output<T>(kY, sizes_.output_shape()) : nullptr),
        hidden_(state(call, kInitialHidden, kLastHidden)),
        cell_(settings.cell == Cell::Lstm ? state(call, kInitialCell, kLastCell) : nullptr),
        state_stride_(sizes_.batch_first ? sizes_.directions * n_ : n_) {}

  void run() {
    if (sizes_.batch == 0 || sizes_.steps == 0) return;
    Tensor shares(dtype_of<T>(), {sizes_.directions, sizes_.steps, sizes_.batch, width_});
    const int64_t per_direction = shares.size() / sizes_.directions;
    for (int64_t d = 0; d < sizes_.directions; ++d) project(d, shares.data<T>() + d * per_direction);
    // Two directions share nothing, which makes them a better split than the small products of one step.
    const int64_t grain =
        thread_count() > 2 && n_ * width_ * sizes_.batch > kLargeStep ? 2 : grain_for(per_direction * n_ / 8);
    parallel_for(sizes_.directions, grain, [&](int64_t begin, int64_t end) {
      for (int64_t d = begin; d < end; ++d) scan(d, shares.data<T>() + d * per_direction);
    });
  }

 private:
  // The multiplications of a step that can keep more than two threads busy.
  static constexpr int64_t kLargeStep = 1 << 21;

  bool is_gru() const { return settings_.cell == Cell::Gru; }

  static const T* optional(const Call& call, Input input) {
    return call.has_input(input) ? call.data<T>(input) : nullptr;
  }

  // A state lives in the output for its last value.
  T* state(Call& call, Input initial, Output last) const {
    const Shape shape = sizes_.state_shape();
    T* values = call.output<T>(last, shape);
    if (call.has_input(initial)) {
      std::copy_n(call.data<T>(initial), shape.product(), values);
    } else {
      std::fill_n(values, shape.product(), T{0});
    }
    return values;
  }

  // The inputs' share of the gates, with every bias that can join it.
  void project(int64_t d, T* shares) const {
    Tensor sum;
    if (bias_ != nullptr) {
      const T* bias = bias_ + d * 2 * width_;
      const int64_t joined = is_gru() && settings_.linear_before_reset ? 2 * n_ : width_;
      sum = Tensor::of<T>({width_}, std::span(bias, width_));
      simd::add_scaled(bias + width_, joined, T{1}, bias, sum.data<T>());
    }
    simd::gemm(sizes_.steps * sizes_.batch, {x_, sizes_.features}, (*input_weights_)[d], shares, width_,
               {.column_bias = sum ? sum.data<T>() : nullptr});
  }

  void scan(int64_t d, T* shares) const {
    Tensor scratch_rows(dtype_of<T>(), {sizes_.batch, n_});
    T* scratch = scratch_rows.data<T>();
    T* hidden = hidden_ + sizes_.state_row(d, 0) * n_;
    const int64_t stride = sizes_.batch_first ? sizes_.steps * width_ : width_;
    for (int64_t done = 0; done < sizes_.steps; ++done) {
      // Backwards, a short sequence waits until time reaches its end.
      const int64_t t = settings_.runs_backwards(d) ? sizes_.steps - 1 - done : done;
      T* gates = shares + sizes_.input_row(t, 0) * width_;
      simd::gemm(sizes_.batch, multiplied_state(d, done, hidden, scratch), (*state_weights_)[is_gru() ? 2 * d : d],
                 gates, stride, {.addend = gates, .addend_stride = stride});
      if (is_gru()) gru_candidates(d, gates, stride, hidden, scratch);
      for (int64_t b = 0; b < sizes_.batch; ++b) {
        const bool live = t < sizes_.length(b);
        T* h = hidden + b * state_stride_;
        if (live) update(d, b, gates + b * stride, h, scratch);
        if (y_ == nullptr) continue;
        T* y = y_ + sizes_.output_row(t, d, b) * n_;
        static_cast<void>(live ? std::copy_n(h, n_, y) : std::fill_n(y, n_, T{0}));
      }
    }
  }

  simd::Matrix<T> multiplied_state(int64_t d, int64_t done, const T* hidden, T* scratch) const {
    if (!settings_.quantize_state) return {hidden, state_stride_};
    for (int64_t b = 0; b < sizes_.batch; ++b) {
      const Tensor h =
          settings_.quantize_state(Tensor::borrow(dtype_of<T>(), {n_}, hidden + b * state_stride_), d, done);
      std::copy_n(h.data<T>(), n_, scratch + b * n_);
    }
    return {scratch, n_};
  }

  void activate(const Activation& f, T* x, int64_t count) const {
    if (settings_.clip) simd::apply({simd::Function::Clip, -*settings_.clip, *settings_.clip}, x, x, count);
    f.apply(x, count);
  }

  // Finishes the gates z and r, and adds the state's share to the third.
  void gru_candidates(int64_t d, T* gates, int64_t stride, const T* hidden, T* scratch) const {
    const simd::PackedMatrix<T>& weights = (*state_weights_)[2 * d + 1];
    if (settings_.linear_before_reset) {
      const T* bias = bias_ != nullptr ? bias_ + d * 2 * width_ + width_ + 2 * n_ : nullptr;
      simd::gemm(sizes_.batch, {hidden, state_stride_}, weights, scratch, n_, {.column_bias = bias});
    }
    for (int64_t b = 0; b < sizes_.batch; ++b) {
      T* row = gates + b * stride;
      activate(settings_.functions(d)[0], row, 2 * n_);
      if (settings_.linear_before_reset) {
        simd::multiply_add(row + n_, scratch + b * n_, row + 2 * n_, n_, row + 2 * n_);
      } else {
        simd::multiply_add<T>(row + n_, hidden + b * state_stride_, nullptr, n_, scratch + b * n_);
      }
    }
    if (settings_.linear_before_reset) return;
    simd::gemm(sizes_.batch, {scratch, n_}, weights, gates + 2 * n_, stride,
               {.addend = gates + 2 * n_, .addend_stride = stride});
  }

  // From one sequence's gates to its new state.
  void update(int64_t d, int64_t b, T* gates, T* hidden, T* scratch) const {
    const Activation* f = settings_.functions(d);
    if (settings_.cell == Cell::Lstm)
      return update_lstm(d, gates, hidden, cell_ + sizes_.state_row(d, b) * n_, scratch);
    if (settings_.cell == Cell::Rnn) {
      activate(f[0], gates, n_);
      std::copy_n(gates, n_, hidden);
      return;
    }
    T* candidate = gates + 2 * n_;
    activate(f[1], candidate, n_);
    simd::rescale(gates, n_, T{1}, T{-1}, T{0}, scratch);
    simd::multiply_add<T>(scratch, candidate, nullptr, n_, candidate);
    simd::multiply_add(gates, hidden, candidate, n_, hidden);
  }

  void update_lstm(int64_t d, T* gates, T* hidden, T* cell, T* scratch) const {
    const Activation* f = settings_.functions(d);
    T *input = gates, *output = gates + n_, *forget = gates + 2 * n_, *candidate = gates + 3 * n_;
    const auto peep = [&](int64_t gate) {
      T* values = gates + gate * n_;
      simd::multiply_add(peepholes_ + (3 * d + gate) * n_, cell, values, n_, values);
      activate(f[0], values, n_);
    };
    if (peepholes_ == nullptr) {
      activate(f[0], gates, 3 * n_);
    } else {
      peep(0);
      peep(2);
    }
    if (settings_.couples_gates) simd::rescale(input, n_, T{1}, T{-1}, T{0}, forget);
    activate(f[1], candidate, n_);
    simd::multiply_add<T>(input, candidate, nullptr, n_, candidate);
    simd::multiply_add(forget, cell, candidate, n_, cell);
    if (peepholes_ != nullptr) peep(1);  // The output gate looks at the new cell state.
    std::copy_n(cell, n_, scratch);
    f[2].apply(scratch, n_);
    simd::multiply_add<T>(output, scratch, nullptr, n_, hidden);
  }

  const Settings& settings_;
  const Sizes sizes_;
  const int64_t n_;
  const int64_t width_;
  std::shared_ptr<const Packed<T>> input_weights_;
  std::shared_ptr<const Packed<T>> state_weights_;
  const T* x_;
  const T* bias_;
  const T* peepholes_;
  T* y_;
  T* hidden_;
  T* cell_;
  int64_t state_stride_;  // From one sequence's state to the next one's.
};

class Recurrent {
 public:
  Recurrent(const Node& node, Cell cell) : settings_(node, cell) {}
  explicit Recurrent(Settings settings) : settings_(std::move(settings)) {}

  template <class T>
  void run(Call& call) const {
    Runner<T>(call, settings_).run();
  }
  Rule error_rule(const Call& call, size_t output) const { return rnn::error_rule(call, settings_, output); }

 private:
  Settings settings_;
};

}  // namespace

std::unique_ptr<Kernel> kernel_with(const Settings& settings) {
  return std::make_unique<detail::KernelOf<Recurrent, Floats>>(settings);
}

}  // namespace rnn

void register_rnn(Registry& ops) {
  ops.add<rnn::Recurrent, Floats>("RNN", {}, rnn::Cell::Rnn);
  ops.add<rnn::Recurrent, Floats>("GRU", {}, rnn::Cell::Gru);
  ops.add<rnn::Recurrent, Floats>("LSTM", {}, rnn::Cell::Lstm);
}

}  // namespace lockstep
