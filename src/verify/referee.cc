#include "verify/referee.h"

#include <bit>

#include "core/threads.h"
#include "verify/compare.h"
#include "verify/requantising.h"

namespace lockstep {
namespace {

// ONNX Runtime's real errors reach 2.5 times the largest spread in their tensor, and optimiser bugs start at 320.
constexpr double kLargestHonestError = 2.5;
constexpr double kTensorMargin = 10;
// So that one large value cannot hide the rest. Real errors reach 10 times an element's own σ, estimated from 4 runs.
constexpr double kElementMargin = 50;
constexpr double kLastRounding = 4;  // In units of u times the element.
constexpr int kEdgeRuns = 4;

// Of the values that are positive and finite; zeros if there are none.
std::pair<double, double> median_and_largest(std::span<const double> values) {
  // Such numbers order as their bits do, less one, and all others come after them. Counting them by their leading bits
  // leaves few to select among.
  constexpr uint64_t kOther = std::bit_cast<uint64_t>(kInfinity) - 1;
  const int shift = values.size() < 16384 ? 60 : 49;
  const auto key_of = [](double x) { return std::bit_cast<uint64_t>(x) - 1; };
  std::vector<int64_t> counts(1 + (UINT64_MAX >> shift));
  int64_t count = 0;
  uint64_t largest = 0;
  for (const double x : values) {
    const uint64_t key = key_of(x);
    const uint64_t wanted = key < kOther ? 1 : 0;
    counts[key >> shift] += static_cast<int64_t>(wanted);
    count += static_cast<int64_t>(wanted);
    largest = std::max(largest, (key + 1) * wanted);
  }
  if (count == 0) return {0, 0};
  int64_t rank = count / 2;
  uint64_t bin = 0;
  while (rank >= counts[bin]) rank -= counts[bin++];
  std::vector<double> near;
  std::copy_if(values.begin(), values.end(), std::back_inserter(near),
               [&](double x) { return key_of(x) >> shift == bin && key_of(x) < kOther; });
  std::nth_element(near.begin(), near.begin() + rank, near.end());
  return {near[rank], std::bit_cast<double>(largest)};
}

// The bounds that a spread gives to one tensor.
class NoiseBounds {
 public:
  NoiseBounds(std::span<const double> squares, int runs, const Comparison& values)
      : squares_(squares),
        runs_(std::max(runs, 1)),
        values_(values),
        unit_(unit_roundoff(values.type())),
        tiny_(smallest_normal(values.type())) {
    const auto [median, most] = median_and_largest(squares);
    typical_ = std::sqrt(median / runs_);
    largest_ = std::sqrt(most / runs_);
  }

  double least() const { return std::min(largest(), kElementMargin * typical_); }
  double largest() const { return kTensorMargin * largest_; }
  double at(int64_t i, bool by_element) const {
    const double own = squares_.empty() ? 0 : std::sqrt(squares_[i] / runs_);
    if (own == kInfinity) return kInfinity;
    const double noise = by_element ? std::min(largest(), kElementMargin * std::max(own, typical_)) : largest();
    const double size = std::fabs(values_.right(i));
    return noise + (unit_ > 0 && size < kInfinity ? kLastRounding * unit_ * (size + tiny_) : 0);
  }

