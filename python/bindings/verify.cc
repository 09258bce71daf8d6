// The verifier, and Python's runtimes as it sees them.

#include <nanobind/stl/map.h>

#include "bindings.h"
#include "engine/evaluator.h"
#include "model/files.h"
#include "model/io.h"
#include "model/model_folder.h"
#include "model/nesting.h"
#include "report.h"
#include "verify/anonymized.h"
#include "verify/check.h"
#include "verify/reduce.h"

namespace lockstep::python {
namespace {

using namespace nb::literals;

// Calls into Python with the GIL, and turns a runtime's failure into ours.
template <class Work>
auto in_python(const Work& work) {
  const nb::gil_scoped_acquire acquired;
  try {
    return work();
  } catch (const nb::python_error& e) {
    if (!e.matches(nb::module_::import_("lockstep.runtimes").attr("RuntimeFailure"))) throw;
    throw RuntimeFailure(nb::cast<std::string>(e.value().attr("kind")), nb::str(e.value()).c_str());
  }
}

// For the runtime, which is about to need much memory.
void make_room() {
  drop_mapped_pages();
  release_cached_memory();
}

class PythonSession final : public Session {
 public:
  PythonSession(const nb::object& session, std::vector<ValueInfo> outputs, ModelFolder::Saved files = {})
      : files_(std::move(files)), session_(share(session)), outputs_(std::move(outputs)) {}
  PythonSession(const PythonSession&) = delete;
  PythonSession& operator=(const PythonSession&) = delete;
  ~PythonSession() override {
    const nb::gil_scoped_acquire acquired;
    try {
      session_->attr("close")();
    } catch (const nb::python_error& e) {
      if (e.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();  // A destructor cannot pass it on.
    }
  }

  std::vector<Value> run(const Feeds& feeds) override {
    constexpr size_t kHugeInput = size_t{64} << 20;
    if (std::ranges::any_of(feeds, [](const auto& feed) { return feed.second.bytes() >= kHugeInput; })) make_room();
    return in_python([&] {
      const nb::list results(session_->attr("run")(lent_to_python(feeds)));
      if (results.size() != outputs_.size()) {
        throw RuntimeFailure("refused",
                             fmt::format("it gave {} outputs for a model with {}", results.size(), outputs_.size()));
      }
      std::vector<Value> values;
      for (const ValueInfo& output : outputs_) {
        try {
          values.push_back(to_value(results[values.size()], output.type));
        } catch (const Error& e) {
          throw RuntimeFailure("refused", fmt::format("its output '{}' is no ONNX value: {}", output.name, e.what()));
        }
      }
      return values;
    });
  }

 private:
  ModelFolder::Saved files_;  // Those that the model came in, if any.
  std::shared_ptr<nb::object> session_;
  std::vector<ValueInfo> outputs_;
};

// It lives within one call from Python, which keeps its objects alive.
class PythonRuntime final : public Runtime {
 public:
  PythonRuntime(nb::handle runtime, nb::handle source, const Model& whole)
      : runtime_(runtime), source_(source), whole_(whole) {}

  std::unique_ptr<Session> prepare(const Model& model, const SessionOptions& options) override {
    return hand_over(model, [&](nb::handle source) { return open(source, options); });
  }
  std::unique_ptr<Session> start(const Model& model, const Feeds& feeds, bool optimize) override {
    return hand_over(model, [&](nb::handle source) {
      return runtime_.attr("start")(source, lent_to_python(feeds), "optimize"_a = optimize);
    });
  }
  std::unique_ptr<Session> prepare_untouched(const Model& model, const SessionOptions& options) override {
    if (source_.is_none()) return prepare(model, options);
    if (weight_bytes(model.graph) > kLargestMessage) make_room();
    return in_python([&] { return std::make_unique<PythonSession>(open(source_, options), model.graph.outputs); });
  }
  // Asking waits for a worker to start, which it can do during the oracle's first run.
  bool can_disable_optimization() const override { return has("can_disable_optimization"); }
  bool loads_slowly() const override { return has("loads_slowly"); }
  bool runs_ahead() const override { return has("runs_ahead"); }
  std::vector<std::string> levels() const override { return list("levels"); }
  std::vector<std::string> rewrites() const override { return list("rewrites"); }

 private:
  // A message is copied several times on its way into a runtime, and cannot pass 2 GiB.
  static constexpr size_t kCheapMessage = size_t{8} << 20;
  static constexpr size_t kLargestMessage = size_t{384} << 20;

