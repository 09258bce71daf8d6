#include "verify/damage/agreement.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "verify/compare.h"

namespace lockstep::damage {
namespace {

struct CosineSums {
  double product = 0, original = 0, copy = 0;
  bool broken = false;

  void add(const Tensor& right, const Tensor& got) {
    const auto* x = right.data<float>();
    const auto* y = got.data<float>();
    const float mask = mask_threshold(right.span<float>());
    for (int64_t i = 0; i < right.size(); ++i) {
      if (!std::isfinite(x[i]) || (x[i] <= mask && y[i] <= mask)) continue;
      product += static_cast<double>(x[i]) * y[i];
      original += static_cast<double>(x[i]) * x[i];
      copy += static_cast<double>(y[i]) * y[i];
    }
  }
  double cosine() const {
    if (broken || !std::isfinite(copy)) return 0;
    if (original == 0 || copy == 0) return original == copy ? 1 : 0;
    return std::clamp(product / std::sqrt(original * copy), -1.0, 1.0);
  }
};

std::optional<int64_t> class_axis(const Shape& shape) {
  if (shape.rank() >= 4 && shape[1] > 1) return 1;
  const int64_t first = shape.rank() > 1 ? 1 : 0;  // Never the batch.
  for (int64_t axis = shape.rank() - 1; axis >= first; --axis) {
    if (shape[axis] > 1) return axis;
  }
  return std::nullopt;
}

bool is_distribution(const std::vector<float>& row) {
  double sum = 0;
  for (const float value : row) {
    if (!(value >= 0)) return false;
    sum += value;
  }
  return std::fabs(sum - 1) < 0.01;
}

double log_sum_exp(const std::vector<float>& logits, float largest) {
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  return largest + std::log(sum);
}

// The chance that one of the nearest rivals overtakes the best class, if their leads move as far as they did here.
double chance_of_change(const std::vector<float>& right, const std::vector<float>& got, size_t best) {
  constexpr size_t kRivals = 4;
  std::vector<size_t> rivals;
  for (size_t i = 0; i < right.size(); ++i) {
    if (i == best || !std::isfinite(right[i]) || (rivals.size() == kRivals && right[i] <= right[rivals.back()]))
      continue;
    rivals.insert(std::ranges::find_if(rivals, [&](size_t other) { return right[i] > right[other]; }), i);
    if (rivals.size() > kRivals) rivals.pop_back();
  }
  double variance = 0;
  for (const size_t i : rivals)
    variance += std::pow((got[best] - got[i]) - (right[best] - right[i]), 2) / static_cast<double>(rivals.size());
  if (variance == 0) return 0;
  double kept = 1;
  for (const size_t i : rivals) kept *= 1 - std::erfc((right[best] - right[i]) / std::sqrt(2 * variance)) / 2;
  return std::isnan(kept) ? 1 : 1 - kept;
}

void add_row_of_scores(Agreement& agreement, std::vector<float>& right, std::vector<float>& got) {
  const auto is_broken = [](float value) { return std::isnan(value) || value == kInfinity; };
  if (std::ranges::any_of(right, is_broken)) return;
  ++agreement.labels;
  if (std::ranges::any_of(got, is_broken)) {
    ++agreement.changed;
    ++agreement.expected_changes;
    agreement.divergence = kInfinity;
    return;
  }
  const size_t best = std::ranges::max_element(right) - right.begin();
  const size_t chosen = std::ranges::max_element(got) - got.begin();
  agreement.changed += static_cast<int64_t>(chosen != best);
  if (is_distribution(right)) {
    constexpr float kLeastProbability = 1e-6F;  // A quantised Softmax gives exact zeros.
    for (std::vector<float>* row : {&right, &got}) {
      for (float& value : *row) value = std::log(std::max(value, kLeastProbability));
    }
  }
  agreement.expected_changes += chance_of_change(right, got, best);
  // As the sum of p (e^d - 1 - d) with d = log(q/p). No term is negative, so a tiny divergence is not lost in rounding.
  const double right_sum = log_sum_exp(right, right[best]);
  const double got_sum = log_sum_exp(got, got[chosen]);
  double divergence = 0;
  for (size_t i = 0; i < right.size(); ++i) {
    const double log_p = right[i] - right_sum;
    const double log_q = got[i] - got_sum;
    const double p = std::exp(log_p);
    divergence += std::exp(log_q) - p - (p > 0 ? p * (log_q - log_p) : 0);
  }
  agreement.divergence =
      agreement.divergence.value_or(0) + (std::isnan(divergence) ? kInfinity : std::max(divergence, 0.0));
}

void add_scores(Agreement& agreement, const Tensor& right, const Tensor& got, int64_t axis) {
  const int64_t classes = right.dim(axis);
  const int64_t inner = right.shape().product(axis + 1);
  const auto* x = right.data<float>();
  const auto* y = got.data<float>();
  std::vector<float> rights(classes);
  std::vector<float> gots(classes);
  for (int64_t row = 0; row < right.size() / classes; ++row) {
    const int64_t start = row / inner * inner * classes + row % inner;
    for (int64_t c = 0; c < classes; ++c) {
      rights[c] = x[start + c * inner];
      gots[c] = y[start + c * inner];
    }
    add_row_of_scores(agreement, rights, gots);
  }
}

int64_t count_changed_labels(const Tensor& right, const Tensor& got) {
  if (got.shape() != right.shape() || got.dtype() != right.dtype()) return right.size();
  const size_t width = size_of(right.dtype());
  const auto at = [width](const Tensor& tensor, int64_t i) {
    return static_cast<const char*>(tensor.raw()) + i * width;
  };
  int64_t changed = 0;
  for (int64_t i = 0; i < right.size(); ++i) {
    const bool same = right.dtype() == DType::String ? right.data<std::string>()[i] == got.data<std::string>()[i]
                                                     : std::memcmp(at(right, i), at(got, i), width) == 0;
    changed += static_cast<int64_t>(!same);
  }
  return changed;
}

}  // namespace

Agreement agreement_of(const Value& original, const Value& copy, bool scores) {
  std::vector<Tensor> rights;
  std::vector<Tensor> gots;
  for_each_tensor(original, [&](const Tensor& tensor) { rights.push_back(tensor); });
  for_each_tensor(copy, [&](const Tensor& tensor) { gots.push_back(tensor); });
  if (gots.size() != rights.size()) gots.assign(rights.size(), Tensor());

  Agreement agreement;
  std::optional<CosineSums> sums;
  for (size_t i = 0; i < rights.size(); ++i) {
    if (!is_float(rights[i].declared())) {
      if (!original.is_tensor()) continue;  // Such as the keys of a map.
      agreement.labels = rights[i].size();
      agreement.changed = count_changed_labels(rights[i], gots[i]);
      agreement.expected_changes = static_cast<double>(agreement.changed);
      continue;
    }
    const Tensor right = rights[i].as<float>();
    const bool alike = gots[i] && is_float(gots[i].declared()) && gots[i].shape() == right.shape();
    Tensor got = alike ? gots[i].as<float>() : right.like(right.shape());
    if (!alike) std::ranges::fill(got.span<float>(), std::numeric_limits<float>::quiet_NaN());
    if (!sums) sums.emplace();
    sums->broken |= !alike;
    sums->add(right, got);
    agreement.energy += energy_of(right, got);
    if (const auto axis = class_axis(right.shape()); scores && axis) add_scores(agreement, right, got, *axis);
  }
  if (sums) agreement.cosine = sums->cosine();
  return agreement;
}

}  // namespace lockstep::damage
