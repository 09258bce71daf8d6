#include "verify/lengths.h"

#include <numeric>

namespace lockstep {
namespace {

// Numbers that can be ordered. Text and NaN only need to equal themselves.
std::vector<double> keys_of(const Tensor& tensor) {
  std::vector<double> keys(tensor.size());
  if (tensor.dtype() == DType::String || is_complex(tensor.dtype())) {
    for (int64_t i = 0; i < tensor.size(); ++i)
      keys[i] = static_cast<double>(std::hash<std::string>()(format_element(tensor, i)));
    return keys;
  }
  const Tensor wide = tensor.as<double>();
  std::transform(wide.span<double>().begin(), wide.span<double>().end(), keys.begin(),
                 [](double x) { return std::isnan(x) ? kInfinity : x; });
  return keys;
}

std::vector<int64_t> rising_order(const std::vector<double>& values) {
  std::vector<int64_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return values[a] < values[b]; });
  return order;
}

// How often a value comes before the one that it should follow.
int64_t descents(std::vector<int64_t> places) {
  std::erase(places, -1);
  int64_t count = 0;
  for (size_t k = 1; k < places.size(); ++k) count += places[k] < places[k - 1] ? 1 : 0;
  return count;
}

std::vector<double> unmatched(const std::vector<double>& values, const std::vector<int64_t>& places) {
  std::vector<bool> taken(values.size());
  for (const int64_t place : places) {
    if (place >= 0) taken[place] = true;
  }
  std::vector<double> rest;
  for (size_t k = 0; k < values.size(); ++k) {
    if (!taken[k]) rest.push_back(values[k]);
  }
  return rest;
}

}  // namespace

// For each value, the place of one like it, or -1. No place is taken twice.
std::vector<int64_t> VaryingLength::match(const std::vector<double>& values, const std::vector<double>& among) const {
  const double relative = 4 * unit_roundoff(right_.declared());
  const std::vector<int64_t> others = rising_order(among);
  std::vector<int64_t> places(values.size(), -1);
  auto next = others.begin();
  for (const int64_t i : rising_order(values)) {
    const double slack = std::isfinite(values[i]) ? tolerance_ + relative * std::fabs(values[i]) : 0;
    while (next != others.end() && among[*next] < values[i] - slack) ++next;
    if (next != others.end() && among[*next] <= values[i] + slack) places[i] = *next++;
  }
  return places;
}

VaryingLength::VaryingLength(const Tensor& right, const std::vector<Tensor>& readings, double tolerance)
    : right_(right),
      tolerance_(tolerance),
      exact_(keys_of(right)),
      shared_(exact_.size(), true),
      most_change_(right.rank()) {
  for (const Tensor& reading : readings) {
    rank_varies_ |= reading.rank() != right.rank();
    for (int64_t axis = 0; !rank_varies_ && axis < right.rank(); ++axis)
      most_change_[axis] = std::max(most_change_[axis], std::abs(reading.dim(axis) - right.dim(axis)));
    const std::vector<double> keys = keys_of(reading);
    const std::vector<int64_t> places = match(exact_, keys);
    for (size_t i = 0; i < places.size(); ++i) shared_[i] = shared_[i] && places[i] >= 0;
    most_descents_ = std::max(most_descents_, descents(places));
    const std::vector<double> extra = unmatched(keys, places);
    for (const double value : unmatched(extra, match(novel_, extra))) novel_.push_back(value);
  }
}

Judgement VaryingLength::judge(const Tensor& got) const {
  // Elements that come and go cancel within a run, so a few runs show only part of what the length can do.
  constexpr int64_t kLengthMargin = 2;
  bool length_fits = got.declared() == right_.declared() && (rank_varies_ || got.rank() == right_.rank());
  for (int64_t axis = 0; length_fits && !rank_varies_ && axis < got.rank(); ++axis)
    length_fits = std::abs(got.dim(axis) - right_.dim(axis)) <= kLengthMargin * most_change_[axis];
  if (!length_fits) return *mismatch_in_form(got, right_);

  const std::vector<double> keys = keys_of(got);
  const std::vector<int64_t> places = match(exact_, keys);
  const std::vector<double> extra = unmatched(keys, places);
  const auto foreign = std::ssize(unmatched(extra, match(novel_, extra)));
  int64_t missing = 0;
  for (size_t i = 0; i < places.size(); ++i) missing += shared_[i] && places[i] < 0 ? 1 : 0;
  // Where the runs change this many values, another run may change as many others.
  const int64_t varying = std::count(shared_.begin(), shared_.end(), false) + std::ssize(novel_);
  const int64_t size = std::max<int64_t>(got.size(), 1);
  const auto wrong = [&](int64_t count, const char* reason) {
    Judgement judgement{
        .kind = Reason::WholeTensor, .reason = reason, .shape = got.shape(), .out = std::min(count, size)};
    return judgement.settle({.within = size - judgement.out, .wrong = judgement.out});
  };
  if (missing + foreign > varying)
    return wrong(std::max(missing, foreign), "a step at its edge may change the length, but not these values");
  if (descents(places) > 2 * most_descents_ + varying)
    return wrong(descents(places), "a step at its edge may change the length, but not the order");
  // With nothing shared, it takes as many faults as it has values to pass what may vary.
  const int64_t unjudged = varying >= size ? size : std::min(size, std::max(missing, foreign));
  return Judgement{.kind = Reason::Edge, .reason = "a step at its edge changes the length", .shape = got.shape()}
      .settle({.within = size - unjudged, .unjudged = unjudged});
}

}  // namespace lockstep
