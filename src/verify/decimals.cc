#include "verify/decimals.h"

#include <charconv>
#include <cmath>

#include "model/schema.h"
#include "verify/compare.h"

namespace lockstep {
namespace {

// Adds `share` of the way from the exact outputs to the `moved` ones to each float64 tensor of `outputs`.
void add_share(std::vector<Value>& outputs, const std::vector<Value>& exact, const std::vector<Value>& moved,
               double share) {
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (!exact[k].is_tensor() || exact[k].tensor().declared() != DType::Float64 || mismatch_in_form(moved[k], exact[k]))
      continue;
    Tensor sum = outputs[k].tensor().clone();
    for (int64_t i = 0; i < sum.size(); ++i) {
      const double change = moved[k].tensor().data<double>()[i] - exact[k].tensor().data<double>()[i];
      if (std::isfinite(change)) sum.data<double>()[i] += share * change;
    }
    outputs[k] = std::move(sum);
  }
}

}  // namespace

// No attribute can hold the decimal. It lies between two float32 numbers, over which the outputs are linear to 2^-48.
std::vector<std::vector<Value>> with_decimal_attributes(const Oracle& oracle) try {
  constexpr size_t kMostAttributes = 16;
  Case changed = oracle.given();
  std::vector<std::pair<float*, double>> inexact;
  for (Node& node : changed.model.graph.nodes) {
    resolve(node, changed.model.opsets);
    for (Attribute& attribute : node.attributes) {
      for (float& value : attribute.floats) {
        const std::string shortest = fmt::format("{}", value);
        double decimal = value;
        std::from_chars(shortest.data(), shortest.data() + shortest.size(), decimal);
        if (std::isnormal(value) && decimal != value) inexact.emplace_back(&value, decimal);
      }
    }
  }
  if (inexact.empty() || inexact.size() > kMostAttributes) return {};
  std::vector<std::vector<Value>> readings(inexact.size() + 1, oracle.outputs());
  for (size_t k = 0; k < inexact.size(); ++k) {
    const auto [place, decimal] = inexact[k];
    const float held = std::exchange(*place, std::nextafter(*place, 0.0F));
    const double share = (decimal - held) / (static_cast<double>(*place) - held);
    const Oracle moved(changed, {});
    add_share(readings[k], oracle.outputs(), moved.outputs(), share);
    add_share(readings.back(), oracle.outputs(), moved.outputs(), share);
    *place = held;
  }
  return readings;
} catch (const Error&) {
  return {};
}

}  // namespace lockstep
