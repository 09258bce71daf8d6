// What `lockstep diff` and `lockstep precision` need of the engine.

#include <nanobind/stl/set.h>

#include <algorithm>
#include <cmath>

#include "bindings.h"
#include "report.h"
#include "verify/referee.h"

namespace lockstep::python {
namespace {

using namespace nb::literals;
using Names = std::set<std::string>;

// The main graph as the fields of the classes in lockstep.comparing.outline.
nb::dict outline(const Model& model) {
  nb::list nodes;
  nb::list weights;
  nb::dict input_types;
  for (const Initializer& weight : model.graph.initializers) weights.append(to_text(weight.name));
  for (const ValueInfo& input : model.graph.inputs) {
    const bool typed = input.type.kind == Type::Kind::Tensor && input.type.dtype != DType::Undefined;
    if (typed) input_types[to_text(input.name)] = to_python(Tensor(input.type.dtype, {0})).attr("dtype");
  }
  for (const Node& node : model.graph.nodes) {
    nb::dict attributes;
    for (const Attribute& attribute : node.attributes)
      attributes[to_text(attribute.name)] = to_text(describe(attribute));
    nodes.append(nb::make_tuple(to_text(node.label()), !node.name.empty(), to_text(node.domain), to_text(node.op_type),
                                to_texts(node.inputs), to_texts(names_read(node)), to_texts(node.outputs), attributes));
  }
  nb::dict result;
  result["nodes"] = nodes;
  result["initializers"] = weights;
  result["input_types"] = input_types;
  return result;
}

nb::object weight(const Model& model, const std::string& name) {
  for (const Initializer& held : model.graph.initializers) {
    if (held.name == name) return to_python(held.tensor);
  }
  for (const Node& node : model.graph.nodes) {
    if (node.op_type != "Constant" || !node.has_output(0) || node.outputs[0] != name) continue;
    const Attribute* value = node.find("value");
    if (value != nullptr && value->tensors.size() == 1) return to_python(value->tensors[0]);
  }
  return nb::none();
}

Case case_for(const Model& model, const nb::dict& feeds, const std::vector<std::string>& outputs) {
  Case result{model, to_feeds(feeds, model.graph)};
  result.model.graph.outputs.clear();
  for (const std::string& name : outputs) result.model.graph.outputs.push_back({name});
  return result;
}

// The outputs, the nodes that the oracle refused, and those that are random or overflow.
nb::tuple watch_exact(const Model& model, const nb::dict& feeds, nb::handle watch) {
  const Case given{model, to_feeds(feeds, model.graph)};
  const auto show = [&](Visit& visit) {
    if (watch.is_none()) return;
    for (size_t i = 0; visit.parent() == nullptr && i < visit.outputs().size(); ++i) {
      const Value* value = visit.outputs()[i];
      if (value == nullptr) continue;
      const nb::gil_scoped_acquire acquired;
      watch(to_text(visit.node().outputs[i]), to_python(*value),
            to_text(value->is_tensor() ? name(value->tensor().declared()) : ""));
    }
  };
  const auto oracle = without_gil([&] { return std::make_unique<Oracle>(given, OracleOptions{.watch = show}); });
  nb::list outputs;
  nb::list refusals;
  nb::list unrepeatable;
  for (const Value& output : oracle->outputs()) outputs.append(to_python(output.narrowed()));
  for (const auto& [index, refusal] : oracle->refusals())
    refusals.append(nb::make_tuple(index, to_text(refusal.message), refusal.unsupported));
  for (const auto& [index, why] : oracle->unrepeatable())
    unrepeatable.append(nb::make_tuple(index, to_text(why.reason)));
  return nb::make_tuple(outputs, refusals, unrepeatable);
}

void watch_noise(const Model& model, const nb::dict& feeds, const std::vector<std::string>& names, int runs,
                 nb::handle watch) {
  const Case given = case_for(model, feeds, names);
  const auto oracle = without_gil([&] { return std::make_unique<Oracle>(given, OracleOptions{}); });
  for (int run = 0; run < runs; ++run) {
    auto values = without_gil([&] { return oracle->noisy_run(Oracle::Pass::Smooth, run); });
    for (size_t i = 0; values && i < names.size(); ++i) watch(to_text(names[i]), to_python(std::move((*values)[i])));
  }
}

nb::list judge_outputs(const Model& model, const nb::dict& feeds, const std::vector<std::string>& names,
                       const nb::dict& values) {
  const Case given = case_for(model, feeds, names);
  const Feeds typed = to_feeds(values, {.inputs = model.graph.outputs});
  std::vector<Value> got;
  for (const std::string& name : names) got.push_back(typed.at(name));
  const auto referee = without_gil([&] { return std::make_unique<Referee>(given); });
  nb::list results;
  for (size_t k = 0; k < names.size(); ++k) {
    std::vector<bool> skipped(names.size(), true);
    skipped[k] = false;
    const Outcome outcome = without_gil([&] { return referee->judge(got, skipped); });
    results.append(
        nb::make_tuple(outcome.gravest.verdict == Verdict::Ok, outcome.outputs[k].tolerance, outcome.needed_jumps));
  }
  return results;
}

// Runs a float32 model as its copy in a narrower type would run: each node works in float32 and rounds its outputs.
class Narrowing {
 public:
  Narrowing(Model model, const std::string& type) : model_(std::move(model)), type_(dtype_from_name(type)) {
    for (const Initializer& weight : model_.graph.initializers) weights_[weight.name] = rounded(weight.tensor, true);
  }

