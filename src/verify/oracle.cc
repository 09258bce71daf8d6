#include "verify/oracle.h"

#include "core/limits.h"
#include "verify/compare.h"
#include "verify/narrowing.h"

namespace lockstep {
namespace {

constexpr int64_t kSamples = 128;                 // Of each tensor, which gives its noise to a tenth.
constexpr size_t kNoiseKept = size_t{512} << 20;  // Sizing the noise costs as much as a run, so this much is kept.
// Arithmetic in integers rounds a multiplier and a product, each to well under a step. That tips a few results in a
// hundred, where a wrong zero point or a truncation tips half of them or all.
constexpr double kRequantisedShare = 1.0 / 16;
// A label that an honest run changes is within 3 σ of a tie. With this much more noise, half of the runs come so far.
constexpr double kExaggeration = 4;

bool is_float_tensor(const Value* value) {
  return value != nullptr && value->is_tensor() && is_float(value->tensor().declared()) && value->tensor().size() > 0;
}

std::vector<double> sample_of(const Tensor& tensor) {
  std::vector<double> values;
  if (!is_float(tensor.declared())) return values;
  for (const int64_t i : evenly_spaced(tensor.size(), kSamples)) {
    values.push_back(tensor.dtype() == DType::Float64 ? tensor.data<double>()[i] : tensor.view(i, {}).item<double>());
  }
  return values;
}

const Visit& outermost(const Visit& visit) { return visit.parent() != nullptr ? outermost(*visit.parent()) : visit; }

bool inside_function(const Visit& visit) {
  const Visit* parent = visit.parent();
  return parent != nullptr && (parent->body_name().empty() || inside_function(*parent));
}

template <class Map>
const typename Map::mapped_type* find_in(const Map* map, const std::string& name) {
  if (map == nullptr) return nullptr;
  const auto found = map->find(name);
  return found != map->end() ? &found->second : nullptr;
}

EngineOptions as_written() {
  return {.exact = true, .threads = thread_count(), .optimize = false, .cache = false, .lenient = true};
}

}  // namespace

// What every kind of run shares.
class Oracle::Run : public Observer {
 public:
  Run(Oracle& oracle, bool clean) : oracle_(oracle), clean_(clean) {}

  void observe(Visit& visit) final {
    const bool top = visit.parent() == nullptr;
    if (top && !run_or_refuse(visit)) return;
    if (!top) visit.run();
    if (!visit.has_bodies() && !visit.outputs().empty() && !round_shape_arithmetic(visit))
      settle(visit, {visit.id(), counts_[visit.id()]++});
    if (visit.has_bodies()) settle_bodies(visit);
    if (clean_ && oracle_.options_.watch) oracle_.options_.watch(visit);
    if (top) finish(visit);
  }

 protected:
  using Key = std::pair<size_t, int64_t>;
  // For each node without bodies, for each with, and then for each node of the main graph.
  virtual void settle(Visit& visit, Key key) = 0;
  virtual void settle_bodies(Visit& /*visit*/) {}
  virtual void finish(Visit& /*visit*/) {}

  bool is_constant(const Visit& visit) const {
    return !inside_function(visit) && oracle_.constants_.contains(visit.node().outputs[0]);
  }
  Decision* decision(Key key) const {
    const auto found = oracle_.decisions_.find(key);
    return found != oracle_.decisions_.end() ? &found->second : nullptr;
  }
  const Departure* departure(const Visit& visit, size_t output) const {
    const Cleared* cleared = oracle_.options_.cleared;
    return cleared != nullptr ? find_in(&cleared->departures, visit.node().outputs[output]) : nullptr;
  }

  Oracle& oracle_;

