#include "verify/steps.h"

#include <cstring>

#include "core/threads.h"
#include "ops/math/elementwise.h"
#include "verify/compare.h"

namespace lockstep {
namespace {

// A float32 library function may be 6 σ off. With the noise this much larger, each run reaches an edge that is so near
// with a chance of 5 in 6.
constexpr double kEnlargement = 32;
// A 16-bit result is rounded once, and is at most 2 σ off. More would put every element of a quantiser at an edge.
constexpr double kCoarseEnlargement = 8;

bool is_floats(const Value& value) { return value.is_tensor() && is_float(value.tensor().declared()); }

// A float output may also pass noise through, as ThresholdedRelu does. What moves further than that has jumped: by a
// quarter, as whole numbers do, or by more than enlarged noise can in a tensor of this size.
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

// `clean`, moved by `factor` times as much as `noisy` is.
Tensor enlarged(const Tensor& clean, const double* noisy, double factor) {
  const Tensor wide = clean.as<double>();
  Tensor result = wide.like(wide.shape());
  const auto* x = wide.data<double>();
  auto* y = result.data<double>();
  parallel_for(wide.size(), grain_for(1), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const double noise = noisy[i] - x[i];
      y[i] = std::isfinite(noise) ? x[i] + factor * noise : noisy[i];
    }
  });
  return result;
}

void move_steps(Visit& visit, FunctionRef<double(bool saturated)> move) {
  Value* output = visit.outputs()[0];
  if (output == nullptr || !is_integer(output->tensor().declared())) return;
  Tensor steps = output->tensor().clone();
  const double low = lowest(steps.declared());
  const double high = highest(steps.declared());
  for (int64_t i = 0; i < steps.size(); ++i) {
    const double step = element_at(steps, i);
    if (const double by = move(step <= low || step >= high); by != 0)
      set_element(steps, i, std::clamp(step + by, low, high));
  }
  *output = std::move(steps);
}

}  // namespace

std::optional<Decision::Kind> Decision::kind_of(Visit& visit) {
  const Role role = visit.kernel().role(0);
  if (role == Role::ReadsShape) return std::nullopt;
  if (role == Role::Quantizes) return Kind::Quantizer;
  Call& call = visit.call();
  bool reads_floats = false;
  for (size_t i = 0; i < call.input_count(); ++i) reads_floats |= is_floats(call.value(i));
  std::optional<Kind> kind;
  for (size_t i = 0; reads_floats && i < call.output_count(); ++i) {
    if (!call.wants(i) || !visit.outputs()[i]->is_tensor()) continue;
    if (!is_float(call.result(i).declared())) return Kind::Label;
    const Rule rule = visit.kernel().error_rule(call, i);
    if (rule.steps || rule.has_domain) kind = rule.steps ? Kind::Number : Kind::Domain;
  }
  return kind;
}

Decision::Decision(Visit& visit, Kind kind) : kind_(kind), others_(visit.outputs().size()) {
  for (size_t i = 0; kind != Kind::Fixed && i < visit.call().input_count(); ++i)
    inputs_.push_back(visit.call().value(i));
  for (const Value* output : visit.outputs()) outputs_.push_back(output != nullptr ? *output : Value());
}

// `base`, with the elements of `other` that have jumped from `clean` and that `chosen` picks; absent if there are none.
Tensor Decision::merged(const Tensor& base, const Tensor& other, const Tensor& clean,
                        FunctionRef<bool(int64_t)> chosen) const {
  const bool floats = is_float(clean.declared());
  const Tensor source = floats ? other.as<double>() : other;
  Tensor result;
  const auto take = [&](int64_t i) {
    if (!chosen(i)) return;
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
    const bool jumped = kind_ == Kind::Domain ? std::isfinite(values.got(i)) != std::isfinite(values.right(i))
                                              : !(values.error(i) <= threshold);
    if (jumped) take(i);
  }
  return result;
}

void Decision::hold(Visit& visit) const {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!outputs_[i].is_tensor()) continue;
    Value& output = *visit.outputs()[i];
    const Tensor& clean = outputs_[i].tensor();
    if (kind_ == Kind::Fixed || !is_float(clean.declared()) || mismatch_in_form(output, clean)) {
      output = clean;
    } else if (Tensor held = merged(output.tensor(), clean, output.tensor(), [](int64_t) { return true; })) {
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
  } else if (Tensor more = merged(known ? known : clean, other, clean, [](int64_t) { return true; })) {
    known = std::move(more);
  }
  at_edge_ |= static_cast<bool>(known);
}

int64_t Decision::edges() const {
  int64_t count = 0;
  for (size_t i = 0; i < others_.size(); ++i) {
    if (!others_[i]) continue;
    const Tensor& clean = outputs_[i].tensor();
    if (others_[i].shape() != clean.shape()) {
      ++count;
      continue;
    }
    merged(clean, others_[i], clean, [&](int64_t) {
      ++count;
      return false;
    });
  }
  return count;
}