  nb::list run(const nb::dict& feeds, const std::vector<bool>& kept, const Names& kept_weights, bool casts) const {
    if (kept.size() != model_.graph.nodes.size()) fail("expected a flag for each of the model's nodes");
    Model model = model_;
    for (auto& [name, tensor] : model.graph.initializers) {
      if (!kept_weights.contains(name)) tensor = weights_.at(name).tensor();
    }
    Feeds values = to_feeds(feeds, model.graph);
    Rounder rounder(*this, kept, casts);
    for (auto& [name, value] : values) {
      if (casts) value = rounded(value);
      if (!casts) rounder.wide.insert(name);
    }
    return to_python(without_gil([&] { return Program(model, kAsWritten).run(values, &rounder); }));
  }

  // Shows each node's float32 outputs beside those that it gives when it alone is narrow, or None if it then fails.
  void watch_each(const nb::dict& feeds, nb::handle watch) const {
    const Feeds values = to_feeds(feeds, model_.graph);
    Prober prober(*this, watch);
    without_gil([&] { return Program(model_, kAsWritten).run(values, &prober); });
  }

 private:
  static inline const EngineOptions kAsWritten{.optimize = false, .cache = false};

  struct Rounder final : Observer {
    Rounder(const Narrowing& narrowing, const std::vector<bool>& kept, bool casts)
        : narrowing(narrowing), kept(kept), casts(casts) {}

    void observe(Visit& visit) override {
      const Visit* top = &visit;
      while (top->parent() != nullptr) top = top->parent();
      const bool narrow = !kept[top->index()];
      const Node& node = visit.node();
      const auto is_wide = [&](const std::string& name) { return top != &visit || wide.contains(name); };
      if (narrow && !visit.has_bodies() && std::any_of(node.inputs.begin(), node.inputs.end(), is_wide)) {
        std::vector<Value> outputs = narrowing.rerun(visit, {});
        for (size_t i = 0; i < outputs.size(); ++i) visit.call().set(i, std::move(outputs[i]));
      } else {
        visit.run();
      }
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        Value* output = visit.outputs()[i];
        if (output == nullptr) continue;
        if (narrow || (casts && top == &visit)) *output = narrowing.rounded(*output, narrow && is_literal(node));
        if (!narrow && !casts && top == &visit) wide.insert(node.outputs[i]);
      }
    }

    const Narrowing& narrowing;
    const std::vector<bool>& kept;
    bool casts;  // Whether a tensor between two kept nodes is rounded too.
    Names wide;
  };

  struct Prober final : Observer {
    Prober(const Narrowing& narrowing, nb::handle watch)
        : narrowing(narrowing), watch(watch), constants(narrowing.weights_) {}

    void observe(Visit& visit) override {
      visit.run();
      if (visit.parent() != nullptr) return;
      std::vector<Value> wide;
      for (const Value* output : visit.outputs()) wide.push_back(output != nullptr ? *output : Value());
      std::vector<Value> narrow = wide;
      try {
        if (!visit.has_bodies()) narrow = narrowing.rerun(visit, constants);
      } catch (const Error&) {
        narrow.assign(wide.size(), {});
      }
      for (Value& value : narrow) value = narrowing.rounded(value, is_literal(visit.node()));
      if (is_literal(visit.node()) && !narrow.empty()) constants[visit.node().outputs[0]] = narrow[0];
      const nb::gil_scoped_acquire acquired;
      watch(visit.index(), to_python(std::move(wide)), to_python(std::move(narrow)));
    }

    const Narrowing& narrowing;
    nb::handle watch;
    Feeds constants;
  };

  static bool is_literal(const Node& node) { return node.op_type == "Constant" || node.op_type == "ConstantOfShape"; }

  // The node's outputs on rounded inputs. `known` holds some of those already.
  std::vector<Value> rerun(Visit& visit, const Feeds& known) const {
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

  // ONNX Runtime's converter keeps a stored float16 constant finite and non-zero, which `stored` asks for.
  Value rounded(const Value& value, bool stored = false) const {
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

  Model model_;
  DType type_;
  Feeds weights_;
};

}  // namespace

void bind_comparing(nb::module_& m) {
  m.def("outline", outline, "model"_a);
  m.def("weight", weight, "model"_a, "name"_a);
  m.def("watch_exact", watch_exact, "model"_a, "feeds"_a, "watch"_a.none());
  m.def("watch_noise", watch_noise, "model"_a, "feeds"_a, "names"_a, "runs"_a, "watch"_a);
  m.def("judge_outputs", judge_outputs, "model"_a, "feeds"_a, "names"_a, "values"_a);
  nb::class_<Narrowing>(m, "Narrowing")
      .def(nb::init<Model, const std::string&>(), "model"_a, "type"_a)
      .def("run", &Narrowing::run, "feeds"_a, "kept"_a, "kept_weights"_a, "casts"_a)
      .def("watch_each", &Narrowing::watch_each, "feeds"_a, "watch"_a);
}

}  // namespace lockstep::python
