#include "verify/bounds.h"

#include <numeric>

#include "core/convert.h"
#include "core/threads.h"
#include "simd/errors.h"

namespace lockstep {
namespace {

// A witness costs as much as a plain loop over the terms, so only a sample gets one. The largest of 64 errors is 2.5 σ.
constexpr int64_t kWorstSamples = 8;
constexpr int64_t kEvenSamples = 56;
constexpr int64_t kBlock = 2048;  // Its bounds stay in the first cache.
constexpr int kDithered = 4;      // All four are luckier than a quarter of σ once in 600 times.
constexpr int kAllWitnesses = kPlainWitnesses + kDithered;
constexpr double kActivationFloor = 8;  // In units of u. ONNX Runtime's Sigmoid, Gelu and Elu reach 3.

Witness witness_number(int number, const Arithmetic& arithmetic) {
  Witness::Style style = arithmetic.style;
  style.lanes = number == 1 ? 8 : 1;
  style.dither = number > 1 ? number : 0;
  return Witness(style);
}

// Orders `items` by falling `key`, as far as the first `count`, and drops the rest.
template <class Key>
std::vector<int64_t> largest(const std::vector<int64_t>& items, int64_t count, const Key& key) {
  std::vector<std::pair<double, int64_t>> keyed;
  keyed.reserve(items.size());
  for (const int64_t item : items) keyed.emplace_back(-key(item), item);
  const auto middle = keyed.begin() + std::min<int64_t>(count, std::ssize(keyed));
  std::partial_sort(keyed.begin(), middle, keyed.end());
  std::vector<int64_t> first;
  for (auto it = keyed.begin(); it != middle; ++it) first.push_back(it->second);
  return first;
}

}  // namespace

Arithmetic Arithmetic::for_type(DType type) {
  if (type != DType::Float64) return {.result = type};
  // Here the oracle rounds as much as the runtime does, and the two errors add up.
  return {.result = type, .style = {.precision = type}, .margin = 16};
}

std::vector<double> row_scales(const Rule::Rows& rows, std::span<const double> values) {
  std::vector<double> scales(values.empty() ? 0 : values.size() / rows.length);
  parallel_for(std::ssize(scales), grain_for(rows.length), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const double* first = &values[rows.element(row, 0)];
      if (rows.inner == 1) {
        scales[row] = simd::magnitude(first, rows.length).largest;
        continue;
      }
      for (int64_t j = 0; j < rows.length; ++j) {
        const double size = std::fabs(first[j * rows.inner]);
        if (size > scales[row] && size < kInfinity) scales[row] = size;
      }
    }
  });
  return scales;
}

std::vector<double> row_witness_errors(const Rule& rule, std::span<const double> right,
                                       const std::vector<int64_t>& wanted, const Arithmetic& arithmetic, int first,
                                       int end) {
  const bool whole = rule.kind == Rule::Kind::Whole;
  const double top = highest(arithmetic.result);
  std::vector<double> errors(wanted.size());
  std::vector<double> computed(whole ? right.size() : rule.rows.length);
  for (int number = first; number < end; ++number) {
    Witness witness = witness_number(number, arithmetic);
    if (whole) rule.whole_witness(witness, computed);
    for (size_t k = 0; k < wanted.size(); ++k) {
      if (!whole) rule.row_witness(wanted[k], witness, computed);
      for (int64_t j = 0; j < rule.rows.length; ++j) {
        const int64_t i = rule.rows.element(wanted[k], j);
        errors[k] = std::max(errors[k], distance(round_to(arithmetic.result, computed[whole ? i : j]), right[i], top));
      }
    }
  }
  return errors;
}