 private:
  // Runs a node of the main graph. Returns false if its outputs are missing.
  bool run_or_refuse(Visit& visit) {
    const Node& node = visit.node();
    bool starved = false;
    if (!oracle_.missing_.empty()) {
      for (const std::string& name : names_read(node)) starved |= oracle_.missing_.contains(name);
    }
    if (!starved && !oracle_.refusals_.contains(visit.index())) {
      try {
        visit.run();
        return true;
      } catch (const Error& e) {
        if (!clean_) throw;
        oracle_.refusals_[visit.index()] = {e.what(), dynamic_cast<const Unsupported*>(&e) != nullptr};
      }
    }
    const Feeds* given = oracle_.options_.given;
    bool complete = true;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!node.has_output(i)) continue;
      const bool known = given != nullptr && given->contains(node.outputs[i]);
      *visit.outputs()[i] = known ? given->at(node.outputs[i]) : Value();
      if (!known) oracle_.missing_.insert(node.outputs[i]);
      complete &= known;
    }
    if (complete && clean_ && oracle_.options_.watch) oracle_.options_.watch(visit);
    return false;
  }

  // Models compute sizes and scales in float32 and then truncate them. Every runtime gets the same bits there, and
  // with more digits, or with noise, the oracle might get another shape.
  bool round_shape_arithmetic(Visit& visit) const {
    constexpr int64_t kLargest = 8;  // One number for each axis.
    if (visit.outputs().size() != 1 || !is_float_tensor(visit.outputs()[0])) return false;
    Tensor& output = visit.outputs()[0]->tensor();
    if (output.size() > kLargest || output.declared() != DType::Float32 || !is_constant(visit)) return false;
    const std::string& op = visit.node().op_type;
    if (op != "Add" && op != "Sub" && op != "Mul" && op != "Div" && op != "Cast" && op != "Floor" && op != "Ceil")
      return false;
    for (size_t i = 0; i < visit.call().input_count(); ++i) {
      if (visit.call().has_input(i) && visit.call().input(i).dtype() != visit.call().input(i).declared()) return false;
    }
    output = output.narrowed();
    return true;
  }

  bool clean_;
  std::unordered_map<size_t, int64_t> counts_;
};

class Oracle::CleanRun final : public Run {
 public:
  explicit CleanRun(Oracle& oracle) : Run(oracle, true) {
    for_each_node(oracle.case_.model.graph, [&](const Node& node) {
      if (node.has_output(0) && oracle.constants_.contains(node.outputs[0]))
        read_by_constants_.insert(node.inputs.begin(), node.inputs.end());
    });
  }

 private:
  void settle(Visit& visit, Key key) override {
    note_unrepeatable(visit);
    note_grid(visit);
    for (const Value* value : {&visit.call().value(0), static_cast<const Value*>(visit.outputs()[0])}) {
      if (is_float_tensor(value)) oracle_.types_.insert(value->tensor().declared());
    }
    std::optional<Decision::Kind> kind = Decision::kind_of(visit);
    if (is_constant(visit)) {
      if (kind == Decision::Kind::Label || kind == Decision::Kind::Number) kind = Decision::Kind::Fixed;
      follow_own_types(visit, kind == Decision::Kind::Fixed);
    }
    if (!kind) return;
    oracle_.decisions_.emplace(key, Decision(visit, *kind));
    oracle_.has_labels_ |= kind == Decision::Kind::Label;
    if (kind == Decision::Kind::Fixed || kind == Decision::Kind::Domain) return;
    oracle_.has_steps_ |= kind == Decision::Kind::Quantizer;
    for (size_t i = 0; i < visit.call().input_count(); ++i) {
      const Value& input = visit.call().value(i);
      oracle_.has_steps_ |= input.is_tensor() && input.tensor().dtype() == DType::Float64;
    }
  }

