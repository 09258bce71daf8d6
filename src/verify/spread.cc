#include "verify/spread.h"

#include <bit>

#include "core/threads.h"
#include "verify/lengths.h"

namespace lockstep {
namespace {

// ONNX Runtime's real errors reach 2.5 times the largest spread in their tensor, and optimiser bugs start at 320.
constexpr double kTensorMargin = 10;
// So that one large value cannot hide the rest. Real errors reach 10 times an element's own σ, estimated from 4 runs.
constexpr double kElementMargin = 50;
constexpr double kLastRounding = 4;  // In units of u times the element.
// Of the root mean square of the errors, each over its σ. A 16-bit result is rounded once, as its noise says, and one
// number that all the errors follow stays within 4 σ. A wider one may also carry a library function's few ulp.
constexpr double kCoarseMeanMargin = 5;
constexpr double kFineMeanMargin = 12;

// The largest jump of all elements and runs is an extreme already. One element's, in a few runs, may be a tenth of it.
constexpr double kLargestJumpMargin = 3;
constexpr double kOwnJumpMargin = 12;
// Against the most that any run shows. On the int8 MiniLM, honest runs come as far as the noisy ones in root mean
// square, and no further. A signed sum may cancel in every run of a few, so it needs more.
constexpr double kRootMeanSquareMargin = 2.5;
constexpr double kSignedSumMargin = 4;
constexpr double kCountMargin = 1.5;
constexpr double kSigmas = 3;      // For counts and sums of independent errors.
constexpr int kRunsToCountOn = 4;  // Of the first four, every element at an edge jumps in two or more.

constexpr double kUseless = 0.5;    // A resolution past this cannot tell a result from half of it.
constexpr double kClose = 0x1p-6;   // Of the typical element: four roundings to bfloat16.
constexpr int64_t kSamples = 2048;  // They give a root mean square to 2%.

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

// Signed, and infinite where only one of the two is finite. Text is 1 apart.
double deviation(const Comparison& values, int64_t i) {
  const double error = values.error(i);
  if (error == 0) return 0;
  const double difference = values.got(i) - values.right(i);
  if (is_float(values.type())) return std::isfinite(difference) ? difference : kInfinity;
  return std::fabs(difference) >= 1 ? difference : 1;
}

void add_to(Moments& moments, double error, double right) {
  const double product = std::isfinite(right) ? error * right : 0;
  moments = {moments.count + 1, moments.sum + error, moments.squares + error * error, moments.gain + product,
             moments.gain_squares + product * product};
}

double median_of(std::vector<double> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

}  // namespace

// The bounds that the runs so far give.
class Spread::Limits {
 public:
  Limits(const Spread& spread, const Comparison& values)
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

  double rounding(double right) const {
    return unit_ > 0 && std::isfinite(right) ? kLastRounding * unit_ * (std::fabs(right) + tiny_) : 0;
  }
  double sigma(int64_t i) const {
    const double squares = spread_.squares_.empty() ? 0 : spread_.squares_[i] / runs();
    return std::max(typical_, std::sqrt(squares + (spread_.own_squares_.empty() ? 0 : spread_.own_squares_[i])));
  }
  double largest() const { return kTensorMargin * largest_; }
  double least() const { return std::min(largest(), kElementMargin * typical_); }
  double smooth(int64_t i) const { return std::min(largest(), kElementMargin * sigma(i)) + rounding(values_.right(i)); }
  // The unit of an element's error in the test of the whole tensor.
  double scale(int64_t i) const { return sigma(i) + rounding(values_.right(i)) / kLastRounding; }
  double mean_margin() const { return size_of(values_.type()) <= 2 ? kCoarseMeanMargin : kFineMeanMargin; }

  double largest_jump() const { return kLargestJumpMargin * largest_jump_; }
  // For an element that the runs have moved or, with `as_if_moved`, that another might.
  double jump(int64_t i, bool as_if_moved = false) const {
    if (spread_.moves_.empty()) return 0;
    const double typical = as_if_moved || spread_.moves_[i] > 0 ? typical_jump_ : 0;
    return std::min(largest_jump(), kOwnJumpMargin * std::max(own_jump(i), typical));
  }
  // A label must be one that a run gave. If they gave three or more, the tie is wide, and they have not shown all.
  bool allows_label(int64_t i, double deviation) const {
    if (spread_.moves_.empty()) return false;
    const double low = spread_.lowest_[i];
    const double high = spread_.highest_[i];
    if (!spread_.has(i, kManyValues)) return deviation == low || deviation == high;
    return deviation >= low - (high - low) && deviation <= high + (high - low);
  }

