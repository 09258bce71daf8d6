// The error rule of MoE and QMoE. Its witness takes one token through its experts.
#include <algorithm>
#include <cmath>
#include <map>

#include "ops/experts/mixture.h"
#include "ops/math/activations.h"
#include "ops/math/elementwise.h"
#include "ops/simulation.h"

namespace lockstep::experts {
namespace {

using Values = std::vector<double>;

constexpr const char* kByteActivations = "8-bit kernels for the experts, which round their activations";

struct Route {
  Router router;
  Chosen chosen;
};

class TokenWitness {
 public:
  // With `random`, the inputs of the layers are rounded to 8 bits wherever a runtime may do so.
  TokenWitness(const Call& call, const Mixture& mixture, Witness& w, Random* random = nullptr)
      : call_(call), m_(mixture), w_(w), random_(random), type_(call.type()), in_float32_(works_in_float32(w)) {}

  void run(int64_t token, const Route& route, std::span<double> out) {
    const double* row = call_.data<double>(0) + token * m_.hidden;
    const Values x(row, row + m_.hidden);
    const Values weights = route.router.weights(m_.scores(token), route.chosen, &w_);
    std::fill(out.begin(), out.end(), 0.0);
    for (size_t i = 0; i < weights.size(); ++i) {
      const Values y = expert(route.chosen[i], x);
      for (size_t j = 0; j < y.size(); ++j) out[j] = w_(out[j] + w_(stored(weights[i]) * y[j]));
    }
  }

 private:
  // A runtime may hold any intermediate tensor in the node's own type.
  double stored(double exact) { return round_to(type_, w_(exact)); }

  Values expert(int64_t e, const Values& x) {
    const Activation& a = m_.activation;
    const Values gates = through(m_.first, e, x);
    const Values ups = m_.third.weights ? through(m_.third, e, x) : gates;
    Values inner(m_.inner);
    for (int64_t i = 0; i < m_.inner; ++i) {
      const double gate = gates[m_.gate_at(i)];
      double y = witness_activation(a.f, a.limits_result ? gate : std::min(gate, a.limit), w_);
      if (a.squares) y *= y;
      if (a.limits_result) y = std::min(y, a.limit);
      if (m_.has_up()) y *= w_(std::min(std::max(ups[m_.up_at(i)], -a.limit), a.limit) + a.offset);
      inner[i] = stored(y);
    }
    return through(m_.second, e, inner);
  }

  Values through(const Layer& layer, int64_t e, Values x) {
    if (random_ != nullptr && layer.byte_block != 0) round_to_bytes(x, layer.byte_block);
    const std::unique_ptr<StoredWeights> weights = layer.weights(e);
    Values y(layer.width);
    if (in_float32_) {  // These products are nearly all of the work, so the machine itself rounds them.
      const std::vector<float> narrow(x.begin(), x.end());
      std::vector<float> sums(y.size());
      weights->multiply<float>(1, narrow.data(), nullptr, sums.data());
      y.assign(sums.begin(), sums.end());
    }
    for (int64_t j = 0; j < layer.width; ++j) {
      if (!in_float32_) y[j] = w_.dot(x.data(), 1, weights->column(j).data(), 1, weights->k);
      y[j] = stored(w_(y[j]) + (layer.bias ? element_at(layer.bias, e * layer.width + j) : 0));
    }
    return y;
  }

  // An element moves by up to half a step of its block, whose largest value is 127 steps.
  void round_to_bytes(Values& x, int64_t block) {
    for (auto first = x.begin(); first != x.end(); first += block) {
      double step = 0;
      std::for_each(first, first + block, [&](double value) { step = std::max(step, std::fabs(value) / 127); });
      std::for_each(first, first + block, [&](double& value) { value += step * random_->uniform(-0.5, 0.5); });
    }
  }

  const Call& call_;
  const Mixture& m_;
  Witness& w_;
  Random* random_;
  DType type_;
  bool in_float32_;
};

// What the rule finds out about each token, once it is asked.
class Tokens {
 public:
  Tokens(const Call& call, Mixture mixture) : call_(call), m_(std::move(mixture)) {}

  Route usual_route(int64_t token) const { return {m_.router, m_.router.choose(m_.scores(token).logits)}; }
  bool may_take_bytes() const { return m_.first.byte_block + m_.second.byte_block + m_.third.byte_block != 0; }

  void witness(int64_t token, Witness& w, std::span<double> out) const {
    TokenWitness(call_, m_, w).run(token, usual_route(token), out);
  }