Bounds::Bounds(const Rule& rule, const Comparison& values, const Arithmetic& arithmetic)
    : rule_(rule),
      values_(values),
      arithmetic_(arithmetic),
      unit_(unit_roundoff(arithmetic.result)),
      tiny_(smallest_normal(arithmetic.result)) {
  const bool by_rows = rule.kind == Rule::Kind::Rows || rule.kind == Rule::Kind::Whole;
  if (by_rows) row_scales_ = row_scales(rule.rows, values.rights());

  if (rule.kind == Rule::Kind::Sum && needs_all_magnitudes()) squares_ = rule.magnitudes(2);
  first_pass();
  if (out_.empty()) return;
  if (rule.kind == Rule::Kind::Sum && !squares_) measure_sums();
  keep_those_out();
  if (out_.empty()) return;
  if (rule.kind == Rule::Kind::Sum) witness_sums();
  if (by_rows) witness_rows();
  keep_those_out();
}

// Whether so many elements are off by more than their own size explains that listing their terms would be slow.
bool Bounds::needs_all_magnitudes() const {
  if (!rule_.magnitudes || values_.size() < kBlock) return false;
  const std::vector<int64_t> samples = evenly_spaced(values_.size(), kEvenSamples);
  return std::any_of(samples.begin(), samples.end(), [&](int64_t i) { return values_.error(i) > own_bound(i); });
}

// The squares of the bounds of a block, or less; the roots would cost more than all the rest.
void Bounds::squared_floors(int64_t begin, int64_t count, double* out) const {
  const double* right = values_.rights().data() + begin;
  const double margin = arithmetic_.margin * unit_;
  if (rule_.kind == Rule::Kind::Sum && squares_ && !rule_.after_slope) {
    convert(squares_.dtype(), squares_.view(begin, {count}).raw(), DType::Float64, out, count);
    for (int64_t k = 0; k < count; ++k) out[k] = margin * margin * (out[k] + right[k] * right[k]);
  } else if (rule_.kind == Rule::Kind::Sum && !squares_) {
    for (int64_t k = 0; k < count; ++k) out[k] = margin * margin * right[k] * right[k];
  } else if (rule_.kind == Rule::Kind::Ulps || rule_.kind == Rule::Kind::Activation) {
    const double floor = rule_.kind == Rule::Kind::Activation ? unit_ * kActivationFloor : 0;
    for (int64_t k = 0; k < count; ++k) {
      const double bound = 2 * rule_.ulp_count * unit_ * std::fabs(right[k]) + floor;
      out[k] = bound * bound;
    }
  } else if (!row_scales_.empty() && rule_.rows.inner == 1) {
    for (int64_t k = 0; k < count;) {
      const int64_t row = (begin + k) / rule_.rows.length;
      const int64_t end = std::min(count, (row + 1) * rule_.rows.length - begin);
      std::fill(out + k, out + end, margin * margin * row_scales_[row] * row_scales_[row]);
      k = end;
    }
  } else {
    for (int64_t k = 0; k < count; ++k) out[k] = own_bound(begin + k) * own_bound(begin + k);
  }
}

// It knows only a floor for each bound: no witness and, until sums are measured, an element's own size.
void Bounds::first_pass() {
  struct Part {
    std::vector<int64_t> out;
    double squared_ratio = 0;
  };
  std::vector<Part> parts(ceil_div(values_.size(), kBlock));
  parallel_for(std::ssize(parts), grain_for(2 * kBlock), [&](int64_t first, int64_t last) {
    double floors[kBlock];
    double largest = 0;
    for (int64_t block = first; block < last; ++block) {
      const int64_t begin = block * kBlock;
      const int64_t count = std::min(kBlock, values_.size() - begin);
      squared_floors(begin, count, floors);
      // Whatever is not plainly inside, by overflow, underflow or NaN too, gets the careful test.
      for (int64_t k = 0; (k += values_.count_inside(begin + k, count - k, floors + k, largest)) < count; ++k) {
        const int64_t i = begin + k;
        const double error = values_.error(i);
        const double bound = own_bound(i);
        if (!(error <= bound)) {
          parts[block].out.push_back(i);
        } else if (error > 0) {
          largest = std::max(largest, (error / bound) * (error / bound));
        }
      }
      parts[block].squared_ratio = largest;
    }
  });
  for (const Part& part : parts) {
    out_.insert(out_.end(), part.out.begin(), part.out.end());
    ratio_ = std::max(ratio_, std::sqrt(part.squared_ratio));
  }
}

