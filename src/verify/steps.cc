#include "verify/steps.h"

#include <cstring>

#include "core/convert.h"
#include "core/threads.h"
#include "ops/math/elementwise.h"
#include "verify/compare.h"

namespace lockstep {
namespace {

// A runtime's error is at most a few σ. With the noise this much larger, each of four runs reaches an edge that is so
// near with a chance of 9 in 10.
constexpr double kEnlargement = 32;

bool may_be_noisy(const Value& value) { return value.is_tensor() && value.tensor().dtype() == DType::Float64; }

// A float output may also pass noise through, as ThresholdedRelu does. What moves further than that has jumped.
double smallest_jump(const Tensor& clean) {
  if (!is_float(clean.declared())) return 0;
  return std::min(0.25, std::min(0x1p-6, 0x1p14 * unit_roundoff(clean.declared())) * largest_magnitude(clean));
}

// Calls visit(i) for each element whose bytes differ. Few do, so it passes over them a block at a time.
void for_each_difference(const Tensor& a, const Tensor& b, FunctionRef<void(int64_t)> visit) {
  constexpr int64_t kBlock = 64;
  const size_t size = size_of(a.dtype());
  const auto differ = [&, left = static_cast<const char*>(a.raw()), right = static_cast<const char*>(b.raw())](
                          int64_t i, int64_t count) {
    return size == 1 && count == 1 ? left[i] != right[i]
                                   : std::memcmp(left + i * size, right + i * size, count * size) != 0;
  };
  for (int64_t first = 0; first < a.size(); first += kBlock) {
    const int64_t last = std::min(first + kBlock, a.size());
    if (!differ(first, last - first)) continue;
    for (int64_t i = first; i < last; ++i) {
      if (differ(i, 1)) visit(i);
    }
  }
}

// `base`, with the elements of `other` that have jumped from `clean` and that `chosen` picks.
Tensor merged(const Tensor& base, const Tensor& other, const Tensor& clean, FunctionRef<bool()> chosen) {
  const bool floats = is_float(clean.declared());
  const Tensor source = floats ? other.as<double>() : other;
  Tensor result;
  const auto take = [&](int64_t i) {
    if (!chosen()) return;
    if (!result) result = (floats ? base.as<double>() : base).clone();
    copy_elements(source, i, result, i, 1);
  };
  if (is_integer(clean.dtype()) && source.dtype() == clean.dtype()) {
    for_each_difference(source, clean, take);
    return result;
  }
  const Comparison values(source, clean);
  const double threshold = smallest_jump(clean);
  for (int64_t i = 0; i < values.size(); ++i) {
    if (!(values.error(i) <= threshold)) take(i);
  }
  return result;
}

// `clean`, moved by `factor` times as much as `noisy` is.
Tensor enlarged(const Tensor& clean, const double* noisy, double factor) {
  Tensor result = clean.like(clean.shape());
  const auto* x = clean.data<double>();
  auto* y = result.data<double>();
  parallel_for(clean.size(), grain_for(1), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const double noise = noisy[i] - x[i];
      y[i] = std::isfinite(noise) ? x[i] + factor * noise : x[i];
    }
  });
  return result;
}

}  // namespace

bool is_quantizer(const Node& node) {
  const std::string& op = node.op_type;
  return op.ends_with("QuantizeLinear") || op.starts_with("QLinear") || op == "QGemm";
}

bool Decision::is_step(Visit& visit) {
  const std::string& op = visit.node().op_type;
  if (op == "Shape" || op == "Size") return false;
  Call& call = visit.call();
  bool noisy = false;
  for (size_t i = 0; i < call.input_count(); ++i) noisy |= may_be_noisy(call.value(i));
  if (!noisy) return is_quantizer(visit.node());
  for (size_t i = 0; i < call.output_count(); ++i) {
    if (!call.wants(i) || !visit.outputs()[i]->is_tensor()) continue;
    if (!is_float(call.result(i).declared()) || visit.kernel().error_rule(call, i).steps) return true;
  }
  return false;
}

