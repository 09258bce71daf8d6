#include "verify/oracle.h"

#include "core/limits.h"
#include "verify/bounds.h"

namespace lockstep {
namespace {

constexpr int64_t kSamples = 128;
constexpr size_t kNoiseKept = size_t{512} << 20;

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

}  // namespace

class Oracle::Run final : public Observer {
 public:
  Run(Oracle& oracle, Pass pass, uint64_t run) : oracle_(oracle), pass_(pass), run_(run) {}

  void observe(Visit& visit) override {
    const bool top = visit.parent() == nullptr;
    if (top && !run_or_refuse(visit)) return;
    if (!top) visit.run();
    if (!visit.has_bodies()) settle(visit);
    if (pass_ == Pass::Clean && oracle_.options_.watch) oracle_.options_.watch(visit);
    if (top) pass_ == Pass::Clean ? keep_samples(visit) : compare_samples(visit);
  }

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
        if (pass_ != Pass::Clean) throw;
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
    if (complete && pass_ == Pass::Clean && oracle_.options_.watch) oracle_.options_.watch(visit);
    return false;
  }

  void settle(Visit& visit) {
    if (round_shape_arithmetic(visit)) return;
    const std::pair<size_t, int64_t> key{visit.id(), counts_[visit.id()]++};
    if (pass_ == Pass::Clean) {
      note_unrepeatable(visit);
      if (Decision::is_step(visit)) oracle_.decisions_.emplace(key, Decision(visit));
      return;
    }
    // The rules look at the outputs as they were computed, so all the noise is sized before any is added.
    const std::vector<std::optional<Noise>> noises = size_noise(visit);
    if (const auto found = oracle_.decisions_.find(key); found != oracle_.decisions_.end())
      decide(visit, found->second);
    for (size_t i = 0; i < noises.size(); ++i) {
      if (!noises[i] || visit.call().result(i).shape() != shapes_[i]) continue;
      Tensor& output = visit.outputs()[i]->tensor();
      output = noises[i]->added_to(std::move(output), run_, Random(key.first, key.second * 64 + i).bits());
    }
  }

  void note_unrepeatable(Visit& visit) {
    if (visit.outputs().empty() || visit.outputs()[0] == nullptr || !visit.outputs()[0]->is_tensor()) return;
    const Tensor& output = visit.call().result(0);
    if (visit.kernel().random() && visit.kernel().error_rule(visit.call(), 0).kind == Rule::Kind::Random) {
      oracle_.unrepeatable_.emplace(outermost(visit).index(), describe(visit.node()) + " is random");
    }
    if (output.declared() == DType::Float16 && output.dtype() == DType::Float64 &&
        largest_magnitude(output) > highest(DType::Float16)) {
      oracle_.unrepeatable_.emplace(outermost(visit).index(), describe(visit.node()) + " overflows float16");
    }
  }