double Bounds::squares_at(int64_t element) const {
  return squares_.dtype() == DType::Float32 ? squares_.data<float>()[element] : squares_.data<double>()[element];
}

double Bounds::scale(int64_t element) const {
  if (!row_scales_.empty()) return row_scales_[rule_.rows.row_of(element)] + tiny_;
  const double right = values_.right(element);
  const double size = std::isfinite(right) ? std::fabs(right) : 0;
  if (!squares_) return size + tiny_;
  const double spread = std::sqrt(squares_at(element)) * (rule_.after_slope ? rule_.after_slope(element) : 1);
  if (!std::isfinite(spread)) return size + tiny_;
  return (size < 1e150 && spread < 1e150 && size > 1e-150 ? std::sqrt(spread * spread + size * size)
                                                          : std::hypot(spread, size)) +
         tiny_;
}

double Bounds::own_bound(int64_t element) const {
  switch (rule_.kind) {
    case Rule::Kind::Ulps: return 2 * rule_.ulp_count * unit_ * scale(element);
    case Rule::Kind::Activation: return unit_ * (2 * rule_.ulp_count * scale(element) + kActivationFloor);
    case Rule::Kind::Sum:
    case Rule::Kind::Rows:
    case Rule::Kind::Whole: break;
    default: return 0;
  }
  return arithmetic_.margin * witness_at(element) * unit_ * scale(element);
}

double Bounds::witness_at(int64_t element) const {
  if (exceptions_.empty()) return witness_;
  const auto found = exceptions_.find(row_scales_.empty() ? element : rule_.rows.row_of(element));
  return found != exceptions_.end() ? std::max(witness_, found->second) : witness_;
}

bool Bounds::is_blind(int64_t element) const {
  // The results of softmax, norms and RNNs are of size 1, also where the exact one happens to be 0.
  return std::isfinite(values_.got(element)) && values_.error(element) > std::max(1.0, scale(element)) / 4;
}

double Bounds::at(int64_t element) const {
  const double extra = rule_.extra ? rule_.extra(element) : 0;
  return own_bound(element) + (extra > 0 ? extra : 0);
}

// If so, no further witness is needed: it could only widen the bounds.
bool Bounds::clears_all() const {
  return std::ranges::all_of(out_, [&](int64_t i) { return values_.error(i) <= at(i); });
}

void Bounds::keep_those_out() {
  // A floor makes an error look larger than it is, so of the elements that needed a true bound only those count.
  double ratio = 0;
  bool any = false;
  std::erase_if(out_, [&](int64_t i) {
    const double error = values_.error(i);
    const double bound = at(i);
    if (!(error <= bound)) return false;
    if (witness_at(i) > kIllConditioned * witness_) ill_conditioned_.push_back(i);
    if (bound < kInfinity) ratio = std::max(ratio, error / bound);
    return any = true;
  });
  if (any) ratio_ = ratio;
}

void Bounds::measure_sums() {
  constexpr int64_t kFewEnoughToList = 256;  // Listing more elements' terms costs more than rerunning the node.
  if (rule_.magnitudes && std::ssize(out_) > kFewEnoughToList) {
    squares_ = rule_.magnitudes(2);
    return;
  }
  squares_ = Tensor::zeros(DType::Float64, {values_.size()});
  std::vector<int64_t> elements = evenly_spaced(values_.size(), kEvenSamples);
  elements.insert(elements.end(), out_.begin(), out_.end());
  std::vector<double> terms;
  for (const int64_t i : elements) {
    terms.clear();
    rule_.terms(i, terms);
    squares_.data<double>()[i] = std::inner_product(terms.begin(), terms.end(), terms.begin(), 0.0);
  }
}

