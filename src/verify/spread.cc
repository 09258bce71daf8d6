#include "verify/spread.h"

#include <bit>

#include "core/threads.h"
#include "verify/spread_limits.h"

namespace lockstep {
namespace {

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

}  // namespace

void Moments::add(double error, double right) {
  const double product = std::isfinite(right) ? error * right : 0;
  *this = {count + 1, sum + error, squares + error * error, gain + product, gain_squares + product * product};
}

Spread::Limits::Limits(const Spread& spread, const Comparison& values)
    : spread_(spread), values_(values), unit_(unit_roundoff(values.type())), tiny_(smallest_normal(values.type())) {
  const auto [median, most] = median_and_largest(spread.squares_);
  const auto [own_median, own_most] = median_and_largest(spread.own_squares_);
  typical_ = std::sqrt(median / runs() + own_median);
  largest_ = std::sqrt(most / runs() + own_most);
  std::vector<double> jumps;
  for (size_t i = 0; i < spread.moves_.size(); ++i) {
    if (spread.moves_[i] > 0) jumps.push_back(own_jump(static_cast<int64_t>(i)));
    moved_once_ += spread.moves_[i] == 1 ? 1 : 0;
  }
  std::tie(typical_jump_, largest_jump_) = median_and_largest(jumps);
}

void Spread::set(int64_t i, Flag flag) {
  flags_.resize(right_.size());
  flags_[i] |= flag;
}

bool Spread::changes_length(const Tensor& run) {
  if (run.shape() != right_.shape()) other_lengths_.push_back(run);
  return run.shape() != right_.shape();
}

void Spread::add_smooth(const Tensor& run, double weight) {
  if (changes_length(run)) return;
  ++smooth_runs_;
  if (!is_float(right_.declared()) || identical(run, right_)) return;
  const Comparison values(run, right_);
  squares_.resize(values.size());
  flags_.resize(values.size());
  parallel_for(values.size(), grain_for(1), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const double error = weight * deviation(values, i);
      if (error * error < kInfinity) squares_[i] += error * error;
      if (error == kInfinity) flags_[i] |= kNotFinite;
    }
  });
}

void Spread::add_own_rounding(const Tensor& result, const Tensor& precise) {
  if (!is_float(right_.declared()) || result.shape() != right_.shape() || precise.shape() != right_.shape()) return;
  const Comparison values(result, precise.declared_as(right_.declared()));
  // Where less than half the digits agree, the two runs went different ways, and that measures nothing.
  const double most = std::sqrt(2 * unit_roundoff(right_.declared())) * largest_magnitude(precise);
  own_squares_.resize(values.size());
  for (int64_t i = 0; i < values.size(); ++i)
    own_squares_[i] = values.error(i) <= most ? std::pow(values.error(i), 2) : 0;
}

void Spread::add_jumps(const Tensor& run, bool typical, bool few_edges) {
  few_edges_ = few_edges;
  if (changes_length(run)) return;
  ++jump_runs_;
  const Comparison values(run, right_);
  const Limits limits(*this, values);
  lowest_.resize(values.size());
  highest_.resize(values.size());
  moves_.resize(values.size());
  Moments moments;
  for (int64_t i = 0; i < values.size(); ++i) {
    const double away = deviation(values, i);
    if (away == 0) continue;
    if (std::isinf(away)) {
      set(i, kNotFinite);
      continue;
    }
    const double noise = limits.smooth(i);
    const auto is_new = [&](double known) { return std::fabs(away - known) > noise; };
    if (moves_[i] > 0 && is_new(0) && is_new(lowest_[i]) && is_new(highest_[i])) set(i, kManyValues);
    lowest_[i] = std::min(lowest_[i], away);
    highest_[i] = std::max(highest_[i], away);
    if (!is_new(0)) continue;
    moves_[i] = std::min(moves_[i] + 1, 2);
    moments.add(away, values.right(i));
  }
  // A tie that only the enlarged noise reaches may still fall the other way once.
  if (!typical && most_.count > 0) return;
  if (!typical) moments.count = std::min(moments.count, 1.0);
  most_ = {std::max(most_.count, moments.count), std::max(most_.sum, std::fabs(moments.sum)),
           std::max(most_.squares, moments.squares), std::max(most_.gain, std::fabs(moments.gain)),
           std::max(most_.gain_squares, moments.gain_squares)};
}

void Spread::add_reach(const Tensor& run) {
  if (run.shape() != right_.shape()) return;
  const Comparison values(run, right_);
  const Limits limits(*this, values);
  for (int64_t i = 0; i < values.size(); ++i) {
    if (!(values.error(i) <= limits.smooth(i))) set(i, kInReach);
  }
  knows_reach_ = true;
}

void Spread::add_open(const Tensor& run, const Oracle::Why& why) {
  if (!likeliest_open_) std::tie(likeliest_open_, open_) = std::pair(run, why);
  if (run.shape() != right_.shape()) return give_up(why);
  const Comparison values(run, right_);
  for (int64_t i = 0; i < values.size(); ++i) {
    if (values.error(i) != 0) set(i, kOpen);
  }
}

void Spread::add_reading(const Tensor& run) {
  if (run.shape() == right_.shape()) readings_.push_back(run);
}

bool Spread::needs_runs(const Tensor& got) const {
  constexpr int64_t kSamples = 64;
  const bool is_bare = smooth_runs_ + jump_runs_ == 0 && own_squares_.empty() && flags_.empty() && readings_.empty() &&
                       other_lengths_.empty() && !likeliest_open_ && !lost_;
  if (!is_bare || !is_float(right_.declared()) || mismatch_in_form(got, right_)) return false;
  return std::ranges::any_of(evenly_spaced(got.size(), kSamples), [&](int64_t i) {
    const Comparison element(got.view(i, {}), right_.view(i, {}));
    return element.error(0) > Limits(*this, element).smooth(0);
  });
}

std::vector<Allowance> Spread::allowances(const std::vector<int64_t>& elements) const {
  const Comparison exact(right_, right_);
  const Limits limits(*this, exact);
  std::vector<Allowance> found;
  for (const int64_t i : elements) {
    found.push_back({std::max(limits.smooth(i), limits.jump(i, !knows_reach_ || has(i, kInReach))),
                     lost_ || has(i, kOpen) || has(i, kNotFinite)});
  }
  return found;
}

std::vector<double> Spread::scores(const Tensor& got) const {
  std::vector<double> found;
  if (!is_float(right_.declared()) || got.shape() != right_.shape()) return found;
  const Comparison values(got, right_);
  const Limits limits(*this, values);
  constexpr int64_t kSamples = 1 << 15;  // Enough to hold hundreds of errors that one element in fifty has.
  for (const int64_t i : evenly_spaced(values.size(), kSamples)) {
    if (values.error(i) < kInfinity && limits.scale(i) > 0) found.push_back(values.error(i) / limits.scale(i));
  }
  return found;
}

}  // namespace lockstep
