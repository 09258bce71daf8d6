#include "verify/narrowing.h"

#include <algorithm>
#include <cmath>

#include "model/nesting.h"

namespace lockstep {
namespace {

using Change = FunctionRef<Tensor(const Tensor&)>;

void change_constants(Graph& graph, Change change) {
  const auto apply = [&](Tensor& tensor) {
    if (is_float(tensor.dtype()) && size_of(tensor.dtype()) > 1) tensor = change(tensor);
  };
  for (Initializer& weight : graph.initializers) apply(weight.tensor);
  for (Node& node : graph.nodes) {
    for (Attribute& attribute : node.attributes) {
      std::for_each(attribute.tensors.begin(), attribute.tensors.end(), apply);
      if (attribute.floats.empty()) continue;
      const Tensor changed = change(Tensor::vector(attribute.floats));
      attribute.floats.assign(changed.span<float>().begin(), changed.span<float>().end());
    }
    edit_subgraphs(node, [&](Graph& subgraph) { change_constants(subgraph, change); });
  }
}

Model with_constants(Model model, Change change) {
  change_constants(model.graph, change);
  for (Function& function : model.functions) change_constants(function.body, change);
  return model;
}

// A number whose last bits are zero was most likely written as it stands, as 2, 0.5 and 255 are. Of the rounded
// float32 numbers one in 256 passes for such, and of the float16 ones one in 32.
bool looks_exact(double value, double unit) {
  int exponent = 0;
  const double digits =
      std::frexp(value, &exponent) / unit / std::min(256.0, std::exp2(std::floor(-std::log2(unit) / 2)));
  return digits == std::floor(digits);
}

Value rounded(const Value& value, DType type, bool saturate) {
  if (!value.is_tensor() || value.tensor().declared() != DType::Float32) return value;
  Tensor tensor = value.tensor().as<float>().clone();
  for (float& x : tensor.span<float>()) {
    if (std::isfinite(x)) x = static_cast<float>(decode_float(type, encode_float(type, x, saturate)));
  }
  return tensor;
}

struct Rounder final : Observer {
  explicit Rounder(DType type) : type(type) {}
  void observe(Visit& visit) override {
    visit.run();
    for (Value* output : visit.outputs()) {
      if (output != nullptr) *output = rounded(*output, type, false);
    }
  }
  DType type;
};

}  // namespace

Model with_nudged_constants(Model model, DType narrow, uint64_t run) {
  Random random(run / 2);
  return with_constants(std::move(model), [&](const Tensor& tensor) {
    const bool narrowed = narrow != DType::Undefined && tensor.dtype() == DType::Float32;
    if (!narrowed && narrow != DType::Undefined) return tensor;
    const double unit = unit_roundoff(narrowed ? narrow : tensor.dtype());
    const double top = highest(tensor.dtype()) / 2;
    Tensor values = tensor.as<double>().clone();
    for (double& x : values.span<double>()) {
      const double side = run % 2 == 0 ? random.uniform(-1, 1) : -random.uniform(-1, 1);
      if (!(std::fabs(x) < top) || (narrowed ? round_to(narrow, x) == x : looks_exact(x, unit))) continue;
      // Within its own type, less than a whole ulp would round back.
      x += x * unit * (narrowed ? side : std::copysign(1.5, side));
    }
    return values.narrowed();
  });
}

std::optional<std::vector<Value>> run_narrowed(const Case& given, DType type, Narrowed what) try {
  const Model model = with_constants(given.model, [&](const Tensor& x) { return rounded(x, type, true).tensor(); });
  const Program program(model, {.exact = true, .threads = thread_count(), .optimize = false, .cache = false});
  if (what == Narrowed::Weights) return program.run(given.feeds);
  Feeds feeds = given.feeds;
  for (auto& [name, value] : feeds) value = rounded(value, type, false);
  Rounder rounder(type);
  return program.run(feeds, &rounder);
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace lockstep