  // After a cascade of steps each run moves elements that no other does. Another run will move about as many (Good and
  // Turing's estimate of the unseen).
  double most_newcomers() const {
    if (spread_.jump_runs_ < kRunsToCountOn) return 0;
    const double expected = static_cast<double>(moved_once_) / spread_.jump_runs_;
    return std::floor(kSigmas * (expected + (spread_.ordinal_ ? std::sqrt(expected) : 0)));
  }
  double most_moved() const { return kCountMargin * spread_.most_.count + kSigmas * std::sqrt(spread_.most_.count); }
  double most_norm() const {
    const Moments& most = spread_.most_;
    return (kRootMeanSquareMargin + 1 / std::sqrt(std::max(1.0, most.count))) * std::sqrt(most.squares);
  }
  double most_sum() const { return kSignedSumMargin * spread_.most_.sum + kSigmas * std::sqrt(spread_.most_.squares); }
  double most_gain() const {
    return kSignedSumMargin * spread_.most_.gain + kSigmas * std::sqrt(spread_.most_.gain_squares);
  }

 private:
  double runs() const { return std::max(spread_.smooth_runs_, 1); }
  double own_jump(int64_t i) const { return std::max(-spread_.lowest_[i], spread_.highest_[i]); }

  const Spread& spread_;
  const Comparison& values_;
  double unit_, tiny_;
  double typical_ = 0, largest_ = 0, typical_jump_ = 0, largest_jump_ = 0;
  int64_t moved_once_ = 0;
};

// One value, element by element and then as a whole.
class Spread::Hearing {
 public:
  Hearing(const Spread& spread, const Tensor& got)
      : spread_(spread), got_(got), values_(got, spread.right_), limits_(spread, values_) {}

  Appraisal run() && {
    sort_out(survey());
    test_jumps_together();
    if (wrong_.empty() && jumped_.empty()) test_noise_together();
    for (const auto* list : {&wrong_, &jumped_}) {
      for (const int64_t i : *list) note_error(i);
    }
    result_.jumped |= !jumped_.empty();
    if (floats()) {
      result_.tolerance = std::max(limits_.largest() + limits_.rounding(largest_magnitude(spread_.right_)),
                                   result_.jumped ? limits_.largest_jump() : 0);
    }
    result_.resolution = resolution();
    result_.judgement = judgement();
    return std::move(result_);
  }

 private:
  bool floats() const { return is_float(values_.type()); }
  static bool drifts(double error, double right) { return !(error <= 1e-5 * (1 + std::fabs(right))); }

  void note_error(int64_t i) {
    if (values_.error(i) < kInfinity) result_.error = std::max(result_.error, values_.error(i));
    result_.drifts |= drifts(values_.error(i), values_.right(i));
  }

  // Returns the elements that are further off than smooth noise goes.
  std::vector<int64_t> survey() {
    constexpr int64_t kBlock = 4096;
    struct Part {
      std::vector<int64_t> out;
      double error = 0, ratio = 0;
      bool drifts = false, past_rounding = false;
    };
    std::vector<Part> parts(ceil_div(values_.size(), kBlock));
    const double least = limits_.least();
    parallel_for(std::ssize(parts), 1, [&](int64_t first, int64_t last) {
      for (int64_t block = first; block < last; ++block) {
        Part part;
        for (int64_t i = block * kBlock, end = std::min(values_.size(), i + kBlock); i < end; ++i) {
          const double error = values_.error(i);
          if (error == 0) continue;
          const double rounding = limits_.rounding(values_.right(i));
          part.past_rounding |= error > rounding;
          // Most errors are too small to change anything, which is quicker to see than their bounds are to compute.
          if (error > part.ratio * (least + rounding)) {
            const double bound = limits_.smooth(i);
            if (!(error <= bound)) {
              part.out.push_back(i);
              continue;
            }
            part.ratio = std::max(part.ratio, error / bound);
          }
          part.error = std::max(part.error, error);
          part.drifts |= drifts(error, values_.right(i));
        }
        parts[block] = std::move(part);
      }
    });
    std::vector<int64_t> out;
    for (const Part& part : parts) {
      out.insert(out.end(), part.out.begin(), part.out.end());
      result_.error = std::max(result_.error, part.error);
      result_.drifts |= part.drifts;
      ratio_ = std::max(ratio_, part.ratio);
      past_rounding_ |= part.past_rounding;
    }
    return out;
  }