  // Models compute sizes and scales in float32 and then truncate them. Every runtime gets the same bits there, and
  // with more digits, or with noise, the oracle might get another shape.
  bool round_shape_arithmetic(Visit& visit) const {
    constexpr int64_t kLargest = 8;
    if (visit.outputs().size() != 1 || !is_float_tensor(visit.outputs()[0])) return false;
    Tensor& output = visit.outputs()[0]->tensor();
    if (output.size() > kLargest || output.declared() != DType::Float32 || inside_function(visit) ||
        !oracle_.constants_.contains(visit.node().outputs[0])) {
      return false;
    }
    const std::string& op = visit.node().op_type;
    if (op != "Add" && op != "Sub" && op != "Mul" && op != "Div" && op != "Cast" && op != "Floor" && op != "Ceil")
      return false;
    for (size_t i = 0; i < visit.call().input_count(); ++i) {
      if (visit.call().has_input(i) && visit.call().input(i).dtype() != visit.call().input(i).declared()) return false;
    }
    output = output.narrowed();
    return true;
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

  std::optional<Noise> noise_for(Visit& visit, size_t i) const {
    const Call& call = visit.call();
    const Tensor& output = call.result(i);
    double measured = 0;
    if (const Measured* all = oracle_.options_.measured) {
      if (const auto found = all->find(visit.node().outputs[i]); found != all->end()) measured = found->second;
    }
    // A runtime may skip a narrowing Cast, and noise on its input may tip it by a whole ulp.
    if (visit.node().op_type.starts_with("Cast") && is_float(call.input(0).declared()) &&
        unit_roundoff(output.declared()) > unit_roundoff(call.input(0).declared())) {
      return Noise::of_storing(output);
    }
    const Rule rule = visit.kernel().error_rule(call, i);
    if (Noise::applies(rule)) return Noise(rule, output, measured);
    if (measured > 0 && rule.kind == Rule::Kind::Equal) return Noise(Rule::ulps(), output, measured);
    return std::nullopt;
  }

  void decide(Visit& visit, Decision& decision) {
    if (pass_ == Pass::Jumps) return decision.jump(visit, run_);
    if (pass_ == Pass::Edges) decision.find_edges(visit, run_ == 0);
    if (decision.at_edge()) oracle_.edges_.emplace(outermost(visit).index(), describe(visit.node()));
    decision.hold(visit);
  }

  void keep_samples(Visit& visit) {
    for (size_t i = 0; i < visit.outputs().size(); ++i) {
      const Value* output = visit.outputs()[i];
      if (output != nullptr && output->is_tensor()) {
        oracle_.samples_[visit.node().outputs[i]] = {output->tensor().shape(), sample_of(output->tensor())};
      }
    }
  }

  void compare_samples(Visit& visit) {
    if (pass_ == Pass::Jumps) return;
    for (size_t i = 0; i < visit.outputs().size(); ++i) {
      const Value* output = visit.outputs()[i];
      if (output == nullptr || !output->is_tensor()) continue;
      if (output->tensor().shape() != oracle_.samples_[visit.node().outputs[i]].shape &&
          !std::exchange(reshaped_, true))
        oracle_.edges_.emplace(visit.index(), describe(visit.node()));
    }
    if (run_ == 0) oracle_.compare(visit.node(), [&](size_t i) { return visit.outputs()[i]; });
  }

  Oracle& oracle_;
  Pass pass_;
  uint64_t run_;
  std::unordered_map<size_t, int64_t> counts_;
  std::vector<Shape> shapes_;  // Those that size_noise saw.
  bool reshaped_ = false;
};

Oracle::Oracle(const Case& given, OracleOptions options)
    : case_(given),
      options_(std::move(options)),
      program_(given.model,
               {.exact = true, .threads = thread_count(), .optimize = false, .cache = false, .lenient = true}),
      constants_(constant_names(given.model.graph)) {
  Run clean(*this, Pass::Clean, 0);
  outputs_ = program_.run(given.feeds, &clean);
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
  Feeds feeds = case_.feeds;
  uint64_t place = 0;
  for (auto& [name, value] : feeds) {
    if (options_.noisy_inputs && is_float_tensor(&value))
      value = Noise::of_storing(value.tensor()).added_to(value.tensor(), run, ++place);
  }
  Run noisy(*this, pass, run);
  try {
    return program_.run(feeds, &noisy);
  } catch (const Error&) {
    return std::nullopt;
  } catch (const LimitError& e) {
    // The clean run kept to these, so it was the noise that moved a size, or kept a loop from converging.
    if (e.limit() != Limit::TensorSize && e.limit() != Limit::Trips) throw;
    return std::nullopt;
  }
}

Feeds trace(const Case& given, const Feeds* stand_ins) {
  Feeds values = given.feeds;
  const auto keep = [&](Visit& visit) {
    for (size_t i = 0; visit.parent() == nullptr && i < visit.outputs().size(); ++i) {
      if (visit.outputs()[i] != nullptr) values[visit.node().outputs[i]] = visit.outputs()[i]->narrowed();
    }
  };
  const Oracle oracle(given, {.given = stand_ins, .watch = keep});
  return values;
}

}  // namespace lockstep