  // Beside the exact constants it keeps those that the model's own types give, for the steps that decide on them.
  void follow_own_types(Visit& visit, bool is_step) {
    constexpr int64_t kLargest = 1 << 22;  // A table of positions for 2,048 tokens. Larger tensors are weights.
    const Node& node = visit.node();
    const Value* first = visit.outputs()[0];
    if (!is_step &&
        !(is_float_tensor(first) && first->tensor().size() <= kLargest && read_by_constants_.contains(node.outputs[0])))
      return;
    std::vector<Value> inputs;
    bool differ = false;
    for (size_t i = 0; i < visit.call().input_count(); ++i) {
      const Value* own = find_in(&own_types_, node.inputs[i]);
      inputs.push_back(own != nullptr ? *own : visit.call().value(i));
      differ |= own != nullptr;
    }
    const std::vector<Value> rerun = differ ? visit.call().rerun(std::move(inputs), true) : std::vector<Value>();
    const OracleOptions& options = oracle_.options_;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      Value* exact = visit.outputs()[i];
      if (exact == nullptr) continue;
      const Value own = (differ ? rerun[i] : *exact).narrowed();
      if (is_float_tensor(exact) && exact->tensor().dtype() != exact->tensor().declared())
        own_types_[node.outputs[i]] = own;
      if (!is_step) continue;
      oracle_.exact_differs_ |= !identical(own, exact->narrowed());
      const Value* seen =
          options.cleared != nullptr ? find_in(&options.cleared->fixed_steps, node.outputs[i]) : nullptr;
      if (options.reading != Reading::Exact)
        *exact = options.reading == Reading::AsSeen && seen != nullptr ? *seen : own;
      own_types_.erase(node.outputs[i]);
      oracle_.fixed_steps_[node.outputs[i]] = exact->narrowed();
    }
  }

  void note_grid(Visit& visit) {
    const Node& node = visit.node();
    const Role role = visit.kernel().role(0);
    oracle_.dequantizes_ |= role == Role::Dequantizes;
    const Value* output = visit.outputs()[0];
    if (output == nullptr || !output->is_tensor() || !is_integer(output->tensor().declared())) return;
    const auto counts = [&](const std::string& name) { return oracle_.counts_steps(name); };
    if (role == Role::Quantizes || (role != Role::Computes && role != Role::ReadsShape &&
                                    std::any_of(node.inputs.begin(), node.inputs.end(), counts)))
      oracle_.counts_steps_.insert(node.outputs[0]);
  }

  void note_unrepeatable(Visit& visit) {
    if (visit.outputs()[0] == nullptr || !visit.outputs()[0]->is_tensor()) return;
    const Tensor& output = visit.call().result(0);
    const auto note = [&](Reason kind, const char* what) {
      oracle_.unrepeatable_.emplace(outermost(visit).index(), Why{kind, describe(visit.node()) + what});
    };
    if (visit.kernel().random() && visit.kernel().error_rule(visit.call(), 0).kind == Rule::Kind::Random)
      note(Reason::Random, " is random");
    if (output.declared() == DType::Float16 && output.dtype() == DType::Float64 &&
        largest_magnitude(output) > highest(DType::Float16))
      note(Reason::Overflow, " overflows float16");
  }

  void finish(Visit& visit) override {
    for (size_t i = 0; i < visit.outputs().size(); ++i) {
      const Value* output = visit.outputs()[i];
      if (output != nullptr && output->is_tensor()) {
        oracle_.samples_[visit.node().outputs[i]] = {output->tensor().shape(), sample_of(output->tensor())};
      }
    }
  }

  std::unordered_set<std::string> read_by_constants_;
  Feeds own_types_;
};

class Oracle::NoisyRun final : public Run {
 public:
  NoisyRun(Oracle& oracle, Pass pass, uint64_t run)
      : Run(oracle, false), assumptions_(oracle.options_.assumptions), pass_(pass), run_(run) {}

 private:
  void settle(Visit& visit, Key key) override {
    // The rules look at the outputs as they were computed, so all the noise is sized before any is added.
    const std::vector<std::optional<Noise>> noises = size_noise(visit);
    if (Decision* found = decision(key)) decide(visit, *found);
    for (size_t i = 0; i < noises.size(); ++i) {
      if (!noises[i] || visit.call().result(i).shape() != shapes_[i]) continue;
      Tensor& output = visit.outputs()[i]->tensor();
      // The passes draw apart, or the jumps would only repeat what the smooth runs have shown.
      output = noises[i]->added_to(std::move(output), run_,
                                   Random(key.first * 8 + static_cast<size_t>(pass_), key.second * 64 + i).bits());
    }
  }

  std::vector<std::optional<Noise>> size_noise(Visit& visit) {
    std::vector<std::optional<Noise>> noises(visit.outputs().size());
    shapes_.resize(noises.size());
    for (size_t i = 0; i < noises.size(); ++i) {
      if (!is_float_tensor(visit.outputs()[i])) continue;
      const Tensor& output = visit.call().result(i);
      const std::string& name = visit.node().outputs[i];
      shapes_[i] = output.shape();
      const bool usual = visit.parent() == nullptr && oracle_.samples_[name].shape == output.shape();
      if (const auto kept = oracle_.noises_.find(name); usual && kept != oracle_.noises_.end()) {
        noises[i] = kept->second;
        continue;
      }
      noises[i] = noise_for(visit, i);
      // Most checks make one noisy run, which has no use for these.
      const bool again = pass_ != Pass::Smooth || run_ > 0 || oracle_.has_steps();
      if (usual && again && noises[i] && oracle_.noise_bytes_ + noises[i]->bytes() <= kNoiseKept) {
        oracle_.noise_bytes_ += noises[i]->bytes();
        oracle_.noises_.emplace(name, *noises[i]);
      }
    }
    return noises;
  }

