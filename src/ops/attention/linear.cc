// LinearAttention, the standard's and com.microsoft's: each head keeps a matrix, which every token decays, updates and
// reads.
#include <algorithm>
#include <cmath>

#include "ops/attention/heads.h"
#include "ops/op.h"
#include "simd/normalize.h"

namespace lockstep {
namespace attention {
namespace {

enum Output : size_t { kRead, kPresent, kStates };

// The steps on a state's rows, as the kernel takes them.
template <class T>
struct FastSteps {
  static T round(T x) { return x; }
  static T exp(T x) { return std::exp(x); }
  static void scale(T* x, int64_t count, T factor) { simd::rescale(x, count, T{0}, factor, T{0}, x); }
  static void add(const T* x, int64_t count, T factor, T* y) { simd::add_scaled(x, count, factor, y, y); }
};

struct WitnessSteps {
  Witness& w;

  double round(double x) const { return w(x); }
  double exp(double x) const { return w.function(std::exp(x)); }
  void scale(double* x, int64_t count, double factor) const {
    for (int64_t j = 0; j < count; ++j) x[j] = w(x[j] * factor);
  }
  void add(const double* x, int64_t count, double factor, double* y) const {
    for (int64_t j = 0; j < count; ++j) y[j] = w(y[j] + w(x[j] * factor));
  }
};

template <class T>
struct Recurrence {
  Heads query, key, value;
  Heads decay;  // Of depth 1 if a head's rows all decay alike.
  Heads rate;
  int64_t output_heads;
  T scale;
  const T* past;

  Shape output_shape() const { return {value.batch(), value.tokens(), checked_mul(output_heads, value.depth())}; }
  Shape state_shape() const { return {value.batch(), value.heads(), key.depth(), value.depth()}; }
  Shape states_shape() const { return {value.batch(), value.tokens(), value.heads(), key.depth(), value.depth()}; }

  // Runs one head of one sequence, and writes its part of each output. `states` may be null.
  template <class Steps>
  void run(int64_t task, const Steps& steps, T* y, T* present, T* states) const {
    const int64_t b = task / value.heads(), head = task % value.heads();
    const int64_t rows = key.depth(), n = value.depth(), size = rows * n, readers = output_heads / value.heads();
    T* state = present + task * size;
    static_cast<void>(past != nullptr ? std::copy_n(past + task * size, size, state) : std::fill_n(state, size, T{0}));
    const auto read = [&](const T* by, T* out) {
      std::fill_n(out, n, T{0});
      for (int64_t i = 0; i < rows; ++i) steps.add(state + i * n, n, by[i], out);
    };
    std::vector<T> change(n);
    for (int64_t t = 0; t < value.tokens(); ++t) {
      for (int64_t i = 0; decay.tensor && i < decay.depth(); ++i) {
        steps.scale(state + i * n, decay.depth() == 1 ? size : n, steps.exp(decay.at<T>(b, head, t)[i]));
      }
      const T* k = key.at<T>(b, head / (value.heads() / key.heads()), t);
      const T* update = value.at<T>(b, head, t);
      if (rate.tensor) {
        read(k, change.data());
        const T beta = *rate.at<T>(b, head % rate.heads(), t);
        for (int64_t j = 0; j < n; ++j) change[j] = steps.round(beta * steps.round(update[j] - change[j]));
        update = change.data();
      }
      for (int64_t i = 0; i < rows; ++i) steps.add(update, n, k[i], state + i * n);
      const int64_t token = b * value.tokens() + t;
      for (int64_t reader = head * readers; reader < (head + 1) * readers; ++reader) {
        T* out = y + (token * output_heads + reader) * n;
        read(query.at<T>(b, reader / (output_heads / query.heads()), t), out);
        steps.scale(out, n, scale);
      }
      if (states != nullptr) std::copy_n(state, size, states + (token * value.heads() + head) * size);
    }
  }
};

class LinearAttention {
 public:
  explicit LinearAttention(const Node& node)
      : standard_(node.domain.empty()),
        query_heads_(node.attr<int64_t>("q_num_heads")),
        key_heads_(node.attr<int64_t>("kv_num_heads")),
        value_heads_(node.attr<int64_t>("v_num_heads", 0)),
        scale_(node.attr<float>("scale", 0)) {
    const bool shares_keys = value_heads_ != 0;
    if (!shares_keys) value_heads_ = key_heads_;
    const bool queries_fit = key_heads_ > 0 && query_heads_ > 0 &&
                             (query_heads_ % key_heads_ == 0 || (!standard_ && key_heads_ % query_heads_ == 0));
    if (!queries_fit || value_heads_ <= 0 || value_heads_ % key_heads_ != 0 ||
        (shares_keys && query_heads_ != key_heads_)) {
      fail("{} query heads, {} key heads and {} value heads do not fit each other", query_heads_, key_heads_,
           value_heads_);
    }
    if (node.attr<int64_t>("state_window", 0) != 0) unsupported("state_window is not supported");
    const size_t rule = node.choice_index("update_rule", {"gated_delta", "gated", "delta", "linear"});
    gated_ = rule < 2;
    delta_ = rule % 2 == 0;
    // com.microsoft's passes over an input that its rule does not need.
    const auto fits = [&](bool needed, Input input) { return node.has_input(input) ? needed || !standard_ : !needed; };
    if (!fits(gated_, kDecay)) fail("decay must be given for the gated rules, and only for those");
    if (!fits(delta_, kRate)) fail("beta must be given for the delta rules, and only for those");
  }

