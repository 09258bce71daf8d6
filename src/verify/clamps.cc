#include "verify/clamps.h"

#include <algorithm>

#include "model/schema.h"
#include "verify/inputs/hints.h"

namespace lockstep {
namespace {

bool holds_numbers(const Value& value) {
  if (!value.is_tensor()) return false;
  const DType type = value.tensor().dtype();
  return is_float(type) || is_integer(type) || type == DType::Bool;
}

bool any_is(const Tensor& tensor, bool set) {
  const Tensor numbers = tensor.as<double>();
  return std::ranges::any_of(numbers.span<double>(), [&](double x) { return (x != 0) == set; });
}

// Whether some element of `after` lies that way from its twin in `before`.
bool moved(const Tensor& before, const Tensor& after, bool up) {
  if (before.size() != after.size()) return true;
  const Tensor a = before.as<double>();
  const Tensor b = after.as<double>();
  return !std::ranges::equal(a.span<double>(), b.span<double>(),
                             [&](double x, double y) { return !(up ? y > x : y < x); });
}

// Whether the first output is another without the attribute.
bool matters(Visit& visit, const char* attribute) {
  Node without = visit.node();
  without.erase(attribute);
  resolve(without, visit.opsets());
  const std::unique_ptr<Kernel> kernel = Registry::builtin().make(without);
  std::vector<Value> values(visit.call().input_count() + visit.outputs().size());
  std::vector<Value*> inputs, outputs;
  for (size_t i = 0; i < visit.call().input_count(); ++i) inputs.push_back(&(values[i] = visit.call().value(i)));
  for (const Value* output : visit.outputs())
    outputs.push_back(output != nullptr ? &values[inputs.size() + outputs.size()] : nullptr);
  if (kernel == nullptr) return true;
  Call(*kernel, {.inputs = inputs, .outputs = outputs, .exact = true}).run();
  return !std::ranges::equal(outputs, visit.outputs(),
                             [](const Value* a, const Value* b) { return a == nullptr || identical(*a, *b); });
}

}  // namespace

void note_clamps(Visit& visit, Clamps& clamps) {
  const Node& node = visit.node();
  const std::string& op = node.op_type;
  const auto note = [&](const char* part, FunctionRef<bool()> acts) {
    bool& acted = clamps[fmt::format("{} of {}", part, describe(node))];
    acted = acted || acts();
  };
  if (visit.has_bodies()) return;
  for (const char* attribute : {"clip", "softcap"}) {
    const Attribute* limit = node.find(attribute);
    if (limit != nullptr && limit->floats.size() == 1 && limit->floats[0] > 0)
      note(fmt::format("the {}", attribute).c_str(), [&] { return matters(visit, attribute); });
  }
  const bool clamps_or_masks = op == "Clip" || op == "Relu" || op == "Max" || op == "Min" || op == "Where";
  if (!clamps_or_masks || !node.domain.empty() || visit.outputs()[0] == nullptr) return;
  const Call& call = visit.call();
  if (op == "Where") {
    note("the first choice", [&] { return any_is(call.input(0), true); });
    note("the second choice", [&] { return any_is(call.input(0), false); });
    return;
  }
  if (!holds_numbers(*visit.outputs()[0])) return;
  const bool extreme = op == "Max" || op == "Min";
  if (extreme && (call.input_count() != 2 || (call.input(0).size() > 1) == (call.input(1).size() > 1))) return;
  const Tensor& data = call.input(extreme && call.input(1).size() > 1 ? 1 : 0);
  const auto bounds = [&](size_t input, const char* attribute) {
    constexpr double kUnbounded = 3e38;  // The defaults are float32's limits.
    const bool lone = call.has_input(input) && call.input(input).size() == 1;
    return std::fabs(lone ? call.input(input).item<double>() : node.attr<double>(attribute, kUnbounded)) < kUnbounded;
  };
  if (op == "Relu" || op == "Max" || (op == "Clip" && bounds(1, "min")))
    note("the lower bound", [&] { return moved(data, call.result(0), true); });
  if (op == "Min" || (op == "Clip" && bounds(2, "max")))
    note("the upper bound", [&] { return moved(data, call.result(0), false); });
}

void note_masks(const Feeds& feeds, Clamps& clamps) {
  for (const auto& [name, value] : feeds) {
    if (holds_numbers(value) && inputs::mentions(name, {"mask"}))
      clamps[fmt::format("the mask '{}'", name)] = any_is(value.tensor(), false) && any_is(value.tensor(), true);
  }
}

}  // namespace lockstep