  double byte_error(int64_t element) {
    const int64_t token = element / m_.hidden;
    Values& errors = byte_errors_[token];
    if (errors.empty()) {
      errors = errors_of(token, usual_route(token),
                         call_.result(0).span<double>().subspan(token * m_.hidden, m_.hidden), true);
    }
    return errors[element % m_.hidden];
  }

  Ruling excuse(int64_t element, double got) {
    const int64_t token = element / m_.hidden, j = element % m_.hidden;
    const std::span<const double> logits = m_.scores(token).logits;
    if (std::any_of(logits.begin(), logits.end(), [](double logit) { return std::isnan(logit); })) {
      return Ruling::unspecified("the documentation does not say where a token goes whose score is NaN");
    }
    if (!readings_.contains(token)) readings_[token] = readings_of(token);
    for (const Reading& reading : readings_[token]) {
      if (std::fabs(got - reading.values[j]) <= reading.bounds[j]) return reading.ruling;
    }
    return Ruling::wrong();
  }

 private:
  // A token's result on another route.
  struct Reading {
    Values values, bounds;
    Ruling ruling;
  };

  Values errors_of(int64_t token, const Route& route, std::span<const double> exact, bool in_bytes) const {
    return simulated_errors(exact, m_.hidden, [&](Witness& w, Random& random, std::span<double> out) {
      TokenWitness(call_, m_, w, in_bytes ? &random : nullptr).run(token, route, out);
    });
  }

  std::vector<Reading> readings_of(int64_t token) const {
    std::vector<Reading> readings;
    const auto add = [&](const Route& route, const Ruling& ruling) {
      Values values(m_.hidden);
      Witness plain({});
      TokenWitness(call_, m_, plain).run(token, route, values);
      double largest = 0;
      for (const double value : values) largest = std::max(largest, std::fabs(value));
      const auto within = [&](bool in_bytes, const Ruling& then) {
        Values bounds = errors_of(token, route, values, in_bytes);
        // As on the usual route, no bound is under 8u of the row's largest value.
        for (double& bound : bounds) bound += 8 * unit_roundoff(call_.type()) * largest;
        readings.push_back({values, std::move(bounds), then});
      };
      within(false, ruling);
      if (may_take_bytes())
        within(true, ruling.kind == Ruling::Kind::Ok ? Ruling::imprecise(kByteActivations) : ruling);
    };
    std::vector<Chosen> choices = m_.router.other_choices(m_.scores(token).logits);
    for (const Chosen& chosen : choices) add({m_.router, chosen}, Ruling::ok());
    if (m_.mixing_weights) return readings;
    if (choices.empty()) choices.push_back(usual_route(token).chosen);
    const auto add_softmax = [&](bool normalizes, const char* reason) {
      Router plain = m_.router;
      plain.sparse_mixer = false;
      plain.normalizes = normalizes;
      for (const Chosen& chosen : choices) add({plain, chosen}, Ruling::unspecified(reason));
    };
    if (m_.router.sparse_mixer) {
      constexpr const char* kNoMixer =
          "the documentation does not define the sparse mixer, and a softmax stands in for that of Phi-3.5-MoE";
      for (const bool normalizes : {false, true}) add_softmax(normalizes, kNoMixer);
    } else if (m_.quantized && !m_.router.normalizes) {
      add_softmax(true,
                  "the documentation does not say whether the softmax is over all experts or the chosen ones, "
                  "which leaves normalize_routing_weights=0 without effect");
    }
    return readings;
  }

  const Call& call_;
  Mixture m_;
  std::map<int64_t, Values> byte_errors_;
  std::map<int64_t, std::vector<Reading>> readings_;
};

}  // namespace

Rule error_rule(const Call& call, Mixture mixture) {
  const Rule::Rows rows{mixture.hidden, 1};
  const bool chooses = mixture.router.k < mixture.count;
  const auto tokens = std::make_shared<Tokens>(call, std::move(mixture));
  Rule rule = Rule::by_rows(rows, [tokens](int64_t token, Witness& w, std::span<double> out) {
                tokens->witness(token, w, out);
              }).unless([tokens](int64_t element, double got) { return tokens->excuse(element, got); });
  if (chooses) rule = std::move(rule).stepping();
  if (!tokens->may_take_bytes()) return rule;
  return std::move(rule).or_approximated({kByteActivations, [tokens](int64_t i) { return tokens->byte_error(i); }});
}

}  // namespace lockstep::experts
