#include "verify/departures.h"

#include <algorithm>

#include "core/convert.h"
#include "ops/math/elementwise.h"
#include "verify/compare.h"

namespace lockstep {
namespace {

bool holds_numbers(const Tensor& tensor) { return tensor.dtype() != DType::String && !is_complex(tensor.dtype()); }

// An output, and the changes that are made to it.
class Variation {
 public:
  Variation(Visit& visit, size_t output, int variant)
      : visit_(visit), output_(output), variant_(variant), exact_(visit.call().result(output)) {}

  Departure run(const Departure* seen, bool edges_too, const Value* recorded) && {
    const Rule rule = visit_.kernel().error_rule(visit_.call(), output_);
    const bool typed = recorded != nullptr && recorded->is_tensor() && recorded->tensor().declared() == type();
    if (rule.kind == Rule::Kind::Random) {
      replace_all(nullptr, Reason::Random, "the result is random");
    } else if (seen != nullptr && seen->whole) {
      replace_all(&seen->value, seen->kind, seen->reason);
    } else if (rule.kind == Rule::Kind::Unspecified) {
      replace_all(typed ? recorded : nullptr, Reason::Unspecified, rule.reason);
    } else if (rule.check && (rule.kind == Rule::Kind::Custom || (typed && mismatch_in_form(*recorded, exact_)))) {
      if (typed) take_if_allowed(rule, recorded->tensor());
      for (const Tensor& other : without_nan()) take_if_allowed(rule, other);
    } else if (holds_numbers(exact_)) {
      probe_excuses(rule, typed && !mismatch_in_form(*recorded, exact_) ? &recorded->tensor() : nullptr);
      cross_range();
      if (seen != nullptr && !mismatch_in_form(seen->value, exact_)) follow(*seen, edges_too);
    }
    return {.value = std::move(varied_), .kind = why_.first, .reason = std::move(why_.second)};
  }

 private:
  DType type() const { return exact_.declared(); }

  // A value that is nothing like the exact one. An integer may be an index, so it stays small.
  double far_from(double exact) const {
    if (!is_float(type()))
      return variant_ == 2 && exact > 1 ? exact - 1 : exact == variant_ % 2 ? 1 - exact : variant_ % 2;
    const double size = 1 + 2 * (std::isfinite(exact) ? std::fabs(exact) : 0);
    return variant_ == 0 ? (exact == 0 ? 1 : 0) : variant_ == 1 ? size : -size;
  }

  void set(int64_t i, double value, Reason kind, const std::string& reason) {
    if (!varied_) {
      varied_ = (is_float(type()) ? exact_.as<double>() : exact_).clone();
      why_ = {kind, reason};
    }
    set_element(varied_, i, value);
  }

  void replace_all(const Value* likeliest, Reason kind, const std::string& reason) {
    if (likeliest != nullptr && likeliest->is_tensor() && (variant_ == 0 || !holds_numbers(exact_))) {
      varied_ = likeliest->tensor();
      why_ = {kind, reason};
      return;
    }
    for (int64_t i = 0; holds_numbers(exact_) && i < exact_.size(); ++i)
      set(i, far_from(element_at(exact_, i)), kind, reason);
  }

  // The node's results where a NaN in its inputs counts as the least number, and as the greatest: what drops one does
  // either. There are none if it reads no NaN.
  std::vector<Tensor> without_nan() const try {
    const Call& call = visit_.call();
    std::vector<Tensor> results;
    for (const double sign : {variant_ == 1 ? 1 : -1, variant_ == 1 ? -1 : 1}) {
      std::vector<Value> inputs;
      bool any = false;
      for (size_t k = 0; k < call.input_count(); ++k) {
        inputs.push_back(call.value(k));
        if (!inputs[k].is_tensor() || !is_float(inputs[k].tensor().declared()) || all_finite(inputs[k].tensor()))
          continue;
        Tensor values = inputs[k].tensor().as<double>().clone();
        for (double& x : values.span<double>()) {
          any |= std::isnan(x);
          x = std::isnan(x) ? sign * kInfinity : x;
        }
        inputs[k] = std::move(values);
      }
      if (any) results.push_back(call.rerun(std::move(inputs), true)[output_].tensor().narrowed());
    }
    return results;
  } catch (const Error&) {
    return {};
  }