  double measured(const Visit& visit, size_t output) const {
    const Cleared* cleared = oracle_.options_.cleared;
    const double* found = cleared != nullptr ? find_in(&cleared->measured, visit.node().outputs[output]) : nullptr;
    return found != nullptr ? *found : 0;
  }

  std::optional<Noise> noise_for(Visit& visit, size_t i) const {
    const Call& call = visit.call();
    const Tensor& output = call.result(i);
    const DType held = assumptions_.held_as(output.declared());
    // A runtime may skip a Cast to a shorter type, and noise on the input may tip any narrowing one by a whole ulp.
    if (visit.kernel().role(i) == Role::Converts && is_float(call.input(0).declared()) &&
        unit_roundoff(output.declared()) > unit_roundoff(call.input(0).declared())) {
      if (size_of(output.declared()) == size_of(call.input(0).declared()) &&
          oracle_.case_.feeds.contains(visit.node().inputs[0]))
        return std::nullopt;
      return Noise::of_storing(held);
    }
    const Rule rule = visit.kernel().error_rule(call, i);
    for (const Rule::Approximation& approximation : rule.approximations)
      oracle_.approximations_.insert(approximation.reason);
    if (Noise::applies(rule)) return Noise(rule, output, measured(visit, i), assumptions_);
    if (measured(visit, i) > 0 && rule.kind == Rule::Kind::Equal)
      return Noise(Rule::ulps(), output, measured(visit, i), assumptions_);
    return std::nullopt;
  }

  bool has_coarse_noise(Visit& visit) const {
    for (size_t i = 0; i < visit.call().input_count(); ++i) {
      const Value& input = visit.call().value(i);
      if (is_float_tensor(&input) && size_of(assumptions_.held_as(input.tensor().declared())) <= 2) return true;
    }
    return false;
  }

  void decide(Visit& visit, Decision& decision) {
    const bool quantizes = decision.kind() == Decision::Kind::Quantizer;
    const double shifted =
        !quantizes ? 0 : std::max(assumptions_.requantises ? kRequantisedShare : 0, measured(visit, 0));
    if (pass_ == Pass::Smooth) {
      decision.find_edges(visit, has_coarse_noise(visit));
      if (run_ == 0) decision.find_own_edges(visit);
      for (size_t i = 0; run_ == 0 && i < visit.outputs().size(); ++i) {
        if (const Departure* seen = departure(visit, i)) decision.note_edges(i, *seen);
      }
      if (decision.at_edge()) oracle_.edges_.emplace(outermost(visit).index(), describe(visit.node()));
      oracle_.shifts_ |= shifted > 0;
      return decision.hold(visit);
    }
    if (pass_ == Pass::Exaggerated && decision.kind() == Decision::Kind::Label)
      decision.exaggerate(visit, run_ % 2 == 0 ? kExaggeration : -kExaggeration);
    decision.jump(visit, run_);
    if (shifted > 0) pass_ == Pass::Shifted ? shift_steps(visit, run_ == 0) : scatter_steps(visit, shifted, run_);
  }

  void finish(Visit& visit) override {
    if (pass_ != Pass::Smooth) return;
    for (size_t i = 0; i < visit.outputs().size(); ++i) {
      const Value* output = visit.outputs()[i];
      if (output == nullptr || !output->is_tensor()) continue;
      if (output->tensor().shape() != oracle_.samples_[visit.node().outputs[i]].shape &&
          !std::exchange(reshaped_, true))
        oracle_.edges_.emplace(visit.index(), describe(visit.node()));
    }
    if (run_ == 0) oracle_.compare(visit.node(), [&](size_t i) { return visit.outputs()[i]; });
  }

  const Assumptions& assumptions_;
  Pass pass_;
  uint64_t run_;
  std::vector<Shape> shapes_;  // Those that size_noise saw.
  bool reshaped_ = false;
};

class Oracle::OpenRun final : public Run {
 public:
  OpenRun(Oracle& oracle, int variant) : Run(oracle, false), variant_(variant) {}

 private:
  void settle(Visit& visit, Key key) override {
    const Decision* step = decision(key);
    if (step != nullptr && step->kind() == Decision::Kind::Fixed) return step->hold(visit);
    // The edges of a step are left to the jumps, which show how far they go.
    vary(visit, step == nullptr);
  }
  void settle_bodies(Visit& visit) override { vary(visit, false); }

