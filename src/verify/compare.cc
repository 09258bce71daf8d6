#include "verify/compare.h"

#include <cstring>
#include <map>

#include "core/random.h"
#include "simd/errors.h"

namespace lockstep {
namespace {

ErrorMap map_of(const Shape& shape, const std::vector<int64_t>& out) {
  constexpr int64_t kMostCells = 64;  // Each way.
  const int64_t width = shape.empty() ? 1 : shape.back();
  const int64_t height = shape.product() / width;
  ErrorMap map{.rows = std::min(height, kMostCells), .columns = std::min(width, kMostCells)};
  map.cells.resize(map.rows * map.columns);
  const float share = static_cast<float>(map.cells.size()) / static_cast<float>(shape.product());
  for (const int64_t i : out) {
    float& cell = map.cells[i / width * map.rows / height * map.columns + i % width * map.columns / width];
    cell = std::min(1.0F, cell + share);
  }
  return map;
}

// The values of `map`, in the order of `keys`; nothing if the keys differ.
Tensor values_by_keys(const Value& map, const Tensor& keys) {
  std::map<std::string, int64_t> places;
  for (int64_t i = 0; i < keys.size(); ++i) places[format_element(map.map_keys(), i)] = i;
  Tensor values = map.map_values().like(keys.shape());
  for (int64_t i = 0; i < keys.size(); ++i) {
    const auto found = places.find(format_element(keys, i));
    if (found == places.end()) return {};
    copy_elements(map.map_values(), found->second, values, i, 1);
  }
  return values;
}

simd::Magnitude magnitude_of(const Tensor& tensor) {
  if (tensor.dtype() == DType::Float32) return simd::magnitude(tensor.data<float>(), tensor.size());
  return simd::magnitude(tensor.as<double>().data<double>(), tensor.size());
}

Judgement wrong_form(const Value& got, const Value& right, std::string reason) {
  Judgement judgement = Judgement::of_all(&Account::wrong, count_elements(right), Reason::Form, std::move(reason));
  judgement.got_form = describe(got);
  judgement.right_form = describe(right);
  judgement.ratio = kInfinity;
  return judgement;
}

}  // namespace

Comparison::Comparison(const Tensor& got, const Tensor& right)
    : got_(got), right_(right), floats_(is_float(type())), small_integers_(is_integer(type()) && size_of(type()) < 8) {
  if (type() == DType::String || is_complex(type())) return;
  // Most tensors are float32, and widening those would cost as much as comparing them.
  got_numbers_ = got.dtype() == DType::Float32 ? got : got.as<double>();
  if (got.dtype() == DType::Float32) {
    single_ = got_numbers_.data<float>();
  } else {
    wide_ = got_numbers_.data<double>();
  }
  right_numbers_ = right.as<double>();
  rights_ = right_numbers_.data<double>();
  highest_ = highest(type());
}

int64_t Comparison::count_inside(int64_t begin, int64_t count, const double* limits, double share) const {
  return single_ != nullptr ? simd::count_inside(single_ + begin, rights_ + begin, limits, count, share)
                            : simd::count_inside(wide_ + begin, rights_ + begin, limits, count, share);
}

bool Comparison::differs_in_bytes(int64_t i) const {
  if (type() == DType::String) return got_.data<std::string>()[i] != right_.data<std::string>()[i];
  const size_t size = size_of(type());
  return std::memcmp(static_cast<const char*>(got_.raw()) + i * size, static_cast<const char*>(right_.raw()) + i * size,
                     size) != 0;
}

Judgement Comparison::evidence(const std::vector<int64_t>& out, FunctionRef<double(int64_t)> bound) const {
  Judgement result{.shape = right_.shape(), .out = static_cast<int64_t>(out.size())};
  if (out.empty()) return result;
  const auto size_of_error = [&](int64_t i) {
    return floats_ || rights_ == nullptr ? error(i) : std::max(1.0, std::fabs(got(i) - right(i)));
  };
  int64_t worst = out[0];
  std::pair<double, double> furthest{-1, -1};
  for (const int64_t i : out) {
    const double limit = bound(i);
    const std::pair<double, double> how_far{limit > 0 && limit < kInfinity ? error(i) / limit : kInfinity,
                                            size_of_error(i)};
    if (how_far > furthest) std::tie(furthest, worst) = std::pair{how_far, i};
  }
  result.ratio = furthest.first;
  // The right value is shown to the precision of the runtime's, so that the two can be read side by side.
  const Tensor right = right_.view(worst, {});
  const bool wide = floats_ && type() != DType::Float64 && std::fabs(this->right(worst)) <= highest(DType::Float32);
  result.worst = {unravel(worst, right_.shape()), format_element(got_, worst),
                  format_element(wide ? right.as<float>() : right, 0), furthest.second, bound(worst)};
  if (floats_) {
    double largest_error = 0;
    for (const int64_t i : out) largest_error = std::max(largest_error, error(i));
    result.bits = std::clamp(std::log2(largest_magnitude(right_numbers_) / largest_error), 0.0,
                             -std::log2(unit_roundoff(type())));
  }
  result.map = map_of(right_.shape(), out);
  return result;
}

double largest_magnitude(const Tensor& tensor) { return magnitude_of(tensor).largest; }

double typical_magnitude(const Tensor& tensor) {
  constexpr int64_t kSamples = 128;
  std::vector<double> sizes;
  for (const int64_t i : evenly_spaced(tensor.size(), kSamples)) {
    const double size = std::fabs(tensor.view(i, {}).item<double>());
    if (size > 0 && size < kInfinity) sizes.push_back(size);
  }
  if (sizes.empty()) return 0;
  // The lower quartile, since a causal mask fills half of a tensor.
  const auto place = sizes.begin() + std::ssize(sizes) / 4;
  std::nth_element(sizes.begin(), place, sizes.end());
  return *place;
}

bool all_finite(const Tensor& tensor) { return magnitude_of(tensor).finite; }

std::optional<Judgement> mismatch_in_form(const Value& got, const Value& right) {
  if (describe(got) == describe(right)) return std::nullopt;
  return wrong_form(got, right, fmt::format("got {}, but the right result is {}", describe(got), describe(right)));
}

Judgement judge_tensors(const Value& got, const Value& right,
                        FunctionRef<Judgement(const Tensor&, const Tensor&)> judge) {
  if (auto mismatch = mismatch_in_form(got, right)) return *mismatch;
  if (right.is_tensor()) return judge(got.tensor(), right.tensor());
  if (right.is_map()) {
    // Python's floats and integers do not tell which type a map held.
    const Tensor values = values_by_keys(got, right.map_keys());
    if (!values) return wrong_form(got, right, "the map has other keys than it should");
    return judge(values.cast(right.map_values().declared()), right.map_values());
  }
  Judgement gravest;
  Account all;
  for (size_t i = 0; right.is_sequence() && i < right.items().size(); ++i) {
    Judgement item = judge_tensors(got.items()[i], right.items()[i], judge);
    all += item.account;
    keep_graver(gravest, std::move(item));
  }
  return gravest.settle(all);
}

int64_t count_elements(const Value& value) {
  int64_t count = 0;
  for_each_tensor(value, [&](const Tensor& tensor) { count += tensor.size(); });
  return count;
}

std::vector<int64_t> evenly_spaced(int64_t size, int64_t count) {
  std::vector<int64_t> picks(std::min(size, count));
  const auto taken = std::ssize(picks);
  for (int64_t i = 0; i < taken; ++i) {
    // One from each stretch, at a varying place, lest all fall on one column.
    const int64_t first = i * size / taken;
    picks[i] = first + Random(i).below((i + 1) * size / taken - first);
  }
  return picks;
}

void for_each_tensor(const Value& value, FunctionRef<void(const Tensor&)> visit) {
  if (value.is_tensor()) visit(value.tensor());
  if (value.is_map()) visit(value.map_values());
  if (!value.is_sequence()) return;
  for (const Value& item : value.items()) for_each_tensor(item, visit);
}

}  // namespace lockstep