  void take_if_allowed(const Rule& rule, const Tensor& recorded) {
    if (varied_ || identical(recorded, exact_.narrowed())) return;
    const Ruling ruling = rule.check(recorded);
    if (ruling.kind > Ruling::Kind::Unspecified) return;
    varied_ = recorded;
    why_ = {ruling.kind == Ruling::Kind::Ok ? Reason::Edge : Reason::Unspecified,
            ruling.reason.empty() ? "the operator has several right results" : ruling.reason};
  }

  // An excuse only answers for a given value, so it is asked about those that a runtime might give.
  void probe_excuses(const Rule& rule, const Tensor* recorded) {
    if (rule.excuses.empty()) return;
    std::vector<Tensor> dropped = without_nan();
    std::erase_if(dropped, [&](const Tensor& other) { return other.shape() != exact_.shape(); });
    std::vector<double> probes;
    for (int64_t i = 0; i < exact_.size(); ++i) {
      const double exact = element_at(exact_, i);
      probes.clear();
      if (recorded != nullptr && variant_ == 0) probes.push_back(element_at(*recorded, i));
      if (variant_ > 0) probes.push_back(far_from(exact));
      for (const Tensor& other : dropped) {
        // An infinity is only what stood in for the NaN, where nothing else was there.
        if (!std::isinf(element_at(other, i)) || variant_ > 0) probes.push_back(element_at(other, i));
      }
      if (variant_ == 0) probes.push_back(far_from(exact));
      probes.push_back(is_float(type()) && std::isfinite(exact) ? std::numeric_limits<double>::quiet_NaN() : 0);
      for (const double probe : probes) {
        if (distance(probe, is_float(type()) ? round_to(type(), exact) : exact, kInfinity) == 0) continue;
        const Ruling ruling = ask_excuses(rule, i, probe);
        if (ruling.kind != Ruling::Kind::Unspecified) continue;
        set(i, probe, Reason::Unspecified, ruling.reason);
        break;
      }
    }
  }

  // The oracle computes without overflow but casts with it, and a runtime may do either the other way.
  void cross_range() {
    if (!is_float(type()) || type() == DType::Float64) return;
    const Call& call = visit_.call();
    const bool casts = visit_.kernel().role(output_) == Role::Converts && is_float(call.input(0).declared());
    const Tensor& source = casts ? call.input(0) : exact_;
    if (largest_magnitude(source) <= highest(type())) return;
    const std::string reason = fmt::format("the result overflows {}", type());
    for (int64_t i = 0; i < exact_.size(); ++i) {
      const double wide = element_at(source, i);
      if (!(std::fabs(wide) > highest(type())) || std::isinf(wide)) continue;
      const double exact = element_at(exact_, i);
      if (std::isinf(exact)) {
        if (variant_ > 0) set(i, wide, Reason::Overflow, reason);
      } else if (exact == wide) {
        set(i, round_to(type(), wide), Reason::Overflow, reason);
      }
    }
  }

  void follow(const Departure& seen, bool edges_too) {
    for (const int64_t i : seen.open) {
      set(i, variant_ == 0 ? element_at(seen.value.tensor(), i) : far_from(element_at(exact_, i)), seen.kind,
          seen.reason);
    }
    for (size_t k = 0; edges_too && k < seen.at_edge.size(); ++k) {
      const int64_t i = seen.at_edge[k];
      set(i, element_at(seen.value.tensor(), i), Reason::Edge, "the operator has several right results");
    }
  }

  Visit& visit_;
  size_t output_;
  int variant_;
  Tensor exact_, varied_;
  std::pair<Reason, std::string> why_;
};

}  // namespace

Ruling ask_excuses(const Rule& rule, int64_t element, double got) {
  Ruling ruling;
  for (const Rule::Excuse& excuse : rule.excuses) {
    ruling = excuse(element, got);
    if (ruling.kind != Ruling::Kind::Wrong) break;
  }
  return ruling;
}

Departure vary_open_elements(Visit& visit, size_t output, int variant, const Departure* seen, bool edges_too,
                             const Value* recorded) {
  return Variation(visit, output, variant).run(seen, edges_too, recorded);
}

void set_element(Tensor& tensor, int64_t index, double value) {
  convert(DType::Float64, &value, tensor.dtype(), static_cast<char*>(tensor.raw()) + index * size_of(tensor.dtype()),
          1);
}

}  // namespace lockstep
