#include "engine/narrow_simulator.h"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

bool is_literal(const Node& node) { return node.op_type == "Constant" || node.op_type == "ConstantOfShape"; }

std::vector<Value> run_as_written(const Model& model, const Feeds& feeds, Observer& observer) {
  std::vector<std::string> fed;
  for (const auto& [name, value] : feeds) fed.push_back(name);
  return Program(model, {.optimize = false, .cache = false}, fed).run(feeds, &observer);
}

}  // namespace

class NarrowSimulator::Rounder final : public Observer {
 public:
  // `wide` names the tensors that hold more digits than the narrow type has.
  Rounder(const NarrowSimulator& simulator, const Kept& kept, std::set<std::string> wide)
      : simulator_(simulator), kept_(kept), wide_(std::move(wide)) {}

  void observe(Visit& visit) override {
    const Visit* top = &visit;
    while (top->parent() != nullptr) top = top->parent();
    const bool narrow = !kept_.nodes[top->index()];
    const Node& node = visit.node();
    const auto is_wide = [&](const std::string& name) { return top != &visit || wide_.contains(name); };
    if (narrow && !visit.has_bodies() && std::any_of(node.inputs.begin(), node.inputs.end(), is_wide)) {
      std::vector<Value> outputs = simulator_.rerun(visit, {});
      for (size_t i = 0; i < outputs.size(); ++i) visit.call().set(i, std::move(outputs[i]));
    } else {
      visit.run();
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      Value* output = visit.outputs()[i];
      if (output == nullptr) continue;
      if (narrow || (kept_.casts && top == &visit)) *output = simulator_.rounded(*output, narrow && is_literal(node));
      if (!narrow && !kept_.casts && top == &visit) wide_.insert(node.outputs[i]);
    }
  }

 private:
  const NarrowSimulator& simulator_;
  const Kept& kept_;
  std::set<std::string> wide_;
};

class NarrowSimulator::Prober final : public Observer {
 public:
  Prober(const NarrowSimulator& simulator, const Feeds& feeds, Watch watch)
      : simulator_(simulator), watch_(watch), constants_(simulator.weights_) {
    for (const auto& [name, value] : feeds) constants_.erase(name);
  }

  void observe(Visit& visit) override {
    visit.run();
    if (visit.parent() != nullptr) return;
    std::vector<Value> wide;
    for (const Value* output : visit.outputs()) wide.push_back(output != nullptr ? *output : Value());
    std::vector<Value> narrow = wide;
    try {
      if (!visit.has_bodies()) narrow = simulator_.rerun(visit, constants_);
    } catch (const Error&) {
      narrow.assign(wide.size(), {});
    }
    for (Value& value : narrow) value = simulator_.rounded(value, is_literal(visit.node()));
    if (is_literal(visit.node()) && !narrow.empty()) constants_[visit.node().outputs[0]] = narrow[0];
    watch_(visit.index(), std::move(wide), std::move(narrow));
  }

 private:
  const NarrowSimulator& simulator_;
  Watch watch_;
  Feeds constants_;
};

NarrowSimulator::NarrowSimulator(Model model, DType type) : model_(std::move(model)), type_(type) {
  for (const Initializer& weight : model_.graph.initializers) weights_[weight.name] = rounded(weight.tensor, true);
}

std::vector<Value> NarrowSimulator::run(Feeds feeds, const Kept& kept) const {
  if (kept.nodes.size() != model_.graph.nodes.size()) fail("expected a flag for each of the model's nodes");
  Model model = model_;
  for (auto& [name, tensor] : model.graph.initializers) {
    if (!kept.weights.contains(name)) tensor = weights_.at(name).tensor();
  }
  std::set<std::string> wide;
  for (auto& [name, value] : feeds) {
    if (kept.casts) value = rounded(value);
    if (!kept.casts) wide.insert(name);
  }
  Rounder rounder(*this, kept, std::move(wide));
  return run_as_written(model, feeds, rounder);
}

void NarrowSimulator::watch_each(const Feeds& feeds, Watch watch) const {
  Prober prober(*this, feeds, watch);
  run_as_written(model_, feeds, prober);
}

std::vector<Value> NarrowSimulator::rerun(Visit& visit, const Feeds& known) const {
  const Node& node = visit.node();
  std::vector<Value> inputs;
  for (size_t i = 0; i < visit.call().input_count(); ++i) {
    const auto found = known.find(node.inputs[i]);
    const bool scales = node.op_type == "Resize" && i == (node.version < 11 ? 1 : 2);  // They are always float32.
    const Value& value = visit.call().value(i);
    inputs.push_back(scales ? value : found != known.end() ? found->second : rounded(value));
  }
  return visit.call().rerun(std::move(inputs), false);
}

Value NarrowSimulator::rounded(const Value& value, bool stored) const {
  if (!value.is_tensor() || value.tensor().declared() != DType::Float32) return value;
  Tensor tensor = value.tensor().as<float>();
  if (stored && type_ == DType::Float16) {
    tensor = tensor.clone();
    for (float& x : tensor.span<float>()) {
      if (x != 0 && std::isfinite(x)) x = std::copysign(std::clamp(std::fabs(x), 0x1p-24F, 65504.0F), x);
    }
  }
  return tensor.stored_as(type_).as<float>();
}

}  // namespace lockstep