  // The noise is known only around the exact value, so another gets the tensor's largest, or as much of its own size.
  bool is_near(const Comparison& reading, int64_t i) const {
    if (!floats()) return reading.error(i) == 0;
    const double relative = std::isfinite(values_.right(i)) ? 0 : std::sqrt(unit_roundoff(values_.type()));
    const double size = std::isfinite(reading.right(i)) ? std::fabs(reading.right(i)) : 0;
    return reading.error(i) <= limits_.smooth(i) + limits_.rounding(size) + relative * (1 + size);
  }

  void sort_out(const std::vector<int64_t>& out) {
    if (out.empty()) return;
    std::vector<Comparison> readings;
    for (const Tensor& reading : spread_.readings_) readings.emplace_back(got_, reading);
    std::optional<Comparison> likeliest;
    if (spread_.likeliest_open_) likeliest.emplace(got_, spread_.likeliest_open_);
    std::vector<int64_t> newcomers;
    bool unforeseen = false;
    for (const int64_t i : out) {
      const double away = deviation(values_, i);
      if (std::any_of(readings.begin(), readings.end(), [&](const Comparison& other) { return is_near(other, i); })) {
        note_error(i);
      } else if (spread_.has(i, kOpen)) {
        ++open_;
        unforeseen |= !likeliest || !is_near(*likeliest, i);
      } else if (std::isinf(away) && spread_.has(i, kNotFinite)) {
        result_.jumped = true;
        at_edge_unjudged_ += std::isfinite(values_.got(i)) ? 1 : 0;  // No finite value is known to hold it against.
      } else if (spread_.ordinal_ ? std::fabs(away) <= limits_.jump(i) : limits_.allows_label(i, away)) {
        jumped_.push_back(i);
      } else if ((!spread_.knows_reach_ || spread_.has(i, kInReach)) &&
                 (!spread_.ordinal_ || std::fabs(away) <= limits_.jump(i, true))) {
        newcomers.push_back(i);
      } else {
        wrong_.push_back(i);
      }
    }
    std::vector<int64_t>& list = static_cast<double>(newcomers.size()) <= limits_.most_newcomers() ? jumped_ : wrong_;
    list.insert(list.end(), newcomers.begin(), newcomers.end());
    // The runtime took a way that we cannot follow, so any value would have passed wherever that leads.
    for (int64_t i = 0; unforeseen && i < values_.size(); ++i) open_unjudged_ += spread_.has(i, kOpen) ? 1 : 0;
    if (unforeseen) open_ = 0;
  }

  void test_jumps_together() {
    if (jumped_.empty() || !wrong_.empty()) return;
    Moments moments;
    for (const int64_t i : jumped_) add_to(moments, deviation(values_, i), values_.right(i));
    if (moments.count > limits_.most_moved()) {
      whole_ = "steps at their edges move some of these elements, but not so many";
    } else if (spread_.ordinal_ && std::sqrt(moments.squares) > limits_.most_norm()) {
      whole_ = "steps at their edges move single elements so far, but not all of them";
    } else if (spread_.ordinal_ &&
               (std::fabs(moments.sum) > limits_.most_sum() || std::fabs(moments.gain) > limits_.most_gain())) {
      whole_ = "steps at their edges move elements so far, but not all of them one way";
    }
    if (!whole_.empty()) wrong_ = std::exchange(jumped_, {});
  }

  void test_noise_together() {
    if (!past_rounding_ || !floats()) return;
    double squares = 0;
    const std::vector<int64_t> samples = evenly_spaced(values_.size(), kSamples);
    for (const int64_t i : samples) {
      const double error = values_.error(i);
      if (error > 0 && error <= limits_.smooth(i)) squares += std::pow(error / limits_.scale(i), 2);
    }
    if (std::sqrt(squares / static_cast<double>(samples.size())) <= limits_.mean_margin()) return;
    whole_ = "rounding moves single elements so far, but not all of them";
    for (int64_t i = 0; i < values_.size(); ++i) {
      const double error = values_.error(i);
      if (error > bound(i) && error <= limits_.smooth(i)) wrong_.push_back(i);
    }
  }

  double bound(int64_t i) const {
    if (!whole_.empty()) return std::min(limits_.smooth(i), limits_.mean_margin() * limits_.scale(i));
    return std::max(limits_.smooth(i), spread_.ordinal_ ? limits_.jump(i) : 0);
  }