  void vary(Visit& visit, bool edges_too) {
    // The rules look at the outputs as they were computed, so none is changed until all have been asked.
    std::vector<std::pair<size_t, Tensor>> varied;
    for (size_t i = 0; i < visit.outputs().size(); ++i) {
      if (visit.outputs()[i] == nullptr || !visit.outputs()[i]->is_tensor()) continue;
      const Value* recorded =
          visit.parent() == nullptr ? find_in(oracle_.options_.recorded, visit.node().outputs[i]) : nullptr;
      Departure other = vary_open_elements(visit, i, variant_, departure(visit, i), edges_too, recorded);
      if (other.value.is_none()) continue;
      oracle_.open_nodes_.emplace(outermost(visit).index(), Why{other.kind, std::move(other.reason)});
      varied.emplace_back(i, other.value.tensor());
    }
    for (auto& [i, tensor] : varied) *visit.outputs()[i] = std::move(tensor);
  }

  int variant_;
};

Oracle::Oracle(const Case& given, OracleOptions options)
    : case_(given),
      options_(std::move(options)),
      program_(given.model, as_written()),
      constants_(constant_names(given.model.graph)) {
  CleanRun clean(*this);
  outputs_ = program_.run(given.feeds, &clean);
}

bool Oracle::has_few_edges() const {
  constexpr int64_t kFew = 32;  // Those that meet in one element give it many values, which is then seen.
  int64_t count = 0;
  for (auto step = decisions_.begin(); step != decisions_.end() && count <= kFew; ++step) count += step->second.edges();
  return !shifts_ && count <= kFew;
}

bool Oracle::differs_in(Reading reading) const {
  if (reading != Reading::AsSeen) return reading != options_.reading && exact_differs_;
  return options_.cleared != nullptr && std::any_of(fixed_steps_.begin(), fixed_steps_.end(), [&](const auto& step) {
           const Value* seen = find_in(&options_.cleared->fixed_steps, step.first);
           return seen != nullptr && !identical(*seen, step.second);
         });
}

void Oracle::compare(const Node& node, FunctionRef<const Value*(size_t)> output) {
  double before = 0;
  for (const std::string& name : node.inputs) before = std::max(before, relative_noise_[name]);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (output(i) == nullptr || !output(i)->is_tensor()) continue;
    const Tensor& tensor = output(i)->tensor();
    const Sample& clean = samples_[node.outputs[i]];
    if (tensor.shape() != clean.shape || clean.values.empty()) continue;
    const std::vector<double> noisy = sample_of(tensor);
    double noise = 0;
    double signal = 0;
    for (size_t k = 0; k < noisy.size(); ++k) {
      if (!std::isfinite(noisy[k] - clean.values[k])) continue;
      noise += (noisy[k] - clean.values[k]) * (noisy[k] - clean.values[k]);
      signal += clean.values[k] * clean.values[k];
    }
    const double after = relative_noise_[node.outputs[i]] = signal > 0 ? std::sqrt(noise / signal) : before;
    const double gain = after / std::max(before, unit_roundoff(tensor.declared()));
    if (gain > amplifier_.second) amplifier_ = {describe(node), gain};
  }
}

std::optional<std::vector<Value>> Oracle::noisy_run(Pass pass, uint64_t run) {
  if (pass == Pass::Smooth && run == 0) amplifier_ = {};
  const Assumptions& assumptions = options_.assumptions;
  try {
    if (pass == Pass::Open) {
      OpenRun open(*this, static_cast<int>(run));
      return program_.run(case_.feeds, &open);
    }
    Feeds feeds = case_.feeds;
    uint64_t place = 0;
    for (auto& [name, value] : feeds) {
      if (!is_float_tensor(&value)) continue;
      const DType held = assumptions.held_as(value.tensor().declared());
      if (held != value.tensor().declared() || options_.rounded_inputs.contains(name))
        value = Noise::of_storing(held).added_to(value.tensor(), run, ++place);
    }
    NoisyRun noisy(*this, pass, run);
    if (!assumptions.rounded_constants && assumptions.narrow == DType::Undefined) return program_.run(feeds, &noisy);
    return Program(with_nudged_constants(case_.model, assumptions.narrow, run), as_written()).run(feeds, &noisy);
  } catch (const Error&) {
    return std::nullopt;
  } catch (const LimitError& e) {
    // The clean run kept to these, so it was the noise that moved a size, or kept a loop from converging.
    if (e.limit() != Limit::TensorSize && e.limit() != Limit::Trips) throw;
    return std::nullopt;
  }
}

}  // namespace lockstep