 private:
  std::span<const double> squares_;
  int runs_;
  const Comparison& values_;
  double unit_, tiny_;
  double typical_ = 0, largest_ = 0;
};

// What a pass over a tensor's elements finds.
struct Survey {
  std::vector<int64_t> out;
  double error = 0;  // The largest finite one.
  double ratio = 0;  // Of an error to its bound.
  bool drifts = false;
};

// No bound is below `least` plus the last rounding. With `any_will_do`, it lists only some of the elements that are out
// of bounds, and the figures are then partial.
template <class Bound>
Survey survey(const Comparison& values, const Bound& bound, double least, bool any_will_do) {
  constexpr int64_t kBlock = 4096;
  const double relative = kLastRounding * unit_roundoff(values.type());
  std::vector<Survey> parts(ceil_div(values.size(), kBlock));
  parallel_for(std::ssize(parts), 1, [&](int64_t first, int64_t last) {
    for (int64_t block = first; block < last; ++block) {
      Survey part;
      for (int64_t i = block * kBlock, end = std::min(values.size(), i + kBlock); i < end; ++i) {
        const double error = values.error(i);
        const double size = std::fabs(values.right(i));
        const double drift = 1e-5 * (1 + size);
        // Most errors are too small to change anything, which is quicker to see than their bounds are to compute.
        const double harmless = std::min(std::min(part.ratio, 1.0) * (least + relative * size), part.error);
        if ((error <= harmless && (part.drifts || error <= drift)) || error == 0) continue;
        const double limit = bound(i);
        if (!(error <= limit)) part.out.push_back(i);
        if (any_will_do && !part.out.empty()) break;
        if (error < kInfinity) part.error = std::max(part.error, error);
        if (limit > 0 && limit < kInfinity) part.ratio = std::max(part.ratio, error / limit);
        part.drifts |= !(error <= drift);
      }
      parts[block] = std::move(part);
    }
  });
  Survey all;
  for (const Survey& part : parts) {
    all.out.insert(all.out.end(), part.out.begin(), part.out.end());
    all.error = std::max(all.error, part.error);
    all.ratio = std::max(all.ratio, part.ratio);
    all.drifts |= part.drifts;
  }
  return all;
}

// Gives the verdict on elements that are out of bounds, with what can be told of the cause from an output alone.
void explain(bool quantized, const Comparison& values, const std::vector<int64_t>& out,
             FunctionRef<double(int64_t)> bound, Judgement& judgement) {
  const auto all = [&](const auto& test) { return std::all_of(out.begin(), out.end(), test); };
  judgement.verdict = Verdict::Wrong;
  if (quantized && is_integer(values.type()) &&
      all([&](int64_t i) { return std::fabs(values.got(i) - values.right(i)) <= 1; })) {
    judgement.verdict = Verdict::Imprecise;
    judgement.reason = "a rewrite of quantised nodes, within one step";
  }
  // Kernels that work in float32 are in the noise already, so this is a constant that a rewrite has cut short.
  const double coarser = unit_roundoff(DType::Float32) / unit_roundoff(DType::Float64);
  if (values.type() == DType::Float64 && all([&](int64_t i) { return values.error(i) <= coarser * bound(i); })) {
    judgement.reason = "this float64 result is only as accurate as float32";
  }
}

}  // namespace

Referee::Referee(const Case& given, OracleOptions options) : oracle_(given, std::move(options)) {
  smooth_.spreads.resize(oracle_.outputs().size());
  jumps_ = smooth_;
}

const Slicer& Referee::slicer() const { return slicer_ ? *slicer_ : slicer_.emplace(oracle_.given().model); }

void Referee::add_run(Runs& runs, const std::optional<std::vector<Value>>& outputs, double weight) const {
  for (size_t k = 0; k < runs.spreads.size(); ++k) {
    Spread& spread = runs.spreads[k];
    size_t offset = 0;
    const auto add = [&](const Tensor& moved, const Tensor& clean) {
      const Comparison values(moved, clean);
      spread.squares.resize(std::max<size_t>(spread.squares.size(), offset + values.size()));
      double* squares = spread.squares.data() + offset;
      parallel_for(values.size(), grain_for(1), [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const double error = weight * values.error(i);
          squares[i] += error * error;
        }
      });
      offset += values.size();
      return Judgement{};
    };
    spread.wild |= !outputs || judge_tensors((*outputs)[k], oracle_.outputs()[k], add).verdict != Verdict::Ok;
  }
  ++runs.count;
}

void Referee::run_until(Oracle::Pass pass, Runs& runs, int count) {
  while (runs.count < count) add_run(runs, oracle_.noisy_run(pass, runs.count), 1);
}

Outcome Referee::judge_beside(const std::vector<Value>& got, const std::vector<Value>& cleared) {
  Runs honest{.spreads = std::vector<Spread>(cleared.size())};
  add_run(honest, cleared, 1 / kLargestHonestError);
  std::swap(smooth_, honest);
  Outcome outcome = judge_with(got, {}, false);
  std::swap(smooth_, honest);
  return outcome;
}

void Referee::estimate_noise(int runs) { run_until(Oracle::Pass::Smooth, smooth_, runs); }