  // That of the widest bounds. If those are useless, a value that needs them gets no verdict, and so any fault past
  // the narrower ones shows.
  double resolution() const {
    const auto [smooth, jumping] =
        spread_.ordinal_ ? resolutions_of_numbers() : std::pair(0.0, share_of_loose_labels());
    if (result_.jumped || jumping <= kUseless) return std::min(1.0, std::max(smooth, jumping));
    return std::min(1.0, smooth);
  }

  double share_of_loose_labels() const {
    double loose = 0;
    for (size_t i = 0; i < spread_.moves_.size(); ++i) {
      const bool any_passes = values_.type() == DType::Bool || values_.type() == DType::String ||
                              spread_.has(static_cast<int64_t>(i), kManyValues);
      loose += spread_.moves_[i] > 0 && any_passes ? 1 : 0;
    }
    return loose == 0 ? 0 : std::min(loose, limits_.most_moved()) / static_cast<double>(values_.size());
  }

  // The smallest factor, less 1, that shows in half of the elements or in the whole: without jumps, and with them.
  std::pair<double, double> resolutions_of_numbers() const {
    std::vector<int64_t> samples = evenly_spaced(values_.size(), kSamples);
    const auto drawn = static_cast<double>(samples.size());
    std::erase_if(samples, [&](int64_t i) { return std::isnan(values_.right(i)); });
    // A NaN stays one, whatever went wrong before it. Where the runtime has dropped it, is_near() has judged the rest.
    if (samples.empty()) return {open_ > 0 ? std::sqrt(unit_roundoff(values_.type())) : drawn > 0 ? 1 : 0, 0};
    double zero = 0;  // A quantiser's zero point is no signal.
    for (size_t k = 0; !floats() && k < samples.size(); ++k) zero += values_.right(samples[k]) / drawn;
    std::vector<double> smooth_shares;
    std::vector<double> jump_shares;
    std::vector<double> sizes;
    double scores = 0;
    double squares = 0;
    for (const int64_t i : samples) {
      const double size = floats() ? std::fabs(values_.right(i)) : std::max(1.0, std::fabs(values_.right(i) - zero));
      if (size == 0 || size == kInfinity) continue;
      sizes.push_back(size);
      smooth_shares.push_back(limits_.smooth(i) / size);
      jump_shares.push_back(limits_.jump(i) / size);
      scores += std::pow(size / limits_.scale(i), 2) / drawn;
      squares += size * size * static_cast<double>(values_.size()) / drawn;
    }
    if (smooth_shares.empty()) {
      // All zeros: any other value is a fault, unless it lies within a bound, and then it is as large as the signal.
      return {past_rounding_ && !result_.jumped && limits_.largest() > 0 ? 1 : 0, result_.jumped ? 1 : 0};
    }
    const double smooth = std::min(median_of(smooth_shares), limits_.mean_margin() / std::sqrt(scores));
    const double jumping = std::min({median_of(jump_shares), limits_.most_norm() / std::sqrt(squares),
                                     floats() ? limits_.most_gain() / squares : kInfinity});
    // However wide the bounds, a value that is this close has no larger fault, and one that is not gets no verdict.
    const bool close = floats() && result_.error <= kClose * median_of(sizes);
    return {close && smooth > kUseless ? kClose : smooth, close && jumping > kUseless ? kClose : jumping};
  }

  Judgement judgement() {
    Account account{.open = open_, .wrong = std::ssize(wrong_), .unjudged = open_unjudged_ + at_edge_unjudged_};
    const bool useless = wrong_.empty() && result_.resolution > kUseless;
    if (useless) account = {.unjudged = values_.size()};
    account.within = values_.size() - account.total();
    if (decide(account) == Verdict::Unchecked) result_.resolution = 1;

    Judgement judgement = values_.evidence(wrong_, [&](int64_t i) { return bound(i); });
    if (wrong_.empty()) {
      judgement.ratio = ratio_;
      if (open_ + open_unjudged_ > 0 && (!useless || open_unjudged_ > 0)) {
        std::tie(judgement.kind, judgement.reason) = std::pair(spread_.open_.kind, spread_.open_.reason);
      } else if (account.unjudged > 0) {
        judgement.kind = useless ? Reason::LowResolution : Reason::Edge;
        judgement.reason = !useless         ? "a value is within rounding of the edge of an operator's domain"
                           : result_.jumped ? "steps at their edges may move it by as much as its own size"
                           : past_rounding_ ? "rounding may move it by as much as its own size"
                                            : "it is NaN throughout, which any fault before it would leave so";
      }
    } else if (!whole_.empty()) {
      std::tie(judgement.kind, judgement.reason) = std::pair(Reason::WholeTensor, whole_);
    } else if (is_as_accurate_as_float32()) {
      judgement.reason = "this float64 result is only as accurate as float32";
    }
    return judgement.settle(account);
  }

