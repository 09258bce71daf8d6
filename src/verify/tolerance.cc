#include "verify/tolerance.h"

#include "verify/compare.h"

namespace lockstep {
namespace {

// With the floats of each pair of tensors in the wider of their two types.
std::pair<Value, Value> widened(const Value& got, const Value& right) {
  if (got.is_sequence() && right.is_sequence() && got.items().size() == right.items().size()) {
    std::vector<Value> gots(got.items().size());
    std::vector<Value> rights(gots.size());
    for (size_t i = 0; i < gots.size(); ++i) std::tie(gots[i], rights[i]) = widened(got.items()[i], right.items()[i]);
    return {Value::sequence(std::move(gots)), Value::sequence(std::move(rights))};
  }
  if (!got.is_tensor() || !right.is_tensor()) return {got, right};
  const Tensor& a = got.tensor();
  const Tensor& b = right.tensor();
  if (!is_float(a.declared()) || !is_float(b.declared()) || a.shape() != b.shape()) return {got, right};
  const DType type = a.declared() == DType::Float64 || b.declared() == DType::Float64 ? DType::Float64 : DType::Float32;
  return {a.cast(type), b.cast(type)};
}

Tensor as_reals(const Tensor& tensor) {
  if (!is_complex(tensor.dtype())) return tensor;
  Shape shape = tensor.shape();
  shape.push_back(2);
  return Tensor::borrow(tensor.dtype() == DType::Complex64 ? DType::Float32 : DType::Float64, shape, tensor.raw());
}

// Raises the figures in `all` to this tensor's.
Judgement judge_tensor(const Tensor& got, const Tensor& right, const Tolerance& tolerance, Difference& all) {
  const Comparison values(got, right);
  const bool floats = is_float(values.type());
  const double largest = floats ? largest_magnitude(right) : 0;
  const double least = tolerance.absolute + tolerance.share * largest;
  const auto bound = [&](int64_t i) {
    return floats && std::isfinite(values.right(i)) ? least + tolerance.relative * std::fabs(values.right(i)) : 0;
  };

  std::vector<int64_t> out;
  std::vector<int64_t> within;  // Those that differ, for as long as none is out.
  int64_t differing = 0;
  double most = 0;
  double errors = 0;
  double squares = 0;
  for (int64_t i = 0; i < values.size(); ++i) {
    const double error = floats ? distance(values.got(i), values.right(i), kInfinity) : values.error(i);
    if (floats && std::isfinite(values.right(i))) {
      errors += error * error;
      squares += values.right(i) * values.right(i);
    }
    if (error == 0) continue;
    ++differing;
    most = std::max(most, error);
    if (error > bound(i)) out.push_back(i);
    if (out.empty()) within.push_back(i);
  }

  const double share = differing > 0 ? static_cast<double>(differing) / static_cast<double>(values.size()) : 0;
  const int64_t wrong = floats || share > tolerance.share ? std::ssize(out) : 0;
  Judgement judgement = values.evidence(out.empty() ? within : out, bound);
  judgement.settle({.within = values.size() - wrong, .wrong = wrong});

  const double relative = floats ? most / (largest > 0 ? largest : 1) : share;
  if (relative > all.relative) all.differing = differing;
  all.relative = std::max(all.relative, relative);
  all.error = std::max(all.error, floats ? most : 0);
  all.relative_rms = std::max(all.relative_rms, floats ? std::sqrt(errors / (squares > 0 ? squares : 1)) : share);
  const double resolution = !floats ? tolerance.share : largest > 0 ? least / largest + tolerance.relative : 1;
  all.resolution = std::max(all.resolution, std::min(resolution, 1.0));
  return judgement;
}

}  // namespace

Difference judge_within(const Value& got, const Value& right, const Tolerance& tolerance) {
  const auto [ours, theirs] = tolerance.any_float_type ? widened(got, right) : std::pair{got, right};
  Difference difference;
  Judgement furthest;
  difference.judgement = judge_tensors(ours, theirs, [&](const Tensor& a, const Tensor& b) {
    const double before = difference.relative;
    Judgement judgement = judge_tensor(as_reals(a), as_reals(b), tolerance, difference);
    if (judgement.verdict > furthest.verdict || (judgement.verdict == furthest.verdict && difference.relative > before))
      furthest = judgement;
    return judgement;
  });
  if (difference.judgement.kind == Reason::Form) {
    difference.error = difference.relative = difference.relative_rms = kInfinity;
  } else if (furthest.worst) {
    const Account account = difference.judgement.account;
    difference.judgement = std::move(furthest.settle(account));
  }
  return difference;
}

}  // namespace lockstep