  template <class T>
  void run(Call& call) const {
    const Recurrence<T> r = prepare<T>(call);
    const DType state_type = call.has_input(kPast) ? call.input(kPast).declared() : call.type();
    T* y = call.output<T>(kRead, r.output_shape());
    T* present = call.output<T>(kPresent, r.state_shape(), state_type);
    T* states = call.wants(kStates) ? call.output<T>(kStates, r.states_shape(), state_type) : nullptr;
    const int64_t cost = checked_mul(r.value.tokens(), r.state_shape().product(2));
    parallel_for(r.value.batch() * value_heads_, grain_for(cost), [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) r.run(task, FastSteps<T>(), y, present, states);
    });
  }

  Rule error_rule(const Call& call, size_t output) const {
    const Recurrence<double> r = prepare<double>(call);
    const int64_t length = output == kRead ? r.value.depth() : r.state_shape().product(2);
    return Rule::whole({length, 1}, [r, output](Witness& w, std::span<double> out) {
      std::vector<double> y(r.output_shape().product()), present(r.state_shape().product());
      for (int64_t task = 0; task < r.value.batch() * r.value.heads(); ++task) {
        r.run(task, WitnessSteps{w}, output == kRead ? out.data() : y.data(),
              output == kPresent ? out.data() : present.data(), output == kStates ? out.data() : nullptr);
      }
    });
  }

 private:
  enum Input : size_t { kQuery, kKey, kValue, kPast, kDecay, kRate };

  template <class T>
  Recurrence<T> prepare(const Call& call) const {
    const auto split = [&](Input input, int64_t heads) {
      Heads x = Heads::split(call.input<T>(input), heads);
      call.expect_shape(input, {call.shape(kQuery)[0], call.shape(kQuery)[1], call.shape(input)[2]});
      if (x.depth() == 0) fail("the heads of input {} are empty", size_t{input});
      return x;
    };
    const Heads query = split(kQuery, query_heads_);
    // In com.microsoft's the attribute counts the values' heads, of which several may share a key.
    const int64_t key_heads = standard_ ? key_heads_ : call.input(kKey).dim(-1) / query.depth();
    if (key_heads == 0 || value_heads_ % key_heads != 0) {
      fail("the keys {} do not fit {} value heads", call.shape(kKey), value_heads_);
    }
    Recurrence<T> r{.query = query,
                    .key = split(kKey, key_heads),
                    .value = split(kValue, value_heads_),
                    .output_heads = std::max(query_heads_, value_heads_)};
    const int64_t depth = r.key.depth();
    if (r.query.depth() != depth) fail("a query head has {} elements, but a key head {}", r.query.depth(), depth);
    r.scale = static_cast<T>(scale_ != 0 ? scale_ : 1 / std::sqrt(static_cast<double>(depth)));
    if (call.has_input(kPast)) {
      call.expect_shape(kPast, r.state_shape());
      r.past = call.data<T>(kPast);
    }
    if (gated_) {
      r.decay = split(kDecay, value_heads_);
      if (r.decay.depth() != 1 && r.decay.depth() != depth) {
        fail("decay {} must have 1 or {} elements for each head", call.shape(kDecay), depth);
      }
    }
    if (delta_) {
      r.rate = split(kRate, call.input(kRate).dim(-1) == 1 ? 1 : value_heads_);
      if (r.rate.depth() != 1) fail("beta {} must have one element for each head, or one for all", call.shape(kRate));
    }
    return r;
  }

  bool standard_;
  int64_t query_heads_, key_heads_, value_heads_;
  double scale_;
  bool gated_, delta_;
};

}  // namespace
}  // namespace attention

void register_linear_attention(Registry& ops) {
  ops.add<attention::LinearAttention, Floats>("LinearAttention");
  ops.add<attention::LinearAttention, Floats>({kMicrosoftDomain, "LinearAttention"});
}

}  // namespace lockstep