  // Kernels that work in float32 are in the noise already, so this is a constant that a rewrite has cut short.
  bool is_as_accurate_as_float32() const {
    const double coarser = unit_roundoff(DType::Float32) / unit_roundoff(DType::Float64);
    return values_.type() == DType::Float64 && std::all_of(wrong_.begin(), wrong_.end(), [&](int64_t i) {
             return values_.error(i) <= coarser * limits_.smooth(i);
           });
  }

  const Spread& spread_;
  const Tensor& got_;
  Comparison values_;
  Limits limits_;
  Appraisal result_;
  std::vector<int64_t> wrong_, jumped_;
  int64_t open_ = 0, open_unjudged_ = 0, at_edge_unjudged_ = 0;
  std::string whole_;  // What is wrong with the elements together.
  double ratio_ = 0;
  bool past_rounding_ = false;
};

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

void Spread::add_jumps(const Tensor& run, bool typical) {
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
    if (!ordinal_ && moves_[i] > 0 && away != lowest_[i] && away != highest_[i]) set(i, kManyValues);
    lowest_[i] = std::min(lowest_[i], away);
    highest_[i] = std::max(highest_[i], away);
    if (std::fabs(away) <= limits.smooth(i)) continue;
    moves_[i] = std::min(moves_[i] + 1, 2);
    add_to(moments, away, values.right(i));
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

std::vector<double> Spread::scores(const Tensor& got) const {
  std::vector<double> found;
  if (!is_float(right_.declared()) || got.shape() != right_.shape()) return found;
  const Comparison values(got, right_);
  const Limits limits(*this, values);
  for (const int64_t i : evenly_spaced(values.size(), 16 * kSamples)) {
    if (values.error(i) < kInfinity && limits.scale(i) > 0) found.push_back(values.error(i) / limits.scale(i));
  }
  return found;
}

Appraisal Spread::judge(const Tensor& got) const {
  const std::optional<Judgement> mismatch = mismatch_in_form(got, right_);
  if (mismatch && got.declared() != right_.declared()) return {*mismatch};
  // What is open may have changed the shape, and then there is no telling one element from another.
  const bool comparable = !likeliest_open_ || likeliest_open_.shape() == right_.shape();
  Appraisal appraisal{mismatch.value_or(Judgement{})};
  if (!mismatch && comparable) appraisal = Hearing(*this, got).run();
  if (!mismatch && !comparable) {
    Spread closed = *this;
    closed.likeliest_open_ = {};
    appraisal = Hearing(closed, got).run();
  }
  if (appraisal.judgement.verdict != Verdict::Wrong) return appraisal;

  if (!other_lengths_.empty()) {
    const Comparison exact(right_, right_);
    Judgement varying = VaryingLength(right_, other_lengths_, Limits(*this, exact).largest()).judge(got);
    if (varying.verdict != Verdict::Wrong) {
      const double share = static_cast<double>(varying.account.unjudged) / static_cast<double>(varying.account.total());
      return {.judgement = std::move(varying), .resolution = share, .jumped = true};
    }
    if (mismatch) appraisal.judgement = std::move(varying);
  }
  if (!lost_) return appraisal;
  Standing standing = &Account::unjudged;
  if (!comparable && !mismatch_in_form(got, likeliest_open_)) {
    const Comparison values(got, likeliest_open_);
    const double bound =
        std::sqrt(unit_roundoff(values.type())) * (is_float(values.type()) ? largest_magnitude(got) : 0);
    int64_t near = 0;
    while (near < values.size() && values.error(near) <= bound) ++near;
    if (near == values.size()) standing = &Account::open;
  }
  Judgement open = Judgement::of_all(standing, got.size(), lost_->kind, lost_->reason);
  open.shape = got.shape();
  return {.judgement = std::move(open),
          .resolution = standing == &Account::open ? std::sqrt(unit_roundoff(got.declared())) : 1};
}

}  // namespace lockstep
