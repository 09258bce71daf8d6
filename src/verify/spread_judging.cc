// The judgement of a value against its tensor's spread.
#include "core/threads.h"
#include "verify/lengths.h"
#include "verify/spread_limits.h"

namespace lockstep {
namespace {

constexpr double kUseless = 0.5;          // A resolution past this cannot tell a result from half of it.
constexpr double kClose = 0x1p-6;         // Of an element, or of the typical one: four roundings to bfloat16.
constexpr int64_t kSpreadSamples = 2048;  // They give a root mean square to 2%.

double median_of(std::vector<double> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

}  // namespace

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
      } else if (limits_.allows_jump(i, away)) {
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
    if (unforeseen) leave_open_unjudged();
  }

  // The runtime took a way that we cannot follow, so any value would have passed wherever that leads.
  void leave_open_unjudged() {
    open_ = open_unjudged_ = 0;
    for (int64_t i = 0; i < values_.size(); ++i) open_unjudged_ += spread_.has(i, kOpen) ? 1 : 0;
  }

  void test_jumps_together() {
    if (jumped_.empty() || !wrong_.empty()) return;
    Moments moments;
    for (const int64_t i : jumped_) moments.add(deviation(values_, i), values_.right(i));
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
    const std::vector<int64_t> samples = evenly_spaced(values_.size(), kSpreadSamples);
    std::optional<Comparison> likeliest;
    if (spread_.likeliest_open_) likeliest.emplace(got_, spread_.likeliest_open_);
    const auto passes = [&](bool after_jumps, bool with_open) {
      double squares = 0;
      double count = 0;
      for (const int64_t i : samples) {
        const bool open = spread_.has(i, kOpen);
        if (open && !with_open) continue;
        ++count;
        const double error = values_.error(i);
        double rest = error - (after_jumps ? limits_.jump_towards(i, deviation(values_, i)) : 0);
        if (open && likeliest) rest = std::min(rest, likeliest->error(i));
        if (rest > 0 && error <= limits_.smooth(i)) squares += std::pow(rest / limits_.scale(i), 2);
      }
      return count == 0 || std::sqrt(squares / count) <= limits_.mean_margin();
    };
    if (passes(false, true)) return;
    // One jump before a mean moves every element, and each by less than its bound.
    if (spread_.jump_runs_ > 0 && passes(true, true)) {
      result_.jumped = true;
      return;
    }
    // What is open may move what follows it by less than a bound too, and in a way that we cannot follow.
    if (passes(false, false)) return leave_open_unjudged();
    whole_ = "rounding moves single elements so far, but not all of them";
    for (int64_t i = 0; i < values_.size(); ++i) {
      const double error = values_.error(i);
      if (error > bound(i) && error <= limits_.smooth(i) && !spread_.has(i, kOpen)) wrong_.push_back(i);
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
    std::vector<int64_t> samples = evenly_spaced(values_.size(), kSpreadSamples);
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
    const bool close = floats() && std::max(smooth, jumping) > kUseless && is_close(median_of(sizes));
    return {close && smooth > kUseless ? kClose : smooth, close && jumping > kUseless ? kClose : jumping};
  }

  bool is_close(double typical) const {
    if (result_.error <= kClose * typical) return true;
    for (int64_t i = 0; i < values_.size(); ++i) {
      const double error = values_.error(i);
      if (error < kInfinity && error > kClose * std::max(typical, std::fabs(values_.right(i)))) return false;
    }
    return true;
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
    const double typical = values_.type() == DType::Float64 ? typical_magnitude(spread_.right_) : 0;
    return values_.type() == DType::Float64 && std::all_of(wrong_.begin(), wrong_.end(), [&](int64_t i) {
             return values_.error(i) <=
                    std::min(coarser * limits_.smooth(i), kClose * (std::fabs(values_.right(i)) + typical));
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