void Decision::find_own_edges(Visit& visit) {
  if (kind_ != Kind::Quantizer || !outputs_[0].is_tensor()) return;
  const Tensor& result = visit.call().result(0);
  if (!is_integer(result.declared()) || result.shape() != outputs_[0].tensor().shape()) return;
  const Rule rule = visit.kernel().error_rule(visit.call(), 0);
  if (rule.excuses.empty()) return;
  Tensor other = result.clone();
  const auto try_neighbours = [&](int64_t i) {
    const double value = element_at(result, i);
    for (const double neighbour : {value - 1, value + 1}) {
      if (ask_excuses(rule, i, neighbour).kind == Ruling::Kind::Ok) return set_element(other, i, neighbour);
    }
  };
  if (rule.edges) {
    for (const int64_t i : rule.edges()) try_neighbours(i);
  } else {
    for (int64_t i = 0; i < result.size(); ++i) try_neighbours(i);
  }
  note(0, other.narrowed());
}

void Decision::note_edges(size_t output, const Departure& seen) {
  if (seen.at_edge.empty() || !outputs_[output].is_tensor() || mismatch_in_form(seen.value, outputs_[output])) return;
  Tensor other = outputs_[output].tensor().clone();
  const Tensor source = seen.value.tensor().stored_as(other.dtype());
  for (const int64_t i : seen.at_edge) copy_elements(source, i, other, i, 1);
  note(output, other);
}

// Empty if the node's inputs are the clean ones, or if it refuses those so moved.
std::vector<Value> Decision::outputs_for(Call& call, double factor) const try {
  std::vector<Value> inputs;
  bool moved = false;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Value& now = call.value(i);
    const bool noisy = is_floats(now) && !mismatch_in_form(now, inputs_[i]) && !identical(now, inputs_[i]);
    inputs.push_back(noisy ? enlarged(inputs_[i].tensor(), call.data<double>(i), factor) : now);
    moved |= noisy;
  }
  return moved ? call.rerun(std::move(inputs), true) : std::vector<Value>();
} catch (const Error&) {
  return {};
}

void Decision::find_edges(Visit& visit, bool coarse) {
  if (kind_ == Kind::Fixed) return;
  const auto note_all = [&](size_t count, const auto& output) {
    for (size_t i = 0; i < count; ++i) {
      if (outputs_[i].is_tensor()) note(i, output(i));
    }
  };
  for (const double sign : {1, -1}) {
    const std::vector<Value> outputs = outputs_for(visit.call(), sign * (coarse ? kCoarseEnlargement : kEnlargement));
    note_all(outputs.size(), [&](size_t i) { return outputs[i].tensor(); });
  }
  // The noise may also be in the node's attributes. And where it crosses an edge as it is, it does so by the least.
  note_all(outputs_.size(), [&](size_t i) { return visit.call().result(i); });
}

void Decision::exaggerate(Visit& visit, double factor) const {
  std::vector<Value> outputs = outputs_for(visit.call(), factor);
  for (size_t i = 0; i < outputs.size(); ++i) visit.call().set(i, std::move(outputs[i]));
}

void Decision::jump(Visit& visit, uint64_t run) const {
  if (kind_ == Kind::Fixed) return hold(visit);
  Random random(run, visit.id());
  for (size_t i = 0; i < others_.size(); ++i) {
    if (!outputs_[i].is_tensor()) continue;
    Value& output = *visit.outputs()[i];
    const Tensor& clean = outputs_[i].tensor();
    if (mismatch_in_form(output, clean)) continue;  // A jump has changed the shapes already.
    // A NaN spreads, and would hide how far the other jumps go. So every other run keeps to the finite side.
    const bool stays_finite = kind_ == Kind::Domain && run % 2 == 1;
    if (stays_finite) hold(visit);
    const Tensor& other = others_[i];
    if (!other) continue;
    if (other.shape() != clean.shape()) {
      if (run % 2 == 0) output = other;
      continue;
    }
    const bool numbers = clean.dtype() != DType::String && !is_complex(clean.dtype());
    const auto chosen = [&](int64_t k) {
      if (stays_finite) return std::isfinite(element_at(other, k));
      // An earlier jump may have moved the element further than its own edge would.
      if (numbers && !is_float(clean.declared()) && element_at(output.tensor(), k) != element_at(clean, k))
        return false;
      if (numbers && (run == 2 || run == 3)) return (element_at(other, k) > element_at(clean, k)) == (run == 2);
      return run == 0 || random.bits() % 2 == 0;
    };
    if (Tensor moved = merged(output.tensor(), other, clean, chosen)) output = std::move(moved);
  }
}

void scatter_steps(Visit& visit, double mean_square, uint64_t run) {
  Random random(run, ~visit.id());
  const double size = std::ceil(std::sqrt(mean_square));
  move_steps(visit, [&](bool saturated) {
    if (saturated || random.uniform() * size * size >= mean_square) return 0.0;  // Most at an end are far past it.
    return random.bits() % 2 == 0 ? size : -size;
  });
}

void shift_steps(Visit& visit, bool up) {
  move_steps(visit, [up](bool /*saturated*/) { return up ? 1.0 : -1.0; });
}

}  // namespace lockstep