Judgement Referee::judge_output(size_t output, const Value& got, bool jumps, OutputResult& result) const {
  const Value& right = oracle_.outputs()[output];
  // Shapes that noise changes are a matter of edges, so they count only with the jumps.
  if (jumps && (smooth_.spreads[output].wild || jumps_.spreads[output].wild)) return {};
  const bool loose = jumps && after_edge_[output];
  size_t offset = 0;
  Judgement judgement = judge_tensors(got, right, [&](const Tensor& given, const Tensor& exact) {
    const Comparison values(given, exact);
    const auto bounds_from = [&](const Runs& runs, int count) {
      const std::span<const double> all = runs.spreads[output].squares;
      return NoiseBounds(all.size() >= offset + values.size() ? all.subspan(offset, values.size()) : all.first(0),
                         count, values);
    };
    const NoiseBounds smooth = bounds_from(smooth_, smooth_.count);
    const NoiseBounds jumping = bounds_from(jumps_, kEdgeRuns);  // Runs not yet made count as adding nothing.
    offset += values.size();
    const auto bound = [&](int64_t i) {
      return jumps ? std::max(smooth.at(i, true), jumping.at(i, false)) : smooth.at(i, true);
    };
    // After a jump, further steps may decide in more ways than a few runs show.
    if (loose && !is_float(values.type())) return Judgement{};

    // Before the first noisy run only an ok is final.
    const auto [out, error, ratio, drifts] = survey(values, bound, smooth.least(), smooth_.count == 0);
    result.error = std::max(result.error, error);
    result.drifts |= drifts;
    if (is_float(values.type())) {
      const double own = kLastRounding * unit_roundoff(values.type()) * largest_magnitude(exact);
      result.tolerance = std::max({result.tolerance, smooth.largest() + own, jumps ? jumping.largest() : 0});
    }
    if (out.empty()) return Judgement{.shape = exact.shape(), .ratio = ratio};
    Judgement evidence = values.evidence(out, bound);
    explain(!quantizers_behind(slicer(), result.name).empty(), values, out, bound, evidence);
    return evidence;
  });
  judgement.tensor = result.name;
  return judgement;
}

Outcome Referee::judge_with(const std::vector<Value>& got, const std::vector<bool>& skipped, bool jumps) const {
  Outcome outcome;
  const std::vector<ValueInfo>& outputs = oracle_.given().model.graph.outputs;
  for (size_t k = 0; k < outputs.size(); ++k) {
    OutputResult result{.name = outputs[k].name, .type = describe(got[k])};
    result.judged = oracle_.computed(result.name) && !(k < skipped.size() && skipped[k]);
    if (result.judged) keep_graver(outcome.gravest, judge_output(k, got[k], jumps, result));
    outcome.outputs.push_back(std::move(result));
  }
  return outcome;
}

// Returns whether any step is at its edge.
bool Referee::prepare_jumps(int runs) {
  if (!oracle_.has_steps() && oracle_.edges().empty()) return false;
  if (edge_runs_ < runs) {
    for (; edge_runs_ < runs; ++edge_runs_) oracle_.noisy_run(Oracle::Pass::Edges, edge_runs_);
    jumps_ = {.spreads = std::vector<Spread>(oracle_.outputs().size())};
    after_edge_.clear();
    const Slicer& slicer = this->slicer();
    NodeSet sources;
    for (const auto& [index, step] : oracle_.edges()) sources.push_back(index);
    const std::vector<bool> reached = slicer.downstream_of(sources);
    for (const ValueInfo& output : slicer.model().graph.outputs) {
      const auto producer = slicer.producer(output.name);
      const auto edge = producer ? oracle_.edges().find(*producer) : oracle_.edges().end();
      const bool holds_edge = edge != oracle_.edges().end() && edge->second != describe(slicer.node(*producer));
      after_edge_.push_back(producer && (reached[*producer] || holds_edge));
    }
  }
  if (!oracle_.edges().empty()) run_until(Oracle::Pass::Jumps, jumps_, edge_runs_);
  return !oracle_.edges().empty();
}

Outcome Referee::judge(const std::vector<Value>& got, const std::vector<bool>& skipped) {
  Outcome outcome;
  for (const int runs : {0, 1, 4, 16}) {
    if (runs < smooth_.count) continue;
    estimate_noise(runs);
    outcome = judge_with(got, skipped, false);
    if (outcome.gravest.verdict == Verdict::Ok) break;
    // More runs cannot widen a bound by much once there are many samples of the noise.
    const auto settled = [runs](const Judgement& gravest) {
      const bool may_yet_be_nan = gravest.bits && gravest.worst->error == kInfinity;
      return gravest.ratio > 100 && !may_yet_be_nan && (runs >= 4 || (runs == 1 && gravest.out >= 32));
    };
    // More runs only add edges and spread, so what passes with one would pass with all.
    const bool ripe = runs >= 4 || settled(outcome.gravest);
    for (const int edge_runs : {1, kEdgeRuns}) {
      if (!ripe || outcome.needed_jumps || !prepare_jumps(edge_runs)) continue;
      outcome = judge_with(got, skipped, true);
      outcome.needed_jumps = outcome.gravest.verdict == Verdict::Ok;
    }
    if (outcome.needed_jumps || settled(outcome.gravest)) break;
  }
  return outcome;
}

}  // namespace lockstep