  bool has(const char* trait) const {
    return in_python([&] { return nb::cast<bool>(runtime_.attr(trait)); });
  }
  std::vector<std::string> list(const char* method) const {
    return in_python([&] { return nb::cast<std::vector<std::string>>(runtime_.attr(method)()); });
  }
  // `load` makes a session of the model's path or bytes.
  std::unique_ptr<Session> hand_over(const Model& model, FunctionRef<nb::object(nb::handle)> load) {
    const size_t weights = weight_bytes(model.graph);
    if (weights > kLargestMessage || (weights > kCheapMessage && has("maps_weights"))) {
      const ModelFolder::Saved files = (folder_ ? *folder_ : folder_.emplace(whole_)).save(model);
      weights > kLargestMessage ? make_room() : drop_mapped_pages();
      return in_python(
          [&] { return std::make_unique<PythonSession>(load(nb::cast(files.path)), model.graph.outputs, files); });
    }
    std::string bytes = serialize(model);
    return in_python([&] {
      const nb::bytes source = to_bytes(bytes);
      std::string().swap(bytes);
      return std::make_unique<PythonSession>(load(source), model.graph.outputs);
    });
  }
  nb::object open(nb::handle source, const SessionOptions& options) const {
    const nb::object level = options.level.empty() ? nb::none() : nb::cast(options.level);
    return runtime_.attr("prepare")(source, "optimize"_a = options.optimize, "level"_a = level,
                                    "disabled"_a = options.disabled);
  }

  nb::handle runtime_, source_;
  const Model& whole_;
  std::optional<ModelFolder> folder_;
};

CheckOptions options_with(nb::handle progress, int threads) {
  return {.threads = threads, .progress = [progress](std::string_view stage, size_t done, size_t total) {
            const nb::gil_scoped_acquire acquired;
            if (PyErr_CheckSignals() != 0) throw nb::python_error();
            if (!progress.is_none()) progress(to_text(stage), done, total);
          }};
}

nb::list check_runtime(const Model& model, const std::vector<nb::dict>& feeds, nb::handle runtime, nb::handle source,
                       const std::optional<nb::dict>& twin, bool thorough, double budget, bool generated, bool reduce,
                       bool anonymize, const std::map<std::string, std::string>& states, int threads,
                       nb::handle progress) {
  std::vector<Feeds> sets;
  for (const nb::dict& set : feeds) sets.push_back(to_feeds(set, model.graph));
  PythonRuntime adapter(runtime, source, model);
  CheckOptions options = options_with(progress, threads);
  options.thorough = thorough;
  options.budget = budget;
  options.generated = generated;
  options.reduce = reduce;
  options.anonymize = anonymize;
  options.states = states;
  const std::optional<Feeds> before = twin ? std::optional(to_feeds(*twin, model.graph)) : std::nullopt;
  nb::list reports;
  for (const Report& report : without_gil([&] { return check_sets(model, sets, adapter, options, before); }))
    reports.append(to_python(report));
  return reports;
}

nb::dict check_recording(const Model& model, const nb::dict& feeds, const nb::dict& recorded, bool devices,
                         bool rounded_constants, const std::optional<nb::dict>& precise, bool stretches, int threads,
                         nb::handle progress) {
  const Case given{model, to_feeds(feeds, model.graph)};
  const Feeds values = to_feeds(recorded, {.inputs = model.graph.outputs});
  const CheckOptions options = options_with(progress, threads);
  const RecordedBy source{devices, rounded_constants, precise ? to_feeds(*precise, {}) : Feeds(), stretches};
  return to_python(without_gil([&] { return check_recorded(given, values, options, source); }));
}

std::string decide_on(const std::vector<std::string>& names) {
  std::vector<Verdict> verdicts;
  for (const std::string& text : names) verdicts.push_back(verdict_named(text));
  return std::string(decide(verdicts));
}

nb::tuple reduce_while(const Model& model, const nb::dict& feeds, nb::handle fails, bool anonymize) {
  const Case given{model, to_feeds(feeds, model.graph)};
  check_feeds(model.graph, given.feeds);
  Reduced reduced = without_gil([&] {
    return reduce(given, [&](const Case& candidate) {
      const nb::gil_scoped_acquire acquired;
      return nb::cast<bool>(fails(candidate.model, to_python(candidate.feeds)));
    });
  });
  if (anonymize) reduced.smallest = anonymized(std::move(reduced.smallest), reduced.original_values);
  return nb::make_tuple(reduced.smallest.model, to_python(reduced.smallest.feeds), to_texts(reduced.original_values));
}

}  // namespace

void bind_verify(nb::module_& m) {
  m.def("check", check_runtime, "model"_a, "sets"_a, "runtime"_a, nb::kw_only(), "source"_a.none() = nb::none(),
        "twin"_a.none() = nb::none(), "thorough"_a = false, "budget"_a = 0.0, "generated"_a = false, "reduce"_a = false,
        "anonymize"_a = false, "states"_a = nb::dict(), "threads"_a = 0, "progress"_a.none() = nb::none(),
        "Judges a runtime on each set of feeds. `source` is the path or the bytes of the untouched model.");
  m.def("check_recorded", check_recording, "model"_a, "feeds"_a, "recorded"_a, nb::kw_only(), "devices"_a = true,
        "rounded_constants"_a = false, "precise"_a.none() = nb::none(), "stretches"_a = true, "threads"_a = 0,
        "progress"_a.none() = nb::none());
  m.def("decide", decide_on, "verdicts"_a, "The verdict of a report whose findings have these.");
  m.def("expose_all", expose_all, "model"_a);
  m.def("reduce", reduce_while, "model"_a, "feeds"_a, "fails"_a, nb::kw_only(), "anonymize"_a = false,
        "The smallest model and feeds that still fail, and the tensors that keep their original values.");
}

}  // namespace lockstep::python
