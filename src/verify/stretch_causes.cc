// The named causes, for several nodes of which only the outputs are known. Most rerun the oracle with the cause's
// noise.
#include <fmt/ranges.h>

#include "verify/cause_tests.h"
#include "verify/decimals.h"
#include "verify/narrowing.h"

namespace lockstep::in_stretch {
namespace {

using Outputs = std::vector<Value>;
using Pairs = FunctionRef<void(const Comparison&)>;

const Outputs& rights(const SuspectStretch& s) { return s.referee.oracle().outputs(); }

// Visits each tensor of `value` beside that of `right`, if the two are alike in form.
void for_each_pair(const Value& value, const Value& right, Pairs visit) {
  judge_tensors(value, right, [&](const Tensor& a, const Tensor& b) {
    visit(Comparison(a, b));
    return Judgement{};
  });
}

// Whether most elements are off by one factor that lies further from 1 than `least`. No rounding does that.
bool is_scaled(const Value& got, const Value& right, double least) {
  constexpr int64_t kSamples = 1024;
  constexpr size_t kTooFewToTell = 8;  // The middle half of fewer may agree by chance.
  std::vector<double> gains;
  for_each_pair(got, right, [&](const Comparison& values) {
    for (const int64_t i : evenly_spaced(is_float(values.type()) ? values.size() : 0, kSamples)) {
      const double gain = values.got(i) / values.right(i) - 1;
      if (std::isfinite(gain)) gains.push_back(gain);
    }
  });
  if (gains.size() < kTooFewToTell) return false;
  std::sort(gains.begin(), gains.end());
  const double lower = gains[gains.size() / 4];
  const double upper = gains[gains.size() * 3 / 4];
  return (lower > least && upper < 3 * lower) || (upper < -least && lower > 3 * upper);
}

// Whether each element keeps so many bits of its own size, or of a typical one's. No outlier then excuses the rest.
bool each_keeps(const Value& got, const Value& right, double bits) {
  bool keeps = true;
  judge_tensors(got, right, [&](const Tensor& a, const Tensor& b) {
    const Comparison values(a, b);
    const double typical = is_float(values.type()) ? 4 * typical_magnitude(b) : kInfinity;
    for (int64_t i = 0; keeps && i < values.size(); ++i) {
      const double error = values.error(i);  // One that is not finite has been judged as an overflow.
      keeps = !std::isfinite(error) || error <= std::exp2(-bits) * (std::fabs(values.right(i)) + typical);
    }
    return Judgement{};
  });
  return keeps;
}

struct Hypothesis {
  std::string reason;
  Assumptions assumptions;
  std::vector<Outputs> readings;
  double most_gain = kInfinity;  // How far it can scale a whole tensor.
  // Without a sign of it in the outputs, the errors must be spread as its own are, and leave the result some bits.
  bool shown = false;
};

Explanations rejudge(const SuspectStretch& s, const Hypothesis& hypothesis) {
  std::vector<bool> skipped;
  for (size_t k = 0; k < s.got.size(); ++k)
    skipped.push_back(!s.is_wrong(k) || is_scaled(s.got[k], rights(s)[k], hypothesis.most_gain));
  if (std::find(skipped.begin(), skipped.end(), false) == skipped.end()) return {};
  OracleOptions options = s.referee.oracle().options();
  options.assumptions = hypothesis.assumptions;
  options.watch = nullptr;
  Referee referee(s.referee.oracle().given(), std::move(options));
  for (const Outputs& reading : hypothesis.readings) referee.add_reading(reading);
  referee.estimate_noise(1);
  Outcome outcome = referee.judge(s.got, skipped);
  Explanations found;
  for (size_t k = 0; k < s.got.size(); ++k) {
    if (skipped[k] || outcome.judgements[k].verdict == Verdict::Wrong) continue;
    bool fits = outcome.outputs[k].resolution <= std::exp2(-kFewestBits) &&
                (outcome.needed_jumps || referee.errs_throughout(k, s.got[k]));
    for_each_pair(s.got[k], rights(s)[k],
                  [&](const Comparison& values) { fits &= !is_float(values.type()) || keeps_bits(values); });
    if (!hypothesis.shown && !fits) continue;
    // Steps and outliers can blow a small loss up to any size, and then there is no telling it from a fault. Only
    // integer arithmetic has to be taken as it comes, since it starts at the steps.
    constexpr double kBitsAfterJumps = 5;
    // A label keeps no bits, and the noise of narrow sums is wide enough to move almost any.
    const double bits = s.outcome.judgements[k].bits.value_or(hypothesis.assumptions.narrow_sums ? 0 : kInfinity);
    const bool blown_up =
        outcome.needed_jumps ? bits < kBitsAfterJumps : !each_keeps(s.got[k], rights(s)[k], kFewestBits);
    if (!hypothesis.shown && !hypothesis.assumptions.requantises && blown_up)
      outcome.set(k, Judgement::of_all(&Account::unjudged, outcome.outputs[k].account.total()));
    found.push_back({k, hypothesis.reason, outcome});
  }
  return found;
}

// Whether the float32 outputs all fit the type. Nothing if the right ones do too, as labels and whole numbers do.
std::optional<bool> outputs_fit(const SuspectStretch& s, DType type) {
  bool fit = true;
  bool telling = false;
  for (size_t k = 0; k < s.got.size(); ++k) {
    for_each_pair(s.got[k], rights(s)[k], [&](const Comparison& values) {
      for (int64_t i = 0; fit && values.type() == DType::Float32 && i < values.size(); ++i) {
        const double got = values.got(i);
        const double right = static_cast<float>(values.right(i));
        fit = std::isnan(got) || round_to(type, got) == got;
        // Zeros and infinities fit every type, and so are no sign of any.
        telling |= got != 0 && std::isfinite(got) && std::isfinite(right) && round_to(type, right) != right;
      }
    });
  }
  return fit && !telling ? std::nullopt : std::optional(fit);
}

// Whether the errors go with those of a witness, element by element. A device that rounds the same weights, but other
// tensors, shares about half of its error with it.
bool follows(const SuspectStretch& s, const Outputs& witness) {
  // Each element gives 2ab/(a² + b²): 1 where the errors are equal, about 0.5 where they share half, and 0 ± 0.6 where
  // they share nothing.
  constexpr double kLeastAgreement = 0.25;
  constexpr double kThreeSigmas = 1.8;
  constexpr double kAsGoodAsEqual = 0.95;  // What a few elements must show.
  double agreement = 0;
  double count = 0;
  for (size_t k = 0; k < s.got.size(); ++k) {
    if (!s.is_wrong(k) || !s.got[k].is_tensor() || mismatch_in_form(s.got[k], witness[k])) continue;
    if (mismatch_in_form(s.got[k], rights(s)[k])) {
      // A step has changed the length in both, so there are no errors to compare. The two must be one result.
      constexpr double kOneResult = 0x1p-16;  // Two runs in float32 are closer, and a narrow type is coarser.
      const Comparison values(s.got[k].tensor(), witness[k].tensor());
      for (int64_t i = 0; values.type() == DType::Float32 && i < values.size(); ++i) {
        if (!std::isfinite(values.right(i)) || values.right(i) == 0) continue;  // Those are the same in any type.
        agreement += values.error(i) <= kOneResult * std::fabs(values.right(i)) ? 1 : 0;
        ++count;
      }
      continue;
    }
    const Comparison device(s.got[k].tensor(), rights(s)[k].tensor());
    const Comparison narrowed(witness[k].tensor(), rights(s)[k].tensor());
    // A step that has jumped in both says nothing of the type.
    const double jump = is_float(device.type()) ? typical_magnitude(rights(s)[k].tensor()) / 4 : kInfinity;
    for (int64_t i = 0; i < device.size(); ++i) {
      const double rounding = 4 * unit_roundoff(device.type()) * std::fabs(device.right(i));
      if (!(device.error(i) > rounding) && !(narrowed.error(i) > rounding)) continue;
      const double a = device.got(i) - device.right(i);
      const double b = narrowed.got(i) - device.right(i);
      const double term = distance(device.got(i), narrowed.got(i), kInfinity) == 0 ? 1 : 2 * a * b / (a * a + b * b);
      agreement +=
          std::isfinite(term) && !(std::isfinite(a) && std::fabs(a) > jump + std::fabs(device.right(i)) / 8) ? term : 0;
      ++count;
    }
  }
  return count > 0 && agreement / count >= std::clamp(kThreeSigmas / std::sqrt(count), kLeastAgreement, kAsGoodAsEqual);
}

// The noise of a narrow type would also cover small faults, so something must show that the device has that type.
Explanations narrow_device(const SuspectStretch& s, DType type, bool sums) {
  const std::optional<bool> fit = outputs_fit(s, type);
  if (sums && fit != true) return {};
  // Each rounded scalar, and each sum that truncates, scales a tensor by u at most.
  Hypothesis hypothesis{.reason = fmt::format("{}{} in a float32 model", type, sums ? " accumulation" : ""),
                        .assumptions = {.narrow = type, .narrow_sums = sums, .approximates = true},
                        .most_gain = 8 * unit_roundoff(type)};
  // Labels can show no type. A quantiser's steps would, by following a witness.
  bool possible = fit.value_or(type == DType::Float16 && !s.referee.oracle().has_quantizers());
  hypothesis.shown = fit == true && !sums;
  bool scaled = false;
  for (const Narrowed what : {Narrowed::Weights, Narrowed::Everything}) {
    auto witness = run_narrowed(s.referee.oracle().given(), type, what);
    if (!witness) continue;
    // One rounded scalar scales a tensor, and a fault that scales it about as much is not that.
    for (size_t k = 0; k < s.got.size(); ++k)
      scaled |= s.is_wrong(k) && is_scaled(s.got[k], (*witness)[k], 8 * unit_roundoff(DType::Float32));
    if (!sums && !scaled && follows(s, *witness)) {
      possible = hypothesis.shown = true;
      hypothesis.most_gain = kInfinity;
    }
    hypothesis.readings.push_back(std::move(*witness));
  }
  return possible ? rejudge(s, hypothesis) : Explanations();
}

Explanations narrow_devices(const SuspectStretch& s, bool sums) {
  if (!s.referee.oracle().computes_in(DType::Float32)) return {};
  // What fits bfloat16 mostly fits float16 too.
  const bool coarse = outputs_fit(s, DType::BFloat16) == true;
  Explanations found = narrow_device(s, coarse ? DType::BFloat16 : DType::Float16, sums);
  return found.empty() && !coarse ? narrow_device(s, DType::BFloat16, sums) : found;
}

// The most that the square of a row's mean exceeds its variance by, times the roundoff and the root of the row's
// length.
double loss_of_one_pass(const Tensor& input) {
  const Tensor x = input.as<double>();
  const int64_t length = x.rank() > 0 ? x.shape().back() : 1;
  double worst = 0;
  for (int64_t first = 0; first < x.size(); first += length) {
    const auto moments = Witness({.precision = DType::Float64}).moments(x.span<double>().subspan(first, length));
    if (moments.variance > 0) worst = std::max(worst, moments.mean * moments.mean / moments.variance);
  }
  return std::sqrt(length) * unit_roundoff(x.declared()) * worst;
}

}  // namespace

Explanations flushed_subnormals(const SuspectStretch& s) {
  Outputs flushed = rights(s);
  bool any = false;
  for (size_t k = 0; k < flushed.size(); ++k) {
    if (!s.is_wrong(k) || !s.outcome.judgements[k].bits || !flushed[k].is_tensor()) continue;
    const double tiny = smallest_normal(flushed[k].tensor().declared());
    if (!(s.outcome.judgements[k].worst->error < tiny)) continue;
    Tensor values = flushed[k].tensor().as<double>().clone();
    for (double& x : values.span<double>()) x = std::fabs(x) < tiny ? 0 : x;
    flushed[k] = values;
    any = true;
  }
  return any ? rejudge(s, {.reason = "flushed subnormals", .readings = {flushed}, .shown = true}) : Explanations();
}

// A rewrite may swap a norm for a fused one that takes the variance in one pass. That costs u·(mean/σ)², which must be
// large enough to explain the error.
Explanations one_pass_variance(const SuspectStretch& s) {
  const auto keeps_enough = [&](size_t k) {
    return s.is_wrong(k) && s.outcome.judgements[k].bits >= kOnePassBits &&
           each_keeps(s.got[k], rights(s)[k], kOnePassBits - 2);
  };
  std::optional<double> loss;
  const auto watch = [&](Visit& visit) {
    const std::string& op = visit.node().op_type;
    if (op == "LayerNormalization" || op == "ReduceMean")
      loss = std::max(*loss, loss_of_one_pass(visit.call().input(0)));
  };
  Explanations found;
  for (size_t k = 0; k < s.got.size(); ++k) {
    if (!keeps_enough(k)) continue;
    if (!loss) {
      loss = 0;
      const Oracle oracle(s.referee.oracle().given(), {.watch = watch});
    }
    constexpr double kMargin = 8;  // As for a witness.
    if (std::exp2(-*s.outcome.judgements[k].bits) <= kMargin * *loss) found.push_back({k, "a one-pass variance"});
  }
  return found;
}

Explanations approximation(const SuspectStretch& s) {
  const std::set<std::string>& reasons = s.referee.oracle().approximations();
  if (reasons.empty()) return {};
  // A hundred functions in a row, each 2^-17 off to one side.
  constexpr double kMostGain = 0x1p-11;
  return rejudge(s, {.reason = fmt::format("{}", fmt::join(reasons, ", or ")),
                     .assumptions = {.approximates = true},
                     .most_gain = kMostGain});
}

Explanations decimal_attributes(const SuspectStretch& s) {
  if (!s.referee.oracle().computes_in(DType::Float64)) return {};
  std::vector<Outputs> readings = with_decimal_attributes(s.referee.oracle());
  if (readings.empty()) return {};
  return rejudge(s, {.reason = "a float32 attribute that is read as the decimal number it stands for",
                     .readings = std::move(readings),
                     .shown = true});
}

Explanations integer_arithmetic(const SuspectStretch& s) {
  if (!s.referee.oracle().has_quantizers()) return {};
  return rejudge(s, {.reason = "integer arithmetic in place of quantised nodes", .assumptions = {.requantises = true}});
}

Explanations narrow_format(const SuspectStretch& s) { return narrow_devices(s, false); }

Explanations narrow_sums(const SuspectStretch& s) {
  for (const DType type : {DType::Float16, DType::BFloat16}) {
    if (!s.referee.oracle().computes_in(type)) continue;
    return rejudge(s, {.reason = fmt::format("{} accumulation", type),
                       .assumptions = {.narrow_sums = true},
                       .most_gain = 8 * unit_roundoff(type)});
  }
  return narrow_devices(s, true);
}

}  // namespace lockstep::in_stretch
