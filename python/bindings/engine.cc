#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>

#include "engine/evaluator.h"
#include "engine/profiler.h"
#include "engine/recorder.h"
#include "hooks.h"
#include "model/io.h"

namespace lockstep::python {
namespace {

using namespace nb::literals;

class Engine {
 public:
  Engine(Model model, const EngineOptions& options) : evaluator_(std::move(model), options), exact_(options.exact) {}

  nb::list run(const nb::dict& feeds, const std::vector<std::string>& names, bool narrow, nb::handle trace,
               Recorder* recorder) const {
    const Feeds values = to_feeds(feeds, evaluator_.model().graph);
    Tracer tracer(trace, recorder);
    Observer* observer = trace.is_none() ? static_cast<Observer*>(recorder) : &tracer;
    return to_python(without_gil([&] {
      std::vector<Value> outputs = evaluator_.run(values, names, observer);
      if (!exact_) return outputs;
      for (Value& output : outputs) output = narrow ? output.narrowed() : widened(output);
      return outputs;
    }));
  }

 private:
  Evaluator evaluator_;
  bool exact_;
};

bool uses_any(const Model& model, const OperatorNames& operators) {
  bool found = false;
  const auto look = [&](const Node& node) { found |= operators.contains({node.domain, node.op_type}); };
  for_each_node(model.graph, look);
  for (const Function& function : model.functions) for_each_node(function.body, look);
  return found;
}

// Makes inputs of the names that the graph reads and does not define, and lets those that nothing reads be left out.
void loosen(Graph& graph) {
  for (std::string& name : outer_names(graph)) graph.inputs.push_back({std::move(name)});
  std::set<std::string> read;
  for (const Node& node : graph.nodes) {
    for (std::string& name : names_read(node)) read.insert(std::move(name));
  }
  for (const ValueInfo& output : graph.outputs) read.insert(output.name);
  for (auto& [name, type] : graph.inputs) {
    if (!read.contains(name)) type = {.kind = Type::Kind::Optional, .element = std::make_shared<const Type>(type)};
  }
}

void make_engine(Engine* self, Model model, bool exact, int threads, bool optimize, bool loose, OperatorNames operators,
                 nb::handle make_kernel) {
  if (threads < 0) fail("the number of threads is {}, but must be positive, or 0 for every core", threads);
  EngineOptions options{.exact = exact, .threads = threads, .optimize = optimize};
  // The hook switches optimisation off, so it is set only where it is needed.
  if (uses_any(model, operators)) options.custom_kernel = python_kernels(std::move(operators), make_kernel);
  if (loose) loosen(model.graph);
  without_gil([&] { new (self) Engine(std::move(model), options); });
}

nb::tuple profile_steps(const Model& model, const nb::dict& feeds, bool exact, int threads, double seconds) {
  const Feeds values = to_feeds(feeds, model.graph);
  const Profile found =
      without_gil([&] { return profile(model, {.exact = exact, .threads = threads}, values, seconds); });
  nb::list steps;
  for (const StepTime& step : found.steps) {
    nb::list nodes;
    for (const auto& [name, op_type] : step.nodes) nodes.append(nb::make_tuple(to_text(name), to_text(op_type)));
    steps.append(nb::make_tuple(to_text(step.op_type), to_text(step.scope), to_text(step.name), nodes, step.calls,
                                step.seconds));
  }
  return nb::make_tuple(found.runs, found.seconds, steps);
}

nb::tuple value_names(const Model& model) {
  nb::list weights;
  nb::list computed;
  for (const Initializer& weight : model.graph.initializers) weights.append(to_text(weight.name));
  for (const Node& node : model.graph.nodes) {
    for (const std::string& name : node.outputs) {
      if (!name.empty()) computed.append(to_text(name));
    }
  }
  return nb::make_tuple(weights, computed);
}

nb::bytes serialize_types(const Model& model) {
  const Graph& graph = model.graph;
  return to_bytes(
      serialize(Model{.graph = {.inputs = graph.inputs, .outputs = graph.outputs, .value_infos = graph.value_infos}}));
}

}  // namespace

void bind_engine(nb::module_& m) {
  nb::class_<Recorder>(m, "Recorder", "Saves each node of the model's runs as a test case under a folder.")
      .def(nb::init<Model, std::string>(), "model"_a, "folder"_a)
      .def(
          "save",
          [](Recorder& self, size_t index, const nb::dict& read, const nb::dict& outputs) {
            const DataSet values{to_feeds(read, {}), to_feeds(outputs, {})};
            without_gil([&] { self.save(index, values); });
          },
          "index"_a, "read"_a, "outputs"_a, "Saves a run of a node that was made elsewhere.");

  nb::class_<Engine>(m, "Engine", "Runs a model, natively or exactly.")
      .def("__init__", make_engine, "model"_a, nb::kw_only(), "exact"_a = false, "threads"_a = 0, "optimize"_a = true,
           "loose"_a = false, "operators"_a = OperatorNames{}, "make_kernel"_a = nb::none())
      .def(
          "run", &Engine::run, "feeds"_a, "names"_a = std::vector<std::string>{}, nb::kw_only(), "narrow"_a = false,
          "trace"_a = nb::none(), "recorder"_a = nb::none(),
          "The named values, or the outputs. Exact floats come as float64, unless `narrow` rounds them to their type.");

  m.def("profile", profile_steps, "model"_a, "feeds"_a, nb::kw_only(), "exact"_a = false, "threads"_a = 0,
        "seconds"_a = 1.0, "The number of runs, the mean seconds of one, and those of each step of the plan.");
  m.def("value_names", value_names, "model"_a, "The names of the initializers, and those that the nodes compute.");
  m.def("serialize_types", serialize_types, "model"_a, "A ModelProto that holds the graph's declared types alone.");
  m.def(
      "serialize_value",
      [](nb::handle value, const std::string& name, const std::optional<Type>& declared) {
        const ValueInfo info{name, declared.value_or(Type{})};
        return to_bytes(serialize(to_value(value, info.type), info));
      },
      "value"_a.none(), "name"_a, "type"_a = nb::none(), "A TensorProto, or the message for another kind of value.");
}

}  // namespace lockstep::python