// In units of u·N. It is infinite if honest arithmetic may overflow on the way to a finite sum.
double Bounds::witness_error_of_sum(int64_t element, int dithered) const {
  std::vector<double> terms;
  rule_.terms(element, terms);
  double total = 0;
  for (const double term : terms) total += std::fabs(term);
  if (total > highest(arithmetic_.style.precision) && std::isfinite(total) && !std::isfinite(values_.got(element)))
    return kInfinity;
  double error = 0;
  for (int number = 0; number < kPlainWitnesses + dithered; ++number) {
    Witness witness = witness_number(number, arithmetic_);
    const double sum = witness.sum(terms);
    const double result = round_to(arithmetic_.result, rule_.after ? rule_.after(sum) : sum);
    error = std::max(error, distance(result, values_.right(element), highest(arithmetic_.result)));
  }
  return error / scale(element) / unit_;
}

void Bounds::witness_sums() {
  // Elements that overflow are excused one by one, until one is found that has no such excuse.
  for (const int64_t i : out_) {
    if (std::isfinite(values_.got(i))) continue;
    if (witness_error_of_sum(i, 0) < kInfinity) break;
    exceptions_[i] = kInfinity;
  }
  const auto consult = [&](int64_t i, int dithered) {
    const double error = witness_error_of_sum(i, dithered);
    if (error < kInfinity) witness_ = std::max(witness_, error);
  };
  const auto how_far = [&](int64_t i) { return exceptions_.contains(i) ? 0 : values_.error(i) / scale(i); };
  for (const int64_t i : largest(out_, kWorstSamples, how_far)) consult(i, kDithered);
  if (clears_all()) return;
  for (const int64_t i : evenly_spaced(values_.size(), kEvenSamples)) consult(i, 0);
}

// One ill-conditioned row must not widen the bound of all the others. So W is what nine sampled rows in ten stay
// under, and a row past that gets witnesses of its own.
void Bounds::witness_rows() {
  const auto errors_of = [&](const std::vector<int64_t>& rows, int first, int end) {
    std::vector<double> errors = row_witness_errors(rule_, values_.rights(), rows, arithmetic_, first, end);
    for (size_t k = 0; k < rows.size(); ++k) errors[k] = errors[k] / (row_scales_[rows[k]] + tiny_) / unit_;
    return errors;
  };
  const bool whole = rule_.kind == Rule::Kind::Whole;
  const auto row_count = std::ssize(row_scales_);
  const std::vector<int64_t> sampled = evenly_spaced(row_count, whole ? row_count : kEvenSamples);
  const double least = witness_;
  const auto size_by = [&](std::vector<double> errors) {
    std::ranges::sort(errors);
    const double typical = errors[(errors.size() - 1) * 9 / 10];
    witness_ = typical < kInfinity ? std::max(least, typical) : least;
  };
  std::vector<double> errors = errors_of(sampled, 0, 1);
  size_by(errors);
  if (clears_all()) return;
  const std::vector<double> others = errors_of(sampled, 1, whole ? kAllWitnesses : kPlainWitnesses);
  for (size_t k = 0; k < sampled.size(); ++k) {
    errors[k] = std::max(errors[k], others[k]);
    if (whole) exceptions_[sampled[k]] = errors[k];
  }
  size_by(errors);
  if (whole) return;

  std::vector<double> needed(row_count);  // The W that would clear each row.
  std::vector<int64_t> rows;
  for (const int64_t i : out_) {
    if (values_.error(i) <= at(i)) continue;
    const int64_t row = rule_.rows.row_of(i);
    if (needed[row] == 0) rows.push_back(row);
    needed[row] = std::max(needed[row], values_.error(i) / scale(i) / unit_ / arithmetic_.margin);
  }
  int64_t confirmed = 0;
  for (const int64_t row : largest(rows, row_count, [&](int64_t r) { return needed[r]; })) {
    exceptions_[row] = errors_of({row}, 0, kAllWitnesses)[0];
    if (exceptions_[row] < needed[row] && ++confirmed > kEvenSamples) break;
  }
}

}  // namespace lockstep