Decision::Decision(Visit& visit) : others_(visit.outputs().size()) {
  for (size_t i = 0; i < visit.call().input_count(); ++i) inputs_.push_back(visit.call().value(i));
  for (const Value* output : visit.outputs()) outputs_.push_back(output != nullptr ? *output : Value());
}

void Decision::hold(Visit& visit) const {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!outputs_[i].is_tensor()) continue;
    Value& output = *visit.outputs()[i];
    const Tensor& clean = outputs_[i].tensor();
    if (!is_float(clean.declared()) || mismatch_in_form(output, clean)) {
      output = clean;
    } else if (Tensor held = merged(output.tensor(), clean, output.tensor(), [] { return true; })) {
      output = std::move(held);
    }
  }
}

void Decision::note(size_t output, const Tensor& other) {
  const Tensor& clean = outputs_[output].tensor();
  Tensor& known = others_[output];
  if (known && known.shape() != clean.shape()) return;
  if (other.shape() != clean.shape()) {
    known = other;
  } else if (Tensor more = merged(known ? known : clean, other, clean, [] { return true; })) {
    known = std::move(more);
  }
  at_edge_ |= static_cast<bool>(known);
}

void Decision::note_own_rounding(Visit& visit, size_t output) {
  const Tensor& result = visit.call().result(output);
  if (!is_integer(result.declared()) || result.shape() != outputs_[output].tensor().shape()) return;
  const Rule rule = visit.kernel().error_rule(visit.call(), output);
  if (rule.excuses.empty()) return;
  Tensor other = result.clone();
  const auto try_neighbours = [&](int64_t i) {
    const double value = element_at(result, i);
    for (const double neighbour : {value - 1, value + 1}) {
      const auto allows = [&](const Rule::Excuse& excuse) { return excuse(i, neighbour).kind == Ruling::Kind::Ok; };
      if (std::none_of(rule.excuses.begin(), rule.excuses.end(), allows)) continue;
      convert(DType::Float64, &neighbour, other.dtype(), static_cast<char*>(other.raw()) + i * size_of(other.dtype()),
              1);
      return;
    }
  };
  if (rule.edges) {
    for (const int64_t i : rule.edges()) try_neighbours(i);
  } else {
    for (int64_t i = 0; i < result.size(); ++i) try_neighbours(i);
  }
  note(output, other.narrowed());
}

void Decision::find_edges(Visit& visit, bool first_time) {
  Call& call = visit.call();
  for (const double factor : {kEnlargement, -kEnlargement}) {
    std::vector<Value> inputs = inputs_;
    bool moved = false;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!may_be_noisy(inputs[i]) || mismatch_in_form(call.value(i), inputs[i])) continue;
      inputs[i] = enlarged(inputs[i].tensor(), call.data<double>(i), factor);
      moved = true;
    }
    if (!moved) break;
    const std::vector<Value> outputs = call.rerun(std::move(inputs), true);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs_[i].is_tensor()) note(i, outputs[i].tensor());
    }
  }
  if (first_time && is_quantizer(visit.node()) && outputs_[0].is_tensor()) note_own_rounding(visit, 0);
}

void Decision::jump(Visit& visit, uint64_t run) const {
  Random random(run, visit.id());
  for (size_t i = 0; i < others_.size(); ++i) {
    if (!others_[i]) continue;
    Value& output = *visit.outputs()[i];
    const Tensor& clean = outputs_[i].tensor();
    if (mismatch_in_form(output, clean)) continue;  // An earlier jump has changed the shapes.
    if (others_[i].shape() != clean.shape()) {
      if (run % 2 == 0) output = others_[i];
    } else if (Tensor moved =
                   merged(output.tensor(), others_[i], clean, [&] { return run == 0 || random.bits() % 2 == 0; })) {
      output = std::move(moved);
    }
  }
}

}  // namespace lockstep
